"""Choose the recipes by cross-validation."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from joblib import Parallel, delayed

from ..._data._splitter import Splitter
from ..._estimator._watching import progress_bar
from ..._inference import _budget
from ..._inference._functionals import split
from ..._inference._modes import bends_of
from ..._inference._observations import Observations
from ..._inference._run_table import RunTable
from ..._utils._threads import one_scipy_thread
from ...engine._layer import Array
from .._designs import SurrogateOptions
from .._held_out import HeldOut
from ._members import ReducedMember
from ._recipes import (
    NARROW,
    ROUGH,
    SMOOTH,
    Recipe,
    ReducedRecipe,
    WideRecipe,
    network_for,
)

_N_FOLDS, _MOST_HELD = 5, 200
# Another recipe must lower the score by this: a hundredth of the error.
_LEAST_GAIN = 0.02
# A costly recipe gets all folds if its first scores are within this of the best.
_HOPEFUL = 0.8
# Where the search of a noise starts, at the least.
_FIRST_NOISE = 0.02
_VALUES: dict[str, Sequence[Any]] = {
    "input_warp": ["none", "exponential", "power"],
    "noise": [1e-4, 0.03, 0.3, 3.0],
    "stretch": [0.0, 0.5, 1.0],
    "share": [0.0, 0.5, 0.9, 0.99],
    "power": [0.25, 0.5, 1.0],
    "length": [0.7, 1.5, 3.0, 8.0],
    "slope_noise": [1e-4, 3e-3, 0.1, 3.0],
    "kernel": ["smooth", "rough"],
}
_ORDER = ["unit", "output_warp", *_VALUES, "output_warp", "noise", "factor", "plane"]


def folds_for(table: RunTable, seed: int, groups: Array) -> list[Array]:
    """Return a few folds, each of which leaves two values."""
    labels = np.where(table.weights.any(axis=1), groups, -1)
    n_used = _N_FOLDS if len(groups) < 2 * _MOST_HELD else 2
    count = max(n_used, math.ceil(n_used * len(np.unique(labels)) / _MOST_HELD))
    splitter = Splitter(labels, 1 * ~table.has_value)
    folds = splitter.folds(count, np.random.default_rng(seed), n_used)
    return [fold for fold in folds if np.delete(table.has_value, fold).sum() > 1]


def fitted(recipe: Recipe, table: RunTable, seed: int) -> ReducedMember | None:
    """Return a recipe's member, or None if rounding breaks it down."""
    try:
        with np.errstate(over="ignore", invalid="ignore"), one_scipy_thread():
            return recipe.fitted(table, seed)
    except (FloatingPointError, np.linalg.LinAlgError):
        return None


def _predicted(
    recipe: Recipe,
    table: RunTable,
    tested: Observations,
    fold: Array,
    seed: int,
    has_bars: bool,
) -> HeldOut | None:
    member = fitted(recipe, table.take(np.delete(np.arange(table.n_rows), fold)), seed)
    with np.errstate(over="ignore", invalid="ignore"), one_scipy_thread():
        held = member and HeldOut.of(member, tested, fold, has_bars)
    return held if held and math.isfinite(sum(a.sum() for a in held[1:3])) else None


@dataclass(eq=False)
class CrossValidation:
    """The held-out predictions of recipes on one table. No fold is fitted twice."""

    table: RunTable
    folds: Sequence[Array]
    options: SurrogateOptions
    has_bars: bool
    tested: Observations = field(init=False)
    _found: dict[Any, HeldOut | None] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        self.tested = self.table.tested()

    def run(
        self, recipes: Sequence[Recipe], n_folds: int | None = None
    ) -> list[HeldOut | None]:
        """Return each recipe's predictions of the first folds, or None if it failed."""
        numbers, seed = range(len(self.folds[:n_folds])), self.options.seed
        keys = [(recipe, i) for recipe in dict.fromkeys(recipes) for i in numbers]
        keys, task = (
            [key for key in keys if key not in self._found],
            delayed(_predicted),
        )
        found = Parallel(self.options.n_jobs)(
            task(recipe, self.table, self.tested, self.folds[i], seed, self.has_bars)
            for recipe, i in keys
        )
        self._found.update(zip(keys, found, strict=True))
        parts: Any = ([self._found[recipe, i] for i in numbers] for recipe in recipes)
        return [HeldOut.joined(some) if all(some) else None for some in parts]

    def scores(self, recipes: Sequence[Recipe], n_folds: int | None = None) -> Array:
        """Return the log squared error of the values, plus half that of the slopes."""
        found = np.full(len(recipes), np.inf)
        for i, held in enumerate(self.run(recipes, n_folds)):
            if held:
                values, slopes = split(self.tested.weights[held.rows] * held.errors**2)
                found[i] = math.log(
                    (values.sum() + 1e-20) * (slopes.sum() + 1e-20) ** 0.5
                )
        return found


def _output_warps(table: RunTable) -> list[str]:
    # A warp acts on the data, so a row's derivatives need its values.
    if (table.has_slope.any(axis=1) & ~table.has_value).any():
        return ["none"]
    return ["none", "skewed"] + ["logarithm"] * bool(bends_of(table, "logarithm").any())


def _rivals(best: WideRecipe, choice: str, table: RunTable) -> list[WideRecipe]:
    """Return the recipes that differ from the best so far in one choice."""
    has_slopes, values = table.has_slope.any(), _VALUES.get(choice, ())
    if choice == "output_warp":
        values = _output_warps(table)
    elif choice in ("unit", "factor"):
        factor = best._replace(factor=1.0).warped(table, 1)[2].slope_factor()
        # The trapezoid rule errs on a curve, so a mild factor waits for the warps.
        is_early = choice == "unit" and 1 / 3 < factor < 3
        choice, values = "factor", [round(factor, 4)] * (not is_early)
    elif choice == "plane":  # With this much noise, only the mean gradient is left.
        return [best._replace(noise=1e3, slope_noise=1e3)]
    is_idle = {
        "input_warp": not has_slopes or table.v is not None,
        "slope_noise": not has_slopes,
        "power": not best.share,
    }
    changes: list[Any] = [] if is_idle.get(choice) else [{choice: v} for v in values]
    return [best._replace(**change) for change in changes]


def _tuned(test: CrossValidation) -> WideRecipe:
    """Return the best wide recipe, by one choice after another."""
    (n, d), best = test.table.x.shape, WideRecipe()
    m = min(test.table.n_outputs, _budget.WIDE_MODES)
    n_folds = max(int(_budget.SEARCH_WORK / (n * n * (d + 50) * m)), 1)
    with progress_bar(test.options.verbose, len(_ORDER), "Search", "Choice") as show:
        for choice in _ORDER:
            rivals = [best, *_rivals(best, choice, test.table)]
            scores = test.scores(rivals, n_folds)
            scores[0] -= _LEAST_GAIN
            best = rivals[scores.argmin()]
            show(f"{choice}, score {scores.min():.2f}")
    return best


def finalists(test: CrossValidation) -> list[Recipe]:
    """Return the recipes that are worth all folds. The first is a matrix-free one."""
    table, options = test.table, test.options
    d, network = table.x.shape[1], network_for(table, options.sizes)
    if d <= NARROW and table.weights.size <= _budget.PROCESS_SIZE:
        # The exact process is far ahead here, and all outputs show its worth best.
        wides = [WideRecipe(warp) for warp in _output_warps(table)]
        rivals = [ReducedRecipe(wide, SMOOTH, _FIRST_NOISE) for wide in wides]
        n_folds = None if table.weights.size <= _budget.SEARCH_SIZE else 2
        best, *rest = (rivals[i] for i in test.scores(rivals, n_folds).argsort())
        found: list[Recipe] = [best.wide, best, best._replace(design=ROUGH)]
        return [*found, *rest[: n_folds is None]][: options.n_members]
    wide, noise = _tuned(test), _FIRST_NOISE
    if held := test.run([wide], 1)[0]:
        errors = split(held.errors * (test.tested.weights[held.rows] > 0)).values
        noise = max(noise, errors.std() / 2)
    plain = wide._replace(input_warp="none") if d <= NARROW else wide
    rivals = [ReducedRecipe(plain, design, noise) for design in (SMOOTH, network)]
    if plain[:2] != (unwarped := WideRecipe())[:2]:  # A warp would bend a ridge.
        rivals.insert(1, ReducedRecipe(unwarped, SMOOTH, noise))
    rivals = rivals[: options.n_members and options.n_members - 1]
    first, *scores = test.scores([wide, *rivals], 1)
    least = min([first, *scores]) + _HOPEFUL
    return [
        wide,
        *(r for r, score in zip(rivals, scores, strict=True) if score < least),
    ]

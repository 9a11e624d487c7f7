"""What all goals share: the space, the earlier runs, and the limits on the outputs."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg
from scipy.spatial import KDTree
from scipy.special import log_ndtr

from ..._inference._functionals import Functional
from ..._utils._warning import warn
from ...engine._layer import Array
from .._predictor import Predictor
from ._forecast import Forecast, next_observations
from ._space import Space

# A plan holds the covariance of all its observations.
_PLANNED_SIZE, _MAX_PLANNED_SIZE = 1400, 4000
MAX_POINTS = _MAX_PLANNED_SIZE // 2
# The number of random rows from which a search of the box starts.
DRAWS = 1000
# Rows closer than this, in scaled units, are one run. Within that, a second run would
# tell little that is new.
_SAME, _NEAR = 1e-6, 0.01
# A fixed output is met within this share of its deviation, and aimed at within that
# share of its error bar.
_EQUAL, _AIM = 1e-3, 0.3
# What a row loses in log chance if its nearest run has failed.
_AVOIDED = 15.0
# If a smaller share of random rows meets the limits, rows are moved to where they do.
_RARELY_MET = 0.1
# Rows with less log chance than this to meet the limits get a warning.
_HOPELESS = math.log(1e-3)


class Goal(NamedTuple):
    """Outputs times their `signs` are to be least. A limit is (output, low, high)."""

    signs: Mapping[int, int]
    limits: Sequence[tuple[int, float, float]]


class History(NamedTuple):
    """The rows run, the outputs that each `counts` for, and rows under way."""

    X: Array
    counts: Array
    pending: Array


class Nearest:
    """Some rows, each with its images under a model's periods and symmetry."""

    def __init__(self, model: Predictor, X: Array) -> None:
        self._committee = model.committee
        self._tree = KDTree(np.vstack(self._committee.images(model.inputs.apply(X))))

    def gaps(self, x: Array) -> Array:
        """Return the distance from each scaled row to the nearest of them."""
        return self._tree.query(self._committee.mapped(Functional.values(x)).x)[0]


def log_between(low: Array, high: Array) -> Array:
    """Return the log chance that a standard normal lies in a range, also far out."""
    is_above = low > 0
    low, high = np.where(is_above, -high, low), np.where(is_above, -low, high)
    top = log_ndtr(high)
    return top + np.log(-np.expm1((log_ndtr(low) - top).clip(max=-1e-300)))


@dataclass(eq=False)
class Planner(ABC):
    """Chooses rows for one goal, inside a space. All are after the logarithms.

    The larger its `batch_size`, the fewer of a run's derivatives it can plan with.
    """

    model: Predictor
    runs: History
    goal: Goal
    space: Space
    rng: np.random.Generator
    batch_size: int = 1

    def __post_init__(self) -> None:
        X, counts, pending = self.runs
        needed = [*self.outputs, *(output for output, *_ in self.goal.limits)]
        has_failed = ~counts.any(axis=1)
        self.is_done = np.asarray(counts[:, needed].all(axis=1))
        done = X[self.is_done | has_failed]
        self.good, self.failed, self.done = (
            Nearest(self.model, rows)
            for rows in (X[~has_failed], X[has_failed], np.vstack([done, pending]))
        )
        most = max(MAX_POINTS // max(self.batch_size, len(pending)), 1)
        self.width = len(
            next_observations(self.model.committee, self.outputs[0], most)[1]
        )

    @property
    @abstractmethod
    def outputs(self) -> list[int]:
        """The outputs that the goal is about."""

    @abstractmethod
    def in_space(self, n_points: int) -> Array:
        """Return rows anywhere in the space."""

    @abstractmethod
    def _batch(self, pool: Array, n_points: int, region: Array) -> Array:
        """Return the positions of the best new rows. Others stand for the region."""

    def in_pool(self, pool: Array, n_points: int) -> Array:
        """Return the positions of rows of a pool."""
        (inside,) = np.nonzero(self.space.contains(pool))
        return inside[self._chosen(pool[inside], n_points, pool[inside])]

    def _are_met(self, mean: Array) -> Array:
        is_met = np.ones(len(mean), bool)
        for j, low, high in self.goal.limits:
            slack = _EQUAL * self.model.outputs.scale[j] * (low == high)
            is_met &= (low - slack <= mean[:, j]) & (mean[:, j] <= high + slack)
        return is_met

    def _is_repeat(self, X: Array) -> Array:
        """Return the mask of the rows that are as good as run.

        A misfit may pass for noise, and a real noise is averaged by other rows as well.
        """
        return self.done.gaps(self.model.inputs.apply(X)) < _NEAR

    def log_success(self, X: Array) -> Array:
        """Return the log chance that a run is new and works, by its neighbours."""
        x = self.model.inputs.apply(X)
        good, failed, done = (
            tree.gaps(x).clip(1e-50) for tree in (self.good, self.failed, self.done)
        )
        # A model is unsure where runs fail, and would be drawn there at any fair odds.
        chance = -np.log1p((good / failed) ** 4) - _AVOIDED * (good > failed)
        return np.where(done > _SAME, chance, -np.inf)

    def _moments(self, X: Array) -> tuple[Array, Array]:
        least = 1e-12 * self.model.outputs.scale
        return self.model.value(X), np.maximum(self.model.deviation(X), least)

    def _log_feasible(self, mean: Array, deviation: Array) -> Any:
        """Return the log chance to meet the limits, or to aim at a fixed output."""
        found: Any = 0
        for j, *ends in self.goal.limits:
            if ends[0] == ends[1]:
                unit = np.hypot(
                    _AIM * deviation[:, j], _EQUAL * self.model.outputs.scale[j]
                )
                found -= ((mean[:, j] - ends[0]) / unit) ** 2 / 2
            else:
                found += log_between(
                    *((end - mean[:, j]) / deviation[:, j] for end in ends)
                )
        return found

    def _log_chance(self, X: Array) -> Array:
        """Return the log chance that a run is new, works and meets the limits."""
        feasible = self._log_feasible(*self._moments(X)) if self.goal.limits else 0
        return self.log_success(X) + feasible

    def _drawn(self, count: int) -> Array:
        """Return random rows. If few meet the limits, half are moved until they do."""
        model, box, limits = self.model, self.space.box, self.goal.limits
        rows = self.space.drawn(count, self.rng)
        if not limits or self._are_met(model.value(rows)).mean() >= _RARELY_MET:
            return rows
        outputs, (low, high) = [j for j, *_ in limits], np.transpose(limits)[1:]
        moved, sides, scale = (
            rows[::2].copy(),
            self.space.free_sides,
            model.outputs.scale,
        )
        inset = np.minimum((high - low) / 2, scale[outputs] / 100)
        for _ in range(8):
            values = model.value(moved)[:, outputs]
            excess = values - values.clip(low + inset, np.maximum(high - inset, low))
            slopes = model.jacobian(moved)[:, outputs] * sides
            slopes *= (excess != 0)[..., None] / scale[outputs, None]
            steps = np.linalg.pinv(slopes) @ (excess / scale[outputs])[..., None]
            moved[:] = (moved - steps[..., 0].clip(-0.3, 0.3) * sides).clip(*box.T)
        return np.vstack([rows[1::2], self.space.repaired(moved)])

    def _refined(
        self, pool: Array, score: Callable[[Array], Array], reaches: Sequence[float]
    ) -> tuple[Array, Array]:
        """Add rows ever nearer to the best ones. Return all, and their scores."""
        scores = score(pool)
        for reach in reaches:
            more = self.space.around(pool[np.argsort(-scores)[:5]], reach, self.rng)
            if len(more):
                pool, scores = np.vstack([pool, more]), np.append(scores, score(more))
        return pool, scores

    def _forecast(self, X: Array, references: Array, output: int) -> Forecast:
        """Return the forecast of some candidates, after the pending runs."""
        pending = self.runs.pending[-MAX_POINTS:]
        forecast = Forecast(
            self.model, np.vstack([X, pending]), references, output, self.width
        )
        for row in range(len(X), len(X) + len(pending)):
            forecast.add(row)
        forecast.keep(len(X))
        return forecast

    def _chosen(self, pool: Array, n_points: int, region: Array) -> Array:
        """Return the positions of the chosen rows, and warn if they are hopeless."""
        kept = np.sort(np.unique(pool, axis=0, return_index=True)[1])
        kept = kept[np.isfinite(self.log_success(pool[kept]))] if len(kept) else kept
        if len(kept) < n_points:
            raise ValueError(
                f"n_points={n_points}, but bounds, input_constraints and candidates "
                f"leave {len(kept)} row(s) that have not been run. Ask for fewer, or "
                "offer more."
            )
        chosen = kept[self._batch(pool[kept], n_points, region)]
        self._warn_if_hopeless(pool[chosen])
        return chosen

    def _warn_if_hopeless(self, X: Array) -> None:
        if (
            self.goal.limits
            and np.max(self._log_feasible(*self._moments(X))) < _HOPELESS
        ):
            warn(
                "By the surrogate, no suggested row is likely to meet the "
                "constraints. Check their units, or widen them or the bounds."
            )

    def _shortlist(self, pool: Array, scores: Array, n_points: int) -> Array:
        """Return the best rows, and as many that lie far from those and each other."""
        size = int(_PLANNED_SIZE / self.width / math.sqrt(len(self.outputs)))
        size, order = max(size, 2 * n_points, 20), np.argsort(-scores)
        if len(order) <= size:
            return order
        order = order[: max(len(order) // 2, size)][: 50 * size]
        x = self.model.inputs.apply(pool[order])
        short = list(range(size // 3))
        gaps = KDTree(x[short]).query(x)[0]
        while len(short) < size:
            # In proportion to the gap: the farthest rows would all be corners.
            shares = gaps.clip(1e-300)  # Rows that differ in a last bit may have none.
            shares[short] = 0
            short.append(self.rng.choice(len(x), p=shares / shares.sum()))
            gaps = np.minimum(gaps, linalg.norm(x - x[short[-1]], axis=1))
        return order[short]

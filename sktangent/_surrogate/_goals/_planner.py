"""What all goals share: the box, the earlier runs, and the limits on the outputs."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg
from scipy.spatial import KDTree
from scipy.special import log_ndtr

from ..._utils._warning import warn
from ...engine._layer import Array
from .._predictor import Predictor
from ._forecast import next_observations

# A plan holds the covariance of about so many observations, and at most so many.
_RESPONSES, _MOST_RESPONSES = 1400, 4000
# The number of random rows from which a search of the box starts.
DRAWS = 1000
# Rows closer than this, in scaled units, are one run.
_SAME = 1e-6
# What a row loses in log chance if its nearest run has failed.
_AVOIDED = 15.0
# If a smaller share of random rows meets the limits, rows are moved to where they do.
_RARELY_MET = 0.1
# Rows with less chance than this to meet the limits get a warning.
_HOPELESS = 1e-3


class Goal(NamedTuple):
    """`sign` times an `output` is to be least. `limits` lists (output, low, high)."""

    sign: int
    output: int
    limits: Sequence[tuple[int, float, float]]


class Runs(NamedTuple):
    """All rows that were run, and the outputs (n, m) that each `counts` for."""

    X: Array
    counts: Array


def log_between(low: Array, high: Array) -> Array:
    """Return the log chance that a standard normal lies in a range, also far out."""
    is_above = low > 0
    low, high = np.where(is_above, -high, low), np.where(is_above, -low, high)
    top = log_ndtr(high)
    return top + np.log(-np.expm1((log_ndtr(low) - top).clip(max=-1e-300)))


@dataclass(eq=False)
class Planner(ABC):
    """Chooses rows for one goal, inside a box (d, 2). All are after the logarithms."""

    model: Predictor
    runs: Runs
    goal: Goal
    box: Array
    rng: np.random.Generator

    def __post_init__(self) -> None:
        X, counts = self.runs
        needed = [*self.outputs, *(output for output, *_ in self.goal.limits)]
        has_failed = ~counts.any(axis=1)
        self.is_done = np.asarray(counts[:, needed].all(axis=1))
        self.good, self.failed, self.done = (
            KDTree(self.model.inputs.apply(X[some]))
            for some in (~has_failed, has_failed, self.is_done | has_failed)
        )
        self.width = len(next_observations(self.model.committee, self.goal.output)[1])
        self.most_points = _MOST_RESPONSES // (2 * self.width)

    @property
    @abstractmethod
    def outputs(self) -> list[int]:
        """The outputs that the goal is about."""

    @abstractmethod
    def in_box(self, n_points: int) -> Array:
        """Return rows anywhere in the box."""

    @abstractmethod
    def _batch(self, pool: Array, n_points: int, region: Array) -> Array:
        """Return the positions of the best new rows. Others stand for the region."""

    def in_pool(self, pool: Array, n_points: int) -> Array:
        """Return the positions of rows of a pool."""
        (inside,) = np.nonzero(self._are_inside(pool))
        return inside[self._chosen(pool[inside], n_points, pool[inside])]

    def _are_inside(self, X: Array) -> Any:
        return ((self.box[:, 0] <= X) & (self.box[:, 1] >= X)).all(axis=1)

    def _are_met(self, mean: Array) -> Array:
        is_met = np.ones(len(mean), bool)
        for output, low, high in self.goal.limits:
            is_met &= (low <= mean[:, output]) & (mean[:, output] <= high)
        return is_met

    def log_success(self, X: Array) -> Array:
        """Return the log chance that a run is new and works, by its neighbours."""
        x = self.model.inputs.apply(X)
        good, failed, done = (
            tree.query(x)[0].clip(1e-50) for tree in (self.good, self.failed, self.done)
        )
        # A model is unsure where runs fail, and would be drawn there at any fair odds.
        chance = -np.log1p((good / failed) ** 4) - _AVOIDED * (good > failed)
        return np.where(done > _SAME, chance, -np.inf)

    def _moments(self, X: Array) -> tuple[Array, Array]:
        least = 1e-12 * self.model.outputs.scale
        return self.model.value(X), np.maximum(self.model.deviation(X), least)

    def _log_feasible(self, mean: Array, deviation: Array) -> Any:
        return sum(
            log_between(*((end - mean[:, j]) / deviation[:, j] for end in ends))
            for j, *ends in self.goal.limits
        )

    def _log_chance(self, X: Array) -> Array:
        """Return the log chance that a run is new, works and meets the limits."""
        feasible = self._log_feasible(*self._moments(X)) if self.goal.limits else 0
        return self.log_success(X) + feasible

    def _drawn(self, count: int) -> Array:
        """Return random rows. If few meet the limits, half are moved until they do."""
        model, box, limits = self.model, self.box, self.goal.limits
        rows = self.rng.uniform(box[:, 0], box[:, 1], (count, len(box)))
        if not limits or self._are_met(model.value(rows)).mean() >= _RARELY_MET:
            return rows
        outputs, (low, high) = [j for j, *_ in limits], np.transpose(limits)[1:]
        moved, sides, scale = rows[::2], np.ptp(box, axis=1), model.outputs.scale
        inset = np.minimum((high - low) / 2, scale[outputs] / 100)
        for _ in range(8):
            values = model.value(moved)[:, outputs]
            excess = values - values.clip(low + inset, np.maximum(high - inset, low))
            slopes = model.jacobian(moved)[:, outputs] * sides
            slopes *= (excess != 0)[..., None] / scale[outputs, None]
            steps = np.linalg.pinv(slopes) @ (excess / scale[outputs])[..., None]
            moved[:] = (moved - steps[..., 0].clip(-0.3, 0.3) * sides).clip(*box.T)
        return rows

    def _chosen(self, pool: Array, n_points: int, region: Array) -> Array:
        """Return the positions of the chosen rows, and warn if they are hopeless."""
        kept = np.sort(np.unique(pool, axis=0, return_index=True)[1])
        kept = kept[np.isfinite(self.log_success(pool[kept]))]
        if len(kept) < n_points:
            raise ValueError(
                f"n_points={n_points}, but bounds and candidates leave {len(kept)} "
                "row(s) that have not been run. Ask for fewer, or offer more."
            )
        chosen = kept[self._batch(pool[kept], n_points, region)]
        if self.goal.limits:
            chances = self._log_feasible(*self._moments(pool[chosen]))
            if chances.max() < math.log(_HOPELESS):
                warn(
                    "By the surrogate, no suggested row is likely to meet the "
                    "constraints. Check their units, or widen them or the bounds."
                )
        return chosen

    def _shortlist(self, pool: Array, scores: Array, n_points: int) -> Array:
        """Return the best rows, and as many that lie far from those and each other."""
        size = int(_RESPONSES / self.width / math.sqrt(len(self.outputs)))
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

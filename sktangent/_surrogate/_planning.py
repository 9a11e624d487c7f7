"""Choose the next runs: by the variance that they remove, or the gain to expect."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg
from scipy.optimize import NonlinearConstraint, minimize
from scipy.spatial import KDTree
from scipy.special import erfcx, log_ndtr, ndtr

from .._utils._warning import warn
from ..engine._layer import Array
from ._committee import Committee
from ._forecast import Forecast, next_observations

# A plan holds the covariance of so many responses of its candidates, and of the values
# at so many rows that stand for the region.
_RESPONSES, _REFERENCES = 1400, 400
MOST_RESPONSES = 4000
# The number of random rows from which a search of the box starts.
_DRAWS = 1000
# Rows closer than this, in scaled units, are one run.
_SAME = 1e-6
# The rows of a batch are so far apart, if there are such.
_APART = 0.05
# A gain below this share of the output's deviation is not worth a run. Nor is a row so
# near to an earlier one, unless it is predicted to gain.
_NEGLIGIBLE, _NEAR = 1e-9, 0.01
# If a smaller share of random rows meets the limits, rows are moved to where they do.
_RARELY_MET = 0.1
# Rows with less chance than this to meet the limits get a warning.
_HOPELESS = 1e-3


class Goal(NamedTuple):
    """`sign` times an `output` is to be least; a sign of 0 asks for accuracy.

    `limits` lists (output, low, high).
    """

    sign: int
    output: int
    limits: Sequence[tuple[int, float, float]]


class Runs(NamedTuple):
    """All rows that were run, and the outputs (n, m) that each `counts` for."""

    X: Array
    counts: Array


def log_improvement(gain: Array, deviation: Array) -> Array:
    """Return log E[max(g, 0)] for a normal g, also where the value underflows."""
    z = gain / deviation
    below, above = z.clip(-1e8, 0), z.clip(0, 1e8)
    share = 1 + below * math.sqrt(math.pi / 2) * erfcx(-below / math.sqrt(2))
    left = np.log(np.maximum(share, 1 / (below**2 + 3))) - below**2 / 2
    right = math.sqrt(2 * math.pi) * above * ndtr(above) + np.exp(-(above**2) / 2)
    return left + np.log(right * deviation / math.sqrt(2 * math.pi))


def log_between(low: Array, high: Array) -> Array:
    """Return the log chance that a standard normal lies in a range, also far out."""
    is_above = low > 0
    low, high = np.where(is_above, -high, low), np.where(is_above, -low, high)
    top = log_ndtr(high)
    return top + np.log(-np.expm1((log_ndtr(low) - top).clip(max=-1e-300)))


class Planner:
    """Chooses rows for one goal, inside a box (d, 2). Rows are the committee's."""

    def __init__(
        self,
        committee: Committee,
        runs: Runs,
        goal: Goal,
        box: Array,
        rng: np.random.Generator,
    ) -> None:
        self.committee, self.runs, self.goal = committee, runs, goal
        self.box, self.rng = box, rng
        needed: Any = slice(None)
        if goal.sign:
            needed = [goal.output, *(output for output, *_ in goal.limits)]
        has_failed, is_done = (
            ~runs.counts.any(axis=1),
            np.asarray(runs.counts[:, needed].all(axis=1)),
        )
        scaled = committee.inputs.apply(runs.X)
        self.good, self.failed, self.done = (
            KDTree(scaled[some])
            for some in (~has_failed, has_failed, is_done | has_failed)
        )
        X = runs.X[~has_failed]
        mean = committee.value(X)
        costs, is_met = goal.sign * mean[:, goal.output], self._are_met(mean)
        is_inside, is_rival = self._are_inside(X), is_met & is_done[~has_failed]
        # A run outside the box is not the one to beat, for no row in it may come near.
        self.best = costs[is_rival & is_inside].min(initial=math.inf)
        self._is_feasible = bool(is_rival.any())
        self.leaders = X[np.lexsort([costs, ~is_inside, ~is_met])[:5]]
        self.width = len(next_observations(committee, goal.output)[1])

    def _find_rival(self, pool: Array) -> None:
        """Let a middling row stand in for the best run, if all lie outside the box."""
        if self.goal.sign and self.best == math.inf and self._is_feasible:
            mean = self.committee.value(pool)
            if (is_met := self._are_met(mean)).any():
                self.best = np.median(self.goal.sign * mean[is_met, self.goal.output])

    def _are_inside(self, X: Array) -> Any:
        return ((self.box[:, 0] <= X) & (self.box[:, 1] >= X)).all(axis=1)

    def _are_met(self, mean: Array) -> Array:
        is_met = np.ones(len(mean), bool)
        for output, low, high in self.goal.limits:
            is_met &= (low <= mean[:, output]) & (mean[:, output] <= high)
        return is_met

    def log_success(self, X: Array) -> Array:
        """Return the log chance that a run is new and works, by its neighbours."""
        x = self.committee.inputs.apply(X)
        good, failed, done = (
            tree.query(x)[0].clip(1e-50) for tree in (self.good, self.failed, self.done)
        )
        return np.where(done > _SAME, -np.log1p((good / failed) ** 4), -np.inf)

    def _outlook(self, X: Array) -> tuple[Array, Array, Array]:
        """Return the cost, its deviation, and the log chance of a feasible run."""
        mean, deviation = self.committee.value(X), self.committee.deviation(X)[:, 0]
        deviation = np.maximum(deviation, 1e-12 * self.committee.outputs.scale)
        chance = self.log_success(X)
        for j, *ends in self.goal.limits:
            chance += log_between(
                *((end - mean[:, j]) / deviation[:, j] for end in ends)
            )
        sign, output, _ = self.goal
        return sign * mean[:, output], deviation[:, output], chance

    def _promise(
        self, cost: Array, deviation: Array, chance: Array, best: float
    ) -> Array:
        # Until a run meets the limits, the job is to find one.
        return chance + (
            log_improvement(best - cost, deviation)
            if best < math.inf
            else np.log(deviation)
        )

    def _scores(self, X: Array) -> Array:
        return self._promise(*self._outlook(X), self.best)

    def in_box(self, n_points: int) -> Array:
        """Return rows anywhere in the box."""
        low, high = (box := self.box).T
        draws = self._drawn(max(_DRAWS, 4 * n_points))
        if not self.goal.sign:
            return draws[self._chosen(draws, self._drawn(_REFERENCES), n_points)]
        self._find_rival(draws)
        near = self._around(self.leaders.clip(low, high), box, 0.3)
        pool = np.vstack([draws, near])
        scores = self._scores(pool)
        starts = [*self.leaders[:2].clip(low, high), *pool[np.argsort(-scores)[:2]]]
        more = np.array([self._descended(start, box) for start in starts])
        for reach in (0.1, 0.03, None):
            pool, scores = (
                np.vstack([pool, more]),
                np.append(scores, self._scores(more)),
            )
            if reach:
                more = self._around(pool[np.argsort(-scores)[:5]], box, reach)
        if self.best < math.inf:
            least = _NEGLIGIBLE * self.committee.outputs.scale[self.goal.output]
            costs = self.goal.sign * self.committee.value(pool)[:, self.goal.output]
            gaps = self.done.query(self.committee.inputs.apply(pool))[0]
            is_useful = (gaps > _NEAR) | (costs < self.best - least)
            pool, scores = pool[is_useful], scores[is_useful]
            # The optimum in sight has been run, so a better one can only lie unseen.
            if len(pool) < n_points or scores.max() < math.log(least):
                goal = self.goal._replace(sign=0)
                explorer = Planner(self.committee, self.runs, goal, box, self.rng)
                return explorer.in_box(n_points)
        return pool[self._chosen(pool, pool[:0], n_points, scores)]

    def in_pool(self, pool: Array, n_points: int) -> Array:
        """Return the positions of rows of a pool."""
        (inside,) = np.nonzero(self._are_inside(pool))
        self._find_rival(pool[inside])
        return inside[self._chosen(pool[inside], pool[inside], n_points)]

    def _drawn(self, count: int) -> Array:
        """Return random rows. If few meet the limits, half are moved until they do."""
        committee, box, limits = self.committee, self.box, self.goal.limits
        rows = self.rng.uniform(box[:, 0], box[:, 1], (count, len(box)))
        if not limits or self._are_met(committee.value(rows)).mean() >= _RARELY_MET:
            return rows
        outputs, (low, high) = [j for j, *_ in limits], np.transpose(limits)[1:]
        moved, sides, scale = rows[::2], np.ptp(box, axis=1), committee.outputs.scale
        inset = np.minimum((high - low) / 2, scale[outputs] / 100)
        for _ in range(8):
            values = committee.value(moved)[:, outputs]
            excess = values - values.clip(low + inset, np.maximum(high - inset, low))
            slopes = committee.jacobian(moved)[:, outputs] * sides
            slopes *= (excess != 0)[..., None] / scale[outputs, None]
            steps = np.linalg.pinv(slopes) @ (excess / scale[outputs])[..., None]
            moved[:] = (moved - steps[..., 0].clip(-0.3, 0.3) * sides).clip(*box.T)
        return rows

    def _around(self, centres: Array, box: Array, reach: float) -> Array:
        """Return random rows at distances from `reach` of the box down to far less."""
        steps = self.rng.standard_normal((50, *centres.shape)) * np.ptp(box, axis=1)
        steps *= reach * 10 ** self.rng.uniform(-2, 0, (50, len(centres), 1))
        return (centres + steps).reshape(-1, len(box)).clip(*box.T)

    def _descended(self, start: Array, box: Array) -> Array:
        """Return the prediction's nearest optimum, which random rows would miss."""
        committee, (sign, output, limits) = self.committee, self.goal
        unit, scale = committee.inputs.scale, committee.outputs.scale

        def values(u: Array) -> Array:
            return committee.value((start + u * unit)[None])[0] / scale

        def slopes(u: Array) -> Array:
            return (
                committee.jacobian((start + u * unit)[None])[0] * unit / scale[:, None]
            )

        constraints = [
            NonlinearConstraint(
                lambda u, j=j: values(u)[j],
                low / scale[j] + 1e-6,
                high / scale[j] - 1e-6,
                lambda u, j=j: slopes(u)[j],
            )
            for j, low, high in limits
        ]
        level = values(0 * start)[output]
        end = minimize(
            lambda u: sign * (values(u)[output] - level),
            0 * start,
            jac=lambda u: sign * slopes(u)[output],
            bounds=(box - start[:, None]) / unit[:, None],
            constraints=constraints,
            tol=1e-10,
            options={"maxiter": 40},
        )
        return (start + np.nan_to_num(end.x) * unit).clip(*box.T)

    def _chosen(
        self, pool: Array, references: Array, n_points: int, scores: Array | None = None
    ) -> Array:
        """Return the positions of the chosen rows, and warn if they are hopeless."""
        chosen = self._best_of(pool, references, n_points, scores)
        if self.goal.limits:
            chances = self._outlook(pool[chosen])[2] - self.log_success(pool[chosen])
            if chances.max() < math.log(_HOPELESS):
                warn(
                    "By the surrogate, no suggested row is likely to meet the "
                    "constraints. Check their units, or widen them or the bounds."
                )
        return chosen

    def _best_of(
        self, pool: Array, references: Array, n_points: int, scores: Array | None
    ) -> Array:
        kept = np.sort(np.unique(pool, axis=0, return_index=True)[1])
        kept = kept[np.isfinite(self.log_success(pool[kept]))]
        if len(kept) < n_points:
            raise ValueError(
                f"n_points={n_points}, but bounds and candidates leave {len(kept)} "
                "row(s) that have not been run. Ask for fewer, or offer more."
            )
        pool, scores = pool[kept], None if scores is None else scores[kept]
        m = 1 if self.goal.sign else len(self.committee.outputs.scale)
        size = max(int(_RESPONSES / self.width / math.sqrt(m)), 2 * n_points, 20)
        if scores is None:
            scores = self._scores(pool) if self.goal.sign else self._doubts(pool)
        if self.goal.sign and n_points == 1:
            return kept[[scores.argmax()]]
        short = self._shortlist(pool, scores, size)
        if self.goal.sign:
            return kept[short[self._for_optimum(pool[short], n_points)]]
        references = self.rng.permutation(references)[: int(_REFERENCES / math.sqrt(m))]
        return kept[short[self._for_accuracy(pool[short], references, n_points)]]

    def _doubts(self, X: Array) -> Array:
        deviations = self.committee.deviation(X)[:, 0] / self.committee.outputs.scale
        chance = self._outlook(X)[2] if self.goal.limits else self.log_success(X)
        return np.log((deviations**2).sum(axis=1) + 1e-300) + chance

    def _shortlist(self, pool: Array, scores: Array, size: int) -> Array:
        """Return the best rows, and as many that lie far from those and each other."""
        order = np.argsort(-scores)
        if len(order) <= size:
            return order
        order = order[: max(len(order) // 2, size)][: 50 * size]
        x = self.committee.inputs.apply(pool[order])
        short = list(range(size // 3))
        gaps = KDTree(x[short]).query(x)[0]
        while len(short) < size:
            # In proportion to the gap: the farthest rows would all be corners.
            shares = gaps.clip(1e-300)  # Rows that differ in a last bit may have none.
            shares[short] = 0
            short.append(self.rng.choice(len(x), p=shares / shares.sum()))
            gaps = np.minimum(gaps, linalg.norm(x - x[short[-1]], axis=1))
        return order[short]

    def _for_accuracy(self, X: Array, references: Array, n_points: int) -> list[int]:
        outputs = range(len(self.committee.outputs.scale))
        forecasts = [Forecast(self.committee, X, references, j) for j in outputs]
        weights, chance = np.ones(len(references)), np.exp(self.log_success(X))
        if self.goal.limits:
            logs = (self._outlook(rows)[2].clip(-1e300) for rows in (references, X))
            weights, chance = (np.exp((a - a.max()).clip(-50)) for a in logs)
        # Variance misses what the model has wrong, which grows away from the runs.
        x = self.committee.inputs.apply(X)
        gaps = self.done.query(x)[0].clip(max=1e3)
        chosen: list[int] = []
        for _ in range(n_points):
            gains = sum(f.reductions() for f in forecasts) @ weights * chance * gaps
            gains[chosen] = -np.inf
            chosen.append(int(gains.argmax()))
            for forecast in forecasts:
                forecast.add(chosen[-1])
            gaps = np.minimum(gaps, linalg.norm(x - x[chosen[-1]], axis=1))
        return chosen

    def _for_optimum(self, X: Array, n_points: int) -> list[int]:
        """Choose one by one, as if each run had given what was predicted."""
        cost, deviation, chance = self._outlook(X)
        forecast = Forecast(self.committee, X, X[:1], self.goal.output)
        x, first = self.committee.inputs.apply(X), forecast.variances
        best = self.best
        chosen: list[int] = []
        for _ in range(n_points):
            left = deviation * np.sqrt((forecast.variances / first).clip(1e-12, 1))
            scores = self._promise(cost, left, chance, best).clip(-1e300)
            scores[chosen] = -np.inf
            chosen.append(one := int(scores.argmax()))
            forecast.add(one)
            if chance[one] > math.log(0.4):
                best = min(best, cost[one])
            # A sure model expects nothing of any row, and would repeat its optimum.
            distances = linalg.norm(x - x[one], axis=1)
            chance = chance + np.where(distances < _APART, -1e200, 0)
        return chosen

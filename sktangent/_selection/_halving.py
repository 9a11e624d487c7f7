"""Successive halving: candidates go through the folds, and those behind drop out."""

from __future__ import annotations

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
from joblib import Parallel, delayed

from ..engine._layer import Array
from ._paired import Lead, lead_in_loss

# It takes a decisive lead to drop others if the leader has a handicap, or has been
# judged on few rows.
_T_TO_DROP, _T_DECISIVE, _MIN_ROWS = 1.5, 3.0, 8
# A blend needs several.
_MIN_SURVIVORS = 3


class Forecast(NamedTuple):
    """The outputs at unseen rows, and each row's loss of any derivatives learned.

    A candidate that may run in another process hands its `model` back with them.
    """

    outputs: Array
    derivative_losses: Array | None = None
    model: Any = None


@dataclass(eq=False, kw_only=True)
class Candidate(ABC):
    """A way to fit. It must lead by its `handicap`, in standard errors.

    Its `extra_loss` is a loss that the folds do not show. The best of each `family` has
    its neighbours tried. Halving spares the best that `is_baseline`.
    """

    handicap: float = 0.0
    extra_loss: float = 0.0
    family: str = ""
    is_baseline: bool = False

    @abstractmethod
    def describe(self) -> str:
        """Say what it is, for the user. Candidates that say the same are the same."""

    @abstractmethod
    def predict(self, held: Array) -> Forecast | None:
        """Fit without some rows, and predict them. Return None if that fails."""

    def cost(self) -> float:
        """Return about how many multiplications one fold takes."""
        return 0.0

    def neighbours(self) -> Sequence[Any]:
        """Return the candidates that are worth a try if this one does well."""
        return []


C = TypeVar("C", bound=Candidate)


def _timed(one: Candidate, held: Array) -> tuple[Forecast | None, float]:
    start = time.perf_counter()
    return one.predict(held), time.perf_counter() - start


def _halved(ranked: Sequence[C]) -> list[C]:
    count = max(math.ceil(len(ranked) / 2), _MIN_SURVIVORS)
    baselines = [one for one in ranked if one.is_baseline]
    return [*dict.fromkeys([*ranked[:count], *baselines[:1]])]


@dataclass(eq=False)
class Trials(Generic[C]):
    """Runs candidates on the same folds, within a `budget` of multiplications.

    `loss` takes a candidate, some rows and its outputs there, and gives their losses.
    `weights` has an entry for every row that a fold can name. `lead` compares the
    losses of two candidates. Each forecast is passed to `report`.
    """

    folds: Sequence[Array]
    loss: Callable[[C, Array, Array], Array]
    weights: Array
    lead: Lead = lead_in_loss
    budget: float = math.inf
    n_jobs: int | None = 1
    report: Callable[[C], None] = lambda one: None
    failed: set[C] = field(default_factory=set, init=False)
    forecasts: dict[C, list[Forecast]] = field(default_factory=dict, init=False)
    _seconds: dict[C, float] = field(default_factory=dict, init=False)
    _losses: dict[tuple[C, int], Array] = field(default_factory=dict, init=False)

    def rows(self, n_folds: int) -> Array:
        """Return the rows of the first folds, in the order of their forecasts."""
        return np.concatenate(self.folds[:n_folds])

    def n_folds(self, one: C) -> int:
        """Return the number of folds that a candidate has been through."""
        return len(self.forecasts.get(one, ()))

    def run(self, some: Sequence[C], n_folds: int) -> bool:
        """Bring candidates to so many folds, if the budget allows and none fails."""
        jobs = [
            (c, held)
            for c in dict.fromkeys(some)
            for held in self.folds[self.n_folds(c) : n_folds]
        ]
        cost = sum(one.cost() for one, _ in jobs)
        if cost > self.budget or n_folds > len(self.folds) or self.failed & {*some}:
            return False
        self.budget -= cost
        # Dask's backend would take even a single job, and a candidate's state with it.
        if self.n_jobs == 1 or not jobs:
            found = [_timed(*job) for job in jobs]
        else:
            found = Parallel(self.n_jobs)(delayed(_timed)(*job) for job in jobs)
        for (one, _), (forecast, seconds) in zip(jobs, found, strict=True):
            if forecast is None or one in self.failed:
                self.failed.add(one)
                continue
            self.forecasts.setdefault(one, []).append(forecast)
            self._seconds[one] = self._seconds.get(one, 0) + seconds
            self.report(one)
        return not self.failed & {*some}

    def outputs(self, one: C, n_folds: int) -> Array:
        """Return a candidate's outputs at the rows of the first folds."""
        return np.concatenate([some.outputs for some in self.forecasts[one][:n_folds]])

    def losses(self, one: C, n_folds: int) -> Array:
        """Return each row's loss of values, and below it any of derivatives."""
        if (one, n_folds) not in self._losses:
            own = self.loss(one, self.rows(n_folds), self.outputs(one, n_folds))
            found = [*np.atleast_2d(own)]
            parts: Any = [f.derivative_losses for f in self.forecasts[one][:n_folds]]
            found += [] if parts[0] is None else [np.concatenate(parts)]
            self._losses[one, n_folds] = np.array(found)
        return self._losses[one, n_folds]

    def _is_ahead(self, one: C, rival: C, n_folds: int, margin: float = 0.0) -> bool:
        """Compare two. Whether to learn derivatives at all is for the values to say."""
        both = [self.losses(some, n_folds) + some.extra_loss for some in (one, rival)]
        own, other = (losses[: min(map(len, both))] for losses in both)
        weights = self.weights[self.rows(n_folds)]
        if (needed := margin + one.handicap - rival.handicap) >= 0:
            return self.lead(own, other, weights) > needed
        return self.lead(other, own, weights) < -needed

    def ranked(self, some: Sequence[C], n_folds: int) -> list[C]:
        """Return candidates from the best to the worst. Ties keep their order."""
        found: list[C] = []
        for one in some:
            beaten = (i for i, c in enumerate(found) if self._is_ahead(one, c, n_folds))
            found.insert(next(beaten, len(found)), one)
        return found

    def _is_early(self, n_folds: int) -> bool:
        return len(self.rows(n_folds)) < _MIN_ROWS and n_folds < len(self.folds)

    def _survivors(self, some: Sequence[C], n_folds: int) -> list[C]:
        """Return those that are not behind, in their ranks."""
        ranked, is_early = self.ranked(some, n_folds), self._is_early(n_folds)
        leader = ranked[0]
        margin = _T_DECISIVE if is_early or leader.handicap > 0 else _T_TO_DROP
        return [
            one
            for one in ranked
            if one is leader
            or (is_early and one.handicap < leader.handicap)
            or not self._is_ahead(leader, one, n_folds, margin)
        ]

    def _joined(self, alive: list[C], one: C, n_folds: int) -> list[C]:
        """Let a candidate catch up with the others, for as long as it is not behind."""
        one = next((c for c in self.forecasts if c.describe() == one.describe()), one)
        for n in range(1, n_folds + 1):
            if not self.run([one], n):
                return alive
            if one not in (found := self._survivors([*alive, one], n)):
                return alive
        return found

    def race(self, candidates: Sequence[C]) -> list[C]:
        """Return the candidates that last, the best first. No fold is fitted twice."""
        alive: list[C] = []
        n_folds, seen = 1, set()
        while True:
            for one in candidates:
                if (name := one.describe()) not in seen:
                    seen.add(name)
                    alive = self._joined(alive, one, n_folds)
            heads = [*{one.family: one for one in alive[::-1]}.values()][::-1]
            near = [c for one in heads for c in one.neighbours()]
            candidates = [] if self._is_early(n_folds) else near
            if any(one.describe() not in seen for one in candidates):
                continue
            kept = _halved(alive)
            if len(alive) < 2 or not self.run(kept, n_folds + 1):
                return alive
            n_folds += 1
            alive = self._survivors(kept, n_folds)

    def results(self, weights: Mapping[C, float]) -> tuple[dict[str, Any], ...]:
        """Return the rows of `cv_results_`, given the weights of the winners."""
        found = []
        for one, seconds in self._seconds.items():
            n = self.n_folds(one)
            scores = -np.average(self.losses(one, n), 1, self.weights[self.rows(n)])
            row = {"description": one.describe(), "mean_test_score": scores[0]}
            row["mean_test_derivative_score"] = [*scores, np.nan][1]
            row |= {"n_folds": n, "seconds": seconds, "weight": weights.get(one, 0.0)}
            found.append(row)
        return tuple(found)

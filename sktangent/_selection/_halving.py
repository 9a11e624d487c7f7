"""Successive halving: candidates go through the folds, and those behind drop out."""

from __future__ import annotations

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import compress, count
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from ..engine._layer import Array
from ._paired import lead

# A candidate drops out once it is so many standard errors behind.
import os

_BEHIND = float(os.environ.get("BEHIND", 2.0))
_GAIN = float(os.environ.get("GAIN", 0.5))
_NEAR, _DECISIVE = float(os.environ.get("NEAR", 1.0)), 3.0
# On fewer rows a lucky fold can give any lead, so it only confirms a handicap.
_FEWEST_ROWS = 8
# Halving leaves so many, which a blend needs.
_FEWEST_LEFT = int(os.environ.get("LEFT", 4))


class Forecast(NamedTuple):
    """The outputs at unseen rows, and the errors of any derivatives that it learns."""

    outputs: Array
    slope_errors: Array | None = None


@dataclass(eq=False, kw_only=True)
class Candidate(ABC):
    """A way to fit. It must lead by its `handicap`, in standard errors.

    Its `misfit` is a loss that the folds do not show. The best of each `family` may
    propose neighbours, and one that `is_baseline` drops out only if clearly behind.
    """

    handicap: float = 0.0
    misfit: float = 0.0
    family: str = ""
    is_baseline: bool = False
    follow_ups: Sequence[Any] = ()

    @property
    @abstractmethod
    def description(self) -> str:
        """What it is, for the user. Candidates with one description are the same."""

    @property
    def cost(self) -> float:
        """About how many multiplications one fold takes."""
        return 0.0

    @abstractmethod
    def predict(self, held: Array) -> Forecast | None:
        """Fit without some rows, and predict them. Return None if that fails."""

    def neighbours(self) -> Sequence[Any]:
        """Return the candidates that are worth a try if this one does well."""
        return []


C = TypeVar("C", bound=Candidate)


def _leader(ranked: Sequence[C]) -> C:
    return next(
        (one for one in ranked if not one.is_baseline and one.handicap <= 0), ranked[0]
    )


def _halved(ranked: Sequence[C]) -> list[C]:
    """Return the better half, with the best baseline, and two at most of a family."""
    kept: list[C] = []
    for one in ranked:
        n_alike = sum(other.family == one.family for other in kept)
        has_room = len(kept) < max(len(ranked) / 2, _FEWEST_LEFT) and n_alike < 2
        if has_room or (one.is_baseline and not n_alike):
            kept.append(one)
    return kept


@dataclass
class _Record:
    """A candidate's folds so far, and its rows' losses after each count of them."""

    forecasts: list[Forecast] = field(default_factory=list)
    losses: dict[int, Array] = field(default_factory=dict)
    seconds: float = 0.0


@dataclass(eq=False)
class Trials(Generic[C]):
    """Runs candidates on the same folds, within a `budget` of multiplications.

    `loss` takes a candidate, its outputs and their rows, and gives each row's loss.
    `weights` has an entry for every row that a fold can name. `resolution` is `lead`'s.
    """

    folds: Sequence[Array]
    loss: Callable[[C, Array, Array], Array]
    weights: Array
    resolution: float = 0.0
    budget: float = math.inf
    records: dict[C, _Record] = field(default_factory=dict, init=False)
    _proposers: dict[str, C] = field(default_factory=dict, init=False)
    _seen: set[str] = field(default_factory=set, init=False)

    def rows(self, n_folds: int) -> Array:
        """Return the rows of the first folds, in the order of their forecasts."""
        return np.concatenate(self.folds[:n_folds])

    def n_folds(self, one: C) -> int:
        """Return the number of folds that a candidate has been through."""
        return len(self.records[one].forecasts) if one in self.records else 0

    def run(self, some: Sequence[C], n_folds: int) -> bool:
        """Bring candidates up to so many folds, if the budget allows, and none fails."""
        missing = [(one, self.folds[self.n_folds(one) : n_folds]) for one in some]
        cost = sum(one.cost * len(folds) for one, folds in missing)
        if cost > self.budget or n_folds > len(self.folds):
            return False
        self.budget -= cost
        for one, folds in missing:
            for fold in folds:
                start = time.perf_counter()
                if (forecast := one.predict(fold)) is None:
                    return False
                record = self.records.setdefault(one, _Record())
                record.forecasts.append(forecast)
                record.seconds += time.perf_counter() - start
        return True

    def forecast(self, one: C, n_folds: int) -> Forecast:
        """Return a candidate's forecast for the rows of the first folds."""
        outputs, errors = zip(*self.records[one].forecasts[:n_folds], strict=True)
        joined = None if errors[0] is None else np.concatenate(errors)
        return Forecast(np.concatenate(outputs), joined)

    def losses(self, one: C, n_folds: int) -> Array:
        """Return each row's loss of values, and below it any of derivatives."""
        if n_folds not in (known := self.records[one].losses):
            outputs, errors = self.forecast(one, n_folds)
            found = [self.loss(one, outputs, self.rows(n_folds))]
            found += (
                [] if errors is None else [np.einsum("ij,ij->i", errors, errors) / 2]
            )
            known[n_folds] = np.array(found)
        return known[n_folds]

    def lead(self, one: C, rival: C, n_folds: int) -> float:
        """Return by how many standard errors a candidate is ahead of another.

        Derivatives count as much as the values, each over its own size. Whether to
        learn them at all is for the values alone to say.
        """
        both = [self.losses(some, n_folds) + some.misfit for some in (one, rival)]
        pair = np.array([losses[: min(map(len, both))] for losses in both])
        weights = self.weights[self.rows(n_folds)]
        if pair.shape[1] > 1 and np.isfinite(pair).all():
            sizes = np.abs((pair @ weights).sum(axis=0))
            pair[:, 0] += pair[:, 1] * (sizes[0] / sizes[1] if sizes[1] else 0)
        return lead(pair[0, 0], pair[1, 0], weights, self.resolution)

    def _is_ahead(self, one: C, rival: C, n_folds: int, margin: float = 0.0) -> bool:
        if (needed := margin + one.handicap - rival.handicap) >= 0:
            return self.lead(one, rival, n_folds) > needed
        return self.lead(rival, one, n_folds) < -needed

    def ranked(self, some: Sequence[C], n_folds: int) -> list[C]:
        """Return candidates from the best to the worst. Ties keep their order."""
        found: list[C] = []
        for one in some:
            beaten = (self._is_ahead(one, other, n_folds) for other in found)
            found.insert(next(compress(count(), beaten), len(found)), one)
        return found

    def _is_early(self, n_folds: int) -> bool:
        return len(self.rows(n_folds)) < _FEWEST_ROWS and n_folds < len(self.folds)

    def _is_behind(self, one: C, leader: C, n_folds: int, margin: float) -> bool:
        if self._is_early(n_folds):
            margin = _DECISIVE if one.handicap >= leader.handicap else math.inf
        elif leader.handicap > 0:
            margin = _DECISIVE
        return one is not leader and self._is_ahead(leader, one, n_folds, margin)

    def _survivors(self, some: Sequence[C], n_folds: int, is_new: bool) -> list[C]:
        """Return those that are not behind. A baseline waits until they are tuned."""
        ranked = self.ranked(some, n_folds)
        leader = _leader(ranked) if is_new else ranked[0]
        return [c for c in ranked if not self._is_behind(c, leader, n_folds, _BEHIND)]

    def _neighbours(self, alive: Sequence[C], n_folds: int) -> list[C]:
        """Return the untried ones of each family's best, if that is near the lead."""
        if self._is_early(n_folds):
            return []
        found, leader = [], _leader(alive)
        for one in {one.family: one for one in alive[::-1]}.values():
            last = self._proposers.get(one.family)
            is_gain = last not in alive or self._is_ahead(one, last, n_folds, _GAIN)
            if (is_gain or last is one) and not self._is_behind(
                one, leader, n_folds, _NEAR
            ):
                self._proposers[one.family] = one
                found += one.neighbours()
        for some in found, alive[0].follow_ups:
            if untried := [one for one in some if one.description not in self._seen]:
                return untried
        return []

    def _admitted(self, alive: list[C], new: Sequence[C], n_folds: int) -> list[C]:
        """Let new candidates catch up, for as long as each is not behind."""
        tried = {one.description: one for one in self.records}
        for one in (tried.get(one.description, one) for one in new):
            is_known, leader = one.description in self._seen, _leader(alive + [one])
            self._seen.add(one.description)
            if not is_known and all(
                self.run([one], n) and not self._is_behind(one, leader, n, _BEHIND)
                for n in range(1, n_folds + 1)
            ):
                alive = self._survivors([*alive, one], n_folds, is_new=True)
        return alive

    def race(
        self, candidates: Sequence[C], barred: Sequence[C] = ()
    ) -> tuple[list[C], int]:
        """Return the candidates that last, the best first, and their count of folds."""
        self._seen, self._proposers = {one.description for one in barred}, {}
        n_folds, alive = 1, self._admitted([], candidates, 1)
        while True:
            while new := self._neighbours(alive, n_folds):
                alive = self._admitted(alive, new, n_folds)
            alive = self._survivors(alive, n_folds, is_new=False)
            kept = _halved(alive)
            if len(alive) < 2 or not self.run(kept, n_folds + 1):
                return alive, n_folds
            n_folds += 1
            alive = self._survivors(kept, n_folds, is_new=True)

    def results(self, weights: Mapping[C, float]) -> dict[str, Any]:
        """Return the columns of `cv_results_`, given the weights of the winners."""
        counts = [self.n_folds(one) for one in self.records]
        scores = np.full((2, len(counts)), np.nan)
        for column, one, n in zip(scores.T, self.records, counts, strict=True):
            means = np.average(self.losses(one, n), 1, self.weights[self.rows(n)])
            column[: len(means)] = -means
        return {
            "description": [one.description for one in self.records],
            "mean_test_score": scores[0],
            "mean_test_derivative_score": scores[1],
            "n_folds": np.array(counts),
            "seconds": np.array([record.seconds for record in self.records.values()]),
            "weight": np.array([weights.get(one, 0.0) for one in self.records]),
        }

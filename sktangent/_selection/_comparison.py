"""The one paired comparison of candidates, on rows that they have not seen."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeAlias, TypeVar

import numpy as np
from scipy.special import ndtr, ndtri, stdtr

from ..engine._layer import Array

# Leads, in standard errors: one that unseats a holder, and one that ends the folds.
CLEAR, _DECISIVE = 1.5, 3.0
# On fewer rows than this, a lucky fold can give any lead.
_FEWEST_TO_WIN = 8
# A gain below this share of the loss is not worth another run, however steady it is.
_NEGLIGIBLE = 0.005
# A blend's weights are multiples of one over this. Finer ones would fit the noise.
_PICKS = 10
# The picks are judged on the rows that made them, which adds about this to their lead.
_OPTIMISM = 0.75


class Candidate(Protocol):
    """A way to fit."""

    def predict(self, held: Array) -> Array:
        """Fit without some rows, and return the predictions for them."""


C = TypeVar("C", bound=Candidate)
# From a candidate, its predictions and their rows, to the loss of each row.
RowLoss: TypeAlias = Callable[[Any, Array, Array], Array]


def deal(codes: Array, n_folds: int, rng: np.random.Generator) -> list[Array]:
    """Deal rows out to folds, class by class. A class of one row is in none."""
    rows = rng.permutation(len(codes))
    rows = rows[np.argsort(codes[rows], kind="stable")]
    rows = rows[np.bincount(codes)[codes[rows]] > 1]
    return [rows[start::n_folds] for start in range(min(n_folds, len(rows)))]


def lead(losses: Array, rival: Array, weights: Array, resolution: float = 0.0) -> float:
    """Return by how many standard errors a model beats a rival on the same rows.

    It is a paired t statistic, on the normal scale. `resolution` is a loss that these
    rows may have been spared by luck, such as half a mistake. One row that a model
    misses by far keeps any t near one, so a loss several times the other's is decisive.
    """
    shares = weights / weights.sum()
    n_rows, least = 1 / (shares @ shares), resolution / len(shares)
    own, other = shares @ losses + least, shares @ rival + least
    if not math.isfinite(own):
        return -math.inf
    factor = 2 * math.exp(3 / math.sqrt(n_rows))
    if min(own, other) >= 0 and max(own, other) > factor * min(own, other):
        return math.copysign(math.inf, other - own)
    variance = shares**2 @ ((rival - losses - (other - own)) ** 2 + least)
    gain = other - own - _NEGLIGIBLE * abs(other)
    if n_rows < 1.5 or not variance > 0:
        return 0.0 if gain > 0 else -math.inf
    t = gain / math.sqrt(variance * n_rows / (n_rows - 1))
    return math.copysign(ndtri(stdtr(n_rows - 1, -abs(t))), t)


class FoldComparison:
    """Compares candidates on the same folds, and runs no more folds than it needs.

    `weights` has an entry for every row that a fold can name.
    """

    def __init__(
        self,
        folds: Sequence[Array],
        loss: RowLoss,
        weights: Array | None = None,
        resolution: float = 0.0,
    ) -> None:
        self.folds, self.loss, self.resolution = folds, loss, resolution
        self._weights = weights
        self._found: dict[Candidate, list[Array]] = {}

    def rows(self, n_folds: int | None = None) -> Array:
        """Return the rows of the first folds, in the order of their predictions."""
        return np.concatenate(self.folds[:n_folds])

    def weights(self, n_folds: int | None = None) -> Array:
        """Return the weights of those rows."""
        rows = self.rows(n_folds)
        return np.ones(len(rows)) if self._weights is None else self._weights[rows]

    def n_run(self, candidate: Candidate) -> int:
        """Return the number of folds that a candidate has been through."""
        return len(self._found.get(candidate, ()))

    def predictions(self, candidate: Candidate, n_folds: int | None = None) -> Array:
        """Return a candidate's held-out predictions. No fold is fitted twice."""
        found = self._found.setdefault(candidate, [])
        found += map(candidate.predict, self.folds[len(found) : n_folds])
        return np.concatenate(found[:n_folds])

    def losses(self, candidate: Candidate, n_folds: int | None = None) -> Array:
        """Return the loss of each held-out row."""
        found = self.predictions(candidate, n_folds)
        return self.loss(candidate, found, self.rows(n_folds))

    def beats(
        self,
        one: Candidate,
        holder: Candidate,
        margin: float = CLEAR,
        most_folds: int | None = None,
    ) -> bool:
        """Tell whether a challenger wins. It gets more folds while it is on course."""
        found, count = -math.inf, len(self.folds[:most_folds])
        for n_folds in range(1, count + 1):
            losses = self.losses(one, n_folds), self.losses(holder, n_folds)
            found = lead(*losses, self.weights(n_folds), self.resolution)
            done = n_folds / count
            has_won = found > _DECISIVE and len(losses[0]) >= _FEWEST_TO_WIN
            if has_won or found < done * (margin + 1) - 1:
                break
        return found > margin

    def best(self, holder: C, rivals: Sequence[C], margin: float = CLEAR) -> C:
        """Return the holder, or the last of the rivals to take its place."""
        for rival in rivals:
            holder = rival if self.beats(rival, holder, margin) else holder
        return holder

    def climb(self, first: C, *paths: Sequence[C], margin: float = CLEAR) -> C:
        """Go along the first path that helps, for as long as it does."""
        best = first
        for path in paths:
            for candidate in path:
                if not self.beats(candidate, best, margin):
                    break
                best = candidate
            if best is not first:
                break
        return best

    def blend(self, candidates: Sequence[Candidate], margin: float = 0.0) -> Array:
        """Return weights by greedy picks with replacement (Caruana et al., 2004).

        The first candidate is the baseline. It gets back the chance that the picks
        beat it by luck, or by less than a `margin`.
        """
        found = [self.predictions(candidate) for candidate in candidates]
        rows, weights = self.rows(), self.weights()
        total, counts = np.zeros_like(found[0]), np.zeros(len(found))
        for n_picks in range(1, _PICKS + 1):
            means = ((total + one) / n_picks for one in found)
            losses = [weights @ self.loss(None, mean, rows) for mean in means]
            pick = np.nan_to_num(losses, nan=np.inf).argmin()
            total, counts[pick] = total + found[pick], counts[pick] + 1
        own = self.loss(None, total / _PICKS, rows)
        baseline = self.losses(candidates[0])
        chance = ndtr(
            lead(own, baseline, weights, self.resolution) - _OPTIMISM - margin
        )
        return chance * counts / _PICKS + (1 - chance) * np.eye(len(found))[0]

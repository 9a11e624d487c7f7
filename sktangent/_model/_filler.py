"""Fill missing cells: by the other cells, by similar rows, and by the network.

Each of the three gets the weight that it earns on known cells that were hidden from it.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from .._data._gaps import CellPredictor, sample_of
from .._utils._memory import row_chunks
from .._utils._tables import column_range
from ..engine._layer import Array
from ._raw_map import RawMap

_HIDDEN = 0.15
# A column with few hidden cells keeps a weight near its prior.
_PRIOR_CELLS = 10
# The network was trained on the hidden cells, which flatters it.
_MAX_WEIGHT = 0.5


class HeldOutCells(NamedTuple):
    """Rows with their `hidden` cells `guessed`, and the `errors` of those guesses."""

    guessed: Array
    hidden: Array
    errors: Array


class Filler(NamedTuple):
    """A guesser, the weight of its second guess, and the network's in each column.

    `bounds`, (2, d), holds each column's range in training.
    """

    guesser: CellPredictor
    bounds: Array
    local_weight: float
    network_weight: Array

    @classmethod
    def of(cls, X: Array, weights: Array) -> tuple[Filler, HeldOutCells]:
        """Return a filler that does not use the network yet, and its held-out cells."""
        bounds = np.stack(column_range(X[weights > 0]))
        rows, weights = sample_of(X, weights)
        known, d = ~np.isnan(rows), X.shape[1]
        hidden = known & (np.random.default_rng(0).random(rows.shape) < _HIDDEN)
        hidden[known.argmax(axis=0), np.arange(d)] = False
        asked = np.where(hidden, np.nan, rows)
        blind = CellPredictor.of(asked, weights)
        first, second = blind.guesses(asked)
        steps, errors = (((a - first) / blind.scale)[hidden] for a in (second, rows))
        weight = float(_blend_weight(steps, errors, len(steps), 0.5).clip(0, 1))
        filler = cls(blind, bounds, weight, np.zeros(d))
        guessed = filler.guess(asked)
        held_out = HeldOutCells(guessed, hidden, np.where(hidden, rows - guessed, 0))
        return filler._replace(guesser=CellPredictor.of(rows, weights)), held_out

    def with_network(self, predictor: RawMap, held_out: HeldOutCells) -> Filler:
        """Return the filler that gives a trained network its weight."""
        steps = held_out.hidden * (predictor.value(held_out.guessed) - held_out.guessed)
        scale, counts = self.guesser.scale, held_out.hidden.sum(axis=0)
        weight = _blend_weight(steps / scale, held_out.errors / scale, counts, 0)
        return self._replace(network_weight=weight.clip(0, _MAX_WEIGHT))

    def guess(self, X: Array, predictor: RawMap | None = None) -> Array:
        """Return a copy of the rows with no NaN. Each row is filled on its own."""
        filled, gappy = X.copy(), np.flatnonzero(np.isnan(X).any(axis=1))
        for some in row_chunks(len(gappy), X.shape[1]):
            rows = X[gappy[some]]
            gaps, (first, second) = np.isnan(rows), self.guesser.guesses(rows)
            bounds = self._bounds_for(rows)
            guess = (first + self.local_weight * (second - first)).clip(*bounds)
            if predictor is not None:
                rows = np.where(gaps, guess, rows)
                guess += self.network_weight * (predictor.value(rows) - guess)
            guess[gaps.all(axis=1)] = self.guesser.offset
            filled[gappy[some]] = np.where(gaps, guess.clip(*bounds), rows)
        return filled

    def _bounds_for(self, rows: Array) -> tuple[Array, Array]:
        """Return the ranges, widened by the share by which a row's own cells leave."""
        low, high = self.bounds.astype(float)
        spans = np.nan_to_num(high - low, posinf=0)
        beyond = np.fmax(rows - high, low - rows).clip(0) / np.where(
            spans, spans, np.inf
        )
        margin = np.fmax.reduce(beyond, axis=1, initial=0)[:, None] * spans
        return low - margin, high + margin

    def to_plain(self) -> dict[str, Any]:
        """Return plain data, as a stored model holds."""
        return self._asdict() | {"guesser": self.guesser._asdict()}

    @classmethod
    def from_plain(cls, plain: dict[str, Any]) -> Filler:
        """Undo `to_plain`."""
        return cls(**plain)._replace(guesser=CellPredictor(**plain["guesser"]))


class Gaps(NamedTuple):
    """A fit's `known` cells, its filler, and held-out cells if the filler is new."""

    known: Array
    filler: Filler
    held_out: HeldOutCells | None


def _blend_weight(steps: Array, errors: Array, count: Any, prior: float) -> Array:
    """Return the share of the steps that best removes the errors, along axis 0."""
    slope = (steps * errors).sum(axis=0) / ((steps**2).sum(axis=0) + 1e-12)
    return (count * slope + _PRIOR_CELLS * prior) / (count + _PRIOR_CELLS)

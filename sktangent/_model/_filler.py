"""Fill missing cells: by the other cells, by similar rows, and by the network.

Each of the three gets the say that it earns on known cells that were hidden from it.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from .._data._gaps import Guesser, sample_of
from .._utils._memory import row_chunks
from .._utils._tables import column_range
from ..engine._layer import Array
from ._raw_map import RawMap

_HIDDEN = 0.15
# A say is drawn towards its prior as if by so many cells.
_PRIOR_CELLS = 10
# The network was trained on the hidden cells, which flatters it.
_MOST_SAY = 0.5


class Quiz(NamedTuple):
    """Rows with their `hidden` cells `guessed`, and the `errors` of those guesses."""

    guessed: Array
    hidden: Array
    errors: Array


class Filler(NamedTuple):
    """A guesser, the say of its second guess, and the network's in each column.

    `bounds`, (2, d), holds each column's range, within which all fills stay.
    """

    guesser: Guesser
    bounds: Array
    local_say: float
    network_say: Array

    @classmethod
    def of(cls, X: Array, weights: Array) -> tuple[Filler, Quiz]:
        """Return a filler in which the network has no say yet, and its quiz."""
        bounds = np.stack(column_range(X[weights > 0]))
        rows, weights = sample_of(X, weights)
        known, d = ~np.isnan(rows), X.shape[1]
        hidden = known & (np.random.default_rng(0).random(rows.shape) < _HIDDEN)
        hidden[known.argmax(axis=0), np.arange(d)] = False
        asked = np.where(hidden, np.nan, rows)
        blind = Guesser.of(asked, weights)
        first, second = blind.guesses(asked)
        steps, errors = (((a - first) / blind.scale)[hidden] for a in (second, rows))
        say = float(_say(steps, errors, len(steps), 0.5).clip(0, 1))
        filler = cls(blind, bounds, say, np.zeros(d))
        guessed = filler.guess(asked)
        quiz = Quiz(guessed, hidden, np.where(hidden, rows - guessed, 0))
        return filler._replace(guesser=Guesser.of(rows, weights)), quiz

    def consulting(self, predictor: RawMap, quiz: Quiz) -> Filler:
        """Return the filler that gives a trained network its say."""
        steps = quiz.hidden * (predictor.value(quiz.guessed) - quiz.guessed)
        scale, counts = self.guesser.scale, quiz.hidden.sum(axis=0)
        say = _say(steps / scale, quiz.errors / scale, counts, 0)
        return self._replace(network_say=say.clip(0, _MOST_SAY))

    def guess(self, X: Array, predictor: RawMap | None = None) -> Array:
        """Return a copy of the rows with no NaN. Each row is filled on its own."""
        filled, gappy = X.copy(), np.flatnonzero(np.isnan(X).any(axis=1))
        for some in row_chunks(len(gappy), X.shape[1]):
            rows = X[gappy[some]]
            gaps, (first, second) = np.isnan(rows), self.guesser.guesses(rows)
            guess = (first + self.local_say * (second - first)).clip(*self.bounds)
            if predictor is not None:
                rows = np.where(gaps, guess, rows)
                guess += self.network_say * (predictor.value(rows) - guess)
            guess[gaps.all(axis=1)] = self.guesser.offset
            filled[gappy[some]] = np.where(gaps, guess.clip(*self.bounds), rows)
        return filled

    def to_plain(self) -> dict[str, Any]:
        """Return plain data, as a stored model holds."""
        return self._asdict() | {"guesser": self.guesser._asdict()}

    @classmethod
    def from_plain(cls, plain: dict[str, Any]) -> Filler:
        """Undo `to_plain`."""
        return cls(**plain)._replace(guesser=Guesser(**plain["guesser"]))


class Gaps(NamedTuple):
    """The `known` cells of a fit's rows, their filler, and a quiz if that is new."""

    known: Array
    filler: Filler
    quiz: Quiz | None


def _say(steps: Array, errors: Array, count: Any, prior: float) -> Array:
    """Return the share of the steps that best removes the errors, along axis 0."""
    slope = (steps * errors).sum(axis=0) / ((steps**2).sum(axis=0) + 1e-12)
    return (count * slope + _PRIOR_CELLS * prior) / (count + _PRIOR_CELLS)

"""Choose λ or an invariance's μ by short trial runs, judged on held-out rows.

This serves where the evidence cannot: a regressor's other losses, and very many
features.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .._data._problem import Problem
from .._data._source import Term
from .._training._objective import row_cost
from .._training._settings import Settings
from .._training._state import State
from .._training._train import train
from ..engine._layer import Array
from ._held_out import Errors, held_out_errors
from ._request import Request

_HELD_OUT = 0.2
# Adam's trials are skipped if a whole run takes more multiplications than this.
ADAM_BUDGET = 1e11


class _Trial(NamedTuple):
    settings: Settings
    state: State
    errors: Errors


def choose_by_pilot(
    rows: Problem, settings: Settings, request: Request, rng: np.random.Generator
) -> Settings:
    """Return the settings with the one weight chosen that matters most."""
    is_real = settings.architecture.head.loss == "squared_error"
    doubts = request.mu is None and Term.INVARIANCE in rows.terms
    cost = len(rows) * row_cost(rows, settings.architecture) * settings.max_iter
    is_tiny = rows.n_values < (8 if is_real else 30)
    if is_tiny or cost > ADAM_BUDGET or not (doubts or request.alpha is None):
        return settings
    trial = settings.but(max_iter=math.ceil(settings.max_iter / 2))
    pilot = _Pilot(rows, rng, is_real)
    if doubts:
        return settings.but(invariance_mu=pilot.doubt(trial).invariance_mu)
    return settings.but(alpha=pilot.climb(pilot.run(trial), [1 / 10, 10]).alpha)


def second_opinion(
    rows: Problem, settings: Settings, by_rule: Settings, rng: np.random.Generator
) -> Settings:
    """Test weights that came from a smaller network, which took its misfit for noise.

    They give way to the rule's, or to less decay, if that is clearly better.
    """
    if rows.n_values < 8:
        return settings
    pilot, short = _Pilot(rows, rng, is_real=True), max(settings.max_iter // 5, 100)
    trials = [pilot.run(some.but(max_iter=short)) for some in (settings, by_rule)]
    first = trials[trials[1].errors.score < trials[0].errors.score - pilot.margin]
    return pilot.climb(first, [1 / 30]).but(max_iter=settings.max_iter)


class _Pilot:
    def __init__(self, rows: Problem, rng: np.random.Generator, is_real: bool) -> None:
        self.is_real = is_real
        self.rows, self.held_out = rows.split(_HELD_OUT, rng)
        # A difference in score below this could be the luck of the split.
        self.margin = (0.3 if is_real else 1.0) / math.sqrt(self.held_out.n_values)

    def _errors(self, settings: Settings, theta: Array) -> Errors:
        network = settings.architecture.predictor
        return held_out_errors(network, theta, self.held_out, self.is_real)

    def run(self, settings: Settings) -> _Trial:
        """Train on the kept rows, and measure the errors on the others."""
        state = train(self.rows, settings).state
        return _Trial(settings, state, self._errors(settings, state.theta))

    def climb(self, first: _Trial, ratios: Sequence[float]) -> Settings:
        """Move λ by the first of the ratios that helps, while it clearly does."""
        best = first
        for ratio in ratios:
            for _ in range(3):
                trial = self.run(best.settings.but(alpha=best.settings.alpha * ratio))
                if not trial.errors.score < best.errors.score - self.margin:
                    break
                best = trial
            if best is not first:
                break
        return best.settings

    def doubt(self, settings: Settings) -> Settings:
        """Keep an invariance unless it clearly harms; then take its best strength."""

        def tried(share: float) -> tuple[float, Settings]:
            weaker = settings.but(invariance_mu=share * settings.invariance_mu)
            return self.run(weaker).errors.score, weaker

        full, none = tried(1), tried(0)
        if full[0] < none[0] + 2 * self.margin:
            return settings
        return min(none, tried(0.1), tried(0.01), key=lambda pair: pair[0])[1]

"""Choose λ and μ by short trial runs, judged on held-out rows.

If each value and each given derivative has normal noise of variance σ², and each
parameter a normal prior of precision τ, the most probable θ minimises the objective
with every term weighed by 1/σ² and with λ = τ·σ²/n. The held-out errors stand in for
the σ², which leaves one number, τ, to search for. Against that stands a trial with no
decay at all, which densely sampled exact functions want.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .._data._problem import Balance, Problem
from .._data._source import Term
from .._training._monitor import Progress
from .._training._objective import row_cost
from .._training._settings import Settings
from .._training._state import State
from .._training._train import first_state, train
from .._utils._warning import warn
from ..engine._layer import Array
from ._held_out import Errors, held_out_errors
from ._request import Request, first_of
from ._rules import LBFGS_SWEEP, lbfgs_iterations

_HELD_OUT = 0.2
_FIRST_PRECISION = 10.0
_NO_DECAY = 1e-12
# Up to this many rows, one split is too small and a short trial too short to tell
# exact derivatives from noisy ones, and long trials are cheap.
_FEW_ROWS = 60
# Adam's trials are skipped if a whole run takes more multiplications than this.
_ADAM_BUDGET = 1e11
_CONTRADICTION = (
    "The derivatives in tangents contradict the values: held-out rows are predicted "
    "clearly better without them, so the fit gives them little weight. Look for a "
    "wrong sign, unit or cell with check_derivatives(X, y, tangents), or for jumps in "
    "y. To use them as they are, set mu."
)


class _Trial(NamedTuple):
    settings: Settings
    state: State
    errors: Errors


def choose_by_pilot(
    rows: Problem, settings: Settings, request: Request, rng: np.random.Generator
) -> tuple[Settings, State]:
    """Choose the settings that are not given; return them with a first state."""
    state, head = first_state(rows, settings), settings.architecture.head
    is_real, is_lbfgs = head.loss == "squared_error", settings.solver == "lbfgs"
    # Whoever sets a budget this way wants no more time spent than it says.
    is_counted = request.max_iter and not (is_lbfgs and settings.max_iter >= 100)
    is_tiny = rows.n_values < (8 if is_real else 30)
    if is_counted or is_tiny or settings.solver == "sgd" or rows.source.Y is None:
        return settings, state

    kinds = rows.terms if request.mu is None else []
    finds_alpha, finds_mu = request.alpha is None, Term.TARGETS in kinds
    cost = row_cost(rows, settings.architecture)
    n_affordable = int(LBFGS_SWEEP / cost)
    if not is_real or n_affordable < min(len(rows), 200):
        name = "invariance_mu" if Term.INVARIANCE in kinds else "alpha"
        is_open = name == "invariance_mu" or finds_alpha
        if is_open and len(rows) * cost * settings.max_iter <= _ADAM_BUDGET:
            trial = settings.but(max_iter=math.ceil(settings.max_iter / 2))
            pilot = _Pilot(rows, rng, is_real)
            best = pilot.climb(trial, name) if name == "alpha" else pilot.doubt(trial)
            settings = settings.but(**{name: getattr(best, name)})
        return settings, state

    sample = rows
    if len(rows) > n_affordable:
        sample = rows.subset(rng.permutation(len(rows))[:n_affordable])
    pilot = _Pilot(sample, rng, is_real)
    length = max(lbfgs_iterations(len(sample), cost) // 10, 150)
    trial = settings.but(solver="lbfgs", max_iter=length, tol=1e-3, patience=30)
    if Term.INVARIANCE in kinds:
        trial = trial.but(alpha=first_of(request.alpha, 1e-4))
        trial = pilot.climb(trial, "invariance_mu")
    if finds_mu:  # A warm start brings the weights that suited other rows.
        trial = trial.but(mu=1.0, balance=Balance())
    if finds_alpha or finds_mu:
        looks_again = is_lbfgs and not request.max_iter and len(rows) <= _FEW_ROWS
        trial, head_start = pilot.weigh_by_noise(
            trial, finds_alpha, finds_mu, looks_again and finds_alpha and finds_mu
        )
        state = head_start if head_start and is_lbfgs else state
    share = len(pilot.rows) / len(rows) if finds_alpha else 1
    chosen = {name: getattr(trial, name) for name in ("mu", "invariance_mu", "balance")}
    return settings.but(alpha=trial.alpha * share, **chosen), state


class _Pilot:
    def __init__(self, rows: Problem, rng: np.random.Generator, is_real: bool) -> None:
        self.all_rows, self.is_real = rows, is_real
        self.rows, self.held_out = rows.split(_HELD_OUT, rng)
        self.rng = rng
        # A difference in score below this could be the luck of the split.
        self.margin = (0.3 if is_real else 1.0) / math.sqrt(self.held_out.n_values)

    def _errors(
        self, settings: Settings, theta: Array, rows: Problem | None = None
    ) -> Errors:
        network = settings.architecture.predictor
        return held_out_errors(network, theta, rows or self.held_out, self.is_real)

    def _run(self, settings: Settings, after: _Trial | None = None) -> _Trial:
        """Make a trial from a new network, or from the end of another."""
        state = train(self.rows, settings, after.state if after else None).state
        return _Trial(settings, state, self._errors(settings, state.theta))

    def _climb(
        self, first: _Trial, step: Callable[[_Trial, float], _Trial], factor: float
    ) -> _Trial:
        """Step down by the factor, or else up, while that clearly helps."""
        best = first
        for ratio in (1 / factor, factor):
            for _ in range(3):
                trial = step(best, ratio)
                if not trial.errors.score < best.errors.score - self.margin:
                    break
                best = trial
            if best is not first:
                break
        return best

    def climb(self, settings: Settings, name: str) -> Settings:
        """Return the settings with one of them moved by as many tenfolds as help."""

        def step(last: _Trial, ratio: float) -> _Trial:
            value = getattr(last.settings, name) * ratio
            return self._run(last.settings.but(**{name: value}))

        return self._climb(self._run(settings), step, 10).settings

    def doubt(self, settings: Settings) -> Settings:
        """Keep an invariance unless it clearly harms; then take its best strength."""

        def tried(share: float) -> tuple[float, Settings]:
            weaker = settings.but(invariance_mu=share * settings.invariance_mu)
            return self._sharpened_score(self._run(weaker)), weaker

        full, none = tried(1), tried(0)
        if full[0] < none[0] + 2 * self.margin:
            return settings
        return min(none, tried(0.1), tried(0.01), key=lambda pair: pair[0])[1]

    def _sharpened_score(self, trial: _Trial) -> float:
        """Return the score, without blame for the timid logits of Tangent Prop."""
        if not trial.settings.is_fisher:
            return trial.errors.score
        theta, network = trial.state.theta.copy(), trial.settings.architecture.trained
        errors = [trial.errors.values[0]]
        for _ in range(2):
            for array in network.unpack(theta)[-1]:
                array *= 2
            errors.append(self._errors(trial.settings, theta).values[0])
        # Half a mistake is added, or a faultless trial would score without bound.
        n_cells = network.shapes[-1][0] * self.held_out.n_values
        return math.log(min(errors) + 1 / n_cells)

    def _watched(self, settings: Settings) -> list[Errors]:
        """Return the errors along a run, which ends if it begins to fit noise."""
        seen: list[Errors] = []

        def watch(progress: Progress) -> bool:
            if progress.n_iterations % 25:
                return False
            seen.append(self._errors(settings, progress.theta))
            return seen[-1].typical > min(errors.typical for errors in seen) + 1

        state = train(self.rows, settings, watch=watch).state
        return [*seen, self._errors(settings, state.theta)]

    def weigh_by_noise(
        self, settings: Settings, finds_alpha: bool, finds_mu: bool, looks_again: bool
    ) -> tuple[Settings, State | None]:
        """Return the better of the exact and the noisy settings, and a head start."""
        # A miss on so few rows is no proof of noise, and must not flatten a surrogate.
        is_scant = len(self.held_out) < 4 and Term.TARGETS in self.rows.terms
        most_decay = 2e-3 if is_scant else math.inf

        def weighed(errors: Errors) -> Settings:
            variance = math.exp(np.log(errors.values).mean())
            changes: dict[str, Any] = {}
            values = pairs = None
            if finds_alpha:
                changes["alpha"] = _FIRST_PRECISION * variance / len(self.rows)
                changes["alpha"] = min(changes["alpha"], most_decay)
            if finds_mu and errors.pairs is not None:
                weights = (variance / errors.pairs).clip(1e-12, 1e3)
                changes["mu"] = math.exp(np.log(weights).mean())
                pairs = weights / changes["mu"]
            if len(errors.values) > 1 and (finds_mu or errors.pairs is None):
                values = (variance / errors.values).clip(1e-3, 1e3)
            return settings.but(balance=Balance(values, pairs), **changes)

        def step(last: _Trial, ratio: float) -> _Trial:
            return self._run(last.settings.but(alpha=last.settings.alpha * ratio), last)

        exact = settings.but(alpha=_NO_DECAY) if finds_alpha else settings
        seen = self._watched(exact.but(max_iter=2 * exact.max_iter))
        least, last = min(seen, key=lambda errors: errors.score), seen[-1]
        best = self._run(weighed(least))
        # The first errors came from a run that fitted noise; these are nearer to σ².
        if best.errors.score < least.score + 0.1:
            again = self._run(weighed(best.errors), best)
            best = min(best, again, key=lambda trial: trial.errors.score)
        if finds_alpha and not is_scant:
            best = self._climb(best, step, 3)
        is_exact = (
            last.typical < best.errors.typical - 0.4
            and last.score < best.errors.score + 0.3
        )
        rival = last if is_exact else best.errors
        is_contradicted = False
        if finds_mu and (wary := self._wary(settings, rival, weighed, finds_alpha)):
            best, is_contradicted = wary
            is_exact = False
        # Short trials can stall on a wavy function, and blame right derivatives.
        if is_exact or (looks_again and self._wins_at_length(exact, best.settings)):
            return exact, None
        if is_contradicted:
            warn(_CONTRADICTION)
        return best.settings, best.state

    def _wins_at_length(self, exact: Settings, noisy: Settings) -> bool:
        """Tell whether long runs on up to three folds clearly favour no decay."""
        rows, lead = self.all_rows, 0.0
        folds = self.rng.permutation(len(rows)) % round(1 / _HELD_OUT)
        for fold in range(3):
            kept, held = (
                rows.subset(np.flatnonzero(mask))
                for mask in (folds != fold, folds == fold)
            )
            for settings, length, sign in [(exact, 5, -1), (noisy, 2, 1)]:
                long = settings.but(max_iter=length * settings.max_iter, patience=100)
                theta = train(kept, long).state.theta
                lead += sign * self._errors(long, theta, held).typical
            if not -0.5 < lead < 3:
                break
        return lead > 1.5

    def _wary(
        self,
        settings: Settings,
        rival: Errors,
        weighed: Callable[[Errors], Settings],
        finds_alpha: bool,
    ) -> tuple[_Trial, bool] | None:
        """Return a trial that trusts the values first, if it beats the rival.

        With it comes whether the derivatives clearly did harm. Wrong ones fit well
        among themselves, and pass the values off as noise.
        """
        plain = settings.but(mu=0, balance=Balance())
        trials = [
            self._run(plain.but(alpha=1e-2 / len(self.rows)) if finds_alpha else plain)
        ]
        if finds_alpha:
            trials.append(self._run(plain.but(alpha=weighed(trials[0].errors).alpha)))
        alone = min(trials, key=lambda trial: np.log(trial.errors.values).sum())
        harm = np.log(rival.values / alone.errors.values).max()
        if harm < -1:
            return None
        # It has seen no row's derivatives, so all rows can judge them.
        pairs = self._errors(plain, alone.state.theta, self.all_rows).pairs
        wary = self._run(weighed(alone.errors._replace(pairs=pairs)))
        if harm > 0.3 + 4 / math.sqrt(len(self.held_out)):
            return wary, True
        return (wary, False) if wary.errors.score < rival.score - self.margin else None

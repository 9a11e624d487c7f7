"""Choose a classifier's λ, invariance and temperature, by cross-validation."""

from __future__ import annotations

import contextlib
import math
from dataclasses import replace

import numpy as np

from .._data._problem import Problem
from .._data._source import Term
from .._invariance import StepError
from ..engine._layer import Array
from ._calibration import HeldOutLogits
from ._comparison import FoldComparison
from ._ensemble import Ensemble
from ._folds import Training, folds_of
from ._plan import Plan
from ._request import Request, first_of

_N_FOLDS = 5
# Target derivatives must lead by this: without them, the labels also get a blend.
_PROOF = 0.5
# Faultless folds cannot tell λs apart, so another λ must lead by this.
_MARGIN = 0.25
# No more folds are run once so many rows have been held out: to test an invariance,
# and to choose λ, which a rare class makes harder.
_ENOUGH_ROWS = 200, 1000
# How far from 0 log T may well be, and how far if Fisher's norm keeps the logits small.
_SPREAD, _FISHER_SPREAD = 0.5, 1.5


def _has_fisher_penalty(candidate: Training) -> bool:
    return candidate.settings.is_fisher and candidate.settings.invariance_mu > 0


def _spread(candidate: Training) -> float:
    return _FISHER_SPREAD if _has_fisher_penalty(candidate) else _SPREAD


def _scored(problem: Problem, logits: Array, rows: Array) -> HeldOutLogits:
    source = problem.source
    targets = source.targets(problem.index[rows]).astype(float)
    is_categorical = source.strata is not None and logits.shape[1] > 1
    return HeldOutLogits(logits, targets, problem.value_weights[rows], is_categorical)


def _by_brier(problem: Problem, folds: list[Array]) -> FoldComparison:
    """Return the comparison of logits by Brier's score, each at its own temperature."""

    def row_loss(candidate: Training, logits: Array, rows: Array) -> Array:
        return _scored(problem, logits, rows).errors(_spread(candidate))

    return FoldComparison(folds, row_loss, problem.value_weights, resolution=0.5)


def blend_temperature(ensemble: Ensemble) -> float:
    """Return the temperature of a blend's logits."""
    comparison, problem = ensemble.comparison, ensemble.network.problem
    held = _scored(problem, comparison.predictions(ensemble), comparison.rows())
    return held.temperature(_SPREAD)


def _weighted(candidate: Training, share: float) -> Training:
    """Return a candidate with a share of the invariance. A step acts by its square."""
    source = candidate.problem.source
    movers, fields = (source.movers, source.fields) if share else ([], [])
    source = source.stepping(movers, source.step_scale * math.sqrt(share), fields)
    weaker = candidate.but(invariance_mu=share * candidate.settings.invariance_mu)
    return replace(weaker, problem=candidate.problem.of_source(source))


def _tested_invariance(
    comparison: FoldComparison, full: Training, may_decay: bool
) -> Training:
    """Keep an invariance unless it clearly harms, or longer steps clearly help."""
    if comparison.beats(none := _weighted(full, 0), full):
        rivals = [_weighted(full, 0.1), _weighted(full, 0.01)]
        if may_decay:  # What the invariance was to do against overfitting falls to λ.
            rivals += [none.but(alpha=r * none.settings.alpha) for r in (10, 100, 300)]
        return comparison.best(none, rivals, margin=0)
    movers = full.problem.source.movers
    if movers and all(field._is_global for field in movers) and not full.is_costly:
        longer = replace(_weighted(full, 4), settings=full.settings)
        return comparison.best(full, [longer])
    return full


def derivatives_harm(plan: Plan, request: Request, rng: np.random.Generator) -> bool:
    """Tell whether the labels are better learned without the probabilities' slopes.

    A label says nothing of how sure its row is, and a slope cannot be met without that.
    """
    problem, settings = plan.problem, plan.settings
    if Term.TARGETS not in problem.terms:
        return False
    given = Training.shortened(problem, settings, plan.validation)
    if not (
        folds := given.affordable(folds_of(problem, rng, _N_FOLDS), _ENOUGH_ROWS[0])
    ):
        return False
    alpha = first_of(request.alpha, 0.1 / problem.n_values)
    plain = given.but(mu=0.0, alpha=alpha, has_free_intercept=True)
    return _by_brier(problem, folds).beats(plain, given, -_PROOF)


def choose_for_classes(
    first: Training,
    stepping: Training | None,
    request: Request,
    rng: np.random.Generator,
) -> tuple[Training, float | None]:
    """Return the best way to train, and its temperature if that was measured.

    `stepping` is like the `first`, but takes steps that nobody has vouched for.
    """
    problem = first.problem
    is_invariant = bool(problem.source.movers) or Term.INVARIANCE in problem.terms
    tests_invariance = is_invariant and request.mu is None
    if not (tests_invariance or request.alpha is None):
        return first, None
    folds = folds_of(problem, rng, _N_FOLDS)
    if not (folds := first.affordable(folds, _ENOUGH_ROWS[not is_invariant])):
        return first, None
    comparison = _by_brier(problem, folds)
    if not (is_invariant or stepping):
        first = first.but(has_free_intercept=True)
    best = first
    if stepping is not None:
        # A transformation that was written for small amounts may fail on large ones.
        with contextlib.suppress(StepError):
            best = comparison.best(first, [stepping], margin=0)
    if tests_invariance:
        best = _tested_invariance(comparison, best, may_decay=request.alpha is None)
    elif not first.is_costly:
        if not is_invariant:  # A little more decay may not yet stop it memorising.
            best = comparison.best(best, best.larger_decays()[:2], _MARGIN)
        margin = 1.0 if is_invariant else _MARGIN
        best = comparison.climb(best, *best.decay_paths(), margin=margin)
    # A temperature would undo the fit to given derivatives of the probabilities.
    if Term.TARGETS in best.problem.terms:
        return best, None
    held = _scored(problem, comparison.predictions(best), comparison.rows())
    # Logits go on growing slowly in the full run, unless Fisher's norm holds them.
    growth = 1 if _has_fisher_penalty(best) else best.share**-0.2
    return best, growth * held.temperature(_spread(best))

"""Choose a classifier's λ, invariance and temperature, by short runs on folds."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from .._data._problem import Problem
from .._data._source import Term
from .._model._fitted import FittedModel
from .._training._objective import row_cost
from .._training._settings import Settings
from .._training._train import train
from ..engine._layer import Array
from ._calibration import Verdicts, lead
from ._pilot import ADAM_BUDGET
from ._request import Request

_N_FOLDS = 5
# No more folds are run once so many rows have been held out.
_ENOUGH_ROWS = 200
# A challenger must lead by so many standard errors.
_CLEAR = 1.5
# With fewer labels than these, there are no trials: with an invariance, and without.
FEWEST_LABELS = 10, 30


@dataclass
class Candidate:
    """One way to train, and its logits on the folds that have been run."""

    problem: Problem
    settings: Settings
    logits: list[Array] = field(default_factory=list)

    @property
    def is_invariant(self) -> bool:
        """Whether there are steps, or tangents without targets."""
        return bool(self.problem.source.movers) or Term.INVARIANCE in self.problem.terms

    @property
    def is_timid(self) -> bool:
        """Whether Fisher's norm keeps the logits small."""
        return self.settings.is_fisher and self.settings.invariance_mu > 0

    @property
    def spread(self) -> float:
        """How far from 0 log T may well be."""
        return 1.5 if self.is_timid else 0.5

    def weighted(self, share: float) -> Candidate:
        """Return this with a share of the invariance. A step acts by its square."""
        source = self.problem.source
        scale = source.step_scale * math.sqrt(share)
        fields = (source.movers, source.fields) if share else ([], [])
        return Candidate(
            self.problem.of_source(source.stepping(fields[0], scale, fields[1])),
            self.settings.but(invariance_mu=share * self.settings.invariance_mu),
        )

    def decayed(self, ratio: float) -> Candidate:
        """Return this with a multiple of λ."""
        alpha = ratio * self.settings.alpha
        return Candidate(self.problem, self.settings.but(alpha=alpha))


def _cost(problem: Problem, settings: Settings) -> float:
    architecture = settings.architecture
    # A convolution uses each parameter many times, so its states tell more.
    shared = 30 * architecture.row_size if architecture.input_layers else 0
    return len(problem) * (row_cost(problem, architecture) + shared) * settings.max_iter


def deal(codes: Array, n_folds: int, rng: np.random.Generator) -> list[Array]:
    """Deal rows out to folds, class by class. A class of one row is in none."""
    rows = rng.permutation(len(codes))
    rows = rows[np.argsort(codes[rows], kind="stable")]
    rows = rows[np.bincount(codes)[codes[rows]] > 1]
    return [rows[start::n_folds] for start in range(min(n_folds, len(rows)))]


class _Jury:
    """Compares candidates on the same folds, and runs no more folds than it needs."""

    def __init__(
        self, first: Candidate, validation: Problem | None, rng: np.random.Generator
    ) -> None:
        self.problem, self.validation = first.problem, validation
        strata, known = (
            self.problem.source.strata,
            np.flatnonzero(~self.problem.is_faint),
        )
        codes = 0 * known if strata is None else strata[self.problem.index[known]]
        self.folds = [known[fold] for fold in deal(codes, _N_FOLDS, rng)]
        cost = _cost(first.problem, first.settings)
        self.is_dear = cost > ADAM_BUDGET
        # Of the epochs: half of the steps, or a quarter, on four fifths of the rows.
        self.share = 0.3 if self.is_dear else 0.6
        size = max(map(len, self.folds), default=1)
        del self.folds[math.ceil(min(_ENOUGH_ROWS / size, 2 * ADAM_BUDGET / cost)) :]

    def _run(self, candidate: Candidate, held: Array) -> Array:
        problem, settings = candidate.problem, candidate.settings
        source = problem.source
        kept = problem.subset(np.setdiff1d(np.arange(len(problem)), held))
        short = settings.but(max_iter=math.ceil(self.share * settings.max_iter))
        validation = self.validation and self.validation.of_source(source)
        theta = train(kept, short, None, validation).state.theta
        model = FittedModel.of(settings.architecture, theta, source.scaling)
        return model.logits.value(source.X[problem.index[held]]).astype(float)

    def verdicts(self, candidate: Candidate, n_folds: int = _N_FOLDS) -> Verdicts:
        """Return a candidate's logits on the first folds."""
        folds, problem = self.folds[:n_folds], self.problem
        for held in folds[len(candidate.logits) :]:
            candidate.logits.append(self._run(candidate, held))
        held = np.concatenate(folds)
        assert problem.source.Y is not None
        return Verdicts(
            np.vstack(candidate.logits[:n_folds]),
            problem.source.Y[problem.index[held]].astype(float),
            np.ones(len(held)) if problem.weights is None else problem.weights[held],
            candidate.settings.architecture.head.loss == "categorical",
        )

    def temperature(self, candidate: Candidate) -> float:
        """Return the temperature for a full run of a candidate."""
        # Logits go on growing slowly, unless Fisher's norm holds them.
        growth = 1 if candidate.is_timid else self.share**-0.2
        return growth * self.verdicts(candidate).temperature(candidate.spread)

    def lead(self, one: Candidate, rival: Candidate, n_folds: int = _N_FOLDS) -> float:
        """Return the lead of a candidate, with each at its own temperature."""
        errors = []
        for candidate in (one, rival):
            verdicts = self.verdicts(candidate, n_folds)
            errors.append(verdicts.errors(verdicts.temperature(candidate.spread)))
        return lead(errors[0], errors[1], verdicts.weights)

    def beats(self, one: Candidate, holder: Candidate, margin: float = _CLEAR) -> bool:
        """Tell whether a challenger wins. It gets more folds while it is on course."""
        for n_folds in range(1, len(self.folds) + 1):
            found = self.lead(one, holder, n_folds)
            if found > 3 or found < margin * n_folds / len(self.folds):
                break
        return found > margin

    def climb(self, first: Candidate, ratios: Sequence[float]) -> Candidate:
        """Move λ by the first of the ratios that helps, while it clearly does."""
        best = first
        for ratio in ratios:
            for _ in range(3):
                if not self.beats(trial := best.decayed(ratio), best):
                    break
                best = trial
            if best is not first:
                break
        return best

    def doubt(self, full: Candidate, may_decay: bool) -> Candidate:
        """Keep an invariance unless it clearly harms, or longer steps clearly help."""
        if self.beats(none := full.weighted(0), full):
            rivals = [full.weighted(0.1), full.weighted(0.01)]
            # What the invariance was to do against overfitting falls to λ.
            rivals += [none.decayed(ratio) for ratio in (10, 100, 300) if may_decay]
            best = none
            for rival in rivals:
                best = rival if self.beats(rival, best, margin=0) else best
            return best
        movers = full.problem.source.movers
        if movers and all(field._is_global for field in movers) and not self.is_dear:
            longer = full.weighted(4)
            longer.settings = full.settings
            return longer if self.beats(longer, full) else full
        return full


def choose_for_classes(
    first: Candidate,
    stepping: Candidate | None,
    validation: Problem | None,
    request: Request,
    rng: np.random.Generator,
) -> tuple[Candidate, float | None]:
    """Return the best way to train, and its temperature if that was measured.

    `stepping` is like the `first`, but takes steps that nobody has vouched for.
    """
    doubts = first.is_invariant and request.mu is None
    is_tiny = first.problem.n_values < FEWEST_LABELS[not first.is_invariant]
    if is_tiny or not (doubts or request.alpha is None):
        return first, None
    best, jury = first, _Jury(first, validation, rng)
    if not jury.folds or (jury.is_dear and not first.is_invariant):
        return first, None
    if stepping is not None:
        # A transformation that was written for small amounts may fail in any way.
        with contextlib.suppress(Exception):
            best = stepping if jury.beats(stepping, first, margin=0) else first
    if doubts:
        best = jury.doubt(best, may_decay=request.alpha is None)
    elif not jury.is_dear:
        best = jury.climb(best, [1 / 10, 10])
    # A temperature would undo the fit to given derivatives of the probabilities.
    if Term.TARGETS in best.problem.terms:
        return best, None
    return best, jury.temperature(best)

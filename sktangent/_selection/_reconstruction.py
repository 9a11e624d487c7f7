"""Start a tied network at PCA, and leave PCA only where held-out rows agree."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from .._data._problem import Problem
from .._data._splitter import Splitter
from .._model._linear_networks import at_pca, linear_paths
from .._training._objective import chunks_of
from .._training._settings import Settings
from .._training._state import State
from .._training._train import train
from ..engine._layer import Array
from ._halving import Candidate, Forecast, Trials
from ._plan import Plan
from ._request import Request

# Rates and decays suit a residual of this share of the data. Below it they shrink.
_USUAL_RESIDUAL = 0.3
_LEAST_RATE = 1e-5
# The comparison holds out this share of the rows, up to a number; it needs a few.
_SHARE, _MOST_HELD, _FEWEST_ROWS = 0.2, 1000, 15
# Up to this share of the rows are outliers, if they have this many times the squared
# distance of every other.
_FAR_SHARE, _ISOLATED = 0.01, 2.5
# PCA is the promise, so a bent model must lead by so many standard errors.
_MARGIN = 2.0


def from_pca(plan: Plan, request: Request) -> Plan:
    """Return the plan of a new autoencoder, which starts at PCA or at better.

    Tangent terms ask for another thing than PCA gives, so they leave the plan as it is.
    """
    problem, settings, drawn = plan.problem, plan.settings, plan.start.theta
    architecture = settings.architecture
    reach = max(np.linalg.norm(b.y, axis=1).max() for b in problem.stored_chunks())
    paths = linear_paths(architecture, 4 * float(reach))
    is_fixed = request.is_partial or not settings.solver.is_adaptive
    if paths is None or problem.terms or is_fixed:
        return plan
    # Neither a unit far up its ramp nor an unused unit of the code would learn a bend.
    code, d = architecture.sizes[-1], architecture.n_features
    can_bend = code < min(d, len(problem)) and not any(path.level for path in paths)
    is_set = request.rate or request.schedule or request.alpha is not None
    is_open = settings.solver.takes_batches and not is_set
    if not (can_bend or is_open):
        return plan
    pca = at_pca(architecture, paths, problem, drawn)
    distances = _row_errors(problem, settings, None)
    variance = distances.mean()
    residual = math.sqrt(_row_errors(problem, settings, pca).mean() / (variance or 1))
    settings = _for_residual(settings, request, residual)
    plan = plan._replace(settings=settings, start=State(pca))
    if not is_open:
        return plan
    finished = plan._replace(settings=settings.but(is_finished=True))
    if len(problem) < _FEWEST_ROWS or residual <= 100 * np.finfo(pca.dtype).eps:
        return finished
    if not len(held := _held_out(problem, distances, settings.seed)):
        return finished
    kept = problem.subset(np.delete(np.arange(len(problem)), held))
    linear = at_pca(architecture, paths, kept, drawn)
    # Where PCA leaves much, a random start ends lower.
    start = linear if can_bend and residual < _USUAL_RESIDUAL else drawn
    flat = _Coder(problem, kept, finished.settings, State(linear))
    bent = _Coder(problem, kept, settings, State(start), handicap=_MARGIN)
    trials = Trials[_Coder](
        [held], lambda _, rows, errors: errors, np.ones(len(problem))
    )
    winner = trials.race([flat, bent])[0]
    if winner is bent:
        epochs = request.max_iter or math.ceil(settings.max_iter / 2)
        finished = plan._replace(
            settings=settings.but(max_iter=epochs), start=bent.state
        )
    return finished._replace(trials=trials.results({winner: 1.0}))


@dataclass(eq=False)
class _Coder(Candidate):
    """A candidate for the one fold, whose output is each row's squared error."""

    problem: Problem
    kept: Problem
    settings: Settings
    state: State

    def describe(self) -> str:
        name = f"{self.settings.architecture.sizes} by {self.settings.solver.name}"
        return "PCA" if self.settings.is_finished else name

    def predict(self, held: Array) -> Forecast:
        self.state = train(self.kept, self.settings, self.state).state
        unseen = self.problem.subset(held)
        return Forecast(_row_errors(unseen, self.settings, self.state.theta))


def _held_out(problem: Problem, distances: Array, seed: int) -> Array:
    """Return rows at all distances from the mean, but for the outliers.

    An outlier's error would drown all the others, and no model should get it right.
    """
    order, splitter = np.argsort(-distances), Splitter.of(problem)
    ranked = distances[order[: math.ceil(_FAR_SHARE * len(order)) + 1]]
    count = np.flatnonzero(np.append(True, ranked[:-1] > _ISOLATED * ranked[1:]))[-1]
    groups = np.where(
        np.isin(splitter.groups, splitter.groups[order[:count]]), -1, splitter.groups
    )
    splitter = splitter._replace(groups=groups, levels=-distances)
    return splitter.holdouts(_SHARE, np.random.default_rng(seed), 1, _MOST_HELD)[0]


def _for_residual(settings: Settings, request: Request, residual: float) -> Settings:
    """Keep the steps and the decay small beside what PCA leaves unexplained."""
    if request.alpha is None:
        shrinking = min(residual / _USUAL_RESIDUAL, 1) ** 2
        settings = settings.but(alpha=settings.alpha * shrinking)
    rate = min(settings.rate, max(_USUAL_RESIDUAL * residual, _LEAST_RATE))
    return settings.but(rate=request.rate or rate)


def _row_errors(rows: Problem, settings: Settings, theta: Array | None) -> Array:
    """Return each row's weighted squared error. With no θ, that of the mean row."""
    network, errors = settings.architecture.trained, []
    if theta is None:
        mean = sum(batch.y.sum(axis=0) for batch in rows.stored_chunks()) / len(rows)
    for x, y, weights, _ in chunks_of(rows, settings)():
        guess = mean if theta is None else network.value(network.unpack(theta), x)
        squares = np.square(guess - y, dtype=float)
        errors.append((squares if weights is None else weights * squares).sum(axis=1))
    return np.concatenate(errors)

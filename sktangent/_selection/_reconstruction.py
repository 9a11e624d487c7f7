"""An autoencoder's candidates: PCA, a short run and a long one."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from .._data._principal import Principal
from .._data._problem import Problem
from .._data._scaling import resolution
from .._data._splitter import Splitter, with_groups
from .._model._linear_networks import LinearPath, at_pca, linear_paths
from .._training._objective import chunks_of
from .._training._settings import Settings
from .._training._solvers import SOAP
from .._training._state import State
from .._training._train import train
from .._training._trial import on_rows, quickly_read, run_cost
from ..engine._layer import Array
from ._context import BUDGET
from ._halving import Candidate, Forecast, Trials
from ._plan import Plan
from ._request import Request

# Rates and decays suit a residual of this share of the data. Below it they shrink.
_USUAL_RESIDUAL = 0.3
_MIN_RATE = 1e-5
# A residual must exceed rounding by this factor for a run to gain on it.
_RESOLVED = 1000
_N_FOLDS, _MAX_FOLD_ROWS, _MIN_ROWS = 5, 1000, 15
# One small fold can miss all the rows at which a curved surface fails.
_ENOUGH_ROWS = 60
# Up to this share of the rows are outliers, if they have this many times the squared
# distance of every other.
_FAR_SHARE, _ISOLATED = 0.01, 2.5
# PCA is the promise, so a trained network must lead it clearly, in standard errors.
_HANDICAP = 2.0
# A network can miss a rare row by far, and the folds may hold none. That risk counts as
# this share of PCA's error.
_RARE_ROW_SHARE = 0.2
# The steps of a short and of a long run of SOAP. Adam takes twice as many.
_SHORT_STEPS, _LONG_STEPS = 600, 3000


def paths_to_pca(plan: Plan) -> list[LinearPath] | None:
    """Return how the network can compute PCA, if that is what it is asked for."""
    problem, settings = plan.problem, plan.settings
    if problem.terms or not settings.solver.is_adaptive:
        return None
    reach = max(np.linalg.norm(b.y, axis=1).max() for b in problem.stored_chunks())
    return linear_paths(settings.architecture, 4 * float(reach))


def is_open(settings: Settings, request: Request) -> bool:
    """Tell whether the user has left it to the fit how far to leave PCA."""
    is_set = request.rate or request.schedule or request.alpha is not None
    return settings.solver.takes_batches and not is_set


def for_residual(settings: Settings, request: Request, residual: float) -> Settings:
    """Keep the steps and the decay small beside what PCA leaves unexplained."""
    if request.alpha is None:
        shrinking = min(residual / _USUAL_RESIDUAL, 1) ** 2
        settings = settings.but(alpha=settings.alpha * shrinking)
    rate = min(settings.rate, max(_USUAL_RESIDUAL * residual, _MIN_RATE))
    return settings.but(rate=request.rate or rate)


def row_errors(rows: Problem, settings: Settings, theta: Array | None) -> Array:
    """Return each row's weighted squared error. With no θ, that of the mean row."""
    network, errors = settings.architecture.trained, []
    if theta is None:
        mean = sum(batch.y.sum(axis=0) for batch in rows.stored_chunks()) / len(rows)
    for x, y, weights, _ in chunks_of(rows, settings)():
        guess = mean if theta is None else network.value(network.unpack(theta), x)
        squares = np.square(guess - y, dtype=float)
        errors.append((squares if weights is None else weights * squares).sum(axis=1))
    return np.concatenate(errors)


@dataclass(eq=False)
class _Run(Candidate):
    """A run from PCA, or with no `paths` from the weights that were `drawn`.

    Its output is each held-out row's squared error. A `longer` run is its neighbour.
    """

    problem: Problem
    settings: Settings
    paths: list[LinearPath] | None
    drawn: Array
    longer: int = 0
    states: list[State] = field(default_factory=list, init=False)

    def describe(self) -> str:
        run, start = self.settings, "PCA" if self.paths else "a random start"
        name = f"{run.architecture.sizes} by {run.solver.name}"
        return (
            start if run.is_finished else f"{name}, {run.max_iter} epochs from {start}"
        )

    def cost(self) -> float:
        return run_cost(self.problem, self.settings) * (not self.settings.is_finished)

    def start(self, rows: Problem) -> State:
        """Return where it starts on some rows."""
        if not self.paths:
            return State(self.drawn)
        network = self.settings.architecture
        pca = Principal.of(rows, min(network.sizes))
        return State(at_pca(network, self.paths, pca, self.drawn))

    def predict(self, held: Array) -> Forecast:
        problem, kept = self.problem, np.delete(np.arange(len(self.problem)), held)
        state = self.start(problem.subset(kept))
        if not self.settings.is_finished:
            state = train(*on_rows(problem, kept, self.settings), state).state
        self.states.append(state)
        return Forecast(row_errors(problem.subset(held), self.settings, state.theta))

    def neighbours(self) -> list[_Run]:
        if self.longer <= self.settings.max_iter:
            return []
        return [replace(self, settings=self.settings.but(max_iter=self.longer))]


def from_pca(plan: Plan, request: Request) -> Plan:
    """Return the plan of a new autoencoder, which leaves PCA if unseen rows agree."""
    if (paths := paths_to_pca(plan)) is None:
        return plan
    problem, settings, drawn = plan.problem, plan.settings, plan.start.theta
    # Neither a unit far up its ramp nor an unused unit of the code would learn a bend.
    code, d = settings.architecture.sizes[-1], settings.architecture.n_features
    can_curve = code < min(d, len(problem)) and not any(path.level for path in paths)
    if not (can_curve or is_open(settings, request)):
        return plan
    linear = _Run(problem, settings.but(is_finished=True), paths, drawn)
    pca, distances = linear.start(problem), row_errors(problem, settings, None)
    left = row_errors(problem, settings, pca.theta).mean()
    residual = math.sqrt(left / (distances.mean() or 1))
    plan = plan._replace(settings=for_residual(settings, request, residual), start=pca)
    if not is_open(settings, request):
        return plan
    finished = plan._replace(settings=plan.settings.but(is_finished=True))
    if len(problem) < _MIN_ROWS or residual <= 10 * resolution(drawn.dtype):
        return finished
    if not (folds := _folds(problem, distances, settings.seed)):
        return finished
    run, longer = _lengths(problem, settings, request)
    run = for_residual(run, request, residual)
    # float32 halves the time of a trial, if it resolves what is left to learn.
    is_coarse = residual > _RESOLVED * resolution(np.float32)
    rows = quickly_read(problem, run.architecture) if is_coarse else problem
    linear.problem, linear.drawn = rows, drawn.astype(rows.source.dtype)
    marks: Any = {"handicap": _HANDICAP, "extra_loss": _RARE_ROW_SHARE * left}
    runs = [
        _Run(rows, run, start, linear.drawn, longer, family="trained", **marks)
        for start in [paths] * can_curve + [None]
    ]
    linear.is_baseline = True
    # The long run is tried at any size: the user would wait as long for a plain MLP.
    budget = max(BUDGET, sum(one.cost() for one in runs + runs[0].neighbours()))
    trials = Trials[_Run](
        folds, lambda _, rows, errors: errors, np.ones(len(problem)), budget=budget
    )
    if (winner := _winner(trials, linear, runs)) is not linear:
        epochs = request.max_iter or math.ceil(winner.settings.max_iter / 2)
        run = winner.settings.but(max_iter=epochs)
        theta = winner.states[0].theta.astype(drawn.dtype)
        finished = plan._replace(settings=run, start=State(theta))
    return finished._replace(trials=trials.results({winner: 1.0}))


def _winner(trials: Trials[_Run], linear: _Run, runs: list[_Run]) -> _Run:
    """Return the best run if it beats PCA on enough rows, and otherwise PCA."""
    if (best := trials.race([linear, *runs])[0]) is linear:
        # A short run that gains too little to win may have only begun to bend.
        best = min(trials.forecasts, key=lambda one: trials.losses(one, 1).sum())
        best = trials.race([best, *best.neighbours()])[0]
    n_folds = min(map(trials.n_folds, both := [linear, best]))
    while len(trials.rows(n_folds)) < _ENOUGH_ROWS and trials.run(both, n_folds + 1):
        n_folds += 1
    return trials.ranked(both, n_folds)[0]


def with_whole_code(plan: Plan) -> Plan:
    """Return a later run's plan, in which the units that PCA left at zero can learn."""
    network, theta = plan.settings.architecture, plan.start.theta.copy()
    matrix = network.dense(network.layout.split(theta))[len(network.sizes) - 1][0]
    if not (is_unused := ~matrix.any(axis=0)).any():
        return plan
    rng = np.random.default_rng(plan.settings.seed)
    matrix[:, is_unused] = _MIN_RATE * rng.normal(size=(len(matrix), is_unused.sum()))
    return plan._replace(start=plan.start._replace(theta=theta))


def _lengths(
    problem: Problem, usual: Settings, request: Request
) -> tuple[Settings, int]:
    """Return the short run, and the epochs of the long one. A given length is both."""
    run = usual
    if not request.solver:
        size = request.batch_size or min(max(usual.batch_size, 64), len(problem))
        run = usual.but(solver=SOAP, rate=1e-2, batch_size=size)
    if request.max_iter:
        return run, 0
    steps = math.ceil(len(problem) / run.batch_size) / (1 + (run.solver is not SOAP))
    longer = max(math.ceil(_LONG_STEPS / steps), usual.max_iter // 2)
    return run.but(max_iter=math.ceil(_SHORT_STEPS / steps)), longer


def _folds(problem: Problem, distances: Array, seed: int) -> list[Array]:
    """Return folds with rows at all distances from the mean, but for the outliers.

    An outlier's error would drown all the others, and no model should get it right.
    """
    order, splitter = np.argsort(-distances), Splitter.of(with_groups(problem))
    ranked = distances[order[: math.ceil(_FAR_SHARE * len(order)) + 1]]
    count = np.flatnonzero(np.append(True, ranked[:-1] > _ISOLATED * ranked[1:]))[-1]
    groups = np.where(
        np.isin(splitter.groups, splitter.groups[order[:count]]), -1, splitter.groups
    )
    n_parts = max(_N_FOLDS, math.ceil(len(problem) / _MAX_FOLD_ROWS))
    splitter = splitter._replace(groups=groups, levels=-distances)
    return splitter.folds(n_parts, np.random.default_rng(seed), _N_FOLDS)

"""Start a tied network at PCA, and leave PCA only where held-out rows agree."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .._data._principal import Principal
from .._data._problem import Problem
from .._model._architecture import Architecture
from .._model._layer_checks import as_layer
from .._training._objective import chunks_of
from .._training._settings import Settings
from .._training._state import State
from .._training._train import train
from ..engine import Activation, Identity
from ..engine._layer import Array
from ._comparison import FoldComparison
from ._folds import without
from ._plan import Plan
from ._request import Request

# This far above zero a smooth rectifier is the identity, to the last digit.
_STRAIGHT = 40.0
# Rates and decays suit a residual of this share of the data. Below it they shrink.
_USUAL_RESIDUAL = 0.3
_LEAST_RATE = 1e-5
# The comparison holds out this share of the rows, up to a number; it needs a few.
_SHARE, _MOST_HELD, _FEWEST_ROWS = 0.2, 1000, 15
# So many of the held-out rows are those farthest from the mean, but for the outliers:
# a few rows with this many times the squared distance of every other.
_FAR_SHARE, _ISOLATED = 0.05, 2.5
# PCA is the promise, so a bent model must lead by so many standard errors.
_MARGIN = 2.0


class LinearPath(NamedTuple):
    """How a layer passes numbers on: they enter its first units, around a `level`.

    `signs` is (1,), or (1, −1) if each number has a pair of opposite units.
    """

    signs: tuple[int, ...] = (1,)
    level: float = 0.0


def linear_paths(architecture: Architecture, reach: float) -> list[LinearPath] | None:
    """Return a path for each of the encoder's layers, or None if PCA is out of reach.

    No number will be larger than `reach`.
    """
    head, rank = architecture.head, min(architecture.n_features, *architecture.sizes)
    *hidden, code = map(as_layer, architecture.activations)
    ends = [code, as_layer(head.activation), architecture.loss.link]
    is_linear = all(type(end) is Identity for end in ends)
    if architecture.input_layers or head.tying is not None or not is_linear:
        return None
    paths = []
    for layer, width in zip(hidden, architecture.sizes, strict=False):
        if type(layer) is Identity:
            paths.append(LinearPath())
        elif isinstance(layer, Activation) and is_rectifier(layer):
            paired, raised = LinearPath((1, -1)), LinearPath(level=_STRAIGHT + reach)
            paths.append(paired if width >= 2 * rank else raised)
        else:
            return None
    return [*paths, LinearPath()]


def is_rectifier(layer: Activation) -> bool:
    """Tell whether σ(z) − σ(−z) = z, as for SiLU, softplus and the ramp."""
    z = np.array([0.5, 3.0, _STRAIGHT])
    return np.allclose(layer.function(z) - layer.function(-z), z, rtol=1e-12)


def at_pca(
    architecture: Architecture, paths: list[LinearPath], rows: Problem, drawn: Array
) -> Array:
    """Return θ that computes the rows' PCA. Spare units keep the inputs `drawn`.

    Nothing reads a spare unit, so it waits, without effect, for training to use it.
    """
    pca = Principal.of(rows, min(architecture.sizes))
    theta, before = drawn.astype(float), pca.directions.T
    arrays = architecture.dense(architecture.layout.split(theta))
    for (matrix, _), path in zip(arrays, paths, strict=False):
        after = np.kron(path.signs, np.eye(len(before)))
        block = before.T @ after
        matrix[:, : None if path is paths[-1] else block.shape[1]] = 0
        matrix[: len(block), : block.shape[1]] = block
        before = after
    # Each bias brings the mean row to its layer's level, and at last to itself.
    levels = iter([path.level for path in [*paths, *paths[-2::-1]]] + [pca.mean])
    network, x = architecture.trained, pca.mean[None]
    for layer, parameters in zip(network.layers, network.unpack(theta), strict=True):
        if parameters:
            parameters[-1][:] += next(levels) - layer.value(parameters, x)[0]
        x = layer.value(parameters, x)
    return theta.astype(drawn.dtype)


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
    if len(problem) >= _FEWEST_ROWS and residual > 100 * np.finfo(pca.dtype).eps:
        held = _held_out(distances, settings.seed)
        if (groups := problem.groups) is not None:
            held = _with_relatives(held, groups)
        kept = problem.subset(without(problem, held))
        linear = at_pca(architecture, paths, kept, drawn)
        # Where PCA leaves much, a random start ends lower.
        is_near = can_bend and residual < _USUAL_RESIDUAL
        flat = _Coder(problem, settings, State(linear), is_trained=True)
        bent = _Coder(problem, settings, State(linear if is_near else drawn))
        comparison = FoldComparison([held], lambda _, errors, rows: errors)
        if comparison.beats(bent, flat, _MARGIN):
            epochs = request.max_iter or math.ceil(settings.max_iter / 2)
            settings = settings.but(max_iter=epochs)
            return plan._replace(settings=settings, start=bent.state)
    # All steps together move no unit by over a thousandth of the residual.
    settings = settings.but(max_iter=request.max_iter or 1)
    steps = settings.max_iter * math.ceil(len(problem) / settings.batch_size)
    lever = 1 + max(path.level for path in paths)
    fading = 1e3 * settings.rate * steps * lever / max(residual, 1e-15)
    return plan._replace(settings=settings.but(fading=max(fading, 1)))


@dataclass(eq=False)
class _Coder:
    """A candidate for the one fold, whose prediction is each row's squared error."""

    problem: Problem
    settings: Settings
    state: State
    is_trained: bool = False

    def predict(self, held: Array) -> Array:
        if not self.is_trained:
            rows = self.problem.subset(without(self.problem, held))
            self.state = train(rows, self.settings, self.state).state
        return _row_errors(self.problem.subset(held), self.settings, self.state.theta)


def _held_out(distances: Array, seed: int) -> Array:
    """Return the rows to hold out, which include the farthest but for outliers.

    New rows will lie beyond the old ones, where one miss can undo all other gains. An
    outlier's error would drown all the others, and no model should get it right.
    """
    n, order = len(distances), np.argsort(-distances)
    count = min(math.ceil(_SHARE * n), _MOST_HELD)
    n_far = math.ceil(_FAR_SHARE * count)
    ranked = distances[order[: n_far + 1]]
    first = np.flatnonzero(np.append(True, ranked[:-1] > _ISOLATED * ranked[1:]))[-1]
    keys = np.random.default_rng(seed).random(n)
    keys[order[:first]], keys[order[first : first + n_far]] = 2, -1
    return np.sort(np.argsort(keys)[:count])


def _with_relatives(held: Array, groups: Array) -> Array:
    """Return whole groups of about as many rows: those that hold most of these."""
    sizes = np.bincount(groups)
    order = np.argsort(-np.bincount(groups[held], minlength=len(sizes)) / sizes.clip(1))
    order = order[sizes[order] > 0][:-1]
    count = np.searchsorted(sizes[order].cumsum(), len(held)) + 1
    return np.flatnonzero(np.isin(groups, order[:count]))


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

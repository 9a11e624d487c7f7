"""The engine's objective for a problem, and its value on all rows."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TypeAlias

import numpy as np

from .._data._problem import Problem
from .._data._source import Term
from .._model._architecture import Architecture
from ..engine import Identity
from ..engine._batch import Batch
from ..engine._layer import Array
from ..engine._losses import SquaredError
from ..engine._norms import EuclideanNorm, FisherNorm
from ..engine._objective import Objective, TangentTerm
from ._settings import Settings

Chunks: TypeAlias = Callable[[], Iterable[Batch]]


def objective_for(problem: Problem, settings: Settings, theta: Array) -> Objective:
    """Return the objective, which reads θ in place."""
    architecture = settings.architecture
    link, depth = architecture.loss.link, len(architecture.encoder.layers)
    invariance = FisherNorm(link) if settings.is_fisher else EuclideanNorm(link)
    terms = {
        Term.TARGETS: TangentTerm(settings.mu, EuclideanNorm(link)),
        Term.INVARIANCE: TangentTerm(settings.invariance_mu, invariance),
        Term.CONTRACTION: TangentTerm(
            settings.contraction, EuclideanNorm(Identity()), depth
        ),
    }
    used = [terms[kind] for kind in problem.terms]
    n_free = architecture.head.n_outputs * settings.has_free_intercept
    loss = SquaredError() if settings.fits_logits else architecture.loss
    return Objective(architecture.trained, loss, used, settings.alpha, theta, n_free)


def chunks_of(problem: Problem, settings: Settings) -> Chunks:
    """Return all rows in chunks whose buffers stay small."""
    architecture, source = settings.architecture, problem.source
    width = architecture.row_size + (0 if source.is_sparse else architecture.n_inputs)
    size = min(max(2e5 / ((1 + source.n_tangents) * width), 16), 512)
    return problem.balanced(settings.balance).chunks(int(size), settings.seed)


def row_cost(problem: Problem, architecture: Architecture) -> int:
    """Return about how many multiplications one row's forward sweep takes."""
    return architecture.trained.n_parameters * (1 + problem.source.n_tangents)


def outputs_at(architecture: Architecture, theta: Array, rows: Problem) -> Array:
    """Return what the loss gets at some rows: logits, or scaled values."""
    network = architecture.trained
    parameters = network.unpack(theta)
    found = [network.value(parameters, batch.x) for batch in rows.stored_chunks()]
    return np.concatenate(found).astype(float)


def derivative_losses(architecture: Architecture, theta: Array, rows: Problem) -> Array:
    """Return each row's loss of its given derivatives, under the rows' balance."""
    network, found = architecture.predictor, []
    parameters = network.unpack(theta.astype(rows.source.dtype))
    for batch in rows.stored_chunks():
        v, targets, weights = rows.balance.weigh(batch).pairs[0]
        if v is None:
            slopes = network.jacobian(parameters, batch.x).swapaxes(1, 2)
        else:
            slopes = network.derivative(parameters, batch.x, v.swapaxes(0, 1))
            slopes = slopes.swapaxes(0, 1)
        squares = np.square(slopes - targets, dtype=float)
        found.append(
            (squares if weights is None else weights * squares).sum(axis=(1, 2))
        )
    return np.concatenate(found) / (2 if rows.weights is None else 2 * rows.weights)


def evaluate(
    objective: Objective, chunks: Iterable[Batch], n_rows: int
) -> tuple[list[float], Array]:
    """Return the objective's terms on all rows, and its gradient in float64."""
    gradient = np.multiply(objective.theta, objective.alpha, dtype=float)
    gradient[objective.free] = 0
    values = []
    for chunk in chunks:
        values.append(objective(chunk, 1 / n_rows))
        gradient += objective.gradient
    return [*map(sum, zip(*values, strict=True)), objective.decay()], gradient

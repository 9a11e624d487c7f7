"""Short runs that stand for a long one, and what they cost."""

from __future__ import annotations

import math

import numpy as np

from .._data._problem import Problem
from .._model._architecture import Architecture
from ..engine._layer import Array
from ._objective import row_cost
from ._settings import Settings
from ._soap import matrices_of
from ._solvers import LBFGS, SOAP

# The work of a step besides its sweep: in one program, and where Python takes part.
_COMPILED_STEP, _PYTHON_STEP = 2e5, 5e6
# The least length of a trial; SOAP takes half. One whose rows move goes on gaining, and
# takes a share of the long run.
_ADAM_STEPS, _ADAM_EPOCHS, _MOVING_SHARE = 800, 80, 0.6
# A more expensive trial is cut, but not to where it would learn nothing.
_MAX_COST, _MIN_STEPS, _MIN_EPOCHS = 1.5e10, 320, 4
# Enough for L-BFGS to overfit, if it is going to, and the stall that ends it.
_LBFGS_STEPS, _LBFGS_PATIENCE = 500, 100
# An epoch has a cost of its own, so it visits few rows several times.
_MIN_EPOCH_ROWS = 1000
# A field is asked once for all trials, if its directions fit in memory.
_MAX_STORED_CELLS = 1e6


def run_cost(problem: Problem, settings: Settings) -> float:
    """Return a run's cost, in multiplications of float32. A clock would vary."""
    architecture, source = settings.architecture, problem.source
    per_row: float = row_cost(problem, architecture)
    if source.is_sparse:  # The first matrix meets only the cells that are stored.
        per_row *= min(2 * source.row_size / architecture.n_features + 0.01, 1)
    if architecture.input_layers:
        # A convolution uses each parameter many times, so its states tell more.
        per_row += 30 * architecture.row_size
    is_compiled = settings.solver.takes_batches and not source.is_live
    step = (
        _COMPILED_STEP if is_compiled else _PYTHON_STEP
    ) + 10 * architecture.layout.size
    if settings.solver is SOAP:
        step += sum(
            3 * a * b * (a + b) for _, (a, b) in matrices_of(architecture.trained)
        )
    size = settings.batch_size if settings.solver.takes_batches else len(problem)
    epoch = 3 * len(problem) * per_row + math.ceil(len(problem) / size) * step
    return settings.max_iter * epoch * source.dtype.itemsize / 4


def quickly_read(rows: Problem, architecture: Architecture) -> Problem:
    """Return the rows as a trial reads them: with stored fields, in float32."""
    source = rows.source
    is_small = math.prod(source.X.shape) <= _MAX_STORED_CELLS
    if source.fields and is_small and not source.movers:
        source = source.with_stored_fields()
    if source.standardize and not (source.is_live or architecture.input_layers):
        source = source.of_type(np.float32)
    return Problem(source, rows.index, rows.weights)


def trial_of(rows: Problem, run: Settings, effort: float, most: float) -> Settings:
    """Return a short run, of a share `effort` of the usual length, up to `most`.

    A full-batch solver overfits where Adam would not, and L-BFGS is the quicker one.
    """
    length: float = _LBFGS_STEPS
    if run.solver.takes_batches:
        length = max(_ADAM_STEPS // math.ceil(len(rows) / run.batch_size), _ADAM_EPOCHS)
        length /= 1 + (run.solver is SOAP)
        length = max(length, _MOVING_SHARE * run.max_iter * bool(rows.source.movers))
    else:
        run = run.but(solver=LBFGS, patience=_LBFGS_PATIENCE)
    run = run.but(max_iter=math.ceil(min(effort * length, most)))
    least = max(_MIN_STEPS / math.ceil(len(rows) / run.batch_size), _MIN_EPOCHS)
    length = max(run.max_iter * _MAX_COST / run_cost(rows, run), least)
    return run.but(max_iter=min(math.ceil(length), run.max_iter))


def on_rows(rows: Problem, kept: Array, run: Settings) -> tuple[Problem, Settings]:
    """Return the same run on some rows, in fewer and longer epochs if that is alike."""
    is_plain = run.solver.takes_batches and run.tol is None and run.schedule == "cosine"
    n_passes = (
        min(math.ceil(_MIN_EPOCH_ROWS / len(kept)), run.max_iter) if is_plain else 1
    )
    size, max_iter = min(run.batch_size, len(kept)), math.ceil(run.max_iter / n_passes)
    repeated = rows.subset(np.tile(kept, n_passes) if n_passes > 1 else kept)
    return repeated, run.but(batch_size=size, max_iter=max_iter)

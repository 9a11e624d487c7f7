"""What a run costs, in multiplications of float32. No choice depends on a clock."""

from __future__ import annotations

import math

from .._data._problem import Problem
from ._objective import row_cost
from ._settings import Settings
from ._soap import matrices_of
from ._solvers import SOAP

# The work of a step besides its sweep: in one program, and where Python takes part.
_COMPILED_STEP, _PYTHON_STEP = 2e5, 5e6


def run_cost(problem: Problem, settings: Settings) -> float:
    """Return the cost of a run to its `max_iter`."""
    architecture, source = settings.architecture, problem.source
    per_row = row_cost(problem, architecture)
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

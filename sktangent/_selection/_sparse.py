"""The candidate for raw tables: many ramps, of which the idle ones are shrunk away."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np

from .._data._ramps import with_ramps
from .._training._solvers import SOAP
from ..engine._encoding import Encoding
from ._context import Context
from ._networks import Training, at_decay, small_run

# The first λ·n, and the t statistic of its gradient below which an input is dropped.
_DECAY, _THRESHOLD = 0.5, 0.65
# Few rows count as so many more batches, or they would lose all inputs at the start.
_PRIOR_BATCHES = 12


def sparse_network(context: Context) -> list[Training]:
    """Return it, unless there are tangents, which tell what each feature does."""
    problem, request, usual = context.problem, context.request, context.architecture
    source, solver = problem.source, request.solver or SOAP
    is_open = request.alpha is None and request.effort == 1 and solver.takes_batches
    is_plain = not (source.terms or source.movers or context.dropped)
    if not (request.step_activation and is_open and is_plain) or context.earlier:
        return []
    is_free: Any = ~usual.shape.convex.any(axis=0) if usual.shape else np.array(True)
    plain = Encoding.plain(request.step_activation, np.zeros(usual.n_features, bool))
    encoding = with_ramps(problem, source.encoding or plain, is_free) or source.encoding
    run = at_decay(context, small_run(context, solver), _DECAY)
    net = replace(run.architecture, encoding=encoding)
    # An adaptive step is the gradient over its noise in a batch, so its mean is that t.
    shrinkage = _THRESHOLD * math.sqrt(
        net.sizes[0] / (problem.n_values / run.batch_size + _PRIOR_BATCHES)
    )
    run = run.but(architecture=net, shrinkage=shrinkage)
    return [
        Training(context, run, source.encoded(encoding, source.means), family="sparse")
    ]

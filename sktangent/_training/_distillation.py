"""Train one network to imitate another model."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from .._data._problem import Balance, Problem
from .._data._scaling import Scaling
from .._data._source import Source
from ..engine._layer import Array
from ._settings import Settings

# The student's least rows and its epochs, and how far its rows lie from the real ones,
# as a share of the distance between two of those.
_SYNTHETIC_ROWS, _EPOCHS, _SPREAD = 6000, 12, 0.3
# The teacher has no noise, so the decay only clears weights that nothing uses.
_DECAY = 1e-6
# The student's rows are kept whole.
_MAX_CELLS = 2e7
# About how far a student misses its teacher, in units of an output's deviation.
STUDENT_ERROR = 0.02


def _n_rows(problem: Problem) -> int:
    return max(_SYNTHETIC_ROWS, 3 * len(problem))


def can_distil(problem: Problem) -> bool:
    """Tell whether values near the rows say all of a teacher, and fit in memory."""
    source = problem.source
    is_plain = not (source.terms or source.is_live or source.is_sparse)
    is_small = _n_rows(problem) * source.n_inputs <= _MAX_CELLS
    return is_plain and is_small and source.standardize


def distilled(
    problem: Problem, teacher: Callable[[Array], Array], settings: Settings
) -> tuple[Problem, Settings]:
    """Return the rows, in float32, and the run in which a network learns a teacher.

    Its rows are the real ones, moved along differences of others. So they keep the
    columns' correlations, outside which a linear model may be far off.
    """
    x, rng = (
        problem.source.values(problem.index)[0],
        np.random.default_rng(settings.seed),
    )
    (n, d), count = x.shape, _n_rows(problem)
    ends, lengths = rng.integers(n, size=(2, count)), rng.normal(0, _SPREAD, (count, 1))
    rows = x[np.arange(count) % n] + lengths * (x[ends[0]] - x[ends[1]])
    z = teacher(rows)
    source = Source(rows, z, Scaling.identity(d, z.shape[1]), np.float32)
    return Problem(source, np.arange(count), None), settings.but(
        max_iter=_EPOCHS,
        alpha=_DECAY,
        has_free_intercept=True,
        fits_logits=True,
        balance=Balance(),
        batch_size=max(64, count // 256),
    )

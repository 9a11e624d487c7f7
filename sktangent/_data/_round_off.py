"""Tell a column that varies by round-off from one that varies in a small unit.

Their numbers can be the same. Only the first has no bearing on y.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from scipy.spatial.distance import cdist
from scipy.stats import zscore

from .._utils._tables import dense
from ..engine._batch import Pairs
from ..engine._layer import Array
from ._approximate_evidence import approximate_evidence
from ._decades import Logarithms
from ._scaling import Columns, scale_of_known

# Across its range, a column of round-off moves y by less than this many deviations.
_MIN_EFFECT = 1e-3
_MIN_ROWS, _MAX_ROWS, _MAX_GROUPS = 8, 200, 16
# The gain in log evidence that a column of noise hardly ever brings.
_MARGIN = 4.0


class RoundOffColumns(NamedTuple):
    """Masks of the columns taken for `round_off`, and of those that are a `guess`."""

    round_off: Array
    guess: Array


def judged(
    X: Any,
    Y: Array,
    weights: Array | None,
    pairs: Pairs | None,
    columns: Columns,
    asked: Any = True,
) -> RoundOffColumns:
    """Judge the doubtful columns: by their known derivatives, or else by the values."""
    doubtful = columns.doubtful & asked
    if not doubtful.any():
        return RoundOffColumns(doubtful, doubtful)
    weights = np.ones(len(Y)) if weights is None else weights
    outputs = scale_of_known(Y := Y.astype(float), ~np.isnan(Y) * weights[:, None])
    effects = np.full(len(doubtful), np.nan)
    if pairs is not None and pairs.targets is not None:
        slopes = _slopes(pairs, weights > 0, doubtful, outputs.scale)
        found = slopes * (columns.high - columns.low)[doubtful, None]
        # One output can show that a column counts; only all, that it does not.
        effects[doubtful] = np.where((found >= _MIN_EFFECT).any(1), 1, found.max(1))
    round_off, open_ = effects < _MIN_EFFECT, doubtful & np.isnan(effects)
    others = ~(columns.constant | round_off | open_)
    rows = np.random.default_rng(0).permutation(np.flatnonzero(weights))[:_MAX_ROWS]
    # Where nothing else varies, nothing else can explain y.
    if not (open_.any() and others.any()):
        return RoundOffColumns(round_off, np.zeros_like(open_))
    if len(rows) < _MIN_ROWS:
        return RoundOffColumns(round_off, open_)
    x, y = columns.separate_scale().apply(X[rows]), outputs.apply(dense(Y[rows]))
    # On a plain scale, all but the top decade of such a column would look constant.
    logarithms = Logarithms.of_wide(sample := dense(X[rows]))
    if (is_wide := logarithms.floors != 0).any():
        x[:, is_wide] = zscore(logarithms.value(sample)[:, is_wide])
    idle = np.zeros_like(open_)
    idle[open_] = ~_explains(np.nan_to_num(y), x[:, others], x[:, open_])
    return RoundOffColumns(round_off | idle, idle)


def _slopes(pairs: Pairs, rows: Array, columns: Array, units: Array) -> Array:
    """Return the partials' mean size, (columns, outputs), with NaN where unknown."""
    v, targets, weights = pairs
    assert targets is not None
    slopes = []
    for j in np.flatnonzero(columns):
        if v is None:
            run = np.arange(targets.shape[1])[None] == j
        else:  # Only a direction along the column alone tells its slope.
            run = np.abs(v[:, :, j]) * (np.count_nonzero(v, axis=2) == 1)
        run = run * rows[:, None] * (1.0 if weights is None else weights > 0)
        sizes = np.abs(targets[run > 0][:, -len(units) :]) / run[run > 0][:, None]
        counts = np.isfinite(sizes).sum(axis=0)
        means = np.nansum(sizes, axis=0) / np.where(counts, counts, np.nan)
        slopes.append(means / units)
    return np.array(slopes)


def _explains(y: Array, others: Array, suspects: Array) -> Array:
    """Return the mask of the suspects that help a Gaussian process to explain y."""
    k, width = suspects.shape[1], others.shape[1] + suspects.shape[1]
    groups = np.array_split(np.arange(k), min(k, _MAX_GROUPS))
    gaps = [cdist(suspects[:, g], suspects[:, g], "sqeuclidean") for g in groups]
    # All start in, so that columns that act only together are seen.
    total = cdist(others, others, "sqeuclidean") + sum(gaps)
    counts, margin = np.zeros(k, bool), min(_MARGIN, len(y) / 10)
    for group, gap in zip(groups, gaps, strict=True):
        levels = np.array([0, 0.003, 0.1, 1])
        scores = [
            approximate_evidence((total + (a - 1) * gap) / width, y) for a in levels
        ]
        level = levels[np.argmax(scores - margin * (levels > 0))]
        total += (level - 1) * gap
        counts[group] = level > 0
    return counts

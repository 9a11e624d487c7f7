"""Encode the levels of categories, and the gaps of any feature."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from sklearn.utils.extmath import randomized_svd

from ..engine._encoding import Encoding
from ..engine._layer import Array

# The commonest levels of a feature get an indicator each. A stream has no means for
# the others, so it gets more.
MAX_INDICATORS, MAX_STREAM_INDICATORS = 32, 256
# Many outputs are first reduced to their leading combinations.
_MAX_MEAN_COLUMNS = 8
# A training row gets the means of other rows, or its own y would leak.
_N_CROSS_FITS = 10
# The means see no more of y than this share from either end, as that may be outlying.
_TAIL = 0.005


def _codes(cells: Array, count: int) -> Array:
    """Return each cell's row in a table. A gap has the last of `count` + 1."""
    return np.where(np.isnan(cells), count, cells).astype(int)


def with_indicators(
    encoding: Encoding, j: int, cells: Array, weights: Array, most: int
) -> Encoding:
    """Return the encoding with an indicator for each common level that it cannot tell.

    `cells` are the codes of feature j, or zeros for a numeric one, with NaN for a gap.
    """
    count, old = int(np.nanmax(np.r_[0, cells])) + 1, encoding.tables_of(j)
    shares = np.bincount(_codes(cells, count), weights / weights.sum(), count + 1)
    codes = np.append(np.arange(count), -1)
    told = np.concatenate([codes[:0], *(table.indicated for table in old)])
    order = np.argsort(-shares.round(12), kind="stable")
    order = order[(shares[order] > 0) & ~np.isin(codes[order], told)]
    if not len(new := np.sort(order[: max(most - len(told), 0)])):
        return encoding
    rows = 2.0 * (np.arange(count + 1)[:, None] == new)
    if not old:
        # Of two outcomes, one tells both. If there was no gap, it is the mean of all.
        rows = (rows - 2 * shares[new])[:, len(order) == 2 :]
        rows[shares == 0] = rows[-1] * (shares[-1] > 0)
    return encoding.with_table(j, rows, codes[new])


def _outputs(y: Array, weights: Array) -> Array:
    """Return a few standardised columns that carry most of y."""
    low, high = np.quantile(y := y.astype(float), [_TAIL, 1 - _TAIL], axis=0)
    y = np.where(low < high, y.clip(low, high), y)
    y = y - np.average(y, axis=0, weights=weights)
    y = y / np.abs(y).max(axis=0).clip(np.finfo(float).tiny)
    y = y / np.sqrt(np.average(y**2, axis=0, weights=weights)).clip(1e-12)
    if y.shape[1] <= _MAX_MEAN_COLUMNS:
        return y
    _, sizes, axes = randomized_svd(y, _MAX_MEAN_COLUMNS, random_state=0)
    return y @ axes.T * (np.sqrt(len(y)) / sizes[0])


def _means(cells: Array, y: Array, weights: Array, parts: Array) -> tuple[Array, Array]:
    """Return a table of each level's mean y, and each row's without its own part.

    A mean shrinks to zero by empirical Bayes, the more the fewer its rows. A row that
    met its own y there would teach the network to trust the means too much.
    """
    count = int(np.nanmax(cells)) + 1
    codes, parts, y = _codes(cells, count), parts % _N_CROSS_FITS, _outputs(y, weights)
    weights = weights * (weights.sum() / (weights @ weights))
    places, shape = parts * (count + 1) + codes, (_N_CROSS_FITS, count + 1, -1)
    size = _N_CROSS_FITS * (count + 1)
    sizes = np.bincount(places, weights, size).reshape(shape)
    sums = np.stack([np.bincount(places, weights * c, size) for c in y.T], axis=1)
    sums = sums.reshape(shape)
    n, total = sizes.sum(axis=0), sums.sum(axis=0)
    # The products of different rows of one level estimate the variance between levels.
    products = (total**2).sum(axis=0) - weights**2 @ y**2
    n_pairs = max((n**2).sum() - weights @ weights, 1.0)
    between = (products / n_pairs).clip(1e-3, 0.9)
    prior = (1 - between) / between
    table = total / (n + prior)
    unseen = ((total - sums) / (n - sizes + prior))[parts, codes]
    unit = np.sqrt(np.maximum(np.mean(unseen**2, axis=0), between / 4))
    return np.where(n > 0, table / unit, np.nan), unseen / unit


def has_many(cells: Array) -> bool:
    """Tell whether some codes have more levels than get an indicator."""
    return bool((cells >= MAX_INDICATORS).any())


def with_means(
    encoding: Encoding, j: int, cells: Array, y: Array, weights: Array, parts: Array
) -> tuple[Encoding, dict[int, Array]]:
    """Return the encoding with the means of y of the levels without an indicator.

    With it come the outputs that the training rows get instead, by the first of them.
    """
    rows, unseen = _means(cells, y, weights, parts)
    # Beside an indicator, the mean of a level's other rows would give a row's y away.
    told = np.concatenate([table.indicated for table in encoding.tables_of(j)])
    rows[told[told < len(rows) - 1]] = 0
    unseen[np.isin(np.nan_to_num(cells, nan=-1), told)] = 0
    old = next((t for t in encoding.tables_of(j) if not len(t.indicated)), None)
    if old is None:
        rows[:-1] = np.where(np.isnan(rows[:-1]), rows[-1], rows[:-1])
        wider = encoding.with_table(j, np.nan_to_num(rows), np.empty(0, int))
        return wider, {encoding.width: unseen}
    # A level that these rows lack keeps its mean.
    codes = np.r_[: max(len(rows), len(old.rows)) - 1]
    kept = old.rows[np.r_[codes.clip(max=len(old.rows) - 1), -1]]
    seen = ~np.isnan(rows[:, 0])
    kept[np.r_[: len(rows) - 1, -1][seen]] = rows[seen]
    tables = [t._replace(rows=kept) if t is old else t for t in encoding.tables]
    return replace(encoding, tables=tuple(tables)), {old.first: unseen}

"""Find entries that no model is needed to call wrong, such as a failed run's −999."""

from __future__ import annotations

import numpy as np

from ..engine._layer import Array

# How many times as far from the median as all the others: entries that repeat one
# number, a single entry, and several that differ, which may be a regime of their own.
_TIED_GAP, _SINGLE_GAP, _ANY_GAP = 10.0, 100.0, 1e4
_FEWEST = 6
# On a plateau, the middle half of the entries spans under this share of their range.
_PLATEAU = 0.02


def is_plateau(entries: Array) -> bool:
    """Tell whether most entries are nearly equal, and so give "far" no unit."""
    low, high = np.quantile(entries, [0.25, 0.75])
    return bool(high - low <= _PLATEAU * np.ptp(entries))


def gross_entries(
    table: Array, known: Array, most_share: float = 1 / 3, gap: float | None = None
) -> Array:
    """Return the mask of the entries that lie beyond a wide gap in their column.

    A given `gap` holds for every kind of entry, where no model will judge them later.
    """
    gross = np.zeros(table.shape, bool)
    for j in range(table.shape[1]):
        counts = known[:, j] & ~np.isnan(table[:, j])
        if counts.sum() >= _FEWEST and _may_have_gap(table[:, j][counts], most_share):
            rows, entries = np.flatnonzero(counts), table[:, j][counts].astype(float)
            gross[rows[_beyond_gap(entries, most_share, gap)], j] = True
    return gross


def failure_codes(values: Array, slopes: Array) -> Array:
    """Return the mask (n, m) of far values that all their row's derivatives repeat."""
    is_code = np.all([some == values for some in slopes.swapaxes(0, 1)], axis=0)
    for y, column in zip(values.T, is_code.T, strict=True):
        rest = y[~column & ~np.isnan(y)]
        column &= len(np.unique(y[column])) == 1
        column &= len(rest) >= _FEWEST and np.abs(y - np.median(rest)) > 2 * np.ptp(
            rest
        )
    return is_code


def _may_have_gap(copy: Array, most_share: float) -> bool:
    """Rule most columns out in place, which spares a sort and its memory."""
    distances = copy.astype(float, copy=False)
    distances -= np.median(distances, overwrite_input=True)
    place = -1 - max(int(most_share * len(distances)), 1)
    np.abs(distances, distances).partition(place)
    return bool(distances.max() > _TIED_GAP * distances[place])


def _beyond_gap(entries: Array, most_share: float, given: float | None) -> Array:
    distances = np.abs(entries - np.median(entries))
    order = np.argsort(-distances)
    ranked = distances[order[: max(int(most_share * len(order)), 1) + 1]]
    for last in np.flatnonzero(ranked[:-1] > _TIED_GAP * ranked[1:])[::-1]:
        far, rest = np.split(entries[order], [last + 1])
        gap = _SINGLE_GAP if not last else _ANY_GAP if np.ptp(far) else _TIED_GAP
        if ranked[last] > (given or gap) * ranked[last + 1] and not is_plateau(rest):
            return order[: last + 1]
    return order[:0]

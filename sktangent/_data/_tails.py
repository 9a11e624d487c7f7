"""Find entries that lie beyond the tail of the others.

In a tail that falls as any power, the i-th largest logarithm exceeds the next by an
exponential variable over i (Rényi). So the others tell how wide a gap may be by luck,
and a tail that thins out gradually, as a payoff's does, has no such entry.
"""

from __future__ import annotations

import re

import numpy as np

from ..engine._layer import Array

# The tail's prior has about the mean spacing of a normal sample.
_N_TAIL_ENTRIES, _N_PRIOR_ENTRIES, _PRIOR_SPACING = 20, 6, 0.3
_FEWEST = 5
# A gross entry must be far by both measures: the others' reach, and luck.
_GROSS_DISTANCE_RATIO, _GROSS_CHANCE = 10.0, 1e-3
# No real regime lies further from the others at a single value.
_MAX_RANGES_AWAY = 1e3


def widest_gap(ranked: Array, chance: float) -> float:
    """Return the log gap above some falling sizes that luck has this chance to pass."""
    sizes = ranked[: min(_N_TAIL_ENTRIES, len(ranked) // 2) + 1]
    if not sizes[-1] > 0:  # A plateau gives "far" no unit.
        return np.inf
    ranks = np.arange(2, len(sizes) + 1)
    spacings = _N_PRIOR_ENTRIES * _PRIOR_SPACING - np.diff(np.log(sizes)) @ ranks
    return float(spacings * (chance ** (-1 / (_N_PRIOR_ENTRIES + len(sizes) - 1)) - 1))


def beyond_tail(
    sizes: Array, most_share: float, least_gap: float, chance: float
) -> Array:
    """Return the mask of each column's largest sizes, if a gap sets them apart.

    NaN is unknown. The `chance` is that of a false alarm in a column.
    """
    counts, found = (
        len(sizes) - np.isnan(sizes).sum(axis=0),
        np.zeros(sizes.shape, bool),
    )
    ranked = np.sort(-sizes, axis=0)[
        : int(most_share * len(sizes)) + 2 * _N_TAIL_ENTRIES + 2
    ]
    is_gap = (ranked[:-1] < least_gap * ranked[1:]) & (counts >= _FEWEST)
    is_gap &= np.arange(len(is_gap))[:, None] < np.maximum(most_share * counts // 1, 1)
    for last, j in np.argwhere(is_gap).tolist():
        edge, *rest = -ranked[last : counts[j], j][: 2 * _N_TAIL_ENTRIES + 1]
        if rest[0] > 0 and np.log(edge / rest[0]) > widest_gap(np.array(rest), chance):
            found[:, j] = sizes[:, j] >= edge
    return found


def gross_entries(table: Array, known: Array, most_share: float = 1 / 3) -> Array:
    """Return the mask of the entries that lie far beyond the rest of their column."""
    found, step = np.zeros(table.shape, bool), max(2**18 // max(len(table), 1), 1)
    chance = _GROSS_CHANCE / max(table.shape[1], 1) ** 0.5
    for start in range(0, table.shape[1], step):
        some = slice(start, start + step)
        cells = np.where(known[:, some], table[:, some], np.nan).astype(
            float, copy=False
        )
        cells -= medians(cells)
        found[:, some] = beyond_tail(
            np.abs(cells, cells), most_share, _GROSS_DISTANCE_RATIO, chance
        )
    return found


def medians(table: Array) -> Array:
    """Return those of the columns' known entries, or NaN."""
    ranked, counts = (
        np.sort(table, axis=0),
        (~np.isnan(table)).sum(axis=0, keepdims=True),
    )
    low, high = (np.take_along_axis(ranked, i // 2, 0)[0] for i in (counts - 1, counts))
    return low / 2 + high / 2


def is_nines(number: float) -> bool:
    """Tell whether a number is written as −999 is. Such a one is seldom measured."""
    return bool(re.fullmatch(r"-?99+(\.9+)?|-?9\.9+e\+\d+", f"{number:.7g}"))


def failure_codes(values: Array, gross: Array, is_repeated: Array) -> Array:
    """Return the mask (n, m) of the values that stand for a failed run.

    A far value is one if it is written as such, or `is_repeated` in all its
    derivatives.
    """
    found = np.zeros(values.shape, bool)
    for j in np.flatnonzero((gross | is_repeated).any(axis=0)).tolist():
        y, is_odd = values[:, j], gross[:, j] | is_repeated[:, j]
        if len(rest := y[~is_odd & ~np.isnan(y)]) < _FEWEST - 2:
            continue
        codes, counts = np.unique(y[is_odd], return_counts=True)
        far = np.abs(codes - np.median(rest)) / (np.ptp(rest) or np.inf)
        is_code = (far > _MAX_RANGES_AWAY) & (counts > 1)
        is_code |= (far > 2) & np.isin(codes, y[is_repeated[:, j]])
        is_code |= [*map(is_nines, codes.tolist())]
        found[:, j] = is_odd & np.isin(y, codes[is_code])
    return found

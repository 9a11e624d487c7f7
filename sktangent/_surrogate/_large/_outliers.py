"""Find whole runs that are wild. A real cell of a field may lie far out."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..._data._gross import gross_entries
from ..._inference._functionals import split
from ..._inference._observations import Observations
from ..._inference._screening._suspects import FEWEST_KNOWN, LEAST_MISS
from ..._utils._memory import some_rows
from ...engine._layer import Array
from .._held_out import HeldOut

# A run's held-out error is wild at so many times that of every ordinary run.
_GAP, _MOST_WILD = 6.0, 0.1
# A gradient is reversed if its cosine with the predicted one is below minus this, where
# nine runs of ten have more than this.
_ALIGNED = 0.5


def failed_runs(values: Array, counts: Array) -> Array:
    """Return the mask of the runs in which most outputs that vary are gross."""
    some = some_rows(values.shape[1], 64)
    values, counts = values[:, some], counts[:, some]
    known = np.where(counts, values, np.nan)
    varies = np.fmax.reduce(known) > np.fmin.reduce(known)
    return 2 * gross_entries(values, counts)[:, varies].sum(axis=1) > varies.sum()


def lone_cells(values: Array, counts: Array) -> Array:
    """Return the (row, output) of each gross cell in an otherwise ordinary run."""
    known = np.where(counts, values, np.nan)
    centres = np.ma.median(np.ma.masked_invalid(known), axis=0).filled(0)
    distances = np.nan_to_num(np.abs(known - centres))
    *_, second, first = np.sort(np.vstack([0 * distances[:1], distances]), axis=0)
    outputs = np.flatnonzero(first > _GAP * second)
    gross = gross_entries(values[:, outputs], counts[:, outputs])
    # A real front or peak moves its neighbours too.
    n_far = (distances[:, outputs] == first[outputs]).sum(axis=1, keepdims=True)
    rows, places = np.nonzero(gross & (n_far == 1))
    return np.c_[rows, outputs[places]]


def _beyond(sizes: Array, known: Any) -> Array:
    ranked = np.sort(sizes[known])[::-1]
    if len(ranked) >= FEWEST_KNOWN:
        top = ranked[: int(_MOST_WILD * len(ranked)) + 2]
        for last in np.flatnonzero(top[:-1] > _GAP * top[1:])[::-1]:
            if top[last] > LEAST_MISS:
                return known & (sizes >= top[last])
    return np.zeros(len(sizes), bool)


def wild_runs(held: HeldOut, tested: Observations) -> Array:
    """Return the mask (n, 2) of the runs whose values, or derivatives, are wild."""
    seen, found = tested.take(held.rows), np.zeros((tested.n_rows, 2), bool)
    known = seen.weights > 0
    # The scale may have been set by a run that has since been set aside.
    unit = np.sqrt(split(seen.targets).values[seen.has_value.any(axis=1)].var(0).mean())
    errors = split(held.errors * np.sqrt(seen.weights.clip(max=1)) / (unit or 1))
    for kind, (error, has) in enumerate(zip(errors, split(known), strict=True)):
        flat = error.reshape(len(error), -1)
        sizes = np.linalg.norm(flat, axis=1) / np.sqrt(tested.n_outputs)
        found[held.rows, kind] = _beyond(sizes, has.reshape(flat.shape).any(axis=1))
    given, guessed = (
        split(table * known).derivatives.reshape(len(known), -1)
        for table in (seen.targets, seen.targets + held.errors)
    )
    lengths = np.linalg.norm(given, axis=1) * np.linalg.norm(guessed, axis=1)
    if np.count_nonzero(lengths) >= FEWEST_KNOWN:
        cosines = (given * guessed).sum(axis=1)[lengths > 0] / lengths[lengths > 0]
        if np.quantile(cosines, 0.1, method="higher") > _ALIGNED:
            found[held.rows[lengths > 0], 1] |= cosines < -_ALIGNED
    return found

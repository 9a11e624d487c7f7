"""The Jacobian of any function of a table's rows, by differences in float64."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from .._utils._memory import check_fits, row_chunks
from .._utils._tables import (
    coded,
    column_label,
    dense,
    in_float64,
    is_frame,
    take_rows,
    with_column,
)
from ..engine._layer import Array
from ._directions import (
    Columnwise,
    Directions,
    any_of,
    at_rows,
    chained,
    compact,
    moved_cells,
    moving,
    shape_of,
)
from ._slopes import OF_VALUES, StepSizes, slopes

# Below this many cells, moving each column alone is quicker than finding a pattern.
_FEW_CELLS = 400
# A Jacobian with more numbers than this is used a few rows at a time.
_WHOLE_JACOBIAN = 4_000_000


class NotDifferentiableError(ValueError):
    """A transformer has no derivative along the tangents."""


def is_plain_frame(X: Any) -> bool:
    """Tell whether X is a pandas frame of NumPy's numbers, to be read all at once."""
    return (hasattr(X, "iloc") and X.ndim == 2) and all(
        isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in set(X.dtypes)
    )


def numbers(X: Any) -> Array:
    """Return a table as a dense matrix of float64."""
    if type(X) is np.ndarray and X.ndim == 2 and X.dtype == float:
        return X
    if is_plain_frame(X):
        return X.to_numpy(float)
    return dense(coded(X)).astype(float)


class Probe:
    """A function of a table, to be tried with other numbers in some of its columns.

    `function(table, rows)` is also told which row of X each of the table's stands for.
    It must not overwrite the table.
    """

    def __init__(
        self, function: Callable[[Any, Array], Any], X: Any, columns: Array
    ) -> None:
        self.function, self.X, self.columns = function, X, columns
        self.x = numbers(X)

    def table(self, rows: Array, cells: Array) -> Any:
        """Return these numbers in the container that the function expects."""
        X = self.X
        if not is_frame(X) and X.dtype.kind in "biuf":
            return type(X)(cells) if sparse.issparse(X) else cells
        if hasattr(X, "iloc") and len(self.columns) == X.shape[1]:
            return type(X)(cells, index=X.index[rows], columns=X.columns)
        table = in_float64(take_rows(X, rows))
        for j in self.columns.tolist():
            table = with_column(table, j, cells[:, j])
        return table

    def __call__(self, rows: Array, cells: Array) -> Array:
        """Return the outputs for cells (..., len(rows), d); NaN where refused."""
        flat = cells.reshape(-1, cells.shape[-1])
        rows = np.concatenate([rows] * (len(flat) // len(rows)))
        with np.errstate(all="ignore"):
            outputs = self._tried(rows, flat)
        return outputs.reshape(*cells.shape[:-1], -1)

    def _outputs(self, rows: Array, cells: Array) -> Array:
        outputs = self.function(self.table(rows, cells), rows)
        if getattr(outputs, "dtype", None) == np.float32:
            raise NotDifferentiableError(
                "it returns float32, too coarse for differences"
            )
        return numbers(outputs)

    def _tried(self, rows: Array, cells: Array) -> Array:
        try:
            return self._outputs(rows, cells)
        except NotDifferentiableError:
            raise
        except ValueError:  # Some rows have left the function's domain.
            if len(rows) == 1:
                return np.full_like(self._outputs(rows, self.x[rows]), np.nan)
        # Most domains end at zero, which saves a search.
        crossed = any_of(np.sign(cells) * np.sign(self.x[rows]) < 0, 1)
        if crossed.any():
            with contextlib.suppress(ValueError):
                safe = np.where(crossed[:, None], self.x[rows], cells)
                return np.where(crossed[:, None], np.nan, self._outputs(rows, safe))
        halves = slice(len(rows) // 2), slice(len(rows) // 2, None)
        return np.vstack([self._tried(rows[half], cells[half]) for half in halves])


class Differenced(NamedTuple):
    """Pushed directions, and two masks (n, d) of the cells that were tried.

    `sloped` cells have a slope. `marks` become NaN, and their neighbours do not.
    """

    pushed: Directions
    sloped: Array
    marks: Array


def by_differences(
    probe: Probe,
    v: Directions,
    reach: Array,
    spread: Array | None,
    schedule: StepSizes = OF_VALUES,
) -> Differenced:
    """Push directions through a function, by its slope along each cell that they move.

    A cell's step comes from itself and from its column's `spread` in training, never
    from the other rows. `reach`, (n or 1, d_out), is each output's ordinary size.
    """
    wanted, width = moved_cells(v), reach.shape[1]
    x, d = probe.x, probe.x.shape[1]
    size = cell_sizes(x, spread)
    if spread is None:
        _enlarge_zeros(size, probe, wanted)
    size = np.where(wanted & np.isfinite(x), size, 0)
    if len(x) * len(probe.columns) * max(d, width) > _FEW_CELLS:
        source = _sources(probe, schedule.first * size, width)
        if source is not None:
            slope = _all_at_once(probe, size, reach, source, schedule)
            if not np.isnan(slope).any():
                return _applied(v, Columnwise(d, source, slope))
    n, k = len(x), shape_of(v)[1]
    if n * d * width <= _WHOLE_JACOBIAN:
        jacobian = _one_by_one(probe, slice(0, n), size, reach, schedule)
        return _applied(v, compact(jacobian))
    check_fits(8.0 * n * k * width, "The pushed directions", "Use fewer directions.")
    whole = np.empty((n, k, width)), np.empty((n, d), bool), np.empty((n, d), bool)
    for rows in row_chunks(n, d * width):
        jacobian = _one_by_one(probe, rows, size, reach, schedule)
        some = _applied(at_rows(v, rows), jacobian)
        for array, part in zip(whole, some, strict=True):
            array[rows] = part
    return Differenced(*whole)


def _applied(v: Directions, jacobian: Directions) -> Differenced:
    is_small = isinstance(jacobian, Columnwise)
    slope = jacobian.slope if isinstance(jacobian, Columnwise) else jacobian
    sloped = moving(jacobian)
    marks = np.zeros_like(sloped)
    if (gaps := np.isinf(slope)).any():
        marks = moving(jacobian, gaps) if is_small else any_of(gaps, 2)
        slope[gaps] = 0
    return Differenced(chained(v, jacobian), sloped, marks)


def _of(array: Array, rows: Array | slice) -> Array:
    return array if len(array) == 1 else array[rows]


def cell_sizes(x: Array, spread: Array | None) -> Array:
    """Return how far each cell can be expected to move."""
    own = np.fmax(magnitude := np.abs(x), 1)
    if spread is None:
        return own
    return np.where(spread > 0, np.fmax(spread, 1e-3 * magnitude), own)


def _enlarge_zeros(size: Array, probe: Probe, wanted: Array) -> None:
    """Enlarge the size of each zero whose step the outputs would not feel."""
    # Without the training data, a zero says nothing of its unit.
    rows, columns = np.nonzero(wanted & (probe.x == 0))
    for some in row_chunks(len(rows), 2 * size.shape[1]):
        i, j = rows[some], columns[some]
        cells = np.stack([probe.x[i]] * 2)
        cells[1, np.arange(len(i)), j] = OF_VALUES.first
        f, moved = probe(i, cells)
        is_faint = ~(np.abs(moved - f) > 1e-10 * np.abs(f)).any(axis=1)
        size[i[is_faint], j[is_faint]] = 1e8


@functools.lru_cache(8)
def _halves(d: int) -> Array:
    """Return masks: no column, those with each bit of their number, those without."""
    bits = np.arange(d) >> np.arange(max(d - 1, 1).bit_length())[:, None] & 1
    return np.vstack([np.zeros(d), bits, 1 - bits])[:, None]


def _sources(probe: Probe, h: Array, width: int) -> Array | None:
    """Return the one column that each output follows, or None if some follow more."""
    (n, d), moves = h.shape, _halves(h.shape[1])
    n_bits = len(moves) // 2
    changed = np.zeros((2 * n_bits, width), bool)
    ones, zeros = changed[:n_bits], changed[n_bits:]
    # An output at a boundary feels one side only. Idle ones are the rule in a spline.
    for signs in [(1, -1)] if width > d else [(1,), (-1,)]:
        steps = np.multiply.outer(signs, moves)
        for some in row_chunks(n, 2 * len(moves) * max(d, width)):
            found = probe(np.arange(n)[some], probe.x[some] + steps * h[some])
            # By their bits, so that NaN equals NaN.
            bits = np.ascontiguousarray(found).view(np.int64)
            changed |= any_of(bits[:, 1:] != bits[:, :1], (0, 2))
            if (ones & zeros).any():
                return None
        is_found = (ones | zeros).all(axis=0)
        if is_found.all():
            break
    source = (2.0 ** np.arange(n_bits) @ ones).astype(int)
    is_clear = is_found | ~any_of(changed, 0)
    return source if is_clear.all() and source.max() < d else None


def _all_at_once(
    probe: Probe, size: Array, reach: Array, source: Array, schedule: StepSizes
) -> Array:
    n, d = size.shape
    slope = np.empty((n, len(source)))
    for some in row_chunks(n, 20 * max(d, len(source))):
        rows = np.arange(n)[some]

        def values_at(live: Array, cells: Array, rows: Array = rows) -> Array:
            return probe(rows[live], cells)

        slope[some] = slopes(
            values_at, probe.x[some], size[some], _of(reach, some), source, schedule
        )
    return slope


def _one_by_one(
    probe: Probe, chunk: slice, size: Array, reach: Array, schedule: StepSizes
) -> Array:
    (n, d), width = size[chunk].shape, reach.shape[1]
    jacobian, (rows, columns) = np.zeros((n, d, width)), np.nonzero(size[chunk])
    for some in row_chunks(len(rows), 20 * max(d, width)):
        i, j = chunk.start + rows[some], columns[some]

        def values_at(live: Array, cells: Array, i: Array = i, j: Array = j) -> Array:
            table = probe.x[i[live]][None].repeat(len(cells), axis=0)
            table[:, np.arange(len(live)), j[live]] = cells[:, :, 0]
            return probe(i[live], table)

        x = probe.x[i, j, None]
        found = slopes(values_at, x, size[i, j, None], _of(reach, i), None, schedule)
        jacobian[rows[some], j] = found
        if (is_approximate := np.isnan(found)).any():
            at = is_approximate.any(axis=1).argmax()
            raise NotDifferentiableError(
                f"it has a kink or a jump at {x[at, 0]:g} in column "
                f"{column_label(probe.X, int(j[at]))}"
            )
    return jacobian


def refuse_step_functions(probe: Probe, flat: Array) -> None:
    """Raise if the outputs depend on one of these columns, which have no slope."""
    rows = np.arange(len(probe.x))

    def matter(mask: Array) -> bool:
        before = probe(rows, probe.x)
        after = probe(rows, np.where(mask, np.roll(probe.x, 1, axis=0), probe.x))
        return bool((np.abs(after - before) > 0).any())

    if flat.any() and matter(flat):
        for j in np.flatnonzero(flat).tolist():
            if matter(np.arange(len(flat)) == j):
                raise NotDifferentiableError(
                    f"it is a step function of column {column_label(probe.X, j)}"
                )

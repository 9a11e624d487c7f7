"""Read users' arrays and tables (NumPy, SciPy, pandas, polars, pyarrow) as numbers."""

from __future__ import annotations

import zlib
from typing import Any

import numpy as np
from scipy import sparse

from ..engine._layer import Array
from ._memory import row_chunks

FLOATS = (np.float64, np.float32)


def _is_arrow(data: Any) -> bool:
    return hasattr(data, "column_names") and hasattr(data, "schema")


def is_frame(data: Any) -> bool:
    """Tell whether this is a pandas or polars DataFrame, or a pyarrow table."""
    return (hasattr(data, "columns") and hasattr(data, "dtypes")) or _is_arrow(data)


def column_labels(frame: Any) -> list[Any]:
    """Return the labels of a frame's columns, of whatever kind."""
    return list(frame.column_names if _is_arrow(frame) else frame.columns)


def column_types(frame: Any) -> list[Any]:
    """Return the types of a frame's columns, in its own library's terms."""
    return list(frame.schema.types if _is_arrow(frame) else frame.dtypes)


def column_names(data: Any) -> list[str] | None:
    """Return the names of a table's columns, if they are all text."""
    if is_frame(data) and all(isinstance(name, str) for name in column_labels(data)):
        return column_labels(data)
    return None


def column_label(data: Any, j: int) -> str:
    """Return column j as a message should show it."""
    return repr(column_labels(data)[j]) if is_frame(data) else str(j)


def _with_mask(data: Any) -> Any:
    """Return a list of masked rows as one masked array, and anything else as it is."""
    if isinstance(data, list | tuple) and any(map(np.ma.isMaskedArray, data)):
        return np.ma.stack(data)
    return data


def _hides_nulls(cells: Any) -> bool:
    """Tell whether this is an Arrow dictionary with nulls among its indices."""
    is_dictionary = hasattr(getattr(cells, "type", None), "index_type")
    return is_dictionary and cells.null_count > 0


def unmasked(data: Any) -> Any:
    """Return the data so that NumPy finds their missing cells.

    It would drop a mask, and read a null index of an Arrow dictionary as a level.
    """
    if _is_arrow(data) and any(map(_hides_nulls, data.columns)):
        return type(data).from_arrays([*map(unmasked, data.columns)], data.column_names)
    if type(data).__module__.startswith("pyarrow") and _hides_nulls(data):
        return data.cast(data.type.value_type).dictionary_encode(null_encoding="encode")
    data = _with_mask(data)
    if not isinstance(data, np.ma.MaskedArray):
        return data
    if not np.ma.is_masked(data):
        return data.data
    kind = data.dtype.kind
    if kind in "mM":
        return data.filled(np.array(["NaT"], data.dtype)[0])
    wide = data if kind in "fc" else data.astype(float if kind in "biu" else object)
    return np.ma.filled(wide, np.nan)


def is_missing(value: Any) -> bool:
    """Tell whether a cell holds NaN, NaT, None or pandas.NA."""
    # NaN and NaT differ from themselves, and pandas.NA answers with itself.
    differs = value != value
    return (
        value is None
        or differs is True
        or differs is np.True_
        or (differs is value and not isinstance(value, bool | np.bool_))
    )


def _missing(values: Array) -> Array:
    """Return the mask of the cells that hold NaN, NaT, None or pandas.NA."""
    if values.dtype.kind == "O":
        cells = [is_missing(value) for value in values.flat]
        return np.array(cells, bool).reshape(values.shape)
    if values.dtype.kind in "fmM":
        return np.isnan(values)
    return np.zeros(values.shape, bool)


def with_nan(data: Any) -> Any:
    """Return an array of numbers with NaN for each kind of missing cell."""
    data = unmasked(data)
    is_exotic = isinstance(data, np.ndarray) and data.dtype.kind in "OmM"
    if is_exotic and (missing := _missing(data)).any():
        data = data.astype(object if data.dtype == object else float)
        data[missing] = np.nan
    return data


def check_cells(
    given: Any,
    name: str,
    values: Any = None,
    allow_nan: bool = False,
    remedy: str = "Remove or correct it.",
) -> None:
    """Raise, naming the first cell that is missing or infinite.

    `values` is the array or CSR matrix that was made of the argument `given`.
    """
    if values is None:
        values = given.tocsr() if sparse.issparse(given) else dense(given)
    cells = values.data if sparse.issparse(values) else np.atleast_1d(values)
    # NumPy's own text can hold missing cells, and a list's NaN becomes "nan".
    if cells.dtype.kind == "T" or (cells.dtype.kind == "U" and values is not given):
        cells = np.atleast_1d(np.array(unmasked(given), object))
    if cells.dtype.kind not in "fOmM":
        return
    for rows in row_chunks(len(cells), cells[:1].size):
        some = cells[rows]
        if some.dtype.kind == "f":
            is_bad = np.isinf(some) if allow_nan else ~np.isfinite(some)
        else:
            is_bad = _missing(some)
        if not is_bad.any():
            continue
        first, *rest = np.argwhere(is_bad)[0].tolist()
        place = (rows.start + first, *rest)
        what = "NaT" if cells.dtype.kind in "mM" else "NaN"
        if cells.dtype.kind == "f" and np.isinf(cells[place]):
            what = "infinity"
        if sparse.issparse(values):
            row = np.searchsorted(values.indptr, place[0], "right") - 1
            place = (int(row), int(values.indices[place[0]]))
        raise ValueError(f"{name} contains {_located(given, what, place)}. {remedy}")


def _located(given: Any, what: str, place: tuple[int, ...]) -> str:
    """Say what a bad cell holds and where it is, in the user's terms."""
    given, (row, *rest) = _with_mask(given), place
    if np.ma.is_masked(given) and np.atleast_1d(given.mask)[place]:
        what = "a masked cell"
    elif isinstance(given, np.ndarray) and given.dtype.kind in "mM":
        what = "NaT"
    where = f"row {row}"
    if hasattr(given, "iloc") and repr(label := given.index.tolist()[row]) != str(row):
        where += f" (index {label!r})"
    if len(rest) == 1:
        where += f", column {column_label(given, rest[0])}"
    elif rest:
        where += f", at {rest} within the row"
    return f"{what}, first in {where}"


def as_table(data: Any) -> Any:
    """Return a frame, a CSR matrix or an array, so that rows can be indexed."""
    if sparse.issparse(data):
        return data.tocsr()
    if is_frame(data):
        return data
    array = np.asarray(data := unmasked(data))
    # NumPy turns the numbers of a mixed list into text.
    return np.asarray(data, dtype=object) if array.dtype.kind in "SU" else array


def take_rows(data: Any, rows: Any) -> Any:
    """Return some rows of a table, by position."""
    if _is_arrow(data) and not isinstance(rows, slice):
        return data.take(np.arange(len(data))[rows])
    return data.iloc[rows] if hasattr(data, "iloc") else data[rows]


def column(data: Any, j: int) -> Array:
    """Return column j of a dense table."""
    if _is_arrow(data):
        return np.asarray(unmasked(data.column(int(j))))
    return np.asarray(data.iloc[:, j] if hasattr(data, "iloc") else data[:, j])


def take_columns(data: Any, columns: Any) -> Any:
    """Return some columns of a table, by position."""
    columns = [int(j) for j in columns]
    if _is_arrow(data):
        return data.select(columns)
    return data.iloc[:, columns] if hasattr(data, "iloc") else data[:, columns]


def with_column(data: Any, j: int, values: Array) -> Any:
    """Return a copy of a table, of the same kind, with other floats in column j."""
    if sparse.issparse(data):
        return type(data)(with_column(data.toarray(), j, values))
    if _is_arrow(data):
        columns = [*data.columns[:j], values, *data.columns[j + 1 :]]
        return type(data).from_arrays(columns, data.column_names)
    if hasattr(data, "with_columns"):
        name = data.columns[j]
        return data.with_columns(type(data[name])(name, values))
    if is_frame(data):
        data = data.copy(deep=False)
        data.isetitem(j, values)
        return data
    data = data.astype(data.dtype if data.dtype == object else float)
    data[:, j] = values
    return data


def with_cells(data: Any, values: Array, cells: Array) -> Any:
    """Return a copy of a frame that takes `values` in the columns of some `cells`."""
    is_pandas = hasattr(data, "isetitem")
    data = data.copy() if is_pandas else data
    for j in np.flatnonzero(cells.any(axis=0)).tolist():
        is_single = column(data, j).dtype == np.float32
        new: Any = values[:, j].astype(np.float32 if is_single else float)
        if "int" in str(column_types(data)[j]).lower() and np.abs(new).max() >= 2**53:
            new = _with_integers(data, j, new, cells[:, j])
        if is_pandas:
            data.isetitem(j, new)
        else:
            data = with_column(data, j, new)
    return data


def _with_integers(data: Any, j: int, values: Array, cells: Array) -> Any:
    """Return an integer column with some cells replaced. Floats would round it."""
    series = data.iloc[:, j] if hasattr(data, "iloc") else data[column_labels(data)[j]]
    old = series.to_pylist() if _is_arrow(data) else series.to_list()
    known = [a for a, is_new in zip(old, cells, strict=True) if not is_new]
    low, high = min(known, default=-(2**63)), max(known, default=2**63 - 1)
    new = [
        min(max(int(value), low), high) if is_new else a
        for a, value, is_new in zip(old, values, cells, strict=True)
    ]
    if hasattr(data, "iloc"):
        return type(series)(new, series.index, series.dtype)
    is_unsigned = "uint" in str(column_types(data)[j]).lower()
    return np.array(new, np.uint64 if is_unsigned else np.int64)


def in_float64(data: Any) -> Any:
    """Return a table, of the same kind, whose floats are all float64."""
    if not is_frame(data):
        return data.astype(float) if data.dtype.kind == "f" else data
    for j, dtype in enumerate(column_types(data)):
        if str(dtype).lower().startswith("float32") or str(dtype) == "float":
            data = with_column(data, j, _coded_column(column(data, j)))
    return data


def _first_text(values: Array) -> Any:
    """Return the entry that best shows why these are not numbers, or None."""
    if values.dtype.kind in "mM":
        return str(values[0])
    if values.dtype.kind not in "OSU":
        return None
    texts = [value for value in values.tolist() if isinstance(value, str | bytes)]
    for text in texts:
        try:
            float(text)
        except ValueError:
            return text
    return texts[0] if texts else None


def reject_text(data: Any, name: str) -> None:
    """Raise, naming the column, if a DataFrame or a Series holds text or dates."""
    if is_frame(data):
        found = [
            (f"column {column_label(data, j)}", _first_text(column(data, j)))
            for j, dtype in enumerate(column_types(data))
            if getattr(dtype, "kind", "O") not in "biuf"
        ]
    elif hasattr(data, "to_numpy") and hasattr(data, "name"):
        found = [(f"column {data.name!r}", _first_text(dense(data)))]
    else:
        return
    causes = [
        f"{where} (such as {text!r})" for where, text in found if text is not None
    ]
    if causes:
        raise ValueError(
            f"{name} must hold numbers, but has text in {', '.join(causes[:5])}"
            f"{' and more' if len(causes) > 5 else ''}. If it was read from a file, "
            "check the separator, the decimal mark, the thousands mark and the marks "
            "for missing values; encode a categorical column first, or in the X of a "
            "regressor, classifier, surrogate or detector give it the dtype 'category'."
        )


def _code(value: Any) -> float:
    if isinstance(value, str | bytes):
        return zlib.crc32(str(value).encode()) % (1 << 24)
    try:
        return float(value)
    except TypeError:  # None, pandas.NA or a date
        return np.nan


def _coded_column(values: Array) -> Array:
    if values.dtype.kind in "biufmM":
        return values.astype(float)
    return np.array([_code(value) for value in values.tolist()])


def coded(data: Any) -> Any:
    """Return a table as a 2-D matrix of numbers, with a number for each text."""
    data = as_table(data)
    if sparse.issparse(data):
        return data
    if not is_frame(data):
        data = data[:, None] if data.ndim == 1 else data
        if data.dtype.kind in "biuf":
            return data
    columns = [_coded_column(column(data, j)) for j in range(data.shape[1])]
    return np.stack(columns, axis=1)


def text_columns(data: Any) -> Array:
    """Return a mask of the columns of a table that hold text or dates."""
    if sparse.issparse(data) or (not is_frame(data) and data.dtype.kind in "biuf"):
        return np.zeros(data.shape[1], bool)
    columns = (column(data, j) for j in range(data.shape[1]))
    return np.array([_first_text(values) is not None for values in columns])


def dense(data: Any) -> Array:
    """Return a table of numbers as a dense array."""
    return data.toarray() if sparse.issparse(data) else np.asarray(unmasked(data))


def as_floats(data: Any, name: str, allow_nan: bool = False) -> Array:
    """Return a float32 or float64 array of any rank, with no copy if it is one."""
    reject_text(data, name)
    try:
        array = coded(data) if is_frame(data) else with_nan(dense(data))
        if array.dtype.kind == "c":
            raise TypeError("complex numbers are not supported")
        if array.dtype not in FLOATS:
            array = array.astype(float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be an array of numbers: {error}") from None
    check_cells(data, name, array, allow_nan)
    return array


def column_range(matrix: Any) -> tuple[Array, Array]:
    """Return the least and greatest entry of each column, passing over NaN."""
    if sparse.issparse(matrix):
        low, high = matrix.nanmin(axis=0), matrix.nanmax(axis=0)
        return dense(low).ravel().astype(float), dense(high).ravel().astype(float)
    return np.fmin.reduce(matrix).astype(float), np.fmax.reduce(matrix).astype(float)

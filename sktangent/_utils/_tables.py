"""Read users' arrays and tables (NumPy, SciPy sparse, pandas, polars) as numbers."""

from __future__ import annotations

import zlib
from numbers import Integral
from typing import Any

import numpy as np
from scipy import sparse

from ..engine._layer import Array
from ._memory import row_chunks

FLOATS = (np.float64, np.float32)


def is_frame(data: Any) -> bool:
    """Tell whether this is a pandas or polars DataFrame."""
    return hasattr(data, "columns") and hasattr(data, "dtypes")


def column_names(data: Any) -> list[str] | None:
    """Return the names of a table's columns, if they are all text."""
    if is_frame(data) and all(isinstance(name, str) for name in data.columns):
        return list(data.columns)
    return None


def column_label(data: Any, j: int) -> str:
    """Return column j as a message should show it."""
    return repr(list(data.columns)[j]) if is_frame(data) else str(j)


def as_table(data: Any) -> Any:
    """Return a DataFrame, a CSR matrix or an array, so that rows can be indexed."""
    if sparse.issparse(data):
        return data.tocsr()
    if is_frame(data):
        return data
    array = np.asarray(data)
    # NumPy turns the numbers of a mixed list into text.
    return np.asarray(data, dtype=object) if array.dtype.kind in "SU" else array


def take_rows(data: Any, rows: Any) -> Any:
    """Return some rows of a table, by position."""
    return data.iloc[rows] if hasattr(data, "iloc") else data[rows]


def column(data: Any, j: int) -> Array:
    """Return column j of a dense table."""
    return np.asarray(data.iloc[:, j] if hasattr(data, "iloc") else data[:, j])


def take_columns(data: Any, columns: Any) -> Any:
    """Return some columns of a table, by position."""
    columns = [int(j) for j in columns]
    return data.iloc[:, columns] if hasattr(data, "iloc") else data[:, columns]


def with_column(data: Any, j: int, values: Array) -> Any:
    """Return a copy of a table, of the same kind, with other floats in column j."""
    if sparse.issparse(data):
        return type(data)(with_column(data.toarray(), j, values))
    if hasattr(data, "with_columns"):
        name = data.columns[j]
        return data.with_columns(type(data[name])(name, values))
    if is_frame(data):
        data = data.copy()
        data.isetitem(j, values)
        return data
    data = data.astype(data.dtype if data.dtype == object else float)
    data[:, j] = values
    return data


def in_float64(data: Any) -> Any:
    """Return a table, of the same kind, whose floats are all float64."""
    if not is_frame(data):
        return data.astype(float) if data.dtype.kind == "f" else data
    for j, dtype in enumerate(list(data.dtypes)):
        if str(dtype).lower().startswith("float32"):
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
            for j, dtype in enumerate(data.dtypes)
            if getattr(dtype, "kind", "O") not in "biuf"
        ]
    elif hasattr(data, "to_numpy") and hasattr(data, "name"):
        found = [(f"column {data.name!r}", _first_text(np.asarray(data)))]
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
            "for missing values; encode a categorical column first."
        )


def aligned(table: Any, X: Any, name: str) -> Any:
    """Put a table's columns in X's order, and refuse rows with other labels."""
    reject_text(table, name)
    if hasattr(table, "iloc") and hasattr(X, "iloc") and len(table) == len(X):
        theirs, ours = table.index.tolist(), X.index.tolist()
        is_unlabelled = theirs == list(range(len(X))) and set(theirs) != set(ours)
        if not (table.index.equals(X.index) or is_unlabelled):
            raise ValueError(
                f"{name} has another index than X, or X's index in another order. Pass "
                f"{name}.loc[X.index] to match rows by label, or {name}.to_numpy() to "
                "match them by position."
            )
    if not (is_frame(table) and is_frame(X)):
        return table
    names, wanted = list(table.columns), list(X.columns)
    if names == wanted:
        return table
    if len(names) == len(set(wanted)) == len(wanted) and set(names) == set(wanted):
        return take_columns(table, [names.index(label) for label in wanted])
    # Numbers are positions in a file, and name nothing.
    if any(all(isinstance(n, Integral) for n in some) for some in (names, wanted)):
        return table
    raise ValueError(
        f"{name} has the columns {names} and X has {wanted}. Name each column after "
        f"the feature that it belongs to, or pass {name}.to_numpy() if they are in X's "
        "order. If some features have none, add them: .reindex(columns=X.columns)."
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
    return data.toarray() if sparse.issparse(data) else np.asarray(data)


def as_floats(data: Any, name: str, allow_nan: bool = False) -> Array:
    """Return a float32 or float64 array of any rank, with no copy if it is one."""
    reject_text(data, name)
    try:
        array = coded(data) if is_frame(data) else dense(data)
        if array.dtype.kind == "c":
            raise TypeError("complex numbers are not supported")
        if array.dtype not in FLOATS:
            array = array.astype(float)
        if np.ma.isMaskedArray(data):
            array = np.where(data.mask, np.nan, array)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be an array of numbers: {error}") from None
    rows = np.atleast_1d(array)
    for chunk in row_chunks(len(rows), rows[:1].size):
        if np.isinf(rows[chunk]).any():
            raise ValueError(f"{name} contains infinity. Remove or correct it.")
        if not allow_nan and np.isnan(rows[chunk]).any():
            raise ValueError(f"{name} contains NaN. Remove or correct it.")
    return array


def column_range(matrix: Any) -> tuple[Array, Array]:
    """Return the least and greatest entry of each column, passing over NaN."""
    if sparse.issparse(matrix):
        low, high = matrix.nanmin(axis=0), matrix.nanmax(axis=0)
        return dense(low).ravel().astype(float), dense(high).ravel().astype(float)
    return np.fmin.reduce(matrix).astype(float), np.fmax.reduce(matrix).astype(float)

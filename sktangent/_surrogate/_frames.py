"""Make rows in the form of the training rows."""

from __future__ import annotations

import importlib
from typing import Any

import numpy as np

from .._utils._tables import column, column_types, is_frame
from ..engine._layer import Array
from ._categories import Categories, as_level, is_categorical

_FRAMES = {"pandas": "DataFrame", "polars": "DataFrame", "pyarrow": "table"}


def frame_library(X: Any) -> str | None:
    """Return the name of the library whose table this is."""
    libraries = (kind.__module__.partition(".")[0] for kind in type(X).__mro__)
    found = next((name for name in libraries if name in _FRAMES), None)
    return found if is_frame(X) else None


def types_of(X: Any) -> list[dict[str, Any]] | None:
    """Describe the type of each column of a frame, as plain data."""
    if not is_frame(X):
        return None
    found = []
    for j, dtype in enumerate(column_types(X)):
        own = np.dtype(getattr(dtype, "numpy_dtype", None) or column(X, j).dtype)
        entry: Any = {"name": str(dtype), "kind": own.kind, "numpy": own.name}
        if is_categorical(dtype):
            # Only pandas and polars' Enum list the levels in the type.
            is_listed = entry["name"].startswith(("category", "Enum"))
            levels = [*map(as_level, dtype.categories)] if is_listed else None
            entry |= {
                "levels": levels,
                "is_ordered": bool(getattr(dtype, "ordered", 0)),
            }
        found.append(entry)
    return found


def _typed(library: Any, cells: Array, type_: dict[str, Any]) -> Any:
    """Return a column of levels or whole numbers in a library's own type."""
    if cells.dtype == object and type_["kind"] in "biuf":
        cells = cells.astype(type_["numpy"])
    elif cells.dtype == object:
        cells = cells.tolist()
    elif np.array_equal(whole := cells.astype(type_["numpy"]), cells):
        cells = whole
    else:  # The bounds reach past the type, or the column was one of floats.
        return cells.astype(int)
    is_category, levels = "levels" in type_, type_.get("levels")
    if library.__name__ == "pandas" and is_category:
        return library.Categorical(cells, levels, type_["is_ordered"])
    if library.__name__ == "pandas":
        return library.Series(cells, dtype=type_["name"])
    if library.__name__ == "polars" and is_category:
        kind = library.Enum(levels) if levels else library.Categorical
        return library.Series(cells, dtype=kind)
    return library.array(cells).dictionary_encode() if is_category else cells


def as_rows(
    codes: Array,
    categories: Categories,
    is_integer: Array,
    library: str | None,
    names: Any,
    types: list[dict[str, Any]] | None,
) -> Any:
    """Return rows of codes with their levels, in the types of the training rows."""
    columns: list[Any] = list(codes.T)
    for j, levels in zip(categories.columns, categories.levels, strict=True):
        columns[j] = np.array(levels, object)[codes[:, j].astype(int)]
    if library and types and names is not None:
        for j in np.flatnonzero(is_integer).tolist():
            columns[j] = _typed(importlib.import_module(library), columns[j], types[j])
    return as_frame(columns, library, names)


def as_frame(columns: list[Any], library: str | None, names: Any) -> Any:
    """Return columns as a library's table if they have names, and else as an array."""
    if library and names is not None:
        make = getattr(importlib.import_module(library), _FRAMES[library])
        plain = (
            a.tolist() if isinstance(a, np.ndarray) and a.dtype == object else a
            for a in columns
        )
        return make(dict(zip(names, plain, strict=True)))
    is_text = any(
        a.dtype.kind in "OU" and str in map(type, a.tolist()) for a in columns
    )
    return np.array(columns, object if is_text else float).T

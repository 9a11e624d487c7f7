"""Make rows in the form of the training rows: the same library, labels and types.

The types are kept as plain data, so that a stored model needs none of the libraries.
"""

from __future__ import annotations

import contextlib
import importlib
from collections.abc import Sequence
from numbers import Real
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from .._data._categories import is_categorical, levels_of
from .._utils._matching import plain_labels_of
from .._utils._tables import column, column_labels, column_types, is_frame, take_rows
from ..engine._layer import Array

LIBRARIES = "pandas", "polars", "pyarrow"
ColumnType: TypeAlias = dict[str, Any]


class TableForm(NamedTuple):
    """A frame's `library`, its columns' `labels` and their `types`, as far as known."""

    library: str | None = None
    labels: list[Any] | None = None
    types: list[ColumnType] | None = None

    @classmethod
    def of(cls, X: Any) -> TableForm:
        """Describe a table. An array has nothing to describe."""
        if not is_frame(X):
            return cls()
        modules = (kind.__module__.partition(".")[0] for kind in type(X).__mro__)
        library = next((name for name in modules if name in LIBRARIES), None)
        first = take_rows(X, slice(1))
        types = [_described(first, j, t) for j, t in enumerate(column_types(X))]
        # Labels that plain data cannot hold, such as tuples, cannot be given back.
        labels = plain_labels_of(X)
        return cls(library if labels == column_labels(X) else None, labels, types)

    def is_whole(self, j: int) -> bool:
        """Tell whether a column's type holds only whole numbers."""
        return self.types is not None and self.types[j]["kind"] in "biu"

    def table(self, columns: Sequence[Any], ends: Array | None = None) -> Any:
        """Return columns of numbers or levels as such a table.

        A column whose type cannot hold its numbers keeps them as they are. Those that
        are rounded to a narrower float stay within their `ends`, (2, d).
        """
        if self.library is None or self.labels is None:
            cells = (cell for a in columns if a.dtype.kind in "OU" for cell in a)
            are_numbers = all(isinstance(cell, Real) for cell in cells)
            return np.array(columns, float if are_numbers else object).T
        library, found = importlib.import_module(self.library), []
        for j, cells in enumerate(columns):
            if self.types and (held := _held(cells, self.types[j])) is not None:
                if ends is not None and held.dtype.kind == "f":
                    held = _within(held, *ends[:, j])
                found.append(_TYPED[self.library](library, held, self.types[j]))
            else:
                is_mixed = isinstance(cells, np.ndarray) and cells.dtype == object
                found.append(cells.tolist() if is_mixed else cells)
        if self.library == "pandas":  # Its labels may repeat.
            return library.DataFrame(dict(enumerate(found))).set_axis(
                self.labels, axis=1
            )
        named = dict(zip(self.labels, found, strict=True))
        if self.library == "polars":
            return library.DataFrame(named)
        table = library.table(named)
        fields = [
            field.with_nullable(not self.types or self.types[j]["is_nullable"])
            for j, field in enumerate(table.schema)
        ]
        return table.cast(library.schema(fields))


def _described(X: Any, j: int, dtype: Any) -> ColumnType:
    own = np.dtype(getattr(dtype, "numpy_dtype", None) or column(X, j).dtype)
    arrow = getattr(dtype, "pyarrow_dtype", dtype)
    found: ColumnType = {
        "name": _name(dtype),
        "kind": own.kind,
        "numpy": own.name,
        "is_nullable": not hasattr(X, "column_names") or X.schema.field(j).nullable,
        "dictionary": None,
        "categories": None,
    }
    if not is_categorical(dtype):
        return found
    levels = None
    if hasattr(arrow, "index_type"):
        found["dictionary"] = [str(arrow.value_type), str(arrow.index_type)]
    elif hasattr(dtype, "ordered"):
        levels, found["categories"] = dtype.categories, _index(dtype.categories)
    elif type(dtype).__name__ == "Enum":
        levels = dtype.categories
    return found | {
        "levels": None if levels is None else levels_of(np.asarray(levels)),
        "is_ordered": bool(getattr(arrow, "ordered", False)),
    }


def _name(dtype: Any) -> str:
    return (
        f"string[{dtype.storage}]"
        if str(dtype) == "string" and hasattr(dtype, "storage")
        else str(dtype)
    )


def _index(index: Any) -> dict[str, Any]:
    """Describe the categories of a pandas type."""
    if hasattr(index, "closed"):
        return {
            "closed": index.closed,
            "ends": [*map(_index, (index.left, index.right))],
        }
    is_time = index.dtype.kind in "mM" or hasattr(index.dtype, "freq")
    cells = index.astype(str) if is_time else index
    return {"name": _name(index.dtype), "cells": cells.tolist()}


def _pandas_index(pandas: Any, said: dict[str, Any]) -> Any:
    """Undo `_index`."""
    if "closed" in said:
        ends = (_pandas_index(pandas, one) for one in said["ends"])
        return pandas.IntervalIndex.from_arrays(*ends, said["closed"])
    return pandas.Index(said["cells"], said["name"], tupleize_cols=False)


def _held(cells: Any, type_: ColumnType) -> Array | None:
    """Return cells as a type's numbers or levels, or None if it cannot hold them."""
    cells = np.asarray(cells)
    if type_["kind"] not in "biuf" or "levels" in type_:
        if cells.dtype.kind == "f" and "levels" not in type_:
            return None
        levels = levels_of(cells)
        is_known = type_.get("levels") is None or set(levels) <= set(type_["levels"])
        return np.array(levels, object) if is_known else None
    try:
        with np.errstate(invalid="ignore", over="ignore"):
            held = cells.astype(type_["numpy"])
    except (TypeError, ValueError, OverflowError):
        return None
    is_kept = np.isfinite(held) if type_["kind"] == "f" else held == cells
    return held if is_kept.all() else None


def _within(held: Array, low: float, high: float) -> Array:
    """Return floats that rounding has carried past an end, moved back by one step."""
    wide, far = held.astype(float), np.array(np.inf, held.dtype)
    inside = np.nextafter(held, np.where(wide > high, -far, far))
    is_inside = (low <= inside.astype(float)) & (inside.astype(float) <= high)
    return np.where(((wide < low) | (wide > high)) & is_inside, inside, held)


def _pandas_column(pandas: Any, cells: Array, type_: ColumnType) -> Any:
    if type_["dictionary"]:
        array = _arrow_column(importlib.import_module("pyarrow"), cells, type_)
        return pandas.Series(array, dtype=pandas.ArrowDtype(array.type))
    if type_["categories"]:
        codes = [*map(type_["levels"].index, cells)]
        categories = _pandas_index(pandas, type_["categories"])
        return pandas.Categorical.from_codes(codes, categories, type_["is_ordered"])
    return pandas.Series(cells, dtype=type_["name"])


def _polars_column(polars: Any, cells: Array, type_: ColumnType) -> Any:
    if cells.dtype != object:
        return cells
    if "levels" not in type_:
        return cells.tolist()
    kind = polars.Enum(type_["levels"]) if type_["levels"] else polars.Categorical
    return polars.Series(cells.tolist(), dtype=kind)


def _arrow_column(arrow: Any, cells: Array, type_: ColumnType) -> Any:
    values, indices = type_["dictionary"] or (type_["name"], None)
    array = arrow.array(cells.tolist() if cells.dtype == object else cells)
    with contextlib.suppress(ValueError):  # A type with parameters has no alias.
        array = array.cast(arrow.type_for_alias(values))
    if indices is None:
        return array
    coded = array.dictionary_encode()
    return arrow.DictionaryArray.from_arrays(
        coded.indices.cast(indices), coded.dictionary, ordered=type_["is_ordered"]
    )


_TYPED = dict(
    zip(LIBRARIES, [_pandas_column, _polars_column, _arrow_column], strict=True)
)

"""A fitted step with what its pipeline knows of it, and the parts of a composite."""

from __future__ import annotations

import contextlib
from collections import UserList
from collections.abc import Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import FeatureUnion

from .._utils._tables import column_labels, is_frame, take_columns, take_rows
from .._utils._wrappers import is_skipped, unfrozen
from ..engine._layer import Array

# What a fit found out about a step, as plain data: see `survey`. It may be empty.
Note = Mapping[str, Any]
NOTHING: Note = MappingProxyType({})


class Link(NamedTuple):
    """A fitted step, its note, and the metadata of its `transform`.

    If it `is_tried`, on rows of our own making, any error of the step's becomes a
    ValueError, which says that the step refuses those rows.
    """

    name: str
    step: Any
    note: Note = NOTHING
    metadata: Mapping[str, Any] = NOTHING
    row_metadata: Mapping[str, Any] = NOTHING
    is_tried: bool = False

    def __str__(self) -> str:
        return f"{self.name!r} ({type(self.step).__name__})"

    def at(self, rows: Array) -> Link:
        """Return the link for some of the rows that its metadata came with."""
        if not self.row_metadata:
            return self
        taken = {key: take_rows(v, rows) for key, v in self.row_metadata.items()}
        return self._replace(row_metadata=taken)

    def transform(self, X: Any) -> Any:
        """Transform a copy of the rows, since a step may overwrite them."""
        with self.calling():
            return self.step.transform(spare(X), **self.metadata, **self.row_metadata)

    @contextlib.contextmanager
    def calling(self) -> Iterator[None]:
        """Open the context in which the step's own methods are called."""
        try:
            yield
        except Exception as error:
            if self.is_tried:
                raise ValueError(str(error)) from error
            raise

    def on_rows(self, X: Any, rows: Array) -> Any:
        """Transform a table whose rows stand for some of those of the metadata."""
        return self.at(rows).transform(X)

    def reach(self, width: int) -> Array:
        """Return the outputs' largest sizes in training, (1, width), or zeros."""
        reach = self.note.get("reach", ())
        return reach[None] if len(reach) == width else np.zeros((1, width))

    def noted(self, key: str, d: int) -> Any:
        """Return an entry of the note, unless that is for another number of columns."""
        return self.note.get(key) if len(self.note.get("spread", ())) == d else None


def spare(X: Any) -> Any:
    """Return a copy of rows that can be overwritten."""
    return X.copy() if hasattr(X, "copy") else X


def link_of(name: str, step: Any, notes: Note) -> Link:
    """Return a step with its note, unless that was made for another kind of step."""
    step, note = unfrozen(step), notes.get(name, NOTHING)
    return Link(name, step, note if note.get("kind") == kind_of(step) else NOTHING)


def kind_of(step: Any) -> str:
    """Return the name of a step's class."""
    return type(unfrozen(step)).__name__


def links_of(steps: Sequence[tuple[str, Any]], notes: Note) -> list[Link]:
    """Return the steps that do something, with their notes."""
    return [link_of(name, step, notes) for name, step in steps if not is_skipped(step)]


class UnionPart(NamedTuple):
    """A part of a union, its rows, and their columns' places in the union's."""

    link: Link
    X: Any
    places: Array
    width: int | None


def parts_of(link: Link, X: Any) -> list[UnionPart]:
    """Return the parts that give a ColumnTransformer's or a FeatureUnion's output."""
    step, notes = link.step, link.note.get("parts", NOTHING)

    def inner(name: str, part: Any) -> Link:
        return link_of(name, part, notes)._replace(is_tried=link.is_tried)

    if isinstance(step, FeatureUnion):
        return [
            UnionPart(inner(name, part), X, np.arange(X.shape[1]), None)
            for name, part in step.transformer_list
            if part != "drop"
        ]
    parts = []
    for name, part, key in step.transformers_:
        output = step.output_indices_[name]
        if width := output.stop - output.start:
            places = _places(step, key, X)
            part = _OnOneColumn(part) if np.isscalar(key) else part
            rows = take_columns(X, places)
            parts.append(UnionPart(inner(name, part), rows, places, width))
    return parts


def _places(step: ColumnTransformer, key: Any, X: Any) -> Array:
    """Return where a key's columns are in X, which may differ from the fit's table."""
    names = list(getattr(step, "feature_names_in_", ()))
    fitted = {name: j for j, name in enumerate(names)}
    if isinstance(key, slice) and isinstance(key.start or key.stop, str):
        start = fitted[key.start] if key.start else None
        key = slice(start, fitted[key.stop] + 1 if key.stop else None)
    if isinstance(key, UserList):  # In scikit-learn 1.6, reading its items warns.
        key = key.data
    if not isinstance(key, slice):
        key = [fitted[k] if isinstance(k, str) else k for k in np.atleast_1d(key)]
    places = np.arange(step.n_features_in_)[key]
    if not (names and is_frame(X)):
        return places
    present = {name: j for j, name in enumerate(column_labels(X))}
    return np.array([present[names[j]] for j in places])


class _OnOneColumn:
    """Lets a transformer that takes a vector be called on a table of one column."""

    def __init__(self, transformer: Any) -> None:
        self.transformer = transformer

    def transform(self, X: Any) -> Any:
        """Transform the only column."""
        vector = X.iloc[:, 0] if hasattr(X, "iloc") else X[:, 0]
        return self.transformer.transform(vector)

"""Read the levels of categorical features, and give a surrogate an indicator each."""

from __future__ import annotations

import unicodedata
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from .._tangents import Tangents
from .._utils._matching import plain_labels_of, position_of
from .._utils._tables import (
    as_table,
    check_cells,
    column,
    column_label,
    column_types,
    dense,
    is_frame,
    is_missing,
    with_column,
)
from .._utils._warning import listed, warn
from ..engine._batch import Pairs
from ..engine._layer import Array

_MAX_LEVELS = 100


def as_level(value: Any) -> Any:
    """Return a cell as a level that can be stored: a number, a boolean or text."""
    value = value.item() if isinstance(value, np.number | np.bool_) else value
    return value if isinstance(value, int | float) else str(value)


def levels_of(cells: Array) -> list[Any]:
    """Return the level of each cell."""
    return [*map(as_level, np.array(cells, object))]


def is_categorical(dtype: Any) -> bool:
    """Tell whether this is the categorical type of pandas, polars or pyarrow."""
    return str(dtype).lower().startswith(("categor", "enum", "dictionary"))


def _columns(X: Any, features: Any) -> list[int]:
    """Return the positions that the parameter `categorical_features` means."""
    if features is None or (isinstance(features, str) and features == "from_dtype"):
        types = column_types(X) if features and is_frame(X) else []
        return [j for j, dtype in enumerate(types) if is_categorical(dtype)]
    shape = as_table(X).shape
    if np.ndim(features) != 1:
        raise ValueError(
            f"categorical_features={features!r} is not valid. Use 'from_dtype', None, "
            "or a list of names, of positions or of booleans."
        )
    if len(shape) != 2:  # The check of X says what is wrong.
        return []
    labels, name = plain_labels_of(X), "categorical_features"
    if labels and hasattr(features, "iloc") and features.dtype == bool:
        # A mask with an index, such as X.dtypes == object, names its columns.
        features = features.index[features].tolist()
    if np.asarray(features).dtype != bool:
        return sorted({position_of(key, labels, shape[1], name) for key in features})
    if len(features) != shape[1]:
        raise ValueError(
            f"categorical_features has {len(features)} booleans, and X has {shape[1]} "
            "columns. Give one for each."
        )
    return np.flatnonzero(features).tolist()


def _distinct(X: Any, j: int, takes_gaps: bool) -> tuple[list[Any], dict[Any, Any]]:
    """Return a column's cells, and the level of each distinct one that is no gap."""
    cells = np.array(column(X, j), object)
    if not takes_gaps:
        name = f"Column {column_label(X, j)} of X"
        check_cells(cells, name, remedy="Give it a level.")
    distinct = dict.fromkeys(listed_cells := cells.tolist())
    return listed_cells, {a: as_level(a) for a in distinct if not is_missing(a)}


def _sorted(levels: Any) -> list[Any]:
    return sorted(levels, key=lambda a: (isinstance(a, str), a))


def _warn_of_spellings(new: Any, old: list[Any], where: str) -> None:
    """Warn of a new level that is another but for case, spaces or a final stop."""
    seen: dict[str, str] = {}
    for level in [*old, *_sorted(new)] if new else ():
        if isinstance(level, str):
            key = unicodedata.normalize("NFKC", level).casefold().strip().rstrip(".")
            if seen.setdefault(key, level) != level and level in new:
                warn(
                    f"{where} has the levels {seen[key]!a} and {level!a}, which count "
                    "as different. If they are one, spell them alike."
                )
                return


class Categories(NamedTuple):
    """The `levels` of some `columns`. A level's code is its position among them.

    If it `takes_gaps`, a missing cell and an unseen level get the code NaN. In a
    surrogate, the first level's indicator takes the column's place, and the others
    come last.
    """

    n_features: int
    columns: list[int]
    levels: list[list[Any]]
    takes_gaps: bool = False

    @classmethod
    def of(cls, X: Any, features: Any, takes_gaps: bool = False) -> Categories:
        """Read the levels of some training rows. `n_features` is yet to be set."""
        columns = _columns(X, features)
        return cls(0, columns, [[] for _ in columns], takes_gaps).extended(X)

    def extended(self, X: Any) -> Categories:
        """Return it with the levels that more rows bring, after those that it has."""
        if self.columns and sparse.issparse(X):
            raise ValueError("With categorical_features, X must be dense, not sparse.")
        levels = []
        for j, old in zip(self.columns, self.levels, strict=True):
            found = set(_distinct(as_table(X), j, self.takes_gaps)[1].values())
            self._check_kind(j, found, where := f"Column {column_label(X, j)} of X")
            _warn_of_spellings(found - set(old), old, where)
            if len(found) > _MAX_LEVELS and not self.takes_gaps:
                raise ValueError(
                    f"Column {column_label(X, j)} of X has {len(found):,} levels, and "
                    f"the limit is {_MAX_LEVELS}. Describe them by numbers, such as a "
                    "material's properties."
                )
            levels.append(old + _sorted(found - set(old)))
        return self._replace(levels=levels)

    def _check_kind(self, j: int, found: Any, where: str) -> None:
        """Raise if text stands for numbers or the reverse: all would be unseen."""
        old = self.levels[self.columns.index(j)]
        kinds = [{isinstance(a, str) for a in some} for some in (old, found)]
        if self.takes_gaps and all(kinds) and kinds[0].isdisjoint(kinds[1]):
            raise ValueError(
                f"{where} has levels such as {_sorted(found)[0]!r}, and the fit had "
                f"such as {old[0]!r}. Give the column the type that it had then."
            )

    @property
    def is_numeric(self) -> Array:
        """The mask of the other features."""
        return ~np.isin(np.arange(self.n_features), self.columns)

    @property
    def sources(self) -> Array:
        """For each of the models' columns, the feature that it comes from."""
        counts = [len(some) - 1 for some in self.levels]
        return np.r_[: self.n_features, np.repeat(self.columns, counts)].astype(int)

    @property
    def _codes(self) -> Array:
        """For each, the code that it indicates, or −1."""
        more = [code for some in self.levels for code in range(1, len(some))]
        return np.array([*np.where(self.is_numeric, -1, 0), *more])

    def described(self) -> dict[int, dict[str, float]]:
        """Return the number for each level in an export: its own, or else its code."""
        found = {}
        for j, levels in zip(self.columns, self.levels, strict=True):
            are_numbers = all(isinstance(level, Real) for level in levels)
            numbers = levels if are_numbers else range(len(levels))
            found[j] = dict(zip(map(str, levels), map(float, numbers), strict=True))
        return found

    @property
    def numbers(self) -> Array:
        """For each of the models' columns, that number, or NaN."""
        numbers = {j: list(some.values()) for j, some in self.described().items()}
        pairs = zip(self.sources.tolist(), self._codes, strict=True)
        return np.array(
            [numbers[j][code] if code >= 0 else np.nan for j, code in pairs]
        )

    def _coded(self, j: int, cells: list[Any], where: str) -> Array:
        levels = self.levels[self.columns.index(j)]
        codes = {level: code for code, level in enumerate(levels)}
        self._check_kind(j, cells, where)
        unknown = dict.fromkeys(a for a in cells if a not in codes)
        if unknown and not self.takes_gaps:
            shown = listed([*map(repr, unknown)], 3, ", ")
            raise ValueError(
                f"{where} has the level {shown}, which the fit has not seen. Use one "
                f"of {levels}, or fit again with runs of it."
            )
        _warn_of_spellings(unknown, levels, where)
        return np.array([codes.get(cell, np.nan) for cell in cells], float)

    def coded(self, X: Any) -> Any:
        """Return a table of the same kind, with codes in place of the levels."""
        for j in self.columns:
            X = dense(X) if sparse.issparse(X) else as_table(X)
            where = f"Column {column_label(X, j)} of X"
            cells, levels = _distinct(X, j, self.takes_gaps)
            found = self._coded(j, [*levels.values()], where).tolist()
            codes = dict(zip(levels, found, strict=True))
            X = with_column(X, j, np.array([codes.get(a, np.nan) for a in cells]))
        return X

    def chosen(self, j: int, levels: Any, argument: str) -> Array:
        """Return the codes of a level or a list of them. None stands for all."""
        if levels is None:
            return np.arange(len(self.levels[self.columns.index(j)]), dtype=float)
        is_one = isinstance(levels, str) or not hasattr(levels, "__len__")
        if not (cells := [*map(as_level, [levels] if is_one else levels)]):
            raise ValueError(f"{argument} is empty. List at least one level.")
        return np.unique(self._coded(j, cells, argument))

    def one_hot(self, codes: Array) -> Array:
        """Return rows of codes as the models take them."""
        if not self.columns:
            return codes
        cells = codes[:, self.sources]
        return np.where(self._codes < 0, cells, cells == self._codes)

    def codes_of(self, rows: Array) -> Array:
        """Undo `one_hot`. Of mixed indicators, the greatest counts."""
        found = rows[:, : self.n_features].copy()
        for j in self.columns:
            found[:, j] = rows[:, self.sources == j].argmax(axis=1)
        return found

    def decoded(self, codes: Array) -> list[Array]:
        """Return the columns of some rows of codes, with their levels."""
        columns = list(codes.T)
        for j, levels in zip(self.columns, self.levels, strict=True):
            columns[j] = np.array(levels, object)[codes[:, j].astype(int)]
        return columns

    def of_features(self, partials: Array) -> Array:
        """Return partials for the features, on a last axis, with NaN for a category."""
        if not self.columns:
            return partials
        return np.where(self.is_numeric, partials[..., : self.n_features], np.nan)

    def directions(self, v: Array) -> tuple[Array, Array]:
        """Return directions for the models, and which of them move no level."""
        is_known = np.count_nonzero(v[..., self.columns], axis=2) == 0
        if self.columns:
            v = v[..., self.sources] * (self._codes < 0) * is_known[..., None]
        return v, is_known

    def tangents(self, given: Tangents) -> Tangents:
        """Return tangents for the models, without what they say along a category."""
        v, targets, weights = given._pairs
        if not self.columns:
            return given
        if v is not None:
            return given._with_pairs(Pairs(self.directions(v)[0], targets, weights))
        assert targets is not None
        targets = np.where(np.c_[self._codes < 0], targets[:, self.sources], np.nan)
        weights = None if weights is None else weights[:, self.sources]
        return given._with_pairs(Pairs(None, targets, weights))

"""Choose the encoding of a fit's features, and extend it in later fits."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from .._data import _levels
from .._data._placeholders import Placeholder, described, placeholders
from .._data._scaling import Scale, Scaling
from .._data._skew import row_keys, skews_of, supported, with_logarithm
from .._data._source import is_large_and_sparse
from .._model._fitted import FittedModel
from .._model._heads import Task
from .._utils._memory import row_chunks
from .._utils._tables import dense
from .._utils._warning import warn
from ..engine._encoding import Encoding
from ..engine._layer import Array
from ._units import named
from ._validation import Data


def _gaps(X: Any) -> Array:
    """Return the mask of the columns with a missing cell."""
    if sparse.issparse(X):
        return np.isin(np.arange(X.shape[1]), X.indices[np.isnan(X.data)])
    return np.any([np.isnan(X[rows]).any(axis=0) for rows in row_chunks(*X.shape)], 0)


class Features(NamedTuple):
    """A fit's `data`, and the masks of its features with categories and with gaps.

    Any steps of their encoding are made of the `activation`. The data have NaN in place
    of the `found` placeholders.
    """

    data: Data
    activation: str | None
    is_category: Array
    has_gaps: Array
    found: tuple[Placeholder, ...] = ()

    @classmethod
    def of(cls, data: Data, activation: str | None) -> Features:
        """Find them. Sparse rows with gaps are made dense, if they are few."""
        columns = data.categories.columns if data.categories else []
        is_category, has_gaps = (
            np.isin(np.r_[: data.X.shape[1]], columns),
            _gaps(data.X),
        )
        if has_gaps.any() and is_large_and_sparse(data.X):
            raise ValueError(
                f"X is a large sparse matrix with NaN in {named(has_gaps, data)}. "
                "Fill those cells, or give X as a dense table."
            )
        if data.shape and (is_bound := is_category & np.any(data.shape, (0, 1))).any():
            raise ValueError(
                f"monotonic_cst or convex_cst names {named(is_bound, data)}, which is "
                "categorical and has no order. Leave it out, or give it as numbers."
            )
        data = data._replace(X=dense(data.X)) if has_gaps.any() else data
        return cls(data, activation, is_category, has_gaps)

    @property
    def _weights(self) -> Array:
        weights = self.data.targets.weights
        return np.ones(self.data.X.shape[0]) if weights is None else weights

    def _without(self, cells: Array) -> Features:
        data = self.data._replace(X=np.where(cells, np.nan, dense(self.data.X)))
        return self._replace(data=data, has_gaps=self.has_gaps | cells.any(axis=0))

    def without_placeholders(self) -> Features:
        """Return them with gaps in place of numbers that stand for one, and warn."""
        data, is_free = self.data, ~self.is_category
        if data.shape:  # A constraint is guaranteed for all numbers.
            is_free &= ~np.any(data.shape, (0, 1))
        y = data.targets.values if data.targets.head.task is Task.VALUES else None
        X = dense(data.X)
        if not (found := placeholders(X, self._weights, np.flatnonzero(is_free), y)):
            return self
        warn(
            f"{described(found, data.columns.get('feature_names_in_'))}, so the model "
            "takes that for a missing cell. Write NaN if it is one, or else correct it."
        )
        cells = np.zeros(X.shape, bool)
        for j, value, _ in found:
            cells[:, j] |= X[:, j] == value
        return self._without(cells)._replace(found=tuple(found))

    def as_read_by(self, model: FittedModel) -> Features:
        """Return them with gaps in place of an earlier fit's placeholders."""
        encoding = model.architecture.encoding
        if not (encoding and np.isfinite(encoding.limits).any()):
            return self
        return self._without(encoding.is_missing(model.inputs.apply(self.data.X)))

    def numeric(self, fills: Array | None) -> Data:
        """Return the data with no codes, and with some `fills` or the means in gaps."""
        if not (self.is_category | self.has_gaps).any():
            return self.data
        X, weights = self.data.X.copy(), self._weights
        X[:, self.is_category] = 0
        for j in np.flatnonzero(self.has_gaps):
            known = ~np.isnan(X[:, j])
            if fills is None and weights[known].any():
                X[~known, j] = np.average(X[known, j], weights=weights[known])
            else:
                X[~known, j] = 0 if fills is None else fills[j]
        return self.data._replace(X=X)

    def _encoding(self, scaling: Scaling) -> Encoding:
        name = self.activation or "silu"
        return scaling.encoding or Encoding.plain(name, self.is_category)

    def with_logarithms(self, scaling: Scaling) -> Scaling:
        """Return a new scaling with the crowded features spread out, where y agrees."""
        data, is_free = self.data, ~(self.is_category | scaling.constant)
        if data.shape:
            is_free &= ~data.shape.convex.any(axis=0)
        X, y, weights = dense(data.X), data.targets.values, self._weights
        rows = np.flatnonzero(weights)
        if y is None or not (skews := skews_of(X, rows, np.flatnonzero(is_free))):
            return scaling
        keys, labelled = row_keys(X, y, scaling.inputs), data.targets.labelled
        skews = supported(
            skews, X, y, keys, rows if labelled is None else rows[labelled[rows]]
        )
        # Where y cannot tell, values get both scales, and tangents keep the plain one.
        if not (
            skews := [one for one in skews if one.is_supported or not data.tangents]
        ):
            return scaling
        offset, scale = (array.copy() for array in scaling.inputs)
        encoding = self._encoding(scaling)
        for j, centre, unit, is_supported in skews:
            x = (X[rows, j].astype(float) - centre) / unit
            encoding = with_logarithm(encoding, j, x, weights[rows])
            if not is_supported:
                line = unit / scale[j], (centre - offset[j]) / scale[j]
                encoding = encoding.with_line(j, *line)
            offset[j], scale[j] = centre, unit
        return scaling._replace(inputs=Scale(offset, scale), encoding=encoding)

    def with_levels(self, scaling: Scaling, most: int) -> Scaling:
        """Return the scaling with up to so many indicators for a feature's levels."""
        if not (is_tabled := self.is_category | self.has_gaps).any():
            return scaling
        offset, scale = scaling.inputs
        inputs = Scale(offset * ~self.is_category, np.where(self.is_category, 1, scale))
        encoding = self._encoding(scaling)
        for j, value, edge in self.found:
            encoding = replace(encoding, limits=encoding.limits.copy())
            encoding.limits[int(value > edge), j] = (edge - offset[j]) / scale[j]
        for j in np.flatnonzero(is_tabled).tolist() if most else ():
            cells = self.data.X[:, j] * self.is_category[j]
            encoding = _levels.with_indicators(encoding, j, cells, self._weights, most)
        return scaling._replace(inputs=inputs, encoding=encoding)

    def with_means(self, scaling: Scaling) -> tuple[Scaling, dict[int, Array]]:
        """Return the scaling with each level's mean y, where the levels are many.

        With it come the means that the training rows get instead, by first output.
        """
        encoding, X, y = scaling.encoding, self.data.X, self.data.targets.values
        features = np.flatnonzero(self.is_category).tolist()
        many = [j for j in features if _levels.has_many(X[:, j])]
        if encoding is None or y is None or not many:
            return scaling, {}
        if (parts := self.data.groups) is None:
            parts = np.unique(row_keys(X, y, scaling.inputs), return_inverse=True)[1]
        found: dict[int, Array] = {}
        for j in many:
            given = X[:, j], y, self._weights, parts
            encoding, unseen = _levels.with_means(encoding, j, *given)
            found |= unseen
        return scaling._replace(encoding=encoding), found

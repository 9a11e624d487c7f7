"""Evaluate a fitted network and its derivatives in raw units, chunk by chunk."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from .._data._scaling import Scale, scaled_sparse
from .._utils._memory import check_result_fits, row_chunks
from .._utils._tables import dense
from ..engine import Affine, Network
from ..engine._encoding import Encoding
from ..engine._layer import Array, Parameters
from ._probe import check_for_hessian, has_own_layers

# With an offset of more units than this, float32 would lose an output's last digits.
_MAX_OFFSET = 1000


class RawMap(NamedTuple):
    """A network between two changes of units. None stands for no change."""

    network: Network
    parameters: Sequence[Parameters]
    inputs: Scale | None
    outputs: Scale | None
    dtype: np.dtype[Any]
    row_size: int

    def value(self, X: Any) -> Array:
        """Return the outputs, (n, m)."""
        shape, outputs = self.network.shapes[-1], self.outputs
        is_wide = (
            self.dtype.char == "f"
            and outputs is not None
            and max(map(abs, (outputs.offset / outputs.scale).tolist())) > _MAX_OFFSET
        )
        return self._over_rows(X, 1, shape, self._value, is_wide)

    def value_through(
        self, last: Callable[[Array], Array], width: int, X: Any
    ) -> Array:
        """Return a function of the outputs, (n, width), without holding them all."""
        return self._over_rows(
            X, 1, (width,), lambda x, rows: last(self._value(x, rows))
        )

    def derivative(self, X: Any, v: Array) -> Array:
        """Return the derivatives along directions (n, k, d) or (1, k, d): (n, k, m)."""

        def chunk(x: Any, rows: slice) -> Array:
            u = (v if len(v) == 1 else v[rows]).swapaxes(0, 1)
            u = u if self.inputs is None else u / self.inputs.scale
            u = self.network.derivative(self.parameters, x, u.astype(x.dtype))
            u = u if self.outputs is None else u * self.outputs.scale
            return u.swapaxes(0, 1)

        k, (m,) = v.shape[1], self.network.shapes[-1]
        if not k:
            return np.empty((X.shape[0], 0, m), self.dtype)
        return self._over_rows(X, 1 + k, (k, m), chunk)

    def jacobian(self, X: Any) -> Array:
        """Return the partial derivatives, (n, m, d)."""
        (d,), (m,) = self.network.shapes[0], self.network.shapes[-1]
        return self._over_rows(X, 1 + min(m, d), (m, d), self._jacobian)

    def hessian(self, X: Any) -> Array:
        """Return the second partial derivatives, (n, m, d, d)."""
        (d,), (m,) = self.network.shapes[0], self.network.shapes[-1]
        if has_own_layers(self.network):
            x = dense(self._scaled(dense(X[:3]), float))
            check_for_hessian(self.network, self.parameters, x)
        return self._over_rows(X, 4 * d, (m, d, d), self._hessian)

    def _hessian(self, x: Any, rows: slice | None) -> Array:
        x = x if isinstance(x, np.ndarray) else x.toarray()
        hessian = self.network._hessian(self.parameters, x)
        if self.inputs is not None:
            hessian = hessian / np.outer(self.inputs.scale, self.inputs.scale)
        if self.outputs is not None:
            hessian = hessian * self.outputs.scale[:, None, None]
        return hessian

    def _value(self, x: Any, rows: slice | None) -> Array:
        z, outputs = self.network.value(self.parameters, x), self.outputs
        return z if outputs is None else z * outputs.scale + outputs.offset

    def _jacobian(self, x: Any, rows: slice | None) -> Array:
        jacobian = self.network.jacobian(self.parameters, x)
        if self.inputs is not None:
            jacobian = jacobian / self.inputs.scale
        if self.outputs is not None:
            jacobian = jacobian * self.outputs.scale[:, None]
        return jacobian

    def _scaled(self, X: Any, dtype: Any) -> Any:
        """Scale rows. Where no encoding reads a gap, it is at the offset."""
        if type(X) is not np.ndarray and sparse.issparse(X):
            is_whole = not np.isnan(X.data).any()
            if self.inputs is not None and self._starts_with(Affine) and is_whole:
                return scaled_sparse(X, self.inputs, dtype)
            X = X.toarray()
        if self.inputs is None:
            return X.astype(dtype)
        x = (X - self.inputs.offset) / self.inputs.scale
        if self._starts_with(Encoding):  # Its cells may span more than float32 holds.
            return x
        x[np.isnan(x)] = 0
        return x.astype(dtype, copy=False)

    def _starts_with(self, kind: type) -> bool:
        return any(type(layer) is kind for layer in self.network.layers[:1])

    def _over_rows(
        self,
        X: Any,
        n_jets: int,
        shape: tuple[int, ...],
        chunk: Callable[..., Array],
        is_wide: bool = False,
    ) -> Array:
        n, d = X.shape
        dtype = X.dtype if X.dtype == np.float64 else self.dtype
        size, shown = math.prod(shape), np.dtype(float) if is_wide else dtype
        if n == 1 and size < 1 << 20:
            return chunk(self._scaled(X, dtype), slice(1)).astype(shown, copy=False)
        check_result_fits((n, *shape), shown)
        result = np.empty((n, *shape), shown)
        stays_sparse = sparse.issparse(X) and n_jets == 1 and self._starts_with(Affine)
        width = X.nnz / n if stays_sparse else d
        for rows in row_chunks(n, n_jets * (self.row_size + width) + size):
            result[rows] = chunk(self._scaled(X[rows], dtype), rows)
        return result

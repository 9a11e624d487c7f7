"""What can be observed of a function: values, and derivatives along directions."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from .._utils._memory import row_chunks
from ..engine._layer import Array
from ..engine._network import Network
from ..engine._sweep import ObservationSweep, Sweep, jacobian_sweep

# The sweep takes observations in blocks whose buffers stay in the cache.
_BLOCK = 256
# Each shape of a block has buffers of its own.
_MAX_CACHED_SHAPES = 6
# A larger identity matrix is a view of one line.
_MAX_DENSE = 256


def all_axes(d: int) -> Array:
    """Return the directions (1, d, d) of a Jacobian, in memory that is linear in d."""
    if d <= _MAX_DENSE:
        return np.eye(d)[None]
    line = np.eye(1, 2 * d - 1, d - 1)[0]
    return np.lib.stride_tricks.sliding_window_view(line, d)[None, ::-1]


def are_axes(v: Array) -> bool:
    """Tell whether directions are those of `all_axes`."""
    d = v.shape[2]
    if v.shape != (1, d, d) or not (v[0].diagonal() == 1).all():
        return False
    return v.strides[1] == -v.strides[2] or np.count_nonzero(v) == d


class Split(NamedTuple):
    """Views of a table's `values` (…, m) and `derivatives` (…, k, m)."""

    values: Array
    derivatives: Array


def split(table: Array) -> Split:
    """Return the two parts of a table (…, 1 + k, m), which are to be read by name."""
    return Split(table[..., 0, :], table[..., 1:, :])


class Functional(NamedTuple):
    """The derivatives along v (n or 1, k, d) at rows x (n, d), after any values.

    Applied to a function of m outputs, it gives a table (n, width, m).
    """

    x: Array
    v: Array
    has_values: bool = True

    @classmethod
    def values(cls, x: Array) -> Functional:
        """Return the values alone."""
        return cls(x, np.empty((1, 0, x.shape[1])))

    @property
    def width(self) -> int:
        """The number of entries for each row and output."""
        return self.has_values + self.v.shape[1]

    @property
    def span(self) -> slice:
        """Its own entries among the value and the derivatives."""
        return slice(0 if self.has_values else 1, None)

    @property
    def kinds(self) -> Array:
        """For each of a row's entries, 0 if it is the value and 1 if a derivative."""
        return (np.arange(self.width) >= self.has_values).astype(int)

    def squared_lengths(self) -> Array:
        """Return those of the directions, after a one for the value."""
        squares = np.einsum("nkd,nkd->nk", self.v, self.v)
        return np.c_[np.ones(len(self.v)), squares][:, self.span]

    def take(self, rows: Any) -> Functional:
        """Return it on some of its rows."""
        v = self.v if len(self.v) == 1 else self.v[rows]
        return self._replace(x=self.x[rows], v=v)

    def broadcast(self) -> Functional:
        """Return it with directions for each row."""
        return self._replace(
            v=np.broadcast_to(self.v, (len(self.x), *self.v.shape[1:]))
        )

    def of_one(self) -> Array:
        """Apply it to the constant one. The result is flat."""
        return np.tile(1.0 - self.kinds, len(self.x))

    def of(self, network: Network, theta: Array) -> Array:
        """Apply it to a network."""
        parameters, k, (m,) = network.unpack(theta), self.v.shape[1], network.shapes[-1]
        found = np.empty((len(self.x), 1 + k, m))
        width = max(math.prod(shape) for shape in network.shapes)
        is_jacobian = are_axes(self.v)
        for rows in row_chunks(len(found), 4 * width * (1 + min(k, m))):
            x, v, _ = self.take(rows)
            if self.has_values:
                found[rows, 0] = network.value(parameters, x)
            if m < k:
                partials = network.jacobian(parameters, x).swapaxes(1, 2)
                found[rows, 1:] = partials if is_jacobian else v @ partials
            elif k:
                along = network.derivative(parameters, x, v.swapaxes(0, 1))
                found[rows, 1:] = along.swapaxes(0, 1)
        return found[:, self.span]


class Sweeps:
    """Applies functionals to a network at many θ, with buffers that are built once.

    One thread may use it at a time.
    """

    def __init__(self, network: Network) -> None:
        self.network, self.theta = network, np.empty(network.n_parameters)
        self._forward: dict[tuple[int, int], Sweep] = {}
        self._backward: dict[tuple[int, bool], ObservationSweep] = {}

    def __reduce__(self) -> Any:
        return Sweeps, (self.network,)

    def table(self, f: Functional, theta: Array) -> Array:
        """As `Functional.of`."""
        self.theta[:], k, (m,) = theta, f.v.shape[1], self.network.shapes[-1]
        found = np.empty((len(f.x), 1 + k, m))
        for start in range(0, len(found), _BLOCK):
            x, v, _ = f.take(rows := slice(start, start + _BLOCK))
            if (key := (len(x), k)) not in self._forward:
                shared = self.network, self.theta
                self._forward[key] = (
                    jacobian_sweep(*shared, len(x))
                    if m < k
                    else Sweep(*shared, np.empty_like(theta), *key)
                )
            with np.errstate(over="ignore"):
                sweep = self._forward[key].pushed(x, None if m < k else v)
            found[rows, 0], found[rows, 1:] = sweep.z, v @ sweep.u if m < k else sweep.u
        return found[:, f.span]

    def gradients(self, f: Functional, theta: Array, factors: Array) -> Array:
        """Return the parameter gradient of each entry, times its factor.

        `factors` is (n, width, m), and the result has a row for each that is not zero.
        """
        self.theta[:] = theta
        (x, v, _), (rows, entries, outputs) = f, np.nonzero(factors)
        directions = entries - f.has_values
        seeds = np.zeros((2, len(rows), factors.shape[2]))
        kinds = (directions >= 0).astype(int)
        seeds[kinds, np.arange(len(rows)), outputs] = factors[factors != 0]
        gradients = np.empty((len(rows), len(theta)))
        for start in range(0, len(rows), _BLOCK):
            block = slice(start, start + _BLOCK)
            at = x[rows[block]]
            # A value's tangent has no signal, so any direction serves.
            along = v[rows[block] % len(v), directions[block]] if v.size else at
            if (key := (len(at), v.size > 0)) not in self._backward:
                if len(self._backward) == _MAX_CACHED_SHAPES:
                    self._backward.clear()
                self._backward[key] = ObservationSweep(self.network, self.theta, *key)
            e, w = seeds[:, block]
            self._backward[key].gradients(at, along, e, w, out=gradients[block])
        return gradients

"""The kernels' calls. A kernel trusts its shapes, so they are checked here."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .._layer import Array
from ._program import Action, Program, call, can_compile


def require(condition: Any) -> None:
    """Refuse arrays that would lead a kernel outside them."""
    if not condition:
        raise ValueError("The arrays do not have the shapes that the kernel needs.")


def flat(*arrays: Array | None) -> list[Any]:
    """Return views of whole arrays of one size, each in the order of its memory."""
    views = [None if array is None else array.ravel("K") for array in arrays]
    require(len({view.size for view in views if view is not None}) < 2)
    for array, view in zip(arrays, views, strict=True):
        if array is not None and view is not None:
            require(view.size == 0 or np.may_share_memory(array, view))
    return views


def _has_whole_rows(array: Array) -> bool:
    return array.shape[-1] < 2 or array.strides[-1] == array.itemsize


def activate(
    kind: int, z: Array, value: Array, slope: Array, curvature: Array | None
) -> Program:
    """Write σ(z), σ′(z) and, if it is wanted, σ″(z)."""
    return call("activate", (*flat(z, value, slope, curvature),), (kind,), 0.7 * z.size)


def blend(
    sines: slice, z: Array, value: Array, slope: Array, curvature: Array | None
) -> Program:
    """Overwrite the units that are sines, and the linear ones before them."""
    numbers = z.shape[-1], sines.start, sines.stop
    time = 2 * z.size / z.shape[-1] * (sines.stop - sines.start)
    return call("blend", (*flat(z, value, slope, curvature),), numbers, time)


def warp(
    x: Array, f: Array, c: Array, ends: Array, stack: Array, numbers: tuple[float, ...]
) -> Program:
    """Write a bend f(x; c), and its four derivatives. src/warps.h lists the numbers."""
    require(can_compile(x, f, c, ends, stack) and ends.shape == (2, *c.shape))
    require(x.shape == f.shape == (len(x), *c.shape) and stack.shape == (4, *x.shape))
    return call("warp", (x, f, c, ends, stack), numbers, 2.0 * x.size)


def substitute(
    out: Array, given: Array | None, upper: Array | None, shift: float = 0.0
) -> Program:
    """Solve Uᵀ·out = given, where None is the identity, or factor `given` plus a shift.

    The entries of `out` that must be zero have to be so already.
    """
    n, m = out.shape
    require(can_compile(out) and (given is None or given.shape == (n, m)))
    require(upper is None or (upper.shape == (n, n) and can_compile(out, upper)))
    require(n == m or (given is not None and upper is not None))
    require(given is not None or upper is not None)
    memory = np.empty((n + 80) ** 2 // 2, out.dtype)
    return call("substitute", (out, given, upper, memory), (shift,), n * n * m / 200)


def jet_blocks(kernel: str, matrix: Array, products: Array, *rest: Array) -> Program:
    """Call a kernel of src/covariance.h, which lists the arrays."""
    (n, a, count, b), (vectors, factors, *sums) = matrix.shape, rest
    require(can_compile(matrix, products, *rest) and products.shape == matrix.shape)
    require(vectors.shape == (n, count, b) and factors.shape == (n, count))
    require(all(array.shape == (n, a, count) for array in sums))
    return call(kernel, (matrix, products, *rest), (), 0.3 * matrix.size)


def apply_slope(
    out: Array, slope: Array, stack: Array, bend: Sequence[Array] = ()
) -> Program:
    """Write σ′ times a stack. With `bend` = (σ″, v, w) the first gains σ″·Σ v·w."""
    curvature, v, w = bend or (None, None, None)
    require(stack.size % slope.size == 0 and (v is None or v.size % slope.size == 0))
    (slope, curvature), (stack, out) = flat(slope, curvature), flat(stack, out)
    arrays = slope, stack, out, curvature, *flat(v, w)
    return call("apply_slope", arrays, (), 0.3 * stack.size * (1 + bool(bend)))


def copy(
    out: Array, source: Array, rows: Array | None = None, adds: bool = False
) -> Program:
    """Write or add `source`, which broadcasts, into `out`.

    With `rows`, each pass takes the next len(out) of those rows of `source`. The caller
    keeps them within its length, and runs no more passes than they last for.
    """
    length = len(out if rows is None else source)
    source = np.broadcast_to(source, (length, *out.shape[1:]))
    kept = [size for size in out.shape[1:] if size != 1]
    require(len(kept) <= 3 and (rows is None or rows.flags.c_contiguous))
    shape = (*[1] * (3 - len(kept)), *kept)  # Axes of length one come and go in a view.
    arrays = out.reshape(len(out), *shape), source.reshape(length, *shape), rows
    return call("copy", arrays, (adds,), 0.3 * out.size)


def addition(out: Array, other: Array) -> Action:
    """Return the action `out += other`, which is a program if it can be."""
    if can_compile(out, other):
        return copy(out.reshape(1, -1), other.reshape(1, -1), adds=True)
    return partial(np.add, out, other, out)


class Table(NamedTuple):
    """A matrix whose entry (i, k) is data[rows[i] + steps[k]]."""

    data: Array
    rows: Array
    steps: Array

    def transposed(self) -> Table:
        """Return the transpose."""
        return Table(self.data, self.steps, self.rows)


class Bias(NamedTuple):
    """A vector for the first `n_rows` of a stack; the others are tangents."""

    vector: Array | None = None
    n_rows: int = 0


NO_BIAS = Bias()


def product(
    out: Array,
    left: Array | Table,
    right: Array,
    bias: Bias = NO_BIAS,
    places: Array | None = None,
    adds: bool = False,
) -> Program:
    """Write or add left·right + bias into `out`, or into its rows at `places`."""
    data, rows, steps = left if isinstance(left, Table) else (left, None, None)
    shape = data.shape
    if rows is not None and steps is not None:
        shape = len(rows), len(steps)
        require(all(array.ndim == 1 and _has_whole_rows(array) for array in left))
        if all(shape):
            first, last = rows.min() + steps.min(), rows.max() + steps.max()
            require(0 <= first <= last < len(data))
    require(places is None or (rows is not None and places.max(initial=0) < len(out)))
    require(shape == (len(out if places is None else places), len(right)))
    require(out.shape[1:] == right.shape[1:] and _has_whole_rows(out))
    require(bias.vector is None or bias.vector.shape == out.shape[1:])
    is_plain = rows is None and bias.vector is None and not adds
    if is_plain and (thin := _thin_product(out, data, right)):
        return thin
    arrays = out, data, right, bias.vector, rows, steps, places
    time = shape[0] * max(out.shape[1], 8) * (shape[1] + 8) / 40
    return call("product", arrays, (bias.n_rows, adds), time)


def _thin_product(out: Array, left: Array, right: Array) -> Program | None:
    """Return a small product with a vector, on which a tile would mostly be idle."""
    if min(*left.shape, out.shape[1]) != 1 or max(left.size, right.size) > 4096:
        return None
    if out.shape[1] == 1:
        out, left, right = out.T, right.T, left.T
    is_dot = _has_whole_rows(left) and _has_whole_rows(right.T) and len(right) > 1
    if is_dot or (_has_whole_rows(out) and _has_whole_rows(right)):
        return row_products(out[None], left[None], right[None])
    return None


def row_products(out: Array, left: Array, right: Array) -> Program:
    """Write left[i]·right[i] into out[i], for each row i of a batch."""
    n, a, b = out.shape
    left = np.broadcast_to(left, (n, a, right.shape[1]))
    require(right.shape == (n, left.shape[2], b))
    is_dot = _has_whole_rows(left) and _has_whole_rows(right.swapaxes(1, 2))
    is_sum = _has_whole_rows(out) and _has_whole_rows(right)
    require(is_dot or is_sum)
    is_dot &= not is_sum or left.shape[2] > b
    return call("row_products", (out, left, right), (is_dot,), 0.2 * left.size * b)


def row_multiplication(out: Array, left: Array, right: Array) -> Action:
    """Return the action of `row_products`, which is a program if it can be."""
    if can_compile(np.empty(0, out.dtype)):
        return row_products(out, left, right)
    return partial(np.matmul, left, right, out)


def mix_places(out: Array, source: Array, matrix: Any) -> Program:
    """Apply a CSR matrix to the places of each image, (images, places, channels)."""
    n, _, c = source.shape
    require(out.shape == (n, matrix.shape[0], c) and source.shape[1] == matrix.shape[1])
    require(out.flags.c_contiguous and source.flags.c_contiguous)
    tables = (table.astype(np.intp) for table in (matrix.indices, matrix.indptr))
    arrays = out, source, matrix.data.astype(out.dtype), *tables
    return call("mix_places", arrays, (), 0.25 * n * matrix.nnz * max(c, 8))


def update(
    theta: Array,
    gradient: Array,
    moments: Sequence[Array],
    rates: Array,
    clock: Array,
    numbers: tuple[float, ...],
) -> Program:
    """Take a step of Adam, or with one moment of the heavy ball, at a pass's rate.

    src/updates.h lists the `clock` and the `numbers`.
    """
    vectors = flat(theta, gradient, *[*moments, None][:2])
    require(rates.flags.c_contiguous and clock.shape == (2,))
    return call("update", (*vectors, rates, clock), numbers, 0.6 * theta.size)


def shrink_rows(matrix: Array, rates: Array, threshold: float) -> Program:
    """Shorten each row by the threshold times a pass's rate, but not past zero."""
    require(matrix.ndim == 2 and _has_whole_rows(matrix) and rates.flags.c_contiguous)
    return call("shrink_rows", (matrix, rates), (threshold,), 0.3 * matrix.size)


def refresh_basis(
    basis: Array,
    gram: Array,
    first: Array,
    second: Array,
    clock: Array,
    numbers: tuple[float, ...],
) -> Program:
    """Turn a basis towards a matrix's eigenvectors, at some passes.

    src/eigenbasis.h lists the arrays and the `numbers`.
    """
    n, width = first.shape
    require(can_compile(basis, gram) and basis.shape == gram.shape == (n, n))
    require((second.shape, second.strides) == (first.shape, first.strides))
    require(clock.size and numbers[0] >= 1)
    scratch = np.empty(n * (2 * n + width), basis.dtype), np.empty(n, np.intp)
    arrays = basis, gram, first, second, *scratch, clock
    return call("refresh_basis", arrays, numbers, n * n * (n + width) / 100)

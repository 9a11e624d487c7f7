"""Radial kernels between values and derivatives, and the layer that sums them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np
from scipy.spatial.distance import cdist

from ._affine import stacked_product
from ._compiled._calls import jet_blocks
from ._compiled._program import can_compile
from ._layer import Array, Layer, Parameters, Shape

# A kernel is f(q), with q half the squared distance. A profile gives f, f′, f″ and f‴.
Profile: TypeAlias = Callable[[Array], tuple[Array, Array, Array, Array]]
# Wider rows get their distances from a product, which is quicker but less exact.
_EXACT_WIDTH = 128


def squared_exponential(q: Array) -> tuple[Array, Array, Array, Array]:
    """Return the profile of infinitely smooth functions."""
    f = np.exp(-np.minimum(q, 300))
    return f, -f, f, -f


def matern(q: Array) -> tuple[Array, Array, Array, Array]:
    """Return the profile of Matérn's kernel of order 5/2."""
    r = np.sqrt(10 * q)
    decay = np.exp(-np.minimum(r, 300))
    # f‴ has a pole at zero, where its factors vanish faster.
    third = -125 / 3 * decay * (r > 1e-8) / np.maximum(r, 1e-8)
    return (1 + r + r * r / 3) * decay, -5 / 3 * (1 + r) * decay, 25 / 3 * decay, third


PROFILES: dict[str, Profile] = {"rbf": squared_exponential, "matern52": matern}


def half_squares(x: Array, y: Array) -> Array:
    """Return half the squared distance between each two rows."""
    if x.shape[1] <= _EXACT_WIDTH:
        return cdist(x, y, "sqeuclidean") / 2
    sums = (x * x).sum(axis=1, keepdims=True) + (y * y).sum(axis=1)
    return np.maximum(sums / 2 - x @ y.T, 0)


def _along(v: Array, x: Array, y: Array) -> Array:
    """Return ⟨v, x − y⟩ as (rows of x, k, rows of y)."""
    return np.einsum("iad,id->ia", v, x)[..., None] - stacked_product(v, y.T)


class JetCovariance:
    """The kernel between two sets of rows, each with its value and k derivatives.

    Rows are (n, d) and their directions (n, k, d). `matrix` is (n, 1 + k, n′, 1 + k′).
    """

    def __init__(
        self, profile: Profile, x: Array, v: Array, y: Array, u: Array
    ) -> None:
        self.x, self.v, self.y = x, v, y
        self.f = f, f1, f2, _ = profile(half_squares(x, y))
        (n, _, d), count = v.shape, len(y)
        # With a direction of zero for the value, all entries have one formula.
        self.padded = np.hstack([np.zeros((n, 1, d)), v])
        other = self.padded if u is v else np.hstack([np.zeros((count, 1, d)), u])
        self.p = p = _along(self.padded, x, y)
        self.other = other.reshape(-1, d)
        flat = self.other.T
        self.mirrored = (x @ -flat).reshape(n, *other.shape[:2])
        self.mirrored += np.einsum("jbd,jd->jb", other, y)
        products = self.padded.reshape(-1, d) @ flat
        self.products = products.reshape(*p.shape, other.shape[1])
        self.matrix, slopes = np.empty(self.products.shape), f2[:, None] * p
        slopes[:, 0] = f1
        arrays = self.matrix, self.products, self.mirrored, -f1, slopes
        if can_compile(*arrays):
            jet_blocks("jet_blocks", *arrays)()
        else:
            np.multiply(slopes[..., None], self.mirrored[:, None], self.matrix)
            self.matrix -= f1[:, None, :, None] * self.products
        self.matrix[:, 0, :, 0], self.matrix[:, 1:, :, 0] = f, f1[:, None] * p[:, 1:]

    def _pulled(self, W: Array) -> tuple[Array, Array]:
        """Return the gradients of ⟨W, matrix⟩ for q and p, and multiply W by f′."""
        (_, f1, f2, f3), p = self.f, self.p
        edge, (pulled, dots) = W[..., 0].copy(), np.empty((2, *p.shape))
        arrays = W, self.products, self.mirrored, f1, pulled, dots
        if can_compile(*arrays):
            jet_blocks("jet_adjoint", *arrays)()
        else:
            np.einsum("iajb,ijb->iaj", W, self.mirrored, out=pulled)
            np.einsum("iajb,iajb->iaj", W, self.products, out=dots)
            W *= f1[:, None, :, None]
        of_f1 = 2 * np.einsum("iaj,iaj->ij", edge, p) - dots.sum(axis=1)
        of_q = edge[:, 0] * f1 + of_f1 * f2 + np.einsum("iaj,iaj->ij", pulled, p) * f3
        return of_q, 2 * (f1[:, None] * edge + f2[:, None] * pulled)

    def stretch_gradient(self, W: Array) -> Array:
        """Return the gradient of ⟨W, matrix⟩ for the log stretch of each axis.

        W is symmetric, and is overwritten. If the sets differ, only the sum with the
        result for the swapped sets is right.
        """
        (of_q, of_p), x, y, v = self._pulled(W), self.x, self.y, self.padded
        flat = v.reshape(-1, x.shape[1])
        found = of_q.sum(axis=1) @ x**2 + of_q.sum(axis=0) @ y**2
        apart = of_p.sum(axis=2, keepdims=True) * x[:, None] - of_p @ y
        mixed = W.reshape(len(flat), -1) @ self.other
        along = (flat * (apart.reshape(flat.shape) - mixed)).sum(axis=0)
        return found + 2 * (along - (x * (of_q @ y)).sum(axis=0))

    def adjoint(self, W: Array) -> tuple[Array, Array]:
        """Return the gradients of ⟨W, matrix⟩ for x and v, if both sets are the same.

        W is symmetric, and is overwritten.
        """
        (of_q, of_p), x, v = self._pulled(W), self.x, self.padded
        of_q += of_q.T
        sums, flat = of_p.sum(axis=2, keepdims=True), v.reshape(-1, x.shape[1])
        of_x = of_q.sum(axis=1, keepdims=True) * x - of_q @ x + (sums * v).sum(axis=1)
        of_x -= of_p.reshape(len(flat), len(x)).T @ flat
        mixed = (W.reshape(len(flat), len(flat)) @ flat).reshape(v.shape)
        return of_x, (sums * x[:, None] - of_p @ x - 2 * mixed)[:, 1:]

    def axis_derivatives(self, alpha: Array, dx: Array, dv: Array) -> Array:
        """Return how matrix·α changes as each axis moves alone, (d, n, 1 + k).

        Both sets are the same. α is (n, 1 + k), and x and v move by dx and dv.
        """
        (_, f1, f2, f3), x, v, a = self.f, self.x, self.v, alpha[:, 0]
        c, dc = (np.einsum("ja,jad->jd", alpha[:, 1:], some) for some in (v, dv))
        p = x @ c.T - (x * c).sum(axis=1)
        shares, bends = a * f1 - f2 * p, a * f2 - f3 * p
        slopes = shares.sum(axis=1, keepdims=True) * x - shares @ x - f1 @ c
        own = shares.sum(axis=1, keepdims=True) * dx - shares @ dx - f1 @ dc
        found = np.empty((x.shape[1], *alpha.shape))
        levels = shares @ (x * dx) - dx * (shares @ x) + f1 @ (c * dx + dc * x)
        found[..., 0] = (x * own - dx * (f1 @ c) + levels).T
        found[..., 1:] = (v * own[:, None] + dv * slopes[:, None]).transpose(2, 0, 1)
        for axis in range(x.shape[1] * bool(v.size)):
            apart, moved = (z[:, axis, None] - z[:, axis] for z in (x, dx))
            dq, dp = apart * moved, c[:, axis] * moved + dc[:, axis] * apart
            change = bends * dq - f2 * dp
            pull = change.sum(axis=1, keepdims=True) * x - change @ x - (f2 * dq) @ c
            found[axis, :, 1:] += np.einsum("iad,id->ia", v, pull)
        return found


@dataclass(frozen=True, eq=False)
class KernelExpansion(Layer):
    """The layer x ↦ offset + x·plane + Σⱼ aⱼ f(qⱼ) − f′(qⱼ)·⟨cⱼ, x − centreⱼ⟩.

    It is the mean of a Gaussian process that has seen values and derivatives. For m
    outputs `a` is (n, m), `c` is (n, d, m), and a `plane` is (d, m).
    """

    profile: Profile
    centres: Array
    a: Array
    c: Array
    offset: Array | float
    plane: Array | None = None
    _broadcasts = True

    def output_shape(self, input_shape: Shape) -> Shape:
        return self.a.shape[1:]

    @cached_property
    def _by_input(self) -> Array:
        return self.c.swapaxes(0, 1).reshape(self.c.shape[1], -1)

    @cached_property
    def _levels(self) -> Array:
        return np.einsum("jd,jdm->jm", self.centres, self.c)

    def _products(self, x: Array) -> Array:
        """Return ⟨cⱼ, x⟩, (rows, n, m)."""
        return (x @ self._by_input).reshape(len(x), *self.a.shape)

    def _mixed(self, shares: Array) -> Array:
        """Return Σⱼ sharesⱼ·cⱼ, (rows, m, d)."""
        flat = shares @ self.c.reshape(len(self.c), -1)
        return flat.reshape(len(shares), *self.c.shape[1:]).swapaxes(1, 2)

    def _towards(self, shares: Array, x: Array) -> Array:
        """Return Σⱼ sharesⱼ·(x − centreⱼ), for shares (rows, m, n)."""
        pulls = stacked_product(np.ascontiguousarray(shares), self.centres)
        return shares.sum(axis=2, keepdims=True) * x[:, None] - pulls

    def _jacobian(self, x: Array) -> Array:
        _, f1, f2, _ = self.profile(half_squares(x, self.centres))
        p = self._products(x) - self._levels
        shares = (self.a * f1[..., None] - f2[..., None] * p).swapaxes(1, 2)
        found = self._towards(shares, x) - self._mixed(f1)
        return found if self.plane is None else found + self.plane.T

    def value(self, theta: Parameters, x: Array) -> Array:
        f, f1, *_ = self.profile(half_squares(x, self.centres))
        slopes = (self._mixed(f1) @ x[..., None])[..., 0] - f1 @ self._levels
        found = f @ self.a - slopes + self.offset
        return found if self.plane is None else found + x @ self.plane

    def derivative(self, theta: Parameters, x: Array, v: Array) -> Array:
        return (self._jacobian(x) @ v[..., None])[..., 0]

    def adjoint(self, theta: Parameters, x: Array, e: Array) -> Array:
        return (e[..., None, :] @ self._jacobian(x))[..., 0, :]

    def second_adjoint(self, theta: Parameters, x: Array, v: Array, w: Array) -> Array:
        _, f1, f2, f3 = self.profile(half_squares(x, self.centres))
        along, a = _along(v[:, None], x, self.centres)[:, 0], w @ self.a.T
        p = ((self._products(x) - self._levels) @ w[..., None])[..., 0]
        shares = (a * f2 - f3 * p) * along
        shares -= f2 * (self._products(v) @ w[..., None])[..., 0]
        bend = self._towards(shares[:, None], x) - w[:, None] @ self._mixed(f2 * along)
        return bend[:, 0] + (a * f1 - f2 * p).sum(axis=1, keepdims=True) * v

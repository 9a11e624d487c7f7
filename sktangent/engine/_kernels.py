"""Radial kernels between values and derivatives, and the layer that sums them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np
from scipy.spatial.distance import cdist

from ._affine import stacked_product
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


PROFILES: dict[str, Profile] = {"smooth": squared_exponential, "rough": matern}


def half_squares(x: Array, y: Array) -> Array:
    """Return half the squared distance between each two rows."""
    if x.shape[1] <= _EXACT_WIDTH:
        return cdist(x, y, "sqeuclidean") / 2
    sums = (x * x).sum(axis=1, keepdims=True) + (y * y).sum(axis=1)
    return np.maximum(sums / 2 - x @ y.T, 0)


def _along(v: Array, x: Array, y: Array) -> Array:
    """Return ⟨v, x − y⟩ as (rows of x, k, rows of y)."""
    return (v * x[:, None]).sum(axis=2, keepdims=True) - v @ y.T


class JetCovariance:
    """The kernel between two sets of rows, each with its value and k derivatives.

    Rows are (n, d) and their directions (n, k, d). `matrix` is (n, 1 + k, n′, 1 + k′).
    """

    def __init__(
        self, profile: Profile, x: Array, v: Array, y: Array, u: Array
    ) -> None:
        self.x, self.v = x, v
        self.f = f, f1, f2, _ = profile(half_squares(x, y))
        self.p = p = _along(v, x, y)
        self.mirrored = mirrored = np.ascontiguousarray(
            _along(u, y, x).transpose(2, 0, 1)
        )
        (n, k, d), (count, width, _) = v.shape, u.shape
        self.products = (v.reshape(-1, d) @ u.reshape(-1, d).T).reshape(
            n, k, count, width
        )
        self.matrix = matrix = np.empty((n, 1 + k, count, 1 + width))
        matrix[:, 0, :, 0] = f
        matrix[:, 1:, :, 0] = f1[:, None] * p
        matrix[:, 0, :, 1:] = f1[:, :, None] * mirrored
        inner = (f2[:, None] * p)[..., None] * mirrored[:, None]
        inner -= f1[:, None, :, None] * self.products
        matrix[:, 1:, :, 1:] = inner

    def adjoint(self, W: Array) -> tuple[Array, Array]:
        """Return the gradients of ⟨W, matrix⟩ for x and v, if both sets are the same.

        W is symmetric.
        """
        (_, f1, f2, f3), x, v, p = self.f, self.x, self.v, self.p
        edge, inner = W[:, 1:, :, 0], np.ascontiguousarray(W[:, 1:, :, 1:])
        pulled = np.einsum("iajb,ijb->iaj", inner, self.mirrored)
        of_f1 = 2 * (edge * p).sum(axis=1) - np.einsum(
            "iajb,iajb->ij", inner, self.products
        )
        of_q = W[:, 0, :, 0] * f1 + of_f1 * f2 + (pulled * p).sum(axis=1) * f3
        of_q += of_q.T
        of_p = 2 * (f1[:, None] * edge + f2[:, None] * pulled)
        sums, flat = of_p.sum(axis=2, keepdims=True), v.reshape(-1, x.shape[1])
        of_x = of_q.sum(axis=1, keepdims=True) * x - of_q @ x + (sums * v).sum(axis=1)
        of_x -= of_p.reshape(len(flat), len(x)).T @ flat
        inner *= f1[:, None, :, None]
        mixed = (inner.reshape(len(flat), len(flat)) @ flat).reshape(v.shape)
        return of_x, sums * x[:, None] - of_p @ x - 2 * mixed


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

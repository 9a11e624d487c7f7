"""Cholesky's factor L of a matrix, and solves with it. L is in Fortran's order."""

from __future__ import annotations

import numpy as np
from scipy.linalg import LinAlgError, blas, lapack

from ._compiled import _program
from ._compiled._calls import substitute
from ._layer import Array


def _is_compiled() -> bool:
    # Without wide vectors, LAPACK is the quicker.
    return _program.in_use not in ("numpy", "baseline")


def cholesky(matrix: Array, shift: float = 0.0) -> Array:
    """Return L for a symmetric matrix plus shift·I, or raise a LinAlgError."""
    if _is_compiled():
        lower = np.zeros(matrix.shape, order="F")
        substitute(lower.T, matrix, None, shift)()
        failed = not np.isfinite(lower.diagonal()).all()
    else:
        lower = matrix.T.copy(order="F")
        np.einsum("ii->i", lower)[:] += shift
        lower, failed = lapack.dpotrf(lower, lower=True, overwrite_a=True)
    if failed:
        raise LinAlgError("The matrix is not positive definite.")
    return lower


def triangular_inverse(lower: Array) -> Array:
    """Return L⁻¹, in C's order."""
    if not _is_compiled():
        return np.ascontiguousarray(lapack.dtrtri(lower, lower=True)[0])
    inverse = np.zeros(lower.shape)
    substitute(inverse, None, lower.T)()
    return inverse


def forward_solve(lower: Array, columns: Array) -> Array:
    """Return L⁻¹ times a matrix."""
    # The kernel first copies L, which a few columns do not repay.
    if not _is_compiled() or columns.shape[1] < 8:
        return blas.dtrsm(1.0, lower, columns, lower=True)
    found = np.empty(columns.shape)
    substitute(found, columns, lower.T)()
    return found


def solve(lower: Array, right: Array) -> Array:
    """Return (L·Lᵀ)⁻¹ times a vector or a matrix."""
    if right.size != len(right):
        return lapack.dpotrs(lower, right, lower=True)[0]
    half = blas.dtrsv(lower, right.ravel(), lower=True)
    return blas.dtrsv(lower, half, lower=True, trans=1).reshape(right.shape)

"""Compare given partial derivatives with what the values imply."""

from __future__ import annotations

import dataclasses
import itertools
from typing import Any, NamedTuple

import numpy as np
from sklearn.neighbors import NearestNeighbors

from ._metrics import check_has_targets
from ._tables import as_floats, as_table, column_names, is_frame, take_rows
from ._tangents import Tangents
from .engine._layer import Array

_MAX_ROWS = 4000
_NEIGHBOURS = 6
# A column is suspect if its factor is this many standard errors outside the band.
_STANDARD_ERRORS = 4.0
# The trapezoid rule is itself off by this much on coarsely sampled functions.
_BAND = (0.7, 1.4)


class Suspect(NamedTuple):
    """A column of partial derivatives that the values contradict.

    Attributes
    ----------
    feature : str or int
        The feature's name, or its position.
    output : str or int
        The output's name, or its position.
    factor : float
        What the column seems to need multiplying by; −1 is a wrong sign.
    swapped_with : str, int or None
        The feature that it seems to have changed places with. `factor` is then NaN.
    """

    feature: str | int
    output: str | int
    factor: float
    swapped_with: str | int | None


@dataclasses.dataclass(frozen=True)
class DerivativeReport:
    """What :func:`check_derivatives` found. Print it for a summary.

    Attributes
    ----------
    suspects : list of Suspect
        The columns that the values contradict.
    factors : ndarray of shape (n_outputs, n_features)
        The factor on each column that best explains the values; 1 is agreement.
    standard_errors : ndarray of shape (n_outputs, n_features)
        Their standard errors. Where one is large, the values say little.
    """

    suspects: list[Suspect]
    factors: Array
    standard_errors: Array

    def __str__(self) -> str:
        lines = []
        for feature, output, factor, partner in self.suspects:
            if partner is not None:
                finding = f"seem swapped with those for {partner!r}"
            else:
                finding = f"need a factor of about {factor:.3g}"
                finding += " (a wrong sign?)" if factor < 0 else " (a wrong unit?)"
            lines.append(
                f"The derivatives of output {output!r} for feature {feature!r} "
                f"{finding}."
            )
        lines = lines or ["The values contradict no column of derivatives."]
        n_vague = np.count_nonzero(~(self.standard_errors < 0.25))
        if n_vague and not self.suspects:
            lines.append(
                f"They say little about {n_vague} of the {self.factors.size} columns: "
                "see standard_errors."
            )
        return "\n".join(lines)


def check_derivatives(X: Any, y: Any, tangents: Tangents) -> DerivativeReport:
    """Look for wrong signs, wrong units and swapped columns in a Jacobian.

    Between neighbouring rows a and b, the trapezoid rule gives
    y_b − y_a ≈ Σⱼ cⱼ · ½(∂ⱼy_a + ∂ⱼy_b) · (x_bj − x_aj), with every cⱼ = 1 if the
    derivatives are right. The cⱼ are estimated by least squares. No network is trained.

    Parameters
    ----------
    X : array-like of shape (n, d)
        The rows. There must be several times as many as features.
    y : array-like of shape (n,) or (n, m)
        The values.
    tangents : Tangents
        From :meth:`Tangents.from_jacobian`.

    Returns
    -------
    DerivativeReport

    Examples
    --------
    >>> import numpy as np
    >>> from sktangent import Tangents, check_derivatives
    >>> X = np.random.default_rng(0).uniform(size=(50, 2))
    >>> y, dy_dX = X[:, 0] * X[:, 1], X[:, ::-1] * [1, -1]
    >>> print(check_derivatives(X, y, Tangents.from_jacobian(X, y, dy_dX)))
    The derivatives of output 0 for feature 1 need a factor of about -1 (a wrong sign?).
    """
    check_has_targets(tangents)._check_made_for(X, y)
    if tangents.directions is not None:
        raise ValueError(
            "tangents has directions of its own, and the check is column by column. "
            "Build it with Tangents.from_jacobian."
        )
    n, _, d = tangents.shape
    features: Any = column_names(X) or range(d)
    names = column_names(y) if is_frame(y) else [getattr(y, "name", None) or 0]
    rows = np.sort(np.random.default_rng(0).permutation(n)[:_MAX_ROWS])
    x = as_floats(take_rows(as_table(X), rows), "X").astype(float)
    values = as_floats(y, "y")[rows].reshape(len(rows), -1).astype(float)
    part = tangents[rows]
    assert part.targets is not None
    partials = part.targets.astype(float)
    if part.weights is not None:
        partials[part.weights == 0] = np.nan
    outputs: Any = (
        names if names and len(names) == values.shape[1] else range(values.shape[1])
    )
    if partials.shape[2] != values.shape[1] or len(np.unique(x, axis=0)) < d + 5:
        raise ValueError(
            f"The check needs real-valued y, and at least {d + 5} distinct rows for "
            f"{d} features; X has {n} rows."
        )

    suspects, estimates = [], []
    for i, output in enumerate(outputs):
        segments = _Segments(x, values[:, i], partials[:, :, i])
        fit = segments.fit(np.arange(d))
        estimates.append(fit)
        order = segments.unswapped(fit)
        final = segments.fit(order)
        for j in range(d):
            if order[j] != j:
                suspects.append(
                    Suspect(features[j], output, np.nan, features[order[j]])
                )
            elif final.is_suspect[j]:
                suspects.append(
                    Suspect(features[j], output, float(final.factors[j]), None)
                )
    factors = np.array([fit.factors for fit in estimates])
    return DerivativeReport(
        suspects, factors, np.array([fit.errors for fit in estimates])
    )


class _Fit(NamedTuple):
    factors: Array
    errors: Array
    misfit: float

    @property
    def is_suspect(self) -> Array:
        low, high = _BAND
        distance = np.maximum(low - self.factors, self.factors - high)
        return distance > _STANDARD_ERRORS * self.errors


class _Segments:
    """The segments between neighbouring rows, and the trapezoid rule along them."""

    def __init__(self, x: Array, y: Array, partials: Array) -> None:
        spread = np.ptp(x, axis=0)
        unit = x / np.where(spread > 0, spread, 1)
        # Rows that have derivatives are each other's neighbours.
        has = np.flatnonzero(np.isfinite(partials).any(axis=1))
        has = has if len(has) > _NEIGHBOURS else np.arange(len(x))
        search = NearestNeighbors(n_neighbors=min(_NEIGHBOURS, len(has) - 1))
        near = search.fit(unit[has] - unit.mean(axis=0)).kneighbors(
            return_distance=False
        )
        ends = np.stack([np.repeat(has, near.shape[1]), has[near.ravel()]])
        self.a, self.b = np.unique(np.sort(ends, axis=0), axis=1)
        self.dx, self.dy = x[self.b] - x[self.a], y[self.b] - y[self.a]
        self.slopes = (partials[self.a] + partials[self.b]) / 2
        self.n_rows = len(has)

    def fit(self, order: Array) -> _Fit:
        """Estimate the factors, with column order[j] of the partials taken for j."""
        terms = self.slopes[:, order] * self.dx
        unknown = np.isnan(terms)
        # An unknown partial stands in as one constant slope.
        design = np.hstack(
            [np.nan_to_num(terms), (unknown * self.dx)[:, unknown.any(axis=0)]]
        )
        sizes = np.linalg.norm(design, axis=0)
        sizes[sizes == 0] = np.inf
        design /= sizes
        inverse = np.linalg.pinv(design.T @ design, 1e-12, hermitian=True)
        coefficients = inverse @ (design.T @ self.dy)
        residual = self.dy - design @ coefficients
        # Segments that share a row share its error, so errors are summed by row.
        influence = (design * residual[:, None]) @ inverse
        by_row = np.zeros((self.b.max() + 1, design.shape[1]))
        for end in (self.a, self.b):
            np.add.at(by_row, end, influence)
        freedom = self.n_rows / max(self.n_rows - design.shape[1] - 2, 0.5)
        errors = np.sqrt(freedom * (by_row**2).sum(axis=0)) + 1e-9 * np.linalg.norm(
            self.dy
        )
        # A column that the others can imitate, or that is zero, has no factor.
        is_lost = np.abs(np.einsum("ij,ji->i", inverse, design.T @ design) - 1) > 1e-3
        factors = np.where(is_lost, np.nan, coefficients / sizes)[: len(order)]
        errors = np.where(is_lost, np.inf, errors / sizes)[: len(order)]
        return _Fit(factors, errors, float(residual @ residual))

    def _misfit(self, order: Array, fit: _Fit, fixed: list[int]) -> float:
        """Return the squared error if some factors are one and the rest as fitted."""
        factors = np.nan_to_num(fit.factors, nan=1)
        factors[fixed] = 1
        terms = np.nan_to_num(self.slopes[:, order] * self.dx)
        return float(((self.dy - terms @ factors) ** 2).sum())

    def unswapped(self, fit: _Fit) -> Array:
        """Return the order of the columns, with each evident swap undone."""
        order = np.arange(len(fit.factors))
        while fit.is_suspect.any():
            candidates = []
            suspects = np.flatnonzero(fit.is_suspect).tolist()
            for j, k in itertools.product(suspects, range(len(order))):
                if j != k and order[j] == j and order[k] == k:
                    trial = order.copy()
                    trial[[j, k]] = k, j
                    candidates.append((self._misfit(trial, fit, [j, k]), j, k, trial))
            if not candidates:
                break
            _, j, k, trial = min(candidates, key=lambda candidate: candidate[0])
            swapped = self.fit(trial)
            # Two free factors must explain the values worse than the swap with none.
            near_one = (
                np.abs(swapped.factors[[j, k]] - 1) <= 0.3 + 2 * swapped.errors[[j, k]]
            )
            if not (near_one.all() and swapped.misfit <= 1.02 * fit.misfit):
                break
            order, fit = trial, swapped
        return order

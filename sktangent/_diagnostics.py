"""Compare given partial derivatives with what the values imply."""

from __future__ import annotations

import dataclasses
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.neighbors import NearestNeighbors

from ._metrics import check_has_targets
from ._tangents import Tangents
from ._utils._matching import check_row_order
from ._utils._tables import as_floats, as_table, column_names, is_frame, take_rows
from .engine._layer import Array

_MAX_ROWS = 4000
_NEIGHBOURS = 6
_SWAP_CANDIDATES = 8
# A column is suspect if its factor is this many standard errors outside the band.
_STANDARD_ERRORS = 4.0
# The trapezoid rule is itself off by this much on coarsely sampled functions.
_BAND = (0.7, 1.4)
# A correction that explains less than this share of the changes in y is passed over.
_LEAST_SHARE = 0.02


class Suspect(NamedTuple):
    """A column of partial derivatives that the values contradict."""

    feature: str | int
    output: str | int
    factor: float
    swapped_with: str | int | None


@dataclasses.dataclass(frozen=True)
class DerivativeReport:
    """What :func:`check_derivatives` found. Print it for a summary."""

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
    report
        Print it for a summary. ``report.suspects`` lists the doubtful columns, each
        with its ``feature``, ``output``, ``factor`` (what it seems to need multiplying
        by) and ``swapped_with`` (a feature or None). ``report.factors`` and
        ``report.standard_errors`` hold every cⱼ, with shape (n_outputs, n_features).

    Examples
    --------
    >>> import numpy as np
    >>> from sktangent import Tangents, check_derivatives
    >>> X = np.random.default_rng(0).uniform(size=(50, 2))
    >>> y, dy_dX = X[:, 0] * X[:, 1], X[:, ::-1] * [1, -1]
    >>> print(check_derivatives(X, y, Tangents.from_jacobian(X, y, dy_dX)))
    The derivatives of output 0 for feature 1 need a factor of about -1 (a wrong sign?).
    """
    check_row_order(X=X, y=y)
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
    if sparse.issparse(X):
        x = as_floats(take_rows(as_table(X), rows), "X").astype(float)
    else:  # All rows are read, so that an error names the user's row.
        x = as_floats(X, "X")[rows].astype(float)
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
        segments = _most_telling(x, values[:, i], partials[:, :, i])
        fit = segments.fit(np.arange(d))
        estimates.append(fit)
        order = segments.unswapped(fit)
        final, curved = segments.fit(order), segments.fit(order, is_geometric=True)
        is_suspect = final.is_suspect & ~(np.abs(curved.factors - 1) < 0.3)
        is_suspect &= ~((curved.factors - 1) * (final.factors - 1) < 0)
        for j in range(d):
            if order[j] != j:
                suspects.append(
                    Suspect(features[j], output, np.nan, features[order[j]])
                )
            elif is_suspect[j]:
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
    shares: Array

    @property
    def is_suspect(self) -> Array:
        low, high = _BAND
        distance = np.maximum(low - self.factors, self.factors - high)
        matters = np.abs(self.factors - 1) * self.shares > _LEAST_SHARE
        return matters & (distance > _STANDARD_ERRORS * self.errors)


def _most_telling(x: Array, y: Array, partials: Array) -> _Segments:
    """Return the segments, short or long, that give the least standard errors."""
    spread = np.ptp(x, axis=0)
    unit = (x - x.mean(axis=0)) / np.where(spread > 0, spread, 1)
    # Rows that have derivatives are each other's neighbours.
    has = np.flatnonzero(np.isfinite(partials).any(axis=1))
    has = has if len(has) > _NEIGHBOURS else np.arange(len(x))
    # Between near rows the noise of Monte Carlo values drowns their difference.
    strides = [s for s in (1, 8, 64) if s == 1 or 4 * s * _NEIGHBOURS < len(has)]
    count = min(strides[-1] * _NEIGHBOURS, len(has) - 1)
    _, near = NearestNeighbors(n_neighbors=count).fit(unit[has]).kneighbors()
    choices = []
    for stride in strides:
        some = has[near[:, stride - 1 :: stride][:, :_NEIGHBOURS]]
        ends = np.stack([np.repeat(has, some.shape[1]), some.ravel()])
        choices.append(_Segments(x, y, partials, np.unique(np.sort(ends, 0), axis=1)))
    # Longer segments bend more, so they have to be clearly better.
    order = np.arange(x.shape[1])
    errors = [2**i * np.median(c.fit(order).errors) for i, c in enumerate(choices)]
    return choices[np.argmin(errors)]


class _Segments:
    """Segments between rows, and the trapezoid rule along them."""

    def __init__(self, x: Array, y: Array, partials: Array, ends: Array) -> None:
        self.a, self.b = a, b = ends
        self.n_rows = len(np.unique(ends))
        self.slopes = (partials[a] + partials[b]) / 2
        # Where a slope falls like a power of x, the geometric mean errs the other way.
        product = partials[a] * partials[b]
        self.geometric = np.where(
            product > 0, np.sign(self.slopes) * np.sqrt(np.abs(product)), self.slopes
        )
        # The rule fails where the slopes at the two ends differ, so those count less.
        bends = np.nan_to_num((partials[a] - partials[b]) * (x[b] - x[a]))
        bends = np.linalg.norm(bends, axis=1)
        weights = 1 / np.hypot(1, bends / (np.median(bends) or np.inf))
        self.dx, self.dy = (x[b] - x[a]) * weights[:, None], (y[b] - y[a]) * weights

    def fit(self, order: Array, is_geometric: bool = False) -> _Fit:
        """Estimate the factors, with column order[j] of the partials taken for j."""
        terms = (self.geometric if is_geometric else self.slopes)[:, order] * self.dx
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
        size = np.linalg.norm(self.dy)
        errors = np.sqrt(freedom * (by_row**2).sum(axis=0)) + 1e-9 * size
        # A column that the others can imitate, or that is zero, has no factor.
        is_lost = np.abs(np.einsum("ij,ji->i", inverse, design.T @ design) - 1) > 1e-3
        factors = np.where(is_lost, np.nan, coefficients / sizes)[: len(order)]
        errors = np.where(is_lost, np.inf, errors / sizes)[: len(order)]
        shares = np.linalg.norm(np.nan_to_num(terms), axis=0) / (size or 1e-300)
        return _Fit(factors, errors, float(residual @ residual), shares)

    def _likeliest_swap(self, order: Array, fit: _Fit) -> list[int]:
        """Return the two doubtful columns whose swap leaves the least error."""
        slopes = np.nan_to_num(self.slopes[:, order])
        terms = slopes * self.dx * np.nan_to_num(fit.factors, nan=1)
        residual = self.dy - terms.sum(axis=1)
        free = order == np.arange(len(order))
        doubt = np.nan_to_num(np.abs(fit.factors - 1) / fit.errors) * free
        misfits: dict[tuple[int, Any], float] = {}
        for j in np.argsort(-doubt)[: min(free.sum(), _SWAP_CANDIDATES)].tolist():
            left = (residual + terms[:, j])[:, None] + terms
            left -= slopes * self.dx[:, [j]] + slopes[:, [j]] * self.dx
            squares = (left**2).sum(axis=0)
            misfits |= {(j, k): squares[k] for k in np.flatnonzero(free) if k != j}
        return list(min(misfits, key=misfits.__getitem__, default=()))

    def unswapped(self, fit: _Fit) -> Array:
        """Return the order of the columns, with each evident swap undone."""
        order = np.arange(len(fit.factors))
        while pair := self._likeliest_swap(order, fit):
            trial = order.copy()
            trial[pair] = pair[::-1]
            swapped = self.fit(trial)
            gaps = np.abs(swapped.factors[pair] - 1) - 2 * swapped.errors[pair]
            # With no suspect, only a much better fit is evidence.
            share = 1.02 if fit.is_suspect[pair].any() else 0.4
            if not ((gaps <= 0.3).all() and swapped.misfit < share * fit.misfit):
                break
            order, fit = trial, swapped
        return order

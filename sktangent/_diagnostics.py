"""Compare given partial derivatives with what the values imply."""

from __future__ import annotations

import dataclasses
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from ._inference._screening._columns import SPARE_ROWS, column_factors, tested_rows
from ._metrics import check_has_targets
from ._tangents import Tangents
from ._utils._matching import check_row_order
from ._utils._tables import as_floats, as_table, column_names, is_frame, take_rows
from .engine._layer import Array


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
            elif np.isinf(factor):
                finding = "are all zero, though the values change along it"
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
    derivatives are right. The cⱼ are estimated by least squares. A small network then
    checks each suspect. `fit` warns of the same columns.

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
        by; infinite if it is all zero) and ``swapped_with`` (a feature or None).
        ``report.factors`` and ``report.standard_errors`` hold every cⱼ, with shape
        (n_outputs, n_features).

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
    rows = tested_rows(n)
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
    least = d + SPARE_ROWS
    if partials.shape[2] != values.shape[1] or len(np.unique(x, axis=0)) < least:
        raise ValueError(
            f"The check needs real-valued y, and at least {least} distinct rows for "
            f"{d} features; X has {n} rows."
        )

    suspects, estimates = [], []
    for i, output in enumerate(outputs):
        *estimate, factors, order = column_factors(x, values[:, i], partials[:, :, i])
        estimates.append(estimate)
        for j, (factor, k) in enumerate(zip(factors.tolist(), order, strict=True)):
            if k != j:
                suspects.append(Suspect(features[j], output, np.nan, features[k]))
            elif not np.isnan(factor):
                suspects.append(Suspect(features[j], output, factor, None))
    return DerivativeReport(suspects, *np.swapaxes(estimates, 0, 1))

"""The picture of predictions against the truth."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from .._estimator._fitted import answering, output_labels_of
from .._metrics import check_has_targets, pair_lengths, predicted_targets
from .._pipeline import TangentPipeline
from .._surrogate import TangentSurrogate
from .._tangents import Tangents
from .._utils._matching import column_order, output_labels, plain_labels_of, position_of
from .._utils._tables import as_floats
from ..engine._layer import Array
from ._display import Display

if TYPE_CHECKING:
    from typing_extensions import Self


class ParityDisplay(Display):
    """Predicted against true values, beside predicted against true derivatives.

    Parameters
    ----------
    y_true, y_pred : ndarray of shape (n,)
        The values.
    derivatives_true, derivatives_pred : ndarray of shape (n, k)
        The derivatives, each times the range of X along its direction, so that all
        are in y's unit.
    y_std, derivatives_std : ndarray of the same shapes, optional
        The deviations of the predictions. Bars show the 95% intervals.

    Attributes
    ----------
    ax_ : ndarray of two matplotlib Axes
        The axes.
    figure_ : matplotlib Figure
        The figure.
    """

    y_std: Array | None = None
    derivatives_std: Array | None = None

    def __init__(
        self,
        y_true: Array,
        y_pred: Array,
        derivatives_true: Array,
        derivatives_pred: Array,
        y_std: Array | None = None,
        derivatives_std: Array | None = None,
    ) -> None:
        self.y_std, self.derivatives_std = y_std, derivatives_std
        self.y_true, self.y_pred = y_true, y_pred
        self.derivatives_true, self.derivatives_pred = (
            derivatives_true,
            derivatives_pred,
        )

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: ArrayLike,
        y: ArrayLike,
        tangents: Tangents,
        *,
        output: int | str = 0,
        ax: Any = None,
    ) -> Self:
        """Draw a fitted regressor's predictions on some rows, with any error bars.

        Parameters
        ----------
        estimator : estimator
            A fitted regressor or :class:`TangentPipeline`.
        X, y : array-like
            The rows and their true values.
        tangents : Tangents
            Their true derivatives.
        output : int or str, default=0
            The column of y to show, by label or position.
        ax : matplotlib Axes, or two, optional
            Where to draw.

        Returns
        -------
        ParityDisplay
        """
        check_has_targets(tangents)._check_made_for(X, y)
        assert tangents.targets is not None
        n, _, m = tangents.targets.shape
        known = output_labels_of(estimator)
        output = position_of(output, output_labels(y) or known, m, "output")
        # The model's outputs may be in another order than y's columns.
        order = (
            column_order(plain_labels_of(y), known, "y", "the model has")
            if m > 1
            else None
        )
        own = output if order is None else order.index(output)
        lengths = pair_lengths(tangents)
        is_shown = (lengths > 0) & (
            True if tangents.weights is None else tangents.weights > 0
        )
        lengths = np.where(is_shown, lengths, np.nan)
        bars = _deviations(estimator, X, tangents)
        if bars:
            bars = [bars[0][:, own], bars[1][:, :, own] / lengths]
        return cls(
            as_floats(y, "y", allow_nan=True).reshape(n, -1)[:, output],
            estimator.predict(X).reshape(n, -1)[:, own],
            tangents.targets[:, :, output] / lengths,
            predicted_targets(estimator, X, tangents)[:, :, output] / lengths,
            *bars,
        ).plot(ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw both panels.

        Parameters
        ----------
        ax : matplotlib Axes, or two, optional
            Where to draw.

        Returns
        -------
        self
        """
        panels = [
            ("Values", self.y_true, self.y_pred),
            ("Derivatives × range of X", self.derivatives_true, self.derivatives_pred),
        ]
        for axes, (title, true, found), std in zip(
            self._axes(ax, 2, (8, 4)),
            panels,
            (self.y_std, self.derivatives_std),
            strict=True,
        ):
            if std is not None:
                reach = 1.96 * std.ravel()
                axes.errorbar(
                    true.ravel(),
                    found.ravel(),
                    reach,
                    fmt="none",
                    linewidth=0.5,
                    alpha=0.5,
                )
            axes.scatter(true.ravel(), found.ravel(), s=6, alpha=0.5, linewidths=0)
            middle = np.nanmean(true)
            axes.axline((middle, middle), slope=1, color="black", linewidth=0.6)
            axes.set(title=title, xlabel="True", ylabel="Predicted")
            axes.locator_params(nbins=5)
        return self


def _deviations(estimator: Any, X: Any, tangents: Tangents) -> list[Array]:
    """Return a surrogate's error bars, (n, m) and (n, k, m); of other models, none."""
    model = last = answering(estimator)
    while isinstance(last, TangentPipeline):
        last = answering(last[-1])
    if not isinstance(last, TangentSurrogate):
        return []
    (n, k, _), v = tangents.shape, tangents.directions
    _, of_values = model.predict(X, return_std=True)
    if v is None:
        of_pairs = np.moveaxis(model.predict_jacobian(X, return_std=True)[1], -1, 1)
    else:
        of_pairs = model.predict_derivative(X, v, return_std=True)[1]
    return [of_values.reshape(n, -1), of_pairs.reshape(n, k, -1)]

"""The picture of predictions against the truth."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from .._estimator._fitted import answering, output_labels_of
from .._metrics import check_has_targets, pair_lengths, predicted_targets
from .._surrogate import TangentSurrogate
from .._tangents import Tangents
from .._utils._matching import (
    check_row_order,
    column_order,
    output_labels,
    plain_labels_of,
    position_of,
)
from .._utils._tables import as_floats
from .._utils._wrappers import steps_of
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
    derivatives_true, derivatives_pred : ndarray of shape (n, k), optional
        The derivatives, each times the range of X along its direction, so that all
        are in y's unit. Without them there is one panel.
    y_std, derivatives_std : ndarray of the same shapes, optional
        The deviations of the predictions. Bars show the 95% intervals.

    Attributes
    ----------
    ax_ : matplotlib Axes, or an ndarray of two
        The axes: two if there are derivatives.
    figure_ : matplotlib Figure
        The figure.
    """

    y_std: Array | None = None
    derivatives_std: Array | None = None

    def __init__(
        self,
        y_true: Array,
        y_pred: Array,
        derivatives_true: Array | None = None,
        derivatives_pred: Array | None = None,
        y_std: Array | None = None,
        derivatives_std: Array | None = None,
    ) -> None:
        self.y_std, self.derivatives_std = y_std, derivatives_std
        self.y_true, self.y_pred = y_true, y_pred
        self.derivatives_true = derivatives_true
        self.derivatives_pred = derivatives_pred

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: ArrayLike,
        y: ArrayLike,
        tangents: Tangents | None = None,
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
        tangents : Tangents, optional
            Their true derivatives.
        output : int or str, default=0
            The column of y to show, by label or position.
        ax : matplotlib Axes, or two, optional
            Where to draw.

        Returns
        -------
        ParityDisplay
        """
        if tangents is not None:
            check_has_targets(tangents)._check_made_for(X, y)
        check_row_order(X=X, y=y)
        found, has_bars = estimator.predict(X), _surrogate_in(estimator) is not None
        true, output, own = _column(estimator, y, found, output)
        model, n = answering(estimator), len(true)
        std = (
            model.predict(X, return_std=True)[1].reshape(n, -1)[:, own]
            if has_bars
            else None
        )
        found = np.reshape(found, (n, -1))[:, own]
        if tangents is None:
            return cls(true, found, y_std=std).plot(ax)
        assert tangents.targets is not None
        lengths, weights = pair_lengths(tangents), tangents.weights
        is_shown = (lengths > 0) & (weights is None or weights > 0)
        lengths = np.where(is_shown, lengths, np.nan)
        return cls(
            true,
            found,
            tangents.targets[:, :, output] / lengths,
            predicted_targets(estimator, X, tangents)[:, :, output] / lengths,
            std,
            _deviations(model, X, tangents)[:, :, own] / lengths if has_bars else None,
        ).plot(ax)

    @classmethod
    def from_held_out(
        cls, model: Any, y: ArrayLike, *, output: int | str = 0, ax: Any = None
    ) -> Self:
        """Draw a surrogate's training rows as fits without them predicted them.

        The bars include the noise, since `y` does.

        Parameters
        ----------
        model : estimator
            A fitted :class:`TangentSurrogate`, alone, in a pipeline or in a search.
        y : array-like
            The values that it was fitted on.
        output : int or str, default=0
            The column of y to show, by label or position.
        ax : matplotlib Axes, optional
            Where to draw.

        Returns
        -------
        ParityDisplay
        """
        if (surrogate := _surrogate_in(model)) is None:
            raise ValueError(
                f"model is a {type(model).__name__}, which holds out no rows. Pass a "
                "TangentSurrogate, or use from_estimator with test rows."
            )
        found = surrogate.held_out_prediction_
        true, _, own = _column(model, y, found, output)
        found, std = (
            a.reshape(len(true), -1)[:, own] for a in (found, surrogate.held_out_std_)
        )
        if not (rows := ~np.isnan(found + true)).any():
            raise ValueError(
                "model has held out no row with a value of this output. Fit it again, "
                "on more runs."
            )
        std = np.hypot(std, surrogate.noise_[own])
        return cls(true[rows], found[rows], y_std=std[rows]).plot(ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw the panels.

        Parameters
        ----------
        ax : matplotlib Axes, or two, optional
            Where to draw.

        Returns
        -------
        self
        """
        panels: list[Any] = [("Values", self.y_true, self.y_pred, self.y_std)]
        if self.derivatives_true is not None:
            pairs = self.derivatives_true, self.derivatives_pred, self.derivatives_std
            panels.append(("Derivatives × range of X", *pairs))
        all_axes = np.ravel(self._axes(ax, len(panels), (4 * len(panels), 4)))
        for axes, (title, true, found, std) in zip(all_axes, panels, strict=True):
            true, found = np.ravel(true), np.ravel(found)
            if std is not None:
                reach = 1.96 * np.ravel(std)
                axes.errorbar(true, found, reach, fmt="none", linewidth=0.5, alpha=0.5)
            size, alpha = (6, 0.5) if len(true) > 100 else (16, 0.8)
            axes.scatter(true, found, s=size, alpha=alpha, linewidths=0)
            middle = np.nanmean(true)
            axes.axline((middle, middle), slope=1, color="black", linewidth=0.6)
            axes.set(title=title, xlabel="True", ylabel="Predicted")
            axes.locator_params(nbins=5)
        return self


def _column(model: Any, y: Any, found: Any, output: Any) -> tuple[Array, int, int]:
    """Return an output's true values, and its position in y and in a prediction."""
    values, known = as_floats(y, "y", allow_nan=True), output_labels_of(model)
    if len(values) != len(found) or values.size != np.size(found):
        raise ValueError(
            f"y has shape {values.shape}, and the predictions {np.shape(found)}. Give "
            "the values of those rows, with a column for each output."
        )
    values = values.reshape(len(values), -1)
    output = position_of(output, output_labels(y) or known, values.shape[1], "output")
    # The model's outputs may be in another order than y's columns.
    labels = plain_labels_of(y) if values.shape[1] > 1 else None
    order = column_order(labels, known, "y", "the model has")
    return values[:, output], output, output if order is None else order.index(output)


def _surrogate_in(estimator: Any) -> TangentSurrogate | None:
    last = steps_of(answering(estimator))[-1]
    return last if isinstance(last, TangentSurrogate) else None


def _deviations(model: Any, X: Any, tangents: Tangents) -> Array:
    """Return a surrogate's error bars along the tangents, (n, k, m)."""
    (n, k, _), v = tangents.shape, tangents.directions
    if v is None:
        found = np.moveaxis(model.predict_jacobian(X, return_std=True)[1], -1, 1)
    else:
        found = model.predict_derivative(X, v, return_std=True)[1]
    return found.reshape(n, k, -1)

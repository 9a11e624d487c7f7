"""The picture of a training run."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from .._utils._wrappers import steps_of
from ._display import Display

if TYPE_CHECKING:
    from typing_extensions import Self


class TrainingCurveDisplay(Display):
    """The terms of the objective, and the validation loss, over the iterations.

    Parameters
    ----------
    curves : dict of array-like
        The values of each curve, by its name.

    Attributes
    ----------
    ax_ : matplotlib Axes
        The axes.
    figure_ : matplotlib Figure
        The figure.
    """

    def __init__(self, curves: Mapping[str, Sequence[float]]) -> None:
        self.curves = curves

    @classmethod
    def from_estimator(cls, estimator: Any, *, ax: Any = None) -> Self:
        """Draw the curves of a fitted estimator.

        Parameters
        ----------
        estimator : estimator
            A fitted network, or a pipeline or a search that ends in one.
        ax : matplotlib Axes, optional
            Where to draw.

        Returns
        -------
        TrainingCurveDisplay
        """
        check_is_fitted(estimator)
        estimator = steps_of(estimator)[-1]
        estimator = getattr(estimator, "classifier_", estimator)
        if not hasattr(estimator, "loss_terms_"):
            raise ValueError(f"estimator is no network of sktangent: {estimator!r}.")
        curves = {name: c for name, c in estimator.loss_terms_.items() if any(c)}
        if scores := estimator.validation_scores_:
            before = [np.nan] * (len(estimator.loss_curve_) - len(scores))
            curves["validation"] = before + [-score for score in scores]
        return cls(curves).plot(ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw the curves.

        Parameters
        ----------
        ax : matplotlib Axes, optional
            Where to draw.

        Returns
        -------
        self
        """
        ax = self._axes(ax, 1, (6, 4))
        for name, curve in self.curves.items():
            ax.plot(np.arange(1, len(curve) + 1), curve, label=name)
        ax.set(xlabel="Iteration", ylabel="Loss, in scaled units", yscale="log")
        ax.legend()
        return self

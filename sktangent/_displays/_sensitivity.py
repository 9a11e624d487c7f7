"""The picture of each feature's effect."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import is_classifier

from .._estimator._fitted import answering
from .._utils._checks import check_number
from .._utils._tables import as_table, coded, column_names, dense
from ..engine._layer import Array
from ._display import PLAIN, Display

if TYPE_CHECKING:
    from typing_extensions import Self


class SensitivityDisplay(Display):
    """How much each feature moves the prediction, row by row.

    Parameters
    ----------
    sensitivities : ndarray of shape (n, d)
        Each partial derivative times its feature's standard deviation.
    feature_names : list of str
        The features' names.

    Attributes
    ----------
    ax_ : matplotlib Axes
        The axes.
    figure_ : matplotlib Figure
        The figure.
    """

    def __init__(self, sensitivities: Array, feature_names: Sequence[str]) -> None:
        self.sensitivities, self.feature_names = sensitivities, feature_names

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: ArrayLike,
        *,
        output: int | None = None,
        feature_names: Sequence[str] | None = None,
        max_features: int = 20,
        ax: Any = None,
    ) -> Self:
        """Draw a fitted estimator's sensitivities on some rows.

        Parameters
        ----------
        estimator : estimator
            A fitted estimator with `predict_jacobian`.
        X : array-like of shape (n, d)
            The rows.
        output : int, optional
            The position of the output, or of the class, to show. By default the
            first, or the second of two classes.
        feature_names : list of str, optional
            By default X's columns.
        max_features : int, default=20
            How many of the most influential features to show.
        ax : matplotlib Axes, optional
            Where to draw.

        Returns
        -------
        SensitivityDisplay
        """
        n, d = as_table(X).shape
        model = answering(estimator)
        jacobian = model.predict_jacobian(X).reshape(n, -1, d)
        m = jacobian.shape[1]
        if output is None:
            output = int(m == 2 and is_classifier(model))
        output = check_number(output, "output", -m, m, integer=True)
        if feature_names is None:
            feature_names = column_names(X) or [f"x{j}" for j in range(d)]
        if len(feature_names) != d:
            raise ValueError(
                f"feature_names has {len(feature_names)} names; X has {d} columns."
            )
        deviations = np.nanstd(dense(coded(X)), axis=0)
        return cls(jacobian[:, output] * deviations, feature_names).plot(
            ax, max_features=max_features
        )

    def plot(self, ax: Any = None, *, max_features: int = 20) -> Self:
        """Draw a box for each feature, the most influential on top.

        Parameters
        ----------
        ax : matplotlib Axes, optional
            Where to draw.
        max_features : int, default=20
            How many features to show.

        Returns
        -------
        self
        """
        count = check_number(max_features, "max_features", 1, integer=True)
        columns = [values[np.isfinite(values)] for values in self.sensitivities.T]
        sizes = {
            j: np.mean(values**2) for j, values in enumerate(columns) if len(values)
        }
        shown = sorted(sizes, key=sizes.__getitem__)[-count:]
        low, first, median, third, high = np.transpose(
            [np.percentile(columns[j], [5, 25, 50, 75, 95]) for j in shown]
        )
        ax = self._axes(ax, 1, (6, 1.2 + 0.25 * len(shown)))
        places = np.arange(len(shown))
        ax.axvline(0, color="black", linewidth=0.6)
        ax.hlines(places, low, high, linewidth=1, label="90% of rows")
        ax.hlines(places, first, third, linewidth=6, label="50% of rows")
        ax.plot(median, places, "|", color="black", markersize=10, label="median")
        ax.set_yticks(places, [str(self.feature_names[j]) for j in shown], **PLAIN)
        ax.set_xlabel("Change in the prediction for one standard deviation")
        ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, frameon=False)
        return self

"""The picture of each feature's effect."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import is_classifier

from .._estimator._fitted import answering, output_labels_of
from .._utils._checks import check_number
from .._utils._matching import plain_labels_of, position_of
from .._utils._tables import (
    as_table,
    coded,
    column,
    dense,
    is_frame,
    take_rows,
    with_column,
)
from ..engine._layer import Array
from ._display import PLAIN, Display

if TYPE_CHECKING:
    from typing_extensions import Self


class SensitivityDisplay(Display):
    """How much each feature moves the prediction, row by row.

    Parameters
    ----------
    sensitivities : ndarray of shape (n, d)
        Each partial derivative times its feature's standard deviation. A feature
        with no derivative, such as a category, has the change from another row's level
        to the row's own, over √2, which is of the same size for a linear effect.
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
        output: int | str | None = None,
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
        output : int or str, optional
            The output to show, by label or position, or the class, by position or as
            text. By default the first, or the second of two classes.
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
        elif isinstance(output, int | np.integer) and -m <= output < 0:
            output = int(output) + m
        else:
            labels = output_labels_of(model)
            if is_classifier(model) and len(labels or ()) != m:
                labels = [str(label) for label in model.classes_]
            output = position_of(output, labels, m, "output")
        if feature_names is None:
            names = plain_labels_of(X)
            feature_names = [f"x{j}" for j in range(d)]
            if names and names != list(range(d)):
                feature_names = [str(name) for name in names]
        if len(feature_names) != d:
            raise ValueError(
                f"feature_names has {len(feature_names)} names; X has {d} columns."
            )
        found = jacobian[:, output] * np.nanstd(dense(coded(X)), axis=0)
        for j in np.flatnonzero(np.isnan(jacobian[:, output]).all(axis=0)).tolist():
            found[:, j] = _swap_effects(model, as_table(X), j)[:, output]
        return cls(found, feature_names).plot(ax, max_features=max_features)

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
        sizes = {j: np.mean(some**2) for j, some in enumerate(columns) if len(some)}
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


def _swap_effects(model: Any, X: Any, j: int) -> Array:
    """Return what each row's prediction owes to its cell j, against another row's."""
    predict = model.predict_proba if is_classifier(model) else model.predict
    X = X.toarray() if sparse.issparse(X) else X
    others = np.random.default_rng(0).permutation(X.shape[0])
    if is_frame(X):
        cells = take_rows(X, others)
        levels = cells.iloc[:, j].array if hasattr(X, "iloc") else column(cells, j)
        swapped = with_column(X, j, levels)
    else:
        swapped = X.copy()
        swapped[:, j] = X[others, j]
    return (predict(X) - predict(swapped)).reshape(X.shape[0], -1) / np.sqrt(2)

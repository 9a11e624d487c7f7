"""The picture of what makes a row unusual."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from .._autoencoder import TiedAutoencoder
from .._detector import AutoencoderDetector
from .._utils._checks import check_number
from .._utils._tables import column_names
from .._utils._wrappers import steps_of
from ..engine._layer import Array
from ._display import PLAIN, Display

if TYPE_CHECKING:
    from typing_extensions import Self


class ReconstructionDisplay(Display):
    """The columns in which an autoencoder misses one row, beside its usual misses.

    Parameters
    ----------
    residuals : ndarray of shape (n, d)
        Each cell less its reconstruction, or for a detector less that of the nearest
        training rows; NaN where it is missing.
    feature_names : list of str
        The columns' names.

    Attributes
    ----------
    row_ : int
        The position of the row that is shown.
    ax_ : matplotlib Axes
        The axes.
    figure_ : matplotlib Figure
        The figure.
    """

    def __init__(self, residuals: Array, feature_names: Sequence[str]) -> None:
        self.residuals, self.feature_names = residuals, feature_names

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: ArrayLike,
        *,
        row: int | None = None,
        feature_names: Sequence[str] | None = None,
        max_features: int = 10,
        ax: Any = None,
    ) -> Self:
        """Draw the errors behind one row's `score_samples`.

        Parameters
        ----------
        estimator : TiedAutoencoder, AutoencoderDetector or Pipeline
            A fitted model, or a pipeline that ends in one. An autoencoder's errors are
            in the columns and units that it gets. A detector's are in deviations, from
            the nearest copies of its training rows.
        X : array-like of shape (n, d)
            The rows. They also show what is usual.
        row : int, optional
            The position of the row to show. By default the most unusual.
        feature_names : list of str, optional
            By default the names of the columns that the autoencoder gets.
        max_features : int, default=10
            How many of the columns with the largest errors to show.
        ax : matplotlib Axes, optional
            Where to draw.

        Returns
        -------
        ReconstructionDisplay
        """
        (*steps, model), names = steps_of(estimator), column_names(X)
        for step in steps:
            X = step.transform(X)
            names_out = getattr(step, "get_feature_names_out", None)
            names = list(names_out(names)) if names_out else None
        if not isinstance(model, TiedAutoencoder | AutoencoderDetector):
            raise ValueError(
                f"estimator ends in a {type(model).__name__}, which reconstructs no "
                "rows. Use a TiedAutoencoder or an AutoencoderDetector, or a pipeline "
                "that ends in one."
            )
        residuals = np.vstack(list(model._residuals(X)))
        d = residuals.shape[1]
        if feature_names is None:
            feature_names = names or [f"x{j}" for j in range(d)]
        if len(feature_names) != d:
            raise ValueError(
                f"feature_names has {len(feature_names)} names; the autoencoder has "
                f"{d} columns."
            )
        if row is None and isinstance(model, AutoencoderDetector):
            row = int(model.score_samples(X).argmin())
        display = cls(residuals, feature_names)
        return display.plot(ax, row=row, max_features=max_features)

    def plot(
        self, ax: Any = None, *, row: int | None = None, max_features: int = 10
    ) -> Self:
        """Draw a bar for each column, the largest error on top.

        Parameters
        ----------
        ax : matplotlib Axes, optional
            Where to draw.
        row : int, optional
            The position of the row to show. By default the most unusual.
        max_features : int, default=10
            How many columns to show.

        Returns
        -------
        self
        """
        count = check_number(max_features, "max_features", 1, integer=True)
        n = len(self.residuals)
        if row is None:
            row = int(np.ma.masked_invalid(self.residuals**2).mean(axis=1).argmax())
        self.row_ = check_number(row, "row", -n, n, integer=True) % n
        errors = self.residuals[self.row_]
        known = np.flatnonzero(~np.isnan(errors))
        if not len(known):
            raise ValueError(f"Row {self.row_} has no known cell. Choose another row.")
        shown = known[np.argsort(np.abs(errors[known]))][-count:]
        low, high = np.nanpercentile(self.residuals[:, shown], [5, 95], axis=0)
        ax = self._axes(ax, 1, (6, 1.2 + 0.25 * len(shown)))
        places = np.arange(len(shown))
        ax.axvline(0, color="black", linewidth=0.6)
        ax.barh(places, errors[shown], label=f"Row {self.row_}")
        ax.hlines(places, low, high, color="black", label="90% of rows")
        ax.set_yticks(places, [str(self.feature_names[j]) for j in shown], **PLAIN)
        ax.set_xlabel("Value less its reconstruction")
        ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, frameon=False)
        return self

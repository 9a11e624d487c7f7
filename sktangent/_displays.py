"""Pictures of a fit, in scikit-learn's Display convention. They need matplotlib."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from ._checks import check_number
from ._image import ImageInvariance, image_shape
from ._invariance import field_at
from ._metrics import check_has_targets, pair_lengths, predicted_targets
from ._tables import as_floats, as_table, coded, column_names, dense
from ._tangents import Tangents
from .engine._layer import Array

if TYPE_CHECKING:
    from typing_extensions import Self

# Users' names are shown as they are, never read as mathematics.
_PLAIN = {"parse_math": False}


class _Display:
    ax_: Any
    figure_: Any

    def _axes(self, ax: Any, count: int, size: tuple[float, float]) -> Any:
        """Set `ax_` and `figure_`. One axes is split if several are needed."""
        if ax is None:
            try:
                import matplotlib.pyplot as plt
            except ImportError as error:
                raise ImportError(
                    f"{type(self).__name__} needs matplotlib. Install it, or "
                    "sktangent's 'plot' extra."
                ) from error
            _, ax = plt.subplots(1, count, figsize=size, layout="constrained")
        axes = np.ravel(ax)
        if len(axes) == 1 < count:
            axes[0].set_axis_off()
            grid = axes[0].get_subplotspec().subgridspec(1, count)
            axes = np.array([axes[0].figure.add_subplot(cell) for cell in grid])
        if len(axes) != count:
            raise ValueError(f"ax has {len(axes)} axes; expected one, or {count}.")
        self.ax_, self.figure_ = axes[0] if count == 1 else axes, axes[0].figure
        return self.ax_


class TrainingCurveDisplay(_Display):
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
        while not hasattr(estimator, "loss_terms_"):
            if isinstance(estimator, Pipeline):
                estimator = estimator[-1]
            elif inner := {"best_estimator_", "classifier_"} & vars(estimator).keys():
                estimator = getattr(estimator, inner.pop())
            else:
                raise ValueError(
                    f"estimator is no network of sktangent: {estimator!r}."
                )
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


class ParityDisplay(_Display):
    """Predicted against true values, beside predicted against true derivatives.

    Parameters
    ----------
    y_true, y_pred : ndarray of shape (n,)
        The values.
    derivatives_true, derivatives_pred : ndarray of shape (n, k)
        The derivatives, each times the range of X along its direction, so that all
        are in y's unit.

    Attributes
    ----------
    ax_ : ndarray of two matplotlib Axes
        The axes.
    figure_ : matplotlib Figure
        The figure.
    """

    def __init__(
        self,
        y_true: Array,
        y_pred: Array,
        derivatives_true: Array,
        derivatives_pred: Array,
    ) -> None:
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
        output: int = 0,
        ax: Any = None,
    ) -> Self:
        """Draw a fitted regressor's predictions on some rows.

        Parameters
        ----------
        estimator : estimator
            A fitted regressor or :class:`TangentPipeline`.
        X, y : array-like
            The rows and their true values.
        tangents : Tangents
            Their true derivatives.
        output : int, default=0
            Which output to show.
        ax : matplotlib Axes, or two, optional
            Where to draw.

        Returns
        -------
        ParityDisplay
        """
        check_has_targets(tangents)._check_made_for(X, y)
        assert tangents.targets is not None
        n, _, m = tangents.targets.shape
        output = check_number(output, "output", 0, m, integer=True)
        lengths = pair_lengths(tangents)
        is_shown = (lengths > 0) & (
            True if tangents.weights is None else tangents.weights > 0
        )
        lengths = np.where(is_shown, lengths, np.nan)
        return cls(
            as_floats(y, "y").reshape(n, -1)[:, output],
            estimator.predict(X).reshape(n, -1)[:, output],
            tangents.targets[:, :, output] / lengths,
            predicted_targets(estimator, X, tangents)[:, :, output] / lengths,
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
        for axes, (title, true, found) in zip(
            self._axes(ax, 2, (8, 4)), panels, strict=True
        ):
            axes.scatter(true.ravel(), found.ravel(), s=6, alpha=0.5, linewidths=0)
            middle = np.nanmean(true)
            axes.axline((middle, middle), slope=1, color="black", linewidth=0.6)
            axes.set(title=title, xlabel="True", ylabel="Predicted")
            axes.locator_params(nbins=5)
        return self


class SensitivityDisplay(_Display):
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
        output: int = -1,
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
        output : int, default=-1
            The position of the output, or of the class, to show.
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
        model = getattr(estimator, "best_estimator_", estimator)
        jacobian = model.predict_jacobian(X).reshape(n, -1, d)
        m = jacobian.shape[1]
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
        ax.set_yticks(places, [str(self.feature_names[j]) for j in shown], **_PLAIN)
        ax.set_xlabel("Change in the prediction for one standard deviation")
        ax.legend(loc="best")
        return self


class ImageTangentDisplay(_Display):
    """An image beside its tangents.

    Parameters
    ----------
    image : ndarray of shape (height, width, channels)
        The image.
    directions : ndarray of shape (k, height, width, channels)
        Its tangents.
    names : list of str
        Their names.

    Attributes
    ----------
    ax_ : ndarray of 1 + k matplotlib Axes
        The axes.
    figure_ : matplotlib Figure
        The figure.
    """

    def __init__(self, image: Array, directions: Array, names: Sequence[str]) -> None:
        self.image, self.directions, self.names = image, directions, names

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        image: ArrayLike,
        *,
        shape: Sequence[int] | None = None,
        n_tangents: int = 7,
        ax: Any = None,
    ) -> Self:
        """Draw the tangents that an estimator uses, or has learned, at one image.

        Parameters
        ----------
        estimator : estimator or callable
            An invariance field, an estimator that has one, a fitted pipeline that ends
            in such an estimator, or a fitted :class:`TiedAutoencoder`.
        image : array-like
            One image, flat or not.
        shape : tuple of int, optional
            The image's shape, if neither the field nor the image tells it.
        n_tangents : int, default=7
            How many of an autoencoder's manifold tangents to show.
        ax : matplotlib Axes, or one for each panel, optional
            Where to draw.

        Returns
        -------
        ImageTangentDisplay
        """
        pixels = as_floats(image, "image")
        row = pixels.reshape(1, -1)
        if isinstance(estimator, Pipeline) and not getattr(
            estimator, "invariance", None
        ):
            if len(estimator) > 1:
                row = np.asarray(estimator[:-1].transform(row))
            estimator = estimator[-1]
        field: Callable[..., Any] | None = getattr(estimator, "invariance", None)
        field = estimator if callable(estimator) else field
        if field is not None:
            directions = field_at(field, row.copy())[0]
        elif hasattr(estimator, "manifold_tangents"):
            directions = estimator.manifold_tangents(row, n_tangents).directions[0]
        else:
            raise ValueError(
                "estimator has no tangents to show. Pass an invariance field, an "
                "estimator that has one, or a fitted TiedAutoencoder."
            )
        names = [f"tangent {i + 1}" for i in range(len(directions))]
        if isinstance(field, ImageInvariance):
            shape, names = shape or field.shape, field._names()
        full = image_shape(shape or pixels.shape, row.size)
        return cls(row.reshape(full), directions.reshape(-1, *full), names).plot(ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw the panels. Red is where a tangent brightens the image, blue darkens.

        Parameters
        ----------
        ax : matplotlib Axes, or one for each panel, optional
            Where to draw.

        Returns
        -------
        self
        """
        count = 1 + len(self.directions)
        first, *others = self._axes(ax, count, (1.3 * count, 1.9))
        image = (self.image - self.image.min()) / (np.ptp(self.image) or 1)
        first.imshow(image if image.shape[2] == 3 else image.mean(axis=2), cmap="gray")
        for axes, direction in zip(others, self.directions.mean(axis=3), strict=True):
            limit = np.abs(direction).max() or 1
            axes.imshow(direction, cmap="RdBu_r", vmin=-limit, vmax=limit)
        for axes, name in zip(self.ax_, ["image", *self.names], strict=True):
            axes.set_title(
                name.replace("_", " ").replace(" hyp", "\nhyp"), size=9, **_PLAIN
            )
            axes.set(xticks=[], yticks=[])
        return self

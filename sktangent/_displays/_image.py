"""The picture of an image's tangents."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from .._image import ImageInvariance, image_shape
from .._invariance import field_at, fields_of
from .._manifold import ManifoldTangentClassifier
from .._utils._tables import as_floats
from .._utils._wrappers import steps_of, unwrapped
from ..engine._layer import Array
from ._display import PLAIN, Display

if TYPE_CHECKING:
    from typing_extensions import Self


class ImageTangentDisplay(Display):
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
            An invariance field or a list of them, an estimator that has one, a fitted
            pipeline that ends in such an estimator, or a fitted
            :class:`TiedAutoencoder` or :class:`ManifoldTangentClassifier`.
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
        row, estimator = pixels.reshape(1, -1), unwrapped(estimator)
        if not getattr(estimator, "invariance", None):
            *steps, estimator = steps_of(estimator)
            for step in steps:
                row = np.asarray(step.transform(row))
        if isinstance(estimator, ManifoldTangentClassifier):
            check_is_fitted(estimator)
            row, estimator = estimator._scaled(row), estimator.autoencoder_
        field = getattr(estimator, "invariance", None)
        is_field = callable(estimator) or isinstance(estimator, list | tuple)
        if fields := fields_of(estimator if is_field else field):
            directions = field_at(fields, row.copy())[0]
        elif hasattr(estimator, "manifold_tangents"):
            directions = estimator.manifold_tangents(row, n_tangents).directions[0]
        else:
            raise ValueError(
                "estimator has no tangents to show. Pass an invariance field, an "
                "estimator that has one, or a fitted TiedAutoencoder."
            )
        names = [f"tangent {i + 1}" for i in range(len(directions))]
        if images := [one for one in fields if isinstance(one, ImageInvariance)]:
            shape = shape or images[0].shape
            if len(images) == len(fields):
                names = [name for one in images for name in one._names()]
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
            title = name.replace("_", " ").replace(" hyp", "\nhyp")
            axes.set_title(title, size=9, **PLAIN)
            axes.set(xticks=[], yticks=[])
        return self

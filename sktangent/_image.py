"""Tangent Prop for images (Simard et al.): small deformations, and a blur."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.ndimage import gaussian_filter
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from ._estimator._storage import Stored, publish
from ._estimator._validation import read_rows, training_rows
from ._tangents import as_directions
from ._utils._checks import check_choice, check_number
from ._utils._tables import FLOATS, as_floats
from .engine._layer import Array

if TYPE_CHECKING:
    from typing_extensions import Self

# Each flow moves the point (x, y), measured from the centre in radii with y downwards.
_FLOWS = {
    "shift_x": lambda x, y: (1, 0),
    "shift_y": lambda x, y: (0, 1),
    "rotation": lambda x, y: (y, -x),
    "scaling": lambda x, y: (x, y),
    "parallel_hyperbolic": lambda x, y: (x, -y),
    "diagonal_hyperbolic": lambda x, y: (y, x),
}
DEFORMATIONS = (*_FLOWS, "thickness")


def image_shape(shape: Any, n_features: int) -> tuple[int, int, int]:
    """Return (height, width, channels), checked against the length of a row."""
    if not (
        isinstance(shape, Sequence)
        and len(shape) in (2, 3)
        and all(isinstance(size, int | np.integer) and size > 0 for size in shape)
        and min(shape[:2]) > 1
    ):
        raise ValueError(
            f"shape={shape!r} is not valid. Use (height, width) or (height, width, "
            "channels), with at least two pixels each way."
        )
    if math.prod(shape) != n_features:
        raise ValueError(
            f"shape={shape!r} has {math.prod(shape)} values, and each row of X has "
            f"{n_features} features. Give the shape of one image, and images as flat "
            "rows."
        )
    return shape[0], shape[1], math.prod(shape[2:])


class ImageInvariance(BaseEstimator):
    """The invariance field of small deformations of an image.

    Pass it as ``invariance=``. The directions are differences between neighbouring
    pixels, which mean little on sharp edges: put an :class:`ImageSmoother` first.

    Parameters
    ----------
    shape : tuple of int
        (height, width), or (height, width, channels). Rows are flattened in C order.
    deformations : sequence of str, default=None
        Some of "shift_x", "shift_y", "rotation", "scaling", "parallel_hyperbolic",
        "diagonal_hyperbolic" and "thickness". None is all seven.
    reach : float, default=1.0
        The length of the directions, in pixels: how far the shifts move the image, and
        how far the other flows move a point halfway from the centre to the edge.
        Thickness grows bright strokes by half as much on each side.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from sktangent import ImageInvariance
    >>> ImageInvariance((8, 8), ["shift_x", "rotation"])(load_digits().data[:5]).shape
    (5, 2, 64)
    """

    # Tells an estimator to give all pixels one scale.
    _has_one_unit = True

    def __init__(
        self,
        shape: Sequence[int],
        deformations: Sequence[str] | None = None,
        *,
        reach: float = 1.0,
    ) -> None:
        self.shape = shape
        self.deformations = deformations
        self.reach = reach

    def _names(self) -> list[str]:
        names = DEFORMATIONS if self.deformations is None else self.deformations
        names = [names] if isinstance(names, str) else list(names) or [""]
        return [check_choice(name, "deformations", DEFORMATIONS) for name in names]

    def __call__(self, X: ArrayLike) -> Array:
        """Return the directions at some images.

        Parameters
        ----------
        X : array-like of shape (n, d)
            The images, as flat rows.

        Returns
        -------
        ndarray of shape (n, n_deformations, d)
        """
        rows, names = as_floats(X, "X"), self._names()
        reach = check_number(self.reach, "reach", 0)
        height, width, channels = image_shape(
            self.shape, rows.shape[1] if rows.ndim == 2 else 0
        )
        images = rows.reshape(len(rows), height, width, channels)
        # An image moved along u has I(p − t·u), whose derivative is −∇I·u.
        along_y, along_x = (
            -reach * slope.reshape(rows.shape)
            for slope in np.gradient(images, axis=(1, 2))
        )
        y, x, _ = np.indices(images.shape[1:], rows.dtype).reshape(3, -1)
        radius = math.sqrt(height * width) / 4
        x, y = (x - (width - 1) / 2) / radius, (y - (height - 1) / 2) / radius
        directions = np.empty((len(names), *rows.shape), rows.dtype)
        for direction, name in zip(directions, names, strict=True):
            if name == "thickness":
                direction[...] = 0.5 * np.sqrt(along_x**2 + along_y**2)
            else:
                flow_x, flow_y = _FLOWS[name](x, y)
                np.multiply(along_x, flow_x, direction)
                direction += along_y * flow_y
        return directions.swapaxes(0, 1)


class ImageSmoother(Stored, OneToOneFeatureMixin, TransformerMixin, BaseEstimator):
    """Blur images that are given as flat rows.

    Parameters
    ----------
    shape : tuple of int
        (height, width), or (height, width, channels). Channels are not mixed.
    sigma : float or "auto", default="auto"
        The standard deviation of the Gaussian, in pixels. "auto" grows with the image:
        0.53 at 8 × 8, and 1 at 28 × 28.

    Attributes
    ----------
    sigma_ : float
        The standard deviation used.
    n_features_in_ : int
        The number of features.
    feature_names_in_ : ndarray of str
        Their names, if X had them.
    """

    sigma_: float
    _shape: tuple[int, int, int]

    def __init__(self, shape: Sequence[int], sigma: float | str = "auto") -> None:
        self.shape = shape
        self.sigma = sigma

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _rows(self, X: Any) -> Array:
        return read_rows(self, X, reset=False, dtype=FLOATS)

    def fit(self, X: ArrayLike, y: Any = None) -> Self:
        """Check the parameters against the rows.

        Parameters
        ----------
        X : array-like of shape (n, d)
            The images, as flat rows.
        y : None
            Ignored.

        Returns
        -------
        self
        """
        rows, columns = training_rows(self, X, accept_sparse=False)
        shape = image_shape(self.shape, rows.shape[1])
        sigma = check_number(self.sigma, "sigma", 0, auto=True)
        if sigma is None:
            sigma = math.sqrt(math.sqrt(shape[0] * shape[1]) / 28)
        publish(self, columns | {"_shape": shape, "sigma_": sigma})
        return self

    def _blur(self, rows: Array) -> Array:
        sigma = (0, self.sigma_, self.sigma_, 0)
        return gaussian_filter(rows.reshape(-1, *self._shape), sigma).reshape(
            rows.shape
        )

    def transform(self, X: ArrayLike) -> Array:
        """Return the blurred images.

        Parameters
        ----------
        X : array-like of shape (n, d)
            The images, as flat rows.

        Returns
        -------
        ndarray of shape (n, d)
        """
        check_is_fitted(self)
        return self._blur(self._rows(X))

    def transform_derivative(self, X: ArrayLike, directions: ArrayLike) -> Array:
        """Return the derivatives of `transform`, which are the blurred directions.

        Parameters
        ----------
        X : array-like of shape (n, d)
            The images, as flat rows.
        directions : array-like of shape (n, k, d) or (1, k, d)
            The directions.

        Returns
        -------
        ndarray of shape (n, k, d)
        """
        check_is_fitted(self)
        n, d = self._rows(X).shape
        blurred = self._blur(as_directions(directions, n, d))
        return np.broadcast_to(blurred, (n, *blurred.shape[1:]))

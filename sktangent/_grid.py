"""What images and signals share: rows that are samples on a grid, with channels."""

from __future__ import annotations

from abc import ABCMeta, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike
from scipy.ndimage import gaussian_filter
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from ._estimator._storage import Stored, publish
from ._estimator._validation import read_rows, training_rows
from ._invariance import MovingField
from ._tangents import as_directions
from ._utils._checks import check_choice, check_number
from ._utils._tables import FLOATS, as_floats
from .engine._layer import Array

if TYPE_CHECKING:
    from typing_extensions import Self


def displaced(samples: Array, flow: Array, axis: int) -> Array:
    """Return S(p − flow) along an axis of (n, ..., channels). The ends are held.

    `flow` has no axis for the channels. The interpolation is Catmull and Rom's cubic,
    which hardly blurs, and whose slope at a sample is the central difference.
    """
    size, channels = samples.shape[axis], samples.shape[-1]
    padded = samples.take(np.arange(-1, size + 2), axis, mode="clip")
    n_later = flow.ndim - axis - 1
    places = np.arange(size, dtype=samples.dtype).reshape(-1, *[1] * n_later)
    points = (places - flow).clip(0, size - 1)
    floor = np.floor(points)
    t, stride = (points - floor)[..., None], int(np.prod(flow.shape[axis + 1 :]))
    lines = np.arange(flow.size // (size * stride))[:, None, None] * (size + 3)
    index = (lines + floor.astype(np.intp).reshape(-1, size, stride)) * stride
    index = (index + np.arange(stride)).reshape(flow.shape)
    flat = padded.reshape(-1, channels)
    a, b, c, d = (flat[tap * stride :].take(index, 0) for tap in range(4))
    cubic = 3 * (b - c) + d - a
    return b + 0.5 * t * (c - a + t * (a - 2 * b + c + (t - 1) * cubic))


class GridInvariance(MovingField):
    """Named deformations of samples on a grid. A subclass says what they do."""

    _has_one_unit = True
    _is_global = True
    _DEFORMATIONS: ClassVar[tuple[str, ...]]
    deformations: Sequence[str] | None
    reach: float

    @abstractmethod
    def _grid(self, n_features: int) -> tuple[int, ...]:
        """Return the shape of one row, channels last, checked against its length."""

    @abstractmethod
    def _tangents(self, samples: Array, names: list[str]) -> list[Array]:
        """Return the derivative of the samples for each amount, at zero."""

    @abstractmethod
    def _deformed(self, samples: Array, names: list[str], amounts: Array) -> Array:
        """Return the samples deformed by amounts (n, k), one for each tangent."""

    @abstractmethod
    def _sizes(self, n: int, names: list[str], rng: np.random.Generator) -> Array:
        """Draw the deviation of n rows' steps, (n, k) or (n, 1), in directions.

        How far the classes vary is unknown, so some rows hardly move and some far.
        """

    def _names(self) -> list[str]:
        known = self._DEFORMATIONS
        names = known if self.deformations is None else self.deformations
        names = [names] if isinstance(names, str) else list(names) or [""]
        return [check_choice(name, "deformations", known) for name in names]

    def __call__(self, X: ArrayLike) -> Array:
        """Return the directions at some rows.

        Parameters
        ----------
        X : array-like of shape (n, d)
            The images or signals, as flat rows.

        Returns
        -------
        ndarray of shape (n, k, d)
        """
        rows, names = as_floats(X, "X"), self._names()
        reach = check_number(self.reach, "reach", 0)
        grid = self._grid(rows.shape[1] if rows.ndim == 2 else 0)
        directions = np.stack(self._tangents(rows.reshape(len(rows), *grid), names))
        directions *= reach
        return directions.reshape(len(directions), *rows.shape).swapaxes(0, 1)

    def _moved(self, X: Array, scale: float, rng: np.random.Generator) -> Array:
        samples, names = X.reshape(len(X), *self._grid(X.shape[1])), self._names()
        sizes = scale * self.reach * self._sizes(len(X), names, rng)
        amounts = sizes * rng.standard_normal((len(X), len(names)))
        return self._deformed(samples, names, amounts.astype(X.dtype)).reshape(X.shape)


class GridSmoother(
    Stored, OneToOneFeatureMixin, TransformerMixin, BaseEstimator, metaclass=ABCMeta
):
    """A Gaussian blur of samples on a grid, which keeps the channels apart."""

    sigma: float | str
    sigma_: float
    _shape: tuple[int, ...]

    @abstractmethod
    def _grid(self, n_features: int) -> tuple[int, ...]:
        """Return the shape of one row, channels last, checked against its length."""

    @abstractmethod
    def _default_sigma(self, grid: tuple[int, ...]) -> float:
        """Return what "auto" means."""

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
            The images or signals, as flat rows.
        y : None
            Ignored.

        Returns
        -------
        self
        """
        rows, columns = training_rows(self, X, accept_sparse=False)
        shape = self._grid(rows.shape[1])
        sigma = check_number(self.sigma, "sigma", 0, auto=True)
        if sigma is None:
            sigma = self._default_sigma(shape)
        publish(self, columns | {"_shape": shape, "sigma_": sigma})
        return self

    def _blur(self, rows: Array) -> Array:
        sigma = (0, *[self.sigma_] * (len(self._shape) - 1), 0)
        samples = rows.reshape(-1, *self._shape)
        return gaussian_filter(samples, sigma).reshape(rows.shape)

    def transform(self, X: ArrayLike) -> Array:
        """Return the blurred rows.

        Parameters
        ----------
        X : array-like of shape (n, d)
            The images or signals, as flat rows.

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
            The images or signals, as flat rows.
        directions : array-like of shape (n, k, d) or (1, k, d)
            The directions.

        Returns
        -------
        ndarray of shape (n, k, d)
        """
        check_is_fitted(self)
        n = self._rows(X).shape[0]
        blurred = self._blur(as_directions(directions, X))
        return np.broadcast_to(blurred, (n, *blurred.shape[1:]))

"""Tangent Prop for images (Simard et al.): small deformations, and a blur."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ._grid import GridInvariance, GridSmoother, displaced
from .engine._layer import Array

# Each flow moves the point (x, y), measured from the centre in radii with y downwards.
_FLOWS = {
    "shift_x": lambda x, y: (1, 0),
    "shift_y": lambda x, y: (0, 1),
    "rotation": lambda x, y: (y, -x),
    "scaling": lambda x, y: (x, y),
    "parallel_hyperbolic": lambda x, y: (x, -y),
    "diagonal_hyperbolic": lambda x, y: (y, x),
}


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


class ImageInvariance(GridInvariance):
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
    method : {"auto", "tangents", "steps", "both"}, default="auto"
        "tangents" penalises the derivative along the directions. "steps" deforms each
        image at each visit, by random amounts of up to about `reach` pixels for every
        16 of its side. "auto" takes steps in a classifier that trains by Adam with
        ``mu="auto"``, and otherwise tangents.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from sktangent import ImageInvariance
    >>> ImageInvariance((8, 8), ["shift_x", "rotation"])(load_digits().data[:5]).shape
    (5, 2, 64)
    """

    _DEFORMATIONS = (*_FLOWS, "thickness")

    def __init__(
        self,
        shape: Sequence[int],
        deformations: Sequence[str] | None = None,
        *,
        reach: float = 1.0,
        method: str = "auto",
    ) -> None:
        self.shape = shape
        self.deformations = deformations
        self.reach = reach
        self.method = method

    def _grid(self, n_features: int) -> tuple[int, ...]:
        return image_shape(self.shape, n_features)

    def _sizes(self, n: int, names: list[str], rng: np.random.Generator) -> Array:
        # A tangent holds for about a pixel, but things vary by a share of their size.
        return math.sqrt(self.shape[0] * self.shape[1]) / 16 * rng.random((n, 1))

    def _tangents(self, samples: Array, names: list[str]) -> list[Array]:
        # An image moved along u has I(p − t·u), whose derivative is −∇I·u.
        along_y, along_x = np.gradient(-samples, axis=(1, 2))
        flows = _flows(samples.shape[1:3], tuple(names)).astype(samples.dtype)
        return [
            _growth(along_x, along_y)
            if name == "thickness"
            else along_x * flow_x[..., None] + along_y * flow_y[..., None]
            for name, flow_x, flow_y in zip(names, *flows, strict=True)
        ]

    def _deformed(self, samples: Array, names: list[str], amounts: Array) -> Array:
        flows = _flows(samples.shape[1:3], tuple(names)).astype(samples.dtype)
        for axis, flow in zip((2, 1), flows, strict=True):
            samples = displaced(samples, np.tensordot(amounts, flow, 1), axis)
        if "thickness" in names:
            amount = amounts[:, names.index("thickness"), None, None, None]
            samples += amount * _growth(*np.gradient(samples, axis=(1, 2)))
        return samples


@functools.lru_cache(4)
def _flows(shape: tuple[int, int], names: tuple[str, ...]) -> Array:
    """Return how far each deformation moves each pixel, (2, k, height, width)."""
    (height, width), (y, x) = shape, np.indices(shape)
    radius = math.sqrt(height * width) / 4
    x, y = (x - (width - 1) / 2) / radius, (y - (height - 1) / 2) / radius
    flows = np.zeros((2, len(names), *shape))
    for place, name in enumerate(names):
        if name in _FLOWS:
            flows[0, place], flows[1, place] = _FLOWS[name](x, y)
    return flows


def _growth(along_x: Array, along_y: Array) -> Array:
    """Return the change as bright strokes grow by half a pixel on each side."""
    return 0.5 * np.sqrt(along_x**2 + along_y**2)


class ImageSmoother(GridSmoother):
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

    def __init__(self, shape: Sequence[int], sigma: float | str = "auto") -> None:
        self.shape = shape
        self.sigma = sigma

    def _grid(self, n_features: int) -> tuple[int, ...]:
        return image_shape(self.shape, n_features)

    def _default_sigma(self, grid: tuple[int, ...]) -> float:
        return math.sqrt(math.sqrt(grid[0] * grid[1]) / 28)

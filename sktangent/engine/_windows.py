"""Windows that slide over an image. A signal is an image of height 1."""

from __future__ import annotations

from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.lib.stride_tricks import as_strided

from ._layer import Array

Pair: TypeAlias = tuple[int, int]


class Windows(NamedTuple):
    """Where the windows lie. Each pair is (down, across); the padding is zeros."""

    image: Pair
    n_channels: int
    window: Pair
    strides: Pair
    before: Pair
    after: Pair

    @property
    def padded(self) -> Pair:
        """The size of the padded image."""
        h, w = map(sum, zip(self.before, self.image, self.after, strict=True))
        return h, w

    @property
    def output(self) -> Pair:
        """The number of windows along each axis."""
        (h, w), (a, b), (s, t) = self.padded, self.window, self.strides
        return (h - a) // s + 1, (w - b) // t + 1

    @property
    def inside(self) -> tuple[slice, slice, slice]:
        """The index of the images in a batch of padded ones."""
        (top, left), (h, w) = self.before, self.image
        return np.s_[:, top : top + h, left : left + w]

    @property
    def counts(self) -> Array:
        """The number of real cells in each window, (*output, 1)."""
        along = []
        for i in range(2):
            starts = np.arange(self.output[i]) * self.strides[i] - self.before[i]
            ends = np.minimum(starts + self.window[i], self.image[i])
            along.append(ends - np.maximum(starts, 0))
        return np.outer(*along)[:, :, None]


def windows_of(geometry: Windows, x: Array) -> Array:
    """Return a view (n, *output, *window, channels) of any array of whole images."""
    x = x.reshape(-1, *geometry.image, geometry.n_channels)
    if geometry.padded != geometry.image:
        padded = np.zeros((len(x), *geometry.padded, geometry.n_channels), x.dtype)
        padded[geometry.inside] = x
        x = padded
    (row, down, across, channel), (s, t) = x.strides, geometry.strides
    return as_strided(
        x,
        (len(x), *geometry.output, *geometry.window, geometry.n_channels),
        (row, s * down, t * across, down, across, channel),
        writeable=False,
    )


def windows_adjoint(geometry: Windows, cells: Array) -> Array:
    """Add the cells of all windows into images, (n, *image, channels)."""
    (a, b), (s, t), (h, w) = geometry.window, geometry.strides, geometry.output
    # Cells that are less than a stride apart never meet, so they are added at once.
    n_down, n_across = -(-a // s), -(-b // t)
    n, c = len(cells), geometry.n_channels
    blocks = np.zeros((n, h + n_down, s, w + n_across, t, c), cells.dtype)
    for i, j in np.ndindex(n_down, n_across):
        part = cells[:, :, :, i * s : (i + 1) * s, j * t : (j + 1) * t].swapaxes(2, 3)
        blocks[:, i : i + h, : part.shape[2], j : j + w, : part.shape[4]] += part
    return blocks.reshape(n, (h + n_down) * s, (w + n_across) * t, c)[geometry.inside]


def patches(geometry: Windows, x: Array) -> Array:
    """Return a matrix with one row for each window of each image.

    Its columns run over (*window, channels), as the rows of a kernel do.
    """
    (a, b), c = geometry.window, geometry.n_channels
    return windows_of(geometry, x).reshape(-1, a * b * c)


def patches_adjoint(geometry: Windows, matrix: Array) -> Array:
    """Apply the adjoint of `patches`, which gives images (n, *image, channels)."""
    shape = (-1, *geometry.output, *geometry.window, geometry.n_channels)
    return windows_adjoint(geometry, matrix.reshape(shape))

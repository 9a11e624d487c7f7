"""A default stack of convolutions."""

from __future__ import annotations

import math
from collections.abc import Sequence

from .engine import AveragePooling, Convolution, Layer, Reshape, SiLU
from .engine._layer import Shape, is_count


def convolutional_layers(
    shape: Sequence[int], *, n_channels: int | None = None
) -> list[Layer]:
    """Return `input_layers` that suit signals or images, and few labels.

    Convolutions with SiLU alternate with average pooling, until a few places are left
    along each axis. So the hidden layers get about a thousand features at most,
    whatever the shape.

    Parameters
    ----------
    shape : tuple of int
        (length,), (height, width) or (height, width, channels). A row of X is one
        signal or image, flattened with its channels last.
    n_channels : int, default=None
        The number of channels, if `shape` does not hold it, as for a signal with
        several.

    Returns
    -------
    list of Layer
        A plain list, which you may print, edit or extend.

    Examples
    --------
    >>> from sktangent import TangentMLPClassifier, convolutional_layers
    >>> model = TangentMLPClassifier(input_layers=convolutional_layers((28, 28)))
    """
    state = _state_shape(shape, n_channels)
    layers: list[Layer] = [Reshape(state)]
    sides = state[:-1]
    is_image = sum(side > 1 for side in sides) == 2
    for stage in range(64):
        n_filters = min(32 << stage, 64)
        size = (5 if stage == 0 and max(sides) > 12 else 3) if is_image else 9
        stride = tuple(
            2 if stage == 0 and n > (16 if is_image else 64) else 1 for n in sides
        )
        window = tuple(min(size, n) for n in sides)
        layers += [Convolution(n_filters, window, stride, "same"), SiLU()]
        sides = tuple(math.ceil(n / s) for n, s in zip(sides, stride, strict=True))
        pool = tuple(min(2 if is_image else 3, n) for n in sides)
        layers.append(AveragePooling(pool, padding="same"))
        sides = tuple(math.ceil(n / s) for n, s in zip(sides, pool, strict=True))
        # A second stage would pool a tiny image down to almost nothing.
        if (stage or is_image) and math.prod(sides) <= 16:
            break
    return layers


def _state_shape(shape: Sequence[int], n_channels: int | None) -> Shape:
    sides = tuple(shape) if isinstance(shape, Sequence) else (shape,)
    if not (1 <= len(sides) <= 3 and all(map(is_count, sides))):
        raise ValueError(
            f"shape={shape!r} is not valid. Use positive integers: (length,), "
            "(height, width) or (height, width, channels)."
        )
    *places, channels = sides if len(sides) == 3 else (*sides, n_channels or 1)
    if n_channels is not None and not (is_count(n_channels) and n_channels == channels):
        raise ValueError(
            f"n_channels={n_channels!r} is not valid with shape={shape!r}. Use a "
            "positive integer, or None if the shape holds the channels."
        )
    return tuple(map(int, (*places, channels)))

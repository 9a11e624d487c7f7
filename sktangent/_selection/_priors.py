"""The prior that the evidence starts from, and its groups."""

from __future__ import annotations

import math

import numpy as np

from ..engine._affine import Affine
from ..engine._layer import Array
from ..engine._network import Network
from ..engine._warps import Warp

# The group of a precision that the evidence leaves alone.
FIXED = -1
_BIAS_DEVIATION = 0.7
_BEND_DEVIATION = 0.5


def first_prior(network: Network) -> tuple[Array, Array]:
    """Return each parameter's precision, and the number of its group.

    Each array is a group, but the first matrix has one for each input, which lets the
    evidence switch idle inputs off. The last bias is an offset, and stays free.
    """
    layout = network._layout
    prior, groups = np.empty(layout.size), np.empty(layout.size, int)
    count, has_inputs = 0, False
    for slot, precision, group in zip(
        layout.slots, layout.split(prior), layout.split(groups), strict=True
    ):
        layer, shape = network.layers[slot.layer], slot.shape
        if isinstance(layer, Warp):
            precision[...] = _BEND_DEVIATION**-2
        else:
            precision[...] = (
                math.prod(shape[:-1]) if len(shape) > 1 else _BIAS_DEVIATION**-2
            )
        group[...] = count
        if len(shape) == 2 and not has_inputs:
            group += np.arange(shape[0])[:, None]
            has_inputs = True
        count = group.max(initial=count) + 1
        if len(shape) == 1 and type(layer) is Affine:
            offset = slot.span
    prior[offset], groups[offset] = 1.0, FIXED
    return prior, groups

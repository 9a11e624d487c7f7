"""The prior on a network's parameters."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ..engine._affine import Affine
from ..engine._layer import Array
from ..engine._network import Network
from ..engine._warps import Warp
from ._likelihood import FIXED

_BIAS_DEVIATION, _CURVATURE_DEVIATION = 0.7, 0.5


class WeightPrior(NamedTuple):
    """A normal prior with a precision for each parameter. `groups` move as one."""

    precisions: Array
    groups: Array

    @classmethod
    def first(cls, network: Network) -> WeightPrior:
        """Return the prior that the evidence starts from.

        Each array is a group, but the first matrix has one for each input, which lets
        the evidence switch idle inputs off. The last bias is an offset, and stays free.
        """
        layout = network._layout
        prior, groups = np.empty(layout.size), np.empty(layout.size, int)
        count, has_inputs = 0, False
        for slot, precision, group in zip(
            layout.slots, layout.split(prior), layout.split(groups), strict=True
        ):
            layer, shape = network.layers[slot.layer], slot.shape
            deviation = (
                _CURVATURE_DEVIATION if isinstance(layer, Warp) else _BIAS_DEVIATION
            )
            precision[...] = math.prod(shape[:-1]) if shape[1:] else deviation**-2
            group[...] = count
            if len(shape) == 2 and not has_inputs:
                group += np.arange(shape[0])[:, None]
                has_inputs = True
            count = group.max(initial=count) + 1
            if len(shape) == 1 and type(layer) is Affine:
                offset = slot.span
        prior[offset], groups[offset] = 1.0, FIXED
        return cls(prior, groups)

    @classmethod
    def fixed(cls, precisions: Array) -> WeightPrior:
        """Return a prior that the evidence leaves alone."""
        return cls(precisions, np.full(len(precisions), FIXED))

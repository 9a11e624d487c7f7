"""The priors: on a network's parameters, and on a process's hyperparameters."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ..engine._affine import Affine
from ..engine._layer import Array
from ..engine._network import Network
from ..engine._warps import Warp
from ._likelihood import FIXED, LEAST_NOISE, NormalLikelihood
from ._observations import Observations

_BIAS_DEVIATION, _BEND_DEVIATION = 0.7, 0.5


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
            deviation = _BEND_DEVIATION if isinstance(layer, Warp) else _BIAS_DEVIATION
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


class Hyperparameters(NamedTuple):
    """A process's warps, and the log variances of its signal and each channel's noise.

    The inputs have `bends` and log `stretches`. All fields are vectors.
    """

    bends: Array
    stretches: Array
    output_bend: Array
    amplitude: Array
    noises: Array

    def packed(self) -> Array:
        """Return all as one vector."""
        return np.concatenate(self)

    def unpacked(self, vector: Array) -> Hyperparameters:
        """Undo `packed`, for hyperparameters of these sizes."""
        return Hyperparameters(*np.split(vector, np.cumsum([*map(len, self)])[:-1]))


class ProcessPrior(NamedTuple):
    """A normal prior on one output's hyperparameters, cut to bounds."""

    centre: Hyperparameters
    deviations: Hyperparameters
    low: Hyperparameters
    high: Hyperparameters

    @classmethod
    def of(
        cls,
        observations: Observations,
        likelihood: NormalLikelihood,
        output: int,
        bends_output: bool,
    ) -> ProcessPrior:
        """Centre it on no warps, lengths near the rows' spread, and a unit signal."""
        d, noise = observations.x.shape[1], 1 / likelihood.precisions[:, output]
        sizes = d, d, 1, 1, len(noise)

        def filled(*entries: Array | float) -> Hyperparameters:
            return Hyperparameters(*map(np.full, sizes, entries, [float] * 5))

        # The warp acts on the data: it needs every value, and would bias noisy ones.
        known = observations.weights[:, :, output] > 0
        has_gaps = (known.any(axis=1) & ~known[:, 0]).any()
        bend = 0 if has_gaps or noise[0] > 0.05**2 else 20 * bends_output
        is_fixed, logs = likelihood.is_fixed[:, output], np.log(noise)
        least = np.where(is_fixed, logs, 2 * math.log(LEAST_NOISE) - 5)
        # What a small network could fit is no noise.
        most = np.where(is_fixed, logs, np.log(10 * noise))
        return cls(
            filled(0, -math.log(1.5 * math.sqrt(d)), 0, 0, logs),
            filled(1, 2, 1, 4, math.inf),
            filled(-20, -20, -bend, -12, least),
            filled(20, 5, bend, 16, most),
        )

    @property
    def bounds(self) -> Array:
        """The least and the greatest of each packed hyperparameter, (size, 2)."""
        return np.c_[self.low.packed(), self.high.packed()]

    def penalty(self, point: Array) -> tuple[float, Array]:
        """Return minus the log density of packed hyperparameters, and its gradient."""
        deviations = self.deviations.packed()
        distance = (point - self.centre.packed()) / deviations
        return float(distance @ distance) / 2, distance / deviations

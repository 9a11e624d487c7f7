"""A fitted network."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from .._data._scaling import Scale, Scaling
from ..engine import Network
from ..engine._encoding import Encoding
from ..engine._layer import Array
from ._architecture import Architecture
from ._raw_map import RawMap

if TYPE_CHECKING:
    from typing_extensions import Self


class FittedModel(NamedTuple):
    """A network with its parameters and its units. Each part maps raw values.

    `arrays` are the parameter arrays, in the order of the architecture's layout.
    """

    architecture: Architecture
    arrays: Sequence[Array]
    inputs: Scale
    outputs: Scale

    @classmethod
    def of(cls, architecture: Architecture, theta: Array, scaling: Scaling) -> Self:
        """Return the model that holds a copy of θ."""
        arrays = [array.copy() for array in architecture.layout.split(theta)]
        return cls(architecture, arrays, scaling.inputs, scaling.outputs)

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type that the network works in."""
        return self.arrays[-1].dtype

    @property
    def theta(self) -> Array:
        """The parameters as a new flat vector."""
        return self.architecture.layout.join(self.arrays, self.dtype)

    @property
    def predictor(self) -> RawMap:
        """From rows to values or probabilities."""
        return self._part(self.architecture.predictor, self.inputs, self.outputs)

    @property
    def logits(self) -> RawMap:
        """From rows to what the link gets."""
        return self._part(self.architecture.trained, self.inputs, self.outputs)

    @property
    def encoder(self) -> RawMap:
        """From rows to the last hidden layer."""
        return self._part(self.architecture.encoder, self.inputs, None)

    @property
    def decoder(self) -> RawMap:
        """From the last hidden layer to the prediction."""
        first = len(self.architecture.encoder.layers)
        return self._part(self.architecture.decoder, None, self.outputs, first)

    def _part(
        self,
        network: Network,
        inputs: Scale | None,
        outputs: Scale | None,
        first: int = 0,
    ) -> RawMap:
        parameters = self.architecture.layout.by_layer(self.arrays)[first:]
        row_size, encoding = self.architecture.row_size, self.architecture.encoding
        if encoding and inputs:
            network = Network([encoding, *network.layers], (len(inputs.scale),))
            parameters = [[], *parameters]
            row_size += encoding.row_size
        return RawMap(network, parameters, inputs, outputs, self.dtype, row_size)

    def with_encoding(self, encoding: Encoding | None) -> Self:
        """Return the same function under an encoding with more outputs."""
        old, arrays = self.architecture, list(self.arrays)
        new = replace(old, encoding=encoding)
        if count := new.n_inputs - old.n_inputs:
            arrays[0] = np.pad(arrays[0], [(0, count), (0, 0)])
        return self._replace(architecture=new, arrays=arrays)

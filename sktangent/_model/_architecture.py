"""A network's shape, and the engine's networks that it stands for."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from .._data._shape import ShapeConstraints
from ..engine import Affine, Identity, Layer, Network, Reshape, Transpose
from ..engine._encoding import Encoding
from ..engine._layer import Array
from ..engine._layout import ParameterLayout
from ..engine._losses import (
    AbsoluteError,
    BernoulliLoss,
    CategoricalLoss,
    Loss,
    PinballLoss,
    PoissonLoss,
    SquaredError,
)
from ..engine._mirror import mirrored_layers
from ..engine._network import dense_layers, tied_layers
from ..engine._sorted import Sorted
from ._heads import Head, Task
from ._layer_checks import as_layer
from ._signs import cone_of, start_inside

LOSSES: dict[str, Loss] = {
    "squared_error": SquaredError(),
    "absolute_error": AbsoluteError(),
    "poisson": PoissonLoss(),
    "log_loss": BernoulliLoss(),
    "categorical": CategoricalLoss(),
}


@dataclass(frozen=True, eq=False)
class Architecture:
    """The user's `input_layers`, hidden layers of some `sizes`, and a head.

    There is one activation, a name or a layer, for each size. For a reconstruction the
    sizes are the encoder's, and the decoder is tied to it. A `shape` holds the weights
    to signs that guarantee it. Its networks take the outputs of any `encoding`.
    """

    n_features: int
    sizes: tuple[int, ...]
    activations: tuple[str | Layer, ...]
    head: Head
    input_layers: tuple[Layer, ...] = ()
    shape: ShapeConstraints | None = None
    encoding: Encoding | None = None

    @property
    def n_inputs(self) -> int:
        """The width of the rows that its networks take."""
        return self.encoding.width if self.encoding else self.n_features

    @cached_property
    def signs(self) -> ShapeConstraints | None:
        """The `shape`, by those inputs. A level or a gap may have any effect."""
        if not (self.shape and (encoding := self.encoding)):
            return self.shape
        bound = (
            signs[:, encoding.sources] * ~encoding.is_tabled for signs in self.shape
        )
        return ShapeConstraints(*bound)

    @property
    def loss(self) -> Loss:
        """The value loss."""
        if levels := self.head.levels:
            return PinballLoss(levels)
        loss = self.head.loss
        return LOSSES[loss] if isinstance(loss, str) else loss

    @cached_property
    def front(self) -> Network:
        """The layers before the hidden ones. Their output is flat."""
        body, rows = list(self.input_layers), (self.n_inputs,)
        if len(shape := Network(body, rows).shapes[-1]) != 1:
            body.append(Reshape((math.prod(shape),)))
        return Network(body, rows)

    @cached_property
    def encoder(self) -> Network:
        """The layers up to the last hidden one."""
        hidden = dense_layers(self.sizes, [as_layer(a) for a in self.activations])
        return Network([*self.front.layers, *hidden], (self.n_inputs,))

    @cached_property
    def trained(self) -> Network:
        """All layers but the link, which the loss and the norms apply themselves."""
        body, head, d = self.encoder.layers, self.head, self.n_inputs
        if head.task is Task.RECONSTRUCTION:
            rest = self._tied_decoder()
        else:
            rest = [Affine(head.n_outputs)]
        if type(last := as_layer(head.activation)) is not Identity:
            rest.append(last)
        network = Network([*body, *rest], (d,))
        network._cone = self.signs and cone_of(self.signs, self.sizes)
        return network

    def _tied_decoder(self) -> list[Layer]:
        """Return the encoder's mirror image, without the output's activation."""
        front, tying = self.front, self.head.tying or Transpose()
        first, (width,) = len(front.layers), front.shapes[-1]
        activations = [*map(as_layer, self.activations[-2::-1]), Identity()]
        hidden = self.encoder.layers[first:]
        tied = tied_layers(hidden, width, activations, tying, first)
        return tied + mirrored_layers(front.layers, front.shapes)

    @cached_property
    def predictor(self) -> Network:
        """All layers."""
        link = [] if isinstance(self.loss.link, Identity) else [self.loss.link]
        link += [Sorted()] * (len(self.head.levels) > 1)
        return Network([*self.trained.layers, *link], (self.n_inputs,))

    @cached_property
    def decoder(self) -> Network:
        """The layers after the last hidden one."""
        rest = self.predictor.layers[len(self.encoder.layers) :]
        return Network(rest, self.encoder.shapes[-1])

    @cached_property
    def layout(self) -> ParameterLayout:
        """The places of the parameters."""
        return self.predictor._layout

    @cached_property
    def row_size(self) -> int:
        """The numbers that one row's states take."""
        return sum(math.prod(shape) for shape in self.predictor.shapes[1:])

    @property
    def is_smooth(self) -> bool:
        """Whether no layer has a kink."""
        return all(layer.is_smooth for layer in self.trained.layers)

    def dense(self, arrays: Sequence[Array]) -> list[list[Array]]:
        """Return [W, b] of each affine layer after the user's; [b] of each tied one."""
        owned = self.layout.by_owner(arrays)[len(self.input_layers) :]
        return [some for some in owned if some]

    def initial_parameters(
        self, seed: int, dtype: Any, constant: Array, is_gentle: bool
    ) -> Array:
        """Draw θ. Columns that are `constant` start, and so stay, without effect.

        A gentle start has small outer matrices and scattered biases. A full-batch
        solver ends near where it starts, and between the rows that function is the
        better guess.
        """
        rng = np.random.default_rng(seed)
        theta = self.trained.initial_parameters(rng)
        arrays = self.layout.split(theta)
        dense = [some for some in self.dense(arrays) if len(some) == 2]
        if self.shape:
            theta[:] = start_inside(self.trained, theta, rng)
        elif is_gentle:
            dense[0][0] *= 0.5
            dense[-1][0] *= 0.3
            for _, bias in dense[:-1]:
                bias += 0.3 * rng.standard_normal(len(bias))
        if not self.input_layers:
            dense[0][0][constant] = 0
        return theta.astype(dtype)

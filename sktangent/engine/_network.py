"""Networks: compositions of layers."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from ._activations import Identity
from ._affine import Affine, FixedAffine, Tied, Tying
from ._cone import Cone
from ._layer import Array, Layer, Parameters, Shape
from ._layout import ParameterLayout
from ._warps import Warp

# A Hessian is found in blocks, to bound the memory.
_HESSIAN_BLOCK_ENTRIES = 1 << 20


class Network:
    """A composition of layers. It holds no parameters.

    Training keeps all parameters in one flat vector θ, layer after layer.

    Parameters
    ----------
    layers : sequence of Layer
        The layers, first to last.
    input_shape : tuple of int
        The shape of one input state.

    Attributes
    ----------
    layers : tuple of Layer
        The layers.
    shapes : list of tuple
        The shape of the input, then of each layer's output.
    """

    # The signs that training must keep θ to, if any.
    _cone: Cone | None = None

    def __init__(self, layers: Sequence[Layer], input_shape: Shape) -> None:
        self.layers = tuple(layers)
        self.shapes = [tuple(input_shape)]
        for layer in self.layers:
            self.shapes.append(tuple(layer.output_shape(self.shapes[-1])))

    @cached_property
    def _layout(self) -> ParameterLayout:
        # Made on demand: a decoder alone has none, as it is tied to layers outside it.
        return ParameterLayout(self.layers, self.shapes)

    @property
    def n_parameters(self) -> int:
        """The length of θ. A tied matrix counts once."""
        return self._layout.size

    def __getstate__(self) -> dict[str, Any]:
        return {"layers": self.layers, "shapes": self.shapes}

    def __setstate__(self, state: dict[str, Any]) -> None:
        Network.__init__(self, state["layers"], state["shapes"][0])

    def initial_parameters(self, rng: np.random.Generator) -> Array:
        """Draw a flat θ to start training from.

        Parameters
        ----------
        rng : numpy.random.Generator
            The source of randomness.

        Returns
        -------
        ndarray of shape (n_parameters,)
        """
        drawn = [
            np.ravel(parameter)
            for layer, shape in zip(self.layers, self.shapes, strict=False)
            for parameter in layer.initial_parameters(shape, rng)
        ]
        return np.concatenate([np.empty(0), *drawn])

    def unpack(self, theta: Array) -> list[Parameters]:
        """Return each layer's parameters as views of a flat vector.

        Parameters
        ----------
        theta : ndarray of shape (n_parameters,)
            The flat vector.

        Returns
        -------
        list of list of ndarray
            What each layer's operations take as `theta`.
        """
        return self._layout.by_layer(self._layout.split(theta))

    def value(self, parameters: Sequence[Parameters], x: Any) -> Array:
        """Return F(x).

        Parameters
        ----------
        parameters : list of list of ndarray
            Each layer's parameters, from :meth:`unpack`.
        x : ndarray of shape (n,) + input_shape
            The rows.

        Returns
        -------
        ndarray of shape (n,) + output_shape
        """
        for layer, theta in zip(self.layers, parameters, strict=False):
            x = layer.value(theta, x)
        return x

    def derivative(self, parameters: Sequence[Parameters], x: Any, v: Array) -> Array:
        """Return DF(x)·v for k directions at each row.

        Parameters
        ----------
        parameters : list of list of ndarray
            Each layer's parameters, from :meth:`unpack`.
        x : ndarray of shape (n,) + input_shape
            The rows.
        v : ndarray of shape (k, n) + input_shape or (k, 1) + input_shape
            The directions.

        Returns
        -------
        ndarray of shape (k, n) + output_shape
        """
        for layer, theta in zip(self.layers, parameters, strict=False):
            if not layer._broadcasts:
                v = np.broadcast_to(v, (len(v), *x.shape))
            v = layer._each(layer.derivative, theta, x, v)
            x = layer.value(theta, x)
        return np.broadcast_to(v, (len(v), *x.shape))

    def jacobian(self, parameters: Sequence[Parameters], x: Any) -> Array:
        """Return DF(x) for flat inputs and outputs.

        It takes one adjoint for each output or one derivative for each input,
        whichever are fewer.

        Parameters
        ----------
        parameters : list of list of ndarray
            Each layer's parameters, from :meth:`unpack`.
        x : ndarray of shape (n, d)
            The rows.

        Returns
        -------
        ndarray of shape (n, m, d)
        """
        (d,), (m,) = self.shapes[0], self.shapes[-1]
        if d < m:
            axes = np.eye(d, dtype=x.dtype)[:, None]
            return self.derivative(parameters, x, axes).transpose(1, 2, 0)
        tape = []
        for layer, theta in zip(self.layers, parameters, strict=False):
            tape.append((layer, theta, x))
            x = layer.value(theta, x)
        if m == 1:
            e = np.ones(x.shape, x.dtype)
            for layer, theta, x in reversed(tape):
                e = layer.adjoint(theta, x, e)
            return e[:, None]
        e = np.eye(m, dtype=x.dtype)[:, None].repeat(len(x), axis=1)
        for layer, theta, x in reversed(tape):
            e = layer._each(layer.adjoint, theta, x, e)
        return e.transpose(1, 0, 2)

    def _hessian(self, parameters: Sequence[Parameters], x: Array) -> Array:
        """Return D²F(x) for flat inputs and outputs, as (n, m, d, d).

        A row of it is the gradient of ⟨DF·v, w⟩, for an axis v and an output w.
        """
        (n, d), (m,) = x.shape, self.shapes[-1]
        if cut := self._basis_position():
            return self._hessian_past(cut, parameters, x)
        found, step = (
            np.empty((n, m, d, d), x.dtype),
            max(_HESSIAN_BLOCK_ENTRIES // (n * d), 1),
        )
        for start in range(0, d, step):
            axes = np.eye(min(step, d - start), d, start, x.dtype)
            z, v, tape = x.repeat(len(axes), axis=0), np.tile(axes, (n, 1)), []
            for layer, theta in zip(self.layers, parameters, strict=False):
                tape.append((layer, theta, z, v))
                z, v = layer.value(theta, z), layer.derivative(theta, z, v)
            for output in range(m):
                e, w = np.zeros((2, len(z), m), x.dtype)
                w[:, output] = 1
                for layer, theta, z, v in reversed(tape):
                    e = layer.adjoint(theta, z, e) + layer.second_adjoint(
                        theta, z, v, w
                    )
                    w = layer.adjoint(theta, z, w)
                found[:, output, start : start + step] = e.reshape(n, -1, d)
        # The two halves differ by rounding.
        return (found + found.swapaxes(2, 3)) / 2

    def _basis_position(self) -> int:
        """Return the position of a last fixed matrix that only warps follow, or 0."""
        kept = [i for i, layer in enumerate(self.layers) if not isinstance(layer, Warp)]
        return kept[-1] if kept and type(self.layers[kept[-1]]) is FixedAffine else 0

    def _hessian_past(
        self, cut: int, parameters: Sequence[Parameters], x: Array
    ) -> Array:
        """Return the Hessian from that of a field's few modes, by the chain rule."""
        modes, basis = Network(self.layers[:cut], self.shapes[0]), self.layers[cut]
        z = basis.value((), modes.value(parameters, x))
        first, second = (
            basis.derivative((), z, np.moveaxis(table, (1, 0), (-1, -2)))
            for table in (modes.jacobian(parameters, x), modes._hessian(parameters, x))
        )
        for warp, theta in zip(
            self.layers[cut + 1 :], parameters[cut + 1 :], strict=True
        ):
            bend = warp.second_adjoint(theta, z, first, first[:, None])
            first, second = (warp.derivative(theta, z, v) for v in (first, second))
            z, second = warp.value(theta, z), second + bend
        return second.transpose(2, 3, 0, 1)


def dense_layers(sizes: Sequence[int], activations: Sequence[Layer]) -> list[Layer]:
    """Return the layers of the paper's MLP (section 4).

    Parameters
    ----------
    sizes : sequence of int
        The fan-out of each affine layer.
    activations : sequence of Layer
        The activation after each affine layer.

    Returns
    -------
    list of Layer
    """
    return _interleaved([Affine(size) for size in sizes], activations)


def tied_layers(
    encoder: Sequence[Layer],
    n_features: int,
    activations: Sequence[Layer],
    tying: Tying,
    first: int = 0,
) -> list[Layer]:
    """Return the decoder of the paper's autoencoder (section 5).

    Parameters
    ----------
    encoder : sequence of Layer
        The layers that come before the decoder, from :func:`dense_layers`.
    n_features : int
        The encoder's fan-in.
    activations : sequence of Layer
        The activation after each tied layer, in the decoder's order.
    tying : Tying
        The map τ from each of the encoder's matrices to the decoder's.
    first : int, default=0
        The position of the encoder's first layer in the network.

    Returns
    -------
    list of Layer
    """
    decoder: list[Layer] = []
    fan_in = n_features
    for position, layer in enumerate(encoder, first):
        if isinstance(layer, Affine):
            decoder.insert(0, Tied(fan_in, position, tying))
            fan_in = layer.n_outputs
    return _interleaved(decoder, activations)


def _interleaved(maps: Sequence[Layer], activations: Sequence[Layer]) -> list[Layer]:
    pairs = zip(maps, activations, strict=True)
    return [layer for pair in pairs for layer in pair if type(layer) is not Identity]

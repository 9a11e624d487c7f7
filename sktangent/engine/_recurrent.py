"""One cell applied along a sequence."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ._activations import Tanh
from ._affine import Affine, as_batch
from ._layer import Array, Layer, Parameters, Shape, are_layers, is_count
from ._network import Network


@dataclass(frozen=True)
class Recurrent(Layer):
    """The layer hₜ = cell([xₜ, hₜ₋₁]), from h₀ = 0, on states (length, channels).

    Its parameters are the cell's, layer after layer.

    Parameters
    ----------
    n_units : int
        The size of h.
    cell : sequence of Layer, default=None
        Layers from a flat state of channels + n_units numbers, the input's first, to
        one of n_units. None is `[Affine(n_units), Tanh()]`, which starts with an
        orthogonal matrix on h so that it neither forgets nor amplifies.
    return_sequences : bool, default=False
        Whether the output is every h, (length, n_units), or the last, (n_units,).

    Examples
    --------
    >>> from sktangent.engine import Recurrent
    >>> Recurrent(16).output_shape((50, 3))
    (16,)
    """

    n_units: int
    cell: Sequence[Layer] | None = None
    return_sequences: bool = False
    _broadcasts = True

    def __post_init__(self) -> None:
        if not is_count(self.n_units):
            raise ValueError(
                f"Recurrent's n_units={self.n_units!r} is not valid. Use an integer of "
                "at least 1."
            )
        object.__setattr__(self, "n_units", int(self.n_units))
        if self.cell is None:
            return
        if not are_layers(self.cell):
            raise ValueError(
                f"Recurrent's cell={self.cell!r} is not valid. Use a list of "
                "sktangent.engine.Layer instances, or None."
            )
        object.__setattr__(self, "cell", tuple(self.cell))

    @property
    def _parts(self) -> Sequence[Layer]:
        return (Affine(self.n_units), Tanh()) if self.cell is None else self.cell

    @property
    def is_smooth(self) -> bool:  # type: ignore[override]
        return all(layer.is_smooth for layer in self._parts)

    def _network(self, input_shape: Shape) -> Network:
        if len(input_shape) != 2:
            raise ValueError(
                f"{self!r} needs states of shape (length, channels), but its input has "
                f"shape {input_shape}. Put a Reshape layer before it."
            )
        network = Network(self._parts, (input_shape[1] + self.n_units,))
        if network.shapes[-1] != (self.n_units,):
            raise ValueError(
                f"Recurrent's cell gives states of shape {network.shapes[-1]}, but "
                f"n_units={self.n_units}. End it with a layer of that size."
            )
        return network

    def output_shape(self, input_shape: Shape) -> Shape:
        state = self._network(input_shape).shapes[-1]
        return (input_shape[0], *state) if self.return_sequences else state

    def parameter_shapes(self, input_shape: Shape) -> tuple[Shape, ...]:
        return tuple(slot.shape for slot in self._network(input_shape)._layout.slots)

    def initial_parameters(
        self, input_shape: Shape, rng: np.random.Generator
    ) -> Parameters:
        if self.cell is not None:
            network = self._network(input_shape)
            return network._layout.split(network.initial_parameters(rng))
        c, m = input_shape[1], self.n_units
        # A weak drive keeps tanh near its linear part, where the past is not lost.
        drive = 0.5 * rng.standard_normal((c, m)) / math.sqrt(c * input_shape[0])
        rotation = np.linalg.qr(rng.standard_normal((m, m)))[0]
        return np.vstack([drive, rotation]), np.zeros(m)

    def value(self, theta: Parameters, x: Array) -> Array:
        return Unrolled(self, theta, x).value

    def derivative(self, theta: Parameters, x: Array, v: Array) -> Array:
        run = Unrolled(self, theta, x)
        found = run.output(run.push(v.reshape(-1, *x.shape)))
        return found.reshape(*v.shape[:-3], *run.value.shape)

    def adjoint(self, theta: Parameters, x: Array, e: Array) -> Array:
        run = Unrolled(self, theta, x)
        found = run.input(run.pull(e.reshape(-1, *run.value.shape)))
        return found.reshape(*e.shape[: -run.value.ndim], *x.shape)

    def parameter_adjoint(self, theta: Parameters, x: Array, e: Array) -> Parameters:
        run = Unrolled(self, theta, x)
        return run.gradient(run.pull(e[None]))

    def second_adjoint(self, theta: Parameters, x: Array, v: Array, w: Array) -> Array:
        run = Unrolled(self, theta, x)
        pairs = run.push(v[None]), run.pull(w[None])
        return run.input(run.pull(np.zeros_like(w[None]), pairs))[0]

    def mixed_adjoint(
        self, theta: Parameters, x: Array, v: Array, w: Array
    ) -> Parameters:
        run = Unrolled(self, theta, x)
        pairs = run.push(v[None]), run.pull(w[None])
        return run.gradient(run.pull(np.zeros_like(w[None]), pairs), pairs)


# An array (time, k, rows, *state) for the cell's input and for each layer's output.
Tape = list[Array]
# The tapes of k tangents and of their signals.
TapePair = tuple[Tape, Tape]


class Unrolled:
    """A recurrence at some rows: Algorithm 3.2 over the cell's copies.

    Only what depends on the step before runs in a loop. Gradients and curvature take
    all times as rows of one batch.
    """

    def __init__(self, layer: Recurrent, theta: Parameters, x: Array) -> None:
        network = layer._network(x.shape[1:])
        self.layout, self.shapes, self.theta = network._layout, network.shapes, theta
        self.cell = list(zip(network.layers, self.layout.by_layer(theta), strict=True))
        self.n_rows, self.length, self.n_channels = x.shape
        self.dtype = np.result_type(x, np.float32, *theta)
        self.return_sequences = layer.return_sequences
        tape = self._forward(x[None], None)
        self.states = [states[:, 0] for states in tape]
        self.value = self.output(tape)[0]

    def _tape(self, k: int) -> Tape:
        batch = self.length, k, self.n_rows
        return [np.empty((*batch, *shape), self.dtype) for shape in self.shapes]

    def _forward(self, stack: Array, states: Tape | None) -> Tape:
        """Run the cell, or its derivative at some `states`."""
        tape, c = self._tape(len(stack)), self.n_channels
        tape[0][..., :c] = np.moveaxis(stack, 2, 0)
        for t in range(self.length):
            tape[0][t, ..., c:] = tape[-1][t - 1] if t else 0
            for i, (f, theta) in enumerate(self.cell):
                tape[i + 1][t] = (
                    f.value(theta, tape[i][t, 0])
                    if states is None
                    else f._each(f.derivative, theta, states[i][t], tape[i][t])
                )
        return tape

    def push(self, v: Array) -> Tape:
        """Return the tangents everywhere, given a stack of the input's."""
        return self._forward(v, self.states)

    def pull(self, e: Array, pairs: TapePair | None = None) -> Tape:
        """Return the adjoints everywhere, given a stack of the output's.

        With `pairs`, each layer adds its Σ (v ⌟ D²f)*·w on the way.
        """
        tape = self._tape(len(e))
        curvature = [self._curvature(i, pairs) for i in range(len(self.cell))]
        for t in reversed(range(self.length)):
            if t == self.length - 1:
                tape[-1][t] = 0 if self.return_sequences else e
            else:
                tape[-1][t] = tape[0][t + 1, ..., self.n_channels :]
            if self.return_sequences:
                tape[-1][t] += e[:, :, t]
            for i, (f, theta) in reversed(list(enumerate(self.cell))):
                x = self.states[i][t]
                tape[i][t] = f._each(f.adjoint, theta, x, tape[i + 1][t])
                if (extra := curvature[i]) is not None:
                    tape[i][t] += extra[t]
        return tape

    def _curvature(self, i: int, pairs: TapePair | None) -> Array | None:
        (f, theta), x = self.cell[i], self.states[i]
        if pairs is None or type(f).second_adjoint is Layer.second_adjoint:
            return None
        total = sum(f.second_adjoint(theta, as_batch(x), *p) for p in _each(pairs, i))
        return np.reshape(total, x.shape)

    def gradient(
        self, errors: Tape, pairs: TapePair | None = None, rows: slice = slice(None)
    ) -> Parameters:
        """Return ∇*f·e + Σ (v ⌟ D∇f)*·w, summed over the times and some rows."""
        found = [np.zeros(np.shape(array), self.dtype) for array in self.theta]
        for i, totals in enumerate(self.layout.by_layer(found)):
            if not totals:
                continue
            (f, theta), x = self.cell[i], as_batch(self.states[i][:, rows])
            e = as_batch(errors[i + 1][:, 0, rows])
            shares = [f.parameter_adjoint(theta, x, e)]
            if pairs is not None:
                shares += [f.mixed_adjoint(theta, x, *p) for p in _each(pairs, i, rows)]
            for total, *terms in zip(totals, *shares, strict=True):
                total += sum(terms)
        return found

    def output(self, tape: Tape) -> Array:
        """Return the stack that leaves the layer, from a tape that ran forward."""
        return np.moveaxis(tape[-1], 0, 2) if self.return_sequences else tape[-1][-1]

    def input(self, tape: Tape) -> Array:
        """Return the stack that leaves the layer, from a tape that ran back."""
        return np.moveaxis(tape[0][..., : self.n_channels], 0, 2)


def _each(
    pairs: TapePair, i: int, rows: slice = slice(None)
) -> Iterator[tuple[Array, Array]]:
    """Yield each tangent that enters layer i, with the signal that returns to it."""
    v, w = pairs[0][i], pairs[1][i + 1]
    for j in range(v.shape[1]):
        yield as_batch(v[:, j, rows]), as_batch(w[:, j, rows])

"""The sweep: the one place where gradients are computed."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from ._affine import Affine
from ._layer import Array
from ._network import Network
from ._steps import step_for
from ._steps._plain import Buffers, Step

# seed(z, u, e, w) reads the outputs z (n, m) and their tangents u (n, k, m), and writes
# the objective's derivatives with respect to them into e and w.
Seed: TypeAlias = Callable[[Array, Array, Array, Array], None]


class Sweep:
    """The buffers and steps for batches of one size.

    The network's output is flat. Directions are rows-first, (n, k, *input_shape);
    one row of them stands for all rows.
    """

    def __init__(
        self,
        network: Network,
        theta: Array,
        gradient: Array,
        n_rows: int,
        n_tangents: int,
        unstacked: bool = False,
    ) -> None:
        unstacked = unstacked and type(network.layers[0]) is Affine
        shapes = [(1 + n_tangents, n_rows, *shape) for shape in network.shapes]
        if unstacked:
            shapes[0] = (1, 0)
        jets = [np.empty(shape, theta.dtype) for shape in shapes]
        cojets = [np.empty(shape, theta.dtype) for shape in shapes]
        parameters, gradients = network.unpack(theta), network.unpack(gradient)
        self.n_parameters = network.n_parameters
        layout = network._layout
        pairs = zip(layout.read, layout.owned, strict=True)
        self.n_lent = [len(read) - len(owned) for read, owned in pairs]
        self.steps: list[Step] = []
        self.shares: list[tuple[Array, Array]] = []
        for i, layer in enumerate(network.layers):
            lent = gradients[i][: self.n_lent[i]]
            shares = [np.empty_like(array) for array in lent]
            gradients[i] = [*shares, *gradients[i][len(lent) :]]
            self.shares += zip(lent, shares, strict=True)
            buffers = Buffers(
                parameters[i],
                gradients[i],
                jets[i],
                jets[i + 1],
                cojets[i],
                cojets[i + 1],
                is_first=i == 0,
                is_unstacked=unstacked and i == 0,
            )
            self.steps.append(step_for(layer, buffers))
        self.first, self.steps_back = self.steps[0], self.steps[::-1]
        self.z, self.u = jets[-1][0], jets[-1][1:].swapaxes(0, 1)
        self.e, self.w = cojets[-1][0], cojets[-1][1:].swapaxes(0, 1)

    def run(self, x: Any, v: Array | None, seed: Seed) -> None:
        """Write the gradient: Algorithm 3.2, and with no tangents Algorithm 3.1."""
        self.first.load(x, None if v is None else v.swapaxes(0, 1))
        for step in self.steps:
            step.forward()
        seed(self.z, self.u, self.e, self.w)
        for step in self.steps_back:
            step.backward()
        for owners, share in self.shares:
            owners += share


class ReverseSweep(Sweep):
    """The same steps in another order, for fewer outputs than directions.

    One adjoint for each output j gives the Jacobian, and with it every u = DF·v. The
    tangent term's gradient is that of Σₖ ⟨wₖ, DF·vₖ⟩ = Σⱼ ⟨1ⱼ, DF·Σₖ wₖⱼ vₖ⟩, so one
    tangent for each output then does the work of all k. Its signals are the adjoints
    already found. The input is flat.
    """

    def __init__(
        self, network: Network, theta: Array, gradient: Array, n_rows: int
    ) -> None:
        (m,) = network.shapes[-1]
        super().__init__(network, theta, gradient, n_rows, m)
        self.w[...] = np.eye(m)
        self.jacobian = self.first.w_in.reshape(m, n_rows, -1).transpose(1, 2, 0)
        self.merged = self.first.v.reshape(m, n_rows, -1).transpose(1, 2, 0)

    def run(self, x: Any, v: Array | None, seed: Seed) -> None:
        """Write the gradient. If `v` is None, the directions are the input's axes."""
        self.first.load(x, None)
        for step in self.steps:
            step.push_value()
        for step in self.steps_back:
            step.pull_signals()
        if v is None:
            seed(self.z, self.jacobian, self.e, self.merged)
        else:
            u = v @ self.jacobian
            w = np.empty_like(u)
            seed(self.z, u, self.e, w)
            self.merged[...] = v.swapaxes(1, 2) @ w
        for step in self.steps:
            step.push_tangents()
        for step in self.steps_back:
            step.pull_error()
        for owners, share in self.shares:
            owners += share


class ObservationSweep(Sweep):
    """The same steps, with the gradient left unsummed over the rows.

    Each row is one observation ⟨F(x), e⟩ + ⟨DF(x)·v, w⟩, with one tangent at most.
    """

    def __init__(
        self, network: Network, theta: Array, n_rows: int, has_tangents: bool
    ) -> None:
        super().__init__(
            network, theta, np.empty_like(theta), n_rows, int(has_tangents)
        )
        self.layout = network._layout

    def gradients(self, x: Array, v: Array, e: Array, w: Array, out: Array) -> None:
        """Write each observation's gradient into a row of `out`, (n, n_parameters)."""

        def seed(z: Array, u: Array, errors: Array, signals: Array) -> None:
            errors[...], signals[...] = e, w[:, None]

        self.run(x, v[:, None], seed)
        arrays = self.layout.by_layer(self.layout.split_rows(out))
        for step, read, n_lent in zip(self.steps, arrays, self.n_lent, strict=True):
            shares = [np.empty_like(array) for array in read[:n_lent]]
            if read:
                step.write_row_gradients([*shares, *read[n_lent:]])
            for array, share in zip(read, shares, strict=False):
                array += share

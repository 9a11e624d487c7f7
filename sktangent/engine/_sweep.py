"""The sweep: the one place where gradients are computed."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from ._affine import Affine
from ._compiled._calls import addition, row_multiplication
from ._compiled._program import Action, aligned, fused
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
        is_sparse: bool = False,
    ) -> None:
        unstacked = unstacked and type(network.layers[0]) is Affine
        shapes = [(1 + n_tangents, n_rows, *shape) for shape in network.shapes]
        if unstacked:
            shapes[0] = (1, 0)
        jets = [aligned(shape, theta.dtype) for shape in shapes]
        cojets = [aligned(shape, theta.dtype) for shape in shapes]
        parameters, gradients = network.unpack(theta), network.unpack(gradient)
        self.n_parameters = network.n_parameters
        layout = network._layout
        pairs = zip(layout.read, layout.owned, strict=True)
        self.n_lent = [len(read) - len(owned) for read, owned in pairs]
        self.steps: list[Step] = []
        # The steps from the first with parameters on, the last first.
        self.learning: list[Step] = []
        self.shares: list[Action] = []
        for i, layer in enumerate(network.layers):
            lent = gradients[i][: self.n_lent[i]]
            shares = [np.zeros_like(array) for array in lent]
            gradients[i] = [*shares, *gradients[i][len(lent) :]]
            self.shares += map(addition, lent, shares)
            buffers = Buffers(
                parameters[i],
                gradients[i],
                jets[i],
                jets[i + 1],
                cojets[i],
                cojets[i + 1],
                is_first=not self.learning,
                is_unstacked=unstacked and i == 0,
                is_sparse=is_sparse and unstacked and i == 0,
            )
            self.steps.append(step_for(layer, buffers))
            if self.learning or parameters[i]:
                self.learning.insert(0, self.steps[-1])
        self.first = self.steps[0]
        self.z, self.u = jets[-1][0], jets[-1][1:].swapaxes(0, 1)
        self.e, self.w = cojets[-1][0], cojets[-1][1:].swapaxes(0, 1)

    def algorithm(self) -> tuple[list[Action], list[Action]]:
        """Return Algorithm 3.2, or with no tangents 3.1, before and after the seed."""
        return (
            [step.forward for step in self.steps],
            [step.backward for step in self.learning],
        )

    @cached_property
    def halves(self) -> tuple[list[Action], list[Action]]:
        """The algorithm, with neighbouring programs joined."""
        before, after = self.algorithm()
        return fused(before), fused(after + self.shares)

    @property
    def inputs(self) -> tuple[Array, Array]:
        """The buffers that a compiled sweep loads x and v into, rows first."""
        return self.first.x, self.first.v.swapaxes(0, 1)

    def load(self, x: Any, v: Array | None) -> None:
        """Take the rows and their directions. None keeps the last directions."""
        self.first.load(x, None if v is None else v.swapaxes(0, 1))

    def pushed(self, x: Any, v: Array | None) -> Sweep:
        """Write the outputs z and their tangents u, and return the sweep."""
        self.load(x, v)
        for action in self.halves[0]:
            action()
        return self

    def run(self, x: Any, v: Array | None, seed: Seed) -> None:
        """Write the gradient."""
        self.pushed(x, v)
        seed(self.z, self.u, self.e, self.w)
        for action in self.halves[1]:
            action()


class ReverseSweep(Sweep):
    """The same steps in another order, for fewer outputs than directions.

    One adjoint for each output j gives the Jacobian, and with it every u = DF·v. The
    tangent term's gradient is that of Σₖ ⟨wₖ, DF·vₖ⟩ = Σⱼ ⟨1ⱼ, DF·Σₖ wₖⱼ vₖ⟩, so one
    tangent for each output then does the work of all k. Its signals are the adjoints
    already found. The input is flat. With no `n_directions` they are its axes.
    """

    def __init__(
        self,
        network: Network,
        theta: Array,
        gradient: Array,
        n_rows: int,
        n_directions: int = 0,
    ) -> None:
        (d,), (m,) = network.shapes[0], network.shapes[-1]
        super().__init__(network, theta, gradient, n_rows, m)
        self.w[...] = np.eye(m)
        self.jacobian = self.first.w_in.reshape(m, n_rows, d).transpose(1, 2, 0)
        self.merged = self.first.v.reshape(m, n_rows, d).transpose(1, 2, 0)
        self.directions = np.empty((n_rows, n_directions, d), theta.dtype)
        self.u, self.w = self.jacobian, self.merged
        if n_directions:
            self.u, self.w = np.empty((2, n_rows, n_directions, m), theta.dtype)

    def algorithm(self) -> tuple[list[Action], list[Action]]:
        before: list[Action] = [step.push_value for step in self.steps]
        before += [step.pull_signals for step in self.steps[::-1]]
        after: list[Action] = [step.push_tangents for step in self.steps]
        after += [step.pull_error for step in self.learning]
        if (v := self.directions).size:
            before.append(row_multiplication(self.u, v, self.jacobian))
            merged, w = self.merged.swapaxes(1, 2), self.w.swapaxes(1, 2)
            after.insert(0, row_multiplication(merged, w, v))
        return before, after

    @property
    def inputs(self) -> tuple[Array, Array]:
        return self.first.x, self.directions

    def load(self, x: Any, v: Array | None) -> None:
        self.first.load(x, None)
        if v is not None:
            self.directions[...] = v


def jacobian_sweep(network: Network, theta: Array, n_rows: int) -> Sweep:
    """Return the cheaper sweep whose u is the Jacobian, (n, d, m), for flat rows."""
    (d,), (m,) = network.shapes[0], network.shapes[-1]
    shared = network, theta, np.empty_like(theta), n_rows
    if m < d:
        return ReverseSweep(*shared)
    sweep = Sweep(*shared, d)
    sweep.load(np.zeros((n_rows, d)), np.eye(d)[None])
    return sweep


class ObservationSweep(Sweep):
    """The same steps, with the gradient left unsummed over the rows.

    Each row is one observation ⟨F(x), e⟩ + ⟨DF(x)·v, w⟩, with one tangent at most.
    """

    def __init__(
        self, network: Network, theta: Array, n_rows: int, has_tangents: bool
    ) -> None:
        gradient = np.empty_like(theta)
        super().__init__(network, theta, gradient, n_rows, int(has_tangents))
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

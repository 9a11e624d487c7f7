"""The objective: a value loss, tangent terms and weight decay, on one batch."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ._batch import Batch
from ._compiled._calls import addition, copy
from ._compiled._program import Action, Program, fused
from ._compiled._seeds import CompiledSeed, compiled_seed
from ._layer import Array
from ._losses import Loss
from ._network import Network
from ._norms import Norm
from ._sweep import ReverseSweep, Sweep


class TangentTerm(NamedTuple):
    """A term μ·R, on the output of the first `depth` layers (all if None)."""

    mu: float
    norm: Norm
    depth: int | None = None


class Objective:
    """Σ rows [J + Σ terms μ·R] + λ·½‖θ‖², and its gradient.

    It reads `theta` and writes `gradient` in place, so a solver sees two flat vectors.
    A saturated activation overflows harmlessly: call it under `np.errstate`. The decay
    spares the last `n_free` parameters.
    """

    def __init__(
        self,
        network: Network,
        loss: Loss,
        terms: Sequence[TangentTerm],
        alpha: float,
        theta: Array,
        n_free: int = 0,
    ) -> None:
        self.network, self.loss, self.terms, self.alpha = network, loss, terms, alpha
        self.theta, self.free = theta, slice(len(theta) - n_free, None)
        self.gradient = np.zeros_like(theta)
        self._sweeps: dict[tuple[int, ...], tuple[Sweep, CompiledSeed | None]] = {}
        # The first term shares the value loss's sweep, if it ends where that does.
        self._joint = 0 if terms and terms[0].mu and terms[0].depth is None else -1
        self._others = [i for i in range(self._joint + 1, len(terms)) if terms[i].mu]
        self._other_gradient = np.zeros_like(theta) if self._others else theta[:0]

    def decay(self) -> float:
        """Return λ·½‖θ‖². Its gradient, λθ, is the solver's to add once a step."""
        decayed = self.theta[: self.free.start]
        return 0.5 * self.alpha * float(decayed.dot(decayed))

    def __call__(self, batch: Batch, scale: float) -> list[float]:
        """Return J and each μ·R, times `scale`; write the gradient of their sum."""
        values = [0.0] * (1 + len(self.terms))
        self._run(self._joint, batch, scale, values)
        for index in self._others:
            size = self._run(index, batch, scale, values)
            self.gradient[:size] += self._other_gradient[:size]
        return values

    def _run(self, index: int, batch: Batch, scale: float, values: list[float]) -> int:
        x, v, *given = _arrays(batch, index)
        y, row_weights, targets, weights = given

        def seed(z: Array, u: Array, e: Array, w: Array) -> None:
            if index == self._joint:
                factor = scale if row_weights is None else scale * row_weights
                values[0] = self.loss(z, y, factor, e)
            else:
                e.fill(0)
            if index >= 0:
                mu, norm, _ = self.terms[index]
                factor = mu * scale if weights is None else (mu * scale) * weights
                values[1 + index] = norm(z, u, targets, factor, e, w)

        sweep, compiled = self._sweep_for(index, batch)
        if compiled is None:
            sweep.run(x, v, seed)
        else:
            compiled.load(given, scale)
            sweep.run(x, v, compiled)
            _add_totals(values, index, compiled, 1.0)
        return sweep.n_parameters

    def _sweep_for(self, index: int, batch: Batch) -> tuple[Sweep, CompiledSeed | None]:
        x, v, *given = _arrays(batch, index)
        key = index, len(batch.y), *[array is None for array in given]
        if key not in self._sweeps:
            sweep = self._new_sweep(index, x, v)
            loss = self.loss if index == self._joint else None
            mu, norm, _ = self.terms[index] if index >= 0 else (0.0, None, None)
            if loss is None:
                given[:2] = None, None
            self._sweeps[key] = sweep, compiled_seed(sweep, loss, mu, norm, given)
        return self._sweeps[key]

    def _new_sweep(self, index: int, x: Any, v: Array | None) -> Sweep:
        """Return the cheaper sweep."""
        network = self.network
        if index >= 0 and (depth := self.terms[index].depth) is not None:
            # The parameters of the first layers are a prefix of θ.
            network = Network(network.layers[:depth], network.shapes[0])
        gradient = self.gradient if index == self._joint else self._other_gradient
        n, is_dense = len(x), isinstance(x, np.ndarray)
        k = 0 if index < 0 else x.shape[1] if v is None else v.shape[1]
        if is_dense and x.ndim == 2 and network.shapes[-1][0] < k:
            return ReverseSweep(network, self.theta, gradient, n, 0 if v is None else k)
        is_shared = k > 0 and (v is None or len(v) < n)
        unstacked = is_shared or (k == 0 and not is_dense)
        sweep = Sweep(network, self.theta, gradient, n, k, unstacked, not is_dense)
        if k and v is None:
            sweep.load(x, np.eye(k, dtype=x.dtype)[None])
        return sweep

    def passes(self, table: Batch, rows: Array, size: int) -> Passes | None:
        """Return this objective on batches of a table, if all of it is compiled.

        Pass i of the program takes the i-th `size` of `rows`, as they then stand.
        """
        if not isinstance(table.x, np.ndarray):
            return None
        first, program, seeds = table.take(slice(size)), Program(), {}
        for index in (self._joint, *self._others):
            sweep, seed = self._sweep_for(index, first)
            if seed is None:
                return None
            before, after = sweep.halves
            actions: list[Action] = [*before, seed.program, *after]
            if index != self._joint:
                part = slice(sweep.n_parameters)
                add = addition(self.gradient[part], self._other_gradient[part])
                actions.append(add)
            whole, *rest = fused(actions)
            if rest or not isinstance(whole, Program):
                return None
            buffers = *sweep.inputs, *seed.inputs
            for buffer, array in zip(buffers, _arrays(table, index), strict=True):
                if buffer is not None and array is not None:
                    array = np.require(array, buffer.dtype, "A")
                    program += copy(buffer, array, rows if len(array) > 1 else None)
            program, seeds[index] = program + whole, seed
        return Passes(program, seeds, size)


class Passes(NamedTuple):
    """A program that writes the gradient of a batch's mean in each of its passes."""

    program: Program
    seeds: dict[int, CompiledSeed]
    size: int

    def run(self, n_passes: int, sums: list[float]) -> None:
        """Run, and add the rows' J and each μ·R to `sums`."""
        for seed in self.seeds.values():
            seed.reset(1 / self.size)
        self.program(n_passes)
        for index, seed in self.seeds.items():
            _add_totals(sums, index, seed, self.size)


def _arrays(batch: Batch, index: int) -> tuple[Any, ...]:
    """Return what one term reads: x, v, y, the rows' weights, β and its weights."""
    v, targets, weights = batch.pairs[index] if index >= 0 else (None, None, None)
    return batch.x, v, batch.y, batch.weights, targets, weights


def _add_totals(
    values: list[float], index: int, seed: CompiledSeed, factor: float
) -> None:
    value, tangent = seed.totals.tolist()
    values[0] += factor * value
    values[1 + index] += factor * tangent  # With no term it is zero.

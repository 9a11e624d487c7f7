"""The built-in losses and norms, as a program between a sweep's two halves."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._activations import Identity, Logistic, Softmax
from .._layer import Array
from .._losses import (
    AbsoluteError,
    BernoulliLoss,
    CategoricalLoss,
    PinballLoss,
    SquaredError,
)
from .._norms import EuclideanNorm, FisherNorm
from . import _calls as calls
from ._program import Program, call, can_compile

ELEMENTWISE: list[type] = [SquaredError, AbsoluteError, BernoulliLoss, PinballLoss]
_NORMS = {(EuclideanNorm, Identity)} | {
    (norm, link) for norm in (EuclideanNorm, FisherNorm) for link in (Logistic, Softmax)
}


class CompiledSeed:
    """Writes a sweep's e and w, and adds J and μ·R, times `scale`, to `totals`.

    `given` is a batch's y, weights, targets and pairs' weights, of which any may be
    None. `inputs` has a buffer for each of the others.
    """

    def __init__(
        self, sweep: Any, loss: Any, mu: float, norm: Any, given: Sequence[Any]
    ) -> None:
        z, u, e, w = sweep.z, sweep.u, sweep.e, sweep.w
        self.inputs = [
            None if array is None else np.empty_like(like)
            for array, like in zip(given, (z, z, u, u), strict=True)
        ]
        y, weights, targets, pair_weights = self.inputs
        self.scale, self.totals = np.ones(1), np.zeros(2)
        registers = self.scale, self.totals[:1]
        if loss is None:
            self.program = calls.copy(e, np.zeros(1, e.dtype))
        elif type(loss) is CategoricalLoss:
            arrays = z, y, weights, e, *registers
            self.program = call("categorical_loss", arrays, (1,), 3 * z.size)
        else:
            kind = ELEMENTWISE.index(type(loss))
            levels = np.empty_like(z) if type(loss) is PinballLoss else None
            if levels is not None:
                levels[:] = loss.levels
            self.program = _elementwise(kind, 1, (z, y, weights, e, levels), registers)
        if norm is None:
            return
        registers = self.scale, self.totals[1:]
        if type(norm.link) is Identity:
            operands = u, targets, pair_weights, w, None
            self.program += _elementwise(0, mu, operands, registers)
            return
        p, is_softmax = np.empty_like(z), type(norm.link) is Softmax
        if is_softmax:
            self.program += call("softmax", (z, p), (), 3 * z.size)
        else:
            self.program += calls.activate(1, z, p, np.empty_like(z), None)
        is_fisher = type(norm) is FisherNorm
        tangents = u, None if is_fisher else targets, pair_weights
        numbers = mu, is_softmax, is_fisher
        self.program += call(
            "linked_norm", (p, *tangents, e, w, *registers), numbers, 3 * u.size
        )

    def load(self, given: Sequence[Any], scale: float) -> None:
        """Take a batch's arrays, and reset."""
        for buffer, array in zip(self.inputs, given, strict=True):
            if buffer is not None:
                buffer[...] = array
        self.reset(scale)

    def reset(self, scale: float) -> None:
        """Set the scale, and start the totals at zero."""
        self.scale[0], self.totals[:] = scale, 0

    def __call__(self, z: Array, u: Array, e: Array, w: Array) -> None:
        """Run as a sweep's seed. The arguments are the arrays that it is bound to."""
        self.program()


def compiled_seed(
    sweep: Any, loss: Any, mu: float, norm: Any, given: Sequence[Any]
) -> CompiledSeed | None:
    """Return the seed, if there are kernels for it. The loss or norm may be None."""
    has_kernels = (
        can_compile(sweep.z)
        and (loss is None or type(loss) in (*ELEMENTWISE, CategoricalLoss))
        and (norm is None or (type(norm), type(norm.link)) in _NORMS)
    )
    return CompiledSeed(sweep, loss, mu, norm, given) if has_kernels else None


def _elementwise(
    kind: int, factor: float, arrays: tuple[Any, ...], registers: tuple[Array, Array]
) -> Program:
    *tables, levels = calls.flat(*arrays)
    operands = *tables, *registers, levels
    return call("elementwise_loss", operands, (factor, kind), 0.5 * arrays[0].size)

"""SOAP: Adam in the eigenbases of each matrix's gradients (Vyas and others, 2024)."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ..engine._compiled import _calls as calls
from ..engine._compiled._program import Program
from ..engine._layer import Array
from ..engine._network import Network
from ._optimizers import Adam, Optimizer, Variables, add_multiple
from ._settings import Settings
from ._state import AdamState, SOAPState, SolverState

# A longer side would make the rotations cost several times the sweep.
LONGEST_SIDE = 257
# The steps between refreshes of the bases, and the Gram matrices' decay in one step.
INTERVAL, BETA = 20, 0.99


def matrices_of(network: Network) -> list[tuple[slice, tuple[int, int]]]:
    """Return the span in θ and the shape of each matrix that is rotated.

    A bias is its matrix's last row, and a convolution has a column for each filter.
    """
    slots, cone, found = network._layout.slots, network._cone, []
    for (layer, span, shape), after in zip(slots, [*slots[1:], None], strict=True):
        if after and (after.layer, after.shape) == (layer, shape[-1:]):
            span = slice(span.start, after.span.stop)
        if len(shape) > 1 and all(shape):
            sides = (span.stop - span.start) // shape[-1], shape[-1]
            is_signed = cone and np.isfinite([side[span] for side in cone]).any()
            if max(sides) <= LONGEST_SIDE and not is_signed:
                found.append((span, sides))
    return found


class _Side(NamedTuple):
    """One side of a matrix. The other arrays have a row for each row of its `basis`."""

    basis: Array
    gram: Array
    gradient: Array
    first: Array
    second: Array


class _Block(NamedTuple):
    """A matrix's two sides, and its part of the step."""

    left: _Side
    right: _Side
    move: Array
    scratch: Array


class SOAP(Optimizer):
    """Rotates each gradient G into the eigenbases of the running ΣGGᵀ and ΣGᵀG.

    Adam works on the rotated gradient, and its step is rotated back. What is no matrix
    of `matrices_of` takes Adam's step as it is.
    """

    def __init__(
        self, variables: Variables, settings: Settings, state: SolverState | None
    ) -> None:
        super().__init__(variables, settings, state)
        theta, gradient, *_ = variables
        matrices = matrices_of(settings.architecture.trained)
        sizes = [size for _, sides in matrices for size in sides]
        self.bases = np.concatenate(
            [theta[:0], *(np.eye(n).ravel() for n in sizes)], dtype=theta.dtype
        )
        self.grams, self.move, moments = 0 * self.bases, np.zeros_like(theta), None
        if isinstance(state, SOAPState):
            self.bases[:], self.grams[:] = state.bases, state.grams
            moments = AdamState(state.first, state.second, state.n_steps)
        self.adam = Adam(Variables(self.move, gradient), settings, moments)
        ends = np.cumsum([n * n for n in sizes], dtype=int)
        squares = zip(
            *(np.split(a, ends) for a in (self.bases, self.grams)), strict=True
        )
        self.blocks = []
        for span, (a, b) in matrices:
            move, *arrays = (
                array[span].reshape(a, b)
                for array in (self.move, gradient, *self.adam.moments)
            )
            left, right = ([s.reshape(n, n) for s in next(squares)] for n in (a, b))
            sides = _Side(*left, *arrays), _Side(*right, *(x.T for x in arrays))
            self.blocks.append(_Block(*sides, move, np.empty_like(move)))
        # The shift keeps a basis whole where the gradients span only a part of it.
        self.numbers = (
            INTERVAL,
            BETA**INTERVAL,
            float(np.finfo(theta.dtype).eps) ** 0.75,
        )

    @property
    def state(self) -> SolverState:
        first, second = self.adam.moments
        return SOAPState(first, second, self.bases, self.grams, self.adam.n_steps)

    def count(self, n_steps: int) -> None:
        self.adam.count(n_steps)

    def program(self, rates: Array) -> Program:
        theta, gradient, alpha, free = self.variables
        before = add_multiple(gradient[: free.start], alpha, theta[: free.start])
        after = Program()
        for left, right, move, scratch in self.blocks:
            for basis, gram, own, first, second in (left, right):
                before += calls.product(gram, own, own.T, adds=True)
                after += calls.refresh_basis(
                    basis, gram, first, second, self.adam.clock, self.numbers
                )
            before += calls.product(scratch, left.basis, left.gradient)
            before += calls.product(left.gradient, scratch, right.basis.T)
            back = calls.product(scratch, left.basis.T, move)
            after = back + calls.product(move, scratch, right.basis) + after
        after += calls.copy(theta[None], self.move[None], adds=True)
        after += calls.copy(self.move[None], np.zeros_like(theta)[None])
        return before + self.adam.program(rates) + after

    def numpy_step(self, rate: float) -> None:
        theta, gradient, alpha, free = self.variables
        gradient[: free.start] += alpha * theta[: free.start]
        for left, right, *_ in self.blocks:
            for side in left, right:
                side.gram[:] += side.gradient @ side.gradient.T
            left.gradient[:] = left.basis @ left.gradient @ right.basis.T
        self.adam.numpy_step(rate)
        for left, right, move, _ in self.blocks:
            move[:] = left.basis.T @ move @ right.basis
            if self.adam.n_steps % INTERVAL == 0:
                self._refresh(left)
                self._refresh(right)
        theta += self.move
        self.move[:] = 0

    def _refresh(self, side: _Side) -> None:
        """Take one step of QR iteration, with the strongest directions first."""
        basis, gram, _, first, second = side
        _, rate_divisor, shift = self.numbers
        if not 0 < (trace := np.trace(gram)) < np.inf:
            return
        images = basis @ gram / trace
        order = np.argsort(-(images * basis).sum(axis=1), kind="stable")
        new = np.linalg.qr((images + shift * basis)[order].T)[0].T
        first[:], second[:] = new @ basis.T @ first, second[order]
        basis[:], gram[:] = new, rate_divisor * gram

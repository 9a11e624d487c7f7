"""A recurrence's step, which unrolls the cell once for all six operations."""

from __future__ import annotations

from .._layer import Parameters
from .._recurrent import Tape, TapePair, Unrolled
from ._plain import Step


class RecurrentStep(Step):
    """It keeps the tapes from one pass for the next."""

    signals: Tape | None

    def push_value(self) -> None:
        self.run = Unrolled(self.layer, self.theta, self.x)
        self.x_out[...] = self.run.value
        self.signals = None

    def push_tangents(self) -> None:
        self.tangents = self.run.push(self.v)
        self.v_out[...] = self.run.output(self.tangents)

    def _signals(self) -> Tape:
        # The sweeps differ in whether they pull the error or the signals first.
        if self.signals is None:
            self.signals = self.run.pull(self.w)
        return self.signals

    def _pairs(self) -> TapePair | None:
        return (self.tangents, self._signals()) if self.has_tangents else None

    def pull_signals(self) -> None:
        self.w_in[...] = self.run.input(self._signals())

    def pull_error(self) -> None:
        self.errors = self.run.pull(self.e[None], self._pairs())
        self._write_gradient_of(slice(None), self.gradient)
        if not self.is_first:
            self.e_in[...] = self.run.input(self.errors)[0]

    def _write_gradient_of(self, rows: slice, out: Parameters) -> None:
        found = self.run.gradient(self.errors, self._pairs(), rows)
        for gradient, array in zip(out, found, strict=True):
            gradient[...] = array

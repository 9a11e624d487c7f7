"""What a run starts from, and ends with."""

from __future__ import annotations

from typing import NamedTuple, TypeAlias

from ..engine._layer import Array


class SGDState(NamedTuple):
    """The heavy ball's velocity."""

    velocity: Array
    n_steps: int = 0


class AdamState(NamedTuple):
    """Adam's moments, without their factors 1 − β."""

    first: Array
    second: Array
    n_steps: int = 0


class SOAPState(NamedTuple):
    """Adam's moments in the `bases`, which are eigenvectors of the `grams`.

    The last two are flat, with the left and the right side of each matrix in turn.
    """

    first: Array
    second: Array
    bases: Array
    grams: Array
    n_steps: int = 0


class LBFGSState(NamedTuple):
    """L-BFGS keeps nothing: it finds the curvature again in a few iterations."""


class GaussNewtonState(NamedTuple):
    """Gauss–Newton keeps nothing either. Having run, it needs no warm-up."""


SolverState: TypeAlias = (
    SGDState | AdamState | SOAPState | LBFGSState | GaussNewtonState
)


class State(NamedTuple):
    """The parameters, and what the last solver left. No run changes its start."""

    theta: Array
    solver: SolverState | None = None
    n_epochs: int = 0

    @property
    def n_steps(self) -> int:
        """The steps that the last solver has taken on batches."""
        return getattr(self.solver, "n_steps", 0)

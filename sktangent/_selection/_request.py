"""What a choice starts from: the user's wishes, and an earlier fit's choices."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

from .._data._problem import Balance
from .._training._settings import Settings
from .._training._solvers import Solver
from .._training._state import State

# A `max_iter` below this shortens cross-validation and the evidence in proportion.
_FULL_EFFORT = 100


@dataclass(frozen=True)
class Request:
    """An estimator's checked training parameters. None stands for "auto".

    `held_out` is the share of rows for early stopping, and `is_partial` says that
    these rows are one part of a stream.
    """

    sizes: tuple[int, ...] | None = None
    solver: Solver | None = None
    alpha: float | None = None
    mu: float | None = None
    rate: float | None = None
    schedule: str | None = None
    momentum: float = 0.9
    batch_size: int | None = None
    max_iter: int | None = None
    tol: float | None = None
    patience: int | None = None
    contraction: float | None = 0.0
    corruption: float = 0.0
    is_fisher: bool = False
    held_out: float = 0.0
    is_partial: bool = False
    outliers: str = "drop"

    @property
    def effort(self) -> float:
        """The share of their usual length that `max_iter` leaves to other runs."""
        return min((self.max_iter or _FULL_EFFORT) / _FULL_EFFORT, 1.0)

    def limited(self, settings: Settings) -> Settings:
        """Return a run that has a length of its own, cut to `max_iter`."""
        return settings.but(max_iter=min(settings.max_iter, self.max_iter or 2**62))


class Choices(NamedTuple):
    """What a fit chose. None stands for a value that was given."""

    solver: Solver | None = None
    alpha: float | None = None
    mu: float | None = None
    invariance_mu: float | None = None
    rate: float | None = None
    max_iter: int | None = None
    contraction: float | None = None
    has_free_intercept: bool = False

    @classmethod
    def of(cls, settings: Settings, request: Request) -> Choices:
        """Return the choices in some settings. The solver counts even if given."""

        def chosen(name: str, parameter: str | None = None) -> Any:
            is_given = getattr(request, parameter or name) is not None
            return None if is_given else getattr(settings, name)

        return cls(
            settings.solver,
            chosen("alpha"),
            chosen("mu"),
            chosen("invariance_mu", "mu"),
            chosen("rate"),
            chosen("max_iter"),
            chosen("contraction"),
            settings.has_free_intercept,
        )


class Earlier(NamedTuple):
    """The fit that a warm start or `partial_fit` continues."""

    state: State
    choices: Choices
    balance: Balance
    n_rows: int
    step_scale: float = 0.0


def first_of(*values: Any) -> Any:
    """Return the first value that is not None."""
    return next((value for value in values if value is not None), None)

"""What a choice starts from: the user's wishes, and an earlier fit's choices."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

from .._data._problem import Balance, Problem
from .._data._source import Term
from .._training._settings import Settings
from .._training._solvers import ADAM, Solver
from .._training._state import State

# A `max_iter` below this shortens cross-validation and the evidence in proportion.
_FULL_EFFORT = 100


@dataclass(frozen=True)
class Request:
    """An estimator's checked training parameters. None stands for "auto".

    `held_out` is the share of rows for early stopping, and `is_partial` says that
    these rows are one part of a stream. If it `trusts_slopes`, no fit is tried without
    the given derivatives. An encoding may bend features with the `step_activation`.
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
    trusts_slopes: bool = False
    has_quantiles: bool = False
    step_activation: str | None = None

    @property
    def effort(self) -> float:
        """The share of their usual length that `max_iter` leaves to other runs."""
        return min((self.max_iter or _FULL_EFFORT) / _FULL_EFFORT, 1.0)

    @property
    def names_batches(self) -> bool:
        """Whether it describes a run in batches, beyond the size of a step."""
        return bool(self.schedule or self.batch_size or (self.rate and self.max_iter))

    @property
    def may_end_in_full_batch(self) -> bool:
        """Whether Gauss–Newton may finish. A stop is meant for many cheap steps."""
        return not (self.solver or self.names_batches or self.held_out or self.patience)

    @property
    def is_open(self) -> bool:
        """Whether the network may come of another run than its own, as of a blend."""
        return self.may_end_in_full_batch and self.alpha is None and self.tol is None

    @property
    def may_take_ramps(self) -> bool:
        """Whether a candidate may bring ramps, and its own way to rein them in."""
        is_open = self.alpha is None and (self.solver or ADAM).takes_batches
        return bool(self.step_activation) and is_open and self.effort == 1

    def has_choice(self, problem: Problem) -> bool:
        """Tell whether folds are needed: for λ, a μ with pairs, or quantiles."""
        has_pairs = Term.TARGETS in problem.terms or problem.source.is_invariant
        is_open = self.alpha is None or (self.mu is None and has_pairs)
        return is_open or self.has_quantiles

    def is_settled(self, problem: Problem) -> bool:
        """Tell whether the objective and the solver are both given."""
        return not (self.has_choice(problem) or self.may_end_in_full_batch)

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
    shrinkage: float = 0.0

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
            settings.shrinkage,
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

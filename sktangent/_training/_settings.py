"""The settings of one training run."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

from .._data._problem import Balance
from .._model._architecture import Architecture
from ._solvers import Solver


@dataclass(frozen=True)
class Settings:
    """Everything that a run needs. Nothing in it is left to choose.

    `tol` is None if the run goes on to `max_iter`. `rate_divisor` divides the rate,
    after the steps of earlier runs. `is_fisher` picks the norm of an invariance. If it
    `has_free_intercept`, λ spares the output's bias. If it `fits_logits`, the targets
    are what the loss would get, and the error is squared. `is_gentle` asks for the
    start of a full-batch solver. If it `is_finished`, the start is only measured. After
    each step, an input's weights shorten by the `shrinkage` times the rate.
    """

    architecture: Architecture
    solver: Solver
    max_iter: int
    seed: int = 0
    alpha: float = 0.0
    has_free_intercept: bool = False
    mu: float = 1.0
    invariance_mu: float = 1.0
    contraction: float = 0.0
    shrinkage: float = 0.0
    is_fisher: bool = False
    fits_logits: bool = False
    is_gentle: bool = False
    is_finished: bool = False
    balance: Balance = field(default_factory=Balance)
    rate: float = 1e-3
    schedule: str = "cosine"
    rate_divisor: float = 1.0
    momentum: float = 0.9
    batch_size: int = 32
    tol: float | None = None
    patience: int = 10

    def but(self, **changes: Any) -> Settings:
        """Return these settings with some changed."""
        return replace(self, **changes)

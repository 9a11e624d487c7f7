"""Check an estimator's training parameters."""

from __future__ import annotations

import math
from typing import Any

from .._invariance import fields_of
from .._model._heads import Task
from .._model._layer_checks import check_sizes
from .._selection._request import Request
from .._training._descent import SCHEDULES
from .._training._settings import Settings
from .._training._solvers import SOLVERS
from .._utils._checks import check_choice, check_flag, check_number, is_auto
from .._utils._warning import warn


def request_of(estimator: Any, is_partial: bool) -> Request:
    """Return the training parameters that the three estimators share."""

    def number(name: str, low: float, high: float = math.inf, **kind: bool) -> Any:
        return check_number(getattr(estimator, name), name, low, high, **kind)

    def choice(name: str, choices: tuple[str, ...]) -> str | None:
        value = check_choice(getattr(estimator, name), name, ("auto", *choices))
        return None if is_auto(value) else value

    for name in ("early_stopping", "standardize", "warm_start"):
        check_flag(getattr(estimator, name), name)
    fraction = number("validation_fraction", 0, 1, open_low=True)
    if estimator.verbose is not True and estimator.verbose is not False:
        number("verbose", 0, integer=True)
    fields_of(estimator.invariance)
    if isinstance(estimator.learning_rate, int | float):
        raise ValueError(
            f"learning_rate={estimator.learning_rate!r} is not valid: it names a "
            "schedule, such as 'constant'. Give the step size as learning_rate_init."
        )
    is_regressor = estimator._task is Task.VALUES
    solvers = {k: s for k, s in SOLVERS.items() if is_regressor or not s.has_curvature}
    request = Request(
        sizes=check_sizes(estimator.hidden_layer_sizes),
        solver=solvers.get(choice("solver", tuple(solvers)) or "auto"),
        alpha=number("alpha", 0, auto=True),
        mu=number("mu", 0, auto=True),
        rate=number("learning_rate_init", 0, open_low=True, auto=True),
        schedule=choice("learning_rate", tuple(SCHEDULES)),
        momentum=number("momentum", 0, 1),
        batch_size=number("batch_size", 1, integer=True, auto=True),
        max_iter=number("max_iter", 1, integer=True, auto=True),
        tol=number("tol", 0, auto=True),
        patience=number("n_iter_no_change", 1, integer=True, auto=True),
        held_out=fraction if estimator.early_stopping else 0.0,
        is_partial=is_partial,
    )
    if is_partial and request.held_out:
        raise ValueError("partial_fit holds out no rows. Set early_stopping=False.")
    return request


def outlier_policy(estimator: Any) -> str:
    """Return the checked `outliers`."""
    return check_choice(estimator.outliers, "outliers", ("drop", "warn", "keep"))


def warn_of_unused(request: Request, settings: Settings) -> None:
    """Warn of given values that mean nothing to the given solver."""
    given = {
        "batch_size": request.batch_size,
        "learning_rate_init": request.rate,
        "learning_rate": request.schedule,
    }
    unused = [f"{name}={value!r}" for name, value in given.items() if value]
    if unused and request.solver and not settings.solver.takes_batches:
        warn(
            f"solver={settings.solver.name!r} works on all rows at once and finds its "
            f"own steps, so it does not use {' or '.join(unused)}. Leave that on "
            "'auto', or use solver='adam'."
        )

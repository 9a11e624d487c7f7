"""The settings of one training run, and the rules for those left on "auto"."""

from __future__ import annotations

import dataclasses
import math
from typing import Any

from ._checks import check_choice, check_flag, check_number, is_auto
from ._layer_checks import check_sizes
from ._rows import Balance, Rows
from ._solvers import SCHEDULES

# Past this many multiplications in one sweep over all rows, Adam gets further than
# L-BFGS in the same time.
LBFGS_SWEEP = 1.5e7


@dataclasses.dataclass(frozen=True)
class Settings:
    """Everything that a run needs.

    `tol` is None if the run goes on to `max_iter`. `fades` lowers the rate by the
    number of steps that earlier runs took.
    """

    sizes: tuple[int, ...]
    solver: str
    alpha: float
    mu: float
    invariance_mu: float
    rate: float
    schedule: str
    momentum: float
    batch_size: int
    max_iter: int
    tol: float | None
    patience: int
    fades: bool = False
    balance: Balance = dataclasses.field(default_factory=Balance)

    def but(self, **changes: Any) -> Settings:
        """Return these settings with some changed."""
        return dataclasses.replace(self, **changes)


def given_settings(estimator: Any) -> dict[str, Any]:
    """Check an estimator's training parameters; return those not left on "auto"."""

    def number(name: str, low: float, high: float = math.inf, **kind: bool) -> Any:
        return check_number(getattr(estimator, name), name, low, high, **kind)

    def choice(name: str, choices: tuple[str, ...]) -> str | None:
        value = check_choice(getattr(estimator, name), name, ("auto", *choices))
        return None if is_auto(value) else value

    for name in ("early_stopping", "standardize", "warm_start"):
        check_flag(getattr(estimator, name), name)
    number("validation_fraction", 0, 1, open_low=True)
    if estimator.verbose is not True and estimator.verbose is not False:
        number("verbose", 0, integer=True)
    if not (estimator.invariance is None or callable(estimator.invariance)):
        raise ValueError(
            "invariance must be None or a callable from rows (n, d) to directions "
            f"(n, k, d), not {type(estimator.invariance).__name__}. Pass an array of "
            "directions to fit, as tangents."
        )
    if isinstance(estimator.invariance, type):
        name = estimator.invariance.__name__
        raise ValueError(
            f"invariance is the class {name}. Pass an instance: {name}(...)."
        )
    if isinstance(estimator.learning_rate, int | float):
        raise ValueError(
            f"learning_rate={estimator.learning_rate!r} is not valid: it names a "
            "schedule, such as 'constant'. Give the step size as learning_rate_init."
        )
    mu = number("mu", 0, auto=True)
    given = {
        "sizes": check_sizes(estimator.hidden_layer_sizes),
        "solver": choice("solver", ("sgd", "adam", "lbfgs")),
        "alpha": number("alpha", 0, auto=True),
        "mu": mu,
        "invariance_mu": mu,
        "rate": number("learning_rate_init", 0, open_low=True, auto=True),
        "schedule": choice("learning_rate", tuple(SCHEDULES)),
        "momentum": number("momentum", 0, 1),
        "batch_size": number("batch_size", 1, integer=True, auto=True),
        "max_iter": number("max_iter", 1, integer=True, auto=True),
        "tol": number("tol", 0, auto=True),
        "patience": number("n_iter_no_change", 1, integer=True, auto=True),
    }
    given = {name: value for name, value in given.items() if value is not None}
    if given.keys() & {"rate", "schedule", "batch_size"}:
        given.setdefault("solver", "adam")
    return given


def lbfgs_iterations(n_rows: int, row_cost: float) -> int:
    """Return the length of an L-BFGS run: a few seconds' work, within bounds."""
    # SciPy's own work in an iteration is about that of 200 rows.
    return round(min(max(8e9 / ((n_rows + 200) * row_cost), 1000), 5000))


def by_rule(
    given: dict[str, Any],
    rows: Rows,
    row_cost: float,
    early_stopping: bool,
    is_tangent_prop: bool,
) -> Settings:
    """Complete settings that name the sizes and the solver.

    `row_cost` counts the multiplications that one row costs in a forward sweep.
    `is_tangent_prop` says that an invariance is asked of probabilities.
    """
    solver, n_rows = given["solver"], len(rows)
    # Derivatives leave a network little room to overfit, so it pays to train for long.
    is_surrogate = any(some.targets is not None for some in rows.source.tangents)
    rule: dict[str, Any] = {"mu": 1.0, "invariance_mu": 1.0, "schedule": "cosine"}
    is_lightly_decayed = is_surrogate or rows.source.Y is None
    rule["alpha"] = 1e-5 if is_lightly_decayed else 0.1 / rows.n_values
    rule["rate"] = 3e-2 if solver == "sgd" else 1e-2 if is_surrogate else 3e-3
    if is_tangent_prop:
        # The penalty fades where probabilities saturate, so it has to act before then.
        rule |= {"invariance_mu": 1.0 if solver == "sgd" else 15.0}
        rule["rate"] /= 3
    if solver == "lbfgs":
        batch_size = n_rows
        rule |= {"max_iter": lbfgs_iterations(n_rows, row_cost), "tol": 1e-3}
        rule["patience"] = 100
    else:
        least = 200 if solver == "sgd" else 64 if is_surrogate else 32
        batch_size = min(
            given.get("batch_size", min(max(n_rows // 256, least), 512)), n_rows
        )
        steps = math.ceil(n_rows / batch_size)
        epochs = max(50 if is_tangent_prop else 100, math.ceil(1000 / steps))
        if is_surrogate:
            epochs = max(epochs, min(1000, round(3e10 / (n_rows * row_cost))))
        rule |= {"max_iter": min(epochs, max(10, 40_000 // steps)), "tol": 1e-4}
        rule["patience"] = max(10, math.ceil(200 / steps))
    settings: dict[str, Any] = rule | given | {"batch_size": batch_size}
    # While a cosine is high the loss stalls, and its fall comes at the end.
    anneals = solver != "lbfgs" and settings["schedule"] == "cosine"
    if anneals and not early_stopping and not given.keys() & {"tol", "patience"}:
        settings["tol"] = None
    return Settings(**settings)

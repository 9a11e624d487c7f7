"""SciPy's L-BFGS, on all rows."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.optimize import Bounds, minimize

from .._data._problem import Problem
from .._utils._threads import one_scipy_thread
from ..engine._layer import Array
from ..engine._objective import Objective
from ._monitor import Monitor
from ._objective import chunks_of, evaluate
from ._settings import Settings
from ._state import LBFGSState, State

LBFGS_MEMORY = 30
# SciPy's status for an end that is neither convergence nor a limit.
_ABNORMAL = 2
# No slope counts as flat above this, in scaled units.
_FLAT = 1e-3


def lbfgs(
    problem: Problem,
    settings: Settings,
    start: State,
    objective: Objective,
    monitor: Monitor,
) -> State:
    """Iterate until the monitor, `max_iter` or the line search ends the run."""
    theta, chunks = objective.theta, chunks_of(problem, settings)
    accepted, cone = theta.copy(), objective.network._cone
    terms: list[float] = []
    done = 0

    def function(point: Array) -> tuple[float, Array]:
        nonlocal terms
        theta[:] = cone.projected(point) if cone else point
        terms, gradient = evaluate(objective, chunks(), len(problem))
        return sum(terms), gradient

    def callback(intermediate_result: Any) -> None:
        # An iteration ends at the point evaluated last, so theta and terms are its.
        nonlocal done
        accepted[:] = theta
        done += 1
        if monitor.report(terms):
            raise StopIteration

    # SciPy's own tests are off: they are absolute, and an exact fit's loss is tiny.
    # It also gives up when a line search fails, as at a kink; a fresh start from the
    # last accepted point often goes on.
    for _ in range(3):
        before = done
        options = {"maxiter": settings.max_iter - done, "maxcor": LBFGS_MEMORY}
        options |= {"maxfun": np.iinfo(np.int32).max, "ftol": 0, "gtol": 0}
        with one_scipy_thread():
            outcome = minimize(
                function,
                accepted.astype(float),
                method="L-BFGS-B",
                jac=True,
                bounds=cone and Bounds(*cone),
                callback=callback,
                options=options,
            )
        theta[:] = accepted
        if monitor.is_stopped or done in (before, settings.max_iter):
            break
    has_given_up = outcome.status == _ABNORMAL and not monitor.is_stopped
    if has_given_up or not done:
        loss, gradient = function(accepted)
        gradient *= cone.is_free(accepted, gradient) if cone else 1
        # A line search also fails at a minimum, where round-off hides any descent.
        floor = (
            max(_FLAT, 10 * np.finfo(theta.dtype).eps ** 0.5) * max(abs(loss), 1) ** 0.5
        )
        if has_given_up and (steepest := np.abs(gradient).max()) > floor:
            monitor.failure = (
                f"L-BFGS gave up after {done} iterations, with a gradient of "
                f"{steepest:.2g} left: its line search failed (SciPy says "
                f"{outcome.message.strip(': ')!r}). The usual cause is a kink, as with "
                "'relu' or 'absolute_error'. Use solver='adam', or a smooth activation "
                "and loss."
            )
    if not done:
        monitor.report(terms)
    monitor.is_stopped |= done < settings.max_iter
    return State(theta, LBFGSState(), start.n_epochs)

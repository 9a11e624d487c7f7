"""Blend the networks that the folds have left, and distil them into one network.

On a noisy table no single λ is safe: which is best depends on the split. A blend that
was weighed on held-out rows is, and one network can learn it almost without loss.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from .._training._distillation import STUDENT_ERROR, can_distil, distilled
from .._training._solvers import SOAP
from .._training._state import State
from .._training._train import first_state
from ..engine._layer import Array
from ._context import Context, Learner
from ._halving import Candidate, Forecast, Trials
from ._networks import Training
from ._paired import blend_weights
from ._plan import Plan, Teacher


@dataclass(eq=False)
class Blend(Candidate):
    """A mean of some `members` under their weights."""

    context: Context
    members: dict[Learner, float]
    trials: Trials[Any]

    def describe(self) -> str:
        return "blend"

    def predict(self, held: Array) -> Forecast | None:
        trials, fold = self.trials, self.trials.n_folds(self)
        if not trials.run([*self.members], fold + 1):
            return None
        found = [trials.forecasts[one][fold].outputs for one in self.members]
        return Forecast(np.tensordot([*self.members.values()], found, 1))

    def outputs(self, x: Array) -> Array:
        """Return the blend of all the folds' networks at some scaled rows."""
        return np.sum([w * one.outputs(x) for one, w in self.members.items() if w], 0)

    def plan(self) -> Plan:
        """Return the run in which the heaviest network learns the rest of the blend."""
        context, usual = self.context, self.context.architecture
        run = context.settings(SOAP, usual)
        net, theta, alpha = usual, first_state(context.problem, run).theta, run.alpha
        for one in sorted(self.members, key=self.members.__getitem__):
            if one.models[0][0].activations[:1] == usual.activations[:1]:
                net, theta = one.models[0]
                alpha = one.settings.alpha if isinstance(one, Training) else alpha
        run = run.but(architecture=net, rate=context.request.rate or 1e-2)
        rows, run = distilled(context.problem, self.outputs, run)
        run, start = context.request.limited(run), State(theta.astype(np.float32))
        return Plan(context.problem, run, start, None, Teacher(rows, alpha))


def blend_of(
    trials: Trials[Any], alive: Sequence[Learner], loss: Callable[[Array, Array], Array]
) -> Blend | None:
    """Return the blend of those that have lasted, and of the best one with ramps.

    `loss` takes rows and their outputs. With one fold, some rows would stay unseen.
    """
    context, nets = alive[0].context, [one for one in alive if type(one) is Training]
    usual, members = (
        context.architecture,
        sorted(alive, key=lambda c: not c.is_baseline),
    )
    is_plain = context.request.is_open and usual.sizes and not usual.input_layers
    if context.dropped or not (is_plain and can_distil(context.problem)):
        return None
    if not (nets or alive[1:] or alive[0].is_baseline):
        return None
    counts = range(len(trials.folds), 1, -1)
    if not (n_folds := next((n for n in counts if trials.run(members, n)), 0)):
        return None
    rows, outputs = trials.rows(n_folds), [trials.outputs(c, n_folds) for c in members]
    weights = blend_weights(
        outputs, partial(loss, rows), trials.weights[rows], trials.resolution
    )
    misfit = usual.head.n_outputs * STUDENT_ERROR**2 / 2
    blend = Blend(
        context, dict(zip(members, weights, strict=True)), trials, misfit=misfit
    )
    return blend if trials.run([blend], n_folds) else None

"""Blend the networks that the folds have left, and distil them into one network.

On a noisy table no single λ is safe: which is best depends on the split. A blend that
was weighed on held-out rows is, and one network can learn it almost without loss.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from .._data._problem import Problem
from .._model._fitted import FittedModel
from .._training._distillation import STUDENT_ERROR, can_distil, distilled
from .._training._solvers import SOAP
from .._training._state import State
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
        trials = self.trials
        fold = [some is held for some in trials.folds].index(True)
        if not trials.run([*self.members], fold + 1):
            return None
        found = [trials.forecasts[one][fold].outputs for one in self.members]
        return Forecast(np.tensordot([*self.members.values()], found, 1))

    def outputs(self, x: Array) -> Array:
        """Return the blend of all the folds' networks at some scaled rows."""
        return np.sum([w * one.outputs(x) for one, w in self.members.items() if w], 0)

    @property
    def rows(self) -> Problem:
        """The rows under the widest encoding, of which the others are the start."""
        used = [one.rows for one, weight in self.members.items() if weight]
        return max(used, key=lambda rows: rows.source.n_inputs)

    def plan(self) -> Plan:
        """Return the run in which the heaviest network learns the rest of the blend."""
        context, source = self.context, self.rows.source
        problem = context.problem.of_source(source.of_type(context.rows.source.dtype))
        one = max(_networks(self.members), key=self.members.__getitem__)
        start = FittedModel.of(*one.models[0], source.scaling).with_encoding(
            source.encoding
        )
        run = context.settings(SOAP, start.architecture)
        alpha = (one.settings if isinstance(one, Training) else run).alpha
        run = run.but(rate=context.request.rate or 1e-2, shrinkage=0)
        rows, run = distilled(problem, self.outputs, run)
        state = State(start.theta.astype(np.float32))
        return Plan(
            problem, context.request.limited(run), state, None, Teacher(rows, alpha)
        )


def _networks(members: dict[Learner, float]) -> list[Learner]:
    return [one for one, weight in members.items() if weight and not one.is_baseline]


def blend_of(
    trials: Trials[Any],
    alive: Sequence[Learner],
    loss: Callable[[Array, Array], Array],
    resolution: float,
) -> Blend | None:
    """Return the blend of those that have lasted, and of the baseline.

    `loss` takes rows and their outputs. With one fold, some rows would stay unseen.
    """
    context, usual = alive[0].context, alive[0].context.architecture
    is_plain = context.request.is_open and usual.sizes and not usual.input_layers
    is_alone = len(alive) == 1 and alive[0].family == "evidence"
    if context.dropped or is_alone or not (is_plain and can_distil(context.problem)):
        return None
    baselines = [one for one in [*alive, *trials.forecasts] if one.is_baseline][:1]
    members = [*dict.fromkeys([*baselines, *alive])]
    counts = range(len(trials.folds), 1, -1)
    if not (n_folds := next((n for n in counts if trials.run(members, n)), 0)):
        return None
    rows, outputs = trials.rows(n_folds), [trials.outputs(c, n_folds) for c in members]
    weights = blend_weights(
        outputs, partial(loss, rows), trials.weights[rows], resolution
    )
    shares = dict(zip(members, weights, strict=True))
    extra_loss = usual.head.n_outputs * STUDENT_ERROR**2 / 2
    blend = Blend(context, shares, trials, extra_loss=extra_loss)
    return blend if _networks(shares) and trials.run([blend], n_folds) else None

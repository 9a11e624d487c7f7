"""Blend the networks that the folds have left, and distil them into one network.

On a noisy table no single λ is safe: which is best depends on the split. A blend that
was weighed on held-out rows is, and one network can learn it almost without loss.
"""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from .._data._problem import Balance, Problem
from .._data._scaling import Scaling
from .._data._source import Source, Term
from .._model._heads import Task
from .._training._settings import Settings
from .._training._solvers import SOAP
from .._training._state import State
from .._training._train import first_state
from ..engine._layer import Array
from ._context import Context, Learner
from ._halving import Forecast, Trials
from ._linear import as_network
from ._networks import Training
from ._paired import blend_weights
from ._plan import Plan, Teacher
from ._rules import small_sizes

K = lambda name, default: float(os.environ.get(name, default))

# The student's least rows and its epochs, and how far its rows lie from the real ones,
# as a share of the distance between two of those.
_SYNTHETIC_ROWS, _STUDENT_EPOCHS, _SPREAD = 6000, int(K("SE", 24)), 0.3
# The teacher has no noise, so the decay only clears weights that nothing uses.
_STUDENT_DECAY = 1e-6
# The student's rows are kept whole, up to so many cells.
_MOST_CELLS = 2e7
# About how far a student misses its teacher, in units of an output's deviation.
_STUDENT_ERROR = 0.02


def _n_synthetic(context: Context) -> int:
    return max(_SYNTHETIC_ROWS, 3 * len(context.problem))


@dataclass(eq=False)
class Blend(Learner):
    """A weighted mean of some `members`, and of their outputs for each fold."""

    members: dict[Learner, float]
    trials: Trials[Learner]

    description = "blend"

    @property
    def shares(self) -> dict[Learner, float]:
        return self.members

    def fitted(self, kept: Array) -> None:
        raise NotImplementedError("Its members are fitted already.")

    def predict(self, held: Array) -> Forecast | None:
        fold, records = self.trials.n_folds(self), self.trials.records
        if not self.trials.run([*self.members], fold + 1):
            return None
        parts = zip(
            *(records[one].forecasts[fold] for one in self.members), strict=True
        )
        weights = [*self.members.values()]
        return Forecast(
            *(None if p[0] is None else np.tensordot(weights, p, 1) for p in parts)
        )

    def outputs(self, x: Array) -> Array:
        return np.sum([w * one.outputs(x) for one, w in self.members.items() if w], 0)

    def plan(self) -> Plan:
        """Return the run in which a network learns the blend's outputs.

        Its rows are the real ones, moved along differences of others. So they keep the
        columns' correlations, outside which a linear model may be far off.
        """
        context, problem = self.context, self.context.problem
        x = problem.source.values(problem.index)[0].astype(float)
        (n, d), count = x.shape, _n_synthetic(context)
        rng = np.random.default_rng(context.seed)
        count = int(K("CNT", count))
        centre = x.mean(axis=0)
        basis = (x - centre)[rng.permutation(n)[:256]]
        noise = rng.normal(size=(count, len(basis))) @ basis / len(basis) ** 0.5
        shares = np.abs(rng.normal(0, K("SP", 0.45), (count, 1))).clip(max=1)
        rows = (
            centre
            + (x - centre)[np.arange(count) % n] * np.sqrt(1 - K("VP", 1) * shares**2)
            + shares * noise
        )
        if n <= d and K(
            "JIT", 1
        ):  # New rows leave the span of these, as each leaves that of the others.
            gram = x @ x.T + 1 + 1e-9 * np.eye(n) * d
            beyond = np.mean(1 / np.linalg.inv(gram).diagonal())
            is_free = ~problem.source.scaling.constant
            rows += (
                math.sqrt(beyond / (d + 1 - n) * 1)
                * is_free
                * rng.normal(size=rows.shape)
                * K("JS", 1)
            )
        z = self.outputs(rows)
        source = Source(rows, z, Scaling.identity(d, z.shape[1]), np.float32)
        # The student starts as a member, and has only the difference to learn.
        usual, members = (
            context.architecture,
            sorted(self.members, key=self.members.__getitem__),
        )
        is_small = lambda one: not one.models[0].architecture.sizes
        nets = [
            one
            for one in members
            if not is_small(one)
            and one.models[0].architecture.activations[0] == usual.activations[0]
        ]
        start = (
            as_network(context, members[-1].models[0].theta)
            if is_small(members[-1])
            else None
        )
        if start:
            architecture, theta = start.settings.architecture, start.start.theta
        elif nets:
            architecture, theta = nets[-1].models[0]
        else:
            architecture = context.of_sizes(small_sizes(usual))
            theta = first_state(problem, context.settings(SOAP, architecture)).theta
        rule = context.settings(SOAP, architecture)
        run = rule.but(
            max_iter=_STUDENT_EPOCHS,
            alpha=_STUDENT_DECAY,
            has_free_intercept=True,
            fits_logits=True,
            balance=Balance(),
            rate=context.request.rate or K("SR", 1e-2),
            batch_size=max(64, count // 256),
        )
        students = Problem(source, np.arange(count), None)
        alpha = [rule, *(one.settings for one in nets if isinstance(one, Training))][
            -1
        ].alpha
        start = State(theta.astype(np.float32))
        return Plan(
            problem, context.request.limited(run), start, None, Teacher(students, alpha)
        )


def blend_of(
    context: Context,
    trials: Trials[Learner],
    alive: Sequence[Learner],
    loss: Callable[[Array, Array], Array],
) -> Blend | None:
    """Return the blend of the linear models and trained networks that have lasted.

    The best network joins it with ramps too. `loss` takes rows and their outputs.
    """
    context0 = context
    source, usual = context.problem.source, context.architecture
    has_terms = source.terms and not (usual.head.task is Task.VALUES and K("BT", 1))
    is_plain = not (
        has_terms or source.movers or source.is_sparse or usual.input_layers
    )
    fits = _n_synthetic(context) * usual.n_features <= _MOST_CELLS
    if not (
        context.request.is_open
        and is_plain
        and fits
        and source.standardize
        and usual.sizes
    ):
        return None
    members = [
        one
        for one in alive
        if one.context is context0 and (K("BE", 1) or one.family != "evidence")
    ]
    members.sort(key=lambda one: not one.is_baseline)
    if len(members) == 1 and members[0].family == "evidence":
        return None
    n_folds = len(trials.folds)
    while n_folds > 1 and not trials.run(members, n_folds):
        n_folds -= 1
    if n_folds < 2 or not members:  # Some rows would stay unseen.
        return None
    for best in [one for one in members if type(one) is Training][:1]:
        smooth = best.settings.architecture
        ramps = replace(smooth, activations=("relu",) * len(smooth.sizes))
        if smooth.is_smooth and trials.run(
            [kinked := best.but(architecture=ramps)], n_folds
        ):
            members.append(kinked)
    rows = trials.rows(n_folds)
    m, forecasts = (
        usual.head.n_outputs,
        [trials.forecast(one, n_folds) for one in members],
    )
    tables = [
        np.hstack([part for part in some if part is not None]) for some in forecasts
    ]
    sizes = np.min(
        [trials.losses(one, n_folds) @ trials.weights[rows] for one in members], 0
    )
    factor = abs(sizes[0] / sizes[-1]) if sizes[-1] else 0.0

    def losses(table: Array) -> Array:
        return loss(rows, table[:, :m]) + factor * (table[:, m:] ** 2).sum(axis=1) / 2

    weights = blend_weights(tables, losses, trials.weights[rows], trials.resolution)
    misfit = usual.head.n_outputs * _STUDENT_ERROR**2 / 2
    blend = Blend(
        context,
        dict(zip(members, weights, strict=True)),
        trials,
        misfit=misfit,
        handicap=0.75 * (Term.TARGETS in source.terms),
    )
    trials.run([blend], n_folds)
    return blend

"""The linear baseline, as a candidate."""

from __future__ import annotations

import math
import os
from dataclasses import dataclass, replace

import numpy as np

from .._data._problem import Problem
from .._inference._functionals import split
from .._inference._ridge import RidgeFit
from .._inference._run_table import RunTable
from .._inference._wide_process import mean_gradient
from .._model._linear_networks import at_plane, holds_plane
from .._training._solvers import SOAP
from .._training._state import State
from .._training._train import first_state, train
from ..engine._layer import Array
from ._context import Context, Learner, Model
from ._networks import Training, at_decay
from ._plan import Plan
from ._rules import small_sizes

K = lambda name, default: float(os.environ.get(name, default))

# Ridge regression sees up to so many values, and as many derivatives.
_MOST_EQUATIONS = 5000


def _ridge(rows: Problem) -> Array:
    """Return θ: the mean gradient, mended by a ridge regression, and the level."""
    table = RunTable.of(rows).filled()
    (values, slopes), plane = split(table.targets), mean_gradient(table)
    x, y = table.x[table.has_value], values[table.has_value]
    weights = rows.value_weights[table.has_value]
    centre, level = (np.average(a, axis=0, weights=weights) for a in (x, y))
    left, right = x - centre, y - level
    if table.v is not None:
        v = np.broadcast_to(table.v, (table.n_rows, *table.v.shape[1:]))
        left = np.vstack([left, v[table.has_slope][:_MOST_EQUATIONS]])
        right = np.vstack([right, slopes[table.has_slope][:_MOST_EQUATIONS]])
        weights = np.append(weights, np.full(len(left) - len(x), weights.mean()))
    plane = plane + RidgeFit.of(left, right - left @ plane, weights).matrix
    plane[rows.source.scaling.constant] = 0
    return np.append(plane, level - centre @ plane)


def as_network(context: Context, theta: Array) -> Plan | None:
    """Return a finished network that is a linear model, if the network can be one."""
    usual, problem = context.architecture, context.problem
    *plane, level = theta.reshape(usual.n_features + 1, -1)
    sizes = [max(size, 2 * min(len(plane), len(level))) for size in small_sizes(usual)]
    if not holds_plane(architecture := context.of_sizes(tuple(sizes))):
        return None
    run = context.settings(context.solver, architecture)
    run = run.but(is_finished=True, has_free_intercept=True)
    drawn = first_state(problem, run).theta
    return Plan(
        problem, run, State(at_plane(architecture, np.array(plane), level, drawn))
    )


@dataclass(eq=False)
class Ridge(Learner):
    """Ridge regression, whose penalty is chosen by leave-one-out."""

    description = "ridge regression"

    @property
    def cost(self) -> float:
        rows = self.context.rows
        sides = min(len(rows), _MOST_EQUATIONS), rows.source.X.shape[1]
        return 20 * math.prod(sides) * min(sides)

    def fitted(self, kept: Array) -> Model:
        rows, flat = self.context.rows, self.context.architecture
        kept = kept[:: math.ceil(rows.has_value[kept].sum() / _MOST_EQUATIONS)]
        flat = replace(flat, sizes=(), activations=(), shape=None, input_layers=())
        return Model(flat, _ridge(rows.subset(kept)))

    def plan(self) -> Plan | None:
        rows = np.arange(len(self.context.rows))
        return as_network(self.context, self.fitted(rows).theta)


@dataclass(eq=False)
class LinearTraining(Training):
    """A network with no hidden layer, for the losses that have no closed form."""

    def plan(self) -> Plan | None:
        rows = self.context.problem.of_source(self.source)
        return as_network(self.context, train(rows, self.settings).state.theta)


def linear_model(context: Context) -> list[Learner]:
    """Return the baseline, unless the user has settled how the network is to train."""
    request, usual, source = context.request, context.architecture, context.rows.source
    if not request.is_open or usual.input_layers or source.is_invariant:
        return []
    is_plain = usual.head.is_normal and usual.head.activation == "identity"
    if is_plain and not source.is_sparse:
        return [Ridge(context, family="linear", is_baseline=True)]
    flat = replace(usual, sizes=(), activations=())
    from .._training._solvers import ADAM

    run = at_decay(
        context, context.settings(SOAP if K("LINSOAP", 1) else ADAM, flat), 2.0
    )
    run = run.but(rate=3e-2, batch_size=min(max(run.batch_size, 64), len(context.rows)))
    return [LinearTraining(context, run, source, family="linear", is_baseline=True)]

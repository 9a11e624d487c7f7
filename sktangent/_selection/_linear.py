"""The linear baseline, as a candidate."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from .._inference._plane import plane_cost, plane_parameters
from .._model._architecture import Architecture
from .._model._linear_networks import at_plane, holds_plane
from .._training._solvers import SOAP
from .._training._state import State
from .._training._train import first_state, train
from ..engine._layer import Array
from ._context import Context, Learner
from ._networks import NOISY_DECAY, Training, at_decay
from ._plan import Plan
from ._rules import small_sizes


def _as_network(context: Context, theta: Array) -> Plan | None:
    """Return a finished network that is a linear model, if the network can be one."""
    usual, problem = context.architecture, context.problem
    table = theta.reshape(usual.n_inputs + 1, -1)
    width = 2 * min(table[:-1].shape)
    net = context.of_sizes(tuple(max(size, width) for size in small_sizes(usual)))
    if not holds_plane(net):
        return None
    run = context.settings(context.solver, net).but(
        is_finished=True, has_free_intercept=True
    )
    theta = at_plane(net, table[:-1], table[-1], first_state(problem, run).theta)
    return Plan(problem, run, State(theta))


@dataclass(eq=False)
class Ridge(Learner):
    """Ridge regression, whose penalty is chosen by leave-one-out."""

    def name(self) -> str:
        return "ridge regression"

    def cost(self) -> float:
        return plane_cost(len(self.context.rows), self.context.rows.source.n_inputs)

    def fitted(self, kept: Array) -> tuple[Architecture, Array]:
        flat = replace(self.context.architecture, sizes=(), activations=(), shape=None)
        return flat, plane_parameters(self.context.rows, kept)

    def plan(self) -> Plan | None:
        rows = self.context.rows
        return _as_network(self.context, plane_parameters(rows, np.arange(len(rows))))


@dataclass(eq=False)
class LinearTraining(Training):
    """A network with no hidden layer, where there is no closed form."""

    def plan(self) -> Plan | None:
        theta = train(self.context.problem, self.settings).state.theta
        return _as_network(self.context, theta)


def linear_model(context: Context) -> list[Learner]:
    """Return the baseline, unless the user has settled how the network is to train."""
    usual, source = context.architecture, context.rows.source
    if not context.request.is_open or usual.input_layers or source.movers:
        return []
    is_plain = usual.head.is_normal and usual.head.activation == "identity"
    if is_plain and not (source.is_sparse or source.is_invariant):
        return [Ridge(context, family="linear", is_baseline=True)]
    run = context.settings(SOAP, replace(usual, sizes=(), activations=()))
    size = min(max(run.batch_size, 64), len(context.problem))
    run = at_decay(context, run.but(rate=3e-2, batch_size=size), NOISY_DECAY)
    return [LinearTraining(context, run, source, family="linear", is_baseline=True)]

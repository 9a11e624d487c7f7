"""With fewer runs than inputs, a network must prove that it beats a plane."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from .._data._problem import Problem
from .._data._source import Term
from .._inference._functionals import split
from .._inference._ridge import RidgeFit
from .._inference._run_table import RunTable
from .._inference._wide_process import mean_gradient
from .._model._architecture import Architecture
from .._model._layer_checks import as_layer
from .._training._solvers import ADAM
from .._training._state import State
from ..engine import Activation
from ..engine._layer import Array
from ._linear import is_rectifier
from ._plan import Plan
from ._request import Request
from ._rules import with_solver

_FEWEST_INPUTS, _MOST_EQUATIONS = 20, 3000
# So small a signal passes an odd activation almost unbent.
_SMALL = 0.03


@dataclass(eq=False)
class Plane:
    """The plane of the values and the target derivatives, as a candidate."""

    table: RunTable

    @classmethod
    def of(cls, rows: Problem, net: Architecture, request: Request) -> Plane | None:
        """Return it if the rows are wide, and the network is free to become it."""
        is_wide = net.n_features > max(_FEWEST_INPUTS, len(rows) / 2)
        is_set = request.solver or request.rate or request.alpha is not None
        layers = [*map(as_layer, net.activations)]
        is_plain = (
            (net.head.loss, net.head.activation) == ("squared_error", "identity")
            and not (net.input_layers or net.shape)
            and min(net.sizes, default=2) > 1
            and all(isinstance(f, Activation) and _gain(f) > 1e-3 for f in layers)
        )
        if is_wide and is_plain and not is_set and Term.TARGETS in rows.terms:
            return cls(RunTable.of(rows).filled())
        return None

    def _fitted(self, table: RunTable) -> tuple[Array, Array]:
        """Return the mean gradient, mended by a ridge regression, and the level."""
        (values, slopes), plane = split(table.targets), mean_gradient(table)
        x, y = table.x[table.has_value], values[table.has_value]
        left, right = x - x.mean(axis=0), y - y.mean(axis=0)
        if table.v is not None:
            v = np.broadcast_to(table.v, (table.n_rows, *table.v.shape[1:]))
            left = np.vstack([left, v[table.has_slope][:_MOST_EQUATIONS]])
            right = np.vstack([right, slopes[table.has_slope][:_MOST_EQUATIONS]])
        plane = plane + RidgeFit.of(left, right - left @ plane).matrix
        return plane, (y - x @ plane).mean(axis=0)

    def predict(self, held: Array) -> Array:
        """Return the scaled values at some rows, by a fit without them."""
        kept = np.delete(np.arange(self.table.n_rows), held)
        plane, level = self._fitted(self.table.take(kept))
        return self.table.x[held] @ plane + level

    def plan(self, plan: Plan, request: Request) -> Plan:
        """Return the plan of a network that starts as the plane, and stays there.

        Pairs of opposite units carry it. Nothing reads the others.
        """
        net, theta = plan.settings.architecture, plan.start.theta.astype(float)
        plane, level = self._fitted(self.table)
        modes = np.linalg.svd(plane, full_matrices=False)[2][
            : min(net.sizes, default=10**9) // 2
        ]
        *hidden, (last, bias) = net.dense(net.layout.split(theta))
        read = plane @ modes.T
        for (matrix, shift), name in zip(hidden, net.activations, strict=True):
            layer, width = as_layer(name), 2 * len(modes)
            matrix[:, :width], shift[:width] = 0, 0
            matrix[: len(read), :width] = np.hstack([read, -read]) * _signal(layer)
            read = np.kron([[1], [-1]], np.eye(len(modes))) / _gain(layer)
        last[:], bias[:] = 0, level
        last[: len(read)] = read @ modes
        settings = with_solver(plan.problem, plan.settings, ADAM, request)
        return plan._replace(
            settings=settings.but(max_iter=1, fading=1e9),
            start=State(theta.astype(plan.start.theta.dtype)),
        )


def _signal(layer: Any) -> float:
    return 1.0 if is_rectifier(layer) else _SMALL


def _gain(layer: Any) -> float:
    """Return the difference of a pair of units, for a unit of what they carry."""
    return float(np.subtract(*layer.function(np.array([1.0, -1]) * _signal(layer))))

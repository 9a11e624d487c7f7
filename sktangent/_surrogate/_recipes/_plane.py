"""The baseline: a plane, by ridge regression."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ..._inference import _budget
from ..._inference._functionals import Functional
from ..._inference._modes import filled
from ..._inference._observations import Observations
from ..._inference._plane import plane_cost, plane_of
from ..._inference._posterior import MeanNetwork
from ..._inference._process import GaussianProcess
from ..._inference._process._kernel import Kernel
from ..._utils._memory import some_rows
from ...engine._affine import FixedAffine
from ...engine._layer import Array
from ...engine._network import Network
from .._members import Member
from ._recipe import Apart, Recipe, Task

# The error bars come from a sample of the runs.
_ERROR_BAR_ROWS = 100
# The log variance of a radial term that is as good as absent.
_ABSENT = -40.0


@dataclass(frozen=True, eq=False)
class PlaneMember(Member):
    """A plane, its residuals' `variances`, and a linear `process` for its bars."""

    kind = "plane"
    matrix: Array
    bias: Array
    variances: Array
    process: GaussianProcess

    @property
    def n_outputs(self) -> int:
        return len(self.bias)

    @cached_property
    def networks(self) -> list[MeanNetwork]:
        network = Network([FixedAffine(self.matrix, self.bias)], self.matrix.shape[:1])
        return [MeanNetwork(network, np.empty(0), slice(None))]

    @property
    def noise(self) -> Array:
        return self.variances

    def variance(self, f: Functional) -> Array:
        return self.process.variance(f) * self.variances[0]

    def covariance(self, f: Functional, g: Functional, output: int) -> Array:
        return self.process.covariance(f, g, 0) * self.variances[0, output]

    def response(self, f: Functional, factors: Array, output: int) -> list[MeanNetwork]:
        found = self.process.response(f, factors * self.variances[0, output], 0)
        return [one._replace(outputs=slice(output, output + 1)) for one in found]

    def to_plain(self) -> dict[str, Any]:
        arrays = [self.matrix, self.bias, self.variances]
        return {"arrays": arrays, "process": self.process.to_plain()}

    @classmethod
    def from_plain(cls, plain: dict[str, Any]) -> Any:
        matrix, bias, variances = plain["arrays"]
        return cls(
            matrix, bias, variances, GaussianProcess.from_plain(plain["process"])
        )


@dataclass(frozen=True)
class PlaneRecipe(Recipe):
    """The mean gradient, mended by a ridge regression."""

    family, is_baseline = "plane", True

    def describe(self) -> str:
        return "plane"

    def cost(self, task: Task) -> float:
        return 4e7 + plane_cost(*task.shape[:2]) + 100 * task.seen.size

    def fitted(self, task: Task, starts: Sequence[Any] = ()) -> Member:
        seen, d = task.seen, task.shape[1]
        plane = plane_of(filled(seen))
        slopes = plane.matrix if seen.is_jacobian else seen.v @ plane.matrix
        variances = np.empty(seen.counts.shape)
        squares = seen.weights[:, 1:] * (seen.targets[:, 1:] - slopes) ** 2
        variances[1:] = squares.sum(axis=0) / seen.counts[1:].clip(1) + 1e-12
        # A residual times the miss of a fit without that row has the noise's variance.
        products = (plane.left_out**2 * (1 - plane.leverages)).mean(axis=0)
        variances[0] = products + 1e-12 + (len(plane.left_out) < 3)
        rows = np.flatnonzero(seen.has_value.any(axis=1))
        some = rows[some_rows(len(rows), _ERROR_BAR_ROWS)]
        bars = Observations.of_values(seen.x[some], np.zeros((len(some), 1)))
        ratios = ((plane.matrix**2).sum(axis=0) + variances[0] / 4) / d / variances[0]
        trend = float(np.exp(np.log(ratios).mean()).clip(max=1e8))
        kernel = Kernel.isotropic("rbf", d, np.array([len(some) / len(rows)]), trend)
        kernel = kernel._replace(
            at=kernel.at._replace(amplitude=np.array([_ABSENT])), level=1 + d * trend
        )
        return PlaneMember(
            plane.matrix, plane.bias, variances, GaussianProcess(kernel, bars)
        )


def propose_plane(task: Task) -> Sequence[Recipe]:
    """Return one for all outputs, or for each if their gaps differ."""
    is_apart = (
        task.shape[2] <= _budget.MAX_SEARCHED_OUTPUTS and not task.seen.shares_weights
    )
    return [Apart((PlaneRecipe(),)) if is_apart else PlaneRecipe()]

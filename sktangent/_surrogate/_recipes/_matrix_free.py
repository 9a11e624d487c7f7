"""A process of many inputs that all matter, solved by conjugate gradients.

It has no evidence, so the folds choose its settings, one after another.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from ..._data._approximate_evidence import approximate_evidence
from ..._inference import _budget
from ..._inference._functionals import all_axes, split
from ..._inference._metric import Metric, spreads
from ..._inference._modes import Modes, curvatures_of, filled
from ..._inference._observations import Observations
from ..._inference._plane import mean_gradient
from ..._inference._process._conjugate_gradients import by_conjugate_gradients
from ..._inference._process._kernel import Kernel
from ..._utils._memory import some_rows
from ...engine._kernels import half_squares
from ...engine._layer import Array
from ...engine._warps import LogWarp
from .._mapped import MappedMember
from .._members import Member, ProcessMember
from ._recipe import Apart, Recipe, Task

# With fewer, the exact process does all that this one can.
_MIN_INPUTS = 12
_VALUES: dict[str, Sequence[Any]] = {
    "input_warp": ["none", "exponential", "power"],
    "noise": [1e-4, 0.03, 0.3, 3.0],
    "stretch": [0.0, 0.5, 1.0],
    "share": [0.0, 0.5, 0.9, 0.99],
    "power": [0.25, 0.5, 1.0],
    "length": [0.7, 1.5, 3.0, 8.0],
    "slope_noise": [1e-4, 3e-3, 0.1, 3.0],
    "kernel": ["rbf", "matern52"],
}
_ORDER = ["input_warp", "output_warp", *_VALUES, "output_warp", "noise"]
# The variance of the plane's slopes, which keeps the bars growing far from the runs.
_TREND = 0.25
# A sample ranks the warps, and any must gain clearly on none.
_WARP_ROWS, _WARP_OUTPUTS, _MIN_WARP_GAIN_PER_VALUE = 60, 24, 0.1


def output_warps(task: Task) -> list[str]:
    """Return the warps that the outputs can take, by a plain process's evidence.

    A warp acts on the data, so a row's derivatives need its values.
    """
    seen = task.seen
    if (seen.weights.any(axis=(1, 2)) & ~seen.has_value.any(axis=1)).any():
        return ["none"]
    outputs = np.flatnonzero(np.ptp(seen.values, axis=0))
    outputs = outputs[some_rows(len(outputs), _WARP_OUTPUTS)]
    some = seen.values_alone().of_outputs(outputs)
    some = some.take(np.flatnonzero(some.has_value.all(axis=1))[:_WARP_ROWS])
    if some.n_rows < 3 or not len(outputs):
        return ["none"]
    squares, y, scores = (
        2 * half_squares(some.x, some.x) / some.x.shape[1],
        some.values,
        {},
    )
    ends = y.min(axis=0), y.max(axis=0) + 1e-3
    for warp in ("none", "skewed", "logarithm"):
        curvatures = curvatures_of(some, warp, task.zeros[1][outputs])
        if curvatures.any() or warp == "none":
            z, slopes, *_ = LogWarp(*ends).jet(curvatures, y)
            scores[warp] = (
                approximate_evidence(squares, z - z.mean(axis=0)) + np.log(slopes).sum()
            )
    scores["none"] += _MIN_WARP_GAIN_PER_VALUE * y.size
    return sorted(scores, key=lambda warp: -scores[warp])


def gradients_of(whole: Observations, is_centred: bool) -> Array:
    """Return a row for each known gradient of each mode."""
    slopes = split(whole.targets).derivatives[whole.weights[:, 1, 0] > 0]
    slopes = slopes - mean_gradient(whole) if is_centred else slopes
    return slopes.swapaxes(1, 2).reshape(-1, whole.x.shape[1])


def partial_spreads(runs: Observations, gradients: Array) -> Array:
    """Return the partials' spreads. One that no run gave may be as large as any."""
    is_given = split(runs.counts).derivatives.any(axis=1) if runs.is_jacobian else False
    found = spreads(gradients)
    return np.where(is_given, found, found.clip(1)) / math.sqrt(len(found))


def _most_rows(d: int, m: int, k: int) -> int:
    # Values alone take a single iteration.
    size = (d + 1000 * bool(k)) * min(m, _budget.WIDE_MODES)
    count = math.sqrt(_budget.CG_MULTIPLICATIONS / size)
    return int(np.clip(count, *_budget.CG_ROWS))


@dataclass(frozen=True)
class MatrixFreeRecipe(Recipe):
    """Each input is stretched by its partials' spread to the power `stretch`.

    The gradients' principal axes get a `share` of the distances, by size to a `power`.
    The noises are variances, over the signal's.
    """

    family = "matrix-free"
    output_warp: str = "none"
    input_warp: str = "none"
    stretch: float = 0.0
    share: float = 0.0
    power: float = 0.5
    length: float = 1.5
    kernel: str = "rbf"
    noise: float = 1e-4
    slope_noise: float = 3e-3

    def describe(self) -> str:
        changed = [f for f in fields(self) if getattr(self, f.name) != f.default]
        settings = (f"{f.name}={getattr(self, f.name)}" for f in changed)
        return ", ".join(["matrix-free process", *settings])

    def cost(self, task: Task) -> float:
        n, d, m = task.shape
        n = min(n, _most_rows(d, m, k := len(task.seen.is_target)))
        m = min(m, _budget.WIDE_MODES)
        iteration = 2e6 + n * n * (d + 200) * m
        count = _budget.CG_ITERATIONS * (1 + (not task.seen.is_whole)) if k else 4
        return 1e8 + 8 * n**3 + count * iteration + 2000 * task.seen.size + 3000 * n * d

    def rivals(self, task: Task, step: int) -> Sequence[Recipe] | None:
        if step == len(_ORDER):
            return None
        choice, seen = _ORDER[step], task.seen
        is_idle = {
            "input_warp": not seen.is_jacobian,
            "slope_noise": not len(seen.is_target),
            "power": not self.share,
        }
        values: Sequence[Any] = (
            output_warps(task) if choice == "output_warp" else _VALUES[choice]
        )
        return (
            []
            if is_idle.get(choice)
            else [replace(self, **{choice: v}) for v in values]
        )

    def warped(self, task: Task, n_modes: int) -> tuple[Metric, Modes, Observations]:
        """Return the maps of the inputs and the outputs, and the runs between them."""
        seen = filled(task.seen)
        modes, table = Modes.of(
            seen, curvatures_of(seen, self.output_warp, task.zeros[1]), n_modes
        )
        metric, table = Metric.warping(
            table, self.input_warp if table.is_jacobian else "none", task.zeros[0]
        )
        return metric, modes, table

    def _process(self, metric: Metric, table: Observations) -> ProcessMember:
        """Return the process of some warped runs, in the metric's coordinates."""
        (values, slopes), (n, d) = split(table.targets), table.x.shape
        if table.is_jacobian:
            slopes = metric.pulled(slopes.swapaxes(1, 2)).swapaxes(1, 2)
        else:
            v = metric.unwarped.pushed(table.x, table.v)
            lengths = np.linalg.norm(v, axis=2, keepdims=True).clip(1e-100)
            table, slopes = table._replace(v=v / lengths), slopes / lengths
        targets = np.hstack([values[:, None], slopes])
        table = table._replace(x=metric.unwarped.apply(table.x), targets=targets)
        if n > (most := _most_rows(d, table.n_outputs, len(table.is_target))):
            order = np.random.default_rng(0).permutation(n)
            table = table.take(
                order[np.argsort(~table.has_value[order, 0], kind="stable")][:most]
            )
        noises = np.array([self.noise, self.slope_noise]) / self.length**2
        kernel = Kernel.isotropic(self.kernel, d, noises, _TREND)
        return ProcessMember.of(kernel, table, by_conjugate_gradients)

    def completed(self, metric: Metric, table: Observations) -> Observations:
        """Return warped runs with whole gradients: a plain fit's, if none is given."""
        if table.is_whole:
            return table
        plain, d = metric.of_length(table.x, self.length), table.x.shape[1]
        network, theta, *_ = self._process(plain, table).networks[0]
        found = network.jacobian(network.unpack(theta), plain.unwarped.apply(table.x))
        slopes = (found * np.exp(plain.stretches)).swapaxes(1, 2)
        if table.is_jacobian:
            slopes = np.where(table.weights[:, 1:] > 0, table.targets[:, 1:], slopes)
        targets = np.hstack([table.targets[:, :1], slopes])
        weights = table.weights[..., :1].max(axis=1, keepdims=True).repeat(1 + d, 1)
        weights[:, 0] = table.weights[:, 0, :1]
        weights = np.broadcast_to(weights, targets.shape)
        return Observations(table.x, all_axes(d), targets, weights, np.ones(d, bool))

    def fitted(self, task: Task, starts: Sequence[Any] = ()) -> Member:
        metric, modes, table = self.warped(task, _budget.WIDE_MODES)
        gradients = gradients_of(whole := self.completed(metric, table), True)
        metric = metric.stretched(gradients, self.stretch)
        if self.share:
            metric = metric.along_gradients(table.x, gradients, self.share, self.power)
            # Across the axes, a partial cannot be left out by itself.
            table = whole if table.is_jacobian else table
        metric = metric.of_length(table.x, self.length)
        maps = metric, self._process(metric, table), modes
        return MappedMember.of(
            maps, task.seen, partial_spreads(task.seen, gradients), 1.0
        )


def propose_matrix_free(task: Task) -> Sequence[Recipe]:
    """Return the first settings, for each output or for all."""
    if task.shape[1] < _MIN_INPUTS or task.responds:
        return []
    recipe = MatrixFreeRecipe()
    return [
        Apart.of(recipe, task) if task.shape[2] <= _budget.MAX_OUTPUTS_APART else recipe
    ]

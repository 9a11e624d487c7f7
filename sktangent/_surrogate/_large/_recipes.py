"""Ways to fit a table. Each learns its warps, metric and modes from those rows."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import NamedTuple, TypeAlias

import numpy as np

from ..._inference import _budget
from ..._inference._functionals import split
from ..._inference._likelihood import NormalLikelihood
from ..._inference._metric import Metric, spreads
from ..._inference._modes import Modes
from ..._inference._run_table import RunTable
from ..._inference._wide_process import mean_gradient
from ...engine._layer import Array
from .._members import Design, NetworkDesign, ProcessDesign, StoredMember
from ._members import ReducedMember, WideMember

# Up to so many inputs, a model can give each a warp and a length of its own.
NARROW = 20


class WideRecipe(NamedTuple):
    """The matrix-free process.

    Each input is stretched by its partials' spread to the power `stretch`. The
    gradients' principal axes get a `share` of the distances, by size to a `power`.
    The noises are variances, over the signal's. The given derivatives take a `factor`.
    """

    output_warp: str = "none"
    input_warp: str = "none"
    stretch: float = 0.0
    share: float = 0.0
    power: float = 0.5
    length: float = 1.5
    kernel: str = "smooth"
    noise: float = 1e-4
    slope_noise: float = 3e-3
    factor: float = 1.0

    def warped(self, table: RunTable, n_modes: int) -> tuple[Metric, Modes, RunTable]:
        """Return the maps of the inputs and the outputs, and the runs between them."""
        modes, table = Modes.of(table, self.output_warp, n_modes)
        split(table.targets).derivatives[:] *= self.factor
        metric, table = Metric.warping(table, self.input_warp)
        return metric, modes, table

    def _process(self, metric: Metric, table: RunTable) -> WideMember:
        """Return the process of some warped runs, in the metric's coordinates."""
        linear, (values, slopes) = metric.unwarped, split(table.targets)
        if table.v is None:
            slopes = linear.pulled(slopes.swapaxes(1, 2)).swapaxes(1, 2)
        else:
            v = linear.apply(table.v.reshape(-1, table.x.shape[1])).reshape(
                table.v.shape
            )
            lengths = np.linalg.norm(v, axis=2, keepdims=True).clip(1e-100)
            table, slopes = table._replace(v=v / lengths), slopes / lengths
        targets = np.hstack([values[:, None], slopes])
        table = table._replace(x=linear.apply(table.x), targets=targets)
        nuggets = self.noise / self.length**2, self.slope_noise / self.length**2
        return WideMember.of(table, self.kernel, nuggets)

    def completed(self, metric: Metric, table: RunTable) -> RunTable:
        """Return warped runs with whole gradients: the given ones, or a plain fit's."""
        if table.is_whole:
            return table
        plain = metric.of_length(table.x, self.length)
        process = self._process(plain, table)
        found = process.gradients(process.observations.x) * np.exp(plain.stretches)
        targets = np.hstack(
            [split(table.targets).values[:, None], found.swapaxes(1, 2)]
        )
        weights = table.weights.max(axis=1, keepdims=True).repeat(targets.shape[1], 1)
        weights[:, 0] = table.weights[:, 0]
        known = np.broadcast_to(weights[..., None] > 0, targets.shape)
        return RunTable(table.x, None, targets, weights, known, table.origins)

    def fitted(self, runs: RunTable, seed: int) -> ReducedMember:
        """Return the member of some runs."""
        size = runs.x.shape[1] * min(runs.n_outputs, _budget.WIDE_MODES)
        count = np.clip(math.sqrt(_budget.ITERATION_WORK / size), *_budget.WIDE_ROWS)
        runs = runs.sample(int(count))
        metric, modes, table = self.warped(runs, _budget.WIDE_MODES)
        whole = self.completed(metric, table)
        gradients = _gradients(whole, mean_gradient(whole))
        metric = metric.stretched(gradients, self.stretch)
        if self.share:
            metric = metric.along_gradients(table.x, gradients, self.share, self.power)
            # Across the axes, a partial cannot be left out by itself.
            table = whole if table.v is None else table
        metric = metric.of_length(table.x, self.length)
        inner = self._process(metric, table)
        return _reduced(metric, inner, modes, runs, _spreads(runs, gradients), 1.0)


class ReducedRecipe(NamedTuple):
    """An exact process or a network, on the modes and warps of a `wide` recipe.

    Many inputs are projected on a few. `noise` is where the search of that starts.
    """

    wide: WideRecipe
    design: Design
    noise: float

    def fitted(self, runs: RunTable, seed: int) -> ReducedMember:
        """Return the member of some runs."""
        is_exact, (n, d) = self.design.n_finalists == 1, runs.x.shape
        n_modes = _budget.EXACT_MODES if is_exact else _budget.NETWORK_MODES
        metric, modes, table = self.wide.warped(runs, n_modes)
        projection, sizes = None, np.ones(d)
        if d > NARROW:
            whole = self.wide.completed(metric, table)
            rank = min(_budget.PROJECTION_RANK, max(n // 4, 1))
            projection = metric.projecting(table.x, _gradients(whole, 0), rank)
            sizes = _spreads(runs, _gradients(whole, mean_gradient(whole)))
            table = _projected(projection, whole, table.v is None)
        seen = table.observations()
        if is_exact:
            seen = seen.take(seen.sample(_budget.PROCESS_SIZE * seen.n_outputs))
        else:
            seen = seen.take(seen.sample(_budget.FIRST_SIZE))
        noise = NormalLikelihood.of(np.full(seen.counts.shape, self.noise**-2))
        inner = self.design.drawn(seen, noise, seed).trained(seen, _budget.REDUCED)
        inner = inner if is_exact else inner.given(seen.thinned())
        return _reduced(projection, inner, modes, runs, sizes, 0.0)


Recipe: TypeAlias = WideRecipe | ReducedRecipe
SMOOTH, ROUGH = (
    ProcessDesign(kernel, is_shared=True) for kernel in ("smooth", "rough")
)


def network_for(table: RunTable, sizes: tuple[int, ...] | None) -> NetworkDesign:
    """Return the design of a network on the table's modes."""
    return NetworkDesign(sizes or (16, 16, 16 + 4 * (table.n_outputs > 1)), 0.25)


def _gradients(whole: RunTable, centre: Array | float) -> Array:
    """Return a row for each known gradient of each mode, less a centre."""
    slopes = split(whole.targets).derivatives[whole.has_slope[:, 0]] - centre
    return slopes.swapaxes(1, 2).reshape(-1, whole.x.shape[1])


def _spreads(runs: RunTable, gradients: Array) -> Array:
    """Return the partials' spreads. One that no run gave may be as large as any."""
    is_given = runs.has_slope.any(axis=0) if runs.v is None else False
    found = spreads(gradients)
    return np.where(is_given, found, found.clip(1)) / math.sqrt(len(found))


def _projected(projection: Metric, whole: RunTable, has_slopes: bool) -> RunTable:
    """Return the runs in the projection's coordinates, with or without the slopes."""
    (values, slopes), x = split(whole.targets), projection.unwarped.apply(whole.x)
    slopes = projection.pulled(slopes.swapaxes(1, 2)).swapaxes(1, 2)
    targets = np.hstack([values[:, None], slopes])
    width = targets.shape[1] if has_slopes else 1
    v = None if has_slopes else np.empty((1, 0, x.shape[1]))
    tables = (table[:, :width] for table in (targets, whole.weights, whole.known))
    return RunTable(x, v, *tables, whole.origins)  # type: ignore[call-arg,arg-type]


def _reduced(
    metric: Metric | None,
    inner: StoredMember,
    modes: Modes,
    runs: RunTable,
    sizes: Array,
    floor: float,
) -> ReducedMember:
    """Return the member, with what it misses at its own runs as its misfit."""
    zeros, seen = np.zeros(runs.n_outputs), runs.take(runs.has_value).values()
    member = ReducedMember(
        metric, inner, modes, zeros, sizes, floor, np.ones(2), zeros, seen
    )
    misses = split(member.mean(seen.functional)).values - seen.values
    slopes = modes.slopes_at(seen.values)
    return replace(member, misfit=((misses * slopes) ** 2).mean(axis=0))

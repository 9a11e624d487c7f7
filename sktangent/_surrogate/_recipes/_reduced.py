"""A model of the outputs' modes, in the inputs or along the gradients' main axes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..._inference import _budget
from ..._inference._functionals import all_axes, split
from ..._inference._metric import Metric
from ..._inference._observations import Observations
from .._mapped import MappedMember
from .._members import Member, StackedMember
from ._matrix_free import MatrixFreeRecipe, gradients_of, output_warps, partial_spreads
from ._network import NetworkRecipe, networks_for
from ._process import ProcessRecipe, process_for
from ._recipe import Apart, Recipe, Task

# Modes share a kernel in bands that begin at these: the later ones are the rougher.
_BANDS = 0, 1, 2, 4, 8, 16


@dataclass(frozen=True)
class ModesRecipe(Recipe):
    """An `inner` process or network, on the modes of the outputs behind a warp.

    A process has a kernel for each band of modes, if it `is_banded`.
    """

    family, keeps_symmetry = "modes", True
    inner: Recipe
    output_warp: str = "none"
    is_banded: bool = False

    def describe(self) -> str:
        warp = f", {self.output_warp} outputs" * (self.output_warp != "none")
        return f"{self.inner.describe()}, on {'bands of ' * self.is_banded}modes{warp}"

    @property
    def _n_modes(self) -> int:
        is_network = isinstance(self.inner, NetworkRecipe)
        return _budget.NETWORK_MODES if is_network else _budget.EXACT_MODES

    def _like_inner(self, task: Task) -> Task:
        """Return a task of the size that the inner recipe gets."""
        is_network = isinstance(self.inner, NetworkRecipe)
        return task.of_outputs(slice(self._n_modes if is_network else 1))

    def cost(self, task: Task) -> float:
        count = sum(start < task.shape[2] for start in _BANDS) if self.is_banded else 1
        return count * self.inner.cost(self._like_inner(task)) + 2000 * task.seen.size

    def neighbours(self, task: Task) -> Sequence[Recipe]:
        found: list[Recipe] = [
            replace(self, inner=one)
            for one in self.inner.neighbours(self._like_inner(task))
        ]
        # Behind a warp, the bands would not add up.
        others = [warp for warp in output_warps(task) if warp != self.output_warp]
        found += [
            replace(self, output_warp=w, is_banded=False)
            for w in others[: task.shape[2] > 1]
        ]
        if isinstance(self.inner, ProcessRecipe) and task.shape[2] > 1:
            size = process_for(len(_BANDS)).size
            found.insert(
                0,
                replace(
                    self,
                    inner=replace(self.inner, size=size),
                    output_warp="none",
                    is_banded=True,
                ),
            )
        if _budget.NETWORK_MODES < task.shape[2] <= _budget.MAX_SEARCHED_OUTPUTS:
            found.append(Apart.of(process_for(task.shape[2]), task))
        return found

    def _mapped(self, task: Task) -> tuple[Any, ...]:
        """Return the two maps, the runs between them, and the partials' spreads."""
        _, modes, table = MatrixFreeRecipe(self.output_warp).warped(task, self._n_modes)
        return None, modes, table, np.ones(task.shape[1])

    def fitted(self, task: Task, starts: Sequence[Any] = ()) -> Member:
        metric, modes, table, spreads = self._mapped(task)
        count, sizes = table.n_outputs, np.ones(table.n_outputs)
        edges = [
            start for start in _BANDS[: None if self.is_banded else 1] if start < count
        ]
        bands = [*map(slice, edges, [*edges[1:], count])]
        for band in bands if self.is_banded else ():
            sizes[band] = np.sqrt(
                (table.targets[..., band] ** 2).sum(axis=(0, 2)).max() / table.n_rows
            ).clip(1e-9)
        modes = modes._replace(basis=modes.basis * sizes[:, None])
        inner = task.of_modes(table._replace(targets=table.targets / sizes), sizes)
        parts = [self.inner.fitted(inner.of_outputs(band)) for band in bands]
        return MappedMember.of(
            (metric, StackedMember.of(parts), modes), task.seen, spreads
        )


@dataclass(frozen=True)
class ProjectionRecipe(ModesRecipe):
    """The same, along a few principal axes of the gradients, or of a pilot's."""

    family, keeps_symmetry = "projection", False
    input_warp: str = "none"

    def describe(self) -> str:
        warp = f", {self.input_warp} inputs" * (self.input_warp != "none")
        return super().describe().replace(", on ", ", on principal axes and ") + warp

    def _rank(self, task: Task) -> int:
        n, d, _ = task.shape
        return min(_budget.PROJECTION_RANK, max(n // 4, 1), d)

    def _like_inner(self, task: Task) -> Task:
        task, rank = super()._like_inner(task), self._rank(task)
        seen = task.seen.along(np.arange(rank * task.seen.is_jacobian))
        return replace(task, seen=seen._replace(x=seen.x[:, :rank]), shared_noise=False)

    def cost(self, task: Task) -> float:
        return super().cost(task) + MatrixFreeRecipe().cost(task) * (
            not task.seen.is_whole
        )

    def neighbours(self, task: Task) -> Sequence[Recipe]:
        found = [*super().neighbours(task)]
        if task.seen.is_jacobian and task.shape[1] > 1:
            warp = "power" if self.input_warp == "none" else "none"
            found.append(replace(self, input_warp=warp))
        if isinstance(self.inner, ProcessRecipe) and self._rank(task) < task.shape[1]:
            like = replace(self, inner=NetworkRecipe(()))._like_inner(task)
            found += [
                replace(self, inner=one, is_banded=False)
                for one in networks_for(like)[:1]
            ]
        return found

    def _mapped(self, task: Task) -> tuple[Any, ...]:
        pilot = MatrixFreeRecipe(self.output_warp, self.input_warp, noise=0.03)
        metric, modes, table = pilot.warped(task, self._n_modes)
        whole = pilot.completed(metric, table)
        projection = metric.projecting(
            table.x, gradients_of(whole, False), self._rank(task)
        )
        table = _projected(projection, whole, table.is_jacobian)
        return (
            projection,
            modes,
            table,
            partial_spreads(task.seen, gradients_of(whole, True)),
        )


def _projected(
    projection: Metric, whole: Observations, has_slopes: bool
) -> Observations:
    """Return the runs in the projection's coordinates, with or without the slopes."""
    (values, slopes), x = split(whole.targets), projection.unwarped.apply(whole.x)
    slopes = projection.pulled(slopes.swapaxes(1, 2)).swapaxes(1, 2)
    targets, rank = np.hstack([values[:, None], slopes]), x.shape[1]
    weights = whole.weights[:, : 1 + rank]
    found = Observations(x, all_axes(rank), targets, weights, np.ones(rank, bool))
    return found if has_slopes else found.values_alone()


def propose_modes(task: Task) -> Sequence[Recipe]:
    """Return a process of the modes, and a network if none can take the outputs."""
    if task.shape[2] == 1 or task.responds:
        return []
    inner: list[Recipe] = [process_for(1)]
    # The terms of a mean over a group would each pass through the outputs' warp.
    if task.shape[2] > _budget.NETWORK_MODES and task.group is None:
        inner += networks_for(task.of_outputs(slice(_budget.NETWORK_MODES)))[:1]
    return [ModesRecipe(one, output_warps(task)[0]) for one in inner]


def propose_projection(task: Task) -> Sequence[Recipe]:
    """Return a process along each output's own axes, or along those of all."""
    if task.shape[1] == 1 or task.responds:
        return []
    if task.shape[2] <= _budget.MAX_OUTPUTS_APART:
        return [Apart.of(ProjectionRecipe(process_for(task.shape[2])), task)]
    return [ProjectionRecipe(process_for(1), output_warps(task)[0])]

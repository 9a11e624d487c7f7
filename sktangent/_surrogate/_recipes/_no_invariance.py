"""A recipe that leaves out the stated invariances, which may be false.

The evidence cannot tell: a constant meets any invariance exactly.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from ..._inference._likelihood import NormalLikelihood
from .._members import Member
from ._network import propose_networks
from ._process import propose_process
from ._recipe import Recipe, Task
from ._reduced import propose_modes


def _without(task: Task) -> Task:
    seen = task.seen._replace(weights=task.seen.weights * task.seen.is_measured)
    is_idle = seen.counts == 0
    precisions, is_fixed = task.noise.precisions.copy(), task.noise.is_fixed | is_idle
    precisions[is_idle] = 1
    return replace(task, seen=seen, noise=NormalLikelihood.of(precisions, is_fixed))


@dataclass(frozen=True)
class NoInvarianceRecipe(Recipe):
    """An `inner` recipe, on the values and the given derivatives alone."""

    family, keeps_symmetry = "no invariance", True
    inner: Recipe

    def describe(self) -> str:
        return f"{self.inner.describe()}, without the invariances"

    def cost(self, task: Task) -> float:
        return self.inner.cost(_without(task))

    def fitted(self, task: Task, starts: Sequence[Any] = ()) -> Member:
        return self.inner.fitted(_without(task), starts)

    def neighbours(self, task: Task) -> Sequence[Recipe]:
        return [*map(NoInvarianceRecipe, self.inner.neighbours(task)[:2])]


def propose_no_invariance(task: Task) -> Sequence[Recipe]:
    """Return the first recipes without them, if there are any."""
    if task.seen.is_target.all():
        return []
    proposers = propose_networks, propose_process, propose_modes
    return [
        NoInvarianceRecipe(one) for propose in proposers for one in propose(task)[:1]
    ]

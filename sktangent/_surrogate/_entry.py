"""A recipe as a candidate of the successive halving."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from .._inference._functionals import Functional, split
from .._selection._halving import Candidate, Forecast
from .._utils._threads import one_scipy_thread
from ..engine._layer import Array
from ._held_out import HeldOut
from ._members import Member, stored
from ._recipes._recipe import Recipe, Task
from ._recipes._siblings import unbiased

# The most multiplications of one recipe's fit to a fold.
MAX_COST = 4e10
_BREAKDOWNS = FloatingPointError, np.linalg.LinAlgError


def fitted(recipe: Recipe, task: Task, starts: Sequence[Member] = ()) -> Member | None:
    """Return a recipe's member, or None if rounding breaks it down."""
    try:
        with np.errstate(over="ignore", invalid="ignore"), one_scipy_thread():
            member = recipe.fitted(task, [one.core for one in starts])
            if member.has_own_variance and not task.embedding:
                member = unbiased(member, task.seen)
            some = task.seen.take(slice(8)).values_alone().functional
            size = member.mean(some).sum() + member.noise.sum()
            return member if np.isfinite(size) else None
    except _BREAKDOWNS:
        return None


def spread_of(member: Member, probes: Functional) -> Array:
    """Return each output's mean variance at some rows. One that overflows is huge."""
    with np.errstate(over="ignore", invalid="ignore"), one_scipy_thread():
        found = split(member.variance(probes)).values.mean(axis=0)
    return np.fmin(found, 1e50)


class FoldFit(NamedTuple):
    """A stored `member`, which has none of its matrices' factors, and its `spread`."""

    member: dict[str, Any]
    spread: Array
    has_own_variance: bool


@dataclass(eq=False)
class Entry(Candidate):
    """A recipe that is tested on the derivatives along some `directions`.

    The `probes` stand for the region.
    """

    recipe: Recipe
    task: Task
    directions: Array
    probes: Functional
    has_neighbours: bool = True

    def __post_init__(self) -> None:
        self.family = self.recipe.core.family
        self.is_baseline = self.recipe.core.is_baseline

    def describe(self) -> str:
        return self.recipe.describe()

    @cached_property
    def _cost(self) -> float:
        return self.recipe.cost(self.task)

    def cost(self) -> float:
        return self._cost

    def like(self, recipes: Sequence[Recipe]) -> list[Entry]:
        """Return the entries of those other recipes that can be afforded."""
        found = [replace(self, recipe=one) for one in recipes]
        return [one for one in found if one.cost() <= MAX_COST]

    @cached_property
    def _neighbours(self) -> list[Entry]:
        return self.like(self.recipe.neighbours(self.task))

    def neighbours(self) -> list[Entry]:
        return self._neighbours if self.has_neighbours else []

    def predict(self, held: Array) -> Forecast | None:
        seen, places = self.task.seen, np.append(0, 1 + self.directions)
        kept = seen.take(np.delete(np.arange(seen.n_rows), held))
        if (member := fitted(self.recipe, replace(self.task, seen=kept))) is None:
            return None
        unseen, rows = seen.take(held).along(self.directions), np.arange(len(held))
        try:
            with np.errstate(over="ignore", invalid="ignore"), one_scipy_thread():
                found = HeldOut.of(member, unseen, rows, member.noise[places])
            spread = spread_of(member, self.probes)
        except _BREAKDOWNS:
            return None
        tables = np.stack(found[1:], axis=1)
        model = FoldFit(stored(member), spread, member.has_own_variance)
        return Forecast(tables, None, model) if np.abs(tables).max() < 1e100 else None

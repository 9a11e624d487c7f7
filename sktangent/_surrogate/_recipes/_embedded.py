"""A recipe behind an embedding, where its member is exactly invariant."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from ..._inference._functionals import Functional
from ..._inference._posterior import MeanNetwork
from ...engine._layer import Array
from .._embedding import Embedding
from .._members import Member, restored, stored
from ._recipe import Recipe, Task
from ._siblings import unbiased

if TYPE_CHECKING:
    from typing_extensions import Self


@dataclass(frozen=True, eq=False)
class EmbeddedMember(Member):
    """An `inner` member behind an `embedding`."""

    kind = "embedded"
    embedding: Embedding
    inner: Member

    @property
    def n_outputs(self) -> int:
        return self.inner.n_outputs

    @property
    def core(self) -> Member:
        return self.inner.core

    @cached_property
    def networks(self) -> list[MeanNetwork]:
        return self.embedding.before(self.inner.networks)

    @property
    def noise(self) -> Array:
        return self.inner.noise

    @property
    def has_own_variance(self) -> bool:
        return self.inner.has_own_variance

    @property
    def size_factors(self) -> Array:
        return self.inner.size_factors

    def sized(self, gains: Array, noise: Array) -> Member:
        return replace(self, inner=self.inner.sized(gains, noise))

    def variance(self, f: Functional) -> Array:
        return self.inner.variance(self.embedding.mapped(f))

    def covariance(self, f: Functional, g: Functional, output: int) -> Array:
        left = self.embedding.mapped(f)
        right = left if f is g else self.embedding.mapped(g)
        return self.inner.covariance(left, right, output)

    def to_plain(self) -> dict[str, Any]:
        return {"embedding": list(self.embedding), "inner": stored(self.inner)}

    @classmethod
    def from_plain(cls, plain: dict[str, Any]) -> Self:
        return cls(Embedding(*plain["embedding"]), restored(plain["inner"]))


def embedded(task: Task, embedding: Embedding) -> Task:
    """Return a task in the coordinates of an embedding."""
    group = embedding.group if embedding.group[1:].size else None
    zeros = np.zeros(len(embedding.last)), task.zeros[1]
    seen = embedding.observations(task.seen)
    return replace(task, seen=seen, zeros=zeros, embedding=None, group=group)


@dataclass(frozen=True)
class EmbeddedRecipe(Recipe):
    """An `inner` recipe. One that cannot keep a symmetry sees the images' mean."""

    family = "embedded"
    inner: Recipe

    @property
    def core(self) -> Recipe:
        return self.inner.core

    def describe(self) -> str:
        return self.inner.describe()

    def _embedding(self, task: Task) -> Embedding:
        assert task.embedding
        return task.embedding if self.core.keeps_symmetry else task.embedding.averaged()

    def _inside(self, task: Task) -> Task:
        return embedded(task, self._embedding(task))

    def cost(self, task: Task) -> float:
        return self.inner.cost(self._inside(task))

    def fitted(self, task: Task, starts: Sequence[Any] = ()) -> Member:
        member = self.inner.fitted(inside := self._inside(task), starts)
        if member.has_own_variance and inside.group is None:
            member = unbiased(member, inside.seen)
        return EmbeddedMember(self._embedding(task), member)

    def neighbours(self, task: Task) -> Sequence[Recipe]:
        return [*map(EmbeddedRecipe, self.inner.neighbours(self._inside(task)))]

    def rivals(self, task: Task, step: int) -> Sequence[Recipe] | None:
        found = self.inner.rivals(self._inside(task), step)
        return found and [*map(EmbeddedRecipe, found)]

    def best_of(self, rivals: Sequence[Any], losses: Array) -> Recipe:
        return EmbeddedRecipe(self.inner.best_of([one.inner for one in rivals], losses))

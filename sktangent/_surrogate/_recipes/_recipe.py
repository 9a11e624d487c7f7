"""What a recipe is given, and what it must be able to do."""

from __future__ import annotations

import enum
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, ClassVar

import numpy as np

from ..._inference._likelihood import NormalLikelihood
from ..._inference._observations import Observations
from ...engine._layer import Array
from .._embedding import Embedding
from .._members import Member, StackedMember, parts_of

# Each kind of recipe by its name in a stored model.
_KINDS: dict[str, type[Recipe]] = {}


class Stage(enum.Enum):
    """What a fit is for, which sets its effort."""

    FOLD, FINAL, WARM = range(3)


@dataclass(frozen=True, eq=False)
class Task:
    """The observations to fit, in scaled units, and a first guess of the noise.

    `zeros` holds the raw zeros of the inputs and of the outputs. The partials of a
    Monte Carlo path have `shared_noise`. `sizes` are the user's hidden layers. A shape
    constraint needs members that `respond` to it. Periods and symmetries give an
    `embedding`, inside which a `group` of orthogonal maps may be left to keep.
    """

    seen: Observations
    noise: NormalLikelihood
    zeros: tuple[Array, Array]
    seed: int
    sizes: tuple[int, ...] | None = None
    shared_noise: bool = False
    responds: bool = False
    stage: Stage = Stage.FOLD
    embedding: Embedding | None = None
    group: Array | None = None

    @property
    def shape(self) -> tuple[int, int, int]:
        """The numbers of rows, inputs and outputs."""
        return (*self.seen.x.shape, self.seen.n_outputs)  # type: ignore[return-value]

    @property
    def n_images(self) -> int:
        """The number of a row's images under the group."""
        return 1 if self.group is None else len(self.group)

    def of_outputs(self, outputs: slice) -> Task:
        """Return the task of some outputs."""
        noise = NormalLikelihood.of(
            *(a[:, outputs] for a in (self.noise.precisions, self.noise.is_fixed))
        )
        zeros = self.zeros[0], self.zeros[1][outputs]
        return replace(
            self, seen=self.seen.of_outputs(outputs), noise=noise, zeros=zeros
        )

    def of_modes(self, seen: Observations, sizes: Array) -> Task:
        """Return the task of modes that were divided by these sizes."""
        variances = 1 / self.noise.precisions
        variances = np.median(variances, axis=1, keepdims=True)
        if len(variances) != (width := len(seen.counts)):
            variances = np.c_[[variances[0, 0], *[np.median(variances)] * (width - 1)]]
        variances = variances / self.seen.n_outputs / sizes**2
        return replace(
            self, seen=seen, noise=NormalLikelihood.of(1 / variances.clip(max=1))
        )


@dataclass(frozen=True)
class Recipe(ABC):
    """A way to fit a member. Its fields are plain data, or other recipes.

    Its `family` names its kind in a stored model. Halving spares the best recipe that
    `is_baseline`. One that `keeps_symmetry` respects a task's group.
    """

    family: ClassVar[str]
    is_baseline: ClassVar[bool] = False
    keeps_symmetry: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        if "family" in vars(cls):
            _KINDS[cls.family] = cls

    @property
    def core(self) -> Recipe:
        """Itself, or the recipe that it repeats for each output."""
        return self

    @abstractmethod
    def describe(self) -> str:
        """Say what it is, for the user. Recipes that say the same are the same."""

    @abstractmethod
    def cost(self, task: Task) -> float:
        """Return about how many multiplications a fit to a fold takes."""

    @abstractmethod
    def fitted(self, task: Task, starts: Sequence[Any] = ()) -> Member:
        """Return the member. It may start from its own fits to other rows."""

    def neighbours(self, task: Task) -> Sequence[Recipe]:
        """Return the recipes that are worth a try if this one does well."""
        return []

    def rivals(self, task: Task, step: int) -> Sequence[Recipe] | None:
        """Return the settings of one choice that folds must make; None at the end."""
        return None

    def best_of(self, rivals: Sequence[Any], losses: Array) -> Recipe:
        """Return the setting to go on with, given each one's losses, (rivals, m)."""
        return rivals[int(losses.mean(axis=1).argmin())]

    def to_plain(self) -> dict[str, Any]:
        """Return its family and its fields."""
        found = {field.name: getattr(self, field.name) for field in fields(self)}
        return {k: _stored(v) for k, v in found.items()} | {"family": self.family}

    @staticmethod
    def from_plain(plain: dict[str, Any]) -> Recipe:
        """Undo `to_plain`."""
        found = {key: _restored(value) for key, value in plain.items()}
        return _KINDS[found.pop("family")](**found)


def _stored(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_stored, value))
    return value.to_plain() if isinstance(value, Recipe) else value


def _restored(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_restored, value))
    return Recipe.from_plain(value) if isinstance(value, dict) else value


@dataclass(frozen=True)
class Apart(Recipe):
    """A recipe for each output on its own: the `parts`, or one for all of them."""

    family = "apart"
    parts: tuple[Recipe, ...]

    @staticmethod
    def of(inner: Recipe, task: Task) -> Recipe:
        """Return it for each output, or itself for a single one."""
        return Apart((inner,)) if task.seen.n_outputs > 1 else inner

    @property
    def core(self) -> Recipe:
        return self.parts[0]

    def describe(self) -> str:
        names = [one.describe() for one in self.parts]
        return "; ".join(names) if len({*names}) > 1 else f"{names[0]}, for each output"

    def _part(self, output: int) -> Recipe:
        return self.parts[output % len(self.parts)]

    def _fullest(self, task: Task) -> Task:
        j = int(task.seen.counts.sum(axis=0).argmax())
        return task.of_outputs(slice(j, j + 1))

    def cost(self, task: Task) -> float:
        return task.seen.n_outputs * self.core.cost(self._fullest(task))

    def fitted(self, task: Task, starts: Sequence[Any] = ()) -> Member:
        found = []
        for j in range(task.seen.n_outputs):
            own = [parts_of(one)[j] for one in starts]
            found.append(self._part(j).fitted(task.of_outputs(slice(j, j + 1)), own))
        return StackedMember.of(found)

    def neighbours(self, task: Task) -> Sequence[Recipe]:
        return [Apart((one,)) for one in self.core.neighbours(self._fullest(task))]

    def rivals(self, task: Task, step: int) -> Sequence[Recipe] | None:
        if self.core.rivals(self._fullest(task), step) is None:
            return None
        each = [
            (part := self._part(j)).rivals(task.of_outputs(slice(j, j + 1)), step)
            or [part]
            for j in range(task.seen.n_outputs)
        ]
        count = max(map(len, each))
        return [Apart(tuple(own[i % len(own)] for own in each)) for i in range(count)]

    def best_of(self, rivals: Sequence[Any], losses: Array) -> Recipe:
        picks = enumerate(losses.argmin(axis=0))
        return Apart(tuple(rivals[i]._part(j) for j, i in picks))

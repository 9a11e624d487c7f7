"""The members of a committee: posteriors that can be stored."""

from __future__ import annotations

import itertools
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from .._inference._functionals import Functional
from .._inference._posterior import FittedPosterior, MeanNetwork
from .._inference._process import GaussianProcess
from ..engine._layer import Array

if TYPE_CHECKING:
    from typing_extensions import Self

# Each kind of member by its name in a stored model.
_KINDS: dict[str, type[Member]] = {}


class Member(FittedPosterior):
    """One model in a committee. Its `kind` names it in a stored model.

    Unless it `has_own_variance`, unseen rows set its noise and the size of its bars.
    """

    kind: ClassVar[str]

    def __init_subclass__(cls) -> None:
        if "kind" in vars(cls):
            _KINDS[cls.kind] = cls

    @property
    def core(self) -> Member:
        """Itself, or the member that it corrects. A later fit starts from that."""
        return self

    def sized(self, gains: Array, noise: Array) -> Member:
        """Return it with factors on the variances of values and slopes, and a noise."""
        raise NotImplementedError

    @property
    def size_factors(self) -> Array:
        """The factors that it was `sized` by, (2, m)."""
        return np.ones((2, self.n_outputs))

    @property
    def has_own_variance(self) -> bool:
        """Whether its noise and its variances come of a model of all observations."""
        return True

    def response(self, f: Functional, factors: Array, output: int) -> list[MeanNetwork]:
        """As `Responsive.response`. One that cannot follow leaves it to the others."""
        return []

    @abstractmethod
    def to_plain(self) -> dict[str, Any]:
        """Return dicts, lists and arrays alone."""

    @classmethod
    @abstractmethod
    def from_plain(cls, plain: dict[str, Any]) -> Self:
        """Undo `to_plain`."""


def stored(member: Member) -> dict[str, Any]:
    """Return a member as plain data, with its kind."""
    return member.to_plain() | {"kind": member.kind}


def restored(plain: dict[str, Any]) -> Any:
    """Undo `stored`."""
    return _KINDS[plain["kind"]].from_plain(plain)


class ProcessMember(GaussianProcess, Member):
    """A Gaussian process."""

    kind = "process"


@dataclass(frozen=True, eq=False)
class StackedMember(Member):
    """Members side by side, each for the next run of outputs."""

    kind = "stacked"
    parts: Sequence[Member]

    @classmethod
    def of(cls, parts: Sequence[Member]) -> Member:
        """Return them as one."""
        return cls(parts) if parts[1:] else parts[0]

    @cached_property
    def _starts(self) -> list[int]:
        return [0, *itertools.accumulate(part.n_outputs for part in self.parts)]

    @property
    def n_outputs(self) -> int:
        return self._starts[-1]

    def _placed(self, terms: list[MeanNetwork], i: int) -> list[MeanNetwork]:
        own = range(*self._starts[i : i + 2])
        places = (own[one.outputs] for one in terms)
        return [
            one._replace(outputs=slice(p.start, p.stop))
            for one, p in zip(terms, places, strict=True)
        ]

    def _part_of(self, output: int) -> tuple[int, int]:
        i = int(np.searchsorted(self._starts, output, "right")) - 1
        return i, output - self._starts[i]

    @cached_property
    def networks(self) -> list[MeanNetwork]:
        parts = enumerate(self.parts)
        return [one for i, part in parts for one in self._placed(part.networks, i)]

    @property
    def noise(self) -> Array:
        return np.hstack([part.noise for part in self.parts])

    @property
    def has_own_variance(self) -> bool:
        return self.parts[0].has_own_variance

    @property
    def size_factors(self) -> Array:
        return np.hstack([part.size_factors for part in self.parts])

    def sized(self, gains: Array, noise: Array) -> Member:
        own = map(slice, self._starts, self._starts[1:])
        pairs = zip(self.parts, own, strict=True)
        return StackedMember([one.sized(gains[:, j], noise[:, j]) for one, j in pairs])

    def variance(self, f: Functional) -> Array:
        return np.dstack([part.variance(f) for part in self.parts])

    def covariance(self, f: Functional, g: Functional, output: int) -> Array:
        i, own = self._part_of(output)
        return self.parts[i].covariance(f, g, own)

    def response(self, f: Functional, factors: Array, output: int) -> list[MeanNetwork]:
        i, own = self._part_of(output)
        return self._placed(self.parts[i].response(f, factors, own), i)

    def to_plain(self) -> dict[str, Any]:
        return {"parts": [*map(stored, self.parts)]}

    @classmethod
    def from_plain(cls, plain: dict[str, Any]) -> Self:
        return cls([*map(restored, plain["parts"])])


def parts_of(member: Member) -> Sequence[Any]:
    """Undo `StackedMember.of`."""
    return member.parts if isinstance(member, StackedMember) else [member]

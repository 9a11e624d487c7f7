"""What a committee asks of a member, and the frame that all members share."""

from __future__ import annotations

import enum
from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from .._data._observations import Observations
from .._training._energy import responses
from ..engine._layer import Array
from ..engine._network import Network

if TYPE_CHECKING:
    from typing_extensions import Self


class Frame(NamedTuple):
    """The ranges of the scaled inputs and outputs: the warps keep their ends."""

    low: Array
    high: Array
    least: Array
    most: Array

    @classmethod
    def of(cls, observations: Observations) -> Frame:
        """Measure the known data. No range is narrower than a unit."""
        x, y = observations.x, observations.targets[:, 0]
        y = np.where(observations.weights[:, 0] > 0, y, 0)
        low, least = x.min(axis=0), y.min(axis=0)
        return cls(
            low,
            np.maximum(x.max(axis=0), low + 1),
            least,
            np.maximum(y.max(axis=0), least + 1),
        )


class Part(NamedTuple):
    """A network with its parameters, which gives some of a member's outputs."""

    network: Network
    theta: Array
    outputs: slice


class Stage(enum.Enum):
    """A member's training: a heat for all, a final for the best, or a warm start's."""

    HEAT = enum.auto()
    FINAL = enum.auto()
    REFRESH = enum.auto()


class Member(ABC):
    """One model of the observations, with its posterior. It never changes."""

    frame: Frame
    observations: Observations
    log_evidence: float

    @abstractmethod
    def trained(self, observations: Observations, stage: Stage) -> Self:
        """Return the member after one more stage."""

    @property
    @abstractmethod
    def parts(self) -> list[Part]:
        """The networks that give the posterior's mean."""

    @property
    @abstractmethod
    def noise(self) -> Array:
        """The variance of the noise in each channel, (1 + k, m)."""

    @abstractmethod
    def variances(self, x: Array, v: Array, places: slice) -> Array:
        """Return the posterior variances of `responses(x, v)[:, places]`."""

    @abstractmethod
    def covariance(self, x: Array, v: Array, others: Array, output: int) -> Array:
        """Return one output's posterior covariance matrix.

        Its entries are each row of x with its derivatives along v, then the values
        at `others`.
        """

    @abstractmethod
    def left_out(self, rows: Array) -> tuple[Array, Array]:
        """Return the residuals and variances of values, had their row been unseen."""

    def responses(self, x: Array, v: Array) -> Array:
        """Return the values and the derivatives along v, (n, 1 + k, m)."""
        found = [responses(network, theta, x, v) for network, theta, _ in self.parts]
        return np.concatenate(found, axis=2)

"""What every posterior answers, and what one that was fitted to observations adds."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import NamedTuple, Protocol

import numpy as np

from ..engine._layer import Array
from ..engine._network import Network
from ._functionals import Functional


class Posterior(ABC):
    """A distribution over functions, in scaled units. It never changes."""

    @abstractmethod
    def mean(self, f: Functional) -> Array:
        """Return the mean of a functional, (n, width, m)."""

    @abstractmethod
    def variance(self, f: Functional) -> Array:
        """Return the variance of each of its entries."""

    @abstractmethod
    def covariance(self, f: Functional, g: Functional, output: int) -> Array:
        """Return an output's covariance of their entries. A small g is the quickest."""

    @property
    @abstractmethod
    def noise(self) -> Array:
        """The variance of the noise in each channel, (1 + k, m)."""


class MeanNetwork(NamedTuple):
    """A network with its parameters, a term in some outputs of a posterior's mean."""

    network: Network
    theta: Array
    outputs: slice
    factors: Array | float = 1.0


class Responsive(Protocol):
    """A posterior whose mean can follow one more observation."""

    def covariance(self, f: Functional, g: Functional, output: int) -> Array:
        """As `Posterior.covariance`."""

    def response(self, f: Functional, factors: Array, output: int) -> list[MeanNetwork]:
        """Return networks that sum to about the covariance with Σ factors·f."""


class FittedPosterior(Posterior):
    """The posterior of one model, whose mean is made of networks."""

    @property
    @abstractmethod
    def n_outputs(self) -> int:
        """The number of outputs."""

    @property
    @abstractmethod
    def networks(self) -> list[MeanNetwork]:
        """The networks whose sum is the mean."""

    def mean(self, f: Functional) -> Array:
        found = np.zeros((len(f.x), f.width, self.n_outputs))
        for network, theta, outputs, factors in self.networks:
            found[..., outputs] += f.of(network, theta) * factors
        return found

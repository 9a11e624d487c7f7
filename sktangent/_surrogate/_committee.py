"""A mixture of members, with its local features and its calibration."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from .._inference._breaks import Breaks
from .._inference._functionals import Functional
from .._inference._observations import Observations
from .._inference._posterior import MeanNetwork
from ..engine._layer import Array
from ._calibration import Calibration
from ._embedding import Embedding
from ._local import LocalFeatures
from ._members import Member, restored, stored


@dataclass(frozen=True, eq=False)
class Committee(Member):
    """A mixture of members, by `weights` (members, m). A `calibration` sizes its bars.

    `observations` is a sample of the runs, with the derivatives along some
    `directions`. The
    calibration and the `features` work behind any `embedding`, as the members do.
    """

    kind = "committee"
    members: Sequence[Member]
    weights: Array
    calibration: Calibration
    features: LocalFeatures
    observations: Observations
    directions: Array
    embedding: Embedding | None = None

    @property
    def n_outputs(self) -> int:
        return self.observations.n_outputs

    def mixed(self, tables: Any) -> Array:
        """Return the weighted sum of the members' tables (…, m)."""
        pairs = zip(self.weights, tables, strict=True)
        return reduce(np.add, (weight * table for weight, table in pairs))

    def weighted(self, terms: Any) -> list[MeanNetwork]:
        """Return the members' lists of networks as one, under their weights."""
        return [
            one._replace(factors=weight[one.outputs] * one.factors)
            for some, weight in zip(terms, self.weights, strict=True)
            for one in some
            if weight[one.outputs].any()
        ]

    @property
    def networks(self) -> list[MeanNetwork]:
        bells = self.features.networks
        bells = self.embedding.before(bells) if self.embedding else bells
        return self.weighted(m.networks for m in self.members) + bells

    def mapped(self, f: Functional) -> Functional:
        """Return a functional as the calibration and the features take it."""
        return self.embedding.mapped(f) if self.embedding else f

    def images(self, x: Array) -> list[Array]:
        """Return some rows behind any embedding, under each map of its group."""
        return [*self.embedding.images(x)] if self.embedding else [x]

    @property
    def noise(self) -> Array:
        """The variance of the noise in the channels of its `observations`."""
        return self.mixed(m.noise for m in self.members)[
            np.append(0, 1 + self.directions)
        ]

    def _calibrated(self, variances: Array, f: Functional) -> Array:
        f = self.mapped(f)
        return self.calibration.applied(variances, f) + self.features.variance(f)

    def variance(self, f: Functional) -> Array:
        own = self.mixed(m.variance(f) for m in self.members)
        if self.members[1:]:
            mean = self.mixed(means := [m.mean(f) for m in self.members])
            own += self.mixed((one - mean) ** 2 for one in means)
        return self._calibrated(own, f)

    def own_covariance(self, f: Functional, g: Functional, output: int) -> Array:
        """Return the weighted sum of the members' covariances."""
        pairs = zip(self.members, self.weights[:, output], strict=True)
        return reduce(
            np.add, (w * one.covariance(f, g, output) for one, w in pairs if w)
        )

    def covariance(self, f: Functional, g: Functional, output: int) -> Array:
        """Return it. What the calibration adds is on the diagonal, if f is g."""
        total = self.own_covariance(f, g, output)
        if self.members[1:]:
            total = total + self._apart(f, output).T @ self._apart(g, output)
        left, right = (
            self.calibration.std_scale[np.tile(some.kinds, len(some.x)), output]
            for some in (f, g)
        )
        total = left[:, None] * total * right
        if f is not g:
            return total
        added = self._calibrated(np.zeros(1), f)[..., output]
        return (total + total.T) / 2 + np.diag(added.ravel())

    def _apart(self, f: Functional, output: int) -> Array:
        weights = self.weights[:, output]
        means = np.array([m.mean(f)[..., output].ravel() for m in self.members])
        return (means - weights @ means) * np.sqrt(weights)[:, None]

    def response(self, f: Functional, factors: Array, output: int) -> list[MeanNetwork]:
        """Return the members', each by its weight."""
        return self.weighted(m.response(f, factors, output) for m in self.members)

    def to_plain(self) -> dict[str, Any]:
        return {
            "members": [*map(stored, self.members)],
            "weights": self.weights,
            "calibration": list(self.calibration[:3]),
            "breaks": list(self.calibration.breaks),
            "features": list(self.features),
            "observations": list(self.observations),
            "directions": self.directions,
            "embedding": self.embedding and list(self.embedding),
        }

    @classmethod
    def from_plain(cls, plain: dict[str, Any]) -> Committee:
        std_scale, nugget, is_constant = plain["calibration"]
        return cls(
            [*map(restored, plain["members"])],
            plain["weights"],
            Calibration(std_scale, nugget, is_constant, Breaks(*plain["breaks"])),
            LocalFeatures(*plain["features"]),
            Observations(*plain["observations"]),
            plain["directions"],
            plain["embedding"] and Embedding(*plain["embedding"]),
        )

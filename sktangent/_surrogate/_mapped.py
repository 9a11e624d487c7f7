"""A member that works in other coordinates: of many inputs, or of many outputs."""

from __future__ import annotations

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from .._inference._functionals import Functional, split
from .._inference._metric import Metric
from .._inference._modes import Modes
from .._inference._observations import Observations
from .._inference._posterior import MeanNetwork
from .._utils._memory import some_rows
from ..engine._layer import Array
from ..engine._network import Network
from ._members import Member, restored, stored

if TYPE_CHECKING:
    from typing_extensions import Self

# The nugget is measured on a sample of the runs.
_NUGGET_ENTRIES, _NUGGET_ROWS = 1e6, (5, 200)


@dataclass(frozen=True, eq=False)
class MappedMember(Member):
    """An `inner` model of some `modes`, in the coordinates of a `metric` if it has one.

    `nugget` is each warped output's variance that the two have dropped. Behind a metric
    a partial's variance is the value's, but at least `floor`, times its `spreads`
    squared. `gains`, (2, m or 1), multiply the variances of values and of derivatives.
    """

    kind = "mapped"
    metric: Metric | None
    inner: Member
    modes: Modes
    nugget: Array
    spreads: Array
    floor: float
    gains: Array
    variances: Array

    @classmethod
    def of(
        cls,
        maps: tuple[Metric | None, Member, Modes],
        runs: Observations,
        spreads: Array,
        floor: float = 0.0,
    ) -> MappedMember:
        """Return the member, with what it misses at its own runs as its nugget."""
        zeros, count = np.zeros(runs.n_outputs), _NUGGET_ENTRIES / runs.counts.size
        found = cls(*maps, zeros, spreads, floor, np.ones((2, 1)), zeros[None])
        runs = runs.take(some_rows(runs.n_rows, int(np.clip(count, *_NUGGET_ROWS))))
        squares = (found.mean(runs.functional) - runs.targets) ** 2
        variances = (squares * runs.weights).sum(axis=0) / runs.counts.clip(1)
        slopes = maps[2].slopes_at(runs.values) * runs.has_value
        nugget = (split(squares).values * slopes**2).sum(0) / runs.counts[0].clip(1)
        return replace(found, nugget=nugget, variances=variances)

    @property
    def n_outputs(self) -> int:
        return len(self.nugget)

    @cached_property
    def networks(self) -> list[MeanNetwork]:
        metric, found = self.metric, []
        for network, theta, modes, _ in self.inner.networks:
            layers = [*(metric.layers if metric else ()), *network.layers]
            theta = np.concatenate(
                [metric.theta if metric else (), theta, self.modes.theta]
            )
            whole = Network([*layers, *self.modes.layers(modes)], self.spreads.shape)
            found.append(MeanNetwork(whole, theta, slice(None)))
        return found

    @property
    def noise(self) -> Array:
        return self.variances

    @property
    def has_own_variance(self) -> bool:
        return False

    @property
    def size_factors(self) -> Array:
        return np.broadcast_to(self.gains, (2, self.n_outputs))

    def sized(self, gains: Array, noise: Array) -> Member:
        return replace(self, gains=gains * self.gains, variances=noise)

    def _parts(self, f: Functional, outputs: slice) -> tuple[Array, Array]:
        """Return some outputs' variances from the inner model alone, and in all."""
        metric, basis = self.metric, self.modes.basis[:, outputs]
        x = metric.apply(f.x) if metric else f.x
        own = self.inner.variance(Functional.values(x) if metric else f) @ basis**2
        slopes = np.ones((1, self.n_outputs))
        if self.modes.curvatures.any():
            slopes = self.modes.slopes(
                split(self.inner.mean(Functional.values(x))).values
            )
        gains = self.size_factors[f.kinds, outputs]
        factors, nugget = slopes[:, None, outputs] ** 2 * gains, self.nugget[outputs]
        if not metric:
            return own * factors, (
                own + nugget * f.squared_lengths()[..., None]
            ) * factors
        sizes = (metric.slopes(f.x) * self.spreads) ** 2
        lengths = np.pad(
            (f.v**2 @ sizes[..., None])[..., 0], [(0, 0), (1, 0)], constant_values=1
        )
        factors = factors * lengths[:, f.span, None]
        least = self.floor * (basis**2).sum(axis=0) * f.kinds[:, None]
        return own * factors, np.maximum(own + nugget, least) * factors

    def variance(self, f: Functional) -> Array:
        return self._parts(f, slice(None))[1]

    def covariance(self, f: Functional, g: Functional, output: int) -> Array:
        """Return it. All outputs have the first mode's correlations."""
        metric, parts = self.metric, []
        inside = [
            some._replace(x=metric.apply(some.x), v=metric.pushed(*some[:2]))
            if metric
            else some
            for some in (f, g)
        ]
        found = self.inner.covariance(inside[0], inside[1], 0)
        for some, mapped in zip((f, g), inside, strict=True):
            parts = [a.ravel() for a in self._parts(some, slice(output, output + 1))]
            first = self.inner.variance(mapped)[..., 0].ravel()
            found = found.T * np.sqrt(parts[0] / first.clip(1e-300))
        if f is g:
            np.einsum("ii->i", found)[:] += parts[1] - parts[0]
        return found

    def to_plain(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)} | {
            "metric": self.metric and self.metric.to_plain(),
            "inner": stored(self.inner),
            "modes": self.modes.to_plain(),
        }

    @classmethod
    def from_plain(cls, plain: dict[str, Any]) -> Self:
        metric = plain["metric"] and Metric.from_plain(plain["metric"])
        maps = metric, restored(plain["inner"]), Modes.from_plain(plain["modes"])
        return cls(
            *maps, **{field.name: plain[field.name] for field in fields(cls)[3:]}
        )

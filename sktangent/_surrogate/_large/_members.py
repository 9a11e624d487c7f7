"""Members for many inputs or outputs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from ..._inference._functionals import Functional, split
from ..._inference._metric import Metric
from ..._inference._modes import Modes
from ..._inference._observations import Observations
from ..._inference._posterior import MeanNetwork
from ..._inference._wide_process import WidePosterior
from ...engine._layer import Array
from ...engine._network import Network
from .._committee import Committee
from .._members import StoredMember, restored, stored

if TYPE_CHECKING:
    from typing_extensions import Self


class WideMember(WidePosterior, StoredMember):
    """The matrix-free process."""

    kind = "wide"

    def to_plain(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)[:-1]}

    @classmethod
    def from_plain(cls, plain: dict[str, Any], observations: Observations) -> Self:
        own = {field.name: plain[field.name] for field in fields(cls)[:-1]}
        return cls(**own, observations=observations)


@dataclass(frozen=True, eq=False)
class ReducedMember(StoredMember):
    """An `inner` model of some `modes`, in the coordinates of a `metric` if it has one.

    `misfit` is each warped output's variance that the two have dropped. Behind a metric
    a partial's variance is the value's, but at least `floor`, times its `spreads`
    squared. `gains` multiply the variances of the values and of the derivatives.
    """

    kind = "reduced"
    metric: Metric | None
    inner: StoredMember
    modes: Modes
    misfit: Array
    spreads: Array
    floor: float
    gains: Array
    value_noise: Array
    observations: Observations

    @cached_property
    def networks(self) -> list[MeanNetwork]:
        ((network, theta, *_),), metric = self.inner.networks, self.metric
        layers = [
            *(metric.layers if metric else ()),
            *network.layers,
            *self.modes.layers,
        ]
        theta = np.concatenate(
            [metric.theta if metric else (), theta, self.modes.theta]
        )
        whole = Network(layers, self.observations.x.shape[1:])
        return [MeanNetwork(whole, theta, slice(None))]

    @property
    def noise(self) -> Array:
        return self.value_noise[None]

    def _inside(self, f: Functional) -> Functional:
        return Functional.values(self.metric.apply(f.x)) if self.metric else f

    def _parts(self, f: Functional, outputs: slice) -> tuple[Array, Array, Array]:
        """Return the inner variances of the modes and of some outputs, and factors."""
        inside = self._inside(f)
        modes = split(self.inner.mean(Functional.values(inside.x))).values
        slopes, own = self.modes.slopes(modes), self.inner.variance(inside)
        return (
            own,
            own @ self.modes.basis[:, outputs] ** 2,
            slopes[:, None, outputs] ** 2,
        )

    def variance(self, f: Functional) -> Array:
        (_, found, factors), lengths = self._parts(f, slice(None)), f.squared_lengths()
        if self.metric:
            sizes = (self.metric.slopes(f.x) * self.spreads) ** 2
            lengths = np.c_[np.ones(len(sizes)), (f.v**2 @ sizes[..., None])[..., 0]]
            least = self.floor * (self.modes.basis**2).sum(axis=0) * f.kinds[:, None]
            found = np.maximum(found + self.misfit, least) * lengths[:, f.span, None]
        else:
            found = found + self.misfit * lengths[..., None]
        return found * factors * self.gains[f.kinds, None]

    def covariance(self, f: Functional, g: Functional, output: int) -> Array:
        """Return that of values. All outputs have the first mode's correlations."""
        found = self.inner.covariance(self._inside(f), self._inside(g), 0)
        for some in (f, g):
            modes, own, factors = self._parts(some, slice(output, output + 1))
            found = (
                found.T * np.sqrt(own * factors / modes[..., :1].clip(1e-300)).ravel()
            )
        if f is g:
            np.einsum("ii->i", found)[:] += self.misfit[output] * factors.ravel()
        return self.gains[0] * found

    def to_plain(self) -> dict[str, Any]:
        plain = {field.name: getattr(self, field.name) for field in fields(self)[:-1]}
        return plain | {
            "metric": self.metric and list(self.metric),
            "inner": [stored(self.inner), list(self.inner.observations)],
            "modes": list(self.modes),
        }

    @classmethod
    def from_plain(cls, plain: dict[str, Any], observations: Observations) -> Self:
        metric, (inner, seen) = (
            plain["metric"] and Metric(*plain["metric"]),
            plain["inner"],
        )
        parts = metric, restored(inner, Observations(*seen)), Modes(*plain["modes"])
        rest = {field.name: plain[field.name] for field in fields(cls)[3:-1]}
        return cls(*parts, **rest, observations=observations)


@dataclass(frozen=True, eq=False)
class StackedMember(StoredMember):
    """A committee for each run of outputs. All but the last have the same length."""

    kind = "stacked"
    parts: Sequence[Committee]
    observations: Observations

    @cached_property
    def _width(self) -> int:
        return self.parts[0].noise.shape[1]

    @cached_property
    def networks(self) -> list[MeanNetwork]:
        m = self.observations.n_outputs
        return [
            one._replace(outputs=slice(j, min(j + self._width, m)))
            for j, part in zip(range(0, m, self._width), self.parts, strict=True)
            for one in part.networks
        ]

    @property
    def noise(self) -> Array:
        return np.hstack([part.noise for part in self.parts])

    def variance(self, f: Functional) -> Array:
        return np.dstack([part.variance(f) for part in self.parts])

    def covariance(self, f: Functional, g: Functional, output: int) -> Array:
        j, own = divmod(output, self._width)
        return self.parts[j].covariance(f, g, own)

    def to_plain(self) -> dict[str, Any]:
        return {"parts": [part.to_plain() for part in self.parts]}

    @classmethod
    def from_plain(cls, plain: dict[str, Any], observations: Observations) -> Self:
        return cls([*map(Committee.from_plain, plain["parts"])], observations)

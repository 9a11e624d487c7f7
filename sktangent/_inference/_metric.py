"""Coordinates for many inputs, learned from the gradients."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils.extmath import randomized_svd

from ..engine._affine import FixedAffine, LowRank
from ..engine._layer import Array, Layer
from ..engine._network import Network
from ..engine._warps import ExpWarp, LogWarp, Stretch, WarpLimits
from ._budget import METRIC_RANK
from ._observations import Observations

_MAX_CURVATURE = 8.0
# No input is shrunk by more than this, however idle it seems.
_MIN_STRETCH = 0.03
# A projection that keeps all but this share of the gradients' squares is complete.
_COMPLETE = 1e-8


class Metric(NamedTuple):
    """Warps of each input, log `stretches`, and then a map along some `axes`.

    `curvatures` has no row, or one for a logarithm and one for an exponential. The axes
    are stretched by one plus their `gains`; without those the rows are projected on
    them.
    """

    low: Array
    high: Array
    curvatures: Array
    stretches: Array
    axes: Array
    gains: Array | None
    limits: WarpLimits = WarpLimits()

    @classmethod
    def warping(
        cls, table: Observations, warp: str, zeros: Array
    ) -> tuple[Metric, Observations]:
        """Return the warp "none", "exponential" or "power", and the warped runs.

        A warp needs a Jacobian. `zeros` holds the inputs' raw zeros, in these units.
        """
        low, d = table.x.min(axis=0), table.x.shape[1]
        high = np.maximum(table.x.max(axis=0), low + 1e-3)
        curvatures = np.empty((0, d))
        if warp != "none":
            curvatures = _curvatures(
                table, LogWarp(low, high), zeros if warp == "power" else low
            )
        found = cls(low, high, curvatures, np.zeros(d), np.empty((d, 0)), np.empty(0))
        if not len(curvatures):
            return found, table
        targets = table.targets.copy()
        targets[:, 1:] /= found.slopes(table.x)[..., None]
        return found, table._replace(x=found.apply(table.x), targets=targets)

    def to_plain(self) -> list[Any]:
        """Return lists and arrays alone."""
        return [*self[:-1], list(self.limits)]

    @classmethod
    def from_plain(cls, plain: list[Any]) -> Metric:
        """Undo `to_plain`."""
        return cls(*plain)._replace(limits=WarpLimits(*plain[-1]))

    @property
    def _warps(self) -> Sequence[Layer]:
        kinds = (LogWarp, ExpWarp)[: len(self.curvatures)]
        return [kind(self.low, self.high, self.limits) for kind in kinds]

    @property
    def layers(self) -> list[Layer]:
        """The layers from the inputs to the new coordinates."""
        if self.gains is None:
            return [*self._warps, Stretch(), FixedAffine(self.axes)]
        last = [LowRank(self.axes, self.gains)] if len(self.gains) else []
        return [*self._warps, Stretch(), *last]

    @property
    def theta(self) -> Array:
        """Their parameters."""
        return np.append(self.curvatures, self.stretches)

    def apply(self, x: Array) -> Array:
        """Return rows in the new coordinates."""
        network = Network(self.layers, self.low.shape)
        return network.value(network.unpack(self.theta), x)

    def pushed(self, x: Array, v: Array) -> Array:
        """Return directions (n or 1, k, d) at some rows, in the new coordinates."""
        v = v * self.slopes(x)[:, None]
        found = self.unwarped.apply(v.reshape(-1, v.shape[2]))
        return found.reshape(*v.shape[:2], found.shape[1])

    def slopes(self, x: Array) -> Array:
        """Return the slopes of the warps, (n or 1, d)."""
        network, ones = (
            Network(self._warps, self.low.shape),
            np.ones((1, 1, x.shape[1])),
        )
        return network.derivative(self.curvatures[:, None], x, ones)[0]  # type: ignore[arg-type]

    @property
    def unwarped(self) -> Metric:
        """Its linear part."""
        return self._replace(curvatures=self.curvatures[:0])

    def pulled(self, gradients: Array) -> Array:
        """Return gradients (…, d) for warped inputs as those for the new ones."""
        found = gradients * np.exp(-self.stretches)
        if self.gains is None:
            return found @ (self.axes / (self.axes**2).sum(axis=0))
        return LowRank(self.axes, 1 / (1 + self.gains) - 1).value((), found)

    def stretched(self, gradients: Array, power: float) -> Metric:
        """Stretch each input by a power of the spread of its partials, (rows, d)."""
        return self._replace(stretches=power * np.log(spreads(gradients)))

    def along_gradients(
        self, x: Array, gradients: Array, share: float, power: float
    ) -> Metric:
        """Give the gradients' principal axes a share of the rows' squared distances."""
        sizes, axes = _principal(self.pulled(gradients), METRIC_RANK)
        u, sizes = self.unwarped.apply(x), (sizes / sizes[0]) ** (2 * power)
        added = share / (1 - share) * u.var(axis=0).sum()
        factor = added / (sizes @ (u @ axes).var(axis=0) + 1e-100)
        return self._replace(axes=axes, gains=np.sqrt(1 + factor * sizes) - 1)

    def of_length(self, x: Array, length: float) -> Metric:
        """Scale all, so that half the mean squared distance is one over length²."""
        size = np.sqrt(self.unwarped.apply(x).var(axis=0).sum()) or 1.0
        return self._replace(stretches=self.stretches - np.log(size * length))

    def projecting(self, x: Array, gradients: Array, most: int) -> Metric:
        """Project on the gradients' principal axes, and give each a unit variance."""
        sizes, axes = _principal(gradients, most)
        left = 1 - np.cumsum(sizes**2) / (np.sum(gradients**2) + 1e-200)
        axes = axes[:, : np.count_nonzero(left > _COMPLETE) + 1]
        return self._replace(axes=axes / (x @ axes).std(axis=0).clip(1e-3), gains=None)


def spreads(gradients: Array) -> Array:
    """Return the root mean square of each partial, over that of all, with a floor."""
    squares = (gradients**2).mean(axis=0) + 1e-200
    return np.sqrt(squares / squares.mean() + _MIN_STRETCH**2)


def _principal(gradients: Array, most: int) -> tuple[Array, Array]:
    count = min(most, *gradients.shape)
    _, sizes, axes = randomized_svd(gradients, count, n_iter=2, random_state=0)
    return sizes + 1e-100, axes.T


def _curvatures(table: Observations, logarithm: LogWarp, origin: Array) -> Array:
    """Regress the log size of each partial on its own input.

    Of an `origin` below the range, the regressor is the log distance from it.
    The slopes are shrunk towards their mean, so like inputs learn one warp together.
    """
    low, high = logarithm.low, logarithm.high
    is_positive = low > origin
    ratios = np.where(is_positive, (high - origin) / (low - origin).clip(1e-12), 1)
    first = np.log(ratios).clip(max=_MAX_CURVATURE)
    spans, jet = np.where(is_positive, first, high - low), logarithm.jet(first, table.x)
    sizes = np.linalg.norm(table.targets[:, 1:], axis=2) / jet.f_x
    known = (table.weights[:, 1:, 0] > 0) & (sizes > 0)
    counts = known.sum(axis=0)

    def centred(cells: Array, axis: int) -> Array:
        sums, n = ((a * known).sum(axis, keepdims=True) for a in (cells, 1))
        return (cells - sums / n.clip(1)) * known

    t = centred(jet.f * spans / (high - low), 0)
    logs = centred(centred(np.log(sizes + 1e-100), 0), 1)
    squares = (t**2).sum(axis=0) + 1e-12
    own = (t * logs).sum(axis=0) / squares
    misfits = ((logs - own * t) ** 2).sum(axis=0) + 1e-6
    doubts = np.where(counts > 3, misfits / (counts - 2).clip(1) / squares, 1e12)
    pooled = np.average(own, weights=1 / doubts)
    # How far the slopes really differ, by DerSimonian and Laird's estimate.
    excess = ((own - pooled) ** 2 / doubts).sum() - 1.3 * np.count_nonzero(counts > 3)
    between = max(excess, 0) / (1 / doubts).sum()
    slopes = pooled + between / (between + doubts) * (own - pooled)
    return np.array([first, (slopes * spans).clip(-_MAX_CURVATURE, _MAX_CURVATURE)])

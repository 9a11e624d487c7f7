"""Warps: monotone maps of each coordinate, with one trained number c for each."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ._layer import Array, Layer, Parameters, Shape

# Smaller curvatures would lose their digits in the divisions by c.
_MIN_CURVATURE = 1e-5


class WarpLimits(NamedTuple):
    """Where a warp stops bending, so that it has no pole and its slope is bounded.

    The logarithm goes on as its tangent from `least_argument`, which is one at the end
    of its range. The exponential does so once it has run for `reach` ranges, and its
    log slope has then grown by `most_growth`.
    """

    max_curvature: float = 14.0
    least_argument: float = 0.5
    reach: float = 1.0
    most_growth: float = 1.5


class WarpJet(NamedTuple):
    """A warp f(x; c) and its partial derivatives."""

    f: Array
    f_x: Array
    f_xx: Array
    f_c: Array
    f_xc: Array


class Warp(Layer):
    """An elementwise map of flat states, with θ = (c,). At c = 0 it is the identity."""

    _broadcasts = True

    @abstractmethod
    def jet(self, c: Array, x: Array) -> WarpJet:
        """Return f with its derivatives, each of x's shape."""

    def parameter_shapes(self, input_shape: Shape) -> tuple[Shape, ...]:
        return (input_shape,)

    def value(self, theta: Parameters, x: Array) -> Array:
        return self.jet(theta[0], x).f

    def derivative(self, theta: Parameters, x: Array, v: Array) -> Array:
        return self.jet(theta[0], x).f_x * v

    def adjoint(self, theta: Parameters, x: Array, e: Array) -> Array:
        return self.derivative(theta, x, e)

    def parameter_adjoint(self, theta: Parameters, x: Array, e: Array) -> Parameters:
        return [(self.jet(theta[0], x).f_c * e).sum(axis=0)]

    def second_adjoint(self, theta: Parameters, x: Array, v: Array, w: Array) -> Array:
        return self.jet(theta[0], x).f_xx * v * w

    def mixed_adjoint(
        self, theta: Parameters, x: Array, v: Array, w: Array
    ) -> Parameters:
        return [(self.jet(theta[0], x).f_xc * v * w).sum(axis=0)]


class Stretch(Warp):
    """The map x ↦ x·exp c."""

    def jet(self, c: Array, x: Array) -> WarpJet:
        slope = np.broadcast_to(np.exp(c), x.shape)
        f = slope * x
        return WarpJet(f, slope, np.zeros_like(f), f, slope)


@dataclass(frozen=True, eq=False)
class Bend(Warp):
    """A warp that maps [low, high] onto itself. Its slopes there differ by exp |c|."""

    low: Array
    high: Array
    limits: WarpLimits = WarpLimits()  # noqa: RUF009

    @property
    @abstractmethod
    def numbers(self) -> tuple[float, ...]:
        """What the compiled kernel must know of it."""

    def frame(self, c: Array) -> tuple[Array, Array, Array, Array]:
        """Return |c|, its derivative, the steeper end, and the way from it."""
        sign = np.where(c < 0, -1.0, 1.0)
        anchor = np.where(c < 0, self.high, self.low)
        size = np.abs(c).clip(_MIN_CURVATURE, most := self.limits.max_curvature)
        return size, sign * (size < most), anchor, sign * (self.high - self.low)


class LogWarp(Bend):
    """With the range as [0, 1], t ↦ log(1 + (exp c − 1)·t) / c."""

    @property
    def numbers(self) -> tuple[float, ...]:
        return (
            1,
            _MIN_CURVATURE,
            self.limits.max_curvature,
            self.limits.least_argument - 1,
            0,
        )

    def jet(self, c: Array, x: Array) -> WarpJet:
        c, sign, anchor, span = self.frame(c)
        t, growth = (x - anchor) / span, np.expm1(c)
        rise = growth * t
        held = np.maximum(rise, least := self.limits.least_argument - 1)
        slope = 1 / (1 + held)
        log = np.log1p(held) + (rise - held) * slope
        curvature = -slope * slope * (rise > least)
        return WarpJet(
            anchor + log * (span / c),
            slope * (growth / c),
            curvature * (growth**2 / (c * span)),
            (slope * t * (1 + growth) - log / c) * (sign * span / c),
            ((slope + curvature * rise) * (1 + growth) - slope * (growth / c))
            * (sign / c),
        )


class ExpWarp(Bend):
    """The inverse of :class:`LogWarp`: t ↦ (exp(c·t) − 1) / (exp c − 1)."""

    @property
    def numbers(self) -> tuple[float, ...]:
        return 0, _MIN_CURVATURE, self.limits.max_curvature, *self.limits[2:]

    def jet(self, c: Array, x: Array) -> WarpJet:
        c, sign, anchor, span = self.frame(c)
        t, growth = (x - anchor) / span, np.expm1(c)
        more = self.limits.most_growth / c
        held = np.minimum(t, most := self.limits.reach + more)
        share, beyond = np.expm1(c * held) / growth, t - held
        power, ratio = share + 1 / growth, 1 + 1 / growth
        slope = c * power
        is_bent = np.greater(most, t)
        slope_c = power + slope * (held - ratio - more * (1 - is_bent))
        return WarpJet(
            anchor + span * (share + slope * beyond),
            slope,
            slope * (c / span) * is_bent,
            (held * power - share * ratio + slope_c * beyond) * (sign * span),
            slope_c * sign,
        )

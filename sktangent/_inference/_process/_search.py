"""The prior on a kernel's hyperparameters, and the search for the most probable."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg
from scipy.optimize import minimize

from ...engine._layer import Array
from .._likelihood import MIN_NOISE, NormalLikelihood
from .._observations import Observations
from .._ranges import WarpRanges
from ._cholesky import Factorization
from ._kernel import Hyperparameters, Kernel
from ._scoring import Minimum, scored

# A search ends when its steps change the log evidence by less than this for each
# observation, and this much more.
_SETTLED, _MIN_GAIN = 0.001, 0.1
# Fisher's scoring is for few hyperparameters. L-BFGS takes any number, in more trials.
_MAX_SCORED_PARAMETERS, _LBFGS_TRIALS_FACTOR = 100, 2
# The deviation of the mean log stretch, and of a curvature.
_STRETCH_DEVIATION, _CURVATURE_DEVIATION = 2.0, 1.0


class KernelPrior(NamedTuple):
    """A normal prior on the hyperparameters, cut to bounds.

    The log stretches lie around their own mean, by their `spread`.
    """

    centre: Kernel
    deviations: Hyperparameters
    low: Hyperparameters
    high: Hyperparameters
    spread: float

    @classmethod
    def of(
        cls,
        profile: str,
        seen: Observations,
        likelihood: NormalLikelihood,
        spread: float,
        warps_inputs: bool = False,
        warps_output: bool = False,
    ) -> KernelPrior:
        """Centre it on no warps, a unit signal, and lengths that grow as √d.

        New rows are then correlated with the runs at any d (Hvarfner and others, 2024).
        """
        d, logs = seen.x.shape[1], -np.log(likelihood.precisions).mean(axis=1)
        sizes = d * warps_inputs, d, int(warps_output), 1, 1, len(logs)

        def filled(*entries: Array | float) -> Hyperparameters:
            return Hyperparameters(*map(np.full, sizes, entries, [float] * 6))

        is_fixed, ranges = likelihood.is_fixed.all(axis=1), WarpRanges.of(seen)
        least = np.where(is_fixed, logs, 2 * math.log(MIN_NOISE) - 5)
        most, curvature = (
            np.where(is_fixed, logs, logs.clip(0) + 10),
            ranges.limits.max_curvature,
        )
        at = filled(0, -math.log(1.5 * math.sqrt(d)), 0, 0, -2, logs)
        return cls(
            Kernel(profile, ranges, at, np.full((1, d), 1 / d)),
            filled(
                _CURVATURE_DEVIATION,
                _STRETCH_DEVIATION * math.sqrt(d),
                1,
                4,
                4,
                math.inf,
            ),
            filled(-curvature, -20, -curvature, -20, -30, least),
            filled(curvature, 5, curvature, 16, 10, most),
            spread,
        )

    def with_trend(self, shares: Array) -> KernelPrior:
        """Return it with these groups of the plane's slopes, (groups, d)."""
        at, deviations, low, high = (
            some._replace(trend=some.trend.repeat(len(shares)))
            for some in (self.centre.at, self.deviations, self.low, self.high)
        )
        centre = self.centre._replace(at=at, trend_shares=shares)
        return KernelPrior(centre, deviations, low, high, self.spread)

    def over_group(self, group: Array) -> KernelPrior:
        """Return it for a kernel that a group leaves as it is. That has no plane."""
        flat = self.with_trend(self.centre.trend_shares[:0])
        return flat._replace(centre=flat.centre._replace(group=group))

    def penalty(self, at: Hyperparameters) -> tuple[float, Array]:
        """Return minus the log density, and its gradient."""
        mean, deviations = at.stretches.mean(), self.deviations.packed()
        level = at._replace(stretches=0 * at.stretches + mean)
        distance = (level.packed() - self.centre.at.packed()) / deviations
        slopes, apart = (
            at.unpacked(distance / deviations),
            (at.stretches - mean) / self.spread,
        )
        slopes.stretches[:] += apart / self.spread
        return float(distance @ distance + apart @ apart) / 2, slopes.packed()

    def curvature(self) -> Array:
        """Return its Hessian."""
        found, d = np.diag(self.deviations.packed() ** -2.0), len(self.low.stretches)
        own = slice(start := len(self.low.curvatures), start + d)
        mean = np.full((d, d), 1 / d)
        found[own, own] = found[own, own] @ mean + (np.eye(d) - mean) / self.spread**2
        return found

    def at(self, point: Array) -> Kernel:
        """Return the kernel of some packed hyperparameters."""
        return self.centre._replace(at=self.centre.at.unpacked(point))

    def like(self, other: Kernel) -> Array:
        """Return the packed hyperparameters nearest to a kernel of other runs."""
        own, at, ranges = self.centre.at, other.at, self.centre.ranges
        if len(at.curvatures):  # A warp keeps its shape, and takes the new range.
            slopes = other.ranges.input_warp.jet(
                at.curvatures, np.array(ranges[:2])
            ).f_x
            at = at._replace(curvatures=np.log(slopes[0] / slopes[1]))
        if other.warps_output:
            slopes = other.output_jet(np.array(ranges[2:4])).f_x
            at = at._replace(output_curvature=np.log(slopes[0] / slopes[1])[:1])
        parts = [b if len(a) == len(b) else a for a, b in zip(own, at, strict=True)]
        return np.concatenate(parts).clip(self.low.packed(), self.high.packed())


def search_cost(size: float, d: int, n_trials: float) -> float:
    """Return about how many multiplications a search on so many observations takes."""
    return n_trials * (2e7 + size**2 * (size + 900 + 12 * d))


def searched(
    prior: KernelPrior, seen: Observations, starts: Sequence[Array], n_trials: int
) -> Minimum:
    """Return minus the log posterior, and its point, from the best of some starts."""
    bounds = np.c_[prior.low.packed(), prior.high.packed()]
    is_scored = len(bounds) <= _MAX_SCORED_PARAMETERS and prior.centre.group is None
    least_gain = _SETTLED * seen.counts[:, 0].sum() + _MIN_GAIN
    curvature = prior.curvature() if is_scored else 0

    def loss(point: Array) -> tuple[float, Any]:
        try:
            found = Factorization(kernel := prior.at(point), seen)
        except linalg.LinAlgError:
            return math.inf, None
        penalty, slope = prior.penalty(kernel.at)
        value = np.nan_to_num(penalty - found.log_evidence, nan=math.inf)
        return value, lambda: (
            slope - found.gradient().packed(),
            curvature + found.information() if is_scored else None,
        )

    starts = [start.clip(*bounds.T) for start in starts]
    start = starts[0]
    if starts[1:] or not n_trials:
        best = min(
            (Minimum(loss(one)[0], one) for one in starts), key=lambda one: one.loss
        )
        if not n_trials:
            return best
        start = best.point
    if is_scored:
        return scored(loss, start, bounds, n_trials, least_gain)
    # A noise's logarithm has far to go, and an input's hyperparameters each count
    # little.
    units = prior.centre.at.unpacked(np.ones(len(start)))
    units.noises[:] = 2
    trials, scale = [Minimum(math.inf, start)], units.packed()

    def with_gradient(step: Array) -> tuple[float, Array]:
        value, derivatives = loss(point := step * scale)
        trials.append(Minimum(value, point))
        if not math.isfinite(value) or len(trials) > _LBFGS_TRIALS_FACTOR * n_trials:
            raise StopIteration
        return value, derivatives()[0] * scale

    with suppress(StopIteration):
        limits, options = bounds / scale[:, None], {"ftol": 1e-4}
        minimize(with_gradient, start / scale, jac=True, bounds=limits, options=options)
    return min(trials, key=lambda trial: trial.loss)

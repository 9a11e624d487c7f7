"""Several members, weighted by their evidence, as one model in raw units."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import softmax

from .._data._scaling import Scale, Scaling
from .._model._raw_map import RawMap
from .._utils._memory import check_result_fits, row_chunks
from .._utils._threads import one_scipy_thread
from ..engine._layer import Array
from ._member import Member

# Bayes's weights would leave one member, and Laplace's evidence is too rough for that.
# These are the weights that so many observations of the same kind would give.
_TEMPER = 2.0
_LEAST_WEIGHT = 0.01
_LEFT_OUT_ROWS = 200
# The error bars, and the error to expect, are widened by a·z^b, where z is the root
# mean square of left-out errors over their deviations. Such errors come from a
# linearised model and flatter it, so (a, b) come from the benchmark's tuning cases.
_BARS, _EXPECTED = (2.3, 0.3), (1.7, 0.5)


@dataclass(frozen=True, eq=False)
class Committee:
    """The members, their `weights`, and the units that they work in.

    `widening` multiplies each output's error bars.
    """

    members: Sequence[Member]
    weights: Array
    inputs: Scale
    outputs: Scale
    widening: Array

    @classmethod
    def of(
        cls, members: Sequence[Member], size: int, scaling: Scaling
    ) -> tuple[Committee, Array]:
        """Weigh members that saw `size` observations. Add the error to expect."""
        scores = _TEMPER / size * np.array([member.log_evidence for member in members])
        kept = np.flatnonzero(scores > scores.max() + math.log(_LEAST_WEIGHT) - 1)
        members, known = (
            [members[i] for i in kept.tolist()],
            members[0].observations.weights[:, 0] > 0,
        )
        order = np.random.default_rng(0).permutation(len(known))
        count = max(_LEFT_OUT_ROWS // known.shape[1], 30)
        rows = np.unique(np.concatenate([order[has[order]][:count] for has in known.T]))
        with one_scipy_thread():
            errors, variances = np.swapaxes(
                [member.left_out(rows) for member in members], 0, 1
            )

        def over_rows(table: Array) -> Array:
            return np.nansum(table, axis=-2) / known[rows].sum(axis=0).clip(1) + 1e-20

        # The evidence counts a value as one number among many derivatives, and values
        # are what most users need.
        weights = softmax(
            scores[kept] - np.log(over_rows(errors**2 + variances)).mean(axis=1)
        )
        kept = np.flatnonzero(weights >= _LEAST_WEIGHT)
        members, weights = (
            [members[i] for i in kept],
            weights[kept] / weights[kept].sum(),
        )
        error = np.tensordot(weights, errors[kept], 1)
        variance = np.tensordot(
            weights, variances[kept] + (errors[kept] - error) ** 2, 1
        )
        noise = np.tensordot(weights, [member.noise[0] for member in members], 1)
        z = np.sqrt(over_rows(error**2 / (variance + noise)))
        # A few rows say little, so z starts from that of five honest ones.
        n_rows = known[rows].sum(axis=0)
        z = np.sqrt((n_rows * z**2 + 5 * 0.5**2) / (n_rows + 5))
        # Past one, the model has been caught out, and z counts in full.
        widening, expected = (
            a * z.clip(0.2, 1) ** b * z.clip(1, 10) for a, b in (_BARS, _EXPECTED)
        )
        expected *= np.sqrt(over_rows(variance)) * scaling.outputs.scale
        return cls(
            members, weights, scaling.inputs, scaling.outputs, widening
        ), expected

    @cached_property
    def maps(self) -> list[tuple[RawMap, slice, Array]]:
        """Each network on raw rows, with its outputs and their factors in the mean."""
        found = []
        for member, weight in zip(self.members, self.weights, strict=True):
            for network, theta, outputs in member.parts:
                size = 8 * (member.observations.n_rows + len(self.inputs.scale))
                raw = RawMap(
                    network, network.unpack(theta), self.inputs, None, theta.dtype, size
                )
                found.append((raw, outputs, weight * self.outputs.scale[outputs]))
        return found

    def mean(
        self, of: Callable[[RawMap], Array], shape: tuple[int, ...], axis: int
    ) -> Array:
        """Return the weighted sum of each network's array, with outputs on `axis`."""
        check_result_fits(shape, np.dtype(float))
        total = np.zeros(shape)
        for raw, outputs, factors in self.maps:
            total.swapaxes(axis, -1)[..., outputs] += (
                of(raw).swapaxes(axis, -1) * factors
            )
        return total

    def value(self, X: Array) -> Array:
        """Return the prediction, (n, m)."""
        shape = len(X), len(self.outputs.scale)
        return self.mean(lambda raw: raw.value(X), shape, 1) + self.outputs.offset

    def jacobian(self, X: Array) -> Array:
        """Return its partial derivatives, (n, m, d)."""
        shape = len(X), len(self.outputs.scale), X.shape[1]
        return self.mean(lambda raw: raw.jacobian(X), shape, 1)

    def hessian(self, X: Array) -> Array:
        """Return its second partial derivatives, (n, m, d, d)."""
        shape = len(X), len(self.outputs.scale), X.shape[1], X.shape[1]
        return self.mean(lambda raw: raw.hessian(X), shape, 1)

    def derivative(self, X: Array, v: Array) -> Array:
        """Return its derivatives along directions (n or 1, k, d), as (n, k, m)."""
        shape = len(X), v.shape[1], len(self.outputs.scale)
        return self.mean(lambda raw: raw.derivative(X, v), shape, 2)

    def deviation(self, X: Array, v: Array | None = None) -> Array:
        """Return the error bars of the values (n, 1, m), or of the slopes along v."""
        places = slice(1) if v is None else slice(1, None)
        v = np.empty((1, 0, X.shape[1])) if v is None else v / self.inputs.scale
        k, m = v.shape[1], len(self.outputs.scale)
        found = np.empty((len(X), k if places.start else 1, m))
        if not found.size:
            return found
        with one_scipy_thread():
            for rows in row_chunks(len(X), 500 * (1 + k) * m):
                x, along = self.inputs.apply(X[rows]), v if len(v) == 1 else v[rows]
                found[rows] = self.variance(x, along, places)
        return np.sqrt(found) * self.outputs.scale

    def responses(self, x: Array, v: Array) -> Array:
        """Return the values and the derivatives along v, in scaled units."""
        return np.tensordot(self.weights, [m.responses(x, v) for m in self.members], 1)

    def variance(self, x: Array, v: Array, places: slice) -> Array:
        """Return the members' variances plus their disagreement, in scaled units."""
        means = np.array([member.responses(x, v)[:, places] for member in self.members])
        own = np.array([member.variances(x, v, places) for member in self.members])
        apart = (means - np.tensordot(self.weights, means, 1)) ** 2
        return self.widening**2 * np.tensordot(self.weights, own + apart, 1)

    def covariance(self, X: Array, v: Array, others: Array, output: int) -> Array:
        """Return `Member.covariance` of the mixture, at raw rows, in scaled units."""
        x, others = self.inputs.apply(X), self.inputs.apply(others)
        total, means = np.zeros(1), []
        for member, weight in zip(self.members, self.weights, strict=True):
            total = total + weight * member.covariance(x, v, others, output)
            found = member.responses(x, v), member.responses(others, v[:, :0])
            means.append(np.concatenate([some[..., output].ravel() for some in found]))
        apart = (means - self.weights @ means) * np.sqrt(self.weights)[:, None]
        return self.widening[output] ** 2 * (total + apart.T @ apart)

    @property
    def noise(self) -> Array:
        """The deviation of the noise in each channel, (1 + k, m), in scaled units."""
        return np.sqrt(np.tensordot(self.weights, [m.noise for m in self.members], 1))

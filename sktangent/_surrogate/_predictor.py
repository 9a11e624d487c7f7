"""A committee in raw units."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from .._data._decades import Logarithms
from .._data._scaling import Scale
from .._inference._functionals import Functional, split
from .._inference._noise_profile import NoiseProfile
from .._model._raw_map import RawMap
from .._utils._memory import check_fits, check_result_fits, row_chunks
from .._utils._threads import one_scipy_thread
from ..engine._layer import Array
from ._committee import Committee

_USE_DRAWS = "Ask for fewer rows, or use sample_y, which takes any number."


@dataclass(frozen=True, eq=False)
class Predictor:
    """Raw rows go through `logarithms` and `inputs`, the committee, and `outputs`."""

    logarithms: Logarithms
    inputs: Scale
    committee: Committee
    outputs: Scale
    profile: NoiseProfile | None

    def after_logarithms(self) -> Predictor:
        """Return the predictor of rows whose logarithms have been taken."""
        return replace(self, logarithms=Logarithms(0 * self.logarithms.floors))

    @cached_property
    def maps(self) -> list[tuple[RawMap, slice, Array]]:
        """Each network after the logarithms, its outputs, and their factors."""
        found, committee = [], self.committee
        size = 8 * (committee.observations.n_rows + len(self.inputs.scale))
        for member, weight in zip(committee.members, committee.weights, strict=True):
            for network, theta, outputs, factors in member.networks:
                parameters = network.unpack(theta)
                raw = RawMap(network, parameters, self.inputs, None, theta.dtype, size)
                found.append(
                    (raw, outputs, weight * factors * self.outputs.scale[outputs])
                )
        return found

    def _summed(
        self, of: Callable[..., Array], X: Array, *tail: int, v: Array | None = None
    ) -> Array:
        """Return the networks' weighted sum: (n, m, *tail), or along v (n, k, m)."""
        Z, m = self.logarithms.value(X), len(self.outputs.scale)
        axis, along = (1, []) if v is None else (2, [v])
        shape = (len(X), m, *tail) if v is None else (len(X), v.shape[1], m)
        check_result_fits(shape, np.dtype(float))
        total = np.zeros(shape)
        for raw, outputs, factors in self.maps:
            found = of(raw, Z, *along).swapaxes(axis, -1)
            total.swapaxes(axis, -1)[..., outputs] += found * factors
        return total

    def _along(self, X: Array, v: Array) -> Array:
        is_plain = not self.logarithms.floors.any()
        return v if is_plain else v * self.logarithms.slopes(X)[:, None]

    def value(self, X: Array) -> Array:
        """Return the prediction, (n, m)."""
        return self._summed(RawMap.value, X) + self.outputs.offset

    def jacobian(self, X: Array) -> Array:
        """Return its partial derivatives, (n, m, d)."""
        found = self._summed(RawMap.jacobian, X, X.shape[1])
        found *= self.logarithms.slopes(X)[:, None]
        return found

    def hessian(self, X: Array) -> Array:
        """Return its second partial derivatives, (n, m, d, d)."""
        d = X.shape[1]
        found = self._summed(RawMap.hessian, X, d, d)
        if self.logarithms.floors.any():
            slopes, bends = self.logarithms.slopes(X)[:, None], self.logarithms.bends(X)
            found *= slopes[..., None] * slopes[..., None, :]
            inner = self._summed(RawMap.jacobian, X, d)
            found[..., range(d), range(d)] += inner * bends[:, None]
        return found

    def derivative(self, X: Array, v: Array) -> Array:
        """Return its derivatives along directions (n or 1, k, d), as (n, k, m)."""
        return self._summed(RawMap.derivative, X, v=self._along(X, v))

    def _deviations(self, f: Functional) -> Array:
        shape = len(f.x), f.width, (m := len(self.outputs.scale))
        check_result_fits(shape, np.dtype(float))
        found, size = np.empty(shape), (1 + f.width) * min(500 * m, 32_000 + m)
        with one_scipy_thread():
            for rows in row_chunks(len(found) * bool(f.width), size + f.x.shape[1]):
                some = f.take(rows)
                x = self.scaled(some.x)
                v = self._along(some.x, some.v) / self.inputs.scale
                found[rows] = self.committee.variance(some._replace(x=x, v=v))
        return np.sqrt(found) * self.outputs.scale

    def deviation(self, X: Array) -> Array:
        """Return the error bars of the values, (n, m)."""
        return split(self._deviations(Functional.values(X))).values

    def derivative_deviation(self, X: Array, v: Array) -> Array:
        """Return those of the derivatives along v, (n, k, m)."""
        return self._deviations(Functional(X, v, has_values=False))

    def jacobian_deviation(self, X: Array) -> Array:
        """Return those of the partial derivatives, (n, m, d)."""
        d = X.shape[1]
        blocks = (np.eye(min(32, d - start), d, start) for start in range(0, d, 32))
        return np.hstack(
            [self.derivative_deviation(X, v[None]) for v in blocks]
        ).swapaxes(1, 2)

    def scaled(self, X: Array) -> Array:
        """Return rows in the committee's units."""
        return self.inputs.apply(self.logarithms.value(X))

    def covariance(self, X: Array) -> Array:
        """Return each output's covariance of the values at some rows, (n, n, m)."""
        f, scale = Functional.values(self.scaled(X)), self.outputs.scale
        shape = len(X), len(X), len(scale)
        check_fits(
            8.0 * len(X) ** 2 * (len(scale) + 5),
            f"A covariance of shape {shape}",
            _USE_DRAWS,
        )
        with one_scipy_thread():
            found = [self.committee.covariance(f, f, j) for j in range(len(scale))]
        return np.stack(found, axis=2) * scale**2

    def noise_factors(self, X: Array) -> Array:
        """Return the noise's deviation over its root mean square, (n, m)."""
        found = np.ones((len(X), len(self.outputs.scale)))
        if self.profile:
            for rows in row_chunks(len(X), 100 * found.shape[1]):
                x = self.scaled(X[rows])
                found[rows] = self.profile.factors(x, self.committee).values
        return np.sqrt(found)

    def to_plain(self) -> dict[str, Any]:
        """Return dicts, lists and arrays alone."""
        units = {"inputs": list(self.inputs), "outputs": list(self.outputs)}
        profile = self.profile and list(self.profile)
        rest = {"floors": self.logarithms.floors, "profile": profile}
        return self.committee.to_plain() | units | rest

    @classmethod
    def from_plain(cls, plain: dict[str, Any]) -> Predictor:
        """Undo `to_plain`."""
        inputs, outputs = Scale(*plain["inputs"]), Scale(*plain["outputs"])
        committee = Committee.from_plain(plain)
        profile = plain["profile"] and NoiseProfile(*plain["profile"])
        return cls(Logarithms(plain["floors"]), inputs, committee, outputs, profile)

"""A committee in raw units."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from .._data._decades import Logarithms
from .._data._scaling import Scale
from .._inference._functionals import Functional, split
from .._inference._noise_profile import NoiseProfile
from .._inference._posterior import MeanNetwork
from .._model._raw_map import RawMap
from .._utils._memory import check_fits, check_result_fits, row_chunks
from .._utils._threads import one_scipy_thread
from ..engine._layer import Array
from ._committee import Committee
from ._constraints import Correction, censored_share
from ._one_row import OneRow

# With more inputs and outputs than this, a row's arithmetic outweighs NumPy's calls.
_WIDEST_ROW = 100
_USE_DRAWS = "Ask for fewer rows, or use sample_y, which takes any number."


@dataclass(frozen=True, eq=False)
class Predictor:
    """Raw rows go through `logarithms` and `inputs`, the committee, and `outputs`.

    `corrections` hold some outputs to a shape, and `bounds`, (2, m), cut the result.
    """

    logarithms: Logarithms
    inputs: Scale
    committee: Committee
    outputs: Scale
    profile: NoiseProfile | None
    corrections: Sequence[Correction] = ()
    bounds: Array | None = None

    def after_logarithms(self) -> Predictor:
        """Return the predictor of rows whose logarithms have been taken."""
        return replace(self, logarithms=Logarithms(0 * self.logarithms.floors))

    @property
    def _terms(self) -> list[MeanNetwork]:
        added = [one for some in self.corrections for one in some.networks]
        return self.committee.networks + added

    @cached_property
    def _one_row(self) -> list[OneRow]:
        """What gives a single row's values, and what gives its Jacobian."""
        terms, m = self._terms, len(self.outputs.scale)
        return [OneRow(terms, m, slopes) for slopes in (False, True)]

    def _is_one_row(self, X: Array) -> bool:
        return len(X) == 1 and X.size + len(self.outputs.scale) <= _WIDEST_ROW

    @cached_property
    def maps(self) -> list[tuple[RawMap, slice, Array]]:
        """Each network after the logarithms, its outputs, and their factors."""
        found = []
        size = 8 * (self.committee.observations.n_rows + len(self.inputs.scale))
        size += 2000 * bool(self.corrections)
        for network, theta, outputs, factors in self._terms:
            parameters = network.unpack(theta)
            raw = RawMap(network, parameters, self.inputs, None, theta.dtype, size)
            found.append((raw, outputs, factors * self.outputs.scale[outputs]))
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

    def unbounded(self, X: Array) -> Array:
        """Return the prediction before the bounds cut it."""
        if self._is_one_row(X):
            offset, scale = self.outputs
            return self._one_row[0](self.scaled(X)) * scale + offset
        return self._summed(RawMap.value, X) + self.outputs.offset

    def value(self, X: Array) -> Array:
        """Return the prediction, (n, m)."""
        found = self.unbounded(X)
        return found if self.bounds is None else found.clip(*self.bounds)

    def _flattened(self, X: Array, slopes: Array) -> Array:
        """Return derivatives (n, m, …) with zeros where a bound cuts the prediction."""
        if self.bounds is not None:
            values = self.unbounded(X)
            slopes[values != values.clip(*self.bounds)] = 0
        return slopes

    def variance_shares(self, x: Array) -> Array:
        """Return the factor that the shape puts on each variance, at scaled rows."""
        found = np.ones((len(x), len(self.outputs.scale)))
        for correction in self.corrections:
            found[:, correction.output] = correction.variance_share(x)
        return found

    def jacobian(self, X: Array) -> Array:
        """Return its partial derivatives, (n, m, d)."""
        if self._is_one_row(X):
            found = (self._one_row[1](self.scaled(X)) * self.outputs.scale).T[None]
            found /= self.inputs.scale
        else:
            found = self._summed(RawMap.jacobian, X, X.shape[1])
        found *= self.logarithms.slopes(X)[:, None]
        return self._flattened(X, found)

    def hessian(self, X: Array) -> Array:
        """Return its second partial derivatives, (n, m, d, d)."""
        d = X.shape[1]
        found = self._summed(RawMap.hessian, X, d, d)
        if self.logarithms.floors.any():
            slopes, curvatures = (
                self.logarithms.slopes(X)[:, None],
                self.logarithms.curvatures(X),
            )
            found *= slopes[..., None] * slopes[..., None, :]
            inner = self._summed(RawMap.jacobian, X, d)
            found[..., range(d), range(d)] += inner * curvatures[:, None]
        return self._flattened(X, found)

    def derivative(self, X: Array, v: Array) -> Array:
        """Return its derivatives along directions (n or 1, k, d), as (n, k, m)."""
        found = self._summed(RawMap.derivative, X, v=self._along(X, v))
        return self._flattened(X, found.swapaxes(1, 2)).swapaxes(1, 2)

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
                if self.corrections:
                    found[rows] *= self.variance_shares(x)[:, None]
        return np.sqrt(found) * self.outputs.scale

    def deviation(self, X: Array) -> Array:
        """Return the error bars of the values, (n, m)."""
        found = split(self._deviations(Functional.values(X))).values
        if self.bounds is None:
            return found
        return found * np.sqrt(censored_share(self.value(X), found**2, self.bounds))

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
        covariance = np.stack(found, axis=2) * scale**2
        if self.corrections or self.bounds is not None:
            factors = self.deviation(X) / np.sqrt(
                np.diagonal(covariance).T.clip(1e-300)
            )
            covariance *= factors * factors[:, None]
        return covariance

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
        known = {
            "corrections": [c.to_plain() for c in self.corrections],
            "bounds": self.bounds,
        }
        return self.committee.to_plain() | units | rest | known

    @classmethod
    def from_plain(cls, plain: dict[str, Any]) -> Predictor:
        """Undo `to_plain`."""
        inputs, outputs = Scale(*plain["inputs"]), Scale(*plain["outputs"])
        committee = Committee.from_plain(plain)
        profile = plain["profile"] and NoiseProfile(*plain["profile"])
        corrections = [
            Correction.from_plain(c, committee) for c in plain["corrections"]
        ]
        units = Logarithms(plain["floors"]), inputs, committee, outputs
        return cls(*units, profile, corrections, plain["bounds"])

"""Random functions that scatter around the prediction as its errors do.

A draw is its values at some fixed anchors, carried to other rows by the committee's
covariance (Nyström's method). A stationary process makes up the rest of each row's
variance. Neither depends on the rows that are asked for.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np
from scipy.spatial.distance import cdist

from .._inference._functionals import Functional, split
from .._utils._memory import check_fits
from .._utils._threads import one_scipy_thread
from ..engine._layer import Array
from ._predictor import Predictor

_N_ANCHORS, _N_WAVES, _BLOCK = 400, 128, 2500
# A smaller eigenvalue of the anchors' correlations may be rounding.
_MIN_EIGENVALUE = 3e-3
# Of more outputs than this, all share one's correlations between rows.
_SEPARATE = 8
# Held-out rows tell how those outputs err together.
_MAX_ERROR_PATTERNS = 40


@dataclass(frozen=True, eq=False)
class Draws:
    """So many functions of a model, whose held-out `errors` are (rows, m).

    Unless they `keep_shape`, which takes a search, they keep only its bounds.
    """

    model: Predictor
    errors: Array
    count: int
    seed: int
    keep_shape: bool = True

    @cached_property
    def _anchors(self) -> Functional:
        """Rows like the runs, and some well beyond them."""
        seen = self.model.committee.observations
        far = np.repeat([1.0, 1.0, 1.3, 2.0], _N_ANCHORS * 3 // 16)[:, None]
        rows = seen.scattered(len(far), far).x, seen.probes(_N_ANCHORS // 4).x
        return Functional.values(np.unique(np.vstack(rows), axis=0))

    @cached_property
    def _frequencies(self) -> Array:
        """Those of the stationary process, whose length is the gap between runs."""
        committee = self.model.committee
        x = np.vstack(committee.images(committee.observations.x[:1000]))
        length = (
            np.median(cdist(committee.images(self._anchors.x[::4])[0], x).min(axis=1))
            or 1.0
        )
        shape = x.shape[1], _N_WAVES
        return np.random.default_rng(self.seed).standard_normal(shape) / length

    @cached_property
    def _groups(self) -> list[tuple[int, slice, Array]]:
        """For each set of outputs: the one with the correlations, all, and patterns.

        The patterns, (q, outputs), mix q independent draws, and have unit columns.
        """
        if (m := len(self.model.outputs.scale)) <= _SEPARATE:
            return [(j, slice(j, j + 1), np.ones((1, 1))) for j in range(m)]
        errors = self.errors[:_MAX_ERROR_PATTERNS] / self.model.outputs.scale
        patterns = np.vstack([errors, np.full(m, 1e-100)])
        sizes = np.linalg.norm(patterns, axis=0)
        return [(int(np.argsort(sizes)[-1 - m // 10]), slice(m), patterns / sizes)]

    @cached_property
    def _parts(self) -> list[tuple[Array, Array]]:
        """For each set: the map from covariances to features, and their factors."""
        found, z = [], self._anchors
        for output, _, patterns in self._groups:
            covariance = self.model.committee.covariance(z, z, output)
            sizes = np.sqrt(covariance.diagonal().clip(1e-200))
            values, axes = np.linalg.eigh(covariance / sizes / sizes[:, None])
            # The symmetric root does not depend on the signs of the axes.
            shrunk = values.clip(0) ** 1.5 / (values**2 + _MIN_EIGENVALUE**2)
            root = (axes * shrunk) @ axes.T / sizes[:, None]
            shape = self.count * len(patterns), len(sizes) + 2 * _N_WAVES
            normal = np.random.default_rng([self.seed, output]).standard_normal(shape)
            found.append((root, normal.T))
        return found

    def _errors(self, x: Array) -> Array:
        """Return the draws less the mean, at scaled rows, (n, m, count)."""
        committee, f = self.model.committee, Functional.values(x)
        variances = split(committee.variance(f)).values
        each = (image @ self._frequencies for image in committee.images(x))
        waves = reduce(
            np.add, (np.c_[np.cos(phases), np.sin(phases)] for phases in each)
        )
        waves /= np.linalg.norm(waves, axis=1, keepdims=True)
        found = np.empty((*variances.shape, self.count))
        for (output, outputs, patterns), (root, normal) in zip(
            self._groups, self._parts, strict=True
        ):
            own = committee.covariance(f, self._anchors, output) @ root
            own /= np.sqrt(variances[:, [output]].clip(1e-200))
            shares = (own**2).sum(axis=1, keepdims=True)
            features = np.c_[
                own / np.sqrt(shares.clip(1)), waves * np.sqrt(1 - shares.clip(0, 1))
            ]
            unit = (features @ normal).reshape(len(x), self.count, -1)
            found[:, outputs] = (unit @ patterns).swapaxes(1, 2)
        found *= np.sqrt(variances * self.model.variance_shares(x))[..., None]
        for correction in self.model.corrections if self.keep_shape else ():
            found[:, correction.output] = correction.errors(x, self.count, self.seed)
        return found

    def at(self, X: Array) -> Array:
        """Return the functions at some rows, (n, m, count)."""
        model, (offset, scale) = self.model, self.model.outputs
        shape = len(X), len(offset), self.count
        remedy = "Ask for fewer rows at a time: one seed gives the same functions."
        check_fits(8.0 * math.prod(shape), f"Draws of shape {shape}", remedy)
        found, step = (
            np.empty(shape),
            min(_BLOCK, max(2**22 // math.prod(shape[1:]), 20)),
        )
        with one_scipy_thread():
            for start in range(0, len(X), step):
                rows = X[start : start + step]
                errors = self._errors(model.scaled(rows)) * scale[:, None]
                found[start : start + step] = model.unbounded(rows)[..., None] + errors
        if model.bounds is not None:
            found.clip(model.bounds[0, :, None], model.bounds[1, :, None], found)
        return found

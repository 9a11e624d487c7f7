"""The chance that the outputs keep to their limits, also if one side is very rare."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import logsumexp, ndtr, ndtri, softmax

from .._surrogate._draws import Draws
from .._surrogate._predictor import Predictor
from .._utils._memory import row_chunks
from .._utils._warning import warn
from ..engine._layer import Array
from ._inputs import UncertainInputs
from ._intervals import MAX_NUMBERS, N_DRAWS, N_SCRAMBLINGS, interval_of, sobol_points
from ._result import Interval

# A probability is as precise as the count on its rarer side. Below the least there is a
# warning.
_SCRAMBLING_ROWS, _WANTED_RARE_ROWS, _MIN_RARE_ROWS = (2**14, 2**17), 1000, 20
# Draws are expensive, so they see a sample from each band of distances to the limits.
_ROWS_PER_BAND = 500
# The search for design points. Further out, quantiles lose their digits.
_N_STARTS, _N_STEPS, _MAX_DEVIATIONS = 200, 25, 7.0
# The other samples come from the inputs' own distribution, which bounds the weights.
_MAX_DESIGN_POINTS, _MIN_DISTANCE, _NEAR_SHARE = 20, 1.0, 0.8


class _Limits(NamedTuple):
    """The `low` and `high` limits of some `outputs` of a model of uncertain inputs."""

    space: UncertainInputs
    model: Predictor
    outputs: list[int]
    low: Array
    high: Array

    def _room(self, values: Array) -> Array:
        """Return how far inside each limit some values are, on a last axis."""
        values = np.moveaxis(values[:, self.outputs], 1, -1)
        scale = np.tile(self.model.outputs.scale[self.outputs], 2)
        return np.concatenate([values - self.low, self.high - values], axis=-1) / scale

    def margins_of(self, values: Array) -> Array:
        """Return the least room, which is negative outside."""
        return self._room(values).min(axis=-1)

    def margins_at(self, points: Array) -> Array:
        """Return that of the prediction at points of the cube."""
        chunks = row_chunks(
            len(points), (len(self.model.outputs.scale) + points.shape[1]) / 4
        )
        rows = (self.space.rows(points[some]) for some in chunks)
        return np.hstack([self.margins_of(self.model.value(X)) for X in rows])

    def design_points(self, rng: np.random.Generator) -> Array:
        """Return the most probable standard normal points on the limits.

        Each start steps towards the nearest point of one limit's tangent plane
        (Hasofer and Lind, 1974).
        """
        z = rng.standard_normal((_N_STARTS, self.space.n_sides))
        z *= 3 / math.sqrt(z.shape[1])
        (finite,) = np.nonzero(np.isfinite([*self.low, *self.high]))
        starts, limits = np.arange(len(z)), rng.choice(finite, len(z))
        outputs = np.tile(self.outputs, 2)[limits]
        factors = (
            np.where(limits < len(self.low), 1, -1) / self.model.outputs.scale[outputs]
        )
        for _ in range(_N_STEPS):
            X, directions = self.space.normal_slopes(z)
            room = self._room(self.model.value(X))[starts, limits]
            slopes = (
                self.model.derivative(X, directions)[starts, :, outputs]
                * factors[:, None]
            )
            squares = (slopes**2).sum(axis=1) + 1e-200
            step = slopes * (((slopes * z).sum(axis=1) - room) / squares)[:, None] - z
            step /= np.linalg.norm(step, axis=1, keepdims=True).clip(2)
            z = (z + step).clip(-_MAX_DEVIATIONS, _MAX_DEVIATIONS)
        z = z[np.abs(room) < 0.1 * np.sqrt(squares)]
        z = z[np.argsort((z**2).sum(axis=1))]
        found: list[Array] = []
        while len(z) and len(found) < _MAX_DESIGN_POINTS:
            found.append(z[0])
            z = z[np.linalg.norm(z - z[0], axis=1) > _MIN_DISTANCE]
        return np.reshape(found, (-1, z.shape[1]))


def _around(
    centres: Array, points: Array, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Move points of the cube to a mixture of normals. Return them, and their weights.

    A wide normal takes a share, for what the search has missed.
    """
    k, sizes = centres.shape[1], (centres**2).sum(axis=1)
    shares = np.append(_NEAR_SHARE * softmax(-sizes / 4), 1 - _NEAR_SHARE)
    widths = np.append(np.ones(len(centres)), math.sqrt(1 + sizes.min() / k))
    means, picks = (
        np.vstack([centres, np.zeros(k)]),
        rng.choice(len(shares), len(points), p=shares),
    )
    z = means[picks] + widths[picks, None] * ndtri(points.clip(1e-12, 1 - 1e-12))
    logs = -cdist(z, means, "sqeuclidean") / (2 * widths**2) - k * np.log(widths)
    return ndtr(z), np.exp(-(z**2).sum(axis=1) / 2 - logsumexp(logs, axis=1, b=shares))


def probability_of(
    space: UncertainInputs,
    model: Predictor,
    draws: Draws,
    bounds: list[tuple[int, float, float]],
    rng: np.random.Generator,
) -> Interval:
    """Return the chance that all outputs are within their bounds."""
    _, low, high = np.transpose(bounds)
    limits, k = _Limits(space, model, [j for j, *_ in bounds], low, high), space.n_sides
    centres, is_mostly_inside = np.empty((0, k)), True
    for attempt, count in enumerate(
        np.minimum(
            _SCRAMBLING_ROWS, MAX_NUMBERS / (len(model.outputs.scale) / 3 + 8 * k)
        )
    ):
        if attempt and space.has_quantiles and np.isfinite([low, high]).any():
            centres = limits.design_points(rng)
        count = min(count, _SCRAMBLING_ROWS[0]) if len(centres) else count
        points = [sobol_points(k, max(count, 256), rng) for _ in range(N_SCRAMBLINGS)]
        weights = np.ones((N_SCRAMBLINGS, len(points[0])))
        for i in range(N_SCRAMBLINGS * bool(len(centres))):
            points[i], weights[i] = _around(centres, points[i], rng)
        margins = np.array([*map(limits.margins_at, points)])
        is_mostly_inside = (
            is_mostly_inside if attempt else bool(np.mean(margins >= 0) > 0.5)
        )
        if (
            n_rare := (is_rare := (margins >= 0) != is_mostly_inside).sum()
        ) >= _WANTED_RARE_ROWS:
            break
    # Draws can change the verdict only near a limit, so far rows are thinned.
    order, shifts, flat = (
        np.argsort(np.abs(margins.ravel())),
        np.zeros(N_DRAWS),
        np.vstack(points),
    )
    edges = _ROWS_PER_BAND * 3 ** np.arange(
        math.ceil(math.log(len(order) / _ROWS_PER_BAND, 3))
    )
    for band in np.split(order, edges):
        some = rng.permutation(band)[:_ROWS_PER_BAND]
        drawn = limits.margins_of(draws.at(space.rows(flat[some]))) >= 0
        changes = 1.0 * (drawn != is_mostly_inside) - is_rare.ravel()[some, None]
        shifts += weights.ravel()[some] @ changes / len(some) * len(band) / len(order)
    estimate, least, most = interval_of((is_rare * weights).mean(axis=1), shifts, rng)
    if n_rare < _MIN_RARE_ROWS:
        warn(
            f"Only {n_rare} of {len(order):,} samples lie on the rarer side of limits, "
            "so that probability is too small to estimate. Its interval is a bound."
        )
        reach = (3 + 2 * n_rare**0.5) / len(order)
        least, most = min(least, estimate - reach), max(most, estimate + reach)
    rare = np.clip([estimate, least, most], 0, 1)
    return Interval(*(1 - rare[[0, 2, 1]] if is_mostly_inside else rare).tolist())

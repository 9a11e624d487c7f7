"""The optimum near a row, of the model or of one that is exact at the best run."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import NonlinearConstraint, minimize
from scipy.spatial import KDTree

from ..._inference._functionals import split
from ...engine._layer import Array
from .._predictor import Predictor
from ._space import Space

# A step of SLSQP costs the cube of the features. With more, a descent is free.
_MAX_CONSTRAINED_FEATURES = 150
# An inequality is kept by this share of its output's deviation.
_INSET = 1e-7
# Near runs show noise if they differ by a share of the output's deviation.
_MAX_PAIRED_RUNS, _NEAR_DISTANCE, _NOISY_SHARE = 300, 0.3, 0.03
# The nearest runs' gradients correct the curvature.
_N_SECANTS = 8


def misses_at(model: Predictor, X: Array, outputs: list[int]) -> tuple[Array, Array]:
    """Return what some runs gave less the model's: values, and partials (n, q, d).

    Both are in scaled units, and zero for what is not known.
    """
    seen = model.committee.observations
    distances, rows = KDTree(seen.x).query(model.inputs.apply(X))
    some = seen.take(rows)
    known = some.is_measured & (distances < 1e-6)[:, None, None]
    values, slopes = split(
        ((some.targets - model.committee.mean(some.functional)) * known)[..., outputs]
    )
    return values, (
        np.linalg.pinv(some.v) @ slopes
        if slopes.size
        else np.zeros((*X.shape, len(outputs)))
    ).swapaxes(1, 2)


def shown_noises(model: Predictor, runs: Array, outputs: list[int]) -> Array:
    """Return the outputs' scaled noise if near runs bear it out, and else zero.

    Between far runs, a misfit passes for noise.
    """
    x = model.inputs.apply(runs := runs[-_MAX_PAIRED_RUNS:])
    gaps, others = (a[:, -1] for a in KDTree(x).query(x, [2]))
    if not len(near := np.flatnonzero(gaps < _NEAR_DISTANCE)):
        return np.zeros(len(outputs))
    (values, slopes), others = misses_at(model, runs, outputs), others[near]
    along = (slopes[near] + slopes[others]) @ (x[near] - x[others])[..., None] / 2
    defects = np.median(np.abs(values[near] - values[others] - along[..., 0]), axis=0)
    return np.sqrt(split(model.committee.noise).values[outputs]) * (
        defects > _NOISY_SHARE
    )


class LocalModel(NamedTuple):
    """Some `outputs` in scaled units, as a function of a scaled step from a `start`.

    The model's misfit would hide the last digits of a gain, so a `level`, a `tilt` and
    a curvature are added. That is left·rightᵀ and its transpose, (q, rank, d) each.
    """

    model: Predictor
    outputs: list[int]
    start: Array
    level: Array
    tilt: Array
    left: Array
    right: Array

    @classmethod
    def plain(cls, model: Predictor, outputs: list[int], start: Array) -> LocalModel:
        """Return the model as it is."""
        q, d = len(outputs), len(start)
        return cls(
            model,
            outputs,
            start,
            np.zeros(q),
            np.zeros((q, d)),
            *np.zeros((2, q, 0, d)),
        )

    def through(self, runs: Array, is_exact: Array) -> LocalModel:
        """Return it with the start's own values and slopes, where those are exact.

        The slopes at the nearest other runs each give Powell's symmetric update.
        """
        steps = (runs - self.start) / self.model.inputs.scale
        order = np.argsort(np.linalg.norm(steps, axis=1))[: 1 + _N_SECANTS]
        values, slopes = misses_at(self.model, runs[order], self.outputs)
        slopes *= is_exact[:, None]
        found = self._replace(level=values[0] * is_exact, tilt=slopes[0])
        for step, own in zip(steps[order][:0:-1], slopes[:0:-1], strict=True):
            if (size := step @ step) > 1e-16:
                lack = (
                    (own - found._added_slopes(step))
                    * own.any(axis=1, keepdims=True)
                    / size
                )
                lack -= np.outer(lack @ step, step) / (2 * size)
                left, right = lack[:, None], np.broadcast_to(step, lack.shape)[:, None]
                found = found._replace(
                    left=np.hstack([found.left, left]),
                    right=np.hstack([found.right, right]),
                )
        return found

    def _added_slopes(self, u: Array) -> Array:
        bent = (self.right @ u)[..., None] * self.left + (self.left @ u)[
            ..., None
        ] * self.right
        return self.tilt + bent.sum(axis=1)

    def _row(self, u: Array) -> Array:
        return (self.start + u * self.model.inputs.scale)[None]

    def values(self, u: Array) -> Array:
        """Return the outputs after a step, over their deviations."""
        own = (self.model.value(self._row(u))[0] / self.model.outputs.scale)[
            self.outputs
        ]
        return own + self.level + (self.tilt + self._added_slopes(u)) @ u / 2

    def slopes(self, u: Array) -> Array:
        """Return their partials, (q, d)."""
        own = self.model.jacobian(self._row(u))[0] / self.model.outputs.scale[:, None]
        return own[self.outputs] * self.model.inputs.scale + self._added_slopes(u)

    def at(self, X: Array) -> Array:
        """Return the values at some rows, (n, q)."""
        steps = (X - self.start) / self.model.inputs.scale
        return np.reshape([*map(self.values, steps)], (len(X), len(self.outputs)))


def descended(
    local: LocalModel, sign: int, ends: Sequence[Array], space: Space, box: Array
) -> Array:
    """Return the nearest optimum of the first output, with the others within `ends`.

    Some rows on the way follow it, since it may lie just past a limit.
    """
    start, is_free, (low, high) = local.start, space.is_free, ends
    unit, inset = (
        local.model.inputs.scale * is_free,
        np.minimum(_INSET, (high - low) / 2),
    )
    constraints = [
        NonlinearConstraint(
            lambda u, some=some: local.values(u * is_free)[1:][some],
            (low + inset)[some],
            (high - inset)[some],
            lambda u, some=some: local.slopes(u * is_free)[1:][some] * is_free,
        )
        for some in (low == high, low < high)
        if some.any()
    ] + space.for_scipy(start, unit)
    level = local.values(0 * start)[0]
    end = minimize(
        lambda u: sign * (local.values(u * is_free)[0] - level),
        0 * start,
        jac=lambda u: sign * local.slopes(u * is_free)[0] * is_free,
        bounds=(box - start[:, None]) / np.where(unit, unit, np.inf)[:, None],
        constraints=constraints if len(start) <= _MAX_CONSTRAINED_FEATURES else (),
        tol=1e-12,
        options={"maxiter": 60},
    )
    shares = [1, 0.999, 0.99, 0.9, 0.7, 0.5, 0.3, 0.1] if constraints else [1]
    return space.repaired(start + np.outer(shares, np.nan_to_num(end.x) * unit))

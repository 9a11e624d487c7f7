"""A mixture of members, and the weights that they get."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import softmax

from .._inference._functionals import Functional, split
from .._inference._observations import Observations, WarpRanges
from .._inference._posterior import Posterior
from .._utils._threads import one_scipy_thread
from ..engine._layer import Array
from ._members import KINDS, Member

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
class Committee(Posterior):
    """The members and their `weights`. `widening` multiplies each output's bars."""

    members: Sequence[Member]
    weights: Array
    widening: Array

    @classmethod
    def of(cls, members: Sequence[Member], size: int) -> tuple[Committee, Array]:
        """Weigh members that saw `size` observations. Add the error to expect."""
        scores = _TEMPER / size * np.array([member.log_evidence for member in members])
        kept = np.flatnonzero(scores > scores.max() + math.log(_LEAST_WEIGHT) - 1)
        members, known = (
            [members[i] for i in kept.tolist()],
            members[0].observations.has_value,
        )
        order = np.random.default_rng(0).permutation(len(known))
        count = max(_LEFT_OUT_ROWS // known.shape[1], 30)
        rows = np.unique(np.concatenate([order[has[order]][:count] for has in known.T]))
        with one_scipy_thread():
            errors, variances = np.swapaxes([m.left_out(rows) for m in members], 0, 1)
        n_rows = known[rows].sum(axis=0)

        def over_rows(table: Array) -> Array:
            return np.nansum(table, axis=-2) / n_rows.clip(1) + 1e-20

        # The evidence counts a value as one number among many derivatives, and values
        # are what most users need.
        risks = np.log(over_rows(errors**2 + variances)).mean(axis=1)
        weights = softmax(scores[kept] - risks)
        kept = np.flatnonzero(weights >= _LEAST_WEIGHT)
        members, weights = (
            [members[i] for i in kept],
            weights[kept] / sum(weights[kept]),
        )
        error, variance = _mixed(weights, errors[kept], variances[kept])
        noise = np.tensordot(weights, [split(m.noise).values for m in members], 1)
        z = np.sqrt(over_rows(error**2 / (variance + noise)))
        # A few rows say little, so z starts from that of five honest ones.
        z = np.sqrt((n_rows * z**2 + 5 * 0.5**2) / (n_rows + 5))
        # Past one, the model has been caught out, and z counts in full.
        widening, expected = (
            a * z.clip(0.2, 1) ** b * z.clip(1, 10) for a, b in (_BARS, _EXPECTED)
        )
        return cls(members, weights, widening), expected * np.sqrt(over_rows(variance))

    @property
    def observations(self) -> Observations:
        """The observations, or the sample of them, that all members share."""
        return self.members[0].observations

    @property
    def noise(self) -> Array:
        return np.tensordot(self.weights, [m.noise for m in self.members], 1)

    def mean(self, f: Functional) -> Array:
        return np.tensordot(self.weights, [m.mean(f) for m in self.members], 1)

    def variance(self, f: Functional) -> Array:
        moments = np.swapaxes([(m.mean(f), m.variance(f)) for m in self.members], 0, 1)
        return self.widening**2 * _mixed(self.weights, *moments)[1]

    def covariance(self, fs: Sequence[Functional], output: int) -> Array:
        total, means = np.zeros(1), []
        for member, weight in zip(self.members, self.weights, strict=True):
            total = total + weight * member.covariance(fs, output)
            means.append(np.hstack([member.mean(f)[..., output].ravel() for f in fs]))
        apart = (means - self.weights @ means) * np.sqrt(self.weights)[:, None]
        return self.widening[output] ** 2 * (total + apart.T @ apart)

    def to_plain(self) -> dict[str, Any]:
        """Return dicts, lists and arrays alone."""
        return {
            "members": [
                m.to_plain() | {"kind": m.kind, "ranges": list(m.ranges)}
                for m in self.members
            ],
            "weights": self.weights,
            "widening": self.widening,
            "observations": list(self.observations),
        }

    @classmethod
    def from_plain(cls, plain: dict[str, Any]) -> Committee:
        """Undo `to_plain`."""
        observations = Observations(*plain["observations"])
        members = [
            KINDS[m["kind"]].from_plain(m, WarpRanges(*m["ranges"]), observations)
            for m in plain["members"]
        ]
        return cls(members, plain["weights"], plain["widening"])


def _mixed(weights: Array, means: Array, variances: Array) -> tuple[Array, Array]:
    """Return a mixture's mean and variance."""
    mean = np.tensordot(weights, means, 1)
    return mean, np.tensordot(weights, variances + (means - mean) ** 2, 1)

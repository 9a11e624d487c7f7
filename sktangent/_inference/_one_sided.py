"""One-sided observations: a value, a slope or a bend is known to have a sign.

They are added where a search finds a constraint to fail, until it finds no more
(Riihimäki and Vehtari, 2010). The most probable change of a posterior's mean that meets
them is a quadratic programme.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import linalg
from scipy.optimize import nnls

from ..engine._activations import Softplus
from ..engine._affine import Affine
from ..engine._layer import Array
from ..engine._network import Network
from ._budget import ONE_SIDED_ROWS, ONE_SIDED_SITES
from ._functionals import Functional
from ._posterior import MeanNetwork, Responsive

# A bend is the change in slope between so far behind a row and so far ahead.
_STEP = 0.02
# An observation holds by this share of the usual failure, to cover the rows around it.
_MARGIN = 0.1
# Errors are largest on the box's faces.
_SHARE_ON_FACES = 0.3
_RIDGE = 1e-7
# A search seldom finds the worst failure.
_SAFETY_FACTOR = 1.5


class Condition(NamedTuple):
    """The derivative of some `order` along a feature, less a level, has a `sign`."""

    order: int
    feature: int
    sign: int
    level: float = 0.0


class Sites(NamedTuple):
    """Rows `x`, each with one of some conditions, as a table (rows, 4)."""

    x: Array
    conditions: Array

    def take(self, rows: Array) -> Sites:
        """Return some of them."""
        return Sites(self.x[rows], self.conditions[rows])

    def functional(self) -> tuple[Functional, Array]:
        """Return values and slopes at rows, and the matrix from those to the sites."""
        (order, feature, sign, _), n = self.conditions.T, len(self.x)
        axes, bends = (
            np.eye(self.x.shape[1])[feature.astype(int)],
            np.flatnonzero(order == 2),
        )
        ahead = self.x + _STEP * axes * (order == 2)[:, None]
        x = np.vstack([ahead, self.x[bends] - _STEP * axes[bends]])
        matrix, factors = (
            np.zeros((n, len(x), 2)),
            sign / np.where(order == 2, 2 * _STEP, 1),
        )
        matrix[range(n), range(n), (order > 0).astype(int)] = factors
        matrix[bends, range(n, len(x)), 1] = -factors[bends]
        return Functional(x, np.vstack([axes, axes[bends]])[:, None]), matrix.reshape(
            n, -1
        )


class Solution(NamedTuple):
    """The `sites` and `factors` of a response, and what each condition still lacks."""

    sites: Sites
    factors: Array
    lacking: Array


def summed(terms: Sequence[MeanNetwork], f: Functional, output: int) -> Array:
    """Apply a functional to one output of a sum of networks."""
    found = np.zeros((len(f.x), f.width))
    for network, theta, outputs, factors in terms:
        if 0 <= (own := output - (outputs.start or 0)) < network.shapes[-1][0]:
            found += (f.of(network, theta) * factors)[..., own]
    return found


@dataclass(frozen=True, eq=False)
class OneSided:
    """The `conditions` on one output, over the box of some rows.

    The columns that are `is_switch` take their cells from the rows.
    """

    posterior: Responsive
    output: int
    conditions: Sequence[Condition]
    rows: Array
    is_switch: Array

    def drawn(self, count: int, rng: np.random.Generator) -> Array:
        """Return random rows of the box."""
        low, high = self.rows.min(axis=0), self.rows.max(axis=0)
        shares = rng.uniform(-0.5, 0.5, (count, len(low)))
        shares /= 1 - _SHARE_ON_FACES * rng.uniform(0, 2, (count, 1))
        x = low + (shares + 0.5).clip(0, 1) * (high - low)
        return np.where(self.is_switch, rng.choice(self.rows, count), x)

    def _room(self, terms: Sequence[MeanNetwork], x: Array) -> Array:
        """Return by how much each condition holds at each row, (rows, conditions)."""
        axes = np.eye(x.shape[1])
        plain = [one.feature for one in self.conditions if one.order == 1]
        jets, found = summed(terms, Functional(x, axes[None, plain]), self.output), []
        for order, j, sign, level in self.conditions:
            if order == 2:
                ahead, behind = (
                    summed(
                        terms,
                        Functional(x + h * axes[j], axes[None, [j]], False),
                        self.output,
                    )
                    for h in (_STEP, -_STEP)
                )
                found.append(sign * (ahead - behind)[:, 0] / (2 * _STEP))
            else:
                found.append(sign * (jets[:, order and 1 + plain.index(j)] - level))
        return np.transpose(found)

    def _searched(
        self, terms: Sequence[MeanNetwork], count: int, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """Return random rows and others near the worst of those, with their room."""
        room = self._room(terms, x := self.drawn(count, rng))
        low, high = self.rows.min(axis=0), self.rows.max(axis=0)
        for reach in (0.1, 0.03):
            worst = np.argsort(room, axis=0)[
                : max(count // 40 // room.shape[1], 2)
            ].ravel()
            steps = rng.normal(0, reach, (8, len(worst), len(low))) * ~self.is_switch
            near = (
                (x[worst] + steps * (high - low)).reshape(-1, len(low)).clip(low, high)
            )
            x, room = np.vstack([x, near]), np.vstack([room, self._room(terms, near)])
        return x, room

    def covariance(self, sites: Sites) -> Array:
        """Return the posterior's covariance between some sites."""
        f, matrix = sites.functional()
        return matrix @ self.posterior.covariance(f, f, self.output) @ matrix.T

    def response(self, sites: Sites, factors: Array) -> list[MeanNetwork]:
        """Return the sum of the sites' covariance functions, times some factors."""
        if not factors.any():
            return []
        f, matrix = (sites := sites.take(is_used := factors != 0)).functional()
        entries = (factors[is_used] @ matrix).reshape(-1, 2)
        return self.posterior.response(f, entries, self.output)

    def _factors(
        self, mended: Sequence[MeanNetwork], sites: Sites, before: Array, margins: Array
    ) -> Array:
        """Return those of the least response that makes all sites hold by a margin.

        The response with the factors `before` is among the `mended` terms. A margin is
        in deviations, and those that are NaN are set here.
        """
        (f, matrix), (*_, sign, level) = sites.functional(), sites.conditions.T
        room = matrix @ summed(mended, f, self.output).ravel() - sign * level
        covariance = self.covariance(sites)
        sizes = np.sqrt(np.abs(covariance.diagonal()) + 1e-100)
        places = (
            (sites.conditions[:, None] == self.conditions).all(axis=2).argmax(axis=1)
        )
        for i in np.unique(places[np.isnan(margins[places])]):
            margins[i] = _MARGIN * np.median(np.abs(room / sizes)[places == i])
        values, axes = linalg.eigh(covariance / sizes / sizes[:, None])
        roots = np.sqrt(values.clip(0) + _RIDGE)
        lacking = margins[places] - (room - covariance @ before) / sizes
        scaled = nnls(
            (axes * roots).T, lacking @ axes / roots, maxiter=100 * len(roots)
        )
        return scaled[0] / sizes

    def solved(
        self, terms: Sequence[MeanNetwork], n_rounds: int, seed: int
    ) -> Solution:
        """Return the response that mends a sum of networks, or comes nearest to it."""
        rng, table = np.random.default_rng(seed), np.array(self.conditions, float)
        sites, factors = Sites(self.rows[:0], table[:0]), np.empty(0)
        mended, margins, best = [*terms], np.full(len(table), np.nan), None
        for rounds_left in range(n_rounds, -1, -1):
            x, room = self._searched(mended, ONE_SIDED_ROWS[0], rng)
            is_last = not rounds_left or len(factors) > ONE_SIDED_SITES[1]
            if is_last or room.min() >= 0:
                x, room = self._searched(mended, ONE_SIDED_ROWS[1], rng)
            lacking = np.nan_to_num(
                -_SAFETY_FACTOR * room.min(axis=0), nan=np.inf
            ).clip(0)
            if best is None or lacking.sum() < best.lacking.sum():
                best = Solution(sites, factors, lacking)
            if is_last or not lacking.any() or not np.isfinite(room).all():
                break
            for i, own in enumerate(room.T):
                # The worst rows lie together, so others join them.
                wrong = np.argsort(own)[: np.count_nonzero(own < 0)]
                new = np.union1d(
                    wrong[:3], rng.permutation(wrong)[: ONE_SIDED_SITES[0]]
                )
                more = Sites(x[new], table[[i] * len(new)])
                sites = Sites(*map(np.vstack, zip(sites, more, strict=True)))
            before = np.pad(factors, (0, len(sites.x) - len(factors)))
            factors = self._factors(mended, sites, before, margins)
            # One that has just been released may be needed again.
            is_kept = (factors > 0) | (rng.uniform(size=len(factors)) < 0.6)
            sites, factors = sites.take(is_kept), factors[is_kept]
            mended = [*terms, *self.response(sites, factors)]
        assert best is not None
        return best

    def ramps(self, lacking: Array) -> list[MeanNetwork]:
        """Return a term that adds so much to each slope and bend, all over the box."""
        low, high = self.rows.min(axis=0), self.rows.max(axis=0)
        pairs = [
            (c, size)
            for c, size in zip(self.conditions, lacking, strict=True)
            if c.order and size
        ]
        if not pairs:
            return []
        (d,), k, centre = low.shape, len(pairs), (low + high) / 2
        rising = {one.feature: one.sign for one in self.conditions if one.order == 1}
        first, shifts, last = np.zeros((d, k)), np.zeros(k), np.zeros(k)
        for i, ((order, j, sign, _), size) in enumerate(pairs):
            if order == 1:  # So far up, softplus is a straight line.
                first[j, i], shifts[i], last[i] = 1, 40 - centre[j], sign * size
            else:  # Its second derivative is at least 0.19 between −1 and 1.
                slope = 2 / max(high[j] - low[j], 1e-3) * sign * rising.get(j, 1)
                first[j, i], shifts[i] = slope, -slope * centre[j]
                last[i] = sign * size / (0.19 * slope**2)
        level = -Softplus().function(centre @ first + shifts) @ last
        network = Network([Affine(k), Softplus(), Affine(1)], (d,))
        theta = np.hstack([first.ravel(), shifts, last, level])
        return [MeanNetwork(network, theta, slice(self.output, self.output + 1))]

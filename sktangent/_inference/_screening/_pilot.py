"""A quick Gaussian process, and what it misses of each entry that it has not seen."""

from __future__ import annotations

import numpy as np

from ..._data._tails import medians
from ..._utils._memory import some_rows
from ..._utils._threads import one_scipy_thread
from ...engine._cholesky import triangular_inverse
from ...engine._layer import Array
from .._budget import PILOT_OUTPUTS, PILOT_ROWS, PILOT_SIZE, PILOT_TRIALS
from .._functionals import Functional, split
from .._likelihood import NormalLikelihood
from .._observations import Observations
from .._process import GaussianProcess
from .._process._cholesky import Factorization
from .._process._kernel import Kernel
from .._process._search import KernelPrior, searched

# Where the search of the noise starts, and its least, as shares of a deviation.
_FIRST_NOISES, _MIN_NOISE = (0.03, 0.4), 1e-3
# A pilot has too few rows for more inputs, whose lengths then stay close together.
MAX_FREE_LENGTHS = 30
# Outside the sample, the rows with the largest misses get error bars of their own.
_OWN_BARS = 200


def _standardised(seen: Observations) -> tuple[Observations, Array]:
    """Return it in the units of the values that have weight, and those units."""
    counts = seen.has_value.sum(axis=0).clip(1)
    centre = (seen.values * seen.has_value).sum(axis=0) / counts
    unit = np.sqrt(
        (((seen.values - centre) * seen.has_value) ** 2).sum(axis=0) / counts
    )
    unit = np.where(unit > 1e-9, unit, 1)
    targets = seen.targets / unit
    split(targets).values[:] -= centre / unit
    return seen._replace(targets=targets), unit


def _sample(seen: Observations) -> tuple[Array, Array]:
    """Return the rows and the directions that a pilot is fitted to."""
    count = max(PILOT_SIZE // min(seen.n_rows, PILOT_ROWS) - 1, 1)
    directions = seen.leading_directions(count)
    weights = seen.weights[:, np.append(0, 1 + directions)].max(axis=2, keepdims=True)
    pooled = seen._replace(weights=weights)
    return pooled.sample(PILOT_SIZE, 2.5 * PILOT_SIZE / weights.shape[1]), directions


def _kernel(some: Observations, earlier: Kernel | None, effort: float) -> Kernel:
    """Search for a kernel, on a few of the outputs that are known most often."""
    counts = some.counts.sum(axis=0)
    (full,) = np.nonzero(counts >= 0.8 * counts.max())
    some = some.of_outputs(full[some_rows(len(full), PILOT_OUTPUTS)])
    some = some._replace(
        weights=some.weights.min(axis=2, keepdims=True) + 0 * some.targets
    )
    d, ones = some.x.shape[1], np.ones((len(some.counts), 1))
    prior = KernelPrior.of(
        "matern52",
        some,
        NormalLikelihood.of(ones),
        1.5 if d <= MAX_FREE_LENGTHS else 0.3,
    )
    prior.low.noises[:], at = 2 * np.log(_MIN_NOISE), prior.centre.at
    starts = [
        at._replace(
            noises=at.noises + 2 * np.log(noise), stretches=at.stretches + shorter
        ).packed()
        for noise in _FIRST_NOISES
        for shorter in (0, 1)
    ]
    if len(ones) > 1:  # The derivatives may be false.
        starts.append(
            at._replace(
                noises=np.append(2 * np.log(_FIRST_NOISES[0]), at.noises[1:])
            ).packed()
        )
    starts += [earlier.at.packed()] if earlier else []
    if not some.size:
        return prior.at(starts[0])
    return prior.at(searched(prior, some, starts, round(effort * PILOT_TRIALS)).point)


class Pilot:
    """The smooth part of some observations, of which those without weight are hidden.

    The tables are (n, 1 + k, m), in each output's `unit`. `misses` has each entry less
    its prediction from the others, and `deviations` the size to expect of that.
    """

    def __init__(
        self, seen: Observations, earlier: Pilot | None = None, effort: float = 1.0
    ) -> None:
        self.observations, self.unit = seen, _ = _standardised(seen)
        rows, directions = _sample(seen)
        some = seen.take(rows).along(directions)
        with one_scipy_thread(), np.errstate(over="ignore", invalid="ignore"):
            self.kernel: Kernel = _kernel(
                some, earlier.kernel if earlier else None, effort
            )
            inside, variances = self._left_out(some)
            self.misses = seen.targets - self.posterior.mean(seen.functional)
        at, self.tested = np.ix_(rows, np.append(0, 1 + directions)), directions
        self.residuals = self.misses[at] * np.sqrt(some.weights)
        self.misses[at] = np.where(variances > 0, inside, self.misses[at])
        self._at, self.deviations = at, self._deviations(rows, split(variances).values)
        self.deviations[at] = np.maximum(self.deviations[at], np.sqrt(variances))

    def _left_out(self, some: Observations) -> tuple[Array, Array]:
        """Condition on a sample. Return each entry's miss and variance, if unseen.

        All outputs share one factor. Schur's complement then hides each one's gaps.
        """
        weights = some.weights.max(axis=2, keepdims=True)
        weights[0, 0] += not weights.any()
        pooled = some._replace(targets=0 * weights, weights=weights)
        found = Factorization(self.kernel, pooled)
        root, m = triangular_inverse(found.lower), some.n_outputs
        precision = root.T @ root
        is_seen = (some.weights > 0).reshape(-1, m)[found.known]
        given = some.targets.reshape(-1, m)[found.known]
        z, variances = given * is_seen, np.empty(given.shape)
        patterns, labels = np.unique(is_seen, axis=1, return_inverse=True)
        for label, pattern in enumerate(patterns.T):
            outputs, gaps = np.flatnonzero(labels == label), np.flatnonzero(~pattern)
            pull = (
                inverse := np.linalg.inv(precision[np.ix_(gaps, gaps)])
            ) @ precision[gaps]
            z[np.ix_(gaps, outputs)] = -pull @ z[:, outputs]
            own = 1 / (
                precision.diagonal() - (pull * precision[gaps]).sum(axis=0)
            ).clip(1e-12)
            own[gaps] = inverse.diagonal()
            variances[:, outputs] = own[:, None]
        alpha = precision @ z
        misses = np.where(is_seen, alpha * variances, given - z)
        gains = is_seen.sum(axis=0).clip(1) / (z * alpha).sum(axis=0).clip(1e-12)
        expansion = self.kernel.expansion(found.rows, found.table(alpha))
        shared = some._replace(weights=np.broadcast_to(weights, some.targets.shape))
        self.posterior = GaussianProcess(self.kernel, shared, expansion, gains)
        return found.table(misses), found.table(variances / gains)

    def _deviations(self, rows: Array, variances: Array) -> Array:
        """Return each channel's usual miss, or more at a row that is hard to tell."""
        seen = self.observations
        roots = np.sqrt(np.where(seen.weights > 0, seen.weights, np.nan))
        usual = 1.5 * np.nan_to_num(medians(np.abs(self.misses) * roots), nan=1)
        own = np.zeros(seen.values.shape)
        own[rows] = variances
        sizes = np.abs(split(self.misses).values).max(axis=1) * ~own.all(axis=1)
        worst = np.argsort(-sizes)[: min(np.count_nonzero(sizes), _OWN_BARS)]
        if len(worst):
            found = self.posterior.variance(Functional.values(seen.x[worst]))
            own[worst] = np.maximum(own[worst], split(found).values)
        deviations = usual / np.fmin(roots, 1)
        split(deviations).values[:] = np.maximum(split(deviations).values, np.sqrt(own))
        ratios = np.sqrt(
            own / np.nan_to_num(medians(np.where(own, own, np.nan)), nan=1)
        )
        split(deviations).derivatives[:] *= ratios.clip(1)[:, None] ** 0.5
        return deviations

    @property
    def noise(self) -> Array:
        """The deviation of each channel's noise, in the observations' own units.

        A residual times the miss of a fit without that entry has the noise's variance.
        """
        seen, places = self.observations, self._at[1][0]
        misses = self.misses * np.sqrt(seen.weights)
        some, shares = misses[self._at], np.empty(misses.shape[1:])
        own = (
            (some * self.residuals).sum(axis=0) / (some**2).sum(axis=0).clip(1e-200)
        ).clip(0, 1)
        shares[:], shares[places] = own[min(1, len(own) - 1) :].mean(axis=0), own
        return (
            np.sqrt(shares * (misses**2).sum(axis=0) / seen.counts.clip(1)) * self.unit
        )

    @property
    def redundancy(self) -> Array:
        """How many of an output's channels share each one's noise, itself included."""
        r, shape = self.residuals, self.misses.shape[1:]
        r = r / np.sqrt((r**2).sum(axis=0)).clip(1e-100)
        # Chance alone gives each correlation a square of 1 / n.
        squares = np.einsum("nam,nbm->abm", r, r) ** 2 - 1 / len(r)
        others = (squares.sum(axis=1) - np.einsum("aam->am", squares)).clip(0)
        others *= (shape[0] - 1) / max(len(self.tested), 1)
        found = np.broadcast_to(
            others[min(1, len(others) - 1) :].mean(axis=0), shape
        ).copy()
        found[self._at[1][0]] = others
        return 1 + found

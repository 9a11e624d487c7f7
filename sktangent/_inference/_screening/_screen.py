"""Screen observations with a small network, for outliers and the noise."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..._data._gross import is_plateau
from ..._utils._threads import one_scipy_thread
from ...engine._activations import Blend, Identity
from ...engine._layer import Array
from ...engine._network import Network, dense_layers
from .._budget import FIRST_SIZE, SCREENING
from .._evidence import Mode, maximize_evidence
from .._laplace import LaplacePosterior
from .._likelihood import NormalLikelihood
from .._observations import Observations
from .._posterior import Posterior
from ._repeats import repeat_factors
from ._suspects import FEWEST_KNOWN, GAP, LEAST_MISS, WILD, Smoother, beyond_gap, rms

# Where a search for the noise starts, in units of an output's deviation.
FIRST_NOISE = 0.02
NOISY = 2 * FIRST_NOISE
_STARTS = FIRST_NOISE, 0.15, 0.5
# If a start loses so much log evidence an observation, a noisier one is not tried.
_DECISIVE = 0.2
# So many observations for each parameter leave a network no room to interpolate.
_PER_PARAMETER = 6
# The noise that the derivatives of an output with jumps are given.
_ACROSS_JUMPS = 0.4
# At most this part of a noise counts as shared, since a misfit is correlated too.
_SHARED = 0.8
# A value off by this many usual errors may explain its row's slopes, if they are off by
# as much as would make that difference over these distances, in scaled units.
_UNUSUAL, _SHORTEST, _LONGEST = 4.0, 0.02, 3.0


class Scope(NamedTuple):
    """What a screening is to do.

    `outliers` is the parameter. If it `reweighs`, copies and the steepest slopes count
    less. It `doubts` whole channels, and `measures_noise` for the evidence.
    """

    outliers: str = "drop"
    reweighs: bool = True
    doubts: bool = True
    measures_noise: bool = True


class Screening(NamedTuple):
    """What a screening found.

    `trust` (n, 1 + k, m) multiplies the observations' weights, and `wild` marks the
    outliers. `first_noise` has a precision for each channel. It is final
    where the channel `is_doubted`, because its derivatives contradict the values.
    Where channels share their noise, as on a Monte Carlo path, `shared_noise` has a
    precision that counts it once; elsewhere it is zero.
    """

    trust: Array
    wild: Array
    first_noise: Array
    is_doubted: Array
    shared_noise: Array

    @classmethod
    def clean(cls, observations: Observations) -> Screening:
        """Return the screening that finds nothing."""
        shape = observations.weights.shape
        noise = np.full(shape[1:], FIRST_NOISE**-2)
        return cls(np.ones(shape), np.zeros(shape, bool), noise, noise < 0, 0 * noise)

    def at_noise(self, deviations: Array, observations: Observations) -> Screening:
        """Return it with a first noise, and a far greater one where it doubts."""
        # A bias does not average out over the rows, as noise would.
        miss = rms(observations.targets, observations.weights).clip(1)
        noise = np.where(self.is_doubted, miss * observations.n_rows**0.5, deviations)
        return self._replace(first_noise=noise.clip(FIRST_NOISE) ** -2)

    def across_jumps(self, outputs: Array) -> Screening:
        """Return it with those outputs' derivatives fixed at a rough precision.

        Exact slopes on both sides of a jump would make the values pass for noise.
        """
        noise, is_fixed = self.first_noise.copy(), self.is_doubted.copy()
        noise[0, outputs], is_fixed[1:, outputs] = FIRST_NOISE**-2, True
        noise[1:, outputs] = noise[1:, outputs].clip(max=_ACROSS_JUMPS**-2)
        return self._replace(first_noise=noise, is_doubted=is_fixed)

    @property
    def noise(self) -> NormalLikelihood:
        """The likelihood that a search starts from."""
        return NormalLikelihood.of(self.first_noise, self.is_doubted)


class SmallFit:
    """A small network's fit, and how far off it would be on each unseen observation."""

    def __init__(self, observations: Observations) -> None:
        d, m = observations.x.shape[1], observations.n_outputs
        width = max(16, min(m, 32))
        activations = [Blend(0, width // 4)] * 2 + [Identity()]
        network = Network(dense_layers([width, width, m], activations), (d,))
        size = min(FIRST_SIZE, _PER_PARAMETER * network.n_parameters)
        some = observations.take(observations.sample(size))
        # From little noise a flexible network may interpolate it, and from much it may
        # take all for noise. The evidence tells these ends apart.
        self.is_flexible = observations.size < _PER_PARAMETER * network.n_parameters
        modes, scores = {}, {}
        for noise in _STARTS if self.is_flexible else _STARTS[:1]:
            likelihood = NormalLikelihood.of(np.full(some.counts.shape, noise**-2))
            start = Mode.first(network, likelihood, seed=0)
            mode = maximize_evidence(network, some, start, SCREENING)
            r = LaplacePosterior(network, mode, some, None).energy.residuals(mode.theta)
            modes[noise], scores[noise] = mode, mode.log_evidence + _shared_evidence(r)
            if scores[noise] < scores[FIRST_NOISE] - _DECISIVE * some.size:
                break
        self.start = max(scores, key=scores.__getitem__)
        mode = Mode(modes[self.start].theta, *modes[self.start].latest)
        self.posterior = LaplacePosterior(network, mode, observations, None)
        self.observations, self.energy = observations, self.posterior.energy
        self.residuals = self.energy.residuals(mode.theta)

    def deviations(self, asked: Array) -> Array:
        """Return the error bars of the observations that a mask picks."""
        rows = asked.any(axis=(1, 2))
        with one_scipy_thread():
            found = self.posterior.variance(self.observations.functional.take(rows))
        return np.sqrt(found[asked[rows]])

    def left_out(self) -> tuple[Array, Array]:
        """Return each observation's error if unseen, and that over its deviation."""
        known, r = self.energy.known, self.residuals.copy()
        freedoms = np.ones(known.shape)
        # Far more observations than parameters leave each with little leverage.
        if self.is_flexible:
            with one_scipy_thread():
                r[known] = self.posterior.settled_residuals()
                freedoms[known] = self.posterior.curvature.freedoms()
        errors = r / freedoms / np.where(known, self.energy.factors, 1)
        return errors, np.abs(r) / np.sqrt(freedoms)


def _most_surprising(surprises: Array, errors: Array, known: Array) -> Array:
    """Return a suspect of each channel, if a network that bent to it may hide a gap."""
    is_top = known & (surprises == surprises.max(axis=0))
    rest = rms(surprises, known & ~is_top)
    return (
        is_top
        & (surprises > np.maximum(4 * rest, 2))
        & (np.abs(errors) > 1)
        & (known.sum(axis=0) >= FEWEST_KNOWN)
    )


def _steepness_factors(observations: Observations) -> Array:
    """Return weights for slopes that span decades.

    A steep one holds over a stretch too short for the rows to resolve.
    """
    factors, known = np.ones(observations.weights.shape), observations.weights > 0
    sizes = np.abs(observations.targets)
    for place, output in np.argwhere(rms(sizes, known) > 20):
        column = sizes[:, place, output]
        ranked = np.sort(column[known[:, place, output]])
        middle, high = np.quantile(ranked, [0.5, 0.9], method="lower")
        if place and observations.is_target[place - 1] and high > 8 * middle > 0:
            factors[:, place, output] = 1 / (1 + column**2) ** 2
    return factors


def screen(
    observe: Callable[[Array], Observations],
    gross: Array,
    markers: Array,
    doubted: Array,
    scope: Scope,
    earlier: Posterior | None = None,
) -> Screening:
    """Find repeated rows, wild observations and a first noise.

    `observe` gives the observations under a trust, in units that suit those left. The
    `gross` ones are wild in any case. `markers` has the values that stand in their
    row's derivatives too. The `doubted` channels are passed over. If an `earlier`
    model is near all observations, no network is needed.
    """
    observations = observe(1.0 * ~gross)
    found, drops = Screening.clean(observations), scope.outliers == "drop"
    trust = found.trust
    if scope.reweighs:
        trust = _steepness_factors(observations)
        trust *= repeat_factors(observations)[:, None, None]
    found = found._replace(
        trust=trust * ~(gross & drops), wild=gross, is_doubted=doubted
    )
    if earlier:
        _, _, targets, weights, _ = observations
        misses = np.abs(earlier.mean(observations.functional) - targets) * (weights > 0)
        if (misses * ~doubted).max() < LEAST_MISS:
            return found.at_noise(rms(misses, weights), observations)
    suspects, is_odd, seeks = found.trust < 0, False, scope.outliers != "keep"
    if seeks and observations.n_rows >= FEWEST_KNOWN:
        # This tells, in a few milliseconds, whether a network might find anything.
        smoother = Smoother(observations)
        suspects, is_odd = smoother.reversed_derivatives(), smoother.has_suspects()
    if not (scope.measures_noise or suspects.any() or is_odd):
        return found.at_noise(0 * found.first_noise, observations)
    trust, fits = trust * ~(gross | doubted), []
    for is_last in (False, False, False, True):
        fit = SmallFit(observe(trust * ~suspects))
        errors, surprises = fit.left_out()
        fits.append((fit, errors))
        if is_last or not seeks:
            break
        known = fit.observations.is_measured
        more = beyond_gap(surprises, known)
        if fit.is_flexible and not more.any():
            more = _most_surprising(surprises, errors, known)
        if not more.any():
            break
        # One mistake, such as a sign, can spoil all the derivatives of a run.
        more[:, 1:] = more[:, 1:].any(axis=1, keepdims=True)
        suspects = suspects | (more & known)
    weights = observations.weights * trust
    wild = _confirmed(suspects, fit, errors, weights, markers)
    if not (wild.any() and drops):
        fit, errors = fits[0]
    seen, count = fit.energy.likelihood.precisions**-0.5, _redundancy(fit)
    shared = np.where((count > 2) & (seen > NOISY), seen**-2 / count, 0)
    found = found._replace(trust=found.trust * ~(wild & drops), wild=wild | gross)
    # A larger network may find less noise, so its search starts lower.
    noise = np.maximum(seen.clip(max=fit.start), seen / 2)
    return found._replace(shared_noise=shared * ~doubted).at_noise(noise, observations)


def _correlations(r: Array) -> Array:
    """Return those between each output's channels of residuals, (m, 1 + k, 1 + k)."""
    r = r / np.sqrt((r**2).sum(axis=0)).clip(1e-100)
    return r.transpose(2, 1, 0) @ r.transpose(2, 0, 1)


def _shared_evidence(r: Array) -> float:
    """Return what the log evidence gains if the channels may share their noise.

    Without it, a network is paid once for each channel if it interpolates that noise.
    """
    shrunk = _SHARED * _correlations(r) + (1 - _SHARED) * np.eye(r.shape[1])
    return -len(r) / 2 * float(np.linalg.slogdet(shrunk)[1].sum())


def _redundancy(fit: SmallFit) -> Array:
    """Return each channel's squared correlations with its output's others, plus one."""
    r = fit.residuals
    # Chance alone gives each a square of 1 / n.
    return ((_correlations(r) ** 2).sum(axis=2).T - r.shape[1] / len(r)).clip(1)


def _confirmed(
    suspects: Array, fit: SmallFit, errors: Array, weights: Array, markers: Array
) -> Array:
    """Keep the suspects that a fit without them misses by far more than the others."""
    if not suspects.any():
        return suspects
    observations = fit.observations
    misses = observations.targets - fit.posterior.mean(observations.functional)
    usual, sizes = rms(errors, observations.weights), np.abs(misses)
    wild = suspects & (sizes * np.sqrt(weights.clip(max=1)) > WILD * usual)
    if fit.is_flexible and wild.any():
        # A lone row at the edge is missed too, but the fit knows that it could be.
        wild[wild] = sizes[wild] > WILD * fit.deviations(wild)
    is_large = wild & (sizes * np.sqrt(weights.clip(max=1)) > LEAST_MISS)
    wild[:, 0] = is_large[:, 0]
    wild[:, 1:] &= is_large[:, 1:].any(axis=1, keepdims=True)
    misses = np.where(suspects, misses, -errors) * (weights > 0)
    is_real = _agrees_with_row(wild, misses, usual, observations)
    is_real = (is_real | _agrees_with_neighbour(wild, misses, observations)) & wild
    is_real &= ~markers[:, None]
    # What is no farther out than a real observation has no gap below it.
    return wild & (sizes > GAP * (sizes * is_real).max(axis=0))


def _agrees_with_row(
    wild: Array, misses: Array, usual: Array, observations: Observations
) -> Array:
    """Return the mask (n, 1, m) of runs whose value and slopes tell one story.

    An unusual value explains unusual slopes, as past a kink or on a path that ends in
    the money. A wild one is believed only if it leaves a plateau, which tells nothing
    of how far the function can go.
    """
    values, slopes = np.abs(misses[:, 0]), np.linalg.norm(misses[:, 1:], axis=1)
    agrees = (values > _UNUSUAL * usual[0]) & (values > _SHORTEST * slopes)
    least = _UNUSUAL * np.linalg.norm(usual[1:], axis=0)
    is_steep = slopes > np.maximum(values / _LONGEST, least)
    for output, is_wild in enumerate(wild[:, 0].T):
        known = observations.weights[:, 0, output] > 0
        rest = observations.targets[known, 0, output]
        # With no derivative to ask, only an exact plateau will do.
        has_slopes = observations.counts[1:, output].any()
        is_flat = is_plateau(rest) if has_slopes else not np.ptp(rest)
        leaves = is_flat & (is_steep[:, output] | (not has_slopes))
        agrees[:, output] &= ~is_wild | leaves
    return agrees[:, None]


def _agrees_with_neighbour(
    wild: Array, misses: Array, observations: Observations
) -> Array:
    """Return the mask (n, 1, m) of runs whose wild value the nearest run bears out."""
    x, values, misses = observations.x, observations.targets[:, 0], misses[:, 0]
    agrees = np.zeros(misses.shape, bool)
    for row, output in np.argwhere(wild[:, 0]):
        distances = np.linalg.norm(x - x[row], axis=1)
        other = np.where(distances > 0, distances, np.inf).argmin()
        ratio = misses[other, output] / misses[row, output]
        # Failed runs often lie together too, but they are logged as one number.
        is_tied = values[other, output] == values[row, output]
        agrees[row, output] = 1 / GAP < ratio < GAP and not is_tied
    return agrees[:, None]

"""What a smooth model misses: noise, wrong entries and real local features."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..._data._tails import beyond_tail, gross_entries, medians
from ...engine._layer import Array
from .._budget import PILOT_OUTPUTS
from .._functionals import split
from .._likelihood import NormalLikelihood
from .._observations import Observations
from .._posterior import Posterior
from ._evidence import log_odds_of_steepness
from ._pilot import Pilot
from ._repeats import repeat_factors
from ._support import supported

# Where a search for the noise starts, in units of an output's deviation.
FIRST_NOISE = 0.02
NOISY = 2 * FIRST_NOISE
# The noise that the derivatives of an output with jumps are given.
_ACROSS_JUMPS = 0.4
# A miss is measured by its deviation, and by a share of the output's: a smaller one
# does no harm.
_MIN_DEVIATION, _ORDINARY_DEVIATIONS = 0.08, 2.0
# A steep slope holds over a short stretch, so its miss may also be this share of it.
_OF_SLOPE = 0.15
# Suspects are a minority of their channel, and stand well apart from the rest.
_MAX_SHARE, _MIN_SURPRISE_RATIO, _FALSE_ALARM_CHANCE = 1 / 3, 3.0, 0.03
# An outlier pulls the pilot towards it, so that is fitted again without the worst.
_N_REFITS = 3
# A pilot that only looks for suspects starts with this share of its search.
_GLANCE = 0.0
_MIN_ROWS = 8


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

    `trust` (n, 1 + k, m) multiplies the observations' weights. `outlying` marks the
    entries that are likelier wrong, and `features`, (n, m), the runs that are far from
    the smooth part and real. `is_certain` marks the failure codes among the outlying
    values. `first_noise` has a precision for each channel. It is final where the
    channel `is_doubted`, because its derivatives contradict the values. Where channels
    share their noise, as on a Monte Carlo path, `shared_noise` has a precision that
    counts it once; elsewhere it is zero.
    """

    trust: Array
    outlying: Array
    features: Array
    is_certain: Array
    first_noise: Array
    is_doubted: Array
    shared_noise: Array

    @classmethod
    def clean(cls, observations: Observations) -> Screening:
        """Return the screening that finds nothing."""
        shape = observations.weights.shape
        noise, none = np.full(shape[1:], FIRST_NOISE**-2), np.zeros(shape, bool)
        trust = np.broadcast_to(1.0, shape)
        return cls(trust, none, none[:, 0], none[:, 0], noise, noise < 0, 0 * noise)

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


def rms(table: Array, weights: Array) -> Array:
    """Return each channel's weighted root mean square over the rows."""
    squares = np.einsum("n...,n...,n...->...", weights, table, table)
    return np.sqrt(squares / weights.sum(axis=0).clip(1e-300))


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


def _units(pilot: Pilot, share: float = 1.0) -> Array:
    """Return what each miss is measured by, with a `share` of the least deviation."""
    seen = pilot.observations
    least = share * _MIN_DEVIATION * rms(seen.targets, seen.weights).clip(1)
    steep = _OF_SLOPE * (seen.targets - pilot.misses) * np.c_[seen.functional.kinds]
    return np.sqrt(pilot.deviations**2 + least**2 + steep**2)


def _surprises(pilot: Pilot, known: Array) -> Array:
    """Return each miss over its unit, or NaN."""
    sizes = np.abs(pilot.misses) / _units(pilot)
    return np.where(known, sizes.clip(_ORDINARY_DEVIATIONS), np.nan)


def _reversed(pilot: Pilot, known: Array) -> Array:
    """Return the mask of the gradients that are missed by far, and fit if reversed.

    A wrong sign leaves each partial in range. The more there are, the less each must
    show.
    """
    known, given = (
        split(known).derivatives,
        split(pilot.observations.targets).derivatives,
    )
    counts = known.sum(axis=1).clip(1)
    units = known / split(_units(pilot, 1 / math.sqrt(counts.max()))).derivatives
    # Along a direction that the pilot has not seen, it misses the mean slope too.
    misses = split(pilot.misses).derivatives
    misses = misses - np.nan_to_num(medians(np.where(known, misses, np.nan)))
    own, flipped = (
        np.linalg.norm(a * units, axis=1) for a in (misses, 2 * given - misses)
    )
    gap = 1 + (_MIN_SURPRISE_RATIO - 1) / counts**0.25
    # The gradients that point the right way show how far a right one can be missed.
    usual = np.sort(own * (own <= flipped), axis=0)[-2:][0]
    is_reversed = own > gap * np.maximum(flipped, np.maximum(usual, counts**0.25))
    return np.pad(known & is_reversed[:, None], [(0, 0), (1, 0), (0, 0)])


def _suspects(pilot: Pilot, known: Array) -> tuple[Array, Array]:
    """Return the entries beyond the tail of the misses, and those worth hiding."""
    sizes, n = _surprises(pilot, known), len(known)
    chance = _FALSE_ALARM_CHANCE / math.sqrt(known[0].size)
    flat = beyond_tail(sizes.reshape(n, -1), _MAX_SHARE, _MIN_SURPRISE_RATIO, chance)
    found = flat.reshape(sizes.shape) | _reversed(pilot, known)
    # The pilot's noise grows to cover an outlying entry, which so scores √n at the
    # most.
    sizes = np.nan_to_num(sizes) * (pilot.observations.weights > 0)
    least = np.sqrt(2 * np.log(known.sum(axis=0).clip(1) * math.sqrt(known[0].size)))
    is_top = sizes >= 0.7 * sizes.max(axis=0)
    return found, found | (
        is_top & (sizes > np.maximum(least + 0.3, _ORDINARY_DEVIATIONS + 0.5))
    )


def _by_run(entries: Array, known: Array) -> Array:
    """Return a mask with all derivatives of a run, if it has one: a mistake spreads."""
    found = entries.copy()
    found[:, 1:] = entries[:, 1:].any(axis=1, keepdims=True)
    return found & known


def screen(
    observe: Callable[[Array], Observations],
    gross: Array,
    codes: Array,
    doubted: Array,
    scope: Scope,
    earlier: Posterior | None = None,
) -> Screening:
    """Find repeated rows, wrong entries, local features and a first noise.

    `observe` gives the observations under a trust, in units that suit those left. The
    `gross` ones are the first suspects, and the `codes` among them are wrong in any
    case. The `doubted` channels are passed over. If an `earlier` model is near all
    observations, no pilot is needed.
    """
    seen = observe(1.0 * ~gross)
    found, drops = Screening.clean(seen), scope.outliers == "drop"
    trust = found.trust
    if scope.reweighs:
        trust = _steepness_factors(seen) * repeat_factors(seen)[:, None, None]
    found = found._replace(
        trust=trust * ~(codes & drops), outlying=codes, is_doubted=doubted
    )
    found = found._replace(is_certain=codes[:, 0])
    known = (seen.is_measured | gross) & (trust > 0) & ~doubted & ~codes
    if earlier:
        misses = np.abs(earlier.mean(seen.functional) - seen.targets) * known
        if misses.max() < _ORDINARY_DEVIATIONS * _MIN_SURPRISE_RATIO * _MIN_DEVIATION:
            return found.at_noise(rms(misses, seen.weights), seen)
    seeks = scope.outliers != "keep" or scope.measures_noise
    if not seeks or (
        seen.n_rows < _MIN_ROWS and not (scope.measures_noise or gross.any())
    ):
        return found.at_noise(0 * found.first_noise, seen)

    def pilot_without(hidden: Array, last: Pilot | None, effort: float = 1.0) -> Pilot:
        return Pilot(
            seen._replace(weights=seen.weights * trust * ~(hidden | doubted)),
            last,
            effort,
        )

    far = gross_entries(
        seen.targets.reshape(len(known), -1), known.reshape(len(known), -1)
    )
    hidden = _by_run(gross | far.reshape(known.shape), known)
    first = pilot = pilot_without(
        hidden, None, 1.0 if scope.measures_noise else _GLANCE
    )
    for rounds_left in range(_N_REFITS, -1, -1):
        suspects, odd = _suspects(pilot, known)
        more = _by_run(odd, known) & ~hidden
        is_enough = 2 * (hidden | more).sum(axis=0) > known.sum(axis=0)
        if not (rounds_left and (more := more & ~is_enough).any()):
            break
        pilot = pilot_without(hidden := hidden | more, pilot, 0.5)
    rest = seen._replace(weights=1.0 * (known & ~suspects))
    # Beside a plateau, nothing tells how far the function can go.
    varies = np.fmax.reduce(
        y := np.where(rest.has_value, rest.values, np.nan)
    ) > np.fmin.reduce(y)
    runs = np.stack([suspects[:, 0], suspects[:, 1:].any(axis=1)], axis=1)
    is_real = supported(seen.x, pilot.misses, pilot.deviations, known, runs)
    is_real |= runs & ~varies
    outlying = (
        suspects & ~is_real[:, seen.functional.kinds] & (scope.outliers != "keep")
    )
    # The other partials of such a run are wrong too, if they are missed at all.
    outlying |= _by_run(outlying, known) & (
        _surprises(pilot, known) > _ORDINARY_DEVIATIONS
    )
    weights = np.where(gross, 1, seen.weights) * trust * ~(doubted | codes)
    for j in np.flatnonzero(outlying.any(axis=(0, 1)))[:PILOT_OUTPUTS].tolist():
        outlying[..., j] &= (
            log_odds_of_steepness(pilot, outlying[..., j], weights[..., j : j + 1], j)
            < 0
        )
    features = (suspects & ~(outlying & drops)).max(axis=1)
    found = found._replace(
        trust=found.trust * ~(outlying & drops),
        outlying=outlying | codes,
        features=features,
    )
    pilot = pilot if suspects.any() else first
    noise, count = pilot.noise, pilot.redundancy
    shared = np.where((count > 2) & (noise > NOISY), noise.clip(NOISY) ** -2 / count, 0)
    # A better model may find less noise, so its search starts lower.
    return found._replace(shared_noise=shared * ~doubted).at_noise(0.7 * noise, seen)

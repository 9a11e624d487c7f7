"""The screened runs: what the recipes fit, and what is left to local features."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from .._data._problem import Problem
from .._inference import _budget
from .._inference._breaks import Breaks, off_plateau
from .._inference._functionals import Functional, split
from .._inference._likelihood import MIN_NOISE, NormalLikelihood
from .._inference._observations import Observations
from .._inference._screening._findings import Findings, screened
from .._inference._screening._screen import FIRST_NOISE, Scope, Screening
from ..engine._layer import Array
from ._calibration import Calibration
from ._committee import Committee
from ._embedding import Embedding
from ._local import LocalFeatures
from ._members import Member
from ._race import Options
from ._recipes._recipe import Task
from ._symmetry import Symmetry

# A real run that lies further from the mean, in its noise, needs a local feature.
_MISSED_DEVIATIONS = 4.0
# A value that is set aside may be real, unless it is missed by more.
_MAX_REAL_DEVIATIONS = 300.0


class Request(NamedTuple):
    """What is asked of a fit. `noise` has each output's known deviation, or NaN.

    The features that a mask marks as `is_raw` take no logarithm. Members must respond
    to a constraint if the fit `has_shape`.
    """

    options: Options
    outliers: str
    noise: Array
    is_raw: Any
    has_shape: bool
    symmetry: Symmetry | None
    labels: list[Any] | None


class Runs(NamedTuple):
    """The screened `problem` and its `task`. Folds test slopes along `directions`.

    `known` has the values' variances, or NaN. `doubts` holds the scaled rows and values
    that were set aside and may be real.
    """

    problem: Problem
    screening: Screening
    findings: Findings
    task: Task
    directions: Array
    known: Array
    real: Array
    doubts: tuple[Array, Array]

    @classmethod
    def of(cls, given: Problem, request: Request, earlier: Committee | None) -> Runs:
        """Screen the rows, and say where the search of the noise starts."""
        rescale = None if earlier else lambda natural: natural
        scope = Scope(request.outliers)
        problem, screening, findings = screened(given, scope, rescale, earlier, True)
        assert screening is not None
        seen, (inputs, outputs, *_) = Observations.of(problem), problem.source.scaling
        is_doubted = screening.is_doubted.copy()
        if findings.mended is not None:
            count = len(findings.mended)
            seen.targets[:, 1 : 1 + count] *= findings.mended
            is_doubted[1 : 1 + count] &= findings.mended == 1
        seen.weights[:, is_doubted] = 0
        count = np.clip(
            _budget.TESTED_SIZE // seen.values.size, 2, _budget.TESTED_SLOPES_PER_ROW
        )
        directions = seen.leading_directions(count)
        if len(seen.is_target) <= count:
            directions = np.arange(len(seen.is_target))
        noise = np.where(screening.is_doubted, FIRST_NOISE**-2, screening.first_noise)
        clean = screening._replace(first_noise=noise, is_doubted=0 * is_doubted > 0)
        jumping = earlier.calibration.breaks if earlier else Breaks.of(seen)
        likelihood = clean.across_jumps(
            np.append(jumping.jumping(), off_plateau(seen))
        ).noise
        # The noise is stated at the mean weight.
        known = (request.noise / outputs.scale) ** 2 * mean_weights(seen)[0]
        precisions, is_fixed = likelihood.precisions.copy(), likelihood.is_fixed
        is_fixed[0] |= (is_known := ~np.isnan(known))
        precisions[0, is_known] = 1 / known[is_known].clip(MIN_NOISE**2)
        zeros = -inputs.offset / inputs.scale, -outputs.offset / outputs.scale
        is_shared = bool(split(screening.shared_noise).derivatives.any())
        options, likelihood = request.options, NormalLikelihood.of(precisions, is_fixed)
        task = Task(
            seen,
            likelihood,
            zeros,
            options.seed,
            options.sizes,
            is_shared,
            request.has_shape,
        )
        if earlier:
            task = replace(task, embedding=earlier.embedding)
        elif request.symmetry:
            task = replace(
                task, embedding=Embedding.of(request.symmetry, inputs, seen.x)
            )
        is_kept = np.isin(given.index, problem.index)
        is_aside = (
            screening.outlying[:, 0] & ~screening.is_certain & findings.is_dropped
        )
        rows = given.index[has := is_aside.any(axis=1)]
        x, y = problem.source.values(rows)
        doubts = x, np.where(is_aside[has], y, np.nan)
        return cls(
            problem,
            screening,
            findings,
            task,
            directions,
            known,
            screening.features[is_kept],
            doubts,
        )

    def committee(
        self, members: list[Member], weights: Array, seen: Observations
    ) -> Committee:
        """Return some members of these observations, with no calibration yet."""
        tested, embedding = seen.along(self.directions), self.task.embedding
        kept = tested.thinned() if tested.n_rows > _budget.KEPT_ROWS else tested
        inside = self.inside(tested)
        parts = (
            Calibration.plain(inside),
            LocalFeatures.none(inside.x.shape[1], seen.n_outputs),
        )
        return Committee(members, weights, *parts, kept, self.directions, embedding)

    def inside(self, seen: Observations) -> Observations:
        """Return observations behind any embedding."""
        return self.task.embedding.observations(seen) if self.task.embedding else seen

    def breaks(self, seen: Observations, committee: Committee) -> Breaks:
        """Return the kinks and jumps, unless their bars would break a symmetry."""
        return (
            committee.calibration.breaks
            if committee.embedding
            else Breaks.of(seen, committee)
        )

    def with_features(self, committee: Committee, seen: Observations) -> Committee:
        """Return a committee with bells at the real runs that it misses, and doubts."""
        is_known = ~np.isnan(self.known)
        rows = np.flatnonzero((self.real | is_known).any(axis=1))
        real, some = np.zeros(seen.targets.shape, bool), seen.take(rows)
        variances = 1 / self.screening.first_noise
        variances[0, is_known] = (
            self.known[is_known] + MIN_NOISE**2 / _MISSED_DEVIATIONS**2
        )
        squares = (committee.mean(some.functional) - some.targets) ** 2 * some.weights
        real[rows] = some.is_measured & (squares > _MISSED_DEVIATIONS**2 * variances)
        real[:, 1:] &= self.real[:, None]
        real[:, 0] &= self.real | is_known
        x, y = self.doubts
        misses = np.nan_to_num(y - split(committee.mean(Functional.values(x))).values)
        misses *= np.abs(misses) < _MAX_REAL_DEVIATIONS
        x, misses = x[is_open := misses.any(axis=1)], misses[is_open]
        some = seen.take(rows := np.flatnonzero(real.any(axis=(1, 2))))
        wanted = some.targets - committee.mean(some.functional)
        missed = some._replace(targets=wanted, weights=1.0 * real[rows])
        if committee.embedding:
            missed, images = missed.values_alone(), committee.images(missed.x)
            copies = np.tile(np.arange(missed.n_rows), len(images))
            missed = missed.take(copies)._replace(
                x=np.vstack(images), v=np.empty((1, 0, images[0].shape[1]))
            )
            misses = np.tile(misses, (len(images), 1))
        runs, x = (np.vstack(committee.images(some)) for some in (seen.x, x))
        return replace(committee, features=LocalFeatures.of(missed, runs, (x, misses)))


def mean_weights(seen: Observations) -> Array:
    """Return each channel's, or NaN if it has no observation."""
    weights = seen.weights.sum(axis=0) / seen.counts.clip(1)
    return np.where(weights, weights, np.nan)

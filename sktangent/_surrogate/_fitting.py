"""A surrogate's fit, anew or from an earlier one."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NamedTuple, cast

import numpy as np
from scipy.spatial.distance import cdist

from .._data._decades import Logarithms
from .._data._problem import Problem
from .._data._splitter import with_groups
from .._estimator._validation import Data
from .._inference._breaks import Breaks, off_plateau
from .._inference._functionals import split
from .._inference._observations import Observations
from .._inference._screening._findings import Findings, screened
from .._inference._screening._screen import Scope, Screening
from .._tangents import lost_variance
from .._utils._threads import one_scipy_thread
from .._utils._warning import warn
from ..engine._layer import Array
from ._calibration import Calibration
from ._committee import Committee, weights_of
from ._designs import SurrogateOptions
from ._held_out import HeldOut, groups_of
from ._input import counts_of, in_logarithms, scaled_problem
from ._members import Member
from ._predictor import Predictor
from ._race import Race
from ._resuming import new_rows, surprise_of


class Fit(NamedTuple):
    """A fit of some `data`, which are after the logarithms.

    `counts` marks the outputs that each run counts for. `held` holds the predictions
    and deviations of the values, (2, r, m), at r `rows`. `errors` has the attributes
    on noise and error. A fit of many inputs or outputs has its `recipes`.
    """

    predictor: Predictor
    data: Data
    findings: Findings
    counts: Array
    rows: Array
    held: Array
    errors: dict[str, Any]
    recipes: list[Any] | None = None


def _screened(
    problem: Problem, scope: Scope, earlier: Committee | None
) -> tuple[Problem, Screening, Findings]:
    rescale = None if earlier else lambda natural: natural
    problem, screening, findings = screened(problem, scope, rescale, earlier, True)
    assert screening is not None
    return problem, screening, findings


def in_raw_units(model: Predictor, means: Array, variances: Array) -> Array:
    """Return scaled predictions and variances as raw ones and deviations."""
    offset, scale = model.outputs
    return np.array([means * scale + offset, np.sqrt(variances) * scale])


def _finished(
    model: Predictor,
    data: Data,
    seen: Observations,
    findings: Findings,
    rows: Array,
    held: Array,
) -> Fit:
    """Return the fit. The observations have their weights before any noise profile."""
    weights = seen.weights.sum(axis=0) / seen.counts.clip(1)
    noises = model.committee.noise / np.where(weights, weights, np.nan)
    with one_scipy_thread():
        variances = split(model.committee.variance(seen.scattered(300))).values
    error = np.sqrt(variances.mean(axis=0)) * model.outputs.scale
    if len(rows) >= 8:  # Probes may leave the thin region that real rows keep to.
        error = np.minimum(error, 3 * np.sqrt(np.mean(held[1] ** 2, axis=0)))
    errors = raw_noises(model, data, noises) | {"expected_error_": error}
    return Fit(model, data, findings, counts_of(data, findings), rows, held, errors)


def cold_fit(raw: Data, scope: Scope, options: SurrogateOptions, is_raw: Any) -> Fit:
    """Race new members, weigh them, and size their error bars.

    The features that a mask marks as `is_raw` take no logarithm.
    """
    values = np.asarray(raw.targets.values)
    logarithms = Logarithms.chosen(raw.X, values, counts_of(raw))
    logarithms = Logarithms(np.where(is_raw, 0, logarithms.floors))
    data = in_logarithms(raw, logarithms)
    problem = scaled_problem(data, scope.outliers == "drop", None)
    problem, screening, findings = _screened(problem, scope, None)
    observations = Observations.of(problem)
    jumping = Breaks.of(observations).jumping()
    screening = screening.across_jumps(np.append(jumping, off_plateau(observations)))
    race = Race(observations, screening, options)
    entrants = race.run(groups_of(problem := with_groups(problem, may_be_large=True)))
    seen, scaling = race.weighted, problem.source.scaling
    folds = [entrant.held for entrant in entrants]
    members = race.sharing([entrant.member for entrant in entrants])
    with one_scipy_thread():
        evidence = np.array([entrant.evidence for entrant in entrants])
        weights = weights_of(members, evidence, folds, seen, problem.groups is not None)
    members = [m for m, weight in zip(members, weights, strict=True) if weight]
    held, weights = HeldOut.mixed(folds, weights), weights[weights > 0]
    committee = Committee(members, weights, Calibration.plain(seen))
    lost = lost_variance(data.tangents) / scaling.outputs.scale**2
    breaks = Breaks.of(seen, committee)
    calibration = Calibration.of(held, seen, committee.noise, lost, breaks)
    committee = replace(committee, calibration=calibration)
    units = logarithms, scaling.inputs, committee, scaling.outputs
    model = Predictor(*units, race.profile)
    variances = calibration.applied(
        held.variances, seen.functional.take(held.rows), True
    )
    means = seen.values[held.rows] + split(held.errors).values
    found, rows = in_raw_units(model, means, split(variances).values), held.rows
    return _finished(model, data, observations, findings, problem.index[rows], found)


def warm_fit(
    raw: Data, scope: Scope, options: SurrogateOptions, earlier: Predictor, old: Array
) -> Fit | None:
    """Train the members of a fit of the `old` rows a little further.

    Return None if the new rows surprise it, or a member breaks down.
    """
    data, committee = in_logarithms(raw, earlier.logarithms), earlier.committee
    first = scaled_problem(data, scope.outliers == "drop", earlier)
    seen, rows = Observations.of(first), new_rows(raw.X[first.index], old)
    if earlier.profile:
        seen = earlier.profile.applied(seen, committee)
    with one_scipy_thread():
        held = HeldOut.of(committee, seen, rows)
    if (surprise := surprise_of(committee, seen, held)) is None:
        return None
    problem, screening, findings = _screened(first, scope, committee)
    screening = screening.across_jumps(committee.calibration.breaks.jumping())
    race = Race(Observations.of(problem), screening, options, earlier.profile)
    race.weigh(committee)
    if not (members := race.refreshed(cast(list[Member], committee.members))):
        return None
    committee = replace(committee, members=race.sharing(members))
    calibration = committee.calibration._replace(
        widening=committee.calibration.widening * surprise,
        breaks=Breaks.of(race.weighted, committee),
    )
    committee = replace(committee, calibration=calibration)
    means = seen.values[rows] + split(held.errors).values
    found = in_raw_units(earlier, means, split(held.variances).values)
    model = replace(earlier, committee=committee)
    return _finished(model, data, race.observations, findings, first.index[rows], found)


def raw_noises(model: Predictor, data: Data, variances: Array) -> dict[str, Any]:
    """Return the attributes on noise, from each channel's scaled variance."""
    values, derivatives = split(np.sqrt(variances) * model.outputs.scale)
    partials = None
    if data.tangents and data.tangents[0].targets is not None:
        v, scale = data.tangents[0].directions, model.inputs.scale
        # Inside, each direction has unit length.
        if v is None:
            centre = model.logarithms.inverse(model.inputs.offset[None])
            lengths = model.logarithms.slopes(centre)[0] / scale
        else:
            lengths = np.sqrt(((v / scale) ** 2).sum(2).mean(0))
        partials = derivatives[: len(lengths)].T * lengths
    return {"noise_": values, "derivative_noise_": partials}


def warn_of_jumps(fit: Fit) -> None:
    """Warn, with the largest as an example, if the runs show jumps."""
    model, data, *_ = fit
    breaks, names = (
        model.committee.calibration.breaks,
        data.targets.attributes["_output_names"],
    )
    if not breaks.jumps.any():
        return
    x, largest = model.inputs.apply(data.X), breaks.jumps.argmax()
    first, second = sorted(cdist(breaks.ends[:, largest], x).argmin(axis=1))
    j, m = int(breaks.outputs[largest]), len(model.outputs.scale)
    output = f"Output {names[j] if names else j!r}" if m > 1 else "y"
    warn(
        f"{output} jumps between neighbouring runs, such as rows {first} and {second}: "
        "there is a change of regime that the surrogate cannot place. Its error bars "
        "are wide there, and it leans on the values more than on the derivatives. Add "
        "runs between those, or fit each regime on its own."
    )

"""A surrogate's fit, anew or from an earlier one."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from .._data._decades import Logarithms
from .._data._splitter import with_groups
from .._estimator._validation import Data
from .._inference import _budget
from .._inference._functionals import split
from .._inference._noise_profile import NoiseProfile
from .._inference._observations import Observations
from .._tangents import lost_variance
from .._utils._memory import some_rows
from .._utils._threads import one_scipy_thread
from ..engine._layer import Array
from ._calibration import Calibration, sized
from ._committee import Committee
from ._entry import fitted, spread_of
from ._held_out import HeldOut, folds_of, groups_of
from ._input import counts_of, in_logarithms, scaled_problem
from ._predictor import Predictor
from ._race import Race
from ._recipes._recipe import Recipe, Stage, Task
from ._result import Fit, finished, in_raw_units
from ._resuming import new_rows, surprise_of
from ._runs import Request, Runs

# A few outputs choose the logarithms for all.
_LOGARITHM_OUTPUTS = 8


def _refitted(
    recipes: list[Recipe], task: Task, committee: Committee
) -> Committee | None:
    """Return a committee whose members are trained further, unless one fails."""
    members, task = [], replace(task, stage=Stage.WARM)
    for recipe, old in zip(recipes, committee.members, strict=True):
        if (new := fitted(recipe, task, [old])) is None:
            return None
        members.append(
            new if new.has_own_variance else new.sized(old.size_factors, old.noise)
        )
    return replace(committee, members=members)


def _profiled(
    runs: Runs, recipes: list[Recipe], committee: Committee, held: HeldOut
) -> tuple[Committee, NoiseProfile | None, Observations]:
    """Return the committee under the noise's profile, that, and the weighted runs."""
    plain = seen = runs.task.seen
    profile = None
    # A profile would not keep a symmetry, and a known noise needs none.
    is_open = not committee.embedding and bool(np.isnan(runs.known).all())
    is_open &= plain.n_outputs <= _budget.MAX_SEARCHED_OUTPUTS
    for _ in range(is_open * (1 + (plain.size <= _budget.PROFILE_SIZE))):
        tested = seen.along(runs.directions)
        with one_scipy_thread():
            found = NoiseProfile.of(
                tested, plain.along(runs.directions).weights, committee
            )
        weighted = found.applied(plain, committee) if found else plain
        better = found and _refitted(
            recipes, replace(runs.task, seen=weighted), committee
        )
        if not better or held.refutes(better, plain):
            break
        committee, profile, seen = better, found, weighted
    return committee, profile, seen


def cold_fit(raw: Data, request: Request) -> Fit:
    """Race the recipes, weigh their members, and size the error bars."""
    values = np.asarray(raw.targets.values)
    some = some_rows(values.shape[1], _LOGARITHM_OUTPUTS)
    logarithms = Logarithms.chosen(raw.X, values[:, some], counts_of(raw)[:, some])
    logarithms = Logarithms(np.where(request.is_raw, 0, logarithms.floors))
    data = in_logarithms(raw, logarithms)
    runs = Runs.of(
        scaled_problem(data, request.outliers == "drop", None), request, None
    )
    if request.symmetry:
        inputs, labels = runs.problem.source.scaling.inputs, request.labels
        request.symmetry.warn_of_contradictions(
            runs.task.seen, runs.problem.index, inputs, labels
        )
    problem, options = with_groups(runs.problem, may_be_large=True), request.options
    folds = folds_of(runs.task.seen, options.seed, groups_of(problem))
    race = Race(runs.task, runs.directions, folds, options)
    recipes, members, weights, parts, trials = race.run()
    with one_scipy_thread():
        pairs = [
            sized(*pair, race.tested, runs.directions)
            for pair in zip(members, parts, strict=True)
        ]
    committee = runs.committee([member for member, _ in pairs], weights, runs.task.seen)
    held, before = HeldOut.mixed([some for _, some in pairs], weights), committee.noise
    committee, profile, seen = _profiled(runs, recipes, committee, held)
    tested, scaling = seen.along(runs.directions), problem.source.scaling
    if profile:
        committee = runs.committee([*committee.members], weights, seen)
        own = tested.weights[held.rows]
        held = held._replace(
            noises=np.maximum(before, committee.noise) / np.where(own, own, 1)
        )
    # What a step in front has dropped is nugget, and few runs cannot tell that from
    # noise.
    noise = split(committee.noise).values + 1e-300
    lost = lost_variance(data.tangents) / scaling.outputs.scale**2
    share = (2 * lost / noise).clip(seen.scarcity, 1)
    share = np.where(np.isnan(runs.known), share, (1 - runs.known / noise).clip(0))
    tested, breaks = runs.inside(tested), runs.breaks(seen, committee)
    calibration = Calibration.of(held, tested, committee.noise, share, breaks)
    if committee.embedding:  # A symmetry may move a column that the runs do not.
        is_constant = np.ptp(np.vstack(committee.images(seen.x)), axis=0) < 1e-12
        calibration = calibration._replace(is_constant=is_constant)
    variances = calibration.applied(
        held.variances, tested.functional.take(held.rows), True
    )
    n_added = seen.counts.sum(axis=0) / max(len(folds), 1)
    # Bars that unseen rows have sized say little of what the last rows have added.
    is_sized = committee.mixed(not one.has_own_variance for one in members) > 0.5
    n_added = np.where(is_sized, n_added.clip(max=1), n_added)
    spread = spread_of(committee, race.probes)
    calibration = calibration.with_sampling_error(held, spread, n_added)
    committee = replace(runs.with_features(committee, seen), calibration=calibration)
    model = Predictor(logarithms, scaling.inputs, committee, scaling.outputs, profile)
    means = seen.values[held.rows] + split(held.errors).values
    found = in_raw_units(model, means, split(variances).values)
    return finished(
        model, data, runs, problem.index[held.rows], found, recipes
    )._replace(trials=trials)


def warm_fit(
    raw: Data, request: Request, earlier: Predictor, recipes: list[Recipe], old: Array
) -> Fit | None:
    """Train the members of a fit of the `old` rows a little further.

    Return None if the new rows surprise it, or a member breaks down.
    """
    data, committee = in_logarithms(raw, earlier.logarithms), earlier.committee
    first = scaled_problem(data, request.outliers == "drop", earlier)
    seen, rows = Observations.of(first), new_rows(raw.X[first.index], old)
    if earlier.profile:
        seen = earlier.profile.applied(seen, committee)
    tested = seen.along(committee.directions)
    with one_scipy_thread():
        held = HeldOut.of(committee, tested, rows, committee.noise)
    if (surprise := surprise_of(committee, tested, held)) is None:
        return None
    runs = Runs.of(first, request, committee)._replace(directions=committee.directions)
    weighted = runs.task.seen
    if earlier.profile:
        weighted = earlier.profile.applied(weighted, committee)
    if not (found := _refitted(recipes, replace(runs.task, seen=weighted), committee)):
        return None
    found = runs.committee([*found.members], found.weights, weighted)
    calibration = committee.calibration._replace(
        std_scale=committee.calibration.std_scale * surprise,
        breaks=runs.breaks(weighted, found),
    )
    found = replace(runs.with_features(found, weighted), calibration=calibration)
    means = seen.values[rows] + split(held.errors).values
    shown = in_raw_units(earlier, means, split(held.variances).values)
    model = replace(earlier, committee=found)
    return finished(model, data, runs, first.index[rows], shown, recipes)

"""The fit of many inputs or outputs: screen, search, cross-validate and weigh."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from joblib import Parallel, delayed

from ..._data._counting import Entry
from ..._data._decades import Logarithms
from ..._data._splitter import with_groups
from ..._estimator._validation import Data
from ..._inference import _budget
from ..._inference._functionals import Functional, split
from ..._inference._precisions import saturated
from ..._inference._run_table import RunTable
from ..._inference._screening._findings import Findings
from ..._utils._memory import some_rows
from ..._utils._warning import warn
from ...engine._layer import Array
from .._calibration import Calibration
from .._committee import Committee
from .._designs import SurrogateOptions, check_network_size
from .._fitting import Fit, in_raw_units, raw_noises
from .._held_out import groups_of
from .._input import counts_of, in_logarithms, scaled_problem
from .._members import NetworkDesign, ProcessDesign
from .._predictor import Predictor
from .._race import NONE_FITTED
from ._bars import Weighed, untested, weighed
from ._members import StackedMember
from ._outliers import failed_runs, lone_cells, wild_runs
from ._recipes import NARROW, Recipe, ReducedRecipe, WideRecipe
from ._search import CrossValidation, finalists, fitted, folds_for

# Up to so many outputs, each gets a metric and a committee of its own.
_SEPARATE = 8
# Up to so many outputs that have little in common go in groups of about this size.
_MOST_GROUPED, _GROUP = 64, 4
# Derivatives that need a factor outside these get a warning.
_PLAUSIBLE = 0.7, 1.4
# A fit that one wild run cannot move far.
_SCREENING = WideRecipe(noise=20.0, slope_noise=0.3)


class _Part(NamedTuple):
    """The fit of some outputs. `wild` marks runs' values and derivatives, (n, 2)."""

    weighed: Weighed
    recipes: list[Recipe]
    wild: Array
    slope_noise: Array


def _sample(table: RunTable) -> RunTable:
    """Return some of the outputs that vary."""
    if table.n_outputs <= _budget.SEARCH_OUTPUTS:
        return table
    varies = np.ptp(split(table.targets).values[table.has_value], axis=0) > 0
    order = np.random.default_rng(0).permutation(table.n_outputs)
    order = order[np.argsort(~varies[order], kind="stable")]
    return table.of_outputs(order[: _budget.SEARCH_OUTPUTS])


def _part(
    table: RunTable,
    outliers: str,
    options: SurrogateOptions,
    recipes: list[Recipe],
    related: Array,
) -> _Part:
    """Fit a table. Without `recipes` of an earlier fit, they are searched for."""
    folds = folds_for(table, options.seed, related)
    wild = np.zeros((table.n_rows, 2), bool)
    test = CrossValidation(_sample(table.filled()), folds, options, False)
    # A second round finds what the first round's runs have hidden.
    for _ in range(2 * (outliers != "keep")):
        held = test.run([_SCREENING])[0] if folds else None
        if not (held and (more := wild_runs(held, test.tested)).any()):
            break
        wild |= more
        if outliers != "drop":
            break
        kinds = np.arange(table.weights.shape[1]).clip(max=1)
        table = table.without(wild[:, kinds])
        folds = folds_for(table, options.seed, related)
        test = CrossValidation(_sample(table), folds, options, False)
    recipes = (recipes or finalists(test)) if folds else [WideRecipe()]
    task, test = delayed(fitted), CrossValidation(table, folds, options, True)
    members = Parallel(options.n_jobs)(task(r, table, options.seed) for r in recipes)
    parts = test.run(recipes) if folds else [None]
    pairs = [(one, h) for one, h in zip(members, parts, strict=True) if one and h]
    if not (pairs or members[0]):
        raise ValueError(NONE_FITTED)
    if pairs:
        found = weighed([one for one, _ in pairs], [h for _, h in pairs], test.tested)
    else:
        found = untested(members[0], test.tested)
    # The noise of the tested derivatives is shared out by the size of each.
    sizes = np.where(np.c_[table.has_slope.any(axis=0)], table.slope_sizes(), np.nan)
    squares = split(test.tested.targets**2).derivatives.sum(axis=(0, 1))
    usual = squares / split(test.tested.counts).derivatives.sum(axis=0).clip(1)
    return _Part(found, recipes, wild, sizes**2 * found.noises[1] / usual.clip(1e-200))


def _without(raw: Data, groups: Sequence[slice], failed: Array) -> Data:
    """Return the runs without the values of those that have failed, (n, groups)."""
    values, weights, *_ = raw.targets
    if not failed.any():
        return raw
    values = np.array(values)
    for outputs, rows in zip(groups, failed.T, strict=True):
        values[rows, outputs] = np.nan
    weights = np.where(failed.all(axis=1), 0, 1.0 if weights is None else weights)
    return raw._replace(targets=raw.targets._replace(values=values, weights=weights))


def _group_size(values: Array, counts: Array, d: int) -> int:
    """Return how many outputs share a committee.

    A field's cells have a few modes in common. Outputs that have none, such as the
    coefficients of those modes, each need a smoothness of their own.
    """
    n, m = values.shape
    if m <= _SEPARATE:
        return 1
    if m > _MOST_GROUPED or d > NARROW:
        return m
    known = counts & ~np.isnan(values)
    y = np.where(known, values, 0)
    y = known * (y - y.sum(axis=0) / known.sum(axis=0).clip(1))
    y /= np.linalg.norm(y, axis=0).clip(1e-300)
    rank = np.vdot(y, y) ** 2 / max(((y.T @ y) ** 2).sum(), 1)
    is_field = 3 * rank < max(min(m, n), 12)
    return m if is_field else math.ceil(m / math.ceil(m / _GROUP))


def large_fit(
    raw: Data, outliers: str, options: SurrogateOptions, earlier: list[Any] | None
) -> Fit:
    """Fit a committee to each output, or one to a field.

    The recipes of an `earlier` fit, as plain data, spare the search.
    """
    values, counts, drops = (
        np.asarray(raw.targets.values),
        counts_of(raw),
        outliers == "drop",
    )
    (n, d), m = raw.X.shape, values.shape[1]
    size = math.ceil(m / len(earlier)) if earlier else _group_size(values, counts, d)
    n_inputs = d if d <= NARROW else _budget.PROJECTION_RANK
    check_network_size(options.sizes, n_inputs, min(size, _budget.NETWORK_MODES))
    groups = [slice(j, min(j + size, m)) for j in range(0, m, size)]
    failed = np.transpose([failed_runs(values[:, g], counts[:, g]) for g in groups])
    failed &= outliers != "keep"
    if size > 1 and outliers != "keep":
        cells = lone_cells(values, counts)
        _warn_of_cells(raw, cells[~failed[cells[:, 0], cells[:, 1] // size]])
    logarithms, some = Logarithms(np.zeros(d)), some_rows(m, _SEPARATE)
    if d <= NARROW:
        logarithms = Logarithms.chosen(raw.X, values[:, some], counts[:, some])
    data = in_logarithms(_without(raw, groups, failed & drops), logarithms)
    problem = scaled_problem(data, False, None)
    table = RunTable.of(saturated(problem))
    index, scaling = problem.index, problem.source.scaling
    parts, wild, related = [], [], groups_of(with_groups(problem, may_be_large=True))
    for i, outputs in enumerate(groups):
        own = table.of_outputs(outputs).without(failed[index, i] & drops)
        recipes = [*map(_restored, earlier[i])] if earlier else []
        parts.append(part := _part(own, outliers, options, recipes, related))
        marks = np.c_[failed[:, i], np.zeros(n, bool)]
        marks[index] |= part.wild
        counts[(failed[:, i] | marks.all(axis=1)) & drops, outputs] = False
        wild += _entries(raw, marks, outputs)
        _warn_of_factor(part.recipes[0], raw, outputs if groups[1:] else None)
    seen = table.values()
    stacked = StackedMember([part.weighed.committee for part in parts], seen)
    committee = Committee([stacked], np.ones(1), Calibration.plain(seen))
    model = Predictor(logarithms, scaling.inputs, committee, scaling.outputs, None)
    held = np.full((2, len(index), m), np.nan)
    for outputs, (_, (rows, errors, variances, _), *_) in zip(
        groups, (part.weighed for part in parts), strict=True
    ):
        means = seen.values[rows, outputs] + split(errors).values
        held[:, rows, outputs] = means, split(variances).values
    rows = np.flatnonzero(np.isfinite(held[0]).any(axis=1))
    noises = [np.vstack([p.weighed.noises[:1], p.slope_noise]) for p in parts]
    errors = np.concatenate([part.weighed.errors for part in parts])
    if d <= NARROW:  # Wide rows often keep to a thin region, which probes would leave.
        probes: Functional = seen.scattered(100)
        errors = errors.clip(max=split(committee.variance(probes)).values.mean(axis=0))
    attributes = raw_noises(model, data, np.hstack(noises) * problem.unit_weight)
    attributes["expected_error_"] = np.sqrt(errors) * scaling.outputs.scale
    findings = Findings(
        sorted(wild, key=lambda e: e.row), (), table.v is None, None, drops
    )
    plain = [[*map(_stored, part.recipes)] for part in parts]
    found = in_raw_units(model, *held[:, rows])
    return Fit(model, data, findings, counts, index[rows], found, attributes, plain)


def _entries(raw: Data, marks: Array, outputs: slice) -> list[Entry]:
    """Return the largest entry of each wild run's values, or of its derivatives."""
    found, values = [], np.asarray(raw.targets.values)[:, outputs]
    for row, kind in np.argwhere(marks).tolist():
        sizes = np.abs(values[row] - np.nanmedian(values, axis=0))[None]
        if kind and (slopes := raw.tangents[0].targets) is not None:
            sizes = np.abs(slopes[row, :, outputs])
        k, j = np.unravel_index(np.nan_to_num(sizes).argmax(), sizes.shape)
        found.append(Entry(row, int(k) if kind else None, outputs.start + int(j)))
    return found


def _warn_of_cells(raw: Data, cells: Array) -> None:
    if len(cells):
        (row, j), names = cells[0].tolist(), raw.targets.attributes["_output_names"]
        warn(
            f"y has {len(cells)} lone cell(s) far from the rest of their output, such "
            f"as row {row} of output {names[j] if names else j!r}. Among so many "
            "outputs they are learned as given. Correct them, or set them to NaN."
        )


def _warn_of_factor(recipe: Any, raw: Data, outputs: slice | None) -> None:
    if not _PLAUSIBLE[0] <= recipe.factor <= _PLAUSIBLE[1]:
        of = ""
        if outputs is not None:
            names = raw.targets.attributes["_output_names"] or range(outputs.stop)
            of = " of output" + "s" * (len(some := names[outputs]) > 1)
            of += " " + ", ".join(map(repr, some))
        warn(
            f"The values{of} change {recipe.factor:.3g} times as fast as the "
            "derivatives say, so the fit multiplies those by that. Look for a wrong "
            "sign or unit."
        )


def _stored(recipe: Any) -> list[Any]:
    if isinstance(recipe, WideRecipe):
        return [recipe._asdict()]
    return [recipe.wide._asdict(), recipe.design._asdict(), float(recipe.noise)]


def _restored(plain: list[Any]) -> Recipe:
    wide = WideRecipe(**plain[0])
    if not plain[1:]:
        return wide
    kind = ProcessDesign if "kernel" in plain[1] else NetworkDesign
    return ReducedRecipe(wide, kind(**plain[1]), plain[2])

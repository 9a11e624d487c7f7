"""Screen a problem, and say in the user's terms what was found."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..._data._counting import Entry, counting
from ..._data._problem import Problem, Rescale
from ..._data._source import Source, Term
from ..._data._tails import failure_codes, gross_entries, medians
from ..._utils._memory import some_rows
from ..._utils._tables import dense
from ..._utils._warning import listed
from ...engine._layer import Array
from .._functionals import split
from .._observations import Observations, is_tabulable
from .._posterior import Posterior
from ._columns import SPARE_ROWS, column_factors, factors_of_few_runs, tested_rows
from ._screen import Scope, Screening, screen

# A wrong column is wrong for all outputs, so a few stand for them.
_TESTED_OUTPUTS = 8
# A larger table is screened on its far entries, and on a sample of the rest.
_MAX_SCREENED_CELLS = 2e6
# Factors within this of each other are one.
_SAME_FACTOR = 1.4


class Findings(NamedTuple):
    """`outlying` lists entries in the user's rows, and `doubted` (direction, output).

    A classifier's `temperature` and the `shifts` of quantiles are None if no rows were
    held out to measure them. Unseen rows may show that the derivatives do harm
    (`is_refuted`), or that no model beats a constant (`is_constant`). A fit may mend
    doubted derivatives: `mended`, (k, m), has their factors, and ones elsewhere.
    """

    outlying: Sequence[Entry] = ()
    doubted: Sequence[tuple[int, int]] = ()
    is_jacobian: bool = True
    temperature: float | None = None
    is_dropped: bool = True
    is_refuted: bool = False
    is_constant: bool = False
    shifts: Array | None = None
    mended: Array | None = None

    @property
    def rows(self) -> Array:
        """The rows with an outlying entry."""
        return np.unique([row for row, *_ in self.outlying]).astype(int)

    @property
    def set_aside(self) -> Sequence[Entry]:
        """The outlying entries that the fit does not learn."""
        return self.outlying if self.is_dropped else ()

    def message(self, features: Any, outputs: Any) -> str | None:
        """Return the one warning, given the names of X's and y's columns, or None."""

        def name(direction: int | None, output: int) -> str:
            of = "" if outputs is None else f" of output {outputs[output]!r}"
            if direction is None:
                return f"the value{of}"
            if not self.is_jacobian:
                return f"the derivative{of} along direction {direction}"
            column = direction if features is None else str(features[direction])
            return f"the derivative{of} for column {column!r}"

        parts = []
        if self.outlying:
            cells = [*{f"row {row}, {name(k, j)}": None for row, k, j in self.outlying}]
            done, remedy = "set aside", "or keep them with outliers='keep'"
            if not self.is_dropped:
                done, remedy = "kept", "or set them aside with outliers='drop'"
            parts.append(
                f"The fit {done} what lies far from all the other data: "
                f"{listed(cells)}. Rows count from 0, and outliers_ lists them. "
                f"Correct or repeat these runs, {remedy}."
            )
        if self.doubted:
            channels = listed([name(*channel) for channel in self.doubted])
            factor = 1 if self.mended is None else self.mended[self.doubted[0]]
            done = "gives that little weight"
            done = done if factor == 1 else f"multiplies that by {factor:.3g}"
            parts.append(
                f"The values contradict {channels}, so the fit {done}. Look for a "
                "wrong sign or unit."
            )
        if self.is_refuted:
            parts.append(
                "Held-out values are predicted better without the derivatives, so the "
                "fit leaves them out, and mu_ is 0. Look for a wrong sign or unit."
            )
        has_slopes = any(entry.direction is not None for entry in self.outlying)
        if self.doubted or self.is_refuted or has_slopes:
            parts.append("check_derivatives(X, y, tangents) tests whole columns.")
        if self.is_constant:
            parts.append(
                "No row helps to predict another, so the model is nearly a constant. "
                "If these rows are all that it will meet, give a small alpha, such as "
                "1e-5, which fits them."
            )
        return " ".join(parts) or None


def screened(
    problem: Problem,
    scope: Scope,
    rescale: Rescale | None,
    earlier: Posterior | None = None,
    is_any_size: bool = False,
) -> tuple[Problem, Screening | None, Findings]:
    """Return the problem without wrong entries and repeats, and the findings.

    Of a table that is too large, the far entries are judged among a sample of the rest.
    """
    source, drops = problem.source, scope.outliers == "drop"
    # What a pilot counts as far is stated in scaled units.
    is_small = source.standardize and (is_any_size or is_tabulable(problem))
    if scope.outliers == "keep" and not is_small:
        return problem, None, Findings()
    gross, codes = _gross(problem, is_small)
    count, units = gross.shape[1], rescale if source.standardize else None

    def under(trust: Array, rows: Problem = problem) -> Problem:
        return (
            rows
            if (trust == 1).all()
            else rows.trusting(*split(trust[:, :count]), units)
        )

    def verdict(rows: Problem, masks: Sequence[Array], scope: Scope) -> Screening:
        # Invariances follow the targets, and have no trust of their own.
        width = Observations.of(rows.subset(np.arange(1))).weights.shape[1]
        far, coded = (np.pad(a, [(0, 0), (0, width - count), (0, 0)]) for a in masks)
        channels = np.zeros(far.shape[1:], bool)
        split(channels).derivatives[: count - 1] = ~np.isnan(factors)
        coded &= scope.outliers != "keep"
        return screen(
            lambda t: Observations.of(under(t, rows)),
            far,
            coded,
            channels,
            scope,
            earlier,
        )

    factors, found, marks = np.full((count - 1, gross.shape[2]), np.nan), None, gross
    is_open: Any = gross.any(axis=(1, 2))
    is_open[is_open] = (gross[is_open] > codes[is_open]).any(axis=(1, 2))
    if is_small:
        factors = _contradicted(problem, factors) if scope.doubts else factors
        marks = (found := verdict(problem, (gross, codes), scope)).outlying
    elif is_open.any() and source.standardize:
        most = int(_MAX_SCREENED_CELLS / max(source.row_size, source.n_inputs))
        if 3 * is_open.sum() <= most:
            rows = np.union1d(np.flatnonzero(is_open), some_rows(len(problem), most))
            quick = Scope(scope.outliers, False, False, False)
            some = verdict(problem.subset(rows), (gross[rows], codes[rows]), quick)
            marks[rows] = some.outlying[:, :count]
    outlying = [
        Entry(row, place - 1 if place else None, output)
        for position in np.flatnonzero(marks.any(axis=(1, 2))).tolist()
        for row in _copies(source, problem.index[position]).tolist()
        for place, output in np.argwhere(marks[position]).tolist()
    ]
    if found or (drops and outlying):
        problem = under(found.trust if found else 1.0 * ~marks)
    is_jacobian = bool(source.tangents) and source.tangents[0].directions is None
    outlying.sort(key=lambda entry: entry.row)
    doubted = [(k, j) for k, j in np.argwhere(~np.isnan(factors)).tolist()]
    findings = Findings(outlying, doubted, is_jacobian, None, drops)
    if doubted and is_any_size:
        findings = findings._replace(mended=_mending(factors))
    return _without_failed(problem, findings), found, findings


def _mending(factors: Array) -> Array:
    """Return the factors that can be relied on: a sign, or one for all columns."""
    with np.errstate(divide="ignore", invalid="ignore"):
        is_sign = np.abs(np.log(-factors)) < np.log(_SAME_FACTOR)
    is_common = (
        (factors == factors[:1]).all(axis=0)
        & np.isfinite(factors[0])
        & (factors[0] != 0)
    )
    return np.where(is_sign, -1, np.where(is_common, factors, 1))


def _factors(x: Array, y: Array, partials: Array) -> Array:
    """Return the factor that each column of one output seems to need, or NaN."""
    n, d = len(np.unique(x[~np.isnan(y)], axis=0)), x.shape[1]
    if n >= d + SPARE_ROWS:
        estimates, errors, found, order = column_factors(x, y, partials)
        if (is_swapped := order != np.arange(d)).any():
            return np.where(is_swapped, np.inf, found)
        if np.isfinite(found).any():
            # A column that hardly moves y has no say against the others' factor.
            best = np.where(
                np.isfinite(found), errors / np.abs(found).clip(1e-300), np.inf
            )
            common = found[best.argmin()]
            apart = np.abs(estimates - common) - 2 * errors > (_SAME_FACTOR - 1) * abs(
                common
            )
            is_sure = best.min() < (_SAME_FACTOR - 1) / 2
            if is_sure and not apart.any():
                return np.full(d, common)
            return np.where(best < (_SAME_FACTOR - 1) / 2, found, found + np.inf)
        if np.isinf(found).any() or n > 3 * d + SPARE_ROWS:
            return found
    return factors_of_few_runs(x, y, partials)


def _contradicted(problem: Problem, none: Array) -> Array:
    """Return the factor (k, m) of each column that the values contradict, or NaN."""
    source = problem.source
    # That test knows neither levels nor gaps, which leaves the verdict to the folds.
    if Term.TARGETS not in problem.terms or not source.keeps_axes:
        return none
    rows = np.sort(problem.index)[tested_rows(len(problem))]
    x, (v, partials, weights) = (
        dense(source.X[rows]),
        source.tangents[0]._pairs.take(rows),
    )
    assert partials is not None and source.Y is not None
    if np.isnan(x).any():
        return none
    if v is not None:  # A shared basis is the axes of other coordinates.
        if len(v) > 1 or not v.shape[1] == np.linalg.matrix_rank(v[0]) == x.shape[1]:
            return none
        x = x @ np.linalg.inv(v[0])
    m, is_given = source.Y.shape[1], True if weights is None else weights > 0
    outputs = some_rows(m + 2, _TESTED_OUTPUTS + 2)[1:-1] - 1
    tables = (np.where(is_given, partials[..., j], np.nan) for j in outputs)
    values = source.Y[rows][:, outputs].T.astype(float)
    some = np.transpose(
        [_factors(x.astype(float), *pair) for pair in zip(values, tables, strict=True)]
    )
    if len(outputs) == m:
        return some
    is_wrong = 2 * (~np.isnan(some)).sum(axis=1) >= len(outputs)
    return np.where(is_wrong, medians(some.T), np.nan)[:, None].repeat(m, 1)


def _without_failed(problem: Problem, findings: Findings) -> Problem:
    """Return the rows that have something left to tell. The others may lie far out."""
    source = problem.source
    if not findings.set_aside or source.is_invariant:
        return problem
    assert source.Y is not None
    pairs = source.tangents[0]._pairs if source.tangents else None
    counts = counting(source.Y, None, pairs, findings.set_aside)
    counts = np.asarray(counts[problem.index].any(axis=1))
    return problem if counts.all() else problem.subset(np.flatnonzero(counts))


def _gross(problem: Problem, is_small: bool) -> tuple[Array, Array]:
    """Return the gross entries (n, 1 + k, m), and the failure codes among them."""
    source, rows = problem.source, problem.index
    assert source.Y is not None
    values = source.Y[rows]
    known = np.broadcast_to(problem.has_value[:, None], values.shape)
    known = known if source.trust is None else source.trust[rows] > 0
    slopes = source.tangents[0].targets if source.tangents else None
    # One direction at a time, as the slopes may fill much of the memory.
    sets: Any = [] if slopes is None else slopes.swapaxes(0, 1)
    is_repeated, has_one = known.copy(), np.zeros(values.shape, bool)
    for some in sets:
        is_repeated &= (own := some[rows] == values) | np.isnan(some[rows])
        has_one |= own
    is_repeated &= has_one
    gross = np.zeros((len(rows), 1 + len(sets), values.shape[1]), bool)
    gross[:, 0] = gross_entries(values, known)
    for place, some in enumerate(() if is_small else sets, 1):
        gross[:, place] = gross_entries(some[rows], known, 0.01)
    codes = np.zeros_like(gross)
    codes[:, 0] = failure_codes(
        np.where(known, values, np.nan), gross[:, 0], is_repeated
    )
    if slopes is not None:
        failed = np.flatnonzero(codes.any(axis=(1, 2)))
        codes[failed, 1:] = codes[failed, :1] & (
            slopes[rows[failed]] == values[failed, None]
        )
    gross |= codes
    return gross, codes


def _copies(source: Source, row: int) -> Array:
    """Return the rows that are equal to this one, and so were merged with it."""
    assert source.Y is not None
    tables = [source.Y, *(t.targets for t in source.tangents if t.targets is not None)]
    rows = np.arange(len(source.Y))
    for table in tables:
        same = np.isclose(table[rows], table[row], rtol=0, atol=0, equal_nan=True)
        rows = rows[same.reshape(len(rows), -1).all(axis=1)]
    cells = dense(source.X[rows]), dense(source.X[[row]])
    return rows[np.isclose(*cells, rtol=0, atol=0, equal_nan=True).all(axis=1)]

"""Screen a problem, and say in the user's terms what was found."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..._data._counting import Entry, counting
from ..._data._gross import failure_codes, gross_entries
from ..._data._problem import Problem, Rescale
from ..._data._source import Source, Term
from ..._utils._tables import dense
from ..._utils._warning import listed
from ...engine._layer import Array
from .._functionals import split
from .._observations import Observations, is_tabulable
from .._posterior import Posterior
from ._columns import SPARE_ROWS, column_factors, tested_rows
from ._screen import Scope, Screening, screen


class Findings(NamedTuple):
    """`wild` lists entries in the user's rows, and `doubted` (direction, output).

    A classifier's `temperature` and the `shifts` of quantiles are None if no rows were
    held out to measure them. Unseen rows may show that the derivatives do harm
    (`is_refuted`), or that no model beats a constant (`is_constant`).
    """

    wild: Sequence[Entry] = ()
    doubted: Sequence[tuple[int, int]] = ()
    is_jacobian: bool = True
    temperature: float | None = None
    is_dropped: bool = True
    is_refuted: bool = False
    is_constant: bool = False
    shifts: Array | None = None

    @property
    def rows(self) -> Array:
        """The rows with a wild entry."""
        return np.unique([row for row, *_ in self.wild]).astype(int)

    @property
    def set_aside(self) -> Sequence[Entry]:
        """The wild entries that the fit does not learn."""
        return self.wild if self.is_dropped else ()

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
        if self.wild:
            cells = [*{f"row {row}, {name(k, j)}": None for row, k, j in self.wild}]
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
            parts.append(
                f"The values contradict {channels}, so the fit gives that little "
                "weight. Look for a wrong sign or unit."
            )
        if self.is_refuted:
            parts.append(
                "Held-out values are predicted better without the derivatives, so the "
                "fit leaves them out, and mu_ is 0. Look for a wrong sign or unit."
            )
        has_slopes = any(entry.direction is not None for entry in self.wild)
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
    """Return the problem without wild observations and repeats, and the findings.

    Data that are too large for a small network lose only their gross entries.
    """
    source, drops = problem.source, scope.outliers == "drop"
    # What a network counts as far is stated in scaled units.
    is_small = source.standardize and (is_any_size or is_tabulable(problem))
    if scope.outliers == "keep" and not is_small:
        return problem, None, Findings()
    gross, markers = _gross(problem, is_small)
    gross &= scope.outliers != "keep"
    count = gross.shape[1]

    def under(trust: Array) -> Problem:
        if (trust == 1).all():
            return problem
        units = rescale if source.standardize else None
        return problem.trusting(*split(trust[:, :count]), units)

    found, doubted = None, _contradicted(problem) if is_small and scope.doubts else []
    if is_small:
        # Invariances follow the targets, and have no trust of their own.
        width = Observations.of(problem.subset(np.arange(1))).weights.shape[1]
        gross = np.pad(gross, [(0, 0), (0, width - count), (0, 0)])
        channels = np.zeros(gross.shape[1:], bool)
        for channel in doubted:
            split(channels).derivatives[channel] = True
        masks = gross, markers, channels
        found = screen(lambda t: Observations.of(under(t)), *masks, scope, earlier)
    wild = [
        Entry(row, place - 1 if place else None, output)
        for position, place, output in np.argwhere(
            found.wild if found else gross
        ).tolist()
        for row in _copies(source, problem.index[position]).tolist()
    ]
    if found or (drops and wild):
        problem = under(found.trust if found else 1.0 * ~gross)
    is_jacobian = bool(source.tangents) and source.tangents[0].directions is None
    wild.sort(key=lambda entry: entry.row)
    findings = Findings(wild, doubted, is_jacobian, None, drops)
    return _without_failed(problem, findings), found, findings


def _contradicted(problem: Problem) -> list[tuple[int, int]]:
    """Return the (direction, output) of each column that `check_derivatives` blames."""
    source = problem.source
    # That test knows neither levels nor gaps, which leaves the verdict to the folds.
    if Term.TARGETS not in problem.terms or not source.keeps_axes:
        return []
    rows = np.sort(problem.index)[tested_rows(len(problem))]
    x, (v, partials, weights) = (
        dense(source.X[rows]),
        source.tangents[0]._pairs.take(rows),
    )
    assert partials is not None and source.Y is not None
    if np.isnan(x).any():
        return []
    if v is not None:  # A shared basis is the axes of other coordinates.
        if len(v) > 1 or not v.shape[1] == np.linalg.matrix_rank(v[0]) == x.shape[1]:
            return []
        x = x @ np.linalg.inv(v[0])
    partials = np.where(
        True if weights is None else weights[..., None], partials, np.nan
    )
    found = []
    for j, y in enumerate(source.Y[rows].T.astype(float)):
        if len(np.unique(x[~np.isnan(y)], axis=0)) >= x.shape[1] + SPARE_ROWS:
            *_, factors, order = column_factors(x.astype(float), y, partials[..., j])
            is_blamed = ~np.isnan(factors) | (order != np.arange(len(order)))
            found += [(k, j) for k in np.flatnonzero(is_blamed).tolist()]
    return sorted(found)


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
    """Return the gross entries (n, 1 + k, m), and the values that mark a whole run."""
    source, rows = problem.source, problem.index
    assert source.Y is not None
    values = source.Y[rows]
    known = np.broadcast_to(problem.has_value[:, None], values.shape)
    gross = gross_entries(values, known)[:, None]
    slopes = source.tangents[0].targets if source.tangents else None
    if slopes is None:
        return gross, np.zeros(values.shape, bool)
    # One direction at a time, as the slopes may fill much of the memory.
    sets, markers = slopes.swapaxes(0, 1), np.ones(values.shape, bool)
    for some in sets:
        markers &= some[rows] == values
    if markers.any():
        gross |= failure_codes(values, slopes[rows])[:, None] & known[:, None]
    found = np.zeros((len(rows), 1 + len(sets), values.shape[1]), bool)
    for place, some in enumerate(sets if gross.any() or not is_small else (), 1):
        found[:, place] = gross_entries(some[rows], known, 0.01 + is_small / 3)
    if is_small:  # A value that comes with slopes to match is for the network to judge.
        gross &= (markers | ~found.any(axis=1))[:, None]
        found[:] = False
    found[:, :1], wild = gross, np.flatnonzero(gross.any(axis=(1, 2)))
    found[wild, 1:] |= gross[wild] & (slopes[rows[wild]] == values[wild, None])
    return found, markers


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

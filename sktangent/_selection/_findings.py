"""Screen a problem, and say in the user's terms what was found."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._data._gross import gross_entries
from .._data._observations import Observations, is_tabulable
from .._data._problem import Problem, Rescale
from .._data._source import Source
from .._utils._tables import dense
from .._utils._warning import listed
from ..engine._layer import Array
from ._screen import Scope, Screening, screen


class Findings(NamedTuple):
    """`wild` lists (row, place, output), and `doubted` (place, output).

    Rows are the user's. Place 0 is the value, and the others are the derivatives. A
    classifier's `temperature` is None if no rows were held out to measure it.
    """

    wild: Sequence[tuple[int, int, int]] = ()
    doubted: Sequence[tuple[int, int]] = ()
    is_jacobian: bool = True
    temperature: float | None = None
    is_dropped: bool = True

    @property
    def rows(self) -> Array:
        """The rows with a wild entry."""
        return np.unique([row for row, *_ in self.wild]).astype(int)

    @property
    def set_aside(self) -> Sequence[tuple[int, int, int]]:
        """The wild entries that the fit does not learn."""
        return self.wild if self.is_dropped else ()

    def message(self, features: Any, outputs: Any) -> str | None:
        """Return the one warning, given the names of X's and y's columns, or None."""

        def name(place: int, output: int) -> str:
            of = "" if outputs is None else f" of output {outputs[output]!r}"
            if not place:
                return f"the value{of}"
            if not self.is_jacobian:
                return f"the derivative{of} along direction {place - 1}"
            column = place - 1 if features is None else str(features[place - 1])
            return f"the derivative{of} for column {column!r}"

        parts = []
        if self.wild:
            cells = [f"row {row}, {name(*channel)}" for row, *channel in self.wild]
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
                "weight. Look for a wrong sign or unit, or for jumps in y."
            )
        if self.doubted or any(place for _, place, _ in self.wild):
            parts.append("check_derivatives(X, y, tangents) tests whole columns.")
        return " ".join(parts) or None


def screened(
    problem: Problem,
    scope: Scope,
    rescale: Rescale | None,
    earlier: Callable[[Array, Array], Array] | None = None,
    is_any_size: bool = False,
) -> tuple[Problem, Screening | None, Findings]:
    """Return the problem without wild observations and repeats, and the findings.

    Data that are too large for a small network lose only their gross entries.
    """
    source, drops = problem.source, scope.outliers == "drop"
    # What a network counts as far is stated in scaled units.
    has_look = source.standardize and (is_any_size or is_tabulable(problem))
    if scope.outliers == "keep" and not has_look:
        return problem, None, Findings()
    gross, markers = _gross(problem, has_look)
    gross &= scope.outliers != "keep"
    count = gross.shape[1]

    def under(trust: Array) -> Problem:
        if (trust == 1).all():
            return problem
        return problem.trusting(
            trust[:, :count], rescale if source.standardize else None
        )

    found, doubted = None, []
    if has_look:
        # Invariances follow the targets, and have no trust of their own.
        width = Observations.of(problem.subset(np.arange(1))).weights.shape[1]
        gross = np.pad(gross, [(0, 0), (0, width - count), (0, 0)])
        found = screen(
            lambda trust: Observations.of(under(trust)), gross, markers, scope, earlier
        )
        doubted = [(int(p), int(o)) for p, o in np.argwhere(found.is_doubted[:count])]
    wild = [
        (int(row), int(place), int(output))
        for position, place, output in np.argwhere(found.wild if found else gross)
        for row in _copies(source, problem.index[position])
    ]
    if found or (drops and wild):
        problem = under(found.trust if found else 1.0 * ~gross)
    is_jacobian = bool(source.tangents) and source.tangents[0].directions is None
    return problem, found, Findings(sorted(wild), doubted, is_jacobian, None, drops)


def _gross(problem: Problem, has_look: bool) -> tuple[Array, Array]:
    """Return the gross entries (n, 1 + k, m), and the values that mark a whole run."""
    source, rows = problem.source, problem.index
    assert source.Y is not None
    values = source.Y[rows]
    known = np.broadcast_to(~problem.is_faint[:, None], values.shape)
    gross = gross_entries(values, known)[:, None]
    slopes = source.tangents[0].targets if source.tangents else None
    if slopes is None:
        return gross, np.zeros(values.shape, bool)
    is_copy = np.stack([some[rows] == values for some in slopes.swapaxes(0, 1)], axis=1)
    markers = np.asarray(is_copy.all(axis=1))
    is_steep = np.zeros(is_copy.shape, bool)
    if gross.any() or not has_look:
        for place, some in enumerate(slopes.swapaxes(0, 1)):
            is_steep[:, place] = gross_entries(some[rows], known, 0.01 + has_look / 3)
    if has_look:  # A value that comes with slopes to match is for the network to judge.
        gross &= (markers | ~is_steep.any(axis=1))[:, None]
        is_steep[:] = False
    return np.hstack([gross, is_steep | (gross & is_copy)]), markers


def _copies(source: Source, row: int) -> Array:
    """Return the rows that are equal to this one, and so were merged with it."""
    assert source.Y is not None
    tables = [source.Y, *(t.targets for t in source.tangents if t.targets is not None)]
    rows = np.arange(len(source.Y))
    for table in tables:
        same = np.isclose(table[rows], table[row], rtol=0, atol=0, equal_nan=True)
        rows = rows[same.reshape(len(rows), -1).all(axis=1)]
    return rows[(dense(source.X[rows]) == dense(source.X[[row]])).all(axis=1)]

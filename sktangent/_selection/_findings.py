"""Screen a problem, and say in the user's terms what was found."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._data._observations import Observations
from .._data._problem import Problem
from .._data._source import Source
from .._utils._tables import dense
from ..engine._layer import Array
from ._screen import Screening, screen

_MOST_NAMED = 10


class Findings(NamedTuple):
    """`wild` lists (row, place, output), and `doubted` (place, output).

    Rows are the user's. Place 0 is the value, and the others are the derivatives. A
    classifier's `temperature` is None if no rows were held out to measure it.
    """

    wild: Sequence[tuple[int, int, int]] = ()
    doubted: Sequence[tuple[int, int]] = ()
    is_jacobian: bool = True
    temperature: float | None = None

    @property
    def rows(self) -> Array:
        """The rows with something set aside."""
        return np.unique([row for row, *_ in self.wild]).astype(int)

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
            parts.append(
                "The fit set aside what lies far from all the other data: "
                f"{_listed(cells)}. Rows count from 0, and outliers_ lists them. "
                "Correct or repeat these runs."
            )
        if self.doubted:
            channels = _listed([name(*channel) for channel in self.doubted])
            parts.append(
                f"The values contradict {channels}, so the fit gives that little "
                "weight. Look for a wrong sign or unit, or for jumps in y."
            )
        if self.doubted or any(place for _, place, _ in self.wild):
            parts.append("check_derivatives(X, y, tangents) tests whole columns.")
        return " ".join(parts) or None


def _listed(items: list[str]) -> str:
    more = len(items) - _MOST_NAMED
    return "; ".join(items[:_MOST_NAMED]) + f"; and {more} more" * (more > 0)


def screened(
    problem: Problem,
    rescales: bool,
    earlier: Callable[[Array, Array], Array] | None = None,
) -> tuple[Problem, Screening | None, Findings]:
    """Return the problem without wild observations and repeats, and the findings."""
    source = problem.source
    if not source.standardize:  # What counts as far is stated in scaled units.
        return problem, None, Findings()
    first = Observations.of(problem)
    places = np.append(True, first.is_target)

    def under(trust: Array) -> Problem:
        return (
            problem
            if (trust == 1).all()
            else problem.trusting(trust[:, places], rescales)
        )

    found = screen(first, lambda trust: Observations.of(under(trust)), earlier)
    wild = [
        (int(row), int(place), int(output))
        for position, place, output in np.argwhere(found.wild)
        for row in _copies(source, problem.index[position])
    ]
    doubted = [
        (int(p), int(o)) for p, o in np.argwhere(found.is_doubted & places[:, None])
    ]
    is_jacobian = bool(source.tangents) and source.tangents[0].directions is None
    return under(found.trust), found, Findings(sorted(wild), doubted, is_jacobian)


def _copies(source: Source, row: int) -> Array:
    """Return the rows that are equal to this one, and so were merged with it."""
    assert source.Y is not None
    tables = [source.Y, *(t.targets for t in source.tangents if t.targets is not None)]
    rows = np.arange(len(source.Y))
    for table in tables:
        same = np.isclose(table[rows], table[row], rtol=0, atol=0, equal_nan=True)
        rows = rows[same.reshape(len(rows), -1).all(axis=1)]
    return rows[(dense(source.X[rows]) == dense(source.X[[row]])).all(axis=1)]

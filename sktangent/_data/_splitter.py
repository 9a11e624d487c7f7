"""The one way to hold rows out."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ..engine._layer import Array
from ._problem import Problem
from ._related import related_rows

# With fewer rows than these, nothing is cross-validated: labels, and real values.
MIN_LABELS, _MIN_VALUES = 10, 5
# More rows in a fold would tell little more, and be missed in training.
_N_FOLDS, _FOLD_ROWS = 5, 2000
# Without a row of over this share of all weight, a fit would be of another problem.
_MAX_WEIGHT = 0.25


def with_groups(problem: Problem, may_be_large: bool = False) -> Problem:
    """Return the rows with the user's groups, or else with any that they show.

    Large groups make the held-out errors cautious. That suits error bars, but a network
    would be tuned for clusters that it has not seen, and blur those that it has.
    """
    source, index = problem.source, problem.index
    if source.groups is not None:
        return problem
    # Indicators are left out: stand-ins for new rows would have several levels at once.
    sizes = len(index), source.X.shape[1]
    found = related_rows(lambda r: source.values(index[r])[0], *sizes, may_be_large)
    if found is None:
        return problem
    groups = np.zeros(source.X.shape[0], int)
    groups[index] = found
    return problem.of_source(source.grouped(groups))


class Splitter(NamedTuple):
    """Rows that share a label in `groups` are held out together, and −1 never.

    Each part gets its share of each of the `classes`, and of each range of the
    `levels`. A class that lies in one group stays in training.
    """

    groups: Array
    classes: Array
    levels: Array | None = None

    @classmethod
    def of(cls, problem: Problem) -> Splitter:
        """Split the rows that have a value. Without groups, copies stay together."""
        source, groups = problem.source, problem.groups
        groups = problem.copies() if groups is None else groups
        weights = problem.value_weights
        is_free = (weights > 0) & (weights <= max(_MAX_WEIGHT * weights.sum(), 1))
        groups = np.where(is_free, groups, -1)
        if source.strata is not None:
            return cls(groups, source.strata[problem.index])
        levels = None if source.Y is None else source.Y[problem.index, 0]
        return cls(groups, np.zeros(len(groups), int), levels)

    def _order(self, block: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Return the groups that may be held out, and their classes, in sorted order.

        It is random within a class, or within each `block` of like levels.
        """
        rows = np.flatnonzero(self.groups >= 0)
        classes, groups = self.classes[rows], self.groups[rows]
        present, firsts = np.unique(classes, return_index=True)
        is_other = groups != groups[firsts][np.searchsorted(present, classes)]
        is_needed = ~np.isin(present, classes[is_other])
        rows = rows[~np.isin(groups, groups[firsts][is_needed])]
        rows = rng.permutation(rows[np.unique(self.groups[rows], return_index=True)[1]])
        ranks = np.zeros(len(rows), int)
        if self.levels is not None:
            ranks = self.levels[rows].argsort(kind="stable").argsort() // block
        rows = rows[np.lexsort([ranks, self.classes[rows]])]
        return self.groups[rows], self.classes[rows]

    def folds(
        self, count: int, rng: np.random.Generator, n_used: int | None = None
    ) -> list[Array]:
        """Deal the groups out to so many folds, and return the rows of the first."""
        order, _ = self._order(count, rng)
        dealt = [order[start::count] for start in range(min(count, len(order)))]
        return [np.flatnonzero(np.isin(self.groups, some)) for some in dealt[:n_used]]

    def holdouts(
        self,
        share: float,
        rng: np.random.Generator,
        count: int = 1,
        most_rows: float = math.inf,
    ) -> list[Array]:
        """Return so many parts, each with about this share of each class.

        A class too small for them all is in the last part alone.
        """
        order, classes = self._order(1, rng)
        rows_per_group = np.isin(self.groups, order).sum() / max(len(order), 1)
        parts = [[order[:0]] for _ in range(count)]
        for some in np.split(order, np.flatnonzero(np.diff(classes)) + 1):
            size = max(
                round(min(share * len(some), most_rows / max(rows_per_group, 1))), 1
            )
            n_parts = count if len(some) >= 2 * count else 1
            total = min(n_parts * size, len(some) - 1)
            held = some[1 + np.arange(total) * (len(some) - 1) // max(total, 1)]
            for i in range(n_parts):
                parts[-1 - i].append(held[i::n_parts])
        return [np.flatnonzero(np.isin(self.groups, np.concatenate(p))) for p in parts]


def folds_of(rows: Problem, rng: np.random.Generator) -> list[Array]:
    """Return the folds of a network's cross-validation, or none if rows are too few."""
    is_labelled, splitter = rows.source.strata is not None, Splitter.of(rows)
    if (step := len(rows) // (4 * _N_FOLDS * _FOLD_ROWS)) > 1 and rows.groups is None:
        # Few of so many rows are held out, and to sort them all would take memory.
        splitter.groups[splitter.groups % step > 0] = -1
    labels = splitter.groups[splitter.groups >= 0]
    count = len(np.unique(labels) if rows.groups is None else labels)
    count = min(count, round(rows.n_values)) if is_labelled else count
    if count < (MIN_LABELS if is_labelled else _MIN_VALUES):
        return []
    return splitter.folds(max(_N_FOLDS, math.ceil(count / _FOLD_ROWS)), rng, _N_FOLDS)


def split_off(
    problem: Problem, share: float, rng: np.random.Generator
) -> tuple[Problem, Problem]:
    """Return rows to train on, and about this share of them to stop early by."""
    if (n := len(problem)) < 2:
        raise ValueError("early_stopping needs two distinct rows; X has 1 sample.")
    splitter = Splitter.of(problem := with_groups(problem))
    # Both parts need their share of the heavy rows.
    levels = None if problem.weights is None else -problem.weights
    (held,) = splitter._replace(levels=levels).holdouts(share, rng)
    if not len(held):  # No group can be spared, so single rows must do.
        (held,) = Splitter(np.arange(n), np.zeros(n, int)).holdouts(share, rng)
    return problem.subset(np.delete(np.arange(n), held)), problem.subset(held)

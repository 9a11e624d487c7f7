"""Rows with their targets and their pairs (v, β), in the network's units."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ._layer import Array


def _select(array: Any, rows: Any) -> Any:
    # On short rows, take is several times quicker than indexing with an array.
    if type(rows) is np.ndarray and type(array) is np.ndarray and rows.dtype != bool:
        return array.take(rows, 0) if array.flags.c_contiguous else array[rows]
    return array[rows]


class Pairs(NamedTuple):
    """The pairs (v, β) of a batch.

    `directions` is (n, k, d), (1, k, d) for all rows, or None for the input's axes.
    `targets` is (n, k, m), or None for β = 0. `weights` broadcasts to (n, k, m) and
    includes the rows' weights; None stands for ones.
    """

    directions: Array | None
    targets: Array | None = None
    weights: Array | None = None

    def take(self, rows: Any) -> Pairs:
        """Return the pairs of some rows."""
        v, targets, weights = self
        return Pairs(
            v if v is None or len(v) == 1 else _select(v, rows),
            None if targets is None else _select(targets, rows),
            weights if weights is None or len(weights) == 1 else weights[rows],
        )


class Batch(NamedTuple):
    """Rows with their targets, and one set of pairs for each tangent term.

    `weights` broadcasts to (n, m) and weighs the value loss; None stands for ones.
    """

    x: Any
    y: Array
    weights: Array | None = None
    pairs: Sequence[Pairs] = ()

    def take(self, rows: Any) -> Batch:
        """Return some rows."""
        x, y, weights, pairs = self
        return Batch(
            _select(x, rows),
            _select(y, rows),
            weights if weights is None or len(weights) == 1 else weights[rows],
            [some.take(rows) for some in pairs],
        )

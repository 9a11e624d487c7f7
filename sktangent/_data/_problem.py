"""The rows that training visits: their order, their weights and their batches."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, TypeAlias

import numpy as np

from .._utils._memory import row_chunks
from ..engine._batch import Batch
from ..engine._layer import Array
from ._scaling import Scale, scale_of_known
from ._source import Source, Term

# Data smaller than this are scaled once; larger data are scaled as they are read.
_KEPT_BYTES = 64 << 20
_BLOCK_BYTES = 1 << 19
# To tell repeats apart for cross-validation takes a row for each.
_MAX_EXPANDED_ROWS = 3000

# From the outputs' natural units to those that they are to have.
Rescale: TypeAlias = Callable[[Scale], Scale]


class Balance(NamedTuple):
    """Factors on each output's values (m,) and on each pair's targets (k, m).

    Only Gauss–Newton takes the factors on each parameter's `decay`.
    """

    values: Array | None = None
    pairs: Array | None = None
    decay: Array | None = None

    def weigh(self, batch: Batch) -> Batch:
        """Return the batch with these factors in its weights."""

        def times(weights: Array | None, factors: Array) -> Array:
            factors = factors.astype(batch.y.dtype)[None]
            return factors if weights is None else weights * factors

        if self.values is not None:
            batch = batch._replace(weights=times(batch.weights, self.values))
        if self.pairs is not None:
            first, *rest = batch.pairs
            first = first._replace(weights=times(first.weights, self.pairs))
            batch = batch._replace(pairs=[first, *rest])
        return batch


class Problem:
    """What is to be learned: scaled rows, targets, weights and pairs, read in blocks.

    It is some rows of a source. Their weights have the mean one, or are None if equal.
    Inference states the noise for a row of the `unit_weight`.
    """

    def __init__(self, source: Source, index: Array, weights: Array | None) -> None:
        self.source, self.index = source, index
        self.weights = None
        if weights is not None and np.ptp(weights) > 0:
            self.weights = weights / weights.mean()
        self.balance, self.unit_weight = Balance(), 1.0
        self.are_draws = False
        self._row_bytes = source.row_size * source.dtype.itemsize
        self._kept = None
        if len(index) * self._row_bytes < _KEPT_BYTES:
            self._kept = source.read(index, self.weights)

    @classmethod
    def positive(cls, source: Source, weights: Array | None) -> Problem:
        """Return the rows of positive weight."""
        return cls(source, *_positive(source, weights))

    @classmethod
    def distinct(cls, source: Source, weights: Array | None) -> Problem:
        """Return the rows of positive weight, sorted by content, with repeats merged.

        Training then depends neither on the order of the rows, nor on whether a row
        is repeated or weighted.
        """
        index, weights = _positive(source, weights)
        keys = _project(source, index, source.values, seed=0)
        order = np.argsort(keys, kind="stable")
        repeats = keys[order[1:]] == keys[order[:-1]]
        if not repeats.any():
            return cls(source, index[order], weights[order])
        # Rows that agree in x and y may still differ in their pairs.
        tied = order[np.append(repeats, False) | np.append(False, repeats)]
        seconds = np.zeros_like(keys)
        seconds[tied] = _project(
            source, index[tied], lambda rows: _contents(source.read(rows, None)), seed=1
        )
        order = np.lexsort([seconds, keys])
        fresh = (np.diff(keys[order]) != 0) | (np.diff(seconds[order]) != 0)
        starts = np.flatnonzero(np.append(True, fresh))
        merged = np.add.reduceat(weights[order], starts)
        return cls(source, index[order[starts]], merged)

    def __len__(self) -> int:
        return len(self.index)

    @property
    def terms(self) -> list[Term]:
        """The kind of each of a batch's sets of pairs."""
        return self.source.terms

    @property
    def has_value(self) -> Array:
        """The mask of the rows with a value or a label. Others have only tangents."""
        trust = self.source.trust
        if trust is None:
            return np.ones(len(self), bool)
        return np.asarray(trust[self.index].any(axis=1))

    @property
    def n_values(self) -> float:
        """The effective number of rows with a value, given their weights (Kish)."""
        weights = self.has_value * (1.0 if self.weights is None else self.weights)
        return float(weights.sum() ** 2 / (weights @ weights))

    @property
    def value_weights(self) -> Array:
        """Each row's weight, times the mean trust in its values."""
        weights = np.ones(len(self)) if self.weights is None else self.weights
        trust = self.source.trust
        return weights if trust is None else weights * trust[self.index].mean(axis=1)

    @property
    def groups(self) -> Array | None:
        """A label for each row that its relatives share, if it has any."""
        groups = self.source.groups
        return None if groups is None else groups[self.index]

    def places(self, with_values: bool = False) -> Array:
        """Return a label that the rows at one x share; or those with one y too."""
        source, count = self.source, 1 + with_values
        keys = _project(source, self.index, lambda r: source.values(r)[:count], seed=0)
        order = np.argsort(keys, kind="stable")
        keys.sort()
        low, high = np.quantile(keys, [0.25, 0.75])
        is_new = np.diff(keys) > (high - low) * min(1e-5, 1e-3 / len(self))
        labels = np.zeros(len(self), int)
        labels[order[1:]] = np.cumsum(is_new)
        return labels

    def copies(self) -> Array:
        """Return a label for each row, which those that tell nothing new of it share.

        Real values that differ at one x are new draws of the noise. Labels may not be.
        """
        if self.are_draws:
            return np.arange(len(self))
        return self.places(with_values=self.source.strata is None)

    def expanded(self) -> Problem:
        """Return the rows with their repeats apart again, if those are separate draws.

        They are if one x has several targets, as in a table of categories. Held out
        together, they would leave that x with only the other targets.
        """
        source, weights = self.source, self.weights
        if weights is None or self.terms or source.Y is None:
            return self
        counts = weights / weights.min()
        if not np.allclose(counts, counts.round(), 0, 1e-6):
            return self
        cells, is_repeated = self.places(), counts > 1.5
        n_targets = np.bincount(cells)
        if not is_repeated.any() or (n_targets[cells[is_repeated]] > 1).mean() < 0.1:
            return self
        counts = np.ceil(counts.round() * min(_MAX_EXPANDED_ROWS / counts.sum(), 1))
        rows = np.repeat(np.arange(len(self)), counts.astype(int))
        found = Problem(source, self.index[rows], (weights / counts)[rows])
        found.are_draws = True
        return found

    def _weights(self, positions: Array) -> Array | None:
        return None if self.weights is None else self.weights[positions]

    def subset(self, positions: Array) -> Problem:
        """Return some of these rows."""
        weights = self._weights(positions)
        part = Problem(self.source, self.index[positions], weights)
        if weights is not None:
            part.unit_weight = self.unit_weight / weights.mean()
        return part.balanced(self.balance)

    def trusting(
        self, trust: Array, pairs: Array | None = None, rescale: Rescale | None = None
    ) -> Problem:
        """Return these rows under more factors on values (n, m) and targets (n, k, m).

        With `rescale`, the outputs take their units from the values that are left.
        """
        source, outputs = self.source, self.source.outputs

        def in_all_rows(factors: Array) -> Array:
            table = np.ones((source.X.shape[0], *factors.shape[1:]))
            table[self.index] = factors
            return table

        values = in_all_rows(trust) * (1 if source.trust is None else source.trust)
        pairs = None if pairs is None or not pairs.size else in_all_rows(pairs)
        if rescale and source.Y is not None and not trust.all():
            weights = values[self.index]
            weights *= 1 if self.weights is None else self.weights[:, None]
            outputs = rescale(scale_of_known(source.Y[self.index], weights))
        source = source.trusting(values, pairs, outputs)
        return Problem(source, self.index, self.weights).in_unit(self.unit_weight)

    def without(self, *kinds: Term) -> Problem:
        """Return these rows without some kinds of pairs."""
        found = Problem(self.source.without(kinds), self.index, self.weights)
        return found.in_unit(self.unit_weight)

    def in_unit(self, weight: float) -> Problem:
        """Return the same rows with another `unit_weight`."""
        twin = copy.copy(self)
        twin.unit_weight = weight
        return twin

    def balanced(self, balance: Balance) -> Problem:
        """Return the same rows under another balance."""
        twin = copy.copy(self)
        twin.balance = balance
        return twin

    def of_source(self, source: Source) -> Problem:
        """Return these rows of a source that differs in what is live or encoded."""
        if source.encoding is not self.source.encoding:
            found = Problem(source, self.index, self.weights)
            return found.in_unit(self.unit_weight).balanced(self.balance)
        twin = copy.copy(self)
        twin.source = source
        return twin

    def _read(self, positions: Array) -> Batch:
        if self._kept is None:
            return self.source.read(self.index[positions], self._weights(positions))
        return self._kept.take(positions)

    def stored_chunks(self, least_rows: int = 1) -> Iterator[Batch]:
        """Yield all rows with their stored pairs alone, and with no balance."""
        positions = np.arange(len(self))
        for rows in row_chunks(len(self), 8 * self.source.row_size, least_rows):
            yield self._read(positions[rows])

    @property
    def fixed(self) -> Batch | None:
        """All rows as one batch, if they are kept and the same at each visit."""
        if self._kept is None or self.source.is_live:
            return None
        return self.balance.weigh(self._kept)

    def order(self, size: int, rng: np.random.Generator) -> Array:
        """Return the order in which an epoch in batches of this size takes the rows."""
        return rng.permutation(len(self)) if size < len(self) else np.arange(len(self))

    def batches(
        self, size: int, rng: np.random.Generator, shuffle: bool = True
    ) -> Iterator[Batch]:
        """Yield one epoch. Rows are read in blocks of many small batches.

        Without a `shuffle` the rows are measured, not learned, and take no steps.
        """
        n, source = len(self), self.source
        if not shuffle:
            source = source.stepping([], 0, source.fields)
        order = self.order(size, rng) if shuffle else np.arange(n)
        block_size = size * max(1, int(_BLOCK_BYTES / (size * self._row_bytes)))
        is_live = source.is_live
        for begin in range(0, n, block_size):
            positions = order[begin : begin + block_size]
            block = self.balance.weigh(self._read(positions))
            for start in range(0, len(positions), size):
                span = slice(start, start + size)
                batch = block.take(span)
                if is_live:
                    some = positions[span]
                    rows, weights = self.index[some], self._weights(some)
                    batch = source.live(batch, rows, weights, rng)
                yield batch

    def chunks(self, size: int, seed: int) -> Callable[[], Iterable[Batch]]:
        """Return a function that gives all rows in chunks, the same at each call."""
        size = math.ceil(len(self) / math.ceil(len(self) / size))

        def read() -> Iterator[Batch]:
            return self.batches(size, np.random.default_rng(seed), shuffle=False)

        if self._kept is None or (self.source.is_live and size < len(self)):
            return read
        kept = list(read())
        return lambda: kept


def _positive(source: Source, weights: Array | None) -> tuple[Array, Array]:
    weights = np.ones(source.X.shape[0]) if weights is None else weights
    index = np.flatnonzero(weights)
    return index, weights[index]


def _contents(batch: Batch) -> list[Array]:
    n = len(batch.y)
    arrays = [batch.x, batch.y] + ([] if batch.weights is None else [batch.weights])
    for v, targets, weights in batch.pairs:
        arrays += [a for a in (v, targets) if a is not None and len(a) == n]
        # A chunk may have no weights where another has ones.
        if targets is not None:
            weights = np.broadcast_to(1 if weights is None else weights, targets.shape)
        arrays += [] if weights is None else [weights]
    return arrays


def _project(
    source: Source, index: Array, read: Callable[[Array], Iterable[Array]], seed: int
) -> Array:
    """Return a fixed random combination of each row's numbers."""
    keys = np.zeros(len(index))
    for rows in row_chunks(len(index), source.row_size):
        for place, array in enumerate(read(index[rows])):
            width = math.prod(array.shape[1:])
            mixture = np.random.default_rng([seed, place]).standard_normal(width)
            if isinstance(array, np.ndarray):
                # BLAS could round equal rows differently, by their position.
                keys[rows] += (array.reshape(len(array), -1) * mixture).sum(axis=1)
            else:
                keys[rows] += array.dot(mixture)
    return keys

"""Read raw rows, values and pairs as batches in the network's units."""

from __future__ import annotations

import copy
import enum
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from .._invariance import Field, Invariance, MovingField, field_at, fields_of
from .._tangents import Tangents
from .._utils._memory import row_chunks
from .._utils._tables import dense
from ..engine._batch import Batch, Pairs
from ..engine._encoding import Encoding
from ..engine._layer import Array
from ._scaling import JITTER, Scale, Scaling, on_grid, scaled_sparse

# A sparse matrix with fewer cells than this is quicker read as dense rows.
_SPARSE_CELLS = 1 << 21
# Encoded rows are kept, as each fold would encode them again.
_MAX_CACHED_CELLS = 8e6
# The contraction is exact if the input or the code has at most this many dimensions.
_EXACT_CONTRACTION = 16
# What has no weight is brought this near, so that its square stays finite.
_FAR = 1e6


def is_large_and_sparse(X: Any) -> bool:
    """Tell whether a matrix is not to be read as dense rows."""
    return sparse.issparse(X) and math.prod(X.shape) > _SPARSE_CELLS


class Term(enum.Enum):
    """What a set of pairs asks for."""

    TARGETS = enum.auto()
    INVARIANCE = enum.auto()
    CONTRACTION = enum.auto()


class Source:
    """The user's data, untouched, and the chain rule that scales any rows of it.

    The tangent terms come in one order: the stored `tangents`, the invariance
    `field`, and the contraction of a code of `code_size` units. `Y` is None when the
    rows are their own targets. `strata` holds the classes that a split must keep.
    `trust` (n, m) and `pair_trust` (n, k, m), if set, multiply the weights of the
    values and of the stored targets. The `movers` are the fields that take finite
    steps, of `step_scale` times their usual size. At each visit the scaled inputs, but
    not the targets, get normal noise of the deviation `noise`. Rows with one label in
    `groups` are held out together. `means` has all rows' own entries for some outputs
    of the encoding, by the first of those.
    """

    def __init__(
        self,
        X: Any,
        Y: Array | None,
        scaling: Scaling,
        dtype: Any = float,
        tangents: Sequence[Tangents] = (),
        field: Invariance = None,
        code_size: int = 0,
        strata: Array | None = None,
        noise: float = 0.0,
    ) -> None:
        self.X, self.Y, self.scaling, self.dtype = X, Y, scaling, np.dtype(dtype)
        self.inputs, self.outputs, _, self.standardize, self.encoding = scaling
        self.tangents, self.code_size, self.strata = tangents, code_size, strata
        self.fields, self.noise = fields_of(field), noise
        self.movers: list[MovingField] = []
        self.step_scale = 0.0
        self.trust: Array | None = None
        self.pair_trust: Array | None = None
        self.groups: Array | None = None
        self.means: dict[int, Array] = {}
        self._table: Array | None = None
        per_row = [t.directions is None or len(t.directions) > 1 for t in tangents]
        # Whatever else is dense in every row leaves nothing to gain.
        self.is_sparse = is_large_and_sparse(X) and not (
            Y is None or self.fields or any(per_row) or self.encoding
        )

    @property
    def n_inputs(self) -> int:
        """The width of the rows that a network gets."""
        return self.encoding.width if self.encoding else self.X.shape[1]

    @property
    def is_idle(self) -> Array:
        """The mask of the network's inputs that never vary."""
        return np.pad(self.scaling.constant, (0, self.n_inputs - self.X.shape[1]))

    @property
    def keeps_axes(self) -> bool:
        """Whether a Jacobian's targets stay those of the network's own axes."""
        return self.n_inputs == self.X.shape[1]

    @property
    def row_size(self) -> float:
        """How many numbers a row has, with its stored pairs."""
        n, d, m = self.X.shape[0], self.n_inputs, len(self.outputs.scale)
        size = m + (2 * self.X.nnz / n if self.is_sparse else d)
        for t in self.tangents:
            size += 0 if t.targets is None else t.shape[1] * m
            if self.encoding and not (t.directions is None and self.keeps_axes):
                size += t.shape[1] * d
            elif t.directions is not None:
                size += t.directions.size / n
        return size

    @property
    def terms(self) -> list[Term]:
        """The kind of each of a batch's sets of pairs."""
        terms = [
            Term.INVARIANCE if some.targets is None else Term.TARGETS
            for some in self.tangents
        ]
        terms += [Term.INVARIANCE] * bool(self.fields)
        return terms + [Term.CONTRACTION] * (self.code_size > 0)

    @property
    def n_tangents(self) -> int:
        """About how many tangents the sweep carries beside each row."""
        m = len(self.outputs.scale)
        of_fields = bool(self.fields) * (1 if self.movers else min(4, m))
        stored = sum(min(some.shape[1], m) for some in self.tangents)
        return stored + of_fields + (self.code_size > 0)

    @property
    def is_live(self) -> bool:
        """Whether some part of a batch is made anew at each visit."""
        return bool(self.fields or self.movers or self.code_size or self.noise)

    @property
    def is_invariant(self) -> bool:
        """Whether there is an invariance, by tangents or by steps."""
        return Term.INVARIANCE in self.terms or bool(self.movers)

    def stepping(
        self, movers: list[MovingField], scale: float, fields: list[Field]
    ) -> Source:
        """Return the same data, moved by some fields and with the tangents of some."""
        twin = copy.copy(self)
        twin.movers, twin.step_scale, twin.fields = movers, scale, fields
        return twin

    def without(self, kinds: Sequence[Term]) -> Source:
        """Return the same data without their targets, their invariances, or both."""
        twin = self.stepping([], 0, []) if Term.INVARIANCE in kinds else copy.copy(self)
        pairs = zip(self.tangents, self.terms, strict=False)
        twin.tangents = [some for some, kind in pairs if kind not in kinds]
        return twin

    def with_stored_fields(self) -> Source:
        """Return the same data, with the fields asked once for all rows."""
        twin, raw = self.stepping([], 0, []), self._for_fields(slice(None))
        twin.tangents = [*self.tangents, Tangents(self.X, field_at(self.fields, raw))]
        return twin

    def trusting(self, trust: Array, pairs: Array | None, outputs: Scale) -> Source:
        """Return the same data under a trust, with the outputs in other units."""
        twin = copy.copy(self)
        twin.trust, twin.pair_trust, twin.outputs = trust, pairs, outputs
        twin.scaling = self.scaling._replace(outputs=outputs)
        return twin

    def grouped(self, groups: Array | None) -> Source:
        """Return the same data, with a label for each row's group."""
        twin = copy.copy(self)
        twin.groups = groups
        return twin

    def encoded(self, encoding: Encoding | None, means: dict[int, Array]) -> Source:
        """Return the same data under another encoding."""
        twin = copy.copy(self)
        twin.encoding, twin.means = encoding, means
        twin.scaling, twin._table = self.scaling._replace(encoding=encoding), None
        if encoding and (n := self.X.shape[0]) * encoding.width <= _MAX_CACHED_CELLS:
            twin._table = twin.of_type(float)._inputs(np.arange(n))
        return twin

    def of_type(self, dtype: Any) -> Source:
        """Return the same data, read in another type."""
        twin = copy.copy(self)
        twin.dtype = np.dtype(dtype)
        return twin

    def _finish(self, values: Array) -> Array:
        if self.standardize and values.dtype == self.dtype == np.float64:
            on_grid(values)
        return np.ascontiguousarray(values, self.dtype)

    def _encoded(self, raw: Any, rows: Array) -> Array:
        """Return the network's inputs, for these cells of some rows."""
        x = self.inputs.apply(raw) if self.standardize else dense(raw)
        if self.standardize and (constant := self.scaling.constant).any():
            # Adam would make a full step of a gradient that comes of round-off.
            x[constant & (np.abs(x) <= 2 * JITTER)] = 0
        if self.encoding:
            x = self.encoding.value((), x)
            for first, table in self.means.items():
                x[:, first : first + table.shape[1]] = table[rows]
        return self._finish(x)

    def targets(self, rows: Array) -> Array:
        """Return the scaled targets of some rows."""
        y = self.X[rows] if self.Y is None else self.Y[rows]
        if self.trust is not None:
            y = np.where(self.trust[rows], y, _clipped(y, self.outputs))
        return self._finish(self.outputs.apply(y) if self.standardize else dense(y))

    def _inputs(self, rows: Array) -> Array:
        if self._table is not None:
            return self._table[rows].astype(self.dtype, copy=False)
        if not self.encoding:
            return self._encoded(self.X[rows], rows)
        x = np.empty((len(rows), self.n_inputs), self.dtype)
        for some in row_chunks(len(rows), self.encoding.row_size):
            x[some] = self._encoded(self.X[rows[some]], rows[some])
        return x

    def values(self, rows: Array) -> tuple[Any, Array]:
        """Return the network's inputs and the scaled targets of some rows."""
        if self.is_sparse:
            return scaled_sparse(self.X[rows], self.inputs, self.dtype), self.targets(
                rows
            )
        return self._inputs(rows), self.targets(rows)

    def read(self, rows: Array, weights: Array | None) -> Batch:
        """Return some rows with their stored pairs."""
        pairs = [self._pairs(tangents, rows, weights) for tangents in self.tangents]
        factors = self._column(weights)
        if self.trust is not None:
            trust = self.trust[rows].astype(self.dtype)
            factors = trust if factors is None else trust * factors
        return Batch(*self.values(rows), factors, pairs)

    def _column(self, weights: Array | None) -> Array | None:
        return None if weights is None else weights.astype(self.dtype)[:, None]

    def _slopes(self, rows: Array) -> tuple[Array, Array]:
        """Return the encoding's slopes by raw units, and the cells that have none."""
        assert self.encoding is not None
        x, encoding = self.inputs.apply(self.X[rows]), self.encoding
        slopes = encoding.derivatives(x, 1) / self.inputs.scale[encoding.sources]
        return slopes, encoding.is_missing(x) | encoding.is_category

    def _pushed(self, v: Array | None, rows: Array) -> Array:
        """Return directions, or the axes, through the encoding.

        One that moves a category or a missing cell says nothing, and becomes zero.
        """
        assert self.encoding is not None
        slopes, is_fixed = self._slopes(rows)
        v = np.eye(self.X.shape[1])[None] if v is None else v
        counts = ~((v != 0) & is_fixed[:, None]).any(axis=2, keepdims=True)
        return v[..., self.encoding.sources] * slopes[:, None] * counts

    def _directions(self, v: Array, rows: Array, is_own: bool = False) -> Array:
        """Scale directions that have no targets; in place, if they are a copy."""
        if self.encoding:
            return self._finish(self._pushed(v, rows))
        if not self.standardize:
            return v.astype(self.dtype, copy=False)
        scale = self.inputs.scale.astype(np.result_type(v, self.dtype))
        out = v if is_own and v.dtype == scale.dtype else None
        return self._finish(np.divide(v, scale, out))

    def _pairs(self, tangents: Tangents, rows: Array, weights: Array | None) -> Pairs:
        v, beta, given = tangents._pairs.take(rows)
        factors = [] if weights is None else [weights[:, None, None]]
        factors += [] if given is None else [given[:, :, None]]
        if beta is None:
            assert v is not None
            v = self._directions(
                v, rows, v.flags.owndata and v is not tangents.directions
            )
        else:
            beta = beta[:, :, -len(self.outputs.scale) :]  # Two classes have one logit.
            if self.encoding:
                v, beta = self._encoded_pairs(v, beta, rows)
            elif self.standardize:
                v, beta = self._unit_pairs(v, beta)
            if self.pair_trust is not None:
                factors.append(self.pair_trust[rows])
                beta = np.where(factors[-1], beta, beta.clip(-_FAR, _FAR))
            if (unknown := np.isnan(beta)).any():
                beta = np.where(unknown, 0, beta)
                factors.append(~unknown)
            v, beta = None if v is None else self._finish(v), self._finish(beta)
        if not factors:
            return Pairs(v, beta)
        product = factors[0].astype(self.dtype)
        for factor in factors[1:]:
            product = np.multiply(product, factor, dtype=self.dtype)
        return Pairs(v, beta, product)

    def _unit_pairs(self, v: Array | None, beta: Array) -> tuple[Array | None, Array]:
        """Scale pairs with targets, and bring each direction to unit length."""
        if v is None:
            return None, beta * (self.inputs.scale[:, None] / self.outputs.scale)
        v = v / self.inputs.scale
        length = np.linalg.norm(v, axis=2, keepdims=True)
        length[length == 0] = 1
        return v / length, beta / (length * self.outputs.scale)

    def _encoded_pairs(
        self, v: Array | None, beta: Array, rows: Array
    ) -> tuple[Array | None, Array]:
        """Return the same through the encoding, with NaN where nothing is said."""
        if v is None and self.keeps_axes:
            length = self._slopes(rows)[0][:, :, None]
        else:
            v = self._pushed(v, rows)
            length = np.linalg.norm(v, axis=2, keepdims=True)
            length = length if self.standardize else np.sign(length)
            v /= np.where(length, length, 1)
        return v, beta / (np.where(length, length, np.nan) * self.outputs.scale)

    def _for_fields(self, rows: Any) -> Array:
        """Return a copy of some rows, with the usual cells in any gaps."""
        raw = dense(self.X[rows]).astype(self.dtype)
        if self.encoding:
            fills = self.encoding.fills * self.inputs.scale + self.inputs.offset
            np.copyto(raw, fills, where=np.isnan(raw))
        return raw

    def live(
        self, batch: Batch, rows: Array, weights: Array | None, rng: np.random.Generator
    ) -> Batch:
        """Return a batch of these rows, with what is made anew at each visit."""
        directions: list[Array | None] = []
        if self.fields or self.movers:
            raw = self._for_fields(rows)
        if self.movers:
            batch = self._moved(batch, raw, rows, rng)
        if self.fields:
            v = field_at(self.fields, raw)
            if self.movers and v.shape[1] > 1:
                # A run of steps is long, so one random mixture a visit is enough.
                signs = np.array([-1, 1], v.dtype)
                v = rng.choice(signs, (len(raw), 1, v.shape[1])) @ v
            directions.append(self._directions(v, rows))
        if self.code_size:
            # For random signs v, ‖J·v‖² is an unbiased estimate of ‖J‖²_F.
            d = self.X.shape[1]
            if min(d, self.code_size) <= _EXACT_CONTRACTION:
                directions.append(None)
            else:
                bits = rng.integers(0, 2, (len(rows), 1, d), np.int8)
                directions.append((2 * bits - 1).astype(self.dtype))
        if self.noise:
            noise = self.noise * rng.standard_normal(batch.x.shape, self.dtype)
            batch = batch._replace(x=batch.x + noise)
        column = self._column(weights)
        pair_weights = None if column is None else column[:, :, None]
        pairs = [Pairs(v, None, pair_weights) for v in directions]
        return batch._replace(pairs=[*batch.pairs, *pairs])

    def _moved(
        self, batch: Batch, raw: Array, rows: Array, rng: np.random.Generator
    ) -> Batch:
        """Move the `raw` rows of a batch in place, and return the batch of those."""
        # Stored pairs hold only where they were given, so half of the rows stay.
        moves = rng.random(len(raw)) < (0.5 if batch.pairs else 1)
        for field in self.movers if moves.any() else []:
            raw[moves] = field._moved(raw[moves], self.step_scale, rng)
        stays = (2 * ~moves).astype(self.dtype)[:, None, None]
        pairs = [
            some._replace(weights=stays * (1 if some.weights is None else some.weights))
            for some in batch.pairs
        ]
        if self.encoding:  # No step changes a level or fills a gap.
            own = dense(self.X[rows])
            raw = np.where(np.isnan(own) | self.encoding.is_category, own, raw)
        return batch._replace(x=self._encoded(raw, rows), pairs=pairs)


def _clipped(values: Array, scale: Scale) -> Array:
    centre, reach = scale.offset, _FAR * scale.scale
    filled = np.where(np.isnan(values), centre, values)
    return filled.clip(centre - reach, centre + reach)

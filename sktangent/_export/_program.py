"""The intermediate form: straight-line arithmetic on the vectors of one row."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from ..engine._layer import Array

_SERIALS = itertools.count()


class Vector(NDArrayOperatorsMixin):
    """The `width` numbers that an operation gives. A width of one broadcasts.

    It records NumPy's functions, so the engine's own formulas write the export. The
    operations are `add`, `subtract`, `multiply`, `divide`, `maximum`, `minimum`,
    `greater`, `absolute`, `exp`, `expm1`, `log1p`, `sin`, `sqrt`, `tanh`, and:

    - "input": the row.
    - "constant": `data`.
    - "product": the operand times the matrix `data`.
    - "largest": the operand's largest entry.
    - "known": the operand, with zero for NaN.
    - "seed": each unit vector in turn. What depends on it `is_seeded`.
    """

    __eq__, __hash__ = object.__eq__, object.__hash__

    def __init__(
        self, operation: str, width: int, *operands: Vector, data: Any = None
    ) -> None:
        self.operation, self.width, self.operands = operation, width, operands
        self.data: Array = data
        self.is_seeded: bool = operation == "seed" or any(v.is_seeded for v in operands)
        self.serial = next(_SERIALS)
        self._results: dict[str, Vector] = {}

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any) -> Any:
        name, last = ufunc.__name__, operands[-1]
        if name == "matmul":
            return Vector("product", last.shape[1], self, data=_finite(last))
        if name == "negative":
            return self * -1
        if len(operands) > 1:
            vectors = [v if isinstance(v, Vector) else _constant(v) for v in operands]
            return Vector(name, max(v.width for v in vectors), *vectors)
        if name not in self._results:  # A function and its slope often share one.
            is_own = name == "expit"
            found = _expit(self) if is_own else Vector(name, self.width, self)
            self._results[name] = found
        return self._results[name]

    def sum(self) -> Any:
        """Return the sum of the entries."""
        return self @ np.ones((self.width, 1))


def without_nan(x: Vector) -> Any:
    """Return the entries, with zero for NaN."""
    return Vector("known", x.width, x)


class Jet(NamedTuple):
    """A map's value at a row, with its derivative there and that one's adjoint."""

    value: Vector
    derivative: Callable[[Any], Any]
    adjoint: Callable[[Any], Any]


def _expit(z: Any) -> Any:
    small = np.exp(-np.abs(z))  # No exponential can overflow.
    return np.maximum(small, z > 0) / (1 + small)


def _constant(numbers: Any) -> Vector:
    return Vector("constant", np.size(numbers), data=_finite(numbers).reshape(1, -1))


def _finite(numbers: Any) -> Array:
    array = np.asarray(numbers, float)
    if not np.isfinite(array).all():
        raise ValueError(
            "model cannot be exported: a parameter or a scale is NaN or infinite. Fit "
            "it again."
        )
    return array


class ExportedModel(NamedTuple):
    """A model's prediction `y` at the row `x`, with the names of their entries.

    At seed k, `slopes` is the Jacobian's row k if `is_reverse`, or else its column k.
    `is_flat` tells that the prediction has no axis of outputs. `categories` has, for a
    categorical feature, the number that stands for each level. `ranges` has each
    numeric feature's least and greatest training cell, if those are known.
    """

    x: Vector
    y: Vector
    slopes: Vector
    is_reverse: bool
    is_flat: bool
    features: list[str]
    classes: list[str]
    outputs: list[str]
    categories: Mapping[int, dict[str, float]] = MappingProxyType({})
    ranges: Sequence[list[float] | None] = ()


def needed(*results: Vector) -> list[Vector]:
    """Return all that the results take, in the order in which it was written."""
    found, waiting = set(results), list(results)
    while waiting:
        new = set(waiting.pop().operands) - found
        found |= new
        waiting += new
    return sorted(found, key=lambda vector: vector.serial)


class Tables:
    """The data of some vectors, with each matrix held once, transposed or not."""

    def __init__(self, vectors: Iterable[Vector]) -> None:
        self.arrays: dict[str, Array] = {}
        # For each vector, its table's name and whether it reads the transpose.
        self.of: dict[Vector, tuple[str, bool]] = {}
        known: dict[Any, tuple[str, bool]] = {}
        for vector in vectors:
            if (data := vector.data) is None:
                continue
            key = vector.operation, data.shape, data.tobytes()
            if key not in known:
                name = f"c{len(self.arrays)}"
                self.arrays[name] = data
                known[vector.operation, data.T.shape, data.T.tobytes()] = name, True
                known[key] = name, False
            self.of[vector] = known[key]

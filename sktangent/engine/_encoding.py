"""A fixed encoding of single features: sums of smooth steps, and tables of levels."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from ._activations import Activation, Logistic, Ramp, SiLU, Softplus, Tanh
from ._layer import Array, Layer, Parameters, Shape

# A step from −1 to 1 is Σ weight·σ(z + shift), less its value at zero. Being made of
# the network's own activation, it can be written as a hidden layer.
_RECTIFIED = ((1.0, 1.0), (-1.0, -1.0))
STEP_TERMS: dict[str, tuple[Activation, tuple[tuple[float, float], ...]]] = {
    "silu": (SiLU(), _RECTIFIED),
    "relu": (Ramp(), _RECTIFIED),
    "softplus": (Softplus(), _RECTIFIED),
    "tanh": (Tanh(), ((1.0, 0.0),)),
    "logistic": (Logistic(), ((2.0, 0.0),)),
}
# A step is flat from here on, to the last digit, and its terms would only cancel.
FLAT = 45.0
# So small a signal passes a sigmoid unbent.
_SMALL = 1e-5


def step(activation: str, z: Any, order: int = 0) -> Any:
    """Return the step of an activation, or its derivative of some order."""
    layer, terms = STEP_TERMS[activation]
    f = (layer.function, layer.first_derivative, layer.second_derivative)[order]
    z = np.minimum(np.maximum(z, -FLAT), FLAT)
    level = sum(w * f(np.array([t])) for w, t in terms) * (order == 0)
    return sum(f(z + t) * w for w, t in terms) - level


class Steps(NamedTuple):
    """Step i adds heights[i]·step((x − centres[i]) / widths[i]) to outputs[i]."""

    outputs: Array = np.empty(0, int)
    centres: Array = np.empty(0)
    widths: Array = np.empty(0)
    heights: Array = np.empty(0)


class Table(NamedTuple):
    """The outputs from `first` on, with a row for each code and a last one for NaN.

    A later code counts as NaN. A numeric feature has the one code 0. `indicated` lists
    the codes that it tells from all others, with −1 for NaN.
    """

    first: int
    rows: Array
    indicated: Array

    @property
    def span(self) -> slice:
        """Its outputs."""
        return slice(self.first, self.first + self.rows.shape[1])


@dataclass(frozen=True, eq=False)
class Encoding(Layer):
    """Output k is a function of feature sources[k] alone, and there is none to train.

    It is slopes[k]·x + shifts[k] plus its `steps`, or else it comes from one of the
    `tables`. The first d outputs belong to the d features in turn. A feature that
    `is_category` holds codes. A cell that is NaN or outside the `limits`, (2, d), is
    missing, and is read as the feature's entry of `fills`.
    """

    activation: str
    is_category: Array = field(repr=False)
    fills: Array = field(repr=False)
    limits: Array = field(repr=False)
    sources: Array = field(repr=False)
    slopes: Array = field(repr=False)
    shifts: Array = field(repr=False)
    steps: Steps = field(default=Steps(), repr=False)
    tables: tuple[Table, ...] = field(default=(), repr=False)
    _broadcasts = True

    @classmethod
    def plain(cls, activation: str, is_category: Array) -> Encoding:
        """Return the one that passes the numeric features on."""
        d, slopes = len(is_category), 1.0 * ~is_category
        gaps = np.zeros(d), np.outer([-np.inf, np.inf], np.ones(d))
        return cls(activation, is_category, *gaps, np.arange(d), slopes, 0 * slopes)

    @property
    def width(self) -> int:
        """The number of outputs."""
        return len(self.sources)

    @property
    def row_size(self) -> int:
        """About how many numbers one row takes on its way."""
        return 4 * (self.width + len(self.steps.outputs))

    @property
    def is_smooth(self) -> bool:  # type: ignore[override]
        """Whether no step has a kink."""
        return not len(self.steps.outputs) or STEP_TERMS[self.activation][0].is_smooth

    @property
    def is_curved(self) -> Array:
        """The mask of the features that have steps."""
        return np.isin(np.arange(len(self.fills)), self.sources[self.steps.outputs])

    @property
    def is_tabled(self) -> Array:
        """The mask of the outputs that come from tables."""
        found = np.zeros(self.width, bool)
        for table in self.tables:
            found[table.span] = True
        return found

    def widened(self, sources: Array) -> Encoding:
        """Return it with more outputs for some features, which are zero as yet."""
        more = 0, len(sources)
        return replace(
            self,
            sources=np.append(self.sources, sources).astype(int),
            slopes=np.pad(self.slopes, more),
            shifts=np.pad(self.shifts, more),
        )

    def with_line(self, feature: int, slope: float, shift: float) -> Encoding:
        """Return it with one more output, which is linear in a feature."""
        wider = self.widened(np.array([feature]))
        wider.slopes[-1], wider.shifts[-1] = slope, shift
        return wider

    def tables_of(self, feature: int) -> list[Table]:
        """Return a feature's tables."""
        return [one for one in self.tables if self.sources[one.first] == feature]

    def with_table(self, feature: int, rows: Array, indicated: Array) -> Encoding:
        """Return it with the outputs of one more table."""
        wider = self.widened(np.full(rows.shape[1], feature))
        return replace(wider, tables=(*self.tables, Table(self.width, rows, indicated)))

    def with_steps(self, steps: Steps) -> Encoding:
        """Return it with more steps."""
        joined = map(np.concatenate, zip(self.steps, steps, strict=True))
        return replace(self, steps=Steps(*joined))

    @cached_property
    def _sums(self) -> Any:
        outputs, *_, heights = self.steps
        places = outputs, np.arange(len(outputs))
        return sparse.csr_array((heights, places), (self.width, len(outputs)))

    def __getstate__(self) -> dict[str, Any]:
        return {name: one for name, one in vars(self).items() if name != "_sums"}

    def is_missing(self, x: Array) -> Array:
        """Return the mask of the missing cells."""
        return ~((self.limits[0] <= x) & (x <= self.limits[1]))

    def derivatives(self, x: Array, order: int) -> Array:
        """Return each output's derivative of some order, along its own feature."""
        is_missing = self.is_missing(x)
        known = np.where(is_missing, self.fills, x).astype(float, copy=False)
        if order:
            found = np.tile(self.slopes * (order == 1), (len(x), 1))
        else:
            found = known[:, self.sources] * self.slopes + self.shifts
        outputs, centres, widths, _ = self.steps
        if len(outputs):
            z = (known.T[self.sources[outputs]] - centres[:, None]) / widths[:, None]
            units = step(self.activation, z, order) / widths[:, None] ** order
            found += (self._sums @ units).T
        if order:
            return (found * ~is_missing[:, self.sources]).astype(x.dtype, copy=False)
        for table in self.tables:
            j, last = self.sources[table.first], len(table.rows) - 1
            codes = known[:, j].round().clip(0, last) * self.is_category[j]
            codes[is_missing[:, j]] = last
            found[:, table.span] = table.rows[codes.astype(int)]
        return found.astype(x.dtype, copy=False)

    def output_shape(self, input_shape: Shape) -> Shape:
        return (self.width,)

    def value(self, theta: Parameters, x: Array) -> Array:
        return self.derivatives(x, 0)

    def derivative(self, theta: Parameters, x: Array, v: Array) -> Array:
        return self.derivatives(x, 1) * v[..., self.sources]

    def _gathered(self, e: Array) -> Array:
        """Sum the entries of each feature's outputs."""
        order = np.argsort(self.sources, kind="stable")
        starts = np.searchsorted(self.sources[order], np.arange(len(self.fills)))
        return np.add.reduceat(e[..., order], starts, axis=-1)

    def adjoint(self, theta: Parameters, x: Array, e: Array) -> Array:
        return self._gathered(self.derivatives(x, 1) * e)

    def second_adjoint(self, theta: Parameters, x: Array, v: Array, w: Array) -> Array:
        return self._gathered(self.derivatives(x, 2) * w) * v

    def as_hidden_layer(self) -> tuple[Array, Array, Array, Array]:
        """Return (A, a, B, b) such that σ(x·A + a)·B + b is this, but for tables."""
        layer, terms = STEP_TERMS[self.activation]
        outputs, centres, widths, heights = self.steps
        units = [
            (outputs, 1 / widths, t - centres / widths, w * heights) for w, t in terms
        ]
        # A rectifier has σ(z) − σ(−z) = z, and a sigmoid nearly so for a small z.
        size, linear = 1.0 if terms[1:] else _SMALL, np.flatnonzero(self.slopes)
        gain = np.subtract(*layer.function(np.array([size, -size])))
        for sign in (1, -1):
            gains = sign * size * self.slopes[linear]
            units.append((linear, gains, 0 * gains, np.full(len(gains), sign / gain)))
        outputs, gains, a, weights = map(np.concatenate, zip(*units, strict=True))
        d, own = len(self.fills), np.arange(len(a))
        A, B = np.zeros((d, len(a))), np.zeros((len(a), self.width))
        A[self.sources[outputs], own], B[own, outputs] = gains, weights
        return A, a, B, self.value((), np.zeros((1, d)))[0] - layer.function(a) @ B

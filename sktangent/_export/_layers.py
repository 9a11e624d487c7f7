"""Each layer as a map of the intermediate form, with its derivative."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Iterable, Sequence
from functools import partial, reduce
from operator import add
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ..engine import Subspace, _activations, _affine, _kernels, _warps
from ..engine._layer import Array, Layer, Parameters, Reshape
from ._program import Vector, elementwise

Linear: TypeAlias = Callable[[Vector], Vector]


class Jet(NamedTuple):
    """A map's value at a row, with its derivative there and that one's adjoint."""

    value: Vector
    derivative: Linear
    adjoint: Linear


Map: TypeAlias = Callable[[Vector], Jet]


def chained(maps: Sequence[Map], x: Vector) -> Jet:
    """Apply maps one after another."""
    jets = []
    for function in maps:
        jets.append(function(x))
        x = jets[-1].value
    return Jet(
        x,
        lambda v: reduce(lambda v, jet: jet.derivative(v), jets, v),
        lambda e: reduce(lambda e, jet: jet.adjoint(e), jets[::-1], e),
    )


def summed(maps: Sequence[Map], x: Vector) -> Jet:
    """Apply maps side by side, and add their results."""
    jets = [function(x) for function in maps]
    return Jet(
        reduce(add, [jet.value for jet in jets]),
        lambda v: reduce(add, [jet.derivative(v) for jet in jets]),
        lambda e: reduce(add, [jet.adjoint(e) for jet in jets]),
    )


def affine(matrix: Array, shift: Any, x: Vector) -> Jet:
    """Return x·matrix + shift."""
    return Jet(x @ matrix + shift, lambda v: v @ matrix, lambda e: e @ matrix.T)


def scaled(offset: Any, scale: Any, x: Vector) -> Jet:
    """Return (x − offset) / scale."""
    return _diagonal((x - offset) / scale, 1 / np.asarray(scale, float))


def unscaled(offset: Any, scale: Any, x: Vector) -> Jet:
    """Return x·scale + offset."""
    return _diagonal(x * scale + offset, scale)


def logarithms(floors: Array, x: Vector) -> Jet:
    """Return `Logarithms.value`."""
    is_taken, signs = floors != 0, np.sign(floors)
    units = np.where(is_taken, floors, 1)
    ratio = x / units
    held = elementwise("max", ratio, 1)
    size = elementwise("log1p", held - 1) + (ratio - held)
    slope = elementwise("divide", signs / units, held) + ~is_taken
    return _diagonal(size * signs + x * ~is_taken, slope)


def _diagonal(value: Vector, slope: Any) -> Jet:
    return Jet(value, lambda v: v * slope, lambda e: e * slope)


def _logistic_parts(z: Vector) -> tuple[Vector, Vector]:
    """Return σ(z) and σ′(z). No exponential can overflow."""
    small = elementwise("exp", -elementwise("abs", z))
    total = 1 + small
    top = elementwise("max", small, elementwise("greater", z, 0))
    return top / total, small / (total * total)


def _silu_parts(z: Vector) -> tuple[Vector, Vector]:
    s, slope = _logistic_parts(z)
    return z * s, s + z * slope


def _exponential(layer: Any, theta: Parameters, z: Vector) -> Jet:
    a = elementwise("exp", z)
    return _diagonal(a, a)


def _tanh(layer: Any, theta: Parameters, z: Vector) -> Jet:
    a = elementwise("tanh", z)
    return _diagonal(a, 1 - a * a)


def _ramp(layer: Any, theta: Parameters, z: Vector) -> Jet:
    return _diagonal(elementwise("max", z, 0), elementwise("greater", z, 0))


def _softplus(layer: Any, theta: Parameters, z: Vector) -> Jet:
    rest = elementwise("log1p", elementwise("exp", -elementwise("abs", z)))
    return _diagonal(elementwise("max", z, 0) + rest, _logistic_parts(z)[0])


def _blend(layer: _activations.Blend, theta: Parameters, z: Vector) -> Jet:
    kinds = np.digitize(np.arange(z.width), [layer.sines.start, layer.sines.stop])
    is_linear, is_sine, is_silu = kinds == np.arange(3)[:, None]
    silu, slope = _silu_parts(z)
    value, slope = silu * is_silu + z * is_linear, slope * is_silu + is_linear
    if is_sine.any():
        value += elementwise("sin", z) * is_sine
        slope += elementwise("sin", z + math.pi / 2) * is_sine
    return _diagonal(value, slope)


def _softmax(layer: Any, theta: Parameters, z: Vector) -> Jet:
    powers = elementwise("exp", z - Vector("largest", 1, z))
    p = powers / powers.sum()

    def symmetric(v: Vector) -> Vector:
        return p * (v - (p * v).sum())

    return Jet(p, symmetric, symmetric)


def _log_warp(layer: _warps.LogWarp, theta: Parameters, x: Vector) -> Jet:
    c, _, anchor, span = layer.frame(theta[0])
    growth = np.expm1(c)
    rise = (x - anchor) / span * growth
    held = elementwise("max", rise, _warps._LEAST_ARGUMENT - 1)
    slope = elementwise("divide", 1, 1 + held)
    log = elementwise("log1p", held) + (rise - held) * slope
    return _diagonal(log * (span / c) + anchor, slope * (growth / c))


def _exp_warp(layer: _warps.ExpWarp, theta: Parameters, x: Vector) -> Jet:
    c, _, anchor, span = layer.frame(theta[0])
    t, growth = (x - anchor) / span, np.expm1(c)
    held = elementwise("min", t, _warps._MOST_RISE)
    share = elementwise("expm1", held * c) / growth
    slope = (share + 1 / growth) * c
    return _diagonal((share + slope * (t - held)) * span + anchor, slope)


def _squared_exponential(q: Vector) -> tuple[Vector, Vector, Vector]:
    f = elementwise("exp", -elementwise("min", q, 300))
    return f, -f, f


def _matern(q: Vector) -> tuple[Vector, Vector, Vector]:
    r = elementwise("sqrt", 10 * q)
    decay = elementwise("exp", -elementwise("min", r, 300))
    return (1 + r + r * r / 3) * decay, -5 / 3 * (1 + r) * decay, 25 / 3 * decay


_PROFILES: dict[Any, Any] = {
    _kernels.squared_exponential: _squared_exponential,
    _kernels.matern: _matern,
}


def _expansion(layer: _kernels.KernelExpansion, theta: Parameters, x: Vector) -> Jet:
    centres, a, c = layer.centres, layer.a, layer.c
    # A product needs no array of rows × centres × features, as differences would.
    q = ((x * x).sum() + (centres**2).sum(axis=1)) / 2 - x @ centres.T
    f, f1, f2 = _PROFILES[layer.profile](elementwise("max", q, 0))
    p = x @ c.T - (c * centres).sum(axis=1)
    shares = f1 * a - f2 * p
    gradient = shares.sum() * x - shares @ centres - f1 @ c
    value = (f * a - f1 * p).sum() + layer.offset
    return Jet(value, lambda v: (v * gradient).sum(), lambda e: e * gradient)


_RULES: dict[type, Callable[[Any, Parameters, Vector], Jet]] = {
    _affine.Affine: lambda _, theta, x: affine(theta[0], theta[1], x),
    _affine.Tied: lambda f, theta, x: affine(f.tying.apply(theta[0]), theta[1], x),
    _affine.FixedAffine: lambda f, _, x: affine(f.matrix, f.shift, x),
    Reshape: lambda _, theta, x: chained([], x),
    _activations.Identity: lambda _, theta, x: chained([], x),
    _activations.Logistic: lambda _, theta, z: _diagonal(*_logistic_parts(z)),
    _activations.SiLU: lambda _, theta, z: _diagonal(*_silu_parts(z)),
    _activations.Exponential: _exponential,
    _activations.Tanh: _tanh,
    _activations.Ramp: _ramp,
    _activations.Softplus: _softplus,
    _activations.Blend: _blend,
    _activations.Softmax: _softmax,
    _warps.Stretch: lambda _, theta, x: unscaled(0, np.exp(theta[0]), x),
    _warps.LogWarp: _log_warp,
    _warps.ExpWarp: _exp_warp,
    _kernels.KernelExpansion: _expansion,
}


def known_class(
    thing: Any, classes: Iterable[type], methods: Iterable[str], remedy: str
) -> type:
    """Return the nearest of some classes, if the thing has these methods from it."""
    name = type(thing).__name__
    base = next((cls for cls in type(thing).__mro__ if cls in classes), None)
    if base is None:
        raise TypeError(f"{name} cannot be exported. {remedy}")
    for method in methods:
        # A plain getattr would give a new object for each of scikit-learn's wrappers.
        original = inspect.getattr_static(base, method, None)
        if original and inspect.getattr_static(thing, method) is not original:
            raise TypeError(
                f"{name} cannot be exported: it overrides {base.__name__}.{method}, "
                f"which the export would ignore. {remedy}"
            )
    return base


def layer_map(layer: Layer, theta: Parameters, shape: tuple[int, ...]) -> Map:
    """Return the map of a layer whose input has this shape. States are kept flat."""
    remedy = (
        "Of the layers, Affine, Tied, Reshape, the built-in activations and a Subspace "
        "of those can be. Fit a model of those."
    )
    methods = [name for name in dir(layer) if callable(getattr(layer, name))]
    methods = [m for m in methods if m[:2] != "__" and m != "initial_parameters"]
    base = known_class(layer, [*_RULES, Subspace], methods, remedy)
    if isinstance(layer, Subspace):
        return layer_map(layer.layer, layer.expand(theta, shape), shape)
    if base is _activations.Softmax and math.prod(shape[:-1]) > 1:
        raise TypeError(
            f"Softmax cannot be exported on states of shape {shape}, only on flat "
            "ones. Put a Reshape layer before it."
        )
    return partial(_RULES[base], layer, theta)

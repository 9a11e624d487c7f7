"""Each layer as a map of the intermediate form, with its derivative."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Iterable, Sequence
from functools import partial, reduce
from operator import add
from typing import Any, TypeAlias

import numpy as np

from ..engine import Subspace, _activations, _affine, _kernels, _warps
from ..engine._encoding import Encoding
from ..engine._layer import Array, Layer, Parameters, Reshape
from ..engine._sorted import Sorted
from ._program import Jet, Vector
from ._tables import encoded, sorted_entries

_SILU = _activations.SiLU()


Map: TypeAlias = Callable[[Vector], Jet]


def chained(maps: Sequence[Map], x: Any) -> Jet:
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


def summed(maps: Sequence[Map], x: Any) -> Jet:
    """Apply maps side by side, and add their results."""
    jets = [function(x) for function in maps]
    return Jet(
        reduce(add, [jet.value for jet in jets]),
        lambda v: reduce(add, [jet.derivative(v) for jet in jets]),
        lambda e: reduce(add, [jet.adjoint(e) for jet in jets]),
    )


def affine(matrix: Array, shift: Any, x: Any) -> Jet:
    """Return x·matrix + shift."""
    return Jet(x @ matrix + shift, lambda v: v @ matrix, lambda e: e @ matrix.T)


def scaled(offset: Any, scale: Any, x: Any) -> Jet:
    """Return (x − offset) / scale."""
    return _diagonal((x - offset) / scale, 1 / np.asarray(scale, float))


def unscaled(offset: Any, scale: Any, x: Any) -> Jet:
    """Return x·scale + offset."""
    return _diagonal(x * scale + offset, scale)


def logarithms(floors: Array, x: Any) -> Jet:
    """Return `Logarithms.value`."""
    is_taken, signs = floors != 0, np.sign(floors)
    units = np.where(is_taken, floors, 1)
    ratio = x / units
    held = np.maximum(ratio, 1)
    size = np.log1p(held - 1) + (ratio - held)
    slope = signs / units / held + ~is_taken
    return _diagonal(size * signs + x * ~is_taken, slope)


def indicators(sources: Array, numbers: Array, x: Any) -> Jet:
    """Return the columns `sources`, or whether they equal their known `numbers`.

    An unknown level makes all NaN, and so does a derivative along a category.
    """
    is_level, picks = ~np.isnan(numbers), np.eye(x.width)[:, sources]
    cells, is_category = x @ picks, picks @ is_level > 0
    are_equal = (1 - (np.abs(cells - np.nan_to_num(numbers)) > 0)) * is_level
    none = 0 / (are_equal.sum() > is_category.sum() - 0.5)
    kept = picks * ~is_level
    return Jet(
        cells * ~is_level + are_equal + none,
        lambda v: v @ kept + 0 / (1 - ((np.abs(v) * is_category).sum() > 0)),
        lambda e: e @ kept.T + 0 * x / ~is_category,
    )


def clipped(low: Array, high: Array, x: Any) -> Jet:
    """Return x within some bounds, which may be infinite."""
    most = np.finfo(float).max
    value = np.minimum(np.maximum(x, low.clip(-most)), high.clip(max=most))
    return _diagonal(value, 1 - (np.abs(value - x) > 0))


def _diagonal(value: Vector, slope: Any) -> Jet:
    return Jet(value, lambda v: v * slope, lambda e: e * slope)


def _activation(layer: Any, theta: Parameters, z: Any) -> Jet:
    return _diagonal(layer.function(z), layer.first_derivative(z))


def _blend(layer: _activations.Blend, theta: Parameters, z: Any) -> Jet:
    kinds = np.digitize(np.arange(z.width), [layer.sines.start, layer.sines.stop])
    is_linear, is_sine, is_silu = kinds == np.arange(3)[:, None]
    value = _SILU.function(z) * is_silu + z * is_linear
    slope = _SILU.first_derivative(z) * is_silu + is_linear
    if is_sine.any():
        value = value + np.sin(z) * is_sine
        slope = slope + np.sin(z + math.pi / 2) * is_sine
    return _diagonal(value, slope)


def _softmax(layer: Any, theta: Parameters, z: Any) -> Jet:
    powers = np.exp(z - Vector("largest", 1, z))
    p = powers / powers.sum()

    def symmetric(v: Any) -> Any:
        return p * (v - (p * v).sum())

    return Jet(p, symmetric, symmetric)


def _expansion(layer: _kernels.KernelExpansion, theta: Parameters, x: Any) -> Jet:
    centres, a, (n, d, m) = layer.centres, layer.a, layer.c.shape
    # A product needs no array of rows × centres × features, as differences would.
    q = ((x * x).sum() + (centres**2).sum(axis=1)) / 2 - x @ centres.T
    f, f1, f2, _ = layer.profile(np.maximum(q, 0))
    # There are only vectors, so c is a sum of terms: one an output, or one an input.
    terms = [
        (layer.c[..., i], np.eye(m)[[i] * n])
        if m <= d
        else (np.eye(d)[[i] * n], layer.c[:, i])
        for i in range(min(m, d))
    ]
    parts = [(x @ c.T - (c * centres).sum(axis=1), c, b) for c, b in terms]
    plane = np.zeros((d, m)) if layer.plane is None else layer.plane

    def derivative(v: Any) -> Any:
        along = (v * x).sum() - v @ centres.T
        slopes = [(f2 * along * p + f1 * (v @ c.T)) @ b for p, c, b in parts]
        return (f1 * along) @ a - reduce(add, slopes) + v @ plane

    def adjoint(e: Any) -> Any:
        pulled = [(p, c, e @ b.T) for p, c, b in parts]
        shares = f1 * (e @ a.T) - f2 * reduce(add, [p * w for p, _, w in pulled])
        slopes = reduce(add, [(f1 * w) @ c for _, c, w in pulled])
        return shares.sum() * x - shares @ centres - slopes + e @ plane.T

    value = f @ a - reduce(add, [(f1 * p) @ b for p, _, b in parts])
    return Jet(value + x @ plane + layer.offset, derivative, adjoint)


def _low_rank(layer: _affine.LowRank, theta: Parameters, x: Any) -> Jet:
    def symmetric(v: Any) -> Any:
        return v + ((v @ layer.axes) * layer.gains) @ layer.axes.T

    return Jet(symmetric(x), symmetric, symmetric)


_RULES: dict[type, Callable[[Any, Parameters, Any], Jet]] = {
    _affine.Affine: lambda _, theta, x: affine(theta[0], theta[1], x),
    _affine.Tied: lambda f, theta, x: affine(f.tying.apply(theta[0]), theta[1], x),
    _affine.FixedAffine: lambda f, _, x: affine(f.matrix, f.shift, x),
    _affine.LowRank: _low_rank,
    Reshape: lambda _, theta, x: chained([], x),
    _activations.Identity: lambda _, theta, x: chained([], x),
    _activations.Ramp: lambda f, _, z: _diagonal(f.function(z), z > 0),
    _activations.Logistic: _activation,
    _activations.SiLU: _activation,
    _activations.Exponential: _activation,
    _activations.Tanh: _activation,
    _activations.Softplus: _activation,
    _activations.Blend: _blend,
    _activations.Softmax: _softmax,
    _warps.Stretch: lambda _, theta, x: unscaled(0, np.exp(theta[0]), x),
    _warps.LogWarp: lambda f, theta, x: _diagonal(*f.jet(theta[0], x)[:2]),
    _warps.ExpWarp: lambda f, theta, x: _diagonal(*f.jet(theta[0], x)[:2]),
    _kernels.KernelExpansion: _expansion,
    Encoding: encoded,
    Sorted: sorted_entries,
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

"""The layers for raw tables as maps of the intermediate form: encodings and sorting."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..engine._activations import Ramp
from ..engine._encoding import FLAT, STEP_TERMS, Encoding, step
from ..engine._layer import Parameters
from ._program import Jet, Vector, without_nan

_MOST = np.finfo(float).max


def _are_equal(x: Any, numbers: Any) -> Any:
    return 1 - (np.abs(x - numbers) > 0)


def codes(levels: dict[int, dict[str, float]], x: Any) -> Jet:
    """Return the row with each level's code for its number, and NaN for any other."""
    axes, cells, is_known = np.eye(x.width), without_nan(x), x > -_MOST
    found = cells * ~np.isin(np.arange(x.width), [*levels])
    for j, some in levels.items():
        is_level = _are_equal(cells @ axes[:, [j]], [*some.values(), _MOST])
        found = found + (is_level * np.arange(len(some) + 1)).sum() * axes[j]
        is_known = is_known * (1 - (1 - is_level.sum()) * axes[j])
    return Jet(found + 0 / is_known, lambda v: v, lambda e: e)


def _steps(layer: Encoding, x: Any) -> tuple[Any, Any]:
    """Return what the steps add to the outputs, and to their slopes."""
    outputs, centres, widths, heights = layer.steps
    function, terms = STEP_TERMS[layer.activation]
    z = (x @ np.eye(x.width)[:, layer.sources[outputs]] - centres) / widths
    sums, held = np.eye(layer.width)[outputs], np.minimum(np.maximum(z, -FLAT), FLAT)
    if isinstance(function, Ramp):
        slope = sum((held + shift > 0) * weight for weight, shift in terms)
    else:
        slope = step(layer.activation, z, 1)
    return (step(layer.activation, z) * heights) @ sums, (
        slope * (heights / widths)
    ) @ sums


def encoded(layer: Encoding, theta: Parameters, x: Any) -> Jet:
    """Return `Encoding.value`. The derivative for a category or a gap is NaN."""
    (low, high), axes = layer.limits.clip(-_MOST, _MOST), np.eye(x.width)
    is_known, picks = (x > low) * np.greater(high, x), axes[:, layer.sources]
    cells = without_nan(x) * is_known + layer.fills * (1 - is_known)
    value, slope = cells @ picks * layer.slopes + layer.shifts, layer.slopes
    if len(layer.steps.outputs):
        more, steeper = _steps(layer, cells)
        value, slope = value + more, slope + steeper
    for table in layer.tables:
        j, (*rows, gap) = layer.sources[table.first], table.rows
        code = cells @ (axes[:, [j]] * layer.is_category[j])
        is_level = _are_equal(code, np.arange(len(rows))) * (is_known @ axes[:, [j]])
        value = (
            value + (is_level @ (rows - gap) + gap) @ np.eye(layer.width)[table.span]
        )
    has_slope = is_known * ~layer.is_category
    return Jet(
        value,
        lambda v: (
            v @ picks * slope + 0 / (1 - ((np.abs(v) * (1 - has_slope)).sum() > 0))
        ),
        lambda e: (e * slope) @ picks.T + 0 / has_slope,
    )


def sorted_entries(layer: Any, theta: Parameters, z: Vector) -> Jet:
    """Return the entries in rising order, by comparing all pairs (i, j)."""
    i, j = np.indices((z.width, z.width)).reshape(2, -1)
    first, second = np.eye(z.width)[:, i], np.eye(z.width)[:, j]
    own, other = z @ first, z @ second
    ranks = ((own > other) + _are_equal(own, other) * (i > j)) @ first.T
    moves = _are_equal(ranks @ first, j)

    def moved(v: Any) -> Any:
        return (v @ first * moves) @ second.T

    return Jet(moved(z), moved, lambda e: (e @ second * moves) @ first.T)

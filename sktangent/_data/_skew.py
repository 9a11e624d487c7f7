"""Spread out the features whose cells crowd together: skew, decades, long tails."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from .._utils._memory import row_chunks, some_rows
from ..engine._encoding import Encoding, Steps, step
from ..engine._layer import Array
from ._approximate_evidence import approximate_evidence
from ._scaling import RANGE_SHARE, Columns, Scale

# The order statistics that stand for a feature, and the units that are tried for it.
_N_POINTS, _N_UNITS = 64, 12
# What a logarithm must add to the cells' log likelihood: for each, and in all.
_GAIN_PER_CELL, _MIN_GAIN = 0.25, 8.0
# Each set of features costs a Gaussian process, so that sees a sample.
_EVIDENCE_ROWS, _EVIDENCE_OUTPUTS, _MAX_FEATURE_SETS = 128, 16, 16
# The lead in log evidence that decides between the map and the plain scale.
_MARGIN = 2.0
# A step far from all cells would add nothing but a gap.
_OCTAVES_AROUND_CELLS = 2
# Each octave costs a step in every prediction.
_MAX_TOTAL_OCTAVES, _MIN_OCTAVES_PER_FEATURE = 1000, 3


class Skew(NamedTuple):
    """A feature that is nearer to normal as asinh((x − centre) / unit).

    It `is_supported` if y clearly prefers that to the plain scale.
    """

    feature: int
    centre: float
    unit: float
    is_supported: bool = False

    def of(self, cells: Array) -> Array:
        """Return that of some cells."""
        return np.arcsinh((cells - self.centre) / self.unit)


def _spread(z: Array) -> Array:
    """Return the unit that the last axis would be scaled by, without overflow."""
    span = np.ptp(z, axis=-1, keepdims=True)
    return (
        np.maximum(((z - z[..., :1]) / span).std(axis=-1), RANGE_SHARE) * span[..., 0]
    )


def _skew(feature: int, values: Array) -> Skew | None:
    """Return the most likely map of a feature's distinct values, if it is worth it."""
    # The ends are left out here, so that one outlying cell does not bend the others.
    inner = values[1:-1][some_rows(len(values) - 2, _N_POINTS + 2)]
    inner = inner[1:-1] if len(inner) > _N_POINTS else inner
    centres = np.r_[values[0], inner[[0, len(inner) // 2, -1]], values[-1]]
    distances = np.abs(inner - centres[:, None])
    nearest = np.where(distances > 0, distances, np.inf).min(axis=1)
    units = np.geomspace(nearest / 4, distances.max(axis=1), _N_UNITS, axis=1)

    def costs(cells: Array, centre: Array, unit: Array) -> Array:
        stretch = np.log(np.hypot(cells - centre, unit)).mean(axis=-1)
        return np.log(_spread(np.arcsinh((cells - centre) / unit))) + stretch

    tried = costs(inner, centres[:, None, None], units[..., None])
    # An end that is outlying would make a map that is flat on all the other cells.
    tried[nearest > np.ptp(inner)] = np.inf
    i, k = np.unravel_index(tried.argmin(), tried.shape)
    points = values[some_rows(len(values), 16 * _N_POINTS)]
    gain = np.log(_spread(points)) - costs(points, centres[i], units[i, k])
    is_worth = gain > max(_GAIN_PER_CELL, _MIN_GAIN / len(values))
    return Skew(feature, centres[i], units[i, k]) if is_worth else None


def skews_of(X: Array, rows: Array, features: Array) -> list[Skew]:
    """Return the maps of those of some features that are crowded, in some rows."""
    found = []
    for j in features.tolist():
        values = np.unique(X[rows, j]).astype(float)
        values = values[~np.isnan(values)]
        if len(values) > 4 and (skew := _skew(j, values)):
            found.append((skew, np.abs(values[[1, -2]] - skew.centre).max()))
    share = 2.0 ** -max(
        _MAX_TOTAL_OCTAVES / max(len(found), 1), _MIN_OCTAVES_PER_FEATURE
    )
    return [one._replace(unit=max(one.unit, share * reach)) for one, reach in found]


def row_keys(X: Array, y: Array, inputs: Scale) -> Array:
    """Return a number for each row that tells it from others, whatever its place."""
    rng, keys = np.random.default_rng(0), np.empty(len(X))
    mixture = rng.standard_normal(X.shape[1] + y.shape[1])
    outputs = Columns.of(y, None)
    span = np.where(outputs.constant, 1, outputs.high - outputs.low)
    for rows in row_chunks(len(X), len(mixture)):
        table = np.c_[np.nan_to_num(inputs.apply(X[rows])), y[rows] / span]
        keys[rows] = (table * mixture).sum(axis=1)
    return keys


def _standardised(table: Array) -> Array:
    table = np.nan_to_num(table - np.nanmean(table, axis=0))
    table = table / np.abs(table).max(axis=0).clip(np.finfo(float).tiny)
    return table / table.std(axis=0).clip(1e-3)


def supported(
    skews: list[Skew], X: Array, y: Array, keys: Array, rows: Array
) -> list[Skew]:
    """Return the maps but for those of features that y follows on the plain scale.

    That scale must explain y better than the map does, and better than leaving the
    feature out, which is nearly what it does to a crowded one.
    """
    distinct = rows[np.unique(keys[rows], return_index=True)[1]]
    sample = distinct[some_rows(len(distinct), _EVIDENCE_ROWS)]
    raw = X[sample].astype(float)
    raw[:, np.isnan(raw).all(axis=0)] = 0
    plain, outputs = (
        _standardised(raw),
        _standardised(1.0 * y[sample, :_EVIDENCE_OUTPUTS]),
    )
    for skew in skews:
        raw[:, skew.feature] = skew.of(raw[:, skew.feature])
    z = _standardised(raw)

    def evidence(features: list[int], cells: Array | float) -> float:
        table = z.copy()
        table[:, features] = cells
        return approximate_evidence(
            cdist(table, table, "sqeuclidean") / z.shape[1], outputs
        )

    best, kept = evidence([], 0), []
    for some in np.array_split(
        np.arange(len(skews)), min(len(skews), _MAX_FEATURE_SETS)
    ):
        features = [skews[i].feature for i in some]
        rival = evidence(features, plain[:, features])
        if rival > best + _MARGIN and rival > evidence(features, 0) + _MARGIN:
            best, z[:, features] = rival, plain[:, features]
        else:
            kept += [
                skews[i]._replace(is_supported=best > rival + _MARGIN) for i in some
            ]
    return kept


def with_logarithm(encoding: Encoding, j: int, x: Array, weights: Array) -> Encoding:
    """Return the encoding with feature j, whose cells are x, on a logarithmic scale.

    A step for each octave of |x| adds up to a logarithm. Octaves without cells are left
    out, so an outlying cell ends near the others. Far beyond all cells the map is
    linear.
    """
    order = np.argsort(x, kind="stable")[: np.count_nonzero(~np.isnan(x))]
    x, totals = x[order], np.cumsum(weights[order])
    held = np.unique(np.log2(np.abs(x).clip(1)).round())
    widths = 2 ** np.unique(
        (
            held[:, None] + np.r_[-_OCTAVES_AROUND_CELLS : _OCTAVES_AROUND_CELLS + 1]
        ).clip(0)
    )
    name = encoding.activation
    slope = step(name, np.zeros(1), 1)[0] / widths[-1]
    count = 4 * _N_POINTS
    # The offset keeps a share from falling on the edge between two rows.
    shares = (np.arange(count) + math.sqrt(0.3)) / count
    points = np.r_[x[0], x[np.searchsorted(totals, shares * totals[-1])], x[-1]]
    z = step(name, points[:, None] / widths).sum(axis=1) + slope * points
    unit = max(z[1:-1].std(), RANGE_SHARE * np.ptp(z))
    ones = np.ones(len(widths), int)
    found = encoding.with_steps(Steps(j * ones, 0.0 * ones, widths, ones / unit))
    fills, slopes, shifts = map(np.copy, (found.fills, found.slopes, found.shifts))
    fills[j], slopes[j] = points[count // 2], slope / unit
    shifts[j] = -z[1:-1].mean() / unit
    return replace(found, fills=fills, slopes=slopes, shifts=shifts)

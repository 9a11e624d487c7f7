"""Carry the uncertainty of the inputs through a surrogate.

An estimate comes from the prediction at many quasi-random rows. Its interval joins the
scatter between several scramblings of those with that between the surrogate's draws.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import stats
from sklearn.utils import check_random_state

from .._estimator._fitted import output_labels_of
from .._surrogate._asking import checked_limits
from .._surrogate._draws import Draws
from .._surrogate._fitted import draws_of, predictor_of
from .._surrogate._predictor import Predictor
from .._utils._memory import check_fits, row_chunks
from .._utils._warning import warn
from ..engine._layer import Array
from ._inputs import UncertainInputs
from ._result import Interval, Uncertainty

_N_SCRAMBLINGS, _N_DRAWS = 8, 200
# The error bars hold row by row. A sum over rows also needs the errors' correlations,
# which held-out rows have not tested, so the draws' scatter is widened by this.
_TAILS = 1.4
# The rows of a scrambling's Sobol design, and of the draws'; and their most numbers.
_ROWS, _DRAWN_ROWS, _MOST_NUMBERS = 25_000, 8000, 30_000_000
# A scrambling has so many rows for a probability, and more while so few of all lie on
# the rarer side. With still fewer there is a warning.
_PROBABILITY_ROWS, _ENOUGH, _FEWEST = (2**14, 2**17), 1000, 20
# The draws see so many rows from each band of distances to the limits.
_BAND = 500


def propagate_uncertainty(
    model: Any,
    inputs: Sequence[Any] | Mapping[Any, Any],
    *,
    limits: Mapping[Any, Any] | None = None,
    random_state: Any = None,
) -> Uncertainty:
    """Find the outputs' moments, Sobol indices and chance to stay within limits.

    It warns if the inputs reach far beyond the runs, or if a probability is too small
    for its million samples.

    Parameters
    ----------
    model : estimator
        A fitted :class:`TangentSurrogate`, alone or at the end of a pipeline or search.
    inputs : list or dict
        For each feature a frozen SciPy distribution, or a number that fixes it. A
        categorical feature takes a level, or a list of equally likely ones. The
        features are independent.
    limits : dict, optional
        A (low, high) for some outputs, where None is no limit.
    random_state : int, RandomState instance or None, default=None
        Seeds the samples and the surrogate's draws.

    Returns
    -------
    result
        It has ``mean`` and ``std`` of shape (m,), Sobol's ``first_order`` and
        ``total_order`` of shape (m, d), and the ``probability`` that all outputs are
        within `limits`, or None. Each has ``.estimate``, ``.low`` and ``.high``: a 95%
        interval for the surrogate's error and the sampling. Print it for a table, or
        call ``result.plot(ax=None, output=0)``.

    Examples
    --------
    >>> import numpy as np
    >>> from scipy.stats import uniform
    >>> from sktangent import Tangents, TangentSurrogate, propagate_uncertainty
    >>> X = np.random.default_rng(0).uniform(size=(12, 2))
    >>> y, dy_dX = X @ [1, 2], np.tile([1, 2], (12, 1))
    >>> model = TangentSurrogate(1, random_state=0)
    >>> model = model.fit(X, y, tangents=Tangents.from_jacobian(X, y, dy_dX))
    >>> result = propagate_uncertainty(model, [uniform(), uniform()], random_state=0)
    >>> result.mean.estimate.round(2), result.total_order.estimate.round(2)
    (array([1.5]), array([[0.2, 0.8]]))
    """
    space = UncertainInputs(model, inputs)
    predictor, names = predictor_of(space.surrogate), output_labels_of(space.surrogate)
    m, k = len(predictor.outputs.scale), len(space.varied)
    bounds = checked_limits(limits, names, m, "limits")
    rng = np.random.default_rng(check_random_state(random_state).randint(2**31))
    draws = draws_of(space.surrogate, _N_DRAWS, int(rng.integers(2**31)))
    draws = replace(draws, keep_shape=False)
    check_fits(
        500.0 * (k + 2) * m * _N_DRAWS,
        f"The indices of {m:,} outputs and {k:,} inputs",
        "Fix some inputs, or fit the outputs that matter on their own.",
    )
    space.warn_if_beyond(space.rows(_points(k, 1024, rng)))

    def design(function: Callable[[Array], Array], n_rows: float) -> Array:
        """Return a function on Saltelli's design, (k + 2, n, …)."""
        first, second = np.hsplit(_points(2 * k, max(n_rows / (k + 2), 16), rng), 2)
        mixed = (np.where(np.arange(k) == j, second, first) for j in range(k))
        rows = np.vstack([space.rows(some) for some in (first, second, *mixed)])
        found = function(rows)
        return found.reshape(k + 2, len(first), *found.shape[1:])

    def with_mean(rows: Array) -> Array:
        return np.dstack([predictor.value(rows), draws.at(rows)])

    n_rows = min(max(_ROWS, 256 * k), _MOST_NUMBERS / (m + len(space.labels)))
    sampled = [
        _statistics(design(predictor.value, n_rows)) for _ in range(_N_SCRAMBLINGS)
    ]
    drawn = _statistics(
        design(with_mean, min(_DRAWN_ROWS, _MOST_NUMBERS / m / _N_DRAWS))
    )
    found = np.array(
        _interval(np.stack(sampled, -1), drawn[..., 1:] - drawn[..., :1], rng)
    )
    indices = np.zeros((2, 3, m, len(space.labels)))
    indices[..., space.varied] = found[:, 2:].reshape(3, 2, k, m).transpose(1, 0, 3, 2)
    return Uncertainty(
        Interval(*found[:, 0]),
        Interval(*found[:, 1].clip(0)),
        Interval(*indices[0].clip(0, 1)),
        Interval(*indices[1].clip(0, 1)),
        _probability(space, predictor, draws, bounds, rng) if bounds else None,
        space.labels,
        names or list(range(m)),
    )


def _points(d: int, count: float, rng: np.random.Generator) -> Array:
    """Return a scrambled Sobol sequence of up to so many points."""
    return stats.qmc.Sobol(d, seed=rng).random_base2(int(math.log2(count)))


def _statistics(table: Array) -> Array:
    """Return the mean, the deviation and the indices on a design, (2 + 2k, …)."""
    n, shape = table.shape[1], table.shape[2:]
    flat = table.reshape(len(table), n, -1).swapaxes(1, 2)
    mean, std = flat.mean(axis=(0, 2)), flat.std(axis=(0, 2))
    indices = np.zeros((2, len(flat) - 2, len(mean)))
    if (varies := flat[:2].std(axis=(0, 2)) > 1e-14 * np.abs(mean)).any():
        # A second output keeps SciPy from squeezing its answer into a number.
        unit = ((flat - mean[:, None])[:, varies] / std[varies, None]).repeat(2, axis=1)
        unit = unit if varies.sum() == 1 else unit[:, ::2]
        values = {"f_A": unit[0], "f_B": unit[1], "f_AB": unit[2:]}
        found = stats.sobol_indices(func=values, n=n)
        for own, some in zip(
            indices, (found.first_order, found.total_order), strict=True
        ):
            own[:, varies] = some.reshape(-1, len(own)).T[:, : varies.sum()]
    return np.vstack([mean, std, *indices]).reshape(-1, *shape)


def _interval(sampled: Array, shifts: Array, rng: np.random.Generator) -> Interval:
    """Join the scramblings' estimates and the draws' shifts, each on a last axis."""
    count = sampled.shape[-1]
    estimate, error = sampled.mean(axis=-1), sampled.std(axis=-1, ddof=1) / count**0.5
    noise = stats.t.ppf((rng.permutation(_N_DRAWS) + 0.5) / _N_DRAWS, count - 1)
    low, high = np.quantile(
        _TAILS * shifts + error[..., None] * noise, [0.025, 0.975], axis=-1
    )
    # A rough draw has more variance than the mean, but the truth may have less.
    return Interval(
        estimate,
        estimate + np.minimum(low, -high / 2),
        estimate + np.maximum(high, -low / 2),
    )


def _probability(
    space: UncertainInputs,
    predictor: Predictor,
    draws: Draws,
    bounds: list[tuple[int, float, float]],
    rng: np.random.Generator,
) -> Interval:
    """Return the chance that all outputs are within their bounds."""
    outputs, (low, high) = [j for j, *_ in bounds], np.transpose(bounds)[1:]
    scale, k = predictor.outputs.scale, len(space.varied)

    def margins_of(values: Array) -> Array:
        values = np.moveaxis(values[:, outputs], 1, -1)
        return (np.minimum(values - low, high - values) / scale[outputs]).min(axis=-1)

    def margins_at(points: Array) -> Array:
        chunks = row_chunks(len(points), (len(scale) + k) / 4)
        return np.hstack(
            [margins_of(predictor.value(space.rows(points[c]))) for c in chunks]
        )

    for count in np.minimum(
        _PROBABILITY_ROWS, _MOST_NUMBERS / (len(scale) / 3 + 8 * k)
    ):
        points = np.array(
            [_points(k, max(count, 256), rng) for _ in range(_N_SCRAMBLINGS)]
        )
        margins = np.array([*map(margins_at, points)])
        if (n_rare := min((margins >= 0).sum(), (margins < 0).sum())) >= _ENOUGH:
            break
    # Draws can change the verdict only near a limit, so far rows are thinned.
    order, shifts = np.argsort(np.abs(margins.ravel())), np.zeros(_N_DRAWS)
    edges = _BAND * 3 ** np.arange(math.ceil(math.log(len(order) / _BAND, 3)))
    for band in np.split(order, edges):
        some = rng.permutation(band)[:_BAND]
        drawn = margins_of(draws.at(space.rows(points.reshape(-1, k)[some]))) >= 0
        changes = drawn.mean(axis=0) - np.mean(margins.ravel()[some] >= 0)
        shifts += changes * len(band) / len(order)
    estimate, least, most = _interval((margins >= 0).mean(axis=1), shifts, rng)
    if n_rare < _FEWEST:
        warn(
            f"Only {n_rare} of {len(order):,} samples lie on the rarer side of limits, "
            "so that probability is too small to estimate. Its interval is a bound."
        )
        reach = (3 + 2 * n_rare**0.5) / len(order)
        least, most = min(least, estimate - reach), max(most, estimate + reach)
    return Interval(float(estimate), max(float(least), 0.0), min(float(most), 1.0))

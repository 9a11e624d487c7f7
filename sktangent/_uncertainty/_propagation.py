"""Carry the uncertainty of the inputs through a surrogate.

An estimate comes from the prediction at many quasi-random rows. Its interval joins the
scatter between several scramblings of those with that between the surrogate's draws.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import stats
from sklearn.utils import check_random_state

from .._estimator._fitted import output_labels_of
from .._surrogate._fitted import draws_of, predictor_of
from .._surrogate._suggest_arguments import checked_limits
from .._utils._memory import check_fits
from ..engine._layer import Array
from ._inputs import UncertainInputs
from ._intervals import MAX_NUMBERS, N_DRAWS, N_SCRAMBLINGS, interval_of, sobol_points
from ._probability import probability_of
from ._result import Interval, Uncertainty

# The rows of a scrambling's Sobol design, and of the draws'.
_ROWS, _DRAWN_ROWS = 25_000, 8000


def propagate_uncertainty(
    model: Any,
    inputs: Any,
    correlation: Any = None,
    *,
    limits: Mapping[Any, Any] | None = None,
    random_state: Any = None,
) -> Uncertainty:
    """Find the outputs' moments, Sobol indices and chance to stay within limits.

    A rare failure is sampled around its most probable points. It warns if the inputs
    reach far beyond the runs, or if it finds no failure.

    Parameters
    ----------
    model : estimator
        A fitted :class:`TangentSurrogate`, alone or at the end of a pipeline or search.
    inputs : list, dict, multivariate distribution or table
        For each feature a frozen SciPy distribution, or a number that fixes it. A
        categorical feature takes a level, or a list of equally likely ones. Or one
        multivariate SciPy distribution, or a table (n, d) of your own samples.
    correlation : array-like of shape (d, d), optional
        The rank correlations, if each feature has its own distribution. By default
        they are independent.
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
        call ``result.plot(ax=None, output=0)``. Features that depend on each other
        all show the index of their group, and with a table the indices are None.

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
    rng = np.random.default_rng(check_random_state(random_state).randint(2**31))
    space = UncertainInputs(model, inputs, correlation, rng)
    predictor, names = predictor_of(space.surrogate), output_labels_of(space.surrogate)
    m, k, sides = len(predictor.outputs.scale), len(space.groups), space.n_sides
    bounds = checked_limits(limits, names, m, "limits")
    draws = draws_of(space.surrogate, N_DRAWS, int(rng.integers(2**31)))
    draws = replace(draws, keep_shape=False)
    check_fits(
        500.0 * (k + 2) * m * N_DRAWS,
        f"The indices of {m:,} outputs and {k:,} inputs",
        "Fix some inputs, or fit the outputs that matter on their own.",
    )
    space.warn_if_beyond(space.rows(sobol_points(sides, 1024, rng)))

    def design(function: Callable[[Array], Array], n_rows: float) -> Array:
        """Return a function on Saltelli's design, (k + 2, n, …)."""
        first, second = np.hsplit(
            sobol_points(2 * sides, max(n_rows / (k + 2), 16), rng), 2
        )
        mixed = (
            np.where(np.isin(range(sides), some), second, first)
            for some in space.groups
        )
        rows = np.vstack([space.rows(some) for some in (first, second, *mixed)])
        found = function(rows)
        return found.reshape(k + 2, len(first), *found.shape[1:])

    def with_mean(rows: Array) -> Array:
        return np.dstack([predictor.value(rows), draws.at(rows)])

    n_rows = min(max(_ROWS, 256 * k), MAX_NUMBERS / (m + len(space.labels)))
    sampled = [
        _statistics(design(predictor.value, n_rows)) for _ in range(N_SCRAMBLINGS)
    ]
    drawn = _statistics(design(with_mean, min(_DRAWN_ROWS, MAX_NUMBERS / m / N_DRAWS)))
    found = np.array(
        interval_of(np.stack(sampled, -1), drawn[..., 1:] - drawn[..., :1], rng)
    )
    indices = np.zeros((2, 3, m, len(space.labels)))
    of_groups = found[:, 2:].reshape(3, 2, k, m).transpose(2, 1, 0, 3).clip(0, 1)
    for features, own in zip(space.feature_groups, of_groups, strict=True):
        indices[..., features] = own[..., None]
    first, total = (None if space.is_table else Interval(*some) for some in indices)
    return Uncertainty(
        Interval(*found[:, 0]),
        Interval(*found[:, 1].clip(0)),
        first,
        total,
        probability_of(space, predictor, draws, bounds, rng) if bounds else None,
        space.labels,
        names or list(range(m)),
        [some for some in space.feature_groups if some[1:]],
    )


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

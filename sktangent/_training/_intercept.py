"""The intercept of a Poisson loss, which has a closed form."""

from __future__ import annotations

import numpy as np

from .._data._problem import Problem
from .._data._source import Term
from ..engine._layer import Array
from ._objective import outputs_at
from ._settings import Settings


def with_exact_intercept(problem: Problem, settings: Settings, theta: Array) -> Array:
    """Return θ, with a Poisson loss's free intercept at its minimum.

    There the predictions add up to the total of y, which steps only come near.
    """
    is_free = settings.has_free_intercept and Term.TARGETS not in problem.terms
    if not (is_free and settings.architecture.head.loss == "poisson"):
        return theta
    weights, theta = problem.value_weights, theta.copy()
    means = np.exp(outputs_at(settings.architecture, theta, problem))
    ratios = weights @ problem.source.targets(problem.index) / (weights @ means)
    theta[-len(ratios) :] += np.log(np.where(ratios > 0, ratios, 1))
    return theta

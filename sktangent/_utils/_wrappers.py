"""Reach the estimators inside scikit-learn's wrappers."""

from __future__ import annotations

from typing import Any

from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline


def is_skipped(step: Any) -> bool:
    """Tell whether a step of a pipeline is a placeholder."""
    return step is None or isinstance(step, str)


def unfrozen(step: Any) -> Any:
    """Return the estimator that does a frozen one's work."""
    return unfrozen(step.estimator) if isinstance(step, FrozenEstimator) else step


def unwrapped(model: Any) -> Any:
    """Return the estimator that predicts for a frozen one, or for a fitted search."""
    model = unfrozen(model)
    return (
        unwrapped(model.best_estimator_) if hasattr(model, "best_estimator_") else model
    )


def steps_of(model: Any) -> list[Any]:
    """Return the estimators that a row passes through, however they are nested."""
    if not isinstance(model := unwrapped(model), Pipeline):
        return [model]
    parts = (steps_of(step) for _, step in model.steps if not is_skipped(step))
    return [step for some in parts for step in some]

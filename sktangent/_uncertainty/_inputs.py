"""The uncertain inputs of a model, as a map from the unit cube."""

from __future__ import annotations

from collections.abc import Callable
from numbers import Real
from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from .._surrogate import TangentSurrogate
from .._surrogate._asking import by_feature, checked_ends, quantiles_of
from .._surrogate._categories import as_level
from .._surrogate._fitted import categories_of, rows_for, runs_of
from .._surrogate._frames import as_frame
from .._utils._warning import listed, warn
from ..engine._layer import Array

# A warning comes if this share of an input lies beyond the runs by that of their range.
_SHARE, _REACH = 0.01, 0.4


class UncertainInputs:
    """The distribution of each feature of a surrogate, a pipeline or a search.

    `varied` lists the features that are uncertain. The cube has a side for each.
    """

    def __init__(self, model: Any, inputs: Any) -> None:
        self._steps: list[Any] = []
        first = last = getattr(model, "best_estimator_", model)
        while isinstance(last, Pipeline):
            self._steps += [last[:-1]] if last.steps[1:] else []
            last = getattr(last[-1], "best_estimator_", last[-1])
        if not isinstance(last, TangentSurrogate):
            raise ValueError(
                f"model is a {type(last).__name__}, which has no error bars. Pass a "
                "TangentSurrogate, or a pipeline or a search that ends in one."
            )
        check_is_fitted(last)
        self.surrogate, self._runs, d = last, runs_of(last), first.n_features_in_
        self._names = getattr(first, "feature_names_in_", None)
        labels = self._names if self._steps else self._runs["labels"]
        labels = None if labels is None else list(labels)
        self.labels = labels or list(range(d))
        given = by_feature(inputs, labels, d, "inputs")
        if lacking := [repr(self.labels[j]) for j in range(d) if j not in given]:
            raise ValueError(
                f"inputs has no entry for the feature {listed(lacking, 5, ', ')}. Give "
                "each a distribution, or a number that fixes it."
            )
        self._entries = [self._checked(given[j], j) for j in range(d)]
        self.varied = [j for j, entry in enumerate(self._entries) if callable(entry)]
        if not self.varied:
            raise ValueError(
                "inputs fixes every feature. Give at least one a distribution, such as "
                "scipy.stats.norm(0, 1), or use predict with return_std=True."
            )

    def _checked(self, entry: Any, j: int) -> Callable[[Array], Array] | Any:
        """Return a feature's quantile function, or its one value."""
        argument = f"inputs for column {self.labels[j]!r}"
        is_level = bool(self._steps) or j in categories_of(self.surrogate).columns
        if quantiles := quantiles_of(entry):
            checked_ends(quantiles, argument)
            return quantiles
        if (isinstance(entry, Real) and np.isfinite(float(entry))) or (
            is_level and isinstance(entry, str)
        ):
            return as_level(entry)
        if is_level and isinstance(entry, list) and entry:
            levels = np.array([*map(as_level, entry)], object)
            return lambda shares: levels[(shares * len(levels)).astype(int)]
        raise ValueError(
            f"{argument} is {entry!r}. Give a frozen SciPy distribution or a number; "
            "for a categorical feature, a level or a list of equally likely ones."
        )

    def rows(self, shares: Array) -> Array:
        """Return the rows of the surrogate's predictor at points of the cube."""
        sides = iter(shares.clip(1e-12, 1 - 1e-12).T)
        columns = [
            entry(next(sides)) if callable(entry) else np.full(len(shares), entry)
            for entry in self._entries
        ]
        library = "pandas" if self._steps else self._runs["library"]
        X = as_frame(columns, library, self._names)
        for step in self._steps:
            X = step.transform(X)
        return rows_for(self.surrogate, X)

    def warn_if_beyond(self, rows: Array) -> None:
        """Warn if some rows reach far past the runs."""
        runs = self._runs["X"][self._runs["counts"].any(axis=1)]
        low, high = runs.min(axis=0), runs.max(axis=0)
        beyond = np.abs(rows - rows.clip(low, high)) > (_REACH + 1e-9) * (high - low)
        if len(far := np.flatnonzero(beyond.mean(axis=0) > _SHARE)):
            labels = self._runs["labels"]
            names = listed([repr(labels[j] if labels else j) for j in far.tolist()], 5)
            warn(
                f"The inputs reach far beyond the runs in the surrogate's column "
                f"{names}, where its error bars are a guess. Add runs there."
            )

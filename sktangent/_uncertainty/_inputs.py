"""The uncertain inputs of a model, as a map from the unit cube."""

from __future__ import annotations

from collections.abc import Callable
from importlib.util import find_spec
from numbers import Real
from typing import Any

import numpy as np
from scipy.special import ndtr
from sklearn.utils.validation import check_is_fitted

from .._surrogate import TangentSurrogate
from .._surrogate._distribution import Distribution
from .._surrogate._fitted import categories_of, predictor_of, rows_for, runs_of
from .._surrogate._frames import LIBRARIES, TableForm
from .._surrogate._suggest_arguments import by_feature
from .._utils._matching import matched
from .._utils._tables import is_frame, take_rows
from .._utils._warning import listed, warn
from .._utils._wrappers import steps_of, unwrapped
from ..engine._layer import Array
from ._dependence import Copula, as_marginals, is_normal, normal_correlation, sampled

# A warning comes if this share of an input lies beyond the runs by that of their range.
_SHARE, _REACH = 0.01, 0.4
# No quantile lies farther out than this. A difference takes this step of a normal.
_TAIL, _STEP = 1e-12, 1e-3


class UncertainInputs:
    """The distribution of the features of a surrogate, a pipeline or a search.

    `varied` lists the features that are uncertain, and the cube has a side for each.
    The sides in each of the `groups` depend on each other. A table of samples has one
    side instead, which picks a row.
    """

    def __init__(
        self, model: Any, inputs: Any, correlation: Any, rng: np.random.Generator
    ) -> None:
        *self._steps, last = steps_of(model) or [model]
        if not isinstance(last, TangentSurrogate):
            raise ValueError(
                f"model is a {type(last).__name__}, which has no error bars. Pass a "
                "TangentSurrogate, or a pipeline or a search that ends in one."
            )
        check_is_fitted(last)
        self.surrogate, self._runs = last, runs_of(last)
        self._form, d = _form_of(unwrapped(model), [*self._steps, last], inputs)
        labels = self._form.labels
        self.labels = labels or list(range(d))
        is_joint = hasattr(inputs, "rvs")
        self.is_table = is_frame(inputs) or getattr(inputs, "ndim", 0) == 2
        if correlation is not None and (is_joint or self.is_table):
            raise ValueError(
                "correlation goes with a distribution for each feature, and these "
                "inputs have their own dependence. Leave it out."
            )
        normal, self._table = normal_correlation(correlation, labels, d), None
        if is_normal(inputs):
            inputs, normal = as_marginals(inputs)
        elif is_joint or self.is_table:
            self._table = self._checked_table(
                sampled(inputs, d, rng) if is_joint else inputs
            )
            self.varied, self.groups, self.n_sides = list(range(d)), [np.arange(1)], 1
            return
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
        self._copula = Copula.of(normal[np.ix_(self.varied, self.varied)])
        self.groups, self.n_sides = self._copula.groups, len(self.varied)

    @property
    def feature_groups(self) -> list[list[int]]:
        """The features of each group."""
        if self._table is not None:
            return [self.varied]
        return [[self.varied[side] for side in some] for some in self.groups]

    @property
    def level_columns(self) -> list[int]:
        """The features that are known to be categorical."""
        return [] if self._steps else categories_of(self.surrogate).columns

    @property
    def has_quantiles(self) -> bool:
        """Whether near points of the cube give near rows."""
        return self._table is None

    def _checked_table(self, table: Any) -> Any:
        if not len(table) or table.shape[1] != len(self.labels):
            raise ValueError(
                f"inputs has {len(table)} samples of {table.shape[1]} features, "
                f"and the model has {len(self.labels)}. Give a column for each."
            )
        if is_frame(table):
            return matched(table, self._form.labels, "inputs", "X had")
        return self._form.table([*np.asarray(table).T])

    def _checked(self, entry: Any, j: int) -> Callable[[Array], Array] | Any:
        """Return a feature's quantile function, or its one value in an array."""
        argument = f"inputs for column {self.labels[j]!r}"
        is_level = bool(self._steps) or j in categories_of(self.surrogate).columns
        if distribution := Distribution.of(entry, argument):
            return lambda shares: _drawn(distribution, shares)
        is_listed = isinstance(entry, list) or bool(getattr(entry, "shape", ()))
        if is_level and is_listed and len(levels := _levels(entry)):
            if len(levels) == 1:
                return levels
            return lambda shares: levels.take((shares * len(levels)).astype(int))
        if isinstance(entry, Real | np.bool_):
            if np.isfinite(float(entry)):
                return np.array([entry])
        elif is_level and not (is_listed or isinstance(entry, tuple | None)):
            return _levels([entry])
        raise ValueError(
            f"{argument} is {entry!r}. Give a frozen SciPy distribution or a number; "
            "for a categorical feature, a level or a list of equally likely ones."
        )

    def table(self, shares: Array) -> Any:
        """Return the model's raw rows at points of the cube."""
        shares = shares.clip(_TAIL, 1 - _TAIL)
        if self._table is not None:
            return take_rows(self._table, (shares[:, 0] * len(self._table)).astype(int))
        sides = iter(self._copula.applied(shares).clip(_TAIL, 1 - _TAIL).T)
        columns = [
            entry(next(sides)) if callable(entry) else entry.take([0] * len(shares))
            for entry in self._entries
        ]
        return self._form.table(columns)

    def rows(self, shares: Array) -> Array:
        """Return the rows of the surrogate's predictor there."""
        X = self.table(shares)
        for step in self._steps:
            X = step.transform(X)
        return rows_for(self.surrogate, X)

    def normal_slopes(self, z: Array) -> tuple[Array, Array]:
        """Return the rows at normal points, and their derivatives (n, sides, d).

        The steps of a pipeline need not have any, so these are differences.
        """
        steps = np.vstack(
            [np.zeros(self.n_sides), _STEP * np.eye(self.n_sides) * self.has_quantiles]
        )
        points = ndtr(z[:, None] + steps).reshape(-1, self.n_sides)
        rows = self.rows(points).reshape(len(z), len(steps), -1)
        return rows[:, 0], (rows[:, 1:] - rows[:, :1]) / _STEP

    def warn_if_beyond(self, rows: Array) -> None:
        """Warn if some rows reach far past the runs."""
        runs = self._runs["X"][self._runs["counts"].any(axis=1)]
        low, high = runs.min(axis=0), runs.max(axis=0)
        beyond = np.abs(rows - rows.clip(low, high)) > (_REACH + 1e-9) * (high - low)
        if embedding := predictor_of(self.surrogate).committee.embedding:
            beyond &= ~embedding.is_involved
        if len(far := np.flatnonzero(beyond.mean(axis=0) > _SHARE)):
            labels = self.surrogate._form.labels
            names = listed([repr(labels[j] if labels else j) for j in far.tolist()], 5)
            warn(
                f"The inputs reach far beyond the runs in the surrogate's column "
                f"{names}, where its error bars are a guess. Add runs there."
            )


def _form_of(model: Any, steps: list[Any], inputs: Any) -> tuple[TableForm, int]:
    """Return the form of the rows that a model was fitted on, and their width."""
    # A surrogate reads any types, and narrow floats would round the samples.
    if len(steps) == 1:
        return steps[0]._form._replace(types=None), steps[0].n_features_in_
    # A step without a state need not have counted its columns.
    d = getattr(steps[0], "n_features_in_", None) or _width(inputs)
    if kept := getattr(model, "_form", None):
        return TableForm(**kept), d
    # scikit-learn's own pipeline keeps only the names, so the inputs' types must do.
    if (names := getattr(steps[0], "feature_names_in_", None)) is None:
        return TableForm(), d
    return TableForm(next(filter(find_spec, LIBRARIES), None), list(names)), d


def _width(inputs: Any) -> int:
    if hasattr(inputs, "rvs"):
        return np.size(inputs.rvs(random_state=0))
    return inputs.shape[-1] if hasattr(inputs, "shape") else len(inputs)


def _levels(entry: Any) -> Any:
    """Return the user's own levels in an array. One of pandas keeps its type."""
    if isinstance(entry, list):
        return np.fromiter(entry, object)
    entry = getattr(entry, "array", entry)
    return entry if type(entry).__module__.startswith("pandas") else np.asarray(entry)


def _drawn(distribution: Distribution, shares: Array) -> Array:
    """Return quantiles, as integers if they are counts."""
    found = distribution.quantiles(shares)
    is_whole = distribution.is_discrete and (found % 1 == 0).all()
    return found.astype(int) if is_whole and np.abs(found).max() < 2**53 else found

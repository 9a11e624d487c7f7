"""The surrogate: a committee of models, with error bars."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted

from .._estimator._attributes import as_columns
from .._estimator._parameters import outlier_policy
from .._estimator._storage import publish
from .._estimator._validation import Data, group_codes, report_findings
from .._model._layer_checks import check_sizes
from .._tangents import Tangents
from .._utils._checks import check_flag, check_number
from .._utils._matching import column_order, plain_labels_of
from .._utils._tables import as_table, is_frame, take_columns, take_rows
from .._utils._threads import one_scipy_thread
from ._fitted import FittedSurrogate
from ._fitting import cold_fit, warm_fit
from ._frames import TableForm
from ._goals._planner import MAX_POINTS, History
from ._goals._space import Space
from ._held_out import held_out_record
from ._input import known_noise, validated, without_placeholders
from ._knowledge import Knowledge
from ._race import Options
from ._recipes._network import check_network_size
from ._recipes._recipe import Recipe
from ._result import Fit, warn_of_jumps
from ._resuming import is_same_job, outline
from ._runs import Request
from ._suggest_arguments import (
    checked_goal,
    checked_input_constraints,
    checked_ranges,
    warn_if_off_the_runs,
)
from ._symmetry import Symmetry

if TYPE_CHECKING:
    from typing_extensions import Self


class TangentSurrogate(FittedSurrogate):
    """A regressor with error bars and nothing to tune, for a simulator's runs.

    It tries small networks, Gaussian processes and a plane, weighs them by their errors
    on held-out runs, and sizes its error bars by those. It learns the noise, a bias in
    the derivatives, and warps of the inputs and outputs. A column that spans decades is
    taken by its logarithm, unless y speaks against it. It takes up to 10,000 features
    and 100,000 outputs: hundreds of inputs are learned through their gradients, and a
    field through its modes. It keeps its training rows.

    Parameters
    ----------
    n_members : int or "auto", default="auto"
        The number of members that are tried beside the plane. "auto" tries one or two
        of each kind, and then variants of those that do well.
    hidden_layer_sizes : tuple of int or "auto", default="auto"
        The hidden layers of every network. "auto" varies them.
    noise : "auto", float, array-like of shape (n_outputs,) or dict, default="auto"
        The known deviation of the values' noise, in raw units and at the mean weight:
        one number, or one for each output. 0 says that the runs are exact, so the model
        passes through them. "auto" learns it.
    outliers : {"drop", "warn", "keep"}, default="drop"
        What `fit` does with a value or a derivative that lies far from the rest, and
        that neither its run's other numbers nor its neighbours bear out: set it aside
        and warn, only warn, or believe it.
    categorical_features : "from_dtype", None or array-like, default="from_dtype"
        The features whose values are levels, such as materials: those of a DataFrame's
        categorical dtype, none, or a list of names, of positions or of booleans. Their
        partials are ignored by `fit`, and NaN in a prediction.
    periodic_features : dict, default=None
        The period of some features, by name or position, such as ``{"angle": 360}``.
    symmetry : list, default=None
        Maps of the inputs that leave the outputs as they are. Each is a permutation p
        of the positions, for x ↦ x[p], or a matrix A of shape (d, d), for x ↦ A @ x.
        With their products they may number up to 200. The model keeps them exactly.
    monotonic_cst : array-like of shape (n_features,) or dict, default=None
        1 where y rises with a feature, −1 where it falls, and 0 where that is unknown;
        or a dict by name. It holds for all outputs, or is a dict of such by output. It
        is imposed over the box of the runs, wherever a search finds it to fail.
    convex_cst : the same form, default=None
        1 where y is convex along a feature, and −1 where it is concave.
    output_bounds : (low, high) or dict, default=None
        Limits that the outputs keep everywhere, where None is no limit; or a dict of
        such by output.
    warm_start : bool, default=False
        Let `fit` continue from the last fit's members, which is quicker after a few
        runs are added. Pass all the runs, old and new. The fit starts anew if they
        have grown by 30% since it last did or are of another kind, or if a new one
        lies far outside its error bar or far beyond the old ones.
    n_jobs : int, default=None
        The number of members that joblib fits at once.
    random_state : int, RandomState instance or None, default=None
        Seeds the networks' first weights.
    verbose : bool or int, default=False
        Show progress: a bar if tqdm is installed, otherwise a line for each member.

    Attributes
    ----------
    noise_ : ndarray of shape (n_outputs,)
        The deviation of the noise in each output, in raw units, at the mean weight.
        On exact data it is the small misfit that remains. If it varies over the
        region, this is its root mean square; see `predict_noise`.
    derivative_noise_ : ndarray of shape (n_outputs, n_directions) or None
        The same for each given derivative; NaN where none was known. It includes any
        bias that the values have shown.
    expected_error_ : ndarray of shape (n_outputs,)
        The RMSE to expect on new rows like the training ones, without the noise.
    held_out_prediction_, held_out_std_ : ndarray of y's shape
        Each row as a fit without it predicts it, and that prediction's error bar. They
        are NaN for a row that was never held out. Those fits had about 80% of the
        rows, so they err more than the final model.
    outliers_ : ndarray of int
        The rows with a value or a derivative that the fit took for wrong.
    cv_results_ : dict of ndarray or None
        What the fit tried: each member's description, held-out log score, number of
        folds, seconds and final weight. None in a model stored before it existed.
    n_features_in_ : int
        The number of features.
    feature_names_in_ : ndarray of str
        Their names, if X had them.

    Examples
    --------
    >>> import numpy as np
    >>> from sktangent import Tangents, TangentSurrogate
    >>> X = np.linspace(0, 6, 8)[:, None]
    >>> y, dy_dX = np.sin(X[:, 0]), np.cos(X)
    >>> surrogate = TangentSurrogate(random_state=0)
    >>> surrogate = surrogate.fit(X, y, tangents=Tangents.from_jacobian(X, y, dy_dX))
    >>> mean, std = surrogate.predict([[1.0]], return_std=True)
    >>> mean.round(4), std < 1e-4
    (array([0.8415]), array([ True]))
    """

    # Meta-estimators hand these on without being asked, so that none is dropped.
    __metadata_request__fit: ClassVar = {"tangents": True, "groups": True}

    n_features_in_: int
    _output_names: list[Any] | None
    _race: dict[str, Any]
    cv_results_: dict[str, Any] | None

    def __init__(
        self,
        n_members: int | str = "auto",
        *,
        hidden_layer_sizes: Sequence[int] | int | str = "auto",
        noise: Any = "auto",
        outliers: str = "drop",
        categorical_features: Any = "from_dtype",
        periodic_features: Any = None,
        symmetry: Any = None,
        monotonic_cst: Any = None,
        convex_cst: Any = None,
        output_bounds: Any = None,
        warm_start: bool = False,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: bool | int = False,
    ) -> None:
        self.n_members = n_members
        self.hidden_layer_sizes = hidden_layer_sizes
        self.noise = noise
        self.outliers = outliers
        self.categorical_features = categorical_features
        self.periodic_features = periodic_features
        self.symmetry = symmetry
        self.monotonic_cst = monotonic_cst
        self.convex_cst = convex_cst
        self.output_bounds = output_bounds
        self.warm_start = warm_start
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        tangents: Tangents | ArrayLike | None = None,
        *,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Fit the committee. If this fails, the model stays as it was.

        Parameters
        ----------
        X : array-like of shape (n, d)
            The rows, in raw units.
        y : array-like of shape (n,) or (n, m)
            The values. NaN means unknown; the row's derivatives and other outputs
            still count.
        sample_weight : array-like of shape (n,), optional
            Each row's relative precision: one over its noise's variance.
        tangents : Tangents or array-like of shape (n, k, d) or (1, k, d), optional
            Known derivatives. An array gives directions of invariance.
        groups : array-like of shape (n,), optional
            A label that related rows share, such as their specimen. The folds that
            choose settings and stop training keep them together.

        Returns
        -------
        self
        """
        options, outliers = self._options(), outlier_policy(self)
        raw, categories = validated(self, X, y, sample_weight, tangents)
        noise = known_noise(self.noise, raw)
        outliers = outliers if noise.any() else "keep"
        check_network_size(options.sizes, raw.X.shape[1], len(noise))
        raw, unplaced = without_placeholders(raw, categories, outliers)
        raw = raw._replace(groups=group_codes(groups, X, raw.targets.weights))
        knowledge = Knowledge.of(self, raw, categories, labels := plain_labels_of(X))
        symmetry, has_shape = (
            Symmetry.of(self, categories, labels),
            bool(knowledge.shape),
        )
        if symmetry and has_shape:
            raise ValueError(
                "monotonic_cst and convex_cst would break periodic_features and "
                "symmetry. Give the one kind or the other."
            )
        is_raw = symmetry.is_involved if symmetry else knowledge.is_curved
        request = Request(options, outliers, noise, is_raw, has_shape, symmetry, labels)
        maps = symmetry and [some.tolist() for some in symmetry[:2]]
        settings = (
            self.n_members,
            self.hidden_layer_sizes,
            noise.tolist(),
            has_shape,
            maps,
        )
        job = outline(raw, categories.levels, *settings)
        warm = self._warm_fit(raw, request, job)
        fit = knowledge.imposed(warm or cold_fit(raw, request))
        earlier = self._held_out if warm else None
        is_run = slice(None) if raw.targets.weights is None else raw.targets.weights > 0
        attributes = fit.errors | {
            "outliers_": np.union1d(fit.findings.rows, unplaced),
            "_predictor": fit.predictor,
            "_categories": categories,
            "_held_out": held_out_record(raw.X, fit.rows, fit.held, earlier),
            "_runs": {
                "X": np.array(raw.X[is_run]),
                "counts": fit.counts[is_run],
                "seed": options.seed,
            },
            "_form": TableForm.of(X),
            "_race": self._race
            if warm
            else job | {"recipes": [one.to_plain() for one in fit.recipes]},
            "cv_results_": self.cv_results_ if warm else as_columns(fit.trials),
        }
        if raw.tangents and raw.tangents[0].directions is None:
            noises = fit.errors["derivative_noise_"]
            attributes["derivative_noise_"] = categories.of_features(noises)
        report_findings(fit.findings, fit.data, y)
        warn_of_jumps(fit)
        publish(self, raw.columns | raw.targets.attributes | attributes)
        return self

    def _warm_fit(self, raw: Data, request: Request, job: dict[str, Any]) -> Fit | None:
        """Return the fit that goes on from the last one, if that is asked for."""
        if not (
            self.warm_start
            and self.__sklearn_is_fitted__()
            and is_same_job(job, self._race)
        ):
            return None
        if np.any(self._predictor.logarithms.floors * request.is_raw):
            return None
        recipes = [*map(Recipe.from_plain, self._race["recipes"])]
        return warm_fit(raw, request, self._predictor, recipes, self._runs["X"])

    def _options(self) -> Options:
        check_flag(self.warm_start, "warm_start")
        if not isinstance(self.verbose, bool | np.bool_):
            check_number(self.verbose, "verbose", 0, integer=True)
        if self.n_jobs is not None and not (
            isinstance(self.n_jobs, int | np.integer) and self.n_jobs
        ):
            raise ValueError(
                f"n_jobs={self.n_jobs!r} is not valid. Use None, a number of "
                "processes, or -1 for all cores."
            )
        return Options(
            check_number(self.n_members, "n_members", 1, 100, integer=True, auto=True),
            check_sizes(self.hidden_layer_sizes),
            int(check_random_state(self.random_state).randint(2**31)),
            self.n_jobs,
            bool(self.verbose),
        )

    def suggest(
        self,
        bounds: Any = None,
        n_points: int = 1,
        *,
        goal: str | Mapping[Any, str] = "accuracy",
        output: int | str = 0,
        constraints: Mapping[Any, Any] | None = None,
        candidates: ArrayLike | None = None,
        input_constraints: Any = None,
        pending: ArrayLike | None = None,
    ) -> Any:
        """Return the rows to run next.

        None has failed, or has already given the outputs that the goal needs. The
        choice allows for the derivatives that the new runs will bring.

        Parameters
        ----------
        bounds : array-like of shape (d, 2), list, DataFrame, dict or Bounds, optional
            An entry for each feature, or for some by label: (low, high); a frozen
            distribution such as `scipy.stats.randint` or `loguniform`; or a list of a
            categorical feature's levels. The default, also for an end that is None, is
            the range of the runs that gave a result, in whole numbers for a
            DataFrame's integer column and at least one period wide; with `candidates`,
            no limit.
        n_points : int, default=1
            The number of rows, up to 2,000.
        goal : {"accuracy", "minimize", "maximize", "boundary"} or dict
            Lower the error of all outputs over the region (the default); improve on the
            best run; or learn where the `constraints` begin to fail. A dict from
            outputs to "minimize" or "maximize" improves their Pareto front.
        output : int or str, default=0
            The output to optimise, by label or position.
        constraints : dict, optional
            A (low, high) for some outputs, where None is no limit. Equal ends fix an
            output.
        candidates : array-like of shape (n, d), optional
            The rows to choose among.
        input_constraints : LinearConstraint, NonlinearConstraint or list, optional
            SciPy's constraints, on the vector of the features that are not categorical.
        pending : array-like of shape (n, d), optional
            Runs that are under way.

        Returns
        -------
        ndarray or DataFrame of shape (n_points, d)
            In raw units, and in the form of the training rows or of `candidates`.
        """
        check_is_fitted(self)
        logarithms, runs = self._predictor.logarithms, self._runs
        X, counts, labels = runs["X"], runs["counts"], self._form.labels
        kind, aim = checked_goal(
            goal, output, constraints, self._output_names, counts.shape[1]
        )
        good = self._categories.codes_of(X[counts.any(axis=1)])
        known = None if candidates is not None else good
        if known is not None and (embedding := self._predictor.committee.embedding):
            periods = embedding.periods[: known.shape[1]]
            known = np.vstack([known, known.min(axis=0) + periods])
        ranges = checked_ranges(bounds, known, self._categories, self._form)
        limits = checked_input_constraints(input_constraints, self._categories)
        space = Space(ranges, limits, self._categories, logarithms)
        is_idle = pending is None or not len(as_table(pending))
        waiting = X[:0] if is_idle else self._asked_rows(pending, "pending")
        n_points = check_number(n_points, "n_points", 1, MAX_POINTS + 1, integer=True)
        planner = kind(
            self._predictor.after_logarithms(),
            History(logarithms.value(X), counts, logarithms.value(waiting)),
            aim,
            space,
            np.random.default_rng([runs["seed"], len(X)]),
            n_points,
        )
        with one_scipy_thread():
            if candidates is not None:
                pool = logarithms.value(self._asked_rows(candidates, "candidates"))
                return take_rows(as_table(candidates), planner.in_pool(pool, n_points))
            found = space.codes(planner.in_space(n_points))
        numeric = self._categories.is_numeric
        warn_if_off_the_runs(found * numeric, good * numeric, labels)
        return self._form.table(self._categories.decoded(found), space.ends)

    def _asked_rows(self, rows: Any, name: str) -> Any:
        if is_frame(rows) and not hasattr(self, "feature_names_in_"):
            order = column_order(
                plain_labels_of(rows), self._form.labels, name, "X had"
            )
            rows = rows if order is None else take_columns(rows, order)
        return self._rows(rows).astype(float)

"""The surrogate: a committee of models, with error bars."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial import KDTree
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.exceptions import UndefinedMetricWarning
from sklearn.metrics import r2_score
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted

from .._data._decades import Logarithms
from .._data._observations import Observations
from .._estimator._parameters import outlier_policy
from .._estimator._storage import Stored, publish
from .._estimator._validation import (
    Data,
    query_rows,
    report_findings,
    require_y,
    row_weights,
    scored,
)
from .._model._layer_checks import check_sizes
from .._selection._screen import Scope
from .._tangents import Tangents, as_directions
from .._utils._checks import check_flag, check_number
from .._utils._matching import matched, plain_labels_of
from .._utils._tables import as_floats, as_table, dense, is_frame, take_rows
from .._utils._threads import one_scipy_thread
from .._utils._warning import warn
from ..engine._layer import Array
from ._asking import (
    as_frame,
    checked_box,
    checked_goal,
    frame_library,
    warn_if_off_the_runs,
)
from ._committee import Committee
from ._fitting import Wishes, raced, refreshed
from ._input import counts_of, in_logarithms, screened_runs, validated
from ._plain import committee_from_plain, committee_to_plain
from ._planning import MOST_RESPONSES, Planner, Runs

if TYPE_CHECKING:
    from typing_extensions import Self

# A warm start holds a new race once the rows have grown by this factor.
_MOST_GROWTH = 1.3
# Or if a new run is missed by so many error bars, and this share of the deviation.
_MOST_SURPRISE, _LEAST_SURPRISE = 10.0, 1e-3


class TangentSurrogate(Stored, RegressorMixin, BaseEstimator):
    """A regressor with error bars and nothing to tune, for a simulator's runs.

    It is a committee of small networks and Gaussian processes, weighted by their
    evidence. Each learns the noise of the values and of the derivatives, and most
    learn a warp of each input and output. A column that spans decades is taken by its
    logarithm, unless y speaks against it. It takes up to 128 features, 64 outputs
    and 3,000,000 values and derivatives, 1,100 in a row, and keeps its training rows.

    Parameters
    ----------
    n_members : int or "auto", default="auto"
        The number of members that are tried. "auto" is up to eight, by the data.
    hidden_layer_sizes : tuple of int or "auto", default="auto"
        The hidden layers of every network. "auto" varies them.
    outliers : {"drop", "warn", "keep"}, default="drop"
        What `fit` does with a value or a derivative that lies far from all the other
        data: set it aside and warn, only warn, or not look.
    warm_start : bool, default=False
        Let `fit` continue from the last fit's members, which is quicker after a few
        runs are added. Pass all the runs, old and new. The fit starts anew if they
        have grown by 30% since it last did, are of another kind, or a new one among
        the old lies far outside its error bar.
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
        On exact data it is the small misfit that remains.
    derivative_noise_ : ndarray of shape (n_outputs, n_directions) or None
        The same for each given derivative; NaN where none was known.
    expected_error_ : ndarray of shape (n_outputs,)
        The RMSE to expect on new rows like the training ones, without the noise.
    outliers_ : ndarray of int
        The rows with a value or a derivative that the fit found wild.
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
    __metadata_request__fit: ClassVar = {"tangents": True}
    __metadata_request__predict: ClassVar = {"return_std": True}

    n_features_in_: int
    _committee: Committee
    _floors: Array
    _is_flat: bool
    _output_names: list[Any] | None
    _runs: dict[str, Any]
    _race: dict[str, Any]
    noise_: Array

    def __init__(
        self,
        n_members: int | str = "auto",
        *,
        hidden_layer_sizes: Sequence[int] | int | str = "auto",
        outliers: str = "drop",
        warm_start: bool = False,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: bool | int = False,
    ) -> None:
        self.n_members = n_members
        self.hidden_layer_sizes = hidden_layer_sizes
        self.outliers = outliers
        self.warm_start = warm_start
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return "_committee" in vars(self)

    def _plain(self, state: dict[str, Any]) -> dict[str, Any]:
        if "_committee" in state:
            state["_committee"] = committee_to_plain(state["_committee"])
        return state

    def _typed(self, state: dict[str, Any]) -> dict[str, Any]:
        if "_committee" in state:
            state["_committee"] = committee_from_plain(state["_committee"])
        return state

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        tangents: Tangents | ArrayLike | None = None,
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

        Returns
        -------
        self
        """
        wishes, scope = self._wishes(), Scope(outlier_policy(self))
        raw = validated(self, X, y, sample_weight, tangents)
        earlier = self._committee if self._resumes(raw) else None
        values = np.asarray(raw.targets.values)
        logarithms = (
            self._logarithms
            if earlier
            else Logarithms.chosen(raw.X, values, counts_of(raw))
        )
        data = in_logarithms(raw, logarithms)
        problem, screening, findings = screened_runs(data, scope, earlier)
        observations, scaling = Observations.of(problem), problem.source.scaling
        members = (
            refreshed(earlier.members, observations, screening, wishes)
            if earlier
            else []
        ) or raced(observations, screening, wishes)
        is_run = slice(None) if raw.targets.weights is None else raw.targets.weights > 0
        committee, error = Committee.of(members, observations.size, scaling)
        attributes = _noise_attributes(
            committee, data, logarithms, observations.counts
        ) | {
            "expected_error_": error,
            "outliers_": findings.rows,
            "_committee": committee,
            "_floors": logarithms.floors,
            "_runs": {
                "X": np.array(raw.X[is_run]),
                "counts": counts_of(raw, findings)[is_run],
                "labels": plain_labels_of(X),
                "library": frame_library(X),
                "seed": wishes.seed,
            },
            "_race": self._race if earlier else self._outline(data),
        }
        report_findings(findings, data, y)
        publish(self, data.columns | data.targets.attributes | attributes)
        return self

    @property
    def _logarithms(self) -> Logarithms:
        """The map from raw rows to those that the committee knows."""
        return Logarithms(self._floors)

    def _outline(self, data: Data) -> dict[str, Any]:
        """Return the number of rows, and what a warm start needs unchanged."""
        forms = [
            (t.shape[1], t.directions is None, t.targets is None) for t in data.tangents
        ]
        columns = {
            name: np.ravel(value).tolist() for name, value in data.columns.items()
        }
        names = data.targets.attributes["_output_names"]
        settings = str(self.n_members), str(self.hidden_layer_sizes)
        return {
            "n_rows": len(data.X),
            "form": [columns, data.targets.head.n_outputs, forms, settings, names],
        }

    def _resumes(self, data: Data) -> bool:
        """Tell whether the last race's winners still suit these data."""
        if not (self.warm_start and self.__sklearn_is_fitted__()):
            return False
        now, then = self._outline(data), self._race
        if (
            now["form"] != then["form"]
            or not 1 <= now["n_rows"] / then["n_rows"] <= _MOST_GROWTH
        ):
            return False
        # So must the units: these could be the runs of another simulator.
        committee, Z = self._committee, self._logarithms.value(data.X)
        gaps = np.abs(committee.value(Z) - data.targets.values)
        usual = np.nanmedian(gaps, axis=0)
        if (usual >= committee.outputs.scale / 10 + 2 * self.noise_).any():
            return False
        # A few steps cannot take in a run among the old ones that the model ruled out.
        old = self._runs["X"]
        is_new = KDTree(old).query(data.X)[0] > 0
        is_new &= (data.X.clip(old.min(axis=0), old.max(axis=0)) == data.X).all(axis=1)
        promised = np.hypot(committee.deviation(Z[is_new])[:, 0], self.noise_)
        least = _LEAST_SURPRISE * committee.outputs.scale
        return not (gaps[is_new] > _MOST_SURPRISE * promised + least).any()

    def _wishes(self) -> Wishes:
        check_flag(self.warm_start, "warm_start")
        if not isinstance(self.verbose, bool):
            check_number(self.verbose, "verbose", 0, integer=True)
        if self.n_jobs is not None and not (
            isinstance(self.n_jobs, int | np.integer) and self.n_jobs
        ):
            raise ValueError(
                f"n_jobs={self.n_jobs!r} is not valid. Use None, a number of "
                "processes, or -1 for all cores."
            )
        return Wishes(
            check_number(self.n_members, "n_members", 1, 100, integer=True, auto=True),
            check_sizes(self.hidden_layer_sizes),
            int(check_random_state(self.random_state).randint(2**31)),
            self.n_jobs,
            bool(self.verbose),
        )

    def _rows(self, X: Any) -> Array:
        return dense(query_rows(self, X))

    def _shown(self, outputs: Array, axis: int) -> Array:
        return outputs.squeeze(axis) if self._is_flat else outputs

    def predict(self, X: ArrayLike, return_std: bool = False) -> Any:
        """Return the predicted values.

        Parameters
        ----------
        X : array-like of shape (n, d)
            The rows.
        return_std : bool, default=False
            Also return the error bars.

        Returns
        -------
        mean : ndarray of shape (n,) or (n, m)
            Shaped as the y of the fit.
        std : ndarray of the same shape
            Only if asked for. The true value is within 1.96 × `std` of the mean in
            about 95% of rows. A new run's noise comes on top.
        """
        X = self._rows(X)
        Z = self._logarithms.value(X)
        mean = self._shown(self._committee.value(Z), 1)
        if not return_std:
            return mean
        return mean, self._shown(self._committee.deviation(Z)[:, 0], 1)

    def predict_jacobian(self, X: ArrayLike, return_std: bool = False) -> Any:
        """Return the partial derivatives of the prediction, in raw units.

        Parameters
        ----------
        X : array-like of shape (n, d)
            The rows.
        return_std : bool, default=False
            Also return the error bars.

        Returns
        -------
        mean : ndarray
            Of the prediction's shape, followed by (d,).
        std : ndarray of the same shape
            Only if asked for.
        """
        X = self._rows(X)
        Z, slopes = self._logarithms.value(X), self._logarithms.slopes(X)[:, None]
        mean = self._committee.jacobian(Z)
        mean *= slopes
        if not return_std:
            return self._shown(mean, 1)
        std = self._committee.deviation(Z, np.eye(X.shape[1])[None]).swapaxes(1, 2)
        return self._shown(mean, 1), self._shown(std * slopes, 1)

    def predict_hessian(self, X: ArrayLike) -> Array:
        """Return the second partial derivatives of the prediction, in raw units.

        Parameters
        ----------
        X : array-like of shape (n, d)
            The rows.

        Returns
        -------
        ndarray
            Of the prediction's shape, followed by (d, d).
        """
        X = self._rows(X)
        logarithms, committee = self._logarithms, self._committee
        hessian = committee.hessian(Z := logarithms.value(X))
        if logarithms.floors.any():
            slopes, diagonal = logarithms.slopes(X)[:, None], np.arange(X.shape[1])
            hessian *= slopes[..., None] * slopes[..., None, :]
            bends = logarithms.bends(X)[:, None]
            hessian[..., diagonal, diagonal] += committee.jacobian(Z) * bends
        return self._shown(hessian, 1)

    def predict_derivative(
        self, X: ArrayLike, directions: ArrayLike, return_std: bool = False
    ) -> Any:
        """Return the derivatives of the prediction along some directions.

        Parameters
        ----------
        X : array-like of shape (n, d)
            The rows.
        directions : array-like of shape (n, k, d) or (1, k, d)
            The directions, in raw units.
        return_std : bool, default=False
            Also return the error bars.

        Returns
        -------
        mean : ndarray
            Of shape (n, k), followed by the shape of one row's prediction.
        std : ndarray of the same shape
            Only if asked for.
        """
        X = self._rows(X)
        v = as_directions(directions, *X.shape)
        if (logarithms := self._logarithms).floors.any():
            X, v = logarithms.value(X), v * logarithms.slopes(X)[:, None]
        mean = self._shown(self._committee.derivative(X, v), 2)
        if not return_std:
            return mean
        return mean, self._shown(self._committee.deviation(X, v), 2)

    def suggest(
        self,
        bounds: ArrayLike | Mapping[Any, Any] | None = None,
        n_points: int = 1,
        *,
        goal: str = "accuracy",
        output: int | str = 0,
        constraints: Mapping[Any, Any] | None = None,
        candidates: ArrayLike | None = None,
    ) -> Any:
        """Return the rows to run next.

        None has failed, or has already given the outputs that the goal needs. The
        choice allows for the derivatives that the new runs will bring.

        Parameters
        ----------
        bounds : array-like of shape (d, 2), DataFrame or dict, optional
            A (low, high) for each feature, or for some by label. The default is the
            range of the runs that gave a result; with `candidates`, no limit.
        n_points : int, default=1
            The number of rows. Times the numbers in one output's run, up to 2,000.
        goal : {"accuracy", "minimize", "maximize"}, default="accuracy"
            Lower the error of all outputs over the region, or improve on the best run.
        output : int or str, default=0
            The output to optimise, by label or position.
        constraints : dict, optional
            A (low, high) for some outputs, where None is no limit.
        candidates : array-like of shape (n, d), optional
            The rows to choose among.

        Returns
        -------
        ndarray or DataFrame of shape (n_points, d)
            In raw units, and in the form of the training rows or of `candidates`.
        """
        check_is_fitted(self)
        committee, logarithms, runs = self._committee, self._logarithms, self._runs
        X, counts, labels = runs["X"], runs["counts"], runs["labels"]
        aim = checked_goal(
            goal, output, constraints, self._output_names, counts.shape[1]
        )
        good = X[counts.any(axis=1)]
        box = np.c_[good.min(axis=0), good.max(axis=0)]
        if candidates is not None:
            box[:] = -np.inf, np.inf
        box = checked_box(bounds, box, labels)
        planner = Planner(
            committee,
            Runs(logarithms.value(X), counts),
            aim,
            logarithms.value(box.T).T,
            np.random.default_rng([runs["seed"], len(X)]),
        )
        most = MOST_RESPONSES // (2 * planner.width)
        n_points = check_number(n_points, "n_points", 1, most + 1, integer=True)
        with one_scipy_thread():
            if candidates is None:
                found = logarithms.inverse(planner.in_box(n_points)).clip(*box.T)
                warn_if_off_the_runs(found, good, labels)
                names = getattr(self, "feature_names_in_", None)
                return as_frame(found, runs["library"], names)
            ordered = candidates
            if is_frame(candidates) and not hasattr(self, "feature_names_in_"):
                ordered = matched(candidates, labels, "candidates", "X had")
            pool = logarithms.value(self._rows(ordered).astype(float))
            return take_rows(as_table(candidates), planner.in_pool(pool, n_points))

    def score(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> float:
        """Return R² on the known values, averaged over the outputs.

        Parameters
        ----------
        X : array-like of shape (n, d)
            The rows.
        y : array-like of shape (n,) or (n, m)
            The true values. NaN is passed over.
        sample_weight : array-like of shape (n,), optional
            The weight of each row.

        Returns
        -------
        float
        """
        y, sample_weight = scored(self, X, y, sample_weight, allow_nan=True)
        rows = self._rows(X)
        found = self._committee.value(self._logarithms.value(rows))
        weights = row_weights(sample_weight, rows)
        values = require_y(self, as_floats(y, "y", True), rows).reshape(len(rows), -1)
        if values.shape != found.shape:
            raise ValueError(
                f"y has {values.shape[1]} output(s), and the surrogate has "
                f"{found.shape[1]}. Give those of the fit."
            )
        weights = np.ones(len(rows)) if weights is None else weights
        scores = [
            r2_score(true[known], ours[known], sample_weight=weights[known])
            for true, ours in zip(values.T, found.T, strict=True)
            if (known := ~np.isnan(true) & (weights > 0)).sum() > 1
        ]
        if not scores:
            warn("R² needs two known values of an output.", UndefinedMetricWarning)
        return float(np.mean(scores or np.nan))


def _noise_attributes(
    committee: Committee, data: Data, logarithms: Logarithms, counts: Array
) -> dict[str, Any]:
    noise = np.where(counts > 0, committee.noise, np.nan) * committee.outputs.scale
    partials = None
    if data.tangents and data.tangents[0].targets is not None:
        v, scale = data.tangents[0].directions, committee.inputs.scale
        # Inside, each direction has unit length.
        if v is None:
            centre = logarithms.inverse(committee.inputs.offset[None])
            lengths = logarithms.slopes(centre)[0] / scale
        else:
            lengths = np.sqrt(((v / scale) ** 2).sum(2).mean(0))
        partials = noise[1 : 1 + len(lengths)].T * lengths
    return {"noise_": noise[0], "derivative_noise_": partials}

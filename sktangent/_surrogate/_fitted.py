"""What a fitted surrogate predicts."""

from __future__ import annotations

from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.exceptions import UndefinedMetricWarning
from sklearn.metrics import r2_score
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from .._data._categories import Categories
from .._estimator._storage import Stored
from .._estimator._validation import (
    query_rows,
    require_y,
    row_weights,
    scored,
)
from .._tangents import as_directions
from .._utils._checks import check_number
from .._utils._tables import as_floats, dense
from .._utils._warning import warn
from ..engine._layer import Array
from ._draws import Draws
from ._frames import TableForm
from ._predictor import Predictor


class FittedSurrogate(Stored, RegressorMixin, BaseEstimator):
    """The predictions of a surrogate, and its stored form."""

    __metadata_request__predict: ClassVar = {"return_std": True, "return_cov": True}

    _predictor: Predictor
    _categories: Categories
    _held_out: dict[str, Any]
    _runs: dict[str, Any]
    _form: TableForm
    _is_flat: bool
    noise_: Array

    def __sklearn_is_fitted__(self) -> bool:
        return "_predictor" in vars(self)

    def _plain(self, state: dict[str, Any]) -> dict[str, Any]:
        if "_predictor" in state:
            state["_committee"] = state.pop("_predictor").to_plain()
            state["_categories"] = list(state["_categories"][:3])
            state["_form"] = state["_form"]._asdict()
        return state

    def _typed(self, state: dict[str, Any]) -> dict[str, Any]:
        if "_committee" in state:
            state["_predictor"] = Predictor.from_plain(state.pop("_committee"))
            state["_categories"] = Categories(*state["_categories"])
            state["_form"] = TableForm(**state["_form"])
        return state

    def _rows(self, X: Any) -> Array:
        """Return checked rows, with an indicator for each level of a category."""
        rows = dense(query_rows(self, X))
        return self._categories.one_hot(rows)

    def _shown(self, outputs: Array, axis: int) -> Array:
        return outputs.squeeze(axis) if self._is_flat else outputs

    def _on_all_rows(self, part: int) -> Array:
        check_is_fitted(self)
        record = self._held_out
        found = np.full((record["n_rows"], len(self.noise_)), np.nan)
        found[record["rows"]] = record["held"][part]
        return self._shown(found, 1)

    @property
    def held_out_prediction_(self) -> Array:
        """Each row as a fit without it predicts it; NaN if it was never held out."""
        return self._on_all_rows(0)

    @property
    def held_out_std_(self) -> Array:
        """The error bars of `held_out_prediction_`, without the noise."""
        return self._on_all_rows(1)

    def predict(
        self, X: ArrayLike, return_std: bool = False, return_cov: bool = False
    ) -> Any:
        """Return the predicted values.

        Parameters
        ----------
        X : array-like of shape (n, d)
            The rows.
        return_std : bool, default=False
            Also return the error bars.
        return_cov : bool, default=False
            Also return the covariance of the errors between the rows.

        Returns
        -------
        mean : ndarray of shape (n,) or (n, m)
            Shaped as the y of the fit.
        std : ndarray of the same shape
            Only if asked for. The true value is within 1.96 × `std` of the mean in
            about 95% of rows. A new run's noise comes on top.
        cov : ndarray of shape (n, n), or (n, n, m) for several outputs
            Only if asked for. Its diagonal is `std` squared.
        """
        if return_std and return_cov:
            raise ValueError(
                "return_std and return_cov are both set. Ask for one: the deviations "
                "are the roots of the covariance's diagonal."
            )
        X = self._rows(X)
        mean = self._shown(self._predictor.value(X), 1)
        if return_cov:
            return mean, _one_squeezed(self._predictor.covariance(X), 2)
        if not return_std:
            return mean
        return mean, self._shown(self._predictor.deviation(X), 1)

    def sample_y(
        self, X: ArrayLike, n_samples: int = 1, random_state: Any = 0
    ) -> Array:
        """Return functions that the true one might be, at some rows.

        One seed gives the same functions at any rows. They scatter around the
        prediction by its error bars, and have no noise.

        Parameters
        ----------
        X : array-like of shape (n, d)
            The rows.
        n_samples : int, default=1
            The number of functions.
        random_state : int, RandomState instance or None, default=0
            Picks the functions.

        Returns
        -------
        ndarray of shape (n, n_samples), or (n, m, n_samples) for several outputs
        """
        X = self._rows(X)
        count = check_number(n_samples, "n_samples", 1, integer=True)
        seed = int(check_random_state(random_state).randint(2**31))
        return _one_squeezed(draws_of(self, count, seed).at(X), 1)

    def predict_noise(self, X: ArrayLike) -> Array:
        """Return the deviation of a new run's noise, at the mean weight.

        It is `noise_` at every row, unless the runs show that the noise varies.

        Parameters
        ----------
        X : array-like of shape (n, d)
            The rows.

        Returns
        -------
        ndarray
            Shaped as the prediction.
        """
        X = self._rows(X)
        return self._shown(self._predictor.noise_factors(X) * self.noise_, 1)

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
        own = self._categories.of_features
        mean = self._shown(own(self._predictor.jacobian(X)), 1)
        if not return_std:
            return mean
        return mean, self._shown(own(self._predictor.jacobian_deviation(X)), 1)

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
        own = self._categories.of_features
        return self._shown(own(own(self._predictor.hessian(X)).swapaxes(2, 3)), 1)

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
        X, v = self._rows(X), as_directions(directions, X)
        v, is_known = self._categories.directions(v)
        factors = np.where(is_known, 1, np.nan)[..., None]
        mean = self._shown(self._predictor.derivative(X, v) * factors, 2)
        if not return_std:
            return mean
        return mean, self._shown(
            self._predictor.derivative_deviation(X, v) * factors, 2
        )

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
        found = self._predictor.value(rows)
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


def _one_squeezed(outputs: Array, axis: int) -> Array:
    """Drop the axis of a lone output, as scikit-learn's Gaussian process does."""
    return outputs.squeeze(axis) if outputs.shape[axis] == 1 else outputs


def predictor_of(surrogate: FittedSurrogate) -> Predictor:
    """Return a fitted surrogate's map from raw rows."""
    return surrogate._predictor


def categories_of(surrogate: FittedSurrogate) -> Categories:
    """Return the levels of its categorical features."""
    return surrogate._categories


def runs_of(surrogate: FittedSurrogate) -> dict[str, Any]:
    """Return its training rows, with what they count for."""
    return surrogate._runs


def rows_for(surrogate: FittedSurrogate, X: Any) -> Array:
    """Return a user's rows as its predictor takes them."""
    return surrogate._rows(X)


def held_out_errors(surrogate: FittedSurrogate) -> Array:
    """Return how far the folds' predictions were from the final ones, (rows, m)."""
    held = surrogate._held_out
    return np.nan_to_num(held["held"][0] - surrogate._predictor.value(held["X"]))


def draws_of(surrogate: FittedSurrogate, count: int, seed: int) -> Draws:
    """Return some of its random functions."""
    return Draws(surrogate._predictor, held_out_errors(surrogate), count, seed)

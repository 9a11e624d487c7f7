"""What the three estimators offer once they are fitted."""

from __future__ import annotations

import math
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import (
    BaseEstimator,
    ClassNamePrefixFeaturesOutMixin,
    TransformerMixin,
)
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from .._model._architecture import Architecture
from .._model._frozen import frozen_layers
from .._model._heads import Task
from .._tangents import as_directions
from .._utils._tables import dense
from .._utils._wrappers import steps_of, unwrapped
from ..engine import Layer, Network
from ..engine._layer import Array, Parameters
from ._attributes import model_of
from ._dense import DenseArrays, folded_encoding
from ._docs import with_shared_docs
from ._plain import to_plain, to_typed
from ._storage import Stored
from ._validation import query_rows


@with_shared_docs
class FittedNetwork(
    Stored, ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator
):
    """Predictions and derivatives, from the fitted attributes alone.

    No method here reads a parameter, so `set_params` cannot change a prediction.
    """

    coefs_, intercepts_ = DenseArrays(), DenseArrays()
    input_layer_parameters_: list[list[Array]]
    input_offset_: Array
    input_scale_: Array
    output_offset_: Array
    output_scale_: Array
    n_features_in_: int
    _architecture: Architecture
    _task: ClassVar[Task]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = self._task is not Task.RECONSTRUCTION
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return "coefs_" in vars(self)

    def _plain(self, state: dict[str, Any]) -> dict[str, Any]:
        return to_plain(state)

    def _typed(self, state: dict[str, Any]) -> dict[str, Any]:
        return to_typed(state, self._task)

    @property
    def _n_features_out(self) -> int:
        return self._architecture.encoder.shapes[-1][0]

    @property
    def network_(self) -> Network:
        """The fitted network, from scaled rows to scaled values or probabilities."""
        check_is_fitted(self)
        return model_of(self).predictor.network

    @property
    def parameters_(self) -> list[Parameters]:
        """The arrays of each layer of `network_`, as its methods take them."""
        check_is_fitted(self)
        return list(model_of(self).predictor.parameters)

    @property
    def activation_(self) -> list[Any]:
        """The activation after each of `coefs_` but the last.

        Under constraints, SiLU is softplus.
        """
        check_is_fitted(self)
        encoding = folded_encoding(self._architecture)
        first = [encoding.activation] if encoding else []
        return [*first, *self._architecture.activations]

    def frozen_layers(self, n_layers: int | None = None) -> list[Layer]:
        """Return fitted layers as `input_layers` that another model will not train.

        They carry this model's scaling of X, which the other then uses.

        Parameters
        ----------
        n_layers : int, default=None
            How many of `network_.layers` to take, activations included. None takes
            all up to the last hidden layer, and so computes `transform`.

        Returns
        -------
        list of Layer
            Copies. You may append layers to train.
        """
        check_is_fitted(self)
        return frozen_layers(model_of(self), n_layers)

    def _shown(self, outputs: Array, axis: int) -> Array:
        """Give the axis of the outputs the form that users see."""
        return outputs

    def _without_slope(self, X: Any) -> Array | None:
        """Return the mask of the categories and the missing cells, if there are any."""
        encoding = self._architecture.encoding
        if encoding and encoding.tables:  # Without any, only NaN has no slope.
            x = model_of(self).inputs.apply(X)
            return encoding.is_missing(x) | encoding.is_category
        cells = X.data if sparse.issparse(X) else X
        return np.isnan(dense(X)) if math.isnan(cells.sum()) else None

    def _along(self, found: Array, X: Any, v: Array) -> Array:
        """Put NaN into derivatives (n, k, m) along directions that move such a cell."""
        if (is_fixed := self._without_slope(X)) is not None:
            found[((v != 0) & is_fixed[:, None]).any(axis=2)] = np.nan
        return found

    def _by_feature(self, found: Array, X: Any) -> Array:
        """Put NaN into partials (n, m, d, …) for such a cell."""
        if (is_fixed := self._without_slope(X)) is not None:
            for axis in range(2, found.ndim):
                np.moveaxis(found, axis, 1)[is_fixed] = np.nan
        return found

    def transform(self, X: ArrayLike) -> Array:
        """Return the last hidden layer, which for an autoencoder is the code.

        {parameters_X}

        Returns
        -------
        ndarray of shape (n, n_units)
        """
        X = query_rows(self, X)
        return model_of(self).encoder.value(X)

    def transform_derivative(self, X: ArrayLike, directions: ArrayLike) -> Array:
        """Return the derivatives of `transform` along some directions.

        {parameters_X}
        {directions}

        Returns
        -------
        ndarray of shape (n, k, n_units)
        """
        X, v = query_rows(self, X), as_directions(directions, X)
        return self._along(model_of(self).encoder.derivative(X, v), X, v)

    def predict_jacobian(self, X: ArrayLike) -> Array:
        """Return the partial derivatives of the prediction, in raw units.

        A classifier gives those of `predict_proba`. A category or a missing cell has
        none, and gives NaN.

        {parameters_X}

        Returns
        -------
        ndarray
            Of the prediction's shape, followed by (d,).
        """
        X = query_rows(self, X)
        found = self._by_feature(model_of(self).predictor.jacobian(X), X)
        return self._shown(found, axis=1)

    def predict_hessian(self, X: ArrayLike) -> Array:
        """Return the second partial derivatives of the prediction, in raw units.

        A classifier gives those of `predict_proba`. A category or a missing cell has
        none, and gives NaN.

        {parameters_X}

        Returns
        -------
        ndarray
            Of the prediction's shape, followed by (d, d).
        """
        X = query_rows(self, X)
        found = self._by_feature(model_of(self).predictor.hessian(X), X)
        return self._shown(found, axis=1)

    def predict_derivative(self, X: ArrayLike, directions: ArrayLike) -> Array:
        """Return the derivatives of the prediction along some directions.

        A classifier gives those of `predict_proba`. A category or a missing cell has
        none, and gives NaN.

        {parameters_X}
        {directions}

        Returns
        -------
        ndarray
            Of shape (n, k), followed by the shape of one row's prediction.
        """
        X, v = query_rows(self, X), as_directions(directions, X)
        found = self._along(model_of(self).predictor.derivative(X, v), X, v)
        return self._shown(found, axis=2)


def answering(estimator: Any) -> Any:
    """Return the estimator that gives derivatives: a search does not pass them on."""
    model = unwrapped(estimator)
    if not hasattr(model, "predict_derivative"):
        raise ValueError(
            f"{type(model).__name__} has no predict_derivative. Use an estimator of "
            "sktangent, or a TangentPipeline in place of a Pipeline."
        )
    return model


def output_labels_of(estimator: Any) -> list[Any] | None:
    """Return the labels of y that a model, a pipeline or a search was fitted on."""
    return getattr(answering(steps_of(estimator)[-1]), "_output_names", None)

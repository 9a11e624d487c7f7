"""What the three estimators offer once they are fitted."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import (
    BaseEstimator,
    ClassNamePrefixFeaturesOutMixin,
    TransformerMixin,
)
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from ._architecture import Architecture
from ._predicting import RawMap
from ._scaling import Scale
from ._storage import Stored
from ._tables import FLOATS, is_frame, reject_text
from ._tangents import as_directions
from .engine._layer import Array


class FittedNetwork(
    Stored, ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator
):
    """Predictions and derivatives, from the fitted attributes alone.

    No method here reads a parameter, so `set_params` cannot change a prediction.
    """

    coefs_: list[Array]
    intercepts_: list[Array]
    input_layer_parameters_: list[list[Array]]
    input_offset_: Array
    input_scale_: Array
    output_offset_: Array
    output_scale_: Array
    n_features_in_: int
    _description: dict[str, Any]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return "coefs_" in vars(self)

    def _derive(self) -> None:
        if hasattr(self, "_description"):
            self._derived = Architecture(self._description)

    @property
    def _n_features_out(self) -> int:
        return self._derived.encoder.shapes[-1][0]

    def _rows(self, X: Any) -> Any:
        """Check the rows given to a fitted model."""
        state = vars(self)
        # An optimiser asks for one plain row at a time, and the full check would cost
        # many times the prediction.
        if (
            type(X) is np.ndarray
            and "coefs_" in state
            and X.shape == (1, self.n_features_in_)
            and X.dtype.char in "df"
            and "feature_names_in_" not in state
            and math.isfinite(sum(X.tolist()[0]))
        ):
            return X
        check_is_fitted(self)
        reject_text(X, "X")
        # Integers become floats a chunk at a time.
        dtype = FLOATS if is_frame(X) else "numeric"
        X = validate_data(self, X, reset=False, accept_sparse="csr", dtype=dtype)
        return X.astype(float) if X.dtype.kind == "O" else X

    def _map(self, part: str = "predictor") -> RawMap:
        """Return one of the architecture's networks, by its name there."""
        architecture = self._derived
        parameters = architecture.parameters(
            self.coefs_, self.intercepts_, self.input_layer_parameters_
        )
        is_decoder = part == "decoder"
        return RawMap(
            getattr(architecture, part),
            parameters[len(architecture.encoder.layers) :]
            if is_decoder
            else parameters,
            None if is_decoder else Scale(self.input_offset_, self.input_scale_),
            None
            if part == "encoder"
            else Scale(self.output_offset_, self.output_scale_),
            self.coefs_[0].dtype,
            architecture.row_size,
        )

    def _shown(self, outputs: Array, axis: int) -> Array:
        """Give the axis of the outputs the form that users see."""
        return outputs

    def transform(self, X: ArrayLike) -> Array:
        """Return the last hidden layer, which for an autoencoder is the code.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n, d)
            The rows.

        Returns
        -------
        ndarray of shape (n, n_units)
        """
        X = self._rows(X)
        return self._map("encoder").value(X)

    def transform_derivative(self, X: ArrayLike, directions: ArrayLike) -> Array:
        """Return the derivatives of `transform` along some directions.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n, d)
            The rows.
        directions : array-like of shape (n, k, d) or (1, k, d)
            The directions, in raw units.

        Returns
        -------
        ndarray of shape (n, k, n_units)
        """
        X = self._rows(X)
        return self._map("encoder").derivative(X, as_directions(directions, *X.shape))

    def predict_jacobian(self, X: ArrayLike) -> Array:
        """Return the partial derivatives of the prediction, in raw units.

        A classifier gives those of `predict_proba`.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n, d)
            The rows.

        Returns
        -------
        ndarray
            Of the prediction's shape, followed by (d,).
        """
        X = self._rows(X)
        return self._shown(self._map().jacobian(X), axis=1)

    def predict_derivative(self, X: ArrayLike, directions: ArrayLike) -> Array:
        """Return the derivatives of the prediction along some directions.

        A classifier gives those of `predict_proba`.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n, d)
            The rows.
        directions : array-like of shape (n, k, d) or (1, k, d)
            The directions, in raw units.

        Returns
        -------
        ndarray
            Of shape (n, k), followed by the shape of one row's prediction.
        """
        X = self._rows(X)
        v = as_directions(directions, *X.shape)
        return self._shown(self._map().derivative(X, v), axis=2)


def answering(estimator: Any) -> Any:
    """Return the estimator that gives derivatives: a search does not pass them on."""
    model = getattr(estimator, "best_estimator_", estimator)
    if not hasattr(model, "predict_derivative"):
        raise ValueError(
            f"{type(model).__name__} has no predict_derivative. Use an estimator of "
            "sktangent, or a TangentPipeline in place of a Pipeline."
        )
    return model

"""The tied autoencoder."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.utils import check_array
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from ._estimator._attributes import model_of
from ._estimator._base import BaseTangentNetwork, has_steps
from ._estimator._docs import with_shared_docs
from ._estimator._validation import Targets, query_rows
from ._invariance import Invariance
from ._model._heads import Task, real_head
from ._model._layer_checks import check_sizes, checked_activation, checked_activations
from ._selection._request import Request
from ._tangents import Tangents, as_weights
from ._utils._checks import check_number
from ._utils._matching import check_row_order
from ._utils._memory import check_fits, row_chunks
from ._utils._tables import FLOATS, check_cells, dense, with_nan
from .engine import Transpose, Tying
from .engine._layer import Array

if TYPE_CHECKING:
    from typing_extensions import Self


@with_shared_docs
class TiedAutoencoder(BaseTangentNetwork):
    """A deep autoencoder whose decoder uses the encoder's matrices.

    `transform` encodes, `inverse_transform` decodes, and `predict` does both. All
    columns get one unit, so that it minimises the error that PCA does. With L encoder
    layers it has L `coefs_` and 2L `intercepts_`.

    Parameters
    ----------
    hidden_layer_sizes : tuple of int, default=(128, 8)
        The number of units in each of the encoder's layers. The last is the code.
    {activation}
    code_activation : str or Activation, default="identity"
        The code's activation. `activation` covers the other hidden layers.
    output_activation : str or Activation, default="auto"
        "auto" is the logistic for "log_loss", and otherwise the identity.
    loss : {{"squared_error", "absolute_error", "log_loss"}}, default="squared_error"
        The reconstruction loss. "log_loss" is for data in [0, 1].
    tying : Tying, default=None
        The linear map τ from each of the encoder's matrices to the decoder's: a
        :class:`~sktangent.engine.Tying`. None is transposition.
    contraction : float or "auto", default=0.0
        The weight of ½‖D encoder‖²_F, in scaled units. It is exact if the input or
        the code has at most 16 dimensions, and otherwise an unbiased estimate.
        "auto" grows with the squared distance between neighbouring rows.
    {training}

    Attributes
    ----------
    contraction_ : float
        The contraction used, whether given or chosen.
    {attributes}

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sktangent import TiedAutoencoder
    >>> X = load_iris().data
    >>> TiedAutoencoder((16, 2), random_state=0).fit_transform(X).shape
    (150, 2)
    """

    hidden_layer_sizes: Any
    code_activation: Any
    output_activation: Any
    loss: str
    tying: Tying | None
    contraction: float | str
    contraction_: float
    _task = Task.RECONSTRUCTION

    def __init__(
        self,
        hidden_layer_sizes: Sequence[int] | int = (128, 8),
        activation: Any = "silu",
        *,
        code_activation: Any = "identity",
        output_activation: Any = "auto",
        loss: str = "squared_error",
        tying: Tying | None = None,
        contraction: float | str = 0.0,
        invariance: Invariance = None,
        mu: float | str = "auto",
        alpha: float | str = "auto",
        solver: str = "auto",
        learning_rate_init: float | str = "auto",
        learning_rate: str = "auto",
        momentum: float = 0.9,
        batch_size: int | str = "auto",
        max_iter: int | str = "auto",
        tol: float | str = "auto",
        n_iter_no_change: int | str = "auto",
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        standardize: bool = True,
        warm_start: bool = False,
        random_state: Any = None,
        verbose: bool | int = False,
    ) -> None:
        self._set_parameters(locals())

    def fit(
        self,
        X: ArrayLike,
        y: Any = None,
        sample_weight: ArrayLike | None = None,
        tangents: Tangents | ArrayLike | None = None,
    ) -> Self:
        """Learn to reconstruct the rows. If this fails, the model stays as it was.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n, d)
            The rows, in raw units.
        y : None
            Ignored.
        sample_weight : array-like of shape (n,), optional
            The weight of each row, in all terms.
        tangents : Tangents or array-like of shape (n, k, d) or (1, k, d), optional
            Derivatives of the reconstruction. An array gives directions of invariance.

        Returns
        -------
        self
        """
        return self._fit(X, y, sample_weight, tangents, partial=False)

    @available_if(has_steps)
    def partial_fit(
        self,
        X: ArrayLike,
        y: Any = None,
        sample_weight: ArrayLike | None = None,
        tangents: Tangents | ArrayLike | None = None,
    ) -> Self:
        """Train for one epoch on these rows, as one part of a stream.

        Parameters
        ----------
        X, y, sample_weight, tangents
            As in :meth:`fit`.

        Returns
        -------
        self
        """
        return self._fit(X, y, sample_weight, tangents, partial=True)

    def predict(self, X: ArrayLike) -> Array:
        """Return the reconstruction.

        Parameters
        ----------
        X : array-like of shape (n, d)
            The rows. For a sparse matrix use ``inverse_transform(transform(X))``.

        Returns
        -------
        ndarray of shape (n, d)
        """
        X = query_rows(self, X)
        # scikit-learn requires a prediction from sparse rows to be one value a row.
        if sparse.issparse(X):
            raise TypeError(
                "X is sparse, and its reconstruction is dense. Use "
                "inverse_transform(transform(X)) if it fits in memory, or score(X) for "
                "the error."
            )
        return model_of(self).predictor.value(X)

    def inverse_transform(self, X: ArrayLike) -> Array:
        """Decode.

        Parameters
        ----------
        X : array-like of shape (n, n_code)
            The codes.

        Returns
        -------
        ndarray of shape (n, d)
        """
        check_is_fitted(self)
        codes = check_array(
            with_nan(X), dtype=FLOATS, ensure_all_finite=False, input_name="X"
        )
        check_cells(X, "X", codes)
        if codes.shape[1] != self._n_features_out:
            raise ValueError(
                f"X has {codes.shape[1]} columns, and the code has "
                f"{self._n_features_out}. Pass what transform returns."
            )
        return model_of(self).decoder.value(codes)

    def score(
        self, X: ArrayLike, y: Any = None, sample_weight: ArrayLike | None = None
    ) -> float:
        """Return minus the mean, over all entries, of the squared reconstruction error.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n, d)
            The rows.
        y : None
            Ignored.
        sample_weight : array-like of shape (n,), optional
            The weight of each row.

        Returns
        -------
        float
        """
        table, predictor = query_rows(self, X), model_of(self).predictor
        if sample_weight is not None:
            check_row_order(X=X, sample_weight=sample_weight)
            sample_weight = as_weights(sample_weight, "sample_weight", table.shape[:1])
        errors = [
            ((predictor.value(table[rows]) - dense(table[rows])) ** 2).mean(axis=1)
            for rows in row_chunks(*table.shape)
        ]
        return -float(np.average(np.concatenate(errors), weights=sample_weight))

    def transform_jacobian(self, X: ArrayLike) -> Array:
        """Return the partial derivatives of the code, in raw units.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n, d)
            The rows.

        Returns
        -------
        ndarray of shape (n, n_code, d)
        """
        X = query_rows(self, X)
        return model_of(self).encoder.jacobian(X)

    def manifold_tangents(self, X: ArrayLike, n_tangents: int) -> Tangents:
        """Return the directions to which the code is most sensitive at each row.

        They are the leading right singular vectors of the encoder's Jacobian. For a
        contractive autoencoder they span the data's manifold (Rifai et al.).

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n, d)
            The rows.
        n_tangents : int
            The number of directions, at most the size of the code and of a row.

        Returns
        -------
        Tangents
            Invariances, with directions of shape (n, n_tangents, d) that are
            orthonormal in raw units.
        """
        table, encoder = query_rows(self, X), model_of(self).encoder
        (n, d), code_size = table.shape, self._n_features_out
        k = check_number(
            n_tangents, "n_tangents", 1, min(d, code_size) + 1, integer=True
        )
        check_fits(8 * n * k * d, f"Directions of shape {(n, k, d)}", "Use fewer rows.")
        directions = np.empty((n, k, d), encoder.dtype)
        for rows in row_chunks(n, code_size * d):
            directions[rows] = _leading_directions(encoder.jacobian(table[rows]), k)
        return Tangents(X, directions)

    def _sizes(self) -> tuple[int, ...]:
        if not (sizes := check_sizes(self.hidden_layer_sizes)):
            raise ValueError(
                f"hidden_layer_sizes={self.hidden_layer_sizes!r} names no code. List "
                "the encoder's layers with the code last, such as (128, 8)."
            )
        return sizes

    def _read_targets(
        self, X: Any, y: Any, weights: Array | None, resumes: bool, **options: Any
    ) -> Targets:
        head = real_head(self._task, self.loss, self.output_activation, X)
        if not isinstance(self.tying, Tying | None):
            raise ValueError(
                f"tying={self.tying!r} is not valid. Use None for transposition, or an "
                "instance of a sktangent.engine.Tying subclass."
            )
        tying = None if self.tying == Transpose() else copy.deepcopy(self.tying)
        if tying is not None:
            sizes = self._sizes()
            for shape in zip((X.shape[1], *sizes), sizes, strict=False):
                if (found := tying.apply(np.zeros(shape)).shape) != shape[::-1]:
                    raise ValueError(
                        f"tying maps a matrix of shape {shape} to one of shape "
                        f"{found}; the decoder needs {shape[::-1]}."
                    )
        return Targets(None, weights, replace(head, tying=tying), {})

    def _check_targets(self, tangents: Tangents, targets: Targets) -> None:
        if tangents._is_pushed:
            raise ValueError(
                "tangents has targets for the raw rows, and behind other steps a "
                "TiedAutoencoder reconstructs the transformed ones. Transform X first "
                "and build the Tangents for that, or give invariances only."
            )
        super()._check_targets(tangents, targets)

    def _activations(self, n_layers: int) -> list[Any]:
        code = checked_activation(self.code_activation, "code_activation")
        return [*checked_activations(self.activation, n_layers - 1), code]

    def _has_one_unit(self) -> bool:
        return True

    def _request(self, is_partial: bool) -> Request:
        contraction = check_number(self.contraction, "contraction", 0, auto=True)
        request = super()._request(is_partial)
        return replace(request, sizes=self._sizes(), contraction=contraction)


def _leading_directions(jacobians: Array, k: int) -> Array:
    """Return the first k right singular vectors of each matrix, (n, k, d)."""
    # The eigenvectors of J·Jᵀ cost a fraction of an SVD. QR restores what the squaring
    # loses of the directions' orthogonality.
    if jacobians.shape[1] >= jacobians.shape[2]:
        return np.linalg.svd(jacobians, full_matrices=False)[2][:, :k]
    jacobians = jacobians.astype(float)
    _, left = np.linalg.eigh(jacobians @ jacobians.swapaxes(1, 2))
    right, _ = np.linalg.qr(jacobians.swapaxes(1, 2) @ left[:, :, : -k - 1 : -1])
    return right.swapaxes(1, 2)

"""The directions along which y changes."""

from __future__ import annotations

from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import (
    BaseEstimator,
    ClassNamePrefixFeaturesOutMixin,
    TransformerMixin,
)
from sklearn.utils import check_array
from sklearn.utils.validation import check_is_fitted

from ._data._gradients import local_gradients, whole_gradients
from ._data._tails import gross_entries
from ._estimator._storage import Stored, publish
from ._estimator._validation import query_rows, require_y, training_rows
from ._tangents import Tangents, as_directions
from ._utils._memory import check_fits
from ._utils._tables import FLOATS, as_floats, column_label, dense
from ._utils._warning import listed, warn
from .engine._layer import Array

if TYPE_CHECKING:
    from typing_extensions import Self

# At most this share of the gradients are outlying.
_OUTLIER_SHARE = 0.02
_FROM_A_MODEL = (
    "fit a TangentMLPRegressor first, and pass Tangents.from_jacobian(X, y, "
    "regressor.predict_jacobian(X))."
)


class DifferentialPCA(
    Stored, ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator
):
    """Project the rows onto the directions along which y changes most.

    These are the leading eigenvectors of the mean of JᵀJ over the rows, where J is y's
    Jacobian: the active subspace. As in `PCA`, units count. Put a scaler before it in
    a :class:`TangentPipeline` if the features' units differ, and give several outputs
    comparable units.

    Parameters
    ----------
    n_components : int, float or None, default=None
        The number of directions to keep. A fraction between 0 and 1 keeps the fewest
        that explain more than that share. None keeps as many as there are features.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, d)
        The directions, orthonormal. The largest entry of each is positive.
    explained_variance_ : ndarray of shape (n_components,)
        The mean squared derivative along each, summed over the outputs.
    explained_variance_ratio_ : ndarray of shape (n_components,)
        Its share of the sum over all directions.
    n_components_ : int
        The number of directions kept.
    mean_ : ndarray of shape (d,)
        The mean row.
    n_features_in_ : int
        The number of features.
    feature_names_in_ : ndarray of str
        Their names, if X had them.

    Examples
    --------
    >>> import numpy as np
    >>> from sktangent import DifferentialPCA, Tangents
    >>> X = np.random.default_rng(0).normal(size=(20, 2))
    >>> z = X @ [3, 4]
    >>> tangents = Tangents.from_jacobian(X, np.sin(z), np.outer(np.cos(z), [3, 4]))
    >>> DifferentialPCA(0.99).fit(X, tangents=tangents).components_
    array([[0.6, 0.8]])
    """

    # Meta-estimators hand these on without being asked, so that none is dropped.
    __metadata_request__fit: ClassVar = {"tangents": True}

    components_: Array
    mean_: Array
    n_components_: int
    # The shares of all directions, kept or not.
    _spectrum: Array

    def __init__(self, n_components: int | float | None = None) -> None:
        self.n_components = n_components

    @property
    def _n_features_out(self) -> int:
        return self.n_components_

    def fit(
        self, X: ArrayLike, y: ArrayLike | None = None, tangents: Tangents | None = None
    ) -> Self:
        """Find the directions. If this fails, the transformer stays as it was.

        Parameters
        ----------
        X : array-like of shape (n, d)
            The rows.
        y : array-like of shape (n,) or (n, m), optional
            The values. Without tangents they are needed: the gradients are then
            estimated by local linear fits, which is rough, with a warning.
        tangents : Tangents, optional
            Partial or directional derivatives of y. A row counts for an output if its
            known derivatives fix the whole gradient, and with their mean weight. A
            few gradients that dwarf all others are set aside, with a warning.

        Returns
        -------
        self
        """
        rows, columns = training_rows(
            self, X, accept_sparse=False, ensure_min_samples=1 + (tangents is None)
        )
        d = rows.shape[1]
        count, share = self._wanted(d)
        if tangents is None:
            gradients = self._estimated_gradients(rows, y)
        else:
            gradients = _given_gradients(tangents, X, y)
        if not gradients.any():
            raise ValueError(
                f"The derivatives of {'y' if tangents is None else 'tangents'} are all "
                "zero, so no direction stands out. Give rows on which y changes."
            )
        if is_completed := count > len(gradients):
            check_fits(8.0 * d * d, "A basis of all features", "Lower n_components.")
        _, singular, basis = np.linalg.svd(gradients, full_matrices=is_completed)
        singular = np.pad(singular, (0, d - len(singular)))
        spectrum = (singular / singular[0]) ** 2
        spectrum /= spectrum.sum()
        count = count or min(int((spectrum.cumsum() <= share).sum()) + 1, len(basis))
        basis = basis[:count]
        signs = np.sign(basis[np.arange(count), np.abs(basis).argmax(axis=1)])
        attributes = {
            "components_": basis * signs[:, None],
            "explained_variance_": singular[:count] ** 2,
            "explained_variance_ratio_": spectrum[:count].copy(),
            "n_components_": count,
            "mean_": rows.mean(axis=0, dtype=float),
            "_spectrum": spectrum,
        }
        publish(self, columns | attributes)
        return self

    def _wanted(self, d: int) -> tuple[int, float]:
        """Return the number of directions, or zero and the share to explain."""
        wanted: Any = d if self.n_components is None else self.n_components
        if isinstance(wanted, Integral):
            if 1 <= int(wanted) <= d and not isinstance(wanted, bool):
                return int(wanted), 1.0
        elif isinstance(wanted, Real) and 0 < float(wanted) < 1:
            return 0, float(wanted)
        raise ValueError(
            f"n_components={wanted!r} is not valid for n_features={d}. Use an integer "
            f"from 1 to {d}, a fraction above 0 and below 1, or None for all."
        )

    def _estimated_gradients(self, rows: Array, y: Any) -> Array:
        if y is None:
            raise ValueError(
                "DifferentialPCA got neither tangents nor y, so it cannot tell along "
                "which directions y changes. Pass tangents=Tangents.from_jacobian(X, "
                "y, jacobian), or use PCA for the directions along which X varies."
            )
        values = require_y(self, as_floats(y, "y"), rows).reshape(len(rows), -1)
        warn(
            "DifferentialPCA got no tangents, so it estimates the gradients from y, "
            "which is rough. Pass tangents=, through a TangentPipeline if it is a "
            f"step. If there are none, {_FROM_A_MODEL}"
        )
        gradients = local_gradients(rows, values.astype(float))
        return gradients * np.sqrt(values.shape[1] / len(gradients))

    def transform(self, X: ArrayLike) -> Array:
        """Return ``(X - mean_) @ components_.T``.

        Parameters
        ----------
        X : array-like of shape (n, d)
            The rows.

        Returns
        -------
        ndarray of shape (n, n_components)
        """
        return (dense(query_rows(self, X)) - self.mean_) @ self.components_.T

    def transform_derivative(self, X: ArrayLike, directions: ArrayLike) -> Array:
        """Return the derivatives of `transform` along some directions.

        Parameters
        ----------
        X : array-like of shape (n, d)
            The rows.
        directions : array-like of shape (n, k, d) or (1, k, d)
            The directions.

        Returns
        -------
        ndarray of shape (n, k, n_components)
        """
        n = query_rows(self, X).shape[0]
        pushed = as_directions(directions, X) @ self.components_.T
        return pushed.repeat(n // len(pushed), axis=0)

    def inverse_transform(self, X: ArrayLike) -> Array:
        """Return the rows with these coordinates that lie nearest to `mean_`.

        Parameters
        ----------
        X : array-like of shape (n, n_components)
            The coordinates.

        Returns
        -------
        ndarray of shape (n, d)
        """
        check_is_fitted(self)
        coordinates = check_array(X, dtype=FLOATS, input_name="X")
        if coordinates.shape[1] != self.n_components_:
            raise ValueError(
                f"X has {coordinates.shape[1]} columns, and n_components_ is "
                f"{self.n_components_}. Pass what transform returns."
            )
        return coordinates @ self.components_ + self.mean_


def _given_gradients(tangents: Any, X: Any, y: Any) -> Array:
    """Return a matrix G such that GᵀG is the weighted mean of JᵀJ."""
    if not isinstance(tangents, Tangents) or tangents.targets is None:
        raise ValueError(
            "tangents gives only directions along which y does not change, as a bare "
            "array does, and DifferentialPCA needs y's derivatives. Pass "
            "Tangents.from_jacobian(X, y, jacobian), or Tangents with targets."
        )
    tangents._check_made_for(X, y)
    v, found = tangents.directions, []
    given = 1.0 if tangents.weights is None else tangents.weights.astype(float)
    for output, targets in enumerate(np.moveaxis(tangents.targets, 2, 0)):
        weights = ~np.isnan(targets) * given
        gradients = whole_gradients(v, targets, weights)
        is_whole = ~np.isnan(gradients[:, 0])
        _check_enough(int(is_whole.sum()), weights > 0, v, X, output)
        is_whole &= ~_is_outlier(gradients, output)
        weights = weights[is_whole]
        shares = weights.sum(axis=1) / np.count_nonzero(weights, axis=1)
        found.append(gradients[is_whole] * np.sqrt(shares / shares.sum())[:, None])
    return np.vstack(found)


def _is_outlier(gradients: Array, output: int) -> Array:
    """Return the mask of the few gradients that would drown the others, and warn."""
    sizes = np.linalg.norm(gradients, axis=1, keepdims=True)
    is_outlier = gross_entries(sizes, sizes > 0, _OUTLIER_SHARE)[:, 0]
    is_outlier &= sizes[:, 0] > np.nanmedian(sizes)
    if is_outlier.any():
        rows = listed([str(row) for row in np.flatnonzero(is_outlier)])
        warn(
            f"DifferentialPCA set aside the gradient of output {output} in row {rows}, "
            "which is far larger than all the others and would decide the directions "
            "alone. Rows count from 0. Correct those derivatives, or give them as NaN."
        )
    return is_outlier


def _check_enough(count: int, known: Array, v: Any, X: Any, output: int) -> None:
    """Raise if no row has a whole gradient, and warn if few have."""
    started = int(known.any(axis=1).sum())
    if count and 2 * count >= started:
        return
    covered = known.any(axis=0) if v is None else (v * known[..., None]).any((0, 1))
    cause = "partial derivatives are unknown" if v is None else "directions are too few"
    if not covered.all():
        cause = f"none is known along column {column_label(X, int(covered.argmin()))}"
    message = (
        f"tangents fix the whole gradient of output {output} in {count} of the "
        f"{started} rows that have derivatives ({cause}), and DifferentialPCA can use "
        f"only those. Leave out the columns without derivatives, or {_FROM_A_MODEL}"
    )
    if not count:
        raise ValueError(message)
    warn(message)

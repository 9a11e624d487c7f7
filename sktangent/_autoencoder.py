"""The tied autoencoder."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.utils import Tags, check_array
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from ._data._problem import Problem
from ._data._scaling import Scaling
from ._estimator._attributes import model_of
from ._estimator._base import BaseTangentNetwork, Fit, has_steps
from ._estimator._docs import with_shared_docs
from ._estimator._missing import filler_of, with_gaps_filled
from ._estimator._outlying_rows import without_outlying_rows
from ._estimator._validation import Data, Targets, asked_rows, query_rows
from ._inference._screening._findings import Findings
from ._invariance import Invariance
from ._model._architecture import Architecture
from ._model._fitted import FittedModel
from ._model._heads import Task, real_head
from ._model._layer_checks import checked_activation, checked_activations
from ._selection._plan import Plan
from ._selection._reconstruction import from_pca, with_whole_code
from ._selection._request import Earlier, Request
from ._selection._streaming_pca import StreamingPCA, beside_pca
from ._tangents import Tangents, as_weights
from ._training._state import State
from ._utils._checks import check_choice, check_number
from ._utils._matching import check_row_order
from ._utils._memory import check_fits, row_chunks
from ._utils._tables import FLOATS, check_cells, dense, is_frame, with_cells, with_nan
from ._utils._warning import warn
from .engine import Layer, Transpose, Tying
from .engine._layer import Array

if TYPE_CHECKING:
    from typing_extensions import Self


@with_shared_docs
class TiedAutoencoder(BaseTangentNetwork):
    """A deep autoencoder whose decoder uses the encoder's matrices.

    `transform` encodes, `inverse_transform` decodes, and `predict` does both. All
    columns get one unit, so that it minimises the error that PCA does. With L encoder
    layers it has L `coefs_` and 2L `intercepts_`. By default it is PCA unless
    held-out rows show that training gains. `score_samples` is the error of the copy,
    and `impute` fills gaps. `fit` sets aside, with a warning, the odd row with a cell
    that lies far beyond the rest of its column, and has no like ones.

    Parameters
    ----------
    hidden_layer_sizes : tuple of int or "auto", default="auto"
        The number of units in each of the encoder's layers. The last is the code.
        "auto" is (128, 8), with a code narrower than a table of up to 8 columns.
    {activation}
    code_activation : str or Activation, default="identity"
        The code's activation. `activation` covers the other hidden layers.
    output_activation : str or Activation, default="auto"
        "auto" is the logistic for "log_loss", and otherwise the identity.
    loss : {"squared_error", "absolute_error", "log_loss"}, default="squared_error"
        The reconstruction loss. "log_loss" is for data in [0, 1].
    tying : Tying, default=None
        The linear map τ from each of the encoder's matrices to the decoder's: a
        :class:`~sktangent.engine.Tying`. None is transposition.
    contraction : float or "auto", default=0.0
        The weight of ½‖D encoder‖²_F, in scaled units. It is exact if the input or
        the code has at most 16 dimensions, and otherwise an unbiased estimate.
        "auto" grows with the squared distance between neighbouring rows.
    corruption : float, default=0.0
        The deviation of the normal noise that training adds to the inputs, but not to
        the targets. Its unit is `input_scale_`, about the widest column's deviation.
    missing : {"error", "mask"}, default="error"
        "mask" takes NaN in X. Those cells stay out of the loss and of the scores, and
        the network gets them as `impute` fills them. The model then keeps up to 5,000
        of its training rows.
    {input_layers}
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

    code_activation: Any
    output_activation: Any
    loss: str
    tying: Tying | None
    contraction: float | str
    corruption: float
    missing: str
    contraction_: float
    _streaming_pca: Any
    _task = Task.RECONSTRUCTION

    def __init__(
        self,
        hidden_layer_sizes: Sequence[int] | int | str = "auto",
        activation: Any = "silu",
        *,
        code_activation: Any = "identity",
        output_activation: Any = "auto",
        loss: str = "squared_error",
        tying: Tying | None = None,
        contraction: float | str = 0.0,
        corruption: float = 0.0,
        missing: str = "error",
        input_layers: Sequence[Layer] | None = None,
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

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self._masks()
        return tags

    def fit(
        self,
        X: ArrayLike,
        y: Any = None,
        sample_weight: ArrayLike | None = None,
        tangents: Tangents | ArrayLike | None = None,
        *,
        groups: ArrayLike | None = None,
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
        groups : array-like of shape (n,), optional
            A label that related rows share, such as their specimen. The folds that
            choose settings and stop training keep them together.

        Returns
        -------
        self
        """
        return self._fit(X, y, sample_weight, tangents, partial=False, groups=groups)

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
        rows = query_rows(self, X)
        # scikit-learn requires a prediction from sparse rows to be one value a row.
        if sparse.issparse(X):
            raise TypeError(
                "X is sparse, and its reconstruction is dense. Use "
                "inverse_transform(transform(X)) if it fits in memory, or score(X) for "
                "the error."
            )
        return model_of(self).predictor.value(rows)

    def impute(self, X: ArrayLike) -> Any:
        """Return the rows with their missing cells filled, and the others as they are.

        It needs a fit with ``missing="mask"``. No row's result depends on the others.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n, d)
            The rows, with NaN for what is missing.

        Returns
        -------
        DataFrame or ndarray of shape (n, d)
            A DataFrame of the same kind if X is one.
        """
        rows = dense(asked_rows(self, X))
        filled = self._filled(rows if rows.dtype.kind == "f" else rows.astype(float))
        if is_frame(X):
            return with_cells(X, filled, np.isnan(rows))
        return filled.copy() if filled is rows else filled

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
        """Return minus the mean, over the known cells, of the squared error.

        {parameters_X}
        y : None
            Ignored.
        {sample_weight}

        Returns
        -------
        float
        """
        errors, weights = self._row_errors(X)
        if sample_weight is not None:
            check_row_order(X=X, sample_weight=sample_weight)
            weights = weights * as_weights(sample_weight, "sample_weight", errors.shape)
        if not weights.any():
            raise ValueError("X has no known cell to score. Give rows that have some.")
        return -float(np.average(errors, weights=weights))

    def score_samples(self, X: ArrayLike) -> Array:
        """Return minus each row's mean squared error. Lower is more unusual.

        The mean is over the row's known cells, and is zero if it has none.

        {parameters_X}

        Returns
        -------
        ndarray of shape (n,)
        """
        errors, counts = self._row_errors(X)
        code, d = self._n_features_out, self.n_features_in_
        is_copied = errors[counts > 0] < 1e-9 * self.input_scale_[0] ** 2
        # Rows of an exact plane are copied by right, if the code is much narrower.
        if is_copied.sum() > len(is_copied) / 2 and 2 * code > d:
            warn(
                f"The code has {code} units for {d} columns, which may depend on each "
                "other as dummies do. So the model copies rows, and these scores are "
                "round-off. End hidden_layer_sizes with a smaller code, or set "
                "corruption."
            )
        return -errors

    def transform_jacobian(self, X: ArrayLike) -> Array:
        """Return the partial derivatives of the code, in raw units.

        {parameters_X}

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

        {parameters_X}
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
        most = min(d, code_size)
        k = check_number(n_tangents, "n_tangents", 1, most + 1, integer=True)
        check_fits(8 * n * k * d, f"Directions of shape {(n, k, d)}", "Use fewer rows.")
        directions = np.empty((n, k, d), encoder.dtype)
        for rows in row_chunks(n, code_size * d):
            directions[rows] = _leading_directions(encoder.jacobian(table[rows]), k)
        return Tangents(X, directions)

    def _filled(self, rows: Any) -> Any:
        """Return checked rows with no NaN: the same object if they have none."""
        filler, cells = filler_of(self), rows.data if sparse.issparse(rows) else rows
        if filler is None or not np.isnan(cells).any():
            return rows
        return filler.guess(dense(rows), model_of(self).predictor)

    def _residuals(self, X: ArrayLike) -> Iterator[Array]:
        """Yield chunks of the rows less their reconstructions, with NaN in the gaps."""
        table, predictor = asked_rows(self, X), model_of(self).predictor
        for rows in row_chunks(*table.shape):
            some = table[rows]
            with np.errstate(over="ignore", invalid="ignore"):
                guess = predictor.value(self._filled(some))
                if not np.isfinite(guess).all():  # float32 overflows at a fill value.
                    guess = predictor.value(self._filled(some.astype(float)))
                guess = np.where(np.isnan(guess), np.inf, guess)
                residuals = np.subtract(dense(some), guess, dtype=float)
            yield residuals

    def _row_errors(self, X: ArrayLike) -> tuple[Array, Array]:
        """Return each row's mean squared error, and its number of known cells."""
        found = []
        for residuals in self._residuals(X):
            with np.errstate(over="ignore"):
                squares = residuals**2
                found.append([np.nansum(squares, axis=1), (squares >= 0).sum(axis=1)])
        sums, counts = np.hstack(found)
        return sums / np.maximum(counts, 1), counts

    def _masks(self) -> bool:
        return isinstance(self.missing, str) and self.missing == "mask"

    def _auto_sizes(self, data: Data) -> tuple[int, ...]:
        depth = len(self.activation) if isinstance(self.activation, list | tuple) else 1
        # A code as wide as the table would copy it.
        return *[128] * depth, max(min(8, data.X.shape[1] - 1), 1)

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
        return Targets(None, weights, replace(head, tying=tying), {})

    def _architecture_for(self, data: Data, sizes: tuple[int, ...]) -> Architecture:
        architecture = super()._architecture_for(data, sizes)
        head = architecture.head
        if head.tying is not None:
            fan_ins = (*architecture.front.shapes[-1], *sizes)
            for shape in zip(fan_ins, sizes, strict=False):
                if (found := head.tying.apply(np.zeros(shape)).shape) != shape[::-1]:
                    raise ValueError(
                        f"tying maps a matrix of shape {shape} to one of shape "
                        f"{found}; the decoder needs {shape[::-1]}."
                    )
        return architecture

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
        corruption = check_number(self.corruption, "corruption", 0)
        check_choice(self.missing, "missing", ("error", "mask"))
        if (request := super()._request(is_partial)).sizes == ():
            raise ValueError(
                f"hidden_layer_sizes={self.hidden_layer_sizes!r} names no code. List "
                "the encoder's layers with the code last, such as (128, 8)."
            )
        return replace(request, contraction=contraction, corruption=corruption)

    def _validate(
        self, X: Any, y: Any, weights: Any, tangents: Any, resumes: bool, **options: Any
    ) -> Data:
        data = super()._validate(X, y, weights, tangents, resumes, **options)
        if not self._is_quiet:
            data = without_outlying_rows(data)
        if not self._masks():
            return data
        if not resumes:
            return with_gaps_filled(data, None, True)
        learns = self._resumption.checks or not options["partial"]
        return with_gaps_filled(data, filler_of(self), learns)

    def _build_problem(
        self,
        data: Data,
        scaling: Scaling,
        request: Request,
        resumes: bool,
        means: dict[int, Array],
    ) -> Problem:
        problem = super()._build_problem(data, scaling, request, resumes, means)
        if data.gaps is not None and not data.gaps.known.all():
            return problem.trusting(data.gaps.known[problem.index])
        return problem

    def _choose(
        self, problem: Problem, data: Data, request: Request, earlier: Earlier | None
    ) -> tuple[Plan, Findings]:
        plan, findings = super()._choose(problem, data, request, earlier)
        if not (earlier or request.is_partial):
            return from_pca(plan, request), findings
        # A stream that follows a fit has no PCA of the earlier rows.
        if earlier and not (request.is_partial and self._streaming_pca):
            return with_whole_code(plan), findings
        before = StreamingPCA.from_plain(self._streaming_pca) if earlier else None
        checks = bool(earlier) and self._resumption.checks
        plan, after = beside_pca(plan, request, before, checks)
        return plan._replace(streaming_pca=after and after.to_plain()), findings

    def _attributes(self, fit: Fit, state: State) -> dict[str, Any]:
        attributes, plan = super()._attributes(fit, state), fit.plan
        attributes["_streaming_pca"] = plan.streaming_pca
        if fit.data.gaps is None:
            return attributes | {"_filler": None}
        _, filler, held_out = fit.data.gaps
        if held_out is not None:
            scaling = plan.problem.source.scaling
            model = FittedModel.of(plan.settings.architecture, state.theta, scaling)
            filler = filler.with_network(model.predictor, held_out)
        return attributes | {"_filler": filler.to_plain()}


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

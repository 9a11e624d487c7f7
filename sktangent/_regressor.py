"""The regressor."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin
from sklearn.metrics import d2_pinball_score
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from ._data._problem import Problem
from ._data._stream import Stream
from ._estimator._attributes import model_of
from ._estimator._base import BaseTangentNetwork, Fit, has_steps
from ._estimator._docs import with_shared_docs
from ._estimator._parameters import outlier_policy
from ._estimator._validation import (
    Data,
    Targets,
    check_made_with_y,
    query_rows,
    require_y,
    scored,
)
from ._inference._screening._findings import Findings
from ._invariance import Invariance
from ._model._heads import Task, quantile_head, real_head
from ._selection._plan import Plan
from ._selection._request import Earlier, Request
from ._tangents import Tangents
from ._training._solvers import SOLVERS
from ._training._state import State
from ._utils._tables import as_floats
from .engine import Layer, Loss
from .engine._layer import Array

if TYPE_CHECKING:
    from typing_extensions import Self


@with_shared_docs
class TangentMLPRegressor(RegressorMixin, BaseTangentNetwork):
    """A multilayer perceptron that learns from values and derivatives.

    It minimises the mean over rows of J(F(x), y) + μ·Σ ½‖DF(x)·v − β‖², plus λ·½‖θ‖².
    Settings left on "auto" are chosen from the data. For a simulator's runs,
    :class:`TangentSurrogate` is more accurate, and has error bars.

    Parameters
    ----------
    hidden_layer_sizes : tuple of int or "auto", default="auto"
        The number of units in each hidden layer.
    {activation}
    loss : str or Loss, default="squared_error"
        The value loss J: "squared_error", "absolute_error", "quantile", "poisson" or
        "log_loss". "poisson" is for counts and other y ≥ 0: the network's output is the
        logarithm of the scaled prediction. "log_loss" is for targets in [0, 1]. For
        your own, see :class:`sktangent.engine.Loss`.
    quantile : float or list of float, default=0.5
        The level of loss="quantile", between 0 and 1. With a rising list of q levels
        and one output, `predict` gives (n, q), and the columns never cross.
    output_activation : str or Activation, default="auto"
        "auto" is the logistic for "log_loss", the exponential for "poisson", and
        otherwise the identity. "relu", "softplus" and "silu" are for y ≥ 0, and flatten
        out at zero, or eight `output_scale_` below y's mean if that is higher. With any
        other, y is not scaled and must lie in the activation's range.
    outliers : {"drop", "warn", "keep"}, default="drop"
        What `fit` does with a value or a derivative that lies far from all the other
        data: set it aside and warn, only warn, or not look. `partial_fit` never looks.
    {categorical_features}
    monotonic_cst : array-like of shape (n_features,) or dict, default=None
        1 where y rises with a feature, −1 where it falls, and 0 where that is
        unknown; or a dict by name. It is guaranteed for all rows. It holds for all
        outputs, or is a dict of such by output.
        SiLU is not monotone, so softplus takes its place: see `activation_`.
    convex_cst : the same form, default=None
        1 where y is convex along a feature, and −1 where it is concave.
    {input_layers}
    {training}

    Attributes
    ----------
    {attributes}
    decay_balance_ : ndarray of shape (n_parameters,) or None
        The factor on `alpha_` for each parameter, if the evidence chose them: layer
        after layer, the matrix by rows and then the bias.
    quantile_shifts_ : ndarray of shape (n_outputs,) or None
        What held-out rows added to each quantile, to bring it to its level, in y's
        units. It is folded into the last of `intercepts_`.
    outliers_ : ndarray of int
        The rows with a value or a derivative that the fit found outlying.

    Examples
    --------
    >>> import numpy as np
    >>> from sktangent import TangentMLPRegressor, Tangents
    >>> X = np.linspace(0, 6, 8)[:, None]
    >>> y, dy_dX = np.sin(X[:, 0]), np.cos(X)
    >>> model = TangentMLPRegressor(random_state=0)
    >>> model = model.fit(X, y, tangents=Tangents.from_jacobian(X, y, dy_dX))
    >>> model.predict([[1.0]]).round(2), model.predict_jacobian([[1.0]]).round(2)
    (array([0.84]), array([[0.54]]))
    """

    loss: str | Loss
    output_activation: Any
    quantile: Any
    quantile_shifts_: Array | None
    _is_flat: bool
    _task = Task.VALUES

    def __init__(
        self,
        hidden_layer_sizes: Sequence[int] | int | str = "auto",
        activation: Any = "silu",
        *,
        loss: str | Loss = "squared_error",
        quantile: float | Sequence[float] = 0.5,
        output_activation: Any = "auto",
        outliers: str = "drop",
        categorical_features: Any = "from_dtype",
        monotonic_cst: Any = None,
        convex_cst: Any = None,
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
        tags.target_tags.multi_output = True
        return tags

    @available_if(has_steps)
    def partial_fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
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
        """Return the predicted values.

        {parameters_X}

        Returns
        -------
        ndarray of shape (n,) or (n, m)
            Shaped as the y of the fit. A list of quantiles has a column for each.
        """
        X = query_rows(self, X)
        return self._shown(model_of(self).predictor.value(X), axis=1)

    def score(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> float:
        """Return R², averaged over the outputs.

        For a list of quantiles it is the mean share of the pinball loss explained, D².

        {parameters_X}
        y : array-like of shape (n,) or (n, m)
            The true values. Named columns are matched with those of the fit.
        {sample_weight}

        Returns
        -------
        float
        """
        check_is_fitted(self)
        y, weights = scored(self, X, y, sample_weight)
        if len(levels := self._architecture.head.levels) < 2:
            return super().score(X, y, weights)
        pairs = zip(self.predict(X).T, levels, strict=True)
        scores = [
            d2_pinball_score(y, q, sample_weight=weights, alpha=a) for q, a in pairs
        ]
        return float(np.mean(scores))

    def _shown(self, outputs: Array, axis: int) -> Array:
        return outputs.squeeze(axis) if self._is_flat else outputs

    def _request(self, is_partial: bool) -> Request:
        request, has_quantiles = super()._request(is_partial), self.loss == "quantile"
        return replace(
            request, outliers=outlier_policy(self), has_quantiles=has_quantiles
        )

    def _read_targets(
        self, X: Any, y: Any, weights: Array | None, resumes: bool, **options: Any
    ) -> Targets:
        values = require_y(self, None if y is None else as_floats(y, "y"), X)
        is_flat = self._is_flat if resumes else values.ndim == 1
        values = values.reshape(len(values), -1)
        if self.loss == "quantile":
            head = quantile_head(self.quantile, self.output_activation, values.shape[1])
            values = np.tile(values, len(head.levels))
            is_flat &= np.ndim(self.quantile) == 0
        else:
            head = real_head(self._task, self.loss, self.output_activation, values)
        solver = SOLVERS.get(self.solver)
        if solver and solver.has_curvature and self.loss != "squared_error":
            raise ValueError(
                f"solver={self.solver!r} needs loss='squared_error', not "
                f"{self.loss!r}. Use solver='auto'."
            )
        return Targets(values, weights, head, {"_is_flat": is_flat})

    def _earlier(
        self, problem: Problem, stream: Stream | None, state: State
    ) -> Earlier:
        if (shifts := self.quantile_shifts_) is not None:
            # Training goes on from the outputs that it left.
            state.theta[-len(shifts) :] -= shifts / problem.source.outputs.scale
        return super()._earlier(problem, stream, state)

    def _choose(
        self, problem: Problem, data: Data, request: Request, earlier: Earlier | None
    ) -> tuple[Plan, Findings]:
        if data.shape and data.shape.convex.any() and data.targets.head.levels[1:]:
            raise ValueError(
                "convex_cst cannot be guaranteed for a list of quantiles, which are "
                "sorted. Fit a model for each level."
            )
        plan, findings = super()._choose(problem, data, request, earlier)
        if earlier and findings.shifts is None and self.quantile_shifts_ is not None:
            shifts = self.quantile_shifts_ / problem.source.outputs.scale
            findings = findings._replace(shifts=shifts)
        return plan, findings

    def _attributes(self, fit: Fit, state: State) -> dict[str, Any]:
        found, shifts = super()._attributes(fit, state), fit.findings.shifts
        if shifts is not None:
            found["intercepts_"][-1] += shifts
            shifts = shifts * found["output_scale_"]
        return found | {
            "outliers_": fit.findings.rows,
            "decay_balance_": fit.plan.settings.balance.decay,
            "quantile_shifts_": shifts,
        }

    def _check_targets(self, tangents: Tangents, targets: Targets) -> None:
        check_made_with_y(tangents)
        if targets.head.levels[1:]:
            raise ValueError(
                "tangents has derivatives of y, which are not those of each of a list "
                "of quantiles. Fit one level at a time, or give invariances only."
            )
        super()._check_targets(tangents, targets)

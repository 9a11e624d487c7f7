"""A Pipeline that keeps tangents in step with the rows."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn import get_config
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted, has_fit_parameter

from .._estimator._fitted import answering
from .._estimator._storage import Stored
from .._surrogate import TangentSurrogate
from .._tangents import Tangents, as_directions, as_tangents, axes
from .._utils._memory import check_result_fits, row_chunks
from .._utils._tables import as_table, take_rows
from ..engine._layer import Array
from ._differences import NotDifferentiableError
from ._pushforward import push_through, unknown_cells
from ._transport import explained, quantities, transport
from ._undo import all_or_nothing, snapshot

if TYPE_CHECKING:
    from typing_extensions import Self


def _last_step_has(method: str) -> Callable[[Any], bool]:
    return lambda pipeline: hasattr(answering(pipeline.steps[-1][1]), method)


class TangentPipeline(Stored, Pipeline):
    """A pipeline whose tangents are given, and answered, in raw units.

    `fit` checks the tangents against the raw rows, pushes them through each fitted
    step, and hands them to the last. A step that is not differentiable along them, or
    that loses what their targets depend on, is an error that names it.

    A transformer can give its own derivative with a method
    ``transform_derivative(X, directions)``, from (n, k, d) to (n, k, d_out).

    Parameters
    ----------
    steps : list of (str, estimator)
        As in :class:`~sklearn.pipeline.Pipeline`.
    invariance : callable, default=None
        A function from the raw rows, in the container that `fit` got, to directions
        (n, k, d) of invariance. It is called once, and the result is pushed forward.
    transform_input, memory, verbose
        As in :class:`~sklearn.pipeline.Pipeline`.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.preprocessing import FunctionTransformer
    >>> from sktangent import TangentMLPRegressor, Tangents, make_tangent_pipeline
    >>> X = np.geomspace(1, 1000, 10)[:, None]
    >>> y, dy_dX = np.log(X[:, 0]), 1 / X
    >>> model = make_tangent_pipeline(
    ...     FunctionTransformer(np.log), TangentMLPRegressor(random_state=0)
    ... ).fit(X, y, tangents=Tangents.from_jacobian(X, y, dy_dX))
    >>> model.predict_jacobian([[50.0]]).round(3)
    array([[0.02]])
    """

    steps: list[tuple[str, Any]]

    def __init__(
        self,
        steps: list[tuple[str, Any]],
        *,
        invariance: Callable[[Any], ArrayLike] | None = None,
        transform_input: list[str] | None = None,
        memory: Any = None,
        verbose: bool = False,
    ) -> None:
        super().__init__(
            steps, transform_input=transform_input, memory=memory, verbose=verbose
        )
        self.invariance = invariance

    def __getitem__(self, index: Any) -> Any:
        part = super().__getitem__(index)
        if isinstance(index, slice) and index.indices(len(self))[:2] == (0, len(self)):
            part.invariance = self.invariance
        return part

    def fit(
        self, X: Any, y: Any = None, tangents: Tangents | None = None, **params: Any
    ) -> Self:
        """Fit each step in turn. If this fails, all steps stay as they were.

        Parameters
        ----------
        X : array-like of shape (n, d)
            The raw rows.
        y : array-like, optional
            The values or labels.
        tangents : Tangents or array-like of shape (n, k, d) or (1, k, d), optional
            Derivatives with respect to the raw X, for the last step.
        **params
            As in :meth:`sklearn.pipeline.Pipeline.fit`. With metadata routing off, a
            plain ``sample_weight`` goes to the last step.

        Returns
        -------
        self
        """
        self._fit_with_tangents(super().fit, X, y, tangents, params)
        return self

    @available_if(lambda self: hasattr(Pipeline(self.steps), "fit_transform"))
    def fit_transform(
        self, X: Any, y: Any = None, tangents: Tangents | None = None, **params: Any
    ) -> Any:
        """Fit each step in turn, and return the last one's `transform`.

        Parameters
        ----------
        X, y, tangents, **params
            As in :meth:`fit`.

        Returns
        -------
        array-like of shape (n, n_transformed)
        """
        return self._fit_with_tangents(super().fit_transform, X, y, tangents, params)

    def _fit_with_tangents(
        self,
        fit: Callable[..., Any],
        X: Any,
        y: Any,
        tangents: Any,
        params: dict[str, Any],
    ) -> Any:
        if not self.steps:
            return fit(X, y, **params)
        name, last = self.steps[-1]
        if not get_config()["enable_metadata_routing"] and "sample_weight" in params:
            params[f"{name}__sample_weight"] = params.pop("sample_weight")
        if tangents is None:
            tangents = params.pop(f"{name}__tangents", None)
        if not (self.invariance is None or callable(self.invariance)):
            raise ValueError(
                "invariance must be None or a callable from rows to directions."
            )
        has_tangents = tangents is not None or self.invariance is not None
        if has_tangents and not _takes_tangents(last):
            raise ValueError(
                f"The last step, {name!r} ({type(last).__name__}), takes no tangents. "
                "End the pipeline with an estimator of sktangent, or leave them out."
            )
        if tangents is not None:
            tangents = as_tangents(tangents, X, y)

        with contextlib.ExitStack() as undo:
            undo.enter_context(all_or_nothing(self))
            for _, step in self.steps:
                if hasattr(step, "fit"):
                    undo.enter_context(all_or_nothing(step, snapshot(step)))
            if not has_tangents:
                return fit(X, y, **params)
            # A step with copy=False would overwrite the raw rows.
            raw = X.copy() if hasattr(X, "copy") else X
            receiver = _Receiver([(name, last)])
            receiver.push = lambda X_last: transport(
                self.steps[:-1], raw, X_last, y, tangents, self.invariance
            )
            self.steps = [*self.steps[:-1], (name, receiver)]
            result = fit(X, y, **params)
            self.steps[-1] = (name, last)
            return result

    def _push(self, X: Any, v: Array) -> tuple[Any, Array]:
        try:
            return push_through(self.steps[:-1], X, v)
        except NotDifferentiableError as error:
            raise explained(error) from None

    @available_if(_last_step_has("predict_derivative"))
    def predict_derivative(
        self, X: Any, directions: ArrayLike, return_std: bool = False
    ) -> Any:
        """Return the derivatives of the prediction along some raw directions.

        Parameters
        ----------
        X : array-like of shape (n, d)
            The raw rows.
        directions : array-like of shape (n, k, d) or (1, k, d)
            The directions, in raw units.
        return_std : bool, default=False
            Also return the error bars, if the last step is a surrogate.

        Returns
        -------
        ndarray
            As the last step's. It is NaN along a direction that moves an imputed cell.
        """
        X = self._raw(X)
        v = as_directions(directions, *X.shape)
        last, result = answering(self.steps[-1][1]), np.empty(0)
        if return_std and not isinstance(last, TangentSurrogate | TangentPipeline):
            raise ValueError(
                f"return_std=True needs error bars, and {type(last).__name__} has "
                "none. End the pipeline with a TangentSurrogate."
            )
        for rows in row_chunks(X.shape[0], v[0].size):
            some, u = take_rows(X, rows), v if len(v) == 1 else v[rows]
            pushed = self._push(some, u.astype(float))
            if return_std:
                part = np.stack(last.predict_derivative(*pushed, return_std=True), -1)
            else:
                part = last.predict_derivative(*pushed)
            if (unknown := unknown_cells(self.steps[:-1], some)).any():
                part[((u != 0) & unknown[:, None]).any(axis=2)] = np.nan
            if not rows.start:
                shape = (X.shape[0], *part.shape[1:])
                check_result_fits(shape, part.dtype)
                result = np.empty(shape, part.dtype)
            result[rows] = part
        return (result[..., 0], result[..., 1]) if return_std else result

    @available_if(_last_step_has("predict_derivative"))
    def predict_jacobian(self, X: Any, return_std: bool = False) -> Any:
        """Return the partial derivatives of the prediction with respect to the raw X.

        Parameters
        ----------
        X : array-like of shape (n, d)
            The raw rows.
        return_std : bool, default=False
            Also return the error bars, if the last step is a surrogate.

        Returns
        -------
        ndarray
            As the last step's. It is NaN for categorical columns and imputed cells.
        """
        X = self._raw(X)
        everything = np.ones(X.shape[1], bool)
        try:
            mask = quantities(self.steps[:-1], take_rows(X, slice(1)), everything)
        except NotDifferentiableError as error:
            raise explained(error) from None

        def shown(partials: Array) -> Array:
            partials[:, ~mask] = np.nan
            return np.moveaxis(partials, 1, -1)

        found = self.predict_derivative(X, axes(everything) * mask, return_std)
        return tuple(map(shown, found)) if return_std else shown(found)

    def _raw(self, X: Any) -> Any:
        check_is_fitted(self)
        X = as_table(X)
        if len(X.shape) != 2 or not X.shape[0]:
            raise ValueError(
                f"X has shape {X.shape}; expected (n_samples, n_features)."
            )
        # The steps' own checks of names, widths and values explain themselves best.
        first = take_rows(X, slice(1))
        push_through(self.steps[:-1], first, np.zeros((1, 1, X.shape[1])))
        return X


def _takes_tangents(step: Any) -> bool:
    """Tell whether a step, or an estimator inside it, has this fit parameter."""
    parts = [step, *getattr(step, "get_params", dict)().values()]
    return any(has_fit_parameter(part, "tangents") for part in parts)


class _Receiver(Pipeline):
    """Stands in for the last step, to push the tangents once the rest is fitted.

    Being a Pipeline of that one step, it routes metadata and callbacks to it unchanged.
    """

    push: Callable[[Any], Tangents]

    def _with_tangents(self, X: Any, params: dict[str, Any]) -> dict[str, Any]:
        params = params | {"tangents": self.push(X)}
        if get_config()["enable_metadata_routing"]:
            return params
        return {f"{self.steps[0][0]}__{key}": value for key, value in params.items()}

    def fit(self, X: Any, y: Any = None, **params: Any) -> Any:
        return super().fit(X, y, **self._with_tangents(X, params))

    def fit_transform(self, X: Any, y: Any = None, **params: Any) -> Any:
        return super().fit_transform(X, y, **self._with_tangents(X, params))


def make_tangent_pipeline(
    *steps: Any,
    invariance: Callable[[Any], ArrayLike] | None = None,
    transform_input: list[str] | None = None,
    memory: Any = None,
    verbose: bool = False,
) -> TangentPipeline:
    """Build a :class:`TangentPipeline`, with each step named after its class.

    Parameters
    ----------
    *steps : estimators
        The transformers, then the estimator.
    invariance, transform_input, memory, verbose
        As in :class:`TangentPipeline`.

    Returns
    -------
    TangentPipeline
    """
    return TangentPipeline(
        make_pipeline(*steps).steps,
        invariance=invariance,
        transform_input=transform_input,
        memory=memory,
        verbose=verbose,
    )

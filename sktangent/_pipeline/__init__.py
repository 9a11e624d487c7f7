"""A Pipeline that keeps tangents in step with the rows."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn import get_config
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from .._estimator._fitted import answering
from .._estimator._storage import Stored
from .._invariance import Invariance, field_at, fields_of, refuse_steps
from .._surrogate import TangentSurrogate
from .._surrogate._frames import TableForm
from .._tangents import Tangents, as_directions, as_tangents, sets_of
from .._utils._matching import check_row_order
from .._utils._tables import as_table, unmasked
from .._utils._wrappers import unfrozen
from ..engine._layer import Array
from ._answers import derivative, hessian, in_chunks, row_size
from ._directions import along, at_rows
from ._fitting import FitObserver, learns_from_tangents, takes_tangents
from ._links import Link, Note, links_of, spare
from ._undo import all_or_nothing, snapshot

if TYPE_CHECKING:
    from typing_extensions import Self


def _last_step_has(method: str) -> Callable[[Any], bool]:
    return lambda pipeline: hasattr(answering(pipeline.steps[-1][1]), method)


def _reading_first(name: str) -> Any:
    """Return Pipeline's method, reading masks and indexes before a step drops them."""

    @functools.wraps(getattr(Pipeline, name))
    def method(self: TangentPipeline, X: Any, *more: Any, **params: Any) -> Any:
        if name == "score":
            given = dict(zip(("y", "sample_weight"), more, strict=False)) | params
            check_row_order(
                X=X, y=given.get("y"), sample_weight=given.get("sample_weight")
            )
        return getattr(super(TangentPipeline, self), name)(unmasked(X), *more, **params)

    return available_if(lambda self: getattr(super(TangentPipeline, self), name))(
        method
    )


class TangentPipeline(Stored, Pipeline):
    """A pipeline whose tangents are given, and answered, in raw units.

    `fit` checks the tangents against the raw rows, pushes them through each fitted
    step, and hands them to the last, and to any transformer whose `fit` has a
    `tangents` parameter. A step that is not differentiable along them, or that loses
    what their targets depend on, is an error that names it. While the last step
    continues from a warm start, the others stay as they were fitted.

    A transformer can give its own derivative with a method
    ``transform_derivative(X, directions)``, from (n, k, d) to (n, k, d_out).

    Parameters
    ----------
    steps : list of (str, estimator)
        As in :class:`~sklearn.pipeline.Pipeline`.
    invariance : callable or list of callables, default=None
        A function from the raw rows, in the container that `fit` got, to directions
        (n, k, d) of invariance. It is called once, and the result is pushed forward.
        For finite steps, give the field to the last step instead.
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
    memory: Any
    # What the fit found out about each step. Derivatives can do without.
    _notes: Note
    # That of the rows that `fit` got, as plain data.
    _form: dict[str, Any] | None

    def __init__(
        self,
        steps: list[tuple[str, Any]],
        *,
        invariance: Invariance = None,
        transform_input: list[str] | None = None,
        memory: Any = None,
        verbose: bool = False,
    ) -> None:
        super().__init__(
            steps, transform_input=transform_input, memory=memory, verbose=verbose
        )
        self.invariance = invariance
        self._notes, self._form = {}, None

    predict = _reading_first("predict")
    predict_proba = _reading_first("predict_proba")
    predict_log_proba = _reading_first("predict_log_proba")
    decision_function = _reading_first("decision_function")
    transform = _reading_first("transform")
    score = _reading_first("score")

    def __getitem__(self, index: Any) -> Any:
        part = super().__getitem__(index)
        if isinstance(index, slice) and index.indices(len(self))[:2] == (0, len(self)):
            part.invariance = self.invariance
        if isinstance(index, slice):
            part._notes = self._notes
            part._form = None if index.indices(len(self))[0] else self._form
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
            plain ``sample_weight``, ``logits`` or ``groups`` goes to the last step.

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
        check_row_order(X=X, y=y, sample_weight=params.get("sample_weight"))
        X, (name, last) = unmasked(X), self.steps[-1]
        if not get_config()["enable_metadata_routing"]:
            for key in params.keys() & {"sample_weight", "logits", "groups"}:
                params[f"{name}__{key}"] = params.pop(key)
        if tangents is None:
            tangents = params.pop(f"{name}__tangents", None)
        sets = self._tangent_sets(X, y, tangents)
        weights = params.get("sample_weight", params.get(f"{name}__sample_weight"))
        observer = FitObserver(self, self._notes, sets, weights)
        with contextlib.ExitStack() as undo:
            undo.enter_context(all_or_nothing(self))
            for _, step in self.steps:
                if hasattr(step, "fit"):
                    undo.enter_context(all_or_nothing(step, snapshot(step)))
            memory, self.memory = self.memory, observer
            if sets and takes_tangents(last):
                receiver = _Receiver(last, lambda rows: observer.tangents_for(rows, y))
                self.steps = [*self.steps[:-1], (name, receiver)]
            result = fit(X, y, **params)
            self.steps[-1] = (name, last)
            self.memory, self._notes = memory, observer.notes
            self._form = TableForm.of(X)._asdict()
            return result

    def _tangent_sets(self, X: Any, y: Any, tangents: Any) -> list[Tangents]:
        """Return the given tangents and the invariances, for the raw rows."""
        fields = fields_of(self.invariance)
        refuse_steps(fields, "A pipeline's", "give the field to the last step")
        if tangents is None and not fields:
            return []
        name, last = self.steps[-1]
        learners = (learns_from_tangents(step) for _, step in self.steps[:-1])
        if not (takes_tangents(last) or any(learners)):
            raise ValueError(
                f"The last step, {name!r} ({type(last).__name__}), takes no tangents. "
                "End the pipeline with an estimator of sktangent, or leave them out."
            )
        sets = []
        if tangents is not None:
            sets = sets_of(as_tangents(tangents, X, y))
        if fields:
            X = as_table(X)
            sets.append(Tangents(X, field_at(fields, spare(X), spare)))
        return sets

    def _chain(self, return_std: bool = False) -> tuple[list[Link], Any]:
        """Return the fitted transformers, a last pipeline's too, and the estimator."""
        last = answering(self.steps[-1][1])
        links = links_of(self.steps[:-1], self._notes)
        if isinstance(last, TangentPipeline):
            more, last = last._chain(return_std)
            return links + more, last
        if return_std and not isinstance(unfrozen(last), TangentSurrogate):
            raise ValueError(
                f"return_std=True needs error bars, and {type(last).__name__} has "
                "none. End the pipeline with a TangentSurrogate."
            )
        return links, last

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
        v = as_directions(directions, X)
        links, last = self._chain(return_std)

        def answer(some: Any, rows: slice) -> Array:
            u = at_rows(v, rows).astype(float)  # type: ignore[union-attr]
            return derivative(links, last, some, u, return_std)

        found = in_chunks(answer, X, max(v[0].size, row_size(links, X)))
        return (found[..., 0], found[..., 1]) if return_std else found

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
        links, last = self._chain(return_std)
        v = along(np.ones(X.shape[1]))
        found = in_chunks(
            lambda some, _: derivative(links, last, some, v, return_std),
            X,
            row_size(links, X) * (v.k if return_std else 1),
        )
        found = found.transpose(0, *range(2, found.ndim), 1)
        return (found[..., 0, :], found[..., 1, :]) if return_std else found

    @available_if(_last_step_has("predict_hessian"))
    def predict_hessian(self, X: Any) -> Array:
        """Return the second derivatives of the prediction with respect to the raw X.

        They are exact through affine steps. A curved step's own share comes from
        differences of its slopes, and a kink or jump at a row is an error.

        Parameters
        ----------
        X : array-like of shape (n, d)
            The raw rows.

        Returns
        -------
        ndarray
            As the last step's. It is NaN for categorical columns and imputed cells.
        """
        X = self._raw(X)
        links, last = self._chain()
        size = row_size(links, X, order=2)
        return in_chunks(lambda some, _: hessian(links, last, some), X, size)

    @available_if(lambda self: hasattr(self.steps[-1][1], "sample_y"))
    def sample_y(self, X: Any, n_samples: int = 1, random_state: Any = 0) -> Array:
        """Return the last step's random functions at some raw rows.

        Parameters
        ----------
        X, n_samples, random_state
            As in :meth:`TangentSurrogate.sample_y`.

        Returns
        -------
        ndarray
            As the last step's.
        """
        X = self[:-1].transform(self._raw(X)) if self.steps[1:] else X
        return self.steps[-1][1].sample_y(X, n_samples, random_state)

    def _raw(self, X: Any) -> Any:
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        X = as_table(X)
        if len(X.shape) != 2 or not X.shape[0]:
            raise ValueError(
                f"X has shape {X.shape}; expected (n_samples, n_features)."
            )
        return X


class _Receiver:
    """Stands in for the last step, to push the tangents once the rest is fitted.

    All else is the step's own, so metadata and callbacks reach it unchanged.
    """

    def __init__(self, step: Any, push: Callable[[Any], Tangents]) -> None:
        vars(self).update(step=step, push=push)

    def __getattr__(self, name: str) -> Any:
        found = getattr(vars(self).get("step"), name)
        if name not in ("fit", "fit_transform"):
            return found
        return lambda X, y, **params: found(X, y, **params | {"tangents": self.push(X)})

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self.step, name, value)

    def __delattr__(self, name: str) -> None:
        delattr(self.step, name)


def make_tangent_pipeline(
    *steps: Any,
    invariance: Invariance = None,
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

"""The fit that the three estimators share: validate, build, choose, train, publish."""

from __future__ import annotations

import functools
from abc import ABCMeta, abstractmethod
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state

from .._data._problem import Balance, Problem
from .._data._scaling import Columns, Scaling, with_units_from_targets
from .._data._source import Source
from .._model._architecture import Architecture
from .._model._fitted import FittedModel
from .._model._heads import Head, Task
from .._model._layer_checks import check_input_layers, check_sizes, checked_activations
from .._selection._choose import Plan, choose
from .._selection._findings import Findings
from .._selection._request import Choices, Earlier, Request, first_of
from .._selection._rules import default_architecture
from .._tangents import Tangents, as_tangents
from .._training._state import State
from .._training._train import train
from .._utils._matching import plain_labels_of
from .._utils._warning import warn
from ..engine._layer import Array
from ._attributes import (
    findings_attributes,
    model_attributes,
    model_of,
    record_attributes,
    settings_attributes,
)
from ._fitted import FittedNetwork
from ._parameters import request_of
from ._resuming import Resumption, check_unchanged
from ._storage import publish
from ._validation import (
    Data,
    Targets,
    check_outputs,
    paired,
    report_findings,
    row_weights,
    training_rows,
)
from ._watching import CallbackSupportMixin, watching, with_callbacks

if TYPE_CHECKING:
    from typing_extensions import Self


def has_steps(estimator: Any) -> bool:
    """Tell whether `partial_fit` is available."""
    if estimator.solver in ("lbfgs", "gauss-newton"):
        raise AttributeError("partial_fit needs solver='auto', 'adam' or 'sgd'.")
    return True


class BaseTangentNetwork(CallbackSupportMixin, FittedNetwork, metaclass=ABCMeta):
    """The training of one network on values and tangents."""

    # Meta-estimators hand tangents on without being asked, so that none is dropped.
    __metadata_request__fit: ClassVar = {"tangents": True}
    __metadata_request__partial_fit: ClassVar = {"tangents": True}

    hidden_layer_sizes: Any
    activation: Any
    invariance: Any
    standardize: bool
    warm_start: bool
    random_state: Any
    verbose: bool | int
    value_balance_: Array | None
    tangent_balance_: Array | None
    _resumption: Resumption
    _output_names: list[Any] | None

    def _set_parameters(self, arguments: dict[str, Any]) -> None:
        """Store a constructor's arguments, untouched, as scikit-learn requires."""
        for name, value in arguments.items():
            if value is not self:
                setattr(self, name, value)

    @abstractmethod
    def _read_targets(
        self, X: Any, y: Any, weights: Array | None, resumes: bool, **options: Any
    ) -> Targets:
        """Check y and the parameters that concern it."""

    def _request(self, is_partial: bool) -> Request:
        return request_of(self, is_partial)

    def _activations(self, n_layers: int) -> list[Any]:
        return checked_activations(self.activation, n_layers)

    def _has_one_unit(self) -> bool:
        """Tell whether the columns are known to share a unit, as pixels do."""
        return bool(getattr(self, "input_layers", None)) or getattr(
            self.invariance, "_has_one_unit", False
        )

    def _check_targets(self, tangents: Tangents, targets: Targets) -> None:
        check_outputs(self, tangents, targets.head.n_outputs)

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        tangents: Tangents | ArrayLike | None = None,
    ) -> Self:
        """Train on values and tangents. If this fails, the model stays as it was.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n, d)
            The rows, in raw units.
        y : array-like of shape (n,) or (n, m)
            The values or labels.
        sample_weight : array-like of shape (n,), optional
            The weight of each row, in both terms.
        tangents : Tangents or array-like of shape (n, k, d) or (1, k, d), optional
            Known derivatives. An array gives directions of invariance.

        Returns
        -------
        self
        """
        return self._fit(X, y, sample_weight, tangents, partial=False)

    @with_callbacks
    def _fit(
        self, X: Any, y: Any, weights: Any, tangents: Any, partial: bool, **options: Any
    ) -> Self:
        request = self._request(partial)
        resumes = self.__sklearn_is_fitted__() and (partial or self.warm_start)
        data = self._validate(
            X, y, weights, tangents, resumes, partial=partial, **options
        )
        problem = self._build_problem(data, request, resumes)
        plan, findings = self._choose(problem, data.targets.head, request, resumes)
        attributes = functools.partial(self._attributes, data, plan, request, findings)
        with watching(self, plan, attributes, X=X, y=y) as watch:
            result = train(*plan, watch)
            record = record_attributes(result, self if resumes else None)
            if request.max_iter and not partial and result.was_cut_short:
                warn(
                    f"Training stopped at max_iter={request.max_iter} while the loss "
                    "was still falling. Raise max_iter, or leave it on 'auto'.",
                    ConvergenceWarning,
                )
            report_findings(findings, data, y)
            publish(self, attributes(result.state) | record)
        return self

    def _validate(
        self, X: Any, y: Any, weights: Any, tangents: Any, resumes: bool, **options: Any
    ) -> Data:
        rows, columns = training_rows(self, X, is_first=not resumes)
        given = None if self._task is Task.RECONSTRUCTION else y
        names = (self._output_names if resumes else None) or plain_labels_of(given)
        y, order = paired(X, given, weights, names)
        weights = row_weights(weights, rows)
        targets = self._read_targets(rows, y, weights, resumes, **options)
        targets.attributes["_output_names"] = names
        if tangents is None:
            return Data(rows, targets, [], columns)
        tangents = as_tangents(tangents, X, given)
        if tangents.targets is not None and tangents.shape[1]:
            self._check_targets(tangents, targets)
            tangents = tangents._with_outputs(order)
        return Data(rows, targets, tangents._sets, columns)

    def _build_problem(self, data: Data, request: Request, resumes: bool) -> Problem:
        X, targets, uses_tangents = data.X, data.targets, request.mu != 0
        source = Source(
            X,
            targets.values,
            self._kept_scaling(data) if resumes else self._new_scaling(data),
            self.coefs_[0].dtype if resumes else X.dtype,
            data.tangents if uses_tangents else [],
            self.invariance if uses_tangents else None,
            request.sizes[-1] if request.sizes and request.contraction != 0 else 0,
            targets.strata,
        )
        build = Problem.positive if request.is_partial else Problem.distinct
        return build(source, targets.weights)

    def _new_scaling(self, data: Data) -> Scaling:
        X, (values, weights, head, *_), d = data.X, data.targets, data.X.shape[1]
        if not self.standardize:
            return Scaling.identity(d, head.n_outputs)
        columns = Columns.of(X, weights)
        inputs, constant = columns.separate_scale(), columns.constant
        if self._has_one_unit():
            inputs, constant = columns.common_scale(), np.zeros(d, bool)
        if getattr(self, "input_layers", None):  # Pixels keep their contrasts.
            inputs = inputs._replace(offset=np.full(d, inputs.offset.mean()))
        is_measured = head.task is Task.VALUES
        natural = (
            Columns.of(values, weights).separate_scale() if is_measured else inputs
        )
        outputs = head.scale(natural)
        if data.tangents:
            pairs = data.tangents[0]._pairs
            inputs = with_units_from_targets(inputs, outputs, constant, pairs, weights)
        return Scaling(inputs, outputs, constant)

    def _kept_scaling(self, data: Data) -> Scaling:
        model, last = model_of(self), self._resumption
        sizes = check_sizes(self.hidden_layer_sizes)
        asked = self._architecture_for(
            self.n_features_in_,
            data.targets.head,
            first_of(sizes, self._architecture.sizes),
        )
        standardize = last.standardize, bool(self.standardize)
        check_unchanged(self._architecture, asked, standardize)
        scaling = Scaling(model.inputs, model.outputs, last.constant, last.standardize)
        idle = np.count_nonzero(self.coefs_[0], axis=1) == 0
        return scaling.with_late_columns(data.X, data.targets.weights, idle)

    def _architecture_for(
        self, n_features: int, head: Head, sizes: tuple[int, ...]
    ) -> Architecture:
        layers = check_input_layers(getattr(self, "input_layers", None))
        activations = self._activations(len(sizes))
        return Architecture(n_features, sizes, tuple(activations), head, tuple(layers))

    def _choose(
        self, problem: Problem, head: Head, request: Request, resumes: bool
    ) -> tuple[Plan, Findings]:
        earlier = None
        if resumes:
            last = self._resumption
            state = State(model_of(self).theta, last.solver, last.n_epochs)
            decay = getattr(self, "decay_balance_", None)
            balance = Balance(self.value_balance_, self.tangent_balance_, decay)
            earlier = Earlier(state, last.choices, balance, last.n_rows)
            seed, sizes = last.seed, first_of(request.sizes, self._architecture.sizes)
        else:
            seed, sizes = (
                int(check_random_state(self.random_state).randint(2**31)),
                request.sizes,
            )
        d = problem.source.X.shape[1]

        def of_sizes(sizes: tuple[int, ...]) -> Architecture:
            if isinstance(self.activation, list | tuple):
                depth = len(self.activation)
                sizes = (sizes + sizes[-1:] * depth)[:depth]
            return self._architecture_for(d, head, sizes)

        if sizes is None:
            architecture = default_architecture(problem, request, of_sizes)
        else:
            architecture = self._architecture_for(d, head, sizes)
        return choose(problem, architecture, request, seed, earlier)

    def _attributes(
        self, data: Data, plan: Plan, request: Request, findings: Findings, state: State
    ) -> dict[str, Any]:
        """Return what makes this estimator a fitted one, at some state of a run."""
        problem, settings = plan.problem, plan.settings
        scaling = problem.source.scaling
        resumption = Resumption(
            settings.seed,
            scaling.standardize,
            scaling.constant,
            len(problem),
            Choices.of(settings, request),
            state.solver,
            state.n_epochs,
        )
        return (
            data.columns
            | data.targets.attributes
            | model_attributes(
                FittedModel.of(settings.architecture, state.theta, scaling)
            )
            | settings_attributes(problem, settings)
            | {"_resumption": resumption}
            | (
                findings_attributes(findings, settings)
                if self._task is Task.VALUES
                else {}
            )
        )

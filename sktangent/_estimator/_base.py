"""The fit that the three estimators share: validate, build, choose, train, publish."""

from __future__ import annotations

import functools
from abc import ABCMeta, abstractmethod
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state

from .._data._extent import extent_of
from .._data._levels import MAX_INDICATORS, MAX_STREAM_INDICATORS
from .._data._problem import Balance, Problem
from .._data._scaling import Scaling
from .._data._shape import ShapeConstraints
from .._data._source import Source, is_large_and_sparse
from .._data._stream import Stream
from .._inference._screening._findings import Findings
from .._invariance import has_one_unit
from .._model._architecture import Architecture
from .._model._fitted import FittedModel
from .._model._frozen import fixed_inputs
from .._model._heads import Task
from .._model._layer_checks import check_input_layers, check_sizes, checked_activations
from .._model._probe import check_for_training, has_own_layers
from .._model._signs import check_can_keep, hidden_activation
from .._selection._choose import choose
from .._selection._plan import Plan
from .._selection._request import Choices, Earlier, Request
from .._selection._rules import stream_choices, usual_architecture
from .._tangents import Tangents, as_tangents
from .._training._intercept import with_exact_intercept
from .._training._solvers import ADAM, SOLVERS
from .._training._state import State
from .._training._train import Result, train
from .._utils._matching import output_labels, plain_labels_of
from .._utils._warning import warn
from ..engine._encoding import STEP_TERMS, Encoding
from ..engine._layer import Array
from ._attributes import (
    as_columns,
    model_attributes,
    model_of,
    record_attributes,
    settings_attributes,
)
from ._channels import n_channels, warn_if_shapes_differ
from ._features import Features
from ._fitted import FittedNetwork
from ._parameters import request_of, warn_of_unused
from ._resuming import Resumption, check_unchanged
from ._shape_check import check_shape
from ._start import Start, first_start, resumed
from ._storage import publish
from ._units import Units, named
from ._validation import (
    Data,
    Targets,
    check_outputs,
    coded_rows,
    group_codes,
    paired,
    report_findings,
    row_weights,
    training_rows,
)
from ._watching import CallbackSupportMixin, watching, with_callbacks

if TYPE_CHECKING:
    from typing_extensions import Self


class Fit(NamedTuple):
    """What a fit has settled before it trains."""

    data: Data
    request: Request
    plan: Plan
    findings: Findings
    stream: Stream | None


def _check_own_layers(problem: Problem, architecture: Architecture, seed: int) -> None:
    if has_own_layers(network := architecture.trained):
        source = problem.source
        theta = network.initial_parameters(np.random.default_rng(seed))
        rows = problem.index[:: max(len(problem) // 3, 1)][:3]
        x = source.inputs.apply(source.X[rows])
        x = source.encoding.value((), x) if source.encoding else x
        check_for_training(network, theta, x, bool(problem.terms))


def _is_one_point(constant: Array, encoding: Encoding | None) -> bool:
    """Tell whether no feature, level or gap has varied."""
    tables = encoding.tables if encoding else ()
    return bool(constant.all()) and not any(table.rows.any() for table in tables)


def _warn_if_collapsed(matrices: list[Array], request: Request) -> None:
    if request.alpha and len(matrices) > 1 and np.abs(matrices[-1]).max() < 1e-4:
        warn(
            f"alpha={request.alpha:g} has shrunk the weights to zero, so the model is "
            "a constant. If y does vary, lower alpha, use fewer hidden layers, or "
            "leave alpha at 'auto'."
        )


def _warn_if_unfinished(result: Result, request: Request) -> None:
    is_at_limit = not request.is_partial and request.max_iter == len(result.history)
    if result.failure:
        warn(result.failure, ConvergenceWarning)
    elif is_at_limit and result.was_cut_short:
        warn(
            f"Training stopped at max_iter={request.max_iter} while the loss was still "
            "falling. Raise max_iter, or leave it on 'auto'.",
            ConvergenceWarning,
        )


def has_steps(estimator: Any) -> bool:
    """Tell whether `partial_fit` is available."""
    if not SOLVERS.get(str(estimator.solver), ADAM).takes_batches:
        raise AttributeError(
            "partial_fit needs solver='auto', 'adam', 'soap' or 'sgd'."
        )
    return True


class BaseTangentNetwork(CallbackSupportMixin, FittedNetwork, metaclass=ABCMeta):
    """The training of one network on values and tangents."""

    # Meta-estimators hand tangents on without being asked, so that none is dropped.
    __metadata_request__fit: ClassVar = {"tangents": True, "groups": True}
    __metadata_request__partial_fit: ClassVar = {"tangents": True}

    hidden_layer_sizes: Any
    activation: Any
    input_layers: Any
    invariance: Any
    standardize: bool
    warm_start: bool
    random_state: Any
    verbose: bool | int
    value_balance_: Array | None
    tangent_balance_: Array | None
    _resumption: Resumption
    _extent: Array | None
    _output_names: list[Any] | None
    # Set by an estimator that fits this one on screened rows, and briefly on purpose.
    _is_quiet = False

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

    def _auto_sizes(self, data: Data) -> tuple[int, ...] | None:
        """Return what "auto" means for a new network, or None if candidates vary."""
        return None

    def _has_one_unit(self) -> bool:
        """Tell whether the columns are known to share a unit, as pixels do."""
        return bool(self.input_layers) or has_one_unit(self.invariance)

    def _masks(self) -> bool:
        """Tell whether a fit takes NaN in X."""
        return True

    def _check_targets(self, tangents: Tangents, targets: Targets) -> None:
        check_outputs(self, tangents, targets.head.n_outputs)

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        tangents: Tangents | ArrayLike | None = None,
        *,
        groups: ArrayLike | None = None,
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
        groups : array-like of shape (n,), optional
            A label that related rows share, such as their specimen. The folds that
            choose settings and stop training keep them together.

        Returns
        -------
        self
        """
        return self._fit(X, y, sample_weight, tangents, partial=False, groups=groups)

    @with_callbacks
    def _fit(
        self, X: Any, y: Any, weights: Any, tangents: Any, partial: bool, **options: Any
    ) -> Self:
        request = self._request(partial)
        resumes = self.__sklearn_is_fitted__() and (partial or self.warm_start)
        groups = options.pop("groups", None)
        data = self._validate(
            X, y, weights, tangents, resumes, partial=partial, **options
        )
        data = data._replace(groups=group_codes(groups, X, data.targets.weights))
        if request.sizes is None:
            sizes = self._architecture.sizes if resumes else self._auto_sizes(data)
            request = replace(request, sizes=sizes)
        data, scaling, means, stream, state = self._start(data, request, resumes)
        problem = self._build_problem(data, scaling, request, resumes, means)
        earlier = self._earlier(problem, stream, state) if state else None
        plan, findings = self._choose(problem, data, request, earlier)
        warn_of_unused(request, plan.settings)
        # A model from before ranges were kept cannot tell its own.
        before = self._extent if resumes else np.full((2, data.X.shape[1]), np.nan)
        extent = (
            None if before is None else extent_of(data.X, data.targets.weights, before)
        )
        data = data._replace(columns=data.columns | {"_extent": extent})
        fit = Fit(data, request, plan, findings, stream)
        attributes = functools.partial(self._attributes, fit)
        rows = plan.teacher.rows if plan.teacher else plan.problem
        with watching(self, plan, attributes, X, data.y, weights) as watch:
            result = train(rows, plan.settings, plan.start, plan.validation, watch)
            record = record_attributes(result, self if resumes else None)
            theta = with_exact_intercept(
                plan.problem, plan.settings, result.state.theta
            )
            found = attributes(result.state._replace(theta=theta))
            if not self._is_quiet:
                _warn_if_unfinished(result, request)
            if not (self._is_quiet or data.shape):  # A constraint can zero weights too.
                _warn_if_collapsed(found["coefs_"], request)
            report_findings(findings, data, y)
            if data.shape and not partial:
                check_shape(plan.problem, data)
            publish(self, found | record)
        return self

    def _validate(
        self, X: Any, y: Any, weights: Any, tangents: Any, resumes: bool, **options: Any
    ) -> Data:
        coded, categories = X, None
        if self._task is not Task.RECONSTRUCTION:
            coded, categories = coded_rows(self, X, resumes)
        rows, columns = training_rows(self, coded, not resumes, allow_nan=self._masks())
        if categories:
            columns["_categories"] = categories._replace(n_features=rows.shape[1])
        given = None if self._task is Task.RECONSTRUCTION else y
        names = (self._output_names if resumes else None) or output_labels(given)
        matched, order = paired(X, given, weights, names)
        shown = y if order is None else matched
        weights = row_weights(weights, rows)
        targets = self._read_targets(rows, matched, weights, resumes, **options)
        targets.attributes["_output_names"] = names
        features = columns.get("feature_names_in_", plain_labels_of(X))
        features = None if features is None else list(features)
        sizes = targets.head.n_outputs, rows.shape[1]
        shape = ShapeConstraints.of(self, features, names, sizes)
        data = Data(
            rows, targets, [], columns, shown, shape=shape, categories=categories
        )
        if tangents is None:
            return data
        tangents = as_tangents(tangents, X, given)
        if tangents.targets is not None and tangents.shape[1]:
            self._check_targets(tangents, targets)
            tangents = tangents._with_outputs(order)
        return data._replace(tangents=tangents._sets)

    def _build_problem(
        self,
        data: Data,
        scaling: Scaling,
        request: Request,
        resumes: bool,
        means: dict[int, Array],
    ) -> Problem:
        X, targets, uses_tangents = data.X, data.targets, request.mu != 0
        source = Source(
            X,
            targets.values,
            scaling,
            model_of(self).dtype if resumes else X.dtype,
            data.tangents if uses_tangents else [],
            self.invariance if uses_tangents else None,
            request.sizes[-1] if request.sizes and request.contraction != 0 else 0,
            targets.strata,
            request.corruption,
        ).encoded(scaling.encoding, means)
        if (labelled := targets.labelled) is not None:
            # Each term is the mean over the rows that it has.
            trust = np.c_[labelled / labelled.mean()]
            source = source.trusting(trust, None, scaling.outputs)
        build = Problem.positive if request.is_partial else Problem.distinct
        return build(source.grouped(data.groups), targets.weights)

    def _step_activation(self, data: Data) -> str | None:
        """Return the activation that an encoding may bend features with, if any."""
        if not self._is_table(data) or check_sizes(self.hidden_layer_sizes) == ():
            return None
        depth = len(self.activation) if isinstance(self.activation, list | tuple) else 1
        first = next(iter(self._activations(depth)), None)
        first = hidden_activation(first) if data.shape else first
        return first if isinstance(first, str) and first in STEP_TERMS else None

    def _is_table(self, data: Data) -> bool:
        """Tell whether each feature may get units and an encoding of its own."""
        is_fixed = self._has_one_unit() or is_large_and_sparse(data.X)
        return bool(self.standardize) and not is_fixed

    def _start(self, data: Data, request: Request, resumes: bool) -> Start:
        features = Features.of(data, self._step_activation(data))
        layers, partial, d = self.input_layers, request.is_partial, data.X.shape[1]
        if layers and features.is_category.any():
            raise ValueError(
                f"input_layers take numbers, and X has categories in "
                f"{named(features.is_category, data)}. Encode those first, or use "
                "categorical_features=None."
            )
        fixed = None if resumes else fixed_inputs(layers, d, self.standardize)
        grid, drops = (
            (layers, self.invariance, d),
            request.outliers == "drop" and not partial,
        )
        units = Units(
            self._has_one_unit(),
            bool(layers) and fixed is None,
            n_channels(*grid),
            drops,
        )
        most = 0 if layers else MAX_STREAM_INDICATORS if partial else MAX_INDICATORS
        if resumes:
            sizes = request.sizes or ()
            standardize = self._resumption.standardize, bool(self.standardize)
            check_unchanged(
                self._architecture, self._architecture_for(data, sizes), standardize
            )
            return resumed(
                features, units, model_of(self), self._resumption, partial, most
            )
        warn_if_shapes_differ(*grid)
        if drops and self._is_table(data):
            features = features.without_placeholders()
        return first_start(
            features, units if self.standardize else None, fixed, partial, most
        )

    def _architecture_for(self, data: Data, sizes: tuple[int, ...]) -> Architecture:
        layers = check_input_layers(self.input_layers)
        activations = self._activations(len(sizes))
        if shape := data.shape:
            activations = [*map(hidden_activation, activations)]
        parts = sizes, tuple(activations), data.targets.head, tuple(layers)
        found = Architecture(data.X.shape[1], *parts, shape)
        if shape:
            last = {"output_activation": found.head.activation, "loss": found.loss.link}
            check_can_keep(shape, activations, last, layers)
        return found

    def _earlier(
        self, problem: Problem, stream: Stream | None, state: State
    ) -> Earlier:
        """Return the fit to continue, less what a stream's small start got wrong."""
        last, source = self._resumption, problem.source
        choices, before = last.choices, self._architecture.encoding
        if stream is not None and last.stream is not None:
            counts = len(problem), last.stream.n_rows, stream.n_rows
            choices = stream_choices(choices, *counts)
            was_blank = _is_one_point(last.constant, before)
            if was_blank and not _is_one_point(
                source.scaling.constant, source.encoding
            ):
                # One point has left the first matrix at zero, where a ramp is stuck.
                net = replace(self._architecture, encoding=source.encoding)
                theta = net.initial_parameters(
                    last.seed, source.dtype, source.is_idle, False
                )
                state = State(theta, None, last.n_epochs)
        decay = getattr(self, "decay_balance_", None)
        decay = None if decay is None or len(decay) < len(state.theta) else decay
        balance = Balance(self.value_balance_, self.tangent_balance_, decay)
        return Earlier(state, choices, balance, last.n_rows)

    def _choose(
        self, problem: Problem, data: Data, request: Request, earlier: Earlier | None
    ) -> tuple[Plan, Findings]:
        sizes = request.sizes
        if earlier:
            seed = self._resumption.seed
        else:
            seed = int(check_random_state(self.random_state).randint(2**31))

        @functools.cache
        def of_sizes(wanted: tuple[int, ...]) -> Architecture:
            if sizes is not None and wanted != sizes:
                return of_sizes(sizes)
            if sizes is None and isinstance(self.activation, list | tuple):
                depth = len(self.activation)
                wanted = (wanted + wanted[-1:] * depth)[:depth]
            found = self._architecture_for(data, wanted)
            return replace(found, encoding=problem.source.encoding)

        if not (earlier and request.is_partial) or self._resumption.checks:
            _check_own_layers(problem, usual_architecture(problem, of_sizes), seed)
        request = replace(request, step_activation=self._step_activation(data))
        return choose(problem, of_sizes, request, seed, earlier)

    def _attributes(self, fit: Fit, state: State) -> dict[str, Any]:
        """Return what makes this estimator a fitted one, at some state of a run."""
        data, request, plan, _, stream = fit
        problem, settings = plan.problem, plan.settings
        scaling, choices = problem.source.scaling, Choices.of(settings, request)
        settings = settings.but(max_iter=request.max_iter or settings.max_iter)
        if plan.teacher:  # Its run was on other rows, and suits no later one.
            settings, choices = settings.but(alpha=plan.teacher.alpha), Choices()
            state = state._replace(solver=None)
        elif settings.is_finished and self._task is not Task.RECONSTRUCTION:
            choices = Choices()
        resumption = Resumption(
            settings.seed,
            scaling.standardize,
            scaling.constant,
            len(problem),
            choices,
            state.solver,
            state.n_epochs,
            stream,
        )
        theta = state.theta.astype(problem.source.dtype, copy=False)
        model = FittedModel.of(settings.architecture, theta, scaling)
        return (
            data.columns
            | data.targets.attributes
            | model_attributes(model)
            | settings_attributes(problem, settings)
            | {"_resumption": resumption, "cv_results_": as_columns(plan.trials)}
        )

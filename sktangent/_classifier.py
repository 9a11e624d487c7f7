"""The classifier."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit, log_expit, log_softmax, softmax
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if

from ._data._problem import Balance, Problem
from ._data._stream import Stream
from ._estimator._attributes import model_of
from ._estimator._base import BaseTangentNetwork, Fit, has_steps
from ._estimator._docs import with_shared_docs
from ._estimator._labels import as_labels, class_factors, encode, warn_if_unlabelled
from ._estimator._logits import distilling, warn_if_not_of_probabilities
from ._estimator._validation import Data, Targets, query_rows, require_y, scored
from ._inference._screening._findings import Findings
from ._invariance import Invariance
from ._model._heads import Head, Task
from ._selection._plan import Plan
from ._selection._request import Choices, Earlier, Request
from ._tangents import Tangents
from ._training._state import State
from ._utils._checks import check_choice
from ._utils._matching import check_row_order
from .engine import Layer
from .engine._layer import Array

if TYPE_CHECKING:
    from typing_extensions import Self


@with_shared_docs
class TangentMLPClassifier(ClassifierMixin, BaseTangentNetwork):
    """A multilayer perceptron that learns from labels and invariances.

    Two classes have one logit, more have a softmax, and multilabel targets have a
    sigmoid each. Settings left on "auto" are chosen from the data.

    Parameters
    ----------
    hidden_layer_sizes : tuple of int or "auto", default="auto"
        The number of units in each hidden layer.
    {activation}
    class_weight : dict or "balanced", default=None
        A factor on the weight of each class's rows. Multilabel targets take
        "balanced", or a list with a dict for each label.
    tangent_metric : {"auto", "euclidean", "fisher"}, default="auto"
        The norm of the tangent term: Euclidean on the probabilities, or Fisher's on
        the logits, which does not reward saturation. "auto" takes Fisher's for
        invariances and the Euclidean for pairs with targets.
    {categorical_features}
    monotonic_cst : array-like of shape (n_features,) or dict, default=None
        For two classes: 1 where the second's probability rises with a feature, −1 where
        it falls, and 0 where that is unknown; or a dict by name. It holds for all rows.
        SiLU is not monotone, so softplus takes its place: see `activation_`.
    {input_layers}
    {training}

    Attributes
    ----------
    classes_ : ndarray
        The classes; for multilabel targets, the columns' numbers.
    temperature_ : float
        The trained logits were divided by this, to make the probabilities match the
        errors on held-out rows. It is folded into the last of `coefs_` and
        `intercepts_`. It is 1 if the fit cross-validated nothing. With `logits` it only
        undoes their scaling.
    step_scale_ : float
        The size of the invariance's finite steps over their usual size; 0 for none.
    {attributes}

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sktangent import TangentMLPClassifier
    >>> X, y = load_iris(return_X_y=True)
    >>> TangentMLPClassifier(random_state=0).fit(X, y).predict(X[[0, 50, 100]])
    array([0, 1, 2])
    """

    __metadata_request__fit: ClassVar = {
        "tangents": True,
        "logits": True,
        "groups": True,
    }
    __metadata_request__partial_fit: ClassVar = {"tangents": True, "logits": True}

    class_weight: Any
    tangent_metric: str
    classes_: Array
    mu: float | str
    temperature_: float
    step_scale_: float
    _multilabel_dtype: str | None
    _task = Task.CLASSES

    def __init__(
        self,
        hidden_layer_sizes: Sequence[int] | int | str = "auto",
        activation: Any = "silu",
        *,
        class_weight: Any = None,
        tangent_metric: str = "auto",
        categorical_features: Any = "from_dtype",
        monotonic_cst: Any = None,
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
        tags.classifier_tags.multi_label = True
        return tags

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        tangents: Tangents | ArrayLike | None = None,
        logits: ArrayLike | None = None,
        *,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Train on labels and more. If this fails, the model stays as it was.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n, d)
            The rows, in raw units.
        y : array-like of shape (n,) or (n, n_labels)
            The labels.
        sample_weight : array-like of shape (n,), optional
            The weight of each row, in all terms.
        tangents : Tangents or array-like of shape (n, k, d) or (1, k, d), optional
            Known derivatives of the probabilities, or of the `logits` if those are
            given. An array gives directions of invariance.
        logits : array-like of shape (n, n_classes), or (n,) for two classes, optional
            A teacher's logits, in the order of the sorted classes. The fit matches them
            by the squared error, and each label pulls its row's by at most one.
        groups : array-like of shape (n,), optional
            A label that related rows share, such as their specimen. The folds that
            choose settings and stop training keep them together.

        Returns
        -------
        self
        """
        options = {"logits": logits, "groups": groups}
        return self._fit(X, y, sample_weight, tangents, partial=False, **options)

    def _fit_partly_labelled(
        self, X: Any, y: Array, labelled: Array, tangents: Tangents
    ) -> Self:
        """Fit the labels that a mask marks, and the tangents of all rows."""
        return self._fit(X, y, None, tangents, partial=False, labelled=labelled)

    @available_if(has_steps)
    def partial_fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        classes: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        tangents: Tangents | ArrayLike | None = None,
        logits: ArrayLike | None = None,
    ) -> Self:
        """Train for one epoch on these rows, as one part of a stream.

        Parameters
        ----------
        X, y
            As in :meth:`fit`.
        classes : array-like, optional
            All the classes. The first call needs them, unless y is multilabel.
        sample_weight, tangents, logits
            As in :meth:`fit`.

        Returns
        -------
        self
        """
        options = {"classes": classes, "logits": logits}
        return self._fit(X, y, sample_weight, tangents, partial=True, **options)

    @property
    def _is_binary(self) -> bool:
        return self._multilabel_dtype is None and len(self.classes_) == 2

    def predict(self, X: ArrayLike) -> Array:
        """Return the most probable labels.

        {parameters_X}

        Returns
        -------
        ndarray of shape (n,), or (n, n_labels) for multilabel targets
        """
        X = query_rows(self, X)
        logits = model_of(self).logits
        if self._multilabel_dtype is not None:
            return (logits.value(X) > 0).astype(self._multilabel_dtype)

        def best(z: Array) -> Array:
            return z > 0 if self._is_binary else z.argmax(axis=1)[:, None]

        return self.classes_[logits.value_through(best, 1, X)[:, 0].astype(int)]

    def predict_proba(self, X: ArrayLike) -> Array:
        """Return the probability of each class, or of each label.

        {parameters_X}

        Returns
        -------
        ndarray of shape (n, n_classes)
        """
        return self._linked(X, expit, softmax)

    def predict_log_proba(self, X: ArrayLike) -> Array:
        """Return the logarithm of `predict_proba`, finite even where that is zero.

        {parameters_X}

        Returns
        -------
        ndarray of shape (n, n_classes)
        """
        return self._linked(X, log_expit, log_softmax)

    def _linked(self, X: Any, bernoulli: Any, categorical: Any) -> Array:
        X = query_rows(self, X)

        def link(z: Array) -> Array:
            if self._architecture.head.loss == "categorical":
                return categorical(z, axis=1)
            return bernoulli(np.hstack([-z, z]) if self._is_binary else z)

        return model_of(self).logits.value_through(link, len(self.classes_), X)

    def score(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> float:
        """Return the share of rows whose labels are all right.

        {parameters_X}
        y : array-like of shape (n,) or (n, m)
            The true labels. Named columns are matched with those of the fit.
        {sample_weight}

        Returns
        -------
        float
        """
        return super().score(X, *scored(self, X, y, sample_weight))

    def _shown(self, outputs: Array, axis: int) -> Array:
        if not self._is_binary:
            return outputs
        both = np.repeat(outputs, 2, axis=axis)
        np.moveaxis(both, axis, 0)[0] *= -1
        return both

    def _validate(
        self, X: Any, y: Any, weights: Any, tangents: Any, resumes: bool, **options: Any
    ) -> Data:
        logits = options.pop("logits", None)
        if logits is not None and isinstance(tangents, Tangents):
            tangents = tangents._unbound_from(logits)
        check_row_order(X=X, logits=logits)
        data = super()._validate(X, y, weights, tangents, resumes, **options)
        head, known = data.targets.head, data.targets.attributes
        if data.shape and head.n_outputs > 1:
            raise ValueError(
                "monotonic_cst needs two classes, and y has "
                f"{len(known['classes_'])} classes or labels. Leave it out."
            )
        if logits is not None:
            return distilling(data, logits, self.temperature_ if resumes else None)
        if data.tangents and (first := data.tangents[0]).targets is not None:
            is_whole = data.targets.strata is not None and first.targets.shape[2] > 1
            warn_if_not_of_probabilities(first, is_whole)
        return data

    def _read_targets(
        self, X: Any, y: Any, weights: Array | None, resumes: bool, **options: Any
    ) -> Targets:
        labels = require_y(self, None if y is None else as_labels(y), X)
        labelled = options.pop("labelled", None)
        is_multilabel, partial = labels.ndim == 2, options["partial"]
        if resumes and is_multilabel != (self._multilabel_dtype is not None):
            raise ValueError(
                "Training cannot continue, because y changed between one label a row "
                "and multilabel. Start anew with fit and warm_start=False."
            )
        if partial and self.class_weight == "balanced":
            raise ValueError(
                "class_weight='balanced' needs all rows, which partial_fit never sees. "
                "Pass a dict, such as compute_class_weight helps to make."
            )
        if is_multilabel:
            classes, values, codes = np.arange(labels.shape[1]), labels, None
        else:
            classes = self._classes(labels, resumes, **options)
            codes = encode(labels, classes)
            values = codes[:, None] == np.arange(len(classes))[len(classes) == 2 :]
        if self.class_weight is not None:
            counts = weights if labelled is None else labelled
            factors = class_factors(self.class_weight, labels, classes, counts)
            if labelled is not None:
                factors = np.where(labelled, factors / factors[labelled].mean(), 1)
            weights = factors if weights is None else weights * factors
        counted = codes if codes is None or weights is None else codes[weights > 0]
        if counted is not None and not (partial or resumes) and np.ptp(counted) == 0:
            raise ValueError(
                "sample_weight and class_weight leave only one class with a positive "
                "weight. A classifier needs at least two classes."
            )
        loss = "log_loss" if is_multilabel or len(classes) == 2 else "categorical"
        attributes = {
            "classes_": classes,
            "_multilabel_dtype": labels.dtype.str if is_multilabel else None,
        }
        head = Head(self._task, values.shape[1], loss)
        return Targets(values, weights, head, attributes, codes, labelled)

    def _classes(
        self, labels: Array, resumes: bool, partial: bool, classes: Any = None
    ) -> Array:
        if classes is not None:
            classes = np.unique(as_labels(classes, "classes"))
        if resumes:
            if classes is not None and not np.array_equal(classes, self.classes_):
                raise ValueError(
                    f"classes={classes.tolist()} is not the same as on the last call, "
                    f"{self.classes_.tolist()}. Leave it out, or start anew with fit."
                )
            return self.classes_
        if partial and classes is None:
            raise ValueError("classes must be passed on the first call to partial_fit.")
        classes = np.unique(labels) if classes is None else classes
        if len(classes) < 2:
            raise ValueError(
                f"{'classes' if partial else 'y'} has only one class, "
                f"{classes.tolist()}. A classifier needs at least two."
            )
        warn_if_unlabelled(classes)
        return classes

    def _request(self, is_partial: bool) -> Request:
        metrics = ("auto", "euclidean", "fisher")
        metric = check_choice(self.tangent_metric, "tangent_metric", metrics)
        return replace(super()._request(is_partial), is_fisher=metric != "euclidean")

    def _earlier(
        self, problem: Problem, stream: Stream | None, state: State
    ) -> Earlier:
        earlier = super()._earlier(problem, stream, state)
        # Training goes on from the logits that it left.
        net = replace(self._architecture, encoding=problem.source.encoding)
        _scale_logits(net.layout.split(earlier.state.theta), self.temperature_)
        return earlier._replace(step_scale=self.step_scale_, balance=Balance())

    def _choose(
        self, problem: Problem, data: Data, request: Request, earlier: Earlier | None
    ) -> tuple[Plan, Findings]:
        if temperature := data.targets.attributes.get("temperature_"):
            # Logits are real values, so the fit is a regressor's.
            head = Head(Task.VALUES, data.targets.head.n_outputs)
            data = data._replace(targets=data.targets._replace(head=head))
            # The labels have moved some, and the teacher's slopes are not to blame.
            request = replace(
                request, outliers="keep", is_fisher=False, trusts_slopes=True
            )
            plan, findings = super()._choose(problem, data, request, earlier)
            return plan, findings._replace(temperature=temperature)
        if earlier and earlier.choices.solver and earlier.choices.solver.has_curvature:
            earlier = earlier._replace(choices=Choices())  # Those were for logits.
        plan, findings = super()._choose(problem, data, request, earlier)
        if earlier and findings.temperature is None:
            findings = findings._replace(temperature=self.temperature_)
        return plan, findings

    def _attributes(self, fit: Fit, state: State) -> dict[str, Any]:
        attributes, plan = super()._attributes(fit, state), fit.plan
        if (trained := plan.settings.architecture).head.task is Task.VALUES:
            attributes["_architecture"] = replace(trained, head=fit.data.targets.head)
        temperature = fit.findings.temperature or 1.0
        last = attributes["coefs_"][-1], attributes["intercepts_"][-1]
        _scale_logits(last, 1 / temperature)
        if not plan.problem.terms:  # Cross-validation may have dropped a field.
            attributes["mu_"] = plan.settings.invariance_mu
        scale = plan.problem.source.step_scale
        return attributes | {"temperature_": temperature, "step_scale_": scale}

    def _set_temperature(self, temperature: float) -> None:
        """Replace the temperature of a fit."""
        _scale_logits(model_of(self).arrays, self.temperature_ / temperature)
        self.temperature_ = temperature

    def _check_targets(self, tangents: Tangents, targets: Targets) -> None:
        assert tangents.targets is not None
        is_binary = targets.strata is not None and targets.head.n_outputs == 1
        if not (is_binary and tangents.targets.shape[2] == 2):
            super()._check_targets(tangents, targets)
        if self.tangent_metric == "fisher" and self.mu != 0:
            raise ValueError(
                "tangent_metric='fisher' is for invariances, and these tangents have "
                "targets. Use tangent_metric='auto' or 'euclidean'."
            )


def _scale_logits(arrays: Sequence[Array], factor: float) -> None:
    """Multiply the output layer's matrix and bias, the last two arrays, in place."""
    for array in arrays[-2:]:
        array *= factor

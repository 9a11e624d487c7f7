"""The manifold tangent classifier (Rifai et al.)."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.metrics import accuracy_score
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted, column_or_1d

from ._autoencoder import TiedAutoencoder
from ._classifier import TangentMLPClassifier
from ._data._scaling import Columns, Scale
from ._estimator._docs import with_shared_docs
from ._estimator._labels import as_labels, plain_labels
from ._estimator._storage import Stored, publish
from ._estimator._units import round_off
from ._estimator._validation import (
    Data,
    Targets,
    paired,
    read_rows,
    require_y,
    scored,
    training_rows,
)
from ._estimator._watching import CallbackSupportMixin, part_fits, with_callbacks
from ._invariance import Invariance, field_at, fields_of, refuse_steps
from ._model._heads import Head, Task
from ._semi_supervised import Rows, TrainingSet, better_alone, manifold_rows
from ._tangents import as_directions, axes
from ._utils._checks import check_number, is_auto
from ._utils._memory import row_chunks
from ._utils._tables import FLOATS, check_cells, dense
from ._utils._warning import warn
from .engine._layer import Array

if TYPE_CHECKING:
    from typing_extensions import Self


def _default_parts() -> dict[str, Any]:
    return {
        "autoencoder": TiedAutoencoder(
            (400,),
            "silu",
            code_activation="logistic",
            output_activation="auto",
            loss="log_loss",
            contraction="auto",
            solver="adam",
            learning_rate_init=3e-3,
            alpha=1e-5,
            batch_size=64,
        ),
        "classifier": TangentMLPClassifier(),
    }


@with_shared_docs
class ManifoldTangentClassifier(
    CallbackSupportMixin, Stored, ClassifierMixin, BaseEstimator
):
    """A classifier for few labels and many unlabelled rows, which have ``y = -1``.

    A contractive autoencoder is fitted to all rows. The leading singular directions of
    its encoder's Jacobian span the data's manifold. A classifier is then trained on the
    codes, to fit the labels and to be invariant along those directions and towards each
    row's nearest codes. The invariance is asked of unlabelled rows too. Where labels
    spread well from neighbour to neighbour, those rows also get guessed labels.

    Not all data have such a manifold. If the labelled rows alone do better in a
    cross-validation, the model warns and uses a classifier on those.

    Parameters
    ----------
    autoencoder : TiedAutoencoder, default=None
        It learns from the columns scaled to [0, 1], in float32. None is a code of 400
        sigmoids with ``loss="log_loss"`` and ``contraction="auto"``. A search can set
        ``autoencoder__...`` either way.
    classifier : TangentMLPClassifier, default=None
        None is one with its defaults. A search can set ``classifier__...`` either way.
    invariance : callable or list of callables, default=None
        A field on the raw rows, such as an :class:`ImageInvariance`. Its directions are
        carried through the encoder, and join those that were learned.
    n_tangents : int, default=15
        The singular directions at each row; fewer if the code or a row is smaller.
    mu : float or "auto", default="auto"
        The weight of the invariance. "auto" leaves it to the classifier. A given
        value is used without a cross-validation.
    random_state : int, RandomState instance or None, default=None
        Seeds each part that has no seed of its own.

    Attributes
    ----------
    autoencoder_ : TiedAutoencoder
        The fitted autoencoder.
    classifier_ : TangentMLPClassifier
        The classifier, fitted on its codes, or else on the raw labelled rows.
    uses_manifold_ : bool
        Whether `classifier_` takes codes. False if the labels alone did better.
    input_offset_, input_scale_ : ndarray of shape (n_features,)
        The autoencoder gets ``(X - input_offset_) / input_scale_``.
    classes_ : ndarray
        The classes.
    {features}
    """

    autoencoder_: TiedAutoencoder
    classifier_: TangentMLPClassifier
    uses_manifold_: bool
    input_offset_: Array
    input_scale_: Array
    classes_: Array
    n_features_in_: int

    def __init__(
        self,
        autoencoder: TiedAutoencoder | None = None,
        classifier: TangentMLPClassifier | None = None,
        *,
        invariance: Invariance = None,
        n_tangents: int = 15,
        mu: float | str = "auto",
        random_state: Any = None,
    ) -> None:
        self.autoencoder = autoencoder
        self.classifier = classifier
        self.invariance = invariance
        self.n_tangents = n_tangents
        self.mu = mu
        self.random_state = random_state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the parameters, with those of a part that is left to its default.

        Parameters
        ----------
        deep : bool, default=True
            Whether to include the parts' parameters.

        Returns
        -------
        dict
        """
        params = super().get_params(deep)
        for name, part in _default_parts().items():
            if deep and params[name] is None:
                params |= {f"{name}__{k}": v for k, v in part.get_params().items()}
        return params

    def set_params(self, **params: Any) -> Self:
        """Set parameters. Changing one of a default part makes that part explicit.

        Parameters
        ----------
        **params
            The new values.

        Returns
        -------
        self
        """
        for name, part in _default_parts().items():
            if params.get(name, getattr(self, name)) is None:
                keys = [key for key in params if key.startswith(f"{name}__")]
                before = repr(part.get_params())
                part.set_params(**{k.partition("__")[2]: params.pop(k) for k in keys})
                if repr(part.get_params()) != before:
                    params[name] = part
        return super().set_params(**params)

    @with_callbacks
    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Fit both parts. If this fails, the model stays as it was.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n, d)
            All rows.
        y : array-like of shape (n,)
            The labels, with -1 for an unlabelled row. Text labels need dtype object.

        Returns
        -------
        self
        """
        k = check_number(self.n_tangents, "n_tangents", 1, integer=True)
        mu = check_number(self.mu, "mu", 0, auto=True)
        autoencoder, classifier = self._parts()
        fields = fields_of(self.invariance)
        refuse_steps(fields, "The manifold classifier's", "a TangentMLPClassifier")
        if classifier.invariance is not None:
            warn(
                "classifier has an invariance, which gets the autoencoder's codes and "
                "not your rows. For a field on the rows, use "
                "ManifoldTangentClassifier(invariance=...)."
            )
        table, described = training_rows(self, X)
        is_labelled, labels = _split_labels(self, paired(X, y, None)[0], table)
        columns = Columns.of(table, None)
        if columns.doubtful.any():
            values = labels[:, None] == np.unique(labels)
            known = Targets(values, None, Head(Task.CLASSES, values.shape[1]), {})
            data = Data(table[is_labelled], known, [], described)
            columns = columns.without(round_off(data, columns))
        # A sparse matrix stays sparse if no column with zeros is shifted.
        spans = np.where(columns.constant, np.inf, columns.high - columns.low)
        box = Scale(columns.low, spans)
        if fields:  # A field that does not suit the rows fails before the long part.
            field_at(fields, dense(table[:2]).copy())
        scaled = _in_box(table, box)
        if mu is not None:
            classifier.set_params(mu=mu)
        template = clone(classifier)
        with part_fits(self, 2, X, y) as fitting:
            with fitting("autoencoder", autoencoder):
                autoencoder.fit(scaled.astype(np.float32))
            with fitting("classifier", classifier):
                if classifier.mu == 0:
                    codes = autoencoder.transform(scaled[is_labelled])
                    training = TrainingSet(codes, labels)
                else:
                    rows = Rows(table, scaled, box, is_labelled, labels)
                    seed = template.random_state
                    training = manifold_rows(autoencoder, rows, fields, k, seed)
                training.fit(classifier)
            alone = None
            if is_auto(template.mu):
                known = table[is_labelled]
                if isinstance(known, np.ndarray):  # Round-off has had its warning.
                    known[:, columns.constant] = columns.low[columns.constant]
                plain = TrainingSet(known, labels)
                alone = better_alone(template, classifier, training, plain, fields)
            fitted = {
                "autoencoder_": autoencoder,
                "classifier_": classifier if alone is None else alone,
                "uses_manifold_": alone is None,
                "input_offset_": box.offset,
                "input_scale_": box.scale,
                "classes_": classifier.classes_,
            }
            publish(self, described | fitted)
        return self

    def _parts(self) -> list[Any]:
        seeds = check_random_state(self.random_state).randint(2**31, size=2)
        parts = []
        for (name, default), seed in zip(_default_parts().items(), seeds, strict=True):
            part = default if getattr(self, name) is None else getattr(self, name)
            if not isinstance(part, type(default)):
                raise ValueError(
                    f"{name}={part!r} is not valid. Use a {type(default).__name__}, "
                    "or None."
                )
            part = clone(part).set_output(transform="default")
            if part.random_state is None:
                part.set_params(random_state=int(seed))
            parts.append(part)
        return parts

    def _scaled(self, X: Any) -> Any:
        return _in_box(X, Scale(self.input_offset_, self.input_scale_))

    def _in_chunks(self, method: str, X: Any, directions: Any = None) -> Array:
        """Call a method of the classifier on the codes of some raw rows."""
        check_is_fitted(self)
        table = read_rows(self, X, reset=False, accept_sparse="csr", dtype=FLOATS)
        (n, d), width = table.shape, self.classifier_.n_features_in_
        v = None if directions is None else as_directions(directions, X)
        if not self.uses_manifold_:
            return getattr(self.classifier_, method)(table, *[v] * (v is not None))
        parts = []
        for rows in row_chunks(n, (d + width) * (1 if v is None else 1 + v.shape[1])):
            scaled = self._scaled(table[rows])
            arguments = [self.autoencoder_.transform(scaled)]
            if v is not None:
                u = (v if len(v) == 1 else v[rows]) / self.input_scale_
                arguments.append(self.autoencoder_.transform_derivative(scaled, u))
            parts.append(getattr(self.classifier_, method)(*arguments))
        return np.concatenate(parts)

    def predict(self, X: ArrayLike) -> Array:
        """Return the most probable classes.

        {parameters_X}

        Returns
        -------
        ndarray of shape (n,)
        """
        return self._in_chunks("predict", X)

    def predict_proba(self, X: ArrayLike) -> Array:
        """Return the probability of each class.

        {parameters_X}

        Returns
        -------
        ndarray of shape (n, n_classes)
        """
        return self._in_chunks("predict_proba", X)

    def predict_log_proba(self, X: ArrayLike) -> Array:
        """Return the logarithm of `predict_proba`.

        {parameters_X}

        Returns
        -------
        ndarray of shape (n, n_classes)
        """
        return self._in_chunks("predict_log_proba", X)

    def predict_derivative(self, X: ArrayLike, directions: ArrayLike) -> Array:
        """Return the derivatives of `predict_proba` along some directions.

        {parameters_X}
        {directions}

        Returns
        -------
        ndarray of shape (n, k, n_classes)
        """
        return self._in_chunks("predict_derivative", X, directions)

    def predict_jacobian(self, X: ArrayLike) -> Array:
        """Return the partial derivatives of `predict_proba`, in raw units.

        {parameters_X}

        Returns
        -------
        ndarray of shape (n, n_classes, d)
        """
        check_is_fitted(self)
        directions = axes(np.ones(self.n_features_in_, bool))
        return self.predict_derivative(X, directions).swapaxes(1, 2)

    def score(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> float:
        """Return the accuracy on the labelled rows.

        {parameters_X}
        y : array-like of shape (n,)
            The labels, with -1 for a row to pass over.
        {sample_weight}

        Returns
        -------
        float
        """
        y, sample_weight = scored(self, X, y, sample_weight)
        predicted, labels = self.predict(X), np.asarray(y).ravel()
        require_y(self, labels, predicted)
        counted = _is_labelled(labels) | (-1 in self.classes_.tolist())
        if not counted.any():
            raise ValueError("y has no labelled row to score. Use stratified folds.")
        weights = None if sample_weight is None else np.asarray(sample_weight)[counted]
        labels = plain_labels(labels[counted])
        return accuracy_score(labels, predicted[counted], sample_weight=weights)


def _in_box(X: Any, box: Scale) -> Any:
    if sparse.issparse(X) and not box.offset.any():
        scaled = X.copy()
        scaled.data /= box.scale[X.indices]
        return scaled
    return box.apply(X).astype(X.dtype)


def _is_labelled(y: Array) -> Array:
    # A list of text labels turns the mark into text too.
    marks, kinds = (-1, "-1"), str | int | float
    return np.array([not (isinstance(a, kinds) and a in marks) for a in y.tolist()])


def _split_labels(estimator: Any, y: Any, X: Any) -> tuple[Array, Array]:
    """Return the mask of labelled rows, and their labels."""
    given, y = y, require_y(estimator, None if y is None else dense(y), X)
    check_cells(given, "y", y, remedy="Mark an unlabelled row with -1.")
    y = column_or_1d(y, warn=True)
    is_labelled = _is_labelled(y)
    if not is_labelled.any():
        raise ValueError("y is -1 in every row. Label some rows of each class.")
    labels = as_labels(y[is_labelled])
    if len(np.unique(labels)) > 1:
        return is_labelled, labels
    if is_labelled.all() or labels[0] != 1:
        raise ValueError(
            f"y has only one class, {labels[:1].tolist()}, beside any unlabelled rows. "
            "A classifier needs at least two."
        )
    warn(
        "y holds only -1 and 1, so -1 is taken as a class. To mark unlabelled rows "
        "with it, label at least two other classes."
    )
    return np.ones_like(is_labelled), as_labels(y)

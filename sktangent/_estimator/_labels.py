"""Class labels: their kind, their codes and their weights."""

from __future__ import annotations

from typing import Any

import numpy as np
from sklearn.utils.class_weight import compute_sample_weight
from sklearn.utils.multiclass import type_of_target
from sklearn.utils.validation import column_or_1d

from .._utils._checks import check_choice, check_number
from .._utils._tables import check_cells, dense
from .._utils._warning import warn
from ..engine._layer import Array

_UNLABELLED = "If -1 marks unlabelled rows, use ManifoldTangentClassifier or drop them."


def plain_labels(y: Any, name: str = "y") -> Array:
    """Return labels as an array of their own kind, with none missing."""
    labels = dense(y)
    check_cells(y, name, labels, remedy="Drop the rows with missing labels.")
    if labels.dtype == object:
        entries = labels.ravel().tolist()
        if all(isinstance(entry, int | np.integer | np.bool_) for entry in entries):
            # Nullable integers and booleans arrive as objects.
            return np.array(entries).reshape(labels.shape)
        if not all(isinstance(entry, str | int | np.integer) for entry in entries):
            raise ValueError(
                f"Unknown label type: {name} has labels that are neither text nor "
                "integers. Drop or correct those rows."
            )
    return labels


def as_labels(y: Any, name: str = "y") -> Array:
    """Return one label a row, (n,), or multilabel indicators, (n, n_labels)."""
    labels = plain_labels(y, name)
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = column_or_1d(labels, warn=True)
    if labels.dtype == object and len({isinstance(x, str) for x in labels.flat}) > 1:
        hint = f" {_UNLABELLED}" * (-1 in labels.ravel().tolist())
        raise ValueError(
            f"{name} mixes text and numbers. Use labels of one kind.{hint}"
        )
    if labels.ndim == 2:
        if labels.dtype.kind in "biuf" and np.isin(labels, (0, 1)).all():
            return labels
        kind = "multiclass-multioutput"
    else:
        kind = type_of_target(np.unique(labels)[-20:], input_name=name)
    if kind not in ("binary", "multiclass"):
        raise ValueError(
            f"Unknown label type: {name} is {kind}. A classifier takes one class for "
            "each row, or a matrix of 0 and 1; TangentMLPRegressor takes real values."
        )
    return labels


def warn_if_unlabelled(classes: Array) -> None:
    """Warn if -1 stands beside classes as scikit-learn's mark for "no label" would."""
    negative = [c for c in classes.tolist() if str(c).startswith("-")]
    if len(classes) > 2 and negative in ([-1], ["-1"]):
        warn(
            f"y holds -1, which is learned as a class like the others. {_UNLABELLED} "
            "If it is a class, another label for it avoids this warning."
        )


def encode(labels: Array, classes: Array) -> Array:
    """Return each label's position among the classes."""
    present, codes = np.unique(labels, return_inverse=True)
    position = {label: i for i, label in enumerate(classes.tolist())}
    if new := [label for label in present.tolist() if label not in position]:
        raise ValueError(
            f"y has the labels {new}, which are not among the classes "
            f"{classes.tolist()}. The classes cannot be changed once training has "
            "begun: name all on the first partial_fit, or start anew with fit."
        )
    return np.array([position[label] for label in present.tolist()])[codes]


def class_factors(
    class_weight: Any, labels: Array, classes: Array, weights: Array | None
) -> Array:
    """Return the factor that `class_weight` puts on each row."""
    if labels.ndim == 2:
        return compute_sample_weight(class_weight, labels.astype(int))
    codes = encode(labels, classes)
    if not isinstance(class_weight, dict):
        check_choice(class_weight, "class_weight", ["balanced"], ", a dict, or None")
        totals = np.bincount(codes, weights, len(classes))
        return 1 / np.where(totals > 0, totals, np.inf)[codes]
    names = classes.tolist()
    # A fold may lack a class; a misspelt key leaves a class without its weight.
    unknown = [key for key in class_weight if key not in names]
    if unknown and any(name not in class_weight for name in names):
        raise ValueError(
            f"class_weight has the keys {unknown}, which are not among the classes "
            f"{names}."
        )
    factors = [
        check_number(class_weight.get(name, 1), f"class_weight[{name!r}]", 0)
        for name in names
    ]
    factors_by_row = np.array(factors)[codes]
    if not (factors_by_row if weights is None else factors_by_row * weights).any():
        raise ValueError("class_weight is zero for all rows. Give a class some weight.")
    return factors_by_row

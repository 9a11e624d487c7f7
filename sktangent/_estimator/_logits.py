"""A teacher's logits, and the check that other derivatives are of probabilities."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.special import expit, softmax

from .._tangents import Tangents
from .._utils._matching import output_labels
from .._utils._memory import some_rows
from .._utils._tables import as_floats, column_labels, is_frame
from .._utils._warning import warn
from ..engine._layer import Array
from ._validation import Data, Targets

# The sum of the probabilities' derivatives is under this share of their sizes.
_ROUNDING = 0.1
# Over a feature's range, a probability seldom changes by more.
_MAX_PROBABILITY_CHANGE = 10.0
_NAMES = (
    "Name its columns after the classes, or put them in the order of the sorted "
    "classes and pass logits.to_numpy(). An ensemble recodes y, so it needs the latter."
)


def distilling(data: Data, logits: Any, temperature: float | None) -> Data:
    """Return the data with logits for targets, times a temperature that scales them."""
    (labels, weights, head, known, *_), sets = data.targets, [*data.tangents]
    assert labels is not None
    found = _checked(logits, len(labels), known["classes_"], head.n_outputs)
    names = known["_output_names"] if data.targets.strata is None else None
    is_categorical, order, sign = head.loss == "categorical", [0], 1
    if found.shape[1] > 1:
        order = _class_columns(logits, names or known["classes_"].tolist())
    else:
        sign = _sign(logits, known["classes_"].tolist(), (found > 0) == labels)

    def of_head(table: Array) -> Array:
        table = sign * table[..., order] if table.shape[-1] == len(order) else table
        if table.shape[-1] > head.n_outputs:
            return np.diff(table)
        # A softmax ignores the logits' mean, so the network need not learn it.
        return table - table.mean(axis=-1, keepdims=True) if is_categorical else table

    # The z with the least ½‖z − logits‖² plus the label's cross-entropy.
    z = found = of_head(found)
    for _ in range(20):
        z = found + labels - (softmax(z, axis=1) if is_categorical else expit(z))
    temperature = temperature or 1 / max(float(np.sqrt(np.mean(z**2))), 1.0)
    if sets and (targets := sets[0].targets) is not None:
        scaled = sets[0]._pairs._replace(targets=of_head(targets) * temperature)
        sets[0] = sets[0]._with_pairs(scaled)
    values = Targets(
        z * temperature, weights, head, known | {"temperature_": temperature}
    )
    return data._replace(targets=values, tangents=sets)


def _checked(logits: Any, n: int, classes: Array, m: int) -> Array:
    """Return the logits as a table."""
    found = as_floats(logits, "logits").astype(float)
    found = found[:, None] if found.ndim == 1 else found
    if found.shape not in [(n, m), (n, len(classes))]:
        raise ValueError(
            f"logits has shape {found.shape}; expected {(n, len(classes))}, with a "
            f"column for each of the classes {classes.tolist()}, or ({n},) for two. In "
            "a search, each training fold must hold every class."
        )
    if found.shape[1] > 1 and found.min() >= 0 and np.allclose(found.sum(axis=1), 1):
        warn("logits looks like probabilities: each row sums to one. Pass their logs.")
    return found


def _is_name_of(label: Any, name: Any) -> bool:
    return bool(label == name or str(label) == str(name))


def _class_columns(logits: Any, classes: list[Any]) -> list[int]:
    """Return the column of each class: by name, or by position if there are none."""
    positions = list(range(len(classes)))
    labels = column_labels(logits) if is_frame(logits) else positions
    order = [
        next((j for j in positions if _is_name_of(labels[j], name)), -1)
        for name in classes
    ]
    if sorted(order) == positions:
        return order
    if labels != positions:
        raise ValueError(
            f"logits has the columns {labels}, and y has the classes {classes}. "
            + _NAMES
        )
    return positions


def _sign(logits: Any, classes: list[Any], agrees: Array) -> int:
    """Return 1 if a lone logit is the second class's, and −1 if it is the first's."""
    (label,) = output_labels(logits) or [0]
    if label == 0 or _is_name_of(label, classes[1]):  # Zero is a frame's default.
        return 1
    if _is_name_of(label, classes[0]):
        return -1
    # Such a name may be a mere title, or the first class's before it was recoded.
    if agrees.mean() < 0.5:
        raise ValueError(
            f"logits is named {label!r}, which is none of the classes {classes}, and "
            f"on most rows it is not the second one's logit. {_NAMES}"
        )
    return 1


def warn_if_not_of_probabilities(tangents: Tangents, sum_to_one: bool) -> None:
    """Warn if some target derivatives cannot be those of probabilities."""
    v, targets, _ = tangents._pairs.take(some_rows(len(tangents), 1000))
    assert targets is not None
    sizes, spread = np.abs(np.nan_to_num(targets)), tangents._X.spread
    if v is None or tangents._is_pushed:
        changes = sizes * (spread[:, None] if v is None else 0)
    else:
        lengths = np.linalg.norm(v / np.where(spread > 0, spread, np.inf), axis=2)
        changes = sizes / np.where(lengths > 0, lengths, np.inf)[..., None]
    if sum_to_one and np.nansum(np.abs(targets.sum(axis=2))) > _ROUNDING * sizes.sum():
        cause = "their sum over the classes is not zero"
    elif (
        np.median(np.linalg.norm(changes, axis=1).max(axis=1)) > _MAX_PROBABILITY_CHANGE
    ):
        cause = "they are far too large at most rows"
    else:
        return
    warn(
        f"The targets of tangents cannot be derivatives of probabilities: {cause}. If "
        "they are those of a teacher's logits, pass these too, as fit(..., logits=...)."
    )

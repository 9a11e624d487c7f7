"""A teacher's logits, and the check that other derivatives are of probabilities."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.special import expit, softmax

from .._tangents import Tangents
from .._utils._matching import plain_labels_of
from .._utils._memory import some_rows
from .._utils._tables import as_floats
from .._utils._warning import warn
from ..engine._layer import Array
from ._validation import Data, Targets

# The sum of the probabilities' derivatives is under this share of their sizes.
_ROUNDING = 0.1
# Nor does a probability change by so much over a feature's range, at most rows.
_STEEP = 10.0


def distilling(data: Data, logits: Any, temperature: float | None) -> Data:
    """Return the data with logits for targets, times a temperature that scales them."""
    (labels, weights, head, known, _), sets = data.targets, [*data.tangents]
    assert labels is not None
    found, order = _checked(logits, len(labels), known["classes_"], head.n_outputs)
    is_categorical = head.loss == "categorical"

    def of_head(table: Array) -> Array:
        table = table[..., order] if table.shape[-1] == len(order) else table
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


def _checked(logits: Any, n: int, classes: Array, m: int) -> tuple[Array, list[int]]:
    """Return the logits as a table, and the column of each class."""
    found, labels = as_floats(logits, "logits").astype(float), plain_labels_of(logits)
    found = found[:, None] if found.ndim == 1 else found
    if found.shape not in [(n, m), (n, len(classes))]:
        raise ValueError(
            f"logits has shape {found.shape}; expected {(n, len(classes))}, with a "
            f"column for each of the classes {classes.tolist()}, or ({n},) for two. In "
            "a search, each training fold must hold every class."
        )
    if found.shape[1] > 1 and found.min() >= 0 and np.allclose(found.sum(axis=1), 1):
        warn("logits looks like probabilities: each row sums to one. Pass their logs.")
    names, texts = [*map(str, classes.tolist())], [*map(str, labels or ())]
    is_named = sorted(texts) == sorted(names)
    return found, [*map(texts.index, names)] if is_named else [*range(found.shape[1])]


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
    elif np.median(np.linalg.norm(changes, axis=1).max(axis=1)) > _STEEP:
        cause = "they are far too large at most rows"
    else:
        return
    warn(
        f"The targets of tangents cannot be derivatives of probabilities: {cause}. If "
        "they are those of a teacher's logits, pass these too, as fit(..., logits=...)."
    )

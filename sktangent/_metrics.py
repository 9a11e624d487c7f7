"""Score a model by its derivatives."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.utils.metadata_routing import MetadataRequest

from ._estimator._fitted import answering, output_labels_of
from ._estimator._validation import output_order
from ._tangents import Tangents, as_weights
from ._utils._matching import check_row_order
from ._utils._tables import as_table, take_rows
from .engine._layer import Array


def check_has_targets(tangents: Any) -> Tangents:
    """Return the argument if it is Tangents with target derivatives."""
    if not isinstance(tangents, Tangents) or tangents.targets is None:
        raise ValueError(
            "tangents must be Tangents with targets, such as "
            "Tangents.from_jacobian(X, y, jacobian) makes."
        )
    return tangents


def predicted_targets(estimator: Any, X: Any, tangents: Tangents) -> Array:
    """Return a model's derivatives in the shape of the targets, (n, k, m)."""
    assert tangents.targets is not None
    model = answering(estimator)
    n, k, m = tangents.targets.shape
    if tangents.directions is None:
        found = model.predict_jacobian(X).reshape(n, -1, k).swapaxes(1, 2)
    else:
        found = model.predict_derivative(X, tangents.directions).reshape(n, k, -1)
    # One column of targets for two classes is the second class's.
    if found.shape[2] == 2 and m == 1 and hasattr(model, "classes_"):
        return found[:, :, 1:]
    if found.shape[2] != m:
        raise ValueError(
            f"tangents has derivatives of {m} output(s); the model has "
            f"{found.shape[2]}."
        )
    names = None if tangents._y is None else tangents._y.names
    order = output_order(names, output_labels_of(model))
    return found if order is None else found[:, :, np.argsort(order)]


def pair_lengths(tangents: Tangents) -> Array:
    """Return the length of each direction, (n or 1, k), in units of X's ranges."""
    spread = tangents._X.spread
    inverse = np.divide(1, spread, out=np.zeros_like(spread), where=spread > 0)
    if tangents.directions is None:
        return inverse[None]
    return np.linalg.norm(tangents.directions * inverse, axis=2)


def make_tangent_scorer(tangents: Tangents) -> Callable[..., float]:
    """Make a scorer that gives the R² of a model's derivatives.

    The scorer holds the tangents and looks up the rows that it is asked about, so it
    works in any search, with metadata routing on or off. Each direction is brought to
    unit length, with the columns in units of their ranges. R² is then pooled over the
    directions and averaged over the outputs.

    Parameters
    ----------
    tangents : Tangents
        Tangents with targets, made for all rows that will be scored.

    Returns
    -------
    callable
        ``scorer(estimator, X, y)``, for an estimator or a :class:`TangentPipeline`.
    """
    return _TangentScorer(check_has_targets(tangents))


class _TangentScorer:
    def __init__(self, tangents: Tangents) -> None:
        self.tangents = tangents

    def __repr__(self) -> str:
        return f"make_tangent_scorer({self.tangents!r})"

    def _accept_sample_weight(self) -> bool:
        # Among several metrics, scikit-learn asks this of every scorer.
        return True

    def get_metadata_routing(self) -> MetadataRequest:
        """Ask for the weights that a search passes on when routing is off."""
        request = MetadataRequest(owner="make_tangent_scorer")
        request.score.add_request(param="sample_weight", alias=True)
        return request

    def _look_up(self, X: Any, y: Any) -> tuple[Array, Array]:
        """Return each match, as a row of X and a row of the tangents."""
        made_for, values = self.tangents._X, self.tangents._y
        cause = made_for.column_difference(X)
        if not cause and values is not None and y is not None:
            cause = values.column_difference(y)
        if not cause:
            known, asked = made_for.hashes, made_for.hash(X)
            if values is not None and y is not None:
                # Monte Carlo runs may share an x and differ in y.
                known, asked = known + 2 * values.hashes, asked + 2 * values.hash(y)
            order = np.argsort(known)
            first = np.searchsorted(known[order], asked)
            counts = np.searchsorted(known[order], asked, side="right") - first
            if counts.all():
                rows = np.repeat(np.arange(len(asked)), counts)
                within = np.arange(len(rows)) - (np.cumsum(counts) - counts)[rows]
                return rows, order[first[rows] + within]
            n_unknown = (counts == 0).sum()
            cause = f"{n_unknown} of its {len(counts)} rows are not among theirs"
        raise ValueError(
            "The scorer's tangents were made for other data than this X and y: "
            f"{cause}. Build them from all rows, in raw units, and keep transformers "
            "inside a TangentPipeline."
        )

    def __call__(
        self, estimator: Any, X: Any, y: Any = None, sample_weight: Any = None
    ) -> float:
        check_row_order(X=X, y=y, sample_weight=sample_weight)
        X = as_table(X)
        rows, matches = self._look_up(X, y)
        tangents = self.tangents[matches]
        assert tangents.targets is not None
        shares = 1 / np.bincount(rows)
        if sample_weight is not None:
            shares *= as_weights(sample_weight, "sample_weight", shares.shape)
        lengths = pair_lengths(tangents)[:, :, None]
        lengths = np.where(lengths > 0, lengths, np.nan)
        true = tangents.targets / lengths
        found = predicted_targets(estimator, take_rows(X, rows), tangents) / lengths
        weights = shares[rows, None, None] * np.isfinite(true - found)
        if tangents.weights is not None:
            weights *= tangents.weights[:, :, None]
        true, found = np.nan_to_num(true), np.nan_to_num(found)
        scored = weights.any(axis=(0, 1))
        if not scored.any():
            raise ValueError(
                "None of these rows has a known derivative, so there is no score. Use "
                "folds that all hold some."
            )
        mean = (weights * true).sum(axis=0) / weights.sum(axis=0).clip(1e-300)
        error, variance, size = (
            (weights * deviation**2).sum(axis=(0, 1))[scored]
            for deviation in (found - true, true - mean, true)
        )
        # A linear function's derivatives do not vary; their size is the yardstick then.
        variance = np.where(variance > 1e-20 * size, variance, size)
        with np.errstate(divide="ignore", invalid="ignore"):
            scores = np.where(variance > 0, 1 - error / variance, error == 0)
        return float(scores.mean())

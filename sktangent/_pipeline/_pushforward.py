"""Push directions through fitted transformers: v ↦ DT(x)·v."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn import preprocessing
from sklearn.compose import ColumnTransformer
from sklearn.ensemble import RandomTreesEmbedding
from sklearn.pipeline import FeatureUnion, Pipeline

from .._utils._tables import as_floats, as_table, column_label, text_columns
from .._utils._wrappers import is_skipped
from ..engine._layer import Array
from ._differences import (
    NotDifferentiableError,
    Probe,
    by_differences,
    is_plain_frame,
    refuse_step_functions,
)
from ._directions import (
    Directions,
    any_of,
    at_columns,
    chained,
    compact,
    in_full,
    moved_cells,
    moving,
    scaled,
    shape_of,
    side_by_side,
    still,
)
from ._links import NOTHING, Link, Note, links_of, parts_of, spare
from ._rules import missing_cells, rule_for

_ENCODERS = (
    preprocessing.OneHotEncoder,
    preprocessing.OrdinalEncoder,
    preprocessing.TargetEncoder,
)
_BINS_OR_RANKS = (
    preprocessing.Binarizer,
    preprocessing.KBinsDiscretizer,
    preprocessing.QuantileTransformer,
    RandomTreesEmbedding,
)
DISCRETE = _ENCODERS + _BINS_OR_RANKS
UNIONS = (ColumnTransformer, FeatureUnion)


class CategoricalError(NotDifferentiableError):
    """A direction has a part along a column that is not a quantity."""


def explained(error: NotDifferentiableError) -> ValueError:
    """Return the error that users see, with its remedy."""
    remedy = (
        "Make the directions zero in that column, or its partial derivatives NaN."
        if isinstance(error, CategoricalError)
        else "Use a smooth step, or keep the columns with tangents out of it with a "
        "ColumnTransformer. A step of your own can define transform_derivative."
    )
    return ValueError(
        f"The pipeline is not differentiable along the tangents, in {error}. {remedy}"
    )


def width_of(Z: Any) -> int:
    """Return the number of columns of a step's output."""
    shape = Z.shape if hasattr(Z, "shape") else as_table(Z).shape
    return shape[1] if len(shape) > 1 else 1


class Push:
    """One passage of some directions through some steps.

    It collects in `unknown`, a mask (n or 1, k), the directions that moved a missing
    cell, or that met an error of the `excused` kind. On training rows, an output that
    only ever jumps is refused.
    """

    def __init__(
        self, excused: type[Exception] | tuple[()] = (), is_training: bool = False
    ) -> None:
        self.excused, self.is_training = excused, is_training
        self.unknown: Array = np.zeros((1, 1), bool)

    def through(
        self, links: Sequence[Link], X: Any, v: Directions
    ) -> tuple[Any, Directions]:
        """Return the rows and the directions after some steps."""
        for link in links:
            # The step's own checks of names, widths and values explain themselves best.
            Z = link.transform(X)
            X, v = Z, self.across(link, X, v, width_of(Z))
        return X, v

    def across(self, link: Link, X: Any, v: Directions, width: int) -> Directions:
        """Return the directions after one step, whose output has this width."""
        if not moved_cells(v).any():
            return still(shape_of(v)[1], width)
        try:
            return self._across(link, as_table(X), v, width)
        except NotDifferentiableError as error:
            if not isinstance(error, self.excused):
                raise type(error)(f"step {link}: {error}") from None
        self.unknown = self.unknown | moving(v)
        return still(shape_of(v)[1], width)

    def without(self, v: Directions, cells: Array) -> Directions:
        """Hold some cells still, and take note of the directions that moved them."""
        if not cells.any():
            return v
        self.unknown = self.unknown | moving(v, cells)
        return scaled(v, ~cells)

    def _across(self, link: Link, X: Any, v: Directions, width: int) -> Directions:
        step = link.step
        if hasattr(step, "missing_values"):
            v = self.without(v, missing_cells(step, X))
        if "differs" not in link.note and _overrides_transform(step):
            # No fit has checked the rule, so it is the second choice.
            with contextlib.suppress(ValueError):
                return self._by_differences(link, X, v, width)
        if not (link.note.get("differs") or link.metadata or link.row_metadata):
            pushed = self.by_rule(link, X, v, width)
            if pushed is not None:
                return pushed
        if isinstance(step, _BINS_OR_RANKS):
            raise NotDifferentiableError("it works by bins or ranks")
        labels = any_of(moved_cells(v), 0)
        if not isinstance(step, _ENCODERS):
            labels &= not is_plain_frame(X) and text_columns(X)
        if labels.any():
            label = column_label(X, int(labels.argmax()))
            error = CategoricalError(f"column {label} is categorical")
            if not isinstance(error, self.excused):
                raise error
            v = self.without(v, labels[None])
            if not moved_cells(v).any():
                return still(shape_of(v)[1], width)
        matrix = _proved_matrix(link, X)
        if matrix is not None:
            return chained(v, compact(matrix[None]))
        return self._by_differences(link, X, v, width)

    def by_rule(
        self, link: Link, X: Any, v: Directions, width: int
    ) -> Directions | None:
        """Return the directions after a step by its rule, or None if it has none."""
        step = link.step
        if isinstance(step, Pipeline):
            links = links_of(step.steps, link.note.get("parts", NOTHING))
            links = [part._replace(is_tried=link.is_tried) for part in links]
            return self.through(links, X, v)[1]
        if hasattr(step, "transform_derivative"):
            with link.calling():
                return _own_derivative(step, X, in_full(v), width)
        if isinstance(step, UNIONS):
            return self._through_parts(link, X, v)
        rule = rule_for(step)
        jacobian = None if rule is None else rule(step, X, width)
        return None if jacobian is None else chained(v, jacobian)

    def _through_parts(self, link: Link, X: Any, v: Directions) -> Directions:
        blocks, weights = [], link.step.transformer_weights or {}
        for part, rows, places, width in parts_of(link, X):
            block = at_columns(v, places)
            if not is_skipped(part.step):
                width = width or width_of(part.transform(rows))
                block = self.across(part, rows, block, width)
            if part.name in weights:
                block = scaled(block, np.atleast_2d(weights[part.name]))
            blocks.append(block)
        return side_by_side(blocks)

    def _by_differences(
        self, link: Link, X: Any, v: Directions, width: int
    ) -> Directions:
        wanted = moved_cells(v)
        probe = Probe(link.on_rows, X, np.flatnonzero(any_of(wanted, 0)))
        spread = link.noted("spread", X.shape[1])
        pushed, sloped, marks = by_differences(probe, v, link.reach(width), spread)
        self.without(v, marks)
        if self.is_training:
            is_tried = ~any_of(~wanted | np.isnan(probe.x), 0)
            refuse_step_functions(probe, is_tried & ~any_of(sloped, 0))
        return pushed


def _overrides_transform(step: Any) -> bool:
    """Tell whether a step inherits a rule, and has a transform of its own."""
    classes = type(step).__mro__
    for i, base in enumerate(classes):
        if base in (Pipeline, *UNIONS) or "transform_derivative" in vars(base):
            return any("transform" in vars(heir) for heir in classes[:i])
    return False


def _proved_matrix(link: Link, X: Any) -> Array | None:
    """Return the matrix of a step that was affine in training, and is so here too."""
    matrix = link.noted("matrix", X.shape[1])
    if matrix is None or link.metadata or link.row_metadata:
        return None
    return matrix if is_affine(link, X, link.note, 1e-6) else None


def is_affine(link: Link, X: Any, note: Note, reach: float) -> bool:
    """Tell whether a step is x·matrix + offset at some rows, and beside each.

    `reach` says how far beside them, as a share of the columns' spreads.
    """
    matrix, offset, d = note["matrix"], note["offset"], X.shape[1]
    probe = Probe(link.on_rows, X, np.arange(d))
    nudge = reach * note["spread"] * np.sqrt(np.arange(d, 2 * d) / (2 * d))
    x = probe.x + np.array([0, 1, -1])[:, None, None] * nudge
    found = probe(np.arange(len(probe.x)), x)
    if found.shape[2] != len(offset):
        return False
    size = (np.abs(x) + note["spread"]) @ np.abs(matrix) + np.abs(offset)
    return bool((np.abs(x @ matrix + offset - found) <= 1e-12 * size).all())


def _own_derivative(step: Any, X: Any, v: Array, width: int) -> Array:
    name = f"{type(step).__name__}.transform_derivative(X, directions)"
    directions = np.broadcast_to(v, (X.shape[0], *v.shape[1:]))
    pushed = as_floats(step.transform_derivative(spare(X), directions), name)
    if pushed.shape != (expected := (*directions.shape[:2], width)):
        raise ValueError(f"{name} has shape {pushed.shape}; expected {expected}.")
    return pushed

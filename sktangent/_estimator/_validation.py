"""Check the arguments of a fit or a prediction, and change no estimator."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils.validation import check_is_fitted, validate_data

from .._data._categories import Categories
from .._data._shape import ShapeConstraints
from .._inference._screening._findings import Findings
from .._model._filler import Gaps
from .._model._heads import Head
from .._tangents import Tangents, as_weights, has_values
from .._utils._matching import check_row_order, column_order, plain_labels_of
from .._utils._tables import (
    FLOATS,
    as_table,
    check_cells,
    coded,
    column_names,
    column_types,
    dense,
    is_frame,
    reject_text,
    take_columns,
    unmasked,
    with_cells,
    with_nan,
)
from .._utils._warning import warn
from ..engine._layer import Array
from ._storage import COLUMNS


class Targets(NamedTuple):
    """What an estimator makes of y.

    `values` is (n, m), or None if the rows are their own targets. `strata` keeps
    classes in training. `attributes` are set on the estimator if the fit succeeds.
    If only some rows are `labelled`, the others count by their tangents alone.
    """

    values: Array | None
    weights: Array | None
    head: Head
    attributes: dict[str, Any]
    strata: Array | None = None
    labelled: Array | None = None


class Data(NamedTuple):
    """A fit's checked arguments. `columns` are the attributes that describe X.

    `y` is as the user gave it, with its columns in the model's order. If there are
    `gaps`, X has guesses in them. `shape` has a network's constraints. `groups` numbers
    the user's groups. The columns of a network's `categories` hold codes.
    """

    X: Any
    targets: Targets
    tangents: list[Tangents]
    columns: dict[str, Any]
    y: Any = None
    gaps: Gaps | None = None
    shape: ShapeConstraints | None = None
    groups: Array | None = None
    categories: Categories | None = None


def read_rows(estimator: Any, X: Any, allow_nan: bool = False, **options: Any) -> Any:
    """Return X through scikit-learn's validation, or name the first bad cell."""
    reject_text(X, "X")
    remedy = "Drop that row, or impute the cell."
    if hasattr(estimator, "impute") and not allow_nan:
        remedy += " A fit with missing='mask' takes NaN."
    if allow_nan and is_frame(X) and "object" in map(str, column_types(X)):
        X = with_cells(X, values := coded(X), np.isnan(values))
    try:
        rows = validate_data(estimator, with_nan(X), ensure_all_finite=False, **options)
    except TypeError:
        if is_frame(X):  # pandas.NA among objects is no float.
            check_cells(X, "X")
        raise
    rows = rows.astype(float) if rows.dtype.kind == "O" else rows
    check_cells(X, "X", rows, allow_nan, remedy)
    return rows


def training_rows(
    estimator: Any, X: Any, is_first: bool = True, **options: Any
) -> tuple[Any, dict[str, Any]]:
    """Return X as floats, and the attributes that describe its columns."""
    # validate_data writes to the estimator, so it gets a stand-in.
    twin = object.__new__(type(estimator))
    vars(twin).update(vars(estimator))
    options = {"accept_sparse": "csr", "dtype": FLOATS} | options
    X = read_rows(twin, X, reset=is_first, **options)
    return X, {name: vars(twin)[name] for name in COLUMNS if name in vars(twin)}


def is_table_of(estimator: Any, X: Any) -> bool:
    """Check a table's columns, which must be right before their cells can count."""
    if is_table := len(as_table(X).shape) == 2:
        validate_data(estimator, as_table(X), reset=False, skip_check_array=True)
    return is_table


def coded_rows(estimator: Any, X: Any, resumes: bool) -> tuple[Any, Categories]:
    """Return a network's training rows with codes for their levels, and the levels."""
    if not resumes:
        categories = Categories.of(X, estimator.categorical_features, takes_gaps=True)
    elif (categories := estimator._categories).columns:
        if not is_table_of(estimator, X):
            return X, categories
        categories = categories.extended(X)
    return categories.coded(X), categories


def query_rows(estimator: Any, X: Any) -> Any:
    """Check the rows given to a fitted model, and fill them if it has a filler."""
    rows = asked_rows(estimator, X)
    return rows if vars(estimator).get("_filler") is None else estimator._filled(rows)


def asked_rows(estimator: Any, X: Any) -> Any:
    """Check the rows given to a fitted model, and give codes for their levels."""
    state = vars(estimator)
    categories = state.get("_categories")
    if categories and categories.columns and is_table_of(estimator, X):
        X = categories.coded(X)
    # An optimiser asks for one plain row at a time, and the full check would cost
    # many times the prediction.
    if (
        type(X) is np.ndarray
        and X.shape == (1, state.get("n_features_in_"))
        and X.dtype.char in "df"
        and "feature_names_in_" not in state
        and math.isfinite(sum(X.tolist()[0]))
    ):
        return X
    check_is_fitted(estimator)
    # Integers become floats a chunk at a time.
    dtype = FLOATS if is_frame(X) else "numeric"
    allow_nan = bool(state.get("_filler") or (categories and categories.takes_gaps))
    return read_rows(
        estimator, X, allow_nan, reset=False, accept_sparse="csr", dtype=dtype
    )


def output_order(labels: list[Any] | None, known: list[Any] | None) -> list[int] | None:
    """Return where the outputs of an earlier fit are among these columns of y."""
    if labels and known and len(labels) == len(known) == 1:
        if labels != known and all(isinstance(a, str) for a in labels + known):
            warn(f"y has the column {labels}, and the model was fitted on {known}.")
        return None
    return column_order(labels, known, "y", "the model was fitted on")


def paired(
    X: Any, y: Any, weights: Any, known: list[Any] | None = None
) -> tuple[Any, list[int] | None]:
    """Check the rows' labels. Return y with its columns as `known`, and their order."""
    check_row_order(X=X, y=y, sample_weight=weights)
    order = output_order(plain_labels_of(y), known)
    return y if order is None else take_columns(y, order), order


def scored(
    estimator: Any, X: Any, y: Any, weights: Any, allow_nan: bool = False
) -> tuple[Any, Any]:
    """Return the y and the weights of `score`, matched with the model's outputs."""
    y, _ = paired(X, y, weights, getattr(estimator, "_output_names", None))
    for name, given in [("y", None if allow_nan else y), ("sample_weight", weights)]:
        if given is not None:
            check_cells(given, name)
    return unmasked(y), unmasked(weights)


def row_weights(weights: Any, X: Any) -> Array | None:
    """Return `sample_weight` in float64."""
    if isinstance(weights, Tangents):
        raise ValueError("Tangents were given as sample_weight. Write tangents=.")
    if weights is None:
        return None
    return as_weights(weights, "sample_weight", X.shape[:1]).astype(float)


def group_codes(groups: Any, X: Any, weights: Array | None) -> Array | None:
    """Return a number for each row's group, in the order of their first rows."""
    if groups is None:
        return None
    check_row_order(X=X, groups=groups)
    check_cells(groups, "groups", remedy="Give a row without relatives its own label.")
    n, labels = as_table(X).shape[0], dense(groups)
    if labels.shape not in [(n,), (n, 1)]:
        raise ValueError(
            f"groups has shape {labels.shape}; expected ({n},), a label for each row."
        )
    numbers: dict[Any, int] = {}
    codes = np.array(
        [numbers.setdefault(a, len(numbers)) for a in labels.ravel().tolist()]
    )
    # Nothing can be held out from a lone group, so its rows must stand for new ones.
    return codes if np.ptp(codes if weights is None else codes[weights > 0]) else None


def require_y(estimator: Any, y: Array | None, X: Any) -> Array:
    """Return y if it has a value, or a row of values, for each row of X."""
    if y is None:
        name = type(estimator).__name__
        raise ValueError(f"{name} requires y to be passed, but the target y is None.")
    if y.ndim not in (1, 2) or len(y) != X.shape[0] or not y.size:
        n = X.shape[0]
        raise ValueError(
            f"y has shape {y.shape}; expected ({n},) or ({n}, n_outputs), as X has "
            f"{n} rows."
        )
    return y


def check_outputs(estimator: Any, tangents: Tangents, n_outputs: int) -> None:
    """Raise unless the targets are derivatives of so many outputs."""
    assert tangents.targets is not None
    if tangents.targets.shape[2] != n_outputs:
        n, k, d = tangents.shape
        raise ValueError(
            f"tangents has derivatives of {tangents.targets.shape[2]} output(s), "
            f"and this {type(estimator).__name__} has {n_outputs}. Give Tangents "
            f"targets of shape {(n, k, n_outputs)}, or Tangents.from_jacobian a "
            f"jacobian of shape {(n, n_outputs, d)}."
        )


def check_made_with_y(tangents: Tangents) -> None:
    """Raise if targets came without the values that they are derivatives of."""
    if not has_values(tangents):
        raise ValueError(
            "tangents has targets but no y, so their units cannot be checked. "
            "Build it as Tangents(X, directions, targets, y=y)."
        )


def report_findings(findings: Findings, data: Data, y: Any) -> None:
    """Warn, once, of what the fit did not believe."""
    m, is_pushed = data.targets.head.n_outputs, any(t._is_pushed for t in data.tangents)
    features = None if is_pushed else data.columns.get("feature_names_in_")
    names = data.targets.attributes.get("_output_names") or column_names(y)
    outputs = (
        (names or range(m)) if m > 1 and not data.targets.head.levels[1:] else None
    )
    if message := findings.message(features, outputs):
        warn(message)

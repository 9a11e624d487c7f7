"""The container for directions and their target derivatives."""

from __future__ import annotations

import copy
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ._fingerprint import Fingerprint
from ._migrations import migrated, stamped
from ._utils._matching import aligned, check_row_order, matched, plain_labels_of
from ._utils._memory import check_fits, row_chunks
from ._utils._tables import as_floats, as_table, dense, is_frame
from ._utils._warning import warn
from .engine._batch import Pairs
from .engine._layer import Array

_HOW_TO_BUILD = (
    "Use Tangents.from_jacobian(X, y, jacobian) for partial derivatives, with rows "
    "first and features last, or Tangents(X, directions) with directions of shape "
    "(n_samples, n_directions, n_features)."
)
_REMEDY = {
    "X": "If a step transforms X, use TangentPipeline (make_tangent_pipeline) in "
    "place of Pipeline, or drop a mere scaler: the estimators scale raw data "
    "themselves. If rows or columns were selected, index the Tangents with the same "
    "rows, or build them from the selected data. Meta-estimators that drop columns "
    "(RFE, SequentialFeatureSelector, bagging over features) cannot carry tangents: "
    "select the columns first. Stacking hands them to its final estimator too: fit "
    "the members yourself, and stack them on other rows with cv='prefit'.",
    "y": "Build the Tangents from the y that you fit, in the same units. The regressor "
    "scales y and fits several outputs itself, so it needs neither "
    "TransformedTargetRegressor nor MultiOutputRegressor. Derivatives cannot follow a "
    "permuted y: run permutation_test_score without them. For invariances alone, "
    "leave y out of the Tangents.",
}


class Tangents:
    """Pairs (v, β) for each row: the derivative along v should be β.

    Pass it to ``fit`` as ``tangents=``. Everything is in the raw units of X and y.
    scikit-learn's splitters slice it with the rows. It remembers the X and y that it
    was made for, and ``fit`` refuses any other.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n, d)
        The rows. Only a hash of each is kept.
    directions : array-like of shape (n, k, d) or (1, k, d), or list of n arrays
        The directions v. One row of them stands for all rows. A list may hold a
        different number of directions for each row, or none.
    targets : array-like of shape (n, k, m) or (n, k), or list of n arrays, optional
        The derivative β of each of the m outputs along each direction. NaN means
        unknown. Without targets β = 0: the output should not change along v, and the
        length of v says how far that holds. If each direction moves one feature, the
        columns of a DataFrame that are named after features are matched with them.
    y : array-like of shape (n,) or (n, m), optional
        The values that the targets are derivatives of. A regressor needs it if there
        are targets.
    weights : array-like of shape (n, k), or list of n arrays, optional
        The weight of each pair.

    Attributes
    ----------
    directions : ndarray of shape (n, k, d) or (1, k, d), or None
        None for a Jacobian, whose directions are the axes.
    targets : ndarray of shape (n, k, m) or None
        The targets.
    weights : ndarray of shape (n, k) or None
        The weights. Rows with fewer than k pairs are padded with weight zero.
    shape : tuple
        (n, k, d).

    Examples
    --------
    >>> import numpy as np
    >>> from sktangent import Tangents
    >>> X = np.array([[0.0, 1.0], [2.0, 3.0], [4.0, 5.0]])
    >>> tangents = Tangents.from_jacobian(X, X[:, 0] * X[:, 1], X[:, ::-1])
    >>> tangents[:2].shape
    (2, 2, 2)
    """

    directions: Array | None
    targets: Array | None
    weights: Array | None
    # Invariances that travel with these pairs; TangentPipeline sets them.
    _invariances: Tangents | None
    # Whether a pipeline has moved the directions out of the targets' own space.
    _is_pushed: bool
    # About how much of each output's variance went with directions that it dropped.
    _lost: Array | float

    def __init__(
        self,
        X: Any,
        directions: Any,
        targets: Any = None,
        *,
        y: Any = None,
        weights: Any = None,
    ) -> None:
        n, d = self._remember(X, y)
        check_row_order(X=X, y=y, targets=targets, weights=weights)
        features = plain_labels_of(X)
        directions = matched(directions, features, "directions", "X has")
        if isinstance(targets, list | tuple) and is_frame(y) and y.shape[1] > 1:
            targets = matched(targets, plain_labels_of(y), "targets", "y has")
        if _is_ragged(directions):
            directions, targets, weights = _padded(directions, targets, weights, n, d)
        self.directions = v = as_directions(directions, X)
        targets = _along(v, features, targets, "targets")
        weights = _along(v, features, weights, "weights")
        self.targets = None
        if targets is not None:
            beta = as_floats(targets, "targets", allow_nan=True)
            if beta.ndim not in (2, 3) or beta.shape[:2] != (n, v.shape[1]):
                raise ValueError(
                    f"targets has shape {beta.shape}; expected {(n, v.shape[1])} for "
                    f"one output or ({n}, {v.shape[1]}, n_outputs). {_HOW_TO_BUILD}"
                )
            self.targets = beta if beta.ndim == 3 else beta[:, :, None]
        self._set_weights(weights)
        if self.targets is not None:
            claims = (np.abs(self.targets) > 0).any(axis=2) & ~v.any(axis=2)
            if (claims if self.weights is None else claims * self.weights).any():
                raise ValueError(
                    "directions holds a zero vector whose target is not zero, and no "
                    "function has such a derivative. Set that target to NaN."
                )
            if v.any():  # A pipeline zeroes the directions that a fold does not use.
                _warn_if_unknown(self.targets, "targets")

    @classmethod
    def from_jacobian(
        cls, X: Any, y: Any, jacobian: ArrayLike, *, weights: Any = None
    ) -> Tangents:
        """Build tangents from the partial derivatives of y with respect to X.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n, d)
            The rows.
        y : array-like of shape (n,) or (n, m)
            The values.
        jacobian : array-like of shape ``y.shape + (d,)``
            The partial derivatives; NaN means unknown. It is not copied. The columns
            of a DataFrame are matched with X's by name. For a classifier these are
            derivatives of probabilities, of shape (n, n_classes, d) if there are more
            than two classes.
        weights : array-like of shape (n, d), optional
            The weight of each partial derivative.

        Returns
        -------
        Tangents
        """
        if y is None:
            raise ValueError("y is None. Give the values that jacobian differentiates.")
        self = cls.__new__(cls)
        n, d = self._remember(X, y)
        partials = as_floats(aligned(jacobian, X, "jacobian"), "jacobian", True)
        values = as_table(y)
        if isinstance(jacobian, list | tuple) and partials.ndim == 3:
            partials = _by_output(partials, jacobian, plain_labels_of(y))
        allowed = [(n, *values.shape[1:], d)]
        if values.shape[1:] in [(), (1,)]:
            allowed += [(n, d), (n, 1, d)] + [(n,)] * (d == 1)
            if partials.ndim == 3 and self._y is not None:
                n_labels = len(np.unique(self._y.hashes))
                allowed += [(n, n_labels, d)] * (n_labels < n)
        if partials.shape not in allowed:
            raise ValueError(
                f"jacobian has shape {partials.shape}; expected {allowed[0]}, which is "
                f"y.shape + (n_features,). {_HOW_TO_BUILD}"
            )
        self.directions = None
        self.targets = partials.reshape(n, -1, d).swapaxes(1, 2)
        self._set_weights(aligned(weights, X, "weights"))
        check_row_order(X=X, y=y, jacobian=jacobian, weights=weights)
        _warn_if_unknown(self.targets, "jacobian")
        return self

    def _remember(self, X: Any, y: Any) -> tuple[int, int]:
        X = as_table(X)
        if len(X.shape) != 2 or 0 in X.shape:
            raise ValueError(
                f"X has shape {X.shape}; expected (n_samples, n_features), with at "
                "least one of each. For a single feature use X.reshape(-1, 1)."
            )
        shape = None if y is None else as_table(y).shape
        if shape is not None and (len(shape) not in (1, 2) or shape[0] != X.shape[0]):
            raise ValueError(
                f"y has shape {shape}; expected one value or row of values for each of "
                f"the {X.shape[0]} rows of X."
            )
        self._X = Fingerprint.of(X)
        self._y = None if y is None else Fingerprint.of(y)
        self._invariances, self._is_pushed, self._lost = None, False, 0.0
        return X.shape

    def __getstate__(self) -> dict[str, Any]:
        return stamped(vars(self))

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(migrated(type(self).__name__, state))

    def _set_weights(self, weights: Any) -> None:
        self.weights = None
        if weights is not None:
            self.weights = as_weights(weights, "weights", self.shape[:2])

    @property
    def shape(self) -> tuple[int, int, int]:
        """The numbers of rows, of pairs in a row, and of features."""
        if self.directions is not None:
            return len(self), *self.directions.shape[1:]  # type: ignore[return-value]
        assert self.targets is not None
        return len(self), self.targets.shape[1], self.targets.shape[1]

    @property
    def _pairs(self) -> Pairs:
        return Pairs(self.directions, self.targets, self.weights)

    @property
    def _sets(self) -> list[Tangents]:
        """These pairs and the invariances that travel with them, if there are any."""
        return [some for some in sets_of(self) if some.shape[1]]

    def _with_outputs(self, order: list[int] | None) -> Tangents:
        """Return these tangents with the outputs in another order."""
        if order is None or self.targets is None:
            return self
        twin = copy.copy(self)
        twin.targets = self.targets[:, :, order]
        return twin

    def _unbound_from(self, values: Any) -> Tangents:
        """Return tangents that take any y, if they were made for these values."""
        if self._y is None or self._y.difference(values):
            return self
        twin = copy.copy(self)
        twin._y = None
        return twin

    def _with_pairs(self, pairs: Pairs) -> Tangents:
        """Return other pairs for these rows, which may have other columns."""
        twin = copy.copy(self)
        twin.directions, twin.targets, twin.weights = pairs
        return twin

    def __len__(self) -> int:
        return len(self._X.hashes)

    def __getitem__(self, rows: Any) -> Tangents:
        if isinstance(rows, tuple):
            rows, *rest = rows
            if any(key is not ... and str(key) != str(slice(None)) for key in rest):
                raise IndexError(
                    "Tangents can be indexed by rows only. To select columns or "
                    "directions, build new Tangents from the selected arrays."
                )
        if not isinstance(rows, slice):
            rows = np.atleast_1d(rows)
            rows = rows if rows.size else rows.astype(int)
        part = copy.copy(self)
        part._X = self._X.take(rows)
        part._y = None if self._y is None else self._y.take(rows)
        if self.directions is not None and len(self.directions) == len(self):
            part.directions = self.directions[rows]
        for name in ("targets", "weights", "_invariances"):
            if (whole := getattr(self, name)) is not None:
                setattr(part, name, whole[rows])
        return part

    def __repr__(self) -> str:
        n, k, d = self.shape
        kind = "no targets" if self.targets is None else "targets"
        return f"<Tangents: {n} rows, {k} directions in {d} features, {kind}>"

    def _check_made_for(self, X: Any, y: Any = None) -> None:
        """Raise unless these are the data that the tangents were made for."""
        for name, made_for, data in [("X", self._X, X), ("y", self._y, y)]:
            if made_for is None or data is None:
                continue
            if cause := made_for.difference(data):
                raise ValueError(
                    f"tangents were made for other data than this {name}: {cause}. "
                    + _REMEDY[name]
                )


def with_row_weights(tangents: Tangents, weights: Any) -> Tangents:
    """Return the tangents with each row's pairs weighted by `sample_weight`."""
    if weights is None:
        return tangents
    factors = as_weights(weights, "sample_weight", (len(tangents),))[:, None]
    twin = copy.copy(tangents)
    own = np.ones(tangents.shape[:2]) if tangents.weights is None else tangents.weights
    twin.weights = own * factors
    return twin


def sets_of(tangents: Tangents) -> list[Tangents]:
    """Return the pairs, and any invariances that travel with them."""
    return [some for some in (tangents, tangents._invariances) if some is not None]


def as_pushed(
    given: Tangents,
    moved: Tangents,
    invariances: Tangents | None,
    is_pushed: bool,
    lost: Any,
) -> Tangents:
    """Return the `moved` tangents with their invariances, and marked if pushed."""
    twin = copy.copy(moved)
    twin._invariances, twin._is_pushed = invariances, given._is_pushed or is_pushed
    twin._lost = given._lost + lost
    return twin


def lost_variance(sets: list[Tangents]) -> Any:
    """Return each output's variance that a pipeline's steps have dropped."""
    return sum(some._lost for some in sets)


def has_values(tangents: Tangents) -> bool:
    """Tell whether they were made with a y."""
    return tangents._y is not None


def _along(v: Array, features: list[Any] | None, table: Any, name: str) -> Any:
    """Match columns named after features with the directions that move just those."""
    labels = plain_labels_of(table)
    if not (features and labels) or any(isinstance(label, int) for label in labels):
        return table
    moved = v.any(axis=0)
    if not (set(labels) <= set(features) and (moved.sum(axis=1) == 1).all()):
        return table
    wanted = [features[j] for j in moved.argmax(axis=1)]
    return matched(table, wanted, name, "the directions are along")


def _by_output(partials: Array, tables: Any, outputs: list[Any] | None) -> Array:
    """Order each row's Jacobian by its index, if that holds the names of y."""
    for row, table in enumerate(tables):
        labels = plain_labels_of(table.T) if hasattr(table, "iloc") else None
        if labels and outputs and labels != outputs and set(labels) == set(outputs):
            partials[row] = partials[row, [labels.index(name) for name in outputs]]
    return partials


def _warn_if_unknown(targets: Array, name: str) -> None:
    chunks = row_chunks(len(targets), targets[0].size)
    if targets.size and all(np.isnan(targets[rows]).all() for rows in chunks):
        warn(
            f"{name} is NaN in every cell, so all derivatives are unknown and a fit "
            "learns from the values alone. DataFrame.reindex gives this when no label "
            "matches: rename the columns after X's first."
        )


def as_directions(
    directions: Any,
    X: Any,
    name: str = "directions",
    remedy: str = _HOW_TO_BUILD,
) -> Array:
    """Return directions at the user's rows as a finite array, (n, k, d) or (1, k, d).

    The columns of a list of frames are matched with those of X.
    """
    n, d = as_table(X).shape
    v = as_floats(matched(directions, plain_labels_of(X), name, "X has"), name)
    if v.ndim != 3 or len(v) not in (1, n) or v.shape[2] != d:
        raise ValueError(
            f"{name} has shape {v.shape}; expected ({n}, k, {d}) for k directions at "
            f"each row, or (1, k, {d}) for the same at all rows. {remedy}"
        )
    return v


def axes(mask: Array) -> Array:
    """Return the directions (1, k, d) along the masked columns."""
    n_bytes = 8.0 * mask.sum() * len(mask)
    check_fits(n_bytes, "A direction for each feature", "Use a few directions.")
    directions = np.zeros((1, int(mask.sum()), len(mask)))
    directions[0, np.arange(mask.sum()), mask] = 1
    return directions


def as_weights(weights: Any, name: str, shape: tuple[int, ...]) -> Array:
    """Return weights as an array of this shape, none negative and not all zero."""
    array = as_floats(weights, name)
    if array.ndim == 0:
        array = np.full(shape, array)
    if array.shape != shape:
        raise ValueError(f"{name} has shape {array.shape}; expected {shape}.")
    if (array < 0).any():
        raise ValueError(f"{name} has negative values. Weights must be zero or more.")
    if array.size and not array.any():
        raise ValueError(f"{name} is all zero. At least one weight must be positive.")
    return array


def as_tangents(tangents: Any, X: Any, y: Any = None) -> Tangents:
    """Return the `tangents` argument of a fit as Tangents, checked against the data."""
    if isinstance(tangents, Tangents):
        tangents._check_made_for(X, y)
        return tangents
    X = as_table(X)
    if not _is_ragged(tangents):
        tangents = as_directions(tangents, X, "tangents")
        if y is not None and tangents.shape[:2] == as_table(y).shape:
            warn(
                "tangents has the shape of y's Jacobian, but a bare array gives "
                "directions along which y does not change. Pass Tangents.from_jacobian"
                "(X, y, jacobian), or Tangents(X, directions) if that is meant."
            )
    if isinstance(X, np.ndarray) or is_frame(X):
        _warn_if_scaled(dense(X))
    return Tangents(X, tangents)


def _warn_if_scaled(X: Array) -> None:
    """Warn if X bears the mark of a scaler, which bare directions did not pass."""
    if X.dtype.kind != "f" or len(X) < 3:
        return
    X = X[:, np.ptp(X, axis=0) > 0][:, :32].astype(float)
    if np.array_equal(X, X.round()):
        return
    quartiles = np.percentile(X, [25, 50, 75], axis=0)
    marks = [
        (X.mean(axis=0), X.std(axis=0)),
        (X.mean(axis=0), X.std(axis=0, ddof=1)),
        (X.min(axis=0), X.max(axis=0)),
        (0, np.abs(X).max(axis=0)),
        (quartiles[1], quartiles[2] - quartiles[0]),
    ]
    if any(np.all(np.abs(zero) + np.abs(one - 1) < 1e-5) for zero, one in marks):
        warn(
            "X looks like a scaler's output, and tangents is a bare array, which is "
            "not scaled with it. Use TangentPipeline, or drop the scaler. If the "
            "directions are in these units already, pass Tangents(X, directions)."
        )


def _is_ragged(directions: Any) -> bool:
    if not isinstance(directions, list | tuple):
        return False
    lengths = {len(row) if hasattr(row, "__len__") else -1 for row in directions}
    return -1 not in lengths and (len(lengths) > 1 or lengths == {0})


def _padded(
    directions: Any, targets: Any, weights: Any, n: int, d: int
) -> tuple[Array, Array | None, Array]:
    """Pad per-row lists to one length, with pairs of weight zero."""
    counts = [len(row) for row in directions]
    if len(counts) != n:
        raise ValueError(f"directions lists {len(counts)} rows; expected {n}, as in X.")
    present = np.arange(max(counts)) < np.array(counts)[:, None]

    def pad(rows: Any, name: str, tail: tuple[int, ...] | None) -> Array:
        if [np.shape(row)[:1] for row in rows] != [(count,) for count in counts]:
            raise ValueError(f"{name} needs one entry for each direction of each row.")
        parts = [as_floats(row, name, name == "targets") for row in rows if len(row)]
        if tail is None:
            tail = parts[0].shape[1:] if parts else ()
        for part in parts:
            if part.shape[1:] != tail:
                raise ValueError(
                    f"{name} holds an array of shape {part.shape}; expected "
                    f"{(len(part), *tail)}. {_HOW_TO_BUILD}"
                )
        padded = np.zeros((*present.shape, *tail))
        padded[present] = np.concatenate([np.empty((0, *tail)), *parts])
        return padded

    return (
        pad(directions, "directions", (d,)),
        None if targets is None else pad(targets, "targets", None),
        present.astype(float) if weights is None else pad(weights, "weights", ()),
    )

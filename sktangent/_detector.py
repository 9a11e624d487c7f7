"""Novelty detection by autoencoders."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, OutlierMixin, clone
from sklearn.neighbors import NearestNeighbors
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted

from ._autoencoder import TiedAutoencoder
from ._data._categories import Categories
from ._data._robust import OUTLIER_SHARE, ROUNDING, RobustScale, Whitening, isolation
from ._data._splitter import Splitter
from ._data._tails import beyond_tail
from ._estimator._storage import Stored, publish
from ._estimator._validation import (
    group_codes,
    is_table_of,
    read_rows,
    training_rows,
)
from ._utils._checks import check_number
from ._utils._memory import row_chunks, some_rows
from ._utils._tables import as_table, column, column_label, is_missing
from ._utils._warning import warn
from .engine._layer import Array

if TYPE_CHECKING:
    from typing_extensions import Self

# A threshold is as precise as the count of held-out rows beyond it.
_N_FOLDS, _MIN_EXPECTED_ALARMS = 5, 100
# A bounded sample of copies keeps the cost linear in the rows.
_MAX_COPIES, _N_NEIGHBOURS = 5000, 2
# A category's commonest levels get an indicator each.
_MAX_LEVELS = 30
# Distances are gross beyond a gap of this ratio, which luck has this chance to leave.
_GROSS = 2.0, 0.01
_N_STEPS, _BATCH_SIZE = 600, 64


class _Surface(NamedTuple):
    """An autoencoder, its `copies` of training rows, and a `whitening` of its errors.

    The copy of an isolated row has a penalty, so it makes no neighbour ordinary.
    `usual` has what each distance stays below on nearly all held-out rows.
    """

    autoencoder: TiedAutoencoder
    copies: Array
    penalties: Array
    whitening: Array
    usual: Array

    @classmethod
    def of(cls, autoencoder: TiedAutoencoder, rows: Array) -> _Surface:
        """Measure a fitted autoencoder on its training rows."""
        rows = autoencoder.impute(rows[some_rows(len(rows), _MAX_COPIES)])
        errors = rows - (copies := autoencoder.predict(rows))
        whitening, squares = Whitening.of(errors).factor, isolation(rows)
        penalties = (squares - np.quantile(squares, 1 - OUTLIER_SHARE)).clip(0)
        return cls(autoencoder, copies, penalties, whitening, np.ones(2))

    def nearest(self, copies: Array) -> Array:
        """Return the numbers (n, k) of the nearest copies, but for a row's own."""
        k = min(_N_NEIGHBOURS + 1, len(self.copies))
        search = NearestNeighbors(n_neighbors=k, algorithm="brute").fit(self.copies)
        found = search.kneighbors(copies, return_distance=False)
        is_own = ((self.copies[found[:, 0]] - copies) ** 2).sum(axis=1) < ROUNDING
        return (
            np.where(is_own[:, None], found[:, 1:], found[:, :-1]) if k > 1 else found
        )

    def _of_whole(self, rows: Array) -> Array:
        errors = rows - (copies := self.autoencoder.predict(rows))
        errors, near = Whitening(self.whitening).apply(errors), self.nearest(copies)
        squares = ((self.copies[near] - copies[:, None]) ** 2).sum(axis=2)
        along = (squares + self.penalties[near]).mean(axis=1)
        return np.c_[(errors**2).sum(axis=1), along]

    def distances(self, rows: Array) -> Array:
        """Return the squared distances (n, 2) from the surface, and along it."""
        parts = []
        for some in row_chunks(len(rows), rows.shape[1]):
            gaps, filled = np.isnan(rows[some]), self.autoencoder.impute(rows[some])
            found = self._of_whole(filled)
            if len(i := np.flatnonzero(gaps.any(axis=1))):
                # A mean lies between levels or modes, so a similar row's cells may do.
                similar = self.copies[self.nearest(filled[i])[:, 0]]
                other = self._of_whole(np.where(gaps[i], similar, filled[i]))
                is_nearer = other.sum(axis=1) < found[i].sum(axis=1)
                found[i[is_nearer]] = other[is_nearer]
            # A filled cell lies near the surface, and adds little error.
            found[:, 0] /= np.mean(~gaps, axis=1).clip(1 / rows.shape[1])
            parts.append(found)
        return np.vstack(parts) / self.usual


class AutoencoderDetector(Stored, OutlierMixin, BaseEstimator):
    """Finds the rows of a raw table that are unlike those it was fitted on.

    Autoencoders learn the surface on which the rows lie. A row's score counts how far
    it is from that surface, and how far along it from the training rows. The threshold
    comes from rows that each autoencoder has not seen. X may have any units, missing
    cells and columns of a categorical dtype. Up to 5% of its rows may be outliers.

    Parameters
    ----------
    autoencoder : TiedAutoencoder, default=None
        A copy is fitted to each fold of the scaled rows, with ``missing="mask"``. None
        takes a short run, with a code of half of the columns and at most 8.
    false_alarm_rate : float, default=0.05
        The share of new, ordinary rows that `predict` is to flag.
    random_state : int, RandomState or None, default=None
        Seeds the folds, and an autoencoder that has no seed of its own.

    Attributes
    ----------
    autoencoders_ : list of TiedAutoencoder
        One for each of up to five folds. A row gets the median of their scores.
    offset_ : float
        The score below which a row is flagged.
    cv_results_ : dict or None
        That of the first autoencoder.
    n_features_in_ : int
        The number of columns.
    feature_names_in_ : ndarray of str
        Their names, if X had any.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sktangent import AutoencoderDetector
    >>> X, y = load_iris(return_X_y=True)
    >>> AutoencoderDetector(random_state=0).fit(X[y > 0]).predict(X[:3])
    array([-1, -1, -1])
    """

    __metadata_request__fit: ClassVar = {"groups": True}

    autoencoders_: list[TiedAutoencoder]
    offset_: float
    _categories: list[Any]
    _units: list[Array]
    _surfaces: list[list[Array]]

    def __init__(
        self,
        autoencoder: TiedAutoencoder | None = None,
        *,
        false_alarm_rate: float = 0.05,
        random_state: Any = None,
    ) -> None:
        self.autoencoder = autoencoder
        self.false_alarm_rate = false_alarm_rate
        self.random_state = random_state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def fit(
        self, X: ArrayLike, y: Any = None, *, groups: ArrayLike | None = None
    ) -> Self:
        """Learn what is ordinary. If this fails, the model stays as it was.

        Parameters
        ----------
        X : array-like of shape (n, d)
            The rows, in raw units.
        y : None
            Ignored.
        groups : array-like of shape (n,), optional
            A label that related rows share, such as their specimen. The rate of false
            alarms then holds for rows of new groups.

        Returns
        -------
        self
        """
        rate = check_number(
            self.false_alarm_rate, "false_alarm_rate", 0, 1, open_low=True
        )
        if not isinstance(self.autoencoder, TiedAutoencoder | None):
            raise ValueError(
                f"autoencoder={self.autoencoder!r} is not valid. Use a "
                "TiedAutoencoder, or None."
            )
        categories = _commonest(Categories.of(X, "from_dtype", takes_gaps=True), X)
        codes, columns = training_rows(
            self,
            categories.coded(X),
            allow_nan=True,
            accept_sparse=False,
            ensure_min_samples=2,
        )
        categories = categories._replace(n_features=codes.shape[1])
        rows = _with_indicators(categories, codes, X)
        if (is_empty := np.isnan(rows).all(axis=0)).any():
            label = column_label(X, categories.sources[is_empty][0])
            raise ValueError(f"X has no known cell in column {label}. Drop it.")
        units, is_outlier = RobustScale.of(
            rows, ~categories.is_numeric[categories.sources]
        )
        labels = group_codes(groups, X, None)
        surfaces, scores = self._cross_fitted(units.apply(rows), is_outlier, labels)
        found = {
            "autoencoders_": [one.autoencoder for one in surfaces],
            "offset_": -_threshold(scores, rate),
            "cv_results_": vars(surfaces[0].autoencoder)["cv_results_"],
            "_categories": list(categories),
            "_units": list(units),
            "_surfaces": [list(one[1:]) for one in surfaces],
        }
        publish(self, columns | found)
        return self

    def _cross_fitted(
        self, rows: Array, is_outlier: Array, groups: Array | None
    ) -> tuple[list[_Surface], Array]:
        """Return a surface for each fold, and the held-out rows' distances."""
        n, rng = len(rows), check_random_state(self.random_state)
        splitter = Splitter(
            np.arange(n) if groups is None else groups, np.zeros(n, int)
        )
        count = math.ceil(_N_FOLDS * _MIN_EXPECTED_ALARMS / self.false_alarm_rate / n)
        folds = splitter.folds(
            _N_FOLDS, np.random.default_rng(rng.randint(2**31)), count
        )
        surfaces, distances = [], []
        for held in folds:
            kept = np.delete(np.arange(n), held)
            kept = rows[kept if is_outlier[kept].all() else kept[~is_outlier[kept]]]
            kept[0, np.isnan(kept).all(axis=0)] = 0
            model = self._fitted_autoencoder(kept, int(rng.randint(2**31)))
            surfaces.append(_Surface.of(model, kept))
            distances.append(surfaces[-1].distances(rows[held]))
        # By their medians, the one with the longer tail would set the threshold alone.
        found, is_ordinary = np.vstack(distances), ~is_outlier[np.concatenate(folds)]
        usual = np.quantile(found[is_ordinary], 1 - OUTLIER_SHARE, axis=0) + ROUNDING
        found = found @ (1 / usual)
        # Gross outliers among the training rows would lift the threshold.
        is_gross = beyond_tail(found[:, None], 2 * OUTLIER_SHARE, *_GROSS)[:, 0]
        surfaces = [one._replace(usual=usual) for one in surfaces]
        return surfaces, found[is_ordinary | ~is_gross]

    def _fitted_autoencoder(self, rows: Array, seed: int) -> TiedAutoencoder:
        if self.autoencoder is None:
            (n, d), size = rows.shape, max(_BATCH_SIZE, len(rows) // _N_STEPS)
            model = TiedAutoencoder(
                (64, min(max(d // 2, 1), 8)),
                solver="soap",
                alpha=1 / n,
                learning_rate_init=1e-2,
                batch_size=size,
                max_iter=max(_N_STEPS // math.ceil(n / size), 3),
            )
        else:
            model = clone(self.autoencoder)
        seed = seed if model.random_state is None else model.random_state
        model._is_quiet = True  # The threshold allows for an unfinished run.
        model.set_params(missing="mask", random_state=seed).fit(rows)
        del model._is_quiet
        return model

    def _scaled(self, X: ArrayLike) -> tuple[Array, list[_Surface]]:
        """Return checked rows as the surfaces take them, and the surfaces."""
        check_is_fitted(self)
        categories = Categories(*self._categories)
        has_levels = categories.columns and is_table_of(self, X)
        codes = read_rows(
            self, categories.coded(X) if has_levels else X, True, reset=False
        )
        rows = RobustScale(*self._units).apply(_with_indicators(categories, codes, X))
        parts = zip(self.autoencoders_, self._surfaces, strict=True)
        return rows, [_Surface(model, *arrays) for model, arrays in parts]

    def score_samples(self, X: ArrayLike) -> Array:
        """Return each row's score. Lower is more unusual, and zero is the highest.

        Parameters
        ----------
        X : array-like of shape (n, d)
            The rows, in raw units.

        Returns
        -------
        ndarray of shape (n,)
        """
        rows, surfaces = self._scaled(X)
        return -np.median([one.distances(rows).sum(axis=1) for one in surfaces], axis=0)

    def decision_function(self, X: ArrayLike) -> Array:
        """Return the score less `offset_`, which is negative for an unusual row.

        Parameters
        ----------
        X : array-like of shape (n, d)
            The rows, in raw units.

        Returns
        -------
        ndarray of shape (n,)
        """
        return self.score_samples(X) - self.offset_

    def predict(self, X: ArrayLike) -> Array:
        """Return −1 for an unusual row, and 1 for an ordinary one.

        Parameters
        ----------
        X : array-like of shape (n, d)
            The rows, in raw units.

        Returns
        -------
        ndarray of shape (n,)
        """
        return np.where(self.decision_function(X) < 0, -1, 1)

    def _residuals(self, X: ArrayLike) -> Iterator[Array]:
        """Yield the rows less their nearest copies, which shows both distances."""
        (rows, surfaces), categories = self._scaled(X), Categories(*self._categories)
        for some in row_chunks(*rows.shape):
            errors = rows[some].copy()
            for one in surfaces:
                near = one.nearest(one.autoencoder.predict(rows[some]))
                errors -= one.copies[near].mean(axis=1) / len(surfaces)
            for j in categories.columns:
                errors[:, j] = np.linalg.norm(
                    errors[:, categories.sources == j], axis=1
                )
            yield errors[:, : categories.n_features]


def _commonest(categories: Categories, X: Any) -> Categories:
    """Return the categories without their rarest levels, which then count as unseen."""
    coded, kept = categories.coded(X), []
    for j, levels in zip(categories.columns, categories.levels, strict=True):
        codes = np.asarray(column(coded, j), float)
        counts = np.bincount(codes[~np.isnan(codes)].astype(int))
        order = np.argsort(-counts, kind="stable")[:_MAX_LEVELS]
        kept.append([levels[code] for code in order])
    return categories._replace(levels=kept)


def _with_indicators(categories: Categories, codes: Array, X: Any) -> Array:
    """Return rows in which an unseen level lights no indicator, and a gap stays one."""
    rows = categories.one_hot(codes.astype(float, copy=False))
    for j in categories.columns:
        gaps = [*map(is_missing, np.array(column(as_table(X), j), object))]
        rows[np.ix_(gaps, categories.sources == j)] = np.nan
    return rows


def _threshold(distances: Array, rate: float) -> float:
    """Return the distance that a new row exceeds at this rate."""
    if rate * ((n := len(distances)) + 1) < 1:
        warn(
            f"false_alarm_rate={rate:g} needs {math.ceil(1 / rate) - 1:,} ordinary "
            f"rows, and X has {n:,}. Expect a rate of about {1 / (n + 1):.2g}, or give "
            "more rows."
        )
    # Rows that tie with the threshold are ordinary, whatever the rounding.
    return float(np.quantile(distances, 1 - rate, method="weibull")) + 1e-6

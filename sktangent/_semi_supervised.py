"""The manifold tangent classifier's training rows, and whether they help."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone
from sklearn.metrics import pairwise_distances_argmin
from sklearn.utils import check_random_state

from ._data._graph import random_walk, spread
from ._data._neighbours import chords, neighbour_distance
from ._data._scaling import Scale
from ._data._splitter import MIN_LABELS, Splitter
from ._inference._calibration import HeldOutLogits
from ._invariance import Field, field_at
from ._selection._halving import Candidate, Forecast, Trials
from ._selection._paired import lead_in_loss
from ._tangents import Tangents
from ._utils._memory import row_chunks
from ._utils._tables import dense
from ._utils._warning import warn
from .engine._layer import Array

# The manifold is flat only nearby, so a tangent reaches this share of the way to a
# row's nearest neighbour.
_REACH = 0.1
# Chords to the nearest codes join the tangents. Together they count as half a chord.
_N_CHORDS, _CHORD_REACH = 10, 0.5
# The invariance needs no label, so it is also asked of some unlabelled rows.
_UNLABELLED_PER_LABEL, _MAX_UNLABELLED, _NEIGHBOUR_POOL = 4, 2000, 20_000
# Each row with a guessed label lengthens every epoch.
_MAX_GUESSED_ROWS = 5000
# The labels alone must lead, in standard errors, to replace what the user asked for.
_N_FOLDS, _HANDICAP = 4, 0.5


class Rows(NamedTuple):
    """All rows, raw and in the autoencoder's box, and the labels of some."""

    raw: Any
    scaled: Any
    box: Scale
    is_labelled: Array
    labels: Array


class TrainingSet(NamedTuple):
    """A classifier's rows, of which the first have `labels`, and their invariances."""

    X: Any
    labels: Array
    directions: Array | None = None
    # If set, the labels are spread along this walk, on points that begin with the rows.
    walk: Any = None

    def fit(self, classifier: Any, held: Array | None = None) -> Any:
        """Fit a classifier, without the labels of the `held` rows."""
        n = self.X.shape[0]
        is_known = np.arange(n) < len(self.labels)
        is_known[[] if held is None else held] = False
        if self.directions is None:
            return classifier.fit(self.X[is_known], self.labels[is_known])
        labels = np.resize(self.labels, n)
        if self.walk is not None:
            classes, codes = np.unique(self.labels, return_inverse=True)
            known = np.flatnonzero(is_known)
            guesses = spread(self.walk, known, codes[known])[:n]
            labels, is_known = classes[guesses], guesses >= 0
        tangents = Tangents(self.X, self.directions)
        return classifier._fit_partly_labelled(self.X, labels, is_known, tangents)


def manifold_rows(
    coder: Any, rows: Rows, fields: list[Field], k: int, random_state: Any
) -> TrainingSet:
    """Return the codes of the labelled rows and of others, with their invariances."""
    scaled, n = rows.scaled, len(rows.labels)
    rng = check_random_state(random_state)
    unlabelled = rng.permutation(np.flatnonzero(~rows.is_labelled))[:_NEIGHBOUR_POOL]
    pool = np.concatenate([np.flatnonzero(rows.is_labelled), unlabelled])
    n += min(_UNLABELLED_PER_LABEL * n, _MAX_UNLABELLED, len(unlabelled))
    codes = coder.transform(scaled[pool])
    k = min(k, codes.shape[1], scaled.shape[1])
    reach = _REACH * neighbour_distance(scaled)

    def pushed(some: Array) -> Array:
        found = [reach * coder.manifold_tangents(scaled[some], k).directions]
        if fields:
            found.append(field_at(fields, dense(rows.raw[some])) / rows.box.scale)
        return np.hstack([coder.transform_derivative(scaled[some], v) for v in found])

    chunks = row_chunks(n, k * scaled.shape[1])
    v = np.concatenate([pushed(pool[:n][chunk]) for chunk in chunks])
    # Among few rows, even near neighbours belong to other classes.
    n_chords = min(_N_CHORDS, len(pool) // 20)
    if not n_chords:
        return TrainingSet(codes[:n], rows.labels, v.astype(codes.dtype))
    walk = _useful_walk(codes, rows.labels, n_chords)
    n_rows = n if walk is None else max(n, min(len(pool), _MAX_GUESSED_ROWS))
    near = _CHORD_REACH / n_chords**0.5 * chords(codes, n_rows, n_chords)
    width = v.shape[1] + n_chords
    if n_rows == n:
        v = np.hstack([v, near], dtype=codes.dtype)
        return TrainingSet(codes[:n], rows.labels, v, walk)
    # More rows need fewer directions each: random mixtures, of the same mean penalty.
    k = math.ceil(width * n / n_rows)
    signs = rng.choice([-1, 1], (n_rows, k, width)).astype(codes.dtype) / k**0.5
    mixed = signs[:, :, -n_chords:] @ near
    mixed[:n] += signs[:n, :, :-n_chords] @ v
    return TrainingSet(codes[:n_rows], rows.labels, mixed, walk)


def _useful_walk(points: Array, labels: Array, k: int) -> Any:
    """Return the walk between neighbours, if it finds labels that nearness misses."""
    _, codes = np.unique(labels, return_inverse=True)
    folds = Splitter(np.arange(len(codes)), codes).folds(10, np.random.default_rng(0))
    if len(points) == len(codes) or sum(map(len, folds)) < MIN_LABELS:
        return None
    walk, lead = random_walk(points, k), 0
    for held in folds:
        known = np.delete(np.arange(len(codes)), held)
        nearest = known[pairwise_distances_argmin(points[held], points[known])]
        lead += np.sum(spread(walk, known, codes[known])[held] == codes[held])
        lead -= np.sum(codes[nearest] == codes[held])
    return walk if lead > 0 else None


@dataclass(eq=False)
class _Refit(Candidate):
    """A candidate that fits a classifier without some labels, and gives its logits."""

    training: TrainingSet
    classifier: Any
    name: str

    def describe(self) -> str:
        return self.name

    def predict(self, held: Array) -> Forecast:
        self.classifier._is_quiet = True  # These runs are short on purpose.
        fitted = self.training.fit(self.classifier, held)
        return Forecast(fitted.predict_log_proba(self.training.X[held]).astype(float))


def better_alone(
    template: Any,
    fitted: Any,
    training: TrainingSet,
    plain: TrainingSet,
    fields: list[Field],
) -> Any:
    """Return a classifier of the `plain` labelled rows if it beats the `fitted` one.

    Both are clones of the `template`. If the fitted one holds, return None; it may get
    a better temperature from the comparison.
    """
    _, codes = np.unique(plain.labels, return_inverse=True)
    seed = check_random_state(template.random_state).randint(2**31)
    folds = Splitter(np.arange(len(codes)), codes).folds(
        _N_FOLDS, np.random.default_rng(seed)
    )
    if sum(map(len, folds)) < MIN_LABELS:
        return None
    # The template's own field and layers are meant for codes.
    template_alone = clone(template)
    template_alone.set_params(invariance=fields or None, input_layers=None)
    alone = plain.fit(clone(template_alone))
    # A blend of networks is quick, and no shorter run would stand for it.
    again = clone(template_alone)
    if fields:
        again = _shortened(template_alone, alone, mu="auto" if alone.mu_ else 0)
    rival = _Refit(plain, again, "labels alone", handicap=_HANDICAP)
    holder = _Refit(training, _shortened(template, fitted, fitted.mu_), "manifold")

    def scored(logits: Array, rows: Array) -> HeldOutLogits:
        targets = np.eye(logits.shape[1])[codes[rows]]
        return HeldOutLogits(logits, targets, np.ones(len(rows)), True)

    def brier(candidate: _Refit, rows: Array, logits: Array) -> Array:
        return scored(logits, rows).errors(spread=1.5)

    trials = Trials(
        folds, brier, np.ones(len(codes)), partial(lead_in_loss, resolution=0.5)
    )
    winner = trials.race([holder, rival])[0]
    rows = trials.rows(count := trials.n_folds(winner))
    logits = [trials.outputs(one, count) for one in (rival, holder)]
    if winner is holder:
        if training.walk is not None:  # Its own folds took the guesses for the truth.
            fitted._set_temperature(scored(logits[1], rows).temperature(1.0))
        return None
    wrong = [np.mean(found.argmax(axis=1) != codes[rows]) for found in logits]
    warn(
        "The unlabelled rows do not help here. On held-out labels, a classifier of the "
        f"labelled rows alone had the better probabilities, and erred {wrong[0]:.0%} "
        f"against {wrong[1]:.0%}, so the model uses it and uses_manifold_ is False. A "
        "TangentMLPClassifier on those rows gives the same, sooner. To use the "
        "manifold regardless, give mu."
    )
    return alone


def _shortened(template: Any, fitted: Any, mu: Any) -> Any:
    """Return a classifier that repeats a fit's choices in half of the time."""
    max_iter = math.ceil(fitted.max_iter_ / 2)
    return clone(template).set_params(
        mu=mu, alpha=fitted.alpha_, max_iter=max_iter, warm_start=False, verbose=False
    )

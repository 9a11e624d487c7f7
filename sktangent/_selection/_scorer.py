"""Score a network's outputs at the rows that were held out."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._data._problem import Problem
from .._data._scaling import WEIGHT_RANGE
from .._data._source import Term
from .._inference._calibration import HeldOutLogits, quantile_shifts
from .._model._architecture import Architecture
from .._model._heads import Task
from ..engine._layer import Array
from ._blend import Blend
from ._context import Learner
from ._halving import Trials
from ._networks import Training

# How far from 0 log T may well be, and how far if Fisher's norm keeps the logits small.
_SPREAD, _FISHER_SPREAD = 0.5, 1.5
# More held-out rows would hardly change a calibration.
_CALIBRATION_ROWS = 1000
# A model whose outputs vary by less than this share of the targets is a constant.
_FLAT = 0.15


def _spread(one: Learner | Blend) -> float:
    is_fisher = isinstance(one, Training) and one.settings.is_fisher
    return _FISHER_SPREAD if is_fisher else _SPREAD


class Scorer:
    """Scores values by the loss that they are trained on, and classes by Brier's."""

    def __init__(
        self, rows: Problem, architecture: Architecture, folds: Sequence[Array]
    ) -> None:
        self.rows, self.architecture, head = rows, architecture, architecture.head
        self.has_classes = head.task is Task.CLASSES
        self.resolution, self.weights = 0.5 * self.has_classes, rows.value_weights
        if head.is_normal:
            # An unseen row's error is the model's too, however precise the row is.
            most = math.sqrt(WEIGHT_RANGE) * rows.unit_weight
            self.weights = self.weights.clip(max=most)
        self.spread = self._variance(held := np.concatenate(folds), self._y(held))

    def _y(self, rows: Array) -> Array:
        return self.rows.source.targets(self.rows.index[rows]).astype(float)

    def _variance(self, rows: Array, table: Array) -> float:
        shares = self.weights[rows] / self.weights[rows].sum()
        return float((shares @ (table - shares @ table) ** 2).sum())

    def training_losses(self, rows: Array, outputs: Array) -> Array:
        """Return each row's value loss."""
        with np.errstate(over="ignore", invalid="ignore"):
            losses = self.architecture.loss.value(outputs, self._y(rows))
            if (trust := self.rows.source.trust) is not None:
                shares = trust[self.rows.index[rows]]
                losses = losses * shares / shares.mean(axis=1, keepdims=True)
            return losses.sum(axis=1)

    def _logits(self, rows: Array, outputs: Array) -> HeldOutLogits:
        is_categorical = self.architecture.head.loss == "categorical"
        return HeldOutLogits(outputs, self._y(rows), self.weights[rows], is_categorical)

    def losses(self, one: Learner | Blend, rows: Array, outputs: Array) -> Array:
        """Return each row's loss. Logits are taken at their own temperature."""
        if not self.has_classes:
            return self.training_losses(rows, outputs)
        return self._logits(rows, outputs).errors(_spread(one))

    def _held(self, one: Learner | Blend, trials: Trials[Any]) -> tuple[Array, Array]:
        """Return enough held-out rows for a calibration, and their outputs."""
        n = trials.n_folds(one)
        while len(trials.rows(n)) < _CALIBRATION_ROWS and trials.run([one], n + 1):
            n += 1
        return trials.rows(n), trials.outputs(one, n)

    def temperature(self, one: Learner | Blend, trials: Trials[Any]) -> float | None:
        """Return a classifier's. It would undo a fit to the probabilities' slopes."""
        if not self.has_classes or Term.TARGETS in self.rows.terms:
            return None
        return self._logits(*self._held(one, trials)).temperature(_spread(one))

    def shifts(self, one: Learner | Blend, trials: Trials[Any]) -> Array | None:
        """Return those that bring any quantiles to their levels."""
        if not (levels := self.architecture.head.levels):
            return None
        trials.budget = math.inf  # A quantile is wrong without held-out rows.
        rows, outputs = self._held(one, trials)
        return quantile_shifts(self._y(rows) - outputs, self.weights[rows], levels)

    def is_constant(self, one: Learner | Blend, trials: Trials[Any]) -> bool:
        """Tell whether a model is nearly flat, and no better than if it were."""
        n_folds, source = trials.n_folds(one), one.rows.source
        if source.is_sparse or one.context.request.effort < 1:
            return False
        rows, unseen = trials.rows(n_folds), trials.outputs(one, n_folds)
        seen = one.outputs(source.values(self.rows.index[rows])[0])
        own, flat = (
            self.weights[rows] @ self.training_losses(rows, outputs)
            for outputs in (unseen, 0 * unseen + seen.mean(axis=0))
        )
        spread = self._variance(rows, self.architecture.loss.link.value([], seen))
        return bool(own >= flat and spread < _FLAT**2 * self.spread)

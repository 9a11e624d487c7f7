"""Correct a network by held-out rows: a temperature, and shifts of quantiles."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_expit, log_softmax, softmax

from ..engine._layer import Array


class HeldOutLogits(NamedTuple):
    """Logits (n, m) on rows that were held out, their targets, and their weights."""

    logits: Array
    targets: Array
    weights: Array
    is_categorical: bool

    def _log_chances(self, temperature: float) -> tuple[Array, Array]:
        """Return the log-probability of each outcome, and which ones came true."""
        z, y = self.logits / temperature, self.targets
        if self.is_categorical:
            return log_softmax(z, axis=1), y
        return log_expit(np.hstack([z, -z])), np.hstack([y, 1 - y])

    def temperature(self, spread: float) -> float:
        """Return the most probable T, if log T is normal with this `spread` about 0.

        The prior keeps a few rows from moving T far. Faultless rows do not prove a
        faultless model, so half a mistake is shared out among them, as Jeffreys would.
        """
        weights = self.weights * (self.weights.sum() / (self.weights**2).sum())
        logs, came_true = self._log_chances(1)
        wrong = 1 - came_true
        if self.is_categorical:
            wrong = softmax(np.where(came_true, -np.inf, logs), axis=1)
        targets = came_true + 0.5 / (weights.sum() + 1) * (wrong - came_true)

        def energy(log_t: float) -> float:
            logs = self._log_chances(np.exp(log_t))[0]
            return (log_t / spread) ** 2 / 2 - weights @ (logs * targets).sum(axis=1)

        found = minimize_scalar(energy, bounds=(-4, 4), method="bounded")
        return float(np.exp(found.x))

    def errors(self, spread: float) -> Array:
        """Return each row's Brier score, at the most probable temperature."""
        logs, came_true = self._log_chances(self.temperature(spread))
        return ((np.exp(logs) - came_true) ** 2).sum(axis=1)


def quantile_shifts(residuals: Array, weights: Array, levels: Sequence[float]) -> Array:
    """Return what to add to each output, given its residuals y − z on held-out rows.

    A new residual falls below the i-th of n with the chance i / (n + 1).
    """
    found, one_row = [], weights @ weights / weights.sum()
    for column, level in zip(
        residuals.T, np.broadcast_to(levels, len(residuals.T)), strict=True
    ):
        order = np.argsort(column, kind="stable")
        below = np.cumsum(weights[order]) + (one_row - weights[order]) / 2
        found.append(np.interp(level, below / (weights.sum() + one_row), column[order]))
    return np.array(found)

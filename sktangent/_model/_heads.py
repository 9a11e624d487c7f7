"""A network's outputs: their loss, their activation, and a scaling to suit both."""

from __future__ import annotations

import copy
import enum
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._data._scaling import Scale
from .._utils._checks import check_choice, check_number, is_auto
from .._utils._tables import column_range, dense
from ..engine import Activation, Identity, Layer, Loss, Tying
from ._layer_checks import checked_activation
from ._probe import check_own_loss

_RANGES = {
    "logistic": (0, 1),
    "softmax": (0, 1),
    "tanh": (-1, 1),
    "relu": (0, np.inf),
    "silu": (0, np.inf),
    "softplus": (0, np.inf),
}
# A ramp's floor is zero, or this many units below the targets' mean if that is higher.
_FLOOR = 8


class Task(enum.Enum):
    """What the outputs stand for."""

    VALUES = enum.auto()
    CLASSES = enum.auto()
    RECONSTRUCTION = enum.auto()


@dataclass(frozen=True)
class Head:
    """The output layer. `tying` is a reconstruction's τ, None for transposition.

    The quantile loss has one of the `levels` for all outputs, or one for each.
    """

    task: Task
    n_outputs: int
    loss: str | Loss = "squared_error"
    activation: str | Layer = "identity"
    tying: Tying | None = None
    levels: tuple[float, ...] = ()

    @property
    def is_normal(self) -> bool:
        """Whether the loss is that of values under normal noise."""
        return self.task is Task.VALUES and self.loss == "squared_error"

    def scale(self, natural: Scale) -> Scale:
        """Keep as much of the targets' natural scaling as the output's range allows."""
        if self.loss == "poisson":  # The mean is one, so an untrained network gives it.
            mean = np.where(natural.offset > 0, natural.offset, 1)
            return Scale(0 * mean, mean)
        if _scales_targets(self.loss):
            if self.activation == "identity":
                return natural
            if self.activation in ("relu", "silu", "softplus"):
                floor = (natural.offset - _FLOOR * natural.scale).clip(0)
                return Scale(floor, natural.scale)
        return Scale.identity(self.n_outputs)


def _scales_targets(loss: str | Loss) -> bool:
    if isinstance(loss, str):
        return loss not in ("log_loss", "categorical")
    return loss.scales_targets and isinstance(loss.link, Identity)


def _checked_loss(task: Task, loss: Any, values: Any) -> Any:
    """Return a built-in loss's name, or a copy of the user's own object."""
    if not isinstance(loss, Loss):
        more = ", or pass an instance of a sktangent.engine.Loss subclass"
        counts = ["poisson", "quantile"] * (task is Task.VALUES)
        names = "squared_error", "absolute_error", *counts, "log_loss"
        check_choice(loss, "loss", names, more)
        return loss
    if not isinstance(loss.link, Activation):
        raise ValueError(
            f"{type(loss).__name__}.link is {loss.link!r}. Use an instance of a "
            "sktangent.engine.Activation subclass."
        )
    y = dense(values[:8]).astype(float)
    check_own_loss(loss, np.zeros_like(y) if _scales_targets(loss) else y)
    return copy.deepcopy(loss)


def _poisson_head(activation: Any, values: Any) -> Head:
    if not is_auto(activation):
        raise ValueError(
            f"loss='poisson' has the exponential as its output, so output_activation="
            f"{activation!r} is not valid. Use output_activation='auto'."
        )
    if (values < 0).any():
        row = int((values < 0).any(axis=1).argmax())
        raise ValueError(
            f"loss='poisson' needs y ≥ 0, but row {row} has {values[row].min():g}. "
            "Correct it, or use loss='squared_error'."
        )
    return Head(Task.VALUES, values.shape[1], "poisson")


def quantile_head(quantile: Any, activation: Any, n_columns: int) -> Head:
    """Describe the quantiles of y's columns: one level of all, or several of one."""
    is_list = np.ndim(np.array(quantile, object)) == 1
    given = list(quantile) if is_list else [quantile]
    levels = [check_number(level, "quantile", 0, 1, open_low=True) for level in given]
    if not levels or (np.diff(levels) <= 0).any():
        raise ValueError(
            f"quantile={quantile!r} is not valid. List the levels once each and in "
            "rising order, such as [0.05, 0.5, 0.95]."
        )
    if is_list and n_columns > 1:
        raise ValueError(
            f"quantile={quantile!r} is a list, which needs a single output, and y has "
            f"{n_columns}. Give one level, or fit a model for each output."
        )
    if not (is_auto(activation) or activation == "identity"):
        raise ValueError(
            f"loss='quantile' takes no output_activation={activation!r}. Use 'auto', "
            "and clip the predictions: a quantile stays one under a rising map."
        )
    count = len(levels) * n_columns
    return Head(Task.VALUES, count, "quantile", levels=tuple(map(float, levels)))


def real_head(task: Task, loss: Any, activation: Any, values: Any) -> Head:
    """Describe real-valued outputs, and check that they can reach the values."""
    name = "X" if task is Task.RECONSTRUCTION else "y"
    loss = _checked_loss(task, loss, values)
    if loss == "poisson":
        return _poisson_head(activation, values)
    if is_auto(activation):
        activation = "logistic" if loss == "log_loss" else "identity"
    activation = checked_activation(activation, "output_activation")
    if loss == "log_loss" and activation != "logistic":
        raise ValueError(
            f"loss='log_loss' needs output_activation='logistic' or 'auto', not "
            f"{activation!r}. The other losses are 'squared_error' and "
            "'absolute_error'."
        )
    if isinstance(activation, str) and activation in _RANGES:
        (least, most), (low, high) = _RANGES[activation], column_range(values)
        if low.min() < least - 1e-6 or high.max() > most + 1e-6:
            cause = "loss='log_loss'" if loss == "log_loss" else "output_activation"
            raise ValueError(
                f"{cause} ({activation}) needs {name} in [{least}, {most}], but it "
                f"runs from {low.min():g} to {high.max():g}. Rescale {name}, or use "
                "loss='squared_error' or 'absolute_error' with "
                "output_activation='auto'."
            )
    if activation == "softmax" and np.abs(values.sum(axis=1) - 1).max() > 1e-2:
        raise ValueError(
            f"output_activation='softmax' needs rows of {name} that sum to one. Use "
            "'logistic' for separate shares."
        )
    # The cross-entropy holds its own sigmoid.
    activation = "identity" if loss == "log_loss" else activation
    return Head(task, values.shape[1], loss, activation)

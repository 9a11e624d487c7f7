"""Real-valued outputs: their loss, their activation, and a scaling to suit both."""

from __future__ import annotations

from typing import Any

import numpy as np

from ._checks import check_choice, is_auto
from ._layer_checks import check_activation
from ._scaling import Scale
from ._tables import column_range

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


def real_head(loss: Any, activation: Any, values: Any, name: str) -> dict[str, Any]:
    """Describe the output layer, and check that it can reach the values."""
    check_choice(loss, "loss", ("squared_error", "absolute_error", "log_loss"))
    if is_auto(activation):
        activation = "logistic" if loss == "log_loss" else "identity"
    activation = check_activation(activation, "output_activation")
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
    return {
        "n_outputs": values.shape[1],
        "loss": loss,
        # The cross-entropy holds its own sigmoid.
        "output_activation": "identity" if loss == "log_loss" else activation,
    }


def scale_for_head(head: dict[str, Any], natural: Scale) -> Scale:
    """Keep as much of the targets' natural scaling as the output's range allows."""
    activation = head["output_activation"]
    if head["loss"] != "log_loss" and activation == "identity":
        return natural
    if activation in ("relu", "silu", "softplus"):
        return Scale((natural.offset - _FLOOR * natural.scale).clip(0), natural.scale)
    return Scale.identity(head["n_outputs"])

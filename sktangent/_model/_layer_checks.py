"""The names of activations, and checks of the parameters that list layers."""

from __future__ import annotations

import copy
from typing import Any

import numpy as np

from .._utils._checks import check_choice, is_auto
from ..engine import Identity, Layer, Logistic, Ramp, SiLU, Softmax, Softplus, Tanh
from ..engine._layer import are_layers

ACTIVATIONS: dict[str, Layer] = {
    "identity": Identity(),
    "logistic": Logistic(),
    "relu": Ramp(),
    "sigmoid": Logistic(),
    "silu": SiLU(),
    "softmax": Softmax(),
    "softplus": Softplus(),
    "tanh": Tanh(),
}


def checked_activation(activation: Any, name: str) -> Any:
    """Return a built-in activation's name, or a copy of the user's own object."""
    if isinstance(activation, Layer) and not activation.parameter_shapes((1,)):
        names = [key for key, known in ACTIVATIONS.items() if known == activation]
        return names[0] if names else copy.deepcopy(activation)
    more = ", or pass an instance of a sktangent.engine.Activation subclass"
    check_choice(activation, name, ACTIVATIONS, more)
    return checked_activation(ACTIVATIONS[activation], name)


def checked_activations(activation: Any, n_layers: int) -> list[Any]:
    """Return one checked activation for each of the hidden layers."""
    if not isinstance(activation, list | tuple):
        return [checked_activation(activation, "activation")] * n_layers
    if len(activation) != n_layers:
        raise ValueError(
            f"activation lists {len(activation)} entries, for {n_layers} hidden "
            f"layer(s). Give one for each (an autoencoder's code has code_activation), "
            f"or a single one of {', '.join(map(repr, ACTIVATIONS))}."
        )
    return [checked_activation(entry, "activation") for entry in activation]


def check_sizes(sizes: Any) -> tuple[int, ...] | None:
    """Return `hidden_layer_sizes` as a tuple, or None for "auto"."""
    if is_auto(sizes):
        return None
    listed = list(sizes) if np.iterable(sizes) else [sizes]
    if not all(isinstance(size, int | np.integer) and size > 0 for size in listed):
        raise ValueError(
            f"hidden_layer_sizes={sizes!r} is not valid. Use positive integers, such "
            "as (64, 64), or 'auto'."
        )
    return tuple(map(int, listed))


def check_input_layers(layers: Any) -> list[Layer]:
    """Return a copy of `input_layers` as a list."""
    if layers is None:
        return []
    if not are_layers(layers):
        raise ValueError(
            f"input_layers={layers!r} is not valid. Use a list of "
            "sktangent.engine.Layer instances, or None."
        )
    return copy.deepcopy(list(layers))


def as_layer(activation: str | Layer) -> Layer:
    """Return a checked activation as a layer."""
    return ACTIVATIONS[activation] if isinstance(activation, str) else activation

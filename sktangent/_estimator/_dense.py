"""`coefs_` and `intercepts_`, in which an encoding shows as one more hidden layer."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .._model._architecture import Architecture
from ..engine._encoding import Encoding
from ..engine._layer import Array


def folded_encoding(architecture: Architecture) -> Encoding | None:
    """Return the encoding, if it is a hidden layer. Levels and gaps cannot be one."""
    encoding = architecture.encoding
    is_layer = encoding and encoding.is_curved.any() and not encoding.tables
    return encoding if is_layer else None


class DenseArrays:
    """Shows the trained arrays of its name so that they act on the scaled rows."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, estimator: Any, owner: type | None = None) -> Any:
        if estimator is None:
            return self
        if self.name not in (state := vars(estimator)):
            raise AttributeError(
                f"{type(estimator).__name__} has no {self.name} until it is fitted."
            )
        if not (encoding := folded_encoding(estimator._architecture)):
            return state[self.name]
        A, a, B, b = encoding.as_hidden_layer()
        matrix, bias = state["coefs_"][0], state["intercepts_"][0]
        first = (A, B @ matrix) if self.name == "coefs_" else (a, b @ matrix + bias)
        for array in first:  # An edit of these copies would have no effect.
            array.flags.writeable = False
        return (*first, *state[self.name][1:])

    def __set__(self, estimator: Any, arrays: Sequence[Array]) -> None:
        architecture = vars(estimator).get("_architecture")
        is_folded = architecture and folded_encoding(architecture)
        if is_folded and len(arrays) != len(architecture.sizes) + 1:
            raise ValueError(
                f"{self.name} cannot be set, as its first layer stands for the "
                "features' encoding. Edit the arrays of parameters_ in place."
            )
        vars(estimator)[self.name] = arrays

"""Continue an earlier fit, for `warm_start` and `partial_fit`."""

from __future__ import annotations

from typing import Any, NamedTuple

from .._model._architecture import Architecture
from .._selection._request import Choices
from .._training._state import SolverState
from ..engine._layer import Array


class Resumption(NamedTuple):
    """What a later run needs of a fit, besides the fitted attributes."""

    seed: int
    standardize: bool
    constant: Array
    n_rows: int
    choices: Choices
    solver: SolverState | None
    n_epochs: int


def check_unchanged(
    old: Architecture, new: Architecture, standardize: tuple[bool, bool]
) -> None:
    """Raise if the network to be continued is no longer the one that is asked for."""
    for name, before, after in [
        ("hidden_layer_sizes", list(old.sizes), list(new.sizes)),
        ("the number of outputs", old.head.n_outputs, new.head.n_outputs),
        ("loss", old.head.loss, new.head.loss),
        ("output_activation", old.head.activation, new.head.activation),
        ("tying", old.head.tying, new.head.tying),
        ("input_layers", list(old.input_layers), list(new.input_layers)),
        ("activations", list(old.activations), list(new.activations)),
        ("standardize", *standardize),
    ]:
        if _outline(before) != _outline(after):
            raise ValueError(
                f"Training cannot continue, because {name} changed from {before} to "
                f"{after}. Change it back, or start anew with fit and warm_start=False."
            )


def _outline(value: Any) -> Any:
    # A user's objects need not compare equal to their copies.
    if isinstance(value, list):
        return [_outline(entry) for entry in value]
    return value if isinstance(value, str | int | None) else type(value).__name__

"""Continue an earlier fit, for `warm_start` and `partial_fit`."""

from __future__ import annotations

from typing import Any, NamedTuple

from .._data._stream import Stream
from .._model._architecture import Architecture
from .._selection._request import Choices
from .._training._state import SolverState
from ..engine import Network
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
    # Only a model that has known nothing but `partial_fit` may revise its scaling.
    stream: Stream | None

    @property
    def checks(self) -> bool:
        """Whether a stream's next call makes the dearer checks: ever fewer do."""
        return self.n_epochs.bit_count() <= 1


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
        ("monotonic_cst or convex_cst", _signs(old), _signs(new)),
        ("activations", list(old.activations), list(new.activations)),
        ("standardize", *standardize),
    ]:
        is_reshaped = name == "input_layers" and _shapes(old) != _shapes(new)
        if is_reshaped or _outline(before) != _outline(after):
            raise ValueError(
                f"Training cannot continue, because {name} changed from {before} to "
                f"{after}. Change it back, or start anew with fit and warm_start=False."
            )


def _signs(architecture: Architecture) -> list[Any] | None:
    return architecture.shape and [signs.tolist() for signs in architecture.shape]


def _shapes(architecture: Architecture) -> list[Any]:
    """Return what the parameters of the input layers are bound to."""
    network = Network(architecture.input_layers, (architecture.n_features,))
    return [network.shapes, network._layout.slots, network._layout.read]


def _outline(value: Any) -> Any:
    # A user's objects need not compare equal to their copies.
    if isinstance(value, list):
        return [_outline(entry) for entry in value]
    return value if isinstance(value, str | int | None) else type(value).__name__

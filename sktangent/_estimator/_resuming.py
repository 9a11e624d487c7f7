"""Continue an earlier fit, for `warm_start` and `partial_fit`."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from .._data._scaling import Scaling
from .._data._stream import Stream
from .._model._architecture import Architecture
from .._model._fitted import FittedModel
from .._model._heads import Task
from .._model._rescaling import rescaled
from .._selection._request import Choices
from .._training._state import AdamState, SGDState, SolverState, State
from .._utils._tables import dense
from ..engine import Network
from ..engine._layer import Array
from ._validation import Data

# The loss of a network that misses by ten deviations. Descent would not recover.
_USELESS_LOSS = 100.0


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
        """Whether a stream's next call makes the expensive checks: ever fewer do."""
        return self.n_epochs.bit_count() <= 1


def in_new_units(
    model: FittedModel, state: State, scaling: Scaling, data: Data
) -> tuple[Scaling, State]:
    """Return the scaling and the state with which a stream goes on in revised units.

    The change is folded into the weights. But a network that was trained in units far
    from these is of no use for the new rows, and then starts again from its weights.
    """
    same, factors = rescaled(model, scaling.inputs, scaling.outputs)
    scaling = scaling._replace(encoding=(encoding := same.architecture.encoding))
    if not _loss(same, scaling, data) < _USELESS_LOSS:
        scaling = scaling._replace(inputs=same.inputs if encoding else scaling.inputs)
        return scaling, state._replace(solver=None)
    solver = state.solver
    if isinstance(solver, AdamState):
        first = (solver.first * factors).astype(model.dtype)
        second = (solver.second * factors**2).astype(model.dtype)
        solver = solver._replace(first=first, second=second)
    elif isinstance(solver, SGDState):
        solver = solver._replace(velocity=0 * solver.velocity)
    else:  # SOAP's bases suit the old units alone.
        solver = None
    scaling = scaling._replace(inputs=same.inputs, outputs=same.outputs)
    return scaling, State(same.theta, solver, state.n_epochs)


def _loss(model: FittedModel, scaling: Scaling, data: Data) -> float:
    """Return the median row's loss of labels, or its squared error in some units."""
    y, weights, head, *_ = data.targets
    with np.errstate(over="ignore", invalid="ignore"):
        if head.task is Task.CLASSES:
            assert y is not None
            losses = model.architecture.loss.value(model.logits.value(data.X), 1.0 * y)
        else:
            errors = model.predictor.value(data.X) - (dense(data.X) if y is None else y)
            losses = (errors / scaling.outputs.scale) ** 2
        return float(
            np.median(losses.mean(axis=1)[... if weights is None else weights > 0])
        )


def check_unchanged(
    old: Architecture, new: Architecture, standardize: tuple[bool, bool]
) -> None:
    """Raise if the network to be continued is no longer the one that is asked for."""
    for name, before, after in [
        ("hidden_layer_sizes", list(old.sizes), list(new.sizes)),
        ("the number of outputs", old.head.n_outputs, new.head.n_outputs),
        ("loss", old.head.loss, new.head.loss),
        ("quantile", [*map(str, old.head.levels)], [*map(str, new.head.levels)]),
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

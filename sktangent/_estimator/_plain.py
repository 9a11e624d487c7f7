"""A fitted network's private state as plain data, which is how it is stored."""

from __future__ import annotations

from typing import Any

from .._data._categories import Categories
from .._data._shape import ShapeConstraints
from .._data._stream import Stream
from .._model._architecture import Architecture
from .._model._heads import Head, Task
from .._selection._request import Choices
from .._training._solvers import ADAM, SOLVERS
from ..engine._encoding import Encoding, Steps, Table
from ._resuming import Resumption

_CHOICES = [name for name in Choices._fields if name != "contraction"]


def _plain_encoding(encoding: Encoding) -> dict[str, Any]:
    parts = {"steps": list(encoding.steps), "tables": [*map(list, encoding.tables)]}
    return encoding.__getstate__() | parts


def _typed_encoding(said: dict[str, Any]) -> Encoding:
    tables = tuple(Table(*table) for table in said["tables"])
    parts: dict[str, Any] = {"steps": Steps(*said["steps"]), "tables": tables}
    return Encoding(**said | parts)


def to_plain(state: dict[str, Any]) -> dict[str, Any]:
    """Replace the architecture and the resumption by dicts."""
    if "_architecture" not in state:
        return state
    architecture: Architecture = state.pop("_architecture")
    last: Resumption = state["_resumption"]
    head = architecture.head
    description = {
        "n_features": architecture.n_features,
        "input_layers": list(architecture.input_layers),
        "sizes": list(architecture.sizes),
        "activations": list(architecture.activations),
        "n_outputs": head.n_outputs,
        "output_activation": head.activation,
        "loss": head.loss,
        "levels": list(head.levels),
        "shape": architecture.shape and list(architecture.shape),
        "encoding": architecture.encoding and _plain_encoding(architecture.encoding),
    }
    *moments, n_steps = last.solver or [0]
    resumption = {name: getattr(last.choices, name) for name in _CHOICES} | {
        "solver": last.choices.solver and last.choices.solver.name,
        "seed": last.seed,
        "standardize": last.standardize,
        "constant": last.constant,
        "n_rows": last.n_rows,
        "moments": moments or None,
        "n_steps": n_steps,
        "n_epochs": last.n_epochs,
        "stream": last.stream and last.stream._asdict(),
    }
    if head.task is Task.RECONSTRUCTION:
        description["tying"] = head.tying
        resumption["has_chosen_contraction"] = last.choices.contraction is not None
    else:
        state["_categories"] = list(state["_categories"][:3])
    return state | {"_description": description, "_resumption": resumption}


def to_typed(state: dict[str, Any], task: Task) -> dict[str, Any]:
    """Undo `to_plain`."""
    if "_description" not in state:
        return state
    said, last = state.pop("_description"), state["_resumption"]
    head = Head(
        task,
        said["n_outputs"],
        said["loss"],
        said["output_activation"],
        said.get("tying"),
        tuple(said["levels"]),
    )
    architecture = Architecture(
        said["n_features"],
        tuple(said["sizes"]),
        tuple(said["activations"]),
        head,
        tuple(said["input_layers"]),
        said["shape"] and ShapeConstraints(*said["shape"]),
        said["encoding"] and _typed_encoding(said["encoding"]),
    )
    solver = SOLVERS.get(last["solver"])
    choices = Choices(**{name: last[name] for name in _CHOICES})._replace(solver=solver)
    if last.get("has_chosen_contraction"):
        choices = choices._replace(contraction=state["contraction_"])
    left = solver.state() if solver and solver.has_curvature else None
    if last["moments"] is not None:
        left = (solver or ADAM).state(*last["moments"], last["n_steps"])
    resumption = Resumption(
        last["seed"],
        last["standardize"],
        last["constant"],
        last["n_rows"],
        choices,
        left,
        last["n_epochs"],
        last["stream"] and Stream(**last["stream"]),
    )
    if task is not Task.RECONSTRUCTION:
        state["_categories"] = Categories(*state["_categories"])._replace(
            takes_gaps=True
        )
    return state | {"_architecture": architecture, "_resumption": resumption}

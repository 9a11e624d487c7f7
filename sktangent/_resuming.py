"""Continue an earlier fit, for `warm_start` and `partial_fit`.

Besides its fitted attributes an estimator keeps `_resumption`, a dict of plain data.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from ._rows import Balance
from ._source import Source
from ._training import Run, State

_CHOICES = ("alpha", "mu", "invariance_mu")
_USER_NAMES = {"sizes": "hidden_layer_sizes", "n_outputs": "the number of outputs"}


def progress(run: Run, given: dict[str, Any]) -> dict[str, Any]:
    """Return what a later run needs of this one. A `given` value was no choice."""
    names = (*_CHOICES, "rate", "max_iter")
    settings = {n: None if n in given else getattr(run.settings, n) for n in names}
    state = {n: getattr(run.state, n) for n in ("moments", "n_steps", "n_epochs")}
    return settings | state | {"solver": run.settings.solver, "n_rows": len(run.rows)}


def check_unchanged(old: dict[str, Any], new: dict[str, Any]) -> None:
    """Raise if the network to be continued is no longer the one that is asked for."""
    for key in ["sizes", *new]:
        if _outline(new[key]) != _outline(old[key]):
            raise ValueError(
                f"Training cannot continue, because {_USER_NAMES.get(key, key)} "
                f"changed from {old[key]} to {new[key]}. Change it back, or start anew "
                "with fit and warm_start=False."
            )


def _outline(value: Any) -> Any:
    # A user's objects need not compare equal to their copies.
    if isinstance(value, list):
        return [_outline(entry) for entry in value]
    return value if isinstance(value, str | int | None) else type(value).__name__


def resumed_settings(
    estimator: Any, given: dict[str, Any], source: Source, partial: bool
) -> dict[str, Any]:
    """Return the given settings, with the last fit's choices where they still apply."""
    last = estimator._resumption
    known = {name: last[name] for name in _CHOICES}
    known["sizes"] = estimator.hidden_layer_sizes_
    solver = given.get("solver", "adam" if partial else last["solver"])
    if solver == last["solver"]:
        known["rate"] = last["rate"]
        known |= {"max_iter": last["max_iter"]} if solver == "lbfgs" else {}
    elif last["solver"] == "lbfgs":
        known["rate"] = 1e-4  # Larger steps would undo a converged fit.
    pairs = estimator.tangent_balance_
    shapes = [t.targets.shape[1:] for t in source.tangents if t.targets is not None]
    applies = pairs is not None and [pairs.shape] == shapes and "mu" not in given
    known["balance"] = Balance(estimator.value_balance_, pairs if applies else None)
    known = {name: value for name, value in known.items() if value is not None}
    return known | given | {"solver": solver}


def resumed_state(estimator: Any, solver: str) -> State:
    """Return a copy of the weights, and of the optimiser's state if it still serves."""
    parameters, last = estimator._map().parameters, estimator._resumption
    theta = estimator._derived.flatten(parameters, estimator.coefs_[0].dtype)
    moments = last["moments"] if solver == last["solver"] else None
    moments = None if moments is None else np.array(moments)
    return State(theta, last["seed"], moments, last["n_steps"], last["n_epochs"])

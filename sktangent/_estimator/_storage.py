"""Keep a fitted model safe: in a failed fit, and between releases."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

FORMAT_VERSION = 3
# What a fit learns of X. The second is absent if X had no names.
COLUMNS = ("n_features_in_", "feature_names_in_")


def _to_format_2(name: str, state: dict[str, Any]) -> None:
    # By its keys, since a subclass has another name.
    if "_is_flat" in state:
        state |= {"outliers_": np.empty(0, int), "decay_balance_": None}
    if "_multilabel_dtype" in state:
        state |= {"temperature_": 1.0, "step_scale_": 0.0}
    if "tying" in state:
        state |= {"input_layers": None, "missing": "error", "corruption": 0.0}
        if "_description" in state:
            state["_filler"] = None
    if "n_tangents" in state:
        state["invariance"] = None
        if "classifier_" in state:
            state["uses_manifold_"] = True
    if "_description" in state:
        state["_output_names"] = None
        state["_resumption"] = state["_resumption"] | {"stream": None}


def _described(member: dict[str, Any], d: int) -> dict[str, Any]:
    """Return a member of format 2 with its layers, or its named hyperparameters."""
    member = member | {"ranges": member["frame"]}
    if "kernel" not in member:
        layers = [
            (
                size,
                min(2, size // 4) * member["is_warped"],
                round(member["sines"] * size),
            )
            for size in member["sizes"]
        ]
        return member | {"kind": "network", "layers": layers}
    names = "bends", "stretches", "output_bend", "amplitude", "noises"
    parts = [np.split(point, np.cumsum([d, d, 1, 1])) for point in member["points"]]
    found = [dict(zip(names, some, strict=True)) for some in parts]
    return member | {"kind": "process", "hyperparameters": found}


def _to_format_3(name: str, state: dict[str, Any]) -> None:
    # A regressor or a surrogate, fitted or not.
    if "n_members" in state or ("loss" in state and "tying" not in state):
        state.setdefault("outliers", "drop")
    if "n_members" in state:
        state.setdefault("categorical_features", "from_dtype")
        state.setdefault("output_bounds", None)
    if "outliers" in state:
        state.setdefault("convex_cst", None)
    if "outliers" in state or "tangent_metric" in state:
        state.setdefault("monotonic_cst", None)
    if "_committee" in state:
        runs, names = dict(state["_runs"]), state.get("feature_names_in_")
        n_outputs = len(state["noise_"])
        runs["counts"] = np.repeat(~runs.pop("has_failed")[:, None], n_outputs, axis=1)
        runs["labels"] = None if names is None else [str(name) for name in names]
        committee, d = state["_committee"], state["n_features_in_"]
        members = [_described(member, d) for member in committee["members"]]
        widening = np.tile(committee["widening"], (2, 1))
        committee = committee | {"members": members, "floors": np.zeros(d)}
        committee |= {
            "calibration": [widening, 0 * widening, np.zeros(d, bool)],
            "profile": None,
            "corrections": [],
            "bounds": None,
        }
        committee["breaks"] = [np.empty((2, 0, d)), np.empty(0, int)]
        committee["breaks"] += [np.empty((0, 1 + d)), np.empty(0), np.empty((0, d))]
        held = {"n_rows": len(runs["X"]), "rows": np.empty(0, int), "X": runs["X"][:0]}
        held["held"] = np.empty((2, 0, n_outputs))
        state |= {"_runs": runs, "_committee": committee, "_held_out": held}
        state["_race"] = state["_race"] | {"recipes": None, "levels": []}
        state["_categories"], runs["types"] = [d, [], []], None
    if filler := state.get("_filler"):
        keys = {"local_say": "local_weight", "network_say": "network_weight"}
        state["_filler"] = {keys.get(key, key): filler[key] for key in filler}
    if "_description" in state:
        state["_resumption"] = state["_resumption"] | {"has_free_intercept": False}
        state["_description"] = state["_description"] | {"shape": None}


# MIGRATIONS[v](class name, state) changes a state of format v, in place, into v + 1.
MIGRATIONS: dict[int, Callable[[str, dict[str, Any]], None]] = {
    1: _to_format_2,
    2: _to_format_3,
}


class Stored:
    """Stamps an estimator's pickled state with the format, and migrates older ones."""

    def __getstate__(self) -> dict[str, Any]:
        state = self._plain(dict(BaseEstimator.__getstate__(self)))
        return state | {"_format_version": FORMAT_VERSION}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        version = state.pop("_format_version")
        if version > FORMAT_VERSION:
            raise ValueError(
                f"This {type(self).__name__} was stored in format version {version}, "
                f"and this release of sktangent reads up to version {FORMAT_VERSION}. "
                "Upgrade sktangent."
            )
        for step in range(version, FORMAT_VERSION):
            MIGRATIONS[step](type(self).__name__, state)
        BaseEstimator.__setstate__(self, self._typed(state))

    def _plain(self, state: dict[str, Any]) -> dict[str, Any]:
        """Return the state with this package's private objects as plain data."""
        return state

    def _typed(self, state: dict[str, Any]) -> dict[str, Any]:
        """Undo `_plain`."""
        return state


def publish(estimator: Any, attributes: dict[str, Any]) -> None:
    """Make a fit visible, in one assignment."""
    kept = {k: v for k, v in vars(estimator).items() if k not in COLUMNS}
    estimator.__dict__ = kept | attributes

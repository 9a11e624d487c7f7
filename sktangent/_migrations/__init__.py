"""The format of stored objects, and all that reads the older ones."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

import numpy as np

from . import _committee

FORMAT_VERSION = 4
# Tangents were first stamped in format 4, and had not changed until then.
_UNSTAMPED = 3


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


def _with_parts(type_: dict[str, Any]) -> dict[str, Any]:
    """Return a column's type with the parts that format 3 kept only in its name."""
    pattern = r"dictionary<values=(.*), indices=(\w+), ordered=\d>"
    arrow = re.match(pattern, type_["name"])
    listed = {"name": None, "cells": type_.get("levels")}
    return type_ | {
        "is_nullable": True,
        "dictionary": arrow and list(arrow.groups()),
        "categories": listed if type_["name"] == "category" else None,
    }


def _to_format_4(name: str, state: dict[str, Any]) -> None:
    if "directions" in state and "_X" in state:
        for key, absent in {
            "_invariances": None,
            "_is_pushed": False,
            "_lost": 0.0,
        }.items():
            state.setdefault(key, absent)
    if "_description" in state:
        state["cv_results_"] = state["_extent"] = None
        state["_description"] = state["_description"] | {"encoding": None, "levels": []}
        state["_resumption"] = state["_resumption"] | {"shrinkage": 0.0}
        if "tying" in state:
            state["_streaming_pca"] = None
        else:
            state["_categories"] = [state["n_features_in_"], [], []]
    if "monotonic_cst" in state:
        state.setdefault("categorical_features", "from_dtype")
    if "loss" in state and "tying" not in state:
        state.setdefault("quantile", 0.5)
        if "_description" in state:
            state["quantile_shifts_"] = None
    if "n_members" in state:
        state.setdefault("noise", "auto")
        state.setdefault("periodic_features", None)
        state.setdefault("symmetry", None)
    if "steps" in state:
        state.setdefault("_notes", {})
        state["_form"] = None
    if "_committee" in state:
        runs = dict(state["_runs"])
        form = {key: runs.pop(key) for key in ("library", "labels", "types")}
        is_numbered = all(isinstance(label, int) for label in form["labels"] or ())
        if not (is_numbered or "feature_names_in_" in state):
            form["library"] = None
        form["types"] = form["types"] and [*map(_with_parts, form["types"])]
        state["_committee"] = _committee.committee(state["_committee"])
        state |= {"_runs": runs, "_form": form, "cv_results_": None}
        # Its members have no recipes, so a warm start begins anew.
        state["_race"] = state["_race"] | {"form": None, "recipes": []}


# MIGRATIONS[v](class name, state) changes a state of format v, in place, into v + 1.
MIGRATIONS: dict[int, Callable[[str, dict[str, Any]], None]] = {
    1: _to_format_2,
    2: _to_format_3,
    3: _to_format_4,
}


def stamped(state: dict[str, Any]) -> dict[str, Any]:
    """Return a state with the format's version."""
    return state | {"_format_version": FORMAT_VERSION}


def migrated(name: str, state: dict[str, Any]) -> dict[str, Any]:
    """Return the stored state of a class in the current format, without its stamp."""
    state = dict(state)
    version = state.pop("_format_version", _UNSTAMPED)
    if version > FORMAT_VERSION:
        raise ValueError(
            f"This {name} was stored in format version {version}, and this release of "
            f"sktangent reads up to version {FORMAT_VERSION}. Upgrade sktangent."
        )
    for step in range(version, FORMAT_VERSION):
        MIGRATIONS[step](name, state)
    return state

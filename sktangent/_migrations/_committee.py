"""Translate a surrogate's committee from format 3 to 4, with the same answers."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from ..engine._kernels import PROFILES, half_squares

Plain: TypeAlias = dict[str, Any]
# The rows, directions, targets, weights, and which directions have targets.
Observed: TypeAlias = list[Any]

# Where the warps of format 3 stopped bending.
_LIMITS = [30.0, 0.05, 1.5, 0.0]
_KERNELS = {"smooth": "rbf", "rough": "matern52"}
_RENAMED = {"bends": "curvatures", "output_bend": "output_curvature"}
# The unit in which a discrepancy takes its source as one more input.
_SOURCE_UNIT = 1e-6


def _of_values(x: Any, values: Any, weights: Any) -> Observed:
    targets, none = values[:, None], np.empty((1, 0, x.shape[1]))
    return [
        x,
        none,
        targets,
        np.broadcast_to(weights, targets.shape),
        np.empty(0, bool),
    ]


def _plain_kernel(profile: str, shares: Any, level: float, **logs: Any) -> Plain:
    """Return a kernel with no warps."""
    none = np.empty(0)
    at = {name: np.array(value, float) for name, value in logs.items()}
    return {
        "profile": profile,
        "ranges": [*[none] * 4, _LIMITS],
        "at": at | {"curvatures": none, "output_curvature": none},
        "trend_shares": shares,
        "level": level,
    }


def _gaussian(kernel: Plain, seen: Observed, expansion: Any, gains: Any) -> Plain:
    found = {"kernel": kernel, "observations": seen, "expansion": expansion}
    return found | {"gains": gains, "kind": "process"}


def _network(member: Plain, seen: Observed) -> Plain:
    return member | {
        "ranges": [*member["ranges"], _LIMITS],
        "observations": seen,
        "group": None,
    }


def _process(member: Plain, seen: Observed) -> Plain:
    (x, v, targets, weights, is_target), parts = seen, []
    low, high, least, most = member["ranges"]
    each = member["hyperparameters"]
    for j, (at, table) in enumerate(zip(each, member["expansions"], strict=True)):
        own = slice(j, j + 1) if each[1:] else slice(None)
        at = {_RENAMED.get(name, name): value for name, value in at.items()}
        kernel = {
            "profile": _KERNELS[member["kernel"]],
            "ranges": [low, high, least[own], most[own], _LIMITS],
            "at": at | {"trend": np.empty(0)},
            "trend_shares": np.empty((0, len(low))),
            "level": 1.0,
        }
        # Format 2 had no axis for the outputs.
        table, size = np.atleast_3d(table), np.exp(at["amplitude"][0])
        a, c = table[:, 0], table[:, 1:]
        expansion = [size * a, size * c, a.sum(axis=0), np.zeros(c.shape[1:])]
        some = [x, v, targets[..., own], weights[..., own], is_target]
        parts.append(_gaussian(kernel, some, expansion, None))
    return {"kind": "stacked", "parts": parts} if parts[1:] else parts[0]


def _wide(member: Plain, seen: Observed) -> Plain:
    """Its variances were in units of the mean one at a row that is left out."""
    (x, _, targets, *_), profile = seen, _KERNELS[member["kernel"]]
    noise, d = member["nugget"] + 1e-9, x.shape[1]
    prior = PROFILES[profile](half_squares(x, x))[0] + 1 + x @ x.T / 4
    gain = np.mean(1 / np.linalg.inv(prior + noise * np.eye(len(x))).diagonal())
    logs = {"amplitude": [0], "trend": np.log([0.25]), "noises": np.log([noise])}
    kernel = _plain_kernel(profile, np.ones((1, d)), 1.0, stretches=[0] * d, **logs)
    expansion = [member[name] for name in ("a", "c", "offset", "plane")]
    gains = np.full(targets.shape[2], gain)
    return _gaussian(kernel, _of_values(x, targets[:, 0], 1.0), expansion, gains)


def _discrepancy(one: Plain) -> Plain:
    x, h, residuals, metric = (one[key] for key in ("x", "h", "residuals", "metric"))
    (of_h, of_plane, smooth, noise), level = one["amplitudes"], np.mean(residuals**2)
    # Rounding counted as one more noise.
    jitter = 1e-12 * (of_h * h**2 + of_plane * x**2 @ metric**2 + smooth + level).sum()
    weights = noise / (noise / one["weights"] + jitter)
    kernel = _plain_kernel(
        "rbf",
        np.array([[*metric**2, 0], [*0 * metric, _SOURCE_UNIT**-2]]),
        float(level),
        stretches=[*np.log(metric.clip(1e-50) / one["length"]), 0],
        amplitude=np.log([smooth]),
        trend=np.log([of_plane, of_h]),
        noises=np.log([noise]),
    )
    rows = np.c_[x, _SOURCE_UNIT * h]
    seen = _of_values(rows, residuals[:, None], weights[:, None, None])
    return _gaussian(kernel, seen, None, None)


def _corrected(member: Plain, seen: Observed) -> Plain:
    base, found = member["sibling"], member["discrepancies"]
    if base["kind"] == "network":
        variances = 1 / base["noise"]
    else:
        variances = np.exp([at["noises"] for at in base["hyperparameters"]]).T
    for j, one in found:
        variances[0, j] = one["amplitudes"][3]
    return {
        "kind": "siblings",
        "base": _member(base, seen),
        "discrepancies": [[j, j, _discrepancy(one)] for j, one in found],
        "variances": variances,
    }


def _reduced(member: Plain, seen: Observed) -> Plain:
    return {key: member[key] for key in ("spreads", "floor")} | {
        "nugget": member["misfit"],
        "kind": "mapped",
        "metric": member["metric"] and [*member["metric"], _LIMITS],
        "inner": _member(*member["inner"]),
        "modes": [*member["modes"], _LIMITS],
        "gains": member["gains"][:, None],
        "variances": member["value_noise"][None],
    }


def _stacked(member: Plain, seen: Observed) -> Plain:
    parts = [committee(one) | {"kind": "committee"} for one in member["parts"]]
    return {"kind": "stacked", "parts": parts}


_KINDS: dict[str, Callable[[Plain, Observed], Plain]] = {
    "network": _network,
    "process": _process,
    "wide": _wide,
    "corrected": _corrected,
    "reduced": _reduced,
    "stacked": _stacked,
}


def _member(member: Plain, seen: Observed) -> Plain:
    return _KINDS[member["kind"]](member, seen)


def committee(plain: Plain) -> Plain:
    """Return a committee whose members each hold their observations."""
    x, v, targets, *_ = seen = plain["observations"]
    d, m = x.shape[1], targets.shape[2]
    return plain | {
        "members": [_member(one, seen) for one in plain["members"]],
        "weights": np.repeat(np.c_[plain["weights"]], m, axis=1),
        "features": [np.empty((0, *tail)) for tail in [(d,), (), (m,), (d, m), (m,)]],
        "embedding": None,
        "directions": np.arange(v.shape[1]),
    }

"""Invariances of signals: small changes of time and of level, and a blur."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ._grid import GridInvariance, GridSmoother, displaced
from ._utils._checks import check_number
from .engine._layer import Array

# At a reach of one, time moves by this share of the length, and levels by this share
# of a signal's standard deviation.
_TIME, _LEVEL = 0.05, 0.1
# A time warp is a sum of sines, which leave the ends in place.
_N_WARP_SINES = 3


def signal_shape(length: Any, channels: Any, n_features: int) -> tuple[int, int]:
    """Return (length, channels), checked against the length of a row."""
    length = check_number(length, "length", 2, integer=True)
    channels = check_number(channels, "channels", 1, integer=True)
    if length * channels != n_features:
        raise ValueError(
            f"length={length} with channels={channels} makes {length * channels} "
            f"values, and each row of X has {n_features} features. Give the length of "
            "one signal, and signals as flat rows."
        )
    return length, channels


class SignalInvariance(GridInvariance):
    """The invariance field of small deformations of a signal.

    Pass it as ``invariance=``. On noisy signals, put a :class:`SignalSmoother` first.

    Parameters
    ----------
    length : int
        The number of samples in time.
    deformations : sequence of str, default=None
        Some of "shift", "warp", "gain" and "baseline". None is all four. The warp
        holds both ends in place and has three directions; the others have one each.
    channels : int, default=1
        The number of channels, which are deformed together. A row is an array
        (length, channels), flattened in C order.
    reach : float, default=1.0
        The length of the directions. At 1, the shift is 5% of `length`, and the warp
        at most as much. The gain is 10%, and the baseline moves by 10% of each
        channel's standard deviation in that row.
    method : {"auto", "tangents", "steps", "both"}, default="auto"
        "tangents" penalises the derivative along the directions. "steps" deforms each
        signal at each visit, by random amounts of about `reach`: more for the shift,
        and mostly less for the others. "auto" takes steps in a classifier that trains
        by Adam with ``mu="auto"``, and otherwise tangents.

    Examples
    --------
    >>> import numpy as np
    >>> from sktangent import SignalInvariance
    >>> SignalInvariance(4, ["shift", "gain"])(np.array([[0.0, 1.0, 2.0, 3.0]]))
    array([[[-0.2, -0.2, -0.2, -0.2],
            [ 0. ,  0.1,  0.2,  0.3]]])
    """

    _DEFORMATIONS = ("shift", "warp", "gain", "baseline")

    def __init__(
        self,
        length: int,
        deformations: Sequence[str] | None = None,
        *,
        channels: int = 1,
        reach: float = 1.0,
        method: str = "auto",
    ) -> None:
        self.length = length
        self.deformations = deformations
        self.channels = channels
        self.reach = reach
        self.method = method

    def _grid(self, n_features: int) -> tuple[int, ...]:
        return signal_shape(self.length, self.channels, n_features)

    def _names(self) -> list[str]:
        warps = [f"warp_{mode + 1}" for mode in range(_N_WARP_SINES)]
        lists = (warps if name == "warp" else [name] for name in super()._names())
        return [name for names in lists for name in names]

    def _sizes(self, n: int, names: list[str], rng: np.random.Generator) -> Array:
        # A window can begin anywhere, so shifts go far. Tempo and level often tell the
        # class, so most rows keep them nearly as they are.
        sizes = {name: 1.5 * rng.random(n) ** 3 for name in self._DEFORMATIONS[1:]}
        sizes["shift"] = 3 * rng.random(n)
        return np.stack([sizes[name.partition("_")[0]] for name in names], axis=1)

    def _tangents(self, samples: Array, names: list[str]) -> list[Array]:
        slope, flows = np.gradient(samples, axis=1), _flows(samples, names)
        return [
            _LEVELS[name](samples) if name in _LEVELS else -slope * flow[:, None]
            for name, flow in zip(names, flows, strict=True)
        ]

    def _deformed(self, samples: Array, names: list[str], amounts: Array) -> Array:
        moved = displaced(samples, amounts @ _flows(samples, names), 1)
        for name, amount in zip(names, amounts.T, strict=True):
            if name in _LEVELS:
                moved += amount[:, None, None] * _LEVELS[name](moved)
        return moved


def _baseline(signals: Array) -> Array:
    return np.broadcast_to(_LEVEL * signals.std(axis=1, keepdims=True), signals.shape)


_LEVELS = {"gain": lambda signals: _LEVEL * signals, "baseline": _baseline}


def _flows(signals: Array, names: list[str]) -> Array:
    """Return how far each deformation moves each sample, (k, length)."""
    length = signals.shape[1]
    flows = np.zeros((len(names), length), signals.dtype)
    for flow, name in zip(flows, names, strict=True):
        if name == "shift":
            flow += 1
        elif name not in _LEVELS:
            mode = int(name.removeprefix("warp_"))
            flow += np.sin(np.arange(length) * (mode * np.pi / (length - 1))) / mode
    return _TIME * length * flows


class SignalSmoother(GridSmoother):
    """Blur signals that are given as flat rows.

    Parameters
    ----------
    length : int
        The number of samples in time.
    sigma : float or "auto", default="auto"
        The standard deviation of the Gaussian, in samples. "auto" grows with the
        length: 0.5 at 25 samples, and 1 at 100.
    channels : int, default=1
        The number of channels, which are not mixed. A row is an array
        (length, channels), flattened in C order.

    Attributes
    ----------
    sigma_ : float
        The standard deviation used.
    n_features_in_ : int
        The number of features.
    feature_names_in_ : ndarray of str
        Their names, if X had them.
    """

    def __init__(
        self, length: int, sigma: float | str = "auto", *, channels: int = 1
    ) -> None:
        self.length = length
        self.sigma = sigma
        self.channels = channels

    def _grid(self, n_features: int) -> tuple[int, ...]:
        return signal_shape(self.length, self.channels, n_features)

    def _default_sigma(self, grid: tuple[int, ...]) -> float:
        return math.sqrt(grid[0] / 100)

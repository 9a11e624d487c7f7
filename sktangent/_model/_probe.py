"""Try the user's own layers on a few rows, against differences of their values.

Unlike `testing.check_layer` it works where the data lead, as a layer may have a domain,
and it refuses only a plain error in an operation that is about to be used.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from .._utils._warning import warn
from ..engine import Layer, Loss, Network
from ..engine._layer import OPERATIONS, Array, Parameters
from ..engine._mirror import Mirror

_TOLERANCE = 0.01
_STEPS = (1e-5, 1e-3, 1e-7, 1e-2)


def has_own_layers(network: Network) -> bool:
    """Tell whether a layer, an activation or a tying is the user's."""
    return any(map(_own_names, network.layers))


def _own_names(part: Any) -> list[str]:
    """Name the user's classes in a layer, which may be a built-in one around others."""
    if not type(part).__module__.startswith("sktangent."):
        return [type(part).__name__]
    return [name for inner in getattr(part, "_parts", ()) for name in _own_names(inner)]


def check_for_training(network: Network, theta: Array, x: Array, pairs: bool) -> None:
    """Raise if training, with or without `pairs`, would follow a wrong gradient."""
    parameters = network.unpack(theta.astype(float))
    for position, layer, is_wrong in _probes(network, parameters, x):
        # Nothing needs the gradient with respect to the rows.
        passes_back = any(map(len, parameters[:position]))
        # A tied decoder is made of the layer's derivatives, and probed through it.
        is_mirrored = any(
            isinstance(other, Mirror) and other.layer is layer
            for other in network.layers
        )
        for name, is_needed in {
            "derivative": pairs or is_mirrored,
            "adjoint": passes_back or is_mirrored,
            "parameter_adjoint": True,
            "second_adjoint": pairs and passes_back,
            "mixed_adjoint": pairs or is_mirrored,
        }.items():
            if is_needed and is_wrong(name):
                raise ValueError(_message(layer, name, "training's gradient"))
            if not is_needed and name in OPERATIONS[:3] and is_wrong(name):
                warn(_message(layer, name, "the model's derivatives"))


def check_for_hessian(
    network: Network, parameters: Sequence[Parameters], x: Array
) -> None:
    """Raise if the second derivatives would be wrong, which a fit need not notice."""
    for _, layer, is_wrong in _probes(network, parameters, x):
        if is_wrong("second_adjoint"):
            raise ValueError(_message(layer, "second_adjoint", "the Hessian"))


def check_own_loss(loss: Loss, y: Array) -> None:
    """Raise if a loss's gradient, or its link's derivatives, would mislead training."""
    rng, owner = np.random.default_rng(0), type(loss).__name__
    z, u = rng.uniform(0.1, 0.9, (2, *y.shape)) * [[[1]], [[0.1]]]
    with np.errstate(all="ignore"):
        for name in ("value", "gradient"):
            if (shape := np.shape(getattr(loss, name)(z.copy(), y.copy()))) != z.shape:
                raise ValueError(
                    f"{owner}.{name} gives shape {shape} for outputs of shape "
                    f"{z.shape}. Return one term for each row and output, unsummed."
                )
        slope = float(np.vdot(loss.gradient(z.copy(), y.copy()), u))
        if _differs(lambda t: loss.value(z + t * u, y.copy()).sum(), slope):
            raise ValueError(
                f"{owner}.gradient disagrees with differences of its value. Correct "
                "the class; sktangent.testing.check_loss tests a loss."
            )
    for name in ("derivative", "second_adjoint"):
        if _own_names(loss.link) and _LayerCheck(loss.link, [], z, rng).is_wrong(name):
            raise ValueError(_message(loss.link, name, "the model's derivatives"))


def _message(layer: Layer, name: str, harm: str) -> str:
    owner = type(layer).__name__
    if getattr(type(layer), name) is getattr(Layer, name):
        cause = f"{owner} has no {name}, and the default of zero does not suit it"
    else:
        cause = f"{owner}.{name} disagrees with differences on a few rows"
    if inner := [own for own in dict.fromkeys(_own_names(layer)) if own != owner]:
        cause += f" (it is built on {' and '.join(inner)})"
    return (
        f"{cause}, so {harm} would be wrong. Correct the class; the checks in "
        "sktangent.testing test a layer, an activation or a tying."
    )


def _probes(
    network: Network, parameters: Sequence[Parameters], x: Array
) -> Iterator[tuple[int, Layer, Callable[[str], bool]]]:
    rng, x = np.random.default_rng(0), x.astype(float)
    layers = zip(network.layers, parameters, strict=False)
    for position, (layer, theta) in enumerate(layers):
        if _own_names(layer):
            yield position, layer, _LayerCheck(layer, theta, x, rng).is_wrong
        with np.errstate(all="ignore"):
            x = np.asarray(layer.value(theta, x.copy()), float)


class _LayerCheck:
    """One layer near one point: off it, since data and first weights sit on kinks."""

    def __init__(
        self, layer: Layer, theta: Parameters, x: Array, rng: np.random.Generator
    ) -> None:
        self.layer, self.rng = layer, rng
        self.x, *self.theta = (
            a + 0.05 * self._like(a) * np.where(a == 0, 1, a) for a in (x, *theta)
        )

    def _like(self, array: Array) -> Array:
        return self.rng.standard_normal(np.shape(array))

    def _call(self, name: str, theta: Parameters, *states: Array) -> Any:
        copies = [array.copy() for array in theta]
        return getattr(self.layer, name)(copies, *(state.copy() for state in states))

    def is_wrong(self, name: str) -> bool:
        """Tell whether an operation plainly differs from the slope that it claims."""
        with np.errstate(all="ignore"):
            try:
                return any(_differs(*claim) for claim in self._claims(name))
            except NotImplementedError:  # It speaks for itself if it is ever used.
                return False

    def _claims(self, name: str) -> Iterator[tuple[Callable[[float], float], float]]:
        """Yield functions of a step, each with the slope that the operation gives."""
        theta, x = self.theta, self.x
        u, v = self._like(x), self._like(x)
        e = self._like(self._call("value", theta, x))
        is_second = name in ("second_adjoint", "mixed_adjoint")
        below, extra = ("derivative", [v]) if is_second else ("value", [])

        def path(theta: Parameters, x: Array) -> float:
            return float(np.vdot(self._call(below, theta, x, *extra), e))

        if path(theta, x) != path(theta, x):  # Random, or outside its domain.
            return
        if name == "derivative":
            slope = np.vdot(self._call(name, theta, x, u), e)
            yield lambda t: path(theta, x + t * u), slope
        elif name in ("adjoint", "second_adjoint"):
            slope = np.vdot(self._call(name, theta, x, *extra, e), u)
            yield lambda t: path(theta, x + t * u), slope
        elif theta:
            for i, gradient in enumerate(self._call(name, theta, x, *extra, e)):
                change = self._like(theta[i])

                def moved(t: float, i: int = i, change: Array = change) -> float:
                    return path([*theta[:i], theta[i] + t * change, *theta[i + 1 :]], x)

                yield moved, np.sum(gradient * change)


def _differs(path: Callable[[float], float], slope: float) -> bool:
    """Tell whether differences agree with each other, and none with the slope."""
    found = []
    for step in _STEPS:
        ahead, behind = path(step), path(-step)
        found.append((ahead - behind) / (2 * step))
        noise = 1e-13 * abs(ahead) / step
        if abs(found[-1] - slope) <= _TOLERANCE * abs(slope) + noise:
            return False
    ranked = np.sort(found)
    return bool((np.diff(ranked) <= _TOLERANCE * np.abs(ranked[1:])).any())

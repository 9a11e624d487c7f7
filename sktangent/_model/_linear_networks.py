"""Networks that compute a linear map exactly: a plane, or PCA."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from .._data._principal import Principal
from ..engine import Activation, Identity
from ..engine._layer import Array
from ._architecture import Architecture
from ._layer_checks import as_layer

# This far above zero a smooth rectifier is the identity, to the last digit.
_STRAIGHT = 40.0
# So small a signal passes an odd activation almost unbent.
_SMALL = 0.03


class LinearPath(NamedTuple):
    """How a layer passes numbers on: they enter its first units, around a `level`.

    `signs` is (1,), or (1, −1) if each number has a pair of opposite units.
    """

    signs: tuple[int, ...] = (1,)
    level: float = 0.0


def linear_paths(architecture: Architecture, reach: float) -> list[LinearPath] | None:
    """Return a path for each of the encoder's layers, or None if PCA is out of reach.

    No number will be larger than `reach`.
    """
    head, rank = architecture.head, min(architecture.n_features, *architecture.sizes)
    *hidden, code = map(as_layer, architecture.activations)
    ends = [code, as_layer(head.activation), architecture.loss.link]
    is_linear = all(type(end) is Identity for end in ends)
    if architecture.input_layers or head.tying is not None or not is_linear:
        return None
    paths = []
    for layer, width in zip(hidden, architecture.sizes, strict=False):
        if type(layer) is Identity:
            paths.append(LinearPath())
        elif isinstance(layer, Activation) and _is_rectifier(layer):
            paired, raised = LinearPath((1, -1)), LinearPath(level=_STRAIGHT + reach)
            paths.append(paired if width >= 2 * rank else raised)
        else:
            return None
    return [*paths, LinearPath()]


def _is_rectifier(layer: Activation) -> bool:
    """Tell whether σ(z) − σ(−z) = z, as for SiLU, softplus and the ramp."""
    z = np.array([0.5, 3.0, _STRAIGHT])
    return np.allclose(layer.function(z) - layer.function(-z), z, rtol=1e-12)


def at_pca(
    architecture: Architecture, paths: list[LinearPath], pca: Principal, drawn: Array
) -> Array:
    """Return θ that computes a PCA. Spare units keep the inputs `drawn`.

    Nothing reads a spare unit, so it waits, without effect, for training to use it.
    """
    theta, before = drawn.astype(float), pca.directions.T
    arrays = architecture.dense(architecture.layout.split(theta))
    for (matrix, _), path in zip(arrays, paths, strict=False):
        after = np.kron(path.signs, np.eye(len(before)))
        block = before.T @ after
        matrix[:, : None if path is paths[-1] else block.shape[1]] = 0
        matrix[: len(block), : block.shape[1]] = block
        before = after
    # Each bias brings the mean row to its layer's level, and at last to itself.
    levels = iter([path.level for path in [*paths, *paths[-2::-1]]] + [pca.mean])
    network, x = architecture.trained, pca.mean[None]
    for layer, parameters in zip(network.layers, network.unpack(theta), strict=True):
        if parameters:
            parameters[-1][:] += next(levels) - layer.value(parameters, x)[0]
        x = layer.value(parameters, x)
    return theta.astype(drawn.dtype)


def _signal(layer: Any) -> float:
    return 1.0 if _is_rectifier(layer) else _SMALL


def _gain(layer: Any) -> float:
    """Return the difference of a pair of units, for a unit of what they carry."""
    return float(np.subtract(*layer.function(np.array([1.0, -1]) * _signal(layer))))


def holds_plane(architecture: Architecture) -> bool:
    """Tell whether a network can compute any linear map of its inputs."""
    rank = min(architecture.n_inputs, architecture.head.n_outputs)
    layers = map(as_layer, architecture.activations)
    return (
        not (architecture.input_layers or architecture.shape)
        and all(size >= 2 * rank for size in architecture.sizes)
        and all(isinstance(f, Activation) and _gain(f) > 1e-3 for f in layers)
    )


def at_plane(
    architecture: Architecture, plane: Array, level: Array, drawn: Array
) -> Array:
    """Return θ that computes x·plane + level, before any output activation.

    Pairs of opposite units carry it. The others keep what was `drawn`, and nothing
    reads them.
    """
    theta, modes = drawn.astype(float), np.linalg.svd(plane, full_matrices=False)[2]
    *hidden, (last, bias) = architecture.dense(architecture.layout.split(theta))
    read = plane @ modes.T
    for (matrix, shift), name in zip(hidden, architecture.activations, strict=True):
        layer, width = as_layer(name), 2 * len(modes)
        matrix[:, :width], shift[:width] = 0, 0
        matrix[: len(read), :width] = np.hstack([read, -read]) * _signal(layer)
        read = np.kron([[1], [-1]], np.eye(len(modes))) / _gain(layer)
    last[:], bias[:] = 0, level
    last[: len(read)] = read @ modes
    return theta.astype(drawn.dtype)

"""The signs of the weights that make a network monotone or convex everywhere.

Each hidden unit has a role. A rising unit follows the monotone features, and a falling
one goes against them, so their sums can bend both ways though the activation is convex
(Runje and Shankaranarayana, 2023). Convex features reach the output only through convex
units and positive weights (Amos and others, 2017). A free unit sees none of them.
"""

from __future__ import annotations

import enum
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from .._data._shape import ShapeConstraints
from ..engine import Affine, Identity, Layer, Logistic, Network, Ramp, Softplus, Tanh
from ..engine._activations import Exponential
from ..engine._cone import Cone
from ..engine._layer import Array
from ._layer_checks import as_layer

# The activations that rise and are convex, and the others that rise.
_CONVEX, _RISING = (Identity, Ramp, Softplus, Exponential), (Tanh, Logistic)
# The deviation of a hidden unit's input at the start.
_SPREAD = 3.0


class Role(enum.IntEnum):
    """What a unit may depend on, and how."""

    FREE = 0
    RISING = 1
    FALLING = -1
    CONVEX = 2
    CONCAVE = -2


def hidden_activation(activation: Any) -> Any:
    """Return the one to use. The default SiLU dips, so softplus stands in for it."""
    return "softplus" if activation == "silu" else activation


def check_can_keep(
    shape: ShapeConstraints,
    hidden: Sequence[Any],
    last: dict[str, Any],
    input_layers: Sequence[Layer],
) -> None:
    """Raise, naming the layer, if one would void the guarantee.

    `last` has the maps after the last matrix, by the parameters that bring them.
    """
    if input_layers:
        raise ValueError(
            f"input_layers has {type(input_layers[0]).__name__}, through which "
            "monotonic_cst and convex_cst cannot be guaranteed. Leave it out."
        )
    rising: Any = _CONVEX if shape.convex.any() else _CONVEX + _RISING
    ending = (Identity,) if (shape.convex < 0).any() else rising
    checks = [("activation", as_layer(a), rising) for a in hidden]
    checks += [(name, as_layer(a), ending) for name, a in last.items()]
    for name, layer, allowed in checks:
        if type(layer) not in allowed:
            kept = "convex_cst" if type(layer) in _CONVEX + _RISING else "monotonic_cst"
            kept = kept if shape.monotonic.any() else "convex_cst"
            remedy = "'softplus' or 'relu'" if name == "activation" else "its default"
            kind = type(layer).__name__.lower().replace("ramp", "relu")
            raise ValueError(
                f"{name} gives {kind}, with which {kept} "
                f"cannot be guaranteed. Use {remedy}."
            )


def _kinds(shape: ShapeConstraints) -> tuple[Array, Array]:
    """Return the distinct constraints, (kinds, 2, d), and each output's kind."""
    kinds, places = np.unique(np.stack(shape, axis=1), return_inverse=True, axis=0)
    return kinds, places.ravel()


def n_kinds(shape: ShapeConstraints) -> int:
    """Return the number of sets of outputs that need units of their own."""
    return len(_kinds(shape)[0])


def _roles(monotonic: Array, convex: Array, count: int) -> Array:
    """Deal the roles that some constraints need out to so many units."""
    curved = [role for role in (Role.CONVEX, Role.CONCAVE) if role // 2 in convex]
    plain = [Role.RISING, Role.FALLING] * bool(monotonic[convex == 0].any())
    free = [Role.FREE] * (not (monotonic | convex).all())
    if count < max(len(curved), 1):
        raise ValueError(
            "hidden_layer_sizes has too few units for these constraints. Give each "
            "layer two for each output that has constraints of its own."
        )
    return np.resize(curved + plain + free + (curved * 2 or plain), count)


def _between(before: Array, after: Array) -> Array:
    """Return the sign of the weight between two roles: NaN if any, and zero if none."""
    a, b = before[:, None], after[None]
    signs = np.where(np.abs(a) == 2, a == b, np.sign(a * b))
    return np.where(a == Role.FREE, np.nan, signs)


def _from_inputs(monotonic: Array, convex: Array, roles: Array) -> Array:
    signs = _between(monotonic, roles)
    curved = np.where(monotonic, monotonic * convex, np.nan)[:, None]
    is_own = 2 * convex[:, None] == roles
    return np.where(convex[:, None], np.where(is_own, curved, 0), signs)


def cone_of(shape: ShapeConstraints, sizes: Sequence[int]) -> Cone:
    """Return the cone of a dense network's θ."""
    (kinds, places), (m, d) = _kinds(shape), shape.monotonic.shape
    matrices = [np.zeros(ends) for ends in pairwise([d, *sizes, m])]
    for i, (monotonic, convex) in enumerate(kinds):
        units = [np.arange(size)[i :: len(kinds)] for size in sizes]
        roles = [_roles(monotonic, convex, len(some)) for some in units]
        ends = [monotonic, *roles][-1]
        blocks = [_from_inputs(monotonic, convex, some) for some in roles[:1]]
        blocks += [_between(*pair) for pair in pairwise(roles)]
        blocks += [np.where(ends, np.sign(ends), np.nan)[:, None]]
        sides = pairwise([np.arange(d), *units, np.flatnonzero(places == i)])
        for matrix, side, block in zip(matrices, sides, blocks, strict=True):
            matrix[np.ix_(*side)] = block
    signs = np.hstack([np.append(a, np.full(a.shape[1], np.nan)) for a in matrices])
    return Cone(np.where(signs >= 0, 0, -np.inf), np.where(signs <= 0, 0, np.inf))


def start_inside(network: Network, theta: Array, rng: np.random.Generator) -> Array:
    """Return θ with the cone's signs, and each unit scaled to be active on the data.

    Weights of one sign add up where others would cancel, which would saturate a unit.
    """
    assert network._cone is not None
    low, high = network._cone
    theta = np.where(
        low == 0, np.abs(theta), np.where(high == 0, -np.abs(theta), theta)
    )
    theta, x = (
        network._cone.projected(theta),
        rng.standard_normal((256, *network.shapes[0])),
    )
    last = max(i for i, layer in enumerate(network.layers) if type(layer) is Affine)
    for i, (layer, arrays) in enumerate(
        zip(network.layers, network.unpack(theta), strict=True)
    ):
        if arrays:
            # A few large weights make the units differ.
            arrays[0][:] *= np.abs(arrays[0]) ** (0 < i < last)
            z = x @ arrays[0]
            factors = (0.3 if i == last else _SPREAD) / z.std(axis=0).clip(1e-3)
            arrays[0][:] *= factors
            arrays[1][:] = (
                rng.normal(0, i < last, len(factors)) - z.mean(axis=0) * factors
            )
            # A rectified output starts where it is active.
            arrays[1][:] += (
                i == last < len(network.layers) - 1 and not network.layers[-1].is_smooth
            )
        x = layer.value(arrays, x)
    return theta

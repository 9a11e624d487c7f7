"""Checks for your own layer, activation, tying or loss.

Each raises an AssertionError that names the wrong operation. Adjoints are tested by
the inner-product identity, and derivatives by Taylor remainders.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .engine import Activation, Layer, Loss, Tying
from .engine._layer import Array, Parameters, Shape, theta_shapes

__all__ = ["check_activation", "check_layer", "check_loss", "check_tying"]

_N_ROWS = 3


def check_layer(layer: Layer, input_shape: Shape, *, random_state: int = 0) -> None:
    """Check a layer's six operations against each other, at random points.

    Parameters
    ----------
    layer : Layer
        The layer.
    input_shape : tuple of int
        The shape of one input state. Unequal sizes expose more mistakes.
    random_state : int, default=0
        Seeds the points.

    Raises
    ------
    AssertionError
        If an operation is wrong. The message names the first such.

    Examples
    --------
    >>> from sktangent.engine import Affine
    >>> from sktangent.testing import check_layer
    >>> check_layer(Affine(3), (5,))
    """
    if not isinstance(layer, Layer):
        raise ValueError(f"Expected an instance of a Layer, and got {layer!r}.")
    draw = np.random.default_rng(random_state).standard_normal
    input_shape = tuple(input_shape)
    ins, outs = (_N_ROWS, *input_shape), (_N_ROWS, *layer.output_shape(input_shape))
    shapes = list(theta_shapes(layer, input_shape))
    theta = [0.5 * draw(shape) for shape in shapes]
    x, u, v, e, w = draw(ins), draw(ins), draw(ins), draw(outs), draw(outs)
    owner = type(layer).__name__

    def call(name: str, shape: Any, theta: Parameters, *states: Array) -> Any:
        before = [*theta, *states]
        given = [array.copy() for array in before]
        result = getattr(layer, name)(given[: len(theta)], *given[len(theta) :])
        _check_unchanged(f"{owner}.{name}", given, before)
        found = list(map(np.shape, result)) if shape is shapes else np.shape(result)
        _check_shape(f"{owner}.{name}", found, shape)
        return result

    def value(theta: Parameters, x: Array) -> Array:
        return call("value", outs, theta, x)

    def tangent(theta: Parameters, x: Array) -> Array:
        return call("derivative", outs, theta, x, v)

    mixed = np.concatenate([x[:1], u[1:]])
    if not np.allclose(value(theta, x)[0], value(theta, mixed)[0]):
        raise AssertionError(f"{owner}.value must treat each row on its own.")
    slope = tangent(theta, x)
    _check_slope(f"{owner}.derivative", lambda t: value(theta, x + t * v), slope)
    _check_adjoint(f"{owner}.adjoint", v, slope, e, call("adjoint", ins, theta, x, e))
    _check_slope(
        f"{owner}.second_adjoint",
        lambda t: np.vdot(tangent(theta, x + t * u), w),
        np.vdot(call("second_adjoint", ins, theta, x, v, w), u),
    )
    for name, function, states in [
        ("parameter_adjoint", value, (e,)),
        ("mixed_adjoint", tangent, (v, w)),
    ]:
        for i, gradient in enumerate(call(name, shapes, theta, x, *states)):
            change = draw(shapes[i])

            def path(t: float) -> Array:
                moved = [*theta[:i], theta[i] + t * change, *theta[i + 1 :]]  # noqa: B023
                return np.vdot(function(moved, x), states[-1])  # noqa: B023

            slope = np.vdot(gradient, change)
            _check_slope(f"{owner}.{name} (parameter {i})", path, slope)


def check_activation(activation: Activation, *, random_state: int = 0) -> None:
    """Check an activation's two derivatives, and that all stay finite far out.

    Parameters
    ----------
    activation : Activation
        The activation.
    random_state : int, default=0
        Seeds the points.

    Raises
    ------
    AssertionError
        If a formula is wrong. The message names the first such.
    """
    if isinstance(activation, Activation):
        owner = type(activation).__name__
        z = 3 * np.random.default_rng(random_state).standard_normal((10, 20))
        formulas = ["function", "first_derivative", "second_derivative"]

        def formula(name: str, shift: float = 0.0) -> Array:
            found = getattr(activation, name)(z + shift)
            _check_shape(f"{owner}.{name}", np.shape(found), z.shape)
            return found

        for below, name in pairwise(formulas):
            _check_slope(f"{owner}.{name}", partial(formula, below), formula(name))
        far = np.array([[-1000.0, -50.0, 0.0, 50.0, 1000.0]])
        with np.errstate(all="ignore"):
            is_finite = np.isfinite(activation.function(far.copy()))
            for name in formulas:
                found = getattr(activation, name)(far.copy())
                if (wrong := np.isnan(found) | (np.isinf(found) & is_finite)).any():
                    raise AssertionError(
                        f"{owner}.{name} is not finite at {far[wrong]}."
                    )
    check_layer(activation, (5,), random_state=random_state)


def check_tying(
    tying: Tying, shape: tuple[int, int] = (5, 3), *, random_state: int = 0
) -> None:
    """Check that τ is linear, has the right shape, and has the adjoint that it claims.

    Parameters
    ----------
    tying : Tying
        The map τ.
    shape : tuple of int, default=(5, 3)
        The shape of an encoder's matrix.
    random_state : int, default=0
        Seeds the matrices.

    Raises
    ------
    AssertionError
        If `apply` or `adjoint` is wrong. The message names it.
    """
    draw = np.random.default_rng(random_state).standard_normal
    owner, flipped = type(tying).__name__, tuple(shape)[::-1]
    first, second, other = draw(shape), draw(shape), draw(flipped)
    image, back = tying.apply(first.copy()), tying.adjoint(other.copy())
    _check_shape(f"{owner}.apply", image.shape, flipped)
    _check_shape(f"{owner}.adjoint", back.shape, tuple(shape))
    combined = tying.apply(2 * first - 3 * second)
    if not np.allclose(combined, 2 * image - 3 * tying.apply(second)):
        raise AssertionError(f"{owner}.apply is not linear.")
    _check_adjoint(f"{owner}.adjoint", first, image, other, back)


def check_loss(
    loss: Loss, y: ArrayLike | None = None, *, random_state: int = 0
) -> None:
    """Check a loss's gradient against its value at random outputs, and its link.

    Parameters
    ----------
    loss : Loss
        The loss.
    y : array-like of shape (n,) or (n, m), default=None
        Targets in the loss's domain. None draws them from (0, 1).
    random_state : int, default=0
        Seeds the points.

    Raises
    ------
    AssertionError
        If a method is wrong. The message names the first such.
    """
    if not isinstance(loss, Loss):
        raise ValueError(f"Expected an instance of a Loss, and got {loss!r}.")
    rng, owner = np.random.default_rng(random_state), type(loss).__name__
    targets = rng.uniform(size=(20, 3)) if y is None else np.asarray(y, float)
    targets = targets.reshape(len(targets), -1)
    z, u = 2 * rng.standard_normal((2, *targets.shape))

    def call(name: str, z: Array) -> Array:
        given = z.copy(), targets.copy()
        found = getattr(loss, name)(*given)
        _check_unchanged(f"{owner}.{name}", given, (z, targets))
        _check_shape(f"{owner}.{name}", np.shape(found), z.shape)
        return found

    # Term by term, since each gets a weight of its own.
    slopes = call("gradient", z) * u
    _check_slope(f"{owner}.gradient", lambda t: call("value", z + t * u), slopes)
    check_layer(loss.link, (5,), random_state=random_state)


def _check_unchanged(name: str, given: Parameters, before: Parameters) -> None:
    if not all(map(np.array_equal, given, before)):
        raise AssertionError(f"{name} changes its arguments.")


def _check_shape(name: str, found: Any, expected: Any) -> None:
    if found != expected:
        raise AssertionError(f"{name} gives shape {found}; expected {expected}.")


def _check_adjoint(name: str, v: Array, image: Array, e: Array, back: Array) -> None:
    """Check ⟨A·v, e⟩ = ⟨v, A*·e⟩."""
    left, right = float(np.vdot(image, e)), float(np.vdot(v, back))
    if not abs(left - right) <= 1e-9 * np.linalg.norm(image) * np.linalg.norm(e):
        raise AssertionError(
            f"{name} is wrong: ⟨A·v, e⟩ = {left:.8g}, but ⟨v, A*·e⟩ = {right:.8g}."
        )


def _check_slope(name: str, path: Callable[[float], Any], slope: Any) -> None:
    """Check that the Taylor remainder (φ(t) − φ(−t))/2t − φ′(0) vanishes with t."""
    size = np.linalg.norm(slope) + 1e-3 * np.linalg.norm(path(0.0)) + 1e-9
    remainders = [
        float(np.linalg.norm((path(t) - path(-t)) / (2 * t) - slope) / size)
        for t in (1e-3, 1e-4, 1e-5, 1e-6)
    ]
    if not any(remainder < 1e-6 for remainder in remainders):
        listed = ", ".join(f"{remainder:.1e}" for remainder in remainders)
        raise AssertionError(
            f"{name} is wrong: its Taylor remainder should vanish as the step falls "
            f"from 1e-3 to 1e-6, but goes {listed}."
        )

"""The public checks catch each planted mistake, and name it."""

import numpy as np
import pytest
from support import RolledTranspose, Sine

from sktangent.engine import Layer, Tanh
from sktangent.testing import check_activation, check_layer, check_tying


class Gate(Layer):
    """x ↦ sin(x·W) + b, for which none of the six operations is zero."""

    def output_shape(self, input_shape):
        return (4,)

    def parameter_shapes(self, input_shape):
        return (input_shape[0], 4), (4,)

    def value(self, theta, x):
        return np.sin(x @ theta[0]) + theta[1]

    def derivative(self, theta, x, v):
        return np.cos(x @ theta[0]) * (v @ theta[0])

    def adjoint(self, theta, x, e):
        return (np.cos(x @ theta[0]) * e) @ theta[0].T

    def parameter_adjoint(self, theta, x, e):
        return x.T @ (np.cos(x @ theta[0]) * e), e.sum(axis=0)

    def second_adjoint(self, theta, x, v, w):
        return (-np.sin(x @ theta[0]) * (v @ theta[0]) * w) @ theta[0].T

    def mixed_adjoint(self, theta, x, v, w):
        z, u = x @ theta[0], v @ theta[0]
        return v.T @ (np.cos(z) * w) - x.T @ (np.sin(z) * u * w), np.zeros(4)


MISTAKES = {
    "a thousandth too large": lambda array: array * 1.001,
    "sign": np.negative,
    "zero": np.zeros_like,
    "transposed": np.transpose,
    "reversed": lambda array: array[:, ::-1],
    "NaN": lambda array: array * np.nan,
}
each_mistake = pytest.mark.parametrize("mistake", MISTAKES.values(), ids=MISTAKES)


def planted(kind, name, mistake):
    def wrong(self, *arguments):
        right = getattr(kind, name)(self, *arguments)
        return (
            (mistake(right[0]), *right[1:])
            if isinstance(right, tuple)
            else mistake(right)
        )

    return type("Mine", (kind,), {name: wrong})()


def test_right_ones_pass():
    check_layer(Gate(), (4,))
    check_activation(Sine())
    check_tying(RolledTranspose())


@each_mistake
@pytest.mark.parametrize(
    "name",
    ["derivative", "adjoint", "parameter_adjoint", "second_adjoint", "mixed_adjoint"],
)
def test_layers(name, mistake):
    with pytest.raises(AssertionError, match=rf"^Mine\.{name} "):
        check_layer(planted(Gate, name, mistake), (4,))


@each_mistake
@pytest.mark.parametrize("name", ["first_derivative", "second_derivative"])
def test_activations(name, mistake):
    with pytest.raises(AssertionError, match=rf"^Mine\.{name} "):
        check_activation(planted(Tanh, name, mistake))


@each_mistake
def test_tyings(mistake):
    with pytest.raises(AssertionError, match=r"^Mine\.adjoint "):
        check_tying(planted(RolledTranspose, "adjoint", mistake))


def test_other_faults():
    class Overwrites(Gate):
        def adjoint(self, theta, x, e):
            e *= np.cos(x @ theta[0])
            return e @ theta[0].T

    class PapersTanh(Tanh):
        def first_derivative(self, z):
            return 4 * np.cosh(z) ** 2 / (np.cosh(2 * z) + 1) ** 2

    with pytest.raises(AssertionError, match="adjoint changes its arguments"):
        check_layer(Overwrites(), (4,))
    with pytest.raises(AssertionError, match="each row on its own"):
        check_layer(
            planted(Gate, "value", lambda array: array - array.mean(axis=0)), (4,)
        )
    with pytest.raises(AssertionError, match="first_derivative is not finite"):
        check_activation(PapersTanh())
    with pytest.raises(AssertionError, match="apply is not linear"):
        check_tying(planted(RolledTranspose, "apply", np.tanh))


def test_a_class_is_not_taken_for_an_instance():
    with pytest.raises(ValueError, match="instance"):
        check_activation(Sine)

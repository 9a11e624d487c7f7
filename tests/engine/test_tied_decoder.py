import numpy as np
import pytest
from numpy.testing import assert_allclose

from sktangent._model._architecture import Architecture
from sktangent._model._heads import Head, Task
from sktangent._model._probe import check_for_training
from sktangent.engine import (
    Affine,
    AveragePooling,
    Convolution,
    Layer,
    Reshape,
    SiLU,
    Tanh,
    Tied,
)
from sktangent.engine._batch import Batch, Pairs
from sktangent.engine._mirror import Mirror
from sktangent.engine._norms import EuclideanNorm
from sktangent.engine._objective import Objective, TangentTerm
from sktangent.testing import check_layer


class Gains(Layer):
    """x ↦ c + a ⊙ x·b, whose linear part is in two arrays, neither the first."""

    def parameter_shapes(self, input_shape):
        return input_shape, input_shape, (1,)

    def value(self, theta, x):
        return theta[0] + self.derivative(theta, x, x)

    def derivative(self, theta, x, v):
        return theta[1] * theta[2] * v

    adjoint = derivative

    def parameter_adjoint(self, theta, x, e):
        return e.sum(axis=0), *Gains.mixed_adjoint(self, theta, x, x, e)[1:]

    def mixed_adjoint(self, theta, x, v, w):
        both = (v * w).sum(axis=0)
        return 0 * both, both * theta[2], np.atleast_1d(np.vdot(both, theta[1]))


class Square(Layer):
    def value(self, theta, x):
        return x * x

    def derivative(self, theta, x, v):
        return 2 * x * v

    adjoint = derivative


class NoMixedAdjoint(Gains):
    mixed_adjoint = Layer.mixed_adjoint


IMAGE = [Reshape((5, 4, 1)), Convolution(3, 3, (2, 1), "same"), SiLU()]
FRONTS = {
    "image": [*IMAGE, AveragePooling(2, padding="same"), Convolution(2, 2), Tanh()],
    "signal": [Reshape((10, 2)), AveragePooling(3, 2), Convolution(2, 2, 3)],
    "tied": [Tanh(), Affine(3), Tanh(), Tied(20, 1)],
    "own": [Gains(), Tanh()],
}


def autoencoder(front):
    head = Head(Task.RECONSTRUCTION, 20)
    return Architecture(20, (4, 2), ("tanh", "identity"), head, tuple(front))


@pytest.mark.parametrize("name", FRONTS)
def test_the_gradient_sums_over_a_layer_and_its_mirror(name):
    architecture = autoencoder(FRONTS[name])
    network, draw = architecture.trained, np.random.default_rng(0).standard_normal
    for layer, shape in zip(network.layers, network.shapes, strict=False):
        if isinstance(layer, Mirror):
            check_layer(layer, shape)
    x, (start, change) = draw((3, 20)), 0.5 * draw((2, network.n_parameters))
    batch = Batch(x, x, None, [Pairs(draw((3, 2, 20)), draw((3, 2, 20)))])
    terms = [TangentTerm(0.7, EuclideanNorm(architecture.loss.link))]
    objective = Objective(network, architecture.loss, terms, 0, start.copy())

    def at(step):
        objective.theta[:] = start + step * change
        return sum(objective(batch, 1.0))

    slope = (at(1e-6) - at(-1e-6)) / 2e-6
    at(0)
    assert_allclose(objective.gradient @ change, slope, rtol=1e-6)


def test_the_decoder_is_the_transposed_matrix_with_a_bias_for_each_channel():
    layer, draw = IMAGE[1], np.random.default_rng(0).standard_normal
    kernel, bias, y = draw((3, 3, 2, 3)), draw(2), draw((1, 3, 4, 3))
    axes = np.eye(40).reshape(40, 5, 4, 2)
    matrix = layer.value([kernel, np.zeros(3)], axes).reshape(40, -1)
    found = Mirror(layer, (5, 4, 2), 0).value([kernel, draw(3), bias], y)
    assert_allclose(found[0], (matrix @ y.ravel()).reshape(5, 4, 2) + bias)


@pytest.mark.parametrize("stride", [1, 2, 3])
def test_a_pooling_and_its_mirror_keep_a_constant(stride):
    layer, x = AveragePooling(3, stride, "same"), np.full((1, 7, 5, 2), 4.0)
    assert_allclose(Mirror(layer, x.shape[1:], None).value([], layer.value([], x)), x)


def test_no_mirrored_activation_bounds_the_output():
    layers = autoencoder(FRONTS["tied"]).decoder.layers
    kinds = [Tied, Tanh, Tied, Mirror, Tanh, Mirror]
    assert list(map(type, layers)) == kinds


def test_what_has_no_mirror_is_named():
    with pytest.raises(ValueError, match="Square at position 1, which is not linear"):
        _ = autoencoder([Tanh(), Square()]).trained


def test_a_mirror_needs_the_mixed_adjoint_even_without_tangents():
    network = autoencoder([NoMixedAdjoint()]).trained
    theta = np.random.default_rng(0).standard_normal(network.n_parameters)
    with pytest.raises(ValueError, match="NoMixedAdjoint has no mixed_adjoint"):
        check_for_training(network, theta, np.ones((3, 20)), pairs=False)

"""The encoding, the sorting, the pinball loss and the shrinking of rows."""

from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import mean_pinball_loss

from sktangent._data._problem import Problem
from sktangent._data._scaling import Scaling
from sktangent._data._skew import with_logarithm
from sktangent._data._source import Source
from sktangent._model._architecture import Architecture
from sktangent._model._heads import Head, Task
from sktangent._training._settings import Settings
from sktangent._training._solvers import ADAM
from sktangent._training._train import train
from sktangent.engine._compiled import _program
from sktangent.engine._compiled._calls import shrink_rows
from sktangent.engine._compiled._program import can_compile
from sktangent.engine._encoding import STEP_TERMS, Encoding, Steps
from sktangent.engine._losses import PinballLoss
from sktangent.engine._sorted import Sorted
from sktangent.testing import check_layer, check_loss


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape)


def bent(activation):
    steps = Steps(
        np.array([0, 0, 3, 4]), *np.random.default_rng(0).uniform(0.3, 1.5, (3, 4))
    )
    plain = Encoding.plain(activation, np.zeros(3, bool))
    return plain.widened(np.array([2, 0])).with_steps(steps).with_line(1, 0.3, -2)


@pytest.mark.parametrize("activation", STEP_TERMS)
def test_an_encodings_derivatives_are_its_differences(activation):
    check_layer(bent(activation).with_table(1, normal(2, 2), []), (3,))


@pytest.mark.parametrize("activation", STEP_TERMS)
def test_an_encoding_is_one_hidden_layer(activation):
    layer, x = bent(activation), 3 * normal(50, 3)
    A, a, B, b = layer.as_hidden_layer()
    hidden = STEP_TERMS[activation][0].function(x @ A + a)
    assert_allclose(hidden @ B + b, layer.value((), x), atol=1e-7)


@pytest.mark.parametrize("activation", STEP_TERMS)
def test_steps_at_each_octave_rise_as_a_logarithm(activation):
    x = np.geomspace(1, 1e8, 400)
    plain = Encoding.plain(activation, np.zeros(1, bool))
    layer = with_logarithm(plain, 0, x, np.ones(400))
    assert np.corrcoef(layer.value((), x[:, None])[:, 0], np.log(x))[0, 1] > 0.9999
    far = np.geomspace(1e-3, 1e12, 3000)
    assert (layer.derivatives(np.c_[np.r_[-far, far]], 1) > 0).all()


def test_sorting_is_a_layer():
    check_layer(Sorted(), (4,))


def test_the_pinball_loss_is_scikit_learns():
    z, y = normal(2, 30, 2)
    found = PinballLoss((0.1, 0.7)).value(z, y).mean(axis=0)
    pairs = zip(y.T, z.T, (0.1, 0.7), strict=True)
    assert_allclose(found, [mean_pinball_loss(a, b, alpha=c) for a, b, c in pairs])
    check_loss(PinballLoss((0.3,)))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("width", [1, 7, 32, 37])
def test_the_kernel_shortens_each_row_by_the_passes_rates(dtype, width):
    matrix = (normal(9, width) * np.c_[0:9]).astype(dtype)
    if not can_compile(matrix):
        pytest.skip("The kernels are not in use.")
    lengths = np.linalg.norm(matrix, axis=1, keepdims=True)
    wanted = matrix * (1 - 6 / lengths.clip(6))
    shrink_rows(matrix, np.array([1.0, 2.0]), 2.0)(2)
    assert_allclose(matrix, wanted, atol=1e-4)


def test_training_shrinks_alike_with_and_without_the_kernels():
    x = normal(100, 6)
    source = Source(x, x[:, :1], Scaling.identity(6, 1))
    net = Architecture(6, (8,), ("silu",), Head(Task.VALUES, 1))
    run = Settings(net, ADAM, 100, rate=0.01, shrinkage=1.2)
    problem = Problem(source, np.arange(100), None)
    found = train(problem, run).state.theta
    with mock.patch.object(_program, "in_use", "numpy"):
        assert_allclose(train(problem, run).state.theta, found, atol=1e-7)
    lengths = np.linalg.norm(net.layout.split(found)[0], axis=1)
    assert lengths[1:].max() < 0.1 * lengths[0]

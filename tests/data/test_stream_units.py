"""A stream that revises its units changes no prediction."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import response, small

from sktangent import TangentMLPClassifier, TangentMLPRegressor, TiedAutoencoder
from sktangent.engine import Activation, Loss

TARGETS = {
    "values": lambda X: np.c_[X @ [2, 1], np.sin(X[:, 0])],
    "counts": lambda X: np.exp(X[:, 0] / 2),
    "classes": lambda X: X[:, 0] > X[:, 1],
}


@pytest.mark.parametrize(
    ("kind", "params", "target"),
    [
        (TangentMLPRegressor, {}, "values"),
        (TangentMLPRegressor, {"solver": "sgd"}, "values"),
        (TangentMLPRegressor, {"hidden_layer_sizes": ()}, "values"),
        (TangentMLPRegressor, {"monotonic_cst": [0, 1]}, "values"),
        (TangentMLPRegressor, {"loss": "poisson"}, "counts"),
        (TangentMLPRegressor, {"output_activation": "softplus"}, "counts"),
        (TangentMLPClassifier, {}, "classes"),
        (TiedAutoencoder, {}, "values"),
    ],
)
def test_a_revision_is_folded_into_the_weights(kind, params, target):
    rng, of = np.random.default_rng(0), TARGETS[target]
    old, model = rng.uniform(-1, 1, (200, 2)), small(kind, **params)
    more = {"classes": [False, True]} if target == "classes" else {}
    for _ in range(5):
        model.partial_fit(old, of(old), **more)
    before, offset = response(model)(old), model.input_offset_
    new = rng.uniform(-1, 1, (9000, 2)) * [3, 1] + [3, 0]
    model.set_params(learning_rate_init=1e-300).partial_fit(new, of(new))
    assert abs(model.input_offset_ - offset).max() > 1
    assert_allclose(response(model)(old), before, atol=1e-9)


def test_old_rows_are_not_forgotten():
    rng, model = np.random.default_rng(0), TangentMLPRegressor((16,), random_state=0)
    old, errors, scales = rng.uniform(-1, 1, (100, 2)), [], []
    for width in [1] * 150 + [8] * 60:
        rows = rng.uniform(-1, 1, (50, 2)) * [width, 1]
        errors.append(
            np.std(model.partial_fit(rows, rows @ [2, 1]).predict(old) - old @ [2, 1])
        )
        scales.append(model.input_scale_[0])
    assert scales[-1] > 2 * scales[0] and np.diff(errors).max() < 0.3


class Exp(Activation):
    def function(self, z):
        return np.exp(z)

    first_derivative = second_derivative = function


class CountLoss(Loss):
    """Poisson's, less a constant that leaves it far below zero."""

    link = Exp()

    def value(self, z, y):
        return np.exp(z) - y * z - 100

    def gradient(self, z, y):
        return np.exp(z) - y


@pytest.mark.parametrize("solver", ["stream", "adam", "lbfgs"])
def test_a_loss_below_zero_trains_as_any_other(solver):
    X = np.random.default_rng(0).uniform(-1, 1, (100, 2))
    rate = np.exp(2 + X @ [0.5, -0.3])
    model = TangentMLPRegressor((), loss=CountLoss(), alpha=1e-6, random_state=0)
    model.set_params(learning_rate_init="auto" if solver == "lbfgs" else 0.05)
    if solver == "stream":
        for _ in range(100):
            model.partial_fit(X, rate)
    else:
        model.set_params(solver=solver, max_iter=100).fit(X, rate)
    assert_allclose(model.predict(X), rate, rtol=0.1)

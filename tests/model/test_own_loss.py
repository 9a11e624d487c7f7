import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import PoissonRegressor
from support import KINDS, SHORT, small, task

from sktangent.engine import Activation, Loss
from sktangent.engine._losses import AbsoluteError, BernoulliLoss, SquaredError
from sktangent.testing import check_loss

pytestmark = pytest.mark.filterwarnings(SHORT)


class Square(Loss):
    def value(self, z, y):
        return (z - y) ** 2 / 2

    def gradient(self, z, y):
        return z - y


class Doubled(Square):
    def gradient(self, z, y):
        return 2 * (z - y)


class Summed(Square):
    def value(self, z, y):
        return super().value(z, y).sum()


class Exp(Activation):
    def function(self, z):
        return np.exp(z)

    first_derivative = second_derivative = function


class Poisson(Loss):
    link = Exp()

    def value(self, z, y):
        return np.exp(z) - y * z

    def gradient(self, z, y):
        return np.exp(z) - y


@pytest.mark.parametrize("kind", [Poisson, SquaredError, AbsoluteError, BernoulliLoss])
def test_right_losses_pass(kind):
    check_loss(kind())
    check_loss(kind(), y=np.arange(5))


@pytest.mark.parametrize(
    ("kind", "message"), [(Doubled, "Doubled.gradient"), (Summed, "Summed.value")]
)
def test_wrong_losses_are_named_by_the_check_and_by_fit(kind, message):
    with pytest.raises(AssertionError, match=message):
        check_loss(kind())
    with pytest.raises(ValueError, match=message):
        small(loss=kind()).fit(*task(KINDS[0])[:2])


@pytest.mark.parametrize("kind", KINDS[::2])
def test_a_loss_of_ones_own_trains_and_resumes_as_the_built_in(kind):
    X, y, tangents = task(kind)
    found = []
    for loss in ("squared_error", Square()):
        model = small(kind, loss=loss).partial_fit(X, y, 1.0 + X[:, 0], tangents)
        model = pickle.loads(pickle.dumps(model)).partial_fit(X, y)
        found.append(model.predict(X))
    assert_allclose(*found)


def test_a_link_gives_poisson_regression():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((100, 2))
    y = rng.poisson(np.exp(1 + X @ [0.5, -0.3]))
    model = small(hidden_layer_sizes=(), loss=Poisson(), solver="auto", max_iter="auto")
    model.set_params(alpha=0).fit(X, y)
    peer = PoissonRegressor(alpha=0, tol=1e-8).fit(X, y)
    assert_allclose(model.predict(X), peer.predict(X), rtol=1e-2)

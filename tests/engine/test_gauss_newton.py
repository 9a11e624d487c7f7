"""The observations' gradients, the posterior's algebra and the solver."""

import autograd.numpy as anp
import numpy as np
import pytest
from autograd import jacobian, make_jvp
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import Ridge
from support import SHORT, Sine, relative_error, small, surface

from sktangent import TangentMLPClassifier, TangentMLPRegressor, Tangents
from sktangent._inference._curvature import Curvature
from sktangent._inference._functionals import Functional, Sweeps
from sktangent.engine import Affine, Layer, Network, SiLU, Tanh, Tied
from sktangent.engine._activations import Blend

X, y, JACOBIAN = surface(30)
TANGENTS = Tangents.from_jacobian(X, y, JACOBIAN)


class Gain(Layer):
    """A user's layer, x ↦ g·x², which sums its parameter adjoints over the rows."""

    def parameter_shapes(self, input_shape):
        return (input_shape,)

    def value(self, theta, x):
        return theta[0] * x**2

    def derivative(self, theta, x, v):
        return 2 * theta[0] * x * v

    adjoint = derivative

    def parameter_adjoint(self, theta, x, e):
        return [(x**2 * e).sum(axis=0)]

    def second_adjoint(self, theta, x, v, w):
        return 2 * theta[0] * v * w

    def mixed_adjoint(self, theta, x, v, w):
        return [(2 * x * v * w).sum(axis=0)]


LAYERS = [Affine(4), Tanh(), Gain(), Tied(3, 0), Sine(), Affine(3), Blend(1, 1)]
NETWORK = Network([*LAYERS, Affine(2), SiLU()], (3,))


def by_hand(theta, x):
    W, b, gain, c, U, p, V, q = anp.split(theta, np.cumsum([12, 4, 4, 3, 9, 3, 6]))
    W = W.reshape(3, 4)
    z = anp.sin(gain * anp.tanh(x @ W + b) ** 2 @ W.T + c) @ U.reshape(3, 3) + p
    z = anp.stack([z[0], anp.sin(z[1]), z[2] / (1 + anp.exp(-z[2]))])
    z = z @ V.reshape(3, 2) + q
    return z / (1 + anp.exp(-z))


@settings(max_examples=8)
@given(st.integers(1, 3), st.integers(0, 2), st.booleans(), st.integers(0, 99))
def test_each_observations_gradient_is_that_of_autodiff(n, k, is_shared, seed):
    rng = np.random.default_rng(seed)
    theta, x = rng.normal(size=NETWORK.n_parameters), rng.normal(size=(n, 3))
    v = rng.normal(size=(1 if is_shared else n, k, 3))
    factors = rng.integers(0, 3, (n, 1 + k, 2)) * 0.7

    def responses(theta, row):
        along = make_jvp(lambda at: by_hand(theta, at))(x[row])
        slopes = [along(direction)[1] for direction in v[row % len(v)]]
        return anp.stack([by_hand(theta, x[row]), *slopes])

    expected = np.array([jacobian(responses)(theta, row) for row in range(n)])
    found = Sweeps(NETWORK).gradients(Functional(x, v), theta, factors)
    assert_allclose(found, (factors[..., None] * expected)[factors > 0], atol=1e-11)


@pytest.mark.parametrize("is_dual", [False, True])
@pytest.mark.parametrize("shape", [(5, 9), (9, 5)])
def test_both_sides_give_the_dense_formulas(shape, is_dual):
    rng, (n, size) = np.random.default_rng(0), shape
    A, S = rng.normal(size=shape), rng.normal(size=(4, size))
    r, phi = rng.normal(size=n), rng.normal(size=size)
    H, curvature = A.T @ A + np.eye(size), Curvature(A, is_dual)
    covariance = np.linalg.inv(H)
    step = -np.linalg.solve(H + 2 * np.eye(size), r @ A + phi)
    assert_allclose(curvature.step(curvature.factor(2), r, phi), step)
    assert_allclose(curvature.log_determinant, np.linalg.slogdet(H)[1])
    assert_allclose(curvature.determined(), 1 - covariance.diagonal())
    assert_allclose(curvature.freedoms(), 1 - (A @ covariance @ A.T).diagonal())
    assert_allclose(curvature.variances(S), (S @ covariance @ S.T).diagonal())


def test_a_given_alpha_is_that_of_ridge_regression():
    model = TangentMLPRegressor((), solver="gauss-newton", alpha=0.1, standardize=False)
    ridge = Ridge(0.1 * len(X), fit_intercept=False).fit(np.c_[X, X[:, 0] ** 0], y)
    assert_allclose(model.fit(X, y).coefs_[0][:, 0], ridge.coef_[:3], rtol=1e-5)


@pytest.mark.filterwarnings(SHORT)
def test_it_minimises_the_objective_of_the_other_solvers():
    model = small(solver="gauss-newton", alpha=1e-3, mu=0.4, max_iter=100)
    terms = model.fit(X, y, tangents=TANGENTS).loss_terms_
    before, loss = model.predict(X), model.loss_curve_[-1]
    model.set_params(solver="lbfgs", warm_start=True, max_iter=20)
    model.fit(X, y, tangents=TANGENTS)
    assert model.loss_terms_.keys() == terms.keys()
    assert model.loss_curve_[-1] == pytest.approx(loss, rel=1e-3)
    assert_allclose(model.predict(X), before, atol=2e-3)


def test_past_a_thousand_observations_it_goes_on_in_whitened_coordinates():
    X, y, jacobian = surface(300)
    model = TangentMLPRegressor((10, 10), solver="gauss-newton", random_state=0)
    model.fit(X, y, tangents=Tangents.from_jacobian(X, y, jacobian))
    assert relative_error(model, *surface(200, 1)[:2]) < 1e-3


@pytest.mark.parametrize(
    ("params", "words"),
    [
        ({"hidden_layer_sizes": (200, 200)}, "10,000 parameters"),
        ({"loss": "absolute_error"}, "squared_error"),
    ],
)
def test_what_it_cannot_do_is_refused_and_loses_nothing(params, words):
    model = TangentMLPRegressor((4,), solver="gauss-newton").fit(X, y)
    before = model.predict(X)
    with pytest.raises(ValueError, match=words):
        model.set_params(**params).fit(X, y)
    assert_array_equal(model.predict(X), before)


def test_a_classifier_refuses_it():
    with pytest.raises(ValueError, match="solver"):
        TangentMLPClassifier(solver="gauss-newton").fit(X, y > 2)

"""predict_hessian against JAX's autodiff of the same function, written anew."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import SHORT, Sine, numerical_jacobian, response, small, surface

from sktangent import (
    TangentMLPClassifier,
    Tangents,
    TangentSurrogate,
    TiedAutoencoder,
)
from sktangent.engine import Affine, Network, Reshape, Tanh, Tied
from sktangent.engine._activations import Blend
from sktangent.engine._affine import FixedAffine
from sktangent.engine._kernels import PROFILES, KernelExpansion
from sktangent.engine._warps import ExpWarp, LogWarp, Stretch

jax.config.update("jax_enable_x64", True)
pytestmark = pytest.mark.filterwarnings(SHORT)
X, y, _ = surface()
LABELS = np.digitize(y, [2, 3])
FUNCTIONS = {
    "identity": lambda z: z,
    "logistic": jax.nn.sigmoid,
    "relu": jax.nn.relu,
    "silu": jax.nn.silu,
    "softmax": jax.nn.softmax,
    "softplus": jax.nn.softplus,
    "tanh": jnp.tanh,
}


def autodiff(function, rows):
    """Return the values and the Hessians."""
    both = jax.vmap(lambda x: (function(x), jax.hessian(function)(x)))
    quickly = {"xla_backend_optimization_level": 0}
    return map(np.asarray, jax.jit(both).lower(rows).compile(quickly)(rows))


def assert_matches(model, matrices, activations, last=lambda z: z, rows=X[:5]):
    def function(x):
        x = (x - model.input_offset_) / model.input_scale_
        for W, b, f in zip(matrices, model.intercepts_, activations, strict=True):
            x = FUNCTIONS[f](x @ W + b)
        return last(x * model.output_scale_ + model.output_offset_)

    values, expected = autodiff(function, rows)
    np.testing.assert_allclose(response(model)(rows), values, rtol=1e-12)
    found = model.predict_hessian(rows)
    assert found.shape == (*model.predict_jacobian(rows).shape, 3) == expected.shape
    np.testing.assert_allclose(found, expected, rtol=1e-8)
    np.testing.assert_array_equal(found, found.swapaxes(-1, -2))


def test_regressor_with_every_activation():
    hidden = ["relu", "tanh", "softmax", "silu", "logistic"]
    model = small(
        hidden_layer_sizes=(5,) * 5, activation=hidden, output_activation="softplus"
    ).fit(X, np.column_stack([y, 1000 * y]))
    assert_matches(model, model.coefs_, [*hidden, "softplus"])


def test_regressor_of_a_flat_y():
    model = small().fit(X, 50 * y)
    assert_matches(model, model.coefs_, ["silu", "silu", "identity"], lambda z: z[0])


@pytest.mark.parametrize(
    ("labels", "link"),
    [
        (y > 2.5, lambda z: jax.nn.softmax(jnp.append(0, z))),
        (LABELS, jax.nn.softmax),
        (np.column_stack([y > 2, y > 3]).astype(int), jax.nn.sigmoid),
    ],
    ids=["binary", "multiclass", "multilabel"],
)
def test_classifier(labels, link):
    model = small(TangentMLPClassifier, hidden_layer_sizes=(4,)).fit(X, labels)
    assert_matches(model, model.coefs_, ["silu", "identity"], link)


def test_autoencoder():
    model = small(TiedAutoencoder, activation="tanh", code_activation="logistic").fit(X)
    matrices = [*model.coefs_, *(W.T for W in model.coefs_[::-1])]
    assert_matches(model, matrices, ["tanh", "logistic", "tanh", "identity"])


@pytest.mark.parametrize("kernel", PROFILES)
def test_the_layers_of_a_committee(kernel):
    rng, ones = np.random.default_rng(0), np.ones(2)
    (centres, c), a = rng.normal(size=(2, 5, 2)), rng.normal(size=5)
    turn = rng.normal(size=(3, 2)) / 3
    layers = [
        LogWarp(0 * ones, ones),
        Stretch(),
        KernelExpansion(PROFILES[kernel], centres, a[:, None], c[..., None], 0.3),
        Affine(3),
        Blend(1, 1),
        FixedAffine(turn),
        ExpWarp(0 * ones, ones),
    ]
    network = Network(layers, (2,))
    theta = network.unpack(rng.uniform(0.2, 0.8, network.n_parameters))
    (bend,), (stretch,), _, (W, b), _, _, (back,) = theta

    def covariance(x, centre):
        r = jnp.linalg.norm(x - centre)
        if kernel == "rbf":
            return jnp.exp(-(r**2) / 2)
        return (1 + 5**0.5 * r + 5 * r**2 / 3) * jnp.exp(-(5**0.5) * r)

    def function(x):
        x = jnp.log1p(np.expm1(bend) * x) / bend * np.exp(stretch)
        values, slopes = jax.vmap(jax.value_and_grad(covariance, 1), (None, 0))(
            x, centres
        )
        z = (a @ values + (c * slopes).sum() + 0.3) * W[0] + b
        t = jnp.stack([z[0], jnp.sin(z[1]), jax.nn.silu(z[2])]) @ turn
        return jnp.expm1(back * t) / np.expm1(back)

    rows = rng.uniform(size=(5, 2))
    values, expected = autodiff(function, rows)
    np.testing.assert_allclose(network.value(theta, rows), values)
    np.testing.assert_allclose(network._hessian(theta, rows), expected, rtol=1e-8)


def assert_differentiates_the_jacobian(model, rows, step, tolerance):
    found = model.predict_hessian(rows)
    expected = numerical_jacobian(model.predict_jacobian, rows, step)
    assert found.shape == expected.shape
    units = np.outer(rows.std(axis=0), rows.std(axis=0))
    sizes = np.abs(expected * units).max(axis=(0, -2, -1), keepdims=True)
    assert (np.abs(found - expected) * units < tolerance * sizes).all()
    np.testing.assert_array_equal(found, found.swapaxes(-1, -2))


def test_surrogate_in_raw_units_also_at_its_training_rows():
    rows = X[:12, :2]
    a, b = rows.T
    values = np.column_stack([b * np.sin(a), a / b])
    jacobian = np.array([[b * np.cos(a), np.sin(a)], [1 / b, -a / b**2]])
    tangents = Tangents.from_jacobian(rows, values, jacobian.transpose(2, 0, 1))
    model = TangentSurrogate(2, hidden_layer_sizes=(6,), random_state=0)
    model.fit(rows, values, tangents=tangents)
    both = np.vstack([rows / 2 + rows.mean(axis=0) / 2, rows[:4]])
    assert_differentiates_the_jacobian(model, both, 1e-4, 1e-3)
    assert model.predict_hessian(both.astype(np.float32)).shape == (16, 2, 2, 2)


def test_input_layers_and_a_users_activation():
    layers = [Affine(4), Reshape((2, 2)), Tanh(), Reshape((4,)), Tied(3, 0)]
    rows = X / X.std(axis=0)
    model = small(input_layers=layers, activation=Sine()).fit(rows, y)
    assert_differentiates_the_jacobian(model, rows, 1e-6, 1e-6)

"""With the paper's settings, a batch is one step of an independent autodiff."""

import autograd.numpy as anp
import numpy as np
import pytest
from autograd import grad, make_jvp
from autograd.scipy.special import logsumexp
from numpy.testing import assert_allclose
from support import RolledTranspose

from sktangent import (
    TangentMLPClassifier,
    TangentMLPRegressor,
    Tangents,
    TiedAutoencoder,
)

ETA, ALPHA, MU = 0.1, 0.03, 0.7
PAPER = {
    "standardize": False,
    "solver": "sgd",
    "momentum": 0,
    "learning_rate": "constant",
    "learning_rate_init": ETA,
    "alpha": ALPHA,
    "mu": MU,
    "random_state": 0,
}
N, D, K = 7, 4, 3
rng = np.random.default_rng(0)
X, V = rng.uniform(size=(N, D)), rng.standard_normal((N, K, D))
ROW_WEIGHTS, PAIR_WEIGHTS = rng.uniform(size=N), rng.uniform(size=(N, K))


def sigmoid(z):
    return 1 / (1 + anp.exp(-z))


def softmax(z):
    return anp.exp(z - logsumexp(z, axis=1, keepdims=True))


def silu(z):
    return z * sigmoid(z)


def compose(matrices, biases, activations):
    def network(x):
        for W, b, activation in zip(matrices, biases, activations, strict=False):
            x = activation(anp.dot(x, W) + b)
        return x

    return network


def mlp(theta):
    return compose(*theta, [anp.tanh, silu, lambda z: z])


def bernoulli(z, y):
    return anp.sum(anp.logaddexp(0, z) - y * z, axis=1)


def euclidean(network, targets):
    residuals = [make_jvp(network)(X)(V[:, j])[1] - targets[:, j] for j in range(K)]
    squares = [anp.sum(r**2, axis=1) for r in residuals]
    return sum(PAIR_WEIGHTS[:, j] * squares[j] for j in range(K)) / 2


def assert_same_step(model, y, tangents, row_losses, **options):
    options |= {"sample_weight": ROW_WEIGHTS, "tangents": tangents}
    model.partial_fit(X, y, **options)
    theta = [model.coefs_, model.intercepts_]

    def objective(theta):
        decay = sum(anp.sum(array**2) for arrays in theta for array in arrays) / 2
        return (
            anp.dot(ROW_WEIGHTS, row_losses(theta)) / ROW_WEIGHTS.sum() + ALPHA * decay
        )

    slopes = grad(objective)(theta)
    model.partial_fit(X, y, **options)
    before, after = theta[0] + theta[1], model.coefs_ + model.intercepts_
    for old, slope, new in zip(before, slopes[0] + slopes[1], after, strict=True):
        assert_allclose(new, old - ETA * slope, rtol=0, atol=1e-12)
    assert_allclose(
        sum(c[-1] for c in model.loss_terms_.values()), model.loss_curve_[-1]
    )
    assert_allclose(model.loss_curve_[-1], objective(theta), rtol=1e-12)


@pytest.mark.parametrize("m", [1, 2, 5])
@pytest.mark.parametrize("loss", ["squared_error", "absolute_error", "log_loss"])
def test_regressor(loss, m):
    y, targets = rng.uniform(size=(N, m)), rng.standard_normal((N, K, m))

    def row_losses(theta):
        z = mlp(theta)(X)
        if loss == "log_loss":
            return bernoulli(z, y) + MU * euclidean(
                lambda x: sigmoid(mlp(theta)(x)), targets
            )
        value = (z - y) ** 2 / 2 if loss == "squared_error" else anp.abs(z - y)
        return anp.sum(value, axis=1) + MU * euclidean(mlp(theta), targets)

    model = TangentMLPRegressor((4, 6), ["tanh", "silu"], loss=loss, **PAPER)
    tangents = Tangents(X, V, targets, y=y, weights=PAIR_WEIGHTS)
    assert_same_step(model, y, tangents, row_losses)


@pytest.mark.parametrize("metric", ["euclidean", "fisher"])
@pytest.mark.parametrize("kind", ["binary", "multiclass", "multilabel"])
def test_classifier(kind, metric):
    codes = np.arange(N) % (2 if kind == "binary" else 3)
    y = (X[:, :3] > 0.5).astype(int) if kind == "multilabel" else codes
    Y = {"binary": codes[:, None], "multiclass": np.eye(3)[codes], "multilabel": y}[
        kind
    ]
    link = softmax if kind == "multiclass" else sigmoid

    def row_losses(theta):
        z = mlp(theta)(X)
        is_softmax = kind == "multiclass"
        value = (
            -anp.sum(Y * anp.log(softmax(z)), axis=1) if is_softmax else bernoulli(z, Y)
        )
        if metric == "euclidean":
            return value + MU * euclidean(
                lambda x: link(mlp(theta)(x)), np.zeros((N, K, 1))
            )
        for j in range(K):
            u = make_jvp(mlp(theta))(X)(V[:, j])[1]
            fisher = anp.sum(u * make_jvp(link)(z)(u)[1], axis=1) / 2
            value = value + MU * PAIR_WEIGHTS[:, j] * fisher
        return value

    model = TangentMLPClassifier(
        (4, 6), ["tanh", "silu"], tangent_metric=metric, **PAPER
    )
    tangents = Tangents(X, V, weights=PAIR_WEIGHTS)
    assert_same_step(model, y, tangents, row_losses, classes=np.unique(codes))


@pytest.mark.parametrize("contraction", [0, 0.4])
@pytest.mark.parametrize("tying", [None, RolledTranspose()])
def test_autoencoder(tying, contraction):
    targets = rng.standard_normal((N, K, D))

    def tau(W):
        return W.T if tying is None else 0.7 * anp.roll(W, 1, axis=0).T

    def row_losses(theta):
        coefs, biases = theta
        matrices = [*coefs, *(tau(coefs[i]) for i in (2, 1, 0))]
        activations = [anp.tanh, silu, sigmoid, silu, anp.tanh, lambda z: z]
        network = compose(matrices, biases, activations)
        encoder = compose(coefs, biases, activations[:3])
        slopes = [make_jvp(encoder)(X)(np.tile(axis, (N, 1)))[1] for axis in np.eye(D)]
        squares = sum(anp.sum(slope**2, axis=1) for slope in slopes)
        value = anp.sum((network(X) - X) ** 2, axis=1) / 2
        return value + MU * euclidean(network, targets) + contraction * squares / 2

    model = TiedAutoencoder(
        (4, 6, 2), ["tanh", "silu"], code_activation="logistic", **PAPER
    )
    model.set_params(tying=tying, contraction=contraction)
    assert_same_step(
        model, None, Tangents(X, V, targets, weights=PAIR_WEIGHTS), row_losses
    )
    assert (len(model.coefs_), len(model.intercepts_)) == (3, 6)

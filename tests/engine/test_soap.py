"""SOAP against the paper's algorithm on autograd's gradients, and its two steps."""

import pickle

import autograd.numpy as anp
import numpy as np
import pytest
from autograd import elementwise_grad, grad
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.datasets import load_digits
from support import KINDS, SHORT, relative_error, response, small, surface, task

from sktangent import (
    TangentMLPClassifier,
    TangentMLPRegressor,
    Tangents,
    TiedAutoencoder,
    convolutional_layers,
)
from sktangent._training._soap import BETA, INTERVAL, LONGEST_SIDE
from sktangent.engine import Affine, Subspace
from sktangent.engine._compiled import _program

pytestmark = pytest.mark.filterwarnings(SHORT)
ETA, ALPHA, MU = 0.01, 0.003, 0.5
GIVEN = {"alpha": ALPHA, "mu": MU, "learning_rate_init": ETA, "solver": "soap"}


def by_the_paper(gradient, matrices, n_steps):
    """Algorithm 3 of Vyas and others, whose first moment is never rotated."""
    first, second = ([0 * W for W in matrices] for _ in range(2))
    bases = [[np.eye(n) for n in W.shape] for W in matrices]
    grams = [[np.zeros((n, n)) for n in W.shape] for W in matrices]
    for t in range(1, n_steps + 1):
        for i, G in enumerate(gradient(matrices)):
            QL, QR = bases[i]
            first[i] = 0.9 * first[i] + 0.1 * G
            second[i] = 0.95 * second[i] + 0.05 * (QL.T @ G @ QR) ** 2
            mean = QL.T @ first[i] @ QR / (1 - 0.9**t)
            step = mean / (np.sqrt(second[i] / (1 - 0.95**t)) + 1e-8)
            matrices[i] = matrices[i] - ETA * QL @ step @ QR.T
            grams[i] = [grams[i][0] + G @ G.T, grams[i][1] + G.T @ G]
            for axis in (0, 1) if t % INTERVAL == 0 else ():
                S, Q = grams[i][axis], bases[i][axis]
                order = np.argsort(-np.diag(Q.T @ S @ Q))
                bases[i][axis] = np.linalg.qr(S @ Q[:, order])[0]
                second[i] = second[i].take(order, axis)
                grams[i][axis] = BETA**INTERVAL * S
    return matrices


@pytest.fixture(params=_program.AVAILABLE)
def kernels(request, monkeypatch):
    monkeypatch.setattr(_program, "in_use", request.param)


@pytest.mark.usefixtures("kernels")
def test_the_steps_are_the_papers():
    X = np.random.default_rng(0).normal(size=(30, 3))
    y, slopes = np.sin(X).sum(axis=1), np.cos(X)

    def network(x, matrices):
        for W in matrices[:-1]:
            x = anp.tanh(anp.dot(x, W[:-1]) + W[-1])
        return anp.dot(x, matrices[-1][:-1, 0]) + matrices[-1][-1, 0]

    def objective(matrices):
        misses = elementwise_grad(network)(X, matrices) - slopes
        rows = (network(X, matrices) - y) ** 2 + MU * anp.sum(misses**2, axis=1)
        return (anp.mean(rows) + ALPHA * sum(anp.sum(W**2) for W in matrices)) / 2

    def matrices():
        return [*map(np.vstack, zip(model.coefs_, model.intercepts_, strict=True))]

    model = TangentMLPRegressor((4, 3), "tanh", standardize=False, random_state=0)
    model.set_params(**GIVEN | {"solver": "sgd"}, learning_rate="constant", max_iter=1)
    tangents = Tangents.from_jacobian(X, y, slopes)
    model.fit(X, y, tangents=tangents)
    expected = by_the_paper(grad(objective), matrices(), n := 2 * INTERVAL + 10)
    model.set_params(solver="soap", max_iter=n, warm_start=True, tol=0)
    model.set_params(n_iter_no_change=n).fit(X, y, tangents=tangents)
    for ours, theirs in zip(matrices(), expected, strict=True):
        assert_allclose(ours, theirs, atol=1e-6)


def structured():
    X, y = (table[:60] for table in load_digits(return_X_y=True))
    banded = Subspace(Affine(6), pattern=[X[:6].T > 4, True])
    layers = convolutional_layers((8, 8))
    return {
        "tied": (small(TiedAutoencoder, contraction=0.01), X, None),
        "convolution": (small(TangentMLPClassifier, input_layers=layers), X, y),
        "subspace": (small(input_layers=[banded]), X, y),
        "signs": (small(monotonic_cst=[1] + [0] * 63), X, y),
    }


@pytest.mark.parametrize("name", structured())
def test_it_learns_and_the_compiled_step_is_numpys(name, monkeypatch):
    model, X, y = structured()[name]
    model.set_params(**GIVEN, batch_size=15, max_iter=INTERVAL // 4 + 2).fit(X, y)
    assert model.loss_curve_[-1] < 0.95 * model.loss_curve_[0]
    monkeypatch.setattr(_program, "in_use", "numpy")
    assert_allclose(clone(model).fit(X, y).loss_curve_, model.loss_curve_, rtol=1e-4)


@pytest.mark.parametrize(
    "params",
    [{"monotonic_cst": [0, 1, 1]}, {"hidden_layer_sizes": (LONGEST_SIDE + 1,)}],
    ids=["signs", "large"],
)
def test_a_signed_or_a_large_matrix_takes_adams_step(params):
    X, y, _ = surface()
    soap = small(**GIVEN | params, max_iter=50)
    adam = clone(soap).set_params(solver="adam", batch_size=60).fit(X, y)
    assert_allclose(soap.fit(X, y).predict(X), adam.predict(X), rtol=1e-7)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("kind", KINDS)
def test_a_stored_run_resumes_as_if_it_had_never_paused(kind, dtype):
    X, y, _ = task(kind)
    X, half = X.astype(dtype), INTERVAL // 4 + 2
    model = small(kind, **GIVEN, learning_rate="constant", batch_size=15)
    whole = clone(model).set_params(max_iter=2 * half).fit(X, y)
    model.set_params(max_iter=half, warm_start=True).fit(X, y)
    resumed = pickle.loads(pickle.dumps(model)).fit(X, y)
    assert_array_equal(response(resumed)(X), response(whole)(X))


def test_a_stream_goes_on_through_a_change_of_units():
    model = TangentMLPRegressor(solver="soap", random_state=0)
    X, y, _ = surface(3)
    model.partial_fit(X, y)
    for seed in range(1, 200):
        model.partial_fit(*surface(64, seed)[:2])
    assert relative_error(model, *surface(200)[:2]) < 0.1


def test_it_ends_nearer_an_exact_minimum_than_adam():
    X, y, _ = surface(300)
    model = TangentMLPRegressor(**GIVEN | {"alpha": 1e-9}, batch_size=64, max_iter=200)
    soap, adam = (
        model.set_params(solver=solver, random_state=0).fit(X, y).loss_curve_[-1]
        for solver in ("soap", "adam")
    )
    assert soap < adam / 3

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA
from sklearn.model_selection import train_test_split
from support import SHORT, numerical_jacobian, small

from sktangent import TiedAutoencoder

pytestmark = pytest.mark.filterwarnings(SHORT)


def rows(n, d):
    return np.random.default_rng(0).standard_normal((n, d))


def test_shapes_and_the_parts_of_a_prediction():
    X = rows(30, 5) * 10 + 3
    model = small(TiedAutoencoder).fit(X)
    assert [matrix.shape for matrix in model.coefs_] == [(5, 8), (8, 3)]
    assert [len(bias) for bias in model.intercepts_] == [8, 3, 8, 5]
    assert_allclose(model.inverse_transform(model.transform(X)), model.predict(X))
    assert_allclose(model.score(X), -np.mean((model.predict(X) - X) ** 2))
    expected = numerical_jacobian(model.transform, X)
    assert_allclose(model.transform_jacobian(X), expected, atol=1e-8)


@pytest.mark.parametrize(
    ("d", "code", "tolerance"), [(5, 30, 1e-9), (30, 5, 1e-9), (30, 20, 0.01)]
)
def test_the_contraction_is_the_jacobians_norm_or_estimates_it(d, code, tolerance):
    X = rows(200, d)
    model = small(TiedAutoencoder, hidden_layer_sizes=(9, code), contraction=3)
    model.set_params(standardize=False, learning_rate_init=1e-15, max_iter=200).fit(X)
    squares = (model.transform_jacobian(X) ** 2).sum(axis=(1, 2))
    found = np.mean(model.loss_terms_["contraction"])
    assert_allclose(found, 3 * squares.mean() / 2, rtol=tolerance)


def test_an_automatic_contraction_follows_the_gaps_but_not_units_or_repeats():
    def chosen(X):
        return small(TiedAutoencoder, contraction="auto").fit(X).contraction_

    line = np.linspace(0, 1, 41)[:, None] * [3, 4]
    assert_allclose(chosen(1e4 * line + 1e8), chosen(line))
    assert_allclose(chosen(np.repeat(line, 3, axis=0)), chosen(line))
    assert_allclose(chosen(line[::2]) / chosen(line), 4, rtol=0.06)


@pytest.mark.parametrize("code", [4, 9])
def test_manifold_tangents_are_the_leading_singular_directions(code):
    X = rows(20, 6)
    model = small(TiedAutoencoder, hidden_layer_sizes=(8, code), alpha=1e-5).fit(X)
    found = model.manifold_tangents(X, 2).directions
    expected = np.linalg.svd(numerical_jacobian(model.transform, X))[2][:, :2]
    assert_allclose(np.abs((found * expected).sum(axis=2)), 1, rtol=1e-6)


def test_the_tangents_of_a_circle_are_found():
    angle = np.random.default_rng(0).uniform(0, 2 * np.pi, 300)
    plane = np.linalg.qr(rows(6, 2))[0].T
    X = np.c_[np.cos(angle), np.sin(angle)] @ plane + 0.02 * rows(300, 6)
    model = TiedAutoencoder((40,), code_activation="logistic", contraction=0.1)
    model.set_params(learning_rate_init=0.03, random_state=0).fit(X)
    found = model.manifold_tangents(X, 1).directions[:, 0]
    cosines = (found * (np.c_[-np.sin(angle), np.cos(angle)] @ plane)).sum(axis=1)
    assert np.abs(cosines).mean() > 0.9


def test_the_defaults_reconstruct_digits_better_than_pca():
    X, X_test = train_test_split(load_digits().data, test_size=0.2, random_state=0)
    pca = PCA(8).fit(X)
    linear = np.mean((pca.inverse_transform(pca.transform(X_test)) - X_test) ** 2)
    assert (
        -TiedAutoencoder((128, 8), random_state=0).fit(X).score(X_test) < 0.7 * linear
    )

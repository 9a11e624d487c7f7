"""Quantile regression, against known distributions."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.stats import norm
from sklearn.metrics import d2_pinball_score
from support import SHORT, numerical_jacobian, small

from sktangent import TangentMLPRegressor, Tangents

pytestmark = pytest.mark.filterwarnings(SHORT)
LEVELS = [0.05, 0.5, 0.95]


def funnel(n, seed=0, d=2):
    """Return X, y and its true quantiles. The noise grows along the first feature."""
    rng = np.random.default_rng(seed)
    X = rng.uniform(size=(n, d))
    mean, noise = np.sin(4 * X[:, 1]), 0.1 + 0.6 * X[:, 0]
    return X, rng.normal(mean, noise), norm.ppf(LEVELS, mean[:, None], noise[:, None])


def quick(**params):
    return small(**{"loss": "quantile", "quantile": LEVELS} | params)


def test_the_defaults_find_quantiles_that_follow_the_noise():
    (X, y, _), (X_new, y_new, truth) = funnel(1000), funnel(2000, 1)
    model = TangentMLPRegressor(loss="quantile", quantile=LEVELS, random_state=0)
    found = model.fit(X, y).predict(X_new)
    assert np.abs(found - truth).mean() < 0.12
    assert_allclose((y_new[:, None] < found).mean(axis=0), LEVELS, atol=0.06)
    pairs = zip(found.T, LEVELS, strict=True)
    scores = [d2_pinball_score(y_new, q, alpha=level) for q, level in pairs]
    assert model.score(X_new, y_new) == pytest.approx(np.mean(scores))


def test_intervals_cover_where_the_network_fits_the_noise():
    inside = []
    for seed in range(5):
        (X, y, _), (X_new, y_new, _) = funnel(60, seed, 8), funnel(500, 99, 8)
        model = quick(hidden_layer_sizes=(16,), alpha=1e-6, solver="soap", max_iter=200)
        low, _, high = model.fit(X, y).predict(X_new).T
        inside.append(np.mean((low < y_new) & (y_new < high)))
    assert 0.83 < np.mean(inside) < 0.97


def test_the_columns_never_cross_and_have_their_own_derivatives():
    X, y, _ = funnel(40)
    model, far = quick().fit(X, y), np.random.default_rng(0).normal(0, 30, (200, 2))
    found = model.predict(far)
    assert (np.diff(found) >= 0).all()
    assert_allclose(pickle.loads(pickle.dumps(model)).predict(far), found)
    slopes = numerical_jacobian(model.predict, far[:9])
    assert_allclose(model.predict_jacobian(far[:9]), slopes, atol=1e-6)
    along = model.predict_derivative(far[:9], np.eye(2)[None])
    assert_allclose(along, slopes.swapaxes(1, 2), atol=1e-6)


@pytest.mark.parametrize(
    "quantile, columns, shape",
    [
        (0.9, 0, (30,)),
        ([0.9], 0, (30, 1)),
        (0.9, [0, 1], (30, 2)),
        (LEVELS, [0], (30, 3)),
    ],
)
def test_shapes(quantile, columns, shape):
    X = funnel(30)[0]
    model = quick(quantile=quantile).fit(X, y := pd.DataFrame(X)[columns])
    assert model.predict(X).shape == shape and np.isfinite(model.score(X, y))


def test_further_training_keeps_the_correction():
    X, y, _ = funnel(60)
    model = quick().fit(X, y)
    before = model.predict(X)
    assert np.abs(model.quantile_shifts_).max() > 0.01
    model.set_params(learning_rate_init=1e-12).partial_fit(X, y)
    assert_allclose(model.predict(X), before, atol=1e-8)
    with pytest.raises(ValueError, match="quantile changed"):
        model.set_params(quantile=[0.1, 0.5, 0.9]).partial_fit(X, y)


@pytest.mark.parametrize(
    "params, message",
    [
        ({"quantile": 1}, "quantile=1 .*below 1"),
        ({"quantile": "median"}, "quantile='median'"),
        ({"quantile": [5, 95]}, "quantile=5"),
        ({"quantile": [0.9, 0.1]}, "rising order"),
        ({"quantile": []}, "rising order"),
        ({"output_activation": "relu"}, "output_activation='relu'"),
        ({"convex_cst": [1, 0]}, "convex_cst cannot be guaranteed"),
        ({"solver": "gauss-newton"}, "needs loss='squared_error'"),
    ],
)
def test_bad_parameters(params, message):
    with pytest.raises(ValueError, match=message):
        quick(**params).fit(*funnel(20)[:2])


def test_a_list_takes_neither_outputs_nor_derivatives():
    X, y, _ = funnel(20)
    with pytest.raises(ValueError, match="needs a single output"):
        quick().fit(X, X)
    with pytest.raises(ValueError, match="one level at a time"):
        quick().fit(X, y, tangents=Tangents.from_jacobian(X, y, X))

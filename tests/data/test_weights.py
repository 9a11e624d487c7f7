"""Positive weights mean what they say, however far apart they are."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from sktangent import TangentMLPRegressor, Tangents, TangentSurrogate

each_model = pytest.mark.parametrize(
    "make",
    [
        lambda: TangentSurrogate(2, random_state=0),
        lambda: TangentMLPRegressor(random_state=0),
    ],
    ids=["surrogate", "regressor"],
)
GRID = np.linspace(0, 1, 101)[:, None]


def error_under(model, sigma):
    """Return the RMSE of a fit of a wave, under noise of these deviations."""
    x = np.linspace(0, 1, len(sigma))
    y = np.sin(6 * x) + sigma * np.random.default_rng(0).standard_normal(len(x))
    found = model.fit(x[:, None], y, sigma**-2).predict(GRID)
    return np.sqrt(np.mean((found - np.sin(6 * GRID[:, 0])) ** 2))


@each_model
@pytest.mark.parametrize("n", [30, 200])
def test_two_precise_rows_leave_the_others_their_say(make, n):
    sigma = np.where(np.isin(np.arange(n), [5, 20]), 1e-6, 0.01)
    assert error_under(make(), sigma) < 0.05


@each_model
@pytest.mark.parametrize("n_good", [1, 2])
def test_rows_of_pure_noise_do_no_harm(make, n_good):
    assert error_under(make(), np.where(np.arange(36) % 3 < n_good, 0.01, 100)) < 0.05


def test_the_noise_is_stated_at_the_mean_weight():
    sigma = np.where(np.isin(np.arange(60), [5, 20]), 1e-6, 0.01)
    error_under(model := TangentSurrogate(2, random_state=0), sigma)
    assert_allclose(model.noise_, np.mean(sigma**-2) ** -0.5, rtol=0.5)


def test_heavy_rows_at_one_x_keep_their_ratio():
    x = np.r_[np.linspace(0, 1, 20), 2, 2][:, None]
    y, weights = np.r_[np.zeros(20), 1, 0], np.r_[np.ones(20), 9e6, 1e6]
    model = TangentMLPRegressor(outliers="keep", random_state=0).fit(x, y, weights)
    assert model.predict([[2]])[0] == pytest.approx(0.9, abs=0.1)


def test_one_precise_partial_of_many_leaves_the_others_their_say():
    rng = np.random.default_rng(0)
    X, slopes = rng.uniform(size=(30, 130)), rng.normal(size=130)
    weights = np.tile(np.where(np.arange(130), 1, 1e8), (10, 1))
    runs = X[:10], X[:10] @ slopes
    tangents = Tangents.from_jacobian(*runs, np.tile(slopes, (10, 1)), weights=weights)
    model = TangentSurrogate(1, random_state=0).fit(*runs, tangents=tangents)
    assert model.score(X[10:], X[10:] @ slopes) > 0.99


def test_a_weight_next_to_one_is_as_one():
    X = np.random.default_rng(0).uniform(size=(12, 2))
    model = TangentMLPRegressor((3,), random_state=0)
    assert (
        model.fit(X, X @ [1, 2], np.r_[1 + 1e-9, np.ones(11)]).score(X, X @ [1, 2])
        > 0.9
    )

"""Right runs are believed, wrong ones are not, and outputs help each other."""

import pickle
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.spatial.transform import Rotation
from support import relative_error

from sktangent import (
    TangentMLPRegressor,
    Tangents,
    TangentSurrogate,
    check_derivatives,
    propagate_uncertainty,
)

EVEN = np.linspace(0.2, 2, 20)


def simulated(f, X):
    """Return X, the values, and their exact Jacobian by complex steps."""
    steps = 1e-30j * np.eye(X.shape[1])
    J = [np.stack([f(x + h).imag * 1e30 for h in steps], axis=-1) for x in X]
    return X, np.array([f(x) for x in X]), np.array(J)


def fit(X, y, J=None, n_members=2, **params):
    model = TangentSurrogate(n_members, random_state=0, **params)
    return model.fit(
        X, y, tangents=None if J is None else Tangents.from_jacobian(X, y, J)
    )


def peak(x):
    return np.sin(2 * x[0]) + 5 / (1 + (100 * (x[0] - 1)) ** 2)


@pytest.mark.filterwarnings("ignore:y jumps")
def test_a_resonance_that_two_runs_hit_is_kept_with_its_failures():
    X = np.c_[[*EVEN, 0.995, 1.006]]
    _, y, J = simulated(lambda x: ((1 - x[0] ** 2) ** 2 + (x[0] / 50) ** 2) ** -0.5, X)
    model = fit(X, y, J, "auto")
    assert_allclose(model.predict(X[-2:]), y[-2:], rtol=0.1)
    found = propagate_uncertainty(
        model, [stats.uniform(0.2, 1.8)], limits={0: (None, 30)}, random_state=0
    )
    assert 1 - found.probability.low > 0.01  # 1.5% of the range fails.


@pytest.mark.parametrize("params", [{"outliers": "keep"}, {"noise": 0}])
@pytest.mark.parametrize("has_slopes", [False, True])
def test_a_lone_peak_is_believed_on_request(params, has_slopes):
    X, y, J = simulated(peak, np.c_[[*EVEN, 1]])
    model = fit(X, y, J if has_slopes else None, **params)
    assert not len(model.outliers_)
    for twin in (model, pickle.loads(pickle.dumps(model))):
        assert_allclose(twin.predict(X[-1:]), y[-1], rtol=0.05)


def test_a_lone_peak_is_left_out_of_the_mean_and_covered_by_the_bar():
    X, y, _ = simulated(peak, np.c_[[*EVEN, 1]])
    with pytest.warns(UserWarning, match="row 20, the value"):
        mean, std = fit(X, y).predict([[1], [1.6]], return_std=True)
    assert mean[0] < 2 and y[-1] - mean[0] < 3 * std[0]
    assert std[1] < 0.1


def test_a_peak_that_its_slope_bears_out_is_learned():
    def bell(x):
        return np.sin(3 * x[0]) + 5 * np.exp(-(((x[0] - 0.51) / 0.015) ** 2))

    X, y, J = simulated(bell, np.c_[np.linspace(0, 1, 25)])
    assert_allclose(fit(X, y, J).predict(X[[12]]), y[12], rtol=0.05)


def test_a_run_at_a_thin_member_is_no_outlier():
    X = 0.1 + 34.9 * stats.qmc.LatinHypercube(4, seed=2).random(10)
    X[-1] = [0.1, 20, 0.1, 10]
    _, y, J = simulated(lambda x: np.sum(np.arange(1, 5) / x), X)
    assert_allclose(fit(X, y, J).predict(X[-1:]), y[-1], rtol=0.1)


@pytest.mark.filterwarnings("ignore:y jumps")
@pytest.mark.parametrize("kind", [TangentSurrogate, TangentMLPRegressor])
def test_a_saturated_region_is_learned(kind):
    X = np.random.default_rng(0).uniform(size=(500, 2))
    y = np.where(X[:, 0] > 0.8, 100.0, X[:, 0] + X[:, 1] ** 2)
    model = kind(random_state=0).fit(X[:100], y[:100])
    assert_allclose(np.median(model.predict(X[X[:, 0] > 0.85])), 100, rtol=0.2)


def test_failure_codes_are_found_even_if_they_fill_a_region():
    X = np.random.default_rng(0).uniform(size=(40, 2))
    y = np.where(X[:, 0] > 0.8, -999, X[:, 0] + X[:, 1] ** 2)
    with pytest.warns(UserWarning, match="set aside"):
        model = fit(X, y)
    assert model.outliers_.tolist() == np.flatnonzero(y < 0).tolist()
    assert relative_error(model, X, X[:, 0] + X[:, 1] ** 2) < 0.01


def test_a_known_noise_is_taken_as_given():
    rng = np.random.default_rng(0)
    X = rng.uniform(size=(30, 2))
    y = np.sin(3 * X) + rng.normal(0, 0.05, X.shape)
    model = fit(X, y, noise=[0, 0.05])
    assert_allclose(model.noise_, [0, 0.05], atol=1e-6)
    assert_allclose(model.predict(X)[:, 0], y[:, 0], atol=1e-3)
    assert np.abs(model.predict(X) - np.sin(3 * X))[:, 1].mean() < 0.03


def test_exact_forces_of_a_turning_molecule_are_not_blamed():
    rng, (i, j) = np.random.default_rng(0), np.triu_indices(3, 1)
    rest = rng.standard_normal((3, 3))

    def lengths(x):
        atoms = x.reshape(3, 3)
        return np.sqrt(((atoms[i] - atoms[j]) ** 2).sum(axis=1))

    def pose():
        turn = Rotation.from_rotvec(0.5 * rng.standard_normal(3))
        return turn.apply(rest + 0.01 * rng.standard_normal((3, 3))).ravel()

    X = np.array([pose() for _ in range(40)])
    _, y, J = simulated(lambda x: np.sum((lengths(x) - lengths(rest)) ** 2), X)
    assert not check_derivatives(X, y, Tangents.from_jacobian(X, y, J)).suspects


def test_one_partial_in_a_wrong_unit_does_not_spoil_the_other_64():
    rng = np.random.default_rng(0)
    X, w = rng.uniform(-1, 1, (230, 65)), rng.normal(size=65) / 8
    y, J = np.sin(X @ w) + 2 * X @ w, np.outer(np.cos(X @ w) + 2, w)
    J[:, 3] *= 1000
    with pytest.warns(UserWarning, match="column 3"):
        model = fit(X[:30], y[:30], J[:30], 3)
    assert relative_error(model, X[30:], y[30:]) < 0.2


def test_five_inputs_stand_out_among_129():
    X = np.random.default_rng(0).uniform(size=(500, 129))
    a, b, c, d, e = X[:, :5].T
    y = 10 * np.sin(np.pi * a * b) + 20 * (c - 0.5) ** 2 + 10 * d + 5 * e
    assert relative_error(fit(X[:200], y[:200]), X[200:], y[200:]) < 0.2


def test_cheap_runs_help_on_forresters_pair():
    def expensive(x):
        return (6 * x - 2) ** 2 * np.sin(12 * x - 4)

    x, grid = np.linspace(0, 1, 11), np.linspace(0, 1, 201)
    Y = np.c_[expensive(x), expensive(x) / 2 + 10 * x - 10]
    Y[[1, 2, 3, 5, 7, 8, 9], 0] = np.nan
    model = pickle.loads(pickle.dumps(fit(x[:, None], Y, None, "auto")))
    misses = model.predict(grid[:, None])[:, 0] - expensive(grid)
    assert np.sqrt(np.mean(misses**2)) < 0.15 * expensive(grid).std()


def test_a_false_invariance_costs_little():
    X = np.random.default_rng(0).uniform(size=(260, 2))
    y, model = np.sin(3 * X).sum(axis=1), TangentSurrogate(random_state=0)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*invariance")
        model.fit(X[:60], y[:60], tangents=np.array([[[1.0, 1]]]))
    assert relative_error(model, X[60:], y[60:]) < 0.01

"""The defaults, on raw data. Any warning fails a test."""

import numpy as np
import pytest
from sklearn.datasets import load_diabetes, load_digits, make_friedman1
from sklearn.linear_model import RidgeCV
from sklearn.model_selection import train_test_split
from support import SHORT, relative_error, surface

from sktangent import TangentMLPClassifier, TangentMLPRegressor, Tangents

X, y, JACOBIAN = surface(40)
X_TEST, Y_TEST, _ = surface(500, seed=1)


def noisy(values, share):
    noise = np.random.default_rng(0).standard_normal(values.shape)
    return values + share * values.std(axis=0) * noise


def fit(y, jacobian=None, **params):
    tangents = None if jacobian is None else Tangents.from_jacobian(X, y, jacobian)
    return TangentMLPRegressor(random_state=0, **params).fit(X, y, tangents=tangents)


def test_digits():
    X, X_test, y, y_test = train_test_split(
        *load_digits(return_X_y=True), random_state=0
    )
    assert TangentMLPClassifier(random_state=0).fit(X, y).score(X_test, y_test) >= 0.96


def test_diabetes_is_near_a_linear_model():
    data = load_diabetes(return_X_y=True, scaled=False)
    X, X_test, y, y_test = train_test_split(*data, random_state=0)
    ours, linear = (
        model.fit(X, y).score(X_test, y_test)
        for model in (TangentMLPRegressor(random_state=0), RidgeCV())
    )
    assert ours > linear - 0.04


def test_a_noisy_table_is_not_overfitted():
    X, y = make_friedman1(1300, noise=1, random_state=0)
    model = TangentMLPRegressor(random_state=0).fit(X[:300], y[:300])
    assert model.score(X[300:], y[300:]) > 0.88


def test_few_exact_rows_of_a_wavy_curve_are_not_taken_for_noise():
    x = np.random.default_rng(1).random((20, 1))
    grid = np.linspace(x.min(), x.max(), 200)[:, None]
    y, slope = x * np.sin(14 * x), np.sin(14 * x) + 14 * x * np.cos(14 * x)
    tangents, errors = Tangents.from_jacobian(x, y[:, 0], slope), []
    alphas = []
    for seed in range(5):  # A start, or rounding, moves one error by a factor of ten.
        model = TangentMLPRegressor(random_state=seed).fit(
            x, y[:, 0], tangents=tangents
        )
        alphas.append(model.alpha_)
        errors.append(relative_error(model, grid, (grid * np.sin(14 * grid))[:, 0]))
    assert np.median(alphas) < 1e-9 and np.median(errors) < 2e-3


def test_a_decay_that_leaves_a_constant_is_named():
    x = np.random.default_rng(0).standard_normal((40, 2))
    with pytest.warns(UserWarning, match="alpha=1 has shrunk the weights to zero"):
        model = TangentMLPRegressor(alpha=1, random_state=0).fit(x, x[:, 0])
    assert model.predict(x).std() < 1e-3


def test_the_weights_follow_the_noise():
    exact, bad_partials = fit(y, JACOBIAN), fit(y, noisy(JACOBIAN, 0.5))
    bad_values = fit(noisy(y, 0.3), JACOBIAN)
    assert exact.solver_ == "gauss-newton"
    assert bad_partials.mu_ < 0.1 < 3 < bad_values.mu_
    assert exact.alpha_ < bad_values.alpha_ / 100
    assert relative_error(exact, X_TEST, Y_TEST) < 0.002
    assert relative_error(bad_partials, X_TEST, Y_TEST) < 0.05
    assert relative_error(bad_values, X_TEST, Y_TEST) < 0.1


@pytest.mark.filterwarnings(SHORT)
@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("mu", 0.37),
        ("alpha", 0.011),
        ("learning_rate_init", 0.004),
        ("batch_size", 7),
        ("hidden_layer_sizes", (5, 4)),
        ("solver", "sgd"),
    ],
)
def test_a_given_value_is_obeyed(name, value):
    model = fit(y, JACOBIAN, max_iter=100, **{name: value})
    assert getattr(model, f"{name}_") == value
    assert model.n_iter_ <= model.max_iter_ == 100
    if name == "mu":
        assert np.log(model.tangent_balance_).mean() == pytest.approx(0, abs=1e-9)
    if name in ("learning_rate_init", "batch_size"):
        assert model.solver_ in ("adam", "soap")


def test_a_false_invariance_is_weakened_and_a_true_one_kept():
    X = np.random.default_rng(0).standard_normal((1200, 4))
    y = X[:, 0] > 0
    false, true = (
        TangentMLPClassifier((16,), random_state=0).fit(
            X[:200], y[:200], tangents=np.eye(4)[None, [column]]
        )
        for column in (0, 1)
    )
    assert false.mu_ < true.mu_ == 15
    assert false.score(X[200:], y[200:]) > 0.94


def with_cell(jacobian, factor):
    jacobian = jacobian.copy()
    jacobian[7, 0] *= factor
    return jacobian


@pytest.mark.parametrize(
    "wrong", [JACOBIAN * [1, 57.3, 1], 0 * JACOBIAN, with_cell(JACOBIAN, 1e4)]
)
def test_derivatives_that_contradict_the_values_are_named_and_do_no_harm(wrong):
    with pytest.warns(UserWarning, match="check_derivatives") as caught:
        model = fit(y, wrong)
    assert caught[0].filename == __file__
    assert relative_error(model, X_TEST, Y_TEST) < 0.1


def test_a_warm_start_on_more_rows_chooses_its_weights_again():
    model = TangentMLPRegressor(warm_start=True, random_state=0)
    few = X[:12], noisy(y, 0.5)[:12]
    model.fit(*few, tangents=Tangents.from_jacobian(*few, JACOBIAN[:12]))
    model.fit(X, y, tangents=Tangents.from_jacobian(X, y, JACOBIAN))
    assert relative_error(model, X_TEST, Y_TEST) < 0.005


def test_a_stream_of_noisy_rows_is_averaged():
    def error(**params):
        model = TangentMLPRegressor(random_state=0, **params)
        for seed in range(2, 300):
            X, y, jacobian = surface(64, seed)
            y += np.random.default_rng(seed).standard_normal(64)
            model.partial_fit(X, y, tangents=Tangents.from_jacobian(X, y, jacobian))
        return relative_error(model, X_TEST, Y_TEST)

    assert error() < 0.7 * error(learning_rate="constant")

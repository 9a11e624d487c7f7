"""Held-out rows, biased gradients, kinks and jumps, and noise that varies."""

import pickle
import warnings

import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import numerical_jacobian, relative_error, small, surface

from sktangent import (
    DifferentialPCA,
    ParityDisplay,
    Tangents,
    TangentSurrogate,
    check_derivatives,
    make_tangent_pipeline,
)


def quick(n_members=2, **params):
    return TangentSurrogate(
        n_members, hidden_layer_sizes=(8,), random_state=0, **params
    )


def fit(model, X, y, slopes):
    return model.fit(X, y, tangents=Tangents.from_jacobian(X, y, slopes))


def square(n, seed=0, d=2):
    return np.random.default_rng(seed).uniform(size=(n, d))


def coverage(model, X, y):
    mean, std = model.predict(X, return_std=True)
    return np.mean(abs(mean - y) < 1.96 * std)


@pytest.fixture(scope="module")
def noisy():
    X, y, _ = surface(80)
    y += 0.1 * np.random.default_rng(0).standard_normal(80)
    return quick().fit(X, y), y


def test_held_out_rows_err_as_new_ones_do(noisy):
    model, y = noisy
    found, std = model.held_out_prediction_, model.held_out_std_
    assert found.shape == std.shape == y.shape
    assert_array_equal(np.isnan(found), np.isnan(std))
    assert 20 <= np.isfinite(found).sum() < 80
    assert 0.06 < np.sqrt(np.nanmean((found - y) ** 2)) < 0.25


def test_the_parity_plot_needs_no_test_rows_and_no_gradients(noisy):
    model, y = noisy
    display = ParityDisplay.from_held_out(model, y)
    rows = np.isfinite(model.held_out_std_)
    assert_array_equal(display.y_true, y[rows])
    assert_array_equal(display.y_pred, model.held_out_prediction_[rows])
    assert (display.y_std > model.noise_).all()
    X, y_new, _ = surface(9, 1)
    display = ParityDisplay.from_estimator(model, X, y_new)
    assert_array_equal(display.y_std, model.predict(X, return_std=True)[1])
    assert len(display.figure_.axes) == 1
    plt.close("all")
    with pytest.raises(ValueError, match="y has shape"):
        ParityDisplay.from_held_out(model, y_new)
    with pytest.raises(ValueError, match="TangentMLPRegressor, which holds out no"):
        ParityDisplay.from_held_out(small(), y)


@pytest.mark.parametrize("n", [1, 2, 3])
@pytest.mark.parametrize("has_slopes", [False, True])
def test_very_few_runs_give_wide_bars(n, has_slopes):
    X, new = np.linspace(0.2, 0.9, n)[:, None], np.linspace(0, 1, 50)[:, None]
    y = np.sin(6 * X[:, 0])
    model = fit(quick(), X, y, 6 * np.cos(6 * X)) if has_slopes else quick().fit(X, y)
    assert model.held_out_prediction_.shape == (n,)
    assert coverage(model, new, np.sin(6 * new[:, 0])) > 0.6


def test_five_runs_with_slopes_give_a_curve_though_no_four_of_them_do():
    def damped(x):
        return np.exp(-x / 5) * np.sin(x), np.exp(-x / 5) * (np.cos(x) - np.sin(x) / 5)

    x, grid = np.c_[[0.3, 2.2, 4, 5.6, 9.6]], np.linspace(0, 10, 50)[:, None]
    (y, slopes), truth = damped(x), damped(grid)[0][:, 0]
    models = [
        fit(TangentSurrogate(random_state=s), x, y[:, 0], slopes) for s in range(5)
    ]
    assert np.median([relative_error(model, grid, truth) for model in models]) < 0.025


def test_a_step_along_a_constant_column_has_a_bar():
    X = np.c_[square(12, d=1), np.ones(12)]
    y = np.sin(3 * X[:, 0])
    model = fit(quick(), X, y, np.c_[3 * np.cos(3 * X[:, 0]), 2 * X[:, 1]])
    assert coverage(model, np.add(X, [0, 0.3]), y + 1.3**2 - 1) == 1


def test_bars_behind_a_projection_include_what_it_drops():
    X, w = square(340, d=6), np.array([3, 0.3, 0.3, 0.3, 0.3, 0.3])
    y, slopes = np.sin(X * w * 2).sum(axis=1), 2 * w * np.cos(X * w * 2)
    model = make_tangent_pipeline(DifferentialPCA(1), quick())
    assert coverage(fit(model, X[:40], y[:40], slopes[:40]), X[40:], y[40:]) > 0.8


def bowl(X):
    return np.sin(2 * X).sum(axis=1), 2 * np.cos(2 * X)


@pytest.fixture(scope="module")
def biased():
    """A fit of values that are 1.15 times their gradients' function, and tilted."""
    X = square(30, d=3)
    h, slopes = bowl(X)
    y = 1.15 * h + 0.1 * X[:, 0]
    tangents = Tangents.from_jacobian(X, y, slopes)
    assert not check_derivatives(X, y, tangents).suspects
    return quick().fit(X, y, tangents=tangents)


def test_biased_gradients_are_corrected_by_the_values(biased):
    X = square(200, 1, 3)
    h, slopes = bowl(X)
    y = 1.15 * h + 0.1 * X[:, 0]
    assert relative_error(biased, X, y) < 0.02
    assert coverage(biased, X, y) > 0.8
    assert_allclose(biased.predict_jacobian(X), 1.15 * slopes + [0.1, 0, 0], atol=0.1)
    assert biased.derivative_noise_.min() > 0.05


def test_a_corrected_model_is_stored_and_has_its_derivatives(biased):
    assert "siblings" in [m.kind for m in biased._predictor.committee.members]
    X, twin = square(5, 2, 3), pickle.loads(pickle.dumps(biased))
    assert_array_equal(twin.predict(X, True), biased.predict(X, True))
    found = numerical_jacobian(biased.predict_jacobian, X, 3e-3)
    assert_allclose(biased.predict_hessian(X), found, atol=0.01)
    for member in biased._predictor.committee.members:
        f = biased._predictor.committee.observations.functional._replace(x=X)
        expected = member.covariance(f, f, 0).diagonal()
        assert_allclose(member.variance(f).ravel(), expected, rtol=0.05, atol=1e-9)


def test_right_gradients_get_no_correction():
    X = square(30, d=3)
    model = fit(quick(), X, *bowl(X))
    assert "siblings" not in [m.kind for m in model._predictor.committee.members]


def broken(X, jump, bend):
    """A smooth surface that jumps and bends along a = 0.5."""
    (y, slopes), past = bowl(X), X[:, 0] > 0.5
    slopes[:, 0] += bend * past
    return y + past * (jump + bend * (X[:, 0] - 0.5)), slopes


def test_a_jump_gets_a_warning_and_bars_that_widen_there():
    X, new = square(50), square(1000, 1)
    with pytest.warns(UserWarning, match="y jumps between.*change of regime"):
        model = fit(quick(), X, *broken(X, 2, 0))
    std, gaps = model.predict(new, return_std=True)[1], abs(new[:, 0] - 0.5)
    assert np.median(std[gaps < 0.03]) > 2 * np.median(std[gaps > 0.3])
    assert coverage(model, new, broken(new, 2, 0)[0]) > 0.85


def test_the_bars_cover_a_kink():
    X, new = square(40), square(300, 1) * [0.1, 1] + [0.45, 0]
    assert (
        coverage(fit(quick(), X, *broken(X, 0, -6)), new, broken(new, 0, -6)[0]) > 0.8
    )


def test_noise_that_varies_is_predicted():
    X, new = square(200), square(50, 1)
    (y, slopes), rng = bowl(X), np.random.default_rng(1)
    sizes = 0.005 * 30 ** X[:, 0]
    y += sizes * rng.standard_normal(200)
    model = fit(quick(1), X, y, slopes + 3 * sizes[:, None] * rng.normal(size=(200, 2)))
    ratios = model.predict_noise(new) / (0.005 * 30 ** new[:, 0])
    assert np.quantile(np.abs(np.log2(ratios)), 0.9) < 1
    twin = pickle.loads(pickle.dumps(model))
    assert_array_equal(twin.predict_noise(new), model.predict_noise(new))


def test_even_noise_is_predicted_as_even(noisy):
    assert_array_equal(noisy[0].predict_noise(surface(5)[0]), noisy[0].noise_[0])


def test_a_warm_start_keeps_the_held_out_rows_and_adds_its_new_ones():
    X, y, slopes = surface(22)
    model = fit(quick(warm_start=True), X[:20], y[:20], slopes[:20])
    before, expected = model.held_out_prediction_, model.predict(X[20:])
    fit(model, X, y, slopes)
    assert_allclose(model.held_out_prediction_, np.r_[before, expected])


def test_a_warm_start_far_from_the_old_runs_starts_anew():
    X = np.r_[square(12), [[4, 4]]]
    y, slopes = bowl(X / 4)
    model = fit(quick(warm_start=True), X[:12], y[:12], slopes[:12] / 4)
    cold = fit(quick(), X, y, slopes / 4)
    assert_array_equal(fit(model, X, y, slopes / 4).predict(X), cold.predict(X))


def test_no_factor_narrows_a_bar_below_the_misfit_at_exact_runs(monkeypatch):
    monkeypatch.setattr("sktangent._surrogate._calibration._factor", lambda _: 1e-3)
    X = square(20)
    model = fit(quick(), X, np.exp(X).sum(axis=1), np.exp(X))
    nugget = min(model.noise_[0], 2e-4 * np.exp(X).sum(axis=1).std())
    assert model.predict(X, return_std=True)[1].min() > nugget / 2


@pytest.mark.parametrize("seed", range(3))
def test_noisy_counts_of_long_tailed_inputs_do_not_blow_up(seed):
    rng = np.random.default_rng(seed)
    X = rng.lognormal(0, 0.8, (2150, 4))
    y = rng.negative_binomial(0.5, 0.5 / (0.5 + X[:, 0] / (0.5 + X[:, 1])))
    model = TangentSurrogate(outliers="keep", random_state=0)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*jumps")
        model.fit(X[:150], y[:150])
    inside = X[150:].clip(X[:150].min(axis=0), X[:150].max(axis=0))
    assert np.abs(model.predict(inside)).max() < 2.5 * y[:150].max()

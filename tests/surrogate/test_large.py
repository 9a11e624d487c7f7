"""Hundreds of inputs, and fields."""

import pickle
import tracemalloc

import numpy as np
import pytest
import skops.io
from numpy.testing import assert_allclose
from support import numerical_jacobian

from sktangent import TangentMLPRegressor, Tangents, TangentSurrogate

D, M = 160, 90
AXES = np.random.default_rng(0).standard_normal((2, D)) * (3 / D) ** 0.5


def wide(n, seed=0):
    X = np.random.default_rng(seed).uniform(-1, 1, (n, D))
    a, b = AXES @ X.T
    return X, np.sin(a) + b**2 / 2, np.c_[np.cos(a), b] @ AXES


def powers(n, seed=0):
    X, sizes = np.random.default_rng(seed).uniform(0.6, 1.4, (n, D)), AXES[0] ** 2
    return X, X**-3 @ sizes, -3 * X**-4 * sizes


def field(n, seed=0):
    """Both ends are fixed, and the second half is in another unit."""
    X, s = np.random.default_rng(seed).uniform(1, 2, (n, 2)), np.linspace(0, 1, M)
    a, b = X.T[..., None]
    size = s * (1 - s) * np.where(s < 0.5, 1, 1e-9)
    slopes = [2 * s * np.cos(2 * a * s) / b, -np.sin(2 * a * s) / b**2]
    return X, size * np.sin(2 * a * s) / b, np.stack(slopes, axis=2) * size[:, None]


def fit(X, y, slopes, n_members=1, **params):
    model = TangentSurrogate(n_members, random_state=0, **params)
    return model.fit(X, y, tangents=Tangents.from_jacobian(X, y, slopes))


def error(model, runs):
    """Return the worst output's."""
    X, y, _ = runs(200, 9)
    errors = np.sqrt(np.mean((model.predict(X) - y) ** 2, axis=0))
    return np.max(errors / (y.std(axis=0) + 1e-100))


@pytest.fixture(scope="module")
def models():
    return {wide: fit(*wide(25), 2), field: fit(*field(15), 2)}


both = pytest.mark.parametrize("runs", [wide, field])


@both
def test_it_is_accurate_and_its_bars_fit(models, runs):
    model, (X, y, slopes) = models[runs], runs(200, 9)
    assert error(model, runs) < 0.03
    pairs = (model.predict(X, True), y), (model.predict_jacobian(X, True), slopes)
    for (mean, std), truth in pairs:
        z = np.abs(mean - truth)[std > 0] / std[std > 0]
        assert np.mean(z < 1.96) > 0.75 and np.median(std) < 0.1 * truth.std()
    assert np.isfinite(model.held_out_prediction_).mean() > 0.5


def test_a_fixed_boundary_is_exact(models):
    mean, std = models[field].predict(field(5, 1)[0], return_std=True)
    assert_allclose([mean[:, [0, -1]], std[:, [0, -1]]], 0, atol=1e-30)


@both
def test_derivatives_are_those_of_the_prediction(models, runs):
    model, X = models[runs], runs(2, 3)[0]
    jacobian, v = model.predict_jacobian(X), np.cos(X)[:, None]
    unit = np.abs(jacobian).max()
    expected = numerical_jacobian(model.predict, X, 1e-3)
    assert_allclose(jacobian, expected, atol=1e-3 * unit)
    along = np.einsum("n...d,nd->n...", jacobian, v[:, 0])
    assert_allclose(model.predict_derivative(X, v)[:, 0], along, atol=1e-6 * unit)
    expected = numerical_jacobian(model.predict_jacobian, X, 1e-3)
    assert_allclose(model.predict_hessian(X), expected, atol=1e-3 * unit)


@both
def test_it_is_stored_whole(models, runs):
    model, X = models[runs], runs(3, 3)[0]
    trusted = ["sktangent._surrogate.TangentSurrogate"]
    copies = pickle.loads(pickle.dumps(model)), skops.io.dumps(model)
    for copy in (copies[0], skops.io.loads(copies[1], trusted)):
        assert_allclose(copy.predict(X, True), model.predict(X, True), rtol=1e-5)


@both
def test_it_suggests_runs(models, runs):
    model, (X, y, _) = models[runs], runs(25)
    assert model.suggest(n_points=2).shape == (2, X.shape[1])
    output = 20 * (y.ndim - 1)
    best = model.predict(model.suggest(goal="minimize", output=output)).ravel()[output]
    assert best < np.quantile(y.reshape(25, -1)[:, output], 0.1)


def test_like_inputs_learn_one_power_law():
    assert error(fit(*powers(20)), powers) < 0.02


@pytest.mark.parametrize("share", [0.2, 1])
def test_missing_partials(share):
    X, y, slopes = wide(30)
    slopes[::2][np.random.default_rng(0).random((15, D)) < share] = np.nan
    y[1] = np.nan
    assert error(fit(X, y, slopes, 2), wide) < 0.5


def test_directional_derivatives_beat_values_alone():
    X, _, _ = wide(30)
    v, y = np.random.default_rng(0).standard_normal((30, 6, D)), X @ AXES[0]

    def plane(n, seed):
        return (X := wide(n, seed)[0]), X @ AXES[0], None

    model = TangentSurrogate(1, random_state=0)
    assert error(model.fit(X, y), plane) > 0.6
    assert (
        error(model.fit(X, y, tangents=Tangents(X, v, v @ AXES[0], y=y)), plane) < 0.2
    )


def test_gaps_in_a_field():
    X, y, slopes = field(15)
    y[np.random.default_rng(0).random(y.shape) < 0.1] = np.nan
    slopes[:, 30:33] = np.nan
    assert error(fit(X, y, slopes, 2), field) < 0.05


def test_a_few_outputs_of_many_inputs_are_fitted_apart():
    X, y, slopes = powers(20)
    Y, J = np.c_[y, X @ AXES[1]], np.stack([slopes, np.tile(AXES[1], (20, 1))], axis=1)
    Y[3:, 1] = np.nan
    model, (X, y, _) = fit(X, Y, J), powers(50, 9)
    assert_allclose(model.predict(X), np.c_[y, X @ AXES[1]], atol=0.1 * y.std())


def test_wild_runs_are_named_and_not_learned():
    X, y, slopes = powers(30)
    y[4], y[7], slopes[11] = -999, y[7] + 40 * y.std(), -slopes[11]
    with pytest.warns(UserWarning, match="row 4, the value"):
        model = fit(X, y, slopes)
    assert model.outliers_.tolist() == [4, 7, 11]
    assert error(model, powers) < 0.05


def test_a_wrong_sign_is_named_and_mended():
    X, y, slopes = wide(25)
    with pytest.warns(UserWarning, match="wrong sign or unit"):
        assert error(fit(X, y, -slopes), wide) < 0.4


def test_noise_is_measured_and_not_learned():
    X, y, slopes = powers(40)
    noise = 0.3 * y.std()
    model = fit(X, y + noise * np.random.default_rng(1).standard_normal(40), slopes)
    assert 0.6 < model.noise_[0] / noise < 1.5
    assert error(model, powers) * y.std() < min(0.7 * noise, model.expected_error_[0])


@pytest.mark.parametrize("n", [1, 2, 4])
@both
def test_very_few_runs_have_wide_bars(runs, n):
    X, y, _ = runs(50, 9)
    mean, std = fit(*runs(n), "auto").predict(X, return_std=True)
    assert np.mean(np.abs(mean - y) <= 1.96 * std) > 0.6


def test_a_warm_start_skips_the_search_unless_surprised():
    X, y, slopes = powers(22)
    model = fit(X[:20], y[:20], slopes[:20], warm_start=True)
    searched = model.cv_results_
    model.fit(X, y, tangents=Tangents.from_jacobian(X, y, slopes))
    assert model.cv_results_ is searched and error(model, powers) < 0.02
    model.fit(X, -y, tangents=Tangents.from_jacobian(X, -y, -slopes))
    assert model.cv_results_ is not searched


def test_nothing_grows_with_the_square_of_the_inputs():
    X = np.random.default_rng(0).uniform(size=(4, 4000))
    tracemalloc.start()
    model = fit(X, (X**2).sum(axis=1), 2 * X)
    model.predict_jacobian(X[:1], return_std=True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 4000**2 * 0.8
    with pytest.raises(MemoryError, match=r"GB.*predict_derivative"):
        model.predict_hessian(np.broadcast_to(X[0], (20_000, 4000)))


@pytest.mark.parametrize("activation", ["silu", "tanh"])
def test_the_regressor_is_no_worse_than_a_plane(activation):
    (X, y, slopes), (Z, truth, _) = powers(15), powers(200, 9)
    model = TangentMLPRegressor((8, 8), activation, max_iter=20, random_state=0)
    model.fit(X, y, tangents=Tangents.from_jacobian(X, y, slopes))
    plane = y.mean() + (Z - X.mean(axis=0)) @ slopes.mean(axis=0)
    assert (
        error(model, powers)
        < 1.1 * np.sqrt(np.mean((plane - truth) ** 2)) / truth.std()
    )


@pytest.mark.parametrize(("n_known", "most"), [(15, 0.1), (9, 0.5)])
def test_a_wrong_cell_of_a_field_is_named_and_not_learned(n_known, most):
    X, y, slopes = field(15)
    y[4, 30], y[n_known:, 30] = 1e4 * y[4, 30], np.nan
    with pytest.warns(UserWarning, match="row 4, the value of output 30"):
        assert error(fit(X, y, slopes, 2), field) < most


def test_outputs_with_little_in_common_keep_their_own_smoothness():
    """Rough ones, such as a field's last modes, must not spoil the smooth ones."""
    waves = np.random.default_rng(0).standard_normal((2, 18)) * np.repeat(
        [1, 30], [4, 14]
    )

    def runs(n, seed):
        X = np.random.default_rng(seed).uniform(0, 1, (n, 2))
        return X, np.sin(X @ waves), np.cos(X @ waves)[..., None] * waves.T

    model, (X, y, _) = fit(*runs(20, 0), 2, outliers="keep"), runs(100, 1)
    assert np.abs(model.predict(X) - y)[:, :4].mean() < 1e-3
    covariance, std = model.predict(X, return_cov=True)[1], model.predict(X, True)[1]
    assert_allclose(np.diagonal(covariance).T ** 0.5, std, rtol=1e-2, atol=1e-5)
    copy = pickle.loads(pickle.dumps(model))
    assert_allclose(copy.predict(X, True), model.predict(X, True), atol=1e-6)

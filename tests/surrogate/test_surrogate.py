import pickle

import joblib
import matplotlib.pyplot as plt
import numpy as np
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import GridSearchCV
from sklearn.utils import estimator_checks
from support import numerical_jacobian, relative_error, surface

from sktangent import ParityDisplay, Tangents, TangentSurrogate, make_tangent_scorer

X, y, JACOBIAN = surface(20)
TANGENTS = Tangents.from_jacobian(X, y, JACOBIAN)
X_TEST, Y_TEST, JACOBIAN_TEST = surface(300, seed=1)


def quick(n_members=2, **params):
    return TangentSurrogate(
        n_members, hidden_layer_sizes=(8,), random_state=0, **params
    )


@pytest.fixture(scope="module")
def model():
    return TangentSurrogate(random_state=0).fit(X, y, tangents=TANGENTS)


def test_twenty_runs_give_three_digits_and_bars_that_hold(model):
    assert relative_error(model, X_TEST, Y_TEST) < 1e-3
    for method, truth in [
        (model.predict, Y_TEST),
        (model.predict_jacobian, JACOBIAN_TEST),
    ]:
        mean, std = method(X_TEST, return_std=True)
        assert mean.shape == std.shape == truth.shape
        assert np.mean(abs(mean - truth) < 1.96 * std) > 0.8
        assert np.median(abs(mean - truth) / std) > 0.15
    error = relative_error(model, X_TEST, Y_TEST) * Y_TEST.std()
    assert 0.25 < model.expected_error_[0] / error < 10


def test_bars_on_noisy_runs_are_about_as_wide_as_the_errors():
    ratios = []
    for seed in range(3):
        rows, values, _ = surface(60, seed)
        values += 0.1 * np.random.default_rng(seed).standard_normal(60)
        mean, std = quick().fit(rows, values).predict(X_TEST, return_std=True)
        ratios.append((mean - Y_TEST) / std)
    assert 0.4 < np.sqrt(np.mean(np.square(ratios))) < 1.5


def test_thirty_features_are_learned_from_as_many_runs():
    rows = np.random.default_rng(0).uniform(-1, 1, (230, 30))
    a, b = np.random.default_rng(1).normal(size=(2, 30)) / 4
    values = np.sin(rows @ a) + (rows @ b) ** 2
    partials = np.outer(np.cos(rows @ a), a) + np.outer(2 * rows @ b, b)
    tangents = Tangents.from_jacobian(rows, values, partials)[:30]
    model = TangentSurrogate(3, random_state=0)
    model.fit(rows[:30], values[:30], tangents=tangents)
    assert relative_error(model, rows[30:], values[30:]) < 0.1
    mean, std = model.predict(rows[30:], return_std=True)
    assert np.mean(abs(mean - values[30:]) < 1.96 * std) > 0.8


def test_derivatives_are_those_of_the_prediction(model):
    jacobian, std = model.predict_jacobian(X_TEST[:9], return_std=True)
    # A process sums huge terms that cancel, so short steps would drown in rounding.
    # Long ones do not, and Richardson's extrapolation removes their error.
    short, long = (
        numerical_jacobian(model.predict, X_TEST[:9], h) for h in (0.01, 0.02)
    )
    assert_allclose(jacobian, (4 * short - long) / 3, rtol=1e-4)
    along, spread = model.predict_derivative(X_TEST[:9], 2 * np.eye(3)[None], True)
    assert_allclose(along, 2 * jacobian, rtol=1e-7)
    assert_allclose(spread, 2 * std, rtol=1e-2)


@pytest.mark.parametrize("factor", [-1e4, -3, 10, 1e4])
def test_a_row_far_outside_is_finite_with_a_wide_bar(model, factor):
    mean, std = model.predict(factor * X[:1], return_std=True)
    assert np.isfinite([mean, std]).all()
    assert std > 0.1 * y.std()


def test_the_noise_is_found_in_raw_units_and_left_out_of_the_bars():
    rows, values, partials = surface(150)
    rng, sizes = np.random.default_rng(0), np.array([0.1, 0.0005, 30])
    values += 0.05 * rng.standard_normal(150)
    partials += sizes * rng.standard_normal((150, 3))
    model = quick().fit(
        rows, values, tangents=Tangents.from_jacobian(rows, values, partials)
    )
    assert_allclose(model.noise_, [0.05], rtol=0.25)
    assert_allclose(model.derivative_noise_, [sizes], rtol=0.25)
    assert model.predict(X_TEST, return_std=True)[1].mean() < 0.025


def test_unknown_values_and_partials_leave_the_rest_counting():
    both = np.c_[y, -2 * y]
    both[3:, 0] = both[:5, 1] = np.nan
    partials = np.stack([JACOBIAN, -2 * JACOBIAN], axis=1)
    partials[::2, :, 1] = np.nan
    model = quick().fit(X, both, tangents=Tangents.from_jacobian(X, both, partials))
    assert_allclose(model.predict(X_TEST), np.c_[Y_TEST, -2 * Y_TEST], atol=0.1)
    assert model.score(X, both) > 0.999
    assert model.predict_jacobian(X, return_std=True)[1].shape == (20, 2, 3)


def test_directional_derivatives_help():
    v = np.random.default_rng(0).standard_normal((20, 2, 3)) * X.std(axis=0)
    tangents = Tangents(X, v, np.einsum("nkd,nd->nk", v, JACOBIAN), y=y)
    alone, helped = quick().fit(X, y), quick().fit(X, y, tangents=tangents)
    assert alone.derivative_noise_ is None
    assert helped.derivative_noise_.shape == (1, 2)
    errors = [relative_error(m, X_TEST, Y_TEST) for m in (alone, helped)]
    assert errors[1] < errors[0] / 3 < 0.03


def test_a_weight_is_a_precision():
    is_approximate = np.arange(60) % 2 == 0
    rows, values, _ = surface(60)
    values += np.where(is_approximate, 0.3, 0.003) * np.random.default_rng(0).normal(
        size=60
    )
    model = quick().fit(rows, values, sample_weight=np.where(is_approximate, 1, 1e4))
    assert relative_error(model, X_TEST, Y_TEST) < 0.03


@pytest.mark.parametrize("seed", [0, 1, 11])
def test_paths_that_share_their_noise_are_not_counted_many_times(seed):
    rng = np.random.default_rng(seed)
    spots = rng.uniform(-2, 2, (250, 6))
    end = spots.mean(axis=1) + 0.5 * rng.standard_normal(250)
    deltas = np.tile(end[:, None] > 0, 6) / 6
    tangents = Tangents.from_jacobian(spots, end.clip(0), deltas)
    model = quick(3).fit(spots, end.clip(0), tangents=tangents)
    # All assets enter alike, so their deltas are equal.
    assert model.predict_jacobian(spots).std(axis=1).mean() < 0.01


def test_of_many_rows_derivatives_only_a_sample_is_stored():
    rows, values, partials = surface(4000)
    model = quick(1).fit(
        rows, values, tangents=Tangents.from_jacobian(rows, values, partials)
    )
    assert relative_error(model, X_TEST, Y_TEST) < 0.01
    assert model.predict(X_TEST, return_std=True)[1].max() < 0.1
    assert len(pickle.dumps(model)) < rows.nbytes + 220_000


@pytest.mark.parametrize(
    ("rows", "values", "words"),
    [
        (np.ones((5, 10_001)), np.ones(5), "10,000 features.*TangentMLPRegressor"),
        (X, np.ones((20, 100_001)), "100,000 outputs.*TangentMLPRegressor"),
        (X, np.c_[y, y * np.nan], "no known value in column 1"),
        (X, y * np.inf, "inf"),
    ],
)
def test_bad_data_are_refused_and_lose_nothing(model, rows, values, words):
    before = model.predict(X)
    with pytest.raises(ValueError, match=words):
        model.fit(rows, values)
    assert_array_equal(model.predict(X), before)


@pytest.mark.parametrize(
    "params",
    [
        {"n_members": 0},
        {"n_jobs": 0},
        {"hidden_layer_sizes": (200, 200)},
        {"noise": -1},
        {"noise": [1, 2]},
        {"noise": {"lift": 0}},
        {"noise": "none"},
    ],
)
def test_a_bad_parameter_is_named(params):
    with pytest.raises(ValueError, match=next(iter(params))):
        TangentSurrogate(**params).fit(X, y)


def test_members_are_fitted_on_a_cluster_with_the_same_result(capsys):
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        Client(cluster) as client,
        joblib.parallel_config(backend="dask"),
    ):
        there = quick(n_jobs=2, verbose=True).fit(X, y, tangents=TANGENTS)
        done = client.run(lambda dask_worker: dask_worker.state.executed_count)
    assert sum(done.values()) > 0
    assert "2/2" in capsys.readouterr().err
    here = quick().fit(X, y, tangents=TANGENTS)
    assert_allclose(there.predict(X_TEST), here.predict(X_TEST), rtol=1e-3)


def test_a_search_scores_the_derivatives():
    scorer = make_tangent_scorer(TANGENTS)
    search = GridSearchCV(quick(), {"n_members": [1, 2]}, scoring=scorer, cv=2)
    assert search.fit(X, y, tangents=TANGENTS).best_score_ > 0.99


def test_the_parity_plot_draws_the_bars(model):
    display = ParityDisplay.from_estimator(model, X, y, TANGENTS)
    mean, std = model.predict(X, return_std=True)
    (bars,) = display.ax_[0].containers[0].lines[2]
    assert_allclose(np.array(bars.get_segments())[:, 1, 1], mean + 1.96 * std)
    plt.close("all")


@pytest.mark.filterwarnings("ignore:The fit set aside")
@estimator_checks.parametrize_with_checks(
    [TangentSurrogate(1, hidden_layer_sizes=(4,))]
)
def test_estimator_checks(estimator, check):
    check(estimator)


def test_column_names():
    estimator_checks.check_dataframe_column_names_consistency(
        "TangentSurrogate", quick(1)
    )

"""Which runs count, columns that span decades, and members that break down."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import KINDS, SHORT, numerical_jacobian, relative_error, response, small

from sktangent import (
    DifferentialPCA,
    TangentMLPRegressor,
    Tangents,
    TangentSurrogate,
    make_tangent_pipeline,
)

LINE, NEW = np.linspace(0, 1, 12)[:, None], np.linspace(0, 1, 101)[:, None]


def quick(n_members=2):
    return TangentSurrogate(n_members, hidden_layer_sizes=(8,), random_state=0)


def fit(model, X, y, slopes, **options):
    return model.fit(X, y, tangents=Tangents.from_jacobian(X, y, slopes), **options)


def wave(X):
    return np.cos(7 * X[:, 0])


@pytest.mark.filterwarnings("ignore:The fit set aside")
@pytest.mark.parametrize(("value", "weight"), [(np.nan, 1), (0.5, 0), (1e10, 1)])
def test_a_far_run_that_does_not_count_changes_neither_model_nor_box(value, weight):
    X, y = np.r_[LINE, [[500]]], np.r_[wave(LINE), value]
    model = quick().fit(X, y, np.r_[np.ones(12), weight])
    assert_allclose(
        model.predict(NEW), quick().fit(LINE, wave(LINE)).predict(NEW), atol=1e-4
    )
    assert model.suggest(n_points=3).max() <= 1


def test_a_far_run_logged_as_a_huge_number_does_not_set_the_regressors_unit():
    X, y = np.r_[LINE, [[500]]], np.r_[wave(LINE), 1e10]
    with pytest.warns(UserWarning, match="set aside.*row 12,"):
        model = TangentMLPRegressor(random_state=0).fit(X, y)
    assert_allclose(model.input_scale_, LINE.std())
    assert relative_error(model, NEW, wave(NEW)) < 0.2


@pytest.mark.filterwarnings(SHORT)
@pytest.mark.parametrize("kind", KINDS)
def test_a_row_of_no_weight_may_hold_any_number(kind):
    X, y = np.c_[LINE, LINE**2], np.arange(12) % 2
    huge = np.r_[X, [[1e300, 0]]], np.r_[y, 0], np.r_[np.ones(12), 0]
    found, expected = (response(small(kind).fit(*data))(X) for data in (huge, (X, y)))
    assert_allclose(found, expected, atol=1e-9)


def test_a_run_with_derivatives_alone_has_not_failed():
    y = np.where(LINE[:, 0] < 0.4, (LINE[:, 0] - 0.77) ** 2, np.nan)
    model = fit(quick(), LINE, y, 2 * (LINE - 0.77))
    assert_allclose(model.suggest(goal="minimize"), 0.77, atol=0.02)


@pytest.mark.parametrize("name", ["sample_weight", "last__sample_weight"])
def test_a_row_of_no_weight_does_not_lead_a_projection(name):
    X = np.random.default_rng(0).normal(size=(20, 2))
    slopes = np.tile([1.0, 0], (20, 1))
    slopes[:2] = 0, 9
    model = make_tangent_pipeline(DifferentialPCA(1))
    model.steps.append(("last", TangentMLPRegressor(())))
    fit(model, X, X[:, 0], slopes, **{name: 1.0 * (np.arange(20) > 1)})
    assert_allclose(model[0].components_, [[1, 0]], atol=1e-12)


def decades(n, lowest, seed=0):
    """Return rows whose first column spans six decades, a function, and its slopes."""
    u, b = np.random.default_rng(seed).uniform(size=(2, n))
    a = 10 ** (lowest + 6 * u)
    slopes = np.c_[np.cos(6 * u) / (a * np.log(10)), 2 * b]
    return np.c_[a, b], np.sin(6 * u) + b**2, slopes


@pytest.mark.parametrize(("lowest", "sign"), [(-18, 1), (-3, -1), (4, 1)])
def test_decades_are_learned_as_well_as_their_logarithm(lowest, sign):
    (X, y, _), (X_new, y_new, _) = decades(30, lowest), decades(200, lowest, seed=1)
    assert relative_error(quick().fit(sign * X, y), sign * X_new, y_new) < 0.01


def test_derivatives_and_suggestions_follow_the_logarithm():
    X, y, slopes = decades(15, -3)
    model = fit(quick(), X, y, slopes)
    mean, std = model.predict_jacobian(X, return_std=True)
    assert_allclose(mean, slopes, rtol=0.02, atol=0.01)
    along, spread = model.predict_derivative(X, np.eye(2)[None], return_std=True)
    assert_allclose([along, spread], [mean, std], rtol=1e-2)
    row = np.array([[0.2, 0.5]])
    found = numerical_jacobian(model.predict_jacobian, row, 1e-3)
    assert_allclose(model.predict_hessian(row), found, rtol=1e-3, atol=1e-3)
    assert np.isfinite(model.predict([[0, 0.5], [-1, 0.5]], return_std=True)).all()
    rows = model.suggest([(1e-3, 1e3), (0, 1)], 10)
    assert (rows[:, 0] < 1).sum() >= 2
    assert rows[:, 0].min() >= 1e-3


def test_a_plain_function_of_a_wide_column_stays_plain():
    X = decades(30, -3)[0]
    assert (
        not quick(1).fit(X, X[:, 0] / 1000 + X[:, 1])._predictor.logarithms.floors.any()
    )


@pytest.mark.parametrize("lowest", [-18, 0])
def test_the_regressor_takes_the_logarithm_itself(lowest):
    X, y, _ = decades(200, lowest)
    model = TangentMLPRegressor(solver="sgd", random_state=0).fit(X[:100], y[:100])
    assert model.score(X[100:], y[100:]) > 0.9


def test_unknown_partials_do_not_cost_the_processes():
    X = np.random.default_rng(0).uniform(size=(60, 19))
    slopes = np.full(X.shape, np.nan)
    slopes[:2] = 1
    model = fit(quick(), X, X.sum(axis=1), slopes)
    assert "rbf process" in model.cv_results_["description"]


def test_a_constant_output_is_fitted_in_silence():
    X = np.random.default_rng(0).uniform(size=(12, 2))
    model = fit(TangentSurrogate(2, random_state=0), X, np.full(12, -3.0), 0 * X)
    assert_allclose(model.predict(X / 2), -3, rtol=1e-4)


def test_a_warm_start_that_a_new_run_surprises_starts_anew():
    X = np.r_[LINE, [[0.5]]]
    y, slopes = wave(X) + 0.05 * (np.arange(13) == 12), -7 * np.sin(7 * X)
    model = fit(quick().set_params(warm_start=True), LINE, y[:12], slopes[:12])
    cold = fit(quick(), X, y, slopes).predict(NEW)
    assert_array_equal(fit(model, X, y, slopes).predict(NEW), cold)

"""Noise that is not normal, in the regressor and the surrogate alike."""

import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from support import FLAT, relative_error, surface

from sktangent import TangentMLPRegressor, Tangents, TangentSurrogate, check_derivatives

X, y, JACOBIAN = surface(30)
TEST = surface(300, seed=1)[:2]


@pytest.fixture(params=["regressor", "surrogate"])
def model(request):
    if request.param == "regressor":
        return TangentMLPRegressor(random_state=0)
    return TangentSurrogate(2, random_state=0)


def fit(model, X, y, jacobian):
    return model.fit(X, y, tangents=Tangents.from_jacobian(X, y, jacobian))


def test_wild_entries_are_named_in_one_warning_and_set_aside(model):
    values, partials = y.copy(), JACOBIAN.copy()
    values[4] = 1e6
    partials[21, 2] *= -40
    names = ["angle", "{load}", "gap %s"]
    with pytest.warns(
        UserWarning, match="row 4, the value; row 21.*'gap %s'"
    ) as caught:
        fit(model, pd.DataFrame(X, columns=names), values, partials)
    assert len(caught) == 1
    assert_array_equal(model.outliers_, [4, 21])
    assert relative_error(model, pd.DataFrame(TEST[0], columns=names), TEST[1]) < 0.003


def test_a_wild_value_is_found_without_derivatives(model):
    rows, values, _ = surface(60)
    values[9] += 8 * values.std()
    with pytest.warns(UserWarning, match="row 9,"):
        model.fit(rows, values)
    assert relative_error(model, *TEST) < 0.03


def test_copies_of_noisy_rows_are_no_evidence(model):
    rng = np.random.default_rng(0)
    noisy = y + 0.3 * y.std() * rng.standard_normal(30)
    once = relative_error(model.fit(X, noisy), *TEST)
    copies = np.tile(X, (4, 1)) * (1 + 1e-7 * rng.standard_normal((120, 3)))
    assert once < 0.5
    assert relative_error(model.fit(copies, np.tile(noisy, 4)), *TEST) < 1.4 * once


def test_slopes_over_five_decades_help_and_are_not_blamed(model):
    rows, new = np.split(10 ** np.random.default_rng(4).uniform(-3, 2, (260, 2)), [60])
    fit(model, rows, np.log(rows).sum(axis=1), 1 / rows)
    most = 1e-3 if isinstance(model, TangentSurrogate) else 0.45
    assert relative_error(model, new, np.log(new).sum(axis=1)) < most


def test_the_heavy_tail_of_a_payoff_is_kept():
    rng = np.random.default_rng(0)
    spot = rng.uniform(0.5, 1.5, (400, 1))
    end = spot * np.exp(0.6 * rng.standard_normal((400, 1)))
    model = TangentMLPRegressor((8,), random_state=0)
    fit(model, spot, (end[:, 0] - 1.5).clip(0), (end > 1.5) * end / spot)
    assert not model.outliers_.size


@pytest.mark.filterwarnings("ignore:The fit set aside")
@pytest.mark.parametrize(("code", "rows"), [(1e10, [5]), (-999, [1, 6, 10])])
def test_failed_runs_that_were_logged_as_a_number_are_set_aside(model, code, rows):
    values, partials = y[:12].copy(), JACOBIAN[:12].copy()
    values[rows] = partials[rows] = code
    assert_array_equal(fit(model, X[:12], values, partials).outliers_, rows)
    assert relative_error(model, *TEST) < 0.2


@pytest.mark.filterwarnings(FLAT)
def test_outliers_can_be_only_named_or_not_looked_for(model):
    values = y + 100 * (np.arange(30) == 4)
    with pytest.warns(UserWarning, match="kept.*row 4, the value.*outliers='drop'"):
        fit(model.set_params(outliers="warn"), X, values, JACOBIAN)
    assert_array_equal(model.outliers_, [4])
    # The outlying value pulls the fit up, wherever that goes.
    assert (model.predict(X) - y).mean() > 0.5
    fit(model.set_params(outliers="keep"), X, values, JACOBIAN)
    assert not model.outliers_.size
    with pytest.raises(ValueError, match=r"outliers='clip'.*drop"):
        model.set_params(outliers="clip").fit(X, y)


def test_a_gradient_with_the_wrong_sign_is_set_aside(model):
    rows, values, partials = surface(50)
    partials[7] *= -1
    with pytest.warns(UserWarning, match="row 7, the derivative"):
        fit(model, rows, values, partials)
    assert_array_equal(model.outliers_, [7])
    assert relative_error(model, *TEST) < 0.003


@pytest.mark.filterwarnings("ignore:Held-out values are predicted better")
def test_a_kept_wrong_gradient_does_not_make_the_network_swing():
    rows, values, partials = surface(50)
    partials[7] *= -1
    model = TangentMLPRegressor(outliers="keep", random_state=0)
    assert relative_error(fit(model, rows, values, partials), *TEST) < 0.3


@pytest.mark.filterwarnings("ignore:The fit set aside")
@pytest.mark.parametrize("seed", range(3))
def test_a_wild_row_is_found_on_either_side_of_early_stopping(seed):
    values = y + 1e4 * (np.arange(30) == 4)
    model = TangentMLPRegressor(early_stopping=True, validation_fraction=0.4)
    fit(model.set_params(random_state=seed), X, values, JACOBIAN)
    assert_array_equal(model.outliers_, [4])
    assert relative_error(model, *TEST) < 0.2


def test_the_few_paths_that_end_in_the_money_are_kept():
    rng = np.random.default_rng(0)
    spot = rng.uniform(0.7, 1.3, (3000, 1))
    end = spot * np.exp(0.2 * rng.standard_normal((3000, 1)))
    model = TangentMLPRegressor((8,), random_state=0)
    fit(model, spot, (end[:, 0] - 1.7).clip(0), (end > 1.7) * end / spot)
    assert np.mean(end > 1.7) < 0.03
    assert not model.outliers_.size
    # Black and Scholes's delta is 0.12 there.
    assert 0.05 < model.predict_jacobian([[1.28]]) < 0.25


@pytest.mark.filterwarnings(FLAT)
def test_the_only_run_off_a_plateau_is_kept(model):
    rows = np.random.default_rng(0).uniform(0, 0.8, (20, 2))
    rows[0] = 0.95
    excess = (rows[:, 0] - 0.85).clip(0)
    fit(model, rows, excess**2, np.c_[2 * excess, 0 * excess])
    assert not model.outliers_.size


def test_copies_of_runs_with_noisy_gradients_leave_no_fold_empty():
    rng = np.random.default_rng(0)
    values = y + 0.4 * y.std() * rng.standard_normal(30)
    partials = JACOBIAN * (1 + 0.3 * rng.standard_normal((30, 3)))
    copies = np.tile(X, (3, 1)) * (1 + 1e-7 * rng.standard_normal((90, 3)))
    model = TangentMLPRegressor(random_state=0)
    fit(model, copies, np.tile(values, 3), np.tile(partials, (3, 1)))
    assert relative_error(model, *TEST) < 0.3


def test_a_failure_code_near_the_values_is_known_by_its_derivatives(model):
    values, partials = 60 * y[:20], 60 * JACOBIAN[:20]
    values[:3] = partials[:3] = -999
    with pytest.warns(UserWarning, match="row 0, the value") as caught:
        fit(model, X[:20], values, partials)
    assert "contradict" not in str(caught[0].message)
    assert_array_equal(model.outliers_, [0, 1, 2])


@pytest.mark.parametrize(
    ("partials", "blamed"),
    [
        (JACOBIAN * [1, 1, -1], [2]),
        (JACOBIAN * [1, 0, 1], [1]),
        (0 * JACOBIAN, [0, 1, 2]),
        (JACOBIAN * 0.9, []),
    ],
)
def test_a_fit_and_check_derivatives_blame_the_same_columns(model, partials, blamed):
    report = check_derivatives(X, y, Tangents.from_jacobian(X, y, partials))
    assert [suspect.feature for suspect in report.suspects] == blamed
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        fit(model, X, y, partials)
    said = " ".join(str(w.message) for w in caught if "contradict" in str(w.message))
    assert [j for j in range(3) if f"column {j}" in said] == blamed

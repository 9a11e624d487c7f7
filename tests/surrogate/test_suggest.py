import copy

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.integrate import quad
from scipy.spatial.distance import cdist, pdist
from scipy.stats import norm

from sktangent import Tangents, TangentSurrogate
from sktangent._surrogate import _fitting
from sktangent._surrogate._forecast import Forecast
from sktangent._surrogate._planning import log_improvement

BOX = np.array([[0, 2], [0, 300]])
UNIT = np.array([1, 100])
X = np.random.default_rng(0).uniform(*BOX.T, (10, 2))


def run(X):
    """A bowl with its least at (1.2, 100), and a load of a + b / 100."""
    a, b = (np.asarray(X) / UNIT).T
    y = np.c_[np.cosh(a - 1.2) + (b - 1) ** 2, a + b]
    slopes = np.c_[np.sinh(a - 1.2), 2 * (b - 1), a**0, b**0].reshape(-1, 2, 2)
    return y, slopes / UNIT


def fit(X, y, slopes, model=None):
    model = model or TangentSurrogate(2, hidden_layer_sizes=(8,), random_state=0)
    return model.fit(X, y, tangents=Tangents.from_jacobian(X, y, slopes))


@pytest.fixture(scope="module")
def model():
    y, slopes = run(X)
    frame = pd.DataFrame(X, columns=["a", "b {0}"])
    return fit(frame, pd.DataFrame(y, columns=["cost", "load"]), slopes)


@pytest.mark.parametrize("z", [-30, -3, 0, 2, 40])
def test_the_expected_improvement_is_its_integral(z):
    top = min(z, 0) ** 2 / 2
    integral, _ = quad(lambda g: g * np.exp(norm.logpdf(g - z) + top), 0, max(z, 0) + 9)
    found = log_improvement(np.array([2.0 * z]), np.array([2.0]))
    assert_allclose(found, np.log(2 * integral) - top, rtol=1e-6)


def test_a_forecast_starts_at_the_error_bars_and_a_run_ends_them(model):
    committee, rows = model._committee, np.array([[3.0, 400], [-1, 150]])
    forecast = Forecast(committee, rows, rows + 0.1, 0)
    bars = committee.deviation(rows)[:, 0, 0] / committee.outputs.scale[0]
    assert_allclose(forecast.variances, bars**2, rtol=1e-3)
    before = forecast.matrix.diagonal()[-2:].copy()
    promised = forecast.reductions()[0]
    forecast.add(0)
    assert_allclose(before - forecast.matrix.diagonal()[-2:], promised, rtol=1e-6)
    assert forecast.variances[0] < 1e-3 * bars[0] ** 2


@pytest.mark.parametrize(
    ("params", "best"),
    [
        ({"goal": "minimize"}, [1.2, 1]),
        ({"goal": "maximize", "output": "load"}, [2, 3]),
        ({"goal": "minimize", "constraints": {"load": (None, 1.6)}}, [0.8035, 0.7965]),
    ],
)
def test_the_optimum_is_suggested_by_name_and_in_raw_units(model, params, best):
    found = model.suggest(BOX, **params)
    assert list(found.columns) == ["a", "b {0}"]
    assert_allclose(found / UNIT, [best], atol=0.02)


@pytest.mark.parametrize("goal", ["accuracy", "minimize"])
def test_a_batch_is_new_spread_out_and_repeatable(model, goal):
    found = model.suggest({"a": (0.5, 2)}, 5, goal=goal).to_numpy()
    assert found[:, 0].min() >= 0.5
    assert X[:, 1].min() <= found[:, 1].min() <= found[:, 1].max() <= X[:, 1].max()
    assert pdist(found / UNIT).min() > (0.15 if goal == "accuracy" else 0.02)
    assert cdist(found, X).min() > 0
    assert_array_equal(model.suggest({"a": (0.5, 2)}, 5, goal=goal), found)


def test_accuracy_is_sought_where_the_runs_are_not():
    half = pl.DataFrame(X * [0.5, 1], schema=["a", "b"], orient="row")
    y, slopes = run(half)
    found = fit(half, y[:, 0], slopes[:, 0]).suggest(BOX, 2)
    assert isinstance(found, pl.DataFrame)
    assert found["a"].min() > 1.2


def test_a_pool_gives_its_own_rows_and_none_that_was_run(model):
    rows = np.vstack([X, [[1.2, 110], [1.2, 110], [0, 0], [2, 300]]])
    pool = pd.DataFrame(rows, columns=["a", "b {0}"], index=range(100, 114))
    assert list(model.suggest(candidates=pool, goal="minimize").index) == [110]
    assert sorted(model.suggest(n_points=3, candidates=pool).index) == [110, 112, 113]
    assert list(model.suggest({"a": (1.9, 9)}, candidates=pool).index) == [113]
    with pytest.raises(ValueError, match="leave 3 row"):
        model.suggest(n_points=4, candidates=pool)


def test_a_failed_run_is_not_tried_again():
    rows = np.vstack([X, [1.2, 100]])
    y, slopes = (table[:, 0] for table in run(rows))
    y[-1] = slopes[-1] = np.nan
    found = fit(rows, y, slopes).suggest(BOX, goal="minimize")
    assert 0.05 < np.linalg.norm((found - rows[-1]) / UNIT) < 1


@pytest.mark.parametrize(
    ("params", "words"),
    [
        ({"bounds": BOX[:, ::-1]}, "bounds for column 'a'.*reversed"),
        ({"bounds": {"b {0}": (0, np.inf)}}, "bounds for column 'b .0.'.*finite"),
        ({"bounds": {"c": (0, 1)}}, "bounds names 'c'"),
        ({"bounds": BOX[:1]}, "bounds has shape"),
        ({"goal": "best"}, "goal"),
        ({"output": 2}, "output names 2"),
        ({"constraints": {"load": 3}}, "constraints.'load'. must be"),
        ({"n_points": 10**6}, "n_points"),
    ],
)
def test_a_bad_argument_is_named(model, params, words):
    with pytest.raises(ValueError, match=words):
        model.suggest(**params)


def test_a_warm_start_refreshes_the_members_unless_the_job_changed(monkeypatch):
    first = fit(X, *run(X)).set_params(warm_start=True)
    stages, run_stage = [], _fitting._run

    def spy(members, observations, stage, wishes):
        stages.append(stage.name)
        return run_stage(members, observations, stage, wishes)

    monkeypatch.setattr(_fitting, "_run", spy)
    more = np.vstack([X, [2.5, 400]])
    y, slopes = run(more)
    warm = fit(more, y, slopes, copy.copy(first))
    assert stages == ["REFRESH"]
    before, after = (abs(m.predict(more) - y)[-1, 0] for m in (first, warm))
    assert after < before / 100
    other = fit(more, 50 - 9 * y, -9 * slopes, warm)
    assert stages[1:] == ["HEAT", "FINAL"]
    assert_allclose(other.predict(more), 50 - 9 * y, rtol=1e-3, atol=1e-2)

import copy

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist, pdist

from sktangent import Tangents, TangentSurrogate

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
        ({"bounds": {"b {0}": (0, np.nan)}}, "bounds for column 'b .0.'.*finite"),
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


def test_a_warm_start_refreshes_the_members_unless_the_job_changed():
    first = fit(X, *run(X)).set_params(warm_start=True)
    more = np.vstack([X, [1.0, 250]])
    y, slopes = run(more)
    warm = fit(more, y, slopes, copy.copy(first))
    assert warm.cv_results_ is first.cv_results_
    assert_allclose(warm.held_out_prediction_[-1], first.predict(more)[-1], rtol=1e-6)
    assert warm._predictor.committee.observations.n_rows == len(more)
    assert_allclose(warm.predict(more), y, atol=1e-3)
    other = fit(more, 50 - 9 * y, -9 * slopes, warm)
    assert other.cv_results_ is not first.cv_results_
    assert_allclose(other.predict(more), 50 - 9 * y, rtol=1e-3, atol=1e-2)


@pytest.mark.parametrize("box", [[(0, 0.5), (0, 300)], [(0, 0.01), (290, 300)]])
def test_a_box_without_the_best_run_gets_its_own_optimum(model, box):
    rows = model.suggest(box, 4, goal="minimize").to_numpy()
    assert pdist(rows).min() > 0
    assert_allclose(rows[0] / UNIT, [box[0][1], max(box[1][0] / 100, 1)], atol=0.05)


def test_a_corner_that_has_been_run_is_not_run_again():
    rows = np.r_[X, [[0, 0]]]
    y, slopes = run(rows)
    found = fit(rows, y[:, 1], slopes[:, 1]).suggest(BOX, goal="minimize")
    assert cdist(found / UNIT, rows / UNIT).min() > 0.1


@pytest.mark.parametrize("goal", ["accuracy", "minimize"])
def test_a_narrow_constraint_is_met(model, goal):
    rows = model.suggest(BOX, 3, goal=goal, constraints={"load": (1.5, 1.5005)})
    assert_allclose(run(rows)[0][:, 1], 1.5, atol=0.01)


def test_a_constraint_out_of_reach_gets_a_warning(model):
    with pytest.warns(UserWarning, match="no suggested row is likely"):
        model.suggest(BOX, goal="minimize", constraints={"load": (50, None)})


def test_a_row_of_the_cheap_simulator_can_be_chosen_for_the_other():
    y, slopes = run(X)
    y[4:, 0] = slopes[4:, 0] = np.nan
    model = fit(X, y, slopes)
    chosen = model.suggest(candidates=X, n_points=6, goal="minimize")
    assert_array_equal(np.sort(chosen, axis=0), np.sort(X[4:], axis=0))
    with pytest.raises(ValueError, match="leave 0 row"):
        model.suggest(candidates=X, goal="minimize", output=1)


def test_rows_that_break_a_mixture_get_a_warning():
    rng = np.random.default_rng(0)
    rows = np.c_[rng.dirichlet([3, 3, 3], 15).round(3), rng.uniform(size=15)]
    model = TangentSurrogate(1, random_state=0).fit(rows, rows[:, 0] * rows[:, 3])
    with pytest.warns(UserWarning, match="between the columns 0; 1; 2, as"):
        model.suggest(n_points=3)


@pytest.fixture(scope="module")
def numbered():
    """A model of a file without a header: inputs 1 and 0, and outputs 2 and 1."""
    y, slopes = run(X)
    return fit(pd.DataFrame(X, columns=[1, 0]), pd.DataFrame(y, columns=[2, 1]), slopes)


def test_a_number_is_a_label_before_it_is_a_position(numbered):
    best = numbered.suggest(BOX, goal="minimize", output=2)
    assert_allclose(best / UNIT, [[1.2, 1]], atol=0.05)
    with pytest.warns(UserWarning, match="bounds names 0.*label.*position 1"):
        assert numbered.suggest({0: (7, 7)}).iloc[0, 1] == 7
    assert numbered.suggest({"0": (7, 7)}).iloc[0, 1] == 7
    pool = pd.DataFrame([[100, 1.2], [250, 0.1]], columns=[0, 1])
    assert numbered.suggest(candidates=pool, goal="minimize").index.tolist() == [0]


@pytest.mark.parametrize(
    "bounds",
    [
        pd.DataFrame([(0, 1), (200, 300)]),
        pd.DataFrame({"low": [0, 200], "high": [1, 300]}),
        pd.DataFrame({"low": [200, 0], "high": [300, 1]}, ["b {0}", "a"]),
        pd.DataFrame({"b {0}": [200, 300], "a": [0, 1]}),
        pd.DataFrame({"a": [0, 1], "b {0}": [200, 300]}).agg(["min", "max"]),
        pl.DataFrame({"a": [0, 1], "b {0}": [200, 300]}),
        pl.DataFrame({"low": [0, 200], "high": [1, 300]}),
    ],
)
def test_a_table_of_bounds_is_read_by_its_labels(model, bounds):
    expected = model.suggest([(0, 1), (200, 300)])
    assert_array_equal(model.suggest(bounds), expected)


def test_a_series_gives_its_name_to_the_output():
    y, slopes = run(X)
    model = fit(X, pd.Series(y[:, 0], name="cost"), slopes[:, 0])
    found = model.suggest(goal="minimize", output="cost")
    assert_array_equal(found, model.suggest(goal="minimize"))


def test_a_batch_does_not_fill_up_with_rows_that_surely_break_a_limit():
    rows = np.random.default_rng(0).uniform([1, 0.1], [2, 0.2], (14, 2))
    length, height = rows.T
    y = np.c_[length * height, (length / height) ** 3 / 1000 + length]
    model = TangentSurrogate(random_state=0).fit(rows, y)
    limits, box = {1: (None, 3)}, [(1.5, 1.5), (0.1, 0.2)]
    chosen = model.suggest(box, 4, goal="minimize", output=0, constraints=limits)
    mean, std = model.predict(chosen, return_std=True)
    assert (mean[:, 1] < 3.05 + 10 * std[:, 1]).all()


def test_the_objective_is_heeded_before_any_run_is_feasible(model):
    least = 1.02 * run(X)[0][:, 1].max()
    row = model.suggest(BOX, goal="minimize", constraints={"load": (least, None)})
    (cost, load), grid = (
        run(row)[0][0],
        run(np.random.default_rng(0).uniform(*BOX.T, (5000, 2)))[0],
    )
    assert load > least - 0.01
    assert cost < grid[grid[:, 1] > least, 0].min() + 0.1


def test_two_objectives_get_no_run_twice_though_a_misfit_passes_for_noise():
    rows = np.r_[np.random.default_rng(1).uniform(size=(12, 2)), [[1e-4, 0]]]
    ripples = 0.08 * np.sin(rows @ [[53, 37], [41, -59]])
    model = TangentSurrogate(2, random_state=0)
    model.fit(rows, rows @ [[1, 2], [1, 1]] + ripples)
    found = model.suggest([(0, 1)] * 2, 2, goal={0: "minimize", 1: "minimize"})
    assert cdist(found, rows).min() > 2e-3


@pytest.mark.parametrize("goal", ["minimize", "accuracy"])
def test_equal_ends_fix_an_output(model, goal):
    row = model.suggest(BOX, goal=goal, constraints={"load": (1.5, 1.5)})
    (cost, load), a = run(row)[0][0], np.linspace(0, 1.5, 500)
    assert_allclose(load, 1.5, atol=0.01)
    least = run(np.c_[a, 150 - 100 * a])[0][:, 0].min()
    assert goal == "accuracy" or cost < least + 0.01


def test_a_loop_converges_on_a_fixed_output():
    rows, model = X[:4], TangentSurrogate(2, warm_start=True, random_state=0)
    for _ in range(5):
        fit(rows, *run(rows), model)
        fixed = {1: (1.5, 1.5)}
        rows = np.vstack([rows, model.suggest(BOX, goal="minimize", constraints=fixed)])
    (costs, loads), a = run(rows)[0].T, np.linspace(0, 1.5, 50_000)
    least = run(np.c_[a, 150 - 100 * a])[0][:, 0].min()
    assert (np.abs(costs - least) + np.abs(loads - 1.5)).min() < 1e-4

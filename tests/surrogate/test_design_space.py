"""Categories, integers, constraints between inputs, pending runs, and the new goals."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.optimize import LinearConstraint, NonlinearConstraint
from scipy.spatial.distance import cdist

from sktangent import ParityDisplay, SensitivityDisplay, Tangents, TangentSurrogate

STIFFNESS = {"alu": 1.0, "steel": 3.0, "ti": 2.0}


def runs(n, seed=0):
    rng = np.random.default_rng(seed)
    materials = pd.Categorical(
        np.resize([*STIFFNESS], n), ["ti", "alu", "steel", "wood"]
    )
    a, b = rng.uniform(size=(2, n))
    return pd.DataFrame(
        {"a": a, "material": materials, "webs": rng.integers(1, 5, n), "b": b}
    )


def run(X):
    """Return a cost that is least at (0.3, alu, 2, 0.6), a sag, and their partials."""
    a, webs, b = (np.asarray(X[name], float) for name in ("a", "webs", "b"))
    k = np.array([STIFFNESS[name] for name in X["material"]])
    cost = (a - 0.3) ** 2 + (b - 0.6) ** 2 + (webs - 2.2) ** 2 / 10 + k / 5
    slopes = [
        [2 * a - 0.6, 7 * k, (webs - 2.2) / 5, 2 * b - 1.2],
        [-(k**0), k, 0 * k, 0 * k],
    ]
    return pd.DataFrame({"cost": cost, "sag": 2 - a - k / 4}), np.transpose(
        slopes, (2, 0, 1)
    )


def fit(X, y, slopes, **params):
    model = TangentSurrogate(2, hidden_layer_sizes=(8,), random_state=0, **params)
    return model.fit(X, y, tangents=Tangents.from_jacobian(X, y, slopes))


X = runs(24)


@pytest.fixture(scope="module")
def model():
    return fit(X, *run(X))


def test_levels_are_learned_and_have_no_derivative(model):
    new = runs(30, 1)
    y, slopes = run(new)
    assert_allclose(model.predict(new), y, atol=0.02)
    slopes[:, :, 1] = np.nan
    jacobian, bars = model.predict_jacobian(new, return_std=True)
    assert_allclose(jacobian, slopes, atol=0.05)
    assert_array_equal(np.isnan(bars), np.isnan(slopes))
    assert_array_equal(np.isnan(model.derivative_noise_), np.isnan(slopes[0]))
    hessian = model.predict_hessian(new)[:, 0].mean(axis=0)
    assert_allclose(hessian[:, 0], [2, np.nan, 0, 0], atol=0.1)
    assert np.isnan(hessian[:, 1]).all()
    along = model.predict_derivative(new, [[[1, 0, 0, 1], [1, 1, 0, 0]]])
    assert_allclose(along[:, 0], jacobian[..., 0] + jacobian[..., 3], atol=1e-6)
    assert np.isnan(along[:, 1]).all()
    as_text = new.astype({"material": object})
    assert_array_equal(
        pickle.loads(pickle.dumps(model)).predict(as_text), model.predict(new)
    )


def test_the_displays_take_levels(model):
    y, slopes = run(X)
    labels = SensitivityDisplay.from_estimator(model, X).ax_.get_yticklabels()
    assert "material" in [label.get_text() for label in labels]
    display = ParityDisplay.from_estimator(
        model, X, y, Tangents.from_jacobian(X, y, slopes)
    )
    assert_allclose(display.y_pred, y["cost"], atol=0.01)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda X: X.assign(material="wood"), "'material' of X has the level 'wood'"),
        (
            lambda X: X.assign(material=None),
            "'material' of X contains NaN, first in row 0",
        ),
        (lambda X: X.iloc[:, ::-1], "feature names"),
    ],
)
def test_a_bad_level_is_named(model, change, words):
    with pytest.raises(ValueError, match=words):
        model.predict(change(X))


FORMS = {
    "text": (lambda X: X.astype({"material": object}), ["material"]),
    "array": (lambda X: X.to_numpy(), [False, True, False, False]),
    "polars": (
        lambda X: pl.DataFrame(X.to_dict("list")).cast(
            {"material": pl.Enum([*STIFFNESS])}
        ),
        "from_dtype",
    ),
    "pyarrow": (lambda X: pa.Table.from_pandas(X), "from_dtype"),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_kind_of_table_gives_the_same_model_and_gets_its_own_back(form):
    (make, features), y = FORMS[form], run(X)[0]["sag"].to_numpy()
    first = TangentSurrogate(1, hidden_layer_sizes=(2,), random_state=0).fit(X, y)
    expected, table = first.predict(X), make(X)
    model = first.set_params(categorical_features=features).fit(table, y)
    assert_allclose(model.predict(table), expected)
    rows = model.suggest(n_points=2)
    assert type(rows) is type(table) and model.predict(rows).shape == (2,)
    if form in ("text", "polars"):
        assert list(rows.dtypes) == list(table.dtypes)


@pytest.mark.parametrize("features", ["auto", ["colour"], [True]])
def test_a_bad_categorical_features_is_named(features):
    with pytest.raises(ValueError, match="categorical_features"):
        TangentSurrogate(categorical_features=features).fit(X, X["a"])


def test_the_optimum_has_the_columns_own_types(model):
    rows = model.suggest(n_points=3, goal="minimize")
    assert list(rows.dtypes) == list(X.dtypes)
    best = rows.iloc[run(rows)[0]["cost"].argmin()]
    assert (best["material"], best["webs"]) == ("alu", 2)
    assert_allclose([best["a"], best["b"]], [0.3, 0.6], atol=0.03)


GOALS = [
    {},
    {"goal": "minimize"},
    {"goal": {"cost": "minimize", "sag": "minimize"}},
    {"goal": "boundary", "constraints": {"sag": (None, 1.2)}},
]


@pytest.mark.parametrize("goal", GOALS)
def test_every_row_is_feasible(model, goal):
    bounds = {"material": ["ti", "steel"], "webs": stats.randint(2, 5)}
    bounds |= {"a": stats.loguniform(0.01, 1), "b": (0, 1)}
    mixture = LinearConstraint([[1, 0, 1]], 1, 1)
    curved = NonlinearConstraint(lambda x: x[0] * x[1], -np.inf, 1.5)
    rows = model.suggest(bounds, 3, input_constraints=[mixture, curved], **goal)
    assert set(rows["material"]) <= {"ti", "steel"} and set(rows["webs"]) <= {2, 3, 4}
    assert_allclose(rows["a"] + rows["b"], 1, atol=1e-8)
    assert (rows["a"] * rows["webs"] <= 1.5 + 1e-8).all() and rows["a"].min() >= 0.01
    assert not rows.duplicated().any()


def test_the_optimum_on_a_constraint(model):
    limit = LinearConstraint([[1, 0, 1]], ub=0.5)
    row = model.suggest(
        {"a": (0, 1), "b": (0, 1)}, goal="minimize", input_constraints=limit
    )
    assert_allclose(row[["a", "b"]], [[0.1, 0.4]], atol=0.03)


@pytest.mark.parametrize(
    ("params", "words"),
    [
        ({"input_constraints": LinearConstraint([[1, 0, 1]], 3)}, "No feasible row"),
        ({"input_constraints": LinearConstraint([[0, 2, 0]], 3, 3)}, "No feasible row"),
        ({"input_constraints": LinearConstraint([[1, 1]], 3)}, "3 numeric feature"),
        ({"input_constraints": {"type": "eq"}}, "LinearConstraint"),
        ({"bounds": {"material": ["wood"]}}, "'material' has the level 'wood'"),
        ({"bounds": {"a": stats.loguniform(0, 1)}}, "'a' is no valid distribution"),
        ({"goal": {"cost": "least", "sag": "minimize"}}, "goal.'cost'."),
        ({"goal": "boundary"}, "needs constraints"),
    ],
)
def test_a_bad_space_is_named(model, params, words):
    with pytest.raises(ValueError, match=words):
        model.suggest(**params)


@pytest.mark.parametrize("goal", GOALS)
def test_pending_runs_are_not_repeated(model, goal):
    bounds = {"material": "alu", "webs": (2, 2)}
    first = model.suggest(bounds, **goal)
    second = model.suggest(bounds, pending=first, **goal)
    assert cdist(first[["a", "b"]], second[["a", "b"]]) > 0.005


def test_a_front_is_spread_out_and_undominated(model):
    bounds = {"a": (0, 1), "b": (0, 1)}
    rows = model.suggest(bounds, 4, goal={"cost": "minimize", 1: "minimize"})
    found, others = run(rows)[0].to_numpy(), run(runs(3000, 1))[0].to_numpy()
    assert not (others[:, None] < found - 0.03).all(axis=2).any()
    assert np.ptp(found[:, 1]) > 0.3
    pool = runs(50, 2)
    chosen = model.suggest(
        n_points=2, candidates=pool, goal={0: "minimize", 1: "maximize"}
    )
    assert chosen.equals(pool.loc[chosen.index])


def test_the_boundary_is_sought(model):
    limits = {"sag": (None, 1.2)}
    rows = model.suggest(n_points=3, goal="boundary", constraints=limits)
    assert_allclose(run(rows)[0]["sag"], 1.2, atol=0.03)
    pool = runs(4000, 1)
    rows = model.suggest(
        n_points=3, goal="boundary", constraints=limits, candidates=pool
    )
    assert_allclose(run(rows)[0]["sag"], 1.2, atol=0.05)


def test_a_loop_finishes_as_sharply_as_a_descent():
    rows = np.random.default_rng(0).uniform(-1, 1, (6, 2))
    model = TangentSurrogate(
        2, hidden_layer_sizes=(8,), warm_start=True, random_state=0
    )
    for _ in range(7):
        y, slopes = np.cosh(3 * rows - 1).sum(axis=1), 3 * np.sinh(3 * rows - 1)
        model.fit(rows, y, tangents=Tangents.from_jacobian(rows, y, slopes))
        rows = np.vstack([rows, model.suggest([(-1, 1)] * 2, goal="minimize")])
    assert np.cosh(3 * rows - 1).sum(axis=1).min() < 2 + 1e-4

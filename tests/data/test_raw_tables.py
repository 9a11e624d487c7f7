"""Tables as they come: skew, outlying cells, categories and gaps."""

import pickle
from functools import cache

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import expit
from sklearn.linear_model import RidgeCV
from support import SHORT, numerical_jacobian, small

from sktangent import (
    TangentMLPClassifier,
    TangentMLPRegressor,
    Tangents,
    TangentSurrogate,
)
from sktangent.engine import Affine

pytestmark = pytest.mark.filterwarnings(SHORT)
QUICK = {"solver": "soap", "alpha": 1e-4, "max_iter": 150, "hidden_layer_sizes": (16,)}
FUNCTIONS = {
    "silu": lambda z: z * expit(z),
    "relu": lambda z: z.clip(0),
    "softplus": lambda z: np.logaddexp(0, z),
    "tanh": np.tanh,
    "logistic": expit,
}


def decades(n=1300):
    rng = np.random.default_rng(0)
    X = np.c_[10 ** rng.uniform(-6, 0, n), rng.normal(size=n)]
    slopes = np.c_[1 / (np.log(10) * X[:, 0]), np.full(n, 0.5)]
    return X, np.log10(X[:, 0]) + 0.5 * X[:, 1], slopes


def frame(n=400, seed=0):
    """Return a frame with a category and gaps, y, and the slopes of y."""
    rng = np.random.default_rng(seed)
    a, b, kind = *rng.normal(size=(2, n)), rng.integers(4, size=n)
    gaps = rng.random(n) < 0.2
    y = np.sin(a) + np.where(gaps, 2, b) + np.array([0, 1, -1, 3])[kind]
    levels = pd.Categorical(np.array(["ash", "oak", "elm", None])[kind])
    X = pd.DataFrame({"a": a, "kind": levels, "b": np.where(gaps, np.nan, b)})
    return X, y, np.c_[np.cos(a), np.full(n, np.nan), np.ones(n)]


@cache
def fitted():
    return small(**QUICK).fit(*frame()[:2])


@pytest.mark.parametrize("code", [-999, 99, -32768, 1e30])
@pytest.mark.parametrize("count", [1, 30])
def test_a_placeholder_is_a_missing_cell(code, count):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 3))
    y, marked, clean = 2 * X[:, 0] + np.sin(X[:, 1]), X.copy(), X.copy()
    marked[7 : 7 + count, 0], clean[7 : 7 + count, 0] = code, np.nan
    with pytest.warns(UserWarning, match="in column 0, far from all other cells"):
        model = small(**QUICK).fit(marked, y)
    assert_allclose(model.predict(marked), small(**QUICK).fit(clean, y).predict(clean))
    assert model.score(X, y) > 0.95
    assert np.isnan(model.predict_jacobian(marked)[7, 0])
    model.partial_fit(marked, y)
    assert_allclose(model.predict(marked), model.predict(clean))


@pytest.mark.parametrize(
    "model, n",
    [
        (TangentMLPRegressor(), 200),
        (TangentMLPClassifier(), 200),
        (TangentSurrogate(2), 60),
    ],
)
def test_one_wild_cell_does_not_erase_its_column_under_the_defaults(model, n):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1300, 4))
    y = 2 * X[:, 0] + np.sin(X[:, 1]) + 0.1 * rng.normal(size=1300)
    y, X[7, 0] = y > 0 if isinstance(model, TangentMLPClassifier) else y, -999
    with pytest.warns(UserWarning, match="X has -999 in column 0"):
        model.set_params(random_state=0).fit(X[:n], y[:n])
    assert model.score(X[300:], y[300:]) > 0.9
    assert not isinstance(model, TangentSurrogate) or 7 in model.outliers_


@pytest.mark.parametrize("n", [6, 12, 50, 300])
def test_long_tails_and_zeros_are_no_placeholders(n):
    rng = np.random.default_rng(n)
    size = n, 100
    X = np.hstack(
        [
            rng.uniform(size=size),
            rng.standard_cauchy(size),
            np.exp(4 * rng.normal(size=size)),
            rng.normal(1000, size=size) * (rng.random(size) < 0.9),
        ]
    )
    model = small(TangentMLPClassifier, max_iter=1).fit(X, np.arange(n) % 2)
    assert np.isfinite(model.predict_jacobian(X)).all()


def test_a_far_cell_that_y_follows_is_a_measurement():
    x = np.r_[np.linspace(0, 1, 30), 40][:, None]
    model = small(**QUICK, outliers="drop").fit(x, np.sqrt(x[:, 0]))
    assert np.isfinite(model.predict_jacobian(x)).all()


def test_decades_are_learned_with_gradients():
    X, y, slopes = decades()
    tangents = Tangents.from_jacobian(X[:60], y[:60], slopes[:60])
    model = small(**QUICK, mu=1).fit(X[:60], y[:60], tangents=tangents)
    assert model.score(X[300:], y[300:]) > 0.99
    assert np.median(np.abs(model.predict_jacobian(X) / slopes - 1)) < 0.1


def test_skewed_counts_are_learned_as_behind_a_logarithm():
    rng = np.random.default_rng(1)
    X = np.floor(np.exp(2 * rng.normal(size=(3000, 6)) + 2))
    y = np.log1p(X[:, :3]).sum(axis=1) + rng.normal(size=3000)
    model = TangentMLPRegressor(random_state=0).fit(X[:500], y[:500])
    own = RidgeCV().fit(np.log1p(X[:500]), y[:500]).score(np.log1p(X[500:]), y[500:])
    assert model.score(X[500:], y[500:]) > own - 0.03


def test_a_skewed_feature_that_acts_as_it_is_stays_plain():
    X = np.exp(1.5 * np.random.default_rng(0).normal(size=(200, 2)))
    assert len(small().fit(X, X @ [1, -2]).coefs_) == 3


@pytest.mark.parametrize("activation", FUNCTIONS)
def test_the_matrices_still_act_on_the_scaled_rows(activation):
    X, y, _ = decades(100)
    model = small(activation=activation).fit(X, y)
    h = (X - model.input_offset_) / model.input_scale_
    assert model.activation_ == [activation] * 3
    for matrix, bias in zip(model.coefs_, model.intercepts_, strict=True):
        h = FUNCTIONS[activation](z := h @ matrix + bias)
    by_hand = z[:, 0] * model.output_scale_ + model.output_offset_
    assert_allclose(by_hand, model.predict(X), atol=1e-6)
    with pytest.raises(ValueError, match="read-only"):
        model.coefs_[0][0, 0] = 0
    with pytest.raises(ValueError, match="coefs_ cannot be set"):
        model.coefs_ = model.coefs_


def test_with_levels_or_gaps_a_product_by_hand_fails_loudly():
    assert len(fitted().coefs_[0]) > fitted().n_features_in_


def test_derivatives_through_an_encoding_are_its_differences():
    X, y, _ = decades(100)
    X[:, 0] = X[:, 0] ** 0.4
    model, rows = small().fit(X, y), X[X[:, 0] > 0.02][:5]
    assert len(model.coefs_) == 4
    for method, slopes in [
        (model.predict, model.predict_jacobian),
        (model.predict_jacobian, model.predict_hessian),
    ]:
        assert_allclose(slopes(rows), numerical_jacobian(method, rows), 1e-4, 1e-7)
    frozen = small(input_layers=model.frozen_layers(), hidden_layer_sizes=()).fit(X, y)
    assert_allclose(frozen.transform(X), model.transform(X))


def test_an_encoding_depends_on_neither_order_nor_units_nor_storage():
    X, y, _ = decades(100)
    wanted, order = small().fit(X, y).predict(X), np.arange(100)[::-1]
    assert_allclose(small().fit(X[order], y[order]).predict(X), wanted, 1e-6)
    assert_allclose(small().fit(1e3 * X, y).predict(1e3 * X), wanted, 1e-5)
    rows = sparse.csr_array(X)
    assert_allclose(small().fit(rows, y).predict(rows), wanted, 1e-6)


def test_steps_among_many_idle_columns_are_found():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3000, 12))
    truth = np.sign(np.sin(4 * X[:, 0])) + 1.0 * (X[:, 1] > 0.5)
    y = truth + 0.5 * rng.normal(size=3000)
    model = TangentMLPRegressor(random_state=0).fit(X[:800], y[:800])
    found = model.cv_results_
    assert "on ramps" in found["description"][found["weight"].argmax()]
    assert model.score(X[800:], truth[800:]) > 0.6
    before = model.score(X[800:], truth[800:])
    assert (
        model.partial_fit(X[:800], y[:800]).score(X[800:], truth[800:]) > before - 0.1
    )


def test_levels_and_gaps_are_learned():
    X, y, _ = frame(seed=1)
    assert fitted().score(X, y) > 0.98
    assert_array_equal(
        pickle.loads(pickle.dumps(fitted())).predict(X), fitted().predict(X)
    )


def test_all_kinds_of_frame_give_the_same_model():
    X, y, _ = frame()
    arrow = pa.Table.from_pandas(X, preserve_index=False)
    reordered = X.assign(kind=X["kind"].cat.reorder_categories(["oak", "elm", "ash"]))
    for table in arrow, pl.from_arrow(arrow), reordered, X.convert_dtypes():
        assert_allclose(
            small(**QUICK).fit(table, y).predict(table), fitted().predict(X)
        )
    cells = X.to_numpy(object)
    model = small(**QUICK, categorical_features=[1]).fit(cells, y)
    assert_allclose(model.predict(cells), fitted().predict(X))


def test_an_unseen_level_counts_as_missing():
    X = frame()[0][:5]
    unseen, missing = (X.assign(kind=[a] * 5) for a in ("yew", None))
    assert_array_equal(fitted().predict(unseen), fitted().predict(missing))


def test_a_first_gap_is_the_columns_mean():
    X, y = np.random.default_rng(0).normal(3, size=(50, 2)), np.arange(50.0)
    model = small().fit(X, y)
    gap, mean = np.array([[[np.nan, 1]], [[X[:, 0].mean(), 1]]])
    for rows in gap, sparse.csr_array(gap):
        assert_allclose(model.predict(rows), model.predict(mean))
        assert np.isnan(model.predict_jacobian(rows)).tolist() == [[True, False]]


def test_a_category_or_a_gap_has_no_derivative():
    X, model = frame()[0][:30], fitted()
    none = np.c_[np.zeros(30, bool), np.ones(30, bool), X["b"].isna()]
    assert_array_equal(np.isnan(slopes := model.predict_jacobian(X)), none)
    assert_array_equal(
        np.isnan(model.predict_hessian(X)), none[:, None] | none[..., None]
    )
    assert_allclose(model.predict_derivative(X, np.eye(3)[None]), slopes)
    rise = model.predict(X.assign(a=X["a"] + 1e-6)) - model.predict(X)
    assert_allclose(slopes[:, 0], rise / 1e-6, atol=1e-4)


@pytest.mark.parametrize("settings", [QUICK | {"mu": 1}, {}], ids=["given", "auto"])
def test_gradients_help_beside_levels_and_gaps(settings):
    (X, y, slopes), (X_new, y_new, _) = frame(30), frame(seed=1)
    model = TangentMLPRegressor(random_state=0, **settings)
    model.fit(X, y, tangents=Tangents.from_jacobian(X, y, slopes))
    assert model.score(X_new, y_new) > 0.97


def test_an_invariance_acts_beside_levels_and_gaps():
    X, y, _ = frame(100)

    def along_a(rows):
        return np.array([[[1.0, 0, 0]]]) + 0 * rows[:, None]

    model = small(**QUICK, mu=1e3, invariance=along_a).fit(X, y)
    assert np.abs(model.predict_jacobian(X)[:, 0]).mean() < 0.03
    assert model.score(X, y) > 0.7


def test_a_constraint_holds_through_an_encoding():
    X, y, _ = decades(200)
    table = pd.DataFrame({"x": X[:, 0], "kind": pd.Categorical(X[:, 1] > 0)})
    table.loc[:9, "x"] = np.nan
    model = small(**QUICK, monotonic_cst={"x": 1}).fit(table, y + np.sin(3 * y))
    far = np.geomspace(1e-9, 1e3, 300)
    grid = pd.DataFrame({"x": np.r_[-far[::-1], far], "kind": True})
    assert np.diff(model.predict(grid)).min() > -1e-9
    assert model.score(table[10:], y[10:]) > 0.8


def test_thousands_of_levels_are_learned_and_idle_ones_do_no_harm():
    rng = np.random.default_rng(0)
    shop, ticket = rng.integers(1500, size=9000), rng.integers(10**6, size=9000)
    X, effects = np.c_[shop, ticket, rng.normal(size=9000)], rng.normal(size=1500)
    y = effects[shop] + X[:, 2] + 0.5 * rng.normal(size=9000)
    model = small(
        **QUICK | {"max_iter": 10}, categorical_features=[0, 1], warm_start=True
    )
    for _ in range(2):
        assert model.fit(X[:8000], y[:8000]).score(X[8000:], y[8000:]) > 0.8
    assert len(model.coefs_[0]) < 100


def test_the_means_of_levels_do_not_give_y_away():
    rng = np.random.default_rng(0)
    X, effects = np.c_[np.arange(2400) % 40], rng.normal(size=40)
    y = effects[X[:, 0]] + rng.normal(size=2400)
    model = TangentMLPRegressor(categorical_features=[0], random_state=0)
    model.fit(X[:240], y[:240])
    assert np.std(model.predict(X) - effects[X[:, 0]]) < 0.55


def test_a_stream_learns_the_levels_and_gaps_that_come_later():
    X, y, _ = frame()
    first = (X["kind"] == "oak") & X["b"].notna()
    model = small(solver="soap", learning_rate_init=0.01).partial_fit(
        X[first], y[first]
    )
    before = model.predict(X)
    model.set_params(learning_rate_init=1e-12).partial_fit(X, y)
    assert_allclose(model.predict(X), before, atol=1e-6)
    model.set_params(learning_rate_init=0.01)
    for _ in range(40):
        model.partial_fit(X, y)
    assert model.score(X, y) > 0.95


def test_a_stream_may_start_with_one_row():
    X, y, _ = frame()
    model = small(activation="relu", hidden_layer_sizes=(16,), learning_rate_init=0.01)
    model.partial_fit(X[:1], y[:1])
    for _ in range(30):
        model.partial_fit(X, y)
    assert model.score(X, y) > 0.9


def test_a_streams_new_units_change_no_prediction():
    X, y, _ = frame()
    model = small(learning_rate_init=1e-12).partial_fit(X[:30], y[:30])
    before, scale = model.predict(X), model.input_scale_
    model.partial_fit(X.assign(a=20 * X["a"], b=20 * X["b"] + 30), y)
    assert (model.input_scale_ > scale).tolist() == [True, False, True]
    assert_allclose(model.predict(X), before, atol=1e-6)


@pytest.mark.parametrize(
    "change, params, message",
    [
        ({"a": "1.5"}, {}, "text in column 'a'"),
        ({"kind": "oak"}, {}, "column 'kind'.*dtype 'category'"),
        ({}, {"categorical_features": None}, "text in column 'kind'"),
        ({}, {"categorical_features": ["tree"]}, "categorical_features.*'tree'"),
        ({}, {"monotonic_cst": {"kind": 1}}, "'kind', which is categorical"),
        ({}, {"input_layers": [Affine(2)]}, "categories in column 'kind'"),
        ({"a": np.inf}, {}, "infinity.*column 'a'"),
    ],
)
def test_bad_tables_are_refused_by_name(change, params, message):
    X, y, _ = frame(20)
    with pytest.raises(ValueError, match=message):
        small(**params).fit(X.assign(**change), y)


def test_numbers_in_place_of_text_levels_are_refused():
    with pytest.raises(
        ValueError, match="'kind' of X has levels such as 1, and the fit"
    ):
        fitted().predict(frame()[0].assign(kind=1))


@pytest.mark.parametrize("twin", ["Oak", "oak ", "oak.", "\uff4fak"])
def test_another_spelling_of_a_level_is_named(twin):
    X, y, _ = frame(20)
    X["kind"] = pd.Categorical([twin] + ["oak"] * 19)
    for call in fitted().predict, lambda rows: small().fit(rows, y):
        with pytest.warns(UserWarning, match="'kind' of X has the levels .*'oak'"):
            call(X)

"""Rows come back as they went in, and wrappers hide nothing of a surrogate."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import skops.io
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.compose import make_column_transformer
from sklearn.frozen import FrozenEstimator
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder

from sktangent import (
    ParityDisplay,
    TangentSurrogate,
    make_tangent_pipeline,
    propagate_uncertainty,
)

x, CODES = np.random.default_rng(0).uniform(size=12), np.arange(12) % 3
y, METALS = x + 10 * CODES, np.array(["tin", "steel", "zinc"])[CODES].tolist()
DAYS = [datetime.date(2020, 1, 1 + int(code)) for code in CODES]


def surrogate(**params):
    return TangentSurrogate(1, hidden_layer_sizes=(4,), random_state=0, **params)


def arrow(*columns, nullable=True):
    table = pa.table(
        [pa.array(x, pa.float32()), *columns], [*"abcd"[: 1 + len(columns)]]
    )
    return table.cast(pa.schema([one.with_nullable(nullable) for one in table.schema]))


SMALL_INDICES = pa.dictionary(pa.int8(), pa.large_string(), ordered=True)
TABLES = {
    "intervals": pd.DataFrame({"a": x, "b": pd.cut(CODES, [-1, 0, 1, 2, 9])}),
    "dates": pd.DataFrame(
        {"a": x, "b": pd.Categorical(pd.to_datetime(DAYS, utc=True))}
    ),
    "periods": pd.DataFrame(
        {"a": x, "b": pd.Categorical(pd.PeriodIndex(DAYS, freq="D"))}
    ),
    "narrow": pd.DataFrame({"a": x, "b": CODES, "c": CODES > 0}).astype(
        {"a": "Float32", "b": "UInt8"}
    ),
    "numbered": pd.DataFrame(
        {0: x, 1: pd.Categorical(CODES.astype("int8"), [2, 1, 0], True)}
    ),
    "pandas on Arrow": arrow(pa.array(METALS, SMALL_INDICES)).to_pandas(
        types_mapper=pd.ArrowDtype
    ),
    "polars": pl.DataFrame(
        {"a": x, "b": METALS, "c": CODES},
        {
            "a": pl.Float32,
            "b": pl.Enum(["zinc", "tin", "steel", "lead"]),
            "c": pl.UInt8,
        },
    ),
    "arrow": arrow(pa.array(METALS, SMALL_INDICES), pa.array(CODES, pa.int16())),
    "arrow, no nulls": arrow(pa.array(DAYS).dictionary_encode(), nullable=False),
}


@pytest.mark.filterwarnings("ignore:All runs keep a linear relation")
@pytest.mark.parametrize("name", TABLES)
def test_suggested_rows_can_be_appended_also_after_storage(name):
    X = TABLES[name]
    stored = skops.io.dumps(surrogate().fit(X, y))
    model = skops.io.loads(stored, ["sktangent._surrogate.TangentSurrogate"])
    new = model.suggest(n_points=2)
    if isinstance(X, pd.DataFrame):
        both = pd.concat([X, new], ignore_index=True)
        assert both.dtypes.equals(X.dtypes)
    else:
        both = (pl.concat if name == "polars" else pa.concat_tables)([X, new])
    assert_allclose(model.predict(both)[12:], model.predict(new))


def mean_of(model, inputs):
    return propagate_uncertainty(model, inputs, random_state=0).mean.estimate[0]


def test_a_pipeline_gets_the_levels_that_it_was_fitted_on():
    X, encoder = TABLES["intervals"], OneHotEncoder(handle_unknown="ignore")
    front = make_column_transformer(
        (encoder, ["b"]), remainder="passthrough", sparse_threshold=0
    )
    model, third = make_pipeline(front, surrogate()).fit(X, y), X["b"][2]
    for given in (third, [third], X["b"][2:3]):
        assert mean_of(model, {"a": stats.uniform(), "b": given}) == pytest.approx(
            20.5, abs=0.2
        )


def test_a_tangent_pipeline_gets_the_types_that_it_was_fitted_on():
    X = pl.DataFrame({"a": x, "b": METALS}, {"a": float, "b": pl.Enum(METALS[:3])})
    codes = FunctionTransformer(lambda t: t.with_columns(pl.col("b").to_physical()))
    model = make_tangent_pipeline(codes, surrogate()).fit(X, y)
    found = mean_of(model, {"a": stats.uniform(), "b": ["steel", "zinc"]})
    assert found == pytest.approx(15.5, abs=0.2)


def test_a_level_may_be_one_of_numpys_scalars():
    X = pd.DataFrame({"a": x, "b": pd.Categorical(METALS)})
    inputs = {"a": stats.uniform(), "b": np.array(METALS)[1]}
    assert mean_of(surrogate().fit(X, y), inputs) == pytest.approx(10.5, abs=0.2)


@pytest.mark.parametrize(
    "wrap",
    [
        FrozenEstimator,
        lambda one: Pipeline([("none", "passthrough"), ("model", one)]),
        lambda one: FrozenEstimator(
            Pipeline([("none", None), ("model", FrozenEstimator(one))])
        ),
    ],
)
def test_a_wrapper_changes_nothing(wrap, plane):
    inputs = [stats.uniform()]
    assert mean_of(wrap(plane), inputs) == mean_of(plane, inputs)


def test_a_frozen_surrogate_shows_its_held_out_rows(plane):
    shown = ParityDisplay.from_held_out(FrozenEstimator(plane), 2 * x)
    assert shown.y_std is not None
    pytest.importorskip("matplotlib.pyplot").close("all")


@pytest.fixture(scope="module")
def plane():
    return surrogate().fit(x[:, None], 2 * x)


@pytest.mark.parametrize("shape", [(12,), (12, 1), (12, 2)])
def test_covariances_and_draws_are_shaped_as_scikit_learns(shape):
    X, values = (
        x[:, None],
        np.resize(np.repeat(x, np.prod(shape[1:], dtype=int)), shape),
    )
    peer = GaussianProcessRegressor(optimizer=None, alpha=0.1).fit(X, values)
    model = surrogate().fit(X, values)
    assert model.predict(X[:4], return_cov=True)[1].shape == (
        peer.predict(X[:4], return_cov=True)[1].shape
    )
    assert model.sample_y(X[:4], 3).shape == peer.sample_y(X[:4], 3).shape


@pytest.mark.parametrize("d", [2, 130])
def test_too_large_a_network_is_refused_at_any_width(d):
    X = np.random.default_rng(0).uniform(size=(6, d))
    with pytest.raises(ValueError, match="hidden_layer_sizes"):
        TangentSurrogate(hidden_layer_sizes=(110, 110)).fit(X, X.sum(axis=1))

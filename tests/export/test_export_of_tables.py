"""Exports of encodings and quantiles, in ONNX Runtime and through the C compiler."""

import json

import numpy as np
import pandas as pd
import pytest
from exported import compiled, run_c, run_onnx
from numpy.testing import assert_allclose
from support import SHORT, response, small

from sktangent import TangentMLPClassifier, TangentMLPRegressor
from sktangent.export import to_c, to_onnx

pytestmark = pytest.mark.filterwarnings(SHORT, "ignore:X has -999")
RNG = np.random.default_rng(0)
X = np.c_[
    10 ** RNG.uniform(-4, 0, 200),
    RNG.integers(40, size=200) * 0.1,
    RNG.normal(size=200),
]
y = np.log(X[:, 0]) + np.sin(7 * X[:, 1]) + X[:, 2]


def assert_exported(model, rows, numbers):
    wanted, slopes = response(model)(rows), model.predict_jacobian(rows)
    of_c = run_c(compiled(to_c(model)), numbers, wanted[0].size)
    for values, jacobian in of_c, run_onnx(to_onnx(model, jacobian=True), numbers):
        assert_allclose(values.reshape(wanted.shape), wanted, 1e-9, 1e-11)
        assert_allclose(jacobian.reshape(slopes.shape), slopes, 1e-8, 1e-10)


@pytest.mark.parametrize("activation", ["silu", "relu", "logistic"])
def test_a_logarithmic_scale(activation):
    model = small(activation=activation).fit(X, y)
    assert len(model.coefs_) == 4
    assert_exported(model, 3 * X - 1e-3, 3 * X - 1e-3)


@pytest.mark.parametrize(
    "model, targets",
    [
        (small(), y),
        (small(TangentMLPClassifier), y > -4),
        (small(TangentMLPRegressor, loss="quantile", quantile=[0.1, 0.3, 0.5, 0.9]), y),
    ],
)
def test_levels_gaps_and_placeholders(model, targets):
    rows = X.copy()
    rows[::9, 0], rows[::7, 1], rows[3, 2] = np.nan, np.nan, -999
    model.set_params(categorical_features=[1]).fit(rows, targets)
    rows[1, 1], rows[2, 2] = 77, np.nan
    assert_exported(model, rows, rows)


def test_text_levels_are_passed_by_their_listed_numbers():
    table = pd.DataFrame(
        {"wood": pd.Categorical(np.where(X[:, 2] > 0, "oak", "ash")), "z": y}
    )
    model = small().fit(table, y)
    texts = {one.key: one.value for one in to_onnx(model).metadata_props}
    numbers = table["wood"].map(json.loads(texts["categories"])["0"])
    assert_exported(model, table, np.c_[numbers, y].astype(float))

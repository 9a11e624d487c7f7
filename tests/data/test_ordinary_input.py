"""Input that is ordinary, and has broken other tools, works."""

import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from support import (
    KINDS,
    SHORT,
    numerical_jacobian,
    relative_error,
    response,
    small,
    surface,
    task,
)

from sktangent import (
    TangentMLPClassifier,
    TangentMLPRegressor,
    Tangents,
    TiedAutoencoder,
)

pytestmark = pytest.mark.filterwarnings(SHORT)
each_kind = pytest.mark.parametrize("kind", KINDS)
UNITS = st.sampled_from([1e-6, 0.3048, 1, 77, 1e6])


def outputs(model, X):
    if isinstance(model, TiedAutoencoder):
        return model.inverse_transform(model.transform(X))
    return response(model)(X)


def peak_bytes(function):
    tracemalloc.start()
    try:
        result = function()
        return tracemalloc.get_traced_memory()[1] - getattr(result, "nbytes", 0)
    finally:
        tracemalloc.stop()


@each_kind
def test_derivatives_match_differences_of_the_prediction(kind):
    X, y, tangents = task(kind)
    model = small(kind).fit(X, y, tangents=tangents)
    jacobian = model.predict_jacobian(X)
    assert_allclose(
        jacobian, numerical_jacobian(response(model), X), rtol=1e-4, atol=1e-7
    )
    for v in (X[:, None] * [[1], [-2]], X[None, :4]):
        expected = np.einsum(
            "n...d,nkd->nk...", jacobian, np.broadcast_to(v, (60, *v.shape[1:]))
        )
        assert_allclose(model.predict_derivative(X, v), expected, atol=1e-10)
    assert_allclose(model.predict_jacobian(X[:1]), jacobian[:1])
    assert_allclose(response(model)(X[:1]), response(model)(X)[:1])


@given(st.tuples(UNITS, UNITS, UNITS), UNITS, st.sampled_from(["adam", "auto"]))
def test_regressor_is_unchanged_by_units(x_units, y_unit, solver):
    X, y, jacobian = surface(20)

    def fit(X, y, jacobian):
        tangents = Tangents.from_jacobian(X, y, jacobian)
        return small(solver=solver, max_iter=30).fit(X, y, tangents=tangents)

    other, factor = (X + 3) * x_units, y_unit / np.array(x_units)
    plain, changed = (
        fit(X, y, jacobian),
        fit(other, (y - 5) * y_unit, jacobian * factor),
    )
    assert_allclose(changed.predict(other) / y_unit + 5, plain.predict(X), rtol=1e-6)
    assert_allclose(
        changed.predict_jacobian(other) / factor, plain.predict_jacobian(X), rtol=1e-5
    )


@given(st.tuples(UNITS, UNITS, UNITS), st.sampled_from(KINDS[1:]))
def test_the_others_are_unchanged_by_units(units, kind):
    X, y, tangents = task(kind, 20)
    units = np.array(units[:1] * 3 if kind is TiedAutoencoder else units)
    plain = small(kind).fit(X, y, tangents=tangents)
    changed = small(kind).fit(X * units, y, tangents=tangents.directions * units)
    assert_allclose(changed.transform(X * units), plain.transform(X), atol=1e-7)


@each_kind
def test_a_shift_of_a_million_changes_nothing(kind):
    X, y, _ = task(kind)
    shifted = small(kind).fit(X + 1e6, y).transform(X + 1e6)
    assert_allclose(shifted, small(kind).fit(X, y).transform(X), atol=1e-5)


@given(
    st.lists(st.integers(0, 3), min_size=9, max_size=9),
    st.sampled_from(KINDS),
    st.sampled_from(["adam", "sgd", "lbfgs"]),
)
def test_integer_weights_equal_repeated_rows(counts, kind, solver):
    X, y, tangents = task(kind, 20)
    counts = np.array(counts + [1] * 11)
    rows = np.repeat(np.arange(20), counts)[::-1]
    model = small(kind, solver=solver, batch_size="auto" if solver == "lbfgs" else 4)
    weighted = outputs(model.fit(X, y, counts, tangents), X)
    assert_allclose(
        outputs(model.fit(X[rows], y[rows], None, tangents[rows]), X), weighted
    )


def test_rows_that_differ_only_in_their_derivatives_are_not_merged():
    X, y = np.array([[0.0], [0.0], [1.0]]), np.array([0.0, 0.0, 1.0])
    tangents = Tangents.from_jacobian(X, y, [[0.0], [4.0], [1.0]])
    model = small(solver="lbfgs", max_iter=200, mu=1, alpha=0).fit(
        X, y, tangents=tangents
    )
    assert_allclose(model.predict_jacobian([[0.0]]), 2, rtol=1e-2)


@each_kind
def test_wide_sparse_rows_get_no_dense_copy(kind):
    rng = np.random.default_rng(0)
    n, d = 1500, 20_000
    cells = (
        rng.uniform(size=5 * n),
        (np.arange(5 * n) % n, rng.integers(d, size=5 * n)),
    )
    X, model = sparse.csr_array(cells, (n, d)), small(kind, max_iter=1, alpha=1e-4)
    assert (
        peak_bytes(lambda: model.fit(X, np.arange(n) % 3).transform(X)) < 8 * n * d / 3
    )


@given(st.sampled_from(KINDS), st.integers(0, 5), st.sampled_from(["adam", "lbfgs"]))
def test_float32_stays_float32_and_near_float64(kind, seed, solver):
    X, y, tangents = task(kind, seed=seed)
    model, single = (
        small(kind, solver=solver, mu=1, alpha=1e-3, max_iter=3),
        X.astype("f"),
    )
    expected = outputs(model.fit(X, y, tangents=tangents), X)
    found = outputs(model.fit(single, y, tangents=tangents), single)
    for array in (found, model.coefs_[0], model.predict_jacobian(single)):
        assert array.dtype == np.float32
    assert_allclose(found, expected, rtol=2e-3, atol=2e-3)


@each_kind
def test_containers_give_the_same_model_and_stay_unchanged(kind, tmp_path):
    X, y, _ = task(kind)
    X = (X / X.min(axis=0) * 10).round()
    expected = outputs(small(kind).fit(X, y), X)
    np.save(tmp_path / "X.npy", X)
    for other in [
        X.tolist(),
        X.astype(int),
        np.asfortranarray(X),
        np.load(tmp_path / "X.npy", mmap_mode="r"),
        pd.DataFrame(X, columns=list("abc")),
        pd.DataFrame(X, dtype="Int64"),
        pl.DataFrame(X, schema=list("abc")),
    ]:
        assert_allclose(outputs(small(kind).fit(other, pd.Series(y)), other), expected)
        assert_array_equal(np.asarray(other, float), X)


@pytest.mark.parametrize("early_stopping", [False, True])
@pytest.mark.parametrize(
    ("labels", "dtype", "letter"),
    [
        (["$a$", "_b"], None, "O"),
        ([False, True], None, "b"),
        ([False, True], "boolean", "b"),
        ([3, 7], "Int64", "i"),
        (["lo", "hi"], "category", "O"),
        ([3, 7], "category", "i"),
    ],
)
def test_predict_returns_the_kind_of_the_labels(labels, dtype, letter, early_stopping):
    X = np.linspace(0, 1, 40)[:, None]
    y = pd.Series([labels[int(x > 0.5)] for x in X[:, 0]], dtype=dtype)
    model = TangentMLPClassifier((8,), solver="adam", alpha=1e-4, random_state=0)
    model.set_params(early_stopping=early_stopping, learning_rate_init=0.1)
    predicted = model.fit(X, y).predict(X[[0, -1]])
    assert (predicted.dtype.kind, predicted.tolist()) == (letter, labels)


@each_kind
@pytest.mark.parametrize(
    "X", [[[0.0], [1.0]], [[5.0, 0.0, 1.0], [5.0, 0.0, 2.0]], [[1.0], [1.0]]]
)
def test_degenerate_data_give_a_finite_model(kind, X):
    model = kind(random_state=0, max_iter=50).fit(X, [0, 1])
    assert np.isfinite(outputs(model, X)).all()
    assert np.abs(model.predict_jacobian(X)).max() < 100


def test_constant_columns_and_targets():
    X, y, jacobian = surface()
    X = np.column_stack([X, np.full(60, 1e-9)])
    model = TangentMLPRegressor(max_iter=300, random_state=0)
    assert_array_equal(model.fit(X, y).predict_jacobian(X)[:, 3], 0)
    assert_allclose(model.fit(X, np.full(60, 7.0)).predict(X), 7, rtol=1e-4)
    tangents = Tangents.from_jacobian(
        X, y, np.column_stack([jacobian, np.full(60, 2.0)])
    )
    assert_allclose(
        model.fit(X, y, tangents=tangents).predict_jacobian(X)[:, 3], 2, rtol=0.05
    )


def test_known_partials_are_used_when_others_are_not():
    X, y, jacobian = surface(15)
    jacobian[:4], jacobian[::2, 1] = np.nan, np.nan
    model = TangentMLPRegressor(max_iter=500, random_state=0)
    without = relative_error(model.fit(X, y), *surface(200, 1)[:2])
    model.fit(X, y, tangents=Tangents.from_jacobian(X, y, jacobian))
    assert relative_error(model, *surface(200, 1)[:2]) < without / 2


@each_kind
def test_predictions_on_many_rows_are_chunked(kind):
    X, y, _ = task(kind)
    model = small(kind, hidden_layer_sizes=(200, 2), max_iter=1).fit(X, y)
    many = np.tile(X, (700, 1))  # One hidden layer of these rows is 67 MB.
    for method in (model.predict, model.transform, model.predict_jacobian):
        assert peak_bytes(lambda m=method: m(many)) < 20e6


@each_kind
def test_threads_get_the_same_predictions(kind):
    X, y, _ = task(kind, 400)
    model, parts = small(kind).fit(X, y), np.split(X, 40)
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(model.predict_jacobian, parts))
    assert_array_equal(found, [model.predict_jacobian(part) for part in parts])


def test_another_process_fits_the_same_model():
    code = (
        "from support import *\n"
        "X, y, t = task(TangentMLPRegressor)\n"
        "found = small(solver='auto').fit(X, y, tangents=t).predict(X).tolist()\n"
    )
    command = [sys.executable, "-c", code + "print(found)"]
    printed = subprocess.check_output(command, cwd=Path(__file__).parents[1], text=True)
    here = {}
    exec(code, here)
    assert printed.strip() == str(here["found"])


@given(st.sampled_from(KINDS), st.sampled_from([1e3, -1e12, 1e30]))
def test_predictions_stay_finite_far_out(kind, size):
    X, y, _ = task(kind, 20)
    model = small(kind, activation="tanh").fit(X, y)
    assert np.isfinite(outputs(model, X * size)).all()
    assert np.isfinite(model.predict_jacobian(X * size)).all()
    if kind is TangentMLPClassifier:
        assert np.isfinite(small(kind).fit(X, y).predict_log_proba(X * size)).all()


@pytest.mark.parametrize("has_directions", [False, True])
def test_a_constant_column_takes_its_unit_from_the_targets_that_count(has_directions):
    X, y, jacobian = surface()
    X, jacobian = np.c_[X, np.zeros(60)], np.c_[jacobian, np.full(60, 1e6)]
    jacobian[0, 3] = 1e15
    tangents = Tangents.from_jacobian(X, y, jacobian)
    if has_directions:
        tangents = Tangents(X, np.eye(4)[None], jacobian, y=y)
    model = small(solver="lbfgs", max_iter=90).fit(X, y, np.arange(60) > 0, tangents)
    assert relative_error(model, X, y) < 0.1
    assert_allclose(model.predict_jacobian(X)[:, 3], 1e6, rtol=0.2)


@pytest.mark.parametrize("activation", ["relu", "silu", "softplus"])
@pytest.mark.parametrize(("unit", "shift"), [(1e-6, 0), (1e6, 0), (1, 1e6)])
def test_positive_outputs_in_any_unit(activation, unit, shift):
    X, y, _ = surface()
    y = y * unit + shift
    model = TangentMLPRegressor(
        output_activation=activation, max_iter=90, random_state=0
    )
    assert relative_error(model.fit(X, y), X, y) < 0.1

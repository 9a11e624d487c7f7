"""A surrogate that is monotone, convex or bounded."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import numerical_jacobian

from sktangent import Tangents, TangentSurrogate

X = np.array([[0, 0.1, 0.3, 0.55, 0.8, 1]]).T
GRID = np.linspace(0, 1, 500)[:, None]
KNOWN = {"monotonic_cst": [1], "convex_cst": [1], "output_bounds": (0, None)}


def hinge(X):
    """Flat at first, so that a smooth fit wiggles there."""
    excess = (X[:, 0] - 0.6).clip(0)
    return excess**2, 2 * excess[:, None]


def fit(X, y, slopes, **params):
    model = TangentSurrogate(2, hidden_layer_sizes=(6,), random_state=0, **params)
    return model.fit(X, y, tangents=Tangents.from_jacobian(X, y, slopes))


@pytest.fixture(scope="module")
def model():
    return fit(X, *hinge(X), **KNOWN)


@pytest.fixture(scope="module")
def free():
    return fit(X, *hinge(X))


def test_bars_narrow_where_the_runs_leave_the_shape_open():
    X, y = np.arange(8.0)[:, None], [0, 0.1, 0, 0.1, 0.05, 1, 2.1, 3]
    rows, models = np.linspace(0, 4, 50)[:, None], []
    for signs in (None, [1]):
        model = TangentSurrogate(2, hidden_layer_sizes=(6,), monotonic_cst=signs)
        models.append(model.set_params(random_state=0).fit(X, y))
    (before, free), (mean, known) = (m.predict(rows, return_std=True) for m in models)
    # A bar widens only as far as the constraint has moved the mean.
    moved = abs(mean - before)
    assert (known <= np.maximum(free, moved) * (1 + 1e-6)).all()
    assert (known / free)[moved < free].mean() < 0.999


def test_the_mean_keeps_what_a_free_fit_breaks(model, free):
    assert free.predict_hessian(GRID).min() < -0.01
    assert model.predict(np.linspace(-50, 50, 99)[:, None]).min() >= 0
    assert model.predict_jacobian(GRID).min() >= 0
    assert np.diff(model.predict(GRID[::10]), 2).min() >= -1e-7
    mean, std = model.predict(GRID, return_std=True)
    assert_allclose(mean, hinge(GRID)[0], atol=0.01)
    # Clear of the bound, a bar passes the free one by no more than the correction.
    before, bars = free.predict(GRID, return_std=True)
    assert (std / (bars + abs(mean - before)))[GRID[:, 0] > 0.7].max() < 1.1
    assert_allclose(
        model.predict(GRID[::50], return_cov=True)[1].diagonal(), std[::50] ** 2
    )
    rows = GRID[330::40]
    expected = numerical_jacobian(model.predict, rows, 1e-4)
    assert_allclose(model.predict_jacobian(rows), expected, atol=1e-3)


def test_draws_keep_them_too(model, free):
    draws = model.sample_y(GRID[::10], 20)
    assert draws.min() >= 0 and np.diff(draws, axis=0).min() >= -1e-7
    assert np.diff(draws, 2, axis=0).min() >= -1e-6
    assert draws.std(axis=1).mean() > 0.1 * free.predict(GRID, True)[1].mean()


def test_they_are_stored_and_imposed_again_by_a_warm_start(model):
    copy = pickle.loads(pickle.dumps(model))
    assert_allclose(copy.predict(GRID, True), model.predict(GRID, True), atol=1e-7)
    y, slopes = hinge(rows := np.vstack([X, [[0.2]]]))
    copy.set_params(warm_start=True).fit(
        rows, y, tangents=Tangents.from_jacobian(rows, y, slopes)
    )
    assert copy.predict_jacobian(GRID).min() >= 0


def test_a_contradiction_is_named_and_the_constraint_kept():
    rows = np.linspace(0, 1, 12)[:, None]
    y, slopes = np.sin(2.2 * rows[:, 0]), 2.2 * np.cos(2.2 * rows)
    with pytest.warns(
        UserWarning, match="monotonic_cst along column 0, at rows .*10, 11"
    ):
        model = fit(rows, y, slopes, monotonic_cst=[1])
    assert model.predict_jacobian(GRID).min() >= 0
    assert_allclose(model.predict(rows), y, atol=0.3)


def test_bounds_are_by_output_and_cut_means_slopes_and_draws():
    y = pd.DataFrame({"share": X[:, 0], "other": -X[:, 0]})
    slopes = np.tile([[1.0], [-1]], (6, 1, 1))
    model, far = fit(X, y, slopes, output_bounds={"share": (0, 1)}), [[-0.3], [1.3]]
    assert_array_equal(model.predict(far)[:, 0], [0, 1])
    assert_allclose(model.predict(far)[:, 1], [0.3, -1.3], atol=0.05)
    assert_array_equal(model.predict_jacobian(far)[:, 0], 0)
    assert 0 <= (draws := model.sample_y(far, 50)[:, 0]).min() <= draws.max() <= 1
    with pytest.warns(
        UserWarning, match="output_bounds of output 'other', at rows 1, 2"
    ):
        fit(X, y, slopes, output_bounds=(0, None))


@pytest.mark.parametrize(
    ("params", "words"),
    [
        ({"monotonic_cst": {"kind": 1}}, "column 'kind', which is categorical"),
        ({"convex_cst": {"b": 1}}, "convex_cst names 'b'"),
        ({"output_bounds": (1, 0)}, "output_bounds.*reversed"),
        ({"output_bounds": {"z": (0, 1)}}, "output_bounds names 'z'"),
    ],
)
def test_a_bad_constraint_is_named(params, words):
    frame = pd.DataFrame({"a": X[:, 0], "kind": pd.Categorical([*"uvuvuv"])})
    with pytest.raises(ValueError, match=words):
        TangentSurrogate(**params).fit(frame, X[:, 0])

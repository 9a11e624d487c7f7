"""No unit is taken from round-off or from an untypical start."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_iris
from support import SHORT, UNHELPED, relative_error, small

from sktangent import (
    ManifoldTangentClassifier,
    TangentMLPClassifier,
    Tangents,
    TangentSurrogate,
    TiedAutoencoder,
)

pytestmark = pytest.mark.filterwarnings(SHORT)
X, NOISE = np.split(np.random.default_rng(3).uniform(-1, 1, (40, 3)), [2], axis=1)
y = X[:, 0] ** 2 + np.sin(2 * X[:, 1])
J = np.c_[2 * X[:, 0], 2 * np.cos(2 * X[:, 1])]
FAINT_COLUMNS = [(7, 1e-12), (-300, 1e-5), (0, 1e-17), (0, 1e-8), (1e-16, 1e-17)]
each_faint = pytest.mark.parametrize(("level", "size"), FAINT_COLUMNS)


def regressor():
    return small(solver="lbfgs", max_iter=60, hidden_layer_sizes=8, mu=1, alpha=1e-5)


@each_faint
@pytest.mark.parametrize("slope", [0, 0.5])
@pytest.mark.parametrize("as_directions", [False, True])
def test_round_off_gets_the_slope_that_was_given(level, size, slope, as_directions):
    rows, partials = np.c_[X, level + size * NOISE], np.c_[J, np.full(40, slope)]
    tangents = Tangents.from_jacobian(rows, y, partials)
    if as_directions:
        tangents = Tangents(rows, 2 * np.eye(3)[None], 2 * partials, y=y)
    model = regressor().fit(rows, y, tangents=tangents)
    assert_allclose(model.predict_jacobian(rows)[:, 2], slope, atol=0.1)
    assert relative_error(model, rows, y) < 0.1


@pytest.mark.filterwarnings(UNHELPED)
@each_faint
def test_without_derivatives_round_off_has_no_slope(level, size):
    rows = pd.DataFrame(np.c_[X, level + size * NOISE], columns=list("abz"))
    labels = (X[:, 0] > 0).astype(int)
    parts = small(TiedAutoencoder, alpha=1e-5), small(TangentMLPClassifier)
    for fit in [
        lambda: small().fit(rows, y),
        lambda: small().partial_fit(rows, y).partial_fit(rows, y),
        lambda: small(TangentMLPClassifier).fit(rows, labels),
        lambda: ManifoldTangentClassifier(*parts).fit(rows, labels),
    ]:
        with pytest.warns(UserWarning, match="column 'z'.*taken as constant"):
            model = fit()
        assert_array_equal(model.predict_jacobian(rows)[..., 2], 0)


@each_faint
@pytest.mark.parametrize("has_jacobian", [False, True])
def test_the_same_numbers_count_if_y_depends_on_them(level, size, has_jacobian):
    rows = np.c_[X[:, 0], level + size * X[:, 1]]
    tangents = Tangents.from_jacobian(rows, y, J / [1, size]) if has_jacobian else None
    model = regressor().fit(rows, y, tangents=tangents)
    assert relative_error(model, rows, y) < 0.1


def test_small_units_that_act_only_together_count():
    rows, product = np.c_[NOISE, 1e-15 * X], X[:, 0] * X[:, 1]
    assert relative_error(regressor().fit(rows, product), rows, product) < 0.1


def test_too_few_rows_to_judge_keep_the_column_and_say_so():
    rows = np.c_[X[:5, 0], 1e-15 * X[:5, 1]]
    with pytest.warns(UserWarning, match="column 1.*too few"):
        assert small().fit(rows, y[:5]).input_scale_[1] < 1e-15


def test_the_surrogate_takes_no_unit_from_round_off():
    rows, values = np.c_[X[:12, 0], 3 + 1e-11 * NOISE[:12]], X[:12, 0] ** 2
    model = TangentSurrogate(1, hidden_layer_sizes=(3,), random_state=0)
    tangents = Tangents.from_jacobian(rows, values, np.c_[J[:12, 0], np.zeros(12)])
    slopes = model.fit(rows, values, tangents=tangents).predict_jacobian(rows)
    assert_allclose(slopes, tangents.targets[:, :, 0], atol=0.05)
    with pytest.warns(UserWarning, match="taken as constant"):
        slopes = model.fit(rows, values).predict_jacobian(rows)
    assert_allclose(slopes[:, 1], 0, atol=0.05)


def test_float32_rows_leave_a_far_target_its_digits():
    rows, model = X.astype(np.float32), regressor()
    expected = model.fit(rows, y).predict(rows)
    found = model.fit(rows, y + 1e8).predict(rows)
    assert (expected.dtype, found.dtype) == (np.float32, np.float64)
    assert relative_error(model, rows, y + 1e8) < 0.1
    assert_allclose(model.predict(rows[:1]) - 1e8, found[:1] - 1e8, atol=1e-5)


VALUES = 5000 + 100 * y
STARTS = {
    "one row": (X[:1], VALUES[:1]),
    "a huddle": (X[0] + 1e-3 * X[:20], VALUES[0] + y[:20]),
    "outlying rows": (100 * X[:3], 100 * VALUES[:3]),
}


@pytest.mark.parametrize("start", STARTS)
@pytest.mark.parametrize("activation", ["silu", "relu"])
def test_a_stream_ends_as_well_after_an_untypical_start(start, activation):
    errors = []
    for first in ((X, VALUES), STARTS[start]):
        model = small(hidden_layer_sizes=16, activation=activation, batch_size=4)
        model = pickle.loads(pickle.dumps(model.partial_fit(*first)))
        for _ in range(40):
            model.partial_fit(X, VALUES)
        errors.append(relative_error(model, X, VALUES))
    assert errors[1] < 1.6 * errors[0] < 0.4


def test_a_stream_of_single_rows_learns():
    rows, classes = load_iris(return_X_y=True)
    model = TangentMLPClassifier(random_state=0)
    for i in np.random.default_rng(0).integers(150, size=300):
        model.partial_fit(rows[[i]], classes[[i]], classes=[0, 1, 2])
    assert model.score(rows, classes) > 0.85


def test_a_wild_row_or_a_full_fit_leaves_the_scaling_alone():
    for model, later in [(small().partial_fit(X, y), 1), (small().fit(X, y), 40)]:
        before = model.input_scale_
        assert_array_equal(
            model.partial_fit(X[:later] + 50, y[:later]).input_scale_, before
        )

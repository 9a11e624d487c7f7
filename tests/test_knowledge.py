"""Monotone and convex networks, and a teacher's logits."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, softmax
from sklearn.model_selection import GridSearchCV
from sklearn.preprocessing import StandardScaler
from support import SHORT, Sine

from sktangent import (
    TangentMLPClassifier,
    TangentMLPRegressor,
    Tangents,
    make_tangent_pipeline,
)
from sktangent.engine import Affine

pytestmark = pytest.mark.filterwarnings(SHORT)
rng = np.random.default_rng(0)
X = rng.uniform(-1, 1, (60, 3))
FAR = rng.standard_normal((400, 3)) * 10 ** rng.uniform(-1, 4, (400, 1))
# Rising and convex in the first, falling in the second, and neither in the third.
y = np.exp(X[:, 0]) - np.tanh(3 * X[:, 1]) + np.sin(3 * X[:, 2]) / 2
SLOPES = np.c_[
    np.exp(X[:, 0]), -3 / np.cosh(3 * X[:, 1]) ** 2, 1.5 * np.cos(3 * X[:, 2])
]
KNOWN = {"monotonic_cst": [1, -1, 0], "convex_cst": [1, 0, 0]}
SIGNS = st.lists(st.sampled_from([-1, 0, 1]), min_size=3, max_size=3)


def assert_keeps(model, monotonic, convex):
    slopes = model.predict_jacobian(FAR).reshape(len(FAR), -1, 3)
    bends = np.einsum("...ii->...i", model.predict_hessian(FAR)).reshape(slopes.shape)
    assert (slopes * monotonic >= 0).all() and (bends * convex >= 0).all()


@pytest.mark.filterwarnings("ignore:The data clearly", "ignore:L-BFGS gave up")
@given(
    st.lists(st.tuples(SIGNS, SIGNS), min_size=2, max_size=2),
    st.sampled_from(["adam", "sgd", "lbfgs", "gauss-newton", "stream"]),
    st.sampled_from([(), (6,), (8, 6), (6, 6, 6)]),
    st.sampled_from(["silu", "relu"]),
)
def test_no_constraint_fails_anywhere_whatever_the_data(
    signs, solver, sizes, activation
):
    monotonic, convex = np.swapaxes(signs, 0, 1)
    model = TangentMLPRegressor(
        sizes,
        activation,
        monotonic_cst=dict(enumerate(monotonic)),
        convex_cst=dict(enumerate(convex)),
        solver="adam" if solver == "stream" else solver,
        alpha=1e-4,
        max_iter=5,
        outliers="keep",
        random_state=0,
    )
    fit = model.partial_fit if solver == "stream" else model.fit
    assert_keeps(fit(X[:12], np.c_[y, -y][:12]), monotonic, convex)


@pytest.mark.parametrize("solver", ["auto", "lbfgs", "adam"])
def test_a_constrained_network_still_fits(solver):
    model = TangentMLPRegressor((18, 18), solver=solver, random_state=0, **KNOWN)
    model.set_params(**{} if solver == "auto" else {"alpha": 1e-6, "mu": 1})
    model.fit(X, y, tangents=Tangents.from_jacobian(X, y, SLOPES))
    assert model.score(X, y) > 0.98
    assert_keeps(model, *KNOWN.values())
    z = (X - model.input_offset_) / model.input_scale_
    assert model.activation_ == ["softplus"] * 2
    for matrix, bias in zip(model.coefs_[:-1], model.intercepts_, strict=False):
        z = np.logaddexp(0, z @ matrix + bias)
    z = (z @ model.coefs_[-1] + model.intercepts_[-1]) * model.output_scale_
    assert_allclose(z[:, 0] + model.output_offset_, model.predict(X))
    copy = pickle.loads(pickle.dumps(model)).set_params(solver="adam")
    assert_keeps(copy.partial_fit(X, -y), *KNOWN.values())
    with pytest.raises(ValueError, match="monotonic_cst or convex_cst changed"):
        copy.set_params(convex_cst=None).partial_fit(X, y)


def test_a_blend_and_a_classifier_keep_them_by_name():
    frame, signs = pd.DataFrame(X, columns=[*"abc"]), {"b": -1, "a": 1}
    model = TangentMLPClassifier((12,), monotonic_cst=signs, random_state=0)
    assert model.fit(frame, y > 1).score(frame, y > 1) > 0.85
    slopes = model.predict_jacobian(pd.DataFrame(FAR, columns=[*"abc"]))[:, 1]
    assert (slopes * [1, -1, 0] >= 0).all()
    with pytest.raises(ValueError, match="monotonic_cst needs two classes"):
        model.fit(frame, np.digitize(y, [0, 1]))


@pytest.mark.parametrize(
    ("params", "words"),
    [
        ({"monotonic_cst": [1, 0]}, "monotonic_cst.*each of the 3"),
        ({"monotonic_cst": [1, 0, 2]}, "has 2 for column 2"),
        ({"convex_cst": {"a": 1}}, "convex_cst names 'a'"),
        (
            {"convex_cst": [1, 0, 0], "activation": "tanh"},
            "activation gives tanh.*convex",
        ),
        ({"monotonic_cst": [1, 0, 0], "activation": Sine()}, "activation gives sine"),
        ({"monotonic_cst": [1, 0, 0], "input_layers": [Affine(2)]}, "has Affine"),
        ({"convex_cst": [-1, 0, 0], "loss": "poisson"}, "loss gives exponential"),
        (
            {"monotonic_cst": [1, 0, 0], "output_activation": "silu"},
            "output_activation",
        ),
        ({"convex_cst": [1, -1, 0], "hidden_layer_sizes": (1,)}, "too few units"),
    ],
)
def test_what_cannot_be_guaranteed_is_refused_by_name(params, words):
    with pytest.raises(ValueError, match=words):
        TangentMLPRegressor(**params).fit(X, y + 5)


def test_contradicting_rows_are_named():
    model = TangentMLPRegressor((6,), monotonic_cst=[1, 1, 0], max_iter=5, alpha=1e-3)
    with pytest.warns(UserWarning, match="monotonic_cst along column 1, at rows"):
        model.fit(X, y)


WEIGHTS = rng.normal(0, 3, (3, 3))
LOGITS = X @ WEIGHTS + 7
LABELS = np.array([*"abc"])[LOGITS.argmax(axis=1)]
OF_LOGITS = np.tile(WEIGHTS.T, (60, 1, 1))
NEW = rng.uniform(-1, 1, (200, 3))


def student(**params):
    return TangentMLPClassifier((8,), random_state=0, **params)


def test_a_few_logits_with_their_jacobians_give_the_teacher():
    rows = np.r_[np.unique(LABELS, return_index=True)[1], 50:55]
    tangents = Tangents.from_jacobian(X, LABELS, OF_LOGITS)[rows]
    model = student().fit(X[rows], LABELS[rows], tangents=tangents, logits=LOGITS[rows])
    assert (
        np.abs(model.predict_proba(NEW) - softmax(NEW @ WEIGHTS, axis=1)).mean() < 0.04
    )
    copy = pickle.loads(pickle.dumps(model))
    assert_array_equal(copy.predict_proba(NEW), model.predict_proba(NEW))
    assert copy.partial_fit(X, LABELS, logits=LOGITS).score(X, LABELS) > 0.9
    assert (
        model.set_params(warm_start=True, max_iter=5).fit(X, LABELS).score(X, LABELS)
        > 0.9
    )


def test_two_classes_take_one_column_or_two_by_name():
    z, params = (
        LOGITS[:, 1] - LOGITS[:, 0],
        {"alpha": 1e-6, "solver": "lbfgs", "max_iter": 60},
    )
    labels = np.where(z > 0, "yes", "no")
    frame = pd.DataFrame({"yes": LOGITS[:, 1], "no": LOGITS[:, 0]})
    for logits in (z, frame):
        found = student(**params).fit(X, labels, logits=logits).predict_proba(X)[:, 1]
        assert np.abs(found - expit(z)).mean() < 0.04
    # Against a teacher that is unsure, the labels decide.
    assert student(**params).fit(X, labels, logits=0 * z).score(X, labels) > 0.9


def test_logits_pass_through_searches_and_pipelines(routing):
    model = make_tangent_pipeline(
        StandardScaler(), student(solver="lbfgs", max_iter=50, mu=1)
    )
    search = GridSearchCV(model, {"tangentmlpclassifier__alpha": [1e-6]}, cv=2)
    tangents = Tangents.from_jacobian(X, LABELS, OF_LOGITS)
    search.fit(X, LABELS, tangents=tangents, logits=LOGITS)
    assert (
        np.abs(search.predict_proba(NEW) - softmax(NEW @ WEIGHTS, axis=1)).mean() < 0.04
    )


def test_what_is_not_as_it_seems_is_named():
    model = student(max_iter=1, alpha=0, mu=1)
    with pytest.warns(UserWarning, match="sum over the classes.*logits="):
        model.fit(X, LABELS, tangents=Tangents.from_jacobian(X, LABELS, OF_LOGITS))
    with pytest.warns(UserWarning, match="far too large"):
        model.fit(X, y > 1, tangents=Tangents.from_jacobian(X, y > 1, 9 * SLOPES))
    with pytest.warns(UserWarning, match="looks like probabilities"):
        model.fit(X, LABELS, logits=softmax(LOGITS, axis=1))
    with pytest.raises(ValueError, match=r"logits has shape \(60, 2\)"):
        model.fit(X, LABELS, logits=LOGITS[:, :2])


def test_derivatives_that_harm_the_labels_are_left_out():
    slopes = np.random.default_rng(1).normal(0, 1.5, (60, 3))
    labels = X[:, 0] > 0
    model = student().fit(X, labels, tangents=Tangents.from_jacobian(X, labels, slopes))
    assert model.mu_ == 0
    assert_allclose(
        model.predict_proba(NEW), student().fit(X, labels).predict_proba(NEW)
    )

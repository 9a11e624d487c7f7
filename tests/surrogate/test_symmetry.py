"""Periodic features and symmetries are kept exactly, by all that a model gives."""

import pickle

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from support import numerical_jacobian, relative_error

from sktangent import Tangents, TangentSurrogate
from sktangent.export import to_onnx

TURN = np.array([[-1, -(3**0.5), 0], [3**0.5, -1, 0], [0, 0, 2]]) / 2
NEW = np.random.default_rng(9).uniform(-1, 1, (100, 3))
# The parameters, a function that has them, and a map of the rows that they allow.
CASES = {
    "period": (
        {"periodic_features": {0: 2}},
        lambda a, b, c: np.sin(np.pi * a + b) + c,
        lambda X: X + np.array([-6, 0, 0]),
    ),
    "turn": (
        {"symmetry": [TURN]},
        lambda a, b, c: a**3 - 3 * a * b**2 + c * (a**2 + b**2),
        lambda X: X @ TURN.T,
    ),
    "both": (
        {
            "periodic_features": {0: 2, 1: 2},
            "symmetry": [[1, 0, 2], np.diag([-1, -1, 1])],
        },
        lambda a, b, c: (
            np.cos(np.pi * (a - b)) + c * np.cos(np.pi * a) * np.cos(np.pi * b)
        ),
        lambda X: X[:, [1, 0, 2]] * [-1, -1, 1] + [2, 0, 0],
    ),
}


def fit(f, n, n_members=2, **params):
    X = np.random.default_rng(0).uniform(-1, 1, (n, 3))
    J = np.transpose([f(*(X + 1e-30j * h).T).imag * 1e30 for h in np.eye(3)])
    model = TangentSurrogate(
        n_members, hidden_layer_sizes=(8,), random_state=0, **params
    )
    return model.fit(X, f(*X.T), tangents=Tangents.from_jacobian(X, f(*X.T), J))


@pytest.mark.parametrize("n_members", [1, 2], ids=["network", "process"])
@pytest.mark.parametrize("name", CASES)
def test_all_answers_are_invariant(name, n_members):
    params, f, moved = CASES[name]
    model = pickle.loads(pickle.dumps(fit(f, 18, n_members, **params)))
    assert relative_error(model, NEW, f(*NEW.T)) < 0.3
    X, size = NEW[:6], model.predict(NEW, True)[1].max()
    assert_allclose(model.predict(moved(X)), model.predict(X), atol=1e-6)
    assert_allclose(
        model.predict(moved(X), True)[1],
        model.predict(X, True)[1],
        atol=0.02 * size + 1e-4,
    )
    assert_allclose(
        model.sample_y(moved(X), 3), model.sample_y(X, 3), atol=0.1 * size + 1e-3
    )
    expected = numerical_jacobian(model.predict_jacobian, X, 1e-3)
    assert_allclose(model.predict_hessian(X), expected, atol=0.01)
    session = onnxruntime.InferenceSession(
        to_onnx(model, jacobian=True).SerializeToString()
    )
    y, J = session.run(None, {"X": moved(X)})
    assert_allclose(y, model.predict(X), atol=1e-5)
    assert_allclose(J, model.predict_jacobian(moved(X)), atol=1e-5)


def test_a_symmetry_lowers_the_error_and_a_warm_start_keeps_it():
    params, f, moved = CASES["both"]
    model = fit(f, 10, **params)
    errors = [relative_error(m, NEW, f(*NEW.T)) for m in (model, fit(f, 10))]
    assert errors[0] < errors[1] / 3
    X, results = np.vstack([model._runs["X"], model.suggest()]), model.cv_results_
    J = np.transpose([f(*(X + 1e-30j * h).T).imag * 1e30 for h in np.eye(3)])
    model.set_params(warm_start=True).fit(
        X, f(*X.T), tangents=Tangents.from_jacobian(X, f(*X.T), J)
    )
    assert model.cv_results_ is results
    assert_allclose(model.predict(moved(NEW)), model.predict(NEW), atol=1e-6)


@pytest.mark.filterwarnings("ignore:The runs contradict")
def test_a_peak_is_kept_at_all_its_images():
    X = np.random.default_rng(0).uniform(-1, 1, (20, 2))
    y = np.cos(X).sum(axis=1) + 9 * (np.arange(20) == 3)
    model = TangentSurrogate(2, noise=0, symmetry=[[1, 0]], random_state=0)
    model.fit(X, y)
    assert_allclose(model.predict(X[:, ::-1]), y, atol=1e-2)


def test_suggest_wraps_around():
    X = pd.DataFrame({"angle": np.linspace(20.0, 200, 7)})
    model = TangentSurrogate(2, periodic_features={"angle": 360}, random_state=0)
    model.fit(X, np.cos(np.radians(X["angle"] - 120)))
    assert_allclose(model.suggest(goal="minimize")["angle"], 300, atol=15)
    pool = pd.DataFrame({"angle": [380.0, -160, 290]})
    with pytest.raises(ValueError, match="leave 1 row"):
        model.suggest(n_points=2, candidates=pool)


@pytest.mark.parametrize(
    ("params", "words"),
    [
        ({"symmetry": [[0, 2, 1]]}, r"symmetry\[0\]"),
        ({"periodic_features": {2: 1}}, "period of column 2"),
    ],
)
def test_runs_that_contradict_it_are_named(params, words):
    with pytest.warns(UserWarning, match=f"contradict.*{words}.*of rows"):
        fit(CASES["period"][1], 20, 1, **params)


@pytest.mark.parametrize(
    ("params", "words"),
    [
        ({"periodic_features": {0: 0}}, "positive period"),
        ({"periodic_features": {0: -1}}, r"periodic_features\[0\]"),
        ({"periodic_features": {"angle": 1}}, "names 'angle'"),
        ({"periodic_features": [0]}, "must map"),
        ({"periodic_features": {2: 3}, "categorical_features": [2]}, "categorical"),
        ({"symmetry": [1, 0, 2]}, "list of maps"),
        ({"symmetry": [[1, 0]]}, "no map of 3 features"),
        ({"symmetry": [np.ones((3, 3))]}, "invertible"),
        ({"symmetry": [TURN.round(3)]}, "over 200 maps.*precision"),
        ({"symmetry": [2 * np.eye(3)]}, "over 200 maps"),
        ({"symmetry": [[1, 0, 2]], "periodic_features": {0: 1}}, "same period"),
        ({"symmetry": [[1, 0, 2]], "monotonic_cst": [0, 0, 1]}, "would break"),
    ],
)
def test_bad_knowledge_is_refused_by_name(params, words):
    with pytest.raises(ValueError, match=words):
        TangentSurrogate(**params).fit(NEW.round(), NEW[:, 0])

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from support import KINDS, SHORT, response, small

from sktangent import (
    SignalInvariance,
    TangentMLPClassifier,
    TangentMLPRegressor,
    TransformationInvariance,
    make_tangent_pipeline,
)

pytestmark = pytest.mark.filterwarnings(SHORT)


def pulses(n, spread, seed=0):
    """Pulses of two widths, at places that vary by `spread`."""
    rng, y = np.random.default_rng(seed), np.arange(n) % 2
    centres = 12 + rng.uniform(-spread, spread, (n, 1))
    X = np.exp(-(((np.arange(24) - centres) / (1.2 + y[:, None])) ** 2))
    return X + 0.02 * rng.standard_normal(X.shape), y


X, Y = pulses(20, 0.2)


def stepper(kind=TangentMLPClassifier, method="auto", **params):
    return small(kind, invariance=SignalInvariance(24, method=method), **params)


def test_steps_reach_where_tangents_do_not():
    def score(method):
        field = SignalInvariance(24, ["shift"], reach=2, method=method)
        model = TangentMLPClassifier((32,), invariance=field, max_iter=600)
        return model.set_params(random_state=0).fit(X, Y).score(*pulses(400, 6, 1))

    assert score("auto") > 0.95 > 0.8 > score("tangents")


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("method", ["steps", "both"])
def test_steps_are_seeded_and_mu_zero_turns_them_off(kind, method):
    def answer(model):
        return response(model.fit(X, Y))(X)

    model = stepper(kind, method, mu=1)
    assert_array_equal(answer(model), answer(clone(model)))
    assert not np.allclose(answer(model), answer(stepper(kind, "tangents")))
    assert any(model.loss_terms_["tangent"]) == (method == "both")
    off = answer(model.set_params(mu=0, standardize=False))
    assert_array_equal(off, answer(small(kind, mu=0, standardize=False)))


@pytest.mark.parametrize("params", [{"mu": 2}, {"solver": "lbfgs"}, {"solver": "sgd"}])
def test_auto_takes_tangents_where_steps_were_not_meant(params):
    model = stepper(**params).fit(X, Y)
    assert model.step_scale_ == 0
    expected = stepper(method="tangents", **params).fit(X, Y).predict_proba(X)
    assert_array_equal(model.predict_proba(X), expected)


def test_a_full_batch_solver_keeps_a_fixed_objective():
    with pytest.warns(UserWarning, match="takes no steps"):
        model = stepper(method="steps", solver="lbfgs").fit(X, Y)
    assert (np.diff(model.loss_curve_) <= 0).all()
    model = stepper(TangentMLPRegressor, "steps", solver="auto")
    assert model.fit(X, Y).solver_ in ("adam", "soap")


@pytest.mark.parametrize("first", ["auto", "tangents"])
def test_a_stored_model_resumes_as_it_began(first):
    whole = stepper(method=first, max_iter=2).fit(X, Y)
    scale, twin = whole.step_scale_, pickle.loads(pickle.dumps(whole))
    whole.set_params(warm_start=True, max_iter=2).fit(X, Y)
    twin.set_params(warm_start=True, max_iter=2, invariance__method="auto").fit(X, Y)
    assert twin.step_scale_ == scale
    assert (scale > 0) == (first == "auto")
    assert_allclose(twin.predict_proba(X), whole.predict_proba(X))


def test_a_false_invariance_takes_no_long_steps():
    y = np.arange(460) % 2
    rows = np.sin(np.arange(24) / 2 + 0.3 * y[:, None])
    rows += 0.15 * np.random.default_rng(0).standard_normal(rows.shape)
    field = SignalInvariance(24, ["shift"])
    model = TangentMLPClassifier((8,), invariance=field, alpha=1e-3, random_state=0)
    assert model.fit(rows[:60], y[:60]).step_scale_ < 0.5
    assert model.score(rows[60:], y[60:]) > 0.97


def shifted(X, amount):
    return X @ np.sinc(np.arange(24) - amount - np.arange(24)[:, None])


def only_nearby(X, amount):
    assert abs(amount) < 0.01
    return X * np.exp(amount)


def test_a_transformation_takes_steps_if_asked_and_never_fails_for_a_trial():
    field = TransformationInvariance(shifted, reach=6, method="steps")
    model = TangentMLPClassifier((32,), invariance=field, max_iter=600, random_state=0)
    assert model.fit(X, Y).score(*pulses(400, 6, 1)) > 0.95
    field = TransformationInvariance(only_nearby)
    model = TangentMLPClassifier((4,), invariance=field, random_state=0)
    assert model.fit(X[:10], Y[:10]).step_scale_ == 0


def test_a_pipeline_refuses_steps_that_it_cannot_take():
    field = SignalInvariance(24, method="steps")
    with pytest.raises(ValueError, match="give the field to the last step"):
        make_tangent_pipeline(small(), invariance=[field]).fit(X, Y)

import copy

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, softmax
from sklearn.metrics import log_loss
from support import SHORT

from sktangent import TangentMLPClassifier

pytestmark = pytest.mark.filterwarnings(SHORT)


@pytest.fixture(scope="module")
def timid():
    """A classifier under a strong invariance that is only nearly true."""
    rng, y = np.random.default_rng(0), np.arange(4300) % 3
    X = 2.5 * np.eye(3)[y] + rng.standard_normal((4300, 3))
    model = TangentMLPClassifier((8,), mu=15, random_state=0)
    return model.fit(X[:300], y[:300], tangents=0.4 * np.eye(3)[None]), X[300:], y[300:]


def test_probabilities_match_the_errors_under_a_strong_invariance(timid):
    model, X, y = timid
    p = model.predict_proba(X)
    raw = softmax(np.log(p) * model.temperature_, axis=1)
    assert abs(p.max(axis=1).mean() - model.score(X, y)) < 0.03
    assert log_loss(y, p) < 0.6 * log_loss(y, raw)


def test_the_coefficients_give_the_calibrated_probabilities(timid):
    model, X, _ = timid
    z = (X - model.input_offset_) / model.input_scale_ @ model.coefs_[0]
    z += model.intercepts_[0]
    logits = z * expit(z) @ model.coefs_[1] + model.intercepts_[1]
    assert_allclose(softmax(logits, axis=1), model.predict_proba(X))


def test_training_goes_on_from_the_logits_before_the_temperature(timid):
    model, X, y = timid
    model, before = copy.deepcopy(model), model.predict_proba(X)
    model.set_params(learning_rate_init=1e-12)
    model.partial_fit(X, y, tangents=0.4 * np.eye(3)[None])
    assert_array_equal(model.temperature_, timid[0].temperature_)
    assert_allclose(model.predict_proba(X), before, atol=1e-6)
    assert_allclose(model.loss_curve_[-1], model.loss_curve_[-2], rtol=0.1)

import numpy as np
import pytest
from sklearn.preprocessing import FunctionTransformer
from support import KINDS, SHORT, UNHELPED, small, task

from sktangent import (
    TangentMLPClassifier,
    TransformationInvariance,
    make_tangent_pipeline,
)
from sktangent._pipeline import _survey
from sktangent._selection._networks import Training


def only_near_zero(X, amount):
    if abs(amount) > 0.01:
        raise KeyError("too far")
    return X * np.exp(amount)


@pytest.mark.filterwarnings(SHORT, UNHELPED)
def test_a_users_failure_on_a_step_is_passed_over_but_not_our_own(monkeypatch):
    X, y, _ = task(TangentMLPClassifier)
    field = TransformationInvariance(only_near_zero)
    model = small(TangentMLPClassifier, invariance=field)
    assert model.fit(X, y).step_scale_ == 0
    predict = Training.predict

    def faulty(self, held):
        return 1 / 0 if self.source.movers else predict(self, held)

    monkeypatch.setattr(Training, "predict", faulty)
    with pytest.raises(ZeroDivisionError):
        model.fit(X, y)


def only_all_rows(X):
    if len(X) != 60:
        raise KeyError("other rows")
    return X


@pytest.mark.filterwarnings(SHORT, UNHELPED)
def test_a_users_failure_in_a_survey_is_passed_over_but_not_our_own(monkeypatch):
    X, y, _ = task(KINDS[0])
    model = make_tangent_pipeline(FunctionTransformer(only_all_rows), small())
    assert model.fit(X, y).predict(X).shape == y.shape
    monkeypatch.setattr(_survey, "_part_notes", lambda *arguments: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        model.fit(X, y)

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support import relative_error
from surrogate.test_surrogate import TANGENTS, X_TEST, Y_TEST, X, quick, y

from sktangent import TangentSurrogate
from sktangent._surrogate._recipes._network import NetworkMember
from sktangent._surrogate._recipes._plane import PlaneRecipe


@pytest.fixture(scope="module")
def model():
    return TangentSurrogate(random_state=0).fit(X, y, tangents=TANGENTS)


def breaking(error):
    def trained(*arguments):
        raise error

    return trained


def test_ctrl_c_loses_no_earlier_fit(model, monkeypatch):
    before = model.predict(X, return_std=True)
    monkeypatch.setattr(NetworkMember, "trained", breaking(KeyboardInterrupt))
    with pytest.raises(KeyboardInterrupt):
        model.fit(X[:, :2], -y)
    assert_array_equal(model.predict(X, return_std=True), before)


def test_the_others_go_on_when_a_member_fails(monkeypatch):
    monkeypatch.setattr(NetworkMember, "trained", breaking(np.linalg.LinAlgError))
    assert relative_error(quick().fit(X, y, tangents=TANGENTS), X_TEST, Y_TEST) < 0.01
    monkeypatch.setattr(PlaneRecipe, "fitted", breaking(FloatingPointError))
    with pytest.raises(ValueError, match="No member"):
        quick(1).fit(X, y)

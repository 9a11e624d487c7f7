"""A network trains with no estimator."""

import copy

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from sktangent import Tangents
from sktangent._data._problem import Problem
from sktangent._data._scaling import Scaling
from sktangent._data._source import Source
from sktangent._model._architecture import Architecture
from sktangent._model._fitted import FittedModel
from sktangent._model._heads import Head, Task
from sktangent._training._settings import Settings
from sktangent._training._solvers import SOLVERS
from sktangent._training._train import train

X = np.linspace(-2, 2, 12)[:, None]
SCALING = Scaling.identity(1, 1)
TANGENTS = Tangents.from_jacobian(X, np.sin(X), np.cos(X))
PROBLEM = Problem.distinct(Source(X, np.sin(X), SCALING, float, [TANGENTS]), None)
NETWORK = Architecture(1, (8,), ("tanh",), Head(Task.VALUES, 1))


def test_a_run_gives_a_model():
    result = train(PROBLEM, Settings(NETWORK, SOLVERS["lbfgs"], max_iter=200))
    model = FittedModel.of(NETWORK, result.state.theta, SCALING).predictor
    assert_allclose(model.value(X / 2), np.sin(X / 2), atol=1e-3)
    assert_allclose(model.jacobian(X / 2)[:, 0], np.cos(X / 2), atol=1e-2)


@pytest.mark.parametrize("solver", ["sgd", "adam"])
def test_two_runs_make_one_and_leave_their_start_alone(solver):
    settings = Settings(NETWORK, SOLVERS[solver], 3, schedule="constant", batch_size=5)
    half = train(PROBLEM, settings).state
    before = copy.deepcopy(half)
    whole = train(PROBLEM, settings.but(max_iter=6)).state
    assert_array_equal(train(PROBLEM, settings, half).state.theta, whole.theta)
    for ours, theirs in zip(half.solver, before.solver, strict=True):
        assert_array_equal(ours, theirs)
    assert_array_equal(half.theta, before.theta)

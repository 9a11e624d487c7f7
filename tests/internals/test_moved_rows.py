import numpy as np
import pytest
from numpy.testing import assert_array_equal
from selection.test_finite_steps import X, Y
from support import SHORT

from sktangent import (
    SignalInvariance,
)
from sktangent._data._problem import Problem
from sktangent._data._scaling import Scaling
from sktangent._data._source import Source


@pytest.mark.filterwarnings(SHORT)
def test_rows_that_are_measured_do_not_move():
    source = Source(X, Y[:, None], Scaling.identity(24, 1))
    problem = Problem.positive(source.stepping([SignalInvariance(24)], 1, []), None)
    assert problem.fixed is None
    assert_array_equal(next(iter(problem.chunks(20, 0)())).x, X)
    assert not np.allclose(next(problem.batches(20, np.random.default_rng(0))).x, X)

import numpy as np
import pytest
from numpy.testing import assert_allclose
from pipeline.test_pipeline import LOG
from sklearn import preprocessing as pre
from sklearn.base import clone
from support import SHORT

from sktangent._pipeline._directions import in_full
from sktangent._pipeline._links import links_of
from sktangent._pipeline._pushforward import Push


def push_through(steps, X, v, is_training=False):
    X, pushed = Push(is_training=is_training).through(links_of(steps, {}), X, v)
    return X, in_full(pushed)


@pytest.mark.filterwarnings(SHORT)
def test_differences_are_accurate_over_orders_of_magnitude_and_in_float32():
    wide = np.geomspace([1e-4, 1], [1e3, 2], 30)
    for rows in (wide, wide.astype(np.float32)):
        _, pushed = push_through(
            [("log", clone(LOG).fit(rows))], rows, np.ones((1, 1, 2))
        )
        assert_allclose(pushed[:, 0], 1 / rows.astype(float), rtol=1e-9)


@pytest.mark.filterwarnings(SHORT)
@pytest.mark.parametrize("extrapolation", ["constant", "error", "linear"])
def test_splines_take_the_inner_derivative_at_their_ends(extrapolation):
    x = np.linspace(0, 1, 9)[:, None]
    step = pre.SplineTransformer(extrapolation=extrapolation).fit(x)
    _, pushed = push_through(
        [("spline", step)], x, np.ones((1, 1, 1)), is_training=True
    )
    assert_allclose(pushed[:, 0], step.bsplines_[0](x[:, 0], nu=1), atol=1e-5)

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from surrogate.test_suggest import X, fit, run

from sktangent import TangentSurrogate
from sktangent._surrogate._goals._forecast import Forecast


@pytest.fixture(scope="module")
def model():
    y, slopes = run(X)
    frame = pd.DataFrame(X, columns=["a", "b {0}"])
    return fit(frame, pd.DataFrame(y, columns=["cost", "load"]), slopes)


def test_a_forecast_starts_at_the_error_bars_and_a_run_ends_them(model):
    predictor, rows = model._predictor, np.array([[3.0, 400], [-1, 150]])
    forecast = Forecast(predictor, rows, rows + 0.1, 0, 3)
    bars = predictor.deviation(rows)[:, 0] / predictor.outputs.scale[0]
    assert_allclose(forecast.variances, bars**2, rtol=1e-3)
    before = forecast.matrix.diagonal()[-2:].copy()
    promised = forecast.reductions()[0]
    forecast.add(0)
    assert_allclose(before - forecast.matrix.diagonal()[-2:], promised, rtol=1e-6)
    assert forecast.variances[0] < 1e-3 * bars[0] ** 2


def test_a_plan_counts_on_the_gradients_of_many_inputs_as_far_as_it_has_room():
    rows = np.random.default_rng(0).uniform(size=(5, 150))
    model = TangentSurrogate(1, random_state=0)
    predictor = fit(rows, (rows**2).sum(axis=1), 2 * rows, model)._predictor
    new = np.random.default_rng(1).uniform(size=(2, 150))
    few, many = (Forecast(predictor, new[:1], new[1:], 0, width) for width in (3, 99))
    assert few.blocks.size == 3 < many.blocks.size
    assert many.reductions() > few.reductions()

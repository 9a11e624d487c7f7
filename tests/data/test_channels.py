"""Signals and images whose channels are in different units."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import SHORT, small

from sktangent import (
    ImageInvariance,
    SignalInvariance,
    TangentMLPClassifier,
    TiedAutoencoder,
    convolutional_layers,
)
from sktangent.engine import Recurrent, Reshape

pytestmark = pytest.mark.filterwarnings(SHORT)
LAYERS, y = convolutional_layers((20,), n_channels=2), np.arange(40) % 2


def signals(offset, unit, seed=0):
    """Return noise in some unit, beside a wave whose frequency is the class."""
    rng = np.random.default_rng(seed)
    wave = np.sin(np.arange(20) * (0.4 + y[:, None]) + rng.uniform(0, 6, (40, 1)))
    return np.dstack([offset + unit * rng.normal(size=(40, 20)), wave]).reshape(40, -1)


@pytest.mark.parametrize("units", [(300, 0.5), (1e5, 1e3)])
@pytest.mark.parametrize(
    "params",
    [{"input_layers": LAYERS}, {"invariance": SignalInvariance(20, channels=2)}],
    ids=["layers", "field"],
)
def test_a_channel_in_other_units_does_not_hide_the_rest(units, params):
    model = TangentMLPClassifier(alpha=1e-3, max_iter=150, random_state=0, **params)
    assert model.fit(signals(*units), y).score(signals(*units, seed=1), y) > 0.85


def test_an_autoencoder_centres_each_channel_and_keeps_one_unit():
    model = small(TiedAutoencoder, input_layers=LAYERS).fit(signals(300, 9))
    assert_allclose(model.input_offset_, [300, 0] * 20, atol=1)
    assert np.ptp(model.input_scale_) == 0


@pytest.mark.parametrize(
    ("layers", "field"),
    [
        (LAYERS, SignalInvariance(40)),
        (convolutional_layers((5, 8)), ImageInvariance((8, 5))),
        ([Reshape((5, 8)), Recurrent(2)], SignalInvariance(20, channels=2)),
    ],
)
def test_layers_and_a_field_of_other_shapes_get_a_warning(layers, field):
    model = small(TangentMLPClassifier, input_layers=layers, invariance=field, mu=1)
    with pytest.warns(UserWarning, match="input_layers take a row as of shape"):
        model.fit(signals(0, 1), y)


def test_a_recurrence_may_read_an_image_line_by_line():
    layers, field = [Reshape((5, 8)), Recurrent(2)], ImageInvariance((5, 4, 2))
    model = small(TangentMLPClassifier, input_layers=layers, invariance=field, mu=1)
    assert model.fit(signals(0, 1), y).step_scale_ == 0

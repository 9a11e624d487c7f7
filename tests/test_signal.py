import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import SHORT, small

from sktangent import (
    ImageInvariance,
    ImageTangentDisplay,
    SignalInvariance,
    SignalSmoother,
    TransformationInvariance,
)

TIME = np.arange(200.0)


def waves(time):
    return np.stack([np.sin(time / 9), 3 + np.cos(time / 13)], axis=1)


def test_each_direction_matches_a_real_deformation():
    signal = waves(TIME)
    flows = [1] + [np.sin(k * np.pi * TIME / 199) / k for k in (1, 2, 3)]
    expected = [(waves(TIME - 1e-5 * flow) - signal) / 1e-6 for flow in flows]
    expected += [0.1 * signal, 0.1 * signal.std(axis=0) + 0 * signal]
    found = SignalInvariance(200, channels=2, reach=2)(signal.reshape(1, -1))
    assert_allclose(found.reshape(6, 200, 2), 2 * np.array(expected), atol=0.06)


@pytest.mark.parametrize(
    "field",
    [SignalInvariance(24, channels=2), ImageInvariance((4, 6, 2))],
    ids=["signal", "image"],
)
def test_small_steps_go_along_the_directions(field):
    rng = np.random.default_rng(0)
    X, names = rng.random((3, 48)), field._names()
    samples = X.reshape(3, *field._grid(48))
    amounts = 1e-6 * rng.standard_normal((3, len(names)))
    steps = field._deformed(samples, names, amounts) - samples
    expected = np.einsum("nk,nkd->nd", amounts, field(X)).reshape(steps.shape)
    inside = (slice(None), *[slice(1, -1)] * (steps.ndim - 2))
    assert_allclose(steps[inside], expected[inside], atol=1e-9)


def test_the_smoother_blurs_each_channel_on_its_own():
    X = np.zeros((1, 11, 2), np.float32)
    X[0, 5, 1] = 1
    blurred = SignalSmoother(11, 1, channels=2).fit_transform(X.reshape(1, -1))
    assert blurred.dtype == np.float32
    assert not blurred[0, ::2].any()
    expected = np.exp([-0.5, 0, -0.5]) / np.sqrt(2 * np.pi)
    assert_allclose(blurred[0, 9:15:2], expected, rtol=1e-4)


@pytest.mark.filterwarnings(SHORT)
def test_a_list_of_fields_gives_the_directions_of_each():
    X = np.random.default_rng(0).random((5, 4))
    gain = TransformationInvariance(lambda X, amount: X * np.exp(amount))
    both = [gain, lambda X: np.ones((1, 2, 4))]

    def joined(X):
        return np.concatenate([X[:, None], np.ones((len(X), 2, 4))], axis=1)

    models = (small(invariance=f, mu=1, alpha=0, max_iter=1) for f in (both, joined))
    assert_allclose(*(model.fit(X, X[:, 0]).predict(X) for model in models), rtol=1e-4)
    fields = [ImageInvariance((2, 2), [name]) for name in ("scaling", "shift_x")]
    display = ImageTangentDisplay.from_estimator(fields, X[0])
    assert display.names == ["scaling", "shift_x"]


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda X: SignalSmoother(30).fit(X), "30 values.*64 features"),
        (lambda X: SignalInvariance(64, channels=2)(X), "128 values.*64 features"),
        (lambda X: SignalInvariance((64,))(X), "length="),
        (lambda X: SignalInvariance(64, ["echo"])(X), "'echo'.*'warp'"),
        (
            lambda X: small(invariance=SignalInvariance(64, method="all")).fit(
                X, [0, 1]
            ),
            "'all'.*'steps'",
        ),
    ],
)
def test_bad_signal_parameters(attempt, message):
    with pytest.raises(ValueError, match=message):
        attempt(np.ones((2, 64)))

"""Covariances, draws, and what they give: moments, indices and probabilities."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.preprocessing import StandardScaler
from support import small

from sktangent import (
    Tangents,
    TangentSurrogate,
    make_tangent_pipeline,
    propagate_uncertainty,
)

rng = np.random.default_rng(0)
NEW = rng.uniform(-0.2, 1.2, (25, 2))


def quick(**params):
    return TangentSurrogate(2, hidden_layer_sizes=(6,), random_state=0, **params)


@pytest.fixture(scope="module")
def rough():
    X = np.random.default_rng(1).uniform(size=(12, 2))
    return quick().fit(
        X, np.c_[np.sin(4 * X[:, 0]) * X[:, 1], 100 * np.cos(3 * X[:, 1])]
    )


@pytest.fixture(scope="module")
def product():
    """A model of a·b + c, whose indices are known."""
    X = pd.DataFrame(stats.qmc.LatinHypercube(3, seed=0).random(14), columns=[*"abc"])
    y, slopes = (
        (X["a"] * X["b"] + X["c"]).rename("$y"),
        np.c_[X["b"], X["a"], X["c"] ** 0],
    )
    return quick().fit(X, y, tangents=Tangents.from_jacobian(X, y, slopes))


def test_the_covariance_has_the_bars_on_its_diagonal(rough):
    mean, cov = rough.predict(NEW, return_cov=True)
    assert cov.shape == (25, 25, 2)
    assert_array_equal(mean, rough.predict(NEW))
    assert_allclose(np.diagonal(cov).T, rough.predict(NEW, True)[1] ** 2, rtol=0.05)
    sizes = np.linalg.eigvalsh(cov.T)
    assert (sizes[:, 0] > -1e-5 * sizes[:, -1]).all()
    with pytest.raises(ValueError, match="return_std and return_cov"):
        rough.predict(NEW, True, True)


def test_draws_have_that_mean_and_covariance(rough):
    (mean, cov), draws = rough.predict(NEW, return_cov=True), rough.sample_y(NEW, 4000)
    assert draws.shape == (25, 2, 4000)
    std = np.sqrt(np.diagonal(cov).T)
    z = (draws - mean[..., None]) / std[..., None]
    assert np.abs(z.mean(axis=2)).max() < 0.1
    for j in range(2):
        expected = cov[..., j] / np.outer(std[:, j], std[:, j])
        assert np.abs(np.cov(z[:, j]) - expected).mean() < 0.06
        assert_allclose(z[:, j].std(axis=1), 1, atol=0.07)


def test_a_draw_is_one_function_at_any_rows(rough):
    draws, unit = rough.sample_y(NEW, 3, 5), rough.predict(NEW, True)[1][..., None]
    assert_allclose(
        rough.sample_y(NEW[[7]], 2, 5) / unit[7], draws[[7], :, :2] / unit[7], atol=0.2
    )
    rise = (rough.predict(NEW + 1e-6) - rough.predict(NEW))[..., None]
    assert np.abs((rough.sample_y(NEW + 1e-6, 3, 5) - draws - rise) / unit).mean() < 0.1
    assert np.abs((rough.sample_y(NEW, 3, 6) - draws) / unit).max() > 1


def test_the_draws_of_a_field_are_smooth_across_it():
    X, s = rng.uniform(1, 2, (10, 2)), np.linspace(0, 1, 70)
    model = quick().fit(X, np.sin(3 * X[:, :1] * s) / X[:, 1:])
    (mean, std), draws = (
        model.predict(NEW[:1] + 1, True),
        model.sample_y(NEW[:1] + 1, 500),
    )
    errors = draws[0] - mean.T
    assert_allclose(errors.std(axis=1), std[0], rtol=0.2)
    assert np.median(np.corrcoef(errors[1:]).diagonal(1)) > 0.9


def test_the_moments_indices_and_probability_are_the_known_ones(product):
    inputs = dict.fromkeys("cab", stats.uniform())
    result = propagate_uncertainty(
        product, inputs, limits={"$y": (0.2, None)}, random_state=0
    )
    variance = 7 / 144 + 1 / 12
    expected = {
        "mean": [0.75],
        "std": [variance**0.5],
        "first_order": np.array([[1 / 48, 1 / 48, 1 / 12]]) / variance,
        "total_order": np.array([[1 / 36, 1 / 36, 1 / 12]]) / variance,
        "probability": 1 - 0.02 * (1.5 - np.log(0.2)),
    }
    for name, truth in expected.items():
        estimate, low, high = getattr(result, name)
        assert np.shape(estimate) == np.shape(truth)
        assert_allclose([estimate, low, high], [truth] * 3, atol=0.01)
        assert np.all(low < estimate) and np.all(estimate < high)
    assert "Probability of failure: 0.06" in str(result)
    assert result.plot().ax_.get_yticklabels()[-1].get_text() == "c"
    result.figure_.canvas.draw()
    plt.close("all")


def test_the_interval_holds_the_surrogates_doubt(rough):
    inputs = [stats.uniform(), 0.5]
    estimate, low, high = propagate_uncertainty(rough, inputs, random_state=0).mean
    means = rough.sample_y(np.c_[np.linspace(0, 1, 200), np.full(200, 0.5)], 1000).mean(
        0
    )
    assert_allclose(estimate, means.mean(axis=1), atol=np.max(high - low))
    assert_allclose(high - low, 1.4 * 3.92 * means.std(axis=1), rtol=0.35)


def test_it_warns_of_what_it_cannot_know(product):
    with pytest.warns(UserWarning, match="far beyond the runs.*'b'"):
        propagate_uncertainty(product, [0.5, stats.norm(0.5, 1), 0.5], random_state=0)
    with pytest.warns(UserWarning, match="too small to estimate"):
        inputs, limits = [stats.uniform(), 0.5, 0.5], {0: (None, 5)}
        result = propagate_uncertainty(product, inputs, limits=limits, random_state=0)
    assert 1 - 1e-4 < result.probability.low < result.probability.high == 1
    assert_allclose(result.total_order.estimate, [[1, 0, 0]], atol=0.01)


@pytest.mark.parametrize(
    ("inputs", "words"),
    [
        ({"a": stats.uniform()}, "no entry for the feature 'b', 'c'"),
        ([1, 1], "inputs has shape"),
        ([1, 1, 1], "fixes every feature"),
        ([(0, 1), 1, 1], "inputs for column 'a'"),
        ([stats.norm(0, -1), 1, 1], "no valid distribution"),
    ],
)
def test_bad_inputs_are_named(product, inputs, words):
    with pytest.raises(ValueError, match=words):
        propagate_uncertainty(product, inputs)


def test_pipelines_and_categories():
    X = pd.DataFrame(
        {"a": np.linspace(0, 100, 12), "kind": pd.Categorical([*"uv"] * 6)}
    )
    y = X["a"] / 100 + (X["kind"] == "v")
    inputs = {"a": stats.uniform(0, 100), "kind": ["u", "v"]}
    result = propagate_uncertainty(quick().fit(X, y), inputs, random_state=0)
    assert_allclose(result.first_order.estimate, [[0.25, 0.75]], atol=0.02)
    model = make_tangent_pipeline(StandardScaler(), quick()).fit(X[["a"]], X["a"])
    result = propagate_uncertainty(model, [inputs["a"]], random_state=0)
    assert_allclose(result.mean.estimate, 50, atol=0.1)
    assert_allclose(model.sample_y(X[["a"]], 2).T, [X["a"]] * 2, atol=1)
    with pytest.raises(ValueError, match="no error bars"):
        propagate_uncertainty(small(), [inputs["a"]])

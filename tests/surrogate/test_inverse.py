"""Dependent inputs, rare failures, and the inputs that explain measured outputs."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from sktangent import Tangents, TangentSurrogate, calibrate, propagate_uncertainty

MATRIX = np.array([[1.0, 1, 0], [1, -2, 1], [1, 0, 3]])
X = pd.DataFrame(np.random.default_rng(0).uniform(-6, 6, (12, 3)), columns=[*"abc"])
NORMALS, RANKS = [stats.norm()] * 3, np.array([[1, 0.8, 0], [0.8, 1, 0], [0, 0, 1]])


def fit(X, y, J):
    model = TangentSurrogate(2, hidden_layer_sizes=(4,), random_state=0)
    return model.fit(X, y, tangents=Tangents.from_jacobian(X, y, J))


@pytest.fixture(scope="module")
def linear():
    y = pd.DataFrame(X.to_numpy() @ MATRIX, columns=["sum", "u", "v"])
    return fit(X, y, np.tile(MATRIX.T, (12, 1, 1)))


def covers(interval, truth, margin=0.0):
    return np.all((interval.low - margin <= truth) & (truth <= interval.high + margin))


def test_correlated_inputs_share_one_index(linear):
    joint = stats.multivariate_normal(np.zeros(3), RANKS)
    found = propagate_uncertainty(linear, joint, random_state=0)
    assert_allclose(
        found.std.estimate**2, np.diag(MATRIX.T @ RANKS @ MATRIX), rtol=0.01
    )
    assert_allclose(
        found.total_order.estimate[0], np.array([3.6, 3.6, 1]) / 4.6, atol=0.01
    )
    assert "a + b" in str(found) and "\n  b " not in str(found)


def test_a_rank_correlation_is_that_of_uniform_inputs_and_goes_by_name(linear):
    named = pd.DataFrame(RANKS, [*"abc"], [*"abc"]).iloc[::-1, [1, 2, 0]]
    found = propagate_uncertainty(linear, [stats.uniform()] * 3, named, random_state=0)
    assert_allclose(found.std.estimate[0] ** 2, 4.6 / 12, rtol=0.005)


def test_a_table_or_any_joint_distribution_gives_its_own_moments(linear):
    table = X.iloc[:5, ::-1] / 2
    found = propagate_uncertainty(linear, table, random_state=0)
    assert_allclose(found.mean.estimate, X[:5].mean() @ MATRIX / 2, atol=0.01)
    assert found.first_order is None and "Sobol" not in str(found)
    with pytest.raises(ValueError, match="no Sobol indices"):
        found.plot()
    found = propagate_uncertainty(linear, stats.dirichlet([1, 2, 3]), random_state=0)
    assert_allclose(found.mean.estimate, np.array([1, 2, 3]) / 6 @ MATRIX, atol=0.01)


@pytest.mark.parametrize(
    ("inputs", "correlation", "words"),
    [
        (NORMALS, np.eye(2), "correlation has shape"),
        (NORMALS, np.triu(RANKS), "not symmetric"),
        (NORMALS, 2 * RANKS, "diagonal"),
        (NORMALS, 1.9 * np.eye(3) - 0.9, "no inputs have"),
        (NORMALS, RANKS * np.nan, "correlation"),
        (X, RANKS, "their own dependence"),
        (X.iloc[:, :2], None, "inputs has 12 samples"),
        (stats.multivariate_normal([0, 0]), None, "inputs has shape"),
        (stats.norm(), None, "inputs has"),
        (stats.dirichlet, None, "without its parameters"),
    ],
)
def test_bad_dependence_is_refused_by_name(linear, inputs, correlation, words):
    with pytest.raises(ValueError, match=words):
        propagate_uncertainty(linear, inputs, correlation)


@pytest.mark.parametrize("n_sides", [1, 2])
def test_a_failure_in_a_million_is_found(linear, n_sides):
    limit = stats.norm.isf(1e-6) * 3**0.5
    limits = {"sum": (-limit if n_sides == 2 else None, limit)}
    found = propagate_uncertainty(linear, NORMALS, limits=limits, random_state=0)
    assert_allclose(1 - found.probability.estimate, n_sides * 1e-6, rtol=0.1)
    assert covers(found.probability, 1 - n_sides * 1e-6, 2e-8)
    assert 1 - found.probability.low < n_sides * 2e-6


def test_the_posterior_of_a_linear_problem_is_the_exact_one(linear):
    observed, noise = {"sum": 1.0, "v": -2.0}, [0.1, 9, 0.3]
    found = calibrate(linear, observed, noise=noise, inputs=NORMALS, random_state=0)
    design = MATRIX[:, [0, 2]] / [0.1, 0.3]
    covariance = np.linalg.inv(np.eye(3) + design @ design.T)
    mean, sizes = covariance @ design @ [10, -2 / 0.3], np.sqrt(covariance.diagonal())
    expected = mean + np.c_[[0, -1.96, 1.96]] * sizes
    assert (np.abs(np.array(found.inputs) - expected) < 0.3 * sizes).all()
    assert_allclose(found.samples.corr(), covariance / sizes / sizes[:, None], atol=0.1)
    assert linear.suggest(candidates=found.samples).index[0] in found.samples.index
    assert str(found).splitlines()[1].startswith("a ")
    assert len(found.plot().figure_.axes) == 3
    plt.close("all")


def test_two_modes_are_kept_with_their_shares():
    x = np.linspace(-2, 2, 7)[:, None]
    model, prior = fit(x, x[:, 0] ** 2, 2 * x), stats.norm(0.3, 0.8)
    found = calibrate(model, [0.99, 1.01], noise=0.02, inputs=[prior], random_state=0)
    assert_allclose(np.abs(found.samples), 1, atol=0.05)
    share = prior.pdf(1) / prior.pdf([-1, 1]).sum()
    assert_allclose(np.mean(found.samples > 0), share, atol=0.08)


def test_the_surrogates_error_widens_the_posterior():
    def width(n):
        x = np.linspace(0, 1, n)[:, None]
        model = TangentSurrogate(2, random_state=0).fit(
            x, np.exp(3 * x[:, 0]) + np.sin(9 * x[:, 0])
        )
        found = calibrate(
            model,
            np.exp(2.4) + np.sin(7.2),
            noise=1e-3,
            inputs=[stats.uniform()],
            random_state=0,
        )
        assert covers(found.inputs, 0.8)
        return found.inputs.high - found.inputs.low

    assert width(4) > 20 * width(16)


def test_data_that_no_inputs_explain_get_a_warning(linear):
    with pytest.warns(UserWarning, match="No inputs that the prior allows"):
        calibrate(linear, {"sum": 5}, noise=0.1, inputs=[stats.uniform()] * 3)


@pytest.mark.parametrize(
    ("observed", "noise", "words"),
    [
        ({"lift": 1}, 1, "observed names 'lift'"),
        ([1, 2], 1, "observed has shape"),
        (1.0, 1, "observed has shape"),
        ([np.nan] * 3, 1, "no number"),
        ([1, 2, np.inf], 1, "observed"),
        ([1, 2, 3], -1, "noise is -1"),
        ([1, 2, 3], {"u": 1}, "each measured output"),
    ],
)
def test_bad_measurements_are_refused_by_name(linear, observed, noise, words):
    with pytest.raises(ValueError, match=words):
        calibrate(linear, observed, noise=noise, inputs=NORMALS)

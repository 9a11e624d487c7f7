import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.integrate import quad
from scipy.optimize import approx_fprime
from scipy.special import expit, softmax
from scipy.stats import norm
from sklearn.datasets import make_blobs, make_moons
from support import SHORT, numerical_jacobian
from surrogate.test_symmetry import TURN

from sktangent._data._decades import Logarithms
from sktangent._data._graph import random_walk, spread
from sktangent._data._neighbours import chords
from sktangent._grid import displaced
from sktangent._inference._calibration import HeldOutLogits, quantile_shifts
from sktangent._inference._likelihood import NormalLikelihood
from sktangent._inference._observations import Observations
from sktangent._inference._process import GaussianProcess
from sktangent._inference._process._cholesky import Factorization
from sktangent._inference._process._kernel import Kernel
from sktangent._surrogate._constraints import censored_share
from sktangent._surrogate._goals._optimum import log_improvement
from sktangent._surrogate._goals._pareto import expected_gain, without_dominated
from sktangent._surrogate._goals._planner import log_between
from sktangent._surrogate._recipes._network import NetworkRecipe
from sktangent._surrogate._recipes._recipe import Task


@pytest.mark.filterwarnings(SHORT)
@pytest.mark.parametrize("is_categorical", [True, False])
@pytest.mark.parametrize("true", [0.2, 1, 3])
def test_the_temperature_that_drew_the_labels_is_found(true, is_categorical):
    rng = np.random.default_rng(0)
    z = 2 * rng.standard_normal((4000, 3))
    y = (
        rng.multinomial(1, softmax(z, 1))
        if is_categorical
        else rng.binomial(1, expit(z))
    )
    verdicts = HeldOutLogits(true * z, y, np.ones(4000), is_categorical)
    assert_allclose(verdicts.temperature(0.5), true, rtol=0.06)


@pytest.mark.filterwarnings(SHORT)
def test_a_few_faultless_rows_do_not_make_a_model_certain():
    y = np.eye(3)[np.arange(12) % 3]
    assert 0.9 < HeldOutLogits(4 * y, y, np.ones(12), True).temperature(1.5) < 1.2


def test_a_bound_leaves_this_share_of_the_squared_error():
    expected = quad(lambda e: np.clip(e, -0.5, 2) ** 2 * norm.pdf(e), -9, 9)[0]
    found = censored_share(
        np.ones((1, 1)), np.full((1, 1), 4.0), np.array([[0.0], [5]])
    )
    assert_allclose(found, expected, rtol=1e-6)


@given(st.integers(0, 1000), st.integers(2, 4))
def test_the_expected_gain_in_hypervolume_is_that_of_sampling(seed, k):
    rng = np.random.default_rng(seed)
    front, cost = rng.uniform(size=(6, k)), rng.uniform(0, 0.6, (1, k))
    boxes = np.array([[np.full(k, -np.inf), np.ones(k)]])
    for point in front:
        boxes = without_dominated(boxes, point)
    z = rng.uniform(-0.4, 1, (60_000, k))
    is_free = ~(z[:, None] >= front).all(axis=2).any(axis=1)
    is_gained = is_free & (z >= cost + 0.1 * rng.standard_normal(z.shape)).all(axis=1)
    found = expected_gain(boxes, cost, np.full((1, k), 0.1)) / 1.4**k
    assert_allclose(found, is_gained.mean(), atol=0.01)


@pytest.mark.parametrize("profile", ["rbf", "matern52"])
def test_a_kernel_over_a_group_has_its_gradient_and_its_diagonal(profile):
    rng, group = np.random.default_rng(0), np.array([np.eye(3), TURN, TURN.T])
    x, v, targets = (rng.normal(size=shape) for shape in [(5, 3), (5, 2, 3), (5, 3, 1)])
    seen = Observations(x, v, targets, targets**0, np.ones(2, bool))
    kernel = Kernel.isotropic(profile, 3, np.full(3, 0.1), 1e-300)._replace(group=group)

    def at(logs):
        return Factorization(
            kernel._replace(at=kernel.at._replace(stretches=logs[[0, 0, 1]])), seen
        )

    logs = np.array([0.2, -0.3])
    expected = approx_fprime(logs, lambda logs: at(logs).log_evidence, 1e-7)
    assert_allclose(at(logs).gradient().stretches[1:] * [2, 1], expected, rtol=1e-4)
    process, f = GaussianProcess.of(kernel, seen), seen.functional._replace(x=x / 2)
    assert_allclose(process.variance(f).ravel(), process.covariance(f, f, 0).diagonal())


@pytest.mark.filterwarnings(SHORT)
def test_a_shift_leaves_new_residuals_below_it_at_the_level():
    draws = np.random.default_rng(0).uniform(size=(25, 2000))
    for level in 0.05, 0.9:
        shifts = quantile_shifts(draws, np.ones(25), [level])
        assert shifts.mean() == pytest.approx(level, abs=0.005)


@pytest.mark.parametrize("z", [-30, -3, 0, 2, 40])
def test_the_expected_improvement_is_its_integral(z):
    top = min(z, 0) ** 2 / 2
    integral, _ = quad(lambda g: g * np.exp(norm.logpdf(g - z) + top), 0, max(z, 0) + 9)
    found = log_improvement(np.array([2.0 * z]), np.array([2.0]))
    assert_allclose(found, np.log(2 * integral) - top, rtol=1e-6)


@pytest.mark.parametrize("ends", [(-1, 2), (8, 8.001), (-30, -29), (-np.inf, 3)])
def test_the_chance_of_a_range_is_the_normal_integral(ends):
    expected = quad(norm.pdf, *ends, epsabs=0)[0]
    assert_allclose(log_between(*np.array(ends)), np.log(expected), rtol=1e-6)


@given(st.integers(0, 1000))
def test_the_logarithms_have_their_inverse_and_derivatives(seed):
    X = np.random.default_rng(seed).uniform(-3, 3, (5, 3))
    logarithms = Logarithms(np.array([0.5, 0, -0.2]))
    assert_allclose(logarithms.inverse(logarithms.value(X)), X, atol=1e-12)
    found = numerical_jacobian(logarithms.value, X).sum(axis=2)
    assert_allclose(logarithms.slopes(X), found, rtol=1e-4)
    found = numerical_jacobian(logarithms.slopes, X).sum(axis=2)
    assert_allclose(logarithms.curvatures(X), found, rtol=1e-4, atol=1e-8)


def test_sines_start_as_fast_as_the_slopes_unless_those_are_noise():
    x = np.random.default_rng(0).standard_normal((40, 2))
    targets = np.c_[np.sin(8 * x[:, 0]), 8 * np.cos(8 * x[:, 0]), 0 * x[:, 0]][
        ..., None
    ]
    seen = Observations(x, np.eye(2)[None], targets, 1 + 0 * targets, np.ones(2, bool))

    def weights(noise):
        likelihood = NormalLikelihood.of(np.full((3, 1), noise**-2.0))
        member = NetworkRecipe((8,), 0.5)._untrained(Task(seen, likelihood, None, 0))
        return member.network.unpack(member.mode.theta)[0][0]

    factors = weights(0.02) / weights(100)
    assert_allclose(factors[0, :4], 8, rtol=0.25)
    assert (factors[0, 4:] == 1).all() and (factors[1] == 1).all()


@pytest.mark.filterwarnings(SHORT)
def test_chords_lead_to_the_nearest_points():
    points = np.array([[0.0], [1], [3], [7]])
    assert_array_equal(chords(points, 3, 2)[..., 0], [[1, 3], [-1, 2], [-2, -3]])


@pytest.mark.filterwarnings(SHORT)
def test_labels_spread_along_a_manifold_and_not_to_an_island():
    X, y = make_moons(300, noise=0.04, random_state=0)
    points, known = np.vstack([X, X[:20] + 50]), np.unique(y, return_index=True)[1]
    guesses = spread(random_walk(points, 10), known, y[known])
    assert (guesses[300:] == -1).all()
    assert np.mean(guesses[:300] == y) > 0.9
    assert not (guesses[:300] == 1 - y).any()


@pytest.mark.filterwarnings(SHORT)
def test_equal_numbers_of_labels_are_not_forced_on_unequal_classes():
    X, y = make_blobs([360, 40], 5, random_state=0)
    known = np.r_[np.flatnonzero(y == 0)[:5], np.flatnonzero(y == 1)[:5]]
    assert np.mean(spread(random_walk(X, 5), known, y[known]) == 1 - y) < 0.05


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.integers(0, 99), st.integers(1, 2), st.integers(-9, 9))
def test_a_whole_displacement_is_a_shift_that_holds_the_ends(seed, axis, shift):
    samples = np.random.default_rng(seed).random((2, 5, 7, 3))
    expected = samples.take(np.arange(samples.shape[axis]) - shift, axis, mode="clip")
    found = displaced(samples, np.full((2, 5, 7), float(shift)), axis)
    assert_allclose(found, expected)

"""The Gaussian process member, against differences, refits and scikit-learn's."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import approx_fprime
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel

from sktangent._inference._first_bends import first_bends
from sktangent._inference._functionals import Functional
from sktangent._inference._observations import Observations, WarpRanges
from sktangent._inference._priors import Hyperparameters
from sktangent._inference._process import Process
from sktangent._inference._scoring import scored
from sktangent.engine._kernels import PROFILES

rng = np.random.default_rng(0)
WEIGHTS = rng.uniform(0.5, 2, (7, 3, 1))
WEIGHTS[2, 1] = 0
x, v, TARGETS = (rng.normal(size=shape) for shape in [(7, 2), (7, 2, 2), (7, 3, 1)])
TABLE = Observations(x, v, TARGETS, WEIGHTS, np.ones(2, bool))
RANGES = WarpRanges.of(TABLE)
POINT = Hyperparameters(
    *map(np.array, [[0.5, -0.8], [0.1, -0.3], [0.6], [0.2], [-3, -2, -2.5]])
)
each_kernel = pytest.mark.parametrize("profile", PROFILES.values(), ids=list(PROFILES))


@each_kernel
@pytest.mark.parametrize("m", [1, 3])
def test_the_evidences_gradient(profile, m):
    table = TABLE._replace(targets=TARGETS ** np.arange(1, m + 1))
    ranges = WarpRanges.of(table)

    def evidence(point):
        return Process(profile, ranges, table, POINT.unpacked(point)).log_evidence

    found = Process(profile, ranges, table, POINT).gradient().packed()
    assert_allclose(
        found, approx_fprime(POINT.packed(), evidence, 1e-7), rtol=1e-4, atol=1e-4
    )


@each_kernel
def test_the_covariances_diagonal_holds_the_variances(profile):
    process = Process(profile, RANGES, TABLE, POINT._replace(output_bend=np.zeros(1)))
    fs = [Functional(x + 1, v, has_values=False), Functional(x[:2] / 2, v[:1])]
    for f in fs:
        found = process.posterior_covariance(f, f, 0).diagonal()
        assert_allclose(found, process.posterior_variance(f).ravel(), rtol=1e-6)
    there, back = (process.posterior_covariance(*pair, 0) for pair in (fs, fs[::-1]))
    assert_allclose(there, back.T, atol=1e-9)


def test_without_warps_and_derivatives_it_is_scikit_learns():
    values = Observations(
        x, v[:1, :0], TARGETS[:, :1], WEIGHTS[:, :1], np.ones(0, bool)
    )
    new = rng.normal(size=(5, 2))
    point = POINT._replace(bends=np.zeros(2), output_bend=np.zeros(1), noises=[-3])
    ours = Process(PROFILES["smooth"], RANGES, values, point)
    kernel = ConstantKernel(np.exp(0.2)) * RBF(np.exp([-0.1, 0.3])) + 1
    theirs = GaussianProcessRegressor(
        kernel, alpha=np.exp(-3) / WEIGHTS[:, 0, 0], optimizer=None
    )
    theirs.fit(x, TARGETS[:, 0, 0])
    assert_allclose(
        ours.log_evidence - 3.5 * np.log(2 * np.pi),
        theirs.log_marginal_likelihood_value_,
        rtol=1e-5,
    )
    found = ours.posterior_variance(Functional.values(new))[:, 0, 0]
    assert_allclose(found, theirs.predict(new, return_std=True)[1] ** 2, rtol=1e-4)


@each_kernel
def test_the_information_is_that_of_the_covariances_differences(profile):
    def covariance(point):
        lower = Process(profile, RANGES, TABLE, POINT.unpacked(point)).lower
        return lower @ lower.T

    process, point = Process(profile, RANGES, TABLE, POINT), POINT.packed()
    steps = 1e-6 * np.eye(len(point))
    changes = [(covariance(point + h) - covariance(point - h)) / 2e-6 for h in steps]
    columns = np.array(changes) @ process.alpha[:, 0]
    expected = columns @ np.linalg.solve(covariance(point), columns.T) / 2
    # The output's bend moves no covariance.
    rest = np.ix_(*[np.delete(np.arange(len(point)), 4)] * 2)
    assert_allclose(process.information()[rest], expected[rest], rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("stiffness", [0.2, 1, 30])
def test_scoring_finds_a_bounded_minimum_with_a_wrong_curvature(stiffness):
    matrix, centre = np.array([[2.0, 1], [1, 3]]), np.array([9.0, -1])

    def loss(point):
        slope = matrix @ (point - centre)
        value = np.inf if point[1] > 1.5 else (point - centre) @ slope / 2
        return value, lambda: (slope, stiffness * matrix)

    found = scored(loss, np.zeros(2), np.array([[-6, 6], [-6, 6]]), 60, 1e-8)
    assert_allclose(found.point, [6, 0], atol=0.05)


def test_the_first_bends_straighten_a_power_law():
    rows = np.random.default_rng(0).uniform([1, 1, -1], [20, 4, 1], (60, 3))
    y = rows[:, 0] ** -0.5 * rows[:, 1] ** 2
    targets = np.c_[y, y[:, None] * [-0.5, 2, 0] / rows][..., None]
    seen = Observations(rows, np.eye(3)[None], targets, targets**0, np.ones(3, bool))
    # Behind the logarithm, the slopes at a range's ends differ as those ends do.
    columns = np.c_[rows[:, :2], y]
    expected = np.insert(np.log(columns.max(axis=0) / columns.min(axis=0)), 2, 0)
    assert_allclose(first_bends(seen, 0, True), expected, atol=0.3)
    noise = seen._replace(targets=np.random.default_rng(0).normal(size=targets.shape))
    assert not first_bends(noise, 0, True).any()

"""The Gaussian process member, against differences, refits and scikit-learn's."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import approx_fprime
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, DotProduct

from sktangent._inference._functionals import Functional
from sktangent._inference._observations import Observations
from sktangent._inference._process import GaussianProcess
from sktangent._inference._process._cholesky import Factorization
from sktangent._inference._process._conjugate_gradients import by_conjugate_gradients
from sktangent._inference._process._first_curvatures import first_curvatures
from sktangent._inference._process._kernel import Hyperparameters, Kernel
from sktangent._inference._process._scoring import scored
from sktangent._inference._ranges import WarpRanges
from sktangent.engine._kernels import PROFILES, JetCovariance

rng = np.random.default_rng(0)
WEIGHTS = rng.uniform(0.5, 2, (7, 3, 1))
WEIGHTS[2, 1] = 0
x, v, TARGETS = (rng.normal(size=shape) for shape in [(7, 2), (7, 2, 2), (7, 3, 1)])
TABLE = Observations(x, v, TARGETS, WEIGHTS, np.ones(2, bool))
POINT = Hyperparameters(
    *map(np.array, [[0.5, -0.8], [0.1, -0.3], [0.6], [0.2], [-1.0], [-3, -2, -2.5]])
)
each_kernel = pytest.mark.parametrize("profile", PROFILES)


def kernel(profile, at=POINT, table=TABLE):
    return Kernel(profile, WarpRanges.of(table), at, np.ones((1, 2)))


@each_kernel
@pytest.mark.parametrize("m", [1, 3])
def test_the_evidences_gradient(profile, m):
    table = TABLE._replace(targets=TARGETS ** np.arange(1, m + 1))

    def at(point):
        return Factorization(kernel(profile, POINT.unpacked(point), table), table)

    expected = approx_fprime(POINT.packed(), lambda p: at(p).log_evidence, 1e-7)
    found = at(POINT.packed()).gradient().packed()
    assert_allclose(found, expected, rtol=1e-4, atol=1e-4)


@each_kernel
def test_the_covariances_diagonal_holds_the_variances(profile):
    at = POINT._replace(output_curvature=np.empty(0))
    process = GaussianProcess.of(kernel(profile, at), TABLE)
    fs = [Functional(x + 1, v, has_values=False), Functional(x[:2] / 2, v[:1])]
    for f in fs:
        found = process.covariance(f, f, 0).diagonal()
        assert_allclose(found, process.variance(f).ravel(), rtol=1e-6)
    there, back = (process.covariance(*pair, 0) for pair in (fs, fs[::-1]))
    assert_allclose(there, back.T, atol=1e-9)


def test_without_warps_and_derivatives_it_is_scikit_learns():
    values, new, none = TABLE.values_alone(), rng.normal(size=(5, 2)), np.empty(0)
    at = POINT._replace(curvatures=none, output_curvature=none, noises=np.array([-3]))
    ours = GaussianProcess.of(kernel("rbf", at), values)
    radial = ConstantKernel(np.exp(0.2)) * RBF(np.exp([-0.1, 0.3]))
    theirs = GaussianProcessRegressor(
        radial + 1 + np.exp(-1) * DotProduct(0),
        alpha=np.exp(-3) / WEIGHTS[:, 0, 0],
        optimizer=None,
    )
    with np.errstate(divide="ignore"):
        theirs.fit(x, TARGETS[:, 0, 0])
    evidence = ours.factorization.log_evidence - 3.5 * np.log(2 * np.pi)
    assert_allclose(evidence, theirs.log_marginal_likelihood_value_, rtol=1e-5)
    mean, std = theirs.predict(new, return_std=True)
    assert_allclose(ours.mean(Functional.values(new)).ravel(), mean, rtol=1e-6)
    assert_allclose(ours.variance(Functional.values(new)).ravel(), std**2, rtol=1e-4)


@each_kernel
def test_the_information_is_that_of_the_covariances_differences(profile):
    def covariance(point):
        lower = Factorization(kernel(profile, POINT.unpacked(point)), TABLE).lower
        return lower @ lower.T

    found, point = Factorization(kernel(profile), TABLE), POINT.packed()
    steps = 1e-6 * np.eye(len(point))
    changes = [(covariance(point + h) - covariance(point - h)) / 2e-6 for h in steps]
    columns = np.array(changes) @ found.alpha[:, 0]
    expected = columns @ np.linalg.solve(covariance(point), columns.T) / 2
    # The output's curvature moves no covariance.
    rest = np.ix_(*[np.delete(np.arange(len(point)), 4)] * 2)
    assert_allclose(found.information()[rest], expected[rest], rtol=1e-5, atol=1e-6)


@each_kernel
@pytest.mark.parametrize("form", ["whole", "gaps", "directions"])
def test_conjugate_gradients_find_the_exact_mean(profile, form):
    rng, n, d = np.random.default_rng(0), 4, 30
    x, new = rng.normal(0, 0.2, (2, n, d))
    v = rng.normal(size=(n, 3, d)) if form == "directions" else np.eye(d)[None]
    along = np.broadcast_to(v, (n, *v.shape[1:]))
    weights = np.ones((n, 1 + along.shape[1]))
    if form != "whole":
        weights *= rng.random(weights.shape) < 0.8
    targets = rng.normal(size=(*weights.shape, 2)) * weights[..., None]
    seen = Observations(x, v, targets, np.dstack([weights] * 2), v[0, :, 0] > -np.inf)
    even = Kernel.isotropic(profile, d, np.full(2, 0.01), 0.25)
    process = GaussianProcess.of(even, seen, by_conjugate_gradients)

    def covariance(rows, directions):
        K = JetCovariance(PROFILES[profile], rows, directions, x, along).matrix
        K[:, 0, :, 0] += 1
        return K.reshape(-1, weights.size)[:, known]

    known, plane = weights.ravel() > 0, process.coefficients.plane
    rest = targets - np.hstack([x[:, None], along]) @ plane
    rest[:, 0] -= (level := rest[weights[:, 0] > 0, 0].mean(axis=0))
    K = covariance(x, along)[known] + 0.01 * np.eye(known.sum())
    alpha = np.linalg.solve(K, rest.reshape(-1, 2)[known])
    expected = covariance(new, along[:, :0]) @ alpha + new @ plane + level
    assert_allclose(process.mean(Functional.values(new))[:, 0], expected, atol=2e-3)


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
    low, high, least, most, _ = WarpRanges.of(seen)
    expected = np.log([*high[:2] / low[:2], 1, *most / least])
    assert_allclose(first_curvatures(seen, 0, True), expected, atol=0.3)
    noise = seen._replace(targets=np.random.default_rng(0).normal(size=targets.shape))
    assert not first_curvatures(noise, 0, True).any()

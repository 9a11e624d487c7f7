"""Laplace's posterior of a linear network, against Bayesian linear regression."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from scipy.stats import multivariate_normal

from sktangent._inference._curvature import Curvature
from sktangent._inference._evidence import Mode, evidence_and_update
from sktangent._inference._functionals import Functional
from sktangent._inference._laplace import LaplacePosterior
from sktangent._inference._likelihood import NormalLikelihood
from sktangent._inference._observations import Observations
from sktangent._inference._priors import WeightPrior
from sktangent._surrogate._calibration import Calibration
from sktangent._surrogate._committee import Committee
from sktangent._surrogate._held_out import HeldOut
from sktangent._surrogate._local import LocalFeatures
from sktangent._surrogate._weights import Record, weights_of
from sktangent.engine import Affine, Network

N, rng = 12, np.random.default_rng(0)
x, v = rng.normal(size=(N, 2)), rng.normal(size=(N, 1, 2))
# A row for each value and each derivative, in turn.
DESIGN = np.c_[x, np.ones(N), v[:, 0], np.zeros(N)].reshape(-1, 3)
TARGETS = DESIGN @ [1, -0.5, 0.8] + np.tile([0.3, 0.1], N) * rng.normal(size=2 * N)
TABLE = Observations(
    x, v, TARGETS.reshape(N, 2, 1), np.ones((N, 2, 1)), np.ones(1, bool)
)
NOISE, PRIOR = np.array([9.0, 50]), np.array([2.0, 2, 1])
GROUPS = np.array([0, 0, 1])


def exact(noise, prior, rows=slice(None)):
    """Return the mean and the covariance of the parameters."""
    design, weights = DESIGN[rows], np.tile(noise, N)[rows]
    covariance = np.linalg.inv(design.T * weights @ design + np.diag(prior))
    return covariance @ (design.T @ (weights * TARGETS[rows])), covariance


def marginal(noise, prior):
    covariance = DESIGN / prior @ DESIGN.T + np.diag(np.tile(1 / noise, N))
    return multivariate_normal(cov=covariance).logpdf(TARGETS) + N * np.log(2 * np.pi)


def member(noise, prior):
    likelihood, weights = (
        NormalLikelihood.of(noise[:, None]),
        WeightPrior(prior, GROUPS),
    )
    theta = exact(noise, prior)[0]
    mode = Mode(theta, likelihood, weights, marginal(noise, prior))
    return LaplacePosterior(Network([Affine(1)], (2,)), mode, TABLE, None)


def step(noise, prior):
    """Return the evidence, and the noises and priors after MacKay's update."""
    fit = member(noise, prior)
    evidence, (noise, prior), _ = evidence_and_update(fit.energy, fit.mode.theta)
    return evidence, noise.precisions[:, 0], prior.precisions


def test_means_and_covariances_of_values_and_derivatives():
    fit, (theta, covariance) = member(NOISE, PRIOR), exact(NOISE, PRIOR)
    slopes, rows = Functional(x[:2], v[:2], has_values=False), DESIGN[[1, 3, 4, 5]]
    expected = rows @ covariance @ rows.T
    assert_allclose(fit.mean(slopes).ravel(), rows[:2] @ theta)
    assert_allclose(fit.variance(slopes).ravel(), expected.diagonal()[:2])
    fs = slopes, Functional(x[2:3], v[2:3])
    assert_allclose(
        np.block([[fit.covariance(f, g, 0) for g in fs] for f in fs]), expected
    )


def test_the_evidence_is_the_marginal_likelihood():
    assert_allclose(step(NOISE, PRIOR)[0], marginal(NOISE, PRIOR))


def test_mackays_updates_end_where_the_marginal_likelihood_is_greatest():
    noise, prior = np.ones(2), np.full(3, 20.0)
    for _ in range(40):
        _, noise, prior = step(noise, prior)
    best = minimize(lambda t: -marginal(np.exp(t[:2]), np.exp(t[[2, 2, 3]])), [0] * 4)
    assert_allclose([*noise, *prior[1:]], np.exp(best.x), rtol=5e-3)


@pytest.mark.parametrize("is_dual", [False, True])
def test_freedoms_are_one_less_the_leverages(is_dual):
    A = DESIGN * np.tile(NOISE, N)[:, None] ** 0.5 / PRIOR**0.5
    leverages = np.diag(A @ np.linalg.solve(A.T @ A + np.eye(3), A.T))
    assert_allclose(Curvature(A, is_dual).freedoms(), 1 - leverages)


def test_rough_freedoms_are_right_in_sums_of_many():
    A = np.random.default_rng(0).normal(size=(600, 60)) * np.geomspace(1e-3, 1, 60)
    A[:200] *= 3
    leverages = np.diag(A @ np.linalg.solve(A.T @ A + np.eye(60), A.T))
    found = 1 - Curvature(A).approximate_freedoms()
    assert not np.allclose(found, leverages)
    sums = [some.reshape(3, -1).sum(axis=1) for some in (found, leverages)]
    assert_allclose(*sums, rtol=0.1)


def test_a_committee_has_the_moments_of_its_mixture():
    settings, weights = [(NOISE, PRIOR), (NOISE / 2, 9 * PRIOR)], np.array([0.3, 0.7])
    committee = Committee(
        [member(*some) for some in settings],
        weights[:, None],
        Calibration.plain(TABLE),
        LocalFeatures.none(2, 1),
        TABLE,
        np.arange(1),
    )
    at, f = np.array([2.0, -1, 1]), Functional.values(np.array([[2.0, -1]]))
    moments = [exact(*some) for some in settings]
    means, variances = np.transpose([(at @ m, at @ c @ at) for m, c in moments])
    assert_allclose(committee.mean(f), mean := weights @ means, rtol=1e-6)
    variance = weights @ (variances + means**2) - mean**2
    assert_allclose(committee.variance(f), variance, rtol=1e-6)
    assert_allclose(committee.covariance(f, f, 0), variance, rtol=1e-6)


def record(errors, spread=0.0):
    return Record(HeldOut(np.arange(N), errors, 1 + 0 * errors, 0 * errors), spread)


def test_each_output_goes_to_the_member_that_errs_least_in_it():
    seen = TABLE.of_outputs([0, 0])
    errors = np.random.default_rng(0).normal(size=(2, N, 2, 2))
    weights = weights_of(
        [record(errors[0] * [1, 30]), record(errors[1] * [30, 1])], seen
    )
    assert_allclose(weights, np.eye(2), atol=0.05)


def test_a_member_that_swings_where_no_row_was_held_out_gets_no_weight():
    errors = np.random.default_rng(0).normal(size=(2, N, 2, 1))
    weights = weights_of([record(errors[0] / 2, 1e4), record(errors[1])], TABLE)
    assert weights.tolist() == [[0], [1]]

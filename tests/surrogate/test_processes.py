"""The Gaussian process member, against differences, refits and scikit-learn's."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import approx_fprime
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel

from sktangent._data._observations import Observations
from sktangent._surrogate._member import Frame
from sktangent._surrogate._processes import Process
from sktangent.engine._kernels import PROFILES

rng = np.random.default_rng(0)
WEIGHTS = rng.uniform(0.5, 2, (7, 3, 1))
WEIGHTS[2, 1] = 0
x, v, TARGETS = (rng.normal(size=shape) for shape in [(7, 2), (7, 2, 2), (7, 3, 1)])
TABLE = Observations(x, v, TARGETS, WEIGHTS, np.ones(2, bool))
FRAME = Frame.of(TABLE)
POINT = np.array([0.5, -0.8, 0.1, -0.3, 0.6, 0.2, -3, -2, -2.5])
each_kernel = pytest.mark.parametrize("profile", PROFILES.values(), ids=list(PROFILES))


@each_kernel
def test_the_evidences_gradient(profile):
    def evidence(point):
        return Process(profile, FRAME, TABLE, point).log_evidence

    found = Process(profile, FRAME, TABLE, POINT).gradient()
    assert_allclose(found, approx_fprime(POINT, evidence, 1e-7), rtol=1e-4, atol=1e-4)


@each_kernel
def test_a_left_out_row_gets_the_variance_of_a_refit_without_it(profile):
    point = np.where(np.arange(9) == 4, 0, POINT)
    _, variance = Process(profile, FRAME, TABLE, point).left_out(np.array([0]))
    rest = Process(profile, FRAME, TABLE.take(slice(1, None)), point)
    assert_allclose(
        variance[0], rest.posterior_variances(x[:1], v[:1])[0, 0], rtol=1e-4
    )


def test_without_warps_and_derivatives_it_is_scikit_learns():
    values, new = TABLE.values_alone(), rng.normal(size=(5, 2))
    point = np.array([0, 0, 0.1, -0.3, 0, 0.2, -3])
    ours = Process(PROFILES["smooth"], FRAME, values, point)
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
    found = ours.posterior_variances(new, values.v)[:, 0]
    assert_allclose(found, theirs.predict(new, return_std=True)[1] ** 2, rtol=1e-4)

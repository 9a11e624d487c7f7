"""The matrix-free process, against the dense matrix."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from sktangent._inference._functionals import Functional
from sktangent._inference._run_table import RunTable
from sktangent._inference._wide_process import WidePosterior, mean_gradient
from sktangent.engine._kernels import PROFILES, JetCovariance


@pytest.mark.parametrize("kernel", PROFILES)
@pytest.mark.parametrize("form", ["whole", "gaps", "directions"])
def test_its_mean_is_the_exact_one(kernel, form):
    rng, n, d = np.random.default_rng(0), 4, 30
    x, new = rng.normal(0, 0.2, (2, n, d))
    v = rng.normal(size=(n, 3, d)) if form == "directions" else None
    along = np.tile(np.eye(d), (n, 1, 1)) if v is None else v
    weights = np.ones((n, 1 + along.shape[1]))
    if form != "whole":
        weights *= rng.random(weights.shape) < 0.8
    targets = rng.normal(size=(*weights.shape, 2)) * weights[..., None]
    table = RunTable(x, v, targets, weights, targets != 0, (x[0], np.zeros(2)))
    found = WidePosterior.of(table, kernel, (0.01, 0.01)).mean(Functional.values(new))

    def covariance(rows, directions):
        K = JetCovariance(PROFILES[kernel], rows, directions, x, along).matrix
        K[:, 0, :, 0] += 1
        return K.reshape(-1, weights.size)[:, known]

    known, plane = weights.ravel() > 0, mean_gradient(table)
    rest = targets - np.hstack([x[:, None], along]) @ plane
    rest[:, 0] -= (level := rest[weights[:, 0] > 0, 0].mean(axis=0))
    K = covariance(x, along)[known] + 0.01 * np.eye(known.sum())
    alpha = np.linalg.solve(K, rest.reshape(-1, 2)[known])
    expected = covariance(new, along[:, :0]) @ alpha + new @ plane + level
    assert_allclose(found[:, 0], expected, atol=2e-3)

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from sktangent.engine._activations import Blend
from sktangent.engine._affine import FixedAffine, LowRank
from sktangent.engine._kernels import PROFILES, KernelExpansion
from sktangent.engine._warps import ExpWarp, LogWarp, Stretch
from sktangent.testing import check_layer

LOW, HIGH = np.array([-1.0, -2, 0]), np.array([1.0, 0.5, 3])
rng = np.random.default_rng(0)
CENTRES, SLOPES = rng.standard_normal((5, 3)), rng.standard_normal((5, 3, 2))
LAYERS = [LogWarp(LOW, HIGH), ExpWarp(LOW, HIGH), Stretch(), Blend(1, 1)]
LAYERS += [FixedAffine(rng.standard_normal((3, 2)))]
LAYERS += [
    KernelExpansion(f, CENTRES, SLOPES[:, 0] ** 2, SLOPES, 1, SLOPES[0])
    for f in PROFILES.values()
]
LAYERS += [LowRank(np.linalg.qr(SLOPES[0])[0], np.array([3, 0.5]))]


@pytest.mark.parametrize("layer", LAYERS, ids=lambda layer: type(layer).__name__)
@pytest.mark.parametrize("seed", range(3))
def test_the_six_operations_agree(layer, seed):
    check_layer(layer, (3,), random_state=seed)


@given(st.lists(st.floats(-12, 12), min_size=3, max_size=3))
def test_a_warp_rises_everywhere_and_its_inverse_undoes_it(bends):
    theta, log, exp = [np.array(bends)], *LAYERS[:2]
    inside = np.linspace(LOW, HIGH, 9)
    assert_allclose(exp.value(theta, log.value(theta, inside)), inside, atol=1e-8)
    far = np.array([-1e6, -50, -3, 0.2, 4, 50, 1e6])[:, None].repeat(3, axis=1)
    for warp in (log, exp):
        values = warp.value(theta, far)
        assert np.isfinite(values).all()
        assert (np.diff(values, axis=0) >= 0).all()

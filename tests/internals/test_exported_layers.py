import numpy as np
import pytest
from export.test_export import assert_close, near_and_far
from exported import compiled, run_c, run_onnx
from support import (
    SHORT,
)

from sktangent._export._c import c_source
from sktangent._export._layers import chained, layer_map
from sktangent._export._onnx import onnx_model
from sktangent._export._program import ExportedModel, Vector
from sktangent.engine import Affine, Network
from sktangent.engine._activations import Blend
from sktangent.engine._affine import FixedAffine, LowRank
from sktangent.engine._kernels import PROFILES, KernelExpansion
from sktangent.engine._warps import ExpWarp, LogWarp, Stretch


@pytest.mark.filterwarnings(SHORT)
@pytest.mark.parametrize("m", [1, 4], ids=["reverse", "forward"])
@pytest.mark.parametrize("kernel", PROFILES)
def test_the_layers_of_a_committee_whichever_members_win(kernel, m):
    rng, ones = np.random.default_rng(0), np.ones(4)
    centres, c = rng.normal(size=(7, 3)), rng.normal(size=(7, 3, m))
    layers = [
        LogWarp(-ones[:3], 2 * ones[:3]),
        Stretch(),
        KernelExpansion(PROFILES[kernel], centres, c[:, 0], c, 0.3, c[0] / 1e4),
        LowRank(np.eye(m, 1), np.ones(1)),
        Affine(6),
        Blend(2, 2),
        FixedAffine(rng.normal(size=(6, m)), 0.5),
        ExpWarp(-ones[:m], ones[:m]),
    ]
    network = Network(layers, (3,))
    parameters = network.unpack(rng.normal(size=network.n_parameters))
    parameters[0][0][:], parameters[-1][0][:] = [0, -2, 3], [0, -2, 3, 40][:m]
    x = Vector("input", 3)
    jet = chained(list(map(layer_map, layers, parameters, network.shapes)), x)
    slopes = (jet.adjoint if m == 1 else jet.derivative)(Vector("seed", min(m, 3)))
    program = ExportedModel(x, jet.value, slopes, m == 1, False, [], [], [])
    rows = near_and_far(centres)
    expected = network.value(parameters, rows), network.jacobian(parameters, rows)
    for found in (
        run_onnx(onnx_model(program, True), rows),
        run_c(compiled(c_source(program, "model")), rows, m),
    ):
        assert_close(found[0], expected[0], 1e-12)
        assert_close(found[1], expected[1], 1e-12)

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import RolledTranspose, Sine

from sktangent import engine
from sktangent.engine import (
    Affine,
    Identity,
    Logistic,
    Ramp,
    Reshape,
    SiLU,
    Softmax,
    Softplus,
    Tanh,
    Tied,
)
from sktangent.testing import check_activation, check_layer

ACTIVATIONS = [Identity(), Logistic(), Ramp(), SiLU(), Softplus(), Tanh(), Sine()]
LAYERS = [
    *ACTIVATIONS,
    Softmax(),
    Affine(4),
    Affine(6),
    Tied(4, 0),
    Tied(6, 0, RolledTranspose()),
    Reshape((2, 3)),
]


@pytest.mark.parametrize("layer", LAYERS, ids=lambda layer: type(layer).__name__)
@pytest.mark.parametrize("seed", range(3))
def test_adjoint_identities_and_taylor_remainders(layer, seed):
    check_layer(layer, (6,), random_state=seed)


@pytest.mark.parametrize("activation", ACTIVATIONS, ids=lambda a: type(a).__name__)
def test_activation_formulas(activation):
    check_activation(activation)


@pytest.mark.parametrize(
    ("activation", "values"),
    [
        (Logistic(), [0.2689414213699951, 0.5, 0.8807970779778823]),
        (SiLU(), [-0.2689414213699951, 0, 1.7615941559557646]),
        (Softplus(), [0.31326168751822286, np.log(2), 2.1269280110429727]),
        (Ramp(), [0, 0, 2]),
    ],
)
def test_known_values(activation, values):
    assert_allclose(activation.function(np.array([-1.0, 0, 2])), values)


def test_ramp_has_slope_zero_at_zero():
    assert Ramp().first_derivative(np.zeros(1)) == 0


def test_engine_imports_no_scikit_learn():
    folder = str(Path(engine.__file__).parents[1])
    code = f"import sys; sys.path[0] = {folder!r}; import engine; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert "engine._network" in loaded
    assert "sklearn" not in loaded

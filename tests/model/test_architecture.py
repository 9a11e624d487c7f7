import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import SHORT, numerical_jacobian, small

from sktangent.engine import Affine, Network, Tanh, Tied

pytestmark = pytest.mark.filterwarnings(SHORT)
X = np.random.default_rng(0).standard_normal((30, 4))
TIED = [Affine(3), Tanh(), Tied(4, 0)]


def test_the_layout_places_each_parameter_once():
    layout = Network([*TIED, Affine(2)], (4,))._layout
    theta = np.arange(layout.size, dtype=float)
    arrays = layout.split(theta)
    assert [array.shape for array in arrays] == [(4, 3), (3,), (4,), (4, 2), (2,)]
    assert_array_equal(layout.join(arrays), theta)
    first, none, tied, _ = layout.by_layer(arrays)
    assert tied[0] is first[0] and none == []


def test_a_tied_layer_among_the_input_layers():
    model = small(hidden_layer_sizes=(), input_layers=TIED, warm_start=True)
    model = pickle.loads(pickle.dumps(model.fit(X, X[:, 0]))).fit(X, X[:, 0])
    (matrix, inner), _, (outer,) = model.input_layer_parameters_
    z = np.tanh((X - model.input_offset_) / model.input_scale_ @ matrix + inner)
    z = (z @ matrix.T + outer) @ model.coefs_[0][:, 0] + model.intercepts_[0]
    assert_allclose(model.predict(X), z * model.output_scale_ + model.output_offset_)
    expected = numerical_jacobian(model.predict, X)
    assert_allclose(model.predict_jacobian(X), expected, atol=1e-7)


@pytest.mark.parametrize("source", [1, 2, -1])
def test_a_layer_tied_to_nothing_is_named(source):
    with pytest.raises(ValueError, match=f"tied to position {source}"):
        small(input_layers=[*TIED[:2], Tied(4, source)]).fit(X, X[:, 0])

"""An export says what range it was trained on."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from support import KINDS, SHORT, small

from sktangent import TangentSurrogate
from sktangent.export import to_c, to_onnx

pytestmark = pytest.mark.filterwarnings(SHORT)
X = np.c_[np.linspace(1, 3, 12), np.arange(12) % 3 * -5.0]
y = np.arange(12) % 2


def ranges(model):
    texts = {one.key: one.value for one in to_onnx(model).metadata_props}
    return json.loads(texts.get("training_ranges", "null"))


@pytest.mark.parametrize("table", [np.array, sparse.csr_array])
@pytest.mark.parametrize("kind", KINDS)
def test_it_is_that_of_the_rows_with_a_weight(kind, table):
    model = small(kind).fit(table(np.r_[X, [[9, 9]]]), [*y, 0], [*[1] * 12, 0])
    assert ranges(model) == [[1, 3], [-10, 0]]
    assert "x[1] was trained from -10.0 to 0.0" in to_c(model)


def test_a_stream_widens_it():
    model = small().partial_fit(X, y).partial_fit(X + np.array([1, 0]), y)
    assert ranges(model) == [[1, 4], [-10, 0]]


def test_it_is_in_raw_units_behind_a_scaler_and_unknown_behind_a_projection():
    assert_allclose(
        ranges(make_pipeline(StandardScaler(), small()).fit(X, y)),
        [[1, 3], [-10, 0]],
        atol=1e-12,
    )
    assert ranges(make_pipeline(PCA(), small()).fit(X, y)) is None


def test_a_category_has_none():
    model = TangentSurrogate(1, categorical_features=[1], random_state=0)
    assert ranges(model.fit(X, X[:, 0] ** 2)) == [[1, 3], None]

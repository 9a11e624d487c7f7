import numpy as np
import pytest
from data.test_ordinary_input import each_kind, outputs
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from support import (
    KINDS,
    SHORT,
    small,
    task,
)

from sktangent._data import _problem, _source


@pytest.mark.filterwarnings(SHORT)
@given(
    st.sampled_from(KINDS),
    st.booleans(),
    st.integers(0, 5),
    st.sampled_from(["csr", "csc", "coo"]),
)
def test_sparse_equals_dense(kind, stays_sparse, seed, layout):
    X, y, _ = task(kind, 30, seed)
    X = X * (np.random.default_rng(seed).uniform(size=X.shape) < 0.5)
    rows, v = sparse.csr_array(X).asformat(layout), X.std(axis=0)[None, None]
    expected = small(kind).fit(X, y, tangents=v)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_source, "_SPARSE_CELLS", 0 if stays_sparse else 10**6)
        found = small(kind).fit(rows, y, tangents=v)
    assert_allclose(outputs(found, rows), outputs(expected, X), rtol=1e-5, atol=1e-7)
    assert_allclose(
        found.predict_jacobian(rows), expected.predict_jacobian(X), rtol=1e-4, atol=1e-7
    )


@pytest.mark.filterwarnings(SHORT)
@each_kind
@pytest.mark.parametrize("solver", ["adam", "lbfgs"])
def test_data_read_in_blocks_give_the_same_model(kind, solver, monkeypatch):
    X, y, tangents = task(kind, 700)
    model = small(kind, solver=solver, max_iter=2, mu=1, alpha=0)
    expected = outputs(model.fit(X, y, tangents=tangents), X)
    monkeypatch.setattr(_problem, "_KEPT_BYTES", 0)
    monkeypatch.setattr(_problem, "_BLOCK_BYTES", 1)
    assert_array_equal(outputs(model.fit(X, y, tangents=tangents), X), expected)

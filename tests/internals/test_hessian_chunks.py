import numpy as np
import pytest
from estimator.test_hessians import LABELS, X
from scipy import sparse
from support import KINDS, SHORT, small

from sktangent._utils import _memory


@pytest.mark.filterwarnings(SHORT)
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("kind", KINDS)
def test_the_form_of_the_rows_does_not_matter(kind, form, monkeypatch):
    rows = (X * (np.quantile(X, 0.3, axis=0) < X)).astype(np.float32)
    model = small(kind, alpha=1e-5).fit(rows, LABELS)
    expected = model.predict_hessian(rows.astype(float))
    assert expected.dtype == np.float64
    sizes = np.abs(expected).max(axis=0)
    monkeypatch.setattr(_memory, "CHUNK_BYTES", 20_000)
    for dtype, tolerance in [(np.float32, 1e-4), (np.float64, 1e-12)]:
        for count in (1, len(rows)):
            found = model.predict_hessian(form(rows[:count].astype(dtype)))
            assert found.dtype == dtype
            assert (np.abs(found - expected[:count]) <= tolerance * sizes).all()
            np.testing.assert_array_equal(found, found.swapaxes(-1, -2))

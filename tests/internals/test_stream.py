import numpy as np
import pytest
from data.test_scales import X
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from support import SHORT

from sktangent._data._stream import Stream


@pytest.mark.filterwarnings(SHORT)
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_a_stream_knows_the_statistics_of_its_rows(container):
    rows = X.clip(0) * np.arange(1, 41)[:, None]
    stream = Stream.of([container(rows[:5])], None)
    for part in np.split(rows[5:], [1, 20]):
        stream = stream.after([container(part)], None)
    expected = rows.mean(0), rows.std(0), rows.min(0), rows.max(0)
    assert_allclose(stream.columns(slice(None)), expected)
    assert_array_equal(stream.n_far, (rows[5:] > stream.bounds[1]).sum(axis=0))

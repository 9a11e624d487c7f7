"""A first step must not hide masks and indexes from the checks."""

import numpy as np
import pandas as pd
import pyarrow
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.impute import SimpleImputer
from sklearn.preprocessing import StandardScaler
from support import SHORT, small, surface

from sktangent import Tangents, make_tangent_pipeline

pytestmark = pytest.mark.filterwarnings(SHORT)
X, y, JACOBIAN = surface()


def test_masked_cells_reach_an_imputer_as_missing():
    hidden = np.arange(X.size).reshape(X.shape) % 17 == 0
    masked = np.ma.array(np.where(hidden, -999, X), mask=hidden)
    gaps = masked.filled(np.nan)
    ours, plain = (
        make_tangent_pipeline(SimpleImputer(), small()).fit(rows, y)
        for rows in (masked, gaps)
    )
    assert_array_equal(ours.predict(masked), plain.predict(gaps))
    assert ours.score(masked, y) == plain.score(gaps, y)


@pytest.mark.parametrize("method", ["fit", "score"])
def test_an_index_in_another_order_is_told(method):
    frame = pd.DataFrame(X, columns=list("abc"))
    model = make_tangent_pipeline(StandardScaler(), small()).fit(frame, y)
    with pytest.warns(UserWarning, match="index"):
        getattr(model, method)(frame, pd.Series(y).sort_values())


def test_a_pyarrow_table_gives_what_an_array_gives():
    def jacobian(rows):
        model = make_tangent_pipeline(SimpleImputer(), small())
        model.fit(rows, y, tangents=Tangents.from_jacobian(rows, y, JACOBIAN))
        return model.predict_jacobian(rows)

    assert_allclose(
        jacobian(pyarrow.table(dict(zip("abc", X.T, strict=True)))), jacobian(X)
    )

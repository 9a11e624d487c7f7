import pytest
from numpy.testing import assert_allclose
from support import SHORT
from test_manifold import LABELS, X, quick

from sktangent._semi_supervised import TrainingSet


@pytest.mark.filterwarnings(SHORT)
def test_a_field_on_the_raw_rows_is_carried_through_the_encoder(monkeypatch):
    taught = []
    monkeypatch.setattr(
        TrainingSet,
        "fit",
        lambda *a, fit=TrainingSet.fit: taught.append(a[0]) or fit(*a),
    )
    model = quick(invariance=[lambda rows: rows[:, None] ** 2]).fit(X, LABELS)

    def code(step):
        rows = (X + step * X**2 - model.input_offset_) / model.input_scale_
        return model.autoencoder_.transform(rows)

    expected = (code(1e-5) - code(-1e-5)) / 2e-5
    assert_allclose(taught[0].directions[:, 1], expected, rtol=0.02, atol=0.05)

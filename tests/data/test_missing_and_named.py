"""A missing cell is never a value, and a name reaches the column that it names."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import config_context
from sklearn.ensemble import BaggingClassifier, VotingClassifier
from support import SHORT, small

from sktangent import (
    ManifoldTangentClassifier,
    TangentMLPClassifier,
    Tangents,
    TangentSurrogate,
    TiedAutoencoder,
    make_tangent_pipeline,
)

pytestmark = pytest.mark.filterwarnings(SHORT)
X = np.random.default_rng(0).uniform(-1, 1, (40, 2))
PETS = np.where(X[:, 0] > 0, "dog", "cat")
LOGITS = pd.DataFrame({"dog": 9 * X[:, 0], "cat": -9 * X[:, 0]})


def holed(cells):
    """Return an Arrow dictionary column whose row 3 is null."""
    cells = [None if i == 3 else cell for i, cell in enumerate(cells.tolist())]
    return pa.chunked_array([pa.array(cells).dictionary_encode()])


def test_a_null_level_is_refused_in_a_fit_and_a_prediction():
    whole = pa.table({"x": X[:, 1], "pet": pa.array(PETS).dictionary_encode()})
    model, gapped = TangentSurrogate(1), whole.set_column(1, "pet", holed(PETS))
    for call in (model.fit(whole[:9], X[:9, 0]).predict, lambda t: model.fit(t, X)):
        with pytest.raises(ValueError, match=r"'pet'.*row 3"):
            call(gapped)


@pytest.mark.parametrize("make", [small, lambda: make_tangent_pipeline(small())])
def test_a_null_number_is_missing(make):
    table = pa.table({"a": X[:, 0], "b": holed(X[:, 1].round() + 1)})
    frame = table.to_pandas()
    assert frame["b"].isna().sum() == 1
    assert_array_equal(*(make().fit(t, X[:, 0]).predict(t) for t in (table, frame)))
    with pytest.raises(ValueError, match=r"y contains NaN.*row 3"):
        make().fit(X, holed(X[:, 1].round()))
    with pytest.raises(ValueError, match=r"sample_weight contains NaN.*row 3"):
        make().fit(X, X[:, 0], sample_weight=holed(np.ones(40)))


@pytest.mark.parametrize("kind", [TangentMLPClassifier, ManifoldTangentClassifier])
@pytest.mark.parametrize("y", [holed(PETS), [*PETS[:3], np.nan, *PETS[4:]]])
def test_a_missing_label_is_no_class(kind, y):
    with pytest.raises(ValueError, match=r"y contains NaN.*row 3"):
        kind().fit(X, y)


def test_a_null_is_unknown_where_nan_is():
    cells = X[:, 1].round(1)
    gapped = np.where(np.arange(40) == 3, np.nan, cells)
    partials = pa.table({"a": X[:, 0], "b": holed(cells)})
    assert_array_equal(
        Tangents.from_jacobian(X, X[:, 0], partials).targets[:, 1, 0], gapped
    )
    model = small(TiedAutoencoder, missing="mask")
    expected = model.fit(np.c_[X[:, 0], gapped]).impute(np.c_[X[:, 0], gapped])
    assert_allclose(np.asarray(model.fit(partials).impute(partials)), expected)
    first, second = (
        TangentSurrogate(1, random_state=0).fit(X[:9], y[:9]).predict(X)
        for y in (gapped, holed(cells))
    )
    assert_allclose(first, second)


def student():
    return TangentMLPClassifier((4,), alpha=1e-4, solver="lbfgs", random_state=0)


@pytest.mark.parametrize(
    ("y", "logits"),
    [
        (PETS, LOGITS),
        (PETS, LOGITS["cat"]),
        (PETS, LOGITS[["dog"]]),
        (PETS, LOGITS["dog"].rename("score")),
        (PETS, pd.DataFrame(LOGITS.to_numpy()[:, ::-1])),
        (1.0 * (PETS == "dog"), LOGITS.set_axis([1, 0], axis=1)),
        (PETS == "dog", LOGITS.set_axis([True, False], axis=1)),
        (LOGITS[["cat", "dog"]] > 0, LOGITS),
    ],
)
def test_logits_reach_the_classes_that_they_name(y, logits):
    assert student().fit(X, y, logits=logits).score(X, y) > 0.9


@pytest.mark.parametrize(
    "ensemble",
    [
        lambda one: VotingClassifier([("student", one)]),
        lambda one: BaggingClassifier(one, 2),
    ],
)
@pytest.mark.parametrize(
    ("y", "logits"),
    [
        (PETS, LOGITS),
        (PETS, LOGITS["cat"]),
        (1 + (PETS == "dog"), LOGITS.set_axis([2, 1], axis=1)),
    ],
)
def test_names_that_an_ensemble_has_recoded_are_refused(ensemble, y, logits):
    with config_context(enable_metadata_routing=True):
        with pytest.raises(ValueError, match=r"logits.*to_numpy"):
            ensemble(student()).fit(X, y, logits=logits)
        plain = LOGITS[["cat", "dog"]].to_numpy()
        assert ensemble(student()).fit(X, y, logits=plain).score(X, y) > 0.9


def test_directions_go_by_name():
    frame = pd.DataFrame(X, columns=["a", "b"])
    along_a = [pd.DataFrame({"b": [0.0], "a": [1.0]})]
    model = small().fit(frame, X[:, 0] * X[:, 1])
    found = model.predict_derivative(frame, along_a)[:, 0]
    assert_allclose(found, model.predict_jacobian(frame)[:, 0])
    first, second = (
        small().fit(frame, X[:, 1], tangents=v).predict(frame)
        for v in (along_a, np.array([[[1.0, 0.0]]]))
    )
    assert_allclose(first, second)


def test_a_mask_of_categorical_features_goes_by_name():
    frame = pd.DataFrame({"x": X[:9, 1], "pet": PETS[:9]})
    mask = pd.Series({"pet": True, "x": False})
    model = TangentSurrogate(1, categorical_features=mask).fit(frame, X[:9, 1])
    assert np.isnan(model.predict_jacobian(frame)[0]).tolist() == [False, True]


def test_numpys_booleans_are_signs():
    model = small(monotonic_cst=np.array([True, False])).fit(X, X[:, 0] - X[:, 1])
    assert model.predict_jacobian(X)[:, 0].min() >= 0


def test_sparse_rows_are_screened_as_dense_ones():
    rows = np.random.default_rng(0).uniform(size=(100, 5)) * [1, 1, 1, 0, 1]
    rows[7, 4], rows[9, 3] = 1e6, 1
    scales = []
    for table in (rows, sparse.csr_array(rows)):
        with pytest.warns(UserWarning, match="row 7, .* column 4"):
            scales.append(small(TiedAutoencoder).fit(table).input_scale_)
    assert_allclose(*scales)

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.preprocessing import MinMaxScaler, RobustScaler, StandardScaler
from support import SHORT, small, surface

from sktangent import Tangents

pytestmark = pytest.mark.filterwarnings(SHORT)
X, y, JACOBIAN = surface(12)
TANGENTS = Tangents.from_jacobian(X, y, JACOBIAN)
NAMES = ["a", "b", "c"]
FRAME = pd.DataFrame(X, columns=NAMES)
V = np.random.default_rng(0).standard_normal((12, 2, 3))


def predictions(tangents, X=X, y=y):
    return small(mu=1, alpha=1e-3).fit(X, y, tangents=tangents).predict(X)


@given(st.lists(st.integers(-12, 11), min_size=2, max_size=15), st.booleans())
def test_slicing_equals_building_from_sliced_arrays(rows, is_jacobian):
    def build(rows):
        if is_jacobian:
            return Tangents.from_jacobian(X[rows], y[rows], JACOBIAN[rows])
        return Tangents(
            X[rows], V[rows], V[rows, :, 0], y=y[rows], weights=V[rows, :, 1] ** 2
        )

    sliced, built = build(slice(None))[np.array(rows), ...], build(rows)
    assert sliced.shape == built.shape == (len(rows), 3 if is_jacobian else 2, 3)
    assert_array_equal(*(predictions(t, X[rows], y[rows]) for t in (sliced, built)))


def test_indexing():
    assert [len(TANGENTS[key]) for key in (3, slice(2, 7), y > np.median(y), [])] == [
        1,
        5,
        6,
        0,
    ]
    assert Tangents(X, V[:1])[[4, 5, 6]].directions.shape == (1, 2, 3)
    with pytest.raises(IndexError, match="rows only"):
        TANGENTS[:, [0, 1]]


def test_a_jacobian_equals_its_axes_as_directions_of_any_length():
    lengths = np.array([2.0, 1e-3, 50.0])
    explicit = Tangents(X, np.diag(lengths)[None], JACOBIAN * lengths, y=y)
    np.testing.assert_allclose(predictions(explicit), predictions(TANGENTS), atol=1e-9)


def test_ragged_lists_equal_pairs_of_weight_zero():
    counts = np.arange(12) % 3
    directions = [v[:count] for v, count in zip(V, counts, strict=True)]
    ragged = Tangents(X, directions, [v[:, 0] for v in directions], y=y)
    padded = Tangents(X, V, V[:, :, 0], y=y, weights=np.arange(2) < counts[:, None])
    assert_array_equal(predictions(ragged), predictions(padded))
    assert_array_equal(predictions(Tangents(X, [[]] * 12)), predictions(None))


def test_nan_targets_equal_pairs_of_weight_zero():
    known = V[:, 0] > 0
    with_nan = Tangents.from_jacobian(X, y, np.where(known, JACOBIAN, np.nan))
    weighted = Tangents.from_jacobian(X, y, JACOBIAN, weights=known)
    assert_array_equal(predictions(with_nan), predictions(weighted))


@pytest.mark.parametrize(
    "convert",
    [
        np.ndarray.tolist,
        np.asfortranarray,
        np.float32,
        lambda X: X.astype(np.float32).astype(float),
        sparse.csc_array,
        pd.DataFrame,
        lambda X: pd.DataFrame(X, columns=NAMES, dtype="Float64"),
        lambda X: pl.DataFrame(X, schema=NAMES),
    ],
)
def test_the_same_values_pass_in_any_container(convert):
    assert predictions(TANGENTS, convert(X), y.astype(np.float32)).shape == (12,)
    assert predictions(Tangents.from_jacobian(convert(X), list(y), JACOBIAN)).shape == (
        12,
    )


@pytest.mark.parametrize(
    ("other_X", "other_y", "message"),
    [
        (X * 2, y, "this X: 12 of its 12 rows.*TangentPipeline"),
        (X[::-1], y[::-1], "another order"),
        (X[:, ::-1], y, "this X"),
        (X[:, :2], y, "2 columns, and they were made for 3"),
        (X[:5], y[:5], "5 rows, and they have 12"),
        (X, y * 1000, "this y.*same units"),
        (X, np.roll(y, 1), "this y: its rows are in another order"),
    ],
)
def test_other_data_are_refused(other_X, other_y, message):
    with pytest.raises(ValueError, match=message):
        predictions(TANGENTS, other_X, other_y)


def test_changes_in_place_and_below_float32s_resolution_are_noticed():
    far = X + 1e12
    tangents = Tangents(far, V)
    far[[0, 1]] = far[[1, 0]]
    with pytest.raises(ValueError, match="another order"):
        predictions(tangents, far)


def test_columns_are_matched_by_name():
    partials = pd.DataFrame(JACOBIAN, columns=NAMES)
    tangents = Tangents.from_jacobian(FRAME, y, partials[["c", "a", "b"]])
    assert_array_equal(tangents.targets[:, :, 0], JACOBIAN)
    with pytest.raises(
        ValueError, match=r"\['a', 'b', 'z'\].*made for \['a', 'b', 'c'\]"
    ):
        predictions(tangents, FRAME.rename(columns={"c": "z"}))
    with pytest.raises(ValueError, match=r"\['da', 'db', 'dc'\] and X has \['a'"):
        Tangents.from_jacobian(FRAME, y, partials.add_prefix("d"))
    with pytest.raises(ValueError, match="index in another order"):
        Tangents.from_jacobian(FRAME.iloc[::-1], y[::-1], partials)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (
            lambda: Tangents.from_jacobian(X, y, JACOBIAN.T),
            r"\(3, 12\); expected \(12, 3\)",
        ),
        (lambda: Tangents.from_jacobian(X, y, JACOBIAN.T[None]), "from_jacobian"),
        (lambda: Tangents.from_jacobian(X, y, V), r"\(12, 2, 3\); expected \(12, 3\)"),
        (
            lambda: Tangents.from_jacobian(X, X[:, :2], V.swapaxes(1, 2)),
            r"expected \(12, 2, 3\)",
        ),
        (lambda: Tangents.from_jacobian(X, y[1:], JACOBIAN), r"y has shape \(11,\)"),
        (
            lambda: Tangents.from_jacobian(X, y, JACOBIAN * np.inf),
            "jacobian contains inf",
        ),
        (lambda: Tangents(X, V[:5]), r"directions has shape \(5, 2, 3\)"),
        (lambda: Tangents(X, V * np.nan), "directions contains NaN"),
        (
            lambda: Tangents(X, V, JACOBIAN),
            r"targets has shape \(12, 3\); expected \(12, 2\)",
        ),
        (lambda: Tangents(X, V, V * np.inf), "targets contains infinity"),
        (lambda: Tangents(X, V * 0, V), "zero vector"),
        (lambda: Tangents(X, V, weights=V[:, :, 0]), "weights has negative"),
        (lambda: Tangents(X, V, weights=np.zeros((12, 2))), "weights is all zero"),
        (lambda: Tangents(X, [V[0], V[1, :1]] * 6, [[1]] * 12), "one entry for each"),
        (lambda: Tangents(y, V), r"X has shape \(12,\)"),
        (lambda: predictions(JACOBIAN), r"tangents has shape \(12, 3\).*from_jacobian"),
        (lambda: predictions(Tangents(X, V, V[:, :, 0])), "no y"),
        (lambda: predictions(Tangents(X, V, V, y=y)), r"3 output\(s\).*has 1"),
    ],
)
def test_bad_tangents_are_explained(build, message):
    with pytest.raises(ValueError, match=message):
        build()


def test_a_bare_array_means_invariance():
    assert_array_equal(predictions(V), predictions(Tangents(X, V)))
    assert not np.allclose(predictions(V), predictions(None))


@pytest.mark.parametrize("scaler", [StandardScaler(), MinMaxScaler(), RobustScaler()])
def test_a_bare_array_behind_a_scaler_warns(scaler):
    with pytest.warns(UserWarning, match="scaler's output.*TangentPipeline"):
        predictions(V, scaler.fit_transform(X))


def test_the_pickle_holds_little_but_the_jacobian():
    big = np.random.default_rng(0).standard_normal((2000, 30))
    tangents = Tangents.from_jacobian(big, big[:, 0], big)
    assert np.shares_memory(tangents.targets, big)
    assert len(pickle.dumps(tangents)) < 1.1 * big.nbytes
    assert len(pickle.dumps(tangents[:100])) < 0.06 * big.nbytes


@pytest.mark.parametrize("labels", [[0, 1, 2], [("a", "m"), ("b", "s"), ("c", "s")]])
def test_columns_are_matched_by_any_kind_of_label(labels):
    rows, partials = (pd.DataFrame(a, columns=pd.Index(labels)) for a in (X, JACOBIAN))
    tangents = Tangents.from_jacobian(rows, y, partials.iloc[:, ::-1])
    assert_array_equal(tangents.targets, TANGENTS.targets)


def test_rows_with_other_labels_are_refused():
    partials = pd.DataFrame(JACOBIAN, columns=NAMES)
    with pytest.raises(ValueError, match="another index"):
        Tangents.from_jacobian(FRAME[["a"]], y, partials["a"][::-1])
    with pytest.raises(ValueError, match="another index"):
        Tangents.from_jacobian(FRAME[:6], y[:6], partials[3:9])
    fresh = pd.DataFrame(JACOBIAN[6:], columns=NAMES)
    tangents = Tangents.from_jacobian(FRAME[6:], y[6:], fresh)
    assert_array_equal(tangents.targets, TANGENTS[6:].targets)


def test_masked_partials_are_unknown():
    tangents = Tangents.from_jacobian(X, y, np.ma.masked_greater(JACOBIAN, 1))
    assert_array_equal(np.isnan(tangents.targets[:, :, 0]), JACOBIAN > 1)

"""Labels are matched or refused, and a missing cell is never read as a number."""

import re

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.preprocessing import StandardScaler
from support import KINDS, SHORT, response, small, surface, task

from sktangent import (
    ImageSmoother,
    ManifoldTangentClassifier,
    TangentMLPClassifier,
    TangentMLPRegressor,
    Tangents,
    TangentSurrogate,
    TiedAutoencoder,
    check_derivatives,
    make_tangent_pipeline,
    make_tangent_scorer,
)

pytestmark = pytest.mark.filterwarnings(SHORT)
X, y, J = surface(12)
NAMES, LABELS = ["a", "b", "c"], np.arange(12) % 3
FRAME = pd.DataFrame(X, columns=NAMES)
BOTH = {"lift": y, "drag": X[:, 0] ** 2}
SWAPPED = dict(reversed(BOTH.items()))
JJ = np.stack([J, 2 * X * [1, 0, 0]], axis=1)
each_frame = pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table])


def manifold():
    return ManifoldTangentClassifier(
        small(TiedAutoencoder), small(TangentMLPClassifier), random_state=0
    )


def surrogate(**params):
    return TangentSurrogate(1, hidden_layer_sizes=(3,), random_state=0, **params)


def backwards(values):
    """Return the values in their order, under an index that runs the other way."""
    kind = pd.Series if values.ndim == 1 else pd.DataFrame
    return kind(values, index=range(11, -1, -1))


def hidden(values, *place):
    mask = np.zeros(values.shape, bool)
    mask[place] = True
    return np.ma.array(values, mask=mask)


@pytest.mark.parametrize("kind", KINDS)
def test_rows_go_by_position_with_a_warning(kind):
    target, weights = task(kind, 12)[1], np.arange(12.0)
    model = small(kind).fit(FRAME, target, weights)
    expected = response(model)(FRAME), model.score(FRAME, target, weights)
    cases = {"sample_weight": (target, backwards(weights))}
    if kind is not TiedAutoencoder:
        cases["y"] = backwards(target), weights
    for name, arguments in cases.items():
        with pytest.warns(UserWarning, match=rf"index of {name} .*\.loc\[X.index\]"):
            assert_array_equal(
                response(model.fit(FRAME, *arguments))(FRAME), expected[0]
            )
        with pytest.warns(UserWarning, match=f"index of {name}"):
            assert model.score(FRAME, *arguments) == expected[1]
    # Other labels altogether claim no order.
    model.fit(FRAME, pd.Series(target, index=range(5, 17)), weights)
    assert_array_equal(response(model)(FRAME), expected[0])


def test_every_entrance_looks_at_the_indexes():
    tangents, model = Tangents.from_jacobian(X, y, J), small().fit(FRAME, y)
    for name, call in [
        ("y", lambda: manifold().fit(FRAME, backwards(LABELS))),
        ("y", lambda: manifold().fit(FRAME, LABELS).score(FRAME, backwards(LABELS))),
        ("y", lambda: surrogate().fit(FRAME, backwards(y))),
        ("y", lambda: Tangents.from_jacobian(FRAME, backwards(y), J)),
        ("jacobian", lambda: Tangents.from_jacobian(X, pd.Series(y), backwards(J))),
        ("targets", lambda: Tangents(FRAME, np.eye(3)[None], backwards(J), y=y)),
        ("weights", lambda: Tangents(FRAME, np.eye(3)[None], weights=backwards(X))),
        ("y", lambda: make_tangent_scorer(tangents)(model, FRAME, backwards(y))),
        ("y", lambda: check_derivatives(FRAME, backwards(y), tangents)),
    ]:
        with pytest.warns(UserWarning, match=f"index of {name} .*another order"):
            call()


@each_frame
@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_a_later_call_matches_outputs_and_their_derivatives(frame, method):
    def continued(outputs, jacobian):
        model = small(warm_start=True).fit(X, frame(BOTH))
        model.partial_fit(X, np.column_stack(list(BOTH.values())))  # Names are kept.
        tangents = Tangents.from_jacobian(X, outputs, jacobian)
        return getattr(model, method)(X, outputs, tangents=tangents)

    model = continued(frame(SWAPPED), JJ[:, ::-1])
    assert_array_equal(model.predict(X), continued(frame(BOTH), JJ).predict(X))
    assert model.score(X, frame(SWAPPED)) == model.score(X, frame(BOTH))
    before = model.predict(X)
    for call in (getattr(model, method), model.score):
        with pytest.raises(ValueError, match=r"'moment'\] and .* \['lift', 'drag'\]"):
            call(X, frame({"drag": y, "moment": y}))
    assert_array_equal(model.predict(X), before)


def test_multilabel_columns_are_matched_and_a_lone_one_is_mentioned():
    labels = pd.DataFrame({"hot": X[:, 0] > 1, "wet": X[:, 1] > 150})
    first, second = (
        small(TangentMLPClassifier).partial_fit(X, labels).partial_fit(X, later)
        for later in (labels, labels[["wet", "hot"]])
    )
    assert_array_equal(first.predict_proba(X), second.predict_proba(X))
    model = small().fit(X, pd.DataFrame({"lift": y}))
    with pytest.warns(UserWarning, match="'drag'.*'lift'"):
        model.partial_fit(X, pd.DataFrame({"drag": y}))


def test_a_warm_surrogate_keeps_the_order_of_its_outputs():
    model = surrogate(warm_start=True).fit(X, pd.DataFrame(BOTH))
    outputs = pd.DataFrame(SWAPPED)
    model.fit(X, outputs, tangents=Tangents.from_jacobian(X, outputs, JJ[:, ::-1]))
    assert_allclose(model.predict(X), pd.DataFrame(BOTH), rtol=0.1)
    assert_allclose(model.predict_jacobian(X)[:, 1, 0], 2 * X[:, 0], rtol=0.2)


@pytest.mark.parametrize("steps", [[], [StandardScaler()]])
def test_the_scorer_matches_outputs(steps):
    model = make_tangent_pipeline(*steps, small()) if steps else small()
    model.fit(X, pd.DataFrame(BOTH))
    scores = [
        make_tangent_scorer(Tangents.from_jacobian(X, outputs, jacobian))(model, X)
        for outputs, jacobian in [
            (pd.DataFrame(BOTH), JJ),
            (pd.DataFrame(SWAPPED), JJ[:, ::-1]),
        ]
    ]
    assert_allclose(*scores)


@each_frame
def test_partials_and_targets_are_matched_with_the_features(frame):
    rows = frame(dict(zip(NAMES, X.T, strict=True)))
    turned = frame({name: J[:, NAMES.index(name)] for name in "cab"})
    tangents = Tangents.from_jacobian(rows, y, turned)
    assert_array_equal(tangents.targets[:, :, 0], J)
    along = Tangents(rows, np.eye(3)[None, [1, 0, 2]], turned, y=y)
    assert_array_equal(along.targets[:, :, 0], J[:, [1, 0, 2]])
    with pytest.raises(ValueError, match=r"directions are along \['a', 'b'\]"):
        Tangents(rows, np.eye(3)[None, :2], frame({"a": y, "c": y}), y=y)
    with pytest.raises(ValueError, match=r"columns \['a', 'b', 'z'\]"):
        small().fit(frame(dict(zip("abz", X.T, strict=True))), y, tangents=tangents)
    with pytest.raises(ValueError, match=r"text in column 'b' \(such as '1,5'"):
        small().fit(frame({"a": y, "b": ["1,5"] * 12}), y)
    model = small().fit(rows, y, tangents=tangents)
    assert make_tangent_scorer(tangents)(model, rows, y) == pytest.approx(
        make_tangent_scorer(tangents)(small().fit(X, y, tangents=tangents), X, y)
    )


def test_a_table_for_each_row_is_matched_both_ways():
    outputs = pd.DataFrame(BOTH)
    tables = [pd.DataFrame(j, list(BOTH), NAMES).iloc[::-1, ::-1] for j in JJ]
    expected = JJ.swapaxes(1, 2)
    assert_array_equal(Tangents.from_jacobian(FRAME, outputs, tables).targets, expected)
    series = [pd.Series(row, NAMES)[::-1] for row in J]
    assert_array_equal(Tangents.from_jacobian(FRAME, y, series).targets[:, :, 0], J)
    axes = [pd.DataFrame(np.eye(3), columns=NAMES[::-1])] * 12
    tangents = Tangents(FRAME, axes, [table.T for table in tables], y=outputs)
    assert_array_equal(tangents.directions[0], np.eye(3)[::-1])
    assert_array_equal(tangents.targets, expected[:, ::-1])


GAPS = [
    (hidden(X, 7, 1), "a masked cell, first in row 7, column 1"),
    (list(hidden(X, 7, 1)), "a masked cell, first in row 7, column 1"),
    (hidden(X.astype(int), 7, 1), "a masked cell, first in row 7, column 1"),
    (hidden(X, 7, 1).filled(np.inf), "infinity, first in row 7, column 1"),
    (hidden(X.astype(int).astype("m8[s]"), 7, 1).filled(), "NaT, first in row 7"),
    (
        FRAME.mask(hidden(X, 7, 1).mask)[::-1],
        r"NaN, first in row 4 \(index 7\), column 'b'",
    ),
    (FRAME.astype(object).mask(hidden(X, 7, 1).mask, pd.NA), "NaN, .* 7, column 'b'"),
    (pa.table({"a": y, "b": [1, None] * 6, "c": y}), "NaN, .* row 1, column 'b'"),
]


@pytest.mark.filterwarnings("ignore:X has feature names")
@pytest.mark.parametrize("rows, message", [g for g in GAPS if "infinity" not in g[1]])
def test_any_kind_of_gap_is_a_missing_cell_of_a_regressor(rows, message):
    row = int(re.search(r"\d+", message)[0])
    is_missing = np.isnan(small().fit(rows, y).predict_jacobian(rows))
    assert np.argwhere(is_missing)[0, 0] == row


@pytest.mark.filterwarnings("ignore:X has feature names")
@pytest.mark.parametrize("model", [small(TiedAutoencoder), manifold()], ids=type)
def test_a_gap_in_the_rows_is_refused_and_located(model):
    expected = response(model.fit(X, LABELS))(X)
    holed = sparse.csr_array(hidden(X, 7, 1).filled(np.nan)), "NaN, .* 7, column 1"
    for rows, message in [*GAPS, holed]:
        for call in (model.predict, lambda rows: model.fit(rows, LABELS)):
            with pytest.raises(ValueError, match=f"X contains {message}"):
                call(rows)
    with pytest.raises(ValueError, match="masked cell, first in row 0, column 1"):
        model.predict(hidden(X[:1], 0, 1))
    assert_array_equal(response(model.fit(np.ma.array(X), LABELS))(X), expected)


def test_the_other_entrances_refuse_a_mask():
    rows, tangents = hidden(X, 7, 1), Tangents.from_jacobian(hidden(X, 7, 1), y, J)
    for call in [
        lambda: surrogate().fit(rows, y),
        lambda: ImageSmoother((2, 2)).fit(hidden(np.c_[X, y], 7, 1)),
        lambda: small(TiedAutoencoder).fit(X).inverse_transform(rows),
        lambda: check_derivatives(rows, y, tangents),
        lambda: Tangents(X, rows[:, None]),
    ]:
        with pytest.raises(ValueError, match="masked cell, first in row 7"):
            call()


@pytest.mark.parametrize(
    "model", [small(), small(TangentMLPClassifier), manifold()], ids=lambda m: type(m)
)
def test_a_gap_in_y_or_the_weights_is_refused_and_located(model):
    model.fit(X, LABELS)
    cases = [
        (hidden(LABELS, 5), "a masked cell"),
        (hidden(LABELS.astype("m8[s]"), 5).filled(), "NaT"),
        (hidden(LABELS.astype("m8[s]"), 5), "a masked cell"),
        (pd.Series(LABELS, dtype="Int64").mask(np.arange(12) == 5), "NaN"),
    ]
    if not isinstance(model, TangentMLPRegressor):
        cases.append((hidden(LABELS.astype(str), 5), "a masked cell"))
    for target, what in cases:
        for call in (model.fit, model.score):
            with pytest.raises(ValueError, match=f"y contains {what}, first in row 5"):
                call(X, target)
    with pytest.raises(ValueError, match="sample_weight contains a masked cell"):
        model.score(X, LABELS, hidden(y, 5))


def test_to_the_surrogate_a_masked_value_is_unknown():
    masked = hidden(np.where(np.arange(12) == 5, -9999, y), 5)
    found, expected = (
        surrogate().fit(X, v, tangents=Tangents.from_jacobian(X, masked, J)).predict(X)
        for v in (masked, masked.filled(np.nan))
    )
    assert_array_equal(found, expected)
    assert_allclose(found[5], y[5], rtol=0.1)


def test_every_mark_of_a_missing_partial_is_unknown():
    masked = hidden(J, 7, 1)
    objects = np.where(masked.mask, pd.NA, J.astype(object))
    for partials in (masked, list(masked), objects):
        targets = Tangents.from_jacobian(X, y, partials).targets[:, :, 0]
        assert_array_equal(targets, masked.filled(np.nan))


def test_derivatives_of_which_none_is_known_get_a_warning():
    empty = pd.DataFrame(J, columns=["da", "db", "dc"]).reindex(columns=NAMES)
    with pytest.warns(UserWarning, match="jacobian is NaN in every cell.*reindex"):
        Tangents.from_jacobian(FRAME, y, empty)
    with pytest.warns(UserWarning, match="targets is NaN in every cell"):
        Tangents(X, np.eye(3)[None], np.ma.masked_all((12, 3)), y=y)


def test_minus_one_beside_other_classes_gets_a_hint():
    model = small(TangentMLPClassifier)
    for labels in (np.arange(12) % 4 - 1, np.resize(["-1", "cat", "dog"], 12)):
        with pytest.warns(UserWarning, match="-1.*ManifoldTangentClassifier"):
            assert_array_equal(model.fit(X, labels).classes_, np.unique(labels))
    with pytest.raises(ValueError, match="ManifoldTangentClassifier"):
        model.fit(X, np.array([-1, "cat", "dog"] * 4, object))
    for classes in ([-1, 1], [-2, -1, 0, 1]):
        assert model.fit(X, np.resize(classes, 12)).classes_.tolist() == classes

"""Rows of one group are held out together."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.preprocessing import StandardScaler
from support import KINDS, SHORT, small, task

from sktangent import (
    TangentMLPClassifier,
    TangentMLPRegressor,
    TangentSurrogate,
    make_tangent_pipeline,
)

pytestmark = pytest.mark.filterwarnings(SHORT)
rng = np.random.default_rng(0)
GROUPS = np.arange(40).repeat(5)
CENTRES, NEW = rng.normal(size=(40, 4)), rng.normal(size=(500, 4))
X = CENTRES[GROUPS] + 0.02 * rng.normal(size=(200, 4))
# Each specimen has one draw of the noise.
y, y_new = (
    rows.mean(axis=1) + 0.3 * rng.normal(size=len(rows)) for rows in (CENTRES, NEW)
)
y = y[GROUPS]


@pytest.mark.filterwarnings("ignore:y jumps")
@pytest.mark.parametrize(
    "model", [TangentMLPRegressor(random_state=0), TangentSurrogate(2, random_state=0)]
)
def test_a_specimens_noise_is_not_learned(model):
    found = model.fit(X, y, groups=GROUPS).score(NEW, y_new)
    assert found > Ridge().fit(X, y).score(NEW, y_new) - 0.15


def test_a_specimens_label_is_not_trusted_five_times():
    model = TangentMLPClassifier(random_state=0).fit(X, y > 0, groups=GROUPS)
    linear = LogisticRegression(C=0.2).fit(X, y > 0)
    ours, theirs = (log_loss(y_new > 0, m.predict_proba(NEW)) for m in (model, linear))
    assert ours < theirs + 0.15


@pytest.mark.parametrize("d", [4, 130])
def test_a_surrogate_never_holds_out_part_of_a_group(d):
    rows, groups = rng.normal(size=(30, d)), np.arange(30) % 10
    model = TangentSurrogate(1, random_state=0).fit(rows, rows[:, 0], groups=groups)
    is_held = np.isfinite(model.held_out_prediction_).reshape(3, 10)
    assert is_held.any() and (is_held == is_held[0]).all()


@pytest.mark.parametrize("kind", [*KINDS, TangentSurrogate])
@pytest.mark.parametrize("n_groups", [1, 2, 3])
def test_very_few_groups_still_give_a_model(kind, n_groups):
    rows, values, _ = task(kind if kind in KINDS else TangentMLPRegressor, 30)
    models = [TangentSurrogate(1, random_state=0)]
    if kind in KINDS:
        models = [small(kind, solver="auto"), small(kind, early_stopping=True)]
    for model in models:
        model.fit(
            rows, values, groups=np.sort(values).searchsorted(values) * n_groups // 30
        )
        assert np.isfinite(model.predict(rows)).all()


def test_labels_of_any_kind_reach_the_last_step_of_a_search(routing):
    names = pd.Series([f"specimen {g}" for g in GROUPS])
    pipeline = make_tangent_pipeline(StandardScaler(), small(early_stopping=True))
    scaled = StandardScaler().fit_transform(X)
    expected = small(early_stopping=True).fit(scaled, y, groups=GROUPS).predict(scaled)
    assert not np.array_equal(
        small(early_stopping=True).fit(scaled, y).predict(scaled), expected
    )
    model = GridSearchCV(pipeline, {}, cv=GroupKFold(2)) if routing else pipeline
    assert_array_equal(model.fit(X, y, groups=names).predict(X), expected)


@pytest.mark.parametrize(
    ("groups", "words"),
    [(GROUPS[1:], "groups has shape"), (["a", None] * 100, r"groups contains.*row 1")],
)
def test_bad_groups_are_named(groups, words):
    with pytest.raises(ValueError, match=words):
        small().fit(X, y, groups=groups)

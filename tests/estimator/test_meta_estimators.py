"""Run each cell of the table in docs/meta-estimators.md."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import get_config
from sklearn import model_selection as selection
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import BaggingRegressor, StackingRegressor, VotingRegressor
from sklearn.experimental import enable_halving_search_cv  # noqa: F401
from sklearn.feature_selection import RFE, SequentialFeatureSelector
from sklearn.linear_model import LinearRegression
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import MultiOutputRegressor
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from support import SHORT, small, task

from sktangent import (
    TangentMLPClassifier,
    TangentMLPRegressor,
    TangentPipeline,
    Tangents,
)

pytestmark = pytest.mark.filterwarnings(SHORT)
X, y, TARGETS = task(TangentMLPRegressor)
_, LABELS, INVARIANCES = task(TangentMLPClassifier)
CV = selection.KFold(3, shuffle=True, random_state=0)
FOLDS = list(CV.split(X))
MODEL = small(learning_rate_init=0.05)
CLASSIFIER = small(TangentMLPClassifier, learning_rate_init=0.05)
MUS = [0.1, 10]


def by_hand(rows=slice(None), model=MODEL, y=y, tangents=TARGETS, **params):
    model = clone(model).set_params(**params)
    return model.fit(X[rows], y[rows], tangents=tangents[rows])


def fold_scores(size=None, **params):
    return [by_hand(a[:size], **params).score(X[b], y[b]) for a, b in FOLDS]


def fold_predictions():
    predictions = np.empty(len(X))
    for train, test in FOLDS:
        predictions[test] = by_hand(train).predict(X[test])
    return predictions


def search(kind, **options):
    found = kind(MODEL, {"mu": MUS}, cv=CV, **options).fit(X, y, tangents=TARGETS)
    means = [np.mean(fold_scores(**params)) for params in found.cv_results_["params"]]
    refitted = by_hand(**found.best_params_).predict(X)
    return np.r_[found.cv_results_["mean_test_score"], found.predict(X)], np.r_[
        means, refitted
    ]


def halving():
    # Its subsamples are its own secret, so the Tangents' check of their rows is the
    # proof for the first round. The last round has all rows.
    found = selection.HalvingGridSearchCV(
        MODEL, {"mu": MUS}, cv=CV, factor=2, error_score="raise", random_state=0
    ).fit(X, y, tangents=TARGETS)
    assert found.n_resources_ == [30, 60]
    return found.best_score_, np.mean(fold_scores(**found.best_params_))


def function(name, **options):
    return getattr(selection, name)(
        MODEL, X, y, cv=CV, params={"tangents": TARGETS}, **options
    )


def calibration():
    found = CalibratedClassifierCV(CLASSIFIER, cv=CV).fit(
        X, LABELS, tangents=INVARIANCES
    )
    expected = [
        by_hand(a, CLASSIFIER, LABELS, INVARIANCES).predict_proba(X) for a, _ in FOLDS
    ]
    return [
        c.estimator.predict_proba(X) for c in found.calibrated_classifiers_
    ], expected


def voting():
    members = [(str(mu), clone(MODEL).set_params(mu=mu)) for mu in MUS]
    found = VotingRegressor(members).fit(X, y, tangents=TARGETS)
    return found.predict(X), np.mean([by_hand(mu=mu).predict(X) for mu in MUS], axis=0)


def stacking(last):
    StackingRegressor([("net", MODEL)], last, cv=CV).fit(X, y, tangents=TARGETS)


def prefit_stacking():
    first, second = FOLDS[0]
    member = by_hand(first)
    found = StackingRegressor([("net", member)], LinearRegression(), cv="prefit")
    last = LinearRegression().fit(member.predict(X[second])[:, None], y[second])
    expected = last.predict(member.predict(X)[:, None])
    return found.fit(X[second], y[second]).predict(X), expected


def bagging(**options):
    found = BaggingRegressor(MODEL, 2, random_state=0, **options).fit(
        X, y, tangents=TARGETS
    )
    members = zip(found.estimators_samples_, found.estimators_, strict=True)
    return found.predict(X), np.mean(
        [by_hand(*member).predict(X) for member in members], axis=0
    )


def one_vs_rest():
    found = OneVsRestClassifier(CLASSIFIER).fit(X, LABELS, tangents=INVARIANCES)
    members = [
        by_hand(model=CLASSIFIER, y=c == LABELS, tangents=INVARIANCES) for c in range(3)
    ]
    return [[m.predict_proba(X) for m in some] for some in (found.estimators_, members)]


def multi_output(has_targets):
    Y = np.column_stack([y, 2 * y])
    jacobian = TARGETS.targets.swapaxes(1, 2) * [[1], [2]]
    tangents = Tangents.from_jacobian(X, Y, jacobian) if has_targets else INVARIANCES
    found = MultiOutputRegressor(MODEL).fit(X, Y, tangents=tangents)
    return found.predict(X).T, [
        by_hand(y=each, tangents=tangents).predict(X) for each in Y.T
    ]


def transformed_target(tangents):
    found = TransformedTargetRegressor(MODEL, func=np.log, inverse_func=np.exp)
    found.fit(X, y, tangents=tangents)
    return found.predict(X), np.exp(by_hand(y=np.log(y), tangents=tangents).predict(X))


def permutation_test(tangents):
    score, _, _ = selection.permutation_test_score(
        MODEL, X, y, cv=CV, n_permutations=2, params={"tangents": tangents}
    )
    return score, np.mean(fold_scores(tangents=tangents))


def pipeline(kind):
    name = "tangents" if get_config()["enable_metadata_routing"] else "net__tangents"
    found = kind([("scale", StandardScaler()), ("net", clone(MODEL))]).fit(
        X, y, **{name: TARGETS}
    )
    return found.predict(X), by_hand().predict(X)


def importances(model):
    return np.abs(model.coefs_[0]).sum(axis=1)


CELLS = {
    "GridSearchCV": lambda: search(selection.GridSearchCV),
    "RandomizedSearchCV": lambda: search(selection.RandomizedSearchCV, n_iter=2),
    "HalvingGridSearchCV": halving,
    "cross_validate": lambda: (function("cross_validate")["test_score"], fold_scores()),
    "cross_val_predict": lambda: (function("cross_val_predict"), fold_predictions()),
    "learning_curve": lambda: (
        function("learning_curve", train_sizes=[20, 40])[2],
        [fold_scores(20), fold_scores(40)],
    ),
    "validation_curve": lambda: (
        function("validation_curve", param_name="mu", param_range=MUS)[1],
        [fold_scores(mu=mu) for mu in MUS],
    ),
    "CalibratedClassifierCV": calibration,
    "VotingRegressor": voting,
    "StackingRegressor, prefit, with no tangents": prefit_stacking,
    "StackingRegressor, ending in a sktangent model": lambda: stacking(MODEL),
    "StackingRegressor, ending in another": lambda: stacking(LinearRegression()),
    "BaggingRegressor": bagging,
    "BaggingRegressor, over features": lambda: bagging(max_features=2),
    "OneVsRestClassifier": one_vs_rest,
    "MultiOutputRegressor, invariances": lambda: multi_output(False),
    "MultiOutputRegressor, targets": lambda: multi_output(True),
    "TransformedTargetRegressor, invariances": lambda: transformed_target(INVARIANCES),
    "TransformedTargetRegressor, targets": lambda: transformed_target(TARGETS),
    "RFE": lambda: RFE(MODEL, importance_getter=importances).fit(
        X, y, tangents=TARGETS
    ),
    "SequentialFeatureSelector": lambda: SequentialFeatureSelector(MODEL, cv=CV).fit(
        X, y, tangents=TARGETS
    ),
    "permutation_test_score, invariances": lambda: permutation_test(INVARIANCES),
    "permutation_test_score, targets": lambda: permutation_test(TARGETS),
    "Pipeline, as step__tangents": lambda: pipeline(Pipeline),
    "TangentPipeline": lambda: pipeline(TangentPipeline),
}


def documented():
    page = (Path(__file__).parents[2] / "docs" / "meta-estimators.md").read_text(
        "utf-8"
    )
    rows = [line for line in page.splitlines() if line.startswith("| `")]
    cells = [
        [cell.strip() for cell in row.replace("`", "").split("|")[1:-1]] for row in rows
    ]
    return {name: outcomes for name, *outcomes in cells}


def test_the_table_lists_every_case():
    assert list(documented()) == list(CELLS)


def test_dropping_the_tangents_would_be_noticed():
    assert not np.allclose(by_hand().predict(X), by_hand(mu=0).predict(X), rtol=1e-3)
    with_them, without = (
        by_hand(tangents=INVARIANCES, mu=mu).predict(X) for mu in (1, 0)
    )
    assert not np.allclose(with_them, without, rtol=1e-5)


@pytest.mark.parametrize("name", CELLS)
def test_cell(name, routing):
    outcome = documented()[name][routing]
    if outcome == "works":
        assert_allclose(*CELLS[name](), rtol=1e-6, atol=1e-9)
    else:
        with pytest.raises((ValueError, TypeError), match=outcome):
            CELLS[name]()

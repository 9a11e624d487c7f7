import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.datasets import load_digits, make_moons
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.utils import shuffle
from support import SHORT, numerical_jacobian, small, task

from sktangent import (
    ManifoldTangentClassifier,
    SignalInvariance,
    TangentMLPClassifier,
    Tangents,
    TiedAutoencoder,
)

pytestmark = pytest.mark.filterwarnings(SHORT)
X, LABELS, _ = task(TangentMLPClassifier)
MARKED = np.where(np.arange(60) % 2, LABELS, -1)


def quick(**params):
    parts = small(TiedAutoencoder, contraction="auto"), small(TangentMLPClassifier)
    return ManifoldTangentClassifier(*parts, n_tangents=1).set_params(**params)


def test_unlabelled_rows_train_the_autoencoder_and_are_not_scored():
    model, known = quick().fit(X, MARKED), MARKED >= 0
    assert_array_equal(model.classes_, [0, 1, 2])
    assert model.score(X, MARKED) == np.mean(model.predict(X[known]) == LABELS[known])
    alone = quick().fit(X[known], LABELS[known])
    assert not np.allclose(model.predict_proba(X), alone.predict_proba(X))


@pytest.mark.parametrize("seed", range(3))
def test_unlabelled_rows_carry_labels_along_two_moons(seed):
    X, y = make_moons(400, noise=0.05, random_state=seed)
    # The lower moon has no label along most of its right half.
    marked = np.full(400, -1)
    ends = np.argsort(X[:, 0])[np.r_[:300:10, 399]]
    marked[ends] = y[ends]
    model = ManifoldTangentClassifier(n_tangents=1, random_state=seed)
    model.set_params(autoencoder__hidden_layer_sizes=(20,), classifier__alpha=3e-3)
    scores = [model.set_params(mu=mu).fit(X, marked).score(X, y) for mu in (0, 15)]
    assert 1 - scores[1] < (1 - scores[0]) / 2


@pytest.mark.parametrize("early_stopping", [False, True])
def test_labels_that_weigh_nothing_neither_teach_nor_judge(early_stopping):
    rows = np.random.default_rng(0).standard_normal((400, 1))
    rows += 2 * np.sign(rows)
    y, is_faint = rows[:, 0] > 0, np.arange(400) >= 8
    for seed in range(4):
        model = TangentMLPClassifier(early_stopping=early_stopping, random_state=seed)
        model.fit(rows, y ^ is_faint, np.where(is_faint, 1e-12, 1))
        assert model.predict_proba(rows)[y, 1].mean() > 0.9


def test_text_labels_in_a_frame():
    frame = pd.DataFrame(X, columns=["a", "b", "c"])
    names = np.array(["ant", "bee", "cat", -1], object)
    found = quick().fit(frame, pd.Series(names[MARKED])).predict(frame)
    assert_array_equal(found, names[quick().fit(X, MARKED).predict(X)])


def test_the_jacobian_is_in_raw_units():
    model = quick().fit(X, MARKED)
    expected = numerical_jacobian(model.predict_proba, X)
    assert_allclose(model.predict_jacobian(X), expected, rtol=1e-4, atol=1e-7)


def test_neither_units_nor_sparsity_matter():
    rows = X * (np.random.default_rng(0).random(X.shape) < 0.7)
    expected = quick().fit(rows, MARKED).predict_proba(rows)
    for other in (rows * [1e6, 1, 1e-6] + 5e-6, sparse.csr_array(rows)):
        assert_allclose(quick().fit(other, MARKED).predict_proba(other), expected, 1e-4)


def test_a_search_reaches_the_default_parts():
    model = ManifoldTangentClassifier(mu=1, random_state=0)
    grid = {
        "autoencoder__hidden_layer_sizes": [(4,), (6,)],
        "autoencoder__max_iter": [3],
        "classifier__max_iter": [3],
    }
    search = GridSearchCV(model, grid, cv=2, error_score="raise").fit(X, MARKED)
    coder = search.best_estimator_.autoencoder_
    sizes = search.best_params_["autoencoder__hidden_layer_sizes"]
    assert (coder.hidden_layer_sizes_, coder.loss) == (sizes, "log_loss")
    assert clone(model).autoencoder is None


def test_the_jacobians_are_never_all_held():
    rows = np.random.default_rng(0).random((600, 400))
    model = quick(autoencoder__hidden_layer_sizes=(100,), autoencoder__max_iter=1)
    model.set_params(classifier__alpha=1e-3, classifier__max_iter=1)
    tracemalloc.start()
    model.fit(rows, np.arange(600) % 2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * rows.size * 100 / 3


def test_the_tangents_help_on_digits():
    def errors(seed):
        X, y = shuffle(*load_digits(return_X_y=True), random_state=seed)
        known, _ = train_test_split(
            np.arange(700), train_size=50, stratify=y[:700], random_state=seed
        )
        marked = np.where(np.isin(np.arange(700), known), y[:700], -1)
        # With λ and μ given, no time goes into trials.
        classifier = TangentMLPClassifier((64,), alpha=0.002)
        model = ManifoldTangentClassifier(None, classifier, random_state=seed)
        model.set_params(autoencoder__hidden_layer_sizes=(100,))
        return [
            1 - model.set_params(mu=mu).fit(X[:700], marked).score(X[700:], y[700:])
            for mu in (0, 15)
        ]

    without, invariant = np.mean([errors(seed) for seed in range(2)], axis=0)
    assert invariant < 0.9 * without


@pytest.mark.filterwarnings("ignore:The fit set aside row 0")
def test_a_code_that_loses_the_classes_is_given_up_with_a_warning():
    rng = np.random.default_rng(0)
    y = np.arange(300) % 2
    # One loud factor fills the code, and the classes differ in the last column.
    X = np.hstack([rng.random((300, 1)).repeat(8, 1), rng.normal(y, 0.1)[:, None]])
    X[0, -1] = 100
    classifier = TangentMLPClassifier((8,), alpha=1e-3)
    model = quick(classifier=classifier, autoencoder__hidden_layer_sizes=(1,))
    marked = np.where((np.arange(300) > 0) & (np.arange(300) <= 30), y, -1)
    with pytest.warns(UserWarning, match="unlabelled rows do not help") as caught:
        model.set_params(random_state=0).fit(X, marked)
    assert caught[0].filename == __file__
    assert not model.uses_manifold_
    assert model.score(X[1:], y[1:]) > 0.98
    expected = model.classifier_.predict_jacobian(X)
    assert_allclose(model.predict_jacobian(X), expected, atol=1e-12)
    assert model.set_params(mu=1, classifier__max_iter=2).fit(X, marked).uses_manifold_


def test_a_field_on_the_codes_is_pointed_out():
    with pytest.warns(UserWarning, match="gets the autoencoder's codes"):
        quick(classifier__invariance=lambda codes: codes[:, None]).fit(X, MARKED)


@pytest.mark.parametrize(
    ("params", "y", "message"),
    [
        ({}, np.full(60, -1), "-1 in every row"),
        ({}, np.where(MARKED == 2, 2, -1), "only one class"),
        ({"invariance": SignalInvariance(4)}, MARKED, "4 values.*3 features"),
        ({"invariance": SignalInvariance(3, method="steps")}, MARKED, "take steps"),
        ({"n_tangents": 0}, MARKED, "n_tangents"),
        ({"autoencoder": "pca"}, MARKED, "Use a TiedAutoencoder"),
    ],
)
def test_a_refusal_loses_nothing(params, y, message):
    model = quick().fit(X, MARKED)
    before = model.predict_proba(X)
    with pytest.raises(ValueError, match=message):
        model.set_params(**params).fit(X, y)
    assert_array_equal(model.predict_proba(X), before)


def test_an_unlabelled_row_teaches_by_its_tangents_alone():
    rows = np.random.default_rng(0).standard_normal((60, 2))
    is_known, tangents = np.arange(60) < 12, Tangents(rows, [[[0, 1.0]]])
    found = []
    for placeholder in (False, True):
        labels = np.where(is_known, rows[:, 0] > 0, placeholder)
        model = small(
            TangentMLPClassifier, solver="lbfgs", alpha=0.01, mu=1, max_iter=200
        )
        model._fit_partly_labelled(rows, labels, is_known, tangents)
        found.append(model.predict_proba(rows))
    assert_allclose(*found, atol=0.01)

"""What a fit hands to its steps: lossy ones, those that take tangents, warm starts."""

import copy
import re

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import preprocessing as pre
from sklearn.base import BaseEstimator, TransformerMixin, clone
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from support import SHORT, numerical_jacobian, response, small, task

from sktangent import (
    TangentMLPClassifier,
    TangentMLPRegressor,
    TangentPipeline,
    Tangents,
    TangentSurrogate,
    make_tangent_pipeline,
)

pytestmark = pytest.mark.filterwarnings(SHORT)


class Spy(TangentMLPRegressor):
    def fit(self, X, y, sample_weight=None, tangents=None):
        self.X_, self.tangents_ = X, tangents
        return super().fit(X, y, sample_weight, tangents)


def spy():
    return small(Spy, max_iter=1, mu=1, alpha=1e-5)


def handed_on(X, y, jacobian, *steps):
    tangents = Tangents.from_jacobian(X, y, jacobian)
    return make_tangent_pipeline(*steps, spy()).fit(X, y, tangents=tangents)[-1]


def inverse_distances(rows):
    atoms = rows.reshape(len(rows), -1, 3)
    i, j = np.triu_indices(atoms.shape[1], 1)
    return 1 / np.linalg.norm(atoms[:, i] - atoms[:, j], axis=2)


def molecule(n=50):
    def energy(rows):
        return (inverse_distances(rows) ** 2).sum(axis=1)

    rng = np.random.default_rng(0)
    rows = 1.5 * rng.standard_normal(15) + 0.1 * rng.standard_normal((n, 15))
    return rows, energy(rows), numerical_jacobian(energy, rows)


@pytest.mark.parametrize("noise", [0, 1e-3, 0.2])
def test_noisy_forces_pass_through_inverse_distances(noise):
    X, y, forces = molecule()
    error = noise * forces.std() * np.random.default_rng(1).standard_normal(X.shape)
    last = handed_on(X, y, forces + error, pre.FunctionTransformer(inverse_distances))
    exact = np.einsum("nkd,nd->nk", last.tangents_.directions, 2 * last.X_)
    assert_allclose(exact, forces, atol=1e-6)
    # The part of the noise that no energy could have is gone.
    left = last.tangents_.targets[:, :, 0] - forces
    assert np.linalg.norm(left) <= 0.9 * np.linalg.norm(error) + 1e-5


def test_a_weak_field_is_not_taken_for_noise():
    X, y, forces = molecule()
    field = 0.3 * forces.std() * np.tile([1, 0, 0], 5)
    step = pre.FunctionTransformer(inverse_distances)
    with pytest.raises(ValueError, match="loses information"):
        handed_on(X, y + X @ field, forces + field, step)


def test_a_refusal_reports_the_share():
    X = np.random.default_rng(0).uniform(size=(30, 2))
    X = (X - X.min(axis=0)) / np.ptp(X, axis=0)
    step = make_column_transformer(("passthrough", [0]))
    with pytest.raises(ValueError, match=re.escape("and 20% of the derivatives")):
        handed_on(X, X @ [2, 1], np.tile([2.0, 1], (30, 1)), step)
    kept = handed_on(X, X @ [2, 0.006], np.tile([2, 0.006], (30, 1)), step)
    assert_allclose(kept.tangents_.targets, 2)


@pytest.mark.parametrize("before", ["passthrough", pre.StandardScaler()], ids=str)
def test_a_projection_that_keeps_nearly_all_of_the_rows(before):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((60, 2)) @ rng.standard_normal((2, 6))
    X += 1e-4 * rng.standard_normal(X.shape)
    before, pca = clone(before, safe=False), PCA(0.99999)
    given = handed_on(X, np.sin(X).sum(axis=1), np.cos(X), before, pca).tangents_
    gradient = (np.cos(X) * getattr(before, "scale_", 1)) @ pca.components_.T
    assert pca.n_components_ == 2
    assert_allclose(given.targets[:, :, 0], gradient @ given.directions[0].T, atol=1e-3)


def test_a_dropped_copy_of_a_column_hands_its_partial_to_the_other():
    x = np.random.default_rng(0).uniform(size=(30, 2))
    X, step = (
        x[:, [0, 1, 0]] * [1, 1, 2],
        make_column_transformer(("passthrough", [0, 1])),
    )
    given = handed_on(X, X @ [1, 5, 3], np.tile([1.0, 5, 3], (30, 1)), step).tangents_
    assert_allclose(given.targets[:, :, 0], np.tile([7, 5], (30, 1)), rtol=1e-6)


def test_a_few_directions_pass_only_within_what_is_kept():
    rng = np.random.default_rng(0)
    plane = rng.standard_normal((2, 4))
    X = rng.standard_normal((40, 2)) @ plane + 1e-5 * rng.standard_normal((40, 4))
    y, model = X.sum(axis=1), make_tangent_pipeline(PCA(2), pre.MaxAbsScaler(), spy())
    inside, across = plane[None, :1], rng.standard_normal((1, 1, 4))
    model.fit(X, y, tangents=Tangents(X, inside, np.full((40, 1), inside.sum()), y=y))
    assert_allclose(model[-1].tangents_.targets, inside.sum())
    with pytest.raises(ValueError, match=r"'pca'.*too few"):
        model.fit(X, y, tangents=Tangents(X, across, np.ones((40, 1)), y=y))


class Steepest(TransformerMixin, BaseEstimator):
    """Projects on the directions of the largest gradients."""

    def __init__(self, n_components=1):
        self.n_components = n_components

    def fit(self, X, y=None, tangents=None):
        tangents._check_made_for(X, y)
        self.given_, self.mean_ = tangents, X.mean(axis=0)
        gradients = tangents.targets[:, :, 0]
        if tangents.directions is not None:
            gradients = (gradients[:, :, None] * tangents.directions).sum(axis=1)
        self.components_ = np.linalg.svd(gradients)[2][: self.n_components]
        return self

    def transform(self, X):
        return (X - self.mean_) @ self.components_.T


RNG = np.random.default_rng(2)
ROWS = RNG.standard_normal((40, 4)) * [1, 2, 3, 4]
VALUES = np.sin(ROWS.sum(axis=1) / 5)
NOISY = (np.cos(ROWS.sum(axis=1) / 5)[:, None] + RNG.standard_normal((40, 4))) / 5
TANGENTS = Tangents.from_jacobian(ROWS, VALUES, NOISY)


@pytest.mark.parametrize("method", ["fit", "fit_transform"])
@pytest.mark.parametrize("is_cached", [False, True])
def test_a_step_that_takes_tangents_gets_them_and_may_cut(
    method, is_cached, routing, tmp_path
):
    model = make_tangent_pipeline(pre.StandardScaler(), Steepest(2), spy())
    model.memory = str(tmp_path) if is_cached else None
    getattr(model, method)(ROWS, VALUES, tangents=TANGENTS)
    scaler, cut, last = model
    assert_allclose(cut.given_.targets[:, :, 0], NOISY * scaler.scale_)
    assert last.tangents_.directions is None
    reduced = (NOISY * scaler.scale_) @ cut.components_.T
    assert_allclose(last.tangents_.targets[:, :, 0], reduced, atol=1e-13)
    exact = last.predict_jacobian(last.X_) @ cut.components_ / scaler.scale_
    assert_allclose(model.predict_jacobian(ROWS), exact, rtol=1e-12)


def test_a_cut_under_a_search_and_before_any_estimator(routing):
    for last in (spy(), Ridge()):
        model = make_tangent_pipeline(pre.StandardScaler(), Steepest(), last)
        search = GridSearchCV(model, {"steepest__n_components": [1, 2]}, cv=2)
        search.set_params(error_score="raise").fit(ROWS, VALUES, tangents=TANGENTS)
        scaler, cut, _ = search.best_estimator_
        assert_allclose(cut.given_.targets[:, :, 0], NOISY * scaler.scale_)


def test_one_direction_a_row_keeps_its_target_behind_a_cut():
    v = RNG.standard_normal((40, 1, 4))
    beta = np.einsum("nkd,nd->nk", v, NOISY)
    model = make_tangent_pipeline(Steepest(2), spy())
    model.fit(ROWS, VALUES, tangents=Tangents(ROWS, v, beta, y=VALUES))
    assert_allclose(model[-1].tangents_.directions, v @ model[0].components_.T)
    assert_allclose(model[-1].tangents_.targets[:, :, 0], beta)


def test_a_step_behind_a_cut_is_still_judged():
    with pytest.raises(ValueError, match=r"'pca'.*loses information"):
        handed_on(ROWS, VALUES, NOISY, Steepest(2), PCA(1))


@pytest.mark.parametrize("kind", [TangentMLPRegressor, TangentMLPClassifier])
@pytest.mark.parametrize("has_tangents", [False, True])
def test_a_warm_start_continues_in_the_same_coordinates(kind, has_tangents):
    X, y, tangents = task(kind)
    steps = pre.StandardScaler(), pre.PowerTransformer()
    model = make_tangent_pipeline(*steps, small(kind, warm_start=True))
    model.fit(X, y, tangents=tangents if has_tangents else None)
    Z, before = model[:-1].transform(X), response(model)(X)
    model[-1].set_params(learning_rate_init=1e-12, max_iter=1)
    some = X[:, 0] > 1
    model.fit(X[some], y[some], tangents=tangents[some] if has_tangents else None)
    assert_array_equal(model[:-1].transform(X), Z)
    assert_allclose(response(model)(X), before, atol=1e-6)
    model[-1].set_params(warm_start=False)
    assert_allclose(model.fit(X[some], y[some])[0].mean_, X[some].mean(axis=0))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"standardscaler__with_std": False}, "its with_std changed"),
        ({"standardscaler": pre.RobustScaler()}, "class.* changed"),
        ({"standardscaler": pre.StandardScaler()}, "not fitted"),
    ],
)
def test_a_warm_start_says_which_step_changed(change, cause):
    model = make_tangent_pipeline(pre.StandardScaler(), small(warm_start=True))
    model.fit(ROWS, VALUES).set_params(**change)
    with pytest.warns(UserWarning, match=rf"'standardscaler'.*refitted.*{cause}"):
        model.fit(ROWS, VALUES)


@pytest.fixture(scope="module")
def surrogate():
    X = np.random.default_rng(0).uniform(1, 3, (13, 2))
    y = np.sin(np.log(X)).sum(axis=1)
    tangents = Tangents.from_jacobian(X, y, np.cos(np.log(X)) / X)
    last = TangentSurrogate(1, hidden_layer_sizes=(6,), warm_start=True, random_state=0)
    steps = pre.FunctionTransformer(np.log), pre.StandardScaler()
    model = make_tangent_pipeline(*steps, last)
    return model.fit(X[:12], y[:12], tangents=tangents[:12]), X, y, tangents


def test_error_bars_come_in_raw_units(surrogate, routing):
    model, X, *_ = surrogate
    new, v = X[:3] + 0.1, np.array([[[1.0, -2.0]]])
    Z, slope = model[:-1].transform(new), 1 / (new * model[1].scale_)
    assert_allclose(model.predict(new, return_std=True), model[-1].predict(Z, True))
    expected = np.array(model[-1].predict_jacobian(Z, return_std=True)) * slope
    assert expected[1].min() > 0
    along = model[-1].predict_derivative(Z, v * slope[:, None], return_std=True)
    for each in (model, TangentPipeline([("inner", model)])):
        assert_allclose(each.predict_jacobian(new, True), expected, rtol=1e-6)
        assert_allclose(each.predict_derivative(new, v, True), along, rtol=1e-6)


def test_only_a_surrogate_has_error_bars():
    model = make_tangent_pipeline(PCA(), small()).fit(ROWS, VALUES)
    with pytest.raises(ValueError, match=r"return_std.*TangentSurrogate"):
        model.predict_jacobian(ROWS, return_std=True)


def test_a_surrogates_warm_start_keeps_the_coordinates(surrogate):
    model, X, y, tangents = surrogate
    model = copy.deepcopy(model).fit(X, y, tangents=tangents)
    assert_allclose(model[1].mean_, np.log(X[:12]).mean(axis=0))
    assert_allclose(model.predict(X), y, atol=1e-3)

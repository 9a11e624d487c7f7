"""Solvers, schedules, stopping and continuing."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_iris, make_classification
from sklearn.exceptions import ConvergenceWarning
from sklearn.preprocessing import StandardScaler
from support import KINDS, SHORT, Sine, relative_error, response, small, surface, task

from sktangent import (
    TangentMLPClassifier,
    TangentMLPRegressor,
    Tangents,
    make_tangent_pipeline,
)
from sktangent.engine import Tanh

pytestmark = pytest.mark.filterwarnings(SHORT)
each_kind = pytest.mark.parametrize("kind", KINDS)


@pytest.mark.parametrize("solver", ["sgd", "adam"])
def test_updates_follow_the_textbook(solver):
    X, y, _ = surface()
    X = X / X.max(axis=0)
    model = TangentMLPRegressor((), solver=solver, learning_rate_init=0.05, alpha=0.1)
    model.set_params(standardize=False, batch_size=60)
    # A step too small to move anything shows where training starts.
    model.set_params(random_state=0, learning_rate_init=1e-300).partial_fit(X, y)
    theta, design = (
        np.append(model.coefs_[0], model.intercepts_[0]),
        np.c_[X, np.ones(60)],
    )
    model.set_params(learning_rate_init=0.05, learning_rate="constant", max_iter=7).fit(
        X, y
    )
    first = second = 0
    for t in range(1, 8):
        gradient = design.T @ (design @ theta - y) / 60 + 0.1 * theta
        if solver == "sgd":
            first = 0.9 * first - 0.05 * gradient
            theta = theta + first
        else:
            first, second = (
                0.9 * first + 0.1 * gradient,
                0.95 * second + 0.05 * gradient**2,
            )
            root = np.sqrt(second / (1 - 0.95**t)) + 1e-8
            theta = theta - 0.05 * first / (1 - 0.9**t) / root
    assert_allclose(np.append(model.coefs_[0], model.intercepts_[0]), theta, rtol=1e-10)


def test_lbfgs_finds_the_ridge_solution():
    X, y, _ = surface(1500)
    X = X / X.max(axis=0)
    design = np.c_[X, np.ones(1500)]
    expected = np.linalg.solve(
        design.T @ design / 1500 + 0.01 * np.eye(4), design.T @ y / 1500
    )
    model = TangentMLPRegressor((), solver="lbfgs", alpha=0.01, standardize=False).fit(
        X, y
    )
    assert_allclose(
        np.append(model.coefs_[0], model.intercepts_[0]), expected, rtol=1e-6
    )
    assert model.n_iter_ == len(model.loss_curve_) < model.max_iter_


@pytest.mark.parametrize(
    ("schedule", "rates"),
    [
        ("constant", [1, 1, 1, 1]),
        ("cosine", (1 + np.cos(np.pi * np.arange(4) / 4)) / 2),
        ("invscaling", 1 / np.sqrt([1, 2, 3, 4])),
    ],
)
def test_schedules(schedule, rates):
    # With x = 0 only the bias moves, by η·(y − b) an epoch.
    model = TangentMLPRegressor(
        (), solver="sgd", momentum=0, alpha=0, standardize=False
    )
    model.set_params(learning_rate=schedule, learning_rate_init=0.3, max_iter=4)
    expected = 1 - np.prod(1 - 0.3 * np.array(rates))
    assert_allclose(model.fit([[0.0]], [1.0]).intercepts_[0], expected)


def test_the_tolerance_is_relative_and_an_adaptive_schedule_outlasts_it():
    X, y, _ = surface()
    model = small(max_iter=500, tol=0.05, n_iter_no_change=3, learning_rate_init=0.05)
    stopped = model.set_params(learning_rate="constant").fit(X, y).n_iter_
    losses = model.loss_curve_
    assert stopped < 500
    assert min(losses[-3:]) > 0.95 * min(losses[:-3])
    assert model.set_params(learning_rate="adaptive").fit(X, y).n_iter_ >= stopped + 12


@each_kind
@pytest.mark.parametrize("solver", ["sgd", "adam"])
def test_warm_start_continues_exactly(kind, solver):
    X, y, tangents = task(kind)
    params = {"solver": solver, "learning_rate": "constant", "batch_size": 16}
    params |= {"alpha": 1e-3, "mu": 1}
    whole = small(kind, max_iter=7, **params).fit(X, y, tangents=tangents)
    parts = small(kind, max_iter=3, warm_start=True, **params).fit(
        X, y, tangents=tangents
    )
    parts.set_params(max_iter=4).fit(X, y, tangents=tangents)
    assert (parts.n_iter_, parts.loss_curve_) == (4, whole.loss_curve_)
    assert_array_equal(response(parts)(X), response(whole)(X))


def test_warm_start_obeys_new_values_and_keeps_the_scaling():
    X, y, tangents = task(TangentMLPRegressor)
    model = small(solver="auto", max_iter=20, warm_start=True).fit(
        X, y, tangents=tangents
    )
    before, scale, alpha = model.predict(X), model.input_scale_, model.alpha_
    model.set_params(mu=0, learning_rate_init=1e-12).fit(2 * X, y)
    assert (model.mu_, model.learning_rate_init_, model.alpha_) == (0, 1e-12, alpha)
    assert model.loss_terms_["tangent"][-1] == 0
    assert_array_equal(model.input_scale_, scale)
    assert_allclose(model.predict(X), before, rtol=1e-6)


def test_partial_fit_on_batches_that_lack_classes():
    X, y = load_iris(return_X_y=True)
    model = TangentMLPClassifier(random_state=0)
    with pytest.raises(ValueError, match="classes must be passed"):
        model.partial_fit(X, y)
    scale = model.partial_fit(X[::5], y[::5], classes=[0, 1, 2]).input_scale_
    for start in [0, 50, 100] * 40:
        model.partial_fit(X[start : start + 50 : 2], y[start : start + 50 : 2])
    assert model.score(X, y) > 0.9
    assert_array_equal(model.input_scale_, scale)


def test_partial_fit_on_multilabel_targets():
    X = np.random.default_rng(0).standard_normal((200, 3))
    model = TangentMLPClassifier(random_state=0)
    for _ in range(30):
        model.partial_fit(X, X > 0)
    assert model.predict(X).dtype == bool
    assert model.score(X, X > 0) > 0.9


def test_a_column_that_first_varies_in_a_later_batch_gets_its_unit_then():
    X, y, _ = surface(200)
    first = X * [1, 0, 1]
    errors = []
    for unit in (1e-6, 1e6):
        model = TangentMLPRegressor(random_state=0).partial_fit(first, y)
        for _ in range(40):
            model.partial_fit(X * [1, unit, 1], y)
        errors.append(relative_error(model, X * [1, unit, 1], y))
    assert_allclose(*errors, rtol=1e-3)
    assert errors[0] < 0.15


@pytest.mark.parametrize("case", ["iris", "minority", "ten rows", "lone member"])
def test_early_stopping_gives_a_useful_model(case):
    X, y = load_iris(return_X_y=True)
    if case == "minority":
        X, y = make_classification(
            400, weights=[0.95], class_sep=2, flip_y=0, random_state=0
        )
    rows = {"ten rows": np.r_[:5, 100:105], "lone member": np.r_[:101]}.get(
        case, slice(None)
    )
    X, y = X[rows], y[rows]
    model = TangentMLPClassifier(early_stopping=True, random_state=0).fit(X, y)
    assert (
        np.mean([np.mean(model.predict(X[y == c]) == c) for c in np.unique(y)]) > 0.85
    )
    assert len(model.validation_scores_) == model.n_iter_


@pytest.mark.filterwarnings("ignore:solver='lbfgs' works on all rows")
@pytest.mark.parametrize("solver", ["adam", "lbfgs"])
def test_early_stopping_restores_the_best_iteration(solver):
    rng = np.random.default_rng(0)
    X, y = rng.standard_normal((40, 8)), rng.standard_normal(40)
    params = {"solver": solver, "learning_rate": "constant", "learning_rate_init": 0.02}
    params |= {"early_stopping": True, "validation_fraction": 0.3, "alpha": 0}
    model = small(max_iter=300, n_iter_no_change=15, **params).fit(X, y + X[:, 0])
    best = int(np.argmax(model.validation_scores_)) + 1
    assert best < model.n_iter_ < 300
    assert_array_equal(
        model.predict(X), small(max_iter=best, **params).fit(X, y + X[:, 0]).predict(X)
    )


def test_the_validation_rows_tangents_stay_out_of_training():
    X, y, jacobian = surface(10)

    def curves(jacobian):
        model = small(early_stopping=True, validation_fraction=0.3, outliers="keep")
        model.fit(X, y, tangents=Tangents.from_jacobian(X, y, jacobian))
        return model.loss_curve_, model.validation_scores_

    training, validation = curves(jacobian)
    changed = [
        curves(jacobian * np.where(np.arange(10) == i, 2, 1)[:, None])
        for i in range(10)
    ]
    held_out = [scores for losses, scores in changed if losses == training]
    assert len(held_out) == 3
    assert validation not in held_out


@each_kind
def test_one_warning_when_max_iter_cuts_training_short(kind):
    X, y, tangents = task(kind, 300)
    with pytest.warns(ConvergenceWarning, match="max_iter=4") as record:
        kind(max_iter=4, random_state=0).fit(X, y, tangents=tangents)
    assert [warning.filename for warning in record] == [__file__]


def test_a_users_activation_trains():
    X, y, tangents = task(TangentMLPRegressor)
    model = TangentMLPRegressor(
        activation=[Sine(), "tanh"], max_iter=200, random_state=0
    )
    assert (
        relative_error(model.fit(X, y, tangents=tangents), *surface(100, 1)[:2]) < 0.02
    )
    assert len(model.hidden_layer_sizes_) == 2


def test_class_weights_equal_sample_weights():
    X, y, _ = task(TangentMLPClassifier)
    X, y = X[y + np.arange(60) % 2 > 0], y[y + np.arange(60) % 2 > 0]
    for class_weight, weights in [
        ({0: 5}, 1 + 4 * (y == 0)),
        ("balanced", 1 / np.bincount(y)[y]),
    ]:
        expected = small(TangentMLPClassifier).fit(X, y, weights).predict_proba(X)
        found = small(TangentMLPClassifier, class_weight=class_weight).fit(X, y)
        assert_allclose(found.predict_proba(X), expected)


def test_a_binary_classifier_learns_derivatives_of_its_probability():
    X = np.linspace(-2, 2, 20)[:, None]
    y, p = (X[:, 0] > 0).astype(int), 1 / (1 + np.exp(-2 * X))
    slopes = 2 * p * (1 - p)
    for jacobian in (slopes, np.stack([-slopes, slopes], axis=1)):
        model = TangentMLPClassifier(mu=1000, max_iter=300, random_state=0)
        model.fit(X, y, tangents=Tangents.from_jacobian(X, y, jacobian))
        assert_allclose(
            model.predict_jacobian(X), np.stack([-slopes, slopes], 1), atol=0.05
        )


@pytest.mark.parametrize("name", ["mu", "alpha", "learning_rate_init"])
def test_a_value_once_given_is_no_automatic_choice(name):
    X, y, tangents = task(TangentMLPRegressor)
    model = small(warm_start=True, **{name: 1e-9}).fit(X, y, tangents=tangents)
    model.set_params(**{name: "auto"}).fit(X, y, tangents=tangents)
    assert getattr(model, f"{name}_") != 1e-9


def test_formulas_from_a_mixin_are_the_ones_trained():
    class Formulas:
        function = Sine.function
        first_derivative = Sine.first_derivative
        second_derivative = Sine.second_derivative

    class Mixed(Formulas, Tanh):
        pass

    X, y, tangents = task(TangentMLPRegressor)
    models = [small(activation=a()).fit(X, y, tangents=tangents) for a in (Sine, Mixed)]
    assert_array_equal(*(model.predict(X) for model in models))


def test_a_warning_points_at_the_users_line_through_a_pipeline():
    X, y, tangents = task(TangentMLPRegressor, 300)
    model = make_tangent_pipeline(StandardScaler(), TangentMLPRegressor(max_iter=4))
    with pytest.warns(ConvergenceWarning) as record:
        model.fit(X, y, tangents=tangents)
    assert [warning.filename for warning in record] == [__file__]

"""The defaults on ordinary tables: noisy, skewed, tied, counted, wide or lopsided."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, softmax
from sklearn.linear_model import LogisticRegression, PoissonRegressor, RidgeCV
from sklearn.metrics import log_loss, mean_poisson_deviance
from support import FLAT, SHORT, numerical_jacobian, relative_error, surface

from sktangent import TangentMLPClassifier, TangentMLPRegressor, Tangents


def table(kind, n=150, d=8):
    """Return training rows and 3,000 more. Half of the columns are dummies."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n + 3000, d))
    X[:, d // 2 :] = X[:, d // 2 :] > 0.8
    signal, noise = 0.6 * X[:, 0] - 0.4 * X[:, 1] + X[:, -1], rng.normal(size=len(X))
    y = {
        "noisy": signal + 1.5 * noise,
        "skewed": np.exp(0.6 * signal + 0.5 * noise),
        "tied": (signal + noise).clip(1),
        "counted": rng.poisson(np.exp(0.7 * signal - 1)),
        "nothing": noise,
        "bent": X[:, 0] * X[:, 1] + 0.3 * noise,
        "rare": 1 * (rng.logistic(size=len(X)) < 2 * signal - 4.5),
    }[kind]
    return X[:n], y[:n], X[n:], y[n:]


def logits(model, X):
    z = (X - model.input_offset_) / model.input_scale_
    for matrix, bias in zip(model.coefs_[:-1], model.intercepts_, strict=False):
        z = z @ matrix + bias
        z *= expit(z)
    return z @ model.coefs_[-1] + model.intercepts_[-1]


@pytest.mark.filterwarnings(FLAT)
@pytest.mark.parametrize(
    ("kind", "n", "d"),
    [(kind, 150, 8) for kind in ("noisy", "skewed", "tied", "counted", "nothing")]
    + [("noisy", 8, 4), ("noisy", 25, 8), ("noisy", 80, 120), ("noisy", 100, 400)],
)
def test_the_regressor_is_level_with_ridge(kind, n, d):
    X, y, *new = table(kind, n, d)
    ridge = RidgeCV(np.logspace(-2, 4, 13)).fit(X, y).score(*new)
    assert TangentMLPRegressor(random_state=0).fit(X, y).score(*new) > ridge - 0.07


def test_a_bend_is_learned_by_one_network_whose_coefficients_predict():
    X, y, X_new, y_new = table("bent", 300)
    model = TangentMLPRegressor(random_state=0).fit(X, y)
    assert model.score(X_new, y_new) > 0.8
    by_hand = logits(model, X) * model.output_scale_ + model.output_offset_
    assert_allclose(model.predict(X), by_hand[:, 0], atol=1e-9)


def test_a_warm_start_after_a_blend_does_not_overfit():
    X, y, *new = table("noisy")
    model = TangentMLPRegressor(warm_start=True, random_state=0)
    before = model.fit(X, y).score(*new)
    assert model.fit(X, y).score(*new) > before - 0.07


def test_a_rare_class_is_level_with_logistic_regression():
    X, y, X_new, y_new = table("rare", 400)
    models = TangentMLPClassifier(random_state=0), LogisticRegression()
    ours, theirs = (log_loss(y_new, m.fit(X, y).predict_proba(X_new)) for m in models)
    assert y.mean() < 0.07
    assert ours < 1.1 * theirs


def test_a_class_of_one_row_keeps_its_column_and_the_coefficients_predict():
    X, y, *_ = table("noisy", 60)
    labels = np.r_[2, 1 * (y[1:] > 0)]
    model = TangentMLPClassifier(random_state=0).fit(X, labels)
    assert_allclose(model.predict_proba(X), softmax(logits(model, X), axis=1))
    assert model.predict_proba(X)[:, 2].mean() < 0.1


def test_counts_are_level_with_poisson_regression():
    X, y, X_new, y_new = table("counted", 400)
    model = TangentMLPRegressor(loss="poisson", random_state=0).fit(X, y)
    ours, theirs = (
        mean_poisson_deviance(y_new, m.predict(X_new))
        for m in (model, PoissonRegressor(alpha=0.01).fit(X, y))
    )
    assert ours < 1.05 * theirs
    assert (model.predict(30 * X_new) > 0).all()
    assert_allclose(
        model.predict_jacobian(X), numerical_jacobian(model.predict, X), atol=1e-6
    )


def test_derivatives_of_the_mean_help_with_counts():
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (1060, 2))
    mean = 5 * np.exp(np.sin(3 * X[:, 0]) * X[:, 1])
    slopes = (
        mean[:, None] * np.c_[3 * np.cos(3 * X[:, 0]) * X[:, 1], np.sin(3 * X[:, 0])]
    )
    y, model = (
        rng.poisson(mean[:60]),
        TangentMLPRegressor(loss="poisson", random_state=0),
    )
    alone, helped = (
        relative_error(model.fit(X[:60], y, tangents=some), X[60:], mean[60:])
        for some in (None, Tangents.from_jacobian(X[:60], y, slopes[:60]))
    )
    assert helped < alone / 2


def test_poisson_names_a_negative_count():
    with pytest.raises(ValueError, match=r"poisson.*row 1 has -2"):
        TangentMLPRegressor(loss="poisson").fit(np.eye(3), [1, -2, 3])


@pytest.mark.filterwarnings(SHORT)
@pytest.mark.parametrize("has_tangents", [False, True])
def test_max_iter_leaves_screening_on(has_tangents):
    X, y, jacobian = surface(40)
    y[3] = 1e4
    tangents = Tangents.from_jacobian(X, y, jacobian) if has_tangents else None
    models = [TangentMLPRegressor(max_iter=n, random_state=0) for n in ("auto", 200, 3)]
    for model in models:
        with pytest.warns(UserWarning, match="set aside.*row 3,"):
            model.fit(X, y, tangents=tangents)
    assert models[1].solver_ == models[0].solver_
    assert models[2].n_iter_ <= 3


@pytest.mark.filterwarnings(SHORT)
@pytest.mark.parametrize("solver", ["auto", "adam"])
def test_max_iter_leaves_calibration_on(solver):
    X, y, *_ = table("noisy")
    model = TangentMLPClassifier(solver=solver, max_iter=20, random_state=0)
    assert model.fit(X, y > 0).temperature_ != 1


@pytest.mark.filterwarnings(SHORT, FLAT)
@pytest.mark.parametrize(
    "params",
    [{"solver": s} for s in ("adam", "soap", "lbfgs", "gauss-newton")]
    + [{"standardize": False}],
    ids=str,
)
def test_a_fit_that_cannot_blend_is_no_worse_than_the_mean(params):
    X, y, *new = table("noisy", 200)
    model = TangentMLPRegressor(random_state=0, **params).fit(X, y)
    assert model.score(*new) > -0.02

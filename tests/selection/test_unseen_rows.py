"""What the defaults must get right, with invariances, poor derivatives and groups."""

import itertools

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm
from sklearn.datasets import make_blobs
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import log_loss
from support import KINDS, relative_error, small, surface, task

from sktangent import (
    TangentMLPClassifier,
    TangentMLPRegressor,
    Tangents,
    TangentSurrogate,
    TransformationInvariance,
)


def regressor(**params):
    return TangentMLPRegressor(random_state=0, **params)


def specimens(seed, count, repeats, d, jitter, noise):
    """Return rows that share their specimen's noise, and new specimens."""
    rng = np.random.default_rng(seed)
    slope = rng.normal(size=d)
    centres = rng.normal(size=(count + 1000, d))
    y = centres @ slope / np.linalg.norm(slope) + noise * rng.normal(size=len(centres))
    X = centres[:count].repeat(repeats, axis=0)
    X += jitter * rng.normal(size=X.shape)
    own = y[:count].repeat(repeats) + 0.02 * rng.normal(size=len(X))
    return X, own, centres[count:], y[count:]


@pytest.mark.filterwarnings("ignore:y jumps")
@pytest.mark.parametrize("jitter", [0, 0.02])
@pytest.mark.parametrize("kind", [TangentMLPRegressor, TangentSurrogate])
def test_a_specimens_noise_is_not_learned_without_groups(kind, jitter):
    X, y, *new = specimens(3, 40, 5, 4, jitter, 0.6)
    assert (
        kind(random_state=0).fit(X, y).score(*new)
        > Ridge().fit(X, y).score(*new) - 0.15
    )


def test_a_specimens_label_is_not_trusted_five_times_without_groups():
    X, y, X_new, y_new = specimens(1, 80, 5, 4, 0.03, 0.7)
    models = TangentMLPClassifier(random_state=0), LogisticRegression(C=0.2)
    labels = (y[::5] > 0).repeat(5)
    ours, theirs = (
        log_loss(y_new > 0, m.fit(X, labels).predict_proba(X_new)) for m in models
    )
    assert ours < theirs + 0.15


def test_a_few_large_clusters_are_no_specimens():
    X, cluster = make_blobs(1500, 5, centers=12, random_state=0)
    model = TangentMLPClassifier(random_state=0).fit(X[:400], cluster[:400] % 3)
    assert log_loss(cluster[400:] % 3, model.predict_proba(X[400:])) < 0.1


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_the_bars_of_a_trajectory_hold_later_frames():
    def frames(times):
        X = np.sin(np.outer(times, np.sqrt([1, 2, 3, 5, 7, 11])) + np.arange(6))
        return X, np.cos(2 * (X - np.roll(X, 1, axis=1))).sum(axis=1)

    model = TangentSurrogate(random_state=0).fit(*frames(np.arange(200) / 20))
    X, y = frames(np.linspace(20, 400, 500))
    mean, std = model.predict(X, return_std=True)
    assert (
        np.mean(np.abs(mean - y) < 1.96 * np.hypot(std, model.predict_noise(X))) > 0.75
    )


@pytest.mark.parametrize(("seed", "mu"), [(2, "auto"), (0, 1)])
def test_a_true_invariance_helps(seed, mu):
    rng = np.random.default_rng(seed)
    X = np.exp(0.3 * rng.normal(size=(2030, 5)) + 0.7 * rng.normal(size=(2030, 1)))
    truth = X[:, 0] / X[:, 1] + np.log(X[:, 2] / X[:, 3])
    y = truth[:30] + 0.1 * rng.normal(size=30)
    field = TransformationInvariance(lambda X, amount: X * np.exp(amount), reach=0.5)
    model = regressor(invariance=field, mu=mu)
    helped, alone = (
        np.median(np.abs(one.fit(X[:30], y).predict(X[30:]) - truth[30:]))
        for one in (model, regressor())
    )
    assert helped < alone and model.score(X[30:], truth[30:]) > 0


def test_a_false_invariance_costs_little():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2060, 4))
    truth = 2 * X[:, 0] + np.sin(2 * X[:, 1])
    field = TransformationInvariance(lambda X, amount: X + amount * np.eye(4)[0])
    y = truth[:60] + 0.1 * rng.normal(size=60)
    model = regressor(invariance=field).fit(X[:60], y)
    assert model.invariance_mu_ < 1 and model.score(X[60:], truth[60:]) > 0.9


def test_pathwise_greeks_are_averaged():
    rng, ends = np.random.default_rng(2), ([50, 0.1, 0.1], [150, 0.5, 2])
    X, z = rng.uniform(*ends, (1000, 3)), rng.normal(size=1000)
    spot, volatility, time = X.T
    spread = volatility * np.sqrt(time)
    end = spot * np.exp(spread * z - spread**2 / 2)
    drift = (z - spread) * spread
    greeks = ((end > 100) * end)[:, None] * np.c_[1 + 0 * z, drift, drift / 2] / X
    payoff = (end - 100).clip(0)
    model = regressor().fit(
        X, payoff, tangents=Tangents.from_jacobian(X, payoff, greeks)
    )
    X = rng.uniform(*ends, (2000, 3))
    spread = X[:, 1] * np.sqrt(X[:, 2])
    delta = norm.cdf(np.log(X[:, 0] / 100) / spread + spread / 2)
    assert np.mean((model.predict_jacobian(X)[:, 0] - delta) ** 2) < 0.15**2


def test_forces_given_as_gradients_do_no_harm():
    stiffness, ratios = np.array([1, 0.75, 0.5]), []
    for seed in range(3):
        X, X_new = np.split(np.random.default_rng(seed).uniform(-1, 1, (508, 3)), [8])
        y, y_new = (np.exp(0.7 * rows) @ stiffness for rows in (X, X_new))
        forces = Tangents.from_jacobian(X, y, -0.7 * stiffness * np.exp(0.7 * X))
        with pytest.warns(UserWarning, match="sign"):
            model = regressor().fit(X, y, tangents=forces)
        errors = [
            relative_error(m, X_new, y_new) for m in (model, regressor().fit(X, y))
        ]
        ratios.append(errors[0] / errors[1])
    assert np.median(ratios) < 1.3 and max(ratios) < 2.5


def test_a_2001st_exact_row_costs_no_accuracy():
    X = np.random.default_rng(0).uniform(size=(3000, 5))
    a, b, c, d, e = X.T
    y = 10 * np.sin(np.pi * a * b) + 20 * (c - 0.5) ** 2 + 10 * d + 5 * e
    assert (
        relative_error(regressor().fit(X[:2001], y[:2001]), X[2001:], y[2001:]) < 2e-3
    )


def test_a_true_monotone_constraint_costs_little_on_a_steep_curve():
    X, X_new = np.linspace(0, 1, 120)[:, None], np.linspace(0, 1, 999)[:, None]
    y, y_new = np.exp(10 * X[:, 0]), np.exp(10 * X_new[:, 0])
    y += 0.01 * y_new.std() * np.random.default_rng(0).normal(size=120)
    free, held = (
        relative_error(regressor(monotonic_cst=signs).fit(X, y), X_new, y_new)
        for signs in (None, [1])
    )
    assert held < 2 * free


@pytest.mark.parametrize(
    ("kind", "bits"), [(TangentMLPClassifier, 4), (TangentMLPRegressor, 3)]
)
def test_parity_is_named_and_a_given_alpha_fits_it(kind, bits):
    X = np.array([*itertools.product([0.0, 1.0], repeat=bits)])
    y = X.sum(axis=1) % 2
    with pytest.warns(UserWarning, match="No row helps.*alpha, such as 1e-5"):
        kind(random_state=0).fit(X, y)
    assert kind(alpha=1e-5, random_state=0).fit(X, y).score(X, y) > 0.99


@pytest.mark.parametrize("solver", ["auto", "adam"])
def test_a_poisson_fit_predicts_its_weighted_total(solver):
    rng = np.random.default_rng(0)
    X, weights = rng.normal(size=(400, 5)), rng.uniform(size=400)
    y = np.exp(0.8 * X[:, :2] + rng.normal(size=(400, 2))) * (
        rng.random((400, 1)) < 0.7
    )
    model = regressor(loss="poisson", solver=solver, outliers="keep").fit(X, y, weights)
    assert weights @ model.predict(X) == pytest.approx(weights @ y, rel=1e-6)


def test_a_given_step_decay_and_weight_still_end_near_a_minimum():
    X, y, jacobian = surface(40)
    model = regressor(learning_rate_init=0.01, alpha=1e-9, mu=1)
    model.fit(X, y, tangents=Tangents.from_jacobian(X, y, jacobian))
    assert (model.learning_rate_init_, model.alpha_, model.mu_) == (0.01, 1e-9, 1)
    assert model.cv_results_ is None
    assert relative_error(model, *surface(500, 1)[:2]) < 2e-3


def test_the_trials_are_a_table_with_the_baselines_among_them():
    X, y, jacobian = surface(40)
    model = regressor(invariance=lambda X: 0 * X[:, None])
    model.fit(X, y, tangents=Tangents.from_jacobian(X, y, jacobian))
    table = pd.DataFrame(model.cv_results_)
    for words in "linear|ridge", "no derivatives$", "no invariance$":
        assert table.description.str.contains(words).any()
    assert table.weight.sum() == pytest.approx(1) and (table.seconds > 0).all()
    assert (table.mean_test_score <= 0).all() and table.n_folds.between(1, 5).all()
    unseen = table.mean_test_derivative_score.isna()
    assert (unseen == table.description.str.contains("no derivatives")).all()


@pytest.mark.parametrize("kind", KINDS)
def test_each_estimator_shows_its_trials_and_none_if_all_is_given(kind):
    X, y, _ = task(kind)
    model = kind((8, 2), random_state=0).fit(X, y)
    assert model.cv_results_["weight"].sum() == pytest.approx(1)
    assert small(kind, alpha=0.01, max_iter=500).fit(X, y).cv_results_ is None


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_slopes_of_a_constant_leave_it_flat():
    X, slopes = np.random.default_rng(0).normal(size=(2, 14, 3))
    y = np.zeros(14)
    model = regressor().fit(X, y, tangents=Tangents.from_jacobian(X, y, slopes))
    assert np.abs(model.predict(X)).max() < 0.1

"""Ordinary tables with no tangents, beside linear models, boosting and an MLP."""

import contextlib
import io

import numpy as np
from cases import shipped
from real_tables import CLASSES, COUNTS, VALUES, split
from release import released
from report import SEEDS, in_parallel, saved, table, timed
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import (
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
)
from sklearn.linear_model import LogisticRegressionCV, PoissonRegressor, RidgeCV
from sklearn.metrics import d2_tweedie_score, log_loss
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.preprocessing import StandardScaler

from sktangent import (
    TangentMLPClassifier,
    TangentMLPRegressor,
    Tangents,
    TangentSurrogate,
)


def measured(model, name, seed):
    """Return the test R² or log loss, the seconds of the fit, and any accuracy."""
    X, y, X_test, y_test = split(name, seed)
    seconds = timed(model.fit, X, y)
    if name in CLASSES:
        loss = log_loss(y_test, model.predict_proba(X_test))
        return [loss, seconds, model.score(X_test, y_test)]
    return [model.score(X_test, y_test), seconds, np.nan]


@saved
def table_peers(name, seed):
    """Measure the linear model, then boosting and the MLP at two settings each."""
    if name in CLASSES:
        linear = LogisticRegressionCV(Cs=13, scoring="neg_log_loss", max_iter=1000)
        boosting, mlp = HistGradientBoostingClassifier, MLPClassifier
    else:
        linear = RidgeCV(np.logspace(-4, 4, 17))
        boosting, mlp = HistGradientBoostingRegressor, MLPRegressor
    models = [linear]
    models += [boosting(early_stopping=b, random_state=seed) for b in (False, True)]
    for stops in (False, True):
        model = mlp(max_iter=500, early_stopping=stops, random_state=seed)
        scaled = TransformedTargetRegressor(model, transformer=StandardScaler())
        models.append(model if name in CLASSES else scaled)
    return [measured(model, name, seed) for model in models]


@saved
def table_default(name, seed):
    kind = TangentMLPClassifier if name in CLASSES else TangentMLPRegressor
    return measured(kind(random_state=seed), name, seed)


@saved
def table_surrogate(name, seed):
    return measured(TangentSurrogate(random_state=seed), name, seed)


@saved
def table_real_mlp(name, seed):
    # It takes seconds to import, which no other section should pay.
    from pytabkit import RealMLP_TD_Regressor

    model = RealMLP_TD_Regressor(device="cpu", n_threads=1, random_state=seed)
    with contextlib.redirect_stderr(io.StringIO()):
        return measured(model, name, seed)


def _peers(names, best):
    """Return (tables, 3, 3): each peer's figures at its `best` setting for a table."""
    found = in_parallel(table_peers, names, SEEDS).mean(axis=1)
    pairs = found[:, 1:].reshape(len(names), 2, 2, 3)
    chosen = best(pairs[..., 0], axis=2)[..., None, None]
    return np.hstack([found[:, :1], np.take_along_axis(pairs, chosen, 2)[:, :, 0]])


def _report(title, header, names, columns):
    """Print the tables, and the means of those tuned on and of those kept aside."""
    found, is_aside = np.transpose(columns), np.array([n[-1] == "*" for n in names])
    means = {"Mean, tuned on": ~is_aside, "Mean, kept aside": is_aside}
    rows = [*zip(names, found, strict=True)]
    rows += [(label, found[some].mean(axis=0)) for label, some in means.items()]
    table(title, ["Table", *header], [[n, *(f"{x:.3f}" for x in r)] for n, r in rows])


def _report_time(ours, before):
    print(f"Seconds a fit: {ours.mean():.2f}, and the last release {before.mean():.2f}")


def regression():
    peers = _peers(VALUES, np.argmax)[..., 0]
    ours, real = (
        in_parallel(f, VALUES, SEEDS) for f in (table_default, table_real_mlp)
    )
    before = np.array([released("Tables: 1 − R²", name) for name in VALUES])
    scores = ours[..., 0].mean(axis=1)
    _report(
        "Tables: test R². Targets: ridge's less 0.05, and the best of three's mean",
        [
            "Ridge",
            "Boosting",
            "MLP",
            "Best of three",
            "RealMLP",
            "Regressor",
            "Release",
        ],
        VALUES,
        [
            *peers.T,
            peers.max(axis=1),
            real[..., 0].mean(axis=1),
            scores,
            1 - before[..., 0].mean(axis=1),
        ],
    )
    print(f"\nThe most behind ridge: {(peers[:, 0] - scores).max():.3f}")
    _report_time(ours[..., 1], before[..., 1])
    print(f"RealMLP takes {real[..., 1].mean():.1f}")


def classification():
    peers = _peers(CLASSES, np.argmin)
    ours = in_parallel(table_default, CLASSES, SEEDS).mean(axis=1)
    before = np.mean([released("Tables: log loss", name) for name in CLASSES], axis=1)
    ratios = ours[:, 0] / peers[:, 0, 0]
    header = ["Logistic", "Boosting", "MLP", "Classifier", "Over logistic", "Release"]
    _report(
        "Tables: test log loss. Targets: 1.1 × logistic, and ahead of both in the mean",
        [*header, "MLP's accuracy", "Classifier's accuracy"],
        CLASSES,
        [
            *peers[..., 0].T,
            ours[:, 0],
            ratios,
            before[:, 0],
            peers[:, 2, 2],
            ours[:, 2],
        ],
    )
    print()
    _report_time(ours[:, 1], before[:, 1])


def surrogate_on_tables():
    ridge = in_parallel(table_peers, VALUES, SEEDS[:1])[:, 0, 0, 0]
    ours = in_parallel(table_surrogate, VALUES, SEEDS[:1])[:, 0]
    rows = zip(VALUES, ridge, *ours[:, :2].T, strict=True)
    title = "The surrogate on tables: test R². Target: ridge's less 0.05"
    table(title, ["Table", "Ridge", "Surrogate", "Seconds"], list(rows))


@saved
def table_counts(name, seed):
    X, y, X_test, y_test = split(name, seed)
    grid = {"alpha": np.logspace(-4, 1, 6)}
    models = [
        GridSearchCV(PoissonRegressor(max_iter=1000), grid),
        HistGradientBoostingRegressor(
            loss="poisson", early_stopping=True, random_state=seed
        ),
        TangentMLPRegressor(loss="poisson", random_state=seed),
    ]
    found = [model.fit(X, y).predict(X_test) for model in models]
    return [d2_tweedie_score(y_test, some, power=1) for some in found]


def counts():
    _report(
        "Counts: the share of the test deviance explained",
        ["PoissonRegressor", "Boosting", "Regressor"],
        COUNTS,
        in_parallel(table_counts, COUNTS, SEEDS).mean(axis=1).T,
    )


ADAM_GRID = {
    "learning_rate_init": [1e-2, 3e-2],
    "alpha": [1e-4, 1e-3],
    "mu": [0.1, 1],
    "activation": ["tanh", "silu"],
}
SEARCHES = {
    "The defaults": None,
    "The README's search": [ADAM_GRID, {}],
    "Its runs of Adam alone": ADAM_GRID,
}


@saved
def airfoil_search(name, seed):
    runs, gradients = (
        np.loadtxt(shipped("smt", f"examples/airfoil_parameters/{file}"), delimiter=";")
        for file in ("cd_x_y.csv", "cd_dy.csv")
    )
    X, X_test, y, y_test, dy_dX, _ = train_test_split(
        runs[:, :-1], runs[:, -1], gradients, train_size=500, random_state=seed
    )
    model = TangentMLPRegressor(random_state=seed)
    if SEARCHES[name]:
        model = GridSearchCV(model, SEARCHES[name], cv=3)
    seconds = timed(model.fit, X, y, tangents=Tangents.from_jacobian(X, y, dy_dX))
    return [np.sqrt(1 - model.score(X_test, y_test)), seconds]


def search():
    found = in_parallel(airfoil_search, SEARCHES, SEEDS)
    ratios = (found[..., 0] / found[0, :, 0]).mean(axis=1)
    rows = zip(SEARCHES, *found.mean(axis=1).T, ratios, strict=True)
    title = "Searches on 500 airfoil runs. Target: 1.1 × the defaults' error"
    table(title, ["Fit", "Error", "Seconds", "Over the defaults"], list(rows))

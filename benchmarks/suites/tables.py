"""Ordinary tables with no tangents."""

import contextlib
import io
from functools import partial

import numpy as np
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import (
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
)
from sklearn.linear_model import LogisticRegressionCV, PoissonRegressor, RidgeCV
from sklearn.metrics import d2_tweedie_score, log_loss
from sklearn.model_selection import GridSearchCV
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.preprocessing import StandardScaler

import sktangent as st

from ..fixed.real_tables import CLASSES, COUNTS, VALUES, split
from ..suite import Suite
from . import raw_tables
from .metrics import timed


def measured(make, name, seed):
    """Return the figures of the best of some models, by the test rows."""
    (X, y, X_test, y_test), found = split(name, seed), []
    for model in make(name in CLASSES, seed):
        seconds = timed(model.fit, X, y)
        if name in CLASSES:
            loss = log_loss(y_test, model.predict_proba(X_test))
            score = np.mean(model.predict(X_test) == y_test)
            found.append({"log loss": loss, "accuracy": score, "seconds": seconds})
        else:
            found.append(
                {"1 − R²": 1 - model.score(X_test, y_test), "seconds": seconds}
            )
    return min(found, key=lambda figures: next(iter(figures.values())))


def linear(is_classes, seed):
    if is_classes:
        return [LogisticRegressionCV(Cs=13, scoring="neg_log_loss", max_iter=1000)]
    return [RidgeCV(np.logspace(-4, 4, 17))]


def boosting(is_classes, seed):
    kind = (
        HistGradientBoostingClassifier if is_classes else HistGradientBoostingRegressor
    )
    return [kind(early_stopping=stops, random_state=seed) for stops in (False, True)]


def mlp(is_classes, seed):
    for stops in (False, True):
        kind = MLPClassifier if is_classes else MLPRegressor
        model = kind(max_iter=500, early_stopping=stops, random_state=seed)
        scaled = TransformedTargetRegressor(model, transformer=StandardScaler())
        yield model if is_classes else scaled


def real_mlp(is_classes, seed):
    from pytabkit import RealMLP_TD_Regressor

    with contextlib.redirect_stderr(io.StringIO()):
        yield RealMLP_TD_Regressor(device="cpu", n_threads=1, random_state=seed)


def default(kind):
    return partial(measured, lambda _, seed: [getattr(st, kind)(random_state=seed)])


def unexplained(make, name, seed):
    """Return the share of the test deviance of counts that a model leaves."""
    X, y, X_test, y_test = split(name, seed)
    return 1 - d2_tweedie_score(y_test, make(seed).fit(X, y).predict(X_test), power=1)


PEERS = {"Linear": linear, "Boosting": boosting, "MLP": mlp}
PEERS = {name: partial(measured, make) for name, make in PEERS.items()}
SUITES = {
    "regression": Suite(
        list(VALUES),
        {"Regressor": default("TangentMLPRegressor")},
        PEERS | {"RealMLP": partial(measured, real_mlp)},
        loss="1 − R²",
        floor=0.03,
        quick=list(VALUES)[::3],
    ),
    "counts": Suite(
        COUNTS,
        {
            "Regressor": partial(
                unexplained,
                lambda seed: st.TangentMLPRegressor(loss="poisson", random_state=seed),
            )
        },
        {
            "PoissonRegressor": partial(
                unexplained,
                lambda _: GridSearchCV(
                    PoissonRegressor(max_iter=1000), {"alpha": np.logspace(-4, 1, 6)}
                ),
            ),
            "Boosting": partial(
                unexplained,
                lambda seed: HistGradientBoostingRegressor(
                    loss="poisson", early_stopping=True, random_state=seed
                ),
            ),
        },
        loss="deviance left",
        floor=0.03,
        quick=COUNTS[:1],
    ),
    "classification": Suite(
        list(CLASSES),
        {"Classifier": default("TangentMLPClassifier")},
        PEERS,
        loss="log loss",
        floor=0.03,
        quick=list(CLASSES)[::3],
    ),
    "surrogate-on-tables": Suite(
        list(VALUES),
        {"Surrogate": default("TangentSurrogate")},
        {"Linear": PEERS["Linear"]},
        loss="1 − R²",
        floor=0.03,
        n_seeds=1,
        quick=["Auto", "airquality*"],
    ),
} | raw_tables.SUITES

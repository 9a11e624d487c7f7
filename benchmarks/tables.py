"""Ordinary tables with no tangents, beside linear models, boosting and an MLP."""

import numpy as np
from real_tables import CLASSES, split
from report import saved, timed
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import (
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
)
from sklearn.linear_model import LogisticRegressionCV, RidgeCV
from sklearn.metrics import log_loss
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.preprocessing import StandardScaler

from sktangent import TangentMLPClassifier, TangentMLPRegressor


def measured(model, name, seed):
    """Return the test R² or log loss, and the seconds of the fit."""
    X, y, X_test, y_test = split(name, seed)
    seconds = timed(model.fit, X, y)
    if name in CLASSES:
        return [log_loss(y_test, model.predict_proba(X_test)), seconds]
    return [model.score(X_test, y_test), seconds]


@saved
def table_peers(name, seed):
    """Return the linear model's, boosting's and the MLP's figure."""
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
    return [measured(model, name, seed)[0] for model in models]


@saved
def table_default(name, seed):
    kind = TangentMLPClassifier if name in CLASSES else TangentMLPRegressor
    return measured(kind(random_state=seed), name, seed)

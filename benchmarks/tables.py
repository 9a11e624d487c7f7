"""Ordinary tables with no tangents, beside scikit-learn's MLP behind a scaler."""

import numpy as np
from report import in_parallel, table
from sklearn import datasets as data
from sklearn.model_selection import KFold, StratifiedKFold, cross_val_score
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sktangent import TangentMLPClassifier, TangentMLPRegressor

TABLES = {
    "iris": data.load_iris(return_X_y=True),
    "wine": data.load_wine(return_X_y=True),
    "breast cancer": data.load_breast_cancer(return_X_y=True),
    "digits": data.load_digits(return_X_y=True),
    "noisy moons": data.make_moons(200, noise=0.35, random_state=0),
    "15% wrong labels": data.make_classification(
        600, n_informative=6, n_classes=3, flip_y=0.15, random_state=0
    ),
    "Hastie's spheres": data.make_hastie_10_2(1000, random_state=0),
    "diabetes": data.load_diabetes(return_X_y=True, scaled=False),
    "Friedman 1": data.make_friedman1(300, noise=1, random_state=0),
    "Friedman 2": data.make_friedman2(200, noise=125, random_state=0),
    "Friedman 3": data.make_friedman3(3000, noise=0.1, random_state=0),
    "wide and linear": data.make_regression(100, 40, noise=50, random_state=0),
}


def _scores(name, seed):
    X, y = TABLES[name]
    if len(np.unique(y)) <= 10:
        peer, ours, folds = MLPClassifier, TangentMLPClassifier, StratifiedKFold
    else:
        peer, ours, folds = MLPRegressor, TangentMLPRegressor, KFold
    models = [
        make_pipeline(StandardScaler(), peer(max_iter=1000, random_state=seed)),
        ours(random_state=seed),
    ]
    cv = folds(5, shuffle=True, random_state=seed)
    return [cross_val_score(model, X, y, cv=cv).mean() for model in models]


def tables():
    found = in_parallel(_scores, TABLES, [0])[:, 0]
    rows = zip([*TABLES, "mean"], [*found, found.mean(axis=0)], strict=True)
    table(
        "Tables: accuracy or R², five folds",
        ["Table", "MLP", "sktangent", "Gain"],
        [[name, *(f"{x:.3f}" for x in (a, b, b - a))] for name, (a, b) in rows],
    )

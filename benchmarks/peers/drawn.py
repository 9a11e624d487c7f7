"""Peers on drawn problems. Each gets standard columns, and returns its error."""

import numpy as np
from sklearn.decomposition import PCA
from sklearn.ensemble import (
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
)
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, Matern, WhiteKernel
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.multioutput import MultiOutputRegressor
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.preprocessing import StandardScaler

from .gradients import plain_process

# An exact process sees so many rows, and has a length for each of up to so many inputs.
PROCESS_ROWS, PROCESS_LENGTHS = 400, 12


def _of_values(predict):
    """Return a peer that takes its best prediction from standardised tables."""

    def peer(problem):
        inputs, outputs = (StandardScaler().fit(a) for a in (problem.X, problem.y))
        slopes = problem.jacobian
        if slopes is not None:
            slopes = slopes * inputs.scale_ / outputs.scale_[:, None]
        X, X_test = map(inputs.transform, (problem.X, problem.X_test))
        found = predict(X, outputs.transform(problem.y), slopes, X_test)
        raw = (outputs.inverse_transform(p.reshape(problem.truth.shape)) for p in found)
        return min(map(problem.error, raw), default=None)

    return peer


def constant(X, y, slopes, X_test):
    yield np.tile(np.median(y, axis=0), (len(X_test), 1))


def ridge(X, y, slopes, X_test):
    model = RidgeCV(np.logspace(-6, 4, 21), alpha_per_target=y.shape[1] > 1)
    yield model.fit(X, y).predict(X_test)


def process(X, y, slopes, X_test):
    (n, d), rng = X.shape, np.random.default_rng(0)
    lengths = np.full(d if d <= PROCESS_LENGTHS else 1, 2 * d**0.5)
    kernel = ConstantKernel() * Matern(lengths, nu=2.5) + WhiteKernel(0.01, (1e-10, 2))
    rows = rng.permutation(n)[: int(PROCESS_ROWS / y.shape[1] ** 0.25)]
    yield GaussianProcessRegressor(kernel).fit(X[rows], y[rows]).predict(X_test)


def gradient_process(X, y, slopes, X_test):
    if slopes is not None and not np.isnan(slopes).any() and len(X) <= PROCESS_ROWS:
        yield from plain_process(X, y, slopes, X_test)


def boosting(X, y, slopes, X_test):
    if y.shape[1] <= 4:
        model = HistGradientBoostingRegressor(random_state=0)
        yield MultiOutputRegressor(model).fit(X, y).predict(X_test)


def mlp(X, y, slopes, X_test):
    solver = "lbfgs" if len(X) <= 1000 else "adam"
    model = MLPRegressor(solver=solver, alpha=0.01, max_iter=300, random_state=0)
    yield model.fit(X, y.squeeze()).predict(X_test)


def _of_classes(*models):
    def peer(problem):
        inputs, errors = StandardScaler().fit(problem.X), []
        for model in models:
            model.fit(inputs.transform(problem.X), problem.y)
            found = model.predict_proba(inputs.transform(problem.X_test))
            errors.append(problem.divergence(found, model.classes_))
        return min(errors)

    return peer


def _shares(problem):
    counts = np.bincount(problem.y, minlength=problem.truth.shape[1]) + 0.5
    return problem.divergence(counts / counts.sum(), slice(None))


def _pca(problem):
    model = PCA(problem.n_code, random_state=0).fit(problem.X)
    return problem.error(model.inverse_transform(model.transform(problem.X_test)))


def _median_row(problem):
    return problem.error(
        np.broadcast_to(np.median(problem.X, axis=0), problem.truth.shape)
    )


OF_VALUES = {
    "Constant": _of_values(constant),
    "Linear": _of_values(ridge),
    "GP": _of_values(process),
    "Gradient GP": _of_values(gradient_process),
    "Boosting": _of_values(boosting),
    "MLP": _of_values(mlp),
}
PEERS = {
    "surrogate": OF_VALUES,
    "regressor": OF_VALUES,
    "classifier": {
        "Constant": _shares,
        "Linear": _of_classes(
            *(LogisticRegression(C=C, max_iter=500) for C in (0.1, 3, 100))
        ),
        "Boosting": _of_classes(
            HistGradientBoostingClassifier(max_iter=50, random_state=0)
        ),
        "MLP": _of_classes(
            *(MLPClassifier(alpha=a, random_state=0) for a in (1e-4, 0.3))
        ),
    },
    "autoencoder": {"Constant": _median_row, "Linear": _pca},
}

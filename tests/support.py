"""Data, small estimators and independent references that the tests share."""

import numpy as np

from sktangent import (
    TangentMLPClassifier,
    TangentMLPRegressor,
    Tangents,
    TiedAutoencoder,
)
from sktangent.engine import Activation, Tying

# Most runs here are short on purpose, so their tests ignore the warning that says so.
SHORT = "ignore::sklearn.exceptions.ConvergenceWarning"
# On noise, or on very few rows, a fit says that it found nothing.
FLAT = "ignore:.*No row helps to predict another"
KINDS = [TangentMLPRegressor, TangentMLPClassifier, TiedAutoencoder]


# Runs of a few epochs give the manifold little to show.
UNHELPED = "ignore:The unlabelled rows do not help"


def small(kind=TangentMLPRegressor, **params):
    defaults = {"hidden_layer_sizes": (8, 3), "solver": "adam", "max_iter": 5}
    return kind(**defaults | {"random_state": 0} | params)


def surface(n=60, seed=0):
    """Return X (n, 3) in mixed units, y and its Jacobian."""
    units = np.array([1.0, 100.0, 0.01])
    z = np.random.default_rng(seed).uniform(0.5, 2, (n, 3))
    a, b, c = z.T
    jacobian = np.stack([b * np.cos(a), np.sin(a), 2 * c], axis=1)
    return z * units, b * np.sin(a) + c**2, jacobian / units


def task(kind, n=60, seed=0):
    """Return X, y and tangents that suit this kind of estimator."""
    X, y, jacobian = surface(n, seed)
    if kind is TangentMLPRegressor:
        return X, y, Tangents.from_jacobian(X, y, jacobian)
    directions = np.random.default_rng(seed).standard_normal((n, 2, 3)) * X.std(axis=0)
    labels = np.digitize(y, np.quantile(y, [1 / 3, 2 / 3]))
    return X, labels, Tangents(X, directions / 10)


def response(model):
    """Return the method whose derivatives predict_jacobian gives."""
    return getattr(model, "predict_proba", model.predict)


def relative_error(model, X, y):
    return np.sqrt(np.mean((model.predict(X) - y) ** 2)) / y.std()


def numerical_jacobian(function, X, step=1e-6):
    """Return central differences, of shape function(X).shape + (d,)."""
    steps = np.diag(step * np.abs(X).max(axis=0))
    columns = [(function(X + h) - function(X - h)) / (2 * h.sum()) for h in steps]
    return np.stack(columns, axis=-1)


class Sine(Activation):
    def function(self, z):
        return np.sin(z)

    def first_derivative(self, z):
        return np.cos(z)

    def second_derivative(self, z):
        return -np.sin(z)


class RolledTranspose(Tying):
    """A τ that is neither transposition nor its own adjoint."""

    def apply(self, matrix):
        return 0.7 * np.roll(matrix, 1, axis=0).T

    def adjoint(self, matrix):
        return 0.7 * np.roll(matrix.T, -1, axis=0)

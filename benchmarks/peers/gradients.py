"""Surrogates that take gradients. Each yields a prediction for each of its settings."""

import numpy as np
from scipy.sparse.linalg import LinearOperator, cg
from scipy.spatial.distance import cdist
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, WhiteKernel
from sklearn.preprocessing import PolynomialFeatures

# Kriging costs the cube of the rows, and its search for length scales grows with the
# features. Past these sizes a fit takes many minutes.
KRIGING_ROWS, KRIGING_CELLS = 500, 2000


def jenn(X, y, dy, X_test):
    from jenn.core.model import NeuralNet

    for penalty in [0.0, 0.1] if len(X) <= 2000 else [0.0]:
        model = NeuralNet([X.shape[1], 16, 16, y.shape[1]])
        model.fit(
            X.T,
            y.T,
            dy.transpose(1, 2, 0),
            lambd=penalty,
            max_iter=2000 if len(X) <= 2000 and X.shape[1] < 100 else 500,
            random_state=0,
        )
        yield model.predict(X_test.T).T


def _each_output(make, X, y, dy, X_test):
    columns = []
    for j in range(y.shape[1]):
        model = make()
        model.set_training_values(X, y[:, j])
        for i in range(X.shape[1]):
            model.set_training_derivatives(X, dy[:, j, i], i)
        model.train()
        # SMT holds test rows × training rows × features at once.
        chunks = np.array_split(X_test, 1 + len(X_test) // 2000)
        columns.append(np.vstack([model.predict_values(rows) for rows in chunks]))
    return np.hstack(columns)


def gekpls(X, y, dy, X_test):
    from smt.surrogate_models import GEKPLS

    if X.shape[1] < 2 or len(X) > KRIGING_ROWS:
        return
    options = {
        "xlimits": np.stack([X.min(axis=0), X.max(axis=0)], axis=1),
        "n_comp": 2,
        "n_start": 2,
        "print_global": False,
    }
    for extra in [1, 2] if X.size <= KRIGING_CELLS else [1]:
        settings = options | {"extra_points": extra}
        yield _each_output(lambda o=settings: GEKPLS(**o), X, y, dy, X_test)


def exact_process(*tables, **options):
    from . import exact_process

    return exact_process.exact_process(*tables, **options)


def plane(X, y, dy, X_test):
    yield X_test @ dy.mean(axis=0).T


def active_subspace(X, y, dy, X_test):
    axes = np.linalg.svd(dy.reshape(-1, X.shape[1]), full_matrices=False)[2]
    for rank in {min(rank, len(axes)) for rank in (1, 2, 3, 5, 8)}:
        u, u_test = (
            rows @ axes[:rank].T / (X @ axes[:rank].T).std(0) for rows in (X, X_test)
        )
        kernel = ConstantKernel() * RBF(np.full(rank, 2.0)) + WhiteKernel(
            0.01, (1e-9, 1)
        )
        yield GaussianProcessRegressor(kernel).fit(u, y).predict(u_test)


def plain_process(X, y, dy, X_test):
    """An isotropic gradient GP after the mean gradient, solved by SciPy's CG."""
    (n, d), trend = X.shape, dy.mean(axis=0).T
    for length in np.array([0.5, 1, 2, 4]) * d**0.5:
        u, u_test = X / length, X_test / length
        rest = np.hstack(
            [(y - X @ trend)[:, None], (dy.swapaxes(1, 2) - trend) * length]
        )

        def jets(rows, flat, has_slopes=True, u=u):
            a, B = np.split(flat.reshape(n, 1 + d, -1).transpose(2, 0, 1), [1], axis=2)
            k = np.exp(-cdist(rows, u, "sqeuclidean") / 2)
            w = k * (a - (B * u).sum(2, keepdims=True) + B @ rows.T).swapaxes(1, 2)
            f = w.sum(axis=2, keepdims=True)
            return np.dstack(
                [f, k @ B - f * rows + w @ u] if has_slopes else [f]
            ).transpose(1, 2, 0)

        k = np.exp(-cdist(u, u, "sqeuclidean") / 2)
        inverse, shape = np.linalg.inv(k + 1e-4 * np.eye(n)), (rest.size,) * 2
        matrix = LinearOperator(shape, lambda z, u=u: jets(u, z).ravel() + 1e-4 * z)
        guess = LinearOperator(
            shape, lambda z, P=inverse: (P @ z.reshape(n, -1)).ravel()
        )
        solution = cg(matrix, rest.ravel(), M=guess, maxiter=150)[0]
        yield jets(u_test, solution, False)[:, 0] + X_test @ trend


def on_modes(peer, n_modes):
    """Return a peer that learns a field's leading modes, each at unit variance."""

    def predictions(X, y, dy, X_test):
        modes = np.linalg.svd(y, full_matrices=False)[2][:n_modes]
        unit = (y @ modes.T).std(axis=0)
        scores, slopes = y @ modes.T / unit, (modes / unit[:, None]) @ dy
        for found in peer(X, scores, slopes, X_test):
            yield found.reshape(len(X_test), -1) * unit @ modes

    return predictions


def kriging(X, y, dy, X_test):
    # With a field of many inputs, it would take many minutes.
    if X.size * y.shape[1] <= 20_000:
        yield next(gekpls(X, y, dy, X_test))


def differential_polynomials(X, y, dy, X_test):
    """Yield the Jacobians of least squares on values and partials, for some degrees.

    Each partial is weighed to the size of the values (Huge and Savine, 2020).
    """
    centre, scale = X.mean(axis=0), X.std(axis=0)
    weights = y.std() / np.sqrt((dy**2).mean(axis=0))
    for degree in range(2, 7):
        powers = PolynomialFeatures(degree).fit(X).powers_

        def terms(rows, powers):
            return (((rows - centre) / scale)[:, None] ** powers).prod(axis=2)

        def slopes(rows, powers=powers):
            lowered = (
                (powers - axis).clip(0) for axis in np.eye(len(scale), dtype=int)
            )
            return np.stack([terms(rows, p) for p in lowered], 1) * (powers / scale).T

        left = np.vstack([terms(X, powers), *(slopes(X) * weights[:, None])])
        yield (
            slopes(X_test) @ np.linalg.lstsq(left, np.r_[y, (dy * weights).ravel()])[0]
        )

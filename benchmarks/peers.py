"""The surrogate models that users have today, each on standardised data."""

import contextlib
import io
import warnings

import numpy as np
from cases import CASES
from exact_process import exact_process
from jenn.core.model import NeuralNet
from report import saved
from sklearn.neural_network import MLPRegressor
from smt.surrogate_models import GEKPLS, KRG

# Kriging costs the cube of the rows, and its search for length scales grows with the
# features. Past these sizes a fit takes many minutes.
KRIGING_ROWS, KRIGING_CELLS = 1000, 2000


def sklearn_mlp(X, y, dy, X_test):
    target = y[:, 0] if y.shape[1] == 1 else y
    solver = "lbfgs" if len(X) <= 2000 else "adam"
    for activation, alpha in [("tanh", 1e-4), ("tanh", 1e-1), ("relu", 1.0)]:
        model = MLPRegressor(activation=activation, alpha=alpha, solver=solver)
        model.set_params(hidden_layer_sizes=(32, 32), random_state=0)
        model.set_params(max_iter=2000 if solver == "lbfgs" else 200, tol=1e-9)
        yield model.fit(X, target).predict(X_test)


def jenn(X, y, dy, X_test):
    for penalty in [0.0, 0.1] if len(X) <= 2000 else [0.0]:
        model = NeuralNet([X.shape[1], 16, 16, y.shape[1]])
        model.fit(
            X.T,
            y.T,
            dy.transpose(1, 2, 0),
            lambd=penalty,
            max_iter=2000 if len(X) <= 2000 else 500,
            random_state=0,
        )
        yield model.predict(X_test.T).T


def _each_output(make, X, y, dy, X_test):
    columns = []
    for j in range(y.shape[1]):
        model = make()
        model.set_training_values(X, y[:, j])
        for i in range(X.shape[1] if isinstance(model, GEKPLS) else 0):
            model.set_training_derivatives(X, dy[:, j, i], i)
        model.train()
        # SMT holds test rows × training rows × features at once.
        chunks = np.array_split(X_test, 1 + len(X_test) // 2000)
        columns.append(np.vstack([model.predict_values(rows) for rows in chunks]))
    return np.hstack(columns)


def kriging(X, y, dy, X_test):
    if len(X) > KRIGING_ROWS:
        return
    starts = 5 if X.size <= KRIGING_CELLS // 2 else 1
    for noise in [False, True]:
        options = {"eval_noise": noise, "n_start": starts, "print_global": False}
        yield _each_output(lambda o=options: KRG(**o), X, y, dy, X_test)


def gekpls(X, y, dy, X_test):
    if X.shape[1] < 2 or len(X) > KRIGING_ROWS // 2:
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


PEERS = {
    "MLP": sklearn_mlp,
    "JENN": jenn,
    "Kriging": kriging,
    "GEKPLS": gekpls,
    "Exact GP": exact_process,
}


def peer_error(peer, draw):
    """Return the test error of the peer's best setting, or NaN if it cannot run."""
    x_mean, x_std = draw.X.mean(axis=0), draw.X.std(axis=0)
    y_mean, y_std = draw.y.mean(axis=0), draw.y.std(axis=0)
    predictions = peer(
        (draw.X - x_mean) / x_std,
        (draw.y - y_mean) / y_std,
        draw.dy * x_std / y_std[:, None],
        (draw.X_test - x_mean) / x_std,
    )
    with warnings.catch_warnings(), contextlib.redirect_stdout(io.StringIO()):
        warnings.simplefilter("ignore")
        errors = [
            draw.error(p.reshape(draw.y_test.shape) * y_std + y_mean)
            for p in predictions
        ]
    return min(errors, default=np.nan)


@saved
def peer_result(peer, name, seed):
    return peer_error(PEERS[peer], CASES[name].draw(seed))

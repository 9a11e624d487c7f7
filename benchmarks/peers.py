"""The surrogate models that users have today, each on standardised data."""

import contextlib
import io
import warnings

import numpy as np
from cases import CASES
from exact_process import exact_process
from jenn.core.model import NeuralNet
from report import saved
from smt.surrogate_models import GEKPLS

# Kriging costs the cube of the rows, and its search for length scales grows with the
# features. Past these sizes a fit takes many minutes.
KRIGING_ROWS, KRIGING_CELLS = 500, 2000


def jenn(X, y, dy, X_test):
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


PEERS = {"JENN": jenn, "GEKPLS": gekpls, "Exact GP": exact_process}


def peer_error(peer, draw):
    """Return the test error of the peer's best setting, or NaN if it cannot run."""
    tables, y_mean, y_std = draw.standardized()
    predictions = peer(*tables)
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

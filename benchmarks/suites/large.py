"""Hundreds of inputs, and whole fields."""

from functools import partial

import numpy as np

import sktangent as st

from ..fixed import fields
from ..peers import gradients
from ..suite import Suite
from .metrics import bar_scores, megabytes, timed
from .surrogates import fitted


def error(draw, found):
    """The RMSE of all outputs, over their pooled deviation."""
    squares = (found.reshape(draw.y_test.shape) - draw.y_test) ** 2
    return float(np.sqrt(squares.mean() / draw.y_test.var(axis=0).mean()))


def peer_error(peer, case, seed):
    draw = case.draw(seed)
    centre, unit, level = draw.X.mean(axis=0), draw.X.std(axis=0), draw.y.mean(axis=0)
    size = draw.y.var(axis=0).mean() ** 0.5
    X, X_test = ((rows - centre) / unit for rows in (draw.X, draw.X_test))
    found = peer(X, (draw.y - level) / size, draw.dy * unit / size, X_test)
    raw = (p.reshape(draw.y_test.shape) * size + level for p in found)
    return min((error(draw, p) for p in raw), default=None)


def regressor(case, seed):
    if (draw := case.draw(seed)).y.shape[1] > 1:
        return None
    model = fitted(st.TangentMLPRegressor(random_state=seed), draw.X, draw.y, draw.dy)
    return error(draw, model.predict(draw.X_test))


def surrogate(case, seed):
    model, draw = st.TangentSurrogate(random_state=seed), case.draw(seed)
    seconds = timed(fitted, model, draw.X, draw.y, draw.dy)
    (mean, std), varies = model.predict(draw.X_test, True), draw.y_test.std(0) > 1e-12
    slopes, bars = model.predict_jacobian(draw.X_test[:20], return_std=True)
    is_inside = (np.abs(slopes - draw.dy_test) < 1.96 * bars)[:, varies]
    expected = np.mean(model.expected_error_**2) / np.mean((mean - draw.y_test) ** 2)
    return bar_scores((mean - draw.y_test)[:, varies], std[:, varies]) | {
        "error": error(draw, mean),
        "partials inside 95%": 100 * is_inside.mean(),
        "expected over true error": np.sqrt(expected),
        "seconds": seconds,
    }


def cost(sizes, seed):
    (n, d, m), model = sizes, st.TangentSurrogate(random_state=seed)
    X, seconds = np.random.default_rng(seed).uniform(-1, 1, (n + 20, d)), []
    simulate = fields.waves(m) if m > 1 else fields.ridges
    (y, dy), truth = simulate(X[:n]), simulate(X[n:])[0]
    peak = megabytes(lambda: seconds.append(timed(fitted, model, X[:n], y, dy)))
    squares = np.mean((model.predict(X[n:]) - truth) ** 2) / truth.var(axis=0).mean()
    return {
        "error": squares**0.5,
        "seconds": seconds[0],
        "MB, with the data": peak + dy.nbytes / 1e6,
    }


PEERS = {
    "A plane": gradients.plane,
    "Active subspace and GP": gradients.active_subspace,
    "Plain gradient GP": gradients.plain_process,
    "POD and GEKPLS": gradients.on_modes(gradients.kriging, 12),
    "JENN": gradients.on_modes(lambda *data: [next(gradients.jenn(*data))], 12),
}
SIZES = [(200, 200, 1), (200, 2000, 1), (100, 10, 1000), (100, 10, 10_000)]
SUITES = {
    "fields": Suite(
        fields.LARGE,
        {"Surrogate": surrogate, "Regressor": regressor},
        {name: partial(peer_error, peer) for name, peer in PEERS.items()},
        average=np.median,
        quick=["clamped beam", "plate", "response"],
    ),
    "field-growth": Suite(
        {"{} runs, {:,} → {:,}".format(*sizes): sizes for sizes in SIZES},
        {"Surrogate": cost},
        n_seeds=1,
        average=np.median,
    ),
}

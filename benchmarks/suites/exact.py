"""Exact runs that hit a sharp feature, and two fidelities."""

import numpy as np
from scipy.interpolate import CubicHermiteSpline

import sktangent as st

from ..fixed.exact import PAIRS, SHARP
from ..suite import Suite
from .metrics import bar_scores
from .surrogates import default_surrogate


def sharp(case, seed):
    draw = case()
    mean, std = default_surrogate(draw, seed).predict(draw.X_test, return_std=True)
    inside = bar_scores(mean - draw.y_test, std)["inside 95%"]
    return {"error": draw.error(mean), "inside 95%": inside}


def spline(case, seed):
    draw = case()
    found = CubicHermiteSpline(draw.X[:, 0], draw.y[:, 0], draw.dy[:, 0, 0])
    return draw.error(found(draw.X_test[:, 0]))


def _error(found, truth):
    return np.sqrt(np.mean((found - truth) ** 2)) / truth.std()


def siblings(pair, seed):
    X, Y, X_test, truth = pair.draw(seed)
    model = st.TangentSurrogate(random_state=seed).fit(X, Y)
    return _error(model.predict(X_test)[:, 0], truth)


def cokriging(pair, seed):
    """Return the error of SMT's MFK, at the better of its two kernels."""
    from smt.applications.mfk import MFK

    X, Y, X_test, truth = pair.draw(seed)
    has, errors = ~np.isnan(Y[:, 0]), []
    for kernel in ("squar_exp", "matern52"):
        model = MFK(theta0=[1.0] * X.shape[1], corr=kernel, print_global=False)
        model.set_training_values(X, Y[:, 1], name=0)
        model.set_training_values(X[has], Y[has, 0])
        model.train()
        errors.append(_error(model.predict_values(X_test)[:, 0], truth))
    return min(errors)


SUITES = {
    "sharp-features": Suite(
        SHARP,
        {"Surrogate": sharp},
        {"Hermite spline": spline},
        n_seeds=1,
        quick=[*SHARP],
    ),
    "fidelity-pairs": Suite(
        PAIRS,
        {"Surrogate": siblings},
        {"MFK": cokriging},
        n_seeds=5,
        average=np.median,
        quick=["forrester", "park"],
    ),
}

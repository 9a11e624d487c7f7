"""Searches over η, λ and μ, and the choice of those for noisy derivatives."""

from functools import partial

import numpy as np
from scipy.stats import norm
from sklearn.model_selection import GridSearchCV, train_test_split

import sktangent as st

from ..fixed.cases import CASES, airfoil_table
from ..peers.gradients import differential_polynomials
from ..ratios import Ratio
from ..report import by_case
from ..suite import Suite
from .metrics import timed
from .surrogates import default_fit, fitted

GRID = {
    "learning_rate_init": [3e-3, 3e-2],
    "alpha": [1e-9, 1e-6],
    "mu": [0.1, 1],
    "activation": ["tanh", "silu"],
}
README_GRID = GRID | {"alpha": [1e-8, 1e-7], "mu": [1, 10]}
README_GRID, README_SIZES = (
    README_GRID | {"activation": ["softplus", "silu"]},
    (16,) * 4,
)
EXACT = ["borehole", "forrester", "franke", "ishigami", "wing weight", "branin"]
EXACT += ["rosenbrock", "Duffing oscillator", "epidemic", "heated plate"]
# The least and the greatest spot, volatility and maturity of a call at a strike of 100.
ENDS = [50, 0.1, 0.1], [150, 0.5, 2]


def on_airfoil(job, seed):
    (n_runs, grid), (X, y, dy) = job, airfoil_table()
    X, X_test, y, y_test, dy, _ = train_test_split(
        X, y[:, 0], dy, train_size=n_runs, random_state=seed
    )
    model = st.TangentMLPRegressor(README_SIZES if grid else "auto", random_state=seed)
    model = GridSearchCV(model, grid, cv=2) if grid else model
    seconds = timed(fitted, model, X, y, dy)
    return {"error": np.sqrt(1 - model.score(X_test, y_test)), "seconds": seconds}


def plain_grid(case, seed):
    draw = case.draw(seed)
    search = GridSearchCV(st.TangentMLPRegressor(random_state=seed), GRID, cv=3)
    return draw.error(fitted(search, draw.X, draw.y, draw.dy).predict(draw.X_test))


def _grid_report(results):
    errors = [results.values(results.products[0], name) for name in results.suite.ours]
    ratio = Ratio.of(np.divide(*(some + results.suite.floor for some in errors)))
    return f"{by_case(results)}\n\nThe grid's error over the defaults' is {ratio}."


def delta_error(jacobians, n_paths, seed):
    """Return the least RMSE of the deltas that some fits learn from one path a row."""
    rng = np.random.default_rng(seed)
    X, z = rng.uniform(*ENDS, (n_paths, 3)), rng.normal(size=n_paths)
    spread = X[:, 1] * np.sqrt(X[:, 2])
    end, drift = X[:, 0] * np.exp(spread * (z - spread / 2)), spread * (z - spread)
    greeks = ((end > 100) * end)[:, None] * np.c_[1 + 0 * z, drift, drift / 2] / X
    new = rng.uniform(*ENDS, (2000, 3))
    spread = new[:, 1] * np.sqrt(new[:, 2])
    delta = norm.cdf(np.log(new[:, 0] / 100) / spread + spread / 2)
    found = jacobians(X, (end - 100).clip(0), greeks, new)
    return min(np.sqrt(np.mean((some[:, 0] - delta) ** 2)) for some in found)


def _regressor(X, y, dy, new):
    yield fitted(st.TangentMLPRegressor(random_state=0), X, y, dy).predict_jacobian(new)


SUITES = {
    "searches": Suite(
        {
            "The defaults, 500 runs": (500, None),
            "The README's search": (500, README_GRID),
            "The defaults, 5,000 runs": (5000, None),
        },
        {"Regressor": on_airfoil},
        average=np.median,
    ),
    "grids": Suite(
        {name: CASES[name] for name in EXACT},
        {
            "The grid": plain_grid,
            "The defaults": lambda *job: default_fit("TangentMLPRegressor", *job)[
                "error"
            ],
        },
        n_seeds=1,
        average=np.median,
        report=_grid_report,
    ),
    "greeks": Suite(
        {f"{n:,} paths": n for n in (500, 1000, 8000)},
        {"Regressor": partial(delta_error, _regressor)},
        {"Differential polynomial": partial(delta_error, differential_polynomials)},
        n_seeds=10,
        average=np.max,
        quick=["500 paths"],
    ),
}

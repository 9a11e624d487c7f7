"""
A search on a Dask cluster
==========================

joblib's Dask backend spreads the fits of a search over a cluster, tangents included.
This one is local. For a real one, give ``Client`` the scheduler's address. The data are
the B777 engine deck that the ``smt`` package ships: thrust and fuel consumption against
Mach number, altitude and throttle.
"""

from importlib.resources import files

import joblib
import matplotlib.pyplot as plt
import numpy as np
from dask.distributed import Client, LocalCluster
from sklearn.model_selection import GridSearchCV

from sktangent import TangentMLPRegressor, Tangents, make_tangent_scorer

N_RUNS = 100
MAX_ITER = "auto"


def search_on_cluster():
    folder = files("smt") / "examples/b777_engine"
    rows = np.random.default_rng(0).permutation(1056)[:N_RUNS]
    X, y, dy_dX = (
        np.loadtxt(folder / f"b777_engine_{name}.dat").reshape(1056, -1)[rows]
        for name in ["inputs", "outputs", "derivs"]
    )
    tangents = Tangents.from_jacobian(X, y, dy_dX.reshape(-1, 2, 3))
    search = GridSearchCV(
        TangentMLPRegressor(alpha=1e-5, max_iter=MAX_ITER, random_state=0),
        {"mu": [1e-4, 1e-3, 1e-2, 0.1, 1]},
        scoring={"values": "r2", "derivatives": make_tangent_scorer(tangents)},
        refit="values",
        cv=4,
    )
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, dashboard_address=None) as pool,
        Client(pool),
        joblib.parallel_config("dask", n_jobs=-1),
    ):
        return search.fit(X, y, tangents=tangents)


# A local cluster's workers import this file.
if __name__ == "__main__":
    search = search_on_cluster()
    print("Best:", search.best_params_)
    _, ax = plt.subplots(figsize=(6, 4), layout="constrained")
    for name in search.scoring:
        unexplained = 1 - search.cv_results_[f"mean_test_{name}"]
        ax.loglog(search.param_grid["mu"], unexplained, "o-", label=name)
    ax.set(xlabel="μ", ylabel="1 − R² on held-out runs")
    ax.legend()
    plt.show()

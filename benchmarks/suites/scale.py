"""Time and memory as the data grow, and a search on a cluster."""

import tempfile
import warnings
from functools import partial
from pathlib import Path

import joblib
import numpy as np
from scipy import sparse
from sklearn.impute import SimpleImputer
from sklearn.model_selection import GridSearchCV
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from sktangent import TangentMLPRegressor, Tangents, make_tangent_pipeline

from ..fixed.cases import CASES
from ..suite import Suite
from .metrics import megabytes, timed
from .speed import timing


def _model(**params):
    warnings.simplefilter("ignore")
    return TangentMLPRegressor((64, 64), **{"solver": "adam", "max_iter": 1} | params)


def cost(sizes, seed):
    """Return the seconds of an epoch and the megabytes of a fit, for 8 outputs."""
    (n, k, d), rng = sizes, np.random.default_rng(0)
    X, y = rng.standard_normal((n, d)), rng.standard_normal((n, 8))
    tangents = Tangents(X, rng.standard_normal((n, k, d)))

    def fit(epochs=1):
        _model(max_iter=epochs, batch_size=128).fit(X, y, tangents=tangents)

    short, long = (min(timed(fit, e) for _ in range(3)) for e in (1, 4))
    return {"seconds": (long - short) / 3, "MB": megabytes(fit)}


def _million(is_mapped, solver):
    X = np.random.default_rng(0).standard_normal((1_000_000, 20))
    data = X, np.sin(X).sum(axis=1), np.cos(X)
    with tempfile.TemporaryDirectory() as folder:
        if is_mapped:
            joblib.dump(data, Path(folder, "runs"))
            data = joblib.load(Path(folder, "runs"), mmap_mode="r")
        model = _model(solver=solver)

        def fit():
            model.fit(*data[:2], tangents=Tangents.from_jacobian(*data))

        return sum(array.nbytes for array in data) / 1e6, megabytes(fit)


def _million_predictions():
    X = np.random.default_rng(0).standard_normal((1_000_000, 20))
    model = _model().fit(X[:100], X[:100, 0])
    return X.nbytes / 1e6, megabytes(lambda: model.predict_jacobian(X)) - X.nbytes / 1e6


def _sparse():
    rng = np.random.default_rng(0)
    X = sparse.random(10_000, 100_000, 2e-4, "csr", random_state=rng)
    model = _model(batch_size=512)
    size = X.data.nbytes + X.indices.nbytes
    return size / 1e6, megabytes(lambda: model.fit(X, rng.standard_normal(10_000)))


def memory(job, seed):
    return dict(zip(["input, MB", "MB"], job(), strict=True))


def _column_wise(n, d):
    """Return a pipeline of column-wise steps, and rows with gaps and a Jacobian."""
    rng = np.random.default_rng(0)
    X = rng.uniform(1, 2, (n, d))
    y, jacobian = np.log(X).sum(axis=1), 1 / X
    X[1:][rng.random((n - 1, d)) < 0.02] = np.nan
    # The cube root has no rule, so it is differenced.
    steps = SimpleImputer(), FunctionTransformer(np.cbrt), StandardScaler()
    model = make_tangent_pipeline(*steps, _model(batch_size=128))
    return model, X, y, Tangents.from_jacobian(X, y, jacobian)


def pipeline(d, seed):
    model, X, y, tangents = _column_wise(5000, d)
    fit, jacobians = (
        lambda: model.fit(X, y, tangents),
        lambda: model.predict_jacobian(X),
    )
    found = {"seconds": min(timed(fit) for _ in range(3)), "fit (MB)": megabytes(fit)}
    found["Jacobians (s)"] = min(timed(jacobians) for _ in range(3))
    found["Jacobians (MB)"] = megabytes(jacobians)
    for name in ("predict", "predict_jacobian"):
        least = min(timed(getattr(model, name), X[:1]) for _ in range(200))
        found[f"one row's {name} (µs)"] = 1e6 * least
    return found


def _search():
    warnings.simplefilter("ignore")
    draw = CASES["airfoil"].draw(0)
    grid = {"mu": [0.1, 1], "alpha": [1e-7, 1e-4]}
    model = TangentMLPRegressor(solver="adam", max_iter=500, random_state=0)
    tangents = Tangents.from_jacobian(draw.X, draw.y, draw.dy)
    search = GridSearchCV(model, grid, cv=3, refit=False)
    time = timed(lambda: search.fit(draw.X, draw.y, tangents=tangents))
    return time, search.cv_results_["mean_test_score"]


def cluster(_, seed):
    from dask.distributed import Client, LocalCluster

    alone, scores = _search()
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    with LocalCluster(**options) as workers, Client(workers) as client:
        client.run(TangentMLPRegressor)  # Importing is no part of the search.
        with joblib.parallel_config("dask", n_jobs=-1):
            shared, theirs = _search()
    change = np.abs(scores - theirs).max()
    return {"seconds": shared, "one process (s)": alone, "change in any score": change}


SIZES = [(10_000, 2, 20), (100_000, 2, 20), (10_000, 20, 20), (10_000, 2, 200)]
JOBS = {
    "1,000,000 × 20 with Jacobians, Adam": partial(_million, False, "adam"),
    "The same, memory-mapped, L-BFGS": partial(_million, True, "lbfgs"),
    "predict_jacobian of those rows": _million_predictions,
    "Sparse 10,000 × 100,000, 6.4 million weights": _sparse,
}
SUITES = {
    "growth": timing(
        {"{:,} rows, {} directions, {} features".format(*one): one for one in SIZES},
        {"Seconds an epoch": cost},
    ),
    "memory": Suite(
        JOBS,
        {"MB beyond input and output": memory},
        loss="MB",
        floor=1,
        n_seeds=1,
        average=np.median,
        quick=list(JOBS)[::2],
    ),
    "pipeline": timing({f"{d} features": d for d in (20, 200)}, {"Fit (s)": pipeline}),
    "cluster": timing(["12 fits"], {"Two workers (s)": cluster}),
}

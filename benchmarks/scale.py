"""Time and memory as the data grow, and a search on a cluster."""

import tempfile
import tracemalloc
import warnings
from pathlib import Path

import joblib
import numpy as np
from cases import CASES
from dask.distributed import Client, LocalCluster
from report import table, timed
from scipy import sparse
from sklearn.impute import SimpleImputer
from sklearn.model_selection import GridSearchCV
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from timing import in_process

from sktangent import TangentMLPRegressor, Tangents, make_tangent_pipeline


def megabytes(function):
    """Return the most memory that a call allocates."""
    tracemalloc.start()
    function()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def _model(**params):
    warnings.simplefilter("ignore")
    return TangentMLPRegressor((64, 64), **{"solver": "adam", "max_iter": 1} | params)


def _cost(n, k, d):
    """Return the seconds of an epoch and the megabytes of a fit, for 8 outputs."""
    rng = np.random.default_rng(0)
    X, y = rng.standard_normal((n, d)), rng.standard_normal((n, 8))
    tangents = Tangents(X, rng.standard_normal((n, k, d)))

    def fit(epochs=1):
        _model(max_iter=epochs, batch_size=128).fit(X, y, tangents=tangents)

    short, long = (min(timed(fit, e) for _ in range(3)) for e in (1, 4))
    return (long - short) / 3, megabytes(fit)


def growth():
    sizes = {
        "rows": (100_000, 2, 20),
        "directions": (10_000, 20, 20),
        "features": (10_000, 2, 200),
    }
    base = in_process(1, _cost, 10_000, 2, 20)
    rows = [[n, *np.divide(in_process(1, _cost, *s), base)] for n, s in sizes.items()]
    table("Growth", ["Ten times the", "Time an epoch", "Memory"], rows)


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


def memory():
    calls = {
        "1,000,000 × 20 with Jacobians, Adam": (_million, False, "adam"),
        "The same, memory-mapped, L-BFGS": (_million, True, "lbfgs"),
        "predict_jacobian of those rows": (_million_predictions,),
        "Sparse 10,000 × 100,000, 6.4 million weights": (_sparse,),
    }
    rows = [[name, *in_process(1, *call)] for name, call in calls.items()]
    table("Megabytes", ["Job", "Input", "Beyond input and output"], rows)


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


def _pipeline_cost(n, d):
    """Return the seconds and megabytes of a fit, then of all the rows' Jacobians."""
    model, X, y, tangents = _column_wise(n, d)
    calls = lambda: model.fit(X, y, tangents), lambda: model.predict_jacobian(X)
    costs = [(min(timed(call) for _ in range(3)), megabytes(call)) for call in calls]
    return np.ravel(costs)


def _pipeline_row(d):
    """Return the microseconds of one row's predict and of its Jacobian."""
    model, X, y, tangents = _column_wise(100, d)
    model.fit(X, y, tangents)
    methods = model.predict, model.predict_jacobian
    return [1e6 * min(timed(method, X[:1]) for _ in range(200)) for method in methods]


def pipeline(n=5000, d=20):
    few, many = (in_process(1, _pipeline_cost, n, width) for width in (d, 10 * d))
    header = ["Features", "Fit (s)", "Fit (MB)", "Jacobians (s)", "Jacobians (MB)"]
    rows = [[d, *few], [10 * d, *many], ["Ratio", *many / few]]
    table(f"A column-wise pipeline on {n:,} rows, one epoch", header, rows)
    times = {width: in_process(1, _pipeline_row, width) for width in (d, 10 * d)}
    rows = [[width, *pair, pair[1] / pair[0]] for width, pair in times.items()]
    header = ["Features", "predict (µs)", "predict_jacobian (µs)", "Ratio"]
    table("One row through that pipeline", header, rows)


def _search():
    warnings.simplefilter("ignore")
    draw = CASES["airfoil"].draw(0)
    grid = {"mu": [0.1, 1], "alpha": [1e-7, 1e-4]}
    model = TangentMLPRegressor(solver="adam", max_iter=500, random_state=0)
    tangents = Tangents.from_jacobian(draw.X, draw.y, draw.dy)
    search = GridSearchCV(model, grid, cv=3, refit=False)
    time = timed(lambda: search.fit(draw.X, draw.y, tangents=tangents))
    return time, search.cv_results_["mean_test_score"]


def cluster():
    alone, scores = in_process(1, _search)
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    with LocalCluster(**options) as workers, Client(workers) as client:
        client.run(TangentMLPRegressor)  # Importing is no part of the search.
        with joblib.parallel_config("dask", n_jobs=-1):
            shared, their_scores = _search()
    row = [alone, shared, alone / shared, np.abs(scores - their_scores).max()]
    header = ["One process (s)", "Two workers (s)", "Speed-up", "Change in any score"]
    table("A search on Dask", header, [row])

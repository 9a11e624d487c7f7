"""Time training and one-row predictions beside the peers."""

import multiprocessing
import os
import timeit
import warnings
from concurrent.futures import ProcessPoolExecutor
from unittest import mock

import numpy as np
from cases import CASES
from report import mean_ratio, table, timed
from sklearn.neural_network import MLPRegressor
from workloads import TRAINERS, WORKLOADS

from sktangent import TangentMLPRegressor, Tangents, TangentSurrogate

DTYPES = [np.float32, np.float64]
REPEATS = 3
WHOLE_FIT = 200
DEFAULT_FITS = [
    (TangentMLPRegressor, "borehole"),
    (TangentMLPRegressor, "airfoil, large"),
    (TangentSurrogate, "borehole"),
    (TangentSurrogate, "robot arm"),
]


def in_process(n_threads, function, *arguments):
    """Call a function in a new process that has this many cores and threads."""
    names = ["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"]
    cores = sorted(os.sched_getaffinity(0))[:n_threads]
    context = multiprocessing.get_context("spawn")
    # JAX sizes its pool by the cores that it may use.
    with (
        mock.patch.dict(os.environ, dict.fromkeys(names, str(n_threads))),
        ProcessPoolExecutor(1, context, os.sched_setaffinity, (0, cores)) as pool,
    ):
        return pool.submit(function, *arguments).result()


def epoch_times(name, dtype):
    """Return each library's milliseconds an epoch, without set-up or compilation."""
    warnings.simplefilter("ignore")
    work = WORKLOADS[name]
    data = work.data(dtype)
    trainers = {who: make(work, *data) for who, make in TRAINERS.items()}
    times = {who: [] for who, train in trainers.items() if train}
    for who in times:
        trainers[who](1)
    for _ in range(REPEATS):
        for who, found in times.items():
            found.append([timed(trainers[who], n) for n in (1, 1 + work.n_epochs)])
    best = {who: np.diff(np.min(found, axis=0))[0] for who, found in times.items()}
    return {who: 1e3 * best.get(who, np.nan) / work.n_epochs for who in TRAINERS}


def all_epoch_times():
    return {name: [epoch_times(name, dtype) for dtype in DTYPES] for name in WORKLOADS}


def epochs():
    for n_threads in (1, 2):
        found = in_process(n_threads, all_epoch_times).values()
        times = {who: [[t[who] for t in pair] for pair in found] for who in TRAINERS}
        ours, rows = times["sktangent"], []
        for who, pairs in times.items():
            texts = [f"{a:.1f} / {b:.1f}" if a == a else "" for a, b in pairs]
            rows.append([who, *texts])
        for who in ["scikit-learn", "PyTorch", "JAX"]:
            rows.append([f"speed over {who}", *map(mean_ratio, times[who], ours)])
        rows.append(["time over products", *map(mean_ratio, ours, times["products"])])
        title = f"Milliseconds an epoch, float32 / float64, {n_threads} thread(s)"
        table(title, ["", *WORKLOADS], rows)


def whole_fit(name, who):
    import jax  # noqa: F401 (importing is no part of a fit)

    warnings.simplefilter("ignore")
    work = WORKLOADS[name]
    data = work.data(np.float32)
    n_epochs = WHOLE_FIT if work.n_rows < 5000 else WHOLE_FIT // 20
    return timed(lambda: TRAINERS[who](work, *data)(n_epochs))


def fits():
    rows = [
        [who, *(in_process(1, whole_fit, name, who) for name in WORKLOADS)]
        for who in ["sktangent", "JAX"]
    ]
    table("Seconds for a first fit, float32, one thread", ["", *WORKLOADS], rows)


def default_fit(kind, name):
    draw = CASES[name].draw(0)
    tangents = Tangents.from_jacobian(draw.X, draw.y, draw.dy)
    return timed(kind(random_state=0).fit, draw.X, draw.y, tangents=tangents)


def defaults():
    rows = []
    for kind, name in DEFAULT_FITS:
        seconds = []
        for kernels in ("numpy", ""):
            with mock.patch.dict(os.environ, SKTANGENT_KERNELS=kernels):
                seconds.append(in_process(1, default_fit, kind, name))
        rows.append([kind.__name__, name, *seconds, seconds[0] / seconds[1]])
    header = ["Estimator", "Case", "NumPy steps", "Compiled", "Speed-up"]
    table("Seconds for a default fit, one thread", header, rows)


def latencies():
    warnings.simplefilter("ignore")
    X, y, _ = WORKLOADS["S8"].data(np.float64)
    rows = []
    for sizes, activation in [((32, 32), "tanh"), ((32, 32, 32), "silu")]:
        theirs = MLPRegressor(hidden_layer_sizes=sizes, activation="tanh", max_iter=2)
        theirs.fit(X, y)
        ours = TangentMLPRegressor(sizes, activation, max_iter=2).fit(X, y)
        calls = [theirs.predict, ours.predict, ours.predict_jacobian]
        rounds = [
            [timeit.timeit(lambda f=f: f(X[:1]), number=500) * 2e3 for f in calls]
            for _ in range(15)
        ]
        peer, value, jacobian = np.min(rounds, axis=0)
        ratios = [peer / value, jacobian / value]
        rows.append([f"{sizes}, {activation}", peer, value, jacobian, *ratios])
    return rows


def one_row():
    header = ["Network", "scikit-learn", "predict", "predict_jacobian"]
    header += ["Speed over scikit-learn", "Jacobian in predictions"]
    table("Microseconds for one row", header, in_process(1, latencies))

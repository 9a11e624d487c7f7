"""The surrogate beside the last release and an exact Gaussian process."""

import os
import pickle
import subprocess
import sys
import timeit

import numpy as np
import release
from cases import CASES
from exact_process import exact_process
from report import SEEDS, in_parallel, mean_ratio, saved, table, timed
from surrogates import default_fit

from sktangent import TangentSurrogate

FIT = """
import pickle, sys, time, warnings
from sktangent import Tangents, TangentSurrogate
warnings.simplefilter("ignore")
X, y, dy, X_test = pickle.load(sys.stdin.buffer)
start, model = time.perf_counter(), TangentSurrogate(random_state=0)
model.fit(X, y, tangents=Tangents.from_jacobian(X, y, dy))
pickle.dump((time.perf_counter() - start, model.predict(X_test)), sys.stdout.buffer)
"""


def _fit_in(folder, draw):
    """Return the seconds and the error of a fit in a new process, from any folder."""
    done = subprocess.run(
        [sys.executable, "-c", FIT],
        input=pickle.dumps((draw.X, draw.y, draw.dy, draw.X_test)),
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"},
        cwd=folder,
        capture_output=True,
        check=True,
    )
    seconds, found = pickle.loads(done.stdout)
    return seconds, draw.error(found)


@saved
def fit_times(name, seed):
    draw = CASES[name].draw(seed)
    X, y, dy, _ = draw.standardized()[0]
    # The first kernel alone, which is the quicker.
    fits = exact_process(X, y, dy, X[:1])
    found = []
    seconds = timed(lambda: found.append(next(fits, None)))
    ours, before = (_fit_in(folder, draw) for folder in (None, release.installed()))
    size = draw.y.size + draw.dy.size
    return [size, np.nan if found[0] is None else seconds, *before, *ours]


def fits():
    release.installed()
    found = in_parallel(fit_times, CASES, [0])[:, 0]
    size, peer, before, old_error, ours, error = found.T
    header = ["Case", "Observations", "Exact GP", "Release", "Surrogate"]
    header += ["Over the release", "Error over the release's"]
    columns = size, peer, before, ours, ours / before, error / old_error
    table("Seconds for a default fit", header, list(zip(CASES, *columns, strict=True)))
    rows = [
        ["Time over the release's", mean_ratio(ours, before), "0.33"],
        ["Most seconds for up to 100 observations", ours[size <= 100].max(), "1"],
        ["Time over the exact GP's", mean_ratio(ours[peer > 0], peer[peer > 0]), "1"],
        ["Error over the release's", mean_ratio(error, old_error), ""],
    ]
    table("A default fit: targets", ["Measure", "Found", "Target"], rows)


@saved
def few_runs_errors(job, seed):
    name, n_rows = job
    draw = CASES[name].draw(seed, n_rows)
    return [_fit_in(folder, draw)[1] for folder in (release.installed(), None)]


def few_runs():
    release.installed()
    jobs = [("forrester", 6), ("branin", 8), ("franke", 8), ("ishigami", 12)]
    jobs += [("borehole", 5), ("wing weight", 4), ("epidemic", 6), ("heated plate", 5)]
    found = mean_ratio(in_parallel(few_runs_errors, jobs, SEEDS).swapaxes(0, 1), 1)
    pairs = zip(jobs, found, strict=True)
    rows = [[f"{name}; {n}", old, new, new / old] for (name, n), (old, new) in pairs]
    rows.append(["geometric mean", "", "", mean_ratio(*found.T[::-1])])
    table("Very few runs", ["Case; runs", "Release", "Surrogate", "Ratio"], rows)


@saved
def prediction_times(name, seed):
    draw = CASES[name].draw(seed)
    model = default_fit(TangentSurrogate, draw, seed)[0]
    X = np.resize(draw.X_test, (1_000_000, draw.X.shape[1]))
    calls = model.predict, model.predict_jacobian, lambda x: model.predict(x, True)
    one = [
        1e4 * min(timeit.repeat(lambda f=f: f(X[:1]), number=100, repeat=5))
        for f in calls
    ]
    alone, with_bars = (timed(model.predict, X, has_bars) for has_bars in (False, True))
    return [alone, with_bars, with_bars / alone, *one]


def predictions():
    names = ["borehole", "ishigami"]
    found = in_parallel(prediction_times, names, [0])[:, 0]
    header = ["Case", "A million rows (s)", "With error bars (s)", "Ratio"]
    header += ["One row (µs)", "Its Jacobian (µs)", "One row with error bars (µs)"]
    rows = [[name, *row] for name, row in zip(names, found, strict=True)]
    table("The surrogate's predictions. Target: a ratio of 5", header, rows)

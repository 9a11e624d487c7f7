"""Surrogates from values and gradients, beside the peers."""

import pickle
import resource
import warnings
from dataclasses import replace

import numpy as np
from awkward import ROUGH
from cases import CASES, FIVE, HELD_OUT, TUNING
from joblib.externals.loky import ProcessPoolExecutor
from peers import PEERS, peer_result
from report import SEEDS, in_parallel, mean_ratio, saved, table, timed
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, Matern, WhiteKernel
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sktangent import TangentMLPRegressor, Tangents, TangentSurrogate


def default_fit(kind, draw, seed):
    """Return a default fit on raw data, its test error and its seconds."""
    model, tangents = (
        kind(random_state=seed),
        Tangents.from_jacobian(draw.X, draw.y, draw.dy),
    )
    seconds = timed(model.fit, draw.X, draw.y, tangents=tangents)
    return model, draw.error(model.predict(draw.X_test)), seconds


@saved
def regressor(name, seed):
    return default_fit(TangentMLPRegressor, CASES[name].draw(seed), seed)[1:]


def interval_score(errors, std):
    """Return the 95% interval's width plus 40 times any miss."""
    return np.mean(3.92 * std + 40 * (np.abs(errors) - 1.96 * std).clip(0))


def bar_scores(errors, std):
    """Return the % inside two intervals, the score, and that of the best one factor."""
    inside = [100 * np.mean(np.abs(errors) < z * std) for z in (0.674, 1.96)]
    best = min(interval_score(errors, f * std) for f in np.geomspace(0.01, 100, 200))
    return *inside, interval_score(errors, std), best


@saved
def surrogate(name, seed):
    draw = (CASES | ROUGH)[name].draw(seed)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model, error, seconds = default_fit(TangentSurrogate, draw, seed)
    X, few, unit = draw.X_test[:1000], 3000 // (2 + draw.X.shape[1]), draw.y_test.std(0)
    mean, std = model.predict(X, return_std=True)
    scores = bar_scores((mean - draw.y_test[:1000]) / unit, std / unit)
    slips = model.predict_jacobian(X) - draw.dy_test[:1000]
    bars = model.predict_jacobian(X[:few], return_std=True)[1]
    return dict(zip(["half", "inside", "score", "best score"], scores, strict=True)) | {
        "error": error,
        "seconds": seconds,
        "slopes": 100 * np.mean(np.abs(slips[:few]) < 1.96 * bars),
        "expected": np.mean(model.expected_error_ / unit) / error,
        "stored": len(pickle.dumps(model)) / 1000,
        "slope error": np.sqrt((slips**2).mean() / (draw.dy_test**2).mean()),
        "outliers": len(model.outliers_),
        "warned": bool(caught),
    }


def _all(name, seed):
    peers = [peer_result(peer, name, seed) for peer in PEERS]
    ours = surrogate(name, seed)
    figures = [ours[key] for key in ("error", "seconds", "slope error", "stored")]
    return [*peers, *regressor(name, seed), *figures]


def surrogates():
    found = dict(
        zip(CASES, np.median(in_parallel(_all, CASES, SEEDS), axis=1), strict=True)
    )
    ratios = {name: row[[3, 5]] / np.nanmin(row[:3]) for name, row in found.items()}
    header = [
        "Case; rows",
        *PEERS,
        "Regressor",
        "Surrogate",
        "Over best peer",
        "Seconds",
    ]
    for title, names in [("Tuned on", TUNING), ("Kept aside", HELD_OUT)]:
        rows = [
            [
                f"{n}; {CASES[n].n_rows:,}",
                *found[n][[0, 1, 2, 3, 5]],
                ratios[n][1],
                "{:.0f} / {:.0f}".format(*found[n][[4, 6]]),
            ]
            for n in names
        ]
        table(title, header, rows)
    groups = {
        "The five": FIVE,
        "Tuned on": TUNING,
        "Kept aside": HELD_OUT,
        "All": CASES,
    }
    rows = [
        [group, *mean_ratio([ratios[n] for n in names], 1)]
        for group, names in groups.items()
    ]
    table("Over the best peer", ["Cases", "Regressor", "Surrogate"], rows)
    rows = [[name, *row[7:]] for name, row in found.items()]
    table("The surrogate", ["Case", "Error of partials", "Stored kB"], rows)
    alarms = [(n, s) for n in CASES for s in SEEDS if surrogate(n, s)["outliers"]]
    print("\nDraws with a row set aside, though none is wild:", alarms)


@saved
def values_alone(job, seed):
    name, n_rows, noise = job
    draw = replace(CASES[name], value_noise=noise).draw(seed, n_rows)
    lengths = np.ones(draw.X.shape[1]) * draw.X.shape[1] ** 0.5
    kernels = [
        ConstantKernel() * shape + WhiteKernel(0.01, (1e-12, 2))
        for shape in (RBF(lengths), Matern(lengths, nu=2.5))
    ]
    models = [
        make_pipeline(
            StandardScaler(),
            GaussianProcessRegressor(
                kernel, normalize_y=True, n_restarts_optimizer=1, random_state=0
            ),
        )
        for kernel in kernels
    ]
    models += [
        TangentMLPRegressor(random_state=seed),
        TangentSurrogate(random_state=seed),
    ]
    errors = [
        draw.error(m.fit(draw.X, draw.y.squeeze()).predict(draw.X_test)) for m in models
    ]
    return [min(errors[:2]), *errors[2:]]


def no_derivatives():
    jobs = [
        ("borehole", 30, 0),
        ("franke", 30, 0.3),
        ("epidemic", 60, 0),
        ("heated plate", 100, 0.1),
        ("ishigami", 150, 0),
        ("Duffing oscillator", 500, 0.1),
    ]
    found = np.median(in_parallel(values_alone, jobs, SEEDS), axis=1)
    rows = [
        [f"{name}; {n}; {noise:.0%}", *row]
        for (name, n, noise), row in zip(jobs, found, strict=True)
    ]
    rows.append(
        ["over the GP, geometric mean", "", *mean_ratio(found[:, 1:], found[:, :1])]
    )
    table("No derivatives", ["Case; rows; noise", "GP", "Regressor", "Surrogate"], rows)


def _sized(n_rows):
    model, error, seconds = default_fit(
        TangentSurrogate, CASES["borehole"].draw(0, n_rows), 0
    )
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000
    return [9 * n_rows, seconds, peak, len(pickle.dumps(model)) / 1000, error]


@saved
def sized(n_rows, seed):
    # A peak of memory cannot be reset. A new process starts from its parent's.
    with ProcessPoolExecutor(1) as pool:
        return pool.submit(_sized, n_rows).result()


def growth():
    rows = in_parallel(sized, [33_334, 11_112, 1112, 277], [0])[::-1, 0]
    header = ["Observations", "Seconds", "MB at most", "Stored kB", "Error"]
    table("The surrogate's growth", header, rows.tolist())

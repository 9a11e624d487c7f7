"""Surrogates from values and gradients, beside the peers."""

import pickle
import resource
from dataclasses import replace

import numpy as np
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


def _covered(predict, X, truth):
    mean, std = predict(X, return_std=True)
    return 100 * np.mean(np.abs(mean - truth) < 1.96 * std)


@saved
def surrogate(name, seed):
    draw = CASES[name].draw(seed)
    model, error, seconds = default_fit(TangentSurrogate, draw, seed)
    X, few = draw.X_test[:1000], 3000 // (2 + draw.X.shape[1])
    slips = model.predict_jacobian(X) - draw.dy_test[:1000]
    return [
        error,
        seconds,
        _covered(model.predict, X, draw.y_test[:1000]),
        _covered(model.predict_jacobian, X[:few], draw.dy_test[: len(X[:few])]),
        np.mean(model.expected_error_ / draw.y_test.std(axis=0)) / error,
        len(pickle.dumps(model)) / 1000,
        np.sqrt((slips**2).mean() / (draw.dy_test**2).mean()),
        len(model.outliers_),
    ]


def _all(name, seed):
    peers = [peer_result(peer, name, seed) for peer in PEERS]
    return [*peers, *regressor(name, seed), *surrogate(name, seed)]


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
    rows = [[name, *row[7:-1]] for name, row in found.items()]
    rows.append(
        ["mean", *np.mean([row[7:9] for row in found.values()], axis=0), "", "", ""]
    )
    header = [
        "Case",
        "Values inside, %",
        "Partials inside, %",
        "Expected over true error",
    ]
    table("Error bars", [*header, "Stored kB", "Error of partials"], rows)
    alarms = [(n, s) for n in CASES for s in SEEDS if surrogate(n, s)[-1]]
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

"""Surrogates from values and gradients, beside the peers."""

from dataclasses import replace

import numpy as np
from cases import CASES, HELD_OUT, TUNING
from peers import PEERS, peer_error
from report import SEEDS, in_parallel, mean_ratio, table, timed
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from sktangent import TangentMLPRegressor, Tangents, make_tangent_pipeline


def our_error(draw, seed, *steps, has_gradients=True):
    """Return the test error of a default fit on raw data, and its seconds."""
    model = make_tangent_pipeline(*steps, TangentMLPRegressor(random_state=seed))
    tangents = Tangents.from_jacobian(draw.X, draw.y, draw.dy)
    time = timed(model.fit, draw.X, draw.y, tangents if has_gradients else None)
    return draw.error(model.predict(draw.X_test)), time


def _errors(name, seed, n_rows=None):
    draw = CASES[name].draw(seed, n_rows)
    return [
        *(peer_error(peer, draw) for peer in PEERS.values()),
        *our_error(draw, seed),
    ]


def _compare(title, cases):
    found = np.median(in_parallel(_errors, cases, SEEDS), axis=1)
    best, ours = np.nanmin(found[:, :-2], axis=1), found[:, -2]
    rows = [
        [f"{name}; {case.n_rows:,}", *row[:-1], row[-2] / peer, row[-1]]
        for (name, case), row, peer in zip(cases.items(), found, best, strict=True)
    ]
    rows.append(["geometric mean", *[""] * 5, mean_ratio(ours, best), ""])
    header = ["Case; rows", *PEERS, "sktangent", "Over best peer", "Seconds"]
    table(title, header, rows)


def tuning():
    _compare("Surrogates: the cases that the defaults were tuned on", TUNING)


def held_out():
    _compare("Surrogates: the cases kept aside", HELD_OUT)


LADDER = (50, 100, 200, 500, 2000, 8000)


def _rung(job, seed):
    name, n_rows = job
    return _errors(name, seed, n_rows)[:-1]


def runs_needed():
    rows = []
    for name in ["borehole", "airfoil"]:
        found = in_parallel(_rung, [(name, n) for n in LADDER], [0])[:, 0]
        best = np.minimum.accumulate(np.nanmin(found[:, :-1], axis=1))
        for n in (50, 500):
            ours = found[LADDER.index(n), -1]
            needed = np.exp(np.interp(-np.log(ours), -np.log(best), np.log(LADDER)))
            text = f"{needed:,.0f}" if best[-1] <= ours else f"over {LADDER[-1]:,}"
            rows.append([f"{name}; {n}", ours, text, best[-1]])
    header = ["Case; our runs", "Our error", "Runs of the best peer"]
    table("Runs that a peer needs", [*header, "Its least error"], rows)


def _noisy(name, seed):
    draw = replace(CASES[name], partial_noise=0.2).draw(seed)
    return [our_error(draw, seed, has_gradients=has)[0] for has in (False, True)]


def noisy_gradients():
    names = ["borehole", "airfoil", "b777", "franke", "robot arm", "wing weight"]
    found = np.median(in_parallel(_noisy, names, SEEDS), axis=1)
    rows = [[name, a, b, b / a] for name, (a, b) in zip(names, found, strict=True)]
    header = ["Case", "No gradients", "Gradients with 20% noise", "Ratio"]
    table("Noisy gradients", header, rows)


def _behind_steps(name, seed):
    draw = CASES[name].draw(seed)
    # Mach number and angle of attack, or the throttle.
    positive = [-2] if name == "airfoil" else [-1]
    log = (FunctionTransformer(np.log), positive)
    fronts = [
        [],
        [StandardScaler()],
        [StandardScaler(), PCA(whiten=True)],
        [make_column_transformer(log, remainder="passthrough")],
    ]
    return [our_error(draw, seed, *steps)[0] for steps in fronts]


def pipelines():
    names = ["airfoil", "b777"]
    found = np.median(in_parallel(_behind_steps, names, SEEDS), axis=1)
    rows = [[name, *row] for name, row in zip(names, found, strict=True)]
    header = ["Case", "No step", "Scaler", "Whitening PCA", "Log of a column"]
    table("Behind other steps", header, rows)

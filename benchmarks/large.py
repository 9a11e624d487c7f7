"""Hundreds of inputs and whole fields, beside the peers; and time and memory."""

import contextlib
import io
import time
import tracemalloc

import fields
import numpy as np
from fields import KEPT_ASIDE, LARGE
from peers import gekpls, jenn
from report import SEEDS, in_parallel, mean_ratio, saved, table, timed
from scipy.sparse.linalg import LinearOperator, cg
from scipy.spatial.distance import cdist
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, WhiteKernel
from surrogates import bar_scores

from sktangent import TangentMLPRegressor, Tangents, TangentSurrogate

TARGETS = {"darcy": 0.065, "clamped beam": 0.1, "plate": 0.06}


def plane(X, y, dy, X_test):
    yield X_test @ dy.mean(axis=0).T


def active_subspace(X, y, dy, X_test):
    axes = np.linalg.svd(dy.reshape(-1, X.shape[1]), full_matrices=False)[2]
    for rank in {min(rank, len(axes)) for rank in (1, 2, 3, 5, 8)}:
        u, u_test = (
            rows @ axes[:rank].T / (X @ axes[:rank].T).std(0) for rows in (X, X_test)
        )
        kernel = ConstantKernel() * RBF(np.full(rank, 2.0)) + WhiteKernel(
            0.01, (1e-9, 1)
        )
        yield GaussianProcessRegressor(kernel).fit(u, y).predict(u_test)


def plain_process(X, y, dy, X_test):
    """An isotropic gradient GP after the mean gradient, solved by SciPy's CG."""
    (n, d), trend = X.shape, dy.mean(axis=0).T
    for length in np.array([0.5, 1, 2, 4]) * d**0.5:
        u, u_test = X / length, X_test / length
        rest = np.hstack(
            [(y - X @ trend)[:, None], (dy.swapaxes(1, 2) - trend) * length]
        )

        def jets(rows, flat, has_slopes=True, u=u):
            a, B = np.split(flat.reshape(n, 1 + d, -1).transpose(2, 0, 1), [1], axis=2)
            k = np.exp(-cdist(rows, u, "sqeuclidean") / 2)
            w = k * (a - (B * u).sum(2, keepdims=True) + B @ rows.T).swapaxes(1, 2)
            f = w.sum(axis=2, keepdims=True)
            return np.dstack(
                [f, k @ B - f * rows + w @ u] if has_slopes else [f]
            ).transpose(1, 2, 0)

        k = np.exp(-cdist(u, u, "sqeuclidean") / 2)
        inverse, shape = np.linalg.inv(k + 1e-4 * np.eye(n)), (rest.size,) * 2
        matrix = LinearOperator(shape, lambda z, u=u: jets(u, z).ravel() + 1e-4 * z)
        guess = LinearOperator(
            shape, lambda z, P=inverse: (P @ z.reshape(n, -1)).ravel()
        )
        solution = cg(matrix, rest.ravel(), M=guess, maxiter=150)[0]
        yield jets(u_test, solution, False)[:, 0] + X_test @ trend


def on_modes(peer, n_modes):
    """Return a peer that learns a field's leading modes, each at unit variance."""

    def predictions(X, y, dy, X_test):
        modes = np.linalg.svd(y, full_matrices=False)[2][:n_modes]
        unit = (y @ modes.T).std(axis=0)
        scores, slopes = y @ modes.T / unit, (modes / unit[:, None]) @ dy
        for found in peer(X, scores, slopes, X_test):
            yield found.reshape(len(X_test), -1) * unit @ modes

    return predictions


def kriging(X, y, dy, X_test):
    # With a field of many inputs, it would take many minutes.
    if X.size * y.shape[1] <= 20_000:
        yield next(gekpls(X, y, dy, X_test))


PEERS = {
    "A plane": plane,
    "Active subspace and GP": active_subspace,
    "Plain gradient GP": plain_process,
    "POD and GEKPLS": on_modes(kriging, 12),
    "JENN": on_modes(lambda *data: [next(jenn(*data))], 12),
}


def error(draw, found):
    """The RMSE of all outputs, over their pooled deviation."""
    squares = (found.reshape(draw.y_test.shape) - draw.y_test) ** 2
    return float(np.sqrt(squares.mean() / draw.y_test.var(axis=0).mean()))


@saved
def large_peer(job, seed):
    draw, peer = LARGE[job[0]].draw(seed), PEERS[job[1]]
    centre, unit, level = draw.X.mean(axis=0), draw.X.std(axis=0), draw.y.mean(axis=0)
    size = draw.y.var(axis=0).mean() ** 0.5
    X, X_test = ((rows - centre) / unit for rows in (draw.X, draw.X_test))
    with contextlib.redirect_stdout(io.StringIO()):
        found = list(peer(X, (draw.y - level) / size, draw.dy * unit / size, X_test))
    errors = [error(draw, p.reshape(draw.y_test.shape) * size + level) for p in found]
    return min(errors, default=np.nan)


def _fitted(kind, draw, seed):
    model, tangents = (
        kind(random_state=seed),
        Tangents.from_jacobian(draw.X, draw.y, draw.dy),
    )
    return model, timed(model.fit, draw.X, draw.y, tangents=tangents)


@saved
def large_regressor(name, seed):
    model = _fitted(TangentMLPRegressor, draw := LARGE[name].draw(seed), seed)[0]
    return error(draw, model.predict(draw.X_test))


@saved
def large_surrogate(name, seed):
    model, seconds = _fitted(TangentSurrogate, draw := LARGE[name].draw(seed), seed)
    (mean, std), varies = model.predict(draw.X_test, True), draw.y_test.std(0) > 1e-12
    half, inside, score, best = bar_scores(
        (mean - draw.y_test)[:, varies], std[:, varies]
    )
    slopes, bars = model.predict_jacobian(draw.X_test[:20], return_std=True)
    partials = 100 * np.mean((np.abs(slopes - draw.dy_test) < 1.96 * bars)[:, varies])
    expected = np.sqrt(
        np.mean(model.expected_error_**2) / np.mean((mean - draw.y_test) ** 2)
    )
    return [error(draw, mean), seconds, half, inside, partials, score / best, expected]


def large():
    ours = in_parallel(large_surrogate, LARGE, SEEDS)
    jobs = [(name, peer) for name in LARGE for peer in PEERS]
    peers = in_parallel(large_peer, jobs, SEEDS[:1]).reshape(len(LARGE), -1)
    wide = [name for name in LARGE if LARGE[name].draw(0, 2).y.shape[1] == 1]
    regressor = dict(
        zip(wide, in_parallel(large_regressor, wide, SEEDS[:1])[:, 0], strict=True)
    )
    ratios, rows, bars = ours[:, 0, 0] / np.nanmin(peers, axis=1), [], []
    for name, theirs, own, ratio in zip(LARGE, peers, ours, ratios, strict=True):
        _, m, d = LARGE[name].draw(0, 2).dy.shape
        title = name + "\\*" * (name in KEPT_ASIDE)
        sizes = f"{title}; {LARGE[name].n_rows}; {d} → {m}"
        rows.append([sizes, *theirs, regressor.get(name, ""), own[0, 0], ratio])
        middle = np.median(own[:, :2], axis=0)
        bars.append(
            [title, middle[0], TARGETS.get(name, ""), middle[1], *own[:, 2:].mean(0)]
        )
    rows.append(["geometric mean", *[""] * (len(PEERS) + 2), mean_ratio(ratios, 1)])
    header = [
        "Case; runs; inputs → outputs",
        *PEERS,
        "Regressor",
        "Surrogate",
        "Over best peer",
    ]
    table("Many inputs or outputs, on one draw. Target: 0.6", header, rows)
    header = ["Case", "Error", "Target", "Seconds", "Inside 50%", "Inside 95%"]
    header += [
        "Partials inside 95%",
        "Score over the best factor's",
        "Expected over true error",
    ]
    table("The surrogate on three draws", header, bars)


@saved
def large_cost(job, seed):
    (n, d, m), rng = job, np.random.default_rng(seed)
    X = rng.uniform(-1, 1, (n + 20, d))
    simulate = fields.waves(m) if m > 1 else fields.ridges
    (y, dy), truth = simulate(X[:n]), simulate(X[n:])[0]
    tracemalloc.start()
    start, tangents = time.perf_counter(), Tangents.from_jacobian(X[:n], y, dy)
    model = TangentSurrogate(random_state=seed).fit(X[:n], y, tangents=tangents)
    seconds, peak = time.perf_counter() - start, tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    squares = np.mean((model.predict(X[n:]) - truth) ** 2) / truth.var(axis=0).mean()
    return [seconds, (peak + dy.nbytes) / 1e6, squares**0.5]


def growth():
    jobs = [(200, 200, 1), (200, 2000, 1), (100, 10, 1000), (100, 10, 10_000)]
    found = in_parallel(large_cost, jobs, [0])[:, 0]
    header = ["Runs", "Inputs", "Outputs", "Seconds", "MB, with the data", "Error"]
    rows = [[*job, *figures] for job, figures in zip(jobs, found, strict=True)]
    table("Growth. Target: 60 s and 2,000 MB", header, rows)

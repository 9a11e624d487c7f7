"""Surrogates from values and gradients, on the fixed cases."""

import pickle
import resource
import time
import warnings
from dataclasses import replace
from functools import partial

import numpy as np
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, Matern, WhiteKernel
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import sktangent as st

from ..fixed.awkward import AWKWARD, ROUGH, buffet_noise
from ..fixed.cases import CASES
from ..peers import gradients
from ..suite import Suite
from .metrics import bar_scores, in_process

# Past this many observations, the exact process takes minutes for each draw.
PEER_SIZE = 1100


def fitted(model, X, y, dy):
    return model.fit(X, y, tangents=st.Tangents.from_jacobian(X, y, dy))


def default_surrogate(draw, seed):
    return fitted(st.TangentSurrogate(random_state=seed), draw.X, draw.y, draw.dy)


def default_fit(kind, case, seed):
    draw, start = case.draw(seed), time.process_time()
    model = fitted(getattr(st, kind)(random_state=seed), draw.X, draw.y, draw.dy)
    seconds = time.process_time() - start
    return {"error": draw.error(model.predict(draw.X_test)), "seconds": seconds}


def peer_error(peer, case, seed):
    """Return the test error of the peer's best setting, if it can run."""
    tables, mean, std = (draw := case.draw(seed)).standardized()
    found = (p.reshape(draw.y_test.shape) * std + mean for p in peer(*tables))
    return min(map(draw.error, found), default=None)


def bars(case, seed):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model = default_surrogate(draw := case.draw(seed), seed)
    X, few, unit = draw.X_test[:1000], 3000 // (2 + draw.X.shape[1]), draw.y_test.std(0)
    mean, std = model.predict(X, return_std=True)
    slips = model.predict_jacobian(X) - draw.dy_test[:1000]
    reach = 1.96 * model.predict_jacobian(X[:few], return_std=True)[1]
    error = draw.error(model.predict(draw.X_test))
    return bar_scores((mean - draw.y_test[:1000]) / unit, std / unit) | {
        "partials inside 95%": 100 * np.mean(np.abs(slips[:few]) < reach),
        "expected over true error": np.mean(model.expected_error_ / unit) / error,
        "error": error,
        "error of partials": np.sqrt((slips**2).mean() / (draw.dy_test**2).mean()),
        "rows set aside": len(model.outliers_),
        "warned": bool(caught),
        "stored kB": len(pickle.dumps(model)) / 1000,
    }


def process_bars(case, seed):
    """Return the figures of the kernel that scores best."""
    if (draw := case.draw(seed)).X.size + len(draw.X) > PEER_SIZE:
        return None
    (X, y, dy, X_test), level, size = draw.standardized()
    unit = draw.y_test.std(axis=0)
    found = [
        bar_scores((mean * size + level - draw.y_test[:1000]) / unit, std * size / unit)
        for mean, std in gradients.exact_process(
            X, y, dy, X_test[:1000], return_std=True
        )
    ]
    best = min(found, key=lambda scores: scores["interval score"])
    return {name: best[name] for name in ("interval score", "inside 95%")}


def local_bars(job, seed):
    """Return the % inside the 95% interval in a part of the box, with any noise."""
    name, is_near = job
    model = default_surrogate(draw := ROUGH[name].draw(seed), seed)
    (mean, std), noise = model.predict(X := draw.X_test, return_std=True), 0
    if name == "buffet":
        noise = buffet_noise(X) * np.random.default_rng(seed).normal(size=mean.shape)
        std = np.hypot(std, model.predict_noise(X))
    is_inside = np.abs(mean - draw.y_test - noise) < 1.96 * std
    return {"inside 95%": 100 * is_inside[is_near(*X.T)].mean()}


def warm_refit(job, seed):
    """Return a warm refit's error, and that and its time over a cold one's."""
    name, kind, count = job
    draw, rng = CASES[name].draw(seed), np.random.default_rng(seed)
    order = np.argsort(draw.X[:, 0]) if kind == "far" else np.arange(len(draw.X))
    X, y, dy = draw.X[order], draw.y[order], draw.dy[order]
    if kind == "wild":
        y[-1] += 30 * y.std()
    if kind == "noisy":
        y[-count:] += 0.1 * y.std() * rng.standard_normal(y[-count:].shape)
    model, found = st.TangentSurrogate(random_state=seed), []
    fitted(model, X[:-count], y[:-count], dy[:-count])
    for is_warm in (True, False):
        start = time.process_time()
        fitted(model.set_params(warm_start=is_warm), X, y, dy)
        found.append(
            [time.process_time() - start, draw.error(model.predict(draw.X_test))]
        )
    seconds, error = np.divide(*found)
    return {"error": found[0][1], "error over cold": error, "time over cold": seconds}


def values_alone(kind, case, seed):
    model, draw = getattr(st, kind)(random_state=seed), case.draw(seed)
    return draw.error(model.fit(draw.X, draw.y.squeeze()).predict(draw.X_test))


def process_of_values(case, seed):
    draw, errors = case.draw(seed), []
    lengths = np.ones(draw.X.shape[1]) * draw.X.shape[1] ** 0.5
    for shape in (RBF(lengths), Matern(lengths, nu=2.5)):
        kernel = ConstantKernel() * shape + WhiteKernel(0.01, (1e-12, 2))
        model = GaussianProcessRegressor(
            kernel, normalize_y=True, n_restarts_optimizer=1, random_state=0
        )
        model = make_pipeline(StandardScaler(), model).fit(draw.X, draw.y.squeeze())
        errors.append(draw.error(model.predict(draw.X_test)))
    return min(errors)


def _sized(n_rows):
    draw, start = CASES["borehole"].draw(0, n_rows), time.process_time()
    model = default_surrogate(draw, 0)
    return {
        "seconds": time.process_time() - start,
        "MB at most": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000,
        "stored kB": len(pickle.dumps(model)) / 1000,
        "error": draw.error(model.predict(draw.X_test)),
    }


FACTORS = {"wrong sign": -1, "× 1000": 1e3, "× π/180": np.pi / 180}
# A mistake in a column that hardly moves y can be neither seen nor felt.
LEAST_SHARE = 0.1


def doubts(case, seed):
    """Return the % of false alarms on right data, and of misses of each mistake."""
    draw, rng = case.draw(seed), np.random.default_rng(seed)

    def blamed(dy):
        tangents = st.Tangents.from_jacobian(draw.X, draw.y, dy)
        return {
            one.feature
            for one in st.check_derivatives(draw.X, draw.y, tangents).suspects
        }

    effect = np.sqrt((draw.dy[:, 0] ** 2).mean(axis=0)) * draw.X.std(axis=0)
    columns = rng.permutation(np.flatnonzero(effect >= LEAST_SHARE * effect.max()))
    found = {"false alarms": bool(blamed(draw.dy))}
    for name, factor in FACTORS.items():
        dy = draw.dy.copy()
        dy[:, :, columns[0]] *= factor
        found[name] = columns[0] not in blamed(dy)
    pair, dy = columns[:2], draw.dy.copy()
    dy[:, :, pair] = dy[:, :, pair[::-1]]
    if not np.array_equal(dy, draw.dy):
        found["swap"] = not blamed(dy) & set(pair)
    found["all verdicts"] = np.mean([*found.values()])
    return {name: 100 * share for name, share in found.items()}


def _resized(*jobs):
    return {
        f"{name}; {n}" + f"; {noise:.0%} noise" * bool(noise): replace(
            CASES[name], n_rows=n, value_noise=noise
        )
        for name, n, noise in ((*job, 0)[:3] for job in jobs)
    }


KINDS = {"Surrogate": "TangentSurrogate", "Regressor": "TangentMLPRegressor"}
BOTH = {name: partial(default_fit, kind) for name, kind in KINDS.items()}
REFITS = {
    f"{name}, {count} {kind}": (name, kind, count)
    for kind, count in [
        ("ordinary", 1),
        *((k, 4) for k in ("ordinary", "wild", "noisy", "far")),
    ]
    for name in ("branin", "franke", "epidemic")
}
SUITES = {
    "gradients": Suite(
        CASES,
        BOTH,
        {
            "JENN": partial(peer_error, gradients.jenn),
            "GEKPLS": partial(peer_error, gradients.gekpls),
            "Exact GP": partial(peer_error, gradients.exact_process),
        },
        average=np.median,
        quick=["borehole", "b777", "franke", "basket call, Monte Carlo"],
    ),
    "awkward": Suite(
        AWKWARD,
        {"Surrogate": BOTH["Surrogate"]},
        floor=1e-3,
        average=np.median,
        quick=list(AWKWARD)[::2],
    ),
    "error-bars": Suite(
        CASES | ROUGH,
        {"Surrogate": bars},
        {"Exact GP": process_bars},
        loss="interval score",
        floor=1e-3,
        quick=["branin", "stall", "buffet", "frozen adjoint"],
    ),
    "local-bars": Suite(
        {
            "Within 0.05 of the kink of contact": (
                "contact",
                lambda a, b, c: np.abs(a / b - c) < 0.05,
            ),
            "New runs of buffet, the quiet third": ("buffet", lambda a, b: a < 1 / 3),
            "The loud third": ("buffet", lambda a, b: a > 2 / 3),
        },
        {"Surrogate": local_bars},
        n_seeds=5,
    ),
    "refits": Suite(
        REFITS,
        {"Warm refit": warm_refit},
        n_seeds=5,
        average=np.median,
        quick=["franke, 4 ordinary"],
    ),
    "few-runs": Suite(
        _resized(
            ("forrester", 6),
            ("branin", 8),
            ("franke", 8),
            ("ishigami", 12),
            ("borehole", 5),
            ("wing weight", 4),
            ("epidemic", 6),
            ("heated plate", 5),
        ),
        {"Surrogate": BOTH["Surrogate"]},
        average=np.median,
        quick=["branin; 8", "borehole; 5"],
    ),
    "no-derivatives": Suite(
        _resized(
            ("borehole", 30),
            ("franke", 30, 0.3),
            ("epidemic", 60),
            ("heated plate", 100, 0.1),
            ("ishigami", 150),
            ("Duffing oscillator", 500, 0.1),
        ),
        {name: partial(values_alone, kind) for name, kind in KINDS.items()},
        {"GP": process_of_values},
        average=np.median,
        quick=["epidemic; 60"],
    ),
    "surrogate-growth": Suite(
        {f"{9 * n:,} observations": n for n in (277, 1112, 11_112, 33_334)},
        # A peak of memory cannot be reset, so each fit has a process of its own.
        {"Surrogate": lambda n, seed: in_process(1, _sized, n)},
        n_seeds=1,
        average=np.median,
    ),
    "doubts": Suite(
        CASES,
        {"check_derivatives": doubts},
        loss="all verdicts",
        floor=10,
        n_seeds=20,
        quick=["ishigami", "piston, 20% noise in partials"],
    ),
}

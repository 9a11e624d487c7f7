"""What an engineer knows, constrained designs, rare failures and inverse problems."""

import time
from functools import cache, partial

import numpy as np
from scipy import stats
from scipy.optimize import NonlinearConstraint, minimize
from scipy.special import logsumexp
from sklearn.preprocessing import FunctionTransformer

import sktangent as st

from ..fixed import engineering as cases
from ..suite import Suite
from .surrogates import fitted

# A design is reached within this share, from so many first runs, or not in so many.
CLOSE, N_FIRST, MOST_RUNS = 1e-3, 3, 30


def by_slsqp(job, X, seed, is_reached=None):
    """Start at the first row, in scaled units. A row counts once, with its adjoints."""
    (source, limits), runs = job, {}
    low, span = source.bounds[:, 0], np.ptp(source.bounds, axis=1)
    unit = np.abs(source.values(X[:1])[0])

    def run(u):
        _, y, dy = runs.setdefault(tuple(u), source.run((low + span * u)[None]))
        return y[0] / unit, dy[0] * span / unit[:, None]

    constraints = [
        NonlinearConstraint(
            lambda u, j=j: run(u)[0][j],
            *np.divide(ends, unit[j]),
            lambda u, j=j: run(u)[1][j],
        )
        for j, ends in limits.items()
    ]
    options = {"bounds": [(0, 1)] * len(low), "constraints": constraints, "tol": 1e-12}
    minimize(
        lambda u: [part[0] for part in run(u)], (X[0] - low) / span, jac=True, **options
    )
    return np.vstack([some[0] for some in runs.values()])


def by_suggest(job, X, seed, is_reached):
    (source, limits), model = (
        job,
        st.TangentSurrogate(warm_start=True, random_state=seed),
    )
    while len(X) < MOST_RUNS and not is_reached(X).any():
        fitted(model, *source.run(X))
        X = np.vstack(
            [X, model.suggest(source.bounds, goal="minimize", constraints=limits)]
        )
    return X


def runs_needed(optimiser, job, seed):
    """Return the number of the first run that is close, or one past the limit."""
    source, limits = job

    def costs(X, slack):
        y = source.values(X)
        is_met = [
            np.isclose(y[:, j], y[:, j].clip(*ends), slack, 0)
            for j, ends in limits.items()
        ]
        return np.where(np.all(is_met, axis=0), y[:, 0], np.inf)

    starts = source(8, np.random.default_rng(99)).X
    least = min(costs(by_slsqp(job, row[None], 0), 1e-7).min() for row in starts)

    def is_reached(X):
        return costs(X, CLOSE) < least * (1 + CLOSE)

    X = optimiser(job, source(N_FIRST, np.random.default_rng(seed)).X, seed, is_reached)
    return (
        1 + np.append(is_reached(X)[:MOST_RUNS], True).argmax()
        if is_reached(X).any()
        else MOST_RUNS + 1
    )


def angles(model, case, seed):
    draw = cases.two_angles(20, np.random.default_rng(seed))
    return draw.error(fitted(model(seed), draw.X, draw.y, draw.dy).predict(draw.X_test))


def on_circles(seed):
    def circles(X):
        return np.c_[np.cos(np.radians(X)), np.sin(np.radians(X))]

    surrogate = st.TangentSurrogate(random_state=seed)
    return st.make_tangent_pipeline(FunctionTransformer(circles), surrogate)


def _poses(seed):
    return (cases.molecule(n, np.random.default_rng([seed, n])) for n in (50, 100))


def forces(is_symmetric, case, seed):
    """Return the mean error of a force's component in meV/Å, and the fit's seconds."""
    runs, (X, _, truth) = _poses(seed)
    maps = cases.pair_permutations() if is_symmetric else None
    surrogate = st.TangentSurrogate(symmetry=maps, random_state=seed)
    model = st.make_tangent_pipeline(
        FunctionTransformer(cases.inverse_distances), surrogate
    )
    start = time.process_time()
    fitted(model, *runs)
    seconds = time.process_time() - start
    return {
        "error": 1000 * np.abs(model.predict_jacobian(X) - truth).mean(),
        "seconds": seconds,
    }


def symmetric_kernel(case, seed):
    """Return that of sGDML's kernel (Chmiela and others, 2018), at its best length."""
    (X, _, slopes), (new, _, truth) = _poses(seed)

    def jets(X):
        steps = 1e-30j * np.eye(18)
        parts = [cases.inverse_distances(X + step).imag * 1e30 for step in steps]
        return cases.inverse_distances(X), np.stack(parts, axis=1)

    def covariance(left, right, length):
        (x, v), found = jets(left), 0
        for order in cases.pair_permutations():
            y, u = (table[..., order] for table in jets(right))
            apart = x[:, None] - y
            r = 5**0.5 * np.linalg.norm(apart, axis=2)[:, None, :, None] / length
            p, q = (
                np.einsum("iad,ijd->iaj", v, apart),
                np.einsum("jbd,ijd->ijb", u, apart),
            )
            bent = 5 / length**2 * p[..., None] * q[:, None]
            found += np.exp(-r) * ((1 + r) * np.tensordot(v, u, (2, 2)) - bent)
        return found.reshape(left.size, right.size)

    errors = []
    for length in (1, 3, 10, 30, 100):
        K = covariance(X, X, length)
        alpha = np.linalg.solve(K + 1e-10 * K.max() * np.eye(len(K)), slopes.ravel())
        errors.append(np.abs(covariance(new, X, length) @ alpha - truth.ravel()).mean())
    return 1000 * min(errors)


@cache
def one_in_a_million(name):
    """Return the limit that fails so often, by a million samples of a wide normal."""
    source = cases.RARE[name][0]
    z = 2 * np.random.default_rng(0).standard_normal((10**6, len(source.bounds)))
    weights = np.exp(-3 / 8 * (z**2).sum(axis=1)) * 2 ** z.shape[1] / len(z)
    order = np.argsort(-(y := source.values(z)[:, 0]))
    return y[order][np.searchsorted(weights[order].cumsum(), 1e-6)]


def rare_failure(name, seed):
    source, n = cases.RARE[name]
    draw = source(n, np.random.default_rng(seed))
    model = fitted(st.TangentSurrogate(random_state=seed), draw.X, draw.y, draw.dy)
    inputs, limits = (
        [stats.norm()] * draw.X.shape[1],
        {0: (None, one_in_a_million(name))},
    )
    found = st.propagate_uncertainty(model, inputs, limits=limits, random_state=seed)
    estimate, high, low = (1e6 * (1 - end) for end in found.probability)
    # The true value is itself sampled, to about this share.
    covered = 100 * (low < 1.03 and high > 0.97)
    return {
        "factor": max(estimate, 1 / max(estimate, 1e-9)),
        "covered, %": covered,
        "width": high - low,
    }


def inverse(job, seed):
    """Return the % of true inputs that the intervals hold, and their width."""
    (source, n), rng = job, np.random.default_rng(seed)
    draw, inputs = source(n, rng), [stats.uniform(a, b - a) for a, b in source.bounds]
    model = fitted(st.TangentSurrogate(random_state=seed), draw.X, draw.y, draw.dy)
    noise, found = 0.05 * draw.y_test.std(axis=0), []
    prior = rng.uniform(
        *source.bounds.T, (100_000 if len(noise) > 1 else 20_000, len(inputs))
    )
    values = source.values(prior)
    for truth, y in zip(draw.X_test[:3], draw.y_test, strict=False):
        observed = y + noise * rng.standard_normal(len(y))
        _, low, high = st.calibrate(
            model, observed, noise=noise, inputs=inputs, random_state=seed
        ).inputs
        logs = -(((values - observed) / noise) ** 2).sum(axis=1) / 2
        exact = rng.choice(prior, 4000, p=np.exp(logs - logsumexp(logs)))
        width = np.ptp(np.quantile(exact, [0.025, 0.975], axis=0), axis=0).clip(1e-9)
        found.append(
            [
                100 * np.mean((low <= truth) & (truth <= high)),
                np.median((high - low) / width),
            ]
        )
    held, width = np.mean(found, axis=0)
    return {"width over the exact one": width, "held, %": held}


SUITES = {
    "constrained": Suite(
        cases.CONSTRAINED,
        {"suggest": partial(runs_needed, by_suggest)},
        {"SLSQP": partial(runs_needed, by_slsqp)},
        loss="runs",
        average=np.median,
        quick=["three-bar truss"],
    ),
    "angles": Suite(
        ["two angles"],
        {
            "Periodic": partial(
                angles,
                lambda seed: st.TangentSurrogate(
                    periodic_features={0: 360, 1: 360}, random_state=seed
                ),
            )
        },
        {
            "Plain": partial(
                angles, lambda seed: st.TangentSurrogate(random_state=seed)
            ),
            "Behind cosines and sines": partial(angles, on_circles),
        },
        n_seeds=5,
        average=np.median,
    ),
    "molecule": Suite(
        ["methanol"],
        {"With symmetry": partial(forces, True), "Without": partial(forces, False)},
        {"Symmetric kernel": symmetric_kernel},
        n_seeds=2,
    ),
    "rare-failures": Suite(
        [*cases.RARE], {"Surrogate": rare_failure}, loss="factor", n_seeds=4
    ),
    "inverse": Suite(
        {
            f"{name}; {n}": (source, n)
            for name, source in cases.INVERSE.items()
            for n in (6, 40)
        },
        {"calibrate": inverse},
        loss="width over the exact one",
        n_seeds=2,
    ),
}

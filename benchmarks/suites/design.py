"""Choosing runs: `suggest` beside a Latin hypercube, and beside other optimisers."""

from functools import partial

import numpy as np
from scipy import stats
from scipy.optimize import minimize
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel

import sktangent as st

from ..fixed.cases import CASES
from ..fixed.design import FRONTS, MARGINS, MIXED, TO_LEARN, TO_MINIMISE
from ..suite import Suite
from .surrogates import fitted

# A loop starts from 2d + 2 random runs. It adds batches, or single runs: so many in a
# box, and so many in another space.
N_BATCHES, N_STEPS, N_IN_SPACE = 3, 12, 10


def _optimisers():
    from ..peers import optimisers

    return optimisers


def first_runs(source, seed):
    return source(2 * len(source.bounds) + 2, np.random.default_rng(seed), True)


def hypercube(source, n, seed):
    unit = stats.qmc.LatinHypercube(len(source.bounds), seed=seed).random(n)
    return stats.qmc.scale(unit, *source.bounds.T)


def learned(is_suggested, job, seed):
    """Return the error on suggested runs, or on as many of a Latin hypercube."""
    model = st.TangentSurrogate(random_state=seed)
    if job is None:
        return _learned_from_pool(is_suggested, model, seed)
    source, size = job
    X = (draw := first_runs(source, seed)).X
    for _ in range(N_BATCHES * is_suggested):
        X = np.vstack([X, fitted(model, *source.run(X)).suggest(source.bounds, size)])
    X = X if is_suggested else hypercube(source, len(X) + N_BATCHES * size, seed)
    return draw.error(fitted(model, *source.run(X)).predict(draw.X_test))


def _learned_from_pool(is_suggested, model, seed):
    """A pool has no hypercube, so the other design is a random one."""
    draw = CASES["airfoil"].draw(seed, 2000)
    rows = np.arange(34 if is_suggested else 34 + 8 * N_BATCHES)
    for _ in range(N_BATCHES * is_suggested):
        fitted(model, draw.X[rows], draw.y[rows], draw.dy[rows])
        chosen = model.suggest(n_points=8, candidates=draw.X)
        rows = np.append(rows, [(row == draw.X).all(axis=1).argmax() for row in chosen])
    fitted(model, draw.X[rows], draw.y[rows], draw.dy[rows])
    return draw.error(model.predict(draw.X_test))


def by_suggest(source, X, seed, n_steps):
    model = st.TangentSurrogate(warm_start=True, random_state=seed)
    for _ in range(n_steps):
        fitted(model, *source.run(X))
        X = np.vstack([X, model.suggest(source.bounds, goal="minimize")])
    return X


def by_descent(source, X, seed, budget):
    """Run L-BFGS-B from the best first run, then from the next, in scaled units."""
    y, low, span = (
        source.run(X)[1][:, 0],
        source.bounds[:, 0],
        np.ptp(source.bounds, axis=1),
    )
    seen = {tuple(((row - low) / span).round(12)): row for row in X}

    def cost(unit):
        row = seen.setdefault(tuple(unit.round(12)), low + span * unit)
        _, value, slope = source.run(row[None])
        return value.item() / y.std(), slope[0, 0] * span / y.std()

    for start in X[y.argsort()]:
        if len(seen) < len(X) + budget:
            minimize(cost, (start - low) / span, jac=True, bounds=[(0, 1)] * len(low))
    return np.array(list(seen.values()))[: len(X) + budget]


def optimum_gap(optimiser, source, seed):
    """Return the best run's gap to the optimum, over the function's deviation."""
    many = source(100, np.random.default_rng(0))
    least = source.values(by_descent(source, many.X, 0, 4000)).min()
    X = optimiser(source, first_runs(source, seed).X, seed, N_STEPS)
    return max(source.values(X).min() - least, 0) / many.y_test.std()


def joined(has_cheap, name, seed):
    """Return the error from a few expensive runs, alone or beside cheap ones."""
    source, n_few = TO_LEARN[name][0], 8
    draw = source(5 * n_few, np.random.default_rng(seed), True)
    slope = np.random.default_rng(0).standard_normal(draw.X.shape[1])
    slope *= 0.3 * draw.y.std() / (np.sqrt(len(slope)) * draw.X.std(axis=0))
    # The cheap model is a fifth too low, and tilted.
    y = np.c_[draw.y, 0.8 * draw.y[:, 0] + draw.X @ slope]
    dy = np.concatenate([draw.dy, 0.8 * draw.dy + slope], axis=1)
    y[n_few:, 0] = dy[n_few:, 0] = np.nan
    runs = (
        (draw.X, y, dy)
        if has_cheap
        else (draw.X[:n_few], y[:n_few, :1], dy[:n_few, :1])
    )
    model = fitted(st.TangentSurrogate(random_state=seed), *runs)
    return draw.error(model.predict(draw.X_test)[:, 0])


def in_space(problem, X, seed, corner, n_steps):
    bounds = [*map(tuple, problem.source.bounds)]
    for j in problem.integers:
        bounds[j] = stats.randint(bounds[j][0], bounds[j][1] + 1)
    levels = problem.discrete[len(problem.integers) :]
    for j in levels:
        bounds[j] = list(range(problem.n_levels))
    model = st.TangentSurrogate(
        categorical_features=levels, warm_start=True, random_state=seed
    )
    for _ in range(n_steps):
        _, y, dy = problem.source.run(X)
        fitted(model, X, y, dy)
        goal = dict.fromkeys(range(y.shape[1]), "minimize")
        X = np.vstack(
            [X, model.suggest(bounds, goal=goal, input_constraints=problem.constraint)]
        )
    return X


def _front(costs):
    """Return the rows that no other beats in every cost."""
    costs, kept = costs[np.argsort(costs.sum(axis=1))], []
    while len(costs):
        kept.append(costs[0])
        costs = costs[(costs < costs[0]).any(axis=1)]
    return np.array(kept)


def shortfall(planner, problem, seed):
    """Return the share of the true front's hypervolume that the runs lack."""
    front = _front(problem.costs(problem.random(60_000, 99)))
    front = front[:: 1 + len(front) // 300]
    corner = front.max(axis=0) + 0.1 * np.ptp(front, axis=0)
    X, volume = (
        planner(problem, problem.first(seed), seed, corner, N_IN_SPACE),
        _optimisers().hypervolume,
    )
    return 1 - volume(problem.costs(X), corner) / volume(front, corner)


def gap(planner, problem, seed):
    """Return the best run's distance from the optimum, over the costs' deviation."""
    costs = problem.costs(X := problem.random(20_000, 99))[:, 0]
    bounds, start = problem.source.bounds.copy(), X[costs.argmin()]
    bounds[problem.discrete] = start[problem.discrete, None]
    least = minimize(
        lambda x: problem.costs(x[None]).item(),
        start,
        method="SLSQP",
        bounds=bounds,
        constraints=problem.constraint or (),
        tol=1e-14,
    ).fun
    X = planner(problem, problem.first(seed), seed, None, N_IN_SPACE)
    assert (X[:, problem.discrete] % 1 == 0).all()
    if limit := problem.constraint:
        values = limit.fun(X.T) if hasattr(limit, "fun") else X.sum(axis=1)
        assert np.allclose(values, values.clip(limit.lb, limit.ub), 0, 1e-7)
    return max(problem.costs(X).min() - least, 0) / costs.std()


def misjudged(judge, source, seed):
    """Return the wrongly judged rows over those that fail, after twelve more runs."""
    d, rng = len(source.bounds), np.random.default_rng(seed)
    rows = rng.standard_normal((100_000, d)).clip(-4.5, 4.5)
    fails = source.values(rows)[:, 0] < 0
    margins = judge(source, hypercube(source, d + 6, seed), rows, seed).ravel()
    return max(((margins < 0) != fails).sum(), 0.5) / fails.sum()


def near_boundary(source, X, rows, seed):
    model, inputs = st.TangentSurrogate(random_state=seed), [stats.norm()] * X.shape[1]
    for _ in range(4):
        fitted(model, *source.run(X))
        more = model.suggest(inputs, 3, goal="boundary", constraints={0: (0, None)})
        X = np.vstack([X, more])
    return fitted(model, *source.run(X)).predict(rows)


def on_hypercube(source, X, rows, seed):
    runs = source.run(hypercube(source, len(X) + 12, seed))
    return fitted(st.TangentSurrogate(random_state=seed), *runs).predict(rows)


def by_kriging(source, X, rows, seed):
    for _ in range(13):
        kernel = ConstantKernel() * RBF(np.full(X.shape[1], 3.0))
        process = GaussianProcessRegressor(kernel, alpha=1e-8, normalize_y=True)
        mean, std = process.fit(X, source.values(X)[:, 0]).predict(rows, True)
        X = np.vstack([X, rows[np.argmin(np.abs(mean) / std.clip(1e-12))]])
    return mean


def _planned(measure, problems, loss, floor, quick):
    peers = {
        "Latin hypercube": lambda problem, X, seed, _, n: problem.random(
            len(X) + n, seed
        ),
        "BoTorch": lambda *given: _optimisers().in_space(*given),
    }
    peers = {name: partial(measure, planner) for name, planner in peers.items()}
    return Suite(
        problems,
        {"suggest": partial(measure, in_space)},
        peers,
        loss,
        floor,
        2,
        quick=quick,
    )


SUITES = {
    "accuracy": Suite(
        TO_LEARN | {"airfoil pool": None},
        {"suggest": partial(learned, True), "Latin hypercube": partial(learned, False)},
        n_seeds=5,
        average=np.median,
        quick=["branin"],
    ),
    "optimum": Suite(
        TO_MINIMISE,
        {"suggest": partial(optimum_gap, by_suggest)},
        {
            "EGO": partial(optimum_gap, lambda *given: _optimisers().by_ego(*given)),
            "BoTorch": partial(
                optimum_gap, lambda *given: _optimisers().by_botorch(*given)
            ),
            "L-BFGS-B": partial(optimum_gap, by_descent),
        },
        loss="gap",
        floor=1e-6,
        n_seeds=5,
        average=np.median,
        quick=["branin", "six-hump camel"],
    ),
    "fidelities": Suite(
        ["franke", "ishigami", "Duffing oscillator"],
        {
            "8 expensive runs": partial(joined, False),
            "With 40 cheap": partial(joined, True),
        },
        average=np.median,
        quick=["franke"],
    ),
    "fronts": _planned(shortfall, FRONTS, "shortfall", 1e-3, ["Branin and Currin"]),
    "mixed": _planned(gap, MIXED, "gap", 1e-6, ["inside a ball"]),
    "boundary": Suite(
        MARGINS,
        {
            "suggest": partial(misjudged, near_boundary),
            "Latin hypercube": partial(misjudged, on_hypercube),
        },
        {"Kriging with U": partial(misjudged, by_kriging)},
        loss="misjudged share",
        floor=1e-3,
        n_seeds=2,
    ),
}

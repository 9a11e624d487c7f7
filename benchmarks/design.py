"""Choosing runs: `suggest` beside a Latin hypercube, and beside other optimisers."""

import contextlib
import copy
import io

import numpy as np
import torch
from botorch.acquisition import LogExpectedImprovement
from botorch.fit import fit_gpytorch_mll
from botorch.models import SingleTaskGP
from botorch.models.transforms import Normalize
from botorch.optim import optimize_acqf
from cases import (
    CASES,
    analytic,
    borehole,
    branin,
    franke,
    ishigami,
    oscillator,
    plate,
    rosenbrock,
)
from gpytorch.mlls import ExactMarginalLogLikelihood
from report import in_parallel, main, mean_ratio, saved, table, timed
from scipy.optimize import minimize
from scipy.stats import qmc
from smt.applications import EGO
from smt.design_space import DesignSpace
from smt.surrogate_models import KRG

from sktangent import Tangents, TangentSurrogate

DRAWS = range(5)
# Each loop starts from 2d + 2 random runs. The accuracy loop adds batches.
N_BATCHES, N_STEPS = 3, 12


@analytic([-2, -1.2], [2, 1.2])
def camel(a, b):
    return (4 - 2.1 * a**2 + a**4 / 3) * a**2 + a * b + 4 * (b**2 - 1) * b**2


@analytic([-4] * 4, [4] * 4)
def styblinski_tang(*x):
    x = np.array(x)
    return (x**4 - 16 * x**2 + 5 * x).sum(0) / 2


@analytic([-2] * 8, [2] * 8)
def bowl(*x):
    """A tilted bowl with ripples."""
    rng = np.random.default_rng(0)
    z = rng.standard_normal((8, 8)) / 3 @ (np.array(x) - rng.uniform(-1, 1, (8, 1)))
    return (z**2).sum(0) / 4 - np.cos(2 * z[:3]).sum(0) / 2


# The function, and the runs in a batch.
TO_LEARN = {
    "franke": (franke, 8),
    "branin": (branin, 6),
    "ishigami": (ishigami, 10),
    "Duffing oscillator": (oscillator, 8),
    "borehole": (borehole, 5),
    "heated plate": (plate, 5),
}
TO_MINIMISE = {
    "branin": branin,
    "six-hump camel": camel,
    "ishigami": ishigami,
    "Styblinski-Tang": styblinski_tang,
    "rosenbrock": rosenbrock,
    "rippled bowl": bowl,
}


def fitted(model, X, y, dy):
    return model.fit(X, y, tangents=Tangents.from_jacobian(X, y, dy))


def first_runs(source, seed):
    return source(2 * len(source.bounds) + 2, np.random.default_rng(seed), True)


@saved
def learned(name, seed):
    """Return the error on suggested runs, and on as many of a Latin hypercube."""
    model = TangentSurrogate(random_state=seed)
    if name == "airfoil pool":
        return _learned_from_pool(model, seed)
    source, size = TO_LEARN[name]
    X = (draw := first_runs(source, seed)).X
    for _ in range(N_BATCHES):
        X = np.vstack([X, fitted(model, *source.run(X)).suggest(source.bounds, size)])
    unit = qmc.LatinHypercube(X.shape[1], seed=seed).random(len(X))
    designs = X, qmc.scale(unit, *source.bounds.T)
    return [
        draw.error(fitted(model, *source.run(X)).predict(draw.X_test)) for X in designs
    ]


def _learned_from_pool(model, seed):
    """A pool has no hypercube, so the other design is a random one."""
    draw = CASES["airfoil"].draw(seed, 2000)
    rows = np.arange(34)

    def error(rows):
        return draw.error(
            fitted(model, draw.X[rows], draw.y[rows], draw.dy[rows]).predict(
                draw.X_test
            )
        )

    for _ in range(N_BATCHES):
        error(rows)
        chosen = model.suggest(n_points=8, candidates=draw.X)
        rows = np.append(rows, [(row == draw.X).all(axis=1).argmax() for row in chosen])
    return [error(rows), error(np.arange(len(rows)))]


def accuracy():
    names = [*TO_LEARN, "airfoil pool"]
    ours, plain = np.median(in_parallel(learned, names, DRAWS), axis=1).T
    rows = [*zip(names, plain, ours, ours / plain, strict=True)]
    rows.append(["geometric mean", "", "", mean_ratio(ours, plain)])
    table("For accuracy", ["Function", "Latin hypercube", "suggest", "Ratio"], rows)


def by_suggest(source, X, seed):
    model = TangentSurrogate(warm_start=True, random_state=seed)
    for _ in range(N_STEPS):
        fitted(model, *source.run(X))
        X = np.vstack([X, model.suggest(source.bounds, goal="minimize")])
    return X


def by_ego(source, X, seed):
    space = DesignSpace(source.bounds, seed=seed)
    kriging = KRG(design_space=space, print_global=False, n_start=3)
    ego = EGO(
        n_iter=N_STEPS, criterion="EI", xdoe=X, surrogate=kriging, n_start=10, seed=seed
    )
    with contextlib.redirect_stdout(io.StringIO()):
        return ego.optimize(fun=lambda rows: source.run(rows)[1])[3]


def by_botorch(source, X, seed):
    torch.manual_seed(seed)
    torch.set_num_threads(1)
    box = torch.tensor(source.bounds.T)
    for _ in range(N_STEPS):
        gains = -torch.tensor(source.run(X)[1])
        process = SingleTaskGP(
            torch.tensor(X), gains, input_transform=Normalize(X.shape[1], bounds=box)
        )
        fit_gpytorch_mll(ExactMarginalLogLikelihood(process.likelihood, process))
        criterion = LogExpectedImprovement(process, gains.max())
        row, _ = optimize_acqf(criterion, box, q=1, num_restarts=10, raw_samples=512)
        X = np.vstack([X, row.numpy()])
    return X


def by_descent(source, X, seed, budget=N_STEPS):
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


OPTIMISERS = {
    "EGO": by_ego,
    "BoTorch": by_botorch,
    "L-BFGS-B": by_descent,
    "suggest": by_suggest,
}


@saved
def least_value(optimiser, name, seed):
    source = TO_MINIMISE[name]
    return source.run(OPTIMISERS[optimiser](source, first_runs(source, seed).X, seed))[
        1
    ].min()


def _gaps(name, seed):
    """Return each one's distance from the optimum, over the function's deviation."""
    source = TO_MINIMISE[name]
    many = source(100, np.random.default_rng(0))
    least = source.run(by_descent(source, many.X, 0, budget=4000))[1].min()
    found = np.array([least_value(optimiser, name, seed) for optimiser in OPTIMISERS])
    return (found - least).clip(0) / many.y_test.std()


def optimum():
    gaps = np.median(in_parallel(_gaps, TO_MINIMISE, DRAWS), axis=1)
    rows = [
        [f"{name}; {len(source.bounds)}", *row]
        for (name, source), row in zip(TO_MINIMISE.items(), gaps, strict=True)
    ]
    table("For an optimum", ["Function; inputs", *OPTIMISERS], rows)


@saved
def refitted(name, seed):
    draw, model = CASES[name].draw(seed), TangentSurrogate(random_state=seed)
    runs = draw.X, draw.y, draw.dy
    warm = fitted(copy.copy(model), *(table[:-1] for table in runs))
    warm.set_params(warm_start=True)
    times = [timed(fitted, each, *runs) for each in (model, warm)]
    cold, quick = (draw.error(each.predict(draw.X_test)) for each in (model, warm))
    return [times[1] / times[0], quick / cold]


def refits():
    names = ["branin", "franke", "borehole", "epidemic"]
    found = np.median(in_parallel(refitted, names, range(3)), axis=1)
    rows = [[name, *row] for name, row in zip(names, found, strict=True)]
    table("A warm refit, over a cold one", ["Case", "Time", "Error"], rows)


@saved
def joined(name, seed):
    """Return the error from a few expensive runs, alone and beside cheap ones."""
    source, n_few = TO_LEARN[name][0], 8
    draw = source(5 * n_few, np.random.default_rng(seed), True)
    slope = np.random.default_rng(0).standard_normal(draw.X.shape[1])
    slope *= 0.3 * draw.y.std() / (np.sqrt(len(slope)) * draw.X.std(axis=0))
    # The cheap model is a fifth too low, and tilted.
    y = np.c_[draw.y, 0.8 * draw.y[:, 0] + draw.X @ slope]
    dy = np.concatenate([draw.dy, 0.8 * draw.dy + slope], axis=1)
    y[n_few:, 0] = dy[n_few:, 0] = np.nan
    model = TangentSurrogate(random_state=seed)
    fitted(model, draw.X[:n_few], y[:n_few, 0], dy[:n_few, 0])
    alone = draw.error(model.predict(draw.X_test))
    return [alone, draw.error(fitted(model, draw.X, y, dy).predict(draw.X_test)[:, 0])]


def fidelities():
    names = ["franke", "ishigami", "Duffing oscillator"]
    found = np.median(in_parallel(joined, names, range(3)), axis=1)
    rows = [[name, a, b, b / a] for name, (a, b) in zip(names, found, strict=True)]
    table(
        "Cheap and expensive runs",
        ["Function", "8 expensive runs", "With 40 cheap", "Ratio"],
        rows,
    )


if __name__ == "__main__":
    sections = [accuracy, optimum, refits, fidelities]
    main(__doc__, {section.__name__: section for section in sections})

"""Real design spaces, several objectives, and uncertainty, beside the peers."""

import itertools
import tracemalloc
from typing import NamedTuple

import numpy as np
import torch
from botorch.acquisition import LogExpectedImprovement
from botorch.acquisition.multi_objective.logei import (
    qLogNoisyExpectedHypervolumeImprovement,
)
from botorch.fit import fit_gpytorch_mll
from botorch.models import SingleTaskGP
from botorch.models.transforms import Normalize
from botorch.optim import optimize_acqf, optimize_acqf_discrete
from botorch.sampling import SobolQMCNormalSampler
from botorch.utils.multi_objective.box_decompositions import DominatedPartitioning
from cases import CASES, analytic, borehole, branin, epidemic, ishigami, otl_circuit
from gpytorch.mlls import ExactMarginalLogLikelihood
from report import in_parallel, main, mean_ratio, saved, table, timed
from scipy import stats
from scipy.optimize import LinearConstraint, NonlinearConstraint, minimize
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel
from surrogates import default_fit

from sktangent import Tangents, TangentSurrogate, propagate_uncertainty
from sktangent._surrogate._goals._pareto import is_undominated

DRAWS, N_STEPS = range(2), 10


class Problem(NamedTuple):
    """Costs to lower. Some columns are `integers`, and the last may have levels."""

    source: object
    integers: tuple = ()
    n_levels: int = 0
    constraint: object = None

    @property
    def discrete(self):
        return [*self.integers, *[len(self.source.bounds) - 1] * (self.n_levels > 0)]

    def rows(self, unit):
        """Return the feasible rows among points of the unit cube."""
        (low, high), columns = self.source.bounds.T, self.discrete
        X = low + unit * (high - low)
        X[:, columns] = np.floor(low + unit * (high - low + 1))[:, columns]
        if self.constraint is None:
            return X
        if isinstance(self.constraint, LinearConstraint):  # A mixture.
            return np.log(unit) / np.log(unit).sum(axis=1, keepdims=True)
        return X[self.constraint.fun(X.T) <= self.constraint.ub]

    def random(self, count, seed):
        d = len(self.source.bounds)
        rows = self.rows(stats.qmc.LatinHypercube(d, seed=seed).random(count))
        while len(rows) < count:
            rows = np.vstack([rows, self.random(count - len(rows), seed + 1000)])
        return rows

    def first(self, seed):
        X = self.random(2 * len(self.source.bounds) + 2, seed)
        if self.n_levels:
            X[:, -1] = np.arange(len(X)) % self.n_levels
        return X

    def costs(self, X):
        return self.source.values(X)


def pick(level, *values):
    return np.array(values)[np.real(level).round().astype(int)]


def _beam(width, height, wall, webs, material):
    """The mass and the sag of a 2 m box cantilever under 10 kN."""
    b, h, t = width / 1e3, height / 1e3, wall / 1e3
    stiffness, inner = pick(material, 210e9, 70e9, 114e9), h - 2 * t
    inertia = (b * h**3 - (b - webs * t) * inner**3) / 12
    sag = 1e7 / stiffness * (8 / 3 / inertia + 5.2 / (webs * t * inner))
    return 2 * pick(material, 7850, 2700, 4430) * (2 * b + webs * inner) * t, sag


BEAM_BOX = [40, 80, 2, 2, 0], [150, 250, 10, 4, 2]


@analytic(*BEAM_BOX)
def box_beam(*x):
    return np.log(_beam(*x))


@analytic(*BEAM_BOX)
def stiff_beam(*x):
    mass, sag = _beam(*x)
    return np.log(mass + 2 * sag)


@analytic([0.05, 0.05], [1, 1])
def branin_currin(a, b):
    rise = (2300 * a**3 + 1900 * a**2 + 2092 * a + 60) / (
        100 * a**3 + 500 * a**2 + 4 * a + 20
    )
    u, v = 15 * a - 5, 15 * b
    valley = (v - 5.1 * u**2 / (4 * np.pi**2) + 5 * u / np.pi - 6) ** 2
    return valley + 9.6 * np.cos(u) + 10, (1 - np.exp(-0.5 / b)) * rise


@analytic([0] * 4, [1] * 4)
def sphere(a, b, c, d):
    """DTLZ2, with three objectives."""
    radius, u, v = 1 + (c - 0.5) ** 2 + (d - 0.5) ** 2, np.pi / 2 * a, np.pi / 2 * b
    return radius * np.array([np.cos(u) * np.cos(v), np.cos(u) * np.sin(v), np.sin(u)])


@analytic([1, 2**0.5, 2**0.5, 1], [3] * 4)
def four_bars(a, b, c, d):
    root = 2**0.5
    return 2 * a + root * b + np.sqrt(
        c
    ) + d, 2 / a + 2 * root / b - 2 * root / c + 2 / d


@analytic([-1.5] * 3, [1.5] * 3)
def two_wells(*x):
    """Fonseca and Fleming's."""
    return [1 - np.exp(-((np.array(x) + s * 3**-0.5) ** 2).sum(0)) for s in (1, -1)]


@analytic([-5, 0, 0], [10, 15, 2])
def three_branins(a, b, kind):
    valley = b - 5.1 * a**2 / (4 * np.pi**2) + 5 * a / np.pi - 6
    plain = valley**2 + 9.6 * np.cos(a) + 10
    return (
        pick(kind, 1, 0.6, 1.5) * plain
        + pick(kind, 0, 4, -3)
        + pick(kind, 0, 0.3, 0.5) * a
    )


@analytic([0, 0, 0, -2], [8, 8, 1, 2])
def gears(i, j, a, b):
    return (
        (i - 2.6 - 2 * a) ** 2 / 4
        + (j - i - 1.3) ** 2 / 6
        + np.cosh(b - a)
        + np.sin(4 * a)
    )


@analytic([0] * 4, [1] * 4)
def blend(a, b, c, d):
    return a + 0.5 * c - 4 * a * b - 3 * b * d + 2 * c * d - 20 * a * b * d + np.exp(b)


@analytic([-2] * 3, [2] * 3)
def in_a_ball(a, b, c):
    return np.sin(2 * a) + (b - 1.5) ** 2 / 2 + np.exp(c / 2) + a * c / 3


FRONTS = {
    "box beam": Problem(box_beam, (3,), 3),
    "Branin and Currin": Problem(branin_currin),
    "DTLZ2": Problem(sphere),
    "four-bar truss": Problem(four_bars),
    "Fonseca and Fleming": Problem(two_wells),
}
MIXED = {
    "beam: an integer and a material": Problem(stiff_beam, (3,), 3),
    "three kinds of branin": Problem(three_branins, (), 3),
    "gears: two integers": Problem(gears, (0, 1)),
    "a mixture of four": Problem(
        blend, constraint=LinearConstraint(np.ones((1, 4)), 1, 1)
    ),
    "inside a ball": Problem(
        in_a_ball, constraint=NonlinearConstraint(lambda x: (x**2).sum(0), -np.inf, 2)
    ),
}
PROBLEMS = FRONTS | MIXED


def by_suggest(problem, X, seed, corner):
    bounds = [*map(tuple, problem.source.bounds)]
    for j in problem.integers:
        bounds[j] = stats.randint(bounds[j][0], bounds[j][1] + 1)
    levels = problem.discrete[len(problem.integers) :]
    for j in levels:
        bounds[j] = list(range(problem.n_levels))
    model = TangentSurrogate(
        categorical_features=levels, warm_start=True, random_state=seed
    )
    for _ in range(N_STEPS):
        _, y, dy = problem.source.run(X)
        model.fit(X, y, tangents=Tangents.from_jacobian(X, y, dy))
        goal = dict.fromkeys(range(y.shape[1]), "minimize")
        X = np.vstack(
            [X, model.suggest(bounds, goal=goal, input_constraints=problem.constraint)]
        )
    return X


def by_botorch(problem, X, seed, corner):
    """Continuous problems get its optimiser, and the others 4,000 new feasible rows."""
    torch.manual_seed(seed)
    torch.set_num_threads(1)

    def encoded(X):
        levels = X[:, -1:] == np.arange(problem.n_levels)
        return torch.tensor(np.c_[X[:, : X.shape[1] - (problem.n_levels > 0)], levels])

    for step in range(N_STEPS):
        gains, rows = -torch.tensor(problem.costs(X)), encoded(X)
        pool = problem.random(4000, 100 * seed + step + 10)
        box = torch.stack(encoded(pool).aminmax(dim=0))
        model = SingleTaskGP(
            rows, gains, input_transform=Normalize(len(box.T), bounds=box)
        )
        fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))
        if corner is None:
            criterion = LogExpectedImprovement(model, gains.max())
        else:
            sampler = SobolQMCNormalSampler(torch.Size([32]))
            criterion = qLogNoisyExpectedHypervolumeImprovement(
                model, (-corner).tolist(), rows, sampler, prune_baseline=True
            )
        if problem.discrete or problem.constraint:
            row = optimize_acqf_discrete(criterion, 1, choices := encoded(pool))[0]
            row = pool[(choices == row).all(axis=1).numpy().argmax()]
        else:
            options = {"maxiter": 30}
            row = optimize_acqf(criterion, box, 1, 4, 256, options)[0].numpy()
        X = np.vstack([X, row])
    return X


def by_hypercube(problem, X, seed, corner):
    return problem.random(len(X) + N_STEPS, seed)


PLANNERS = {
    "Latin hypercube": by_hypercube,
    "BoTorch": by_botorch,
    "suggest": by_suggest,
}


def hypervolume(costs, corner):
    boxes = DominatedPartitioning(-torch.tensor(corner), -torch.tensor(costs))
    return boxes.compute_hypervolume().item()


@saved
def shortfall(job, seed):
    """Return the share of the true front's hypervolume that the runs lack."""
    problem = FRONTS[job[0]]
    costs = problem.costs(problem.random(60_000, 99))
    front = costs[is_undominated(costs)]
    front = front[:: 1 + len(front) // 300]
    corner = front.max(axis=0) + 0.1 * np.ptp(front, axis=0)
    X = PLANNERS[job[1]](problem, problem.first(seed), seed, corner)
    return 1 - hypervolume(problem.costs(X), corner) / hypervolume(front, corner)


@saved
def gap(job, seed):
    """Return the best run's distance from the optimum, over the costs' deviation."""
    problem = MIXED[job[0]]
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
    X = PLANNERS[job[1]](problem, problem.first(seed), seed, None)
    assert (X[:, problem.discrete] % 1 == 0).all()
    if limit := problem.constraint:
        values = limit.fun(X.T) if hasattr(limit, "fun") else X.sum(axis=1)
        assert np.allclose(values, values.clip(limit.lb, limit.ub), 0, 1e-7)
    return max(problem.costs(X).min() - least, 0) / costs.std()


def _compared(title, function, names):
    jobs = list(itertools.product(names, PLANNERS))
    found = in_parallel(function, jobs, DRAWS).mean(axis=1).reshape(len(names), -1)
    ratios = found[:, 2].clip(1e-12) / found[:, 1].clip(1e-12)
    rows = [*zip(names, *found.T, ratios, strict=True)]
    rows.append(["geometric mean", "", "", "", mean_ratio(ratios, 1)])
    table(title, ["Problem", *PLANNERS, "Over BoTorch"], rows)


def fronts():
    _compared("The shortfall in hypervolume. Target: 0.5", shortfall, FRONTS)


def mixed():
    _compared("The gap to the optimum. Target: ahead on four", gap, MIXED)


@analytic([-4.5] * 6, [4.5] * 6)
def oscillator(*z):
    """The margin of an undamped oscillator under a pulse, in standard normal inputs."""
    m, first, second, reach, force, t = np.c_[[1, 1, 0.1, 0.5, 1, 1]] + np.c_[
        [0.05, 0.1, 0.01, 0.05, 0.2, 0.2]
    ] * np.array(z)
    w = np.sqrt((first + second) / m)
    return 3 * reach - 1.58 * force / (m * w**2) * np.sin(w * t / 2)


@analytic([-4.5] * 2, [4.5] * 2)
def wavy(a, b):
    return 3.6 - b + np.sin(2.5 * a) - 0.05 * a**2 * b


@analytic([-4.5] * 4, [4.5] * 4)
def resonance(a, b, c, d):
    ratio, damping = 0.6 * np.exp(0.1 * a - 0.05 * b), 0.1 * np.exp(0.2 * c)
    return 1 - 0.29 * (1 + 0.1 * d) / np.sqrt(
        (1 - ratio**2) ** 2 + (2 * damping * ratio) ** 2
    )


MARGINS = {"oscillator": oscillator, "wavy": wavy, "resonance": resonance}


@saved
def misjudged(name, seed):
    """Return Pf, and each design's wrongly judged rows over the rows that fail."""
    source, rng = MARGINS[name], np.random.default_rng(seed)
    d, model = len(source.bounds), TangentSurrogate(random_state=seed)
    rows = rng.standard_normal((100_000, d)).clip(-4.5, 4.5)
    fails = source.values(rows)[:, 0] < 0

    def hypercube(n):
        return stats.qmc.scale(
            stats.qmc.LatinHypercube(d, seed=seed).random(n), *source.bounds.T
        )

    def fitted(X):
        _, y, dy = source.run(X)
        return model.fit(
            X, y[:, 0], tangents=Tangents.from_jacobian(X, y[:, 0], dy[:, 0])
        )

    X = kriged = hypercube(d + 6)
    for _ in range(4):
        more = fitted(X).suggest(
            [stats.norm()] * d, 3, goal="boundary", constraints={0: (0, None)}
        )
        X = np.vstack([X, more])
    while True:
        kernel = ConstantKernel() * RBF(np.full(d, 3.0))
        process = GaussianProcessRegressor(kernel, alpha=1e-8, normalize_y=True)
        mean, std = process.fit(kriged, source.run(kriged)[1][:, 0]).predict(rows, True)
        if len(kriged) == len(X):
            break
        kriged = np.vstack([kriged, rows[np.argmin(np.abs(mean) / std.clip(1e-12))]])
    found = fitted(hypercube(len(X))).predict(rows), mean, fitted(X).predict(rows)
    return [
        fails.mean(),
        *(max(((g < 0) != fails).sum(), 0.5) / fails.sum() for g in found),
    ]


def boundary():
    found = in_parallel(misjudged, MARGINS, DRAWS).mean(axis=1)
    ratios = found[:, 3] / found[:, 1:3].min(axis=1)
    header = [
        "Margin",
        "Failure probability",
        "Latin hypercube",
        "Kriging with U",
        "suggest",
    ]
    rows = [*zip(MARGINS, *found.T, ratios, strict=True)]
    table(
        "Misjudged rows over failed rows. Target: 0.5",
        [*header, "Over the better"],
        rows,
    )


STUDIES = {
    "branin": (branin, 12),
    "ishigami": (ishigami, 35),
    "borehole": (borehole, 10),
    "circuit": (otl_circuit, 8),
    "epidemic": (epidemic, 15),
}
STATISTICS = ["mean", "std", "first_order", "total_order", "probability"]


@saved
def true_statistics(name, seed):
    source = STUDIES[name][0]
    dists = [stats.uniform(low, high - low) for low, high in source.bounds]
    unit = stats.qmc.Sobol(len(dists), seed=0).random_base2(17)
    y = source.values(stats.qmc.scale(unit, *source.bounds.T))[:, 0]
    found = stats.sobol_indices(
        func=lambda x: source.values(x.T).T, n=2**15, dists=dists, random_state=0
    )
    j = found.total_order.argmax()
    indices = found.first_order[j], found.total_order[j]
    return [y.mean(), y.std(), *indices, 0.95, np.quantile(y, 0.95), int(j)]


@saved
def intervals(name, seed):
    """Return each statistic's truth, estimate, low and high."""
    (source, n), (*truth, limit, j) = STUDIES[name], true_statistics(name, 0)
    model = default_fit(TangentSurrogate, source(n, np.random.default_rng(seed)), seed)[
        0
    ]
    inputs = [stats.uniform(low, high - low) for low, high in source.bounds]
    result = propagate_uncertainty(
        model, inputs, limits={0: (None, limit)}, random_state=seed
    )
    found = (np.reshape(getattr(result, name), (3, -1)) for name in STATISTICS)
    return [
        [t, *ends[:, j % ends.shape[1]]] for t, ends in zip(truth, found, strict=True)
    ]


def propagation():
    in_parallel(true_statistics, STUDIES, [0])
    truth, estimate, low, high = in_parallel(intervals, STUDIES, range(6)).T
    covered = 100 * ((low <= truth) & (truth <= high)).mean(axis=(1, 2))
    typical = np.sqrt(((estimate - truth) ** 2).mean(axis=1))
    widths = mean_ratio(np.median(high - low, axis=1).T, typical.T)
    header = ["Statistic", "Covered, %", "Width over the typical error"]
    table(
        "30 fits. Targets: 90% and 10",
        header,
        [*zip(STATISTICS, covered, widths, strict=True)],
    )


@saved
def drawing(name, seed):
    draw = CASES[name].draw(seed, 1000 // (1 + len(CASES[name].draw(0, 2).X.T)))
    model = default_fit(TangentSurrogate, draw, seed)[0]
    X = np.resize(draw.X_test, (100_000, draw.X.shape[1]))
    tracemalloc.start()
    seconds, peak = timed(model.sample_y, X, 100), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return [seconds, peak / 1e6]


def draws():
    names = ["borehole", "Duffing oscillator"]
    rows = [*zip(names, *in_parallel(drawing, names, [0])[:, 0].T, strict=True)]
    table(
        "100 draws at 100,000 rows. Target: 30 s, 1 GB", ["Case", "Seconds", "MB"], rows
    )


if __name__ == "__main__":
    sections = [fronts, mixed, boundary, propagation, draws]
    main(__doc__, {section.__name__: section for section in sections})

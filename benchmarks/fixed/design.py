"""Functions to learn or to minimise, design spaces, and margins of safety."""

from typing import NamedTuple

import numpy as np
from scipy import stats
from scipy.optimize import LinearConstraint, NonlinearConstraint

from .cases import (
    analytic,
    borehole,
    branin,
    franke,
    ishigami,
    oscillator,
    plate,
    rosenbrock,
)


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


@analytic([-4.5] * 6, [4.5] * 6)
def pulse(*z):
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


MARGINS = {"oscillator": pulse, "wavy": wavy, "resonance": resonance}

"""Exact runs that hit a sharp feature, and pairs of simulators of two fidelities."""

from typing import NamedTuple

import numpy as np
from scipy.stats import qmc

from .cases import N_TEST, Draw, analytic, borehole, forrester


@analytic([0.2], [2])
def resonance(x):
    """The amplitude at 1% damping."""
    return 1 / np.sqrt((1 - x**2) ** 2 + (0.02 * x) ** 2)


@analytic([0.2], [2])
def narrow_peak(x):
    return np.sin(2 * x) + 5 / (1 + (100 * (x - 1)) ** 2)


@analytic([0.2], [2])
def saturation(x):
    return np.where(x.real > 1.64, 100, np.sin(2 * x))


def sweep(source, *hits):
    """Return twenty even runs and some more, whatever the seed."""
    X = np.c_[np.sort([*np.linspace(0.2, 2, 20), *hits])]
    return Draw(*source.run(X), *source.run(np.c_[np.linspace(0.2, 2, N_TEST)]))


SHARP = {
    "a resonance that two runs hit": lambda: sweep(resonance, 0.995, 1.006),
    "a peak that one run hits": lambda: sweep(narrow_peak, 1.0),
    "a saturated fifth of the range": lambda: sweep(saturation),
}


class Pair(NamedTuple):
    """Two formulas on a box, and the numbers of their runs. The designs are nested."""

    expensive: object
    cheap: object
    bounds: object
    counts: tuple[int, int]

    def draw(self, seed):
        """Return the rows, both outputs with NaN for no run, and the test's tables."""
        rng, (low, high), (few, n) = (
            np.random.default_rng(seed),
            self.bounds,
            self.counts,
        )
        unit = qmc.LatinHypercube(len(low), seed=rng).random(n)
        # Each expensive run is the cheap one that is farthest from the others.
        picks = [int(unit[:, 0].argmin())]
        while len(picks) < few:
            gaps = np.linalg.norm(unit[:, None] - unit[picks], axis=2).min(axis=1)
            picks.append(int(gaps.argmax()))
        X, X_test = (
            qmc.scale(unit, low, high),
            rng.uniform(low, high, (N_TEST, len(low))),
        )
        Y = np.c_[np.full(n, np.nan), self.cheap(*X.T)]
        Y[picks, 0] = self.expensive(*X[picks].T)
        return X, Y, X_test, self.expensive(*X_test.T)


def _of(source):
    return lambda *x: source.values(np.transpose(x))[:, 0]


def currin(a, b):
    ratio = np.polyval([2300, 1900, 2092, 60], a) / np.polyval([100, 500, 4, 20], a)
    return (1 - np.exp(-0.5 / np.maximum(b, 1e-9))) * ratio


def blurred_currin(a, b):
    shifts = [(i, j) for i in (-0.05, 0.05) for j in (-0.05, 0.05)]
    return sum(currin(a + i, b + j) for i, j in shifts) / 4


def park(a, b, c, d):
    root = np.sqrt(1 + (b + c**2) * d / a**2)
    return a / 2 * (root - 1) + (a + 3 * d) * np.exp(1 + np.sin(c))


def cheap_park(a, b, c, d):
    return (1 + np.sin(a) / 10) * park(a, b, c, d) - 2 * a + b**2 + c**2 + 0.5


def cheap_borehole(rw, r, Tu, Hu, Tl, Hl, L, Kw):
    log = np.log(r / rw)
    return 5 * Tu * (Hu - Hl) / log / (1.5 + 2 * L * Tu / (log * rw**2 * Kw) + Tu / Tl)


def plain_branin(a, b):
    valley = b - 5.1 * a**2 / (4 * np.pi**2) + 5 * a / np.pi - 6
    return valley**2 + 10 * (1 - 1 / (8 * np.pi)) * np.cos(a) + 10


# Forrester and others (2007); Xiong, Qian and Wu (2013); Dong and others (2015).
PAIRS = {
    "forrester": Pair(
        _of(forrester),
        lambda x: _of(forrester)(x) / 2 + 10 * x - 10,
        ([0], [1]),
        (4, 11),
    ),
    "currin": Pair(currin, blurred_currin, ([0, 0], [1, 1]), (8, 30)),
    "branin": Pair(
        lambda a, b: plain_branin(a, b) - 22.5 * b,
        lambda a, b: (
            plain_branin(0.7 * a, 0.7 * b) - 15.75 * b + 20 * (0.9 + a) ** 2 - 50
        ),
        ([-5, 0], [10, 15]),
        (10, 40),
    ),
    "park": Pair(park, cheap_park, ([1e-8, 0, 0, 0], [1] * 4), (8, 50)),
    "borehole": Pair(_of(borehole), cheap_borehole, borehole.bounds.T, (10, 60)),
}

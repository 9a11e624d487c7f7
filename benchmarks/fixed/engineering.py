"""Constrained designs, angles, a molecule, rare failures and inverse problems."""

import itertools

import numpy as np

from . import simulators
from .cases import analytic, borehole, epidemic, oscillator


@analytic([-1] * 3, [1] * 3)
def wing(*x):
    x = np.array(x)
    return 1 + [1, 2, 3] @ (x - 0.3) ** 2, np.sin(x[0]) + x[1] + x[2] ** 2 / 2


@analytic([1] * 4, [5] * 4)
def hock_71(a, b, c, d):
    """Hock and Schittkowski's problem 71."""
    return a * d * (a + b + c) + c, a * b * c * d, a**2 + b**2 + c**2 + d**2


@analytic([1] * 5, [10] * 5)
def stepped_beam(*x):
    """Svanberg's cantilever."""
    return 0.0624 * sum(x), [61, 37, 19, 7, 1] @ np.array(x) ** -3.0


@analytic([0.1, 0.1], [1, 1])
def three_bars(a, b):
    unit = 2 / (2**0.5 * a**2 + 2 * a * b)
    return 100 * (8**0.5 * a + b), (2**0.5 * a + b) * unit, b * unit


@analytic([1] * 10, [35] * 10)
def ten_bars(*areas):
    """The weight, and the tip's deflection over that with all areas at 20."""
    sag, middling = (simulators.truss(*a)[0] for a in (areas, np.full((10, 1), 20.0)))
    return 36 * np.repeat([1, 2**0.5], [6, 4]) @ np.array(areas), sag / middling


# The first output is to be least, and the others have limits.
CONSTRAINED = {
    "drag at a fixed lift": (wing, {1: (1.2, 1.2)}),
    "Hock-Schittkowski 71": (hock_71, {1: (25, np.inf), 2: (40, 40)}),
    "stepped beam": (stepped_beam, {1: (-np.inf, 1)}),
    "three-bar truss": (three_bars, {1: (-np.inf, 2), 2: (-np.inf, 2)}),
    "ten-bar truss": (ten_bars, {1: (-np.inf, 1)}),
}


@analytic([0, 0], [360, 360])
def two_angles(a, b):
    a, b = a * np.pi / 180, b * np.pi / 180
    return np.sin(a) * np.cos(b) + 0.5 * np.cos(a - 2 * b) + np.exp(np.cos(b)) / 3


# Methanol's C, O, the hydroxyl's H and the methyl's three, in ångström.
REST = np.array(
    [[0, 0, 0], [1.43, 0, 0], [1.75, 0.9, 0]]
    + [[-0.36, 1.03 * np.cos(t), 1.03 * np.sin(t)] for t in np.pi * np.r_[1, 3, 5] / 3]
)
PAIRS = np.triu_indices(6, 1)
ORDERS = [[0, 1, 2, *some] for some in itertools.permutations([3, 4, 5])]


def inverse_distances(X):
    atoms = X.reshape(len(X), 6, 3)
    return ((atoms[:, PAIRS[0]] - atoms[:, PAIRS[1]]) ** 2).sum(axis=2) ** -0.5


def pair_permutations():
    """Return how each order of the methyl's hydrogens permutes the distances."""
    places = np.zeros((6, 6), int)
    places[PAIRS] = places.T[PAIRS] = range(15)
    return [places[np.ix_(order, order)][PAIRS].tolist() for order in ORDERS]


def molecule(n, rng):
    """Return hot poses, and a model's energies and their gradients, in eV."""
    rest = inverse_distances(REST[None])[0][pair_permutations()].mean(axis=0)

    def energy(X):
        stretch = 1 - np.exp(-1.8 * (1 / inverse_distances(X) - 1 / rest))
        terms = 4 * rest**3 * stretch**2
        return (
            terms.sum(axis=1)
            + (stretch[:, 2:5] * stretch[:, 6:9]).sum(axis=1) * stretch[:, 0]
        )

    X = REST.ravel() + rng.normal(0, 0.07, (n, 18))
    slopes = [energy(X + 1e-30j * step).imag * 1e30 for step in np.eye(18)]
    return X, energy(X), np.transpose(slopes)


@analytic([-6] * 3, [6] * 3)
def curved_margin(a, b, c):
    return a + 0.1 * (b**2 - c**2) / 2 + 0.3 * np.sin(b)


@analytic([-6] * 6, [6] * 6)
def load_over_strength(*z):
    return (
        np.exp(0.1 * z[0] + 0.05 * z[1]) * (1 + 0.05 * z[2]) / np.exp(0.04 * sum(z[3:]))
    )


@analytic([-6] * 2, [6] * 2)
def saddle(a, b):
    """It fails in two places."""
    return a * b


# Functions of standard normals, and their numbers of runs.
RARE = {
    "curved": (curved_margin, 25),
    "strength": (load_over_strength, 20),
    "two regions": (saddle, 10),
}


@analytic([0.5, 0.5], [2, 2])
def decay(rate, size):
    return size * np.exp(-rate * np.c_[np.linspace(0.1, 2, 8)])


@analytic([0.5, 0.05, 1], [2, 0.5, 3])
def ringing(size, damping, frequency):
    t = np.c_[np.linspace(0.2, 3, 20)]
    return size * np.exp(-damping * t) * np.cos(frequency * t)


INVERSE = {
    "decay": decay,
    "ringing": ringing,
    "borehole": borehole,
    "epidemic": epidemic,
    "oscillator": oscillator,
}

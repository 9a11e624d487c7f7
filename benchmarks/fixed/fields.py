"""Simulators with hundreds of inputs or of outputs, and their exact Jacobians."""

from functools import cache

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu
from scipy.spatial.distance import cdist
from scipy.stats import qmc

from .cases import Case, Draw

N_TEST = 300


def source(simulate, rows):
    """Make a source of simulate(X) → y, dy and rows(n, rng)."""

    def draw(n, rng):
        X, X_test = rows(n, rng), rows(N_TEST, rng)
        (y, dy), (y_test, dy_test) = simulate(X), simulate(X_test)
        m, d = y.size // n, X.shape[1]
        tests = y_test.reshape(-1, m), dy_test[:20].reshape(-1, m, d)
        return Draw(X, y.reshape(n, m), dy.reshape(n, m, d), X_test, *tests)

    return draw


def in_box(low, high):
    def rows(n, rng):
        return qmc.scale(qmc.LatinHypercube(len(low), seed=rng).random(n), low, high)

    return rows


@cache
def grid(side):
    """Return the cells' centres, the two cells of each face, and the differences."""
    cells = np.arange(side**2).reshape(side, side)
    faces = np.hstack([[c[:-1].ravel(), c[1:].ravel()] for c in (cells, cells.T)])
    identity = sparse.identity(side**2, format="csr")
    centres = (np.array(np.divmod(cells.ravel(), side)).T + 0.5) / side
    return centres, faces, identity[faces[0]] - identity[faces[1]]


def random_fields(side, length=0.2, deviation=0.8):
    def rows(n, rng):
        centres = grid(side)[0]
        root = np.linalg.cholesky(np.exp(-cdist(centres, centres) / length))
        return deviation * rng.standard_normal((n, side**2)) @ root.T

    return rows


def pressures(X, probes):
    """Darcy flow with log permeabilities X, a unit source, and two drained sides.

    Return the pressures times a matrix of probes, and their Jacobian by the adjoint.
    """
    side = round(X.shape[1] ** 0.5)
    centres, (a, b), difference = grid(side)
    drain = 2.0 * (np.abs(centres[:, 0] - 0.5) > 0.5 - 1 / side)
    ends = [sparse.identity(side**2, format="csr")[cells].T for cells in (a, b)]
    found = []
    for k in np.exp(X):
        face = 2 / (1 / k[a] + 1 / k[b])
        matrix = difference.T @ sparse.diags(face) @ difference + sparse.diags(
            drain * k
        )
        solve = splu(matrix.tocsc()).solve
        p, adjoints = solve(np.full(side**2, side**-2.0)), solve(probes)
        work = (difference @ adjoints) * (face**2 / 2 * (difference @ p))[:, None]
        slopes = (ends[0] + ends[1]) @ work / k[:, None]
        found.append((p @ probes, -(slopes + adjoints * (drain * k * p)[:, None]).T))
    return map(np.array, zip(*found, strict=True))


def darcy(X):
    return pressures(X, np.full((X.shape[1], 1), 1 / X.shape[1]))


def darcy_field(X):
    return pressures(X, np.eye(X.shape[1]))


def clamped_beam(depths):
    """The compliance of a beam that is clamped at both ends, under an even load."""
    s, softness = (np.arange(d := depths.shape[1]) + 0.5) / d, depths**-3
    lines, free = np.vander(s, 2), s * (1 - s) / 2
    weighed = softness[:, None] * lines.T
    ends = np.linalg.solve(weighed @ lines, (weighed @ free)[..., None])[..., 0]
    energy = softness * (free - ends @ lines.T) ** 2 / d
    return energy.sum(axis=1), -3 * energy / depths


def ridges(X):
    """Three directions matter, and all others a little."""
    d = X.shape[1]
    axes = np.random.default_rng(0).standard_normal((3, d)) * (3 / d) ** 0.5
    a, b, c = axes @ X.T
    rise, wave = np.exp(b / 2), np.cos(c)
    slopes = np.c_[np.cos(a), rise * wave / 2, -rise * np.sin(c)] @ axes
    return np.sin(a) + rise * wave + (X**2).mean(axis=1), slopes + 2 * X / d


def chain(stiffnesses):
    """The lowest frequency of a chain of unit masses and springs, held at one end."""
    d = stiffnesses.shape[1]
    stretch = np.eye(d) - np.eye(d, k=-1)
    sizes, modes = np.linalg.eigh(stretch.T * stiffnesses[:, None] @ stretch)
    frequency = np.sqrt(sizes[:, :1])
    return frequency[:, 0], (modes[:, :, 0] @ stretch.T) ** 2 / (2 * frequency)


def portfolio(X):
    """The value of forty calls on overlapping baskets of assets with log prices X."""
    baskets = np.random.default_rng(1).dirichlet(np.full(X.shape[1], 0.03), 40)
    money = (np.exp(X) @ baskets.T - np.linspace(0.9, 1.15, 40)) / 0.05
    slopes = 1 / (1 + np.exp(-money)) @ baskets * np.exp(X)
    return 0.05 * np.logaddexp(0, money).sum(axis=1), slopes


def markets(n, rng):
    return 0.1 * rng.standard_normal((n, 1)) + 0.15 * rng.standard_normal((n, 300))


def plate(X, side=20):
    """A plate's temperatures. Inputs: a source's place and width, k, and cooling."""
    centres, _, difference = grid(side)
    walls = 2.0 * (np.abs(centres - 0.5) > 0.5 - 1 / side).sum(axis=1)
    laplacian = side**2 * (difference.T @ difference + sparse.diags(walls))
    found = []
    for *place, width, k, cooling in X:
        steps = (centres - place) / width
        squares = (steps**2).sum(axis=1)
        heat = 100 * np.exp(-squares / 2) / (2 * np.pi * width**2)
        solve = splu((k * laplacian + cooling * sparse.identity(side**2)).tocsc()).solve
        T, moves = solve(heat), heat[:, None] * np.c_[steps, squares - 2] / width
        found.append((T, solve(np.c_[moves, -laplacian @ T, -T])))
    return map(np.array, zip(*found, strict=True))


def by_complex_step(formula):
    def simulate(X):
        steps = 1e-30j * np.eye(X.shape[1])
        slopes = [formula(*(X + step).T[..., None]).imag * 1e30 for step in steps]
        return formula(*X.T[..., None]), np.stack(slopes, axis=2)

    return simulate


@by_complex_step
def response(stiffness, damping, second, coupling):
    """The amplitude of a mass with a tuned absorber, at 200 frequencies."""
    w = np.linspace(0.3, 2, 200)
    near, far = stiffness + coupling - w**2, coupling - second * w**2
    real = near * far - coupling**2 - damping**2 * w**2
    return np.sqrt(
        (far**2 + (damping * w) ** 2) / (real**2 + (damping * w * (near + far)) ** 2)
    )


def waves(m):
    """A string with fixed ends, at m points, in ten inputs."""
    s = np.linspace(0, 1, m)

    def shape(*x):
        bump = np.exp(-(((s - 0.5 - 0.15 * x[0]) / (0.25 + 0.05 * x[1])) ** 2))
        modes = sum(
            np.sin(np.pi * j * s + 0.3 * x[j - 1]) * x[j] / j for j in range(2, 10)
        )
        return s * (1 - s) * ((2 + x[2] / 2) * bump + modes)

    return by_complex_step(shape)


def even(d, low, high):
    return in_box([low] * d, [high] * d)


PLATE = in_box([0.25, 0.25, 0.08, 0.5, 1], [0.75, 0.75, 0.2, 2, 30])
TUNING = {
    "darcy": Case(source(darcy, random_fields(16)), 50),
    "clamped beam": Case(source(clamped_beam, even(200, 0.6, 1.4)), 30),
    "ridges": Case(source(ridges, even(500, -1, 1)), 60),
    "plate": Case(source(plate, PLATE), 30),
    "darcy's field": Case(source(darcy_field, random_fields(10)), 40),
    "darcy, 10% noise in both": Case(source(darcy, random_fields(16)), 60, 0.1, 0.1),
}
KEPT_ASIDE = {
    "chain": Case(source(chain, even(150, 0.5, 2)), 30),
    "portfolio": Case(source(portfolio, markets), 80),
    "response": Case(
        source(response, in_box([0.8, 0.1, 0.1, 0.1], [1.3, 0.3, 0.3, 0.3])), 30
    ),
    "string": Case(source(waves(500), even(10, -1, 1)), 40),
}
LARGE = TUNING | KEPT_ASIDE

"""Runs as users have them: wild, mislabelled, repeated, kinked or over decades."""

from dataclasses import replace

import numpy as np

from .cases import (
    Case,
    analytic,
    at_random,
    basket_call,
    borehole,
    branin,
    epidemic,
    franke,
    ishigami,
    otl_circuit,
)


def spoiled(source, spoil):
    """Return a source whose training rows go through spoil(X, y, dy, rng), in place."""

    def draw(n, rng):
        clean = source(n, rng)
        X, y, dy = clean.X.copy(), clean.y.copy(), clean.dy.copy()
        spoil(X, y, dy, rng)
        return replace(clean, X=X, y=y, dy=dy)

    return draw


def wild_values(X, y, dy, rng):
    y[:3] += np.c_[[5, -12, 60]] * y.std()


def wild_partials(X, y, dy, rng):
    dy[3, :, 0] *= 30
    dy[9] *= 8


def failed_runs(X, y, dy, rng):
    y[:3] = dy[:3] = -999


def diverged_run(X, y, dy, rng):
    y[0], dy[0] = 1e7, 2 * dy[1]


def reversed_run(X, y, dy, rng):
    dy[5] *= -1


def wrong_unit(X, y, dy, rng):
    dy[:, :, 0] *= np.pi / 180


def shuffled(X, y, dy, rng):
    dy[:] = rng.permutation(dy)


def logged_thrice(X, y, dy, rng):
    y += 0.2 * y.std() * rng.standard_normal(y.shape)
    dy += 0.3 * dy.std(axis=0) * rng.standard_normal(dy.shape)
    for table in (X, y, dy):
        table[:] = np.resize(table[: len(X) // 3], table.shape)
    X *= 1 + 1e-7 * rng.standard_normal(X.shape)


@analytic([0, 0.5, 0.3], [2, 2, 1])
def contact(load, stiffness, gap):
    """The travel of a spring that meets a stop twenty times as stiff."""
    free = load / stiffness
    return np.where(free.real > gap.real, (load + 20 * gap) / (stiffness + 20), free)


@analytic([0, 0], [20, 1])
def stall(angle, flap):
    """The lift of a wing, which drops by 35% past an angle."""
    lift = 2 * np.pi * np.sin(angle * np.pi / 180) + 0.6 * flap
    return lift * np.where(angle.real + 3 * flap.real > 15, 0.65, 1)


@analytic([0, 0], [1, 1])
def plateau(a, b):
    return np.where(a.real + b.real > 1.6, (a + b - 1.6) ** 2, 0)


@analytic([0, 0], [1, 1])
def peak(a, b):
    return 0.2 * a * b + np.exp(-((a - 0.6) ** 2 + (b - 0.4) ** 2) / 0.005)


@analytic([-1, 0], [1, 1])
def cusp(a, b):
    """Its slopes span decades, though its inputs do not."""
    return np.tanh(60 * a) + 0.3 * b


def decades(n, rng):
    draw = franke(n, rng)
    X, X_test = 10 ** (5 * draw.X), 10 ** (5 * draw.X_test)
    dy = draw.dy / (5 * np.log(10) * X[:, None])
    return replace(draw, X=X, X_test=X_test, dy=dy)


def biased(source, adjoint):
    """Return a source whose gradients are those of another model of the same thing."""

    def draw(n, rng):
        exact = source(n, rng)
        return replace(exact, dy=analytic(*source.bounds.T)(adjoint).run(exact.X)[2])

    return draw


def frozen_borehole(rw, r, Tu, Hu, Tl, Hl, L, Kw):
    """An adjoint with a frozen logarithm, and a radius that its mesh has widened."""
    resistance = 7 + 2.4 * L * Tu / ((rw + 0.01) ** 2 * Kw) + 7 * Tu / Tl
    return 2 * np.pi * Tu * (Hu - Hl) / resistance


def coarse_epidemic(contact, recovery, onset, seeded):
    """Thirty of Euler's steps."""
    healthy, exposed, ill = 1 - seeded, 0 * seeded, seeded
    for _ in range(30):
        new, fallen = 2 * contact * healthy * ill, 2 * onset * exposed
        healthy, exposed = healthy - new, exposed + new - fallen
        ill = ill + fallen - 2 * recovery * ill
    return 1 - healthy


def _beam(depths, stations):
    """The compliance of a cantilever, with its moment taken at some stations."""
    return (stations[:, None] ** 2 / np.array(depths) ** 3).mean(axis=0)


@analytic([0.8] * 20, [1.2] * 20)
def cantilever(*depths):
    return _beam(depths, (np.arange(20) + 0.5) / 20)


def lumped_cantilever(*depths):
    """A mesh four times as coarse."""
    return _beam(depths, (np.arange(20) // 4 * 4 + 2.5) / 20)


@analytic([0, 0], [1, 1])
def buffet_mean(a, b):
    return np.sin(5 * a) * np.cos(3 * b) + a**2


def buffet_noise(X):
    """The scatter of a time-averaged load, which grows a hundredfold."""
    return 0.003 * 100 ** X[:, :1]


def scatter(X, y, dy, rng):
    y += buffet_noise(X) * rng.standard_normal(y.shape)
    dy += 5 * buffet_noise(X)[..., None] * rng.standard_normal(dy.shape)


@analytic([-1] * 4, [1] * 4)
def worst_load(a, b, c, d):
    """The greater of two smooth stresses."""
    first, second = np.exp(0.6 * a) + 0.4 * b * c, 1 + np.sin(d - 0.5 * b)
    return np.where(first.real > second.real, first, second)


@analytic([0] * 3, [1] * 3)
def transition(a, b, c):
    """A drag that jumps by half where the flow turns turbulent."""
    return (1 + a * b + np.cos(2 * c)) * np.where((a + 0.5 * c**2).real > 0.7, 1.5, 1)


# Runs that are right in their way, and that error bars have to cope with.
ROUGH = {
    "contact": Case(contact, 40),
    "stall": Case(stall, 40),
    "worst of two loads": Case(worst_load, 50),
    "transition": Case(transition, 50),
    "buffet": Case(spoiled(buffet_mean, scatter), 100),
    "frozen adjoint": Case(biased(borehole, frozen_borehole), 30),
    "coarse adjoint": Case(biased(epidemic, coarse_epidemic), 40),
    "lumped adjoint": Case(biased(cantilever, lumped_cantilever), 30),
}
AWKWARD = {
    "three wild values": Case(spoiled(branin, wild_values), 40),
    "wild partials": Case(spoiled(otl_circuit, wild_partials), 30),
    "three runs logged as −999": Case(spoiled(branin, failed_runs), 20),
    "a diverged run": Case(spoiled(branin, diverged_run), 20),
    "a reversed gradient": Case(spoiled(at_random(borehole), reversed_run), 30),
    "a column in degrees": Case(spoiled(branin, wrong_unit), 40),
    "shuffled gradients": Case(spoiled(franke, shuffled), 50),
    "noisy runs logged thrice": Case(spoiled(at_random(franke), logged_thrice), 60),
    "contact": Case(contact, 40),
    "a plateau": Case(plateau, 25),
    "a narrow peak": Case(peak, 60),
    "a steep front": Case(cusp, 60),
    "inputs over decades": Case(decades, 30),
    "few Monte Carlo paths": Case(basket_call(6), 150),
    "few noisy runs": Case(ishigami, 40, 0.3, 0.3),
}

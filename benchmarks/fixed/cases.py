"""Surrogate cases: simulators with gradients, real and analytic."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from importlib.metadata import distribution

import numpy as np
from scipy.stats import norm, qmc

from . import simulators

N_TEST = 2000


@dataclass(frozen=True)
class Draw:
    """Training rows with y (n, m) and dy (n, m, d), and exact test rows."""

    X: np.ndarray
    y: np.ndarray
    dy: np.ndarray
    X_test: np.ndarray
    y_test: np.ndarray
    dy_test: np.ndarray

    def standardized(self):
        """Return X, y, dy and X_test for a peer, and the mean and scale of y."""
        x_mean, x_std = self.X.mean(axis=0), self.X.std(axis=0)
        y_mean, y_std = self.y.mean(axis=0), self.y.std(axis=0)
        X, X_test = (self.X - x_mean) / x_std, (self.X_test - x_mean) / x_std
        y, dy = (self.y - y_mean) / y_std, self.dy * x_std / y_std[:, None]
        return (X, y, dy, X_test), y_mean, y_std

    def error(self, predicted):
        """Test RMSE over the target's standard deviation, averaged over outputs."""
        residual = predicted.reshape(self.y_test.shape) - self.y_test
        return float(np.mean(np.sqrt((residual**2).mean(0)) / self.y_test.std(0)))


@dataclass(frozen=True)
class Case:
    source: Callable[[int, np.random.Generator], Draw]
    n_rows: int
    value_noise: float = 0.0
    partial_noise: float = 0.0

    def draw(self, seed, n_rows=None):
        """Noise is normal, as a share of each output's or partial's deviation."""
        rng = np.random.default_rng(seed)
        exact = self.source(n_rows or self.n_rows, rng)
        y, dy = exact.y, exact.dy
        y = y + self.value_noise * y.std(0) * rng.standard_normal(y.shape)
        size = np.sqrt((dy**2).mean(0))
        dy = dy + self.partial_noise * size * rng.standard_normal(dy.shape)
        return replace(exact, y=y, dy=dy)


def shipped(package, path):
    return distribution(package).locate_file(f"{package}/{path}")


@cache
def airfoil_table():
    folder = shipped("smt", "examples/airfoil_parameters")
    runs = np.loadtxt(folder / "cd_x_y.csv", delimiter=";")
    dy = np.loadtxt(folder / "cd_dy.csv", delimiter=";")
    return runs[:, :-1], runs[:, -1:], dy[:, None]


@cache
def b777_table():
    folder = shipped("smt", "examples/b777_engine")
    shapes = {"inputs": (-1, 3), "outputs": (-1, 2), "derivs": (-1, 2, 3)}
    return [
        np.loadtxt(folder / f"b777_engine_{name}.dat").reshape(shape)
        for name, shape in shapes.items()
    ]


def table(load):
    def source(n, rng):
        X, y, dy = load()
        order = rng.permutation(len(X))
        train, test = order[:n], order[n:]
        return Draw(X[train], y[train], dy[train], X[test], y[test], dy[test])

    return source


def analytic(low, high):
    """Make a source of a formula: a Latin hypercube, and complex-step gradients."""
    low, high = np.array(low, float), np.array(high, float)

    def decorate(formula):
        def evaluate(X):
            return np.atleast_2d(formula(*X.T)).T

        def run(X):
            steps = 1e-30j * np.eye(len(low))
            dy = np.stack([evaluate(X + step).imag * 1e30 for step in steps], axis=2)
            return X, evaluate(X), dy

        def source(n, rng, is_random=False):
            if is_random:
                unit = rng.random((n, len(low)))
            else:
                unit = qmc.LatinHypercube(len(low), seed=rng).random(n)
            X_test = rng.uniform(low, high, (N_TEST, len(low)))
            return Draw(*run(qmc.scale(unit, low, high)), *run(X_test))

        source.run, source.bounds = run, np.stack([low, high], axis=1)
        source.values = evaluate
        return source

    return decorate


def at_random(source):
    return partial(source, is_random=True)


@analytic(
    [0.05, 100, 63070, 990, 63.1, 700, 1120, 9855],
    [0.15, 50000, 115600, 1110, 116, 820, 1680, 12045],
)
def borehole(rw, r, Tu, Hu, Tl, Hl, L, Kw):
    log = np.log(r / rw)
    resistance = log * (1 + 2 * L * Tu / (log * rw**2 * Kw) + Tu / Tl)
    return 2 * np.pi * Tu * (Hu - Hl) / resistance


@analytic([0], [1])
def forrester(x):
    return (6 * x - 2) ** 2 * np.sin(12 * x - 4)


@analytic([0, 0], [1, 1])
def franke(x, y):
    x, y = 9 * x, 9 * y
    return (
        0.75 * np.exp(-((x - 2) ** 2 + (y - 2) ** 2) / 4)
        + 0.75 * np.exp(-((x + 1) ** 2) / 49 - (y + 1) / 10)
        + 0.5 * np.exp(-((x - 7) ** 2 + (y - 3) ** 2) / 4)
        - 0.2 * np.exp(-((x - 4) ** 2) - (y - 7) ** 2)
    )


@analytic([-np.pi] * 3, [np.pi] * 3)
def ishigami(a, b, c):
    return np.sin(a) * (1 + 0.1 * c**4) + 7 * np.sin(b) ** 2


@analytic([0] * 4 + [0] * 4, [1] * 4 + [np.pi] * 4)
def robot_arm(*x):
    lengths, angles = np.array(x[:4]), np.cumsum(x[4:], axis=0)
    return (lengths * np.cos(angles)).sum(0), (lengths * np.sin(angles)).sum(0)


@analytic(
    [30, 0.005, 0.002, 1000, 90000, 290, 340], [60, 0.02, 0.01, 5000, 110000, 296, 360]
)
def piston(M, S, V0, k, P0, Ta, T0):
    A, gas = P0 * S + 19.62 * M - k * V0 / S, P0 * V0 * Ta / T0
    V = S / (2 * k) * (np.sqrt(A**2 + 4 * k * gas) - A)
    return 2 * np.pi * np.sqrt(M / (k + S**2 * gas / V**2))


@analytic([-1] * 50, [1] * 50)
def ridges(*x):
    a, b, c = np.random.default_rng(0).standard_normal((3, 50)) / 4 @ np.array(x)
    return np.sin(a) + np.exp(0.5 * b) * np.cos(c) + 0.05 * (np.array(x) ** 2).sum(0)


@analytic([0] * 10, [1] * 10)
def friedman(a, b, c, d, e, *unused):
    return 10 * np.sin(np.pi * a * b) + 20 * (c - 0.5) ** 2 + 10 * d + 5 * e


@analytic(
    [150, 220, 6, -10, 16, 0.5, 0.08, 2.5, 1700, 0.025],
    [200, 300, 10, 10, 45, 1, 0.18, 6, 2500, 0.08],
)
def wing_weight(Sw, Wfw, A, sweep, q, taper, tc, Nz, Wdg, Wp):
    cos = np.cos(sweep * np.pi / 180)
    shape = (A / cos**2) ** 0.6 * taper**0.04 * (100 * tc / cos) ** -0.3
    load = Wfw**0.0035 * q**0.006 * (Nz * Wdg) ** 0.49
    return 0.036 * Sw**0.758 * shape * load + Sw * Wp


@analytic([50, 25, 0.5, 1.2, 0.25, 50], [150, 70, 3, 2.5, 1.2, 300])
def otl_circuit(Rb1, Rb2, Rf, Rc1, Rc2, beta):
    gain = beta * (Rc2 + 9)
    supply = (12 * Rb2 / (Rb1 + Rb2) + 0.74) * gain + 11.35 * Rf
    return (supply + 0.74 * Rf * gain / Rc1) / (gain + Rf)


@analytic([-5, 0], [10, 15])
def branin(a, b):
    valley = b - 5.1 * a**2 / (4 * np.pi**2) + 5 * a / np.pi - 6
    return valley**2 + 10 * (1 - 1 / (8 * np.pi)) * np.cos(a) + 10


@analytic([-2] * 6, [2] * 6)
def rosenbrock(*x):
    x = np.array(x)
    return (100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum(0)


@analytic([0] * 6, [1] * 3 + [2 * np.pi] * 3)
def three_link_arm(*x):
    """The hand's distance from the shoulder, which has a kink at zero."""
    lengths, angles = np.array(x[:3]), np.cumsum(x[3:], axis=0)
    return np.sqrt(sum((lengths * f(angles)).sum(0) ** 2 for f in (np.cos, np.sin)))


oscillator = analytic([0.1, 0.5, 0, 0.2, 0.6], [0.5, 1.5, 1, 1, 1.4])(
    simulators.oscillator
)
epidemic = analytic([0.2, 0.05, 0.1, 1e-3], [0.6, 0.2, 0.5, 2e-2])(simulators.epidemic)
reactor = analytic([320, 0.5, 0.5, 0, 1], [370, 2, 3, 25, 4])(simulators.reactor)
truss = analytic([2] * 10, [20] * 10)(simulators.truss)
plate = analytic([-1] * 8, [1] * 8)(simulators.plate)


def basket_call(n_assets):
    """One Monte Carlo path a row, with pathwise deltas, in Bachelier's model."""

    def source(n, rng):
        X = rng.uniform(60, 140, (n + N_TEST, n_assets))
        moneyness, volatility = X.mean(axis=1) - 100, 20 / np.sqrt(n_assets)
        end = moneyness[:n] + volatility * rng.standard_normal(n)
        deltas = np.repeat((end > 0)[:, None, None] / n_assets, n_assets, axis=2)
        z = moneyness[n:] / volatility
        price = volatility * (z * norm.cdf(z) + norm.pdf(z))
        exact = np.repeat(norm.cdf(z)[:, None, None] / n_assets, n_assets, axis=2)
        payoff = np.maximum(end, 0)[:, None]
        return Draw(X[:n], payoff, deltas, X[n:], price[:, None], exact)

    return source


def black_scholes_call(n, rng):
    """One Monte Carlo path a row, with pathwise delta and vega."""
    X = rng.uniform([50, 0.1], [150, 0.4], (n + N_TEST, 2))
    (spot, sigma), z = X[:n].T, rng.standard_normal(n)
    end = spot * np.exp(sigma * z - sigma**2 / 2)
    greeks = (end > 100) * np.array([end / spot, end * (z - sigma)])
    spot, sigma = X[n:].T
    d = np.log(spot / 100) / sigma + sigma / 2
    price = spot * norm.cdf(d) - 100 * norm.cdf(d - sigma)
    payoff = np.maximum(end - 100, 0)
    exact = np.stack([norm.cdf(d), spot * norm.pdf(d)], axis=1)[:, None]
    return Draw(X[:n], payoff[:, None], greeks.T[:, None], X[n:], price[:, None], exact)


# The defaults were tuned on all of these.
CASES = {
    "borehole": Case(at_random(borehole), 50),
    "airfoil": Case(table(airfoil_table), 500),
    "b777": Case(table(b777_table), 100),
    "forrester": Case(forrester, 20),
    "franke": Case(franke, 40),
    "ishigami": Case(ishigami, 80),
    "robot arm": Case(robot_arm, 200),
    "ridges": Case(ridges, 200),
    "piston, 20% noise in partials": Case(piston, 100, partial_noise=0.2),
    "friedman, 10% noise in both": Case(friedman, 200, 0.1, 0.1),
    "basket call, Monte Carlo": Case(basket_call(5), 1000),
    "airfoil, large": Case(table(airfoil_table), 10_000),
    "wing weight": Case(at_random(wing_weight), 60),
    "branin": Case(branin, 20),
    "rosenbrock": Case(rosenbrock, 150),
    "circuit, 5% noise in partials": Case(otl_circuit, 60, partial_noise=0.05),
    "Black-Scholes, Monte Carlo": Case(black_scholes_call, 2000),
    "three-link arm": Case(at_random(three_link_arm), 200),
    "basket of 20, Monte Carlo": Case(basket_call(20), 4096),
    "Duffing oscillator": Case(at_random(oscillator), 100),
    "epidemic": Case(at_random(epidemic), 40),
    "reactor, 2% noise in both": Case(at_random(reactor), 80, 0.02, 0.02),
    "ten-bar truss": Case(at_random(truss), 60),
    "heated plate": Case(at_random(plate), 60),
}

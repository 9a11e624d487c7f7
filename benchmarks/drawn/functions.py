"""Random functions from k coordinates of about unit size to m outputs.

Each takes complex rows too, so that a complex step gives its exact derivatives.
"""

import numpy as np


def log_uniform(low, high, rng, size=None):
    return np.exp(rng.uniform(np.log(low), np.log(high), size))


def _loadings(q, m, rng):
    """Return how m outputs share q terms: as a field's cells do, or each on its own."""
    if m < 3 or rng.random() < 0.4:
        return rng.normal(size=(q, m))
    speeds, phases = rng.normal(0, 5, (q, 1)), rng.uniform(0, 7, (q, 1))
    return np.cos(speeds * np.linspace(0, 1, m) + phases)


def _mixture(k, q, rng):
    return rng.normal(size=(k, q)) / k**0.5


def waves(k, m, rng):
    """A draw of a Gaussian process: smooth, or rough if its frequencies have a tail."""
    speeds = rng.standard_t(rng.choice([2, 30]), (k, 40)) / k**0.5
    speeds *= log_uniform(0.5, 2.5, rng) * rng.lognormal(0, 0.5, (k, 1))
    phases, loadings = rng.uniform(0, 7, 40), _loadings(40, m, rng)
    loadings /= np.sqrt(1 + (speeds**2).sum(axis=0))[:, None]
    return lambda t: np.cos(t @ speeds + phases) @ loadings


def polynomial(k, m, rng):
    """A few products of up to four coordinates."""
    factors = np.where(rng.random((12, 4)) < 0.5, rng.integers(k, size=(12, 4)), k)
    factors[:, 0], loadings = np.arange(12) % k, _loadings(12, m, rng)
    loadings /= np.c_[(factors < k).sum(axis=1)]
    return lambda t: np.c_[t, np.ones(len(t))][:, factors].prod(axis=2) @ loadings


def power_law(k, m, rng):
    """A monomial over one plus another, as of two resistances. t is a logarithm."""
    size = log_uniform(0.3, 1, rng)
    first, second = size * _mixture(k, 4, rng), size * _mixture(k, 4, rng)
    loadings = np.abs(_loadings(4, m, rng)) * np.c_[[1, 0.3, 0.1, 0.03]]
    return lambda t: np.exp(t @ first) / (1 + np.exp(t @ second)) @ loadings


def _positive(k, q, rng):
    """Return q physical parameters, each within a factor of three of one."""
    mixture = _mixture(k, q, rng)
    return lambda t: np.exp(1.1 * np.tanh(t @ mixture / 2))


def ode(k, m, rng):
    """A driven Duffing oscillator, or predators and prey, at m times."""
    of, is_spring, n_steps = _positive(k, 4, rng), rng.random() < 0.5, 24
    h, times = rng.uniform(1.5, 4) / n_steps, np.linspace(n_steps, 4, m)
    reading = (1 - np.abs(np.arange(1, n_steps + 1)[:, None] - times)).clip(0)

    def solve(t):
        (a, b, c, d), state, path = of(t).T, np.ones((2, len(t))) * [[1], [0.5]], []

        def rate(time, state):
            x, y = state
            if is_spring:
                return np.array([y, np.cos(d * time) - 0.3 * a * y - b * x - c * x**3])
            return np.array([x * (a - b * y - 0.1 * x), y * (c * x - d)])

        for i in range(n_steps):  # The midpoint rule.
            state = state + h * rate((i + 0.5) * h, state + h / 2 * rate(i * h, state))
            path.append(state[0])
        return np.transpose(path) @ reading

    return solve


def linear_system(k, m, rng):
    """The displacements of six nodes that ten springs hold."""
    of, bars, load = _positive(k, 10, rng), rng.normal(size=(10, 6)), rng.normal(size=6)
    parts, loadings = bars[:, :, None] * bars[:, None], _loadings(6, m, rng)

    def solve(t):
        stiffness = np.tensordot(of(t) ** 2, parts, 1)
        return np.linalg.solve(stiffness, load[None, :, None])[..., 0] @ loadings

    return solve


def resonance(k, m, rng):
    """The amplitude of a damped mass, at m frequencies."""
    of, damping = _positive(k, 3, rng), log_uniform(0.08, 0.6, rng)
    w = rng.uniform(0.6, 1.2) * np.linspace(1, 1.6, m)

    def amplitude(t):
        stiffness, friction, force = of(t).T[..., None]
        return force / np.sqrt((stiffness - w**2) ** 2 + (damping * friction * w) ** 2)

    return amplitude


def plane(k, m, rng):
    loadings = _loadings(k, m, rng)
    return lambda t: t @ loadings


FUNCTIONS = {
    "waves": waves,
    "polynomial": polynomial,
    "power law": power_law,
    "ODE": ode,
    "linear system": linear_system,
    "resonance": resonance,
    "plane": plane,
}


def with_feature(function, feature, usual, rng):
    """Return a function of unit deviation on `usual` rows, with a local feature."""
    values, k = function(usual), usual.shape[1]
    mean, deviation = values.mean(axis=0), values.std(axis=0)
    axis, sizes = _mixture(k, 1, rng), rng.uniform(1, 3) * _loadings(1, len(mean), rng)
    edge = np.quantile(usual @ axis, rng.uniform(0.3, 0.9))
    centre, width = usual[0, :2], log_uniform(0.15, 0.6, rng)
    ceiling = (np.quantile(values, rng.uniform(0.5, 0.9), axis=0) - mean) / deviation

    def found(t):
        y, past = (function(t) - mean) / deviation, t @ axis - edge
        if feature == "kink":
            return y + sizes * np.where(past.real > 0, past, 0)
        if feature == "jump":
            return y + sizes * (past.real > 0)
        if feature == "peak":
            squares = (((t[:, :2] - centre) / width) ** 2).sum(axis=1, keepdims=True)
            return y + 2 * sizes * np.exp(-squares)
        return np.where(y.real > ceiling, ceiling, y) if feature == "plateau" else y

    return found

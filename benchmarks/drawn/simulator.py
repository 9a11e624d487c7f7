"""A random simulator: raw columns, some coordinates of those, and a function."""

import numpy as np
from scipy.special import ndtr
from scipy.stats import qmc

from .functions import FUNCTIONS, log_uniform, with_feature

_STEP, _N_USUAL, _N_PATHS = 1e-30, 400, 32


def latent_rows(kind, n, d, rng):
    """Return points of [−1, 1]^d, and a label for those that share their noise."""
    own = np.arange(n)
    if kind == "space-filling":
        return 2 * qmc.LatinHypercube(d, seed=rng).random(n) - 1, own
    if kind in ("replicated", "by specimen"):
        groups = own // rng.integers(2, max(min(n // 3, 7), 3))
        z = rng.uniform(-1, 1, (n, d))[groups]
        if kind == "replicated":
            return z, own
        return (z + log_uniform(0.005, 0.1, rng) * rng.normal(size=(n, d))).clip(
            -1, 1
        ), groups
    if kind == "trajectory":  # It forgets its place within some tens of rows.
        memory = min(int(log_uniform(3, 30, rng)), max(n // 5, 1))
        kernel = np.exp(-(((own[:, None] - own[::memory]) / memory) ** 2))
        kernel /= np.linalg.norm(kernel, axis=1, keepdims=True)
        return 2 * ndtr(
            kernel @ rng.normal(size=(kernel.shape[1], d))
        ) - 1, own // memory
    return rng.uniform(-1, 1, (n, d)), own


class Simulator:
    """m outputs of d inputs, of which `k` coordinates matter most.

    Rows are given by latent points z. With `has_paths`, a run follows one of some
    equally likely shocks, and the truth is their mean. Unless it `needs_idle`
    directions, each of its active inputs may also add a small wave.
    """

    def __init__(self, kinds, d, k, m, rng, has_paths=False, needs_idle=False):
        is_power = kinds["function"] == "power law"
        self.units, self.spans = (
            log_uniform(1e-3, 1e4, rng, d),
            rng.uniform(0.2, 0.9, d),
        )
        self.centres = 1.0 if is_power else rng.choice([0, 1, 1, 10], d)
        growth = {"skewed": (1, 3), "decades": (3, 8)}.get(kinds["rows"], (0, 0))
        self.growths = rng.uniform(*growth, d) * (rng.random(d) < 0.6)
        self.growths[0] = growth[1]
        # A function may be smooth in a skewed column itself, or in its logarithm.
        is_raw = kinds["rows"] == "skewed" and rng.random() < 0.5
        self._read = np.log if is_power else (lambda x: x) if is_raw else None
        self._mean, self._deviation = 0, 1
        usual = rng.uniform(-1, 1, (_N_USUAL, d))
        self._mean, self._deviation = (
            f(self._cells(usual), 0) for f in (np.mean, np.std)
        )
        n_active = k if rng.random() < 0.5 else int(log_uniform(k, d + 1, rng))
        active, self.projection = rng.permutation(d)[:n_active], np.zeros((d, k))
        mixed = rng.normal(size=(n_active, k)) / n_active**0.5
        self.projection[active] = np.eye(k) if n_active == k else mixed
        self.ripples = np.zeros((d, m))
        if n_active > k and not needs_idle and rng.random() < 0.5:
            sizes = rng.normal(size=(n_active, 1)) * rng.normal(size=m)
            self.ripples[active] = 0.3 * sizes / n_active**0.5
        smooth = FUNCTIONS[kinds["function"]](k, m, rng)
        t = self._cells(usual) @ self.projection
        self.function = with_feature(smooth, kinds["feature"], t, rng)
        shocks = log_uniform(0.2, 0.8, rng) * rng.normal(size=(_N_PATHS, k))
        self.shocks = shocks if has_paths else np.zeros((1, k))

    def raw(self, z):
        """Return the rows as a user has them."""
        even = self.centres + self.spans * z
        return self.units * np.where(self.growths > 0, np.exp(self.growths * z), even)

    def _cells(self, z):
        cells = self._read(self.raw(z)) if self._read else z
        return (cells - self._mean) / self._deviation

    def _slopes(self, z):
        """Return each cell's derivative by its raw column."""
        moved = z + 1j * _STEP
        return self._cells(moved).imag / self.raw(moved).imag

    def values(self, z, paths):
        """Return the result of a run at each row, along its path."""
        cells = self._cells(z)
        t = cells @ self.projection + self.shocks[paths]
        return self.function(t) + np.sin(cells) @ self.ripples

    def truth(self, z):
        return np.mean(
            [self.values(z, path) for path in range(len(self.shocks))], axis=0
        )

    def jacobian(self, z, paths):
        """Return the exact derivatives of `values` by the raw columns, (n, m, d)."""
        cells = self._cells(z)
        t = cells @ self.projection + self.shocks[paths]
        steps = 1j * _STEP * np.eye(t.shape[1])
        inner = np.stack([self.function(t + one).imag / _STEP for one in steps], axis=2)
        found = inner @ self.projection.T + np.cos(cells)[:, None] * self.ripples.T
        return found * self._slopes(z)[:, None]

    def directions(self, z, is_idle, rng):
        """Return a raw direction at each row, (n, 1, d). An idle one has no effect."""
        v = rng.normal(size=len(self.projection))
        if is_idle:
            v -= self.projection @ np.linalg.lstsq(self.projection, v, rcond=None)[0]
        return (0.5 * v / np.linalg.norm(v) / self._slopes(z))[:, None]

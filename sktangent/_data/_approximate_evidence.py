"""The log evidence of a plain Gaussian process, for quick questions about columns."""

from __future__ import annotations

import numpy as np

from ..engine._kernels import squared_exponential
from ..engine._layer import Array


def approximate_evidence(squares: Array, y: Array) -> float:
    """Return it from the squared distances, each output at its best reach and noise."""
    noises, costs = np.geomspace(1e-8, 100, 16)[:, None], []
    for reach in (0.5, 2, 8, 32):
        spectrum, axes = np.linalg.eigh(squared_exponential(squares / reach)[0])
        variances = spectrum.clip(0) + noises
        misfits = (1 / variances) @ (axes.T @ y) ** 2 + 1e-300
        costs.append(len(y) * np.log(misfits) + np.log(variances).sum(axis=1)[:, None])
    return float(-np.concatenate(costs).min(axis=0).sum() / 2)

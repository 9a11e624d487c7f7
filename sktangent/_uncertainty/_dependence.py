"""Dependence between inputs: a normal copula, or a table of their joint samples."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from scipy import stats
from scipy.sparse.csgraph import connected_components
from scipy.special import ndtr, ndtri

from .._utils._matching import matched
from .._utils._tables import as_floats, is_frame
from ..engine._layer import Array

# A typed correlation has few digits.
_ROUNDING = 1e-6
# A distribution that has no quantiles stands as a table of its samples.
_SAMPLE_CELLS = 4_000_000


class Copula(NamedTuple):
    """The `root` of a normal correlation, and the sides that depend on each other."""

    root: Array
    groups: list[Array]

    @classmethod
    def of(cls, correlation: Array) -> Copula:
        """Take a normal correlation matrix. Rounding may have left it indefinite."""
        count, labels = connected_components(correlation != 0)
        groups, root = (
            [np.flatnonzero(labels == i) for i in range(count)],
            0.0 * correlation,
        )
        for some in groups:
            values, axes = np.linalg.eigh(correlation[block := np.ix_(some, some)])
            root[block] = (axes * np.sqrt(values.clip(0))) @ axes.T
        return cls(root / np.linalg.norm(root, axis=0), groups)

    def applied(self, shares: Array) -> Array:
        """Return dependent points of the cube, given independent ones."""
        if len(self.groups) == len(self.root):
            return shares
        return ndtr(ndtri(shares) @ self.root)


def normal_correlation(given: Any, labels: list[Any] | None, d: int) -> Array:
    """Return the correlation of the normal copula that has some rank correlations."""
    if given is None:
        return np.eye(d)
    if hasattr(given, "loc") and {*given.index} == {*given.columns} == {
        *(labels or ())
    }:
        given = given.loc[labels]
    table = matched(given, labels, "correlation", "X had") if is_frame(given) else given
    ranks = np.asarray(as_floats(table, "correlation"), float)
    if ranks.shape != (d, d):
        raise ValueError(
            f"correlation has shape {ranks.shape}, and the model has {d} feature(s). "
            f"Give a matrix of shape {(d, d)}, with zeros for a fixed one."
        )
    for is_wrong, cause in [
        (np.abs(ranks - ranks.T).max() > _ROUNDING, "it is not symmetric"),
        (np.abs(ranks.diagonal() - 1).max() > _ROUNDING, "its diagonal is not 1"),
        (np.linalg.eigvalsh(ranks)[0] < -_ROUNDING, "no inputs have all its entries"),
    ]:
        if is_wrong:
            raise ValueError(
                f"correlation is no correlation matrix: {cause}. Give rank "
                "correlations, as scipy.stats.spearmanr does."
            )
    return 2 * np.sin(np.pi / 12 * (ranks + ranks.T))


def is_normal(inputs: Any) -> bool:
    """Tell whether inputs are SciPy's frozen multivariate normal distribution."""
    return isinstance(inputs, type(stats.multivariate_normal(0, 1)))


def as_marginals(normal: Any) -> tuple[list[Any], Array]:
    """Return a multivariate normal's entry for each feature, and their correlation."""
    sizes = np.sqrt(normal.cov.diagonal())
    pairs = zip(normal.mean.tolist(), sizes.tolist(), strict=True)
    units = np.where(sizes, sizes, 1)
    entries = [stats.norm(mean, size) if size else mean for mean, size in pairs]
    return entries, normal.cov / units / units[:, None]


def sampled(distribution: Any, d: int, rng: np.random.Generator) -> Array:
    """Return a large table of a multivariate distribution's samples."""
    count = _SAMPLE_CELLS // max(d, 4)
    try:
        found = np.asarray(distribution.rvs(size=count, random_state=rng), float)
    except TypeError:
        raise ValueError(
            "inputs is a distribution without its parameters. Freeze it, as in "
            "scipy.stats.dirichlet([1, 2, 3])."
        ) from None
    return found.reshape(count, -1)

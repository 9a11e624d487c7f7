"""Paired ratios of losses, with their intervals."""

from typing import NamedTuple

import numpy as np
from scipy import stats

# A fit that fails counts as this many times the loss of one that does not.
FAILED = 10.0


class Ratio(NamedTuple):
    """The geometric `mean` of `count` ratios, and Student's interval around it."""

    mean: float
    low: float
    high: float
    count: int

    @classmethod
    def of(cls, ratios, level=0.95):
        """NaN stands for a pair that does not exist."""
        logs = np.log(np.ravel(ratios))
        if (count := len(logs := logs[~np.isnan(logs)])) < 2:
            return cls(np.exp(logs[0]) if count else np.nan, 0, np.inf, count)
        reach = stats.t.ppf(0.5 + level / 2, count - 1) * stats.sem(logs)
        with np.errstate(over="ignore"):
            return cls(*np.exp(logs.mean() + np.array([0, -reach, reach])), count)

    def __str__(self):
        mean, low, high = (
            "over 1,000" if x > 1000 else f"{x:.2f}" if x >= 0.1 else f"{x:.2g}"
            for x in self[:3]
        )
        return mean * self.count if self.count < 2 else f"{mean} ({low} to {high})"


def losses(results, owner, method, metric=None):
    """Return a method's losses plus the floor. A failure's is infinite."""
    found = results.values(owner, method, metric)
    floor = results.suite.floor if metric is None else 0
    has_failed = results.failures(owner, method)
    # A loss that is no number is a failure too, but one that is absent is not.
    given = [
        (metric or results.suite.loss) in row for row in results.rows(owner, method)
    ]
    has_failed |= np.reshape(given, found.shape) & ~np.isfinite(found)
    return np.where(has_failed, np.inf, found + floor)


def paired(ours, theirs):
    """Return the ratios of two arrays of losses."""
    with np.errstate(invalid="ignore", divide="ignore"):
        ratios = ours / theirs
    ratios[np.isinf(ours) & np.isfinite(theirs)] = FAILED
    ratios[np.isfinite(ours) & np.isinf(theirs)] = 1 / FAILED
    ratios[np.isinf(ours) & np.isinf(theirs)] = 1
    return ratios


def over_product(results, other, method, metric=None):
    """Return the first product's losses over another's."""
    owners = results.products[0], other
    return paired(*(losses(results, owner, method, metric) for owner in owners))


def over_best_peer(results, method, owner=None):
    """Return a product's losses over the best peer's."""
    ours = losses(results, owner or results.products[0], method)
    return paired(ours, results.best_peer() + results.suite.floor)


def worst_tenth(ratios):
    """Return the geometric mean of the greatest tenth of some ratios."""
    ranked = np.sort(ratios[~np.isnan(ratios)])
    return Ratio.of(ranked[len(ranked) * 9 // 10 :]).mean

"""A suite is cases × methods × metrics, and its results."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

# From a case and a seed to metrics by name. A bare number is the suite's loss, and None
# says that the method does not apply.
Method = Callable[[Any, int], Mapping[str, float] | float | None]


@dataclass(frozen=True)
class Suite:
    """Some `cases` by name, the methods that are `ours`, and the `peers`.

    Two commits are compared by the metric `loss`, plus a `floor` below which no user
    would tell them apart. A table shows the `average` of `n_seeds` draws, and the quick
    mode takes the cases `quick`, with `n_quick` draws each. A suite that `is_drawn`
    starts from the run's seed, and others from 0. One that `is_timed` runs alone, and
    always anew. A method fails after `limit` seconds of processor time. The manual
    gets a `summary` in place of a long `report`.
    """

    cases: Mapping[str, Any] | Sequence[str]
    ours: Mapping[str, Method]
    peers: Mapping[str, Method] = field(default_factory=dict)
    loss: str = "error"
    floor: float = 1e-4
    n_seeds: int = 3
    average: Callable[..., float] = np.mean
    quick: Sequence[str] = ()
    n_quick: int = 1
    is_drawn: bool = False
    is_timed: bool = False
    limit: float = 1800
    report: Callable[["Results"], str] | None = None
    summary: Callable[["Results"], str] | None = None

    def case(self, name):
        return self.cases[name] if isinstance(self.cases, Mapping) else name


class Results(NamedTuple):
    """The `metrics` of one suite by (owner, method, case, seed).

    An owner is PEERS or one of the `products`, of which the first is under test.
    """

    name: str
    suite: Suite
    products: Sequence[str]
    cases: Sequence[str]
    seeds: Sequence[int]
    metrics: Mapping[tuple[str, str, str, int], Mapping[str, Any]]

    def rows(self, owner, method):
        """Return a method's metrics for each case and seed, in one list."""
        keys = ((owner, method, c, s) for c in self.cases for s in self.seeds)
        return [self.metrics.get(key, {}) for key in keys]

    def values(self, owner, method, metric=None):
        """Return a metric, by default the loss, as (cases, seeds). NaN is none."""
        metric = metric or self.suite.loss
        found = [row.get(metric, np.nan) for row in self.rows(owner, method)]
        return np.array(found, float).reshape(len(self.cases), -1)

    def failures(self, owner, method):
        """Return the mask of the draws on which a method raised, or ran out of time."""
        found = ["failure" in row for row in self.rows(owner, method)]
        return np.reshape(found, (len(self.cases), -1))

    def best_peer(self):
        """Return the least of the peers' losses."""
        none = np.full((len(self.cases), len(self.seeds)), np.nan)
        return np.fmin.reduce(
            [none, *(self.values(PEERS, p) for p in self.suite.peers)]
        )


PEERS = "peers"

"""A SciPy distribution of one number, of the classic kind or the newer one."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import stats

from ..engine._layer import Array

# A distribution with no end is cut where this much of it lies beyond.
_TAIL = 1e-7
# More than the rounding of a probability, and less than any that matters.
_NUDGE = 1e-12


@dataclass(frozen=True, eq=False)
class Distribution:
    """What a design space, or an uncertain input, needs of the `given` one."""

    given: Any

    @classmethod
    def of(cls, entry: Any, argument: str) -> Distribution | None:
        """Return the entry as a distribution, or None if it is something else."""
        if not (hasattr(entry, "ppf") or hasattr(entry, "icdf")):
            return None
        found = cls(entry)
        try:
            is_valid = found._tails.shape == (2,) and np.isfinite(found._tails).all()
        except (TypeError, ValueError):
            is_valid = False
        if not is_valid or np.ndim(entry.support()[0]):
            raise ValueError(
                f"{argument} is no valid distribution of one number. Give it its "
                "parameters, as in scipy.stats.norm(0, 1), and check them."
            )
        return found

    def quantiles(self, shares: Array) -> Array:
        """Return the quantiles at shares strictly between 0 and 1."""
        inverse = getattr(self.given, "ppf", None) or self.given.icdf
        return np.asarray(inverse(shares), float)

    @cached_property
    def _tails(self) -> Array:
        return self.quantiles(np.array([_TAIL, 1 - _TAIL]))

    @cached_property
    def is_discrete(self) -> bool:
        """Whether it puts its mass on separate numbers."""
        if hasattr(self.given, "ppf"):
            return isinstance(
                getattr(self.given, "dist", self.given), stats.rv_discrete
            )
        # The newer classes have no public base, but a continuous one has no mass.
        return hasattr(self.given, "pmf") and self.given.pmf(self.given.median()) > 0

    @cached_property
    def ends(self) -> Array:
        """The ends of its support, less the far tails of an endless or discrete one."""
        support = np.array(self.given.support(), float)
        return np.where(np.isinf(support) | self.is_discrete, self._tails, support)

    def nearest(self, x: Array) -> Array:
        """Return the nearest numbers of its support, for some between its ends."""
        is_off = (self.ends[0] < x) & (x < self.ends[1])
        if not self.is_discrete:  # A mixture or a histogram may have gaps.
            is_off[is_off] = self.given.pdf(x[is_off]) == 0
        found = x.copy()
        if is_off.any():
            shares = self.given.cdf(x[is_off]) + np.array([[-_NUDGE], [_NUDGE]])
            below, above = self.quantiles(shares.clip(_TAIL, 1 - _TAIL))
            found[is_off] = np.where(x[is_off] < (below + above) / 2, below, above)
        return found

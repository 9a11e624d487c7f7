"""Every limit on the effort of inference. Sizes count observations."""

from __future__ import annotations

from typing import NamedTuple

# Plain L-BFGS iterations come first: far from a minimum a curvature is soon outdated.
WARM_UP = 300
# Up to this size, each step can afford a new curvature.
EXACT_STEPS = 1000
# Beyond that, the curvature comes from a sample of this size for each parameter.
SAMPLE_SIZE = 2.0
# With more parameters than this, a curvature costs more than it saves.
WHITENED_PARAMETERS = 3000
# A process factors a matrix of this order for each of so many outputs. It first builds
# one for all values and derivatives, known or not, which may be so many times that.
PROCESS_SIZE, PROCESS_OUTPUTS, PROCESS_SLOTS = 2500, 8, 2.5
# Each trial of its hyperparameters factors one too, so the search sees a sample.
SEARCH_SIZE = 600
# The screening and a race's first stage see a sample of this size, and so many rows.
FIRST_SIZE, FIRST_ROWS = 30_000, 1500
# The error bars of larger data come from a sample of this size. Where a row has very
# many observations, it grows towards so many rows, up to a second size.
KEPT, KEPT_ROWS, MOST_KEPT = 4000, 75, 10_000


class Budget(NamedTuple):
    """The length of one search for the evidence.

    A network takes `n_warm` iterations, then rounds of some steps. A process sees
    `n_samples` times the usual sample, for the usual trials over `shortening`, and
    may take a second start if it `restarts`.
    """

    n_rounds: int
    n_steps: int = 6
    n_warm: int = WARM_UP
    n_samples: int = 1
    shortening: int = 1
    restarts: bool = False

    def for_rows(self, n_rows: int) -> Budget:
        """Return the budget with few rounds, if the rows are very many."""
        is_long = n_rows > 20_000 and self.n_rounds > 3
        return self._replace(n_rounds=3) if is_long else self


SCREENING = Budget(4, n_steps=4, n_warm=200)
# A surrogate's stages: the first for all members, a last for the best, a warm start's.
FIRST = Budget(2, restarts=True)
LAST = Budget(8, n_warm=0, n_samples=2)
WARM = Budget(2, n_warm=0, n_samples=2, shortening=3)

"""Every limit on the effort of inference. Sizes count observations."""

from __future__ import annotations

from typing import NamedTuple

# Plain L-BFGS iterations come first: far from a minimum a curvature is soon outdated.
WARM_UP = 300
# Up to this size, each step can afford a new curvature. A rough search takes one up to
# a second size, or this many observations for each parameter.
EXACT_STEPS, ROUGH_EXACT_STEPS, EXACT_SHARE = 1000, 500, 0.45
# Beyond that, the curvature comes from a sample of this size for each parameter.
SAMPLE_SIZE = 2.0
# With more parameters than this, a curvature costs more than it saves.
WHITENED_PARAMETERS = 3000
# A process factors a matrix of this order. It first builds one for all values and
# derivatives, known or not, which may be so many times that.
PROCESS_SIZE, PROCESS_SLOTS = 2500, 2.5
# Each trial of its hyperparameters factors one too, so the search sees a sample.
SEARCH_SIZE = 350
# A pilot sees so many observations. It leaves derivatives out to reach so many rows.
# Its search sees so many outputs, for so many trials.
PILOT_SIZE, PILOT_ROWS, PILOT_OUTPUTS, PILOT_TRIALS = 300, 60, 6, 12
# A network's fit to a fold sees a sample of this size, and so many rows.
FIRST_SIZE, FIRST_ROWS = 30_000, 1500
# The error bars of larger data come from a sample of this size. Where a row has very
# many observations, it grows towards so many rows, up to a second size.
KEPT, KEPT_ROWS, MOST_KEPT = 4000, 75, 10_000
# Between these sizes, a surrogate's networks are narrower. Below, narrow ones often
# miss a wave, and above, they are too small.
NARROW_SIZES = 400, 1500
# A fold has up to so many rows.
FOLD_ROWS = 200
# The noise's profile is fitted to a sample of this size.
PROFILE_SIZE = 1200
# A discrepancy is fitted to so many values, and its amplitudes to so many.
DISCREPANCY_ROWS, DISCREPANCY_SEARCH = 600, 120
# Breaks are sought among so many rows, and an output keeps so many.
BREAK_ROWS, MOST_BREAKS = 1000, 300
# With many inputs or outputs, held-out fits are tested on so many derivatives a row,
# or on fewer if the table would pass this size.
TESTED_SLOPES, TESTED_SIZE = 32, 1_000_000
# The modes that fill a field's gaps, and those that each kind of model learns.
FILL_MODES, EXACT_MODES, WIDE_MODES, NETWORK_MODES = 40, 200, 64, 16
# Up to so many outputs each get coordinates of their own.
OWN_COORDINATES = 4
# A metric stretches so many axes, and a projection keeps so many.
METRIC_RANK, PROJECTION_RANK = 64, 8
# The matrix-free process takes so many iterations, on as many rows as keep one under so
# many multiplications, within these bounds.
ITERATIONS, ITERATION_WORK, WIDE_ROWS = 80, 5e8, (200, 1500)
# Noise profiles, breaks and biases are sought in so many outputs, one at a time.
MOST_SEPARATE = 64
# A search for failed constraints draws so many rows, and so many to be sure. A round
# adds so many sites for a constraint, up to so many in all.
ONE_SIDED_ROWS, ONE_SIDED_SITES = (1000, 10_000), (15, 300)
# The rounds in which the members, and then a loose process, mend the mean and a draw.
ONE_SIDED_ROUNDS, DRAW_ROUNDS = (20, 20), (5, 8)


class Budget(NamedTuple):
    """The length of one search for a network's evidence.

    It takes `n_warm` iterations, then rounds of some steps. One that `is_rough` takes
    fewer curvatures, ends a round that gains little, and takes gradients in float32
    where noise hides that.
    """

    n_rounds: int
    n_steps: int = 6
    n_warm: int = WARM_UP
    is_rough: bool = False

    def for_rows(self, n_rows: int) -> Budget:
        """Return the budget with a third of the rounds, if the rows are very many."""
        n_rounds = max(self.n_rounds // 3, 1) if n_rows > 20_000 else self.n_rounds
        return self._replace(n_rounds=n_rounds)

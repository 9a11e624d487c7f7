"""Every limit on the effort of inference. Sizes count observations."""

from __future__ import annotations

from typing import NamedTuple

# Plain L-BFGS iterations come first: far from a minimum a curvature is soon outdated.
WARM_UP = 300
# Up to this size, each step can afford a new curvature. A rough search takes one up to
# a second size, or this many observations for each parameter.
EXACT_STEPS, APPROXIMATE_EXACT_STEPS, EXACT_SHARE = 1000, 500, 0.45
# Beyond that, the curvature comes from a sample of this size for each parameter.
SAMPLE_SIZE = 2.0
# With more parameters than this, a curvature costs more than it saves.
WHITENED_PARAMETERS = 3000
# A process factors a matrix of this order. It first builds a larger one, for all values
# and derivatives, known or not.
PROCESS_SIZE, PROCESS_SLOTS_PER_OBSERVATION = 2500, 2.5
# Each trial of its hyperparameters factors one too, so the search sees a sample.
SEARCH_SIZE = 350
# Every fit pays for a pilot. It leaves derivatives out in order to see enough rows.
PILOT_SIZE, PILOT_ROWS, PILOT_OUTPUTS, PILOT_TRIALS = 300, 60, 6, 12
# A network's fit to a fold sees a sample.
NETWORK_TRIAL_SIZE, NETWORK_TRIAL_ROWS = 30_000, 1500
# The error bars of larger data come from a sample. It grows where a row has very many
# observations, or it would hold too few rows.
KEPT_SIZE, KEPT_ROWS, MAX_KEPT_SIZE = 4000, 75, 10_000
# Between these sizes, a surrogate's networks are narrower. Below, narrow ones often
# miss a wave, and above, they are too small.
NARROW_SIZES = 400, 1500
# Each held-out row costs an error bar from every candidate.
MAX_FOLD_ROWS = 200
# The noise's profile is fitted to a sample of this size.
PROFILE_SIZE = 1200
# A discrepancy is smooth, so a sample of the values shows it.
DISCREPANCY_ROWS, DISCREPANCY_SEARCH_ROWS = 600, 120
# The search compares pairs of rows, and each error bar reads every break.
BREAK_ROWS, MAX_BREAKS_PER_OUTPUT = 1000, 300
# With many inputs or outputs, held-out fits are tested on a sample of the derivatives.
TESTED_SLOPES_PER_ROW, TESTED_SIZE = 32, 1_000_000
# The modes that fill a field's gaps, and those that each kind of model learns.
FILL_MODES, EXACT_MODES, WIDE_MODES, NETWORK_MODES = 40, 200, 64, 16
# An output that gets coordinates of its own costs a whole fit.
MAX_OUTPUTS_APART = 4
# The axes that a metric stretches, and those that a projection keeps.
METRIC_RANK, PROJECTION_RANK = 64, 8
# The matrix-free process takes as many rows as the work of one iteration allows.
CG_ITERATIONS, CG_MULTIPLICATIONS, CG_ROWS = 80, 5e8, (200, 1500)
# Noise profiles, breaks and biases each cost a search for every output.
MAX_SEARCHED_OUTPUTS = 64
# The rows of a quick and of a last search for failed constraints; and the sites that it
# adds, in a round and in all.
ONE_SIDED_ROWS, ONE_SIDED_SITES = (1000, 10_000), (15, 300)
# The rounds in which the members, and then a loose process, mend the mean and a draw.
ONE_SIDED_ROUNDS, DRAW_ROUNDS = (20, 20), (5, 8)


class Budget(NamedTuple):
    """The length of one search for a network's evidence.

    It takes `n_warm` iterations, then rounds of some steps. One that `is_approximate`
    takes fewer curvatures, ends a round that gains little, and takes gradients in
    float32 where noise hides that.
    """

    n_rounds: int
    n_steps: int = 6
    n_warm: int = WARM_UP
    is_approximate: bool = False

    def for_rows(self, n_rows: int) -> Budget:
        """Return the budget with a third of the rounds, if the rows are very many."""
        n_rounds = max(self.n_rounds // 3, 1) if n_rows > 20_000 else self.n_rounds
        return self._replace(n_rounds=n_rounds)

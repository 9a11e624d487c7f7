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
# Between these sizes, a surrogate's networks are narrower. Below, narrow ones often
# miss a wave, and above, they are too small.
NARROW_SIZES = 400, 1500
# Up to this size a stage takes no time, and the last few runs can change the leader.
TINY_SIZE = 50
# Past this size, fewer members reach each stage.
DEAR_SIZE = 2000
# The last stage's rounds, times its members and the size, where that gives over five.
_LAST_WORK = 8000
# A fold has about so many observations, within so many rows.
FOLD_SIZE, FOLD_ROWS = 600, (30, 150)
# So many held-out rows can show that a table is noisy.
FEW_HELD = 20
# Up to this size, the best network gets a second start.
RESTART_SIZE = 700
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
# A metric stretches so many axes, and a projection keeps so many.
METRIC_RANK, PROJECTION_RANK = 64, 8
# The matrix-free process takes so many iterations, on as many rows as keep one under so
# many multiplications, within these bounds.
ITERATIONS, ITERATION_WORK, WIDE_ROWS = 80, 5e8, (200, 1500)
# Its search sees so many outputs, and as many folds as keep an iteration under this.
SEARCH_OUTPUTS, SEARCH_WORK = 16, 8e6
# A search for failed constraints draws so many rows, and so many to be sure. A round
# adds so many sites for a constraint, up to so many in all.
ONE_SIDED_ROWS, ONE_SIDED_SITES = (1000, 10_000), (15, 300)
# The rounds in which the members, and then a loose process, mend the mean and a draw.
ONE_SIDED_ROUNDS, DRAW_ROUNDS = (20, 20), (5, 8)


class Budget(NamedTuple):
    """The length of one search for the evidence.

    A network takes `n_warm` iterations, then rounds of some steps. A process sees
    `n_samples` times the usual sample, for a `share` of the usual trials, and may take
    a second start if it `restarts`. One that `is_rough` takes fewer curvatures, ends
    a round that gains little, and takes gradients in float32 where noise hides that.
    """

    n_rounds: int
    n_steps: int = 6
    n_warm: int = WARM_UP
    n_samples: int = 1
    share: float = 1.0
    restarts: bool = False
    is_rough: bool = False

    def for_rows(self, n_rows: int) -> Budget:
        """Return the budget with a third of the rounds, if the rows are very many."""
        n_rounds = max(self.n_rounds // 3, 1) if n_rows > 20_000 else self.n_rounds
        return self._replace(n_rounds=n_rounds)


SCREENING = Budget(4, n_steps=4, n_warm=200)
# A surrogate's stages. The first two lack two folds, the third one, and the last none.
_STAGE = Budget(2, n_steps=5, n_warm=0, is_rough=True)
FIRST = _STAGE._replace(n_warm=200, share=0.5, restarts=True)
SECOND = _STAGE._replace(n_rounds=1, share=0)
THIRD = _STAGE._replace(share=1 / 3)
# A whole fit on a projection or on modes, which each fold repeats.
REDUCED = Budget(5)
WARM = _STAGE._replace(n_samples=2, share=1 / 3)


def last(size: int, n_members: int) -> Budget:
    """Return the last stage's budget. Few members of small data get more rounds."""
    if size <= TINY_SIZE:
        return Budget(12, n_steps=8, n_warm=0, share=2, restarts=True)
    n_rounds = min(max(_LAST_WORK // (size * n_members), 5), 8)
    return _STAGE._replace(n_rounds=n_rounds, n_samples=2, restarts=True)

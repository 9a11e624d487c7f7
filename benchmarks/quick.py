"""A few problems of every family, beside another commit. It fails on a real loss."""

from collections import defaultdict

import numpy as np

from .ratios import Ratio, over_product
from .report import failures, table

# The chance that a change which costs nothing fails, over all the families together.
FALSE_ALARMS = 0.05
# A loss must be shown to exceed this factor, and the time that one.
LEAST_LOSS, LEAST_SLOWING = 1.01, 1.2
# A mere change of seed moves a few errors tenfold, which would hide a steady loss. So
# the ratios are also judged with none beyond this factor.
CUT = 1.5


def judged(families):
    """Return the report on the results of each family, and what has got worse."""
    losses, times, lost = defaultdict(list), defaultdict(list), []
    for family, suites in families.items():
        for results in suites:
            product, other = results.products
            for method in results.suite.ours:
                # A timed suite's loss is a time, and moves with the machine's load.
                if not results.suite.is_timed:
                    losses[family] += [*over_product(results, other, method).flat]
                metric = None if results.suite.is_timed else "spent"
                times[family] += [*over_product(results, other, method, metric).flat]
                is_new = results.failures(product, method) > results.failures(
                    other, method
                )
                lost += [f"{results.name}: a fit fails"] * bool(is_new.any())
    for ratios in (losses, times):
        ratios["all"] = np.concatenate([[], *ratios.values()])
    # Bonferroni's level, for the upper side of each family's three intervals.
    level, rows = 1 - 2 * FALSE_ALARMS / (3 * len(times)), []
    for family in times:
        ratios = losses[family], np.clip(losses[family], 1 / CUT, CUT), times[family]
        loss, usual, time = (Ratio.of(some, level) for some in ratios)
        rows.append([family, time.count, loss, usual, time])
        shown = loss if loss.low > LEAST_LOSS else usual
        lost += [f"{family}: the loss is {shown}"] * bool(shown.low > LEAST_LOSS)
        lost += [f"{family}: the time is {time}"] * bool(time.low > LEAST_SLOWING)
    header = ["Family", "Pairs", f"Loss, with a {level:.1%} interval"]
    header += [f"Each ratio cut at {CUT}", "Time"]
    notes = [
        note for some in families.values() for one in some for note in failures(one)
    ]
    return "\n\n".join([table(header, rows), *notes]), lost

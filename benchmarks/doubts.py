"""How often check_derivatives blames right columns, and misses planted mistakes."""

import numpy as np
from cases import TUNING
from report import in_parallel, table

from sktangent import Tangents, check_derivatives

FACTORS = {"Wrong sign": -1, "× 1000": 1e3, "× π/180": np.pi / 180}
# A mistake in a column that hardly moves y can be neither seen nor felt.
LEAST_SHARE = 0.1


def _trials(name, seed):
    """Return whether right data raise an alarm, and whether each mistake is missed."""
    draw, rng = TUNING[name].draw(seed), np.random.default_rng(seed)

    def blamed(dy):
        report = check_derivatives(
            draw.X, draw.y, Tangents.from_jacobian(draw.X, draw.y, dy)
        )
        return {suspect.feature for suspect in report.suspects}

    effect = np.sqrt((draw.dy[:, 0] ** 2).mean(axis=0)) * draw.X.std(axis=0)
    columns = rng.permutation(np.flatnonzero(effect >= LEAST_SHARE * effect.max()))
    results = [bool(blamed(draw.dy))]
    for factor in FACTORS.values():
        dy = draw.dy.copy()
        dy[:, :, columns[0]] *= factor
        results.append(columns[0] not in blamed(dy))
    pair, dy = columns[:2], draw.dy.copy()
    dy[:, :, pair] = dy[:, :, pair[::-1]]
    is_swap = not np.array_equal(dy, draw.dy)
    return [*results, not blamed(dy) & set(pair) if is_swap else np.nan]


def doubts():
    found = 100 * in_parallel(_trials, TUNING, range(20)).mean(axis=1)
    rows = [[name, *row] for name, row in zip(TUNING, found, strict=True)]
    rows.append(["mean", *np.nanmean(found, axis=0)])
    header = ["Case", "False alarms", *FACTORS, "Swap"]
    table("check_derivatives: false alarms and misses (% of 20 draws)", header, rows)

"""The intervals of `propagate_uncertainty`, and the cost of draws."""

from functools import cache

import numpy as np
from scipy import stats

import sktangent as st

from ..fixed.cases import CASES, borehole, branin, epidemic, ishigami, otl_circuit
from ..suite import Suite
from .metrics import megabytes, timed
from .surrogates import default_surrogate

STUDIES = {
    "branin": (branin, 12),
    "ishigami": (ishigami, 35),
    "borehole": (borehole, 10),
    "circuit": (otl_circuit, 8),
    "epidemic": (epidemic, 15),
}
STATISTICS = ["mean", "std", "first_order", "total_order", "probability"]


@cache
def true_statistics(name):
    source = STUDIES[name][0]
    dists = [stats.uniform(low, high - low) for low, high in source.bounds]
    unit = stats.qmc.Sobol(len(dists), seed=0).random_base2(17)
    y = source.values(stats.qmc.scale(unit, *source.bounds.T))[:, 0]
    found = stats.sobol_indices(
        func=lambda x: source.values(x.T).T, n=2**15, dists=dists, random_state=0
    )
    j = found.total_order.argmax()
    indices = found.first_order[j], found.total_order[j]
    return [y.mean(), y.std(), *indices, 0.95, np.quantile(y, 0.95), int(j)]


def intervals(name, seed):
    """Return whether each interval covers its statistic, and their relative sizes."""
    (source, n), (*truth, limit, j) = STUDIES[name], true_statistics(name)
    model = default_surrogate(source(n, np.random.default_rng(seed)), seed)
    inputs = [stats.uniform(low, high - low) for low, high in source.bounds]
    result = st.propagate_uncertainty(
        model, inputs, limits={0: (None, limit)}, random_state=seed
    )
    parts = (np.reshape(getattr(result, one), (3, -1)) for one in STATISTICS)
    estimate, low, high = np.transpose([ends[:, j % ends.shape[1]] for ends in parts])
    covered, units = (
        100 * ((low <= truth) & (truth <= high)),
        [truth[1], truth[1], 1, 1, 1],
    )
    sizes = {"error": np.abs(estimate - truth), "width": high - low}
    return {key: np.mean(size / units) for key, size in sizes.items()} | {
        f"{one} covered, %": share
        for one, share in zip(STATISTICS, covered, strict=True)
    }


def drawing(name, seed):
    draw = CASES[name].draw(seed, 1000 // (1 + len(CASES[name].draw(0, 2).X.T)))
    model, seconds = default_surrogate(draw, seed), []
    X = np.resize(draw.X_test, (100_000, draw.X.shape[1]))
    peak = megabytes(lambda: seconds.append(timed(model.sample_y, X, 100)))
    return {"seconds": seconds[0], "MB": peak}


SUITES = {
    "propagation": Suite(
        list(STUDIES), {"Surrogate": intervals}, n_seeds=6, quick=["branin", "circuit"]
    ),
    "draws": Suite(
        ["borehole", "Duffing oscillator"],
        {"Seconds": drawing},
        loss="seconds",
        n_seeds=1,
        average=np.median,
        is_timed=True,
    ),
}

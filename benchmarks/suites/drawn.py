"""Each estimator's defaults on problems that are drawn at random."""

import time
from functools import partial

import numpy as np

import sktangent

from ..drawn.problems import drawn, outline
from ..peers.drawn import PEERS as THEIRS
from ..ratios import Ratio, losses, over_best_peer, over_product, worst_tenth
from ..report import table
from ..suite import PEERS, Suite
from .metrics import bar_scores

# A disaster errs this many times as much as a baseline, and by this much more. Or its
# 95% interval holds under this percentage.
FACTOR, MARGIN, LEAST_INSIDE = 2, 0.01, 70
# The quick mode takes problems of up to so many observations, inputs and outputs.
SMALL_SIZES = {
    "surrogate": 300,
    "regressor": 600,
    "classifier": 3000,
    "autoencoder": 30_000,
}
SMALL_WIDTH = 30
CLOCK_TICK = 0.01
BANDS = {"rows of X": (30, 300), "inputs": (4, 30), "outputs": (1, 10)}


def default_fit(estimator, problem, seed):
    """Return the metrics of an estimator's defaults, on raw data."""
    X, y, tangents = problem.X, problem.y, None
    if estimator in ("surrogate", "regressor") and y.shape[1] == 1:
        y = y[:, 0]
    if problem.jacobian is not None:
        tangents = sktangent.Tangents.from_jacobian(X, y, problem.jacobian)
    elif problem.directions is not None:
        tangents = sktangent.Tangents(X, problem.directions)
    if estimator == "autoencoder":
        model = sktangent.TiedAutoencoder((128, problem.n_code), random_state=seed)
    else:
        name = "Tangent" + "MLP" * (estimator != "surrogate") + estimator.title()
        model = getattr(sktangent, name)(random_state=seed)
    start = time.process_time()
    model.fit(X, y, tangents=tangents)
    found = {"seconds": max(time.process_time() - start, CLOCK_TICK)}
    if estimator == "classifier":
        shares = model.predict_proba(problem.X_test)
        return found | {"error": problem.divergence(shares, model.classes_)}
    if estimator != "surrogate":
        return found | {"error": problem.error(model.predict(problem.X_test))}
    mean, std = (
        a.reshape(problem.truth.shape) for a in model.predict(problem.X_test, True)
    )
    unit = problem.truth.std(axis=0)
    bars = bar_scores((mean - problem.truth) / unit, std / unit)
    return found | {"error": problem.error(mean)} | bars


def _in_order(kind):
    """Sort bands by their sizes, and other kinds by name."""
    first = kind.partition(" ")[0]
    return (int(first), "") if first.isdigit() else (np.inf, kind.lower())


def _groups(estimator, seeds):
    """Return the mask of the seeds of each kind of problem."""
    labels = []
    for seed in seeds:
        kinds, sizes, _ = outline(estimator, seed)
        for (name, (low, high)), size in zip(BANDS.items(), sizes, strict=True):
            bands = (
                f"1 to {low}" if low > 1 else "1",
                f"{low + 1} to {high}",
                f"over {high}",
            )
            kinds[name] = bands[np.searchsorted([low, high], size)]
        labels.append(kinds)
    found = {"all": np.ones(len(seeds), bool)}
    for name in labels[0]:
        own = np.array([kinds[name] for kinds in labels])
        if len(kinds := sorted(set(own), key=_in_order)) > 1:
            found |= {f"{name}: {kind}": own == kind for kind in kinds}
    return found


def disasters(results, owner):
    """Return the masks of the fits far behind a baseline, and of bars that fail."""
    baseline = np.fmin(
        *(results.values(PEERS, name) for name in ("Constant", "Linear"))
    )
    errors = losses(results, owner, "defaults")[0]
    is_behind = np.isinf(errors) | (errors > FACTOR * baseline[0] + MARGIN)
    return is_behind, results.values(owner, "defaults", "inside 95%")[0] < LEAST_INSIDE


def _by_kind(results, shown=""):
    (product, *others), seeds = results.products, results.seeds
    ratios = {"the best peer": over_best_peer(results, "defaults")[0]}
    ratios |= {one: over_product(results, one, "defaults")[0] for one in others}
    is_bad = np.any(disasters(results, product), axis=0)
    rows = [
        [
            kind,
            some.sum(),
            *(Ratio.of(r[some]) for r in ratios.values()),
            is_bad[some].sum(),
        ]
        for kind, some in _groups(results.cases[0], seeds).items()
        if kind.startswith(shown)
    ]
    rows.insert(1, ["the worst tenth", "", *map(worst_tenth, ratios.values()), ""])
    return table(
        ["Kind", "Problems", *(f"Error over {a}" for a in ratios), "Disasters"], rows
    )


def _totals(results):
    rows = []
    for owner in results.products:
        times, inside, over_best = (
            results.values(owner, "defaults", metric)
            for metric in ("seconds", "inside 95%", "score over the best factor's")
        )
        rows.append(
            [owner, *map(np.sum, disasters(results, owner)), Ratio.of(times).mean]
        )
        if np.isfinite(inside).any():
            rows[-1] += [np.nanmean(inside), Ratio.of(over_best).mean]
    header = ["Commit", "Far behind a baseline", "Bars that fail", "Seconds"]
    header += ["Inside 95%", "Interval score over the best factor's"]
    return table(header[: len(rows[0])], rows)


def _disasters(results):
    product, rows = results.products[0], []
    baselines = [results.values(PEERS, name)[0] for name in ("Linear", "Constant")]
    for i in np.flatnonzero(np.any(disasters(results, product), axis=0)):
        kinds, sizes, _ = outline(results.cases[0], results.seeds[i])
        said = [kinds["function"], kinds["rows"]]
        said += [kinds[key] for key in ("feature", "fault") if kinds[key] != "none"]
        found = results.rows(product, "defaults")[i]
        rows.append(
            [
                results.seeds[i],
                "{} × {} → {}".format(*sizes),
                ", ".join(said),
                kinds["derivatives"],
                found.get("failure") or found["error"],
                np.fmin(*baselines)[i],
                found.get("inside 95%", ""),
            ]
        )
    header = ["Disaster: seed", "Sizes", "Kind", "Derivatives", "Error", "Baseline"]
    return [table([*header, "Inside 95%"], rows)] * bool(rows)


def report(results):
    return "\n\n".join([_by_kind(results), _totals(results), *_disasters(results)])


def summary(results):
    shown = "all", "rows of X"
    return f"{_by_kind(results, shown)}\n\n{_totals(results)}"


def _small_seed(estimator, seed):
    """Return the first of a seed's own series whose problem is quick to fit."""
    for own in np.random.default_rng(seed).integers(2**31, size=10_000).tolist():
        kinds, (n, d, m), _ = outline(estimator, own)
        width = d if kinds["derivatives"] != "none" else 0
        if n * m * (1 + width) <= SMALL_SIZES[estimator] and max(d, m) <= SMALL_WIDTH:
            return own


def _on_drawn(method, case, seed):
    estimator = case.removeprefix("small ")
    seed = seed if estimator == case else _small_seed(estimator, seed)
    return method(estimator, drawn(estimator, seed), seed)


def _suite(estimator, n_seeds, n_quick):
    peers = {
        name: partial(_on_drawn, lambda _, problem, __, peer=peer: peer(problem))
        for name, peer in THEIRS[estimator].items()
    }
    return Suite(
        [estimator],
        {"defaults": partial(_on_drawn, default_fit)},
        peers,
        n_seeds=n_seeds,
        quick=[f"small {estimator}"],
        n_quick=n_quick,
        is_drawn=True,
        limit=300,
        report=report,
        summary=summary,
    )


SUITES = {
    "drawn-surrogate": _suite("surrogate", 120, 120),
    "drawn-regressor": _suite("regressor", 100, 80),
    "drawn-classifier": _suite("classifier", 50, 50),
    "drawn-autoencoder": _suite("autoencoder", 50, 50),
}

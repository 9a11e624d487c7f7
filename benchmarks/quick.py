"""A few cases of every family, beside the last release. It fails on a clear loss."""

import argparse
import json
import sys
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

import autoencoder
import few_labels
import numpy as np
import release
import tables
from awkward import AWKWARD
from cases import CASES
from real_tables import CLASSES, VALUES
from report import SEEDS, in_parallel, table
from scipy.stats import gmean
from surrogates import default_fit, interval_score

from sktangent import TangentMLPRegressor, TangentSurrogate

RUNS = CASES | AWKWARD


def table_loss(name, seed):
    figure = tables.table_default.__wrapped__(name, seed)[0]
    return figure if name in CLASSES else 1 - figure


def regressor_error(name, seed):
    return default_fit(TangentMLPRegressor, RUNS[name].draw(seed), seed)[1]


def surrogate_error(name, seed):
    return default_fit(TangentSurrogate, RUNS[name].draw(seed), seed)[1]


def bar_score(name, seed):
    draw = CASES[name].draw(seed)
    model, unit = default_fit(TangentSurrogate, draw, seed)[0], draw.y_test.std(axis=0)
    mean, std = model.predict(draw.X_test[:1000], return_std=True)
    return interval_score((mean - draw.y_test[:1000]) / unit, std / unit)


def label_error(name, seed):
    kind, data = name.split(": ")
    function, place = {
        "images": (few_labels.image_case, 3),
        "unlabelled": (few_labels.manifold_case, 2),
    }[kind]
    return function.__wrapped__(data, seed)[place] / 100


def autoencoder_loss(name, seed):
    job, data = name.split(": ")
    if job == "anomalies":
        return 1 - autoencoder.anomaly_aucs.__wrapped__(data, seed)[2]
    if job == "gaps":
        return autoencoder.imputation_errors.__wrapped__(data, seed)[2]
    return autoencoder.table_reconstruction.__wrapped__(data, seed)[1]


class Family(NamedTuple):
    """Cases whose loss, plus a `slack`, may grow by a factor `each` and in the `mean`.

    The factors are wider than what a change of seed or of processor does.
    """

    loss: Callable[[str, int], float]
    names: Sequence[str]
    slack: float
    each: float
    mean: float
    seeds: Sequence[int] = SEEDS[:2]


WITH_GRADIENTS = ["borehole", "b777", "franke", "friedman, 10% noise in both"]
FAMILIES = {
    "Tables: 1 − R²": Family(table_loss, list(VALUES), 0.03, 1.4, 1.03, SEEDS),
    "Tables: log loss": Family(table_loss, list(CLASSES), 0.03, 1.4, 1.03, SEEDS),
    "Regressor with gradients: error": Family(
        regressor_error, [*WITH_GRADIENTS, "basket call, Monte Carlo"], 1e-4, 2.5, 1.25
    ),
    "Surrogate: error": Family(surrogate_error, WITH_GRADIENTS, 1e-4, 2.5, 1.25),
    "Surrogate on awkward runs: error": Family(
        surrogate_error, list(AWKWARD), 1e-3, 2.5, 1.25
    ),
    "Error bars: interval score": Family(
        bar_score,
        ["branin", "epidemic", "reactor, 2% noise in both"],
        1e-3,
        2.5,
        1.3,
    ),
    "Few labels: error": Family(
        label_error,
        ["images: Digits, 50", "images: Bars, 300", "unlabelled: Digits, 50"],
        0.02,
        1.5,
        1.2,
    ),
    "Autoencoder: error over PCA's, 1 − AUC, error of fills": Family(
        autoencoder_loss,
        [
            f"{job}: {data}"
            for job in ("code", "anomalies", "gaps")
            for data in ("wine", "digits")
        ],
        0.02,
        1.4,
        1.1,
    ),
}


def measure(family):
    """Return (cases, seeds, 2) losses and seconds."""
    loss = family.loss

    def timed_loss(name, seed):
        start = time.perf_counter()
        return loss(name, seed), time.perf_counter() - start

    return in_parallel(timed_loss, family.names, family.seeds)


def clear_losses(title, family, found):
    """Print a family beside the release, and return what has clearly got worse."""
    before = np.array([release.released(title, name) for name in family.names])
    ratios = gmean(found[..., 0] + family.slack, axis=1)
    ratios /= gmean(before[..., 0] + family.slack, axis=1)
    # One large gain must not hide many small losses.
    mean = gmean(ratios.clip(1 / family.each))
    columns = *before.mean(axis=1).T, *found.mean(axis=1).T, ratios
    rows = [*zip(family.names, *columns, strict=True), ["mean", *[""] * 4, mean]]
    table(title, ["Case", "Release", "Seconds", "Now", "Seconds", "Ratio"], rows)
    pairs = zip(family.names, ratios, strict=True)
    lost = [f"{title}: {name}" for name, ratio in pairs if not ratio <= family.each]
    return lost + [f"{title}: the mean"] * (not mean <= family.mean)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--store", action="store_true", help="store these figures as the release's"
    )
    if parser.parse_args().store:
        stored = {
            title: {
                name: [[float(f"{x:.4g}") for x in pair] for pair in found]
                for name, found in zip(family.names, measure(family), strict=True)
            }
            for title, family in FAMILIES.items()
        }
        release.PATH.write_text(json.dumps(stored, ensure_ascii=False) + "\n", "utf-8")
        return
    lost = []
    for title, family in FAMILIES.items():
        lost += clear_losses(title, family, measure(family))
    if lost:
        sys.exit("\nClearly worse than the last release:\n" + "\n".join(lost))
    print("\nNo clear loss.")


if __name__ == "__main__":
    main()

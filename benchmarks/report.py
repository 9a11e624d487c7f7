"""Print results as Markdown, with the machine and the versions that gave them."""

import argparse
import functools
import json
import os
import platform
import time
import warnings
from importlib.metadata import distributions
from pathlib import Path

import numpy as np
from joblib import Parallel, delayed, parallel_config
from scipy.stats import gmean
from threadpoolctl import threadpool_info

SEEDS = (0, 1, 2)
RESULTS = Path(__file__).parent / "results"
PACKAGES = [
    "sktangent",
    "scikit-learn",
    "numpy",
    "scipy",
    "jenn",
    "smt",
    "gpytorch",
    "botorch",
    "torch",
    "jax",
    "pytabkit",
]


def timed(function, *arguments, **keywords):
    start = time.perf_counter()
    function(*arguments, **keywords)
    return time.perf_counter() - start


def saved(function):
    """Keep each call's result in a file, so that a run that was stopped can go on."""

    @functools.wraps(function)
    def call(*arguments):
        path = RESULTS / function.__name__ / f"{' '.join(map(str, arguments))}.json"
        if not path.exists():
            text = json.dumps(function(*arguments))
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, "utf-8")
        return json.loads(path.read_text("utf-8"))

    return call


def _quietly(function, *arguments):
    warnings.simplefilter("ignore")
    return function(*arguments)


def in_parallel(function, names, seeds):
    """Return function(name, seed) as (names, seeds, ...), each call on one thread."""
    calls = [delayed(_quietly)(function, name, s) for name in names for s in seeds]
    with parallel_config("loky", inner_max_num_threads=1):
        found = np.array(Parallel(n_jobs=-1, batch_size=1)(calls))
    return found.reshape(len(names), len(seeds), *found.shape[1:])


def cell(value):
    if isinstance(value, str):
        return value
    if np.isnan(value):
        return ""
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def table(title, header, rows):
    lines = [header, ["---"] * len(header), *rows]
    print(f"\n### {title}\n")
    print("\n".join(f"| {' | '.join(map(cell, line))} |" for line in lines), flush=True)


def mean_ratio(numerators, denominators):
    return gmean(np.divide(numerators, denominators))


def main(description, sections):
    """Run the sections that the command line names, or else all."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--only", nargs="+", choices=sections, default=list(sections))
    chosen = parser.parse_args().only
    kernels = {
        pool["architecture"] for pool in threadpool_info() if "architecture" in pool
    }
    print(f"{platform.machine()}, {os.cpu_count()} cores, BLAS kernel", *kernels)
    print("Python", end=" ")
    found = [some for name in PACKAGES for some in distributions(name=name)]
    print(
        platform.python_version(), *(f"{p.name} {p.version}" for p in found), sep=", "
    )
    for name in chosen:
        sections[name]()

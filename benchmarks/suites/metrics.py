"""What several suites measure."""

import multiprocessing
import os
import time
import tracemalloc
from concurrent.futures import ProcessPoolExecutor
from unittest import mock

import numpy as np

from ..runner import THREADS


def timed(function, *arguments, **keywords):
    """Return the seconds of a call."""
    start = time.perf_counter()
    function(*arguments, **keywords)
    return time.perf_counter() - start


def megabytes(function):
    """Return the most memory that a call allocates."""
    tracemalloc.start()
    function()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def interval_score(errors, std):
    """Return the 95% interval's width plus 40 times any miss."""
    return np.mean(3.92 * std + 40 * (np.abs(errors) - 1.96 * std).clip(0))


def bar_scores(errors, std):
    """Return the % inside two intervals, and the score, also over the best factor's."""
    score = interval_score(errors, std)
    best = min(interval_score(errors, f * std) for f in np.geomspace(0.01, 100, 200))
    return {
        "inside 50%": 100 * np.mean(np.abs(errors) < 0.674 * std),
        "inside 95%": 100 * np.mean(np.abs(errors) < 1.96 * std),
        "interval score": score,
        "score over the best factor's": score / best,
    }


def in_process(n_threads, function, *arguments):
    """Call a function in a new process that has this many cores and threads."""
    cores = sorted(os.sched_getaffinity(0))[:n_threads]
    context = multiprocessing.get_context("spawn")
    # JAX sizes its pool by the cores that it may use.
    with (
        mock.patch.dict(os.environ, dict.fromkeys(THREADS, str(n_threads))),
        ProcessPoolExecutor(1, context, os.sched_setaffinity, (0, cores)) as pool,
    ):
        return pool.submit(function, *arguments).result()

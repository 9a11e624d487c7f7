"""Run suites on all cores, and keep each result as it ends."""

import contextlib
import importlib
import io
import json
import multiprocessing
import os
import signal
import sys
import time
import warnings
from collections.abc import Mapping
from concurrent.futures import ProcessPoolExecutor, as_completed
from importlib.metadata import distributions
from pathlib import Path
from unittest import mock

from .products import RESULTS, ROOT, digest
from .suite import PEERS, Results

THREADS = "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"
LIBRARIES = ["scikit-learn", "numpy", "scipy", "jenn", "smt", "gpytorch", "botorch"]
LIBRARIES += ["torch", "jax", "pytabkit"]


def versions():
    return [f"{p.name} {p.version}" for n in LIBRARIES for p in distributions(name=n)]


class OutOfTime(BaseException):
    """No `except Exception` in a library may swallow it."""


def _interrupt(*_):
    raise OutOfTime


def _start_worker(product):
    sys.path.insert(0, str(product.folder))
    found = Path(importlib.import_module("sktangent").__file__)
    if not found.is_relative_to(product.folder):
        raise ImportError(f"sktangent came from {found}, not from {product.folder}.")
    exec(product.patch, {})
    signal.signal(signal.SIGPROF, _interrupt)


def _measure(name, method, case, seed):
    """Return a method's metrics, with its seconds of processor time as "spent"."""
    from .suites import SUITES  # It imports sktangent, so it waits for the worker.

    suite, start = SUITES[name], time.process_time()
    signal.setitimer(signal.ITIMER_PROF, suite.limit)
    try:
        with warnings.catch_warnings(), contextlib.redirect_stdout(io.StringIO()):
            warnings.simplefilter("ignore")
            found = {**suite.ours, **suite.peers}[method](suite.case(case), seed)
        if not isinstance(found, Mapping):
            found = {} if found is None else {suite.loss: found}
        found = {metric: float(value) for metric, value in found.items()}
    except OutOfTime:
        found = {"failure": f"not done after {suite.limit:g} s"}
    except ModuleNotFoundError as error:  # It is no result, so it must not be kept.
        raise ImportError(f'{error}. Run pip install ".[bench]".') from None
    except Exception as error:
        found = {"failure": f"{type(error).__name__}: {error}"[:200]}
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
    return found | {"spent": time.process_time() - start}


class Store:
    """One suite's results, in a file of lines for each owner.

    The file's name changes with the definitions of the cases and with the libraries.
    """

    def __init__(self, name, suite, folder):
        cases = ROOT / "benchmarks" / ("drawn" if suite.is_drawn else "fixed")
        contents = [path.read_bytes() for path in sorted(cases.glob("*.py"))]
        self.file = f"{name}-{digest([*contents, *map(str.encode, versions())])}.jsonl"
        self.folder = folder

    def read(self, owner):
        path, found = self.folder / owner / self.file, {}
        for line in path.read_text("utf-8").splitlines() if path.exists() else []:
            *key, metrics = json.loads(line)
            found[(owner, *key)] = metrics
        return found

    def add(self, key, metrics):
        (path := self.folder / key[0] / self.file).parent.mkdir(
            parents=True, exist_ok=True
        )
        with path.open("a", encoding="utf-8") as file:
            file.write(json.dumps([*key[1:], metrics]) + "\n")


class Runner:
    """Measures some `products`. The peers run beside the first."""

    def __init__(self, products, anew=False, folder=RESULTS, n_jobs=None):
        self.products, self.anew, self.folder = products, anew, folder
        self.n_jobs, self._pools = n_jobs or os.cpu_count(), {}

    def __enter__(self):
        self._threads = mock.patch.dict(os.environ, dict.fromkeys(THREADS, "1"))
        self._threads.start()
        return self

    def __exit__(self, *_):
        for pool in self._pools.values():
            pool.shutdown(cancel_futures=True)
        self._threads.stop()

    def _pool(self, product, n_jobs):
        if (key := (product.name, n_jobs)) not in self._pools:
            context = multiprocessing.get_context("spawn")
            self._pools[key] = ProcessPoolExecutor(
                n_jobs, context, _start_worker, (product,)
            )
        return self._pools[key]

    def run(self, name, suite, cases, seeds, with_peers=True):
        """Return a suite's results, and measure those that are not kept."""
        store, metrics = Store(name, suite, self.folder), {}
        owners = [(one.name, one, suite.ours) for one in self.products]
        owners += [(PEERS, self.products[0], suite.peers)] * with_peers
        for owner, product, methods in owners:
            if not (self.anew or suite.is_timed):
                metrics |= store.read(owner)
            keys = [(owner, m, c, s) for s in seeds for c in cases for m in methods]
            if not (keys := [key for key in keys if key not in metrics]):
                continue
            pool = self._pool(product, 1 if suite.is_timed else self.n_jobs)
            jobs = {pool.submit(_measure, name, *key[1:]): key for key in keys}
            for job in _with_progress(jobs, f"{name}, {owner}"):
                metrics[jobs[job]] = job.result()
                store.add(jobs[job], job.result())
        names = [one.name for one in self.products]
        return Results(name, suite, names, list(cases), list(seeds), metrics)


def _with_progress(jobs, title):
    """Yield jobs as they end. A log gets a line for each tenth of them."""
    start, total = time.perf_counter(), len(jobs)
    for done, job in enumerate(as_completed(jobs), 1):
        yield job
        spent = time.perf_counter() - start
        line = f"{title}: {done}/{total} in {spent:.0f} s"
        line += f", about {spent * (total / done - 1):.0f} s left" * (done < total)
        if sys.stderr.isatty():
            print(f"\r\033[K{line}", end="\n" * (done == total), file=sys.stderr)
        elif 10 * done // total > 10 * (done - 1) // total:
            print(line, file=sys.stderr, flush=True)

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from sktangent import TangentMLPRegressor
from sktangent._utils._threads import one_scipy_thread


def blas_threads():
    return sorted(
        p["num_threads"] for p in threadpool_info() if p["user_api"] == "blas"
    )


@pytest.fixture(autouse=True)
def two_threads():
    # A thread that has ended leaves threadpoolctl's control to the next one.
    with ThreadPoolExecutor(1) as pool:
        limit = pool.submit(threadpool_limits, 2, "blas").result()
    with limit:
        if blas_threads() != [2, 2]:
            pytest.skip("NumPy and SciPy do not have a thread pool each.")
        yield


def test_lbfgs_limits_one_pool_and_restores_it(monkeypatch):
    seen = []

    def interrupted(*arguments, **keywords):
        seen.append(blas_threads())
        raise KeyboardInterrupt

    X = np.random.default_rng(0).standard_normal((5, 2))
    model = TangentMLPRegressor((4,), solver="lbfgs", alpha=1e-4).fit(X, X[:, 0])
    assert blas_threads() == [2, 2]
    monkeypatch.setattr("sktangent._training._lbfgs.minimize", interrupted)
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, X[:, 0])
    assert seen == [[1, 2]]
    assert blas_threads() == [2, 2]


def test_overlapping_fits_end_with_the_threads_that_they_began_with():
    first, second = one_scipy_thread(), one_scipy_thread()
    first.__enter__()
    second.__enter__()
    first.__exit__(None, None, None)
    during = blas_threads()
    second.__exit__(None, None, None)
    assert (during, blas_threads()) == ([1, 2], [2, 2])


@pytest.mark.parametrize("exits", [(0, 1), (1, 0)])
def test_the_limit_is_lifted_whichever_thread_ends_last(exits):
    blocks = one_scipy_thread(), one_scipy_thread()
    with ThreadPoolExecutor(1) as first, ThreadPoolExecutor(1) as second:
        workers = first, second
        for worker, block in zip(workers, blocks, strict=True):
            worker.submit(block.__enter__).result()
        during = blas_threads()
        for i in exits:
            workers[i].submit(blocks[i].__exit__, None, None, None).result()
        assert (during, blas_threads()) == ([1, 2], [2, 2])

"""Hold SciPy's BLAS to one thread while it takes turns with NumPy's.

Their wheels bring one BLAS each. The idle threads of one spin on the cores that the
other needs, which makes L-BFGS several times slower.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

import scipy
from threadpoolctl import ThreadpoolController

# The limit is the whole process's, and threadpoolctl lets only the thread that set it
# lift it. So that thread alone holds it, once for each of its open blocks.
_lock, _limit = threading.Lock(), ExitStack()
_holders: list[threading.Thread] = []


@cache
def _pools() -> ThreadpoolController:
    pools = ThreadpoolController()
    # A wheel keeps its libraries in scipy.libs or in scipy/.dylibs.
    home = os.path.realpath(scipy.__path__[0])
    paths = [pool["filepath"] for pool in pools.info()]
    return pools.select(filepath=[path for path in paths if path.startswith(home)])


@contextmanager
def one_scipy_thread() -> Iterator[None]:
    """Limit SciPy's own BLAS inside the block, unless another thread is doing so."""
    with _lock:
        if not _holders:
            _limit.enter_context(_pools().limit(limits=1, user_api="blas"))
        if holds := not _holders or _holders[0] is threading.current_thread():
            _holders.append(threading.current_thread())
    try:
        yield
    finally:
        with _lock:
            if holds:
                _holders.pop()
                if not _holders:
                    _limit.close()

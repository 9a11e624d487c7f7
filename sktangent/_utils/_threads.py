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
from typing import Any

import scipy

# The limit is the whole process's, so of several fits at once the last one lifts it.
_lock, _limit, _n_holders = threading.Lock(), ExitStack(), 0


@cache
def _pools() -> Any:
    try:
        from threadpoolctl import ThreadpoolController
    except ImportError:
        return None
    pools = ThreadpoolController()
    # A wheel keeps its libraries in scipy.libs or in scipy/.dylibs.
    home = os.path.realpath(scipy.__path__[0])
    paths = [pool["filepath"] for pool in pools.info()]
    return pools.select(filepath=[path for path in paths if path.startswith(home)])


@contextmanager
def one_scipy_thread() -> Iterator[None]:
    """Limit SciPy's own BLAS inside the block, if threadpoolctl is installed."""
    global _n_holders
    with _lock:
        if not _n_holders and _pools() is not None:
            _limit.enter_context(_pools().limit(limits=1, user_api="blas"))
        _n_holders += 1
    try:
        yield
    finally:
        with _lock:
            _n_holders -= 1
            if not _n_holders:
                _limit.close()

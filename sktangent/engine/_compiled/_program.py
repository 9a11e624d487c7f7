"""Programs: kernels bound to arrays, which run in order without Python."""

from __future__ import annotations

import importlib
import math
import os
import warnings
import zlib
from collections.abc import Callable, Iterable
from functools import cache
from itertools import groupby
from pathlib import Path
from typing import Any, NoReturn, TypeAlias

import numpy as np
from threadpoolctl import ThreadpoolController

from .._layer import Array

Action: TypeAlias = Callable[[], None]

# A shorter call is never shared, so its program need not ask for the thread limits.
_SHARED_NANOSECONDS = 2e4


def _extension() -> Any:
    """Return the compiled module, unless there is none or its source has changed."""
    try:
        module = importlib.import_module("._native", __package__)
    except ImportError:
        return None
    sources = sorted(Path(__file__).with_name("src").glob("*.[ch]"))
    digest = zlib.crc32(b"".join(map(Path.read_bytes, sources)))
    if sources and digest != getattr(module, "SOURCE_DIGEST", None):
        warnings.warn(
            "sktangent's kernels were built from another version of their source, so "
            "it runs in NumPy, more slowly. Rebuild them: pip install -e .",
            stacklevel=2,
        )
        return None
    return module


_native = _extension()
AVAILABLE: tuple[str, ...] = ("numpy", *(_native.instruction_sets() if _native else ()))
in_use = os.environ.get("SKTANGENT_KERNELS") or AVAILABLE[-1]
if in_use not in AVAILABLE:
    raise ImportError(
        f"SKTANGENT_KERNELS={in_use!r} is not available in this install on this "
        f"processor. Unset it, or use one of {', '.join(AVAILABLE)}."
    )


def can_compile(*arrays: Array) -> bool:
    """Tell whether the kernels are in use, and can work on these arrays in place."""
    return in_use != "numpy" and all(
        array.dtype == arrays[0].dtype
        and array.dtype in (np.float32, np.float64)
        and array.flags.c_contiguous
        and array.flags.aligned
        for array in arrays
    )


def aligned(shape: tuple[int, ...], dtype: Any) -> Array:
    """Return an empty array that starts a cache line, so no vector straddles two."""
    memory = np.empty(math.prod(shape) + 16, dtype)
    start = -memory.__array_interface__["data"][0] % 64 // memory.itemsize
    return memory[start : start + math.prod(shape)].reshape(shape)


@cache
def _pools() -> ThreadpoolController:
    return ThreadpoolController()


def n_threads() -> int:
    """Return the lower of BLAS's and OpenMP's limits.

    threadpoolctl, joblib and the usual variables set those. Of two libraries of a kind
    the higher counts, as a fit holds SciPy's BLAS to one thread.
    """
    limits: dict[str, int] = {}
    for pool in _pools().lib_controllers:
        limits[pool.user_api] = max(limits.get(pool.user_api, 1), pool.num_threads or 1)
    return min(limits.values(), default=1)


class Program:
    """A sequence of calls. It keeps their arrays alive, and `+` joins two."""

    def __init__(
        self, code: bytes = b"", arrays: tuple[Any, ...] = (), longest: float = 0.0
    ) -> None:
        self.code, self.arrays, self.longest = code, arrays, longest

    def __add__(self, other: Program) -> Program:
        longest = max(self.longest, other.longest)
        return Program(self.code + other.code, self.arrays + other.arrays, longest)

    def __call__(self, n_passes: int = 1) -> None:
        """Run the calls in order, once in each pass."""
        is_shared = self.longest >= _SHARED_NANOSECONDS
        _native.run(self.code, n_passes, n_threads() if is_shared else 1)

    def __reduce__(self) -> NoReturn:
        raise TypeError("A program holds addresses, so it cannot be copied or stored.")


def call(
    kernel: str, arrays: tuple[Any, ...], numbers: tuple[float, ...], nanoseconds: float
) -> Program:
    """Bind a kernel to its arrays. `nanoseconds` is a rough time, in float32."""
    is_double = arrays[0].itemsize == 8
    nanoseconds *= 1 + is_double
    code = _native.bind(in_use, is_double, kernel, arrays, numbers, nanoseconds)
    return Program(code, arrays, nanoseconds)


def fused(actions: Iterable[Action]) -> list[Action]:
    """Return the actions with each run of programs joined into one."""
    joined: list[Action] = []
    for is_program, run in groupby(actions, lambda action: type(action) is Program):
        some: list[Any] = list(run)
        joined += [sum(some, Program())] if is_program else some
    return joined

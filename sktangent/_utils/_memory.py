"""Work on large data in pieces, and refuse what cannot fit."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..engine._layer import Array

CHUNK_BYTES = 4 << 20


def row_chunks(n_rows: int, row_size: float, least: int = 1) -> Iterator[slice]:
    """Split the rows into runs of a few megabytes, given the numbers in one row."""
    step = max(least, int(CHUNK_BYTES / (8 * max(row_size, 1))))
    return (slice(start, start + step) for start in range(0, n_rows, step))


def some_rows(n: int, most: int) -> Array:
    """Return the numbers of a few rows, evenly spaced from the first to the last."""
    return np.unique(np.linspace(0, n - 1, min(n, most)).astype(int))


def check_fits(n_bytes: float, what: str, remedy: str) -> None:
    """Raise before an allocation that exceeds the machine's memory."""
    if n_bytes < 1 << 30:
        return
    # Windows has no sysconf, and does not promise memory that it lacks.
    if hasattr(os, "sysconf"):
        available = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
        if n_bytes > available:
            raise MemoryError(
                f"{what} would need about {n_bytes / 1e9:,.1f} GB of memory, and this "
                f"machine has {available / 1e9:,.1f} GB. {remedy}"
            )


def check_result_fits(shape: tuple[int, ...], dtype: Any) -> None:
    """Raise before a prediction or a Jacobian that exceeds the machine's memory."""
    check_fits(
        math.prod(shape) * dtype.itemsize,
        f"A result of shape {shape}",
        "Ask for fewer rows at a time, or for few directions with predict_derivative.",
    )

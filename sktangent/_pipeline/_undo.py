"""Undo a failed fit of steps that write to themselves as they go."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Iterator
from typing import Any


@contextlib.contextmanager
def all_or_nothing(
    estimator: Any, saved: dict[str, Any] | None = None
) -> Iterator[None]:
    """Put the attributes back after any error or interrupt.

    The block must replace attributes, not change them in place, unless `saved` is a
    deep copy of them.
    """
    saved = dict(vars(estimator)) if saved is None else saved
    try:
        yield
    except BaseException:
        estimator.__dict__ = saved
        raise


def snapshot(step: Any) -> dict[str, Any]:
    """Copy a step's attributes deeply enough to undo a fit, but share its callbacks."""
    saved = dict(vars(step))
    for name in [name for name in saved if "callback" not in name]:
        with contextlib.suppress(TypeError):  # A lock or an open file is shared too.
            saved[name] = copy.deepcopy(saved[name])
    return saved

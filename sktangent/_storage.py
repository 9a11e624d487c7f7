"""Keep a fitted model safe: in a failed fit, and between releases."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from sklearn.base import BaseEstimator

FORMAT_VERSION = 1

# MIGRATIONS[v](class name, state) changes a state of format v, in place, into v + 1.
MIGRATIONS: dict[int, Callable[[str, dict[str, Any]], None]] = {}


class Stored:
    """Stamps an estimator's pickled state with the format, and migrates older ones."""

    def __getstate__(self) -> dict[str, Any]:
        state = dict(BaseEstimator.__getstate__(self))
        state.pop("_derived", None)
        return state | {"_format_version": FORMAT_VERSION}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        version = state.pop("_format_version")
        if version > FORMAT_VERSION:
            raise ValueError(
                f"This {type(self).__name__} was stored in format version {version}, "
                f"and this release of sktangent reads up to version {FORMAT_VERSION}. "
                "Upgrade sktangent."
            )
        for step in range(version, FORMAT_VERSION):
            MIGRATIONS[step](type(self).__name__, state)
        BaseEstimator.__setstate__(self, state)
        self._derive()

    def _derive(self) -> None:
        """Rebuild `_derived`, which follows from the state and is never stored."""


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

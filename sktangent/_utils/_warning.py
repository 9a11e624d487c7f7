"""Warnings that point at the user's line."""

from __future__ import annotations

import inspect
import warnings

_LIBRARIES = ("sktangent", "sklearn", "joblib")


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn at the first caller outside this package and what wraps its methods.

    No fixed stacklevel is right: the wrappers vary with the route and the version.
    """
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").split(".")[0] in _LIBRARIES:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def listed(items: list[str], most: int = 10, separator: str = "; ") -> str:
    """Return the first few items of a message, and how many more there are."""
    more = len(items) - most
    return separator.join(items[:most] + [f"and {more} more"] * (more > 0))

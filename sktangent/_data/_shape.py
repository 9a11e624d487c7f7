"""What users know of a function's shape: where it rises, falls or bends one way."""

from __future__ import annotations

from collections.abc import Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from .._utils._matching import position_of
from ..engine._layer import Array

PARAMETERS = "monotonic_cst", "convex_cst"


class ShapeConstraints(NamedTuple):
    """The signs, (m, d), of each output's first and second partials. Zero is none."""

    monotonic: Array
    convex: Array

    @classmethod
    def of(
        cls,
        estimator: Any,
        features: Sequence[Any] | None,
        outputs: Sequence[Any] | None,
        sizes: tuple[int, int],
    ) -> ShapeConstraints | None:
        """Read an estimator's parameters, for (m, d) outputs and features."""
        if all(getattr(estimator, name, None) is None for name in PARAMETERS):
            return None
        tables = np.zeros((2, *sizes), int)
        for table, name in zip(tables, PARAMETERS, strict=True):
            given: Any = getattr(estimator, name, None)
            entries = dict(given.items()) if hasattr(given, "items") else {}
            if any(np.ndim(one) or hasattr(one, "items") for one in entries.values()):
                for key, one in entries.items():
                    j = position_of(key, outputs, sizes[0], name)
                    table[j] = _signs(one, features, sizes[1], f"{name}[{key!r}]")
            else:
                table[:] = _signs(given, features, sizes[1], name)
        return cls(*tables) if tables.any() else None


def _signs(given: Any, features: Sequence[Any] | None, d: int, name: str) -> Array:
    """Return the sign of each feature, from None, a list or a dict."""
    found = np.zeros(d, int)
    if hasattr(given, "items"):
        entries = {position_of(k, features, d, name): one for k, one in given.items()}
    elif given is None or np.shape(np.asarray(given, object)) == (d,):
        entries = {} if given is None else dict(enumerate(given))
    else:
        raise ValueError(
            f"{name}={given!r} is not valid. Give -1, 0 or 1 for each of the {d} "
            "feature(s), or a dict by name."
        )
    for j, sign in entries.items():
        if not (isinstance(sign, Real | np.bool_) and sign in (-1, 0, 1)):
            column = features[j] if features is not None else j
            raise ValueError(
                f"{name} has {sign!r} for column {column!r}. Use -1, 0 or 1."
            )
        found[j] = sign
    return found

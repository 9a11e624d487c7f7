"""Checks of parameters, with messages that name the parameter and its choices."""

from __future__ import annotations

import math
import numbers
from collections.abc import Collection
from typing import Any

import numpy as np


def is_auto(value: Any) -> bool:
    """Tell whether a parameter is left to the estimator."""
    return isinstance(value, str) and value == "auto"


def check_choice(
    value: Any, name: str, choices: Collection[str], more: str = ""
) -> str:
    """Return the value if it is one of the choices."""
    if not (isinstance(value, str) and value in choices):
        listed = ", ".join(map(repr, choices))
        raise ValueError(f"{name}={value!r} is not valid. Choose from {listed}{more}.")
    return value


def check_flag(value: Any, name: str) -> bool:
    """Return the value if it is True or False."""
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name}={value!r} is not valid. Use True or False.")
    return bool(value)


def check_number(
    value: Any,
    name: str,
    low: float,
    high: float = math.inf,
    *,
    integer: bool = False,
    open_low: bool = False,
    auto: bool = False,
) -> Any:
    """Return a number in [low, high), or None for an allowed "auto"."""
    if auto and is_auto(value):
        return None
    kind = numbers.Integral if integer else numbers.Real
    if isinstance(value, kind) and not isinstance(value, bool):
        number = int(value) if integer else float(value)  # type: ignore[call-overload]
        if low < number < high or (number == low and not open_low):
            return number
    wanted = "an integer" if integer else "a finite number"
    wanted += f" above {low}" if open_low else f" of at least {low}"
    wanted += f" and below {high}" * (high < math.inf) + ", or 'auto'" * auto
    raise ValueError(f"{name}={value!r} is not valid. Use {wanted}.")

"""What a choice ends with: the run that gives the fitted network."""

from __future__ import annotations

from typing import Any, NamedTuple

from .._data._problem import Problem
from .._training._settings import Settings
from .._training._state import State


class Teacher(NamedTuple):
    """A blend's outputs at synthetic `rows`, and the λ of its best network."""

    rows: Problem
    alpha: float


class Plan(NamedTuple):
    """The arguments of `train`, and a row for each of the `trials` that led to them.

    If there is a `teacher`, the network trains on that in place of the `problem`.
    An autoencoder keeps the `streaming_pca` for its next batch.
    """

    problem: Problem
    settings: Settings
    start: State
    validation: Problem | None = None
    teacher: Teacher | None = None
    trials: tuple[dict[str, Any], ...] = ()
    streaming_pca: dict[str, Any] | None = None

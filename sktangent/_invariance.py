"""Invariance fields: callables from rows (n, d) to directions (n, k, d)."""

from __future__ import annotations

from abc import ABCMeta, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, TypeAlias

import numpy as np
from sklearn.base import BaseEstimator

from ._tangents import as_directions
from ._utils._checks import check_choice, check_number
from ._utils._tables import as_floats
from .engine._layer import Array

Field: TypeAlias = Callable[[Any], Any]
# What `invariance=` takes.
Invariance: TypeAlias = Field | Sequence[Field] | None

_METHODS = ("auto", "tangents", "steps", "both")
# A transformation takes one amount a call, so a batch is moved in parts.
_AMOUNTS_PER_BATCH = 4


class StepError(ValueError):
    """A user's transformation has failed on a finite step."""


class MovingField(BaseEstimator, metaclass=ABCMeta):
    """A field that knows its transformations, and so can take finite steps."""

    # A field that was stored before it had this parameter finds it here.
    method: str = "auto"
    # Whether finite steps are known to give rows of the same kind.
    _is_global: ClassVar[bool] = False

    @abstractmethod
    def __call__(self, X: Any) -> Array:
        """Return the directions (n, k, d) at some rows."""

    @abstractmethod
    def _moved(self, X: Array, scale: float, rng: np.random.Generator) -> Array:
        """Return the rows after a random step each, `scale` times the usual size."""


class TransformationInvariance(MovingField):
    """The invariance field of smooth transformations that keep the output.

    Its direction at x is the derivative of ``t(x, amount)`` at ``amount = 0``.

    Parameters
    ----------
    transformation : callable or list of callables
        ``t(X, amount)`` returns the transformed rows, and ``t(X, 0)`` is X. Each
        gives one direction. To pickle, define them at the top level of a module.
    reach : float, default=1.0
        The amount over which the output should hardly change. It is the factor on
        the directions.
    step : float, default=1e-4
        The amount used for the central difference, as a share of `reach`.
    method : {"auto", "tangents", "steps", "both"}, default="auto"
        "tangents" penalises the derivative along the directions. "steps" transforms
        the rows at each visit, by random amounts between ``-reach`` and `reach`. A
        transformation may be valid only near 0, so "auto" takes tangents, unless a
        classifier finds that steps do better on held-out rows.

    Examples
    --------
    >>> import numpy as np
    >>> from sktangent import TransformationInvariance
    >>> def stretch(X, amount):
    ...     return X * np.exp(amount)
    >>> TransformationInvariance(stretch, reach=0.5)(np.array([[2.0, 4.0]])).round(6)
    array([[[1., 2.]]])
    """

    def __init__(
        self,
        transformation: Callable[..., Any] | Sequence[Callable[..., Any]],
        *,
        reach: float = 1.0,
        step: float = 1e-4,
        method: str = "auto",
    ) -> None:
        self.transformation = transformation
        self.reach = reach
        self.step = step
        self.method = method

    @property
    def _transformations(self) -> Sequence[Callable[..., Any]]:
        given = self.transformation
        return given if isinstance(given, Sequence) else [given]

    def __call__(self, X: Any) -> Array:
        """Return the directions at some rows.

        Parameters
        ----------
        X : array-like of shape (n, d)
            The rows.

        Returns
        -------
        ndarray of shape (n, k, d)
        """
        check_number(self.reach, "reach", low=0)
        check_number(self.step, "step", low=0, open_low=True)
        X = as_floats(X, "X").astype(float)
        directions = []
        for transformation in self._transformations:
            behind, here, ahead = (
                as_floats(transformation(X.copy(), amount), "transformation(X, amount)")
                for amount in (-self.step * self.reach, 0.0, self.step * self.reach)
            )
            atol = 1e-6 * np.abs(X).max()
            if here.shape != X.shape or not np.allclose(here, X, 1e-5, atol):
                raise ValueError(
                    "transformation(X, 0) must return X. Make amount = 0 mean no "
                    "change, as in X * exp(amount) for a rescaling."
                )
            is_flat = np.array_equal(ahead, behind)
            if is_flat and not np.allclose(transformation(X.copy(), self.reach), X):
                raise ValueError(
                    "transformation(X, amount) has no slope at amount = 0, so it gives "
                    "no direction. Make it smooth in amount: interpolate, do not round."
                )
            directions.append((ahead - behind) / (2 * self.step))
        return np.stack(directions, axis=1)

    def _moved(self, X: Array, scale: float, rng: np.random.Generator) -> Array:
        # The user vouches for the reach, and for nothing beyond it.
        reach, parts = min(scale, 1) * self.reach, []
        for rows in np.array_split(X.astype(float), min(_AMOUNTS_PER_BATCH, len(X))):
            shape = rows.shape
            for transformation in self._transformations:
                amount = rng.uniform(-reach, reach)
                try:
                    with np.errstate(all="ignore"):
                        rows = np.asarray(transformation(rows, amount), float)
                except Exception as error:
                    outcome = f", and raised {error!r}"
                    raise _step_error(amount, shape, outcome) from error
                if rows.shape != shape or not np.isfinite(rows).all():
                    raise _step_error(amount, shape)
            parts.append(rows)
        return np.concatenate(parts).astype(X.dtype)


def _step_error(amount: float, shape: tuple[int, ...], outcome: str = "") -> StepError:
    return StepError(
        f"transformation(X, {amount:.3g}) must return finite rows of X's shape, "
        f"{shape}{outcome}. If it is valid only near 0, use a smaller reach, or "
        "method='tangents'."
    )


def fields_of(invariance: Any) -> list[Field]:
    """Return the checked fields of an `invariance` parameter."""
    is_many = isinstance(invariance, list | tuple)
    fields = list(invariance) if is_many else [invariance] * (invariance is not None)
    for field in fields:
        if isinstance(field, type):
            name = field.__name__
            raise ValueError(
                f"invariance is the class {name}. Pass an instance: {name}(...)."
            )
        if not callable(field):
            raise ValueError(
                "invariance must be None or a callable from rows (n, d) to directions "
                f"(n, k, d), or a list of such callables, not {type(field).__name__}. "
                "Pass an array of directions to fit, as tangents."
            )
        check_choice(method_of(field), "method", _METHODS)
    return fields


def method_of(field: Field) -> str:
    """Return how a field asks to be learned."""
    return field.method if isinstance(field, MovingField) else "tangents"


def insists_on_steps(field: Field) -> bool:
    """Tell whether a field asks for finite steps."""
    return method_of(field) in ("steps", "both")


def refuse_steps(fields: list[Field], owner: str, remedy: str) -> None:
    """Raise if a field asks for steps where only its tangents can be carried."""
    if any(map(insists_on_steps, fields)):
        raise ValueError(
            f"{owner} invariance is evaluated once, so it cannot take steps. Use "
            f"method='auto', or {remedy}."
        )


def has_one_unit(invariance: Any) -> bool:
    """Tell whether a field says that the columns share a unit, as pixels do."""
    return any(getattr(f, "_has_one_unit", False) for f in fields_of(invariance))


def field_at(invariance: Any, X: Any, spare: Field = np.copy) -> Array:
    """Return the checked directions of all fields, at rows that they may overwrite.

    Each field but the last gets a `spare` copy of the rows.
    """
    *others, last = fields_of(invariance)
    remedy = "For one direction at each row, return directions[:, None]."
    found = [
        as_directions(v, X, "invariance(X)", remedy)
        for v in [*(field(spare(X)) for field in others), last(X)]
    ]
    if not others:
        return found[0]
    n = max(map(len, found))
    return np.hstack([np.broadcast_to(v, (n, *v.shape[1:])) for v in found])

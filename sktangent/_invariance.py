"""Invariance fields: callables from rows (n, d) to directions (n, k, d)."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from ._tangents import as_directions
from ._utils._checks import check_number
from ._utils._tables import as_floats
from .engine._layer import Array


class TransformationInvariance(BaseEstimator):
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
    ) -> None:
        self.transformation = transformation
        self.reach = reach
        self.step = step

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
        given = self.transformation
        directions = []
        for transformation in given if isinstance(given, Sequence) else [given]:
            behind, here, ahead = (
                as_floats(transformation(X.copy(), amount), "transformation(X, amount)")
                for amount in (-self.step * self.reach, 0.0, self.step * self.reach)
            )
            if here.shape != X.shape or not np.allclose(
                here, X, rtol=1e-5, atol=1e-6 * np.abs(X).max()
            ):
                raise ValueError(
                    "transformation(X, 0) must return X. Make amount = 0 mean no "
                    "change, as in X * exp(amount) for a rescaling."
                )
            if np.array_equal(ahead, behind) and not np.allclose(
                transformation(X.copy(), self.reach), X
            ):
                raise ValueError(
                    "transformation(X, amount) has no slope at amount = 0, so it gives "
                    "no direction. Make it smooth in amount: interpolate, do not round."
                )
            directions.append((ahead - behind) / (2 * self.step))
        return np.stack(directions, axis=1)


def field_at(field: Callable[[Any], Any], X: Any) -> Array:
    """Evaluate an invariance field on rows that it may overwrite, and check it."""
    remedy = "For one direction at each row, return directions[:, None]."
    return as_directions(field(X), X.shape[0], X.shape[1], "invariance(X)", remedy)

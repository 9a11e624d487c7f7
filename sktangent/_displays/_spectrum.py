"""The picture of how many directions matter."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from .._differential_pca import DifferentialPCA
from .._utils._checks import check_number
from .._utils._wrappers import steps_of
from ..engine._layer import Array
from ._display import Display

if TYPE_CHECKING:
    from typing_extensions import Self

# A logarithmic axis has no place for zero.
_MIN_SHARE = 1e-16


class SpectrumDisplay(Display):
    """Each direction's share of the squared derivatives, in a `DifferentialPCA`.

    Parameters
    ----------
    shares : ndarray of shape (d,)
        The share of every direction, in falling order.
    n_components : int
        How many of them are kept.

    Attributes
    ----------
    ax_ : matplotlib Axes
        The axes.
    figure_ : matplotlib Figure
        The figure.
    """

    def __init__(self, shares: Array, n_components: int) -> None:
        self.shares, self.n_components = shares, n_components

    @classmethod
    def from_estimator(
        cls, estimator: Any, *, max_components: int = 50, ax: Any = None
    ) -> Self:
        """Draw the spectrum of a fitted `DifferentialPCA`.

        Parameters
        ----------
        estimator : estimator
            A fitted `DifferentialPCA`, or a pipeline that has one as a step.
        max_components : int, default=50
            How many of the leading directions to show.
        ax : matplotlib Axes, optional
            Where to draw.

        Returns
        -------
        SpectrumDisplay
        """
        found = [one for one in steps_of(estimator) if isinstance(one, DifferentialPCA)]
        if len(found) != 1:
            raise ValueError(
                f"estimator is a {type(estimator).__name__} with {len(found)} "
                "DifferentialPCA steps. Pass the fitted DifferentialPCA itself."
            )
        check_is_fitted(found[0])
        display = cls(found[0]._spectrum, found[0].n_components_)
        return display.plot(ax, max_components=max_components)

    def plot(self, ax: Any = None, *, max_components: int = 50) -> Self:
        """Draw the shares on a logarithmic axis. Those below 1e-16 are drawn there.

        Parameters
        ----------
        ax : matplotlib Axes, optional
            Where to draw.
        max_components : int, default=50
            How many directions to show.

        Returns
        -------
        self
        """
        count = check_number(max_components, "max_components", 1, integer=True)
        shares, kept = np.maximum(self.shares[:count], _MIN_SHARE), self.n_components
        places = np.arange(1, len(shares) + 1)
        ax = self._axes(ax, 1, (6, 4))
        label = f"kept: {np.sum(self.shares[:kept]):.3%}"
        ax.semilogy(places[:kept], shares[:kept], "o-", label=label)
        if len(shares) > kept:
            ax.semilogy(places[kept:], shares[kept:], ".-", c="0.6", label="dropped")
        ax.locator_params(axis="x", integer=True, min_n_ticks=1)
        ax.set(xlabel="Direction", ylabel="Share of the squared derivatives")
        ax.legend()
        return self

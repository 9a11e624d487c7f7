"""What `propagate_uncertainty` returns."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from .._displays._display import PLAIN, Display
from .._utils._matching import position_of
from ..engine._layer import Array

if TYPE_CHECKING:
    from typing_extensions import Self

# A table or a picture has room for the most influential inputs only.
_SHOWN_OUTPUTS, _SHOWN_FEATURES = 10, 15


class Interval(NamedTuple):
    """An estimate, and the ends of its 95% interval."""

    estimate: Any
    low: Any
    high: Any

    def _text(self, *place: int) -> str:
        estimate, low, high = (np.asarray(table)[place] for table in self)
        # As many digits as the interval needs.
        ratio = abs(estimate) / (high - low) if high > low else 0
        digits = min(max(math.ceil(math.log10(ratio + 1)) + 2, 3), 12)
        return f"{estimate:.{digits}g} [{low:.{digits}g}, {high:.{digits}g}]"


def aligned(rows: list[list[str]]) -> list[str]:
    """Return the lines of a table."""
    widths = [max(map(len, cells)) for cells in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


@dataclass(repr=False, eq=False)
class Uncertainty(Display):
    """The moments, Sobol indices and probability of a model's outputs."""

    mean: Interval
    std: Interval
    first_order: Interval | None
    total_order: Interval | None
    probability: Interval | None
    feature_names: list[Any]
    output_names: list[Any]
    dependent_groups: Sequence[list[int]] = ()

    def _leading(self, output: int) -> Array:
        """Return the most influential features. The first of a group stands for it."""
        if not self.total_order:
            return np.empty(0, int)
        order = np.argsort(-self.total_order.estimate[output], kind="stable")
        others = [j for some in self.dependent_groups for j in some[1:]]
        return order[~np.isin(order, others)][:_SHOWN_FEATURES]

    def _name(self, feature: int) -> str:
        own = next(
            (some for some in self.dependent_groups if feature in some), [feature]
        )
        return " + ".join(str(self.feature_names[j]) for j in own)

    def __repr__(self) -> str:
        rows = []
        for j, name in enumerate(self.output_names[:_SHOWN_OUTPUTS]):
            rows.append([f"Output {name}", "Mean", "Standard deviation"])
            rows.append(["", self.mean._text(j), self.std._text(j)])
            rows += [["  Sobol index", "First order", "Total"]] * bool(self.total_order)
            for i in self._leading(j).tolist():
                ends = (
                    np.array(one)[:, j, i]
                    for one in (self.first_order, self.total_order)
                )
                cells = ["{:.3f} [{:.3f}, {:.3f}]".format(*some) for some in ends]
                rows.append([f"  {self._name(i)}", *cells])
        lines = aligned(rows)
        if (more := len(self.output_names) - _SHOWN_OUTPUTS) > 0:
            lines.append(f"and {more} more outputs")
        if self.probability:
            inside, low, high = self.probability
            outside = Interval(1 - inside, 1 - high, 1 - low)
            lines.append(f"Probability within the limits: {self.probability._text()}")
            lines.append(f"Probability of failure: {outside._text()}")
        return "\n".join([*lines, "Brackets hold 95% intervals."])

    def plot(self, ax: Any = None, *, output: int | str = 0) -> Self:
        """Draw an output's Sobol indices, with their intervals.

        Parameters
        ----------
        ax : matplotlib Axes, optional
            Where to draw.
        output : int or str, default=0
            The output, by label or position.

        Returns
        -------
        self
            It has the attributes `ax_` and `figure_`.
        """
        j = position_of(output, self.output_names, len(self.output_names), "output")
        if not (self.first_order and self.total_order):
            raise ValueError(
                "inputs was a table, which gives no Sobol indices to draw. Give a "
                "distribution for each feature, and any correlation."
            )
        shown = self._leading(j)[::-1]
        ax, places = (
            self._axes(ax, 1, (6, 1.5 + 0.4 * len(shown))),
            np.arange(len(shown)),
        )
        for shift, label, indices in [
            (0.2, "First order", self.first_order),
            (-0.2, "Total", self.total_order),
        ]:
            estimate, *ends = np.array(indices)[:, j, shown]
            ax.barh(
                places + shift, estimate, 0.4, xerr=abs(ends - estimate), label=label
            )
        ax.set_yticks(places, [*map(self._name, shown)], **PLAIN)
        ax.set_xlabel(
            f"Share of the variance of output {self.output_names[j]}", **PLAIN
        )
        ax.legend()
        return self

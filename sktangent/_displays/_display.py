"""What the displays share."""

from __future__ import annotations

from typing import Any

import numpy as np

# Users' names are shown as they are, never read as mathematics.
PLAIN = {"parse_math": False}


class Display:
    """A picture on axes that are given, or else made."""

    ax_: Any
    figure_: Any

    def _axes(self, ax: Any, count: int, size: tuple[float, float]) -> Any:
        """Set `ax_` and `figure_`. One axes is split if several are needed."""
        if ax is None:
            try:
                import matplotlib.pyplot as plt
            except ImportError as error:
                raise ImportError(
                    f"{type(self).__name__} needs matplotlib. Install it, or "
                    "sktangent's 'plot' extra."
                ) from error
            _, ax = plt.subplots(1, count, figsize=size, layout="constrained")
        axes = np.ravel(ax)
        if len(axes) == 1 < count:
            axes[0].set_axis_off()
            grid = axes[0].get_subplotspec().subgridspec(1, count)
            axes = np.array([axes[0].figure.add_subplot(cell) for cell in grid])
        if len(axes) != count:
            raise ValueError(f"ax has {len(axes)} axes; expected one, or {count}.")
        self.ax_, self.figure_ = axes[0] if count == 1 else axes, axes[0].figure
        return self.ax_

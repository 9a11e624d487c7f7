"""Keep an autoencoder that learns from a stream at least level with PCA."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from .._data._principal import Sketch
from .._model._linear_networks import at_pca
from .._utils._memory import some_rows
from ._plan import Plan
from ._reconstruction import for_residual, is_open, paths_to_pca, row_errors
from ._request import Request
from ._rules import by_rule

# The comparison must cost less than the epoch.
_MAX_COMPARED_ROWS = 256


class StreamingPCA(NamedTuple):
    """A stream's PCA, and how it has fared beside the network since the last check.

    `errors` sums the network's and its own raw squared errors, on each batch before
    either has learned from it. `rate_share` is what is left of the usual step.
    """

    sketch: Sketch
    errors: tuple[float, float] = (0.0, 0.0)
    rate_share: float = 1.0

    def to_plain(self) -> dict[str, Any]:
        """Return plain data, as a stored model holds."""
        return self._asdict() | {"sketch": self.sketch._asdict()}

    @classmethod
    def from_plain(cls, plain: dict[str, Any]) -> StreamingPCA:
        """Undo `to_plain`."""
        return cls(**plain)._replace(sketch=Sketch(**plain["sketch"]))


def beside_pca(
    plan: Plan, request: Request, before: StreamingPCA | None, checks: bool
) -> tuple[Plan, StreamingPCA | None]:
    """Return a batch's plan, which starts at PCA if the network has fallen behind."""
    problem, settings, network = plan.problem, plan.settings, plan.settings.architecture
    if not (is_open(settings, request) and (paths := paths_to_pca(plan))):
        return plan, None
    count = min(network.sizes)
    sketch, (own, linear), share = before or StreamingPCA(
        Sketch.empty(network.n_features)
    )

    # Until there were more rows than units, some units have had no direction.
    is_behind = sketch.weight <= count

    def at(sketch: Sketch) -> Any:
        source = problem.source
        drawn = network.initial_parameters(
            settings.seed, source.dtype, source.is_idle, False
        )
        return at_pca(network, paths, sketch.principal(problem, count), drawn)

    if not is_behind:
        rows = problem.subset(some_rows(len(problem), _MAX_COMPARED_ROWS))
        unit = problem.source.scaling.outputs.scale[0] ** 2
        own += unit * row_errors(rows, settings, plan.start.theta).sum()
        linear += unit * row_errors(rows, settings, at(sketch)).sum()
        if checks:
            is_behind = own > linear
            share *= np.sqrt(linear / own).clip(0.5) if is_behind else 1
            own = linear = 0.0
    sketch = sketch.after(problem, count)
    usual = by_rule(problem, network, settings.solver, request)
    run = for_residual(usual, request, sketch.residual(count))
    settings = settings.but(alpha=run.alpha, rate=float(share * run.rate))
    start = plan.start._replace(theta=at(sketch)) if is_behind else plan.start
    after = StreamingPCA(sketch, (float(own), float(linear)), float(share))
    return plan._replace(settings=settings, start=start), after

"""Check a surrogate's constraints, test them against the runs, and impose them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from .._data._categories import Categories
from .._data._shape import PARAMETERS, ShapeConstraints
from .._estimator._validation import Data
from .._inference._contradictions import (
    Contradiction,
    contradictions,
    warn_of_contradictions,
)
from .._inference._one_sided import Condition
from .._utils._memory import some_rows
from .._utils._threads import one_scipy_thread
from ..engine._layer import Array
from ._constraints import Correction
from ._result import Fit
from ._suggest_arguments import checked_limits, checked_pair

# A slope or a bend, in scaled units, is a contradiction from this size on.
_MIN_SLOPE = 0.02
# So is a value that is out of bounds by more than noise explains.
_MIN_NOISE_DEVIATIONS, _MIN_EXCESS = 4.0, 1e-3
_MAX_ROWS = 1000
# The features, outputs and numbers a run that a search for failed constraints can
# cover.
_MAX_SHAPED_SIZES = 128, 64, 1100


class Knowledge(NamedTuple):
    """The constraints on the shape, and the outputs' `bounds`, (2, m)."""

    shape: ShapeConstraints | None
    bounds: Array
    features: list[Any] | None

    @classmethod
    def of(
        cls, surrogate: Any, raw: Data, categories: Categories, labels: list[Any] | None
    ) -> Knowledge:
        """Read the parameters, for the models' columns."""
        m, names = raw.targets.head.n_outputs, raw.targets.attributes["_output_names"]
        shape = ShapeConstraints.of(
            surrogate, labels, names, (m, categories.n_features)
        )
        for name, signs in zip(PARAMETERS, shape or (), strict=False):
            for j in categories.columns:
                if signs[:, j].any():
                    raise ValueError(
                        f"{name} constrains column {labels[j] if labels else j!r}, "
                        "which is categorical and so has no order. Give it 0, or "
                        "encode it as a number."
                    )
        k = sum(some.shape[1] for some in raw.tangents)
        if (
            shape
            and np.greater([raw.X.shape[1], m, m * (1 + k)], _MAX_SHAPED_SIZES).any()
        ):
            raise ValueError(
                "The surrogate cannot hold monotonic_cst or convex_cst with this many "
                "inputs or outputs. Use TangentMLPRegressor, which guarantees them."
            )
        if shape:
            shape = ShapeConstraints(*(signs[:, categories.sources] for signs in shape))
        given, bounds = surrogate.output_bounds, np.tile([[-np.inf], [np.inf]], m)
        if isinstance(given, Mapping):
            for j, *ends in checked_limits(given, names, m, "output_bounds"):
                bounds[:, j] = ends
        elif given is not None:
            bounds.T[:] = checked_pair(given, "output_bounds")
        return cls(shape, bounds, labels)

    @property
    def is_curved(self) -> Any:
        """The mask of the features that must keep their raw scale."""
        return self.shape.convex.any(axis=0) if self.shape else False

    def _conditions(self, output: int, limits: Array) -> list[Condition]:
        assert self.shape is not None
        found = [
            Condition(1 + order, j, int(signs[output, j]))
            for order, signs in enumerate(self.shape)
            for j in np.flatnonzero(signs[output]).tolist()
        ]
        # A cut keeps any slope, but a cut from above is not convex.
        for sign, level in zip((1, -1), limits[:, output].tolist(), strict=True):
            if np.isfinite(level) and -sign in self.shape.convex[output]:
                found.append(Condition(0, 0, sign, level))
        return found

    def imposed(self, fit: Fit) -> Fit:
        """Return a fit that keeps the constraints. Warn where the runs do not."""
        model, values = fit.predictor, np.asarray(fit.data.targets.values)
        (offset, scale), committee, found = model.outputs, model.committee, []
        bounds, is_bounded = self.bounds, np.isfinite(self.bounds).any()
        if is_bounded:
            # Noise may well carry single runs past a bound.
            excess = np.abs(values - values.clip(*bounds)) * fit.counts
            is_out = (
                excess
                > _MIN_NOISE_DEVIATIONS * fit.errors["noise_"] + _MIN_EXCESS * scale
            )
            for j in np.flatnonzero(is_out.any(axis=0)).tolist():
                found.append(
                    Contradiction(
                        "output_bounds", j, None, np.flatnonzero(is_out[:, j])
                    )
                )
        corrections = []
        if self.shape:
            x = model.inputs.apply(
                fit.data.X[index := np.flatnonzero(fit.counts.any(axis=1))]
            )
            some = some_rows(len(x), _MAX_ROWS)
            rows = x[np.unique([*some, *x.argmin(axis=0), *x.argmax(axis=0)])]
            with one_scipy_thread():
                found += contradictions(
                    committee, x[some], index[some], self.shape, _MIN_SLOPE
                )
                for j in range(len(scale)):
                    if conditions := self._conditions(j, (bounds - offset) / scale):
                        is_wrong = any(one.output == j for one in found)
                        unsolved = Correction(committee, j, conditions, rows)
                        corrections.append(unsolved.solved(is_wrong))
        names = fit.data.targets.attributes["_output_names"]
        warn_of_contradictions(found, self.features, names, len(scale))
        model = replace(
            model, corrections=corrections, bounds=bounds if is_bounded else None
        )
        return fit._replace(
            predictor=model, held=np.array([fit.held[0].clip(*bounds), fit.held[1]])
        )

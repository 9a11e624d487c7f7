"""Periodic features and symmetries: check them, and test them against the runs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._data._categories import Categories
from .._data._scaling import Scale
from .._inference._functionals import Functional, split
from .._inference._observations import Observations
from .._inference._screening._pilot import Pilot
from .._utils._checks import check_number
from .._utils._matching import position_of
from .._utils._memory import some_rows
from .._utils._warning import listed, warn
from ..engine._layer import Array

_MAX_ELEMENTS, _MAX_FEATURES = 200, 200
# Maps are the same if they differ by less, over their largest entry.
_SAME = 1e-9
# A run contradicts a map if its image is predicted far from its value: in error bars,
# and as a share of the output's deviation.
_MIN_DEVIATIONS, _MIN_MISS, _MAX_TESTED_RUNS = 6.0, 0.1, 300


class Symmetry(NamedTuple):
    """Each column's period or zero, and maps that take raw rows x to x @ map.

    The `generators` are the user's, and the `group` has all their products.
    """

    periods: Array
    generators: Array
    group: Array

    @classmethod
    def of(
        cls, surrogate: Any, categories: Categories, labels: list[Any] | None
    ) -> Symmetry | None:
        """Read the parameters, for the models' columns. None says there are none."""
        d, width = categories.n_features, len(categories.sources)
        periods = _periods(surrogate.periodic_features, labels, d)
        maps = _maps(surrogate.symmetry, d)
        if not (periods.any() or maps):
            return None
        if width > _MAX_FEATURES:
            raise ValueError(
                f"periodic_features and symmetry take up to {_MAX_FEATURES} features "
                f"and levels, and X has {width}. Pass the invariances as tangents."
            )
        generators = np.tile(np.eye(width), (len(maps), 1, 1))
        generators[:, :d, :d] = np.reshape(maps, (-1, d, d))
        found = cls(np.pad(periods, (0, width - d)), generators, generators[:0])
        for j in np.flatnonzero(found.is_involved[:d] & ~categories.is_numeric):
            raise ValueError(
                f"{'periodic_features' if periods[j] else 'symmetry'} involves column "
                f"{labels[j] if labels else int(j)!r}, which is categorical. Leave "
                "it out."
            )
        _check_periods_are_kept(found)
        return found._replace(group=_closure(generators))

    @property
    def is_involved(self) -> Array:
        """The mask of the columns that are periodic, or that a map moves or reads."""
        changes = np.abs(self.generators - np.eye(len(self.periods))).sum(axis=0)
        return (self.periods + changes.sum(axis=0) + changes.sum(axis=1)) > 0

    def warn_of_contradictions(
        self, seen: Observations, index: Array, inputs: Scale, labels: list[Any] | None
    ) -> None:
        """Warn of runs whose images a fit without the symmetry predicts otherwise."""
        pilot, rows = Pilot(seen), some_rows(seen.n_rows, _MAX_TESTED_RUNS)
        raw, own = (
            seen.x[rows] * inputs.scale + inputs.offset,
            pilot.observations.take(rows),
        )
        images = {f"symmetry[{i}]": [raw @ g] for i, g in enumerate(self.generators)}
        for j in np.flatnonzero(self.periods).tolist():
            step = np.eye(len(self.periods))[j] * self.periods[j]
            images[f"the period of column {labels[j] if labels else j!r}"] = [
                raw - step,
                raw + step,
            ]
        noise = 2 * (split(pilot.noise).values / pilot.unit) ** 2
        for name, tables in images.items():
            is_wrong = np.zeros(len(rows), bool)
            for f in (Functional.values(inputs.apply(X)) for X in tables):
                misses = split(pilot.posterior.mean(f)).values - own.values
                variances = split(pilot.posterior.variance(f)).values + noise
                is_far = misses**2 > _MIN_DEVIATIONS**2 * variances + _MIN_MISS**2
                is_wrong |= (is_far & own.has_value).any(axis=1)
            if is_wrong.any():
                shown = listed([str(row) for row in np.sort(index[rows[is_wrong]])])
                warn(
                    f"The runs contradict {name}: the outputs at the images of rows "
                    f"{shown} are not theirs. The model keeps to it all the same. "
                    "Rows count from 0. Check it, with its units, or leave it out."
                )


def _periods(given: Any, labels: list[Any] | None, d: int) -> Array:
    if not isinstance(given, Mapping | None):
        raise ValueError(
            f"periodic_features must map features to their periods, as in "
            f"{{'angle': 360}}, not be {given!r}."
        )
    found = np.zeros(d)
    for key, period in (given or {}).items():
        name = f"periodic_features[{key!r}]"
        if not (period := check_number(period, name, 0)):
            raise ValueError(f"{name} is 0. Give a positive period.")
        found[position_of(key, labels, d, "periodic_features")] = period
    return found


def _maps(given: Any, d: int) -> list[Array]:
    if given is not None and (
        isinstance(given, str) or not isinstance(given, Sequence | np.ndarray)
    ):
        raise ValueError(f"symmetry must be a list of maps, not {given!r}.")
    found = []
    for i, entry in enumerate(() if given is None else given):
        try:
            one = np.array(entry, float)
        except (TypeError, ValueError):
            one = np.empty(0)
        if one.shape == (d,) and (np.sort(one) == np.arange(d)).all():
            one = np.eye(d)[one.astype(int)]
        if (
            one.shape != (d, d)
            or not np.isfinite(one).all()
            or np.linalg.matrix_rank(one) < d
        ):
            raise ValueError(
                f"symmetry[{i}] is no map of {d} features. Give a list of maps, each a "
                f"permutation of 0 to {d - 1} or an invertible matrix of shape "
                f"{(d, d)}."
            )
        found.append(one.T)
    return found


def _check_periods_are_kept(symmetry: Symmetry) -> None:
    periods = symmetry.periods
    is_tied = (periods[:, None] + periods) > 0
    is_like = periods[:, None] == periods
    for i, sizes in enumerate(np.abs(symmetry.generators)):
        is_kept = (sizes == 0) | ((sizes == 1) & is_like)
        if not is_kept[is_tied].all() or (sizes.sum(axis=0)[periods > 0] != 1).any():
            raise ValueError(
                f"symmetry[{i}] mixes a periodic feature with others. It may only turn "
                "its sign, or swap it with one of the same period."
            )


def _closure(generators: Array) -> Array:
    found = np.eye(generators.shape[1])[None]
    for done in range(_MAX_ELEMENTS):
        if done == len(found):
            return found
        for one in found[done] @ generators:
            if np.abs(found - one).max(axis=(1, 2)).min() > _SAME * np.abs(one).max():
                found = np.vstack([found, one[None]])
        if len(found) > _MAX_ELEMENTS:
            break
    else:
        return found
    raise ValueError(
        f"symmetry generates a group of over {_MAX_ELEMENTS} maps. Give fewer, and "
        "write a rotation's entries in full precision."
    )

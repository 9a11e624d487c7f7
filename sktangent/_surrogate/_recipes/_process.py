"""Exact Gaussian processes. On very smooth functions they err least."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..._inference import _budget
from ..._inference._observations import Observations
from ..._inference._process._first_curvatures import first_curvatures
from ..._inference._process._kernel import Hyperparameters
from ..._inference._process._search import KernelPrior, search_cost, searched
from ...engine._layer import Array
from .._members import Member, ProcessMember
from ._recipe import Apart, Recipe, Stage, Task

# The deviation of the inputs' log lengths, if they are free and if they are tied.
_SPREADS = 2.0, 0.3
# The trials of a search on a sample, and the multiplications of one on a larger sample.
_TRIALS, _FINE_WORK = 20, {Stage.FOLD: 2e9, Stage.FINAL: 1.5e10, Stage.WARM: 4e9}
# An output's warp would bias values with a larger noise than this.
_MAX_WARPED_NOISE = 0.05
# The log variance of a noise that is too small to hide anything.
_MIN_WIGGLE = -12.0
# A sparse start lowers the log stretches of all but a few inputs.
_N_ACTIVE_INPUTS, _IDLE_LOG_STRETCH = (3, 6, 12), 5.0
# Fewer would not stand for the runs.
_MIN_SAMPLE_ROWS = 20


def _sample(seen: Observations, size: float) -> Observations:
    """Return rows with about so many observations an output, and few empty slots."""
    most_rows = _budget.PROCESS_SLOTS_PER_OBSERVATION * size / seen.functional.width
    rows = seen.sample(int(size * seen.n_outputs), max(most_rows, 2))
    return seen if len(rows) == seen.n_rows else seen.take(rows)


def _forward_order(seen: Observations) -> list[int]:
    """Return the inputs whose parabolas, in turn, explain most of an output."""
    x, left = seen.x[rows := seen.has_value[:, 0]], seen.values[rows, 0]
    powers = np.stack([x**0, x, x**2], axis=2).swapaxes(0, 1)
    bases = np.linalg.qr(powers)[0]
    found: list[int] = []
    for _ in range(max(_N_ACTIVE_INPUTS)):
        shares = ((left @ bases) ** 2).sum(axis=1)
        shares[found] = -1
        found.append(j := int(shares.argmax()))
        left = left - bases[j] @ (left @ bases[j])
    return found


def _pruned(at: Hyperparameters, seen: Observations) -> list[Array]:
    """Return starts in which only the leading inputs act.

    Many inputs that each act a little can fit any values, and a search stays there.
    """
    orders, found = [np.argsort(-at.stretches).tolist(), _forward_order(seen)], []
    for order, count in itertools.product(orders, _N_ACTIVE_INPUTS):
        is_active = np.isin(range(len(at.stretches)), order[:count])
        stretches = -math.log(1.5 * math.sqrt(count)) - _IDLE_LOG_STRETCH * ~is_active
        rest = {
            "curvatures": 0 * at.curvatures,
            "amplitude": np.zeros(1),
            "noises": at.noises.clip(-4),
        }
        found.append(at._replace(stretches=stretches, **rest).packed())
    return found


@dataclass(frozen=True)
class ProcessRecipe(Recipe):
    """One kernel of `PROFILES` for outputs that share their weights.

    Each input has a length and a warp of its own, unless they are `tied`.
    """

    family, keeps_symmetry = "process", True
    kernel: str = "rbf"
    is_tied: bool = False
    size: int = _budget.PROCESS_SIZE

    def describe(self) -> str:
        return f"{self.kernel} process" + ", like lengths" * self.is_tied

    def cost(self, task: Task) -> float:
        (n, d, m), seen = task.shape, task.seen
        size = seen.size / m
        if n * min(
            self.size / size,
            _budget.PROCESS_SLOTS_PER_OBSERVATION
            * self.size
            / seen.weights[..., 0].size,
        ) < min(n, _MIN_SAMPLE_ROWS):
            return math.inf
        found = search_cost(min(size, _budget.SEARCH_SIZE), d, _TRIALS * (1 + (d > 30)))
        found += _FINE_WORK[Stage.FOLD] * (size > _budget.SEARCH_SIZE)
        return (found + search_cost(min(size, self.size), d, 0.4)) * task.n_images**0.5

    def neighbours(self, task: Task) -> Sequence[Recipe]:
        other = replace(self, kernel="matern52" if self.kernel == "rbf" else "rbf")
        return [other, *[replace(self, is_tied=not self.is_tied)] * (task.shape[1] > 1)]

    def _prior(self, task: Task) -> KernelPrior:
        seen, precision = task.seen, task.noise.precisions[0, 0]
        # The output's warp acts on the data, so it needs every value.
        has_gaps = (seen.weights.any(axis=1) & ~seen.has_value).any()
        curvatures = (
            precision > _MAX_WARPED_NOISE**-2 and seen.n_outputs == 1 and not has_gaps
        )
        spread, is_free = _SPREADS[self.is_tied], not self.is_tied
        warps_inputs = is_free and task.group is None
        found = KernelPrior.of(
            self.kernel, seen, task.noise, spread, warps_inputs, curvatures and is_free
        )
        return found if task.group is None else found.over_group(task.group)

    def _starts(self, prior: KernelPrior, seen: Observations) -> list[Array]:
        """Return a start with long lengths, and an exact one with short lengths."""
        at = usual = prior.centre.at
        if len(at.curvatures) and seen.n_outputs == 1:
            own = first_curvatures(seen, 0, prior.centre.warps_output)
            at = at._replace(
                curvatures=own[:-1],
                output_curvature=own[-1:][: len(at.output_curvature)],
            )
        short = usual._replace(
            stretches=usual.stretches + 1.2, noises=usual.noises.clip(max=-8) - 6
        )
        return [at.packed(), short.packed()]

    def fitted(self, task: Task, starts: Sequence[Any] = ()) -> Member:
        seen, prior, d = task.seen, self._prior(task), task.shape[1]
        points = [prior.like(one.kernel) for one in starts]
        some = _sample(seen, _budget.SEARCH_SIZE)
        if not points or (some is seen and task.stage is Stage.FINAL):
            first, short = self._starts(prior, seen)
            found = [
                searched(prior, some, [*points, first], _TRIALS * (1 + bool(points)))
            ]
            # Long lengths take wiggles for noise.
            is_noisy = prior.at(found[0].point).at.noises.max() > _MIN_WIGGLE
            if is_noisy and self.kernel == "rbf" and (points or some.size < 100):
                found.append(searched(prior, some, [short], _TRIALS))
            if (
                d > 2 * max(_N_ACTIVE_INPUTS)
                and not self.is_tied
                and task.group is None
            ):
                sparse = _pruned(prior.at(found[0].point).at, some)
                found.append(searched(prior, some, sparse, _TRIALS))
            points = [min(found, key=lambda one: one.loss).point]
        if some is not seen or task.stage is Stage.WARM:
            work = _FINE_WORK[task.stage] * self.size / _budget.PROCESS_SIZE
            some = _sample(seen, _budget.SEARCH_SIZE * (work / 5e8) ** (1 / 3))
            n_trials = (
                work / task.n_images / search_cost(some.size / some.n_outputs, d, 1)
            )
            points = [
                searched(
                    prior, some, points[:3], int(np.clip(n_trials, 4, _TRIALS))
                ).point
            ]
        return ProcessMember.of(prior.at(points[0]), _sample(seen, self.size))


def process_for(n_kernels: int, **fields: Any) -> ProcessRecipe:
    """Return the recipe, within the memory and the time that so many can share."""
    share = min(1, 2 / n_kernels) ** (1 / 3)
    return ProcessRecipe(size=int(share * _budget.PROCESS_SIZE), **fields)


def propose_process(task: Task) -> Sequence[Recipe]:
    """Return one for each output, unless a model of their modes must go first."""
    m = task.shape[2]
    return [Apart.of(process_for(m), task)] * (m <= _budget.NETWORK_MODES)

"""Blend a linear model and small networks on folds, and distil them into one network.

On a noisy table no single λ is safe: which is best depends on the split. A blend that
was weighed on held-out rows is, and one network can learn it almost without loss.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from .._data._problem import Problem
from .._data._scaling import Scaling
from .._data._source import Source
from .._inference._ridge import RidgeFit
from .._model._architecture import Architecture
from .._model._heads import Task
from .._model._signs import n_kinds
from .._training._settings import Settings
from .._training._solvers import ADAM
from .._training._state import State
from .._training._train import first_state
from ..engine._layer import Array
from ._comparison import FoldComparison
from ._folds import Training, without
from ._request import Request

# Larger tables leave one network little room to overfit, and would make a blend slow.
# Wide rows with classes are mostly images, on which the small members lose.
_MOST_ROWS, _MOST_COLUMNS = 5000, {Task.VALUES: 1000, Task.CLASSES: 300}
# A member's width, batch and rate; its least steps and epochs; and its first λ·n.
_WIDTH, _BATCH, _RATE = 32, 64, 1e-2
_STEPS, _EPOCHS, _FIRST_DECAY = 800, 80, 2.0
# The student's least rows and its epochs, and how far its rows lie from the real ones,
# as a share of the distance between two of those.
_SYNTHETIC_ROWS, _STUDENT_EPOCHS, _SPREAD = 6000, 24, 0.3
# The teacher has no noise, so the decay only clears weights that nothing uses.
_STUDENT_DECAY = 1e-6


def can_blend(problem: Problem, architecture: Architecture, request: Request) -> bool:
    """Tell whether the data are a plain table, and the way to train is left to us."""
    source = problem.source
    is_set = request.solver or request.held_out or request.patience or request.tol
    is_plain = not (problem.terms or source.is_live or architecture.input_layers)
    width = architecture.n_features + architecture.head.n_outputs
    most_columns = _MOST_COLUMNS[architecture.head.task]
    is_small = len(problem) <= _MOST_ROWS and width <= most_columns
    has_layers = bool(architecture.sizes)
    return not is_set and is_plain and is_small and has_layers and source.standardize


def _inputs(problem: Problem, positions: Array | slice = slice(None)) -> Array:
    x = problem.source.values(problem.index[positions])[0]
    return (x if isinstance(x, np.ndarray) else x.toarray()).astype(float)


@dataclass(eq=False)
class Ridge:
    """Ridge regression of the values, as a candidate.

    It is fitted once, to all rows or a sample, since it can leave out each row exactly.
    """

    problem: Problem

    @cached_property
    def _rows(self) -> Array:
        known = np.flatnonzero(self.problem.has_value)
        return known[:: math.ceil(len(known) / _MOST_ROWS)]

    def _targets(self, positions: Array) -> Array:
        source, index = self.problem.source, self.problem.index[positions]
        y = source.targets(index).astype(float)
        # One output's value that was set aside stands in as the mean.
        return y if source.trust is None else np.where(source.trust[index], y, 0)

    @cached_property
    def fit(self) -> RidgeFit:
        """The linear map."""
        problem, rows = self.problem, self._rows
        x, weights = _inputs(problem, rows), problem.value_weights[rows]
        return RidgeFit.of(x, self._targets(rows), weights)

    def predict(self, held: Array) -> Array:
        """Return the scaled values at some rows, each as if it had been unseen."""
        if self.problem.groups is not None:  # A row's relatives must go with it.
            kept = Ridge(self.problem.subset(without(self.problem, held)))
            return kept.fit(_inputs(self.problem, held))
        found = self.fit(_inputs(self.problem, held))
        seen = held[is_seen := np.isin(held, self._rows)]
        residuals = self.fit.left_out[np.searchsorted(self._rows, seen)]
        found[is_seen] = self._targets(seen) - residuals
        return found


@dataclass(eq=False)
class Ensemble:
    """A candidate that blends the folds' own models, by their held-out loss."""

    comparison: FoldComparison
    linear: Ridge | Training
    network: Training
    members: Sequence[Ridge | Training]

    @classmethod
    def of(
        cls,
        comparison: FoldComparison,
        problem: Problem,
        settings: Settings,
        effort: float,
    ) -> Ensemble:
        """Train the members: the best λ with its neighbours, kinked too, and a line."""
        given = settings.architecture
        width = min(max(_WIDTH, 4 * given.head.n_outputs), 4 * _WIDTH)
        width *= n_kinds(given.shape) if given.shape else 1
        smooth, kinked = (
            replace(given, sizes=(width, width), activations=(activation,) * 2)
            for activation in (given.activations[0], "relu")
        )
        n_kept = len(problem) - len(comparison.folds[0])
        first = _member(problem, settings.but(architecture=smooth), n_kept, effort)
        more, less = first.decay_paths()
        best = _lowest(comparison, first, less, more)
        tried = [one for one in (first, *more, *less) if comparison.n_run(one)]
        linear: Ridge | Training = Ridge(problem)
        if given.head.loss != "squared_error":
            no_layers = replace(given, sizes=(), activations=())
            flat = first.but(architecture=no_layers, rate=3 * _RATE)
            flat.share = 0.4
            linear = _lowest(comparison, flat, *flat.decay_paths())
        members = [linear, *tried, best.but(architecture=kinked)]
        return cls(comparison, linear, best, members)

    @cached_property
    def weights(self) -> Array:
        """The weight of each member."""
        return self.comparison.blend(self.members)

    def predict(self, held: Array) -> Array:
        """Return the blend of the members' held-out outputs."""
        found = [self.comparison.predictions(member) for member in self.members]
        is_held = np.isin(self.comparison.rows(), held)
        return np.tensordot(self.weights, found, 1)[is_held]

    def _outputs(self, member: Ridge | Training, x: Array) -> Array:
        if isinstance(member, Ridge):
            return member.fit(x)
        network, x = member.settings.architecture.trained, x.astype(np.float32)
        found = [network.value(network.unpack(theta), x) for theta in member.thetas]
        return np.mean(found, axis=0, dtype=float)

    def distilled(
        self, problem: Problem, settings: Settings, rng: np.random.Generator
    ) -> tuple[Problem, Settings, State]:
        """Return the run in which a network learns the blend's outputs.

        Its rows are the real ones, moved along differences of others. So they keep the
        columns' correlations, outside which a linear model may be far off.
        """
        x = _inputs(problem)
        (n, d), dtype = x.shape, problem.source.dtype
        count = max(_SYNTHETIC_ROWS, 3 * n)
        ends, lengths = rng.integers(n, size=(2, count)), rng.normal(0, _SPREAD, count)
        rows = x[np.arange(count) % n] + lengths[:, None] * (x[ends[0]] - x[ends[1]])
        pairs = zip(self.weights, self.members, strict=True)
        z = np.sum([w * self._outputs(one, rows) for w, one in pairs if w], axis=0)
        source = Source(rows, z, Scaling.identity(d, z.shape[1]), dtype)
        run = settings.but(
            solver=ADAM,
            max_iter=_STUDENT_EPOCHS,
            alpha=_STUDENT_DECAY,
            has_free_intercept=True,
            fits_logits=True,
            rate=_RATE,
            batch_size=_BATCH,
            tol=None,
        )
        theta = first_state(problem, run).theta
        first, *_, last, bias = settings.architecture.layout.split(theta)
        if not settings.architecture.shape:
            # Among collinear columns, descent would take long to find the linear model.
            units = self._outputs(self.linear, np.eye(d + 1, d))
            slopes = units[:d] - units[d]
            slopes /= math.sqrt((x @ slopes).var(axis=0).sum()) + 1e-12
            mixture = rng.normal(0, 0.5, (z.shape[1], len(first.T)))
            first[:] = 0.3 * first + slopes @ mixture
            first[problem.source.scaling.constant] = 0
            last *= 0.3
            if settings.architecture.head.activation == "identity":
                bias[:] = z.mean(axis=0)
        return Problem(source, np.arange(count), None), run, State(theta)


def _member(problem: Problem, settings: Settings, n: int, effort: float) -> Training:
    """Return the first network, for folds that keep n rows. It is in float32."""
    size = min(_BATCH, n)
    passes = effort * max(_STEPS * size / n, _EPOCHS)
    # An epoch has a cost of its own, so few rows are visited several times in each.
    n_passes = math.ceil(min(1000 / n, passes))
    single = Problem(problem.source.of_type(np.float32), problem.index, problem.weights)
    run = Settings(
        settings.architecture,
        ADAM,
        math.ceil(passes / n_passes),
        settings.seed,
        alpha=_FIRST_DECAY / n,
        has_free_intercept=True,
        is_gentle=True,
        rate=_RATE,
        batch_size=size,
    )
    return Training(single, run, n_passes=n_passes, is_member=True)


def _lowest(
    comparison: FoldComparison, first: Training, *paths: list[Training]
) -> Training:
    """Climb on all folds, since every λ that was tried joins the blend."""
    best = comparison.climb(first, *paths, margin=0)
    comparison.predictions(best)
    return best

"""Cross-validate the training of a network: a problem's folds, and runs on them."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from .._data._problem import Problem
from .._data._scaling import WEIGHT_RANGE
from .._model._architecture import Architecture
from .._training._objective import row_cost
from .._training._settings import Settings
from .._training._train import train
from ..engine._layer import Array
from ._comparison import FoldComparison, deal

# With fewer rows than these, nothing is cross-validated: labels, and real values.
FEWEST_LABELS, _FEWEST_VALUES = 10, 5
# Few rows get twice the folds, since each row that is held out is missed.
_N_FOLDS, _FEW_ROWS = 4, 50
# A run of more multiplications than this is costly, and gets few and short folds.
_BUDGET = 1e11
# Along a path λ changes by this factor, so many times either way.
_RATIO, _PATH_LENGTH = 5.0, 4


def folds_of(
    problem: Problem, rng: np.random.Generator, n_folds: int | None = None
) -> list[Array]:
    """Return folds of the rows whose values count, or none if those are too few.

    Related rows, or else copies, share a fold. Each fold gets its part of each class,
    or of each range of the first output.
    """
    strata, known = problem.source.strata, problem.has_value
    related = problem.groups
    groups = np.where(known, problem.copies() if related is None else related, -1)
    labels, firsts = np.unique(groups, return_index=True)
    labels, firsts = labels[labels >= 0], firsts[labels >= 0]
    count = len(firsts) if related is None else int(known.sum())
    count = count if strata is None else min(count, round(problem.n_values))
    if count < (_FEWEST_VALUES if strata is None else FEWEST_LABELS) or len(firsts) < 2:
        return []
    n_folds = min(n_folds or _N_FOLDS * (1 + (len(firsts) < _FEW_ROWS)), len(firsts))
    if strata is None:
        assert problem.source.Y is not None
        order = problem.source.Y[problem.index[firsts], 0].argsort(kind="stable")
        codes = np.minimum(order.argsort() // n_folds, len(firsts) // n_folds - 1)
    else:
        codes = strata[problem.index[firsts]]
        if related is not None:
            labels, codes = _dealable(
                labels, codes, groups[known], strata[problem.index[known]]
            )
    dealt = deal(codes, n_folds, rng)
    return [np.flatnonzero(np.isin(groups, labels[fold])) for fold in dealt]


def _dealable(
    labels: Array, codes: Array, groups: Array, classes: Array
) -> tuple[Array, Array]:
    """Return the groups that may be held out, and the class that each is dealt with.

    A class that lies in one group keeps it in training. `deal` would also keep the only
    group that begins with its class, so that one joins the commonest.
    """
    pairs = np.unique(np.c_[classes, groups], axis=0)
    is_needed = np.bincount(pairs[:, 0])[pairs[:, 0]] == 1
    is_free = ~np.isin(labels, pairs[is_needed, 1])
    counts = np.bincount(codes := codes[is_free], minlength=1)
    return labels[is_free], np.where(counts[codes] > 1, codes, counts.argmax())


def without(problem: Problem, held: Array) -> Array:
    """Return the positions of the rows that are not held out."""
    return np.delete(np.arange(len(problem)), held)


def outputs_at(architecture: Architecture, theta: Array, rows: Problem) -> Array:
    """Return what the loss gets at some rows: logits, or scaled values."""
    network = architecture.trained
    parameters = network.unpack(theta)
    found = [network.value(parameters, batch.x) for batch in rows.stored_chunks()]
    return np.concatenate(found).astype(float)


def by_loss(
    problem: Problem, architecture: Architecture, folds: list[Array]
) -> FoldComparison:
    """Return the comparison of outputs by the loss that they are trained on."""
    source, loss = problem.source, architecture.loss
    y, shares = np.zeros((2, len(problem), architecture.head.n_outputs))
    held = np.concatenate(folds)
    y[held] = source.targets(problem.index[held])
    shares[held] = 1 if source.trust is None else source.trust[problem.index[held]]
    shares[held] /= shares[held].mean(axis=1, keepdims=True)

    def row_loss(candidate: Any, z: Array, rows: Array) -> Array:
        with np.errstate(over="ignore", invalid="ignore"):
            return (loss.value(z, y[rows]) * shares[rows]).sum(axis=1)

    resolution = 0.0 if source.strata is None else 0.5
    weights = problem.value_weights
    if architecture.head.is_normal:
        # An unseen row's error is the model's too, however precise the row is.
        weights = weights.clip(max=math.sqrt(WEIGHT_RANGE) * problem.unit_weight)
    return FoldComparison(folds, row_loss, weights, resolution)


@dataclass(eq=False)
class Training:
    """A candidate that trains a new network on each fold, and keeps the `thetas`.

    A fold's run has a `share` of the iterations, and each epoch takes `n_passes` over
    the rows. It starts as the final run will, unless it `is_member` of an ensemble.
    """

    problem: Problem
    settings: Settings
    validation: Problem | None = None
    share: float = 1.0
    n_passes: int = 1
    is_member: bool = False
    thetas: list[Array] = field(default_factory=list, init=False)
    training_loss: float = field(default=math.inf, init=False)

    @classmethod
    def shortened(
        cls, problem: Problem, settings: Settings, validation: Problem | None
    ) -> Training:
        """Return the candidate whose folds take 60% of the steps; 30% if costly."""
        full = cls(problem, settings, validation)
        return replace(full, share=0.3 if full.is_costly else 0.6)

    @property
    def cost(self) -> float:
        """About how many multiplications a full run takes."""
        architecture = self.settings.architecture
        # A convolution uses each parameter many times, so its states tell more.
        shared = 30 * architecture.row_size if architecture.input_layers else 0
        per_row = row_cost(self.problem, architecture) + shared
        return len(self.problem) * per_row * self.settings.max_iter

    @property
    def is_costly(self) -> bool:
        """Whether a run is past the budget."""
        return self.cost > _BUDGET

    def affordable(self, folds: list[Array], enough_rows: int) -> list[Array]:
        """Return the first folds: those that the budget allows, up to enough rows."""
        size = max(map(len, folds), default=1)
        return folds[: math.ceil(min(enough_rows / size, 2 * _BUDGET / self.cost))]

    def but(self, **changes: Any) -> Training:
        """Return a new candidate with some settings changed."""
        return replace(self, settings=self.settings.but(**changes))

    def decay_paths(self) -> list[list[Training]]:
        """Return candidates with ever more decay, and with ever less."""
        steps = range(1, _PATH_LENGTH + 1)
        return [
            [self.but(alpha=self.settings.alpha * ratio**step) for step in steps]
            for ratio in (_RATIO, 1 / _RATIO)
        ]

    def larger_decays(self) -> list[Training]:
        """Return candidates with more decay, at every second step of a path."""
        return [self.but(alpha=self.settings.alpha * _RATIO**n) for n in (2, 4, 6)]

    def predict(self, held: Array) -> Array:
        """Train without some rows, and return the outputs there."""
        problem, settings = self.problem, self.settings
        kept = problem.subset(np.tile(without(problem, held), self.n_passes))
        short = settings.but(
            max_iter=math.ceil(self.share * settings.max_iter),
            seed=settings.seed + self.is_member * len(self.thetas),
        )
        validation = self.validation and self.validation.of_source(problem.source)
        result = train(kept, short, validation=validation)
        self.training_loss = result.history[-1].value
        self.thetas.append(theta := result.state.theta)
        return outputs_at(settings.architecture, theta, problem.subset(held))

"""One training run: a solver, its schedule, and when to stop."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Iterable
from typing import NamedTuple, TypeAlias

import numpy as np

from ._architecture import Architecture
from ._memory import check_fits
from ._rows import Rows
from ._settings import Settings
from ._solvers import (
    LBFGS_MEMORY,
    SCHEDULES,
    SGD,
    Adam,
    Update,
    descend,
    evaluate,
    lbfgs,
)
from .engine import Identity
from .engine._layer import Array
from .engine._norms import EuclideanNorm, FisherNorm, Norm
from .engine._objective import Batch, Objective, TangentTerm

# watch(terms, validation loss or None) follows each iteration, and True stops the run.
Watch: TypeAlias = Callable[[dict[str, float], float | None], bool]


class Term(NamedTuple):
    """A tangent term: its kind is "targets", "invariance" or "contraction"."""

    kind: str
    norm: Norm = EuclideanNorm(Identity())


@dataclasses.dataclass
class State:
    """What a run continues from, and changes in place."""

    theta: Array
    seed: int
    moments: Array | None = None
    n_steps: int = 0
    n_epochs: int = 0


@dataclasses.dataclass
class Problem:
    """What is to be learned, whatever the settings."""

    describe: Callable[[tuple[int, ...]], Architecture]
    terms: list[Term]
    contraction: float
    constant: Array
    seed: int

    @property
    def is_tangent_prop(self) -> bool:
        """Whether an invariance is asked of probabilities, in Fisher's norm."""
        return any(isinstance(term.norm, FisherNorm) for term in self.terms)

    @property
    def has_targets(self) -> bool:
        """Whether some derivatives are given."""
        return any(term.kind == "targets" for term in self.terms)

    def row_cost(self, sizes: tuple[int, ...], rows: Rows) -> int:
        """Return about how many multiplications one row's forward sweep takes."""
        return self.describe(sizes).trained.n_parameters * (1 + rows.source.n_tangents)

    def start(self, settings: Settings, rows: Rows) -> State:
        """Return a new network's state. Refuse one that memory cannot hold."""
        architecture, dtype = self.describe(settings.sizes), rows.source.dtype
        size = architecture.trained.n_parameters
        is_lbfgs = settings.solver == "lbfgs"
        check_fits(
            size
            * (8 * (2 * LBFGS_MEMORY + 16) if is_lbfgs else 16 + 5 * dtype.itemsize),
            f"Training {size:,} parameters with solver={settings.solver!r}",
            "Use smaller hidden_layer_sizes.",
        )
        theta = architecture.initial_parameters(
            self.seed, dtype, self.constant, is_lbfgs
        )
        return State(theta, self.seed)

    def objective(self, settings: Settings, theta: Array) -> Objective:
        """Return the objective, which reads θ in place."""
        architecture = self.describe(settings.sizes)
        mu = {"targets": settings.mu, "invariance": settings.invariance_mu}
        terms = [
            TangentTerm(mu[kind], norm)
            if kind in mu
            else TangentTerm(self.contraction, norm, len(architecture.encoder.layers))
            for kind, norm in self.terms
        ]
        return Objective(
            architecture.trained, architecture.loss, terms, settings.alpha, theta
        )

    def chunks(self, settings: Settings, rows: Rows) -> Callable[[], Iterable[Batch]]:
        """Return all rows in chunks whose buffers stay small."""
        architecture = self.describe(settings.sizes)
        (d,), k = architecture.trained.shapes[0], rows.source.n_tangents
        width = architecture.row_size + (0 if rows.source.is_sparse else d)
        size = min(max(2e5 / ((1 + k) * width), 16), 512)
        return rows.balanced(settings.balance).chunks(int(size), self.seed)


class Run:
    """Trains a state, and keeps the record.

    With validation rows it stops on their loss and ends at its best iteration.
    """

    def __init__(
        self,
        problem: Problem,
        settings: Settings,
        state: State,
        rows: Rows,
        validation: Rows | None = None,
        watch: Watch | None = None,
    ) -> None:
        self.problem, self.settings, self.state = problem, settings, state
        self.rows, self.validation, self.watch = rows, validation, watch
        self.objective = problem.objective(settings, state.theta)
        self.terms: list[dict[str, float]] = []
        self.losses: list[float] = []
        self.validation_losses: list[float] = []
        self.is_stopped = False
        self._rate = settings.rate / math.sqrt(1 + settings.fades * state.n_steps / 40)
        self._mark, self._stalled = math.inf, 0
        self._best_loss, self._best = math.inf, state.theta
        if validation is not None:
            self._judge = problem.objective(settings, state.theta)
            self._held_out = problem.chunks(settings, validation)

    def __call__(self) -> Run:
        """Run to the end."""
        settings, state = self.settings, self.state
        start = state.theta.copy()
        with np.errstate(over="ignore", invalid="ignore"):
            if settings.solver == "lbfgs":
                chunks = self.problem.chunks(settings, self.rows)
                n = len(self.rows)
                done = lbfgs(self.objective, chunks, n, settings.max_iter, self._report)
                self.is_stopped |= done < settings.max_iter
                state.moments, state.n_steps = None, 0
            else:
                self._descend()
                self._check_no_blow_up(start)
        state.theta[:] = self._best
        return self

    def _descend(self) -> None:
        settings, state = self.settings, self.state
        n_moments = (SGD if settings.solver == "sgd" else Adam).n_moments
        if state.moments is None or len(state.moments) != n_moments:
            state.moments = np.zeros((n_moments, len(state.theta)), state.theta.dtype)
            state.n_steps = 0
        update: Update
        if settings.solver == "sgd":
            update = SGD(
                self.objective, state.moments, state.n_steps, settings.momentum
            )
        else:
            update = Adam(self.objective, state.moments, state.n_steps)
        rows, first = self.rows.balanced(settings.balance), state.n_epochs

        def epoch(index: int) -> Iterable[Batch]:
            # Seeded by its number, an epoch is the same wherever the run was paused.
            state.n_epochs = first + index + 1
            rng = np.random.default_rng([state.seed, state.n_epochs])
            return rows.batches(settings.batch_size, rng)

        schedule = SCHEDULES[settings.schedule]

        def rate(t: float) -> float:
            return self._rate * schedule(t / settings.max_iter, first + t)

        n = len(rows)
        descend(self.objective, update, epoch, rate, n, settings.max_iter, self._report)
        state.n_steps = update.n_steps

    def _report(self, values: list[float]) -> bool:
        value, *tangent, decay = values
        terms = {"value": value, "tangent": 0.0, "contraction": 0.0, "decay": decay}
        for (kind, _), term in zip(self.problem.terms, tangent, strict=True):
            terms["contraction" if kind == "contraction" else "tangent"] += term
        loss = sum(values)
        if not math.isfinite(loss):
            raise self._diverged()
        self.terms.append(terms)
        self.losses.append(loss)
        validation_loss = None
        if self.validation is not None:
            loss = validation_loss = self._validation_loss(len(self.validation))
            self.validation_losses.append(loss)
            if loss < self._best_loss:
                self._best_loss, self._best = loss, self.state.theta.copy()
        asked = self.watch is not None and self.watch(terms, validation_loss)
        self.is_stopped = self._has_stalled(loss) or asked
        return self.is_stopped

    def _validation_loss(self, n_rows: int) -> float:
        """Return the held-out loss of the values and of the given derivatives."""
        values, _ = evaluate(self._judge, self._held_out(), n_rows)
        kinds = ["targets"] + [kind for kind, _ in self.problem.terms]
        return sum(
            v for kind, v in zip(kinds, values, strict=False) if kind == "targets"
        )

    def _has_stalled(self, loss: float) -> bool:
        settings = self.settings
        if settings.tol is None:
            return False
        if self._mark == math.inf or loss < self._mark * (1 - settings.tol):
            self._mark, self._stalled = loss, 0
        else:
            self._stalled += 1
        if self._stalled < settings.patience:
            return False
        adapts = settings.schedule == "adaptive" and settings.solver != "lbfgs"
        if adapts and self._rate > 1e-3 * settings.rate:
            self._rate, self._stalled = self._rate / 5, 0
            return False
        return True

    def _check_no_blow_up(self, start: Array) -> None:
        """Raise if the steps left a finite model that is far worse than the start."""
        theta = self.state.theta
        grew = not np.linalg.norm(theta) <= 3 * np.linalg.norm(start) + 1
        if grew or self.losses[-1] > 3 * self.losses[0]:
            chunks = self.problem.chunks(self.settings, self.rows)
            objectives = (
                self.problem.objective(self.settings, t) for t in (start, theta)
            )
            before, after = (
                sum(evaluate(objective, chunks(), len(self.rows))[0])
                for objective in objectives
            )
            if not after <= 10 * before + 1:
                raise self._diverged()

    def _diverged(self) -> ValueError:
        if self.settings.solver == "lbfgs":
            return ValueError(
                "Training diverged: the objective overflowed. Use standardize=True, a "
                "smaller mu or alpha, or float64 data."
            )
        return ValueError(
            f"Training diverged with learning_rate_init={self.settings.rate:g}. Use a "
            "smaller learning_rate_init or mu, and keep standardize=True."
        )

    @property
    def was_cut_short(self) -> bool:
        """Whether `max_iter` ended the run while the loss was clearly falling."""
        losses = self.validation_losses or self.losses
        if self.is_stopped:
            return False
        window = min(max(len(losses) // 20, 5), len(losses) - 1)
        return window == 0 or losses[-1] < 0.95 * min(losses[:-window])

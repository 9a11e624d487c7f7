"""Race the recipes through the folds, and fit those that last to all rows."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from joblib import Parallel, delayed

from .._estimator._watching import progress_bar
from .._inference._functionals import Functional, split
from .._selection._halving import Trials
from ..engine._layer import Array
from ._calibration import MIN_SHARE
from ._entry import MAX_COST, Entry, fitted, spread_of
from ._held_out import BREAKDOWN_RATIO, HeldOut, lead_in_score
from ._members import Member, restored
from ._recipes import first_recipes
from ._recipes._network import networks_for
from ._recipes._recipe import Recipe, Stage, Task
from ._weights import Record, weights_of

# The multiplications of all folds after the first ones, and of one recipe's settings.
_BUDGET, _TUNING_BUDGET = 2e10, 2.5e10
# A recipe that is still far behind after its first settings is tuned no further.
_N_FIRST_SETTINGS, _MAX_SCORE_GAP, _MIN_SCORE_GAIN = 6, 1.5, 0.015
# Each further fold costs a fit of every finalist.
_CALIBRATION_ROWS = 20
# An error follows this power of the change in a member's own bars.
_FOLLOWING = 0.7
# Every candidate gives error bars at the probes, so those are few.
_PROBE_CELLS, _PROBE_ROWS = 1500, (20, 150)
NONE_FITTED = (
    "No member could be fitted: the numbers overflowed. Look in y, tangents and "
    "sample_weight for entries of an absurd size."
)


class Options(NamedTuple):
    """A surrogate's checked parameters. None stands for "auto"."""

    n_members: int | None
    sizes: tuple[int, ...] | None
    seed: int
    n_jobs: int | None
    verbose: bool


class Outcome(NamedTuple):
    """The `recipes` with `weights` (recipes, m), their `members` and `held` rows."""

    recipes: list[Recipe]
    members: list[Member]
    weights: Array
    held: list[HeldOut]
    trials: tuple[dict[str, Any], ...]


@dataclass(eq=False)
class Race:
    """The recipes of one task, on some `folds`, with derivatives along `directions`."""

    task: Task
    directions: Array
    folds: Sequence[Array]
    options: Options

    def __post_init__(self) -> None:
        self.tested = seen = self.task.seen.along(self.directions)
        count = int(np.clip(_PROBE_CELLS / sum(self.task.shape[1:]), *_PROBE_ROWS))
        rows = seen.probes(count).x, seen.scattered(count).x
        self.probes = Functional.values(np.vstack(rows))
        alike, n_jobs = np.ones(seen.n_rows), self.options.n_jobs
        self.trials = Trials[Entry](
            self.folds, self._losses, alike, lead_in_score, n_jobs=n_jobs
        )

    def _losses(self, one: Entry, rows: Array, tables: Array) -> Array:
        n_folds = (
            int(np.searchsorted(np.cumsum([*map(len, self.folds)]), len(rows))) + 1
        )
        held, spread = self._record(one, n_folds)
        return held.losses(self.tested, spread)

    def _record(self, one: Entry, n_folds: int, final: Member | None = None) -> Record:
        """Return what the first folds say of a recipe, or of its `final` member."""
        if not n_folds:
            return Record(
                HeldOut(np.empty(0, int), *[self.tested.targets[:0]] * 3), 0.0
            )
        tables = self.trials.outputs(one, n_folds).swapaxes(0, 1)
        held = HeldOut(self.trials.rows(n_folds), *tables)
        fits = [some.model for some in self.trials.forecasts[one][:n_folds]]
        spread = np.mean([fit.spread for fit in fits], axis=0)
        tables = np.array([held.errors**2, held.variances, held.noises])
        squares, variances, noise = split(tables).values.mean(axis=1)
        if final:
            before, spread = spread + noise, spread_of(final, self.probes)
            ratios = (spread + split(final.noise).values + 1e-14) / (before + 1e-14)
            # It errs no less on new rows than it does on its own.
            least = held.share_left(final, self.tested, 1e-7).clip(
                max=BREAKDOWN_RATIO**2
            )
            shares = np.maximum(ratios.clip(1e-8, 1e10) ** _FOLLOWING, least)
            held = held._replace(errors=held.errors * np.sqrt(shares))
        if not fits[0].has_own_variance:
            own = np.maximum(squares - noise, MIN_SHARE * squares)
            # Its noise is what it misses of its own rows, which the folds may not show.
            spread = spread * own / (variances + 1e-300) + (noise - squares).clip(0)
        return Record(held, spread)

    def _entries(self) -> list[Entry]:
        """Return the first recipes that can be afforded, or as many as are asked."""
        task, count = self.task, self.options.n_members
        recipes = first_recipes(task)
        entries = [
            Entry(one, task, self.directions, self.probes, not count) for one in recipes
        ]
        *found, plane = entries
        most = max(MAX_COST, min((one.cost() for one in found), default=0))
        found = [one for one in found if one.cost() <= most]
        if count:
            found += [
                near for one in found for near in one.like(one.recipe.neighbours(task))
            ]
            networks = [] if task.embedding else networks_for(task)
            starts = (
                replace(one, number=i) for i in range(1, count) for one in networks
            )
            found += entries[0].like([*itertools.islice(starts, count)])
        distinct = [*{one.describe(): one for one in found}.values()]
        return [*distinct[:count], plane]

    def _tuning_losses(self, one: Entry, n_folds: int) -> Array:
        """Return each output's log score, in which the bars' shape counts half."""
        held, spread = self._record(one, n_folds)
        own = held.output_losses(self.tested, spread)
        return (
            own + held.with_even_bars(self.tested).output_losses(self.tested, 0.0)
        ) / 2

    def _tuned(self, best: Entry, least: float) -> Entry:
        """Return a recipe with the settings that the folds choose, one at a time."""
        trials = self.trials
        trials.budget = 2 * _TUNING_BUDGET
        n_folds = int(np.clip(_TUNING_BUDGET / 25 / best.cost(), 1, len(self.folds)))
        known = {one.describe(): one for one in trials.forecasts}

        def tried(recipes: Sequence[Recipe]) -> list[Entry]:
            found = [known.setdefault(c.describe(), c) for c in best.like(recipes)]
            trials.run([one for one in found if one not in trials.failed], n_folds)
            return [one for one in found if trials.n_folds(one) >= n_folds]

        for step in itertools.count():
            recipes = best.recipe.rivals(self.task, step)
            is_behind = trials.losses(best, 1).mean() > least + _MAX_SCORE_GAP
            if recipes is None or (is_behind and step >= _N_FIRST_SETTINGS):
                break
            if rivals := tried([best.recipe, *recipes]):
                losses = np.array([self._tuning_losses(one, n_folds) for one in rivals])
                losses[0] -= _MIN_SCORE_GAIN
                chosen = best.recipe.best_of([one.recipe for one in rivals], losses)
                best = [*tried([chosen]), best][0]
        return best

    def _survivors(self, entries: list[Entry]) -> list[Entry]:
        """Return the recipes that went through as many folds as the best."""
        trials, count = self.trials, len(entries) - 1
        with progress_bar(self.options.verbose, count, "First fold", "Member") as show:
            trials.report = lambda one: (
                None if one.family == "plane" else show(one.describe())
            )
            trials.run(entries, 1)
        trials.report = lambda one: None
        if not (entries := [one for one in entries if trials.n_folds(one)]):
            raise ValueError(NONE_FITTED)
        least = min(trials.losses(one, 1).mean() for one in entries)
        entries = [self._tuned(one, least) for one in entries]
        trials.budget = max(_BUDGET, 1.5 * sum(one.cost() for one in entries))
        alive = trials.race(entries)
        n_folds = min(map(trials.n_folds, alive))
        trials.budget += _BUDGET / 2
        # The plane may be right for one output alone.
        trials.run([one for one in entries if one.family == "plane"], n_folds)
        others = [one for one in entries if trials.n_folds(one) >= n_folds]
        return [*dict.fromkeys(alive + others)]

    def _finalists(self, alive: list[Entry], n_folds: int) -> list[Entry]:
        """Return those that get a weight."""
        records = [self._record(one, n_folds) for one in alive]
        weights = weights_of(records, self.tested)
        return [one for one, own in zip(alive, weights, strict=True) if own.any()]

    def _on_all_rows(self, alive: list[Entry], n_folds: int) -> dict[Entry, Member]:
        """Return their members. One that breaks down now stays as it was on a fold."""
        fits = (self.trials.forecasts.get(one, ()) for one in alive)
        starts = [[restored(fold.model.member) for fold in some] for some in fits]
        task, members = replace(self.task, stage=Stage.FINAL), {}
        jobs = [*zip(alive, starts, strict=True)]
        found = Parallel(self.options.n_jobs)(
            delayed(fitted)(c.recipe, task, s) for c, s in jobs
        )
        for (one, old), new in zip(jobs, found, strict=True):
            if new and (
                not old or not self._record(one, n_folds).held.refutes(new, self.tested)
            ):
                members[one] = new
            elif old:
                members[one] = old[0]
        if not members:
            raise ValueError(NONE_FITTED)
        return members

    def run(self) -> Outcome:
        """Return the members that get a weight, fitted to all rows."""
        trials, alive = self.trials, self._entries()
        alive = self._survivors(alive) if self.folds else alive
        alive = self._finalists(alive, n_folds := min(map(trials.n_folds, alive)))
        trials.budget = _BUDGET / 2
        while (
            n_folds
            and len(trials.rows(n_folds)) < _CALIBRATION_ROWS
            and trials.run(alive, n_folds + 1)
        ):
            n_folds += 1
        members = self._on_all_rows(self._finalists(alive, n_folds), n_folds)
        records = [self._record(one, n_folds, members[one]) for one in members]
        each = zip(members, weights_of(records, self.tested), strict=True)
        weights = {one: own for one, own in each if own.any()}
        return Outcome(
            [one.recipe for one in weights],
            [members[one] for one in weights],
            np.array([*weights.values()]),
            [self._record(one, n_folds).held for one in weights],
            trials.results({one: own.mean() for one, own in weights.items()}),
        )

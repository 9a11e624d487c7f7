"""Train the members in a race, on rows that grow as they are predicted.

Each stage predicts a fold and then takes it in, so the held-out fits are the first part
of the real one.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from joblib import Parallel, delayed, effective_n_jobs

from .._estimator._watching import progress_bar
from .._inference import _budget
from .._inference._budget import Budget
from .._inference._noise_profile import NoiseProfile
from .._inference._observations import Observations
from .._inference._posterior import Posterior
from .._inference._screening._screen import Screening
from .._utils._threads import one_scipy_thread
from ..engine._layer import Array
from ._committee import TEMPER
from ._designs import PLANE, SurrogateOptions, designs_for
from ._entrants import Entrant, advanced
from ._held_out import HeldOut, two_folds
from ._members import Design, Member, ProcessDesign
from ._swings import bounded

# A finalist goes on while its score is within this of the best, or else its risk.
# The second gap holds where the stages are dear, and the third on tiny data.
_SCORE_GAP, _DEAR_GAP, _TINY_GAP, _RISK_GAP = 4.0, 2.0, 8.0, 0.1
# The plane goes on while its log evidence is within this, or its risk is the least.
_DECISIVE = 10.0
# A cheap member's leads over the first network, in an observation's log evidence and in
# the risk, at which no other network is tried, and at which that one is dropped too.
_OUTRUN, _HOPELESS = (1.0, 2.0), (2.0, 4.6)
_NO_ROWS = np.empty(0, int)
NONE_FITTED = (
    "No member could be fitted: the numbers overflowed. Look in y, tangents and "
    "sample_weight for entries of an absurd size."
)


def _is_network(design: Design) -> bool:
    return design.n_finalists > 1 and design != PLANE


@dataclass(eq=False)
class Race:
    """The stages of one fit. `weighted` is the `observations` under the `profile`."""

    observations: Observations
    screening: Screening
    options: SurrogateOptions
    profile: NoiseProfile | None = None
    weighted: Observations = field(init=False)

    def __post_init__(self) -> None:
        self.weighted = self.observations

    def _stage(
        self,
        entrants: list[Entrant],
        rows: Array,
        budget: Budget,
        fold: Array = _NO_ROWS,
    ) -> list[Entrant | None]:
        """Train some entrants at once on some rows, and add their predictions."""
        if not entrants:
            return []
        (*_, n_jobs, verbose), seen = self.options, self.weighted.take(rows)
        # Not every backend can yield results as they come, so a bar counts whole waves.
        wave = effective_n_jobs(n_jobs) if verbose else len(entrants)
        found: list[Entrant | None] = []
        count = sum(e.design != PLANE for e in entrants)  # The plane takes no time.
        task, unseen = delayed(advanced), self.weighted.take(fold)
        with (
            progress_bar(verbose, count, f"{len(rows)} rows", "Member") as show,
            Parallel(n_jobs) as parallel,
        ):
            for start in range(0, len(entrants), wave):
                some = entrants[start : start + wave]
                found += parallel(task(e, seen, budget, unseen, fold) for e in some)
                for old, new in zip(some, found[start:], strict=True):
                    if old.design != PLANE:
                        evidence = new.evidence if new else math.nan
                        show(f"log evidence {evidence:.2f} an observation")
        return found

    @property
    def _is_dear(self) -> bool:
        return self.observations.size > _budget.DEAR_SIZE

    @property
    def _is_tiny(self) -> bool:
        return self.observations.size <= _budget.TINY_SIZE

    def _without(self, *folds: Array) -> Array:
        return np.delete(np.arange(self.observations.n_rows), np.concatenate(folds))

    def _scores(self, entrants: list[Entrant]) -> Array:
        risks = [e.held.risk(self.weighted) for e in entrants]
        return TEMPER * np.array([e.evidence for e in entrants]) - risks

    def _learn_noise(self, entrants: list[Entrant], rows: Array) -> None:
        """Weigh the observations by the size of the leader's residuals."""
        leader = entrants[self._scores(entrants).argmax()].member
        with one_scipy_thread():
            plain = self.observations.weights[rows]
            self.profile = NoiseProfile.of(self.weighted.take(rows), plain, leader)
        self.weigh(leader)

    def weigh(self, fit: Posterior) -> None:
        """Put the profile in the weights, given a fit that predicts the values."""
        plain, profile = self.observations, self.profile
        self.weighted = profile.applied(plain, fit) if profile else plain

    def _finalists(self, entrants: list[Entrant]) -> list[Entrant]:
        """Return each kind's best by the evidence, the least risky, and the plane."""
        ranked = sorted(entrants, key=lambda e: -e.evidence)
        found: list[Entrant] = []
        for kind in dict.fromkeys(e.design.n_finalists for e in entrants):
            alike = [
                e for e in ranked if e.design.n_finalists == kind and e.design != PLANE
            ]
            found += alike[: max(kind, len(alike) // 3)]
        risks = {e.member: e.held.risk(self.weighted) for e in entrants}
        least = min((risks[e.member] for e in found), default=math.inf)
        safest = min(entrants, key=lambda e: risks[e.member])
        kept = [e.member for e in found]
        # On a few rows, a lead in the risk may be luck.
        if risks[safest.member] < least - _RISK_GAP - 10 / max(
            len(safest.held.rows), 1
        ):
            rivals = [e for e in found if e.design.n_finalists > 1]
            if self._is_dear and rivals[1:]:
                kept.remove(rivals[-1].member)
            kept.append(safest.member)
        return [e for e in entrants if e.member in kept or e.design == PLANE]

    def _hopeful(self, entrants: list[Entrant]) -> list[Entrant]:
        """Return the entrants that may yet get a weight."""
        scores = self._scores(entrants)
        risks = np.array([e.held.risk(self.weighted) for e in entrants])
        gap = _DEAR_GAP if self._is_dear else _TINY_GAP if self._is_tiny else _SCORE_GAP
        is_hopeful = scores > scores.max() - gap
        is_hopeful |= risks < risks[scores.argmax()] + _RISK_GAP
        # Under much noise all scores are close, and a plane would dilute better fits.
        evidence = np.array([e.log_evidence for e in entrants])
        is_refuted = (evidence < evidence.max() - _DECISIVE) & (risks > risks.min())
        is_hopeful &= ~(is_refuted & [e.design == PLANE for e in entrants])
        return [e for e, goes_on in zip(entrants, is_hopeful, strict=True) if goes_on]

    def _drawn(self, designs: Sequence[Design], number: int) -> list[Entrant]:
        seen, noise, seed = self.observations, self.screening.noise, self.options.seed
        return [
            Entrant(one, one.drawn(seen, noise, seed + i))
            for i, one in enumerate(designs, number)
        ]

    def _started(
        self, designs: Sequence[Design], rows: Array, fold: Array, number: int
    ) -> tuple[list[Entrant | None], Array]:
        """Run the first stage, on a sample if all members allow one."""
        entrants = self._drawn(designs, number)
        if not any(e.member.needs_all_rows for e in entrants):
            sizes = _budget.FIRST_SIZE, _budget.FIRST_ROWS
            rows = rows[self.observations.take(rows).sample(*sizes)]
        return self._stage(entrants, rows, _budget.FIRST, fold), rows

    def _first(self, rows: Array, fold: Array) -> tuple[list[Entrant], Array]:
        """Run the first stage: the cheap designs, and the others if they may gain."""
        designs = designs_for(self.observations, self.screening, self.options)
        # The first design is a network, which shows what its kind can do.
        dear = [one for one in designs[1:] if _is_network(one)]
        has_process = any(isinstance(one, ProcessDesign) for one in designs)
        if self.options.n_members or not has_process:
            dear = []
        cheap = [one for one in designs if one not in dear]
        started, rows = self._started(cheap, rows, fold, 0)
        found = [e for e in started if e]
        if dear and (scout := started[0]):
            if self._is_behind(scout, found, _HOPELESS):
                return found[1:], rows
            if not self._is_tiny and self._is_behind(scout, found, _OUTRUN):
                return found, rows
        later = self._stage(self._drawn(dear, len(cheap)), rows, _budget.FIRST, fold)
        return found + [e for e in later if e], rows

    def _is_behind(
        self, entrant: Entrant, others: list[Entrant], gaps: tuple[float, float]
    ) -> bool:
        """Tell whether another leads by these gaps in the evidence and in the risk."""
        risk = entrant.held.risk(self.weighted)
        return any(
            other.evidence > entrant.evidence + gaps[0]
            and other.held.risk(self.weighted) < risk - gaps[1]
            for other in others
        )

    def _on(
        self,
        entrants: list[Entrant],
        rows: Array,
        budget: Budget,
        fold: Array = _NO_ROWS,
    ) -> list[Entrant]:
        """Run a later stage. A member that breaks down stays as it was."""
        found, seen = self._stage(entrants, rows, budget, fold), self.weighted
        return [
            new or old._replace(folds=(*old.folds, HeldOut.of(old.member, seen, fold)))
            for new, old in zip(found, entrants, strict=True)
        ]

    def run(self, groups: Array) -> list[Entrant]:
        """Return the entrants that have reached the end, trained on all rows."""
        a, b = two_folds(self.observations, self.options.seed, groups)
        entrants, rows = self._first(self._without(a, b), a)
        if not entrants:
            raise ValueError(NONE_FITTED)
        entrants = self._finalists(entrants)
        if len(rows) * self.observations.functional.width <= _budget.EXACT_STEPS:
            self._learn_noise(entrants, rows)
        entrants = [e._replace(folds=()) for e in entrants]
        entrants = self._on(entrants, rows := self._without(a, b), _budget.SECOND, a)
        self._learn_noise(entrants, rows)
        entrants = self._hopeful(entrants) if self._is_dear else entrants
        entrants = self._hopeful(
            self._on(entrants, rows := self._without(b), _budget.THIRD, b)
        )
        self._learn_noise(entrants, rows)
        if self.observations.size <= _budget.RESTART_SIZE:
            entrants += self._restarted(entrants)
        last = _budget.last(self.observations.size, len(entrants))
        entrants = self._on(entrants, self._without(_NO_ROWS), last)
        return bounded(entrants, self.observations)

    def _restarted(self, entrants: list[Entrant]) -> list[Entrant]:
        """Return a new start, on all rows, of the best network, if it is a contender.

        From a few rows a network may have taken a real feature for noise, for good.
        """
        if not (networks := [e for e in entrants if _is_network(e.design)]):
            return []
        best, rows = max(networks, key=lambda e: e.evidence), self._without(_NO_ROWS)
        if best.evidence < max(e.evidence for e in entrants) - 1:
            return []
        started, _ = self._started([best.design], rows, _NO_ROWS, 2000)
        return [e._replace(folds=best.folds) for e in started if e]

    def refreshed(self, earlier: Sequence[Member]) -> list[Member]:
        """Train an earlier fit's members a little. Return none if one breaks down."""
        members = [m.resumed(self.weighted, self.screening.noise) for m in earlier]
        entrants = [Entrant(None, member) for member in members]
        found = self._stage(entrants, self._without(_NO_ROWS), _budget.WARM)
        return [e.member for e in found if e] if all(found) else []

    def sharing(self, members: list[Member]) -> list[Member]:
        """Give all members one table of observations: all, or a weighted sample."""
        is_whole = any(member.needs_all_rows for member in members)
        seen = self.weighted if is_whole else self.weighted.thinned()
        return [member.given(seen) for member in members]

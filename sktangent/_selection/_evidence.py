"""The candidate that takes its noises and priors from the evidence."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from .._data._source import Term
from .._inference._evidence import Mode
from .._model._architecture import Architecture
from .._training._evidence_search import EvidenceSearch
from .._training._solvers import GAUSS_NEWTON, SOAP
from .._training._state import GaussNewtonState, State
from ..engine._layer import Array
from ._context import BUDGET, Context, Learner
from ._plan import Plan
from ._rules import newton_sizes

# The weights that an invariance may get. The middle one is the first.
_INVARIANCE_MUS = 1e-3, 0.03, 1.0, 30.0, 1e3
# A longer search on all rows gains more on the folds' with derivatives than without.
_HANDICAPS = {True: -0.75, False: 0.5}


@dataclass(eq=False)
class Evidence(Learner):
    """A search of the evidence, which is half as long on a fold."""

    architecture: Architecture
    invariance_mu: float
    _first_fold: tuple[Mode, Array] | None = field(default=None, init=False)

    @cached_property
    def search(self) -> EvidenceSearch:
        """The search on any of the rows."""
        context, request = self.context, self.context.request
        run = context.settings(SOAP, self.architecture)
        run = run.but(invariance_mu=self.invariance_mu)
        given = context.screening, request.alpha, request.mu, request.effort
        return EvidenceSearch(context.rows, run, bool(request.rate), *given)

    def name(self) -> str:
        name = f"{self.architecture.sizes} by gauss-newton and the evidence"
        is_invariant = self.context.rows.source.is_invariant
        return name + f", invariance_mu={self.invariance_mu:.2g}" * is_invariant

    def cost(self) -> float:
        return self.search.cost(self.search.lengths[0] // 2)

    def neighbours(self) -> list[Evidence]:
        context = self.context
        if context.request.mu or not context.rows.source.is_invariant:
            return []
        i = _INVARIANCE_MUS.index(self.invariance_mu)
        others = _INVARIANCE_MUS[i + 1 : i + 2] + _INVARIANCE_MUS[:i][-1:]
        return [replace(self, invariance_mu=mu) for mu in others]

    def fitted(self, kept: Array) -> tuple[Architecture, Array]:
        mode = self.search.mode(kept, None, max(self.search.lengths[0] // 2, 1))
        held = np.delete(np.arange(len(self.context.rows)), kept)
        self._first_fold = self._first_fold or (mode, held)
        return self.architecture, mode.theta

    def plan(self) -> Plan | None:
        context, search, n = self.context, self.search, len(self.context.rows)
        tested, held = self._first_fold or (None, np.arange(0))
        start = context.earlier.state.theta if context.earlier else tested
        mode = search.mode(np.arange(n), start, search.lengths[0])
        if tested and search.departs(mode.theta, tested.theta, held):
            return None
        run = search.at_mode(context.settings(GAUSS_NEWTON, self.architecture), mode, n)
        state = State(mode.theta.astype(context.rows.source.dtype), GaussNewtonState())
        run = context.request.limited(run.but(max_iter=search.lengths[2]))
        return Plan(context.problem, run, state, context.validation)


def by_evidence(context: Context) -> list[Learner]:
    """Return the candidate, if Gauss–Newton suits the network and can be afforded."""
    request, source = context.request, context.rows.source
    net = context.of_sizes(newton_sizes(context.architecture))
    if (
        source.movers
        or not net.head.is_normal
        or net.layout.size > GAUSS_NEWTON.most_parameters
    ):
        return []
    handicap = _HANDICAPS[Term.TARGETS in source.terms]
    one = Evidence(
        context, net, request.mu or 1.0, family="evidence", handicap=handicap
    )
    is_open = request.may_end_in_full_batch and net.is_smooth and not net.input_layers
    is_welcome = request.solver is GAUSS_NEWTON or (
        is_open and one.cost() < 1.5 * BUDGET
    )
    return [one] if is_welcome and one.search.lengths[0] else []

"""Choose a committee's members, and train them in a race."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from joblib import Parallel, delayed, effective_n_jobs

from .._estimator._watching import progress_bar
from .._inference import _budget
from .._inference._budget import Budget
from .._inference._functionals import split
from .._inference._observations import Observations
from .._inference._screening._screen import Screening
from ._members import Design, Member, NetworkDesign, ProcessDesign

_MOST_PARAMETERS = 12_000
# A member may leave the values' range by so many times that range, or as far as the
# tamest does.
_MOST_SWING = 3.0
# What rounding can do to one member. The others go on.
_NUMERICAL = (FloatingPointError, np.linalg.LinAlgError)


class SurrogateOptions(NamedTuple):
    """A surrogate's checked parameters. None stands for "auto"."""

    n_members: int | None
    sizes: tuple[int, ...] | None
    seed: int
    n_jobs: int | None
    verbose: bool


def _affords_processes(observations: Observations) -> bool:
    m, width = observations.n_outputs, observations.functional.width
    most = _budget.PROCESS_SIZE * min(1, 2 / m) ** (1 / 3)
    return bool(
        observations.counts.sum(axis=0).max() <= most
        and observations.n_rows * width <= _budget.PROCESS_SLOTS * most
        and m <= _budget.PROCESS_OUTPUTS
    )


def _designs(
    observations: Observations, screening: Screening, options: SurrogateOptions
) -> list[Design]:
    """Return the designs that suit the data, the most useful first."""
    d, sizes = observations.x.shape[1], options.sizes
    last = max(20, min(observations.n_outputs + 4, 48))
    usual, processes = (
        sizes or (20, 20, last),
        [*map(ProcessDesign, ["smooth", "rough"])],
    )
    designs: list[Design] = [
        NetworkDesign(usual, 0.5, is_warped=True),
        processes[0],
        NetworkDesign(sizes or (16, 16, 16, 16, last - 4), 0.5, learns_prior=False),
        NetworkDesign(usual, is_warped=True),
        NetworkDesign(usual, 1.0),
        processes[1],
    ]
    if d > 20 and not sizes:
        # A narrow first layer sees a few directions only. That often is all there is.
        designs[4:] = processes[1:]
        designs.insert(1, NetworkDesign((d + 20, 16, last - 4)))
    # Monte Carlo derivatives share their noise, which the axes would count many times.
    is_shared = split(screening.shared_noise).derivatives.any()
    if d > 1 and observations.is_whole and is_shared and not screening.is_doubted.any():
        designs.insert(2, NetworkDesign(sizes or (16, 16, last - 4), is_rotated=True))
    networks = [design for design in designs if design not in processes]
    designs = designs if _affords_processes(observations) else networks
    endless = itertools.chain(designs, itertools.cycle(networks))
    return list(itertools.islice(endless, options.n_members or len(designs)))


def _drawn(
    observations: Observations, screening: Screening, options: SurrogateOptions
) -> list[Member]:
    members = []
    for i, design in enumerate(_designs(observations, screening, options)):
        members.append(design.drawn(observations, screening.noise, options.seed + i))
        if options.sizes and (size := members[-1].n_parameters) > _MOST_PARAMETERS:
            raise ValueError(
                f"hidden_layer_sizes={options.sizes} makes networks of {size:,} "
                f"parameters, and the limit is {_MOST_PARAMETERS:,}. Use smaller ones, "
                "or TangentMLPRegressor."
            )
    return members


def _trained(member: Member, observations: Observations, budget: Budget) -> Any:
    try:
        member = member.trained(observations, budget)
    except _NUMERICAL:
        return None
    return member if math.isfinite(member.log_evidence) else None


def _run(
    members: list[Member],
    observations: Observations,
    budget: Budget,
    options: SurrogateOptions,
) -> list[Member | None]:
    """Train some members at once. None stands for one that broke down."""
    # Not every backend can yield results as they come, so a bar counts whole waves.
    wave = effective_n_jobs(options.n_jobs) if options.verbose else len(members)
    found: list[Member | None] = []
    with (
        progress_bar(options.verbose, len(members), "members", "Member") as show,
        Parallel(options.n_jobs) as parallel,
    ):
        for start in range(0, len(members), wave):
            some = members[start : start + wave]
            for m in parallel(delayed(_trained)(m, observations, budget) for m in some):
                evidence = m.log_evidence / observations.size if m else math.nan
                show(f"log evidence {evidence:.2f} an observation")
                found.append(m)
    return found


def _ranked(members: Iterable[Member | None]) -> list[Member]:
    ranked = sorted(filter(None, members), key=lambda member: -member.log_evidence)
    if not ranked:
        raise ValueError(
            "No member could be fitted: the numbers overflowed. Look in y, tangents "
            "and sample_weight for entries of an absurd size."
        )
    return ranked


def _bounded(members: list[Member], observations: Observations) -> list[Member]:
    """Drop the members that swing far out of the values' range between the runs.

    On tied or counted values a steep output warp has the best evidence, and does so.
    """
    probes = observations.probes()

    def swing(member: Member) -> float:
        values, least, most = member.mean(probes), *member.ranges[2:]
        return float((np.abs(values - values.clip(least, most)) / (most - least)).max())

    swings = np.nan_to_num([swing(member) for member in members], nan=np.inf)
    limit = _MOST_SWING * max(swings.min(), 1)
    return [m for m, size in zip(members, swings, strict=True) if size <= limit]


def raced(
    observations: Observations, screening: Screening, options: SurrogateOptions
) -> list[Member]:
    """Train all members briefly, and the best third of each kind to the end."""
    rows = observations.sample(_budget.FIRST_SIZE, _budget.FIRST_ROWS)
    members = _drawn(observations, screening, options)
    is_whole = len(rows) == observations.n_rows or any(
        m.needs_all_rows for m in members
    )
    some = observations if is_whole else observations.take(rows)
    members, best = _ranked(_run(members, some, _budget.FIRST, options)), []
    for kind in sorted({member.kind for member in members}):
        alike = [member for member in members if member.kind == kind]
        best += alike[: max(alike[0].n_finalists, len(alike) // 3)]
    # Evidence from a sample cannot be weighed against that from all rows.
    rest = [m for m in members if m not in best] if is_whole else []
    finished = _run(best, observations, _budget.LAST, options)
    if is_whole or not any(finished):
        finished = [new or old for new, old in zip(finished, best, strict=True)]
    return _sharing(_bounded(_ranked([*finished, *rest]), observations), observations)


def refreshed(
    earlier: Sequence[Member],
    observations: Observations,
    screening: Screening,
    options: SurrogateOptions,
) -> list[Member]:
    """Train an earlier committee's members a little, on observations in its units.

    The list is empty if all of them break down.
    """
    members = [member.resumed(observations, screening.noise) for member in earlier]
    found = _run(members, observations, _budget.WARM, options)
    return _sharing(_ranked(found), observations) if any(found) else []


def _sharing(members: list[Any], observations: Observations) -> list[Member]:
    """Give all members one table of observations: the whole, or a weighted sample."""
    if not any(member.needs_all_rows for member in members):
        wanted = _budget.KEPT_ROWS * observations.size // observations.n_rows
        size = min(max(_budget.KEPT, wanted), _budget.MOST_KEPT)
        some = observations.take(observations.sample(size))
        weights = some.weights * (observations.n_rows / some.n_rows)
        observations = some._replace(weights=weights)
    return [replace(member, observations=observations) for member in members]

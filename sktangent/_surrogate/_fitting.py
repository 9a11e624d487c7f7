"""Choose a committee's members, and train them in a race."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from joblib import Parallel, delayed, effective_n_jobs

from .._data._observations import Observations
from .._estimator._watching import progress_bar
from .._selection._screen import Screening
from ._member import Frame, Member, Stage
from ._networks import Design, NetworkMember
from ._processes import ProcessMember

# A process factors a matrix of this order for each of its outputs.
_PROCESS_SIZE, _PROCESS_OUTPUTS = 2500, 8
# It first builds one for all values and derivatives, known or not: so many times that.
_PROCESS_PLACES = 2.5
# The first stage sees a sample of so many rows and observations.
_HEAT_ROWS, _HEAT_SIZE = 1500, 30_000
# The error bars of larger data come from a sample of so many observations. Where a
# row has very many, it grows towards so many rows, up to a second size.
_KEPT, _KEPT_ROWS, _MOST_KEPT = 4000, 75, 10_000
_MOST_PARAMETERS = 12_000
# A member may leave the values' range by so many times that range, or as far as the
# tamest does, at rows that mix two runs' cells.
_MOST_SWING, _N_PROBES = 3.0, 2000
# What rounding can do to one member. The others go on.
_NUMERICAL = (FloatingPointError, np.linalg.LinAlgError)


class Wishes(NamedTuple):
    """A surrogate's checked parameters. None stands for "auto"."""

    n_members: int | None
    sizes: tuple[int, ...] | None
    seed: int
    n_jobs: int | None
    verbose: bool


def _kinds(
    observations: Observations, screening: Screening, wishes: Wishes
) -> list[Design | str]:
    """Return the designs and kernels that suit the data, the most useful first."""
    d, (k, m) = observations.x.shape[1], observations.counts.shape
    last = max(20, min(m + 4, 48))
    usual = wishes.sizes or (20, 20, last)
    kinds: list[Design | str] = [
        Design(usual, 0.5, is_warped=True),
        "smooth",
        Design(wishes.sizes or (16, 16, 16, 16, last - 4), 0.5, learns_prior=False),
        Design(usual, is_warped=True),
        Design(usual, 1.0),
        "rough",
        Design(usual),
    ]
    if d > 20 and not wishes.sizes:
        # A narrow first layer sees a few directions only. That often is all there is.
        kinds[4:] = ["rough"]
        kinds.insert(1, Design((d + 20, 16, last - 4)))
    # Monte Carlo derivatives share their noise, which the axes would count many times.
    is_noisy = screening.shared_noise[1:].any()
    known = observations.weights[:, 1:] > 0
    is_whole = observations.is_jacobian and (known == known[:, :1]).all()
    if d > 1 and is_whole and is_noisy and not screening.is_doubted.any():
        kinds.insert(2, Design(wishes.sizes or (16, 16, last - 4), is_rotated=True))
    most = _PROCESS_SIZE * min(1, 2 / m) ** (1 / 3)
    if (
        observations.counts.sum(axis=0).max() > most
        or observations.n_rows * k > _PROCESS_PLACES * most
        or m > _PROCESS_OUTPUTS
    ):
        kinds = [kind for kind in kinds if isinstance(kind, Design)]
    designs = itertools.cycle([kind for kind in kinds if isinstance(kind, Design)])
    return list(
        itertools.islice(
            itertools.chain(kinds, designs), wishes.n_members or len(kinds)
        )
    )


def _drawn(
    observations: Observations, screening: Screening, wishes: Wishes
) -> list[Member]:
    members: list[Member] = []
    for i, kind in enumerate(_kinds(observations, screening, wishes)):
        if isinstance(kind, str):
            members.append(ProcessMember.drawn(kind, observations, screening))
            continue
        size = kind.network(Frame.of(observations), None).n_parameters
        if wishes.sizes and size > _MOST_PARAMETERS:
            raise ValueError(
                f"hidden_layer_sizes={wishes.sizes} makes networks of {size:,} "
                f"parameters, and the limit is {_MOST_PARAMETERS:,}. Use smaller ones, "
                "or TangentMLPRegressor."
            )
        members.append(
            NetworkMember.drawn(kind, observations, screening, wishes.seed + i)
        )
    return members


def _trained(member: Member, observations: Observations, stage: Stage) -> Member | None:
    try:
        member = member.trained(observations, stage)
    except _NUMERICAL:
        return None
    return member if math.isfinite(member.log_evidence) else None


def _run(
    members: list[Member], observations: Observations, stage: Stage, wishes: Wishes
) -> list[Member | None]:
    """Train some members at once. None stands for one that broke down."""
    # Not every backend can yield results as they come, so a bar counts whole waves.
    wave = effective_n_jobs(wishes.n_jobs) if wishes.verbose else len(members)
    found: list[Member | None] = []
    with (
        progress_bar(
            wishes.verbose, len(members), stage.name.lower(), "Member"
        ) as show,
        Parallel(wishes.n_jobs) as parallel,
    ):
        for start in range(0, len(members), wave):
            some = members[start : start + wave]
            for member in parallel(
                delayed(_trained)(m, observations, stage) for m in some
            ):
                evidence = (
                    member.log_evidence / observations.size if member else math.nan
                )
                show(f"log evidence {evidence:.2f} an observation")
                found.append(member)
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
    x, rng = observations.x, np.random.default_rng(0)
    first, second = x[rng.integers(len(x), size=(2, _N_PROBES))]
    probes = np.where(rng.random(first.shape) < 0.3, second, first)

    def swing(member: Member) -> float:
        values = member.responses(probes, observations.v[:1, :0])[:, 0]
        least, most = member.frame[2:]
        return float((np.abs(values - values.clip(least, most)) / (most - least)).max())

    swings = np.nan_to_num([swing(member) for member in members], nan=np.inf)
    limit = _MOST_SWING * max(swings.min(), 1)
    return [m for m, size in zip(members, swings, strict=True) if size <= limit]


def raced(
    observations: Observations, screening: Screening, wishes: Wishes
) -> list[Member]:
    """Train all members briefly, and the best networks and process to the end."""
    rows = observations.sample(_HEAT_SIZE, _HEAT_ROWS)
    members = _drawn(observations, screening, wishes)
    is_sampled = len(rows) < observations.n_rows and all(
        isinstance(m, NetworkMember) for m in members
    )
    some = observations.take(rows) if is_sampled else observations
    members = _ranked(_run(members, some, Stage.HEAT, wishes))
    networks: list[Member] = [m for m in members if isinstance(m, NetworkMember)]
    best = (
        networks[: max(2, len(networks) // 3)]
        + [m for m in members if m not in networks][:1]
    )
    # Evidence from a sample cannot be weighed against that from all rows.
    rest = [] if is_sampled else [m for m in members if m not in best]
    finished = _run(best, observations, Stage.FINAL, wishes)
    if not (is_sampled and any(finished)):
        finished = [new or old for new, old in zip(finished, best, strict=True)]
    return _sharing(_bounded(_ranked([*finished, *rest]), observations), observations)


def refreshed(
    earlier: Sequence[Member],
    observations: Observations,
    screening: Screening,
    wishes: Wishes,
) -> list[Member]:
    """Train an earlier committee's members a little, on observations in its units.

    The list is empty if all of them break down.
    """
    members = [
        ProcessMember.drawn(m.kernel, observations, screening).like(m)
        if isinstance(m, ProcessMember)
        else m
        for m in earlier
    ]
    found = _run(members, observations, Stage.REFRESH, wishes)
    return _sharing(_ranked(found), observations) if any(found) else []


def _sharing(members: list[Any], observations: Observations) -> list[Member]:
    """Give all members one table of observations: the whole, or a weighted sample."""
    if not any(isinstance(member, ProcessMember) for member in members):
        wanted = _KEPT_ROWS * observations.size // observations.n_rows
        some = observations.take(
            observations.sample(min(max(_KEPT, wanted), _MOST_KEPT))
        )
        observations = some._replace(
            weights=some.weights * (observations.n_rows / some.n_rows)
        )
    return [replace(member, observations=observations) for member in members]

"""Choose the designs that a surrogate tries."""

from __future__ import annotations

import itertools
from typing import NamedTuple

from .._inference import _budget
from .._inference._functionals import split
from .._inference._observations import Observations
from .._inference._screening._screen import Screening
from ._members import Design, NetworkDesign, ProcessDesign

_MOST_PARAMETERS = 12_000
# The humble member, which is always tried.
PLANE = NetworkDesign(())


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


def designs_for(
    observations: Observations, screening: Screening, options: SurrogateOptions
) -> list[Design]:
    """Return the designs that suit the data, the most useful first."""
    d, sizes = observations.x.shape[1], options.sizes
    check_network_size(sizes, d, observations.n_outputs)
    low, high = _budget.NARROW_SIZES
    width = 16 if low < observations.size <= high else 20
    last = max(20, min(observations.n_outputs + 4, 48))
    usual = sizes or (width, width, last if last > 20 else width)
    processes = [*map(ProcessDesign, ["smooth", "rough"])]
    deep = NetworkDesign(sizes or (16, 16, 16, 16, last - 4), 0.5, learns_prior=False)
    designs: list[Design] = [
        NetworkDesign(usual, 0.5, is_warped=True),
        processes[0],
        deep,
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
    if observations.size <= _budget.EXACT_STEPS and not options.n_members:
        designs.remove(deep)  # It needs many observations to earn its time.
    networks = [design for design in designs if design not in processes]
    # A process learns each output alone, so cheap runs would teach it nothing.
    n_values = observations.has_value.sum(axis=0)
    is_even = 2 * n_values.min() > n_values.max()
    designs = designs if is_even and _affords_processes(observations) else networks
    endless = itertools.chain(designs, itertools.cycle(networks))
    return [*itertools.islice(endless, options.n_members or len(designs)), PLANE]


def check_network_size(sizes: tuple[int, ...] | None, d: int, m: int) -> None:
    """Refuse `hidden_layer_sizes` that are too large for d inputs and m outputs."""
    widths = [d, *(sizes or ()), m]
    size = sum((a + 1) * b for a, b in itertools.pairwise(widths))
    if sizes and size > _MOST_PARAMETERS:
        raise ValueError(
            f"hidden_layer_sizes={sizes} makes networks of {size:,} parameters, and "
            f"the limit is {_MOST_PARAMETERS:,}. Use smaller ones, or "
            "TangentMLPRegressor."
        )

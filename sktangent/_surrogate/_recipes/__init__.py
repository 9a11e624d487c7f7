"""What a surrogate tries. A recipe is a model, between maps of inputs and outputs."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence

from ._embedded import EmbeddedRecipe, embedded
from ._matrix_free import propose_matrix_free
from ._network import propose_networks
from ._no_invariance import propose_no_invariance
from ._plane import propose_plane
from ._process import propose_process
from ._recipe import Recipe, Task
from ._reduced import propose_modes, propose_projection
from ._siblings import propose_siblings

# Each gives the first recipes of one kind. Those that do well bring their neighbours.
# The plane comes last, and is always tried.
PROPOSERS: list[Callable[[Task], Sequence[Recipe]]] = [
    propose_networks,
    propose_siblings,
    propose_process,
    propose_modes,
    propose_matrix_free,
    propose_projection,
    propose_no_invariance,
    propose_plane,
]


def first_recipes(task: Task) -> list[Recipe]:
    """Return the first of each kind, then any seconds, and last the plane."""
    inside = embedded(task, task.embedding) if task.embedding else task
    *kinds, (plane,) = (propose(inside) for propose in PROPOSERS)
    found = [*filter(None, itertools.chain(*itertools.zip_longest(*kinds)))]
    found = [one for one in found if inside.group is None or one.core.keeps_symmetry]
    return [EmbeddedRecipe(one) if task.embedding else one for one in (*found, plane)]

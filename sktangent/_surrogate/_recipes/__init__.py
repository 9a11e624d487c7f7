"""What a surrogate tries. A recipe is a model, between maps of inputs and outputs."""

from __future__ import annotations

from collections.abc import Callable, Sequence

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

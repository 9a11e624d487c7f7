"""What the rest of the package may ask about a solver."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from ._state import AdamState, GaussNewtonState, LBFGSState, SGDState, SOAPState


class Solver(NamedTuple):
    """A solver's name, the class of its `state`, and its properties.

    One that `takes_batches` steps on a few rows at a time. If it `is_adaptive`, the
    defaults may shape its run; if not, it is the paper's algorithm and runs as stated.
    One that `has_curvature` gives the evidence, and a λ for each parameter. One that
    `keeps_length` runs as long in a warm start.
    """

    name: str
    state: Any
    takes_batches: bool = False
    is_adaptive: bool = True
    has_curvature: bool = False
    keeps_length: bool = False
    most_parameters: float = math.inf


SGD = Solver("sgd", SGDState, takes_batches=True, is_adaptive=False)
ADAM = Solver("adam", AdamState, takes_batches=True)
SOAP = Solver("soap", SOAPState, takes_batches=True)
LBFGS = Solver("lbfgs", LBFGSState, keeps_length=True)
# The curvature's side is the number of parameters, and its factor costs the cube.
GAUSS_NEWTON = Solver(
    "gauss-newton", GaussNewtonState, has_curvature=True, most_parameters=10_000
)
SOLVERS = {solver.name: solver for solver in (SGD, ADAM, SOAP, LBFGS, GAUSS_NEWTON)}

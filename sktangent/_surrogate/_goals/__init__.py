"""The goals of `suggest`: a class for each, and the sign of what it lowers."""

from ._accuracy import AccuracyPlanner
from ._boundary import BoundaryPlanner
from ._optimum import OptimumPlanner
from ._planner import Planner

SIGNS = {"minimize": 1, "maximize": -1}
GOALS: dict[str, type[Planner]] = {
    "accuracy": AccuracyPlanner,
    "minimize": OptimumPlanner,
    "maximize": OptimumPlanner,
    "boundary": BoundaryPlanner,
}

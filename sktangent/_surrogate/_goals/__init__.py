"""The goals of `suggest`: a class for each, and the sign of what it lowers."""

from ._accuracy import AccuracyPlanner
from ._optimum import OptimumPlanner
from ._planner import Planner

GOALS: dict[str, tuple[type[Planner], int]] = {
    "accuracy": (AccuracyPlanner, 0),
    "minimize": (OptimumPlanner, 1),
    "maximize": (OptimumPlanner, -1),
}

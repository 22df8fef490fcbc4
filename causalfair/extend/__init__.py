"""What a new engine or mechanism is built from, and the check that it obeys the six laws."""

from causalfair.engines.base import CounterfactualEngine
from causalfair.engines.intervention import Intervention
from causalfair.engines.nodewise import NodewiseEngine
from causalfair.engines.steps import MechanismStep, Step
from causalfair.extend.laws import LawError, check_engine
from causalfair.mechanisms.base import Description, DiscreteRank, GumbelMax, LevelChances, Mechanism
from causalfair.mechanisms.cases import Cases, Draws, Sample
from causalfair.mechanisms.noise import Abduction, Ranks

__all__ = [
    "Abduction",
    "Cases",
    "CounterfactualEngine",
    "Description",
    "DiscreteRank",
    "Draws",
    "GumbelMax",
    "Intervention",
    "LawError",
    "LevelChances",
    "Mechanism",
    "MechanismStep",
    "NodewiseEngine",
    "Ranks",
    "Sample",
    "Step",
    "check_engine",
]

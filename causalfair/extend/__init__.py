"""What a new engine or mechanism is built from, and the check that it obeys the six laws."""

from causalfair.engines.base import CounterfactualEngine
from causalfair.engines.nodewise import NodewiseEngine
from causalfair.engines.simulation.intervention import Intervention
from causalfair.engines.simulation.steps import MechanismStep, Step
from causalfair.extend.check import LawError, check_engine
from causalfair.mechanisms.core.abduction import Abduction
from causalfair.mechanisms.core.base import Description, LevelChances, Mechanism
from causalfair.mechanisms.core.cases import Cases, Draws, Sample
from causalfair.mechanisms.core.coupling import DiscreteRank, GumbelMax
from causalfair.mechanisms.core.ranks import Ranks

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

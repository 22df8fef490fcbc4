"""Group and Lipschitz measures on plain scores."""

from causalfair.metrics.association.api import dependence
from causalfair.metrics.association.result import DependenceResult
from causalfair.metrics.individual.consistency import ConsistencyResult, consistency
from causalfair.metrics.proxy.reconstruction import ReconstructionResult, non_reconstruction

__all__ = [
    "ConsistencyResult",
    "DependenceResult",
    "ReconstructionResult",
    "consistency",
    "dependence",
    "non_reconstruction",
]

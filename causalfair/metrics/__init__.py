"""Measures of group and individual fairness that need scores only, and no causal graph."""

from causalfair.metrics.association import DependenceResult, dependence
from causalfair.metrics.neighbors import ConsistencyResult, consistency
from causalfair.metrics.proxy import ReconstructionResult, non_reconstruction

__all__ = [
    "ConsistencyResult",
    "DependenceResult",
    "ReconstructionResult",
    "consistency",
    "dependence",
    "non_reconstruction",
]

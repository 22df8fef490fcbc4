"""The declared causal graph, its formats and its checks."""

from causalfair.graph.causal_graph import CausalGraph
from causalfair.graph.check import GraphCheck
from causalfair.graph.falsification import Falsification
from causalfair.graph.identification import Identification

__all__ = ["CausalGraph", "Falsification", "GraphCheck", "Identification"]

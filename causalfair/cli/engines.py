"""The engines that --engine names."""

from typing import Any

from causalfair.engines.base import CounterfactualEngine
from causalfair.engines.optimal import OptimalTransport
from causalfair.engines.sequential import SequentialTransport
from causalfair.engines.structural import StructuralModel
from causalfair.graph import CausalGraph


def make_engine(name: Any, graph: CausalGraph, seed: int) -> CounterfactualEngine:
    if name == "structural":
        return StructuralModel(graph, random_state=seed)
    if name == "sequential":
        return SequentialTransport(graph, random_state=seed)
    return OptimalTransport(graph, method=name, random_state=seed)

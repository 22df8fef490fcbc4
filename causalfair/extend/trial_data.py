"""A table on which to try an engine, where its author gives none."""

from collections.abc import Callable, Hashable
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd

from causalfair._utils.arrays import Floats
from causalfair.engines.base import CounterfactualEngine
from causalfair.engines.refining import RefiningEngine
from causalfair.graph import CausalGraph

TRIAL_GRAPH = CausalGraph.from_roles(
    sensitive="group",
    confounders=["age"],
    mediators=["income", "debts", "sector"],
    outcome="repaid",
)

_ROWS = 600
_GAPS_FROM = 1.2  # on a latent scale: about one row in seven
_SHAPES: list[Callable[[Floats], Any]] = [
    lambda latent: np.exp(3 + latent / 3),
    lambda latent: np.exp(1 + latent / 3).astype(int),
    lambda latent: np.array(["north", "east", "south"])[np.digitize(latent, [-0.3, 0.9])],
    lambda latent: latent > 0,
]


def trial_data(engine: CounterfactualEngine) -> pd.DataFrame:
    if engine.__sklearn_is_fitted__():
        return engine.training_table(engine.schema_.names).sample(frac=1, random_state=0)
    graph, rng = engine.graph, np.random.default_rng(0)
    # A chosen mechanism or a function suits one kind of column, and nothing says which.
    derived = (engine.derived if isinstance(engine, RefiningEngine) else None) or {}
    chosen = derived or any(engine.chosen_mechanism(node) is not None for node in graph.nodes)
    shapes, moving = cycle(_SHAPES[:1] if chosen else _SHAPES), graph.descendants(*graph.sensitive)
    latent: dict[Hashable, Floats] = {}
    columns = {}
    shared = {
        name: tie for block in graph.blocks for tie in [rng.normal(size=_ROWS)] for name in block
    }
    for node in graph.nodes:
        causes = [latent[parent] for parent in graph.parents(node)]
        latent[node] = 0.6 * sum(causes) / np.sqrt(len(causes) or 1) + rng.normal(size=_ROWS)
        latent[node] += 0.5 * shared.get(node, 0.0)
        if node in graph.sensitive:
            columns[node] = np.where(latent[node] > 0.2, "b", "a")
            latent[node] = np.where(latent[node] > 0.2, 1.0, -1.0)
        else:
            columns[node] = (next(shapes) if node in moving else _SHAPES[0])(latent[node])
    table = pd.DataFrame(columns)
    if isinstance(engine, RefiningEngine) and not chosen:
        for node in [name for name in moving if name not in graph.sensitive][::2]:
            lacks = 0.3 * latent[graph.sensitive[0]] + rng.normal(size=_ROWS) > _GAPS_FROM
            table[node] = table[node].mask(lacks)
    for name, function in derived.items():
        table[name] = function(table)
    return table

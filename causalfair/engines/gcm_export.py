"""Our mechanisms in the form that dowhy.gcm runs. Importing this module imports dowhy."""

from collections.abc import Hashable
from copy import copy
from functools import partial
from typing import Any, Self

import networkx as nx
import numpy as np
import pandas as pd
from dowhy import gcm
from dowhy.gcm.causal_mechanisms import InvertibleFunctionalCausalModel, ProbabilityEstimatorModel
from dowhy.gcm.causal_models import PARENTS_DURING_FIT
from sklearn.base import clone

from causalfair._utils.arrays import Floats
from causalfair._utils.threads import one_thread
from causalfair.engines.nodewise import NodewiseEngine
from causalfair.inputs.columns import Column, Schema
from causalfair.inputs.errors import GraphError, listing
from causalfair.inputs.kinds import row_signature
from causalfair.mechanisms.base import Mechanism
from causalfair.mechanisms.cases import Sample
from causalfair.mechanisms.dispatch import fit_mechanism
from causalfair.mechanisms.gaps import fit_with_gaps


def export(engine: NodewiseEngine) -> Any:
    """Build a fitted gcm model whose mechanisms are the engine's."""
    engine._refuse_weights("`to_dowhy`")
    graph, schema = engine.graph, engine.schema_
    if graph.confounded:
        raise GraphError(
            f"gcm assumes no hidden common cause, but {listing(graph.confounded[0])} share one."
        )
    dag = nx.DiGraph()
    dag.add_nodes_from(schema.names)
    dag.add_edges_from(edge for edge in graph.edges if edge[1] in schema.names)
    model = gcm.InvertibleStructuralCausalModel(dag)
    for column, values in zip(schema.columns, engine._training.T, strict=True):
        if graph.parents(column.name):
            mechanism = (LabelMechanism if column.levels else NumberMechanism)(engine, column.name)
        else:
            mechanism = gcm.EmpiricalDistribution()
            mechanism.fit(column.decode(values).to_numpy())
        model.set_causal_mechanism(column.name, mechanism)
        dag.nodes[column.name][PARENTS_DURING_FIT] = sorted(dag.predecessors(column.name))
    return model


def _uniforms(shape: tuple[int, ...]) -> Floats:
    return np.random.random(shape)  # noqa: NPY002  gcm's users seed the global state


class NumberMechanism(InvertibleFunctionalCausalModel):  # type: ignore[misc]
    """One of our mechanisms, as an invertible one of gcm.

    gcm passes parents as an unnamed array, in the order of their sorted names.
    """

    _names: tuple[Hashable, ...] = ()  # of all parents, where the mechanism reads only some

    def __init__(self, engine: NodewiseEngine, node: Hashable) -> None:
        self.causalfair_choice = engine._chosen_mechanism(node)
        self._blank, self._seed = clone(engine), engine.seed_
        sample, step = engine.training_sample(node), engine._step(node)
        if step.columns == (node,) and step.parents == engine.graph.parents(node):
            self._adopt(step.mechanism, sample)
        elif node in engine._structure.dummies:  # gcm moves one column at a time
            self._fit_to(sample)
        else:
            self._names = engine.graph.parents(node)
            self._adopt(step.mechanism, engine.training_sample(node, step.parents))

    def fit(self, X: Any, Y: Any) -> None:
        table = self._table(X)
        table[self._column.name] = self._series(Y)
        # Numbers may now have another range; labels keep the order that an array cannot carry.
        signature, columns = row_signature(table), (self._column, *self._parents.columns)
        schema = Schema(
            c if c.levels else self._blank._column(c.name, table[c.name], signature)
            for c in columns
        )
        rows = schema.encode(table, schema.names)
        sample = Sample.sorted(schema.columns[0], schema.columns[1:], rows[:, 0], rows[:, 1:])
        self._fit_to(sample)

    def _fit_to(self, sample: Sample) -> None:
        fit = partial(fit_mechanism, choice=self.causalfair_choice, seed=self._seed)
        with one_thread():
            self._adopt(fit_with_gaps(fit, sample), sample)

    def estimate_noise(self, target_samples: Any, parent_samples: Any) -> Any:
        y = self._column.encode(self._series(target_samples))
        return _packed(self._equation.inferred(y, self._encoded(parent_samples), _uniforms))

    def draw_noise_samples(self, num_samples: int) -> Any:
        return _packed(self._equation.fresh(num_samples, _uniforms))

    def evaluate(self, parent_samples: Any, noise_samples: Any) -> Any:
        noise = np.array(np.ravel(noise_samples).tolist(), dtype=float)
        values = self._equation.value(noise, self._encoded(parent_samples))
        return self._column.decode(values).to_numpy().reshape(-1, 1)

    def clone(self) -> Self:
        return copy(self)

    def __str__(self) -> str:
        return f"causalfair: {self._mechanism.description.family}"

    def _adopt(self, mechanism: Mechanism, sample: Sample) -> None:
        self._column: Column = sample.column
        self._parents, self._mechanism = Schema(sample.parents), mechanism
        self._equation = mechanism.abduction(sample)

    def _series(self, values: Any) -> pd.Series:
        return pd.Series(np.ravel(values)).infer_objects()

    def _table(self, parents: Any) -> pd.DataFrame:
        """Name the columns of an array of parents."""
        names: list[Any] = list(self._names or self._parents.names)
        return pd.DataFrame(
            np.reshape(parents, (-1, len(names))), columns=sorted(names)
        ).infer_objects()

    def _encoded(self, parents: Any) -> Floats:
        return self._parents.encode(self._table(parents), self._parents.names)


class LabelMechanism(NumberMechanism, ProbabilityEstimatorModel):  # type: ignore[misc]
    """The mechanism of a labelled column, which gcm compares by its chances."""

    def estimate_probabilities(self, parent_samples: Any) -> Floats:
        x, law = self._encoded(parent_samples), self._mechanism.level_chances(self._column)
        return np.ones((len(x), 1)) if law is None else np.asarray(law.probabilities(x))


def _packed(noise: Floats) -> Any:
    """Pack noise into the one column that gcm takes. Gumbel noise becomes a tuple for each row."""
    if noise.ndim == 1:
        return noise[:, None]
    return np.fromiter(map(tuple, noise), dtype=object, count=len(noise))[:, None]

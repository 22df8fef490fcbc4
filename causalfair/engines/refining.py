"""Engines that take real tables: gaps, derived columns, dummies and blocks."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import replace
from typing import Any, Self

import pandas as pd

from causalfair._utils.arrays import Floats, sort_rows
from causalfair._utils.pickling import Portable
from causalfair._utils.threads import one_thread
from causalfair.engines.base import CounterfactualEngine
from causalfair.engines.simulation.latent_confounders import Conditioning, conditioning
from causalfair.engines.simulation.steps import MechanismStep
from causalfair.engines.structure.discover import discover, with_declared
from causalfair.graph import CausalGraph
from causalfair.inputs.encoding.columns import Column
from causalfair.inputs.encoding.infer_kinds import describe_column
from causalfair.inputs.encoding.schema import Schema
from causalfair.mechanisms.base import Mechanism
from causalfair.mechanisms.cases import Sample
from causalfair.mechanisms.formulas import Derived, read_declarations
from causalfair.mechanisms.gaps import fit_with_gaps


class RefiningEngine(CounterfactualEngine):
    """Once fitted, its `graph` also has the edges that derived columns and ties call for."""

    derived: Derived | None = None

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        if isinstance(self.derived, Mapping):  # plain pickle refuses a lambda
            state["derived"] = {
                name: each if isinstance(each, Portable) else Portable(each)
                for name, each in self.derived.items()
            }
        return state

    def __copy__(self) -> Self:
        other = object.__new__(type(self))
        other.__dict__ = dict(vars(self))
        return other

    def _full_graph(self, data: pd.DataFrame) -> CausalGraph:
        return with_declared(self.graph.declared, read_declarations(self.derived, data))

    def _refine(self, data: pd.DataFrame) -> None:
        schema, declarations = self.schema_, read_declarations(self.derived, data)
        rows = sort_rows(schema.encode(data, schema.names))
        chosen = [name for name in schema.names if self.chosen_mechanism(name) is not None]
        with one_thread():
            self.graph, self.structure_ = discover(self.graph, schema, rows, declarations, chosen)
        self.schema_ = Schema(
            replace(schema[name], derived=name in self.structure_.derived)
            for name in self.graph.nodes
            if name in schema.names
        )

    def _column(self, node: Hashable, values: pd.Series, tie_break: Floats) -> Column:
        sensitive = node in self.graph.sensitive
        return describe_column(node, values, tie_break, sensitive=sensitive, codes=True)

    def _conditioning(self, node: Hashable) -> Conditioning:
        given = self.structure_.given.get(node)
        if given is None:
            return conditioning(self.graph, self.schema_, node)
        if self.graph.confounded and node not in self.structure_.derived:
            found = conditioning(self.graph, self.schema_, node)
            if found.given != self.graph.parents(node):  # a hidden cause calls for other columns
                return found
        return Conditioning(given)

    def _leaders(self, nodes: Iterable[Hashable], among: Iterable[Hashable]) -> list[Hashable]:
        """The nodes that have a step of their own."""
        among = set(among)
        return [n for n in nodes if n in among and self.structure_.leader(n) == n]

    def _step_sample(self, node: Hashable, given: tuple[Hashable, ...]) -> Sample:
        """What a node's step is fitted on; for a dummy, that is its category."""
        if (dummies := self.structure_.dummies.get(node)) is None:
            return self.training_sample(node, given)
        return self._sample(dummies, dummies.level_of(self.training_rows(dummies.members)), given)

    def _fitted_step(
        self,
        node: Hashable,
        found: Conditioning,
        fit: Callable[[Sample], Mechanism],
        *,
        fill_parents: bool = True,
    ) -> MechanismStep:
        sample = self._step_sample(node, found.given)
        with one_thread():
            mechanism = self.structure_.derived.get(node) or fit_with_gaps(
                fit, sample, fill_parents=fill_parents
            )
        return found.step(sample.column, mechanism)

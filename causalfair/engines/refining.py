"""Engines that take real tables: gaps, derived columns, dummies and blocks."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from causalfair._utils.arrays import Floats, distinct, sort_rows, spread_sample
from causalfair._utils.pickling import Portable
from causalfair._utils.threads import one_thread
from causalfair.engines.base import CounterfactualEngine
from causalfair.engines.steps import Conditioning, MechanismStep, conditioning
from causalfair.engines.structure import discover, with_declared
from causalfair.graph import CausalGraph
from causalfair.inputs.columns import Column, Kind, Schema
from causalfair.inputs.kinds import MAX_LEVELS, describe_column
from causalfair.mechanisms.base import Mechanism
from causalfair.mechanisms.cases import Sample
from causalfair.mechanisms.formulas import Derived, read_declarations
from causalfair.mechanisms.gaps import fit_with_gaps
from causalfair.stats.adjustment import levels_matter

_ROWS_FOR_CODES = 50_000


class RefiningEngine(CounterfactualEngine):
    """An engine that finds derived columns, dummies and ties, and allows for gaps.

    Once fitted, its `graph` also has the edges that derived columns and ties call for.
    """

    derived: Derived | None = None

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        if isinstance(self.derived, Mapping):  # plain pickle refuses a lambda
            state["derived"] = {
                name: each if isinstance(each, Portable) else Portable(each)
                for name, each in self.derived.items()
            }
        return state

    def _full_graph(self, data: pd.DataFrame) -> CausalGraph:
        return with_declared(self.graph.declared, read_declarations(self.derived, data))

    def _refine(self, data: pd.DataFrame, rows: Floats) -> Floats:
        schema, declarations = self.schema_, read_declarations(self.derived, data)
        chosen = [name for name in schema.names if self._chosen_mechanism(name) is not None]
        in_order = sort_rows(rows)
        with one_thread():
            self.graph, self._structure = discover(
                self.graph, schema, in_order, declarations, chosen
            )
            coded = self._coded_columns(data, in_order)
        self.schema_ = Schema(
            replace(coded.get(name, schema[name]), derived=name in self._structure.derived)
            for name in self.graph.nodes
            if name in schema.names
        )
        rows = rows.take(schema.positions(self.schema_.names), axis=1)
        for name, column in coded.items():
            rows[:, self.schema_.names.index(name)] = column.encode(data[name])
        return rows

    def _coded_columns(self, data: pd.DataFrame, rows: Floats) -> dict[Hashable, Column]:
        """Read as labels each numeric confounder whose levels matter, as a postcode's do.

        A column that a formula or the user's own equation reads stays a number.
        """
        graph, schema, derived = self.graph, self.schema_, self._structure.derived
        moving = [name for name in self._moving() if name not in derived]
        own = [n for n in schema.names if self._chosen_mechanism(n) is not None]
        kept = {*graph.sensitive, *self._moving(), *own, *derived}
        kept = kept.union(*map(graph.parents, [*own, *derived]))
        numbers = [c for c in schema.columns if not (c.name in kept or c.levels or c.quantity)]
        if not (moving and (numbers := [c for c in numbers if len(c.values) <= MAX_LEVELS])):
            return {}
        chosen = spread_sample(len(rows), _ROWS_FOR_CODES)

        def encoded(names: Iterable[Hashable]) -> Floats:
            return rows[chosen][:, schema.positions(names)]

        responses = stats.rankdata(encoded(moving), axis=0)
        halves = [x > np.median(x) for x in encoded(graph.continuous).T]
        group = distinct([*encoded(graph.grouped).T, *halves], len(chosen))[1]
        coded = {
            c.name: describe_column(c.name, data[c.name], np.zeros(len(data)), kind=Kind.UNORDERED)
            for c in numbers
            if levels_matter(encoded([c.name])[:, 0], group, responses)
        }
        return {name: replace(column, coded=True) for name, column in coded.items()}

    def _column(self, node: Hashable, values: pd.Series, tie_break: Floats) -> Column:
        sensitive = node in self.graph.sensitive
        return describe_column(node, values, tie_break, sensitive=sensitive, codes=True)

    def _conditioning(self, node: Hashable) -> Conditioning:
        """Choose the columns given which a node keeps its rank."""
        given = self._structure.given.get(node)
        if given is None:
            return conditioning(self.graph, self.schema_, node)
        if self.graph.confounded and node not in self._structure.derived:
            found = conditioning(self.graph, self.schema_, node)
            if found.given != self.graph.parents(node):  # a hidden cause calls for other columns
                return found
        return Conditioning(given)

    def _leaders(self, nodes: Iterable[Hashable], among: Iterable[Hashable]) -> list[Hashable]:
        """Keep the nodes, of those `among`, that have a step: one for each set of dummies."""
        among = set(among)
        return [n for n in nodes if n in among and self._structure.leader(n) == n]

    def _step_sample(self, node: Hashable, given: tuple[Hashable, ...]) -> Sample:
        """Give the rows that a node's step is fitted on; for a dummy, those of its category."""
        if (dummies := self._structure.dummies.get(node)) is None:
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
        """Make a node's step, from its formula if it is derived and else by `fit`."""
        sample = self._step_sample(node, found.given)
        with one_thread():
            mechanism = self._structure.derived.get(node) or fit_with_gaps(
                fit, sample, fill_parents=fill_parents
            )
        return found.step(sample.column, mechanism)

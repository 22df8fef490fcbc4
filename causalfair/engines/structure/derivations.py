"""Deciding which column of each exact relation is the derived one."""

from collections.abc import Collection, Hashable, Mapping

import networkx as nx
import numpy as np

from causalfair._utils.arrays import Floats
from causalfair.graph import CausalGraph
from causalfair.inputs.columns import Schema, gaps_as_nan
from causalfair.inputs.errors import InputError, listing
from causalfair.mechanisms.formulas import Formula, LookupTable
from causalfair.mechanisms.relations import arithmetic_relations, one_source_relations


def find_derived(
    graph: CausalGraph,
    schema: Schema,
    rows: Floats,
    declared: Mapping[Hashable, Formula],
    chosen: Collection[Hashable],
) -> tuple[dict[Hashable, Formula], list[Formula]]:
    """The formulas to recompute, and those of columns that the graph wrongly holds fixed.

    `chosen` are the columns whose mechanism the user has set, which is respected.
    """
    moving = {*graph.sensitive, *graph.descendants(*graph.sensitive)}
    derived, stranded, order = dict(declared), dict[Hashable, Formula](), nx.DiGraph()
    order.add_nodes_from(schema.names)
    order.add_edges_from((s, name) for name, f in declared.items() for s in f.source_names)
    if not nx.is_directed_acyclic_graph(order):
        circle = listing(name for name, _ in nx.find_cycle(order))
        raise InputError(f"In `derived`, {circle} are computed from each other. Leave one out.")
    names = [c.name for c in schema.columns if c.name != graph.outcome and len(c.values) > 1]
    columns, table = schema.select(names), rows[:, schema.positions(names)]

    def likeliest(formula: Formula) -> tuple[object, ...]:
        """A computed column matches to the last bit, and its sources have a life of their own."""
        column, x = formula.column, rows[:, schema.positions(formula.source_names)]
        closed, own = (
            not isinstance(formula, LookupTable),
            rows[:, schema.positions([column.name])[0]],
        )
        exact = closed and np.mean(formula(x) == own) > 0.999
        earlier = len(set(formula.source_names).intersection(graph.ancestors(column.name)))
        fine = closed and not column.step and all(source.step for source in formula.sources)
        return exact, fine, earlier, column.unordered, -_dependence(formula, x)

    relations = arithmetic_relations(columns, table) + one_source_relations(columns, table)
    relations = [sorted(each, key=likeliest, reverse=True) for each in relations]
    # Relations among original columns come before those that restate them in derived ones.
    results = {each[0].column.name for each in relations if likeliest(each[0])[0]}
    relations.sort(key=lambda each: not results.isdisjoint(each[0].source_names))
    for relation in relations:
        members = {relation[0].column.name, *relation[0].source_names}
        # A relation that only restates one already taken would close a circle.
        options = [
            formula
            for formula in relation
            if (name := formula.column.name) not in {*derived, *chosen, *graph.sensitive}
            and not any(nx.has_path(order, name, source) for source in formula.source_names)
        ]
        if not options or moving.isdisjoint(members):
            continue
        if len(relation) > 1 and not members.isdisjoint(chosen):
            continue
        best = options[0]
        if best.column.name not in moving:
            later = set(graph.descendants(best.column.name)) & moving
            # Solved from several fixed columns alone, a mediator would silently stop moving.
            solved = (
                each
                for each in options
                if each.column.name in later
                and (len(each.sources) == 1 or not moving.isdisjoint(each.source_names))
            )
            best = next(solved, best)
        name = best.column.name
        unlinked = moving.isdisjoint(best.source_names) and not set(best.source_names) <= set(
            graph.ancestors(name)
        )
        if name in moving and not unlinked:
            derived[name] = best
            order.add_edges_from((source, name) for source in best.source_names)
        else:
            stranded.setdefault(name, best)
    return derived, [formula for name, formula in stranded.items() if name not in derived]


def _dependence(formula: Formula, x: Floats) -> float:
    """How closely the sources go together, by rank."""
    x = np.column_stack([gaps_as_nan(c, v) for c, v in zip(formula.sources, x.T, strict=True)])
    ranks = x[~np.isnan(x).any(axis=1)].argsort(axis=0, kind="stable").argsort(axis=0)
    return round(float(np.abs(np.corrcoef(ranks, rowvar=False)).mean()), 6)

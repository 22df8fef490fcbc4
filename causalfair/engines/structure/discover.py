"""Refining a declared graph by what its table shows."""

from collections.abc import Collection, Hashable, Mapping
from itertools import combinations, product

import networkx as nx

from causalfair._utils.arrays import Floats
from causalfair.engines.structure.derivations import find_derived
from causalfair.engines.structure.found import Structure
from causalfair.engines.structure.screening import MANY_PARENTS, Screen
from causalfair.engines.structure.ties import find_ties
from causalfair.graph import CausalGraph
from causalfair.inputs.columns import Dummies, Schema
from causalfair.inputs.errors import InputError, listing
from causalfair.mechanisms.formulas import Declaration, DeclaredFormula
from causalfair.mechanisms.relations import dummy_sets

Names = tuple[Hashable, ...]


def with_declared(graph: CausalGraph, declarations: Mapping[Hashable, Declaration]) -> CausalGraph:
    """The graph with each declared column as an effect of its sources."""
    dag = graph.to_networkx()
    for name, declaration in declarations.items():
        if name in graph.sensitive:
            raise InputError(f"The sensitive column {name!r} is set, so cannot be in `derived`.")
        if absent := [n for n in declaration.dtypes if n not in {*graph.nodes, *declarations}]:
            raise InputError(
                f"The function for {name!r} in `derived` reads {listing(absent)}, which the graph "
                "lacks. Add each to the graph."
            )
        if name not in graph.nodes and graph.outcome is not None:
            dag.add_edge(name, graph.outcome)
        _put_after(dag, name, declaration.dtypes)
    return graph.refined(dag)


def discover(
    graph: CausalGraph,
    schema: Schema,
    rows: Floats,
    declarations: Mapping[Hashable, Declaration],
    chosen: Collection[Hashable],
) -> tuple[CausalGraph, Structure]:
    """`chosen` are the columns whose mechanism the user has set."""
    declared = {
        name: DeclaredFormula(
            each,
            schema[name],
            schema.select(each.dtypes),
            rows[:, schema.positions([*each.dtypes, name])],
        )
        for name, each in declarations.items()
    }
    derived, stranded = find_derived(graph, schema, rows, declared, chosen)
    dag = graph.to_networkx()
    for name, formula in derived.items():
        _put_after(dag, name, formula.source_names)
    graph = graph.refined(dag)

    settled = {*derived, *graph.sensitive, *chosen}
    free = [
        n for n in graph.descendants(*graph.sensitive) if n in schema.names and n not in settled
    ]
    features = [name for name in free if name != graph.outcome]
    sets = [
        Dummies.of(schema.select(names), rows[:, schema.positions(names)])
        for members in dummy_sets(schema.select(features), rows[:, schema.positions(features)])
        for names in [[features[i] for i in members]]
    ]
    dummies = {name: each for each in sets for name in each.members}
    ties = _ties(graph, schema, rows, features, dummies)
    for name, others in ties.items():
        _link(dag, others, [name])
    given = {name: formula.source_names for name, formula in derived.items()}
    for each in sets:
        given[each.members[0]] = _join(dag, each.members, graph.nodes)
    graph = graph.refined(dag)

    parents = {n: given.get(n, graph.parents(n)) for n in free if n in given or n not in dummies}
    screened = {} if graph.confounded else _screened(graph, schema, rows, parents)
    found = Structure(derived, tuple(stranded), dummies, ties, given | screened, tuple(screened))
    return graph, found


def _link(dag: nx.DiGraph, causes: Collection[Hashable], effects: Collection[Hashable]) -> None:
    """Adds each edge that closes no circle."""
    for cause, effect in product(causes, effects):
        if not dag.has_edge(cause, effect) and not nx.has_path(dag, effect, cause):
            dag.add_edge(cause, effect)


def _put_after(dag: nx.DiGraph, name: Hashable, sources: Collection[Hashable]) -> None:
    """Where a column was declared before its own source, its causes take its place there."""
    dag.add_nodes_from([name, *sources])
    earlier = set(sources).union(*(nx.ancestors(dag, source) for source in sources))
    for child in [child for child in dag[name] if child in earlier]:
        dag.remove_edge(name, child)
        dag.add_edges_from((cause, child) for cause in list(dag.pred[name]))
    dag.add_edges_from((source, name) for source in sources)


def _join(dag: nx.DiGraph, members: Names, order: Names) -> Names:
    """Gives a set of dummies the same causes, and returns those."""
    later = set(members).union(*(nx.descendants(dag, name) for name in members))
    causes = {cause for name in members for cause in dag.pred[name]} - later
    dag.add_edges_from(product(causes, members))
    for first, second in combinations(members, 2):
        _link(dag, [first], [second])
    return tuple(name for name in order if name in causes)


def _ties(
    graph: CausalGraph,
    schema: Schema,
    rows: Floats,
    names: list[Hashable],
    dummies: Mapping[Hashable, Dummies],
) -> dict[Hashable, list[Hashable]]:
    ties = {}
    for block in graph.blocks:
        columns = [dummies.get(name) or schema[name] for name in block if name in names]
        members = {c.name: c.members if isinstance(c, Dummies) else (c.name,) for c in columns}
        values = {
            c.name: c.level_of(own) if isinstance(c, Dummies) else own[:, 0]
            for c in dict.fromkeys(columns)
            for own in [rows[:, schema.positions(members[c.name])]]
        }
        for name, others in find_ties(list(dict.fromkeys(columns)), values).items():
            ties[members[name][0]] = [each for other in others for each in members[other]]
    return ties


def _screened(
    graph: CausalGraph, schema: Schema, rows: Floats, parents: Mapping[Hashable, Names]
) -> dict[Hashable, Names]:
    """Whatever predicts the group stays too, or a weak confounder would pass for an effect."""
    wide = {name: each for name, each in parents.items() if len(each) > MANY_PARENTS}
    if not wide:
        return {}
    screen, moving = Screen(schema, rows), set(graph.descendants(*graph.sensitive))
    fixed = [name for name in schema.names if name not in {*moving, *graph.sensitive}]
    vital = set(graph.sensitive).union(*(screen.choose(s, fixed, []) for s in graph.sensitive))
    found = {}
    for name, offered in wide.items():
        kept = [parent for parent in offered if parent in vital]
        if set(kept).isdisjoint(graph.sensitive):  # a small effect must not become none
            kept += screen.choose(name, [p for p in offered if p in moving], kept, least=1)
        kept += screen.choose(name, [p for p in offered if p not in kept], kept)
        found[name] = tuple(parent for parent in offered if parent in kept)
    return found

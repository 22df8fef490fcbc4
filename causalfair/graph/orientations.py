"""The fully directed graphs for which a graph with edges of unknown direction stands."""

from collections.abc import Collection, Hashable, Iterator, Sequence
from itertools import permutations, product

import networkx as nx

from causalfair.graph.dag import Dag
from causalfair.graph.declared import Edge, reach
from causalfair.inputs.errors import GraphError, listing

MAX_GRAPHS = 32
_MAX_TRIED = 1024  # orientations, most of which may turn out to be the same in effect


def orientations(graph: Dag, inputs: Collection[Hashable]) -> list[nx.DiGraph]:
    """Direct the edges of unknown direction, once for each way that moves `inputs` differently.

    No way makes a cycle, or puts a column between two sensitive ones to which it is joined so.
    """
    inputs = [name for name in inputs if name in graph.nodes]
    deciding, found = deciding_edges(graph, inputs), dict[Hashable, nx.DiGraph]()
    for count, partial in enumerate(_directed(graph, graph.directed_part(), deciding)):
        dag = _completed(graph, partial)
        found.setdefault(_equations(graph, dag, inputs), dag)
        if len(found) > MAX_GRAPHS or count >= _MAX_TRIED:
            edges = listing((f"{a} -- {b}" for a, b in deciding), 6)
            raise GraphError(
                f"The graph leaves too much open: an audit covers at most {MAX_GRAPHS} graphs, as "
                f"five uncertain columns give. Direct some of {edges}, or make mediators whose "
                "order is unknown a block."
            )
    if not found:
        raise GraphError("Every way of directing the `--` edges joins two sensitive columns.")
    return list(found.values())


def deciding_edges(graph: Dag, inputs: Collection[Hashable]) -> list[Edge]:
    """List the edges of unknown direction that may lie between the group and the inputs."""
    both_ways = graph.to_networkx()
    if graph.confounded:  # a column is then moved given its ancestors' causes too
        return list(graph.undirected)
    moving = reach(both_ways, graph.sensitive)
    for block in graph.blocks:  # a member that stays fixed comes to cause the others
        nx.add_cycle(both_ways, block)
    if len(graph.sensitive) == 1:  # it is set, so its own causes change nothing
        both_ways.remove_edges_from(list(both_ways.in_edges(graph.sensitive)))
    between = moving & reach(both_ways.reverse(), set(inputs) & set(both_ways)) | set(
        graph.sensitive
    )
    return [edge for edge in graph.undirected if between.issuperset(edge)]


def _directed(graph: Dag, dag: nx.DiGraph, edges: Sequence[Edge]) -> Iterator[nx.DiGraph]:
    """Yield a copy of `dag` with `edges` added, for each allowed choice of their directions."""
    if not edges:
        yield dag.copy()
        return
    for cause, effect in (edges[0], edges[0][::-1]):
        if not nx.has_path(dag, effect, cause):
            dag.add_edge(cause, effect)
            if not _joins_sensitive(graph, dag):
                yield from _directed(graph, dag, edges[1:])
            dag.remove_edge(cause, effect)


def _joins_sensitive(graph: Dag, dag: nx.DiGraph) -> bool:
    """Say whether `--` edges now lead from one sensitive column, through a column, to another."""
    unknown = nx.Graph(graph.undirected)
    return any(
        dag.has_edge(first, column) and dag.has_edge(column, second)
        for first, second in permutations(set(graph.sensitive) & set(unknown), 2)
        for column in nx.common_neighbors(unknown, first, second)
    )


def _completed(graph: Dag, dag: nx.DiGraph) -> nx.DiGraph:
    """Direct the remaining edges in any causal order, and split the blocks that need it.

    A column that turns out to cause the group cannot follow the group's effects. So it leaves a
    block that it shares with them, and points to them.
    """
    order = nx.lexicographical_topological_sort(dag, lambda n: (n == graph.outcome, str(n)))
    place = {node: i for i, node in enumerate(order)}
    dag.add_edges_from(sorted(edge, key=place.__getitem__) for edge in graph.undirected)
    moving, unsure = reach(dag, graph.sensitive), set(graph.uncertain)
    for number, block in enumerate(graph.blocks):
        fixed = [name for name in block if name in unsure and name not in moving]
        dag.add_nodes_from(fixed, block=("fixed", number))
        dag.add_edges_from(product(fixed, moving.intersection(block)))
    return dag


def _equations(graph: Dag, dag: nx.DiGraph, inputs: Sequence[Hashable]) -> Hashable:
    """Give what settles the inputs' counterfactuals: each column that moves, with its parents."""
    nodes = reach(dag.reverse(copy=False), inputs)
    if not graph.confounded:
        nodes &= set().union(*(nx.descendants(dag, name) for name in graph.sensitive))
    return frozenset((node, frozenset(dag.pred[node])) for node in nodes)

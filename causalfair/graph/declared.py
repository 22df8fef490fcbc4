"""The graph as it was declared, latent nodes included, and what it says of the columns."""

import re
from collections import Counter
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import networkx as nx
from pandas.api.types import is_hashable, is_list_like

from causalfair.inputs.errors import GraphError, InputTypeError, listing

Edge = tuple[Hashable, Hashable]
MAX_NODES = 500
# DOT may open with `graph [` too, but follows a key with `=` and nests no brackets.
_GML = re.compile(
    r'(?:\s++|#.*+|(?:Creator|Version)\s++(?:"[^"]*+"|\S++))*+graph\s*+\[(?:"[^"]*+"|[^][="])*+\['
)


@dataclass(frozen=True)
class HiddenCause:
    """The unnamed latent node that a bidirected edge stands for."""

    ends: frozenset[Hashable]

    def __str__(self) -> str:
        return " <-> ".join(sorted(map(str, self.ends)))


def add_bidirected(graph: nx.DiGraph, left: Hashable, right: Hashable) -> None:
    if left == right:
        raise GraphError(f"The graph holds `{left} <-> {left}`. Join two different columns.")
    cause = HiddenCause(frozenset((left, right)))
    graph.add_node(cause, latent=True)
    graph.add_edges_from([(cause, left), (cause, right)])


def add_undirected(graph: nx.DiGraph, left: Hashable, right: Hashable) -> None:
    """Add an edge of unknown direction, as a marked edge each way, unless an arrow settles it."""
    if left == right:
        raise GraphError(f"The graph holds `{left} -- {left}`. Join two different columns.")
    if not (graph.has_edge(left, right) or graph.has_edge(right, left)):
        graph.add_edges_from([(left, right), (right, left)], undirected=True)


def undirected(graph: nx.DiGraph) -> list[Edge]:
    """List both ways of each edge of unknown direction. One way alone is a plain edge."""
    ways = [(a, b) for a, b, unknown in graph.edges(data="undirected") if unknown is True]
    return [(a, b) for a, b in ways if graph.get_edge_data(b, a, {}).get("undirected")]


def check_size(n_nodes: int) -> None:
    if n_nodes > MAX_NODES:
        raise GraphError(
            f"The graph has more than {MAX_NODES} nodes, which is the limit. Give a category one "
            "node rather than one per level, and leave out columns that nothing depends on."
        )


def from_pairs(edges: Any) -> nx.DiGraph:
    """Copy pairs or a networkx graph into a graph that has only the marks that are read."""
    graph = nx.DiGraph()
    if isinstance(edges, nx.Graph):
        if not edges.is_directed():
            raise GraphError("The networkx graph is undirected. Pass a DiGraph.")
        check_size(sum(not isinstance(node, HiddenCause) for node in edges))
        for node, marks in edges.nodes(data=True):
            hidden = marks.get("latent") or marks.get("observed") == "no"  # the second is dowhy's
            graph.add_node(node, latent=bool(hidden), block=marks.get("block"))
        graph.add_edges_from(linked(edges), link=True)
        graph.add_edges_from(undirected(edges), undirected=True)
        edges = edges.edges()
    if not is_list_like(edges):
        raise InputTypeError(
            f"`edges` must be DOT text, pairs or a networkx.DiGraph, not {type(edges).__name__}."
        )
    checked = len(graph)
    for edge in edges:
        pair = is_list_like(edge) and len(edge) == 2
        if not pair or any(
            is_list_like(end) or end is None or not is_hashable(end) for end in edge
        ):
            raise GraphError(f"An edge must be a pair (cause, effect); got {edge!r}.")
        graph.add_edge(*edge)
        if len(graph) > checked:
            check_size(len(graph))
    return graph


def is_gml(text: str) -> bool:
    return bool(_GML.match(text))


def from_gml(text: str) -> nx.DiGraph:
    """Read GML. A node's name is its label, or its `name` as igraph writes, or else its id."""
    try:
        graph = nx.parse_gml(text, label=None)
    except (nx.NetworkXError, TypeError, ValueError, AttributeError, LookupError) as error:
        raise GraphError(f"Cannot read the GML text: {' '.join(str(error).split())}") from None
    except RecursionError:
        raise GraphError("The graph's brackets are nested too deeply. Remove some.") from None
    if not graph.is_directed():
        raise GraphError(
            "The GML graph is undirected. If each edge's source is the cause, add `directed 1` "
            "after `graph [`."
        )
    names = {n: str(marks.get("label", marks.get("name", n))) for n, marks in graph.nodes.items()}
    check_labels(names.values())
    for marks in graph.nodes.values():
        marks["latent"] = str(marks.get("latent")).lower() in ("1", "true", "yes")
        marks["block"] = str(marks["block"]) if "block" in marks else None
    return from_pairs(nx.relabel_nodes(graph, names))


def check_labels(labels: Iterable[str]) -> None:
    if repeated := [name for name, count in Counter(labels).items() if count > 1]:
        raise GraphError(
            f"Several nodes are labelled {listing(repeated)}. Give each its own label."
        )


def marked(graph: nx.DiGraph, mark: str) -> list[Hashable]:
    return sorted((node for node, value in graph.nodes(data=mark) if value), key=str)


def linked(graph: nx.DiGraph) -> list[Edge]:
    """List the edges that stand for an association, and are no claim of cause."""
    return [(cause, effect) for cause, effect, link in graph.edges(data="link") if link is True]


def project(graph: nx.DiGraph) -> tuple[nx.DiGraph, nx.Graph]:
    """Remove the latent nodes, giving which columns cause which, and which share a hidden cause."""
    latent = set(marked(graph, "latent"))
    reached: dict[Hashable, set[Hashable]] = {}
    for node in reversed(list(nx.topological_sort(graph))):
        reached[node] = set().union(*(reached[c] if c in latent else {c} for c in graph[node]))
    causes, shared = nx.DiGraph(), nx.Graph()
    for node in graph:
        if node in latent:
            shared.add_edges_from(combinations(reached[node], 2))
        else:
            causes.add_node(node)
            shared.add_node(node)
            causes.add_edges_from((node, effect) for effect in reached[node])
    return causes, shared


def reach(graph: nx.DiGraph, starts: Iterable[Hashable]) -> set[Hashable]:
    """Find `starts`, and every node with a path from one of them."""
    return {node for layer in nx.bfs_layers(graph, list(starts)) for node in layer}

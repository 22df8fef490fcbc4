"""Hands a graph to the diagram code."""

from collections.abc import Hashable
from typing import Any

import networkx as nx

from causalfair.graph.dag import Dag
from causalfair.graph.declared import HiddenCause
from causalfair.graph.roles import roles
from causalfair.inputs.errors import GraphError
from causalfair.report import diagram

MAX_DRAWN_NODES = 100
MAX_DRAWN_EDGES = 1000
_BLOCK_LETTERS = 45


def fits(graph: Dag) -> bool:
    drawn = _drawn(graph)
    return len(drawn) <= MAX_DRAWN_NODES and len(drawn.edges) <= MAX_DRAWN_EDGES


def to_svg(graph: Dag) -> str:
    return diagram.to_svg(_diagram(graph), f"Causal graph: {graph}")


def to_html(graph: Dag) -> str:
    # The classes stop Jupyter from reading a user's dollar signs as mathematics.
    opening = '<div class="tex2jax_ignore mathjax_ignore" style="overflow-x: auto">'
    return f"{opening}{to_svg(graph)}</div>"


def plot(graph: Dag, ax: Any) -> Any:
    return diagram.to_axes(_diagram(graph), ax)


def _diagram(graph: Dag) -> diagram.Diagram:
    if not fits(graph):
        raise GraphError(
            f"The limit for a drawing is {MAX_DRAWN_NODES} nodes and {MAX_DRAWN_EDGES:,} edges. "
            "Use `roles()`, or give `to_dot()` to another program."
        )
    drawn, role = _drawn(graph), roles(graph)
    order = nx.lexicographical_topological_sort(drawn, lambda n: (n == graph.outcome, str(n)))
    place = {node: i for i, node in enumerate(order)}
    return diagram.arrange(
        [_label(node, drawn.nodes[node].get("members")) for node in place],
        [role.get(node, "latent") for node in place],
        sorted((place[cause], place[effect]) for cause, effect in drawn.edges),
    )


def _drawn(graph: Dag) -> nx.DiGraph:
    """Each block as one node, under its first column, unless a path leaves it and comes back."""
    drawn = graph.to_networkx()
    for block in graph.blocks:
        merged = nx.relabel_nodes(drawn, dict.fromkeys(block, block[0]))
        merged.remove_edges_from([(block[0], block[0])])
        merged.add_node(block[0], members=sorted(map(str, block)))
        drawn = merged if nx.is_directed_acyclic_graph(merged) else drawn
    return drawn


def _label(node: Hashable, members: list[str] | None) -> str:
    if members is None:
        return "?" if isinstance(node, HiddenCause) else str(node)
    if len(names := ", ".join(members)) <= _BLOCK_LETTERS:
        return f"{names} (in no order)"
    return f"{len(members)} columns in no order: {members[0]}, {members[1]}, …"

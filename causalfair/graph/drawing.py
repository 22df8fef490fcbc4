"""Hands a graph to the diagram code."""

from typing import Any

import networkx as nx

from causalfair.graph.dag import Dag
from causalfair.graph.declared import HiddenCause
from causalfair.graph.roles import roles
from causalfair.inputs.errors import GraphError
from causalfair.report import diagram

MAX_DRAWN_NODES = 100
MAX_DRAWN_EDGES = 1000


def fits(graph: Dag) -> bool:
    declared = graph.to_networkx()
    return len(declared) <= MAX_DRAWN_NODES and len(declared.edges) <= MAX_DRAWN_EDGES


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
    declared, role = graph.to_networkx(), roles(graph)
    order = nx.lexicographical_topological_sort(declared, lambda n: (n == graph.outcome, str(n)))
    place = {node: i for i, node in enumerate(order)}
    return diagram.arrange(
        ["?" if isinstance(node, HiddenCause) else str(node) for node in place],
        [role.get(node, "latent") for node in place],
        sorted((place[cause], place[effect]) for cause, effect in declared.edges),
    )

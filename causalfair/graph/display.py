"""A graph as text, in one line, DOT or DAGitty code, and as a drawing."""

from collections.abc import Hashable
from functools import partial
from itertools import combinations
from typing import Any

import networkx as nx

from causalfair.graph.dag import Dag, roles
from causalfair.graph.declared import Edge, HiddenCause, linked
from causalfair.graph.dot import quote, write_statements
from causalfair.inputs.errors import GraphError, listing
from causalfair.report import diagram

Adjacency = dict[Hashable, list[Hashable]]

_READABLE = 1000  # characters

MAX_DRAWN_NODES = 100
MAX_DRAWN_EDGES = 1000


def to_line(graph: Dag) -> str:
    """Write the graph as one line of DOT statements."""
    return "; ".join(_statements(graph, "{} [latent]", "{} <-> {}", "{} -- {}"))


def to_dot(graph: Dag) -> str:
    """Write the graph as DOT text, which Graphviz reads too."""
    lines = _statements(
        graph,
        "{} [latent=true, style=dashed]",
        "{} -> {} [dir=both, style=dashed]",
        "{} -> {} [dir=none]",
    )
    return "digraph {\n" + "".join(f"    {line};\n" for line in lines) + "}"


def to_dagitty(graph: Dag) -> str:
    """Write the graph as DAGitty model code."""
    name = partial(quote, ascii_only=True)
    children, bidirected = _parts(graph)
    marks = dict.fromkeys(graph.sensitive, " [exposure]") | dict.fromkeys(graph.latent, " [latent]")
    marks[graph.outcome] = " [outcome]"
    lines = [name(node) + marks.get(node, "") for node in children]
    lines += [f"{name(node)} -> {name(child)}" for node in children for child in children[node]]
    lines += [f"{name(left)} -- {name(right)}" for left, right in graph.undirected]
    # DAGitty has no blocks. Like them, a bidirected edge allows dependence and gives no order.
    unordered = [pair for block in graph.blocks for pair in combinations(block, 2)]
    lines += [f"{name(left)} <-> {name(right)}" for left, right in [*bidirected, *unordered]]
    return "dag {\n" + "".join(f"{line}\n" for line in lines) + "}"


def _statements(graph: Dag, latent: str, both: str, neither: str) -> list[str]:
    """List the DOT statements, with templates for a latent node and for two arrowheads or none."""
    children, bidirected = _parts(graph)
    effects = {child for each in children.values() for child in each}
    effects.update(*graph.undirected)
    shown = {node: each for node, each in children.items() if each or node not in effects}
    return [
        *write_statements(shown),
        *(neither.format(*map(quote, ends)) for ends in graph.undirected),
        *(both.format(*map(quote, ends)) for ends in bidirected),
        *(latent.format(quote(node)) for node in graph.latent),
        *(
            f"{', '.join(map(quote, block))} [block={number}]"
            for number, block in enumerate(graph.blocks, start=1)
        ),
    ]


def _parts(graph: Dag) -> tuple[Adjacency, list[list[Hashable]]]:
    """Return each named node's children, and the bidirected edges, in a fixed order."""
    declared = graph.directed_part()
    place = {node: i for i, node in enumerate((*graph.nodes, *graph.latent))}
    children = {node: sorted(declared[node], key=place.__getitem__) for node in place}
    pairs = [sorted(n.ends, key=place.__getitem__) for n in declared if isinstance(n, HiddenCause)]
    return children, sorted(pairs, key=lambda ends: [place[end] for end in ends])


def in_brief(graph: Dag) -> str:
    """Describe the graph by its edges or, where those are too many to read, by its roles."""
    if len(text := to_line(graph)) <= _READABLE and not graph.blocks:
        if ends := dict.fromkeys(effect for _, effect in links(graph)):
            return f"{text} (an arrow into {listing(ends)} is no claim of cause)"
        return text
    found, parts = roles(graph), []
    for role in dict.fromkeys(found.values()):
        parts.append(f"{role} {listing((name for name in found if found[name] == role), 8)}")
    blocks = [block for block in graph.blocks if found[block[0]] == "mediator"]
    text = "; ".join(parts)
    if blocks:
        text += f" ({sum(map(len, blocks))} mediators in no known order)"
    return f"{text}."


def links(graph: Dag) -> list[Edge]:
    """List the edges that only say that a confounder may go with the group."""
    return linked(graph.to_networkx())


def fits(graph: Dag) -> bool:
    """Whether the graph is small enough to draw."""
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
    """Lay the graph out as boxes and arrows."""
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
        {(place[cause], place[effect]) for cause, effect in linked(drawn)},
        {(place[a], place[b]) for a, b, unknown in drawn.edges(data="undirected") if unknown},
    )


def _drawn(graph: Dag) -> nx.DiGraph:
    """Merge each block into its first column, unless a path leaves the block and comes back.

    An edge of unknown direction runs down the page, and its ends keep boxes of their own.
    Links join such an end to the rest of its block.
    """
    drawn, unsure = graph.directed_part(), set[Hashable]().union(*graph.undirected)
    drawn.add_edges_from(graph.undirected, undirected=True)
    for pair in (pair for block in graph.blocks for pair in combinations(block, 2)):
        if unsure.intersection(pair) and not drawn.has_edge(*pair):
            drawn.add_edge(*pair, link=True)
    settled = ([name for name in block if name not in unsure] for block in graph.blocks)
    for block in (each for each in settled if len(each) > 1):
        merged = nx.relabel_nodes(drawn, dict.fromkeys(block, block[0]))
        merged.remove_edges_from([(block[0], block[0])])
        merged.add_node(block[0], members=sorted(map(str, block)))
        drawn = merged if nx.is_directed_acyclic_graph(merged) else drawn
    return drawn


def _label(node: Hashable, members: list[str] | None) -> str | list[str]:
    """Give the name in a node's box, or all the names in a block's."""
    return members or ("?" if isinstance(node, HiddenCause) else str(node))

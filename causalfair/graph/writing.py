"""A graph as one line, as DOT and as DAGitty model code."""

from collections.abc import Hashable
from functools import partial
from itertools import combinations

from causalfair.graph.dag import Dag
from causalfair.graph.declared import HiddenCause
from causalfair.graph.dot import quote, write_statements

Adjacency = dict[Hashable, list[Hashable]]


def to_line(graph: Dag) -> str:
    return "; ".join(_statements(graph, "{} [latent]", "{} <-> {}"))


def to_dot(graph: Dag) -> str:
    lines = _statements(
        graph, "{} [latent=true, style=dashed]", "{} -> {} [dir=both, style=dashed]"
    )
    return "digraph {\n" + "".join(f"    {line};\n" for line in lines) + "}"


def to_dagitty(graph: Dag) -> str:
    name = partial(quote, ascii_only=True)
    children, bidirected = _parts(graph)
    marks = dict.fromkeys(graph.sensitive, " [exposure]") | dict.fromkeys(graph.latent, " [latent]")
    marks[graph.outcome] = " [outcome]"
    lines = [name(node) + marks.get(node, "") for node in children]
    lines += [f"{name(node)} -> {name(child)}" for node in children for child in children[node]]
    # DAGitty has no blocks. Like them, a bidirected edge allows dependence and gives no order.
    unordered = [pair for block in graph.blocks for pair in combinations(block, 2)]
    lines += [f"{name(left)} <-> {name(right)}" for left, right in [*bidirected, *unordered]]
    return "dag {\n" + "".join(f"{line}\n" for line in lines) + "}"


def _statements(graph: Dag, latent: str, both: str) -> list[str]:
    children, bidirected = _parts(graph)
    effects = {child for each in children.values() for child in each}
    shown = {node: each for node, each in children.items() if each or node not in effects}
    return [
        *write_statements(shown),
        *(both.format(*map(quote, ends)) for ends in bidirected),
        *(latent.format(quote(node)) for node in graph.latent),
        *(
            f"{', '.join(map(quote, block))} [block={number}]"
            for number, block in enumerate(graph.blocks, start=1)
        ),
    ]


def _parts(graph: Dag) -> tuple[Adjacency, list[list[Hashable]]]:
    """The children of each named node and the bidirected edges, in a fixed order."""
    declared = graph.to_networkx()
    place = {node: i for i, node in enumerate((*graph.nodes, *graph.latent))}
    children = {node: sorted(declared[node], key=place.__getitem__) for node in place}
    pairs = [sorted(n.ends, key=place.__getitem__) for n in declared if isinstance(n, HiddenCause)]
    return children, sorted(pairs, key=lambda ends: [place[end] for end in ends])

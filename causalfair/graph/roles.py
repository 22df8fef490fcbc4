"""What each node is to the sensitive column, and the paths that leave it."""

from collections.abc import Hashable

import networkx as nx

from causalfair.graph.dag import Dag
from causalfair.graph.declared import reach
from causalfair.graph.writing import to_line
from causalfair.inputs.errors import GraphError, listing

MAX_PATHS = 100_000
_READABLE = 1000  # characters


def roles(graph: Dag) -> dict[Hashable, str]:
    found = dict.fromkeys(graph.nodes, "unaffected")
    found |= {node: "confounder" for node in _on_back_doors(graph) if node in found}
    found |= dict.fromkeys(graph.descendants(*graph.sensitive), "mediator")
    found |= dict.fromkeys(graph.sensitive, "sensitive")
    if graph.outcome is not None:
        found[graph.outcome] = "outcome"
    return found | dict.fromkeys(graph.latent, "latent")


def _on_back_doors(graph: Dag) -> set[Hashable]:
    """Common causes of a sensitive column and of a mediator or the outcome, and their way there."""
    declared = graph.to_networkx()
    causes = reach(declared.reverse(), graph.sensitive)
    declared.remove_nodes_from(graph.sensitive)
    ends = [n for n in (*graph.descendants(*graph.sensitive), graph.outcome) if n in declared]
    other_causes = reach(declared.reverse(), ends)
    return reach(declared, causes & other_causes) & (causes | other_causes)


def target(graph: Dag, column: Hashable | None, argument: str) -> Hashable:
    """The column that a question is about: the one named, or else the outcome."""
    column = graph.outcome if column is None else column
    if column is None:
        raise GraphError(f"The graph declares no outcome. Name a column in `{argument}`.")
    graph.parents(column)  # refuses what is no column
    if column in graph.sensitive:
        raise GraphError(f"{column!r} is a sensitive column. Name another in `{argument}`.")
    return column


def paths(graph: Dag, to: Hashable | None) -> list[tuple[Hashable, ...]]:
    end = target(graph, to, "to")
    between = [*graph.ancestors(end), end]
    count: dict[Hashable, int] = {}
    for node in between:
        count[node] = (node in graph.sensitive) + sum(count[p] for p in graph.parents(node))
    if count[end] > MAX_PATHS:
        raise GraphError(
            f"There are {count[end]:,} paths to {end!r}; the limit is {MAX_PATHS:,}. "
            "`roles()` names the mediators on them."
        )
    leading = nx.DiGraph((parent, node) for node in between for parent in graph.parents(node))
    starts = [start for start in graph.sensitive if start in leading]
    found = [tuple(path) for start in starts for path in nx.all_simple_paths(leading, start, end)]
    place = {node: i for i, node in enumerate(graph.nodes)}
    return sorted(found, key=lambda path: (len(path), [place[node] for node in path]))


def in_brief(graph: Dag) -> str:
    """The edges; or, where nobody could read them, the roles."""
    if len(text := to_line(graph)) <= _READABLE and not graph.blocks:
        return text
    found, parts = roles(graph), []
    for role in dict.fromkeys(found.values()):
        parts.append(f"{role} {listing((name for name in found if found[name] == role), 8)}")
    blocks = [block for block in graph.blocks if found[block[0]] == "mediator"]
    unordered = f" ({sum(map(len, blocks))} mediators in no known order)" * bool(blocks)
    return "; ".join(parts) + unordered + "."

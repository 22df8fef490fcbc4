"""The graph that a command was given, as text or in a file."""

import os
from argparse import Namespace
from collections.abc import Mapping
from pathlib import Path

import networkx as nx

from causalfair.cli.tables import check_distinct
from causalfair.graph import CausalGraph
from causalfair.graph.declared import HiddenCause, is_gml, marked
from causalfair.graph.dot import read_text
from causalfair.inputs.errors import InputError, listing
from causalfair.inputs.notes import Note


def graph_file(options: Namespace) -> Path | None:
    # Unlike `Path.is_file`, this takes a text too long to be a name.
    return Path(options.graph) if os.path.isfile(options.graph or "") else None


def read_declared(options: Namespace) -> nx.DiGraph:
    text, path = options.graph, graph_file(options)
    if path is not None:
        try:
            text = path.read_text(encoding="utf-8")
        except UnicodeError:
            raise InputError(f"The graph in {path.name!r} is not UTF-8. Save it as that.") from None
    elif not (any(sign in text for sign in "<>{;→←↔") or is_gml(text)):
        raise InputError(f"--graph {text!r} is neither a file nor a graph such as 'sex -> job'.")
    return read_text(text)


def columns_of(declared: nx.DiGraph) -> list[str]:
    return [node for node, latent in declared.nodes(data="latent") if not latent]


def renamed(declared: nx.DiGraph, names: Mapping[str, str]) -> nx.DiGraph:
    """Copy a graph with its columns named as in the table."""
    own = {node: names[node] for node in columns_of(declared)}
    check_distinct("The graph", own)
    graph = nx.relabel_nodes(declared, own)
    hidden = [node for node in graph if isinstance(node, HiddenCause)]
    return nx.relabel_nodes(graph, {node: HiddenCause(frozenset(graph[node])) for node in hidden})


def build_graph(
    declared: nx.DiGraph, options: Namespace, score: str | None = None
) -> tuple[CausalGraph, list[Note]]:
    """Build the graph, adding with a note an outcome or a score that it does not name."""
    declared, notes = declared.copy(), []
    outcome = options.outcome or next(iter(marked(declared, "outcome")), None)
    for name in (name for name in (outcome, score) if name is not None and name not in declared):
        later = {outcome, score} & set(declared)
        later |= {node for each in later for node in nx.descendants(declared, each)}
        causes = set(declared) - later - set(marked(declared, "latent"))
        declared.add_edges_from((cause, name) for cause in sorted(causes))
        notes.append(
            Note(
                f"The graph does not name {name!r}, so it is taken to depend on "
                f"{listing(sorted(causes), 30)}.",
                "added_node",
                "caution",
            )
        )
    roles = {"sensitive": options.sensitive, "outcome": outcome, "continuous": options.continuous}
    return CausalGraph(declared, **roles), notes

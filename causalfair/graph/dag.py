"""The structure of a valid graph, and what follows from it: roles, paths and hidden causes."""

from collections.abc import Callable, Collection, Hashable, Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import networkx as nx

from causalfair._utils.pickling import Cache
from causalfair.graph.declared import (
    Edge,
    HiddenCause,
    add_undirected,
    marked,
    project,
    reach,
    undirected,
)
from causalfair.inputs.errors import GraphError, listing, suggestion
from causalfair.storage.formats import Stored

MAX_PATHS = 100_000


class Dag(Stored):
    """The structure of a `CausalGraph`: all that its checks, drawings and formats read.

    It keeps and changes `declared`, so pass a copy.
    """

    _continuous: tuple[Hashable, ...] = ()
    _undirected: tuple[Edge, ...] = ()

    def __init__(
        self,
        declared: nx.DiGraph,
        sensitive: Iterable[Hashable],
        outcome: Hashable | None,
        latent: Iterable[Hashable],
        continuous: Collection[Hashable] = (),
    ) -> None:
        self._declared = declared
        for name in latent:
            _require(name, self._declared, "The latent node")
            self._declared.add_node(name, latent=True)
        self._sensitive = tuple(dict.fromkeys(sensitive))
        if others := [name for name in continuous if name not in self._sensitive]:
            raise GraphError(
                f"`continuous` names {listing(others)}, but takes only sensitive columns "
                f"({listing(self._sensitive)}). The kinds of other columns are read from the data."
            )
        self._continuous = tuple(name for name in self._sensitive if name in continuous)
        self._outcome = outcome
        unknown = undirected(declared)
        declared.remove_edges_from(unknown)
        for name, _ in unknown:
            self._known(name, "An end of `--`,")
        self._check()
        self._graph, self._shared = project(self._declared)
        # By name and with the outcome last, so that the order of declaration changes nothing.
        self._nodes = tuple(
            nx.lexicographical_topological_sort(self._graph, key=lambda n: (n == outcome, str(n)))
        )
        place = {node: i for i, node in enumerate(self._nodes)}
        pairs = sorted((place[a], place[b]) for a, b in unknown if place[a] < place[b])
        self._undirected = tuple((self._nodes[a], self._nodes[b]) for a, b in pairs)

    @property
    def sensitive(self) -> tuple[Hashable, ...]:
        """The sensitive columns, as a tuple even where there is one."""
        return self._sensitive

    @property
    def continuous(self) -> tuple[Hashable, ...]:
        """The sensitive columns that hold a quantity, such as age."""
        return self._continuous

    @property
    def grouped(self) -> tuple[Hashable, ...]:
        """The sensitive columns that hold groups."""
        return tuple(name for name in self._sensitive if name not in self._continuous)

    @property
    def outcome(self) -> Hashable | None:
        """The outcome column, if one was declared."""
        return self._outcome

    @property
    def nodes(self) -> tuple[Hashable, ...]:
        """All columns, causes before their effects."""
        return self._nodes

    @property
    def edges(self) -> tuple[Edge, ...]:
        """All ``(cause, effect)`` pairs."""
        return tuple((node, child) for node in self._nodes for child in self.children(node))

    @property
    def undirected(self) -> tuple[Edge, ...]:
        """The pairs joined by ``--``, of which either may be the cause. They are not in `edges`."""
        return self._undirected

    @property
    def uncertain(self) -> tuple[Hashable, ...]:
        """The columns that ``--`` edges may or may not make effects of a sensitive column."""
        if not self._undirected:
            return ()
        sure = {*self._sensitive, *self.descendants(*self._sensitive)}
        possible = possible_effects(self, self._sensitive) - sure
        return tuple(node for node in self._nodes if node in possible)

    @property
    def latent(self) -> tuple[Hashable, ...]:
        """The named nodes that were not measured."""
        hidden = marked(self._declared, "latent")
        return tuple(node for node in hidden if not isinstance(node, HiddenCause))

    @property
    def confounded(self) -> tuple[Edge, ...]:
        """The pairs of columns that share a hidden cause, named or not."""
        if not self._shared.number_of_edges():
            return ()
        return tuple(pair for pair in combinations(self._nodes, 2) if self._shared.has_edge(*pair))

    @property
    def blocks(self) -> tuple[tuple[Hashable, ...], ...]:
        """The sets of columns that may affect each other, in no known order."""
        members: dict[Hashable, list[Hashable]] = {}
        for node in self._nodes:
            members.setdefault(self._declared.nodes[node].get("block"), []).append(node)
        return tuple(tuple(each) for key, each in members.items() if key is not None and each[1:])

    def parents(self, node: Hashable) -> tuple[Hashable, ...]:
        """The direct causes of a node."""
        return self._related(nx.DiGraph.predecessors, (node,))

    def children(self, node: Hashable) -> tuple[Hashable, ...]:
        """The direct effects of a node."""
        return self._related(nx.DiGraph.successors, (node,))

    def ancestors(self, *nodes: Hashable) -> tuple[Hashable, ...]:
        """Every node with a path to one of `nodes`."""
        return self._related(nx.ancestors, nodes)

    def descendants(self, *nodes: Hashable) -> tuple[Hashable, ...]:
        """Every node with a path from one of `nodes`."""
        return self._related(nx.descendants, nodes)

    def to_networkx(self) -> nx.DiGraph:
        """A copy as a ``networkx.DiGraph``.

        Each hidden cause is a node with ``latent=True``, and a block's columns share a ``block``.
        An edge of unknown direction is an edge each way, with ``undirected=True``.
        """
        graph = self.directed_part()
        for left, right in self._undirected:
            add_undirected(graph, left, right)
        return graph

    def directed_part(self) -> nx.DiGraph:
        """The same copy without the edges of unknown direction."""
        graph = nx.DiGraph()
        graph.add_nodes_from(self._declared)
        graph.add_nodes_from(marked(self._declared, "latent"), latent=True)
        for number, block in enumerate(self.blocks, start=1):
            graph.add_nodes_from(block, block=number)
        graph.add_edges_from(self._declared.edges(data=True))
        return graph

    @cached_property
    def _relatives(self) -> Cache:
        return Cache()

    def _related(
        self, find: Callable[..., Iterable[Hashable]], nodes: tuple[Hashable, ...]
    ) -> tuple[Hashable, ...]:
        """Collect what `find` gives for any of the nodes, in causal order. Results are cached."""
        known = tuple(map(self._known, nodes))
        if (find, known) not in self._relatives:
            chosen = {other for node in known for other in find(self._graph, node)}
            self._relatives[find, known] = tuple(node for node in self._nodes if node in chosen)
        found: tuple[Hashable, ...] = self._relatives[find, known]
        return found

    def _known(self, node: Hashable, role: str = "The column") -> Hashable:
        """Return a node, once it is known to be a measured column of the graph."""
        _require(node, self._declared, role)
        if self._declared.nodes[node].get("latent"):
            raise GraphError(f"{role} {node!r} is declared latent, so is no column of the data.")
        return node

    def _check(self) -> None:
        """Refuse a cycle, and sensitive or outcome columns that are missing or overlap."""
        if not self._sensitive:
            raise GraphError("`sensitive` is empty. Name at least one column.")
        for name in self._sensitive:
            self._known(name, "The sensitive column")
        if self._outcome is not None:
            self._known(self._outcome, "The outcome")
        if self._outcome in self._sensitive:
            raise GraphError(f"{self._outcome!r} cannot be both sensitive and the outcome.")
        if not nx.is_directed_acyclic_graph(self._declared):
            cycle = [str(cause) for cause, _ in nx.find_cycle(self._declared)]
            raise GraphError(
                f"The graph has a cycle: {' -> '.join([*cycle, cycle[0]])}. "
                "Remove or reverse one of these edges."
            )


def _require(node: Hashable, graph: nx.DiGraph, role: str) -> None:
    """Refuse a node that is not in the graph, and suggest a near name."""
    if node not in graph:
        names = [name for name in graph if not isinstance(name, HiddenCause)]
        raise GraphError(
            f"{role} {node!r} is not in the graph, whose nodes are "
            f"{listing(names, 30)}.{suggestion(node, names)}"
            + (" In DOT text, quote names that hold spaces." if " " in str(node) else "")
        )


def require_directed(graph: Dag, what: str) -> None:
    """Refuse a graph that has edges of unknown direction, for `what` needs a single graph."""
    if graph.undirected:
        edges = listing((f"{a} -- {b}" for a, b in graph.undirected), 5)
        raise GraphError(
            f"{what} needs every edge to have a direction, and these have none: {edges}. Give them "
            "one with `graph.edit(add='cause -> effect')`, or pass the graph to `audit`, which "
            "covers each direction, and take one from `report.graphs['graph']`."
        )


def possible_effects(graph: Dag, causes: Iterable[Hashable]) -> set[Hashable]:
    """Find the nodes that a path may reach from `causes`, whichever way `--` edges point."""
    found, both_ways = set[Hashable](), graph.to_networkx()
    for cause in causes:
        # A sure cause of it is never its effect, and so passes nothing on.
        allowed = set(both_ways) - set(graph.ancestors(cause))
        found |= nx.descendants(both_ways.subgraph(allowed), cause)
    return found


def roles(graph: Dag) -> dict[Hashable, str]:
    """Give each node its role; see `CausalGraph.roles`."""
    found = dict.fromkeys(graph.nodes, "unaffected")
    found |= {node: "confounder" for node in _on_back_doors(graph) if node in found}
    found |= dict.fromkeys(graph.descendants(*graph.sensitive), "mediator")
    found |= dict.fromkeys(graph.uncertain, "uncertain")
    found |= dict.fromkeys(graph.sensitive, "sensitive")
    if graph.outcome is not None:
        found[graph.outcome] = "outcome"
    return found | dict.fromkeys(graph.latent, "latent")


def _on_back_doors(graph: Dag) -> set[Hashable]:
    """Find the nodes on back-door paths from a sensitive column to a mediator or the outcome."""
    declared = graph.to_networkx()
    causes = reach(declared.reverse(), graph.sensitive)
    declared.remove_nodes_from(graph.sensitive)
    ends = [n for n in (*graph.descendants(*graph.sensitive), graph.outcome) if n in declared]
    other_causes = reach(declared.reverse(), ends)
    return reach(declared, causes & other_causes) & (causes | other_causes)


def target(graph: Dag, column: Hashable | None, argument: str) -> Hashable:
    """Check the column that a question is about: the one named, or else the outcome."""
    column = graph.outcome if column is None else column
    if column is None:
        raise GraphError(f"The graph declares no outcome. Name a column in `{argument}`.")
    graph.parents(column)  # refuses what is no column
    if column in graph.sensitive:
        raise GraphError(f"{column!r} is a sensitive column. Name another in `{argument}`.")
    return column


def paths(graph: Dag, to: Hashable | None) -> list[tuple[Hashable, ...]]:
    """List every path from a sensitive column to `to` or the outcome, shortest first."""
    require_directed(graph, "`paths`")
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


@dataclass(frozen=True)
class Entanglement:
    """The columns that hold information on a column's noise, through hidden common causes.

    Given its partners and all their parents, a column's noise is independent of its other
    ancestors (Tian and Pearl's factorisation).
    """

    partners: tuple[Hashable, ...]  # joined to the column by a chain of hidden causes
    given: tuple[Hashable, ...]  # its parents, its partners and their parents


def entanglement(
    graph: Dag, column: Hashable, among: Iterable[Hashable] | None = None
) -> Entanglement:
    """Find a column's partners `among` some columns, by default its ancestors."""
    shared = nx.Graph(graph.confounded)
    if column not in shared:
        return Entanglement((), graph.parents(column))
    allowed = {column, *(graph.ancestors(column) if among is None else among)}
    chain = nx.node_connected_component(shared.subgraph(allowed), column)
    given = chain.union(*map(graph.parents, chain))
    others = [node for node in graph.nodes if node != column]
    return Entanglement(
        tuple(node for node in others if node in chain),
        tuple(node for node in others if node in given),
    )

"""The nodes and edges of a valid graph: all that its checks, drawings and formats read."""

from collections.abc import Hashable, Iterable
from itertools import combinations

import networkx as nx

from causalfair._utils.pickling import Stored
from causalfair.graph.declared import Edge, HiddenCause, marked, project
from causalfair.inputs.errors import GraphError, listing, suggestion


class Dag(Stored):
    """The structure of a `CausalGraph`. It takes `declared` for its own."""

    def __init__(
        self,
        declared: nx.DiGraph,
        sensitive: Iterable[Hashable],
        outcome: Hashable | None,
        latent: Iterable[Hashable],
    ) -> None:
        self._declared = declared
        for name in latent:
            _require(name, self._declared, "The latent node")
            self._declared.add_node(name, latent=True)
        self._sensitive = tuple(dict.fromkeys(sensitive))
        self._outcome = outcome
        self._check()
        self._graph, self._shared = project(self._declared)
        # By name and with the outcome last, so that the order of declaration changes nothing.
        self._nodes = tuple(
            nx.lexicographical_topological_sort(self._graph, key=lambda n: (n == outcome, str(n)))
        )

    @property
    def sensitive(self) -> tuple[Hashable, ...]:
        """The sensitive columns, as a tuple even where there is one."""
        return self._sensitive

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
    def latent(self) -> tuple[Hashable, ...]:
        """The named nodes that were not measured."""
        hidden = marked(self._declared, "latent")
        return tuple(node for node in hidden if not isinstance(node, HiddenCause))

    @property
    def confounded(self) -> tuple[Edge, ...]:
        """The pairs of columns that share a hidden cause, named or not."""
        return tuple(pair for pair in combinations(self._nodes, 2) if self._shared.has_edge(*pair))

    def parents(self, node: Hashable) -> tuple[Hashable, ...]:
        """The direct causes of a node."""
        return self._in_order(self._graph.predecessors(self._known(node)))

    def children(self, node: Hashable) -> tuple[Hashable, ...]:
        """The direct effects of a node."""
        return self._in_order(self._graph.successors(self._known(node)))

    def ancestors(self, *nodes: Hashable) -> tuple[Hashable, ...]:
        """Every node with a path to one of `nodes`."""
        return self._in_order(a for n in nodes for a in nx.ancestors(self._graph, self._known(n)))

    def descendants(self, *nodes: Hashable) -> tuple[Hashable, ...]:
        """Every node with a path from one of `nodes`."""
        return self._in_order(d for n in nodes for d in nx.descendants(self._graph, self._known(n)))

    def to_networkx(self) -> nx.DiGraph:
        """A copy as a ``networkx.DiGraph``. Each hidden cause is a node with ``latent=True``."""
        graph = nx.DiGraph()
        graph.add_nodes_from(self._declared)
        graph.add_nodes_from(marked(self._declared, "latent"), latent=True)
        graph.add_edges_from(self._declared.edges)
        return graph

    def _in_order(self, nodes: Iterable[Hashable]) -> tuple[Hashable, ...]:
        chosen = set(nodes)
        return tuple(node for node in self._nodes if node in chosen)

    def _known(self, node: Hashable, role: str = "The column") -> Hashable:
        _require(node, self._declared, role)
        if self._declared.nodes[node].get("latent"):
            raise GraphError(f"{role} {node!r} is declared latent, so is no column of the data.")
        return node

    def _check(self) -> None:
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
    if node not in graph:
        names = [name for name in graph if not isinstance(name, HiddenCause)]
        raise GraphError(
            f"{role} {node!r} is not in the graph, whose nodes are "
            f"{listing(names, 30)}.{suggestion(node, names)}"
            + (" In DOT text, quote names that hold spaces." if " " in str(node) else "")
        )

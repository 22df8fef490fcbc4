"""Reading and writing DOT text, and DAGitty's dialect of it."""

import re
from collections import ChainMap
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from itertools import islice, pairwise, product

import networkx as nx

from causalfair.graph.declared import (
    add_bidirected,
    add_undirected,
    check_labels,
    check_size,
    from_gml,
    is_gml,
)
from causalfair.graph.dot_syntax import Block, Chain, Defaults, Marks, parse
from causalfair.graph.other_formats import parse_other
from causalfair.inputs.errors import GraphError, listing

MAX_TOKENS = 100_000  # names and signs, on each of which the grammar is slow
MAX_EDGES = 250_000  # as written, repeats included
_TOKEN = re.compile(r'"[^"]*"|\w+|[<>-]+|\S')
_DAGITTY = re.compile(r"\s*(dag|pdag|mag|pag)\b\s*(\w+\s*)?\{")
# Lines such as `sex E @0.1,0.2`, then an empty line, and no arrow.
_OLD_DAGITTY = re.compile(r"\s*+(\S++ ++[1AEOSU]++( ++@\S++)? *+\r?\n){2,}+ *+\r?\n[^>{]*+\Z")
_KEYWORDS = {"strict", "digraph", "graph", "subgraph", "node", "edge"}
_ROLES = {
    "latent": ("latent", "unobserved", "l", "u"),
    "exposure": ("exposure", "source", "e"),
    "outcome": ("outcome", "target", "o"),
    "selected": ("selected", "s"),
}


def read_text(text: str, *, dagitty: bool = False) -> nx.DiGraph:
    """Read DOT, DAGitty, GML, Tetrad or Mermaid. A node may be marked with its role."""
    text = text.removeprefix("\ufeff")
    if is_gml(text):
        return from_gml(text)
    if next(islice(_TOKEN.finditer(text), MAX_TOKENS, None), None):
        raise GraphError(
            f"The graph's text has over {MAX_TOKENS:,} names and signs, which is the limit. Remove "
            "repeated edges and layout, or join lists of nodes: `{a b} -> {c d}`."
        )
    if opening := _DAGITTY.match(text):
        if opening[1] not in ("dag", "pdag"):
            raise GraphError(f"The text is a {opening[1]!r}. Save it as a 'dag' or a 'pdag'.")
        dagitty = True
    if _OLD_DAGITTY.match(text):
        raise GraphError(
            "The text is in DAGitty's older format, a list of variables and then of their effects. "
            "Write it as `dag { a -> b; b -> c }`, as DAGitty's model code now is."
        )
    reader, other = _Reader(dagitty), parse_other(text)
    for block in parse(text, dagitty) if other is None else [other]:
        reader.read(block)
    return reader.graph()


@dataclass
class _Scope:
    """A graph or a subgraph. A named subgraph may be opened again, and keeps what it held."""

    edge_marks: ChainMap[str, str] = field(default_factory=ChainMap)
    nodes: dict[str, None] = field(default_factory=dict)
    named: dict[str, "_Scope"] = field(default_factory=dict)

    def child(self, name: str | None) -> "_Scope":
        scope = _Scope(self.edge_marks.new_child())
        return scope if name is None else self.named.setdefault(name, scope)


class _Reader:
    """Gathers nodes and edges with their marks, which later statements may still change."""

    def __init__(self, dagitty: bool) -> None:
        self.dagitty = dagitty
        self.header: tuple[str, ...] = ()
        self.nodes: dict[str, Marks] = {}
        self.edges: dict[tuple[str, str, str, Hashable], Marks] = {}
        self.undirected: list[tuple[str, str]] = []
        self.n_written = 0

    def read(self, block: Block) -> None:
        self.header = block.header
        self._block(block, _Scope())

    def graph(self) -> nx.DiGraph:
        graph, name = nx.DiGraph(), _names(self.nodes)
        for node, marks in self.nodes.items():
            graph.add_node(
                name[node], block=marks.get("block"), **dict.fromkeys(_roles(marks), True)
            )
        for (left, arrow, right, _), marks in self.edges.items():
            if "invis" not in marks.get("style", ""):  # such an edge only steers the layout
                self._draw(graph, name[left], arrow, name[right], marks)
        for left, right in self.undirected:
            add_undirected(graph, left, right)
        return graph

    def _block(self, block: Block, scope: _Scope) -> None:
        for statement in block.statements:
            if isinstance(statement, Chain):
                for chain in _separated(statement, wrapped=bool(self.header)):
                    self._chain(chain, scope)
            else:
                self._defaults(statement, scope)

    def _defaults(self, defaults: Defaults, scope: _Scope) -> None:
        if _roles(defaults.marks):
            raise GraphError(
                f"Mark each node or edge itself, not all at once with `{defaults.target} [...]`."
            )
        if defaults.target == "edge":
            scope.edge_marks.update(defaults.marks)

    def _chain(self, chain: Chain, scope: _Scope) -> None:
        """Record the nodes and edges of one statement, with their marks."""
        held = [[self._members(part, scope) for part in end] for end in chain.ends]
        ends = [list(dict.fromkeys(node for part in end for node in part)) for end in held]
        if not chain.arrows:
            for node in ends[0]:
                self.nodes[node] |= chain.marks
        # Graphviz takes edges of one key, or any in a strict graph, to be one edge.
        key = None if "strict" in self.header else chain.marks.get("key", id(chain))
        for arrow, (lefts, rights) in zip(chain.arrows, pairwise(ends), strict=True):
            self.n_written += len(lefts) * len(rights)
            if self.n_written > MAX_EDGES:
                raise GraphError(
                    f"The graph's text draws over {MAX_EDGES:,} edges, which is the limit. Remove "
                    "those that repeat."
                )
            for left, right in product(lefts, rights):
                marks = self.edges.setdefault((left, arrow, right, key), dict(scope.edge_marks))
                marks |= chain.marks

    def _members(self, part: str | Block, scope: _Scope) -> Iterable[str]:
        if isinstance(part, str):
            self.nodes.setdefault(part, {})
            check_size(len(self.nodes))
            scope.nodes[part] = None
            return [part]
        inner = scope.child(part.name)
        self._block(part, inner)
        scope.nodes |= inner.nodes
        return inner.nodes

    def _draw(self, graph: nx.DiGraph, left: str, arrow: str, right: str, marks: Marks) -> None:
        """Add an edge in the direction that its arrow and marks give, or refuse it."""
        if (heads := _arrowheads(arrow, marks, self.dagitty)) is None:
            raise GraphError(
                f"The edge {left!r} {arrow} {right!r} has no direction that can be read. Write "
                "`cause -> effect`, `a -- b` where either may be the cause, or `a <-> b` for a "
                "hidden common cause, and put double quotes around a name that contains an arrow."
            )
        at_left, at_right = heads
        if at_left and at_right:
            add_bidirected(graph, left, right)
        elif at_left or at_right:
            graph.add_edge(*((left, right) if at_right else (right, left)))
        else:
            self.undirected.append((left, right))


def _separated(chain: Chain, wrapped: bool) -> list[Chain]:
    """Split `a -> b, c -> d` into two edges, unless in `digraph {}`, where Graphviz reads four."""
    lists = [end for end in chain.ends[1:-1] if len(end) > 1]
    braced = any(isinstance(part, Block) for end in lists for part in end)
    if not lists or (wrapped and not braced and "<->" not in chain.arrows):  # Graphviz's own DOT
        return [chain]
    names = [part for end in chain.ends for part in end if isinstance(part, str)]
    if any(len(end) > 2 for end in lists):
        raise GraphError(
            f"In the edges that join {listing(names)}, a comma between two arrows may end an edge "
            "or list nodes. Write `a -> b; c -> d` for the one, `a -> {b c} -> d` for the other."
        )
    chains = [Chain([chain.ends[0]], [], {})]
    for arrow, end in zip(chain.arrows[:-1], chain.ends[1:-1], strict=True):
        chains[-1].arrows.append(arrow)
        chains[-1].ends.append(end[:1])
        if len(end) > 1:
            chains.append(Chain([end[1:]], [], {}))
    last = chains.pop()
    return [
        *chains,
        Chain([*last.ends, chain.ends[-1]], [*last.arrows, chain.arrows[-1]], chain.marks),
    ]


def _names(nodes: Mapping[str, Marks]) -> dict[str, str]:
    """Name the nodes: by their labels if every id is a number, and else by their ids."""
    if not all(node.isdecimal() for node in nodes):
        return {node: node for node in nodes}
    names = {n: marks.get("label", "").replace(r"\N", n) or n for n, marks in nodes.items()}
    check_labels(names.values())
    return names


def _arrowheads(arrow: str, marks: Marks, dagitty: bool) -> tuple[bool, bool] | None:
    """Say whether an edge points at its left end, and at its right; None if that is unclear."""
    if arrow == "<->" or (arrow == "<-" and dagitty):
        return True, arrow == "<->"
    direction = marks.get("dir", "").lower() or ("forward" if arrow == "->" else "none")
    tail, head = (marks.get(end, "").lower() for end in ("arrowtail", "arrowhead"))
    # In a partial ancestral graph, a circle marks an end that may or may not be an arrowhead.
    if arrow not in ("->", "--") or (direction == "both" and "odot" in (tail, head)):
        return None
    return (
        direction in ("back", "both") and tail != "none",
        direction in ("forward", "both") and head != "none",
    )


def _roles(marks: Marks) -> set[str]:
    on = {key for key, value in marks.items() if value.lower() in ("true", "yes", "1")}
    roles = {role for role, words in _ROLES.items() if on.intersection(words)}
    roles |= {"latent"} if marks.get("observed", "").lower() in ("no", "false") else set()
    if "selected" in roles:
        raise GraphError(
            "A node is marked `selected`, and selection bias is not modelled. Remove that "
            "node; the results then describe the selected people only."
        )
    return roles


def write_statements(children: Mapping[Hashable, Iterable[Hashable]]) -> list[str]:
    statements = []
    for node, effects in children.items():
        quoted = [quote(effect) for effect in effects]
        target = " ".join(quoted) if len(quoted) == 1 else f"{{{' '.join(quoted)}}}"
        statements.append(f"{quote(node)} -> {target}" if quoted else quote(node))
    return statements


def quote(node: Hashable, *, ascii_only: bool = False) -> str:
    name = str(node)
    plain = name.isidentifier() and (name.isascii() or not ascii_only)
    if plain and name.lower() not in {*_KEYWORDS, "dag", "pdag", "mag", "pag"}:
        return name
    return '"' + re.sub(r'(["\\])', r"\\\1", name) + '"'

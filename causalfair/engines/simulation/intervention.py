"""An intervention, and which nodes it reaches."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import chain, product
from typing import Any, Self

from pandas.api.types import is_hashable, is_list_like

from causalfair.engines.simulation.quantities import read_quantity
from causalfair.graph import CausalGraph
from causalfair.graph.causal_graph import Edge
from causalfair.inputs.columns import Column, Schema
from causalfair.inputs.errors import InputError, listing, suggestion
from causalfair.inputs.labels import find_group


@dataclass(frozen=True)
class Resolving:
    """The columns and edges that pass on their factual values."""

    columns: frozenset[Hashable] = frozenset()
    edges: frozenset[Edge] = frozenset()

    @classmethod
    def read(cls, resolving: Any, graph: CausalGraph) -> Self:
        items = resolving if is_list_like(resolving) else [] if resolving is None else [resolving]
        columns, edges = set(), set()
        for item in chain.from_iterable(map(_unblocked, items)):
            if is_list_like(item):
                edges.add(_check_edge(tuple(item), graph))
            elif item not in graph.nodes:
                raise InputError(
                    f"`resolving` names {item!r}, which is not in the graph."
                    f"{suggestion(item, graph.nodes)}"
                )
            elif graph.sensitive == (item,):
                raise InputError(
                    f"`resolving` names the sensitive column {item!r}, so nothing could change. "
                    "To accept only its direct use, list the edge (sensitive, outcome)."
                )
            else:
                columns.add(item)
        return cls(frozenset(columns), frozenset(edges))

    def plus(self, columns: Iterable[Hashable] = (), edges: Iterable[Edge] = ()) -> Self:
        return replace(self, columns=self.columns.union(columns), edges=self.edges.union(edges))

    def check_free(self, changed: Iterable[Hashable]) -> None:
        if held := self.columns.intersection(changed):
            raise InputError(
                f"`resolving` holds {listing(held)}, which is also being changed. Name only the "
                "other columns to change, or resolve edges that leave it."
            )

    def into(self, node: Hashable) -> set[Hashable]:
        return {cause for cause, effect in self.edges if effect == node}

    def as_tuple(self) -> tuple[Hashable, ...]:
        return (*sorted(self.columns, key=str), *sorted(self.edges, key=str))


def _unblocked(item: Any) -> list[Any]:
    """A set stands for each of its columns, also at either end of an edge."""
    if isinstance(item, set | frozenset):
        return sorted(item, key=str)
    if is_list_like(item) and any(isinstance(end, set | frozenset) for end in item):
        return list(product(*map(_unblocked, item)))
    return [item]


def _check_edge(edge: tuple[Any, ...], graph: CausalGraph) -> Edge:
    # A model may read a column that is no parent of the outcome.
    into_model = len(edge) == 2 and edge[0] in graph.nodes and edge[1] == graph.outcome is not None
    if edge not in graph.edges and not into_model:
        hint = "" if graph.outcome else " An edge into the model needs the graph's `outcome`."
        raise InputError(
            f"`resolving` names the edge {edge!r}, which is not in the graph. The edges are "
            f"{listing(graph.edges)}.{hint}"
        )
    return edge[0], edge[1]


@dataclass(frozen=True)
class Intervention:
    """Which sensitive columns change, and what is held as it was.

    ``affected()`` lists the nodes that an engine must move.
    """

    graph: CausalGraph
    sensitive: tuple[Hashable, ...]
    resolving: Resolving = Resolving()
    recorded: Hashable | None = None  # a score under audit, which moves after its causes

    def affected(self) -> tuple[Hashable, ...]:
        """The nodes that the change reaches along paths that are not resolved."""
        reached = list(self.sensitive)
        for node in self.graph.nodes:
            causes = set(self.graph.parents(node)) - self.resolving.into(node)
            held = node in self.sensitive or node in self.resolving.columns
            if not held and causes.intersection(reached):
                reached.append(node)
        return tuple(reached[len(self.sensitive) :])


def read_target(to: Any, graph: CausalGraph, schema: Schema) -> dict[Hashable, Hashable]:
    """`to` by sensitive column: a known label or, for a continuous one, a number or a `Shift`."""
    target = by_column(to, graph, schema)
    if not all(map(is_hashable, target.values())):
        raise InputError(f"`to` takes one group for each column; got {to!r}.")
    return {name: _read(value, schema[name]) for name, value in target.items()}


def by_column(to: Any, graph: CausalGraph, schema: Schema) -> dict[Hashable, Any]:
    """In the order of the sensitive columns."""
    sensitive = graph.sensitive
    if isinstance(to, Mapping):
        target = dict(to)
    elif len(sensitive) == 1:
        target = {sensitive[0]: to}
    elif isinstance(to, tuple) and len(to) == len(sensitive):
        target = dict(zip(sensitive, to, strict=True))
    else:
        raise InputError(
            f"The graph has several sensitive columns ({listing(sensitive)}), so `to` must say "
            f"which to change, as in `to={{{sensitive[0]!r}: {_example(schema[sensitive[0]])!r}}}`."
        )
    if not target or set(target) - set(sensitive):
        raise InputError(
            f"`to` must name sensitive columns ({listing(sensitive)}); got {list(target)}."
        )
    return {name: target[name] for name in sensitive if name in target}


def _read(to: Any, column: Column) -> Hashable:
    if not column.levels:
        return read_quantity(to, column)
    if callable(to):
        raise InputError(
            f"`to` takes a function only for a continuous attribute, and {column.name!r} holds "
            "groups. If it is a quantity, declare it with `continuous=True`."
        )
    return column.levels[find_group(to, column.levels, repr(column.name))]


def _example(column: Column) -> Hashable:
    return column.levels[0] if column.levels else round(column.mean)

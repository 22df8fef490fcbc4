"""What a user asks to change: the target group or the values to set, and the paths to hold."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import chain, product
from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd
from pandas.api.types import is_hashable, is_list_like

from causalfair._utils.arrays import Floats, spread_sample
from causalfair._utils.pickling import Portable
from causalfair.graph import CausalGraph
from causalfair.graph.causal_graph import Edge
from causalfair.inputs.bands import as_typed
from causalfair.inputs.columns import Column, Kind, Schema, on_code
from causalfair.inputs.errors import InputError, InputTypeError, listing, suggestion
from causalfair.inputs.labels import find_group
from causalfair.inputs.tables import align, check_complete, check_finite, holds_numbers
from causalfair.mechanisms.relations import dummy_sets

_TRIED_VALUES = 200


@dataclass(frozen=True)
class Resolving:
    """The columns and edges that pass on their factual values."""

    columns: frozenset[Hashable] = frozenset()
    edges: frozenset[Edge] = frozenset()

    @classmethod
    def read(cls, resolving: Any, graph: CausalGraph) -> Self:
        """Check a user's `resolving` against the graph, and sort it into columns and edges."""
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
        """Refuse to change a column that is held."""
        if held := self.columns.intersection(changed):
            raise InputError(
                f"`resolving` holds {listing(held)}, which is also being changed. Name only the "
                "other columns to change, or resolve edges that leave it."
            )

    def into(self, node: Hashable) -> set[Hashable]:
        """Give the causes that a node sees at their factual values."""
        return {cause for cause, effect in self.edges if effect == node}

    def as_tuple(self) -> tuple[Hashable, ...]:
        return (*sorted(self.columns, key=str), *sorted(self.edges, key=str))


def _unblocked(item: Any) -> list[Any]:
    """Expand a set into its columns, also where it is one end of an edge."""
    if isinstance(item, set | frozenset):
        return sorted(item, key=str)
    if is_list_like(item) and any(isinstance(end, set | frozenset) for end in item):
        return list(product(*map(_unblocked, item)))
    return [item]


def _check_edge(edge: tuple[Any, ...], graph: CausalGraph) -> Edge:
    """Return an edge, once it is known to be in the graph or to lead into the model."""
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
        """List the nodes that the change reaches along paths that are not resolved."""
        reached = list(self.sensitive)
        for node in self.graph.nodes:
            causes = set(self.graph.parents(node)) - self.resolving.into(node)
            held = node in self.sensitive or node in self.resolving.columns
            if not held and causes.intersection(reached):
                reached.append(node)
        return tuple(reached[len(self.sensitive) :])


def read_target(to: Any, graph: CausalGraph, schema: Schema) -> dict[Hashable, Hashable]:
    """Read `to` by sensitive column: a label or, for a continuous one, a number or `Shift`."""
    target = by_column(to, graph, schema)
    if not all(map(is_hashable, target.values())):
        raise InputError(f"`to` takes one group for each column; got {to!r}.")
    return {name: _read(value, schema[name]) for name, value in target.items()}


def by_column(to: Any, graph: CausalGraph, schema: Schema) -> dict[Hashable, Any]:
    """Turn any form of `to` into a dict, in the order of the sensitive columns."""
    sensitive = graph.sensitive
    if isinstance(to, Mapping):
        target = dict(to)
    elif len(sensitive) == 1:
        target = {sensitive[0]: to}
    elif isinstance(to, tuple) and len(to) == len(sensitive):
        target = dict(zip(sensitive, to, strict=True))
    else:
        example = {sensitive[0]: _example_target(schema[sensitive[0]])}
        raise InputError(
            f"The graph has several sensitive columns ({listing(sensitive)}), so `to` must say "
            f"which to change, as in `to={example!r}`."
        )
    if not target or set(target) - set(sensitive):
        raise InputError(
            f"`to` must name sensitive columns ({listing(sensitive)}); got {list(target)}."
        )
    return {name: target[name] for name in sensitive if name in target}


def _read(to: Any, column: Column) -> Hashable:
    """Find the group or the quantity that one column is sent to."""
    if not column.levels:
        return read_quantity(to, column)
    if callable(to):
        raise InputError(
            f"`to` takes a function only for a continuous attribute, and {column.name!r} holds "
            "groups. If it is a quantity, declare it with `continuous=True`."
        )
    return column.levels[find_group(to, column.levels, repr(column.name))]


def _example_target(column: Column) -> Hashable:
    return column.levels[0] if column.levels else round(column.mean)


class Shift:
    """A user's function of the attribute. Its `label` says what it does, as in "20 lower"."""

    def __init__(self, function: Callable[[Any], Any], column: Column) -> None:
        self.function, self.name = Portable(function), column.name
        values = column.values[spread_sample(len(column.values), _TRIED_VALUES)]
        moved, half = self(values), len(values) // 2
        if not np.allclose(moved, np.r_[self(values[:half]), self(values[half:])], 1e-9, 0):
            raise InputError(
                f"The function in `to` must give each person's {self.name!r} from their own alone, "
                "but its answer depends on who else is in the table, or on chance."
            )
        step = moved - values
        self.label = "set by `to`"
        if np.ptp(step) <= 1e-9 * column.scale:
            self.label = f"{abs(step[0]):g} {'lower' if step[0] < 0 else 'higher'}"

    def __call__(self, values: Floats) -> Floats:
        """Apply the function, whether it was written for a column or for one number."""
        own = pd.Series(values, name=self.name)
        try:
            moved = self.function(own.copy())
        except (TypeError, ValueError):  # written for one number, as with `max` or `if`
            moved = own.map(self.function)
        moved = pd.to_numeric(pd.Series(np.ravel(moved)), errors="coerce").to_numpy(dtype=float)
        if len(moved) not in (1, len(values)) or not np.isfinite(moved).all():
            raise InputError(
                f"The function in `to` must give a finite number for each {self.name!r}."
            )
        return np.asarray(np.broadcast_to(moved, values.shape) + 0.0)


def read_quantity(to: Any, column: Column) -> Hashable:
    """Read where a continuous attribute is sent: to a number, or by a function."""
    if isinstance(to, Shift):
        return to
    if callable(to):
        return Shift(to, column)
    if isinstance(to, bool) or not isinstance(to, Real) or not np.isfinite(float(to)):
        raise InputError(
            f"{column.name!r} is continuous, so `to` takes a number, or a function such as "
            f"`lambda value: value - 20`; got {to!r}."
        )
    return as_typed(float(to))


def encoded_goal(column: Column, to: Any, own: Floats) -> Floats:
    """Encode where each row is sent, given its `own` value."""
    if isinstance(to, Shift):
        return to(own)
    return np.full(len(own), float(column.levels.index(to) if column.levels else to))


def names_a_group(to: Any, graph: CausalGraph, data: pd.DataFrame) -> bool:
    """Whether `to` is as `counterfactual` takes it, and no other intervention."""
    return not isinstance(to, Mapping) or all(
        name in graph.sensitive
        and is_hashable(value)
        and (
            not callable(value)
            or (name in graph.continuous and not _reads_table(value, data, name))
        )
        for name, value in to.items()
    )


def _reads_table(function: Any, data: pd.DataFrame, name: Hashable) -> bool:
    """Whether a function takes the table, as ``lambda rows: rows.age`` does, or a column."""
    try:
        function(data[name].head(2))
    except (AttributeError, KeyError):
        return True
    except (TypeError, ValueError):  # written for one number
        pass
    return False


def check_set_columns(values: object, graph: CausalGraph) -> None:
    """Refuse anything but a dict whose keys are nodes of the graph."""
    if not isinstance(values, Mapping):
        raise InputTypeError(
            f"Say what to set as a dict from column to value, not as {type(values).__name__}."
        )
    if not values:
        raise InputError("Name at least one column to set, as in `{column: value}`.")
    for name in values:
        if name not in graph.nodes:
            raise InputError(
                f"{name!r} is not in the graph, so nothing is known of what it affects."
                f"{suggestion(name, graph.nodes)} The columns that can be set are "
                f"{listing(graph.nodes, 30)}."
            )


def read_values(
    values: Mapping[Hashable, Any], data: pd.DataFrame, schema: Schema
) -> dict[Hashable, Floats]:
    """Encode the values to set, by column and row. Each function sees the factual rows."""
    encoded = {}
    for name, value in values.items():
        column = schema[name]
        series = _by_row(column, _called(name, value, data) if callable(value) else value, data)
        if not (column.gaps or None in column.levels):
            check_complete([(name, series)])
        check_finite([(name, series)])
        numeric = holds_numbers(series) or series.dtype.kind == "b" or series.isna().all()
        if not (column.levels or column.quantity or numeric):
            raise InputError(
                f"{name!r} holds numbers, so it cannot be set to {listing(series.unique(), 3)}."
            )
        encoded[name] = column.encode(series)
    return encoded


def with_whole_sets(
    goals: dict[Hashable, Floats],
    schema: Schema,
    among: list[Hashable],
    training: Floats,
    factual: Floats,
) -> dict[Hashable, Floats]:
    """Add to `goals` the dummies that must switch off because another is switched on."""
    if not any(schema[name].kind is Kind.BINARY for name in goals if name in among):
        return goals
    goals, columns = dict(goals), schema.select(among)
    for positions in dummy_sets(columns, training[:, schema.positions(among)]):
        members = [columns[i] for i in positions]
        if not (named := [c for c in members if c.name in goals]):
            continue
        taken = np.any([goals[c.name] == on_code(c) for c in named], axis=0)
        at = schema.positions(names := [c.name for c in members])
        for column, own in zip(members, factual[:, at].T, strict=True):
            goals.setdefault(column.name, np.where(taken, 1 - on_code(column), own))
        rows, known = np.column_stack([goals[n] for n in names]), np.unique(training[:, at], axis=0)
        if not (rows[:, None] == known).all(axis=2).any(axis=1).all():
            raise InputError(
                f"{listing(names)} are a set of dummies, and these values give a combination that "
                "no training row has. Switch on the one dummy that should hold."
            )
    return goals


def _called(name: Hashable, function: Any, data: pd.DataFrame) -> Any:
    """Call a user's function on the table, adding to any error what it was given."""
    try:
        return function(data.copy())
    except Exception as error:
        error.add_note(f"The function for {name!r} is given the whole table: {_usage(name)}.")
        raise


def _by_row(column: Column, value: Any, data: pd.DataFrame) -> pd.Series:
    """Turn a constant or a sequence into one value for each row."""
    name = column.name
    if not is_list_like(value) or (isinstance(value, tuple) and value in column.levels):
        constant = value.item() if isinstance(value, np.ndarray) else value
        return pd.Series([constant]).repeat(len(data))
    if isinstance(value, Mapping | set | frozenset):
        raise InputTypeError(f"The values for {name!r} must be in the rows' order, as in a list.")
    given = align({"data": data[name], f"values[{name!r}]": value}).popitem()[1]
    if given.shape[1] != 1:
        raise InputError(
            f"{name!r} needs one value for each row, not {given.shape[1]}. A function is given the "
            f"whole table: {_usage(name)}."
        )
    return given.iloc[:, 0]


def _usage(name: Hashable) -> str:
    return f"write `lambda rows: rows[{name!r}] + 1`"

"""The values to which a user sets columns: a constant, one for each row, or a function."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_hashable, is_list_like

from causalfair._utils.arrays import Floats
from causalfair.engines.simulation.run import Simulation
from causalfair.graph import CausalGraph
from causalfair.inputs.bands import as_typed
from causalfair.inputs.columns import Column, Kind, Schema, on_code
from causalfair.inputs.errors import InputError, InputTypeError, listing, suggestion, warn
from causalfair.inputs.tables import align, check_complete, check_finite, holds_numbers
from causalfair.mechanisms.relations import dummy_sets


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
    """Tells ``lambda rows: rows.age - 20`` from ``lambda age: age - 20``."""
    try:
        function(data[name].head(2))
    except (AttributeError, KeyError):
        return True
    except (TypeError, ValueError):  # written for one number
        pass
    return False


def check_set_columns(values: object, graph: CausalGraph) -> None:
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
    """Encoded values by column and row. Every function sees the rows as they were."""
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
    """A dummy that is switched on switches off the others of its set."""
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


def warn_of_setting(simulation: Simulation) -> None:
    for text in out_of_range(simulation):
        warn(text)
    goals, graph = simulation.target, simulation.graph
    reached = {*goals, *graph.descendants(*goals)}
    for block in graph.blocks:
        named = [name for name in block if name in goals]
        if named and (held := [name for name in block if name not in reached]):
            warn(
                f"The graph does not say how {listing(named, 3)} affects the rest of its block, so "
                f"these are left as they were: {listing(held, 5)}. To let them follow, list the "
                "mediators in causal order."
            )


def out_of_range(simulation: Simulation) -> list[str]:
    """What to say of each column that is set beyond the values seen in training."""
    texts, schema = [], simulation.schema
    for name, goals in zip(simulation.target, simulation.goals.T, strict=True):
        column, own = schema[name], simulation.factual[:, schema.positions([name])[0]]
        low, high = column.values[[0, -1]]
        outside = ((goals < low) | (goals > high)) & (goals != own) & (column.gap_state(goals) == 0)
        if outside.any():
            ends, example = column.decode(np.array([low, high])), column.decode(goals[outside][:1])
            if holds_numbers(ends):
                ends, example = (
                    [as_typed(float(f"{v:.6g}")) for v in sorted(each)] for each in (ends, example)
                )
            texts.append(
                f"{name!r} is set outside the range seen in training ({listing(ends[:1])} to "
                f"{listing(ends[1:])}) in {outside.sum():,} of {len(goals):,} rows, for example to "
                f"{listing(example)}. The value is kept, but its effects are extrapolated, and the "
                "columns that follow stay within their own ranges."
            )
    return texts


def _called(name: Hashable, function: Any, data: pd.DataFrame) -> Any:
    try:
        return function(data.copy())
    except Exception as error:
        error.add_note(f"The function for {name!r} is given the whole table: {_example(name)}.")
        raise


def _by_row(column: Column, value: Any, data: pd.DataFrame) -> pd.Series:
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
            f"whole table: {_example(name)}."
        )
    return given.iloc[:, 0]


def _example(name: Hashable) -> str:
    return f"write `lambda rows: rows[{name!r}] + 1`"

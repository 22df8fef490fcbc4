"""Setting aside the rows that an audit was told to leave out."""

from collections.abc import Hashable, Iterable, Mapping
from typing import Any

from pandas.api.types import is_list_like

from causalfair._utils.weights import some
from causalfair.graph import CausalGraph
from causalfair.inputs.groups import named_columns
from causalfair.inputs.settings import check_choice
from causalfair.inputs.tables import check_frame, is_partitioned
from causalfair.inputs.unknown_groups import (
    check_decided,
    check_known,
    decided_rows,
    known_rows,
    read_roles,
)
from causalfair.inputs.weights import weight_column, weights_of


def of_known_groups(
    models: Iterable[Any],
    data: Any,
    engine: Any,
    given: Mapping[str, Any],
    roles: Mapping[str, Any] | None = None,
) -> tuple[Any, dict[str, Any]]:
    """The rows to audit, and the options as `pose` takes them. `roles` stand in for a graph."""
    options, graph, roles = dict(given), getattr(engine, "graph", engine), roles or {}
    check_choice("unknown", unknown := options.pop("unknown", "raise"), ("raise", "exclude"))
    data = data if is_partitioned(data) else check_frame(data)
    names: list[Hashable] = []
    outcome, continuous = roles.get("outcome"), roles.get("continuous", ())
    if isinstance(graph, CausalGraph):
        names = [name for name in graph.sensitive if name in data.columns]
        outcome, continuous = graph.outcome, graph.continuous
    elif (sensitive := roles.get("sensitive")) is not None:
        names = named_columns(data._meta if is_partitioned(data) else data, sensitive, "sensitive")
    listed = list(continuous) if is_list_like(continuous) else [continuous]
    amounts = [name for name in names if continuous is True or name in listed]
    groups = [name for name in names if name not in amounts]
    recorded = [model for model in models if isinstance(model, str) and model in data.columns]
    data, options["notes"] = read_roles(data, groups, [*amounts, *recorded], outcome)
    if unknown == "exclude" and names:
        known, options["n_unknown"] = known_rows(data, names)
        known, undecided = decided_rows(data, known, groups, recorded)
        options["notes"] += undecided
        if weight_column(data, weights := options.get("sample_weight")) is None:
            options["sample_weight"] = some(weights_of(data, weights), known)
        return data[known], options
    if not is_partitioned(data):  # a Dask frame is checked as it is read
        check_known(data, names)
        check_decided(data, recorded)
    return data, options

"""Setting aside the rows that an audit was told to leave out."""

from collections.abc import Hashable, Mapping
from typing import Any

from causalfair._utils.weights import some
from causalfair.graph import CausalGraph
from causalfair.inputs.groups import named_columns
from causalfair.inputs.settings import check_choice
from causalfair.inputs.tables import check_frame, is_partitioned
from causalfair.inputs.unknown_groups import check_known, known_rows
from causalfair.inputs.weights import weight_column, weights_of


def of_known_groups(
    data: Any, engine: Any, given: Mapping[str, Any], sensitive: Any = None
) -> tuple[Any, dict[str, Any]]:
    """The rows to audit, and the options as `pose` takes them."""
    options, graph = dict(given), getattr(engine, "graph", engine)
    check_choice("unknown", unknown := options.pop("unknown", "raise"), ("raise", "exclude"))
    data = data if is_partitioned(data) else check_frame(data)
    names: list[Hashable] = []
    if isinstance(graph, CausalGraph):
        names = [name for name in graph.sensitive if name in data.columns]
    elif sensitive is not None:
        names = named_columns(data._meta if is_partitioned(data) else data, sensitive, "sensitive")
    if unknown == "exclude" and names:
        known, options["n_unknown"] = known_rows(data, names)
        if weight_column(data, weights := options.get("sample_weight")) is None:
            options["sample_weight"] = some(weights_of(data, weights), known)
        return data[known], options
    if not is_partitioned(data):  # a Dask frame is checked as it is read
        check_known(data, names)
    return data, options

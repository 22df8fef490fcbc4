"""The graph of an audit that was given none."""

from collections.abc import Hashable, Sequence, Sized
from typing import Any, TypedDict

import numpy as np
import pandas as pd

from causalfair.engines.structural import StructuralModel
from causalfair.graph import CausalGraph
from causalfair.graph.causal_graph import Continuous
from causalfair.inputs.encoding.infer_kinds import describe_column
from causalfair.inputs.errors import InputError, InputTypeError, listing
from causalfair.inputs.groups import named_columns
from causalfair.inputs.models import model_inputs
from causalfair.inputs.notes import Note
from causalfair.inputs.quantities import read_quantity
from causalfair.inputs.tables import check_frame, is_partitioned, require_columns
from causalfair.mechanisms.formulas import Derived, read_declarations

_PROBE_ROWS = 2000


class Roles(TypedDict, total=False):
    """The arguments of `audit` that stand in for a graph, or add to one."""

    sensitive: Hashable | Sequence[Hashable] | None
    confounders: Hashable | Sequence[Hashable]
    outcome: Hashable | None
    derived: Derived | None
    continuous: Continuous


def engine_for(
    models: Sequence[Any], data: Any, graph_or_engine: Any, roles: Roles, options: dict[str, Any]
) -> tuple[Any, list[Note]]:
    """The graph or engine to put the question to, and what was assumed to get it."""
    sensitive, derived, notes = roles.get("sensitive"), roles.get("derived"), []
    confounders, outcome = roles.get("confounders", ()), roles.get("outcome")
    continuous = roles.get("continuous", False)
    no_confounders = confounders is None or (
        isinstance(confounders, Sized) and not len(confounders)
    )
    if graph_or_engine is None:
        if sensitive is None:
            raise InputTypeError("Pass a graph, or name the `sensitive` column to do without one.")
        rows = check_frame(data.head(_PROBE_ROWS, npartitions=-1) if is_partitioned(data) else data)
        groups = named_columns(rows, sensitive, "sensitive")
        common = [] if no_confounders else named_columns(rows, confounders, "confounders")
        require_columns(rows, [] if outcome is None else [outcome], "The outcome")
        scoring = options["pos_label"], options["threshold"]
        read = [name for model in models for name in model_inputs(model, rows, *scoring)]
        for name, declaration in read_declarations(derived, rows).items():
            read += [name, *declaration.dtypes]
        graph_or_engine = _graph(rows, read, groups, common, outcome, models, continuous)
        notes.append(Note(_assumption(groups, common, models), "assumed_graph", "caution"))
    elif sensitive is not None or outcome is not None or not no_confounders or continuous:
        raise InputError(
            "`sensitive`, `confounders`, `outcome` and `continuous` stand in for a graph. Leave "
            "them out, or leave out the graph."
        )
    if derived is None:
        return graph_or_engine, notes
    if not isinstance(graph_or_engine, CausalGraph):
        raise InputError(
            "An engine takes its own `derived`: `StructuralModel(graph, derived=...)`."
        )
    seed = options["random_state"]
    return StructuralModel(graph_or_engine, derived=derived, random_state=seed), notes


def _graph(
    rows: pd.DataFrame,
    read: list[Hashable],
    sensitive: list[Hashable],
    confounders: list[Hashable],
    outcome: Hashable | None,
    models: Sequence[Any],
    continuous: Continuous,
) -> CausalGraph:
    recorded = [model for model in models if isinstance(model, str)]
    if outcome in read and outcome not in recorded:
        raise InputError(f"The model reads the outcome {outcome!r}. Leave out `outcome`.")
    taken = {*sensitive, *confounders, *recorded, outcome}
    block = {name for name in read if name not in taken and _can_move(rows[name])}
    dag = CausalGraph.from_roles(
        sensitive=sensitive,
        confounders=confounders,
        mediators=[block, set(recorded) - {outcome}],
        outcome=outcome,
    ).to_networkx()
    # Nobody said that these are independent of each other.
    dag.add_nodes_from(sensitive, block="sensitive")
    dag.add_nodes_from(confounders, block="confounders")
    return CausalGraph(dag, sensitive=sensitive, outcome=outcome, continuous=continuous)


def _can_move(values: pd.Series) -> bool:
    """Free text cannot. It stays outside the graph, and the result names it."""
    read_quantity(values)  # dates that can be read in two ways are refused, not held fixed
    try:
        describe_column(values.name, values, np.zeros(len(values)))
    except (InputError, TypeError):
        return False
    return True


def _assumption(
    sensitive: list[Hashable], confounders: list[Hashable], models: Sequence[Any]
) -> str:
    group, others = listing(sensitive), listing(confounders, 6)
    if all(isinstance(model, str) for model in models):
        given = f" among people alike in {others}" * bool(confounders)
        return f"No causal graph was given, so any difference by {group}{given} is its effect."
    if not confounders:
        return (
            f"No causal graph or confounder was given, so every difference by {group} in the "
            "model's inputs counts as its effect."
        )
    return (
        f"No causal graph was given, so {group} is assumed to affect every input of the model but "
        f"{others}, in no known order."
    )

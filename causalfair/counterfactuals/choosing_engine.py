"""The engine that a question is put to: the user's own, or one on a graph declared or assumed."""

from collections.abc import Callable, Hashable, Sequence, Sized
from copy import copy
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from causalfair.counterfactuals.options import Options
from causalfair.engines.base import CounterfactualEngine
from causalfair.engines.nodewise import SequentialTransport
from causalfair.engines.optimal import OptimalTransport
from causalfair.engines.structural import StructuralModel
from causalfair.graph import CausalGraph
from causalfair.inputs.errors import InputError, InputTypeError, listing
from causalfair.inputs.groups import named_columns
from causalfair.inputs.kinds import MAX_LEVELS, describe_column
from causalfair.inputs.models import model_inputs, with_model_categories
from causalfair.inputs.notes import Note
from causalfair.inputs.quantities import read_quantity
from causalfair.inputs.settings import check_choice
from causalfair.inputs.tables import check_frame, is_partitioned, require_columns
from causalfair.mechanisms.formulas import read_declarations

ENGINES: dict[str, Callable[..., CounterfactualEngine]] = {
    "structural": StructuralModel,
    "sequential": SequentialTransport,
    "exact": partial(OptimalTransport, method="exact"),
    "entropic": partial(OptimalTransport, method="entropic"),
    "gaussian": partial(OptimalTransport, method="gaussian"),
}
_PROBE_ROWS = 2000
_POOL_ROWS = 4  # the fewest on average, for an equation to have a term for each pool
_MIXED_GROUPS = 5  # the largest, whose shares describe a pool


def graph_and_engine(graph: Any, engine: Any) -> tuple[CausalGraph | None, Any]:
    """Tell the two arguments apart, since an engine may stand in the graph's place."""
    if isinstance(graph, CounterfactualEngine):
        if engine is not None:
            raise InputError("Two engines were given. Pass a graph and an engine, or one engine.")
        return None, graph
    if graph is None and isinstance(engine, CausalGraph):
        return engine, None
    if not isinstance(graph, CausalGraph | None):
        raise InputTypeError(
            "Expected a CausalGraph or an engine such as `StructuralModel(graph)`; got "
            f"{type(graph).__name__}."
        )
    return graph, engine


def fitted_engine(
    engine: Any, data: pd.DataFrame, sample_weight: Any = None
) -> CounterfactualEngine:
    """Copy a fitted engine, or fit a copy of one that is not. A graph gets a `StructuralModel`."""
    made = engine_for([], data, *graph_and_engine(engine, None), Options())
    fitted: CounterfactualEngine = (
        copy(made) if made.__sklearn_is_fitted__() else clone(made).fit(data, sample_weight)
    )
    return fitted


def with_categories(
    models: Sequence[Any], data: pd.DataFrame, engine: CounterfactualEngine
) -> pd.DataFrame:
    """Mark what the models declare categorical, unless the graph or the engine says otherwise."""
    graph = engine.graph
    decided = [*graph.sensitive, graph.outcome, *(getattr(engine, "mechanisms", None) or ())]
    if engine.__sklearn_is_fitted__():
        decided += [column.name for column in engine.schema_.columns if not column.unordered]
    return with_model_categories(models, data, decided)


def engine_for(
    models: Sequence[Any], data: Any, graph: CausalGraph | None, engine: Any, options: Options
) -> CounterfactualEngine:
    """Make an engine of what the user gave. It is fitted only if theirs was."""
    complete = (
        isinstance(engine, CounterfactualEngine) and getattr(engine, "graph", None) is not None
    )
    if (complete or graph is not None) and _names_roles(options):
        raise InputError(
            "`sensitive`, `confounders`, `uncertain`, `outcome` and `continuous` stand in for a "
            "graph. Leave them out, or leave out the graph. To choose an engine without a graph, "
            'name it, as in `engine="sequential"`.'
        )
    if complete:
        return _as_given(engine, graph, options)
    assumed: tuple[Note, ...] = ()
    if graph is None:
        graph, assumed = _assumed_graph(models, data, options)
    made = engine_on(graph, "structural" if engine is None else engine, options.random_state)
    if options.derived is not None:
        made.set_params(derived=options.derived)
    made._assumed = assumed
    return made


def engine_on(graph: CausalGraph, kind: Any, random_state: int | None) -> CounterfactualEngine:
    """Put an engine on a graph, given its name, its class, or an instance to take settings from."""
    if isinstance(kind, CounterfactualEngine):
        engine: CounterfactualEngine = clone(kind).set_params(graph=graph)
        return engine
    if isinstance(kind, str):
        check_choice("engine", kind, list(ENGINES))
        kind = ENGINES[kind]
    if not callable(kind) or not isinstance(engine := kind(graph), CounterfactualEngine):
        raise InputTypeError(
            f"`engine` must be an engine, its class, or one of {listing(ENGINES)}; got "
            f"{type(kind).__name__}."
        )
    engine.random_state = random_state
    return engine


def _names_roles(options: Options) -> bool:
    named = options.sensitive is not None or options.outcome is not None
    return named or _any(options.confounders) or _any(options.uncertain) or bool(options.continuous)


def _any(columns: Any) -> bool:
    return columns is not None and not (isinstance(columns, Sized) and not len(columns))


def _as_given(
    engine: CounterfactualEngine, graph: CausalGraph | None, options: Options
) -> CounterfactualEngine:
    """Check that no other argument contradicts an engine that has its own graph."""
    if options.derived is not None:
        raise InputError(
            "An engine takes its own `derived`: `StructuralModel(graph, derived=...)`."
        )
    if not isinstance(engine.graph, CausalGraph):
        raise InputTypeError(
            f"`graph` must be a CausalGraph, not {type(engine.graph).__name__}. "
            "Write `CausalGraph(edges, sensitive=...)`."
        )
    if graph is not None and graph.declared != engine.graph.declared:
        raise InputError("The engine has a graph of its own, which differs from `graph`. Pass one.")
    return engine


def _assumed_graph(
    models: Sequence[Any], data: Any, options: Options
) -> tuple[CausalGraph, tuple[Note]]:
    """Let the group affect every input of the models but the confounders, in no known order."""
    if options.sensitive is None:
        raise InputTypeError("Pass a graph, or name the `sensitive` column to do without one.")
    rows = _some_rows(data)
    sensitive, outcome = named_columns(rows, options.sensitive, "sensitive"), options.outcome
    confounders, uncertain = (
        named_columns(rows, names, role) if _any(names := getattr(options, role)) else []
        for role in ("confounders", "uncertain")
    )
    require_columns(rows, [] if outcome is None else [outcome], "The outcome")
    read = inputs_of(models, rows, options)
    for name, declaration in read_declarations(options.derived, rows).items():
        read += [name, *declaration.dtypes]

    # Nobody changes pool, so where `with_pools` has not made it a confounder, the model may.
    taken = {*sensitive, *confounders, outcome}
    confounders += [name for name in options.pools if name in read and name not in taken]

    recorded = [model for model in models if isinstance(model, str)]
    if outcome in read and outcome not in recorded:
        raise InputError(f"The model reads the outcome {outcome!r}. Leave out `outcome`.")
    taken = {*sensitive, *confounders, *uncertain, *recorded, outcome}
    block = {name for name in read if name not in taken and _can_move(rows[name])}
    dag = CausalGraph.from_roles(
        sensitive=sensitive,
        confounders=confounders,
        uncertain=uncertain,
        mediators=[block, set(recorded) - {outcome}],
        outcome=outcome,
    ).to_networkx()
    # Nobody said that these are independent of each other.
    dag.add_nodes_from(sensitive, block="sensitive")
    dag.add_nodes_from(confounders, block="confounders")
    # As a mediator, an uncertain column is in no known order with the others.
    dag.remove_edges_from(product(uncertain, block))
    dag.add_nodes_from([*uncertain, *block], block="mediators")
    graph = CausalGraph(dag, sensitive=sensitive, outcome=outcome, continuous=options.continuous)
    text = _assumption(sensitive, [*confounders, *uncertain], len(recorded) == len(models))
    if uncertain:
        text += f" The audit also tries {listing(uncertain, 6)} as affected by it."
    return graph, (Note(text, "assumed_graph", "caution"),)


def _some_rows(data: Any) -> pd.DataFrame:
    return check_frame(data.head(_PROBE_ROWS, npartitions=-1) if is_partitioned(data) else data)


def inputs_of(models: Sequence[Any], data: Any, options: Options) -> list[Hashable]:
    """List the columns that some models read, before any engine is fitted."""
    rows, scoring = _some_rows(data), (options.pos_label, options.cut, options.graded_classes)
    return [name for model in models for name in model_inputs(model, rows, *scoring)]


def with_pools(
    data: Any, options: Options, groups: list[Hashable], amounts: list[Hashable]
) -> tuple[Any, Options]:
    """Add a shortlist's pools to the confounders of a graph that is to be assumed.

    Where they are too many for an equation to have a term for each, a new column holds each
    pool's mix of the sensitive `groups` or `amounts`. Adjusting for that compares people within
    pools just the same (Mundlak's device).
    """

    def computed(values: Any) -> Any:
        return values.compute() if is_partitioned(values) else values

    given = options.confounders
    names = named_columns(getattr(data, "_meta", data), given, "confounders") if _any(given) else []
    for pool in (name for name in options.pools if name not in {*names, *groups, *amounts}):
        sizes = computed(data[pool].value_counts())
        if (sizes > 0).sum() <= min(MAX_LEVELS, sizes.sum() / _POOL_ROWS):
            names.append(pool)
            continue
        mix = {f"mean {name}": data[name] for name in amounts}
        for name in groups:
            common = computed(data[name].value_counts()).nlargest(_MIXED_GROUPS).index[1:]
            mix |= {f"share of {name} {each}": data[name].isin([each]) * 1.0 for each in common}
        for what, values in mix.items():
            means = computed(values.groupby(data[pool], observed=True).mean())
            lazily = {"meta": (pool, float)} if is_partitioned(data) else {}
            names.append(added := f"{what} in the {pool}")
            data = data.assign(**{added: data[pool].map(means, **lazily).astype(float)})
    return data, replace(options, confounders=names)


def _can_move(values: pd.Series) -> bool:
    """Say whether an engine can move a column. Free text stays outside the graph, with a note."""
    read_quantity(values)  # dates that can be read in two ways are refused, not held fixed
    try:
        describe_column(values.name, values, np.zeros(len(values)))
    except (InputError, TypeError):
        return False
    return True


def _assumption(sensitive: list[Hashable], confounders: list[Hashable], recorded: bool) -> str:
    group, others = listing(sensitive), listing(confounders, 6)
    if recorded:
        given = f" among people alike in {others}" if confounders else ""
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

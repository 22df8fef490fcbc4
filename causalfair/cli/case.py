"""What a command works on: the table, the graph and the model, under one set of names."""

from argparse import Namespace
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from causalfair.cli.graphs import build_graph, columns_of, read_declared, renamed
from causalfair.cli.labels import positive_class
from causalfair.cli.models import check_table, load_model, text_inputs, wanted_by
from causalfair.cli.tables import Table, Wanted, fitting, read_table
from causalfair.graph import CausalGraph
from causalfair.graph.declared import marked
from causalfair.inputs.errors import InputError
from causalfair.inputs.labels import spelled_alike
from causalfair.inputs.notes import Note
from causalfair.inputs.quantities import Numbers, read_quantity
from causalfair.inputs.tables import holds_numbers

_ONE_COLUMN = ("outcome", "score", "weight", "cluster")
_COLUMN_LISTS = ("sensitive", "confounder", "continuous")
_PANDAS_GAPS = ("", "NA", "N/A", "n/a", "#N/A", "#NA", "<NA>", "NaN", "nan", "NULL", "null", "None")
_NO_GAPS = "No row is dropped for you: fill in the values, or remove the rows."
_UNKNOWN = "Pass --unknown exclude to set those rows aside and count them."


@dataclass(frozen=True)
class Case:
    options: Namespace  # its columns and its positive class are as in `data`
    data: Any
    graph: CausalGraph | None
    model: Any
    notes: list[Note]


def read_case(options: Namespace) -> Case:
    """Read the graph, the model and the columns of the table that they and the flags name."""
    # `check` has only some of the flags.
    flags: dict[str, Any] = dict.fromkeys(
        [*_ONE_COLUMN, "model", "id", "dask", "scheduler", "unknown", "pos_label"]
    )
    flags |= {name: [] for name in (*_COLUMN_LISTS, "resolving")} | vars(options)
    options = Namespace(**flags)
    declared = None if options.graph is None else read_declared(options)
    if declared is not None and options.confounder:
        raise InputError("--confounder stands in for a graph. Leave out one of the two.")
    nodes = [] if declared is None else columns_of(declared)
    named = [name for flag in _COLUMN_LISTS for name in flags[flag]]
    named += [flags[flag] for flag in _ONE_COLUMN if flags[flag] is not None]
    roles = [*options.sensitive, options.score, options.outcome or _outcome_of(declared)]
    counted = [name for name in roles if name not in (None, *options.categorical)]
    wanted, model = Wanted([*nodes, *named]), None
    if options.model is not None:
        model = load_model(options.model, options.trust, options.allow_pickle)
        wanted = wanted_by(model, [*nodes, *named], options.model.name)
        texts = {n: each for n, each in text_inputs(model).items() if n not in options.continuous}
        alone = [name for name, labels in texts.items() if labels and not spelled_alike(labels)]
        wanted = replace(wanted, mergeable=[n for n in alone if n not in options.categorical])
        options.categorical = [*options.categorical, *texts]
    if options.cluster is not None and [*wanted.names, *wanted.inputs].count(options.cluster) == 1:
        options.categorical = [*options.categorical, options.cluster]  # ids stay as typed

    lazy = bool(options.dask or options.scheduler)
    wanted = replace(wanted, counted=counted, complete=_complete(options))
    table = read_table(options, wanted, options.id, lazy)
    options, graph, notes = _with_names(options, table.names), None, table.notes
    if declared is not None:
        graph, added = build_graph(renamed(declared, table.names), options, options.score)
        options.outcome, notes = graph.outcome, [*added, *notes]
    data = table.data
    if model is not None:
        data = _as_learnt(model, table, [table.names[n] for n in wanted.inputs], options.missing)
        check_table(model, data, options)
    model = options.score if model is None else model
    options.pos_label, data, recoded = positive_class(options, model, data)
    return Case(options, data, graph, model, [*notes, *recoded])


def _outcome_of(declared: Any) -> Any:
    """Find the column that a graph marks as the outcome, if any."""
    marks = [] if declared is None else marked(declared, "outcome")
    return next((name for name in marks if name in columns_of(declared)), None)


def _complete(options: Namespace) -> dict[str, str]:
    """Give the columns that may have no gap, and what to do about one."""
    advice = {} if options.weight is None else {options.weight: _NO_GAPS}
    if options.unknown == "exclude":
        return advice
    names = [name for name in (options.score, *options.sensitive) if name is not None]
    return advice | dict.fromkeys(names, _UNKNOWN if options.unknown else _NO_GAPS)


def _as_learnt(model: Any, table: Table, inputs: list[str], missing: list[str]) -> Any:
    """Hand words such as "Refused" or "64+" back to a model that takes them among its numbers.

    Such a model cleans the column itself, and may do so otherwise than the reader did. What pandas
    reads as a gap, and what the user has marked as `missing`, stays one.
    """
    if table.texts is None:
        return table.data
    gaps, worded = {*_PANDAS_GAPS, *(flag.rpartition("=")[2] for flag in missing)}, {}
    for name in (name for name in inputs if holds_numbers(table.data[name])):
        texts = table.texts[name].mask(table.texts[name].isin(gaps) & table.data[name].isna())
        if isinstance(found := read_quantity(texts), Numbers) and (found.strays or found.open_ends):
            worded[name] = texts
    if worded:
        with suppress(Exception):  # each library refuses text with an error of its own
            model.predict((typed := table.data.assign(**worded))[inputs])
            return typed
    return table.data


def _with_names(options: Namespace, names: Mapping[str, str]) -> Namespace:
    flags = vars(options)
    changed: dict[str, Any] = {flag: names.get(flags[flag]) for flag in _ONE_COLUMN}
    changed |= {flag: [names[name] for name in flags[flag]] for flag in _COLUMN_LISTS}
    changed["resolving"] = [_column_or_edge(text, names) for text in options.resolving]
    return Namespace(**(flags | changed))


def _column_or_edge(text: str, names: Mapping[str, str]) -> Any:
    ends = [name.strip().strip('"') for name in text.split("->")] if "->" in text else [text]
    fits = fitting(ends, list(names))
    found = tuple(names[fits[end][0]] if len(fits[end]) == 1 else end for end in ends)
    return found if len(found) > 1 else found[0]

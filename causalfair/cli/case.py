"""What a command works on: the table, the graph, the model and the labels that flags name."""

import os
from argparse import Namespace
from collections.abc import Hashable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import networkx as nx

from causalfair.cli.models import check_table, load_model, text_inputs, wanted_by
from causalfair.cli.tables import Table, Wanted, check_distinct, fitting, read_table
from causalfair.graph import CausalGraph
from causalfair.graph.declared import HiddenCause, is_gml, marked
from causalfair.graph.dot import read_text
from causalfair.inputs.errors import InputError, listing, plain
from causalfair.inputs.labels import group_label, spelled_alike
from causalfair.inputs.libraries.intake import match_labels
from causalfair.inputs.libraries.output import has_classes
from causalfair.inputs.libraries.wrappers import layers
from causalfair.inputs.notes import Note, warned
from causalfair.inputs.quantities import Numbers, read_quantity
from causalfair.inputs.tables import holds_numbers, is_partitioned

_ONE_COLUMN = ("outcome", "score", "weight", "cluster", "by")
_COLUMN_LISTS = ("sensitive", "confounder", "uncertain", "continuous", "within")
_PANDAS_GAPS = ("", "NA", "N/A", "n/a", "#N/A", "#NA", "<NA>", "NaN", "nan", "NULL", "null", "None")
_NO_GAPS = "No row is dropped for you: fill in the values, or remove the rows."
_UNKNOWN = "Pass --unknown exclude to set those rows aside and count them."


@dataclass(frozen=True)
class Case:
    """The inputs of a command, with every column under the name that the table has for it."""

    options: Namespace  # its columns and its positive class are as in `data`
    data: Any
    graph: CausalGraph | None
    model: Any
    notes: list[Note]


def read_case(options: Namespace) -> Case:
    """Read the graph, the model and the columns of the table that they and the flags name."""
    # `check` has only some of the flags.
    flags: dict[str, Any] = dict.fromkeys(
        [*_ONE_COLUMN, "model", "id", "dask", "scheduler", "unknown", "pos_label", "grades"]
    )
    flags |= {name: [] for name in (*_COLUMN_LISTS, "resolving")} | vars(options)
    options = Namespace(**flags)
    declared = None if options.graph is None else read_declared(options)
    for flag in ("confounder", "uncertain"):
        if declared is not None and flags[flag]:
            raise InputError(f"--{flag} stands in for a graph. Leave out one of the two.")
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
    options.grades = named_grades(options, model, data)
    return Case(options, data, graph, model, [*notes, *recoded])


def _outcome_of(declared: Any) -> Any:
    """Find the column that a graph marks as the outcome, if any."""
    marks = [] if declared is None else marked(declared, "outcome")
    return next((name for name in marks if name in columns_of(declared)), None)


def _complete(options: Namespace) -> dict[str, str]:
    """Give the columns that may have no gap, and what to do about one."""
    whole = (options.weight, options.by, *options.within)
    advice = {name: _NO_GAPS for name in whole if name is not None}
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
    """Copy the flags, with each column named as in the table."""
    flags = vars(options)
    changed: dict[str, Any] = {flag: names.get(flags[flag]) for flag in _ONE_COLUMN}
    changed |= {flag: [names[name] for name in flags[flag]] for flag in _COLUMN_LISTS}
    changed["resolving"] = [_column_or_edge(text, names) for text in options.resolving]
    return Namespace(**(flags | changed))


def _column_or_edge(text: str, names: Mapping[str, str]) -> Any:
    """Read one --resolving as a column, or as an edge such as "a -> b"."""
    ends = [name.strip().strip('"') for name in text.split("->")] if "->" in text else [text]
    fits = fitting(ends, list(names))
    found = tuple(names[fits[end][0]] if len(fits[end]) == 1 else end for end in ends)
    return found if len(found) > 1 else found[0]


def graph_file(options: Namespace) -> Path | None:
    """Give the path that --graph names, or None if it holds the graph itself."""
    # Unlike `Path.is_file`, this takes a text too long to be a name.
    return Path(options.graph) if os.path.isfile(options.graph or "") else None


def read_declared(options: Namespace) -> nx.DiGraph:
    """Read --graph, from a file or from its own text."""
    text, path = options.graph, graph_file(options)
    if path is not None:
        try:
            text = path.read_text(encoding="utf-8")
        except UnicodeError:
            raise InputError(f"The graph in {path.name!r} is not UTF-8. Save it as that.") from None
    elif not (any(sign in text for sign in [*"<>{;→←↔", " -- "]) or is_gml(text)):
        raise InputError(f"--graph {text!r} is neither a file nor a graph such as 'sex -> job'.")
    return read_text(text)


def columns_of(declared: nx.DiGraph) -> list[str]:
    return [node for node, latent in declared.nodes(data="latent") if not latent]


def renamed(declared: nx.DiGraph, names: Mapping[str, str]) -> nx.DiGraph:
    """Copy a graph with its columns named as in the table."""
    own = {node: names[node] for node in columns_of(declared)}
    check_distinct("The graph", own)
    graph = nx.relabel_nodes(declared, own)
    hidden = [node for node in graph if isinstance(node, HiddenCause)]
    return nx.relabel_nodes(graph, {node: HiddenCause(frozenset(graph[node])) for node in hidden})


def build_graph(
    declared: nx.DiGraph, options: Namespace, score: str | None = None
) -> tuple[CausalGraph, list[Note]]:
    """Build the graph, adding with a note an outcome or a score that it does not name."""
    declared, notes = declared.copy(), []
    outcome = options.outcome or next(iter(marked(declared, "outcome")), None)
    for name in (name for name in (outcome, score) if name is not None and name not in declared):
        later = {outcome, score} & set(declared)
        later |= {node for each in later for node in nx.descendants(declared, each)}
        causes = set(declared) - later - set(marked(declared, "latent"))
        declared.add_edges_from((cause, name) for cause in sorted(causes))
        notes.append(
            Note(
                f"The graph does not name {name!r}, so it is taken to depend on "
                f"{listing(sorted(causes), 30)}.",
                "added_node",
                "caution",
            )
        )
    roles = {"sensitive": options.sensitive, "outcome": outcome, "continuous": options.continuous}
    return CausalGraph(declared, **roles), notes


def known_label(text: str, labels: Iterable[Any]) -> Any:
    """Find the label that is written as `text`. An unknown one is left for the audit to refuse."""
    known = list(dict.fromkeys(map(plain, labels)))
    found = match_labels([text], known)
    return known[found[text]] if found else text


def _number(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text


def named_group(flag: str, options: Namespace, data: Any) -> Hashable:
    """Find the group that --to or --reference names.

    Of a continuous attribute, --to is a number and --reference the name of a band.
    """
    if (texts := getattr(options, flag.removeprefix("--"))) is None:
        return None
    if len(texts) != len(options.sensitive):
        raise InputError(f"Give {flag} once for each --sensitive column, in the same order.")
    parts = []
    for text, name in zip(texts, options.sensitive, strict=True):
        if name not in options.continuous:
            parts.append(known_label(text, _distinct(data, name)))
        else:
            parts.append(_number(text) if flag == "--to" else text)
    return group_label(parts)


def positive_class(options: Namespace, model: Any, data: Any) -> tuple[Any, Any, list[Note]]:
    """Return the --pos-label, and the data with recorded codes as that class against the rest."""
    if options.pos_label is None:
        return None, data, []
    recorded = options.model is None
    classes = _distinct(data, model) if recorded else _classes(model)
    outcomes = [] if options.outcome in (None, options.score) else _distinct(data, options.outcome)
    label = known_label(options.pos_label, [*classes, *outcomes])
    if not (recorded and label in classes and _are_codes(classes, options)):
        return label, data, []
    rest = int(label == 0)
    data = data.assign(**{model: (data[model] == label).astype(int) * (int(label) - rest) + rest})
    text = (
        f"--pos-label makes classes of the numbers in {model!r}: {label:g} against the rest "
        f"({listing(sorted(set(classes) - {label}), 6)}), which are shown as {rest}. If they are "
        "scores, pass --threshold."
    )
    # The flag may have been meant for the outcome alone.
    note = warned(text, "classes") if label in outcomes else Note(text, "classes", "caution")
    return label, data, [note]


def named_grades(options: Namespace, model: Any, data: Any) -> Any:
    """Find the classes that --grades names. The names of bands stay as they were typed."""
    if options.grades is None or options.threshold is not None:
        return options.grades
    classes = _distinct(data, model) if options.model is None else _classes(model)
    return [known_label(text, classes) for text in options.grades]


def _classes(model: Any) -> list[Any]:
    """List a model's classes. Boosters and regressions know theirs only by number."""
    return next((list(each.classes_) for each in layers(model) if has_classes(each)), [0, 1])


def _are_codes(values: list[Any], options: Namespace) -> bool:
    """Whether recorded numbers are classes. A tolerance, or a threshold like them, says not."""
    whole = all(isinstance(value, int | float) and value % 1 == 0 for value in values)
    cut = options.threshold or 0
    as_scores = options.tolerance is not None or isinstance(cut, str | list) or not 0 <= cut < 1
    as_scores |= options.top_k is not None or options.grades is not None
    return whole and len(values) > 2 and not as_scores


def _distinct(data: Any, name: str) -> list[Any]:
    """List the values of a column, in memory or on Dask, without its gaps."""
    values = data[name].dropna().drop_duplicates()
    return list((values.compute() if is_partitioned(values) else values).tolist())

"""The commands that read a user's files."""

from argparse import Namespace
from collections.abc import Callable, Hashable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from causalfair.analysis.audit.api import audit
from causalfair.cli.gates import check_gates, excesses
from causalfair.cli.graphs import graph_file, read_graph
from causalfair.cli.models import check_labels, load_model
from causalfair.cli.tables import read_table
from causalfair.cli.wording import as_flags
from causalfair.engines.base import CounterfactualEngine
from causalfair.engines.optimal import OptimalTransport
from causalfair.engines.sequential import SequentialTransport
from causalfair.engines.structural import StructuralModel
from causalfair.graph import CausalGraph
from causalfair.inputs.errors import GraphError, InputError, listing, plain
from causalfair.inputs.labels import group_label
from causalfair.inputs.notes import Note
from causalfair.report.atomic_write import check_writable, write_whole
from causalfair.report.document import Document, Section

_SHOWN_PATHS = 20


def run_audit(options: Namespace) -> int:
    _check_outputs(options)
    check_gates(options)
    graph, notes = read_graph(options, options.score)
    model, inputs = options.score, []
    if options.model is not None:
        model = load_model(options.model, options.trust, options.allow_pickle)
        inputs = list(map(str, model.feature_names_in_))
    data = read_table(options, list(map(str, graph.nodes)), inputs, options.id)
    check_labels(model, data)
    classes = data[model].unique() if options.model is None else getattr(model, "classes_", [])
    outcomes = [] if graph.outcome is None else data[graph.outcome].unique()
    report = audit(
        model,
        data,
        _engine(options.engine, graph, options.seed),
        to=_group("--to", options.to, graph, data),
        threshold=options.threshold,
        tolerance=options.tolerance,
        pos_label=_known(options.pos_label, [*classes, *outcomes]),
        favorable=options.favorable,
        resolving=list(map(_column_or_edge, options.resolving)),
        reference=_group("--reference", options.reference, graph, data),
        bound=options.bound,
        n_draws=options.n_draws,
        n_boot=options.n_boot,
        evidence=not options.no_evidence,
    )
    report = replace(report, notes=(*notes, *report.notes))
    excess = excesses(report, options)
    shown = not options.no_individuals
    outputs: dict[Path | None, Callable[[], str]] = {
        options.out: lambda: report.to_html(individuals=shown),
        options.json: lambda: report.to_json(individuals=shown),
        options.flagged: report.to_csv,
    }
    write_whole({path: render() for path, render in outputs.items() if path is not None})
    text = report._document(individuals=shown).to_text()
    print(as_flags(text).replace("`.flagged`", "--flagged FILE"), *excess, sep="\n\n")
    return 1 if excess else 0


def run_check(options: Namespace) -> int:
    graph, notes = read_graph(options)
    parts: list[Any] = [_described(graph, notes).to_text()]
    if options.data is not None:
        data = read_table(options, list(map(str, graph.nodes)))
        parts.append(graph.check(data, alpha=options.alpha, random_state=options.seed))
    print(*parts, sep="\n\n")
    return 0


def _described(graph: CausalGraph, notes: list[Note]) -> Document:
    roles = pd.Series(graph.roles(), name="role").rename_axis("node").to_frame()
    sections = [Section("Roles", [roles])]
    if graph.outcome is not None:
        try:
            paths = [" -> ".join(map(str, path)) for path in graph.paths()]
        except GraphError as error:  # too many to list
            paths = [str(error)]
        rest = [f"and {len(paths) - _SHOWN_PATHS:,} more"] * (len(paths) > _SHOWN_PATHS)
        parts = [paths[:_SHOWN_PATHS] + rest, graph.identify().finding]
        sections.append(Section("Paths to the outcome", parts))
    safe = listing(graph.safe_columns(), 30) or "none"
    finding = f"Columns that a fair model may use as they are: {safe}."
    return Document("The graph", finding, [*sections, Section("Notes", [notes])])


def _check_outputs(options: Namespace) -> None:
    """Before any work, so that a slip costs neither time nor a file."""
    taken = [path for path in (options.data, options.model, graph_file(options)) if path]
    for path in (path for path in (options.out, options.json, options.flagged) if path):
        check_writable(path)
        if any(_same_file(path, other) for other in taken):
            raise InputError(f"{str(path)!r} is an input, or another output. Name a new file.")
        taken.append(path)


def _same_file(one: Path, other: Path) -> bool:
    return (
        one.samefile(other) if one.exists() and other.exists() else one.resolve() == other.resolve()
    )


def _engine(name: Any, graph: CausalGraph, seed: int) -> CounterfactualEngine:
    if name == "structural":
        return StructuralModel(graph, random_state=seed)
    if name == "sequential":
        return SequentialTransport(graph, random_state=seed)
    return OptimalTransport(graph, method=name, random_state=seed)


def _known(text: str | None, labels: Iterable[Any]) -> Any:
    """The label that is written as `text`. An unknown one is left for the audit to refuse."""
    by_text = {}
    for label in map(plain, labels):
        by_text[str(label)] = label
        if not isinstance(label, str):
            by_text[str(label).lower().removesuffix(".0")] = label
    return None if text is None else by_text.get(text, text)


def _group(flag: str, texts: list[str] | None, graph: CausalGraph, data: pd.DataFrame) -> Hashable:
    if texts is None:
        return None
    if len(texts) != len(graph.sensitive):
        raise InputError(f"Give {flag} once for each --sensitive column, in the same order.")
    pairs = zip(texts, graph.sensitive, strict=True)
    return group_label([_known(text, data[name].unique()) for text, name in pairs])


def _column_or_edge(text: str) -> Hashable:
    names = tuple(name.strip().strip('"') for name in text.split("->"))
    return names if len(names) > 1 else text

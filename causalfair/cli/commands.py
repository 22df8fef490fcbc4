"""The commands that read a user's files. Each returns its text and its exit status."""

from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from causalfair.auditing.api import audit
from causalfair.auditing.result import AuditReport
from causalfair.cli.arguments import as_flags
from causalfair.cli.case import Case, build_graph, graph_file, named_group, read_case, read_declared
from causalfair.cli.parquet import SUFFIXES
from causalfair.followups.decomposition import Decomposition
from causalfair.followups.periods import Periods
from causalfair.graph import CausalGraph
from causalfair.inputs.errors import GraphError, InputError, listing
from causalfair.inputs.labels import spoken
from causalfair.inputs.notes import Note
from causalfair.report.document import Document, Section
from causalfair.report.export import check_writable, to_json, write_whole

_SHOWN_PATHS = 20

_HEADING = ("title", "model_name", "data_name", "decision", "date")
_MOST_GROUPS = 4

Sections = dict[str, Any]  # results by heading


def run_audit(options: Namespace) -> tuple[str, int]:
    """Run an audit and write its files. The status is 1 if a limit is passed."""
    _check_outputs(options)
    _check_limit(options)
    _check_page(options)
    with _scheduler(options):
        case = read_case(options)
        report = _audited(case)
        excess = "" if options.max_harmed is None else _excess(report, options.max_harmed)
        shown = not options.no_individuals
        report._check_audience(shown)
        periods = None if options.by is None else report.by(options.by)
        outputs: dict[Path | None, Callable[[], str]] = {
            options.out: lambda: _page_of(report, case, periods),
            options.json: lambda: _json_of(report, periods, shown),
            options.flagged: report.to_csv,
        }
        write_whole({path: render() for path, render in outputs.items() if path is not None})
        text = report._document().to_text(individuals=shown)
        if periods is not None:
            text += f"\n\n{periods._document().to_text(individuals=shown)}"
    text = as_flags(text).replace("`.flagged`", "--flagged FILE")
    return (f"{text}\n\n{excess}", 1) if excess else (text, 0)


def _json_of(report: AuditReport, periods: Periods | None, individuals: bool) -> str:
    """Write the report's JSON, with the result of --by under ``by``."""
    content = report._json_content(individuals)
    return to_json(content if periods is None else content | {"by": periods._content()})


def _audited(case: Case) -> AuditReport:
    """Call `audit` with the flags as its arguments, and add the reader's notes."""
    options, model, data, graph = case.options, case.model, case.data, case.graph
    if graph is None:
        causes: dict[str, Any] = {
            "sensitive": options.sensitive,
            "confounders": options.confounder,
            "uncertain": options.uncertain,
            "outcome": options.outcome,
            "continuous": options.continuous,
        }
    else:
        causes = {"graph": graph}
    report = audit(
        model,
        data,
        to=named_group("--to", options, data),
        threshold=options.threshold,
        grades=options.grades,
        top_k=options.top_k,
        within=options.within,
        tolerance=options.tolerance,
        relative=options.relative,
        engine=options.engine,
        sample_weight=options.weight,
        cluster=False if options.no_cluster else options.cluster,
        unknown=options.unknown,
        pos_label=options.pos_label,
        favorable=options.favorable,
        resolving=options.resolving,
        reference=named_group("--reference", options, data),
        min_share=options.min_share,
        bound=options.bound,
        n_draws=options.n_draws,
        n_boot=options.n_boot,
        evidence=not options.no_evidence,
        bands=options.bands or options.n_bands,
        random_state=options.seed,
        **causes,
    )
    return replace(report, notes=(*case.notes, *report.notes))


@contextmanager
def _scheduler(options: Namespace) -> Iterator[None]:
    """Connect to the Dask scheduler, if one is named. Else Dask runs in this process."""
    needed = "distributed" if options.scheduler else "dask" if options.dask else None
    if needed and find_spec(needed) is None:
        raise InputError("--dask and --scheduler need Dask: `pip install 'causalfair[dask]'`.")
    if not options.scheduler:
        yield
        return
    from distributed import Client

    with Client(options.scheduler) as client:  # type: ignore[no-untyped-call]
        if not client.nthreads():  # the work would wait for ever
            raise InputError(f"The scheduler at {options.scheduler} has no workers. Start some.")
        yield


def run_check(options: Namespace) -> tuple[str, int]:
    """Describe the graph and, if there is a table, test it against that."""
    if options.data is None:
        return _described(*build_graph(read_declared(options), options)).to_text(), 0
    case = read_case(options)
    assert case.graph is not None
    check = case.graph.check(case.data, alpha=options.alpha, random_state=options.seed)
    return f"{_described(case.graph, case.notes).to_text()}\n\n{check}", 0


def _described(graph: CausalGraph, notes: list[Note]) -> Document:
    """Describe a graph's roles, its paths to the outcome, and the columns that are safe."""
    roles = pd.Series(graph.roles(), name="role").rename_axis("node").to_frame()
    sections = [Section("Roles", [roles])]
    if graph.outcome is not None and not graph.undirected:
        try:
            paths = [" -> ".join(map(str, path)) for path in graph.paths()]
        except GraphError as error:  # too many to list
            paths = [str(error)]
        if len(paths) > _SHOWN_PATHS:
            paths[_SHOWN_PATHS:] = [f"and {len(paths) - _SHOWN_PATHS:,} more"]
        parts = [paths, graph.identify().finding]
        sections.append(Section("Paths to the outcome", parts))
    safe = listing(graph.safe_columns(), 30) or "none"
    finding = f"Columns that a fair model may use as they are: {safe}."
    return Document("The graph", finding, [*sections, Section("Notes", [notes])])


def _check_outputs(options: Namespace) -> None:
    """Refuse outputs that cannot be written or would replace an input, before any work."""
    taken = [path for path in (options.data, options.model, graph_file(options)) if path]
    for path in (path for path in (options.out, options.json, options.flagged) if path):
        check_writable(path)
        if options.data.resolve() in path.resolve().parents and path.suffix.lower() in SUFFIXES:
            raise InputError(f"{str(path)!r} would be part of the data. Name another file.")
        if any(_same_file(path, other) for other in taken):
            raise InputError(f"{str(path)!r} is an input, or another output. Name a new file.")
        taken.append(path)


def _same_file(one: Path, other: Path) -> bool:
    return (
        one.samefile(other) if one.exists() and other.exists() else one.resolve() == other.resolve()
    )


def _check_limit(options: Namespace) -> None:
    """Refuse a --max-harmed that the other flags make impossible to check."""
    if options.max_harmed is not None and options.no_evidence:
        raise InputError("--max-harmed needs the evidence. Leave out --no-evidence.")
    if options.max_harmed is not None and options.weight and not options.max_harmed.percent:
        raise InputError("With --weight, harm is a share and no count. Pass --max-harmed N%.")


def _excess(report: AuditReport, limit: Any) -> str:
    """Say that harm is over the limit, or give "" if it is not.

    A share is of a group's own size, so that a large group cannot dilute a small one's harm.
    """
    evidence, graphs = report.evidence, report.counterfactual._range
    if not report.counterfactual.settings.decides:
        raise InputError("--max-harmed counts decisions, and needs --threshold.")
    if evidence is None or np.isnan(evidence.p_value):
        raise InputError(f"--max-harmed cannot be checked. {report.finding}")
    weighted = report.counterfactual.settings.weighted
    if graphs is None or not graphs.rivals:
        return _over_limit(report.expected, limit, weighted)
    # A doubt must not clear a model, so the limit has to hold under every graph.
    for label, each in zip(graphs.table.index, graphs.assessments, strict=True):
        if text := _over_limit(each.expected, limit, weighted):
            return f"If {label}: {text}"
    return ""


def _over_limit(table: pd.DataFrame, limit: Any, weighted: bool) -> str:
    """Say how the expected counts under one graph pass the limit, or nothing."""
    shown = table[table["harmed_low"] > 0].sort_values("harmed", ascending=False)
    if not limit.percent:
        total = round(shown["harmed"].sum())
        passed = limit.passed_by(total, int(table["n"].sum()))
        return f"About {total:,} people are harmed: over the limit of {limit}." if passed else ""
    for row in shown.itertuples():
        if limit.passed_by(row.harmed if weighted else round(row.harmed), row.n):
            harmed = "harmed by weight" if weighted else "harmed"
            return (
                f"About {row.harmed / row.n:.1%} of group {spoken(row.Index)} are {harmed}: "
                f"over the limit of {limit}."
            )
    return ""


def _check_page(options: Namespace) -> None:
    """Refuse flags for the page where no page is written."""
    for flag in (*_HEADING, "include"):
        if getattr(options, flag) and options.out is None:
            raise InputError(f"--{flag.replace('_', '-')} is for the page. Name that with --out.")


def _page_of(report: AuditReport, case: Case, periods: Periods | None) -> str:
    """Write the report's page, with the sections of --by and --include."""
    options = case.options
    sections: Sections = {} if periods is None else {f"By {periods.column}": periods}
    for name in dict.fromkeys(options.include):
        try:
            sections |= _sections(name, report, options)
        except InputError as error:
            raise InputError(f"--include {name}: {error}") from None
    heading = {flag: getattr(options, flag) for flag in _HEADING}
    return report.to_html(**heading, include=sections, individuals=not options.no_individuals)


def _sections(name: str, report: AuditReport, options: Namespace) -> Sections:
    if name == "sensitivity":
        return {"If the assumptions are wrong": report.sensitivity()}
    if name == "placebo":
        return {"A placebo audit": report.placebo()}
    if name == "engines":
        engines = {each: each for each in ("structural", "sequential")}
        return {"Other engines": report.compare(engines | {options.engine: report.engine})}
    found = [report.decompose()] if report.graph.continuous else _decompositions(report, options)
    return {f"The gap between {spoken(d.reference)} and {spoken(d.group)}": d for d in found}


def _decompositions(report: AuditReport, options: Namespace) -> list[Decomposition]:
    """Split the gaps from --reference, or else the largest group, to --to or the next largest."""
    groups = list(report.summary()["n"].nlargest(_MOST_GROUPS + 1).index)
    target, rows = report.counterfactual.settings.to, report.counterfactual._in_memory.data
    reference = named_group("--reference", options, rows)
    if reference is None:
        reference = next(group for group in groups if group != target)
    others = [g for g in groups if g != reference] if target in (None, reference) else [target]
    return [report.decompose(reference=reference, group=group) for group in others[:_MOST_GROUPS]]

"""The commands that read a user's files. Each returns its text and its exit status."""

from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import pandas as pd

from causalfair.auditing.api import audit
from causalfair.auditing.result import AuditReport
from causalfair.cli.case import Case, read_case
from causalfair.cli.gates import check_gates, excesses
from causalfair.cli.graphs import build_graph, graph_file, read_declared
from causalfair.cli.labels import named_group
from causalfair.cli.parquet import SUFFIXES
from causalfair.cli.sections import check_page, page_of
from causalfair.cli.wording import as_flags
from causalfair.graph import CausalGraph
from causalfair.inputs.errors import GraphError, InputError, listing
from causalfair.inputs.notes import Note
from causalfair.report.document import Document, Section
from causalfair.report.export import check_writable, write_whole

_SHOWN_PATHS = 20


def run_audit(options: Namespace) -> tuple[str, int]:
    """Run an audit and write its files. The status is 1 if a limit is passed."""
    _check_outputs(options)
    check_gates(options)
    check_page(options)
    with _scheduler(options):
        case = read_case(options)
        report = _audited(case)
        excess = excesses(report, options)
        shown = not options.no_individuals
        report._check_audience(shown)
        outputs: dict[Path | None, Callable[[], str]] = {
            options.out: lambda: page_of(report, case),
            options.json: lambda: report.to_json(individuals=shown),
            options.flagged: report.to_csv,
        }
        write_whole({path: render() for path, render in outputs.items() if path is not None})
        text = report._document().to_text(individuals=shown)
    text = as_flags(text).replace("`.flagged`", "--flagged FILE")
    return "\n\n".join([text, *excess]), 1 if excess else 0


def _audited(case: Case) -> AuditReport:
    """Call `audit` with the flags as its arguments, and add the reader's notes."""
    options, model, data, graph = case.options, case.model, case.data, case.graph
    if graph is None:
        causes: dict[str, Any] = {
            "sensitive": options.sensitive,
            "confounders": options.confounder,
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
    if options.data is None:
        return _described(*build_graph(read_declared(options), options)).to_text(), 0
    case = read_case(options)
    assert case.graph is not None
    check = case.graph.check(case.data, alpha=options.alpha, random_state=options.seed)
    return f"{_described(case.graph, case.notes).to_text()}\n\n{check}", 0


def _described(graph: CausalGraph, notes: list[Note]) -> Document:
    roles = pd.Series(graph.roles(), name="role").rename_axis("node").to_frame()
    sections = [Section("Roles", [roles])]
    if graph.outcome is not None:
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

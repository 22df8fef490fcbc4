"""The page's heading, and the further analyses that --include adds to it."""

from argparse import Namespace
from typing import Any

from causalfair.auditing.result import AuditReport
from causalfair.cli.case import Case, named_group
from causalfair.followups.decomposition import Decomposition
from causalfair.inputs.errors import InputError
from causalfair.inputs.labels import spoken

_HEADING = ("title", "model_name", "data_name", "decision", "date")
_MOST_GROUPS = 4

Sections = dict[str, Any]  # results by heading


def check_page(options: Namespace) -> None:
    """Refuse flags for the page where no page is written."""
    for flag in (*_HEADING, "include"):
        if getattr(options, flag) and options.out is None:
            raise InputError(f"--{flag.replace('_', '-')} is for the page. Name that with --out.")


def page_of(report: AuditReport, case: Case) -> str:
    """Write the report's page, with the sections of --include."""
    options = case.options
    sections: Sections = {}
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

"""The page's heading, and the further analyses that --include adds to it."""

from argparse import Namespace
from collections.abc import Callable
from typing import Any

import pandas as pd

from causalfair.analysis.checks.compare import compare
from causalfair.analysis.checks.placebo import placebo
from causalfair.analysis.decomposition.api import decompose
from causalfair.analysis.sensitivity.api import sensitivity
from causalfair.auditing.result import AuditReport
from causalfair.cli.case import Case
from causalfair.cli.labels import named_group
from causalfair.counterfactuals.choosing_engine import engine_on
from causalfair.inputs.errors import InputError
from causalfair.inputs.labels import spoken

_HEADING = ("title", "model_name", "data_name", "decision", "date")
_ONLY_FOR_THE_AUDIT = ("weight", "dask", "scheduler")
_ALL_QUESTIONS = ("threshold", "pos_label", "favorable")
_FLAG_QUESTIONS = (*_ALL_QUESTIONS, "tolerance", "relative", "resolving", "n_draws")
_MOST_GROUPS = 4

Sections = dict[str, Any]  # results by heading


def check_page(options: Namespace) -> None:
    for flag in (*_HEADING, "include"):
        if getattr(options, flag) and options.out is None:
            raise InputError(f"--{flag.replace('_', '-')} is for the page. Name that with --out.")
    for flag in _ONLY_FOR_THE_AUDIT:
        if options.include and getattr(options, flag):
            raise InputError(f"--include {options.include[0]} cannot be used with --{flag}.")
    if "decomposition" in options.include and options.continuous:
        raise InputError("--include decomposition compares groups, so cannot take --continuous.")


def page_of(report: AuditReport, case: Case) -> str:
    options = case.options
    sections: Sections = {}
    for name in dict.fromkeys(options.include):
        known = case.data.dropna(subset=options.sensitive)  # as after --unknown exclude
        try:
            sections |= _SECTIONS[name](report, case, known)
        except InputError as error:
            raise InputError(f"--include {name}: {error}") from None
    heading = {flag: getattr(options, flag) for flag in _HEADING}
    return report.to_html(**heading, include=sections, individuals=not options.no_individuals)


def _asked(case: Case, names: tuple[str, ...]) -> dict[str, Any]:
    return {name: getattr(case.options, name) for name in names}


def _decomposition(report: AuditReport, case: Case, data: pd.DataFrame) -> Sections:
    """From --reference, or else the largest group, to --to, or else to each of the next largest."""
    groups = list(report.counterfactual.summary()["n"].nlargest(_MOST_GROUPS + 1).index)
    target, reference = (named_group(flag, case.options, data) for flag in ("--to", "--reference"))
    if reference is None:
        reference = next(group for group in groups if group != target)
    others = [g for g in groups if g != reference] if target in (None, reference) else [target]
    asked = _asked(case, _ALL_QUESTIONS)
    return {
        f"The gap between {spoken(reference)} and {spoken(group)}": decompose(
            case.model, data, report.engine, reference=reference, group=group, **asked
        )
        for group in others[:_MOST_GROUPS]
    }


def _sensitivity(report: AuditReport, case: Case, data: pd.DataFrame) -> Sections:
    to, asked = named_group("--to", case.options, data), _asked(case, _FLAG_QUESTIONS)
    found = sensitivity(case.model, data, report.engine, to=to, **asked)
    return {"If the assumptions are wrong": found}


def _engines(report: AuditReport, case: Case, data: pd.DataFrame) -> Sections:
    options, graph = case.options, report.engine.graph.declared
    engines = {
        name: report.engine if name == options.engine else engine_on(graph, name, options.seed)
        for name in dict.fromkeys([options.engine, "structural", "sequential"])
    }
    to, asked = named_group("--to", options, data), _asked(case, _FLAG_QUESTIONS)
    found = compare(case.model, data, engines, to=to, evidence=not options.no_evidence, **asked)
    return {"Other engines": found}


def _placebo(report: AuditReport, case: Case, data: pd.DataFrame) -> Sections:
    asked = _asked(case, _FLAG_QUESTIONS)
    found = placebo(case.model, data, report.engine, random_state=case.options.seed, **asked)
    return {"A placebo audit": found}


_SECTIONS: dict[str, Callable[[AuditReport, Case, pd.DataFrame], Sections]] = {
    "decomposition": _decomposition,
    "sensitivity": _sensitivity,
    "engines": _engines,
    "placebo": _placebo,
}

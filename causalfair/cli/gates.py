"""The limits past which an audit exits with status 1."""

from argparse import Namespace
from typing import Any

import numpy as np

from causalfair.auditing.result import AuditReport
from causalfair.inputs.errors import InputError
from causalfair.inputs.labels import spoken


def check_gates(options: Namespace) -> None:
    if options.max_harmed is not None and options.no_evidence:
        raise InputError("--max-harmed needs the evidence. Leave out --no-evidence.")
    if options.max_harmed is not None and options.weight and not options.max_harmed.percent:
        raise InputError("With --weight, harm is a share and no count. Pass --max-harmed N%.")


def excesses(report: AuditReport, options: Namespace) -> list[str]:
    """A sentence for each of the user's limits that is passed."""
    text = "" if options.max_harmed is None else _harmed(report, options.max_harmed)
    return [text] if text else []


def _harmed(report: AuditReport, limit: Any) -> str:
    """A share is of a group's own size, so that a large group cannot dilute a small one's harm."""
    table, evidence = report.expected, report.evidence
    if not report.counterfactual.settings.decides:
        raise InputError("--max-harmed counts decisions, and needs --threshold.")
    if evidence is None or np.isnan(evidence.p_value):
        raise InputError(f"--max-harmed cannot be checked. {report.finding}")
    shown = table[table["harmed_low"] > 0].sort_values("harmed", ascending=False)
    if not limit.percent:
        total = round(shown["harmed"].sum())
        passed = limit.passed_by(total, int(table["n"].sum()))
        return f"About {total:,} people are harmed: over the limit of {limit}." if passed else ""
    weighted = report.counterfactual.settings.weighted
    for row in shown.itertuples():
        if limit.passed_by(row.harmed if weighted else round(row.harmed), row.n):
            return (
                f"About {row.harmed / row.n:.1%} of group {spoken(row.Index)} are harmed"
                f"{' by weight' * weighted}: over the limit of {limit}."
            )
    return ""

"""The limits past which an audit exits with status 1."""

from argparse import Namespace
from typing import Any

import numpy as np

from causalfair.analysis.audit.result import AuditReport
from causalfair.inputs.errors import InputError
from causalfair.inputs.labels import spoken


def check_gates(options: Namespace) -> None:
    if options.max_harmed is not None and options.no_evidence:
        raise InputError("--max-harmed needs the evidence. Leave out --no-evidence.")
    if options.max_harmed is not None and options.weight and not options.max_harmed.percent:
        raise InputError("With --weight, harm is a share and no count. Pass --max-harmed N%.")


def excesses(report: AuditReport[Any], options: Namespace) -> list[str]:
    """A sentence for each of the user's limits that is passed."""
    gates = [(_flagged, options.max_flagged), (_harmed, options.max_harmed)]
    return [text for gate, limit in gates if limit is not None and (text := gate(report, limit))]


def _flagged(report: AuditReport[Any], limit: Any) -> str:
    judged, flagged = report.counterfactual.individuals["flagged"].count(), len(report.flagged)
    judged = judged.compute() if hasattr(judged, "compute") else judged
    if not judged:
        raise InputError(f"--max-flagged cannot be checked. {report.finding}")
    passed = limit.passed_by(flagged, int(judged))
    return f"{flagged:,} people are flagged: over the limit of {limit}." if passed else ""


def _harmed(report: AuditReport[Any], limit: Any) -> str:
    """A share is of a group's own size, so that a large group cannot dilute a small one's harm."""
    table, evidence = report.expected, report.evidence
    if report.counterfactual.threshold is None:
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

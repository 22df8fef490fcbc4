"""Why a group figure is undefined, and other cautions."""

import math
from collections.abc import Hashable, Mapping, Sequence

import pandas as pd

from causalfair.inputs.labels import spoken
from causalfair.inputs.notes import Note
from causalfair.metrics.clustering import cluster_notes
from causalfair.metrics.group.criteria import Tolerance
from causalfair.metrics.group.distribution_distances import Contrasts
from causalfair.metrics.group.impossibility import Conflict
from causalfair.metrics.group.inputs import Scored
from causalfair.metrics.group.rates import GroupRates
from causalfair.metrics.group.strata import Strata

_NAMED_GROUPS = 5
_ONE_CLASS = "lacks positive or negative outcomes"
_DISTANCE_REASONS = {
    "normalized_spd": "everyone in them gets the same decision",
    "ks_positives": f"one of them {_ONE_CLASS}",
    "ks_negatives": f"one of them {_ONE_CLASS}",
    "roc_gap": f"one of them {_ONE_CLASS}",
    "roc_area": f"one of them {_ONE_CLASS}",
    "calibration_gap": "their scores share no bin",
}


def undefined_notes(
    groups: Sequence[GroupRates],
    contrasts: Contrasts,
    strata: Strata | None,
    labels: Sequence[Hashable],
    base: int,
) -> list[Note]:
    affected: dict[tuple[str, str], list[str]] = {}
    for label, group in zip(labels, groups, strict=True):
        for reason, names in _by_reason(group.reasons).items():
            affected.setdefault((reason, names), []).append(spoken(label))
    notes = [
        Note(f"Undefined for {_each_of(who)}, as {reason}: {names}.", "undefined", "caution")
        for (reason, names), who in affected.items()
    ]
    reasons = {
        name: reason
        for name, reason in _DISTANCE_REASONS.items()
        if any(name in pair and math.isnan(pair[name].value) for pair in contrasts.values())
    }
    notes += [
        Note(f"Undefined between two groups where {reason}: {names}.", "undefined", "caution")
        for reason, names in _by_reason(reasons).items()
    ]
    figures = groups[base].figures
    if zero := [n for n, each in figures.items() if each.value <= 0 and n != "calibration_error"]:
        notes.append(
            Note(
                "Ratios are undefined where the reference's figure is 0 or less: "
                f"{', '.join(zero)}.",
                "undefined_ratio",
                "caution",
            )
        )
    if strata is not None and (unmatched := strata.unmatched()):
        notes.append(
            Note(
                f"Rows whose stratum lacks some group: {unmatched:,} of {strata.n.sum():,}. Two "
                "groups are compared in the strata that hold both, and not at all if there is "
                "none.",
                "unmatched_strata",
                "caution",
            )
        )
    return notes


def _by_reason(reasons: Mapping[str, str]) -> dict[str, str]:
    return {
        reason: ", ".join(name for name, why in reasons.items() if why == reason)
        for reason in reasons.values()
    }


def _each_of(labels: list[str]) -> str:
    if len(labels) == 1:
        return f"group {labels[0]}"
    rest = f" and {len(labels) - _NAMED_GROUPS} more" if len(labels) > _NAMED_GROUPS else ""
    return f"each of the groups {'; '.join(labels[:_NAMED_GROUPS])}{rest}"


def input_notes(data: Scored) -> list[Note]:
    clusters = None if data.clustered is None else data.clustered.clusters
    notes = cluster_notes(clusters, int(data.counts.sum()))
    if data.n_unknown:
        total = data.n_unknown + int(data.counts.sum())
        notes.append(
            Note(
                f"The group is unknown in {data.n_unknown:,} of {total:,} rows, which are set "
                "aside. If some groups are unknown more often, the comparison may be off.",
                "unknown_group",
                "caution",
            )
        )
    if data.n_missing_outcome:
        notes.append(
            Note(
                f"The outcome is missing in {data.n_missing_outcome:,} of {data.counts.sum():,} "
                "rows. They count in the rates of decisions, but not in error rates or any other "
                "figure that needs the outcome. Those describe only the people whose outcome is "
                "known, who may differ from the rest.",
                "missing_outcome",
                "caution",
            )
        )
    if data.singled_out is not None:
        notes.append(
            Note(f"Class {data.singled_out} is set against all the others.", "one_against_rest")
        )
    if data.threshold is None:
        notes.append(
            Note(
                "Group rates count decisions. Pass `threshold` to compare those too.",
                "no_threshold",
                "caution",
            )
        )
    if data.quantity is not None:
        notes.append(
            Note(
                "The outcome is read as a quantity; an error is the score less the outcome. If it "
                "holds classes, pass `pos_label`.",
                "quantity_outcome",
            )
        )
    elif data.truth is None:
        notes.append(
            Note("Without an outcome, error rates cannot be computed.", "no_outcome", "caution")
        )
    return notes


def decision_notes(groups: Sequence[GroupRates]) -> list[Note]:
    rates = {g.figures["selection_rate"].value for g in groups if "selection_rate" in g.figures}
    if rates not in ({0}, {1}):
        return []
    who = "Nobody" if rates == {0} else "Everybody"
    return [
        Note(
            f"{who} is selected, so no decision can differ. Selected means score > `threshold`.",
            "constant_decision",
            "warning",
        )
    ]


def conflict_notes(base_rates_differ: bool, pairs: Sequence[Conflict]) -> list[Note]:
    if not base_rates_differ:
        return []
    note = (
        "Base rates differ between groups, so an informative but imperfect classifier "
        "cannot meet both equalized odds and predictive parity."
    )
    listed = " `criteria` lists the conflicts in `conflicts_with`." if pairs else ""
    return [Note(note + listed, "unequal_base_rates")]


def tolerance_notes(tolerance: Tolerance, criteria: pd.DataFrame) -> list[Note]:
    if tolerance is None:
        others = " other than the four-fifths rule" if "four_fifths" in criteria.index else ""
        return [
            Note(
                f"For a verdict on group criteria{others}, give `group_fairness` a tolerance.",
                "no_tolerance",
            )
        ]
    unjudged = criteria.index[criteria["verdict"].isna()]
    if isinstance(tolerance, Mapping) or unjudged.empty:
        return []
    return [
        Note(
            f"These gaps are in the score's units, so need a tolerance by name for a verdict: "
            f"{', '.join(unjudged)}.",
            "no_tolerance",
        )
    ]

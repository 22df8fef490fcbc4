"""What a group result says in words: its notes, and the adverse-impact table for a reader.

The reader should be able to check that table with a calculator.
"""

import math
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from causalfair.inputs.labels import spoken
from causalfair.inputs.notes import Note
from causalfair.metrics.clustering import cluster_notes
from causalfair.metrics.criteria import Conflict, Strata, Tolerance
from causalfair.metrics.group_data import Scored
from causalfair.metrics.group_distances import Contrasts
from causalfair.metrics.group_rates import GroupRates
from causalfair.metrics.impact import FOUR_FIFTHS
from causalfair.report.numbers import apart, cell, p_text, people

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

NO_DECISION = "The rule cannot be applied: it counts decisions, and the audit was given no cut-off."
_NAMED_GROUPS = 5


def undefined_notes(
    groups: Sequence[GroupRates],
    contrasts: Contrasts,
    strata: Strata | None,
    labels: Sequence[Hashable],
    base: int,
) -> list[Note]:
    """Explain each figure that is undefined, and count the rows of unmatched strata."""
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
    """Turn the reason of each figure into the figures of each reason."""
    return {
        reason: ", ".join(name for name, why in reasons.items() if why == reason)
        for reason in reasons.values()
    }


def _each_of(labels: list[str]) -> str:
    """Name one group, or the first few of several."""
    if len(labels) == 1:
        return f"group {labels[0]}"
    rest = f" and {len(labels) - _NAMED_GROUPS} more" if len(labels) > _NAMED_GROUPS else ""
    return f"each of the groups {'; '.join(labels[:_NAMED_GROUPS])}{rest}"


def input_notes(data: Scored) -> list[Note]:
    """Say how the inputs were read, and what was set aside or is lacking."""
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
    """Warn if everyone gets the same decision."""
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
    """Say that unequal base rates make some criteria conflict."""
    if not base_rates_differ:
        return []
    note = (
        "Base rates differ between groups, so an informative but imperfect classifier "
        "cannot meet both equalized odds and predictive parity."
    )
    listed = " `criteria` lists the conflicts in `conflicts_with`." if pairs else ""
    return [Note(note + listed, "unequal_base_rates")]


def tolerance_notes(tolerance: Tolerance, criteria: pd.DataFrame) -> list[Note]:
    """Say which criteria have no verdict for want of a tolerance."""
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


# The adverse-impact table


def ratio_text(value: float) -> str:
    """Write a ratio, with enough digits that one which fails never rounds to 0.80."""
    return apart(value, FOUR_FIFTHS) if value < FOUR_FIFTHS else apart(value)


def rate_text(rate: float) -> str:
    """Write a rate with three digits, so that a ratio of small rates can be checked too."""
    return f"{rate:.{max(1, -int(np.floor(np.log10(rate))))}%}" if rate > 0 else f"{rate:.1%}"


def is_weighted(impact: pd.DataFrame) -> bool:
    """Whether the table's rates differ from what its counts give."""
    return not np.allclose(impact["favorable"] / impact["n"], impact["favorable_rate"])


def comparison(impact: pd.DataFrame, *, named: bool) -> str:
    """Name the group that the ratios are against, and say why it was chosen."""
    why = "which was named as the reference" if named else "which has the highest rate"
    if not named and impact["verdict"].isna().any():
        why += " of those large enough to count"
    return f"group {spoken(impact['comparison_group'].iloc[0])}, {why}"


def failing(impact: pd.DataFrame) -> pd.DataFrame:
    """Keep the groups that fail the rule, largest first."""
    return impact[impact["verdict"] == "fails"].sort_values("n", ascending=False, kind="stable")


def listed(items: list[str]) -> str:
    """Join names with commas and "and", counting those beyond the first few."""
    if len(items) > _NAMED_GROUPS:
        items = [*items[: _NAMED_GROUPS - 1], f"{len(items) - _NAMED_GROUPS + 1} more"]
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))


def verdicts(impact: pd.DataFrame, *, named: bool, left_out: bool = True) -> str:
    """Say in a sentence who fails the four-fifths rule."""
    if impact["verdict"].count() < 2:
        return f"The four-fifths rule cannot be applied. {impact['reason'].max()}"
    against, failed = f"Against {comparison(impact, named=named)},", failing(impact)
    rest = ""
    if left_out and (small := int(impact["verdict"].isna().sum())):
        rest += f" Too small to be judged: {small} of the groups."
    if is_weighted(impact):
        rest += " The rates and ratios are weighted, and the counts are not."
    if failed.empty:
        lowest = ratio_text(impact["impact_ratio"].min())
        return f"{against} no group fails the four-fifths rule; the lowest ratio is {lowest}.{rest}"
    each = [
        f"{spoken(row.Index)} ({people(row.n)}, ratio {ratio_text(row.impact_ratio)})"
        for row in failed.itertuples()
    ]
    count = "one group fails" if len(each) == 1 else f"{len(each)} groups fail"
    return f"{against} {count} the four-fifths rule: {listed(each)}.{rest}"


def summary(impact: pd.DataFrame, decision: str, *, named: bool) -> list[Any]:
    """Say who fails the rule, with the rates behind each ratio and how sure it is."""
    if impact["verdict"].count() < 2:
        return [verdicts(impact, named=named)]
    failed = failing(impact)
    weighted = ", by weight," if is_weighted(impact) else ""
    base = next(row for row in impact.itertuples() if row.Index == row.comparison_group)
    against = (
        f"In {comparison(impact, named=named)}, {rate_text(base.favorable_rate)} of "
        f"{people(base.n)}{weighted} are {decision}."
    )
    if failed.empty:
        text = (
            f"No. {against} Every group that was judged has at least four fifths of that rate; the "
            f"lowest ratio is {ratio_text(impact['impact_ratio'].min())}."
        )
        if unsure := int((~impact["beyond_chance"] & impact["p_value"].notna()).sum()):
            text += f" For {unsure:,} of them, the pass could be chance."
        return [text]
    items = [
        f"{spoken(row.Index)}: {rate_text(row.favorable_rate)} of {people(row.n)}, a ratio of "
        f"{ratio_text(row.impact_ratio)}. "
        f"The failure {'is beyond' if row.beyond_chance else 'could be'} chance."
        for row in failed.itertuples()
    ]
    if (rest := len(items) - _NAMED_GROUPS) > 0:
        items[_NAMED_GROUPS:] = [f"And {rest:,} more, of no greater size."]
    count = "One group has" if len(failed) == 1 else f"{len(failed):,} groups have"
    return [f"Yes. {against} {count} under four fifths (0.80) of that rate:", items]


def doubts(impact: pd.DataFrame, of_large: pd.DataFrame) -> list[str]:
    """Say which groups were too small to judge, and whether the ratios rest on a small one.

    `of_large` is the same table with the small groups left out.
    """
    found = []
    if len(left_out := impact[impact["verdict"].isna()]) and impact["verdict"].count() > 1:
        names = listed([spoken(label) for label in left_out.index])
        found.append(f"Left out of the four-fifths rule as too small: {names}.")
    own, other = (table["comparison_group"].iloc[0] for table in (impact, of_large))
    if own != other and of_large["verdict"].count() > 1:
        size = next(row.n for row in impact.itertuples() if row.Index == own)
        found.append(
            f"The four-fifths ratios rest on group {spoken(own)}, of only {people(size)}. "
            f"{verdicts(of_large, named=False, left_out=False)}"
        )
    return found


def ratio_table(impact: pd.DataFrame, decision: str = "favourable decisions") -> pd.DataFrame:
    """Lay out each group's counts, rate, ratio and verdict as text."""
    table = impact[["n", "favorable"]].assign(
        rate=impact["favorable_rate"].map(rate_text),
        ratio=impact["impact_ratio"].map(ratio_text),
        verdict=list(map(_verdict, impact.itertuples())),
    )
    headings = [
        "people",
        decision,
        "weighted rate" if is_weighted(impact) else "rate",
        "impact ratio",
        "verdict",
    ]
    return table.set_axis(headings, axis=1)


def certainty_table(impact: pd.DataFrame, level: str) -> pd.DataFrame:
    """Lay out how sure each verdict is, beside the comparison and the interval that settle it."""
    ends = impact[["tested_ratio_low", "tested_ratio_high"]].to_numpy()
    sure = np.where(impact["beyond_chance"], "beyond chance", "but it could be chance")
    columns = {
        "how sure": [f"{a}, {b}" for a, b in zip(impact["verdict"], sure, strict=True)],
        "against": list(map(spoken, impact["tested_against"])),
        "ratio": list(map(ratio_text, impact["tested_ratio"])),
        f"{level} interval of the ratio": [f"{ratio_text(a)} to {ratio_text(b)}" for a, b in ends],
    }
    return pd.DataFrame(columns, impact.index)


def gap_table(impact: pd.DataFrame, measure: str) -> pd.DataFrame:
    """Lay out how far each group is from the comparison group."""
    columns = {
        "comparison group": list(map(spoken, impact["comparison_group"])),
        "p-value": list(map(p_text, impact["p_value"])),
        "shortfall": impact["shortfall"].round().astype(int),
        f"gap in {measure}": list(map(cell, impact["standardized_mean_difference"].round(3))),
    }
    return pd.DataFrame(columns, impact.index)


def _verdict(row: Any) -> str:
    """Word one row's verdict."""
    if row.reason:
        return f"Not judged. {row.reason}"
    return "comparison group" if row.Index == row.comparison_group else str(row.verdict)

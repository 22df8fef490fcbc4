"""The groups side by side, always in terms of the favourable decision."""

from typing import Any

import pandas as pd

from causalfair.auditing.page.subject import FOUR_FIFTHS, Subject
from causalfair.inputs.notes import of_kind
from causalfair.metrics import group_wording as wording
from causalfair.metrics.criteria import figures_of
from causalfair.metrics.group_result import GroupResult
from causalfair.metrics.impact import FOUR_FIFTHS as PASS_MARK
from causalfair.report import plots
from causalfair.report.document import Section
from causalfair.report.group_plots import in_words
from causalfair.report.numbers import cell, people
from causalfair.report.page import Picture

_PLOTTED_GROUPS = 20
_IN_POINTS = "The gaps are in percentage points."
_ON_SCORES = ("mean_score", "auc")
_SCORE_CRITERIA = {
    "weak_demographic_parity": "mean score",
    "auc_fairness": "area under the ROC curve",
}


def four_fifths(subject: Subject) -> Section:
    if (group := subject.group) is None:
        return Section(FOUR_FIFTHS, [subject.skipped["group"]])
    if not subject.decided:
        return Section(FOUR_FIFTHS, [wording.NO_DECISION])
    tables, named = group._impact_tables(), group._reference_named
    parts: list[Any] = [
        f"The rule asks that each group be {subject.approved} at no less than four fifths of the "
        "comparison group’s rate. The impact ratio is the one rate divided by the other, and 0.80 "
        "passes. The rule looks at rates alone, and not at their causes.",
        f"The group is unknown for {people(group.n_unknown)}, who are in no table."
        * bool(group.n_unknown),
    ]
    for by, table in tables.items():
        own = [
            wording.verdicts(table, named=named),
            wording.ratio_table(table, subject.decision or "favourable decisions"),
        ]
        parts += [Section(f"By {by}", own)] if len(tables) > 1 else own
    return Section(FOUR_FIFTHS, [*parts, Section("How sure the verdicts are", _certainty(group))])


def _certainty(group: GroupResult) -> list[Any]:
    tables = [wording.certainty_table(t, group._level) for t in group._impact_tables().values()]
    if not any(map(len, tables)):
        return []
    ratios = group.impact.filter(like="impact_ratio").dropna()

    def plot(ax: Any) -> Any:
        plots.intervals(ratios, "impact ratio", ax)
        ax.axvline(PASS_MARK, color="black", linewidth=0.9, linestyle=":")
        ax.set_xlim(0, min(ax.get_xlim()[1], 1.1 * max(ratios["impact_ratio"].max(), 1.5)))
        return ax

    caption = f"Each ratio with its {group._level} interval. Left of the dotted line fails."
    others = (
        " Any group could truly have the highest rate, so a sure failure against any of them "
        "counts, and a sure pass must hold against all."
    ) * (len(ratios) > 2 and not group._reference_named)
    drawn = 0 < len(ratios) <= _PLOTTED_GROUPS
    return [
        *tables,
        f"A verdict is beyond chance where the whole interval lies on its side of 0.80.{others} "
        "The p-value "
        "is how often equal treatment would give rates this far apart. The shortfall is how many "
        "more favourable decisions the group would have at the comparison group’s rate. The gap in "
        "scores is the difference from that group’s mean score, in standard deviations.",
        group._four_fifths_overall(),
        *([Picture.draw(plot, caption, 0.9 + 0.3 * len(ratios))] if drawn else []),
    ]


def other_measures(subject: Subject) -> Section:
    heading = "Other measures by group"
    if (group := subject.group) is None:
        return Section(heading, [])
    figures = group.by_group
    if not subject.decided:
        shown = {in_words(n): _with_interval(figures, n, cell) for n in _ON_SCORES if n in figures}
        parts = [pd.DataFrame(shown, figures.index), f"In brackets: {group._level} intervals."]
        return Section(heading, [*parts, *_criteria(group, _SCORE_CRITERIA, cell)])
    words, low = _rates_in_words(subject), group.favorable == "low"
    if "base_rate" in figures:
        shown = {
            "good outcome, of everyone": _with_interval(
                figures, "base_rate", _percent, complement=low
            )
        }
        for name in list(words)[:3]:
            complement = low and name != "npv"
            shown[words[name]] = _with_interval(figures, name, _percent, complement=complement)
        shown["decision matched the outcome"] = _with_interval(figures, "accuracy", _percent)
        parts = [
            "Are the model’s mistakes spread evenly? What really happened is in the column "
            f"“{subject.result.engine.graph.outcome}”. A good outcome is the one that a favourable "
            "score predicts.",
            *of_kind(subject.notes, "missing_outcome"),
            pd.DataFrame(shown, figures.index),
            f"In brackets: {group._level} intervals. A dash means that there is nobody to count.",
        ]
    else:
        parts = ["The model’s mistakes cannot be compared: no usable outcome was given."]

    def compared(criterion: str) -> str:
        return words[figures_of(criterion, group._criteria_favor)[0]]

    criteria = {
        "demographic_parity": f"{subject.approved}, of everyone",
        "equal_opportunity": compared("equal_opportunity"),
        "predictive_equality": compared("predictive_equality"),
        "equalized_odds": "the larger gap of the two above",
        "predictive_parity": compared("predictive_parity"),
        "accuracy_equality": "decision matched the outcome",
    }
    return Section(heading, [*parts, *_criteria(group, criteria, _points), _IN_POINTS])


def _rates_in_words(subject: Subject) -> dict[str, str]:
    """Describe each rate of `by_group`, or one minus it, in terms of the favourable decision."""
    approved = subject.decision or "favourable decision"
    good, bad = (f"{approved}, of those with a {each} outcome" for each in ("good", "bad"))
    favoured, refused = (f"good outcome, of those {no}{subject.approved}" for no in ("", "not "))
    if subject.result.favorable == "high":
        return {"tpr": good, "fpr": bad, "ppv": favoured, "npv": refused}
    return {"fpr": good, "tpr": bad, "npv": favoured, "ppv": refused}


def _criteria(group: GroupResult, meanings: dict[str, str], show: Any) -> list[Any]:
    rows = group.criteria.loc[[name for name in meanings if name in group.criteria.index]]
    unjudged = (
        rows["gap"]
        .isna()
        .map(
            {
                True: "Not judged: a group has nobody to count.",
                False: "Not judged: no limit was set, so this is no pass.",
            }
        )
    )
    table = {
        "compares": [meanings[name] for name in rows.index],
        "largest gap between two groups": _with_interval(rows, "gap", show),
        "verdict": rows["verdict"].where(rows["verdict"].notna(), unjudged).to_numpy(),
    }
    return [pd.DataFrame(table, rows.index.map(in_words))]


def _percent(share: float) -> str:
    return f"{share:.0%}" if 0.095 <= share < 0.995 else f"{share:.1%}"


def _points(gap: float) -> str:
    return f"{100 * gap:.1f}"


def _with_interval(
    frame: pd.DataFrame, name: str, show: Any, *, complement: bool = False
) -> list[str]:
    figures = frame[[name, f"{name}_low", f"{name}_high"]].to_numpy(dtype=float)
    return [
        "–"
        if pd.isna(value)
        else show(value) + f" ({show(low)}\xa0to\xa0{show(high)})" * pd.notna(low + high)
        for value, low, high in ((1 - figures)[:, [0, 2, 1]] if complement else figures)
    ]

"""The adverse-impact table for a reader, who should be able to check it with a calculator."""

from typing import Any

import pandas as pd

from causalfair.inputs.labels import spoken
from causalfair.metrics.group.impact.table import FOUR_FIFTHS
from causalfair.report.numbers import apart, cell, p_text, people

_NAMED_GROUPS = 5


def ratio_text(value: float) -> str:
    """A ratio that fails never rounds to 0.80."""
    return apart(value, FOUR_FIFTHS) if value < FOUR_FIFTHS else apart(value)


def comparison(impact: pd.DataFrame, *, named: bool) -> str:
    """The group that the ratios are against, and why."""
    why = "which was named as the reference" if named else "which has the highest rate"
    if not named and impact["verdict"].isna().any():
        why += " of those large enough to count"
    return f"group {spoken(impact['comparison_group'].iloc[0])}, {why}"


def failing(impact: pd.DataFrame) -> pd.DataFrame:
    """Largest first."""
    return impact[impact["verdict"] == "fails"].sort_values("n", ascending=False, kind="stable")


def beyond_chance(impact: pd.DataFrame) -> pd.Series:
    """Whether the whole interval lies on the verdict's side of four fifths."""
    return (impact["impact_ratio_high"] < FOUR_FIFTHS) | (impact["impact_ratio_low"] >= FOUR_FIFTHS)


def listed(items: list[str]) -> str:
    if len(items) > _NAMED_GROUPS:
        items = [*items[: _NAMED_GROUPS - 1], f"{len(items) - _NAMED_GROUPS + 1} more"]
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))


def verdicts(impact: pd.DataFrame, *, named: bool) -> str:
    """Who fails the rule."""
    if impact["verdict"].count() < 2:
        return f"The four-fifths rule cannot be applied. {impact['reason'].max()}"
    against, failed = f"Against {comparison(impact, named=named)},", failing(impact)
    left_out = int(impact["verdict"].isna().sum())
    rest = f" Too small to be judged: {left_out} of the groups." * bool(left_out)
    if failed.empty:
        lowest = ratio_text(impact["impact_ratio"].min())
        return f"{against} no group fails the four-fifths rule; the lowest ratio is {lowest}.{rest}"
    each = [
        f"{spoken(row.Index)} ({people(row.n)}, ratio {ratio_text(row.impact_ratio)})"
        for row in failed.itertuples()
    ]
    count = "one group fails" if len(each) == 1 else f"{len(each)} groups fail"
    return f"{against} {count} the four-fifths rule: {listed(each)}.{rest}"


def ratio_table(impact: pd.DataFrame, decision: str = "favourable") -> pd.DataFrame:
    table = impact[["n", "favorable"]].assign(
        rate=impact["favorable_rate"].map("{:.1%}".format),
        ratio=impact["impact_ratio"].map(ratio_text),
        verdict=list(map(_verdict, impact.itertuples())),
    )
    headings = ["people", decision, "favourable rate", "impact ratio", "verdict"]
    return table.set_axis(headings, axis=1)


def certainty_table(impact: pd.DataFrame, level: str) -> pd.DataFrame:
    rows = impact[impact["p_value"].notna()]
    ends = rows[["impact_ratio_low", "impact_ratio_high"]].to_numpy()
    sure = beyond_chance(rows).map({True: ", beyond chance", False: ", but it could be chance"})
    columns = {
        "how sure": [a + b for a, b in zip(rows["verdict"], sure, strict=True)],
        f"{level} interval of the ratio": [f"{ratio_text(a)} to {ratio_text(b)}" for a, b in ends],
        "p-value": list(map(p_text, rows["p_value"])),
        "shortfall": rows["shortfall"].round().astype(int),
        "gap in scores": list(map(cell, rows["standardized_mean_difference"].round(3))),
    }
    return pd.DataFrame(columns, rows.index)


def _verdict(row: Any) -> str:
    if row.reason:
        return f"None. {row.reason}"
    return "comparison group" if row.Index == row.comparison_group else str(row.verdict)

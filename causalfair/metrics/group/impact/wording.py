"""The adverse-impact table for a reader, who should be able to check it with a calculator."""

from typing import Any

import numpy as np
import pandas as pd

from causalfair.inputs.labels import spoken
from causalfair.metrics.group.impact.table import FOUR_FIFTHS
from causalfair.report.numbers import apart, cell, p_text, people

NO_DECISION = "The rule cannot be applied: it counts decisions, and the audit was given no cut-off."
_NAMED_GROUPS = 5


def ratio_text(value: float) -> str:
    """A ratio that fails never rounds to 0.80."""
    return apart(value, FOUR_FIFTHS) if value < FOUR_FIFTHS else apart(value)


def rate_text(rate: float) -> str:
    """With three digits, so that a ratio of small rates can be checked too."""
    return f"{rate:.{max(1, -int(np.floor(np.log10(rate))))}%}" if rate > 0 else f"{rate:.1%}"


def is_weighted(impact: pd.DataFrame) -> bool:
    return not np.allclose(impact["favorable"] / impact["n"], impact["favorable_rate"])


def comparison(impact: pd.DataFrame, *, named: bool) -> str:
    """The group that the ratios are against, and why."""
    why = "which was named as the reference" if named else "which has the highest rate"
    if not named and impact["verdict"].isna().any():
        why += " of those large enough to count"
    return f"group {spoken(impact['comparison_group'].iloc[0])}, {why}"


def failing(impact: pd.DataFrame) -> pd.DataFrame:
    """Largest first."""
    return impact[impact["verdict"] == "fails"].sort_values("n", ascending=False, kind="stable")


def listed(items: list[str]) -> str:
    if len(items) > _NAMED_GROUPS:
        items = [*items[: _NAMED_GROUPS - 1], f"{len(items) - _NAMED_GROUPS + 1} more"]
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))


def verdicts(impact: pd.DataFrame, *, named: bool, left_out: bool = True) -> str:
    """Who fails the rule."""
    if impact["verdict"].count() < 2:
        return f"The four-fifths rule cannot be applied. {impact['reason'].max()}"
    against, failed = f"Against {comparison(impact, named=named)},", failing(impact)
    small = int(impact["verdict"].isna().sum()) * left_out
    rest = f" Too small to be judged: {small} of the groups." * bool(small)
    rest += " The rates and ratios are weighted, and the counts are not." * is_weighted(impact)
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
    """As `verdicts`, with the rates behind each ratio and how sure it is."""
    if impact["verdict"].count() < 2:
        return [verdicts(impact, named=named)]
    failed = failing(impact)
    weighted = ", by weight," * is_weighted(impact)
    base = next(row for row in impact.itertuples() if row.Index == row.comparison_group)
    against = (
        f"In {comparison(impact, named=named)}, {rate_text(base.favorable_rate)} of "
        f"{people(base.n)}{weighted} are {decision}."
    )
    if failed.empty:
        unsure = int((~impact["beyond_chance"] & impact["p_value"].notna()).sum())
        return [
            f"No. {against} Every group that was judged has at least four fifths of that rate; the "
            f"lowest ratio is {ratio_text(impact['impact_ratio'].min())}."
            + f" For {unsure:,} of them, the pass could be chance."
            * bool(unsure)
        ]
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
    """`of_large` is the same table with the small groups left out."""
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
    rows = impact[impact["p_value"].notna()]
    ends = rows[["impact_ratio_low", "impact_ratio_high"]].to_numpy()
    sure = rows["beyond_chance"].map({True: ", beyond chance", False: ", but it could be chance"})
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
        return f"Not judged. {row.reason}"
    return "comparison group" if row.Index == row.comparison_group else str(row.verdict)

"""What an audit found under each graph that a partly known one stands for, and how that is said.

The result itself is that of the graph that shows the least. This widens its intervals to cover the
others, and keeps what is needed to ask them about a flag. `over_graphs.py` makes it.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from causalfair.counterfactuals.evidence import Assessment
from causalfair.counterfactuals.grounds import Grounds
from causalfair.counterfactuals.question import Question
from causalfair.graph import CausalGraph
from causalfair.inputs.notes import Note
from causalfair.report.numbers import people

_NAMED_DOUBTS = 3


def tabulate(question: Question, assessments: Sequence[Assessment]) -> pd.DataFrame:
    """Give a row for each of some answers to a question: its verdict, and its counts in all groups.

    The mean effect is that of one group throughout: the one that is worst off in any of them.
    """
    tables = [each.expected.reindex(assessments[0].expected.index) for each in assessments]
    effects = np.array([table["mean_effect"] for table in tables], dtype=float)
    harms = np.nan_to_num(question.rule.sign * effects).max(axis=0)
    worst = (
        harms.argmax() if harms.max() > 0 else np.nan_to_num(np.abs(effects)).max(axis=0).argmax()
    )
    columns: dict[str, Any] = {
        "found": [each.evidence.found if each.evidence else pd.NA for each in assessments],
        "p_value": [each.evidence.p_value if each.evidence else np.nan for each in assessments],
    }
    for name in ("harmed", "favored"):
        columns[name] = [
            _in_people(table, name, table["n"].sum()).sum(min_count=1) for table in tables
        ]
    group = pd.Series([tables[0].index[worst]] * len(tables))
    return pd.DataFrame(columns | {"group": group, "mean_effect": effects[:, worst]})


def _in_people(expected: pd.DataFrame, name: str, n_rows: int) -> pd.Series:
    """Give a count by group. With weights, it is a share of all the weight times the rows."""
    if "weight" not in expected:
        return expected[name]
    return expected[name] / expected["n"] * expected["weight"] * n_rows


def range_in_words(question: Question, table: pd.DataFrame, n_rows: int) -> str:
    """Say between which figures the harm lies in a table that `tabulate` made."""
    settings = question.settings

    def ends(name: str, write: Any) -> str:
        return " to ".join(dict.fromkeys(map(write, (table[name].min(), table[name].max()))))

    if not settings.decides:
        where = question.groups.within(table["group"].iloc[0])
        change = ends("mean_effect", settings.effect_text)
        return (
            f"the mean change for people {where} would be {change}, and a {settings.favorable} "
            f"{settings.measure} is favourable"
        )
    many = f"{ends('harmed', '{:,.0f}'.format)} of the {people(n_rows)}"
    if settings.weighted:
        many = f"{ends('harmed', lambda count: f'{count / n_rows:.1%}')} of people, by weight,"
    # Where a graph shows nothing, its estimate is no sign that anyone is harmed.
    if not table["found"].eq(True).all():
        return f"estimates of those harmed run from {many.removesuffix(',')}"
    return f"about {many} are harmed"


def shown_table(question: Question, table: pd.DataFrame, n_rows: int) -> pd.DataFrame:
    """Choose and write the columns of such a table for a reader."""
    shown = (
        table[["found", "p_value"]].rename(columns={"found": "evidence"}).dropna(axis=1, how="all")
    )
    if not question.settings.decides:
        heading = f"mean effect {question.groups.within(table['group'].iloc[0])}"
        return shown.assign(**{heading: table["mean_effect"].map(question.settings.effect_text)})
    counts = table[["harmed", "favored"]].rename(columns={"favored": "favoured"})
    if question.settings.weighted:
        return shown.join((counts / n_rows).map("{:.1%}".format, na_action="ignore"))
    return shown.join(counts.map("{:,.0f}".format, na_action="ignore"))


@dataclass(frozen=True, eq=False)
class GraphRange:
    """The findings under each direction of a graph's `--` edges."""

    graph: CausalGraph  # as it was given
    table: pd.DataFrame  # see `CounterfactualResult.graphs`
    doubts: pd.DataFrame  # by graph and open question: the answer, as a clause
    assessments: tuple[Assessment, ...]
    weakest: int  # the graph whose result holds this
    rivals: tuple[tuple[Question, Grounds | None], ...]  # the others, each on a few rows
    cautions: tuple[Note, ...]  # those that only the others raise

    @property
    def n_rows(self) -> int:
        return int(self.assessments[0].expected["n"].sum())

    @property
    def assumption(self) -> str:
        """What the weakest graph assumes, as a clause; nothing if it is the only one."""
        return _in_a_list(self.doubts.iloc[self.weakest].tolist()) if self.rivals else ""

    def widened(self, own: Assessment) -> Assessment:
        """Stretch the weakest graph's intervals, bounds and evidence to hold under every graph."""
        if not self.rivals:
            return own
        tables, expected = [each.expected for each in self.assessments], own.expected.copy()

        def across(name: str) -> Any:
            return np.array([table[name] for table in tables], dtype=float)

        for name in expected.filter(regex="_low$|^at_least$"):
            expected[name] = across(name).min(axis=0)
        for name in expected.filter(regex="_high$|^at_most$"):
            expected[name] = across(name).max(axis=0)
        if own.evidence is None:
            return own._replace(expected=expected)
        tests = [each.evidence for each in self.assessments if each.evidence]
        p_values = self.table["p_value"]  # a graph that allows no test shows nothing
        evidence = replace(
            own.evidence,
            found=all(each.found for each in tests),
            p_value=float(p_values.fillna(1).max()) if p_values.count() else np.nan,
            harm_ruled_out=float(np.max([each.harm_ruled_out for each in tests])),
            about=max((each.about for each in tests if each.found), default=own.evidence.about),
            n_graphs=len(tests),
            n_found=sum(each.found for each in tests),
        )
        return own._replace(expected=expected, evidence=evidence)

    def accepted(self, question: Question) -> tuple[Hashable, ...]:
        """List what `resolving` accepts under any of the graphs."""
        asked = [question, *(rival for rival, _ in self.rivals)]
        return tuple(dict.fromkeys(item for each in asked for item in each.settings.resolving))

    def extent(self, question: Question) -> str:
        """Say between which figures the harm lies, as a clause."""
        text = range_in_words(question, self.table, self.n_rows)
        return f"across the {len(self.table)} graphs, {text}" if self.rivals else text

    def sentences(self, question: Question, claim: str) -> list[str]:
        """Write the finding, for a `claim` that some graph shows, the lead first."""
        found, count = self.table["found"], len(self.table)
        extent = self.extent(question)
        harmed = list(map(self._harmed_groups, self.assessments))
        everywhere = set.intersection(*(set(each) for each in harmed if each), set().union(*harmed))
        if len(set().union(*harmed)) == 1 and question.settings.decides:
            extent += f", mostly {question.groups.within(*everywhere)}"
        if not found.all():
            doubts = self._deciding(found.tolist())
            shown = f"There is evidence of it under {found.sum()} of the {count} graphs."
            if len(doubts) == 1:
                answers = self.doubts[doubts[0]]
                yes, no = (answers[side.to_numpy()].iloc[0] for side in (found, ~found))
                shown = f"There is evidence of it if {yes}, but not if {no}."
            lead = f"Whether {claim} turns on {_named(doubts)}."
            return [lead, shown, f"{extent[0].upper()}{extent[1:]}."]
        if any(harmed) and not (everywhere and all(harmed)):
            lead = (
                f"Under every graph there is evidence that {claim}, but who is harmed "
                f"turns on {_named(self._deciding(harmed))}."
            )
            return [lead, f"{extent[0].upper()}{extent[1:]}."]
        return [f"All graphs agree that there is evidence that {claim}: {extent}."]

    def _harmed_groups(self, assessment: Assessment) -> tuple[Hashable, ...]:
        """List the groups that one graph shows to be harmed on balance."""
        table, sign = assessment.expected, self.rivals[0][0].rule.sign
        if table["harmed"].notna().any():
            shown = (table["harmed_low"] > 0) & (table["harmed"] >= table["favored"])
        else:
            shown = (sign * table[["mean_effect_low", "mean_effect_high"]] > 0).all(axis=1)
        return tuple(table.index[shown])

    def _deciding(self, verdicts: Sequence[Hashable]) -> list[str]:
        """Find the fewest open questions whose answers settle the verdict."""
        for count in range(1, self.doubts.shape[1]):
            for names in combinations(self.doubts.columns, count):
                answers = list(self.doubts[list(names)].itertuples(index=False))
                if len(set(zip(answers, verdicts, strict=True))) == len(set(answers)):
                    return list(names)
        return list(self.doubts.columns)

    def floor(self, question: Question, expected: pd.DataFrame) -> str:
        """Write how many are harmed under every graph, however ranks change; nothing if none."""
        if not (floor := _in_people(expected, "at_least", self.n_rows).max()) >= 0.5:
            return ""
        return f"{floor / self.n_rows:.1%}" if question.settings.weighted else f"{floor:,.0f}"

    def parts(self, question: Question) -> list[Any]:
        """Show the table of graphs, and say which of them the other figures are from."""
        if not self.rivals:
            return []
        return [
            shown_table(question, self.table, self.n_rows),
            f"The audit was not told which of these {len(self.table)} graphs is right. A person is "
            "flagged only if each of them flags that person, and the intervals and bounds cover "
            "them all. Every other figure is from the graph that shows the least, in which "
            f"{self.assumption}.",
        ]

    @property
    def notes(self) -> tuple[Note, ...]:
        """What a follow-up must say, since it is about the weakest graph alone."""
        text = (
            f"This assumes that {self.assumption}. Of the audit's {len(self.table)} graphs, it is "
            "about the one that shows the least, and that one alone."
        )
        return (Note(text, "one_graph", "caution"),) if self.rivals else ()

    def alone(self, question: Question) -> Question:
        """Ask about the weakest graph alone, as a follow-up does."""
        return replace(
            question,
            graphs=None,
            notes=(*self.notes, *question.notes),
            reading_notes=(*self.notes, *question.reading_notes),
        )


def _named(doubts: list[str]) -> str:
    if len(doubts) > _NAMED_DOUBTS:
        return f"{', '.join(doubts[:2])} and {len(doubts) - 2} more open questions"
    return _in_a_list(doubts)


def _in_a_list(items: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))

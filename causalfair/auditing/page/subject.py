"""The audit that a page is about, and the user's words for it."""

import datetime
from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from causalfair.counterfactuals.result import CounterfactualResult
from causalfair.counterfactuals.wording import favorable_in_words
from causalfair.inputs.notes import Note
from causalfair.metrics.group_result import GroupResult
from causalfair.metrics.lipschitz import LipschitzResult
from causalfair.report.document import Personal
from causalfair.report.numbers import people

# The headings that other sections link to.
FOUR_FIFTHS, AFFECTED, FLAGGED = "The four-fifths rule", "Who is affected", "People flagged"
BASIS, WORDS, NEXT = "What this rests on", "Words used here", "What to do next"


@dataclass(frozen=True)
class Subject:
    """The parts of an audit, and the user's words for its favourable decision."""

    result: CounterfactualResult
    group: GroupResult | None
    lipschitz: LipschitzResult | None
    skipped: dict[str, str]
    notes: tuple[Note, ...]
    decision: str | None
    cuts: tuple[GroupResult, ...] = ()  # with grades, one for each cut; `group` is among them

    @property
    def approved(self) -> str:
        """The favourable decision that `group` counts, to follow "is" or "are"."""
        if self.graded:
            return self.group._decision if self.group else "in a better grade"
        return self.decision or self.result._question.rule.at_least(1)

    @cached_property
    def impact_tables(self) -> dict[str, pd.DataFrame]:
        """The four-fifths tables by heading: for each cut, and each way of making groups."""
        if self.group is None or not self.decided:
            return {}
        tables = {}
        for cut in self.cuts if self.graded else [self.group]:
            by_columns = cut._impact_tables()
            for by, table in by_columns.items():
                heading = f"By {by}"
                if self.graded:
                    heading = f"People {cut._decision}{f', by {by}' if len(by_columns) > 1 else ''}"
                tables[heading] = table
        return tables

    @property
    def graded(self) -> bool:
        """Whether there are several decisions above the worst."""
        return self.result._question.rule.best > 1

    @property
    def recorded(self) -> bool:
        """Whether records are audited, and no model."""
        return self.result.settings.recorded is not None

    @property
    def audited(self) -> str:
        """What is audited, as the subject of a singular verb."""
        if not self.recorded:
            return "the model"
        return "the way of deciding" if self.scoreless else f"the way of setting {self.measure}"

    @property
    def scoreless(self) -> bool:
        """Whether there are decisions alone, and the scores only code those."""
        question = self.result._question
        return bool(question.scorer.grades) or (self.recorded and question.gives_labels)

    @property
    def measure(self) -> str:
        """What a person's figure is called."""
        return self.result.settings.measure

    @property
    def attribute(self) -> str:
        return " or ".join(map(str, self.result._question.groups.columns))

    @property
    def continuous(self) -> list[Hashable]:
        graph = self.result.engine.graph
        return [name for name in self.result._question.groups.columns if name in graph.continuous]

    @property
    def decided(self) -> bool:
        return self.result.settings.decides

    @property
    def found(self) -> bool:
        """Whether there is evidence of an effect."""
        return bool(self.result.evidence and self.result.evidence.found)

    @property
    def on_decisions(self) -> bool:
        """Whether the verdict is about decisions, and not about scores."""
        evidence = self.result.evidence
        return self.decided and (evidence is None or evidence.about == "decisions")

    @property
    def unordered(self) -> list[tuple[Hashable, ...]]:
        """The blocks among the columns that the group affects."""
        graph = self.result.engine.graph
        moving = set(graph.descendants(*graph.sensitive))
        return [block for block in graph.blocks if moving.issuperset(block)]

    def facts(
        self, model_name: str | None, data_name: str | None, date: datetime.date | str | None
    ) -> dict[str, str]:
        """Say what was audited, for the top of the page."""
        result, size = self.result, people(self.result.n_rows)
        if result.settings.weighted:
            size += ", weighted"
        heading = "Favourable decision"
        if not (decision := favorable_in_words(result._question)):
            decision = f"none was given; a {result.favorable} score is favourable"
            if self.recorded:
                heading, decision = "Favourable", f"a {result.favorable} {self.measure}"
        elif self.decision and not self.graded:
            decision = f"{self.decision} ({decision})"
        return {
            "Audited" if self.recorded else "Model": model_name or result._question.scorer.name,
            "Data": f"{data_name} ({size})" if data_name else size,
            heading: decision,
            "Groups by": " and ".join(map(str, result.engine.graph.sensitive)),
            "Date": str(date or datetime.date.today()),
        }


def not_computed(reason: str) -> Personal:
    """Say why a part is missing. The reason is an error's text, which can quote a row."""
    return Personal(reason, instead="Not computed. The analyst's copy says why.")

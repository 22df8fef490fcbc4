"""The audit that a page is about, and the user's words for it."""

import datetime
from collections.abc import Hashable
from dataclasses import dataclass

from causalfair.counterfactuals.explanation import favorable_score
from causalfair.counterfactuals.result import CounterfactualResult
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

    @property
    def approved(self) -> str:
        """The favourable decision, to follow "is" or "are"."""
        return self.decision or "given the favourable decision"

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
        if result.settings.own_decisions:
            predicts = "predicts" if result.favorable == "high" else "does not predict"
            rule = f"the model {predicts} {result.settings.pos_label!r}"
            decision = f"{self.decision} ({rule})" if self.decision else rule
        elif result.threshold is None:
            decision = f"none was given; a {result.favorable} score is favourable"
        else:
            rule = favorable_score(result.favorable, result.threshold)
            decision = f"{self.decision} ({rule})" if self.decision else rule
        return {
            "Model": model_name or result._question.scorer.name,
            "Data": f"{data_name} ({size})" if data_name else size,
            "Favourable decision": decision,
            "Groups by": " and ".join(map(str, result.engine.graph.sensitive)),
            "Date": str(date or datetime.date.today()),
        }


def not_computed(reason: str) -> Personal:
    """Say why a part is missing. The reason is an error's text, which can quote a row."""
    return Personal(reason, instead="Not computed. The analyst's copy says why.")

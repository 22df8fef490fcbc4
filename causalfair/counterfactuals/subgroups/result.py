"""Where an audit's harm is concentrated, and how that reads."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, Literal

import pandas as pd

from causalfair.inputs.errors import listing
from causalfair.inputs.notes import Note, of_kind
from causalfair.inputs.settings import Favorable
from causalfair.report.document import Document, Result, Section, cell, people


@dataclass(frozen=True, eq=False, repr=False)
class Subgroups(Result):
    """The result of an audit's `subgroups`.

    Attributes
    ----------
    rules : DataFrame
        By rule, the clearest first; empty where nothing stands out. ``n`` and ``share`` count all
        who meet the rule. Their ``harm``, and everyone else's in ``harm_elsewhere``, come from rows
        that the search did not see. The 95% intervals in ``harm_low`` and ``harm_high`` hold
        together. They cover the spread between people, and not the engine's error.
    members : DataFrame
        On the data's index, a column for each rule: who meets it. Rules may overlap.
    measure : {"harmed", "loss", "relative_loss"}
        Harm is the share of people who are flagged as ``harmed``. Where the audit has no flags,
        it is the mean of how much better their score would be in the other group.
    columns : tuple
        The columns that were searched.
    n_searched, n_estimated : int
        The rows on which rules were found, and those on which they were tested and measured.
    """

    rules: pd.DataFrame
    members: pd.DataFrame
    measure: Literal["harmed", "loss", "relative_loss"]
    columns: tuple[Hashable, ...]
    n_searched: int
    n_estimated: int
    favorable: Favorable
    random_state: int
    notes: tuple[Note, ...]

    @property
    def finding(self) -> str:
        """The result in plain words."""
        if reasons := of_kind(self.notes, "undefined"):
            return f"No subgroup stands out. {reasons[0]}"
        if self.rules.empty:
            return (
                f"No subgroup stands out: no short rule on {listing(self.columns, 6)} marks out "
                "people who are clearly harmed more. That does not show that nobody is harmed."
            )
        rule, row = self.rules.index[0], self.rules.iloc[0]
        harm, low, high, others = map(self._amount, row.iloc[2:])
        found = (
            f"{harm} are harmed (95% interval {low} to {high}), against {others} of"
            if self.measure == "harmed"
            else f"the score would be better by {harm} on average in another group (95% interval "
            f"{low} to {high}), against {others} for"
        )
        return (
            f"Harm is concentrated where {rule}. That is {people(int(row['n']))}, or "
            f"{row['share']:.1%} of all. Among them, {found} everyone else."
        )

    def _amount(self, value: float) -> str:
        return cell(value) if self.measure == "loss" else f"{value:.1%}"

    def _parts(self, limit: int | None = None) -> list[Any]:
        """The first rules as a table, and how they were found. No single person shows."""
        rules, show = self.rules.iloc[:limit], self._amount
        if rules.empty:
            return []
        table = {
            "people": rules["n"],
            "harmed" if self.measure == "harmed" else "mean loss": rules["harm"].map(show),
            "95% interval": [f"{show(a)} to {show(b)}" for a, b in rules.iloc[:, 3:5].to_numpy()],
            "everyone else": rules["harm_elsewhere"].map(show),
        }
        return [
            pd.DataFrame(table),
            f"The rules were found on {self.n_searched:,} rows, and tested and measured on "
            f"{self.n_estimated:,} others. They may overlap. They say where harm is, not what "
            f"causes it. A {self.favorable} score is favourable.",
        ]

    def _document(self) -> Document:
        notes = [note for note in self.notes if note.kind != "undefined"]
        parts = self._parts()
        if parts:  # a table in a terminal would cut a long rule short
            numbers = pd.RangeIndex(1, len(self.rules) + 1, name="rule")
            rules = [f"Rule {i}: {rule}" for i, rule in zip(numbers, self.rules.index, strict=True)]
            parts = [rules, parts[0].set_axis(numbers), *parts[1:]]
        sections = [Section("Rules", parts), Section("Notes", [notes])]
        return Document("Harmed subgroups", self.finding, sections, publishable=True)

"""One person: what would differ, and what that does to the score."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from causalfair.inputs.labels import spoken
from causalfair.inputs.notes import Note
from causalfair.inputs.settings import Favorable
from causalfair.report import causes
from causalfair.report.document import Document, Result, Section, cell

_BARS = 12
_NOTABLE = 0.2  # of the largest contribution


@dataclass(frozen=True, eq=False, repr=False)
class Explanation(Result):
    """The result of ``explain``.

    Attributes
    ----------
    contributions : Series
        By column, Shapley values that sum to `effect`. A column's share is what its own change
        does to the score; what it passes on to other columns is credited to them. They are
        exact while at most 10 of the model's inputs change (7 parents of a recorded column);
        past that they come from sampled orders, and still sum to `effect`.
    changes : DataFrame
        For each column that may change: its ``factual`` value, its typical ``counterfactual``
        and its ``change_probability``.
    """

    label: Hashable
    group: Hashable
    counterfactual_group: Hashable
    score: float
    counterfactual_score: float
    effect: float
    flip_probability: float
    threshold: float | None
    favorable: Favorable
    contributions: pd.Series
    changes: pd.DataFrame
    notes: tuple[Note, ...]
    quantities: tuple[Hashable, ...] = ()  # the columns of `group`, where one is continuous

    @property
    def finding(self) -> str:
        """The explanation in plain words."""
        if self.group == self.counterfactual_group:
            return f"This person is already in group {spoken(self.group)}, so nothing would differ."
        finding = (
            f"In group {spoken(self.counterfactual_group)} instead of {spoken(self.group)}, this "
            f"person would score {cell(self.counterfactual_score)} on average instead of "
            f"{cell(self.score)}; a {self.favorable} score is favourable."
        )
        if not np.isnan(self.flip_probability):
            finding += f" The decision would flip with probability {self.flip_probability:.2f}."
        return f"{finding} {self._drivers()}"

    def plot(self, ax: Any = None) -> Any:
        """Draw a waterfall from the score to the counterfactual score, and return the Axes."""
        shares = self.contributions[self.contributions != 0]
        shown = shares.head(_BARS - 1) if len(shares) > _BARS else shares
        steps = shown.set_axis([self._change(name) for name in shown.index])
        if rest := len(shares) - len(shown):
            steps[f"{rest} other columns"] = shares.tail(rest).sum()
        return causes.waterfall(
            (f"as is, in {spoken(self.group)}", self.score),
            steps,
            (f"if in {spoken(self.counterfactual_group)}", self.counterfactual_score),
            self.threshold,
            f"score ({self.favorable} is favourable)",
            ax,
        )

    def _change(self, name: Hashable) -> str:
        factual, typical, chance = self.changes.iloc[list(self.changes.index).index(name)]
        if factual == typical:  # likelier to stay than to take any one other value
            return f"{spoken(name)} ({chance:.0%} chance of leaving {cell(factual)})"
        return f"{spoken(name)} ({cell(factual)} to {cell(typical)})"

    def _drivers(self) -> str:
        shares = [(name, share) for name, share in self.contributions.items() if share]
        if not shares:
            return "Nothing that the score goes by would make a difference."
        sign = np.sign(self.effect or shares[0][1])
        notable = [(n, s) for n, s in shares if abs(s) >= _NOTABLE * abs(shares[0][1])]
        along = [(n, s) for n, s in notable if s * sign > 0] or shares[:1]
        against = [(n, s) for n, s in notable if s * sign < 0 and (n, s) not in along]
        first, *others = (self._clause(*each) for each in along[:2])
        sentence = f"The main driver is {first}" + "".join(f", then {o}" for o in others) + "."
        return sentence + "".join(f" Against that works {self._clause(*a)}." for a in against[:1])

    def _clause(self, name: Hashable, share: float) -> str:
        verb = "adds" if share > 0 else "takes off"
        return f"{self._change(name)}, which {verb} {cell(abs(share))}"

    def _table(self) -> pd.DataFrame:
        return self.changes.assign(contribution=self.contributions.reindex(self.changes.index))

    def _document(self) -> Document:
        sections = [
            Section("What would differ", [self._table()]),
            Section("Notes", [list(self.notes)]),
        ]
        return Document(f"Row {spoken(self.label)}", self.finding, sections)

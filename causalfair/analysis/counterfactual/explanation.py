"""One person: what would differ, and what that does to the score."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd

from causalfair.inputs.labels import called, spoken, within
from causalfair.inputs.notes import Note
from causalfair.inputs.settings import Favorable
from causalfair.report import causes
from causalfair.report.document import Document, Result, Section, cell
from causalfair.report.numbers import chance, score_text, significant

_BARS = 12
_NOTABLE = 0.2  # of the largest contribution
_SURE = 0.99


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
    chosen : {"named", "only", "best", None}
        Why this is the comparison group: it was named, there is no other, or of several it
        makes the most difference.
    relative : bool
        Whether `effect` and `contributions` are shares of `score`.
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
    chosen: Literal["named", "only", "best"] | None = None  # the first release stored none
    relative: bool = False
    quantities: tuple[Hashable, ...] = ()  # the columns of `group`, where one is continuous

    @property
    def finding(self) -> str:
        """The explanation in a few sentences that could go into a letter."""
        return self._letter()

    def plot(self, ax: Any = None) -> Any:
        """Draw a waterfall from the score to the counterfactual score, and return the Axes."""
        shares = self.contributions[self.contributions != 0]
        shown = shares.head(_BARS - 1) if len(shares) > _BARS else shares
        steps = shown.set_axis([self._change(name) for name in shown.index])
        if rest := len(shares) - len(shown):
            steps[f"{rest} other columns"] = shares.tail(rest).sum()
        return causes.waterfall(
            (f"as is, {self._within(self.group)}", self.score),
            steps * (self.score if self.relative else 1),
            (f"if {self._within(self.counterfactual_group)}", self.counterfactual_score),
            self.threshold,
            f"score ({self.favorable} is favourable)",
            ax,
        )

    def _letter(self, decision: str | None = None) -> str:
        """`decision` is the favourable one in the user's words, such as "approved"."""
        if self.group == self.counterfactual_group:
            return f"This person is already {self._within(self.group)}, so nothing would differ."
        decision = decision or "given the favourable decision"
        sentences = self._as_is(decision), self._otherwise(decision), self._why(), self._reasons()
        return " ".join(filter(None, sentences))

    def _within(self, label: Hashable) -> str:
        return within(label, self.quantities)

    @property
    def _has_favorable(self) -> bool:
        return self.threshold is not None and (self.score > self.threshold) == (
            self.favorable == "high"
        )

    def _as_is(self, decision: str) -> str:
        opening = f"This person scores {score_text(self.score, self.threshold)}"
        if self.threshold is None:
            return f"{opening}; a {self.favorable} score is favourable."
        return (
            f"{opening} and is {'not ' * (not self._has_favorable)}{decision}: that takes "
            f"{favorable_score(self.favorable, self.threshold)}."
        )

    def _otherwise(self, decision: str) -> str:
        other = called(self.counterfactual_group, self.quantities)
        sentence = (
            f"{'With' if self.quantities else 'Had they been in'} {other} instead of "
            f"{spoken(self.group)}, they would score "
            f"{score_text(self.counterfactual_score, self.threshold)} on average"
        )
        if self.relative:
            sentence += f" ({self._size(self.effect)} {'higher' if self.effect > 0 else 'lower'})"
        if self.threshold is None:
            return f"{sentence}."
        return (
            f"{sentence}, and their chance of {'not ' * self._has_favorable}being {decision} "
            f"would be {chance(self.flip_probability)}."
        )

    def _why(self) -> str:
        best = "decision is likeliest to" if self.flip_probability > 0 else "score would most"
        among = "tried" if self.quantities else "with enough people"
        reasons = {
            "named": "it was asked for",
            "only": "it is the only one available",
            "best": f"it is the one, of those {among}, where their {best} differ",
        }
        return f"That comparison is made because {reasons[self.chosen]}." if self.chosen else ""

    def _reasons(self) -> str:
        shares = [(name, share) for name, share in self.contributions.items() if share]
        if not shares:
            return "Nothing that the score goes by would make a difference."
        sign = np.sign(self.effect or shares[0][1])
        notable = [(n, s) for n, s in shares if abs(s) >= _NOTABLE * abs(shares[0][1])]
        along = [(n, s) for n, s in notable if s * sign > 0] or shares[:1]
        against = [(n, s) for n, s in notable if s * sign < 0 and (n, s) not in along]
        named = [
            *zip(("The main reason is", "Next comes"), along, strict=False),
            *zip(("Against that works",), against, strict=False),
        ]
        return " ".join(f"{opening} {self._reason(*each)}." for opening, each in named)

    def _reason(self, name: Hashable, share: float) -> str:
        factual, typical, likelihood = self._values(name)
        if factual != typical:
            other = self.counterfactual_group
            certain = typical in map(str, other if isinstance(other, tuple) else [other])
            change = f"would {'typically ' * (not certain)}be {typical} instead of {factual}"
        elif likelihood > _SURE:
            change = f"would stay close to {factual}"
        else:
            change = f"is {factual} and has a chance of {chance(likelihood)} of being different"
        verb = "raises" if share > 0 else "lowers"
        return f"{spoken(name)}, which {change}; that {verb} the score by {self._size(share)}"

    def _size(self, effect: float) -> str:
        return f"{significant(100 * abs(effect), 3)}%" if self.relative else cell(abs(effect))

    def _change(self, name: Hashable) -> str:
        factual, typical, _ = self._values(name)
        change = f"may differ from {factual}" if factual == typical else f"{factual} to {typical}"
        return f"{spoken(name)} ({change})"

    def _values(self, name: Hashable) -> tuple[str, str, float]:
        factual, typical, likelihood = self.changes.iloc[list(self.changes.index).index(name)]
        return _value(factual), _value(typical), likelihood

    def _table(self) -> pd.DataFrame:
        """The largest contributions first."""
        changes, shares = self.changes, self.contributions.reindex(self.changes.index)
        scale = 100 if self.relative else 1
        columns = {
            "as is": list(map(_value, changes["factual"])),
            "typical counterpart": list(map(_value, changes["counterfactual"])),
            "chance of a change": list(map(chance, changes["change_probability"])),
            f"effect on the score{' (%)' * self.relative}": shares.to_numpy() * scale,
        }
        order = np.argsort(-shares.abs().to_numpy(), kind="stable")
        return pd.DataFrame(columns, changes.index).iloc[order]

    def _document(self) -> Document:
        sections = [
            Section("What would differ", [self._table()]),
            Section("Notes", [list(self.notes)]),
        ]
        return Document(f"Row {spoken(self.label)}", self.finding, sections)


def favorable_score(favorable: Favorable, threshold: float) -> str:
    side = "above" if favorable == "high" else "at or below"
    return f"a score {side} the cut-off of {significant(threshold)}"


def _value(value: Any) -> str:
    if pd.isna(value) is True:
        return "missing"
    return score_text(value, None) if pd.api.types.is_float(value) else cell(value)

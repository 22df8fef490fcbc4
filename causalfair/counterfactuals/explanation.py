"""One person: what would differ, and what that does to the score."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from causalfair.counterfactuals.fingerprint import Fingerprint
from causalfair.inputs.labels import called, spoken, within
from causalfair.inputs.notes import Note
from causalfair.inputs.settings import Favorable
from causalfair.report import plots
from causalfair.report.document import Document, Result, Section, Table, cell
from causalfair.report.numbers import Cutoffs, chance, score_text, significant

_BARS = 12
NOTABLE = 0.2  # of the largest contribution
_SURE = 0.99
_NOT_FLAGGED = {
    "unlikely": "This person is not flagged, which does not show that they were treated fairly.",
    "unsupported": "This person is not flagged: the audit found no evidence of such an effect on "
    "people like them.",
    "unstable": "This person is not flagged: the difference below may be fitting error.",
    "disputed": "This person is not flagged, since not every possible graph flags them.",
}
_WHY_CHOSEN = {
    "named": "it was asked for",
    "only": "it is the only one available",
    "group": "it is the one for their whole group",
}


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
    chosen : {"named", "only", "group", None}
        Why this is the comparison: it was named, there is no other, or it is that of the person's
        whole group.
    standing : {"flagged", "unlikely", "unsupported", "unstable", "disputed", "untested"}
        Whether the audit flags the person, or why not: they pass no limit, there is no evidence of
        such a change for people like them, fitting error could undo it, or another of the possible
        graphs does not flag them.
    assumption : str
        Of a partly known graph, what the one that is explained assumes.
    tested : bool
        Whether this is the comparison that `standing` speaks of.
    label_decides : bool
        Whether the label alone would change their decision or, without decisions, their score.
    relative : bool
        Whether `effect` and `contributions` are shares of `score`.
    recorded : column name or None
        The column that `score` is, where no model was audited.
    grade : label or None
        The person's own, where there are grades.
    gains : bool or None
        Whether a change of decision is likelier to be for the better.
    ranks : tuple of three ints, or None
        On a shortlist: their rank, that of `counterfactual_score`, and the places in their pool.
    """

    label: Hashable
    group: Hashable
    counterfactual_group: Hashable
    score: float
    counterfactual_score: float
    effect: float
    flip_probability: float
    threshold: Cutoffs
    favorable: Favorable
    contributions: pd.Series
    changes: pd.DataFrame
    notes: tuple[Note, ...]
    chosen: str | None = None
    relative: bool = False
    quantities: tuple[Hashable, ...] = ()  # the columns of `group`, where one is continuous
    has_favorable: bool | None = None  # None without decisions
    standing: str = "untested"
    tested: bool = True
    label_decides: bool = False
    recorded: Hashable | None = None
    grade: Hashable | None = None
    gains: bool | None = None
    ranks: tuple[int, int, int] | None = None
    _measure: str = "score"
    _coded: bool = False  # the score only codes the decision, so a letter does not quote it
    _fingerprint: Fingerprint | None = None
    assumption: str = ""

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
        return plots.waterfall(
            (f"as is, {self._within(self.group)}", self.score),
            steps * (self.score if self.relative else 1),
            (f"if {self._within(self.counterfactual_group)}", self.counterfactual_score),
            self.threshold,
            f"{self._measure} ({self.favorable} is favourable)",
            ax,
        )

    def _letter(self, decision: str | None = None) -> str:
        """Write the letter. `decision` is the favourable one in the user's words: "approved"."""
        if self.group == self.counterfactual_group:
            return f"This person is already {self._within(self.group)}, so nothing would differ."
        decision = decision or ("on the list" if self.ranks else "given the favourable decision")
        sentences = [self._as_is(decision), self._otherwise(decision), self._label(decision)]
        if self.standing in _NOT_FLAGGED:
            opening = _NOT_FLAGGED[self.standing if self.tested else "unlikely"]
            sentences = [opening, *sentences]
        if self.assumption:
            lead = (
                f"This assumes that {self.assumption}. Of the possible graphs, that one shows the "
                "least overall, and another may show more for this person."
            )
            sentences.insert(0, lead)
        if self.chosen in _WHY_CHOSEN:
            untested = "" if self.tested else ", and was not checked for fitting error"
            sentences.append(
                f"That comparison is made because {_WHY_CHOSEN[self.chosen]}{untested}."
            )
        if not self._may_be_noise:
            sentences.append(self._reasons())
        return " ".join(filter(None, sentences))

    def _within(self, label: Hashable) -> str:
        return within(label, self.quantities)

    @property
    def _may_be_noise(self) -> bool:
        return self.tested and self.standing in ("unsupported", "unstable")

    def _as_is(self, decision: str) -> str:
        score, measure = score_text(self.score, self.threshold), self._measure
        opening = (
            f"This person's {measure} is {score}"
            if self.recorded
            else f"This person scores {score}"
        )
        if self.has_favorable is None:
            return f"{opening}; a {self.favorable} {measure} is favourable."
        state = f"{'' if self.has_favorable else 'not '}{decision}"
        if self.grade is not None:
            state = f"in grade {spoken(self.grade)}"
        if self._coded:
            return f"This person is {state}."
        opening += f", and they are {state}" if self.recorded else f" and is {state}"
        if self.ranks:
            return f"{opening}: they rank {self.ranks[0]:,}, and the list takes {self.ranks[2]:,}."
        if self.threshold is None or isinstance(self.threshold, tuple) or self.grade is not None:
            return f"{opening}."
        return f"{opening}: that takes {favorable_score(self.favorable, self.threshold, measure)}."

    def _other_decision(self, decision: str) -> str:
        """Name the change of decision, to follow "would" or, with -ing, "chance of"."""
        if self.grade is not None:
            return f"be in a {'better' if self.gains else 'worse'} grade"
        return f"{'not ' if self.has_favorable else ''}be {decision}"

    def _otherwise(self, decision: str) -> str:
        other = called(self.counterfactual_group, self.quantities)
        score = score_text(self.counterfactual_score, self.threshold)
        opening = "With" if self.quantities else "Had they been in"
        sentence = f"{opening} {other} instead of {spoken(self.group)}, "
        flip = f"chance of {self._other_decision(decision).replace('be ', 'being ', 1)}"
        likelihood = chance(self.flip_probability)
        if self._may_be_noise:
            name, value = (flip, likelihood) if self._coded else (self._measure, score)
            return f"{sentence}the fitted equations put their {name} at {value}, but may err."
        if self._coded:
            return f"{sentence}their {flip} would be {likelihood}."
        sentence += f"their {self._measure} would be" if self.recorded else "they would score"
        sentence += f" {score} on average"
        if self.relative:
            sentence += f" ({self._size(self.effect)} {'higher' if self.effect > 0 else 'lower'})"
        if self.ranks:
            sentence += f", which ranks {self.ranks[1]:,}"
        if self.has_favorable is None:
            return f"{sentence}."
        return f"{sentence}, and their {flip} would be {likelihood}."

    def _label(self, decision: str) -> str:
        if not self.label_decides or self.has_favorable is None:
            return ""
        change = "be in another grade" if self.grade is not None else self._other_decision(decision)
        return f"With that label and nothing else changed, they would {change}."

    def _reasons(self) -> str:
        shares = [(name, share) for name, share in self.contributions.items() if share]
        if not shares:
            return f"Nothing that the {self._measure} goes by would make a difference."
        sign = np.sign(self.effect or shares[0][1])
        notable = [(n, s) for n, s in shares if abs(s) >= NOTABLE * abs(shares[0][1])]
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
            change = f"would {'' if certain else 'typically '}be {typical} instead of {factual}"
        elif likelihood > _SURE:
            change = f"would stay close to {factual}"
        else:
            change = f"is {factual} and has a chance of {chance(likelihood)} of being different"
        verb = "raises" if share > 0 else "lowers"
        size = self._size(share)
        return f"{spoken(name)}, which {change}; that {verb} the {self._measure} by {size}"

    def _size(self, effect: float) -> str:
        return f"{significant(100 * abs(effect), 3)}%" if self.relative else cell(abs(effect))

    def _change(self, name: Hashable) -> str:
        factual, typical, _ = self._values(name)
        change = f"may differ from {factual}" if factual == typical else f"{factual} to {typical}"
        return f"{spoken(name)} ({change})"

    def _values(self, name: Hashable) -> tuple[str, str, float]:
        factual, typical, likelihood = self.changes.to_numpy()[list(self.changes.index).index(name)]
        return value_text(factual), value_text(typical), likelihood

    def _table(self) -> Table:
        """Tabulate the changes, the largest contribution first."""
        names = self.changes.index.tolist()
        by_name = dict(zip(self.contributions.index.tolist(), self.contributions, strict=True))
        shares = np.array([by_name.get(name, np.nan) for name in names], dtype=float)
        scale, unit = (100, " (%)") if self.relative else (1, "")
        values, rows = self.changes.to_numpy(), []
        for i in np.argsort(-np.abs(shares), kind="stable"):
            factual, typical, likelihood = values[i]
            texts = value_text(factual), value_text(typical), chance(likelihood)
            rows.append([spoken(names[i]), *texts, cell(shares[i] * scale)])
        effect = f"effect on the {self._measure}{unit}"
        header = ["column", "as is", "typical counterpart", "chance of a change", effect]
        return Table(header, rows, of_numbers=[False, False, False, False, True])

    def _document(self) -> Document:
        sections = [
            Section("What would differ", [self._table()]),
            Section("Notes", [list(self.notes)]),
        ]
        return Document(f"Row {spoken(self.label)}", self.finding, sections, self.plot)


def favorable_score(favorable: Favorable, threshold: float, measure: str) -> str:
    """Say which scores get the favourable decision."""
    side = "above" if favorable == "high" else "at or below"
    return f"a {measure} {side} the cut-off of {significant(threshold)}"


def value_text(value: Any) -> str:
    """Write one of a person's values."""
    if pd.isna(value) is True:
        return "missing"
    return score_text(value, None) if pd.api.types.is_float(value) else cell(value)

"""The result of a decomposition, and how it reads."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import pandas as pd

from causalfair.engines.base import CounterfactualEngine
from causalfair.graph.display import in_brief
from causalfair.inputs.errors import listing
from causalfair.inputs.labels import spoken, within
from causalfair.inputs.notes import Note, of_kind
from causalfair.inputs.settings import Favorable
from causalfair.report import plots
from causalfair.report.document import Document, Result, Section, cell

_SIZEABLE = 0.1  # of the total
_NAMED = 6


@dataclass(frozen=True, eq=False, repr=False)
class Decomposition(Result):
    """The result of `decompose`.

    Attributes
    ----------
    total : float
        The mean score in `group` less that in `reference`. The next four add up to it.
    direct : float
        What changing the label alone does to the reference group's mean score.
    indirect : float
        What changing their mediators then does.
    spurious : float
        What the graph's confounders carry.
    outside : float
        The rest, where there are `outside_inputs` or `unlinked` columns; otherwise 0, and not
        shown. It may be an effect of the group.
    outside_inputs : tuple
        The model's inputs that the graph lacks, those associated with the group first.
    unlinked : tuple
        Columns behind the score in which the groups differ by more than the graph allows.
    by_mediator : Series
        Shapley shares of `indirect`, for the mediators that the score goes by. What a mediator
        passes on to another is credited to that one, as in ``explain``.
    baseline : Decomposition or None
        That of the `baseline` argument.
    amplification : DataFrame or None
        With a baseline, for each part: ``model``, ``baseline``, their ``difference``, and its
        95% interval from ``low`` to ``high``.
    notes : tuple of Note
        What the intervals cover, and cautions.
    """

    total: float
    direct: float
    indirect: float
    spurious: float
    by_mediator: pd.Series
    reference: Hashable
    group: Hashable
    n_reference: int
    n_group: int
    source: str
    threshold: float | None
    pos_label: Hashable | None
    favorable: Favorable
    n_boot: int
    engine: CounterfactualEngine
    baseline: "Decomposition | None"
    amplification: pd.DataFrame | None
    notes: tuple[Note, ...]
    _table: pd.DataFrame
    outside: float = 0.0
    outside_inputs: tuple[Hashable, ...] = ()
    unlinked: tuple[Hashable, ...] = ()
    _quantities: tuple[Hashable, ...] = ()

    @property
    def finding(self) -> str:
        """The result in plain words."""
        measure = "mean score" if self.threshold is None else f"share above {self.threshold:g}"
        size = f"{cell(abs(self.total))} {'lower' if self.total < 0 else 'higher'} than"
        unsure = ", within sampling error" if self.total and self._spans_zero("total") else ""
        group, reference = (within(g, self._quantities) for g in (self.group, self.reference))
        finding = (
            f"{group[0].upper()}{group[1:]} the {measure} is "
            f"{size if self.total else 'the same as'} {reference}{unsure}"
            f"{self._omitted()}; a {self.favorable} score is favourable. {self._parts()}"
        )
        if len(self.by_mediator) > 1 and self.by_mediator.any():
            top = self.by_mediator.abs().argmax()
            finding += (
                f" The mediator that carries most is {spoken(self.by_mediator.index[top])} "
                f"({cell(self.by_mediator.iloc[top])})."
            )
        return finding + self._comparison()

    def summary(self) -> pd.DataFrame:
        """A row per part and per mediator: its ``estimate``, and a 95% interval."""
        return self._table.copy()

    def plot(self, ax: Any = None) -> Any:
        """Draw each part with its interval, beside the baseline's if any, and return the Axes."""
        tables = {f"model: {self.source}": self._table}
        if self.baseline is not None:
            tables[f"baseline: {self.baseline.source}"] = self.baseline._table
        label = (
            f"{spoken(self.group)} less {spoken(self.reference)}, with 95% intervals "
            f"(a {self.favorable} score is favourable)"
        )
        return plots.parts(tables, label, ax)

    def _spans_zero(self, part: str) -> bool:
        return bool(self._table["low"][part] <= 0 <= self._table["high"][part])

    def _omitted(self) -> str:
        """A clause for the first sentence, where the outside part is sizeable or beyond chance."""
        if "outside" not in self._table.index:
            return ""
        low, high = self._table["low"]["outside"], self._table["high"]["outside"]
        if not (low > 0 or high < 0 or abs(self.outside) > _SIZEABLE * abs(self.total)):
            return ""
        ways = []
        if self.outside_inputs:
            ways.append(f"inputs that the graph lacks ({listing(self.outside_inputs, _NAMED)})")
        if self.unlinked:
            ways.append(
                f"links that the graph lacks (from the group to {listing(self.unlinked, _NAMED)})"
            )
        # In the words of the total, which the sentence gives without a sign.
        sign, way = (-1, "lower") if self.outside < 0 else (1, "higher")
        ends = sorted([sign * low, sign * high])
        interval = "" if pd.isna(low) else f" (95% interval {cell(ends[0])} to {cell(ends[1])})"
        verb = "may alone make" if self._spans_zero("outside") else "would alone make"
        return f", and {' and '.join(ways)} {verb} it {cell(abs(self.outside))} {way}{interval}"

    def _parts(self) -> str:
        start = f"Of this gap, {cell(self.direct)} is direct, {cell(self.indirect)} indirect"
        spurious = f"{cell(self.spurious)} spurious"
        if "outside" in self._table.index:
            return f"{start}, {spurious} and {cell(self.outside)} outside the graph."
        if self.spurious and of_kind(self.notes, "no_confounder"):
            spurious += " (chance or error of the fit, since the graph has no confounder)"
        return f"{start} and {spurious}."

    def _comparison(self) -> str:
        if self.baseline is None or self.amplification is None:
            return ""
        gap, other = self.amplification.loc["total"], self.baseline
        if gap["low"] <= 0 <= gap["high"]:
            verb = "is within sampling error of"
        elif self.total * other.total < 0:
            verb = "reverses"
        else:
            verb = "amplifies" if abs(self.total) > abs(other.total) else "reduces"
        return f" The model {verb} the gap of {cell(other.total)} in {other.source}."

    def _document(self) -> Document:
        positive = "" if self.pos_label is None else f", for class {self.pos_label!r}"
        apart = " apart from the outside part" if "outside" in self._table.index else ""
        assumptions = [
            f"The score comes from {self.source}{positive}. Group {spoken(self.reference)} has "
            f"{self.n_reference:,} rows and group {spoken(self.group)} has {self.n_group:,}; "
            f"{type(self.engine).__name__} was fitted on {self.engine.n_training_rows:,}.",
            f"The graph is right{apart}, and leaves out no common cause: "
            f"{in_brief(self.engine.graph)}",
        ]
        sections = [
            Section("Parts of the gap", [self._table]),
            Section("Against the baseline", [] if self.baseline is None else [self.amplification]),
            Section("Assumptions", [assumptions]),
            Section("Notes", [list(self.notes)]),
        ]
        return Document(
            "Decomposition of a gap", self.finding, sections, self.plot, publishable=True
        )

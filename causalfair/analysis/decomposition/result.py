"""The result of a decomposition, and how it reads."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import pandas as pd

from causalfair.engines.base import CounterfactualEngine
from causalfair.inputs.labels import spoken
from causalfair.inputs.notes import Note
from causalfair.inputs.settings import Favorable
from causalfair.report import causes
from causalfair.report.document import Document, Result, Section, cell


@dataclass(frozen=True, eq=False, repr=False)
class Decomposition(Result):
    """The result of `decompose`.

    Attributes
    ----------
    total : float
        The mean score in `group` less that in `reference`. The next three add up to it.
    direct : float
        What changing the label alone does to the reference group's mean score.
    indirect : float
        What changing their mediators then does.
    spurious : float
        The rest: the groups differ in columns that the sensitive one does not cause.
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

    @property
    def finding(self) -> str:
        """The result in plain words."""
        measure = "mean score" if self.threshold is None else f"share above {self.threshold:g}"
        size = f"{cell(abs(self.total))} {'lower' if self.total < 0 else 'higher'} than"
        finding = (
            f"In group {spoken(self.group)} the {measure} is "
            f"{size if self.total else 'the same as'} in group {spoken(self.reference)}; a "
            f"{self.favorable} score is favourable. Of this gap, {cell(self.direct)} is direct, "
            f"{cell(self.indirect)} indirect and {cell(self.spurious)} spurious."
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
        return causes.parts(tables, label, ax)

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
        assumptions = [
            f"The score comes from {self.source}{positive}. Group {spoken(self.reference)} has "
            f"{self.n_reference:,} rows and group {spoken(self.group)} has {self.n_group:,}; "
            f"{type(self.engine).__name__} was fitted on {self.engine.n_training_rows:,}.",
            f"The graph is right, and leaves out no common cause: {self.engine.graph}",
        ]
        sections = [
            Section("Parts of the gap", [self._table]),
            Section("Against the baseline", [] if self.baseline is None else [self.amplification]),
            Section("Assumptions", [assumptions]),
            Section("Notes", [list(self.notes)]),
        ]
        return Document("Decomposition of a gap", self.finding, sections)

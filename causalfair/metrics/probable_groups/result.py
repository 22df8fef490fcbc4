"""The result of `group_fairness` for groups that are known only as probabilities."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass

import pandas as pd

from causalfair.inputs.notes import Note
from causalfair.inputs.settings import Favorable
from causalfair.metrics.probable_groups.estimates import ASSUMPTIONS
from causalfair.report.document import Document, Result, Section
from causalfair.report.numbers import apart, cell, significant

_VERDICTS = {
    "passes": "All of that range passes the four-fifths rule.",
    "fails": "All of that range fails the four-fifths rule.",
    "inconclusive": "The four-fifths rule is inconclusive: that range reaches both sides of 0.8.",
}


@dataclass(frozen=True, eq=False, repr=False)
class ProbableGroupResult(Result):
    """The result of `group_fairness` with `group_probabilities`.

    Every figure is estimated in two ways, in ``<name>_weighted`` and ``<name>_linear``.
    ``<name>_low`` and ``<name>_high`` are the range that their two intervals span.

    Attributes
    ----------
    by_group : DataFrame
        The expected ``n``, and the rates and the mean score.
    disparities : DataFrame
        By (``metric``, ``group``): the ``difference`` from `reference`, and the ``ratio``.
    estimates : DataFrame
        By (``method``, ``metric``, ``group``): one method's ``value``, ``difference`` and
        ``ratio``, each with its own interval.
    criteria : DataFrame
        The worst ``gap``, which for ``four_fifths`` is a ratio. The ``verdict`` is ``"passes"`` or
        ``"fails"`` only if the whole range does.
    """

    by_group: pd.DataFrame
    disparities: pd.DataFrame
    estimates: pd.DataFrame
    criteria: pd.DataFrame
    reference: Hashable
    threshold: float | None
    favorable: Favorable
    tolerance: float | Mapping[str, float] | None
    confidence: float
    n_rows: int
    notes: tuple[Note, ...]

    @property
    def assumptions(self) -> dict[str, str]:
        """By method, what must be true for it to be right."""
        return dict(ASSUMPTIONS)

    @property
    def finding(self) -> str:
        """The result in plain words."""
        if self.threshold is None:
            what, row = "largest gap in mean scores", self.criteria.loc["weak_demographic_parity"]
            (weighted, linear, low, high), verdict = map(cell, row.iloc[:4]), ""
        else:
            what, row = "lowest impact ratio", self.criteria.loc["four_fifths"]
            if row.iloc[:2].isna().all():
                return "Nobody gets the favourable decision, so no impact ratio is defined."
            weighted, linear, low, high = (apart(value, 0.8) for value in row.iloc[:4])
            verdict = f" {_VERDICTS[row['verdict']]}"
        return (
            f"Groups are known only as probabilities. The {what} is {weighted} by the weighted "
            f"estimate and {linear} by the linear one, and their {100 * self.confidence:g}% "
            f"intervals span {low} to {high}.{verdict} If neither assumption holds, the truth may "
            "lie outside it."
        )

    def _document(self) -> Document:
        name = "mean_score" if self.threshold is None else "favorable_rate"
        rates = self.by_group.filter(like=name).rename(columns=lambda c: c.removeprefix(f"{name}_"))
        rates.insert(0, "expected n", self.by_group["n"].round().astype(int))
        criteria = self.criteria.rename(columns=lambda c: c.removeprefix("gap_"))
        rule = (
            ""
            if self.threshold is None
            else f" A decision is score > {significant(self.threshold)}."
        )
        assumptions = [
            *(
                f"The {method} estimate is right if, {text}."
                for method, text in ASSUMPTIONS.items()
            ),
            "Both need probabilities that are calibrated for these people.",
        ]
        settings = f"{self.n_rows:,} rows. A {self.favorable} score is favourable.{rule}"
        sections = [
            Section("Mean scores" if self.threshold is None else "Favourable rates", [rates]),
            Section("Criteria", [criteria.dropna(axis=1, how="all")]),
            Section("Assumptions", [assumptions]),
            Section("Notes", [[settings, *self.notes]]),
        ]
        return Document("Group fairness, from probabilities", self.finding, sections)

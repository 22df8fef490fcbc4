"""The result of `tradeoff`: its table, its efficient frontier and how they read."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from causalfair._utils.arrays import Floats, Ints
from causalfair.inputs.errors import InputError
from causalfair.inputs.notes import Note
from causalfair.inputs.settings import Favorable, check_choice
from causalfair.report.document import Document, Result, Section, cell
from causalfair.report.plots import frontier_plot

GROUP_MEASURES = {
    "demographic_parity": "demographic parity gap",
    "equal_opportunity": "equal opportunity gap",
    "equalized_odds": "equalized odds gap",
}
SCORE_MEASURES = {
    "weak_demographic_parity": "gap in mean scores",
    "strong_demographic_parity": "gap in the distribution of scores",
}
MEASURES = {
    **GROUP_MEASURES,
    "counterfactual_effect": "mean absolute counterfactual effect",
    "counterfactual_flips": "share of decisions that flip in the counterfactual",
    "lipschitz_ratio": "Lipschitz ratio (95th percentile)",
    "impact_ratio": "impact ratio",
    "counterfactual_harm": "share of people who would be favoured only in another group",
    **SCORE_MEASURES,
}
_SHORT = ("DP", "EOpp", "EOdds", "effect", "flips", "Lipschitz", "ratio", "harm", "means", "KS")
_HEADINGS = dict(zip(MEASURES, _SHORT, strict=True))


def unfairness(measure: str, values: Any) -> Any:
    """So that lower is fairer, also for the impact ratio."""
    return 1 - values if measure == "impact_ratio" else values


def unbeaten(performance: Floats, unfair: Floats) -> Ints:
    """The positions of the points that no other beats on both counts, fairest first."""
    order = np.lexsort([-performance, unfair])
    order = order[~np.isnan(performance[order]) & ~np.isnan(unfair[order])]
    good, bad = performance[order], unfair[order]
    no_worse = (good[:, None] >= good) & (bad[:, None] <= bad)
    return order[~(no_worse & ~no_worse.T).any(axis=0)]


@dataclass(frozen=True, eq=False, repr=False)
class Tradeoff(Result):
    """The result of `tradeoff`.

    Attributes
    ----------
    table : DataFrame
        By (``estimator``, ``setting``): each of `scoring`, and a classifier's ``accuracy``; the
        worst gaps between two groups, ``demographic_parity``, ``equal_opportunity`` and
        ``equalized_odds``, and for regressors ``weak_demographic_parity`` (of means) and
        ``strong_demographic_parity`` (of distributions); and the lowest ``impact_ratio``. All
        these have 95% intervals in ``<name>_low`` and ``<name>_high``. ``counterfactual_effect``,
        ``counterfactual_flips``, ``counterfactual_harm`` and ``lipschitz_ratio`` are means over
        folds. ``favorable_rate`` is the share of all people who get the favourable decision.
    folds : DataFrame
        A row for each ``estimator``, ``setting`` and ``fold``, with the same measures.
    scoring : tuple of str
        The columns of performance. The first sets the frontier.
    judged_by : {"y", "true_labels"}
        The labels behind accuracy and the error rates.
    notes : tuple of Note
        Why a figure is undefined, and other cautions.
    """

    table: pd.DataFrame
    folds: pd.DataFrame
    sensitive: tuple[Hashable, ...]
    pos_label: Hashable
    judged_by: str
    n_rows: int
    n_folds: int
    random_state: int
    notes: tuple[Note, ...]
    scoring: tuple[str, ...] = ("accuracy",)
    threshold: float | None = None
    favorable: Favorable = "high"
    weighted: bool = False

    def frontier(self, measure: str = "demographic_parity") -> pd.DataFrame:
        """The rows that no other beats in both performance and `measure`, fairest first.

        Where no decisions are made, demographic parity is that of the mean scores.
        """
        measure = self._resolved(measure)
        check_choice("measure", measure, MEASURES)
        if measure not in self._measured:
            raise InputError(f"`{measure}` was not measured. {' '.join(self.notes)}")
        performance, values = self.table[[self.scoring[0], measure]].to_numpy().T
        return self.table.iloc[unbeaten(performance, unfairness(measure, values))]

    def plot(self, ax: Any = None, *, measure: str = "demographic_parity") -> Any:
        """Draw performance against one measure, with the efficient frontier; return the Axes."""
        measure = self._resolved(measure)
        efficient, shown = self.frontier(measure), [measure, self.scoring[0]]
        judged = "" if self.judged_by == "y" else " on the true labels"
        performance = f"held-out {self.scoring[0]}{judged}"
        return frontier_plot(
            self.table[shown], efficient[shown], MEASURES[measure], performance, ax
        )

    @property
    def finding(self) -> str:
        """The result in plain words."""
        measure, scoring = self._resolved("demographic_parity"), self.scoring[0]
        if measure not in self._measured:
            return "The held-out rows are of one group, so no gap can be measured."
        efficient = self.frontier()
        if efficient.empty:
            return f"The {scoring} is undefined in some fold. Use fewer folds."

        def described(position: int) -> str:
            (name, setting), row = efficient.index[position], efficient.iloc[position]
            return (
                f"{name}{f' ({setting})' if setting else ''}, with {scoring} "
                f"{cell(row[scoring])} at a gap of {cell(row[measure])}"
            )

        parity = "demographic parity" if measure in GROUP_MEASURES else "mean scores"
        if efficient[scoring].nunique() == 1:
            return f"Best in both {scoring} and the gap in {parity} is {described(0)}."
        best = "most accurate" if scoring == "accuracy" else "best performer"
        return (
            f"The {best} is {described(-1)} in {parity}. The closest to parity is {described(0)}."
        )

    @property
    def _measured(self) -> list[str]:
        return [name for name in MEASURES if name in self.table and self.table[name].notna().any()]

    def _resolved(self, measure: str) -> str:
        undecided = self.pos_label is None and self.threshold is None
        return f"weak_{measure}" if undecided and measure == "demographic_parity" else measure

    def _settings(self) -> str:
        sentences = [
            "" if self.pos_label is None else f"The positive class is {self.pos_label!r}.",
            f"A {self.favorable} score is favourable.",
            "" if self.threshold is None else f"A decision is score > {self.threshold:g}.",
            "The figures are weighted." * self.weighted,
        ]
        return " ".join(filter(None, sentences))

    def _document(self) -> Document:
        table = self.table[[*self.scoring, *self._measured]].rename(columns=_HEADINGS)
        key = "; ".join(f"{_HEADINGS[name]}: {MEASURES[name]}" for name in self._measured)
        fairer = "Lower is fairer" + ", but for the ratio" * ("impact_ratio" in self._measured)
        settings = (
            f"{self.n_rows:,} rows held out in {self.n_folds} folds, and judged by "
            f"`{self.judged_by}`. {self._settings()}"
        )
        caution = "The best of many looks better than it is: confirm your choice on fresh rows."
        sections = [
            Section("Estimators", [table, f"{fairer}. {key}."]),
            Section("Notes", [[settings, caution, *self.notes]]),
        ]
        return Document(
            "Performance and fairness", self.finding, sections, self.plot, publishable=True
        )

"""The result of `tradeoff`: its table, its efficient frontier and how they read."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import pandas as pd

from causalfair.inputs.errors import InputError
from causalfair.inputs.notes import Note
from causalfair.inputs.settings import check_choice
from causalfair.report.document import Document, Result, Section, cell
from causalfair.report.frontier import frontier_plot

GROUP_MEASURES = {
    "demographic_parity": "demographic parity gap",
    "equal_opportunity": "equal opportunity gap",
    "equalized_odds": "equalized odds gap",
}
MEASURES = GROUP_MEASURES | {
    "counterfactual_effect": "mean absolute counterfactual effect",
    "counterfactual_flips": "share of decisions that flip in the counterfactual",
    "lipschitz_ratio": "Lipschitz ratio (95th percentile)",
}
_HEADINGS = dict(
    zip(MEASURES, ("DP", "EOpp", "EOdds", "effect", "flips", "Lipschitz"), strict=True)
)


@dataclass(frozen=True, eq=False, repr=False)
class Tradeoff(Result):
    """The result of `tradeoff`.

    Attributes
    ----------
    table : DataFrame
        By (``estimator``, ``setting``): ``accuracy``; the worst gaps between two groups,
        ``demographic_parity``, ``equal_opportunity`` and ``equalized_odds``; and
        ``counterfactual_effect``, ``counterfactual_flips`` and ``lipschitz_ratio``. The first
        four pool the held-out rows, and have 95% intervals in ``<name>_low`` and
        ``<name>_high``. The others are means over folds.
    folds : DataFrame
        A row for each ``estimator``, ``setting`` and ``fold``, with the same measures.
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

    def frontier(self, measure: str = "demographic_parity") -> pd.DataFrame:
        """The rows that no other beats in both accuracy and `measure`, fairest first."""
        check_choice("measure", measure, MEASURES)
        rows = self.table.dropna(subset=[measure])
        if rows.empty:
            raise InputError(f"`{measure}` was not measured. {' '.join(self.notes)}")
        rows = rows.sort_values([measure, "accuracy"], ascending=[True, False])
        accuracy, unfairness = rows[["accuracy", measure]].to_numpy().T
        no_worse = (accuracy[:, None] >= accuracy) & (unfairness[:, None] <= unfairness)
        return rows[~(no_worse & ~no_worse.T).any(axis=0)]

    def plot(self, ax: Any = None, *, measure: str = "demographic_parity") -> Any:
        """Draw accuracy against one measure, with the efficient frontier; return the Axes."""
        efficient, shown = self.frontier(measure), [measure, "accuracy"]
        accuracy = "held-out accuracy" + ("" if self.judged_by == "y" else " on the true labels")
        return frontier_plot(self.table[shown], efficient[shown], MEASURES[measure], accuracy, ax)

    @property
    def finding(self) -> str:
        """The result in plain words."""
        if self.table["demographic_parity"].isna().all():
            return "The held-out rows are of one group, so no gap can be measured."
        efficient = self.frontier()

        def described(position: int) -> str:
            (name, setting), row = efficient.index[position], efficient.iloc[position]
            return (
                f"{name}{f' ({setting})' if setting else ''}, with accuracy "
                f"{cell(row['accuracy'])} at a gap of {cell(row['demographic_parity'])}"
            )

        if efficient["accuracy"].nunique() == 1:
            return f"Best in both accuracy and demographic parity is {described(0)}."
        return (
            f"The most accurate is {described(-1)} in demographic parity. The closest to parity "
            f"is {described(0)}."
        )

    def _document(self) -> Document:
        measured = [name for name in MEASURES if self.table[name].notna().any()]
        table = self.table[["accuracy", *measured]].rename(columns=_HEADINGS)
        key = "; ".join(f"{_HEADINGS[name]}: {MEASURES[name]}" for name in measured)
        settings = (
            f"{self.n_rows:,} rows held out in {self.n_folds} folds, and judged by "
            f"`{self.judged_by}`. The positive class is {self.pos_label!r}."
        )
        caution = "The best of many looks better than it is: confirm your choice on fresh rows."
        sections = [
            Section("Estimators", [table, f"Lower is fairer. {key}."]),
            Section("Notes", [[settings, caution, *self.notes]]),
        ]
        return Document("Accuracy and fairness", self.finding, sections)

"""The result of `compare_models`, and how it reads."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import pandas as pd

from causalfair.analysis.tradeoff.result import MEASURES
from causalfair.analysis.tradeoff.trial import ENDS
from causalfair.inputs.errors import listing
from causalfair.inputs.labels import spoken
from causalfair.inputs.notes import Note
from causalfair.inputs.settings import Favorable
from causalfair.report.document import Document, Result, Section, cell, people
from causalfair.report.plots import COLOURS, GREY, axes, finish, literal

_MEANINGS = MEASURES | {
    "impact_ratio": "lowest favourable rate over the highest",
    "harmed": "share of people who are flagged as harmed",
}
_NAMES = {
    "counterfactual_harm": "counterfactual harm",
    "counterfactual_effect": "the mean counterfactual effect",
    "impact_ratio": "the impact ratio",
    "weak_demographic_parity": "the gap in mean scores",
}


@dataclass(frozen=True, eq=False, repr=False)
class ModelComparison(Result):
    """The result of `compare_models`.

    Attributes
    ----------
    table : DataFrame
        By model: each of `scoring`; the measures of `Tradeoff` that the inputs allow, such as
        ``impact_ratio``, ``equalized_odds`` and ``counterfactual_harm``; and the share flagged as
        ``harmed``. Each has a 95% interval in ``_low`` and ``_high``.
    differences : DataFrame
        By (``model``, ``measure``): the ``difference`` from `baseline`, with a paired 95% interval
        in ``difference_low`` and ``difference_high``. Each interval holds alone.
    by_group : DataFrame
        By (``model``, ``group``): ``n``; the ``favorable_rate``, or without decisions the
        ``mean_score``; its ``ratio`` to that of `reference`; its ``change`` from `baseline`, with
        an interval; how many rows ``gain`` and ``lose``; and the counterfactual harm.
    people : DataFrame
        On the data's index, those whose decision differs from the baseline's, or without decisions
        their score: ``model``, ``group``, ``baseline_score``, ``score`` and whether one ``gains``.
    baseline : name
        The first model.
    thresholds : dict
        By model.
    """

    table: pd.DataFrame
    differences: pd.DataFrame
    by_group: pd.DataFrame
    people: pd.DataFrame
    baseline: Hashable
    reference: Hashable
    scoring: tuple[str, ...]
    thresholds: dict[Hashable, float | None]
    favorable: Favorable
    n_rows: int
    notes: tuple[Note, ...]

    @property
    def finding(self) -> str:
        """The result in plain words."""
        found = [self._of(position) for position in range(1, len(self.table))]
        return " ".join([*found, *(note for note in self.notes if note.severity == "warning")])

    def plot(self, ax: Any = None) -> Any:
        """Draw each difference from the baseline with its interval, and return the Axes."""
        ax, legend, count = axes(ax), {}, len(self.table) - 1
        for i, name in enumerate(self.table.index[1:]):
            rows, colour = self._changes(i + 1), COLOURS[i % len(COLOURS)]
            value, low, high = rows.to_numpy().T
            heights = [row + 0.6 * ((i + 0.5) / count - 0.5) for row in range(len(rows))]
            ax.hlines(heights, low, high, color=colour)
            legend[name] = ax.plot(value, heights, "o", color=colour)[0]
        better = ["higher" if self._more_is_better(m) else "lower" for m in rows.index]
        labels = [literal(f"{m} ({b} is better)") for m, b in zip(rows.index, better, strict=True)]
        ax.set_yticks(range(len(rows)), labels)
        ax.axvline(0, color=GREY, linewidth=1, zorder=0)
        ax.invert_yaxis()
        return finish(ax, f"difference from {spoken(self.baseline)}", "", legend)

    def _more_is_better(self, measure: str) -> bool:
        return measure in (*self.scoring, "impact_ratio")

    def _changes(self, position: int) -> pd.DataFrame:
        size = len(self.differences) // (len(self.table) - 1)
        return self.differences.iloc[(position - 1) * size : position * size].droplevel(0)

    def _of(self, position: int) -> str:
        name, changes = self.table.index[position], self._changes(position)
        opening = f"From {listing([self.baseline])} to {listing([name])}"
        size = len(self.by_group) // len(self.table)
        gain, lose = self.by_group.iloc[position * size :][:size][["gain", "lose"]].sum()
        if not (gain or lose or changes.fillna(0).any(axis=None)):
            return f"{opening}, nothing changes."
        decides = self.thresholds[name] is not None
        measures = ["impact_ratio", "counterfactual_harm"]
        if not decides:
            measures = ["weak_demographic_parity", "counterfactual_effect"]
        clauses = []
        for measure in changes.dropna().index.intersection(
            [*self.scoring[:1], *measures], sort=False
        ):
            (_, low, high), levels = changes.loc[measure], self.table[measure]
            verdict = "better" if (low > 0) == self._more_is_better(measure) else "worse"
            clauses.append(
                f"{_NAMES.get(measure, measure)} goes from {cell(levels.iloc[0])} to "
                f"{cell(levels.iloc[position])} "
                f"({'no clear change' if low <= 0 <= high else verdict})"
            )
        what = "the favourable decision" if decides else "in score"
        moved = f"{people(int(gain))} would gain {what}, and {int(lose):,} would lose"
        return (
            f"{opening}, {'; '.join(clauses) or 'nothing is measured'}. {moved}{' it' * decides}."
        )

    def _document(self) -> Document:
        measures = list(self.table.columns[:: len(ENDS)])
        table = self.table[measures].T.rename_axis(index="measure", columns=None)
        for position in range(1, len(self.table)):
            heading = "change" + f" to {spoken(self.table.index[position])}" * (len(self.table) > 2)
            table[f"{heading} (95% interval)"] = [
                f"{cell(value)} ({cell(low)} to {cell(high)})"
                for value, low, high in self._changes(position).to_numpy()
            ]
        key = "; ".join(f"{name}: {_MEANINGS[name]}" for name in measures if name in _MEANINGS)
        cuts = {name: cut for name, cut in self.thresholds.items() if cut is not None}
        rules = ", ".join(f"{cut:g} for {listing([name])}" for name, cut in cuts.items())
        method = [
            f"{self.n_rows:,} rows. A {self.favorable} score is favourable."
            + f" A decision is score > {rules}." * bool(cuts),
            "The intervals hold only if no model was trained or chosen on these rows.",
            "The counterfactual figures rest on the graph, and keep the harm that fitting error "
            "adds, which an audit's expected counts take off.",
        ]
        groups = self.by_group.drop(columns=["change_low", "change_high"])
        sections = [
            Section("Models", [table, f"{key}."]),
            Section("Groups", [groups, f"Ratios are to group {listing([self.reference])}."]),
            Section("Notes", [[*method, *self.notes]]),
        ]
        return Document("Models compared", self.finding, sections, self.plot, publishable=True)

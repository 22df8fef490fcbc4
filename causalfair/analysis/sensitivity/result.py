"""The result of a sensitivity analysis, and how it reads."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from causalfair.counterfactuals.options import Settings
from causalfair.engines.base import CounterfactualEngine
from causalfair.graph.display import in_brief
from causalfair.inputs.errors import listing
from causalfair.inputs.labels import spoken
from causalfair.inputs.notes import Note
from causalfair.report import plots
from causalfair.report.document import Document, Personal, Result, Section, people

_SHOWN = 10
_MEANINGS = {
    "confounding": "Confounding is the correlation that a hidden cause gives mediators' noises.",
    "rank": "Rank is 1 less the correlation of a person's noise between the two worlds.",
    "coupling": "Coupling counts the verdicts that some pairing of a mediator's levels overturns.",
}


@dataclass(frozen=True, eq=False, repr=False)
class Sensitivity(Result):
    """The result of `sensitivity`. Everyone keeps the audit's counterfactual group throughout.

    Attributes
    ----------
    individuals : DataFrame
        The audit's ``group``, ``score``, ``counterfactual_group``, ``effect`` and ``flagged``;
        ``effect_min`` and ``effect_max`` over all that was tried; what it takes to overturn the
        verdict, flagged or not; and ``robust``, where nothing did.
        ``confounding_to_overturn`` and ``rank_to_overturn`` are the least strength tried that
        does it, and infinite if none does. ``rival_overturns`` and ``coupling_overturns`` say
        whether any does. A departure that was skipped gives missing values.
    effects, flags : dict of DataFrame
        For ``"confounding"`` and ``"rank"`` a column per strength, and for ``"rival"`` one per
        graph.
    bounds : dict of DataFrame
        By discrete mediator: ``effect_low``, ``effect_high``, ``flip_low`` and ``flip_high``
        over all its couplings.
    skipped : dict
        Why a departure was not tried.
    """

    individuals: pd.DataFrame
    effects: dict[str, pd.DataFrame]
    flags: dict[str, pd.DataFrame]
    bounds: dict[Hashable, pd.DataFrame]
    skipped: dict[str, str]
    settings: Settings
    engine: CounterfactualEngine
    n_rows: int
    notes: tuple[Note, ...]
    _table: pd.DataFrame

    @property
    def flagged(self) -> pd.DataFrame:
        """The rows that the audit flags, those that are easiest to overturn first."""
        rows = self.individuals[self.individuals["flagged"].fillna(False).astype(bool)]
        least = rows[["confounding_to_overturn", "rank_to_overturn"]].min(axis=1).fillna(np.inf)
        return rows.iloc[np.lexsort([rows["robust"].fillna(True).to_numpy(dtype=bool), least])]

    @property
    def finding(self) -> str:
        """The result in plain words."""
        rows, flagged = self.individuals, self.flagged
        if self._table.empty:
            return "No departure from the assumptions could be tried."
        if rows["effect"].isna().all():
            return "Nobody can be judged: no other group is large enough. Pass `to`."
        if not self.settings.can_flag:
            text = self.settings.effect_text
            return (
                f"Effects are {text(rows['effect'].abs().mean())} in size on average, and range "
                f"over {text((rows['effect_max'] - rows['effect_min']).mean())} under the "
                "departures tried. Pass `threshold` or `tolerance` to flag anyone."
            )
        lost, others = self._table["flags_lost"], int((~rows["robust"]).sum())
        others -= int((~flagged["robust"]).sum())
        gained = f" Under some departure, {others:,} more could be flagged." if others else ""
        if flagged.empty:
            return f"The audit flags none of {people(self.n_rows)}." + (
                gained or " No departure tried changes that."
            )
        finding = (
            f"Of {people(len(flagged))} flagged, {int(flagged['robust'].sum()):,} stay flagged "
            "under every departure tried."
        )
        if lost.max():
            kind, setting = lost.index[lost.argmax()]
            finding += f" The most flags, {int(lost.max()):,}, fall to {_named(kind, setting)}."
        return finding + gained

    def summary(self) -> pd.DataFrame:
        """A row per case: how far effects move on average, and the flags lost and gained."""
        return self._table.copy()

    def plot(self, ax: Any = None) -> Any:
        """Draw the share of flags that each case overturns, and return the Axes.

        Where nobody is flagged, draw how far the effects move.
        """
        values, label = self._table["mean_change"], "mean absolute change in the effect"
        if count := len(self.flagged):
            values, label = (
                self._table["flags_lost"] / count,
                f"share of {count:,} flags overturned",
            )
        curves: dict[str, dict[float, float]] = {}
        levels = {}
        for (kind, setting), value in values.items():
            if kind == "rank":
                curves.setdefault("weaker ranks", {0.0: 0.0})[setting] = value
            elif kind != "confounding":
                levels[_named(kind, setting)] = value
            elif setting:
                name = f"hidden confounding, {'positive' if setting > 0 else 'negative'}"
                curves.setdefault(name, {0.0: 0.0})[abs(setting)] = value
        lines = {name: pd.Series(points).sort_index() for name, points in curves.items()}
        return plots.departures(lines, levels, label, ax)

    def _document(self) -> Document:
        table, flagged = self._table, self.flagged
        kinds = {kind for kind, _ in table.index}
        meanings = [meaning for kind, meaning in _MEANINGS.items() if kind in kinds]
        shown = (
            flagged.head(_SHOWN)
            .dropna(axis=1, how="all")
            .drop(columns=["counterfactual_group", "flagged", "robust"], errors="ignore")
        )
        shown = shown.rename(columns=lambda name: name.split("_to_")[0].split("_overturns")[0])
        shown = self.settings.shown(shown)
        fragile = [
            f"The first {len(shown)} of {len(flagged):,}; `.flagged` has all. A strength is the "
            "least tried that overturns the flag.",
            shown.astype(object).mask(shown.isin([np.inf]), "none"),
        ]
        settings = self.settings
        assumptions = [
            f"A {settings.favorable} score is favourable. Each departure is tried on its own, and "
            "everyone keeps the audit's counterfactual group.",
            f"{type(self.engine).__name__} was fitted on {self.engine.n_training_rows:,} rows, "
            f"with the graph {in_brief(self.engine.graph)}",
        ]
        if settings.relative:
            assumptions.append(
                "Effects, and changes in them, are shares of each person's own score."
            )
        if settings.resolving:
            assumptions.append(f"Accepted as fair, and so held: {listing(settings.resolving, 30)}.")
        sections = [
            Section("Departures", [table.dropna(axis=1, how="all"), meanings]),
            Section(
                "Flags that are easiest to overturn",
                [*map(Personal, fragile)] if len(flagged) else [],
            ),
            Section("Not tried", [[f"{kind}: {why}" for kind, why in self.skipped.items()]]),
            Section("Assumptions", [assumptions]),
            Section("Notes", [list(self.notes)]),
        ]
        return Document(
            "Sensitivity of the audit", self.finding, sections, self.plot, publishable=True
        )


def _named(kind: str, setting: Any) -> str:
    if kind == "rival":
        return f"the rival {setting!r}"
    if kind == "coupling":
        return f"some coupling of {spoken(setting)}"
    return f"{'hidden confounding' if kind == 'confounding' else 'ranks weaker'} at {setting:g}"

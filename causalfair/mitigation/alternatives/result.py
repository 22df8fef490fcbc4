"""The result of `find_alternatives`, and how it reads."""

from collections.abc import Hashable
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from causalfair._utils.arrays import Bools
from causalfair.inputs.errors import InputError, listing
from causalfair.inputs.notes import Note
from causalfair.inputs.settings import Favorable, check_choice, check_number
from causalfair.mitigation.alternatives.model import Alternative
from causalfair.mitigation.alternatives.search import N_FOLDS, ORIGINAL
from causalfair.report.document import Document, Result, Section, cell
from causalfair.report.plots import COLOURS, GREY, axes, finish
from causalfair.scorecard.card import MEASURES, efficient

_USUAL_LOSS = 0.01  # of the original's performance


@dataclass(frozen=True, eq=False, repr=False)
class Alternatives(Result):
    """The result of `find_alternatives`.

    Attributes
    ----------
    table : DataFrame
        By candidate, on rows that did not train it: each of `scoring`, and the measures of
        `Tradeoff`, with 95% intervals in ``_low`` and ``_high``. For the first of `scoring` and for
        `goal`, ``<name>_change`` is the difference from ``"original"``, with a paired interval.
        That is your estimator as it was given, trained without the sensitive columns.
    record : DataFrame
        All that was tried, in order: its ``method``, the ``change`` that was made, its ``status``,
        the ``seconds`` of its fit, and its figures in the search and in `table`.
    held_out : array of bool
        The rows of `X` that the search never saw; none if it cross-validated them all.
    n_training, n_validation : int
        The rows that trained every candidate, and those that steered the search.
    n_repeats : int
        How often the search cross-validated; 0 for a single split.
    n_holdout : int
        The rows of your own `holdout`, on which `table` was then measured and nothing is chosen.
    n_compared : int
        For how many candidates the intervals of changes hold together. So they hold for the one
        that is chosen from `table`, too.
    matched_rate : bool
        Whether candidates were made to give the favourable decision as often as the original.
    """

    table: pd.DataFrame
    record: pd.DataFrame
    goal: str
    scoring: tuple[str, ...]
    sensitive: tuple[Hashable, ...]
    held_out: Bools
    n_training: int
    n_validation: int
    threshold: float | None
    pos_label: Hashable | None
    favorable: Favorable
    random_state: int
    notes: tuple[Note, ...]
    _models: dict[str, Alternative]
    n_repeats: int = 0
    n_holdout: int = 0
    n_compared: int = 1
    matched_rate: bool = False

    def frontier(self) -> pd.DataFrame:
        """Select the rows of `table` that no other beats in performance and goal, fairest first."""
        return efficient(self.table, self.scoring[0], self.goal)

    def model(self, candidate: str) -> Alternative:
        """Give the fitted model of a row of `table`."""
        check_choice("candidate", candidate, self._models)
        return deepcopy(self._models[candidate])

    def choose(self, max_loss: float | None = None) -> str:
        """Name the fairest candidate that loses at most `max_loss`.

        The loss is in the units of the first of `scoring`; by default 1% of the original's figure.
        It goes by `table`, or with your own `holdout` by the search's figures in `record`.
        """
        check_number("max_loss", max_loss, minimum=0)
        points, scoring = self._chosen_from, self.scoring[0]
        frontier = efficient(points, scoring, self.goal)
        if frontier.empty:
            raise InputError(f"The {scoring} or the goal is undefined for every candidate.")
        least = points.at[ORIGINAL, scoring] - (self._usual_loss if max_loss is None else max_loss)
        within = frontier[frontier[scoring] >= least - 1e-12]
        return ORIGINAL if within.empty else str(within.index[0])

    def best(self, max_loss: float | None = None) -> Alternative:
        """Give the fitted model of the candidate that `choose` names."""
        return self.model(self.choose(max_loss))

    def plot(self, ax: Any = None) -> Any:
        """Draw performance against the goal, with the frontier's intervals; return the Axes."""
        ax, frontier, x, y = axes(ax), self.frontier(), self.goal, self.scoring[0]
        limits = frontier.reindex(columns=[f"{n}_{end}" for n in (x, y) for end in ("low", "high")])
        ax.hlines(frontier[y], *limits.to_numpy().T[:2], color=COLOURS[0], alpha=0.25)
        ax.vlines(frontier[x], *limits.to_numpy().T[2:], color=COLOURS[0], alpha=0.25)
        legend = {
            "other candidates": ax.plot(self.table[x], self.table[y], "o", ms=4, color=GREY)[0],
            "frontier, with 95% intervals": ax.plot(
                frontier[x], frontier[y], "o-", color=COLOURS[0]
            )[0],
        }
        marked = {ORIGINAL: ("s", COLOURS[1])}
        if len(frontier):
            marked.setdefault(self.choose(), ("D", COLOURS[2]))
        for name, (marker, colour) in marked.items():
            point = self.table.loc[name, [x, y]]
            legend[name] = ax.plot(*point, marker, ms=9, color=colour)[0]
        fairer = "higher" if x == "impact_ratio" else "lower"
        return finish(ax, f"{MEASURES[x]} ({fairer} is fairer)", f"held-out {y}", legend)

    @property
    def finding(self) -> str:
        """The result in plain words."""
        return " ".join([self._found(), *(n for n in self.notes if n.severity == "warning")])

    @property
    def _chosen_from(self) -> pd.DataFrame:
        if not self.n_holdout:
            return self.table
        searched = self.record.loc[self.table.index].filter(like="validation_")
        return searched.rename(columns=lambda name: name.removeprefix("validation_"))

    @property
    def _usual_loss(self) -> float:
        return _USUAL_LOSS * abs(float(self._chosen_from.at[ORIGINAL, self.scoring[0]]))

    def _found(self) -> str:
        if self.frontier().empty:
            return f"The {self.scoring[0]} or the goal is undefined for every candidate."
        name, goal, scoring = self.choose(), self.goal, self.scoring[0]
        old, new = self.table.loc[ORIGINAL], self.table.loc[name]
        within = f"Within a loss of {cell(self._usual_loss)} in {scoring}"
        unproven = "That does not show that there is none."
        if name == ORIGINAL:
            return (
                f"{within}, the search found no fairer model than the original, whose "
                f"{MEASURES[goal]} is {cell(old[goal])}. {unproven}"
            )
        where = "On held-out rows" if self.held_out.any() else "In cross-validation"
        if self.n_holdout:
            where = "On your holdout"
        ranges = {n: (new[f"{n}_change_low"], new[f"{n}_change_high"]) for n in (goal, scoring)}
        doubt = "" if np.prod(ranges[goal]) > 0 else ", which may be chance"
        first, second = ("{} to {}".format(*map(cell, ranges[n])) for n in (goal, scoring))
        sure = "With 95% confidence"
        if self.n_compared > 1:
            sure = f"It is the best of {self.n_compared}, which flatters it. Allowing for that"
        text = (
            f"{within}, the fairest model found is {name!r}. {where} it takes the "
            f"{MEASURES[goal]} from {cell(old[goal])} to {cell(new[goal])}{doubt}, and {scoring} "
            f"from {cell(old[scoring])} to {cell(new[scoring])}. {sure}, the first changes by "
            f"{first}, and the second by {second}."
        )
        if "favorable_rate" in new:
            rates = f"{new['favorable_rate']:.1%} of people, against {old['favorable_rate']:.1%}"
            text += f" It gives the favourable decision to {rates}."
        return text

    def _document(self) -> Document:
        names = list(dict.fromkeys([*self.frontier().index, ORIGINAL]))
        rows, shown = self.table.loc[names], {}
        for name in (self.goal, self.scoring[0]):
            ends = rows[[f"{name}_change{end}" for end in ("", "_low", "_high")]].to_numpy()
            shown[name] = rows[name]
            shown[f"change in {name}"] = ["{} ({} to {})".format(*map(cell, row)) for row in ends]
        table = pd.DataFrame(shown).join(rows.filter(["favorable_rate"]))
        counts = self.record["method"].value_counts(sort=False).drop(ORIGINAL)
        key = "Changes are from the original, with paired 95% intervals"
        if self.n_compared > 1:
            key += " that hold for all candidates together"
        notes = [
            *self._method(),
            f"No candidate reads {listing(self.sensitive)} when it predicts; nor does 'original', "
            "which is your estimator retrained. Reweighting uses the groups in training, can lean "
            "on their proxies, and leaves scores that are not calibrated.",
            f"Tried: {', '.join(f'{n} {kind}' for kind, n in counts.items()) or 'nothing else'}. "
            "`record` lists all, and says why any is left out here.",
            *self.notes,
        ]
        sections = [Section("Frontier", [table, f"{key}."]), Section("Notes", [notes])]
        return Document(
            "Less discriminatory alternatives", self.finding, sections, self.plot, publishable=True
        )

    def _method(self) -> list[str]:
        """Say which rows did what, and how decisions are made."""
        rows = (
            f"Candidates were trained on {self.n_training:,} rows and steered on "
            f"{self.n_validation:,} others."
        )
        if self.n_repeats:
            times = "once" if self.n_repeats == 1 else f"{self.n_repeats} times"
            rows = (
                f"Candidates were cross-validated {times} on {self.n_training:,} rows, in "
                f"{N_FOLDS} folds, and then trained on them all."
            )
        if judged := self.n_holdout or self.held_out.sum():
            rows += f" The figures are of {judged:,} further rows."
        if self.n_holdout:
            rows += " Nothing was chosen on those, so the choice need not lie on their frontier."
        else:
            rows += " The choice rests on the same figures: confirm it on fresh rows."
        decisions = f"A {self.favorable} score is favourable."
        if self.threshold is not None:
            decisions += f" A decision is score > {self.threshold:g}."
        if self.matched_rate:
            decisions += (
                " Each candidate's scores are moved to give the original's favourable rate."
            )
        return [rows, decisions]

"""How a counterfactual audit reads, whether its rows are in memory or on a cluster."""

from abc import abstractmethod
from collections.abc import Hashable, Iterator
from copy import deepcopy
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from causalfair._utils.arrays import Bools, Ints
from causalfair.analysis.core.adaptive_draws import first_draws
from causalfair.analysis.core.question import Question
from causalfair.analysis.core.settings import Settings
from causalfair.analysis.counterfactual.explanation import Explanation
from causalfair.engines.base import CounterfactualEngine
from causalfair.inputs.errors import listing
from causalfair.inputs.labels import group_index, spoken
from causalfair.inputs.notes import Note
from causalfair.inputs.settings import Favorable
from causalfair.report import plots
from causalfair.report.document import Document, Result, Section, cell, people

_MARKS = ["flagged", "harmed", "borderline", "extrapolated"]
_SHOWN = 10
_OFTEN = 0.05
_STABLE = 0.9
_HEADINGS = {
    "group": "group",
    "score": "score",
    "counterfactual_group": "if in",
    "counterfactual_score": "score there",
    "effect": "effect",
    "flip_probability": "flip chance",
    "flag_stability": "stability",
    "harmed": "harmed",
    "extrapolated": "extrapolated",
}


def marked(individuals: pd.DataFrame, column: str) -> Bools:
    return np.asarray(individuals[column].fillna(False), dtype=bool)


def worst_first(flagged: pd.DataFrame) -> Ints:
    keys = [flagged["effect"].abs(), flagged["flip_probability"].fillna(0), flagged["harmed"]]
    return np.lexsort([-key.to_numpy(dtype=float) for key in keys])


def totals(individuals: pd.DataFrame, group: Ints) -> pd.DataFrame:
    """Sums by group, which add up over parts of a table. A sum of nothing is missing."""
    effect = individuals["effect"]
    terms = individuals[["score", "effect", *_MARKS]].assign(
        n=1, size=effect.abs(), moved=effect.notna(), judged=individuals["flagged"].notna()
    )
    return terms.groupby(group).sum(min_count=1)


class Findings(Result):
    if TYPE_CHECKING:  # fields in one kind of result, and properties in the other

        @property
        def _question(self) -> Question: ...

        @property
        def notes(self) -> tuple[Note, ...]: ...

    @property
    @abstractmethod
    def n_rows(self) -> int: ...

    @property
    @abstractmethod
    def flagged(self) -> pd.DataFrame: ...

    @abstractmethod
    def explain(self, label: Hashable, *, to: Hashable | None = None) -> Explanation: ...

    @property
    @abstractmethod
    def _totals(self) -> pd.DataFrame: ...

    @abstractmethod
    def _plotted(self) -> tuple[pd.DataFrame, Ints]:
        """The individuals to draw, and their groups."""

    @abstractmethod
    def _explained(self, count: int) -> tuple[int, Iterator[Explanation]]:
        """Explanations for up to `count` of the worst flagged, and how many there are."""

    @property
    def settings(self) -> Settings:
        """The arguments, with defaults resolved."""
        return self._question.settings

    @property
    def threshold(self) -> float | None:
        """The threshold that was used, if any."""
        return self.settings.threshold

    @property
    def favorable(self) -> Favorable:
        """Whether a high or a low score is good for the person."""
        return self.settings.favorable

    @property
    def engine(self) -> CounterfactualEngine:
        """The fitted engine."""
        return self._question.engine

    @property
    def finding(self) -> str:
        """The result in plain words."""
        sums = self._totals
        share = sums["extrapolated"].sum() / self.n_rows
        doubt = f" For {share:.0%} of people the counterfactual is extrapolated beyond the data."
        return self._verdict(sums) + (doubt if share > _OFTEN else "")

    def _verdict(self, sums: pd.DataFrame) -> str:
        settings, sensitive = self.settings, " and ".join(map(str, self._question.groups.columns))
        other = "different" if settings.to is None else spoken(settings.to)
        had = f"had their {sensitive} been {other}"
        if not sums["moved"].any():
            return "Nobody can be judged: no other group is large enough. Pass `to`."
        if not settings.can_flag:
            return (
                f"People's scores would differ by {cell(sums['size'].sum() / sums['moved'].sum())} "
                f"on average {had}. Pass `threshold` or `tolerance` to flag anyone."
            )
        ways = [] if settings.threshold is None else ["a different decision"]
        if settings.tolerance is not None:
            ways.append(f"a score that differs by over {settings.tolerance:g}")
        judged, flagged, harmed = (
            int(sums[name].sum()) for name in ("judged", "flagged", "harmed")
        )
        would = f"would probably have had {' or '.join(ways)} {had}."
        if not flagged:
            return f"None of {people(judged)} {would}"
        finding = f"{flagged:,} of {people(judged)} ({flagged / judged:.1%}) {would} "
        if not harmed:
            return finding + "None of them would have been better off."
        most = sums["harmed"].max()
        share = "all" if most == harmed else f"{most:,} of them"
        return finding + (
            f"Of those, {harmed:,} would have been better off, {share} in group "
            f"{spoken(self._question.groups.labels[sums['harmed'].idxmax()])}."
        )

    def summary(self) -> pd.DataFrame:
        """A row per group: its size, mean effect, and how many are flagged and harmed."""
        question, sums = self._question, self._totals
        table = sums[["n"]].assign(
            mean_score=sums["score"] / sums["n"],
            mean_effect=sums["effect"] / sums["moved"],
            mean_absolute_effect=sums["size"] / sums["moved"],
            **sums[_MARKS],
            flag_rate=(sums["flagged"] / sums["judged"]).astype(float),
        )
        labels = [question.groups.labels[group] for group in table.index]
        return table.set_axis(group_index(labels, question.groups.columns))

    def plot(self, ax: Any = None) -> Any:
        """Draw each score against its counterfactual, and return the Axes."""
        rows = self._plotted()[0]
        flagged, harmed = marked(rows, "flagged"), marked(rows, "harmed")
        kinds = {
            "not flagged": ~flagged,
            "flagged, favoured": flagged & ~harmed,
            "flagged, harmed": harmed,
        }
        points = {k: rows.loc[own, ["score", "counterfactual_score"]] for k, own in kinds.items()}
        return plots.score_scatter(points, self.threshold, ax)

    def __copy__(self) -> Self:
        """Unlike a pickle, a copy keeps every column."""
        return self._with(vars(self))

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self._with(deepcopy(vars(self), memo))

    def _with(self, state: dict[str, Any]) -> Self:
        other = object.__new__(type(self))
        vars(other).update(state)
        return other

    def _in_memory(self) -> pd.DataFrame:
        """The data, or a sample of them."""
        return self._question.data

    def _doubts(self) -> str:
        flagged = self.flagged
        doubts = [
            f"{count:,} {meaning}"
            for name, meaning in (
                ("borderline", "could go the other way with other draws (borderline)"),
                ("extrapolated", "would resemble nobody in the other group (extrapolated)"),
            )
            if (count := int(flagged[name].sum()))
        ]
        if self.settings.n_boot and (shaky := int((flagged["flag_stability"] < _STABLE).sum())):
            doubts.append(f"{shaky:,} are flagged in under {_STABLE:.0%} of refits")
        return f" Of the flagged, {' and '.join(doubts)}." if doubts else ""

    def _flagged_table(self, count: int) -> pd.DataFrame:
        return self.flagged.head(count).filter(_HEADINGS).rename(columns=_HEADINGS)

    def _people(self) -> list[Section]:
        parts = []
        if total := len(self.flagged):
            shown = f"The worst {min(_SHOWN, total)} of {total:,}; `.flagged` has all."
            parts = [shown + self._doubts(), self._flagged_table(_SHOWN)]
        summary = self.summary().drop(columns=["mean_absolute_effect", "flag_rate"])
        return [Section("People flagged", parts), Section("Effects by group", [summary])]

    def _nodes(self) -> pd.DataFrame:
        return self.engine.summary(outcome=self.engine.graph.outcome in self._question.inputs)

    def _assumptions(self) -> Section:
        question, settings, engine = self._question, self.settings, self.engine
        decision = "" if self.threshold is None else f" A decision is score > {self.threshold:g}."
        positive = "" if settings.pos_label is None else f", for class {settings.pos_label!r}"
        points = [
            f"The score comes from {question.scorer.name}{positive}. A {self.favorable} score is "
            f"favourable.{decision}",
            f"The graph is right, and leaves out no common cause: {engine.graph}",
            *engine.assumptions(),
        ]
        if settings.resolving:
            points.append(f"Accepted as fair, and so held: {listing(settings.resolving, 30)}.")
        few, most = first_draws(question), settings.n_draws
        staged = few < most and question.draws is not None
        points.append(
            f"{type(engine).__name__} was fitted on {engine.n_training_rows:,} rows, and gave up "
            f"to {most} draws per person{f' ({few} where the verdict was clear)' * staged}."
        )
        if settings.n_boot:
            points.append(
                f"The 95% intervals come from {settings.n_boot} refits of the engine. They cover "
                "its sampling error, and no error in the graph, in the model or in these "
                "assumptions."
            )
        nodes = self._nodes()
        moving = nodes.loc[nodes["equation"] != "", ["kind", "family"]]
        return Section("Assumptions", [points, moving])

    def _document(self) -> Document:
        sections = [*self._people(), self._assumptions(), Section("Notes", [list(self.notes)])]
        return Document("Counterfactual fairness", self.finding, sections)

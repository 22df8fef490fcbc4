"""How a counterfactual audit reads, whether its rows are in memory or on a cluster."""

from abc import abstractmethod
from collections.abc import Hashable, Iterator, Sequence
from copy import deepcopy
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from causalfair._utils.arrays import Ints
from causalfair.analysis.core.adaptive_draws import first_draws
from causalfair.analysis.core.question import Question
from causalfair.analysis.core.settings import Settings
from causalfair.analysis.counterfactual.cautions import cautions
from causalfair.analysis.counterfactual.curve import Curve, curve
from causalfair.analysis.counterfactual.explanation import Explanation
from causalfair.analysis.counterfactual.headline import headline
from causalfair.analysis.counterfactual.individuals import MARKS, marked
from causalfair.analysis.evidence.result import Assessment, Evidence, expected_in_words
from causalfair.analysis.subgroups.result import Subgroups
from causalfair.engines.base import CounterfactualEngine
from causalfair.graph import GraphCheck
from causalfair.graph.display import in_brief
from causalfair.inputs.errors import InputError, InputTypeError, listing
from causalfair.inputs.labels import group_index
from causalfair.inputs.notes import Note
from causalfair.inputs.settings import Favorable
from causalfair.report import plots
from causalfair.report.document import Document, Result, Section

_SHOWN = 10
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
    "confirmed": "confirmed",
    "extrapolated": "extrapolated",
}


class Findings(Result):
    if TYPE_CHECKING:  # fields in one kind of result, and properties in the other

        @property
        def _question(self) -> Question: ...

        @property
        def notes(self) -> tuple[Note, ...]: ...

        @property
        def _assessment(self) -> Assessment | None: ...

    @property
    @abstractmethod
    def n_rows(self) -> int: ...

    @property
    @abstractmethod
    def flagged(self) -> pd.DataFrame: ...

    @abstractmethod
    def explain(self, label: Hashable, *, to: Hashable | None = None) -> Explanation: ...

    @abstractmethod
    def _about(self, label: Hashable) -> tuple[Question, int]:
        """A question that holds a person, and their row in it."""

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
    def n_unknown(self) -> int:
        """How many rows were left out, as their group is unknown. They are not among `n_rows`."""
        return self._question.n_unknown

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
    def expected(self) -> pd.DataFrame:
        """By group, the expected numbers of people whose decision their group changes.

        Of its ``n`` people, ``harmed`` would have had the favourable decision in its
        ``comparison_group``, and ``favored`` would have lost it. These are sums of flip
        probabilities, less what fitting error adds, and are missing without a threshold.
        ``mean_effect`` is in the score's units, or with `relative` the mean of people's own shares.
        Each has a 95% interval in ``_low`` and ``_high``.

        With weights, ``n`` counts rows, ``harmed / n`` and ``favored / n`` are weighted shares, and
        ``weight`` is the group's share of all the weight.
        """
        if self._assessment is None:
            raise InputError(
                "This result was stored by a release without expected counts. Audit again."
            )
        return self._assessment.expected.copy()

    @property
    def evidence(self) -> Evidence | None:
        """Whether the group changes decisions beyond fitting error; None if not measured."""
        return self._assessment and self._assessment.evidence

    @property
    def finding(self) -> str:
        """The result in plain words, with whatever could overturn it."""
        found = headline(self._question, self._totals, self._assessment)
        return " ".join([found, *self.cautions])

    @property
    def cautions(self) -> tuple[Note, ...]:
        """What could overturn the finding. The first use tests the graph against the data."""
        check = None if isinstance(self._graph_check, str) else self._graph_check
        return tuple(cautions(self._question, self._totals, check))

    @cached_property
    def _graph_check(self) -> GraphCheck | str:
        """Or why none could be made."""
        try:
            return self.engine.graph.check(self._in_memory())
        except (InputError, InputTypeError) as error:
            return str(error)

    def summary(self) -> pd.DataFrame:
        """A row per group: its size, its mean effect, and counts of its flags.

        With weights, the counts are of rows, and the means and ``flag_rate`` are weighted.
        """
        question, sums = self._question, self._totals
        table = sums[["n"]].assign(
            mean_score=sums["score"] / sums["weight_n"],
            mean_effect=sums["effect"] / sums["weight_moved"],
            mean_absolute_effect=sums["size"] / sums["weight_moved"],
            **sums[MARKS[:-1]],
            flag_rate=(sums["weight_flagged"] / sums["weight_judged"]).astype(float),
            confirmed=sums["confirmed"],
        )
        labels = [question.groups.labels[group] for group in table.index]
        return table.set_axis(group_index(labels, question.groups.columns))

    def subgroups(
        self,
        columns: Hashable | Sequence[Hashable] | None = None,
        *,
        max_conditions: int = 3,
        max_rules: int = 5,
        min_share: float = 0.01,
        random_state: int | None = 0,
    ) -> Subgroups:
        """Where harm is concentrated. A result of a Dask frame needs `compute` first."""
        raise InputTypeError("Subgroups are sought in memory. Call `compute()`, or audit a sample.")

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

    def curve(self, label: Hashable | None = None, *, column: Hashable | None = None) -> Curve:
        """The score against a continuous sensitive attribute.

        Parameters
        ----------
        label : a label of the data's index, optional
            One person. By default, the mean over everyone, from a sample of 500.
        column : column name, optional
            Needed only where several sensitive columns are continuous.
        """
        if label is not None:
            question, row = self._about(label)
            return curve(question, np.array([row]), label, column)
        question = self._question.on(self._in_memory())
        return curve(question, np.arange(len(question.data)), None, column)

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
        return self.settings.shown(
            self.flagged.head(count).filter(_HEADINGS).rename(columns=_HEADINGS)
        )

    def _people(self) -> Section:
        parts = []
        if total := len(self.flagged):
            shown = f"The worst {min(_SHOWN, total)} of {total:,}; `.flagged` has all."
            parts = [shown + self._doubts(), self._flagged_table(_SHOWN)]
        return Section("People flagged", parts)

    def _groups(self) -> list[Section]:
        summary = self.summary().drop(columns=["mean_absolute_effect", "flag_rate"])
        summary = self.settings.shown(summary)
        flags = Section("Flags by group", [summary.rename(columns={"harmed": "flagged_as_harmed"})])
        return [Section("Who is affected", self._affected()), flags]

    def _affected(self) -> list[Any]:
        if self._assessment is None:
            return []
        return expected_in_words(self._assessment, self.settings)

    def _nodes(self) -> pd.DataFrame:
        nodes = self.engine.summary(outcome=self.engine.graph.outcome in self._question.inputs)
        return nodes.drop(columns=["scale", "coefficients"], errors="ignore")  # only for code

    def _assumptions(self) -> Section:
        question, settings, engine = self._question, self.settings, self.engine
        decision = "" if self.threshold is None else f" A decision is score > {self.threshold:g}."
        positive = "" if settings.pos_label is None else f", for class {settings.pos_label!r}"
        points = [
            f"The score comes from {question.scorer.name}{positive}. A {self.favorable} score is "
            f"favourable.{decision}",
            "This graph is assumed to be right, and to leave out no common cause: "
            f"{in_brief(engine.graph)}",
            *engine.assumptions(),
        ]
        if settings.relative:
            points.append("Effects and the tolerance are shares of each person's own score.")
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
        affected, flags = self._groups()
        sections = [
            affected,
            self._people(),
            flags,
            self._assumptions(),
            Section("Notes", [list(self.notes)]),
        ]
        return Document("Counterfactual fairness", self.finding, sections)

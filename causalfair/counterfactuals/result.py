"""The result of a counterfactual audit.

Everything that is said of the whole table comes from digests of its parts, which add up. A table
in memory is the case of one part; `lazy.py` supplies the parts of a Dask table.
"""

from collections.abc import Hashable, Iterator, Sequence
from copy import copy, deepcopy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from causalfair._utils.arrays import Ints, spread_sample
from causalfair.counterfactuals import amounts, wording
from causalfair.counterfactuals.attribution import explain, locate, reasons
from causalfair.counterfactuals.curve import Curve, curve
from causalfair.counterfactuals.evidence import Assessment, Evidence, assess
from causalfair.counterfactuals.explanation import Explanation
from causalfair.counterfactuals.fingerprint import Fingerprint, fingerprint
from causalfair.counterfactuals.graph_range import GraphRange, tabulate
from causalfair.counterfactuals.grounds import Grounds, ground
from causalfair.counterfactuals.individuals import (
    Sums,
    answer,
    by_destination,
    marked,
    marks,
    public_columns,
    totals,
    variants_for_people,
    worst_first,
)
from causalfair.counterfactuals.memorising import has_memorised
from causalfair.counterfactuals.options import Settings
from causalfair.counterfactuals.places import places_section, places_table
from causalfair.counterfactuals.question import Question
from causalfair.counterfactuals.subgroups import Subgroups, harmed_subgroups
from causalfair.counterfactuals.transitions import transitions, transitions_section
from causalfair.engines.base import CounterfactualEngine
from causalfair.graph import CausalGraph, GraphCheck
from causalfair.inputs.errors import InputError, InputTypeError, collected_warnings
from causalfair.inputs.groups import named_columns
from causalfair.inputs.labels import group_index, spoken
from causalfair.inputs.notes import Note, of_kind
from causalfair.inputs.settings import Favorable, check_count
from causalfair.inputs.tables import holds_numbers
from causalfair.report import plots
from causalfair.report.document import Document, Personal, Result, Section
from causalfair.report.numbers import Cutoffs

_SHOWN = 10
_EXAMPLES = 200
_STORED_LABELS = 100  # the most in a column that nothing reads, for a pickle to keep it
_HEADINGS = {
    "group": "group",
    "score": "score",
    "grade": "grade",
    "rank": "rank",
    "counterfactual_group": "if in",
    "counterfactual_score": "score there",
    "counterfactual_grade": "grade there",
    "counterfactual_rank": "rank there",
    "effect": "effect",
    "flip_probability": "flip chance",
    "flag_stability": "stability",
    "harmed": "harmed",
    "extrapolated": "extrapolated",
}


class Digest(NamedTuple):
    """What is kept of some answers to speak of them all."""

    totals: pd.DataFrame
    sums: Sums
    flagged: pd.DataFrame  # answers, in the table's order

    @classmethod
    def of(cls, question: Question, answers: pd.DataFrame) -> Self:
        """Digest one part of a table."""
        names = [*public_columns(answers), *answers.columns.intersection(["_size", "_need"])]
        flagged = answers.loc[marked(answers, "flagged"), names]
        return cls(totals(question, answers), Sums.of(question, answers), flagged)


@dataclass(frozen=True, eq=False, repr=False)
class CounterfactualResult(Result):
    """The result of `counterfactual_fairness`."""

    _question: Question
    _grounds: Grounds | None
    _answers: Any  # see `individuals.py`

    @cached_property
    def individuals(self) -> Any:
        """A row for each person, on the data's index.

        Its columns are ``group``, ``score``, ``counterfactual_group`` (their group's comparison),
        ``counterfactual_score``, ``effect`` (counterfactual minus factual; with ``relative``, over
        the factual), ``flip_probability``, ``flagged`` (the decision would probably differ, and
        not by fitting error), ``harmed`` (flagged, and better off there), ``borderline`` (other
        draws could reverse the flag) and ``extrapolated`` (the counterfactual is unlike anyone in
        that group). With ``n_boot``, also ``effect_low``, ``effect_high`` and ``flag_stability``.

        With grades, also ``grade`` and the likeliest ``counterfactual_grade``; the flip is then a
        move in the likelier direction. With `top_k`, also ``rank`` within the pool, and the
        ``counterfactual_rank`` that ``counterfactual_score`` would have among the others.
        """
        return self._answers[public_columns(self._answers)]

    @cached_property
    def scores(self) -> Any:
        """A column for each group: the expected score had the row been in it."""
        return scores_of(self._question, self._answers)

    @cached_property
    def flagged(self) -> pd.DataFrame:
        """The flagged rows, worst first: the harmed, then by flip probability and effect.

        For a recorded amount, the order is by the effect's share of it, and then by the amount.
        """
        rows = self._digest.flagged
        return rows.iloc[worst_first(rows)][public_columns(rows)]

    @property
    def notes(self) -> tuple[Note, ...]:
        """Cautions, and why any figure is missing."""
        of_bounds = () if self._assessment is None else self._assessment.notes
        of_list = amounts.order_notes(self._question, self._grounds, self._digest.flagged)
        return *self._question.notes, *wording.counted_notes(self._totals), *of_bounds, *of_list

    @property
    def n_rows(self) -> int:
        """How many rows were audited."""
        return int(self._totals["n"].sum())

    @property
    def n_unknown(self) -> int:
        """How many rows were left out, as their group is unknown. They are not among `n_rows`."""
        return self._question.n_unknown

    @property
    def settings(self) -> Settings:
        """The arguments, with defaults resolved."""
        return self._question.settings

    @property
    def threshold(self) -> Cutoffs:
        """The threshold that was used, if any; a tuple where several make grades."""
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
        probabilities, less what fitting error adds, and are missing without decisions.
        ``mean_effect`` is in the score's units, or with `relative` the mean of people's own shares.
        For a recorded amount it is the adjusted gap of `gaps`, with `relative` over the group's
        mean. Each has a 95% interval in ``_low`` and ``_high``. Those assume that people keep
        their rank. ``at_least`` and ``at_most`` limit the number harmed, sampling error included,
        however people in the two groups are paired.

        With weights, ``n`` counts rows, ``harmed / n`` and ``favored / n`` are weighted shares, and
        ``weight`` is the group's share of all the weight.
        """
        if self._assessment is None:
            raise InputError(
                "This result was stored by a release without expected counts. Audit again."
            )
        return self._assessment.expected.copy()

    @property
    def graphs(self) -> pd.DataFrame:
        """A row for each graph that the audit covers: one, unless some edges have no direction.

        The index says what the ``graph`` assumes. ``found`` and ``p_value`` are its evidence, and
        ``harmed`` and ``favored`` its expected counts in all groups together. ``mean_effect`` is
        that of one ``group``, the worst off under any of the graphs.
        """
        if self._range is not None:
            return self._range.table.copy()
        table = tabulate(self._question, [Assessment(self.expected, self.evidence)])
        index = pd.Index(["as declared"], name="assumption")
        return table.assign(graph=[self.engine.graph.declared]).set_axis(index)

    @property
    def transitions(self) -> pd.DataFrame:
        """By (``group``, ``grade``): how many would have had each grade in the comparison group.

        A row adds up to the people who have that grade. Moves to a better grade add up to
        ``harmed`` in `expected`, and those to a worse one to ``favored``.
        """
        if not self.settings.decides:
            raise InputError("Transitions count decisions. Pass `threshold` or `grades`.")
        return transitions(self._question, self._digest.sums.moves, self.expected)

    @property
    def places(self) -> pd.DataFrame:
        """By group: its ``places`` on the shortlist and its ``exposure``, as they are and if fair.

        The ``counterfactual_`` ones are with ``everyone_in`` one group, ranked anew, and the places
        have a 95% interval. Each column of places adds up to the list's length, as people who tie
        share theirs. Exposure is the mean of 1 / log2(1 + position) over all a group's people.
        """
        if self.settings.top_k is None:
            raise InputError("Places are those of a shortlist. Pass `top_k`.")
        return self._places.copy()

    @property
    def gaps(self) -> pd.DataFrame:
        """By group, for a recorded amount: its ``mean``, and the gap to its comparison group.

        ``raw_gap`` and ``adjusted_gap`` are the other group's amount less its own. ``raw_share``
        and ``adjusted_share`` are those over what it would have without the gap. ``cost`` is ``n``
        times an adjusted gap that is to its harm. ``_low`` and ``_high`` are 95% intervals.
        """
        if not amounts.has_gaps(self._question):
            raise InputError("This needs a recorded amount without a threshold, and groups.")
        return amounts.gaps_table(self._question, self._totals, self.expected)

    @property
    def shortfalls(self) -> pd.DataFrame:
        """Who is furthest from comparable people of the comparison group, in a recorded amount.

        It lists the members of each worse-off group whose ``amount`` is worse than the
        ``comparable_amount``, which is typical of people there with the same confounders and
        accepted columns. They are ordered by the ``shortfall`` as a ``share`` of that. Of a large
        Dask table, only the sample is searched.
        """
        return amounts.shortfalls_table(self._in_memory, self.gaps)

    @property
    def evidence(self) -> Evidence | None:
        """Whether the group changes decisions beyond chance; None if that was not weighed."""
        return self._assessment and self._assessment.evidence

    @property
    def finding(self) -> str:
        """The verdict, who is harmed and how many, in at most 60 words. See also `cautions`."""
        return wording.finding(self._question, self._totals, self._assessment)

    @property
    def cautions(self) -> tuple[Note, ...]:
        """What could overturn the finding. The first use tests the graph against the data."""
        check = None if isinstance(self._graph_check, str) else self._graph_check
        of_bounds = () if self._assessment is None else self._assessment.notes
        serious = [note for note in of_bounds if note.severity != "info"]
        if self._range is not None:
            serious += self._range.cautions
        return *serious, *wording.cautions(self._question, self._totals, check)

    def summary(self) -> pd.DataFrame:
        """Give a row per group: its size, its mean effect, and counts of its flags.

        The effects are those of `individuals`, from the fitted equations.
        With weights, the counts are of rows, and the means and ``flag_rate`` are weighted.
        """
        groups, sums = self._question.groups, self._totals
        table = sums[["n"]].assign(
            mean_score=sums["score"] / sums["weight_n"],
            mean_effect=sums["effect"] / sums["weight_moved"],
            mean_absolute_effect=sums["size"] / sums["weight_moved"],
            **sums[marks(self._answers)],
            flag_rate=(sums["weight_flagged"] / sums["weight_judged"]).astype(float),
        )
        return table.set_axis(group_index([groups.labels[g] for g in table.index], groups.columns))

    def explain(self, label: Hashable, *, to: Hashable | None = None) -> Explanation:
        """Say what would differ for one person, and what each difference does to their score.

        Parameters
        ----------
        label : a label of the data's index
            Where it names several rows, the worst flagged of them is explained.
        to : a column of `scores`, optional
            By default, the person's ``counterfactual_group``. Any value of a continuous attribute.
        """
        result, row = self._holding(label)
        found = next(explain(result._question, result._answers, np.array([row]), to))
        return replace(found, _fingerprint=self._fingerprint)

    def curve(self, label: Hashable | None = None, *, column: Hashable | None = None) -> Curve:
        """Trace the score against a continuous sensitive attribute.

        Parameters
        ----------
        label : a label of the data's index, optional
            One person. By default, the mean over everyone, from a sample of 500.
        column : column name, optional
            Needed only where several sensitive columns are continuous.
        """
        if label is not None:
            result, row = self._holding(label)
            question, rows = result._question, np.array([row])
        else:
            question, rows = self._in_memory, np.arange(len(self._in_memory.data))
        found = curve(question.on(question.data), rows, label, column)
        notes = () if self._range is None else self._range.notes
        return replace(found, _fingerprint=self._fingerprint, notes=notes)

    def subgroups(
        self,
        columns: Hashable | Sequence[Hashable] | None = None,
        *,
        max_conditions: int = 3,
        max_rules: int = 5,
        min_share: float = 0.01,
        random_state: int | None = 0,
    ) -> Subgroups:
        """Find short rules for where harm is concentrated, and measure them on other rows.

        Parameters
        ----------
        columns : list of column names, optional
            Those that rules may use. By default all but the outcome, dates and identifiers.
        max_conditions : int
            The most columns in a rule, apart from the sensitive ones.
        max_rules : int
        min_share : float
            The smallest subgroup, as a share of all rows.
        random_state : int or None
            Seeds the split of the rows.
        """
        result = self._sampled
        names = (
            None if columns is None else named_columns(result._question.data, columns, "columns")
        )
        result._question.require(names or [], "The column")
        return harmed_subgroups(
            result._question,
            result.individuals,
            self.evidence,
            names,
            max_conditions=max_conditions,
            max_rules=max_rules,
            min_share=min_share,
            random_state=random_state,
        )

    def plot(self, ax: Any = None) -> Any:
        """Draw each score against its counterfactual, and return the Axes."""
        rows = self._plotted
        flagged, harmed = marked(rows, "flagged"), marked(rows, "harmed")
        kinds = {
            "not flagged": ~flagged,
            "flagged, favoured": flagged & ~harmed,
            "flagged, harmed": harmed,
        }
        points = {k: rows.loc[own, ["score", "counterfactual_score"]] for k, own in kinds.items()}
        return plots.score_scatter(points, self.threshold, self.settings.measure, ax)

    def plot_arrows(self, x: Hashable, y: Hashable, *, n_people: int = 60, ax: Any = None) -> Any:
        """Draw arrows from a sample of people to their typical counterfactuals, in two columns."""
        self._question.require([x, y], "The axis")
        check_count("n_people", n_people, 1)
        question, target = self._sampled._question, self._sampled._answers["_target"].to_numpy()
        group = question.groups.of_row
        moving = np.flatnonzero((target >= 0) & ~question.stays[group, target])
        if x == y or not len(moving):
            raise InputError("Arrows need two different columns, and someone who changes group.")
        # Each group gets its turn, or a small one would not be seen.
        moving = np.random.default_rng(0).permutation(moving)
        turn = pd.Series(moving).groupby(group[moving]).cumcount()
        chosen = moving[np.argsort(turn.to_numpy(), kind="stable")[:n_people]]
        chosen, ends = chosen[np.argsort(target[chosen], kind="stable")], []
        for destination in np.unique(target[chosen]):
            simulation = question.simulation(chosen[target[chosen] == destination], destination)
            own = np.arange(len(simulation.data))
            ends.append(simulation.frame(own, simulation.typical(), [x, y]))
        kinds = pd.Series([f"from {spoken(question.groups.labels[g])}" for g in group[chosen]])
        return plots.arrows(question.data[[x, y]].take(chosen), pd.concat(ends), kinds, ax)

    # What a Dask result does otherwise.

    @cached_property
    def _digest(self) -> Digest:
        return Digest.of(self._question, self._answers)

    @property
    def _in_memory(self) -> Question:
        """The question, about all the rows or about a sample of them."""
        return self._question

    @property
    def _sampled(self) -> "CounterfactualResult":
        """The result for those rows."""
        return self

    @property
    def _plotted(self) -> pd.DataFrame:
        """The answers to draw."""
        return self._answers

    def _holding(self, label: Hashable) -> tuple["CounterfactualResult", int]:
        """Find a result in memory that holds a person, and their row in it."""
        rows = locate(self._question, label)
        order = worst_first(self._answers.iloc[rows])
        flagged = marked(self._answers.iloc[rows], "flagged")[order]
        return self, int(rows[order[flagged.argmax()]])

    def _explained(self, count: int) -> tuple[int, Iterator[Explanation]]:
        """Explain up to `count` of the worst flagged, and say how many that is."""
        rows = self._worst(count)
        return len(rows), explain(self._question, self._answers, rows)

    def _reasons(self) -> pd.DataFrame:
        """Give the main reasons of each row of `flagged`."""
        count = len(self.flagged)
        return reasons(self._question, self._answers, self._worst(count), count)

    def _worst(self, count: int) -> Ints:
        """Find the rows of up to `count` of the flagged, worst first."""
        rows: Ints = np.flatnonzero(marked(self._answers, "flagged"))
        return rows[worst_first(self._answers.iloc[rows])[:count]]

    # What both kinds share.

    @property
    def _totals(self) -> pd.DataFrame:
        return self._digest.totals

    def _asked(self) -> Question:
        """Give the question for a follow-up: about rows in memory, and with the model unchanged."""
        question = self._in_memory.sampled()
        question.on(question.data)  # which checks the model
        return question if self._range is None else self._range.alone(question)

    def _with_reasons(self) -> pd.DataFrame:
        """Add ``main_reason`` and ``reasons`` to `flagged`, or say there why they are missing."""
        found: Any = {"main_reason": "not available", "reasons": ""}
        try:
            if len(self.flagged):
                self._question.on(self._question.data)  # which checks the model
                with collected_warnings():  # the audit has issued those of the engine
                    found = {name: each.to_numpy() for name, each in self._reasons().items()}
        except InputError as error:
            found["reasons"] = f"not available. {error}"
        return self.flagged.assign(**found)

    def _followed_up(self) -> "CounterfactualResult":
        """Give the answers to that question."""
        question = self._asked()
        return self._sampled if self._range is None else assessed(answered(question, self._grounds))

    @cached_property
    def _fingerprint(self) -> Fingerprint | None:
        """What it answers; None if a release stored it."""
        return None if of_kind(self._question.notes, "stored") else fingerprint(self._in_memory)

    @cached_property
    def _assessment(self) -> Assessment | None:
        question = self._question if self._grounds is None else self._in_memory
        found = assess(question, self._grounds, self._digest.sums, self._totals.sum())
        return found if self._range is None else self._range.widened(found)

    @property
    def _range(self) -> GraphRange | None:
        """The findings under each possible graph, if the one given was only partly known."""
        graphs: GraphRange | None = self._question.graphs
        return graphs

    @property
    def _graph(self) -> CausalGraph:
        return self.engine.graph if self._range is None else self._range.graph

    @cached_property
    def _places(self) -> pd.DataFrame:
        self._asked()
        return places_table(self._question, examples_of(self._question))

    @cached_property
    def _graph_check(self) -> GraphCheck | str:
        """The test of the graph against the data, or why none could be made."""
        question = self._in_memory
        cluster = False if question.clusters is None else question.clusters.codes
        try:
            return self._graph.check(question.data, cluster=cluster)
        except (InputError, InputTypeError) as error:
            return str(error)

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the columns that may name people, and whatever is quick to compute again."""
        kept = ("_grounds", "_answers", "_assessment", "_graph_check", "_places", "flagged")
        state = {
            k: v for k, v in super().__getstate__().items() if k in kept or k not in vars(self)
        }
        return state | {"_question": without_identifiers(self._question)}

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """Copy every column, unlike a pickle."""
        other = copy(self)
        vars(other).update(deepcopy(vars(self), memo))
        return other

    def _doubts(self) -> str:
        """Count the flagged who are borderline or extrapolated."""
        doubts = [
            f"{count:,} {meaning}"
            for name, meaning in (
                ("borderline", "could go the other way with other draws (borderline)"),
                ("extrapolated", "would resemble nobody in the other group (extrapolated)"),
            )
            if (count := int(self.flagged[name].sum()))
        ]
        return f" Of the flagged, {' and '.join(doubts)}." if doubts else ""

    def _groups_of_one(self) -> list[Hashable]:
        """List the groups whose figures are those of a single person."""
        sizes = self._totals["n"]
        return [self._question.groups.labels[group] for group in sizes.index[sizes == 1]]

    def _order(self) -> str:
        """Say how the list is ordered, where that is not by the size of the effect."""
        return " ".join(amounts.order_notes(self._question, self._grounds, self._digest.flagged))

    def _people(self) -> Section:
        parts: list[Any] = []
        if total := len(self.flagged):
            shown = f"The worst {min(_SHOWN, total)} of {total:,}; `.flagged` has all."
            measure = self.settings.measure
            headings = {n: text.replace("score", measure) for n, text in _HEADINGS.items()}
            table = self.settings.shown(self.flagged.head(_SHOWN).filter(_HEADINGS))
            if self._question.gives_labels and self.settings.recorded is not None:
                table = table.drop(columns=table.filter(regex="score|effect").columns)
            parts = [shown + self._doubts(), self._order(), table.rename(columns=headings)]
        return Section("People flagged", parts)

    def _affected(self) -> list[Any]:
        if self._assessment is None:
            return []
        parts = wording.expected_in_words(self._question, self._totals, self._assessment)
        return parts if self._range is None else [*self._range.parts(self._question), *parts]

    def _of_the_rule(self) -> list[Section | Personal]:
        """Give the section that only grades have, or a shortlist, or a recorded amount."""
        question = self._question
        if self._assessment is None:
            return []
        if question.rule.grades:
            return [transitions_section(self.transitions)]
        if question.rule.shortlist:
            return [places_section(self.places, question)]
        if amounts.has_gaps(question):
            return [amounts.shortfalls_section(question, self.shortfalls)]
        return []

    def _nodes(self) -> pd.DataFrame:
        nodes = self.engine.summary(outcome=self.engine.graph.outcome in self._question.inputs)
        return nodes.drop(columns=["scale", "coefficients"], errors="ignore")  # only for code

    def _assumptions(self) -> Section:
        nodes = self._nodes()
        moving = nodes.loc[nodes["equation"] != "", ["kind", "family"]]
        return Section("Assumptions", [wording.assumptions(self._question), moving])

    def _findings(self) -> list[Section | Personal]:
        """Give the sections that follow the finding."""
        summary = self.summary().drop(columns=["mean_absolute_effect", "flag_rate"])
        if self.settings.recorded is not None:  # the table above has the means
            summary = summary.drop(columns=["mean_score", "mean_effect"])
        summary = self.settings.shown(summary).rename(columns={"harmed": "flagged_as_harmed"})
        return [
            Section("Cautions", [list(self.cautions)]),
            Section("Who is affected", self._affected()),
            *self._of_the_rule(),
            Personal(self._people()),
            Section("Flags by group", [summary]),
        ]

    def _document(self) -> Document:
        notes = Section("Notes", [[note for note in self.notes if note not in self.cautions]])
        sections = [*self._findings(), self._assumptions(), notes]
        title, figure = "Counterfactual fairness", Personal(self.plot)
        return Document(title, self.finding, sections, figure, not self._groups_of_one())


def prepare(question: Question) -> tuple[Question, Grounds | None]:
    """Do what comes before any row is answered: weigh the evidence, and choose comparisons."""
    if question.settings.evidence and has_memorised(question):
        question = replace(question, notes=(*question.notes, wording.MEMORISED))
    return ground(question)


def evaluate(question: Question) -> CounterfactualResult:
    """Answer a question about a table in memory."""
    return assessed(answered(*prepare(question)))


def assessed(result: CounterfactualResult) -> CounterfactualResult:
    """Work out a result's counts now, while the model is as it was."""
    vars(result)["_assessment"] = result._assessment
    return result


def answered(question: Question, grounds: Grounds | None) -> CounterfactualResult:
    """Answer for the rows of a question whose evidence is already weighed."""
    answers = answer(question, grounds, variants_for_people(question, grounds))
    draws = answers["_draws"].to_numpy()
    question = replace(question, draws=draws, table=None, sample=None, memory=None)
    return CounterfactualResult(question, grounds, answers)


def scores_of(question: Question, answers: pd.DataFrame) -> pd.DataFrame:
    """Tabulate the expected score at each destination."""
    labels = group_index(question.destinations.labels, question.groups.columns)
    return pd.DataFrame(by_destination(answers, "score", len(labels)), answers.index, labels)


def examples_of(question: Question) -> Question:
    """Cut a question down to a few rows of each group, without names, to travel in Dask's tasks."""
    first = np.unique(question.groups.of_row, return_index=True)[1]
    rows = np.union1d(first, spread_sample(len(question.data), _EXAMPLES))
    return without_identifiers(question).take(rows)


def without_identifiers(question: Question) -> Question:
    """Blank the columns that tell people apart and that neither model nor graph reads.

    They stay in the table, since a model may ask for one that it then ignores.
    """
    used = {*question.engine.graph.nodes, *question.decided_by, question.weight_column}
    data = question.data.copy()
    names = [name for name, values in data.items() if name not in used and _identifies(values)]
    for name in names:
        data[name] = 0 if holds_numbers(data[name]) else ""
    sample = question.sample and replace(question.sample, rows=data)
    withheld = tuple(dict.fromkeys([*question.withheld, *names]))
    return replace(question, data=data, sample=sample, withheld=withheld)


def _identifies(values: pd.Series) -> bool:
    """Say whether a column holds many texts, dates or whole numbers, or a new one in each row."""
    if isinstance(values.dtype, pd.CategoricalDtype):  # it stores its unused categories too
        count = len(values.cat.categories)
    elif holds_numbers(values) and (values.dropna().astype(float) % 1 != 0).any():
        return False
    else:
        known = values.dropna()
        count = (known if values.dtype.kind in "iufbM" else known.astype(object).map(str)).nunique()
    return bool(count > _STORED_LABELS or count == values.count() > 2)

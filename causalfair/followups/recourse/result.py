"""The result of `recourse`, and how it is worded and drawn."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from causalfair.counterfactuals.fingerprint import Fingerprint
from causalfair.counterfactuals.groups import MIN_GROUP_ROWS
from causalfair.counterfactuals.question import Question
from causalfair.followups.recourse.actions import Actions, Slider
from causalfair.inputs.errors import InputError, listing
from causalfair.inputs.notes import Note, of_kind, warned
from causalfair.metrics.intervals import critical_value
from causalfair.report import plots
from causalfair.report.document import Document, Personal, Result, Section
from causalfair.report.numbers import cell, people

_SHOWN = 10
_PLOTTED_GROUPS = 4
_NEARLY_ALWAYS = 0.95


@dataclass(frozen=True, eq=False, repr=False)
class Recourse(Result):
    """The result of `AuditReport.recourse`.

    Attributes
    ----------
    individuals : DataFrame
        A row for each refused person: their ``group`` and ``score``; the ``change``, as a dict of
        the values that they would set; its ``effort``, which is infinite where no route was found;
        the ``score_after`` it; and the ``chance`` that it works, which is below 1 where a column
        that follows is random. ``twin_effort`` is that of their typical counterfactual in the
        ``counterfactual_group``, and 0 if that twin is accepted as it is.
    rows : DataFrame
        For each person with a route, the row that the model accepted: the change, and all that
        follows from it. Columns outside the graph are as they were. It lacks the outcome, and
        identifiers that the model does not read.
    """

    individuals: pd.DataFrame
    rows: pd.DataFrame
    notes: tuple[Note, ...]
    _summary: pd.DataFrame
    _curves: dict[str, pd.DataFrame]  # by group and effort: the shares of people and twins in reach
    _finding: str
    _fingerprint: Fingerprint

    def summary(self) -> pd.DataFrame:
        """Compare the refused of each group with the other refused, and with their own twins.

        Of a group's ``n`` refused people, ``no_route`` is the share without a route, and ``effort``
        the mean among the rest. Those two can point opposite ways, so ``harder`` joins them: it is
        the chance that one of them needs more than a refused person of another group, where no
        route counts as most and a tie as half. ``effort_over_twin`` is the mean of a person's
        effort less their twin's, where both have a route, and ``no_route_over_twin`` the same for
        having none. Each has a 95% interval in ``_low`` and ``_high``, given at least 10 people.
        """
        return self._summary.copy()

    def plot(self, ax: Any = None) -> Any:
        """Draw the share of each group's refused for whom an effort is enough; return the Axes."""
        if not self._curves:
            raise InputError(f"No group has {MIN_GROUP_ROWS} refused people to draw.")
        ax, legend = plots.axes(ax), {}
        drawn = list(self._curves.items())[:_PLOTTED_GROUPS]
        for (name, shares), colour in zip(drawn, plots.COLOURS, strict=False):
            legend[name] = ax.plot(shares["people"], color=colour)[0]
            if shares["twins"].notna().all():
                legend[f"twins of {name}"] = ax.plot(shares["twins"], color=colour, ls=":")[0]
        ax.set(xlim=(0, None), ylim=(0, 1.02))
        ax.yaxis.set_major_formatter("{x:.0%}")
        return plots.finish(ax, "effort", "refused people for whom it is enough", legend)

    def _document(self) -> Document:
        sections: list[Section | Personal] = [
            Section("Effort by group", [self._figures(["no_route", "effort", "harder"])]),
            Section(
                "Against their twins", [self._figures(["effort_over_twin", "no_route_over_twin"])]
            ),
            Personal(Section("The first routes", [self._first_routes()])),
            Section("Notes", [list(self.notes)]),
        ]
        return Document("Recourse", self._finding, sections, self.plot, publishable=True)

    def _figures(self, names: list[str]) -> Personal:
        """Write some figures with their intervals. Those of very few people are personal."""
        table = self._summary[["n"]].copy()
        for name in names:
            table[name] = [_with_interval(row, name) for _, row in self._summary.iterrows()]
        return Personal(table, instead=table[table["n"] >= MIN_GROUP_ROWS])

    def _first_routes(self) -> pd.DataFrame:
        first = self.individuals[np.isfinite(self.individuals["effort"])].head(_SHOWN)
        words = [", ".join(f"{n} to {cell(v)}" for n, v in own.items()) for own in first["change"]]
        return first[["group", "effort", "chance", "twin_effort"]].assign(change=words)


def _with_interval(row: pd.Series, name: str) -> str:
    value, low, high = (cell(float(row[name + end])) for end in ("", "_low", "_high"))
    return value if np.isnan(row[f"{name}_low"]) else f"{value} ({low} to {high})"


def finding(
    question: Question, individuals: pd.DataFrame, table: pd.DataFrame, actions: Actions
) -> str:
    """Say how many have a route, who has it hardest, and how they compare with their twins.

    `table` is the summary by the groups' positions, with the figures of the other refused.
    """
    rule, n_routes = question.rule, np.isfinite(individuals["effort"]).sum()
    who = "below the best grade" if rule.grades else "who were refused"
    sentences = [
        f"For {n_routes:,} of {people(len(individuals))} {who}, a route to {rule.gain} was found, "
        f"by changing {listing(actions.mutable, 5)}."
    ]
    if (chance := individuals["chance"].mean()) < _NEARLY_ALWAYS:
        sentences.append(
            f"A route works {chance:.0%} of the time, as its effects on other columns are random."
        )
    comparisons = _between_groups(question, table) if n_routes else []
    comparisons += _against_twins(question, table)
    sentences += comparisons
    if n_routes and comparisons and not actions.priced:
        sentences.append("An effort of 0.1 is a shift of ten percentiles.")
    return " ".join(sentences)


def _clearness(table: pd.DataFrame, name: str, nothing: float = 0) -> pd.Series:
    """Give each group's distance from `nothing`, in margins: beyond 1 or -1 is beyond chance.

    The finding picks one group, so among more than two the margins are widened for that choice.
    """
    gap = (table[name] - nothing).round(12)
    margin = (table[name] - table[f"{name}_low"].where(gap > 0, table[f"{name}_high"])).abs()
    widening = critical_value(0.95, len(table) if len(table) > 2 else 1) / critical_value(0.95)
    return (gap / (widening * margin).clip(lower=1e-100)).dropna()


def _between_groups(question: Question, table: pd.DataFrame) -> list[str]:
    """Compare the group whose refused most clearly have it harder with all the other refused."""
    if (clearness := _clearness(table, "harder", 0.5)).empty:
        return []
    groups, row = question.groups, table.loc[group := clearness.idxmax()]
    here, others = groups.within(groups.labels[group]), "in the other groups"
    if len(table) == 2:
        others = groups.within(groups.labels[table.index.drop(group)[0]])
    if clearness[group] <= 1:
        return ["No group's refused clearly need more effort than the others."]
    figures = []
    if row["no_route"] or row["others_no_route"]:
        figures.append(f"{row['no_route']:.1%} against {row['others_no_route']:.1%} have no route")
    if row[["effort", "others_effort"]].notna().all():
        figures.append(
            f"the mean effort of a route is {cell(row['effort'])} against "
            f"{cell(row['others_effort'])}"
        )
    return [f"The refused have it harder {here} than {others}: {', and '.join(figures)}."]


def _against_twins(question: Question, table: pd.DataFrame) -> list[str]:
    """Say what would differ, beyond chance, for the group whose twins most clearly do better."""
    names = ["effort_over_twin", "no_route_over_twin"]
    if (clearness := pd.DataFrame({name: _clearness(table, name) for name in names})).empty:
        return []
    row, clauses = table.loc[group := clearness.max(axis=1).idxmax()], []
    in_effort, in_routes = clearness.loc[group].abs() > 1
    if in_routes:
        twins = abs(row["no_route"] - row["no_route_over_twin"])  # never "-0.0%"
        clauses.append(f"{twins:.1%} would have no route, in place of {row['no_route']:.1%}")
    if in_effort:
        gap = row["effort_over_twin"]
        clauses.append(
            f"those with a route either way would need {cell(abs(gap))} "
            f"{'less' if gap > 0 else 'more'} effort on average"
        )
    assert question.comparison is not None
    groups = question.groups
    here = groups.within(groups.labels[group])
    there = groups.within(question.destinations.labels[question.comparison[group]])
    what = ", and ".join(clauses) or "what they need would not clearly differ"
    return [f"Had the refused {here} been {there}, {what}."]


def notes_on(
    question: Question, actions: Actions, individuals: pd.DataFrame, rows: pd.DataFrame
) -> tuple[Note, ...]:
    """Say how effort is counted, what was assumed to follow, and what may mislead."""
    text = (
        "Each route is the cheapest that a search found, and it can miss a narrow one. A route "
        "changes the decision, and need not change the outcome that the model predicts."
    )
    notes = [
        *question.reading_notes,
        _cost_note(actions),
        Note(text, "method"),
        *_following_notes(question, actions, individuals["chance"].mean()),
        *_value_notes(question, actions, rows),
        *of_kind(question.notes, "assumed_graph", "poor_fit"),
        *of_kind(actions.engine._fit_notes(question.inputs), "poor_fit", "broken_relation"),
    ]
    text = "Intervals cover the spread between people, and the error of fitting the equations."
    if question.settings.evidence:
        notes.append(Note(text, "intervals"))
    else:
        text = "With `evidence=False`, the intervals leave out fitting error, so are too narrow."
        notes.append(Note(text, "intervals", "caution"))
    if question.settings.weighted:
        notes.append(Note("Shares and means use `sample_weight`; counts are of rows.", "weights"))
    return tuple(dict.fromkeys(notes))


def _cost_note(actions: Actions) -> Note:
    default = [name for name in actions.mutable if name not in actions.priced]
    if not actions.priced:
        text = (
            "Effort is the sum of the shifts in percentile: 0.1 moves one column past a tenth of "
            "the people. Changing a label costs 0.5."
        )
        return Note(text, "costs")
    if not default:
        return Note("Effort is the sum of the `costs` that were given.", "costs")
    text = (
        f"Effort adds the given `costs` to shifts in percentile for {listing(default)}, which run "
        "from 0 to 1. Check that the two are on one scale."
    )
    return Note(text, "costs", "caution")


def _following_notes(question: Question, actions: Actions, chance: float) -> list[Note]:
    """Say which columns follow a change, which are taken not to, and which changes do nothing."""
    graph, notes = actions.engine.graph, []
    if followers := [name for step in actions.steps for name in step.columns]:
        text = f"These follow a change in their causes, at no cost: {listing(followers)}."
        notes.append(Note(text, "following"))
    if chance < 1:
        text = (
            "Some columns that follow are random, and take their typical values in the accepted "
            f"rows. Over all the values that they may take, a route works {chance:.0%} of the time "
            "on average; `chance` has each person's figure."
        )
        notes.append(Note(text, "random_followers", "caution"))
    blocks = [block for block in graph.blocks if not set(block).isdisjoint(actions.mutable)]
    if unordered := [name for block in blocks for name in block if name not in followers]:
        text = (
            f"The graph gives no order among {listing(unordered, 6)}, so a change in one is "
            "assumed to leave the others as they are. To let them follow, list the mediators in "
            "causal order."
        )
        notes.append(Note(text, "unordered_block", "caution"))
    if actions.ties:
        text = "Routes avoid combinations of tied columns that never occur in the training rows."
        notes.append(Note(text, "ties"))
    reached = {*question.inputs, *graph.ancestors(*set(question.inputs) & set(graph.nodes))}
    if idle := [lever.columns[0] for lever in actions.levers if reached.isdisjoint(lever.columns)]:
        text = f"The model reads neither {listing(idle)} nor anything that follows from that."
        notes.append(warned(text, "idle_column"))
    return notes


def _value_notes(question: Question, actions: Actions, rows: pd.DataFrame) -> list[Note]:
    """Say where gaps kept people from acting, and where routes leave the training range."""
    notes, schema = [], actions.engine.schema_
    refused = question.data[question.levels < question.rule.best]
    gapped: list[Hashable] = []
    for column in schema.select(actions.mutable):
        own = refused[column.name]
        if own.hasnans or column.gap_state(column.encode(own)).any():
            gapped.append(column.name)
    if gapped:
        text = (
            f"Some of the refused have no value for {listing(gapped)}. Their routes do not use "
            "such a column, which may be why they have none."
        )
        notes.append(Note(text, "gaps", "caution"))
    for column in (lever.column for lever in actions.levers if isinstance(lever, Slider)):
        values = column.encode(rows[column.name])
        outside = (values < column.values[0]) | (values > column.values[-1])
        if (outside & (column.gap_state(values) == 0)).any():
            text = f"Some routes have {column.name!r} outside its training range: an extrapolation."
            notes.append(Note(text, "extrapolation", "caution"))
    return notes

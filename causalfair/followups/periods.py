"""An audit for each period or segment, and what changed between them."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from causalfair._utils.arrays import Bools, Ints
from causalfair._utils.progress import progress
from causalfair._utils.threads import one_thread
from causalfair.counterfactuals.fingerprint import Fingerprint
from causalfair.counterfactuals.question import Question, ask_again
from causalfair.counterfactuals.result import CounterfactualResult, evaluate
from causalfair.counterfactuals.verdict import ALPHA, adjusted_test
from causalfair.followups.changes import FEWEST_ROWS, FIGURES, Gaps
from causalfair.followups.shared import most_harmed, some_rows
from causalfair.inputs.errors import (
    ConvergenceError,
    InputError,
    collected_warnings,
    listing,
    plain,
)
from causalfair.inputs.labels import flat_index, sorted_labels, spoken
from causalfair.inputs.notes import Note
from causalfair.inputs.settings import check_choice
from causalfair.inputs.tables import align, only_column
from causalfair.metrics.group import group_fairness
from causalfair.report import plots
from causalfair.report.document import Document, Result, Section
from causalfair.report.numbers import apart

_MOST_PERIODS = 60
_UNEVEN = 0.2  # standard deviations
_ENDS = ("", "_low", "_high")
_COUNTS = [name + end for name in ("harmed", "mean_effect") for end in _ENDS]


@dataclass(frozen=True, eq=False, repr=False)
class Periods(Result):
    """The result of `AuditReport.by`.

    Attributes
    ----------
    findings : dict
        The finding of each period or segment, from an engine that was fitted on its rows.
    changes : DataFrame
        By period and group, against its baseline: the change in the ``gap`` to `reference`, which
        is the sum of ``who_applied`` and ``treatment``, and the change in the ``impact_ratio``. A
        gap that grows is worse for the group. The intervals hold at 95% all together, and
        ``changed`` marks the rows in which one excludes zero.
    against : "rest", "previous" or a period
        The baseline.
    reference : label
        The group that all others are compared with, in every period.
    """

    findings: dict[Hashable, str]
    changes: pd.DataFrame
    column: Hashable
    against: Hashable
    reference: Hashable
    notes: tuple[Note, ...]
    _table: pd.DataFrame
    _unit: str  # of a gap
    _scale: int  # by which a gap is multiplied to be in that unit
    _fingerprint: Fingerprint | None = None

    def summary(self) -> pd.DataFrame:
        """Give a row for each period and group, with 95% intervals that each hold alone.

        ``harmed`` and ``mean_effect`` are as in ``expected``. ``p_value`` is the period's, and
        allows for their number. ``impact_ratio`` and ``gap`` are against `reference`, as is
        ``treatment``: the gap among people alike in the confounders, had their mix stayed the same.
        """
        return self._table.copy()

    @property
    def finding(self) -> str:
        """What changed, in plain words."""
        changes, periods = self.changes, f"the {len(self.findings)} values of {self.column}"
        if changes["gap"].isna().all():
            return (
                f"No change can be judged: that takes two values of {self.column} with "
                f"{FEWEST_ROWS} people in each of two groups."
            )
        if not changes["changed"].any():
            reach = changes[["treatment_low", "treatment_high"]].abs().max(axis=1).max()
            bound = f" A change in treatment of up to {self._size(reach)} could have been missed."
            return (
                f"No change was found across {periods}, allowing for the number of comparisons."
                f"{bound if reach > 0 else ''}"
            )
        clarity = {
            name: changes[name].abs() / (changes[f"{name}_high"] - changes[name])
            for name in ("treatment", "who_applied", "gap", "impact_ratio")
        }
        name, clearest = next((name, each) for name, each in clarity.items() if each.max() > 1)
        at = int(clearest.fillna(0).to_numpy().argmax())
        (period, group), row = changes.index[at], changes.iloc[at]
        who = f"group {spoken(group)}"
        opening = f"The {name.replace('_', ' ')} of {who} is different"
        if name == "treatment":
            opening = f"Comparable people in {who} fare {'worse' if row[name] > 0 else 'better'}"
        elif name == "who_applied":
            opening = f"Who applied changes the gap of {who}"
        shown = name if name == "impact_ratio" else "gap"
        finding = (
            f"{opening} for {self.column} {spoken(period)}, against {self._baseline()}. Its "
            f"{shown.replace('_', ' ')} to group {spoken(self.reference)} changes by "
            f"{self._cell(row, shown)}{self._in_unit if shown == 'gap' else ''}; treatment "
            f"accounts for {self._cell(row, 'treatment')}, and who applied for "
            f"{self._cell(row, 'who_applied')}."
        )
        if others := int(changes["changed"].sum()) - 1:
            finding += f" Further changes: {others:,}."
        return finding

    def plot(self, ax: Any = None, *, figure: str = "treatment") -> Any:
        """Draw ``"treatment"``, ``"gap"`` or ``"impact_ratio"`` by period, and return the Axes."""
        check_choice("figure", figure, [name for name in FIGURES if self._table[name].count()])
        is_ratio, ends = figure == "impact_ratio", [figure + end for end in _ENDS]
        table = self._table[ends] * (1 if is_ratio else self._scale)
        clear = (self.changes[ends[1]] > 0) | (self.changes[ends[2]] < 0)
        table = table.assign(changed=clear.reindex(table.index, fill_value=False))
        periods = flat_index(self.findings).rename(self.column)
        curves = {
            f"group {spoken(group)}": own.droplevel(1).reindex(periods)
            for group, own in table.dropna().groupby(level=1, sort=False)
        }
        label = f"gap to group {spoken(self.reference)}{self._in_unit and f' ({self._unit})'}"
        if figure == "treatment":
            label += "\namong comparable people"
        if is_ratio:
            label = f"impact ratio to group {spoken(self.reference)}"
        return plots.by_period(curves, label, 0.8 if is_ratio else 0.0, ax)

    @property
    def _in_unit(self) -> str:
        return f" {self._unit}" if self._unit else ""

    def _size(self, gap: float) -> str:
        return f"{self._number(gap, 'gap')}{self._in_unit}"

    def _number(self, value: float, name: str) -> str:
        if name == "impact_ratio":
            return apart(value, 0.8)
        if name == "harmed":
            return f"{value:,.0f}"
        width = (self._table["gap_high"] - self._table["gap_low"]).median() * self._scale
        decimals = max(0, 1 - int(np.floor(np.log10(width / 2)))) if width > 0 else 2
        return f"{round(self._scale * value, decimals) + 0.0:,.{decimals}f}"

    def _cell(self, row: pd.Series, name: str) -> str:
        """Write a figure with its interval, if it has one."""
        if np.isnan(row[name]):
            return "–"
        value, low, high = (self._number(row[name + end], name) for end in _ENDS)
        return value if low == high else f"{value} ({low}\xa0to\xa0{high})"

    def _baseline(self) -> str:
        words: dict[Hashable, str] = {"rest": "the others", "previous": "the one before"}
        return words.get(self.against, spoken(self.against))

    def _shown(self, table: pd.DataFrame, names: list[str]) -> pd.DataFrame:
        columns = {
            name.replace("_", " "): [self._cell(row, name) for _, row in table.iterrows()]
            for name in names
            if table[name].count()
        }
        return pd.DataFrame(columns, table.index)

    def _document(self) -> Document:
        unit = f", in {self._unit}" if self._unit else ""
        figures = self._shown(self._table, ["harmed", "impact_ratio", "gap", "treatment"])
        figures.insert(0, "people", self._table["n"])
        changes = self._shown(self.changes, ["impact_ratio", "gap", "who_applied", "treatment"])
        changes["changed"] = self.changes["changed"]
        of_figures = (
            f"The gap is how much better off group {spoken(self.reference)} is{unit}. Treatment is "
            "that gap among people alike in the confounders, had the mix of people stayed the "
            "same. In brackets: 95% intervals."
        )
        of_changes = (
            f"Each {self.column} against {self._baseline()}. A gap that grows is worse for the "
            "group. Its change is that in treatment plus the rest, which comes from who applied "
            "and how much their confounders count. The intervals hold at 95% all together."
        )
        if self.against == "rest" and self.changes["changed"].any():
            of_changes += " One that stands out is left out of the others’ baseline."
        findings = [f"{spoken(period)}: {text}" for period, text in self.findings.items()]
        sections = [
            Section("What changed", [changes, of_changes] if len(changes) else []),
            Section(f"Each {self.column}", [figures, of_figures]),
            Section("Findings", [findings]),
            Section("Notes", [list(self.notes)]),
        ]
        figure = self.plot if self._table["treatment"].count() else None
        return Document(f"By {self.column}", self.finding, sections, figure, publishable=True)


def periods_of(result: CounterfactualResult, column: Any, against: Hashable, level: int) -> Periods:
    """Audit each period, and compare them; see `AuditReport.by`. Ratios are of `level` and up."""
    question = result._asked()
    name, period, labels = _read_periods(question, column)
    if against == "rest" and len(labels) == 2:  # there is one change, from the first to the second
        against = labels[0]
    baselines, groups = _baselines(against, labels), question.groups
    reference = _reference_group(result, question)
    with one_thread():
        gaps = Gaps.of(question, period, reference, level, name)
    parts = [some_rows(question, np.flatnonzero(period == each)) for each in range(len(labels))]
    findings, table, notes = _audits(parts, reference, level)
    cells = pd.MultiIndex.from_frame(gaps.cells[["period", "group"]])
    for i, figure in enumerate(FIGURES[:2]):
        ends = [figure + end for end in _ENDS]
        table[ends] = pd.DataFrame(gaps.intervals()[:, :, i].T, cells).reindex(table.index)
    name = "segment" if name is None else name

    def labelled(frame: pd.DataFrame) -> pd.DataFrame:
        frame = frame.sort_index()
        own = [
            flat_index(each)[frame.index.get_level_values(i).astype(int)]
            for i, each in enumerate((labels, groups.labels))
        ]
        return frame.set_axis(pd.MultiIndex.from_arrays(own, names=[name, "group"]))

    rule = question.rule
    in_points = rule.decides and rule.best == 1
    return Periods(
        findings=dict(zip(labels, findings, strict=True)),
        changes=labelled(gaps.changes(baselines)),
        column=name,
        against=against,
        reference=groups.labels[reference],
        notes=(
            *_notes(question, gaps, table, level),
            *(Note(f"{spoken(labels[i])}: {n}", n.kind, n.severity) for i, n in notes),
        ),
        _table=labelled(table),
        _unit="percentage points" if in_points else "grades" if rule.decides else "",
        _scale=100 if in_points else 1,
        _fingerprint=result._fingerprint,
    )


def _read_periods(question: Question, column: Any) -> tuple[Hashable | None, Ints, list[Hashable]]:
    """Read a column's name or values as each row's period. Gives its name and labels too."""
    graph, name = question.engine.graph, getattr(column, "name", None)
    if isinstance(column, Hashable):
        question.require([column], "The column")
        name, column = column, question.data[column]
    moving = {*question.groups.columns, *graph.descendants(*question.groups.columns)}
    if name in moving - question.resolving.columns:
        raise InputError(
            f"{name!r} changes with the group, so those who share a value of it are not "
            "comparable. Use `conditional_effect` to see the effect along it."
        )
    values = only_column(align({"data": question.data, "column": column})["column"], "column")
    labels = sorted_labels(values.unique())
    if isinstance(values.dtype, pd.CategoricalDtype):
        labels = [plain(each) for each in values.cat.remove_unused_categories().cat.categories]
    if not 2 <= len(labels) <= _MOST_PERIODS:
        raise InputError(
            f"There must be 2 to {_MOST_PERIODS} periods or segments; got {len(labels):,}. Pass "
            'coarser values, as in `data["date"].dt.year`.'
        )
    return name, flat_index(labels).get_indexer(values), labels


def _baselines(against: Hashable, labels: list[Hashable]) -> Bools:
    """Mark, for each period, those that it is set against."""
    own = np.eye(len(labels), dtype=bool)
    if against in ("rest", "previous"):
        return ~own if against == "rest" else np.eye(len(labels), k=-1, dtype=bool)
    if against not in labels:
        raise InputError(
            f"`against` must be 'rest', 'previous' or one of {listing(labels)}; got {against!r}."
        )
    return np.asarray(own[labels.index(against)] & ~own)


def _reference_group(result: CounterfactualResult, question: Question) -> int:
    """Take the comparison of the most harmed group, or of bands the one that is best off."""
    assert question.comparison is not None
    if not question.groups.bands:
        return int(question.comparison[most_harmed(result)])
    merits = pd.Series(question.rule.sign * question.scores)
    return int(merits.groupby(question.groups.of_row).mean().idxmax())


def _audits(
    parts: list[Question], reference: int, level: int
) -> tuple[list[str], pd.DataFrame, list[tuple[int, Note]]]:
    """Audit each period with an engine of its own, since the group's effect may be what changed.

    Returns the findings, a table by period and group, and the periods' own warnings.
    """
    findings, tables, notes, p_values = [], [], [], np.full(len(parts), np.nan)
    with progress(len(parts), "Auditing each", "period") as bar, collected_warnings():
        for i, part in enumerate(parts):
            groups = part.groups
            table = pd.Series(groups.of_row).value_counts().to_frame("n")
            table = table.join(_impact_ratios(part, reference, level))
            to: dict[str, Any] = {} if groups.bands else {"to": part.destinations.goals[reference]}
            engine = clone(part.engine)
            engine._assumed = part.engine._assumed
            try:
                found = evaluate(ask_again(part, engine=engine, **to))
            except (InputError, ConvergenceError):
                findings.append(
                    "Nobody can be judged: there are too few people, or one group only."
                )
            else:
                findings.append(found.finding)
                p_values[i] = found.evidence.p_value if found.evidence else np.nan
                counts = found.expected[_COUNTS]
                table = table.join(counts.set_axis(list(map(groups.named, counts.index))))
                notes += [
                    (i, n) for n in found.notes if n.severity == "warning" and n not in part.notes
                ]
            tables.append(table.drop(index=reference, errors="ignore"))
            bar.update(1)
    adjusted = np.where(np.isnan(p_values), np.nan, adjusted_test(p_values).pairs)
    for i in np.flatnonzero((p_values < ALPHA) & (adjusted >= ALPHA)).tolist():
        findings[i] = f"Among {len(parts)} audits, this could be chance. {findings[i]}"
    table = pd.concat(tables, keys=range(len(parts)))
    table = table.reindex(columns=["n", *_COUNTS, *(f"impact_ratio{end}" for end in _ENDS)])
    table.insert(1, "p_value", adjusted[table.index.get_level_values(0)])
    return findings, table, notes


def _impact_ratios(part: Question, reference: int, level: int) -> pd.DataFrame:
    """Give each group's impact ratio in a period; no rows where there is none."""
    counted = part.weights > 0
    group = part.groups.of_row[counted]
    if not (part.rule.decides and 0 < (group == reference).sum() < len(group)):
        return pd.DataFrame()
    found = group_fairness(
        None,
        part.levels[counted] >= level,
        sensitive_features=group,
        reference=reference,
        sample_weight=part.weights[counted],
        cluster=part.clusters and part.clusters.codes[counted],
        simultaneous=False,
    )
    return found.impact.filter(regex="^impact_ratio")


def _notes(question: Question, gaps: Gaps, table: pd.DataFrame, level: int) -> list[Note]:
    """Say how the periods were compared, and what limits that."""
    text = (
        "Treatment is all that the group changes for people alike in the confounders and any "
        "accepted columns: by itself, and through the columns that it affects. A change in "
        "something that was not recorded counts as treatment too."
    )
    notes = [Note(text, "method"), *question.reading_notes]
    if question.rule.best > 1:
        notes.append(Note(f"The ratios are of people {question.rule.at_least(level)}.", "method"))
    if small := int(table["gap"].isna().sum()):
        text = (
            f"In {small:,} of {len(table):,} rows, the group or the reference has under "
            f"{FEWEST_ROWS} people, so no change is judged."
        )
        notes.append(Note(text, "small_groups", "caution"))
    if gaps.imbalance > _UNEVEN:
        text = (
            "The people differ so much in the confounders that their mix cannot be evened out. "
            "Part of a change in treatment may then come from who applied."
        )
        notes.append(Note(text, "no_counterparts", "warning"))
    return notes

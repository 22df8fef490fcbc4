"""Why two groups' scores differ: directly, through mediators, or by common causes."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from numbers import Real
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from causalfair._utils.arrays import Floats, Ints, spread_sample
from causalfair._utils.weights import tally
from causalfair.counterfactuals.fingerprint import DECISION, Fingerprint, fingerprint
from causalfair.counterfactuals.graph_coverage import check_coverage
from causalfair.counterfactuals.groups import MIN_GROUP_ROWS, MIN_TARGET_ROWS
from causalfair.counterfactuals.question import Question, ask_again
from causalfair.counterfactuals.result import CounterfactualResult
from causalfair.counterfactuals.variants import margin
from causalfair.engines.base import CounterfactualEngine
from causalfair.engines.intervention import Shift, by_column
from causalfair.followups.gap import (
    PARTS,
    Gap,
    RecordedOutcome,
    confounders,
    fewest_clusters,
    find_omissions,
    refit_share,
    refitted_parts,
)
from causalfair.followups.shared import most_harmed, some_rows, with_records
from causalfair.graph.display import in_brief
from causalfair.inputs.bands import Bands
from causalfair.inputs.columns import Column
from causalfair.inputs.errors import InputError, listing
from causalfair.inputs.labels import group_label, spoken, within
from causalfair.inputs.notes import Note, of_kind, warned, without
from causalfair.inputs.settings import Favorable, check_choice, check_count
from causalfair.mechanisms.supplied import KnownEquation
from causalfair.metrics.gap_states import is_gap
from causalfair.metrics.intervals import critical_value
from causalfair.report import plots
from causalfair.report.document import Document, Result, Section, cell
from causalfair.report.numbers import Cutoffs

_SIZEABLE = 0.1  # of the total
_NAMED = 6
_REFITS = 20
_Z = critical_value(0.95)
_SUPPORT_ROWS = 1000
_OFTEN = 0.02
_SHARE = 0.1  # of the rows, that stand for one value
_FEWEST_ROWS = 50


@dataclass(frozen=True, eq=False, repr=False)
class Decomposition(Result):
    """The result of `decompose`.

    Attributes
    ----------
    total : float
        The mean in `group` less that in `reference`. The next five add up to it.
    direct : float
        What changing the label alone does to the reference group's mean.
    indirect : float
        What changing their mediators then does.
    accepted : float
        What the paths of `resolving` add to those two; without any, 0 and not shown.
    spurious : float
        What the graph's confounders carry.
    outside : float
        The rest, where there are `outside_inputs` or `unlinked` columns; otherwise 0, and not
        shown. It may be an effect of the group.
    outside_inputs : tuple
        The model's inputs that the graph lacks, those associated with the group first.
    unlinked : tuple
        Columns behind the score in which the groups differ by more than the graph allows.
    by_mediator : Series
        Shapley shares of `indirect`, for the mediators that the score goes by. What a mediator
        passes on to another is credited to that one, as in ``explain``.
    relative : bool
        Whether all parts are shares of the reference group's mean score.
    baseline : Decomposition or None
        That of the `baseline` argument.
    amplification : DataFrame or None
        With a baseline, for each part: ``model``, ``baseline``, their ``difference``, and its
        95% interval from ``low`` to ``high``.
    notes : tuple of Note
        What the intervals cover, and cautions.
    """

    total: float
    direct: float
    indirect: float
    spurious: float
    by_mediator: pd.Series
    reference: Hashable
    group: Hashable
    n_reference: int
    n_group: int
    source: str
    threshold: Cutoffs
    pos_label: Hashable | None
    favorable: Favorable
    n_boot: int
    engine: CounterfactualEngine
    baseline: "Decomposition | None"
    amplification: pd.DataFrame | None
    notes: tuple[Note, ...]
    _table: pd.DataFrame
    outside: float = 0.0
    outside_inputs: tuple[Hashable, ...] = ()
    unlinked: tuple[Hashable, ...] = ()
    accepted: float = 0.0
    relative: bool = False
    _quantities: tuple[Hashable, ...] = ()
    _decision: str = ""  # what is averaged, if that is decisions
    _measure: str = "score"
    _fingerprint: Fingerprint | None = None

    @property
    def finding(self) -> str:
        """The result in plain words."""
        measure = self._decision or f"mean {self._measure}"
        if not self._decision and self.threshold is not None:  # as earlier releases stored it
            measure = f"share above {self.threshold:g}"
        size = f"{self._text(abs(self.total))} {'lower' if self.total < 0 else 'higher'} than"
        unsure = ", within sampling error" if self.total and self._spans_zero("total") else ""
        group, reference = (within(g, self._quantities) for g in (self.group, self.reference))
        finding = (
            f"{group[0].upper()}{group[1:]} the {measure} is "
            f"{size if self.total else 'the same as'} {reference}{unsure}"
            f"{self._omitted()}; a {self.favorable} {self._measure} is favourable. {self._parts()}"
        )
        if len(self.by_mediator) > 1 and self.by_mediator.any():
            top = self.by_mediator.abs().argmax()
            finding += (
                f" The mediator that carries most is {spoken(self.by_mediator.index[top])} "
                f"({self._text(self.by_mediator.iloc[top])})."
            )
        return finding + self._comparison()

    def summary(self) -> pd.DataFrame:
        """Give a row per part and per mediator: its ``estimate``, and a 95% interval."""
        return self._table.copy()

    def plot(self, ax: Any = None) -> Any:
        """Draw each part with its interval, beside the baseline's if any, and return the Axes."""
        tables = {f"audited: {self.source}": self._table}
        if self.baseline is not None:
            tables[f"baseline: {self.baseline.source}"] = self.baseline._table
        label = (
            f"{spoken(self.group)} less {spoken(self.reference)}, with 95% intervals "
            f"(a {self.favorable} {self._measure} is favourable)"
        )
        return plots.parts(tables, label, ax)

    def _text(self, part: float) -> str:
        return f"{part + 0.0:.1%}" if self.relative else cell(part)

    def _spans_zero(self, part: str) -> bool:
        return bool(self._table["low"][part] <= 0 <= self._table["high"][part])

    def _omitted(self) -> str:
        """Write a clause on the outside part, where that is sizeable or beyond chance."""
        if "outside" not in self._table.index:
            return ""
        low, high = self._table["low"]["outside"], self._table["high"]["outside"]
        if not (low > 0 or high < 0 or abs(self.outside) > _SIZEABLE * abs(self.total)):
            return ""
        ways = []
        if self.outside_inputs:
            ways.append(f"inputs that the graph lacks ({listing(self.outside_inputs, _NAMED)})")
        if self.unlinked:
            ways.append(
                f"links that the graph lacks (from the group to {listing(self.unlinked, _NAMED)})"
            )
        # In the words of the total, which the sentence gives without a sign.
        sign, way = (-1, "lower") if self.outside < 0 else (1, "higher")
        ends = " to ".join(map(self._text, sorted([sign * low, sign * high])))
        interval = "" if pd.isna(low) else f" (95% interval {ends})"
        verb = "may alone make" if self._spans_zero("outside") else "would alone make"
        return (
            f", and {' and '.join(ways)} {verb} it {self._text(abs(self.outside))} {way}{interval}"
        )

    def _parts(self) -> str:
        words = {
            "direct": "is direct",
            "indirect": "indirect",
            "accepted": "along the accepted paths",
            "spurious": "spurious",
            "outside": "outside the graph",
        }
        if self.spurious and of_kind(self.notes, "no_confounder"):
            words["spurious"] += " (chance or error of the fit, since the graph has no confounder)"
        estimates = self._table["estimate"]
        *first, last = (f"{self._text(estimates[n])} {words[n]}" for n in words if n in estimates)
        return f"Of this gap, {', '.join(first)} and {last}."

    def _comparison(self) -> str:
        if self.baseline is None or self.amplification is None:
            return ""
        gap, other = self.amplification.loc["total"], self.baseline
        if gap["low"] <= 0 <= gap["high"]:
            verb = "is within sampling error of"
        elif self.total * other.total < 0:
            verb = "reverses"
        else:
            verb = "amplifies" if abs(self.total) > abs(other.total) else "reduces"
        return f" The model {verb} the gap of {other._text(other.total)} in {other.source}."

    def _document(self) -> Document:
        positive = "" if self.pos_label is None else f", for class {self.pos_label!r}"
        apart = " apart from the outside part" if "outside" in self._table.index else ""
        assumptions = [
            f"The gap is that of {self.source}{positive}. Group {spoken(self.reference)} has "
            f"{self.n_reference:,} rows and group {spoken(self.group)} has {self.n_group:,}; "
            f"{type(self.engine).__name__} was fitted on {self.engine.n_training_rows:,}.",
            f"The graph is right{apart}, and leaves out no common cause: "
            f"{in_brief(self.engine.graph)}",
        ]
        if self.relative:
            assumptions.append("Each part is a share of the reference group's mean.")
        sections = [
            Section("Parts of the gap", [self._table]),
            Section("Against the baseline", [] if self.baseline is None else [self.amplification]),
            Section("Assumptions", [assumptions]),
            Section("Notes", [list(self.notes)]),
        ]
        return Document(
            "Decomposition of a gap", self.finding, sections, self.plot, publishable=True
        )


def decomposition_of(
    question: Question,
    reference: Any,
    group: Any,
    *,
    baseline: Any,
    about: Literal["decisions", "scores"] | None,
    n_boot: int | None,
) -> Decomposition:
    """Split the gap between two groups; see `AuditReport.decompose`."""
    if about is not None:
        check_choice("about", about, ("decisions", "scores"))
    if about == "decisions" and not question.rule.decides:
        raise InputError("This model gives scores and no decisions. Pass `threshold`.")
    in_decisions = question.rule.decides and about != "scores"
    if n_boot is None:
        n_boot = _REFITS if question.settings.evidence else 0
    check_count("n_boot", n_boot, 0)
    if n_boot == 1:
        raise InputError("One refit shows no spread. Pass `n_boot=0`, or 2 or more.")
    unused = ("tolerance", "to", *(["relative"] if in_decisions else DECISION))
    answers = fingerprint(question, without=unused)

    recorded, set_aside = with_records(baseline, question.data, question.engine)
    question = some_rows(question, np.flatnonzero(recorded & (question.weights > 0)))
    engine = _among_recorded(question.engine, [question.scorer.recorded, baseline])
    sides = _read_sides(question, reference, group)
    posed = partial(
        ask_again, question, engine=engine, to=sides.to, bands=sides.bands, check_equations=False
    )
    questions = [posed()]
    if baseline is not None:
        changes: dict[str, Any] = {"relative": question.settings.relative and not in_decisions}
        if isinstance(baseline, str) and question.data.get(baseline, pd.Series()).nunique() == 2:
            # It is a decision already, whatever the model's rule.
            changes |= dict.fromkeys(["threshold", "grades", "top_k", "within"])
        questions.append(posed(model=baseline, **changes))
    gaps = [_gap(each, sides, in_decisions) for each in questions]
    if in_decisions and len({each.rule.best for each in questions}) > 1:
        raise InputError('The baseline has other grades than the audit. Pass `about="scores"`.')
    if gaps[-1].in_decisions and np.ptp(gaps[0].values) > np.ptp(gaps[-1].values) == 0:
        raise InputError(
            "By the audit's decision rule, the baseline decides everyone alike, so it may be on "
            'another scale. Pass `about="scores"`, or a column of its own decisions.'
        )
    refits = refitted_parts(gaps, n_boot)
    result, *others = (_result(*each, n_boot, set_aside) for each in zip(gaps, refits, strict=True))
    if others:
        result = _against(result, others[0], gaps, refits)
    return replace(result, _fingerprint=answers)


def default_sides(result: CounterfactualResult, reference: Any, group: Any) -> tuple[Any, Any]:
    """Fill in `group` with the most harmed one, and `reference` with that group's comparison."""
    question = result._in_memory
    groups = question.groups
    if groups.bands and (reference is not None or group is not None):
        raise InputError("For a continuous attribute, pass both `reference` and `group`, or none.")
    if group is not None:
        own = groups.named(group)
    else:
        own = most_harmed(result, but=None if reference is None else groups.named(reference))
    if reference is not None:
        return reference, _side(question, own)
    assert question.comparison is not None
    if (target := question.comparison[own]) < 0 or question.stays[own, target]:
        raise InputError(f"The audit compares {groups.labels[own]!r} with none. Pass `reference`.")
    other = _band_of_comparison(question, own) if groups.bands else target
    return _side(question, other), _side(question, own)


def _band_of_comparison(question: Question, own: int) -> int:
    """Find the band that holds a band's comparison value, or else the other one that fares best."""
    groups = question.groups
    assert question.comparison is not None
    goal = question.destinations.goals[question.comparison[own]]
    sizes = np.bincount(groups.of_row, minlength=len(groups))
    candidates = (sizes >= MIN_GROUP_ROWS) & (np.arange(len(groups)) != own)
    fixed = not any(isinstance(value, Shift) for value in goal.values())
    if fixed and candidates[band := groups.on(pd.DataFrame([goal])).of_row[0]]:
        return int(band)
    means = np.bincount(groups.of_row, question.scores, len(groups)) / np.maximum(sizes, 1)
    return int(np.where(candidates, question.rule.sign * means, -np.inf).argmax())


def _side(question: Question, group: int) -> dict[Hashable, Any]:
    """Name a group as a user would: by each column's label, or by its range of values."""
    groups = question.groups
    if not groups.bands:
        return question.destinations.goals[group]
    members = question.data[groups.of_row == group]
    return {
        name: (members[name].min(), members[name].max())
        if name in groups.bands
        else members[name].iloc[0]
        for name in groups.columns
    }


def _among_recorded(engine: CounterfactualEngine, models: list[Any]) -> CounterfactualEngine:
    """Refit an engine without the rows that lack a recorded outcome.

    A fit to everyone would leave the selection of those who have one in the spurious part.
    """
    names = [each for each in models if isinstance(each, str) and each in engine.schema_.names]
    lacking = [is_gap(engine.schema_[name], engine.training_rows([name])[:, 0]) for name in names]
    if not np.any(lacking):
        return engine
    kept = np.flatnonzero(~np.any(lacking, axis=0))
    for name in engine.graph.sensitive:
        column, codes = engine.schema_[name], engine.training_rows([name])[kept, 0]
        if absent := [label for i, label in enumerate(column.levels) if i not in codes]:
            raise InputError(
                f"Nobody in group {listing(absent)} has a value for {listing(names)}. Fit the "
                "engine without that group."
            )
    return engine._refitted(kept)


def _gap(question: Question, sides: "_Sides", in_decisions: bool) -> Gap:
    """Check that both groups have rows, and find what the graph leaves out between them."""
    pair = question.groups.named(sides.reference), question.groups.named(sides.group)
    labels = question.groups.labels
    if pair[0] == pair[1]:
        raise InputError(f"`reference` and `group` are both {labels[pair[0]]!r}. Name two groups.")
    for each in pair:
        audited, trained = (
            int((question.groups.of_row == each).sum()),
            question.groups.training_sizes[each],
        )
        if min(audited, trained) < 2:
            raise InputError(
                f"Group {labels[each]!r} has {audited} rows in the data and {trained} in "
                "the engine's training. A gap needs at least two of each group in both."
            )
    # A recorded score has a regression of its own here, so only its parents' equations count.
    notes = check_coverage(question.scorer, question.inputs, question.data, question.engine.graph)
    notes += question.engine._fit_notes(question.features())
    question = replace(question, notes=(*question.notes, *notes))
    if in_decisions and question.rule.within and question.scorer.recorded is not None:
        raise InputError(
            "A recorded column is split by a regression on its causes, which knows no pools. Pass "
            '`about="scores"`.'
        )
    gap = Gap(question, *pair, in_decisions and question.rule.decides)
    return replace(gap, omissions=find_omissions(gap))


def _result(gap: Gap, refits: Floats, n_boot: int, set_aside: list[Note]) -> Decomposition:
    """Estimate the parts on all rows, and give each its interval."""
    question, start = gap.question, gap.members(gap.reference)
    estimates, changes = gap.split(np.arange(len(question.data)))
    parts, reach = dict(zip(PARTS, estimates.tolist(), strict=False)), _refit_margin(gap, refits)
    reach[0] = _total_margin(gap, _total_terms(gap))
    if question.scorer.recorded is None:  # a model's direct part is a plain mean, or a ratio of two
        if gap.relative:
            changes = changes - parts["direct"] * gap.values[start] / gap.mean(start)
        reach[1] = question.clustered(start).margin(changes, _Z)
    through = [f"through {spoken(name)}" for name in gap.mediators]
    table = _intervals(estimates, reach, [*PARTS, *through])
    shown = _shown([gap])
    mediators = pd.Index(gap.mediators, name="mediator", tupleize_cols=False)
    return Decomposition(
        **parts,
        by_mediator=pd.Series(estimates[len(PARTS) :], mediators, name="indirect"),
        reference=question.groups.labels[gap.reference],
        group=question.groups.labels[gap.group],
        n_reference=len(start),
        n_group=len(gap.members(gap.group)),
        source=question.scorer.name,
        threshold=question.settings.threshold if gap.in_decisions else None,
        pos_label=question.settings.pos_label,
        favorable=question.settings.favorable,
        n_boot=n_boot,
        engine=question.engine,
        baseline=None,
        amplification=None,
        notes=(
            *set_aside,
            Note(_coverage(gap, len(refits), n_boot), "intervals"),
            *_remainder(gap),
            *_cautions(gap),
        ),
        _table=table.iloc[[*shown[:3], *range(len(PARTS), len(table)), *shown[3:]]],
        outside_inputs=gap.omissions.inputs,
        unlinked=gap.omissions.unlinked,
        relative=gap.relative,
        _quantities=question.groups.quantities,
        _decision=_decision_in_words(gap),
        _measure=question.settings.measure,
    )


def _shown(gaps: list[Gap]) -> list[int]:
    """List the positions of the parts that apply to any of some gaps."""
    applies = {
        "accepted": any(gap.question.settings.resolving for gap in gaps),
        "outside": any(gap.omissions for gap in gaps),
    }
    return [i for i, name in enumerate(PARTS) if applies.get(name, True)]


def _decision_in_words(gap: Gap) -> str:
    """Say what is averaged, if that is decisions."""
    rule = gap.question.rule
    if not gap.in_decisions:
        return ""
    if rule.best > 1:
        return f"mean grade, counted from {spoken(rule.grades[:: rule.sign][0])},"
    if rule.shortlist:
        return f"share {'on' if rule.sign > 0 else 'off'} the list"
    settings = gap.question.settings
    cut = "" if settings.threshold is None else f" ({settings.measures} above {rule.cuts[0]:g})"
    if settings.recorded is not None and gap.question.gives_labels:
        cut = ""
    return f"share of {'favourable' if rule.sign > 0 else 'unfavourable'} decisions{cut}"


def _against(
    result: Decomposition, baseline: Decomposition, gaps: list[Gap], refits: list[Floats]
) -> Decomposition:
    """Set a model's parts against a baseline's, measured on the same rows and refits."""
    shown = _shown(gaps)
    parts = [PARTS[i] for i in shown]
    own, other = (
        each.summary()["estimate"].reindex(parts, fill_value=0.0) for each in (result, baseline)
    )
    reach = _refit_margin(gaps[0], refits[0][:, shown] - refits[1][:, shown])
    reach[0] = _total_margin(gaps[0], _total_terms(gaps[0]) - _total_terms(gaps[1]))
    table = _intervals((own - other).to_numpy(), reach, parts)
    table = table.rename(columns={"estimate": "difference"})
    table.insert(0, "baseline", other)
    table.insert(0, "model", own)
    notes = list(
        dict.fromkeys([*result.notes, *without(baseline.notes, "intervals", "no_confounder")])
    )
    if result.outside_inputs and gaps[1].question.scorer.recorded is not None:
        text = (
            f"What passes through {listing(result.outside_inputs)} is outside for the model, but "
            "falls into the recorded baseline's other parts. Only the totals can be compared."
        )
        notes.append(Note(text, "unlike_parts", "caution"))
    shares = [bool(((gap.values >= 0) & (gap.values <= 1)).all()) for gap in gaps]
    if shares[0] != shares[1] and not result.relative:
        text = (
            "Only one of the model and the baseline lies between 0 and 1, so their gaps may be "
            "in different units. Compare probabilities or decisions with a binary outcome."
        )
        notes.append(warned(text, "units"))
    return replace(result, baseline=baseline, amplification=table, notes=tuple(notes))


def _intervals(estimates: Floats, reach: Floats, names: list[str]) -> pd.DataFrame:
    columns = {"estimate": estimates, "low": estimates - reach, "high": estimates + reach}
    return pd.DataFrame(columns, pd.Index(names, name="part"))


def _refit_margin(gap: Gap, refits: Floats) -> Floats:
    """Give half of each part's 95% interval, from its spread over the refits."""
    if (count := min(len(refits), fewest_clusters(gap))) < 2:
        return np.full(refits.shape[1], np.nan)
    return margin(refits.std(axis=0, ddof=1), count - 1)


def _total_terms(gap: Gap) -> Floats:
    """Give by row the values whose gap errs as the total does; for a ratio, to first order."""
    if not gap.relative:
        return gap.values
    start, end = (gap.mean(gap.members(each)) for each in (gap.reference, gap.group))
    factors = np.where(gap.question.groups.of_row == gap.group, 1, end / start)
    return np.asarray(gap.values / start * factors)


def _total_margin(gap: Gap, terms: Floats) -> float:
    """Give half of the 95% interval of the gap in some values, which needs no fit."""
    end = gap.members(gap.group)
    rows: Ints = np.r_[gap.members(gap.reference), end]
    return gap.question.clustered(rows).margin(terms[rows], _Z, np.isin(rows, end))


def _coverage(gap: Gap, n_refits: int, n_boot: int) -> str:
    """Say what the intervals cover, or why some are missing."""
    if n_refits < 2:
        why = f"only {n_refits} of {n_boot} refits converged" if n_boot else "`n_boot` is 0"
        return f"Parts that rest on a fit have no interval, since {why}."
    lost = f" Another {n_boot - n_refits} did not converge." if n_refits < n_boot else ""
    return (
        "The 95% intervals cover the sampling of these rows and of the engine's training rows, "
        f"by {n_refits} refits on {refit_share(gap):.0%} of them.{lost} They take what is "
        "audited, the graph and the form of each equation as given."
    )


def _remainder(gap: Gap) -> list[Note]:
    """Say what the remainder is, where it is not plain confounding."""
    notes, question = [], gap.question
    if unlinked := gap.omissions.unlinked:
        text = (
            f"The groups differ in {listing(unlinked, 30)} by more than the graph allows. Add an "
            f"edge from {listing(question.groups.columns)}, or a common cause."
        )
        notes.append(Note(text, "missing_link", "warning"))
    if gap.omissions:
        text = (
            f"The outside part of {question.scorer.name} is what neither the graph's paths nor its "
            "confounders carry. It may be an effect of the group or have a common cause with it; "
            "only a fuller graph can say which."
        )
        notes.append(Note(text, "outside_part"))
    elif not confounders(question) and not question.engine.graph.confounded:
        text = "The graph has no confounder, so the spurious part is chance or error of the fit."
        notes.append(Note(text, "no_confounder"))
    return notes


def _cautions(gap: Gap) -> list[Note]:
    """Caution where the groups are small, or a part rests on extrapolation or on an assumption."""
    question = gap.question
    group = question.groups.within(question.groups.labels[gap.group])
    # The note on small groups names every one of them; two matter here.
    notes = without(question.notes, "small_groups", "bands")
    pair = (gap.reference, gap.group)
    if small := [
        question.groups.labels[g]
        for g in pair
        if question.groups.training_sizes[g] < MIN_TARGET_ROWS
    ]:
        text = f"Groups with under {MIN_TARGET_ROWS} training rows: {listing(small)}."
        notes.append(Note(text, "small_groups", "caution"))
    rows, recorded = gap.members(gap.reference), question.scorer.recorded
    held = question.resolving.plus(columns=[] if recorded is None else [recorded])
    simulation = question.simulation(
        rows[spread_sample(len(rows), _SUPPORT_ROWS)], gap.target, held
    )
    if (share := question.engine._outside_support(simulation).mean()) > _OFTEN:
        text = (
            f"About {share:.0%} of the reference group would resemble nobody {group}, "
            "so the indirect and spurious parts rest on extrapolation."
        )
        notes.append(Note(text, "extrapolation", "caution"))
    choice = question.engine._chosen_mechanism(recorded)
    if recorded is None or isinstance(choice, KnownEquation):
        return notes
    outcome = RecordedOutcome(gap)
    if not isinstance(choice, str | None):
        text = f"The mean of {recorded!r} was fitted afresh, not by its `mechanisms` entry."
        notes.append(Note(text, "refitted"))
    if set(question.features()).isdisjoint(question.groups.columns):
        text = (
            f"The direct part is zero by assumption: the graph has no edge from "
            f"{listing(question.groups.columns)} to {recorded!r}. Add it to measure that part."
        )
        notes.append(Note(text, "no_direct_edge", "caution"))
    elif (share := outcome.unmatched(simulation.factual, simulation.target).mean()) > _OFTEN:
        text = (
            f"About {share:.0%} of the reference group have a category that nobody "
            f"{group} has, so the direct part rests on extrapolation."
        )
        notes.append(Note(text, "extrapolation", "caution"))
    return notes


# The two sides of a gap in a continuous attribute


class _Sides(NamedTuple):
    """The labels of the two groups, and the `to` and `bands` that lead from one to the other."""

    reference: Any
    group: Any
    to: Any
    bands: dict[Hashable, list[float]] | None


def _read_sides(question: Question, reference: Any, group: Any) -> _Sides:
    """Read the two groups. A range of a continuous attribute becomes a band of its own."""
    engine, graph = question.engine, question.engine.graph
    if not graph.continuous:
        return _Sides(reference, group, group, None)
    first, second = (by_column(side, graph, engine.schema_) for side in (reference, group))
    if list(first) != list(second):
        raise InputError(f"`reference` names {listing(first)}, but `group` {listing(second)}.")
    to, cuts = dict(second), {}
    for name in (name for name in second if name in graph.continuous):
        column = engine.schema_[name]
        values = question.data[name].to_numpy(dtype=float)
        ranges = _ranges(column, values, first[name], second[name])
        members = [(values >= low) & (values < high) for low, high in ranges]
        if not all(own.any() for own in members):
            empty = second[name] if members[0].any() else first[name]
            raise InputError(
                f"Nobody's {name!r} is at or near {empty!r}. It runs from {values.min():g} to "
                f"{values.max():g}."
            )
        cuts[name] = np.unique(ranges).tolist()
        to[name] = _same_rank(*(tally(values[own], question.weights[own]) for own in members))
        bands = Bands.read(column, cuts[name])
        first[name], second[name] = bands.of(pd.Series([values[own][0] for own in members]))
    reference, group = (group_label(list(side.values())) for side in (first, second))
    return _Sides(reference, group, to, cuts or None)


def _ranges(column: Column, values: Floats, *sides: Any) -> list[tuple[float, float]]:
    """Turn both sides into ranges, each from its start up to, and without, its end."""
    asked = [_ends(column.name, side) for side in sides]
    apart = max(asked[0][0], asked[1][0]) - min(asked[0][1], asked[1][1])
    if apart <= 0 and asked[0] != asked[1]:
        raise InputError(f"`reference` and `group` overlap in {column.name!r}: {listing(sides)}.")
    ends = np.r_[column.values, np.ravel(asked)]
    whole = not np.any(ends[np.isfinite(ends)] % 1)
    ranges = []
    for low, high in asked:
        reach = _reach(values, low, apart or np.inf, whole) if low == high else 0.0
        end = round(high + reach + whole, 12)
        # A range that the user gave holds its upper end.
        ranges.append((round(low - reach, 12), np.nextafter(end, np.inf) if end == high else end))
    return ranges


def _ends(name: Hashable, side: Any) -> tuple[float, float]:
    ends = side if isinstance(side, tuple | list) else (side, side)
    if len(ends) != 2 or not all(isinstance(end, Real) for end in ends) or not ends[0] <= ends[1]:
        raise InputError(
            f"{name!r} is continuous, so `reference` and `group` each take a number, or a range "
            f"such as `(25, 39)`; got {side!r}."
        )
    return float(ends[0]), float(ends[1])


def _reach(values: Floats, centre: float, apart: float, whole: bool) -> float:
    """Find the least round distance that holds enough people, and avoids the other side."""
    enough = max(_FEWEST_ROWS, _SHARE * len(values))
    top = int(np.ceil(np.log10(np.ptp(values) or 1)))
    reaches = [d * 10.0**power for power, d in product(range(top - 4, top), (1, 2, 3, 5))]
    reaches = [0.0, *(r for r in reaches if r < apart / 2 and (r >= 1 or not whole))]
    return next((r for r in reaches if (abs(values - centre) <= r).sum() >= enough), reaches[-1])


def _same_rank(start: tuple[Floats, Floats], end: tuple[Floats, Floats]) -> Any:
    """Map each value of `start` to the mean of `end` over the same ranks, so that the means agree.

    Each is a pair of distinct values and their weights.
    """
    ranks, end_ranks = (np.r_[0, weights.cumsum()] / weights.sum() for _, weights in (start, end))
    sums = np.interp(ranks, end_ranks, np.r_[0, (end[0] * np.diff(end_ranks)).cumsum()])
    means = (np.diff(sums) / np.diff(ranks)).clip(end[0][0], end[0][-1])
    return partial(np.interp, xp=start[0], fp=means)

"""What is said of all the audited rows together: the evidence, and the expected counts."""

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from causalfair._utils.arrays import Floats
from causalfair.counterfactuals.amounts import adjusted_gains, has_gaps
from causalfair.counterfactuals.counts import Estimates, mean_gains
from causalfair.counterfactuals.effects import first_draws
from causalfair.counterfactuals.grounds import Grounds
from causalfair.counterfactuals.individuals import Sums, target_labels
from causalfair.counterfactuals.question import Question
from causalfair.counterfactuals.variants import Trial, variants_of
from causalfair.counterfactuals.verdict import ALPHA, moving_causes
from causalfair.inputs.errors import InputError
from causalfair.inputs.labels import group_index
from causalfair.inputs.notes import Note
from causalfair.report.document import Document, Result, Section, people
from causalfair.report.numbers import amount

_MANY = 0.05  # of a group


@dataclass(frozen=True, eq=False, repr=False)
class Evidence(Result):
    """A test of whether the group changes a model's decisions at all, given the confounders.

    Attributes
    ----------
    found : bool
        Whether `p_value` is below 0.05. False does not show that the model is fair.
    p_value : float
        How often groups would differ so much if the group affected nothing. It allows for the
        number of groups, for clusters and for changes that cancel in the mean. It is 0 where the
        label alone changes a decision, and NaN if no two groups could be compared.
    noise_flagged : float
        How many people the fitted equations would flag, who are left off the list because that
        may be fitting error. NaN without a threshold or a tolerance.
    harm_ruled_out : float
        An upper 95% bound on the people harmed, against any group that they could be compared
        with. Without a threshold, on any group's mean loss of score: a share, if effects are
        relative. With weights, it is the weighted share of those harmed times the number of rows.
    about : {"decisions", "scores"}
        Without a threshold, or where only a tolerance is passed, the evidence is about scores.
    n_replicates : int
        How many variants of the fit measured its error.
    label_decides : int
        For how many people the label alone decides, with nothing else changed: they would gain
        under some other label, or lose under that of their comparison group. It is exact.
    label_offsets : bool
        Whether the label works against what passes through other columns, as in a corrected
        model. `found` then follows the total effect.
    n_graphs, n_found : int
        How many graphs a partly known one stands for, and under how many there is evidence. `found`
        then needs all of them, and `p_value` and `harm_ruled_out` are the largest.
    """

    found: bool
    p_value: float
    noise_flagged: float
    harm_ruled_out: float
    about: Literal["decisions", "scores"]
    n_replicates: int
    label_decides: int = 0
    label_offsets: bool = False
    n_graphs: int = 1
    n_found: int | None = None  # None for a single graph

    def _document(self, measures: str = "the scores") -> Document:
        if np.isnan(self.p_value):
            return Document(
                "Evidence", "No two groups are large enough to compare.", [], publishable=True
            )
        changed = "the decisions" if self.about == "decisions" else measures
        finding = (
            f"There is {'' if self.found else 'no '}evidence that the group changes "
            f"{changed} ({_p_in_words(self.p_value)})."
        )
        if self.n_found and not self.found:
            finding = (
                f"There is evidence that the group changes {changed} under {self.n_found} "
                f"of the {self.n_graphs} possible graphs, and not under the rest."
            )
        elif not self.found:
            finding += " That does not show that it changes none."
        return Document(
            "Evidence", finding, [Section("Method", [self._method()])], publishable=True
        )

    def _method(self) -> list[str]:
        points = [
            "The test compares people who are alike in the confounders, and allows for chance, but "
            "not for a wrong graph. How many are harmed, and who, also rests on fitted equations."
        ]
        if self.noise_flagged > 0:
            points.append(
                f"Those would flag {people(round(self.noise_flagged))} more, who are not listed, "
                "as that may be fitting error."
            )
        return points


def _p_in_words(p_value: float) -> str:
    if p_value < 0.001:
        return "p < 0.001"
    return f"p = {p_value:.3f}" if p_value < 0.1 else f"p = {p_value:.2f}"


class Assessment(NamedTuple):
    """The table of expected counts, and the evidence if it was weighed."""

    expected: pd.DataFrame
    evidence: Evidence | None
    notes: tuple[Note, ...] = ()  # on the bounds and the gaps
    refuted: tuple[int, ...] = ()  # the groups whose fitted count lay outside their bounds


def assess(
    question: Question, grounds: Grounds | None, sums: Sums, totals: pd.Series
) -> Assessment:
    """Turn the sums over all rows into counts and evidence. The question may hold only a sample."""
    if (empty := (sums.sizes > 0) & (sums.weights == 0)).any():
        label = question.groups.labels[empty.argmax()]
        raise InputError(f"Group {label!r} has no weight. Drop its rows.")
    decisions = Estimates.unchecked(sums.per_person(sums.flips))
    gains = Estimates.unchecked(sums.per_person(sums.gains))
    if grounds is None:
        return Assessment(_expected(question, sums, decisions, gains), None)

    asked = grounds.trial.asked | (question.adequate & ~question.stays) | (sums.by_label[0] > 0)
    trial = Trial.run(question, asked, variants_of(question), grounds.trial)
    asked = asked & (sums.sizes > 0)[:, None]
    gains = mean_gains(trial.scores, grounds.scores.calibration, gains.value)
    notes: tuple[Note, ...] = ()
    if has_gaps(question) and not grounds.exact:
        gains, notes = _by_adjusted_gaps(question, sums, gains)
    if trial.decisions is None:
        ruled_out = np.where(asked, gains.high, 0).max()
    else:
        decisions = _counts(question, grounds, trial, sums, decisions.value * asked)
        ruled_out = np.where(asked, decisions.high[0], 0).max(axis=1) @ sums.people
    p_value, about = _p_value(question, grounds, sums, decisions, gains)
    label = grounds.label
    evidence = Evidence(
        found=bool(p_value < ALPHA),
        p_value=p_value,
        noise_flagged=float(totals["set_aside"]) if question.settings.can_flag else np.nan,
        harm_ruled_out=float(ruled_out),
        about=about,
        n_replicates=trial.n_variants,
        label_decides=int(totals["by_label"]),
        label_offsets=label is not None and bool((sums.by_label * label.offset).any()),
    )
    own_rows = trial is grounds.trial and trial.subsample.sizes.sum() == sums.sizes.sum()
    return _bounded(
        question,
        grounds,
        sums,
        own_rows,
        Assessment(_expected(question, sums, decisions, gains), evidence, notes),
    )


def _by_adjusted_gaps(
    question: Question, sums: Sums, fitted: Estimates
) -> tuple[Estimates, tuple[Note, ...]]:
    """Put a recorded amount's adjusted gaps in place of the equations' means, and say so."""
    assert question.comparison is not None
    gaps = adjusted_gains(question, sums.sizes, sums.per_person(sums.scores[:, None])[:, 0])
    known = ~np.isnan(gaps.value)
    pairs = np.arange(len(known)), question.comparison
    if not (used := known[pairs] & (question.comparison >= 0)).any():
        return fitted, ()
    group = int(np.where(used, sums.sizes * gaps.value[pairs], -np.inf).argmax())
    write = question.settings.effect_text if question.settings.relative else amount
    by_gap, by_fit = (write(question.rule.sign * e.value[pairs][group]) for e in (gaps, fitted))
    text = (
        "The adjusted gap needs no equation, and is the figure to quote. Single people’s effects "
        "come from fitted equations, so their mean can differ: "
        f"{question.groups.within(question.groups.labels[group])} it is {by_fit}, for a gap of "
        f"{by_gap}."
    )
    value, low, high = np.where(
        known, [gaps.value, gaps.low, gaps.high], [fitted.value, fitted.low, fitted.high]
    )
    return Estimates(value, low, high, fitted.errors), (Note(text, "adjusted_gap"),)


def _bounded(
    question: Question, grounds: Grounds, sums: Sums, own_rows: bool, found: Assessment
) -> Assessment:
    """Add the bounds to the table of counts, and overrule an estimate that lies outside them.

    `own_rows` says whether the audited rows are those on which the bounds were found.
    """
    table, notes, refuted = found.expected.reset_index(drop=True), list(found.notes), []
    if question.rule.decides and not moving_causes(question):  # the label alone, or nothing
        table["at_least"] = table["at_most"] = table["harmed"]
    for row, group in enumerate(np.flatnonzero(sums.sizes).tolist()):
        if (bounds := grounds.bounds.get(group)) is None:
            continue
        size, estimate, low, high, other = table.loc[
            row, ["n", "harmed", "harmed_low", "harmed_high", "comparison_group"]
        ]
        at_stake = sums.per_person(sums.at_stake)[0, group, 0]
        least, most = (
            round(size * end, 9) for end in bounds.ends(at_stake, None if own_rows else size)
        )
        least = least if low > 0 else 0.0  # a floor would name the group as harmed
        name, against = (question.groups.called(g) for g in (question.groups.labels[group], other))
        if not least - 0.5 <= estimate <= most + 0.5:
            refuted.append(group)
            table.loc[row, ["harmed", "harmed_low", "harmed_high"]] = (
                np.clip(estimate, least, most),
                least,
                most,
            )
            text = (
                f"The fitted equations are wrong for {name}: they put its harmed at "
                f"{estimate / size:.1%}, where the data allow {least / size:.1%} to "
                f"{most / size:.1%}. Its count is held to those bounds, and its list is unsure."
            )
            notes.append(Note(text, "outside_bounds", "warning"))
        else:  # assuming less must not seem to prove more
            least, most = min(least, low), max(most, high)
        table.loc[row, ["at_least", "at_most"]] = least, most
        if bounds.unmatched * size >= 1:
            who = f", mostly with {bounds.unmatched_are}," if bounds.unmatched_are else ""
            text = (
                f"The bounds cannot speak for {bounds.unmatched:.1%} of {name}{who} who have few "
                f"counterparts in {against}. Any of them who were refused may be harmed."
            )
            notes.append(
                Note(text, "no_counterparts", "caution" if bounds.unmatched > _MANY else "info")
            )
    return Assessment(
        table.set_axis(found.expected.index), found.evidence, tuple(notes), tuple(refuted)
    )


def _counts(
    question: Question, grounds: Grounds, trial: Trial, sums: Sums, flips: Floats
) -> Estimates:
    """Estimate the shares that gain and lose, from everyone's `flips` and a subsample's errors."""
    assert trial.decisions is not None
    n_draws, changes = first_draws(question), trial.decisions
    # A table of few distinct rows was drawn whole in the trial, and more often than in the audit.
    if trial.n_draws > n_draws and trial.subsample.copies.sum() == sums.sizes.sum():
        n_draws = trial.n_draws
    else:
        changes = replace(changes, fit=flips)
    found = grounds.counts(question, changes, n_draws, sums.per_person(sums.by_label))
    return replace(
        found,
        high=np.clip(found.high, found.value, None).clip(
            max=np.maximum(sums.per_person(sums.at_stake), found.value)
        ),
    )


def _p_value(
    question: Question, grounds: Grounds, sums: Sums, decisions: Estimates, gains: Estimates
) -> tuple[float, Literal["decisions", "scores"]]:
    """Give the overall p-value, and say what it is about."""
    label, settings = grounds.label, question.settings
    p_values = {"scores": grounds.scores.test.overall}
    if grounds.decisions is not None:
        p_values = {"decisions": grounds.decisions.test.overall, **p_values}
    main = next(iter(p_values))
    if grounds.exact:
        changes = decisions.value if settings.decides else gains.value
        if np.any(np.abs(changes) * question.adequate > 0):
            p_values[main] = 0.0
    if label is not None:
        changed = {name: getattr(label, name).sum(axis=0) > 0 for name in p_values}
        changed[main] |= sums.by_label.sum(axis=0) > 0
        p_values |= {name: 0.0 for name in p_values if (changed[name] & ~label.offset).any()}
    if main == "scores":
        return p_values["scores"], "scores"
    if settings.tolerance is None or not p_values["scores"] < ALPHA <= p_values["decisions"]:
        return p_values["decisions"], "decisions"
    return p_values["scores"], "scores"


def _expected(
    question: Question, sums: Sums, decisions: Estimates, gains: Estimates
) -> pd.DataFrame:
    """Tabulate each group that is present against its own comparison."""
    assert question.comparison is not None
    groups, present = question.groups, np.flatnonzero(sums.sizes)
    n, target = sums.sizes[present], question.comparison[present]
    columns = {"n": n}
    if question.settings.weighted:
        columns["weight"] = sums.weights[present] / sums.weights.sum()
    columns["comparison_group"] = target_labels(question, target).to_numpy(dtype=object)
    stays = question.stays[present, target]
    for name, found, unit in (
        ("harmed", decisions.side(0), n),
        ("favored", decisions.side(1), n),
        ("mean_effect", gains, question.rule.sign),
    ):
        tables = np.array([found.value, found.low, found.high])[:, present, target] * unit + 0.0
        tables[:, stays] = np.where(np.isnan(tables[0, stays]), np.nan, 0)
        value, *ends = np.where(target >= 0, tables, np.nan)
        columns[name] = value
        columns[f"{name}_low"], columns[f"{name}_high"] = np.sort(ends, axis=0)
    columns["at_least"] = columns["at_most"] = np.full(len(present), np.nan)
    return pd.DataFrame(columns, group_index([groups.labels[g] for g in present], groups.columns))

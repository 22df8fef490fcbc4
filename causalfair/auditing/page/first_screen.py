"""The findings, the doubts and the next steps, for someone who reads nothing else."""

import re
from math import isnan, nan
from typing import Any

import numpy as np
import pandas as pd

from causalfair.auditing.page.subject import (
    BASIS,
    FLAGGED,
    FOUR_FIFTHS,
    NEXT,
    WORDS,
    Subject,
    not_computed,
)
from causalfair.counterfactuals.attribution import measure_of
from causalfair.counterfactuals.groups import MIN_GROUP_ROWS
from causalfair.counterfactuals.result import CounterfactualResult
from causalfair.counterfactuals.wording import claim, share_text
from causalfair.followups.drivers import Pair, accepted_harm
from causalfair.followups.hidden_cause import robustness
from causalfair.inputs.errors import ConvergenceError, InputError, listing
from causalfair.inputs.labels import spoken
from causalfair.inputs.notes import Note, of_kind
from causalfair.metrics import group_wording as wording
from causalfair.report.document import Bar, Bars, Linked, Personal, Section
from causalfair.report.numbers import amount as amount_text
from causalfair.report.numbers import people

_CHARTED_GROUPS, _CHARTED_INPUTS = 6, 4
_IN_WORDS = "The finding in words"
# Which argument to pass is for the analyst, and the appendix has it.
_ADVICE = re.compile(r"(?<=\.) Pass (the )?`\w+`[\w `]*\.")
_OF_THE_GRAPH = (
    "graph_rejected",
    "graphs_disagree",
    "assumed_graph",
    "proxy_outside_graph",
    "broken_relation",
)


def verdict(subject: Subject) -> str:
    """Answer the audit's question in one line, which also says if its graph is rejected."""
    if of_kind(subject.result.cautions, "graph_rejected"):
        return f"{_answer(subject)} But the data contradict some of the assumed causes."
    return _answer(subject)


def _answer(subject: Subject) -> str:
    result, evidence = subject.result, subject.result.evidence
    changed = result.settings.measures if subject.recorded else "the scores"
    if subject.on_decisions:
        changed = "people’s grades" if subject.graded else "the decisions"
        if subject.decision and not subject.graded:
            changed = f"who is {subject.decision}"
    asked = claim(result._question, changed)
    if evidence is None:
        return f"It was not tested whether {asked}."
    if isnan(evidence.p_value) or (table := _compared(subject)).empty:
        return f"These data cannot tell whether {asked}."
    if evidence.n_found and not evidence.found:
        return (
            f"It depends on the graph whether {asked}: there is evidence under {evidence.n_found} "
            f"of the {evidence.n_graphs} possible ones."
        )
    if not evidence.found:
        return f"No evidence was found that {asked}. That is no proof of fairness."
    if (harmed := table[table["shown"]]).empty:
        return f"There is evidence that {asked}, but it is not settled who is harmed."
    places = harmed["place"].tolist()
    if len(places) > 2:
        places[1:] = [f"in {len(places) - 1} more groups"]
    return f"There is evidence that {asked}, harming people {' and '.join(places)}."


def panels(subject: Subject) -> list[Section]:
    """Show who is harmed and through what, the four-fifths result, and the doubts."""
    result = subject.result
    finding, step = _ADVICE.sub("", result.finding), _first_step(subject)
    rule = [] if result.settings.of_amounts else [_four_fifths(subject)]
    if not subject.found:  # the finding then says what is ruled out
        in_words = Section(_IN_WORDS, [finding, accepted_harm(result), step])
        return [_harm(subject), in_words, *rule, _doubts(subject)]
    in_words = Section(_IN_WORDS, [finding, step])
    return [_harm(subject), _drivers(subject), *rule, _doubts(subject), in_words]


def _compared(subject: Subject) -> pd.DataFrame:
    """Give the expected figures of the groups that were sent elsewhere, the most harmed first.

    ``value``, ``low`` and ``high`` are the share that is harmed, or else the mean loss of score.
    """
    result, question = subject.result, subject.result._question
    if result._assessment is None:
        return pd.DataFrame()
    assert question.comparison is not None
    table = result.expected.set_axis(result._totals.index)
    target = question.comparison[table.index]
    table = table[(target >= 0) & ~question.stays[table.index, target]]
    if subject.on_decisions:
        figures = table[["harmed", "harmed_low", "harmed_high"]].div(table["n"], axis=0).to_numpy()
        prevails, size = table["harmed"] >= table["favored"], table.get("weight", table["n"])
    else:
        names = ["mean_effect", "mean_effect_low", "mean_effect_high"]
        figures = question.rule.sign * table[names].to_numpy()
        prevails, size = table["n"] >= min(MIN_GROUP_ROWS, table["n"].max()), 1
    value, (low, high) = figures[:, 0], np.sort(figures[:, 1:]).T
    labels = [question.groups.labels[group] for group in table.index]
    table = table.assign(
        value=value,
        low=low,
        high=high,
        size=value * size,
        shown=(low > 0) & (prevails | (subject.on_decisions and not prevails[low > 0].any())),
        name=list(map(spoken, labels)),
        place=list(map(question.groups.within, labels)),
        refuted=table.index.isin(result._assessment.refuted),
    )
    return table.sort_values(["shown", "size"], ascending=False, kind="stable")


def _harm(subject: Subject) -> Section:
    """Chart each group's harm, with its interval and its floor."""
    result, table = subject.result, _compared(subject)
    heading = "Who is harmed?" if subject.found else "Estimates of harm, by group"
    if table.empty:
        return Section(heading, [])
    rows, question = table.head(_CHARTED_GROUPS), result._question
    if subject.on_decisions:
        bars = [_count_bar(row, result.settings.weighted) for row in rows.itertuples()]
        harm = f"are not {subject.approved}, but would be so"
        if subject.graded:
            harm = "would have a better grade"
        caption = f"The harmed {harm} if they were in the other group. These are estimates."
    else:
        bars = [_mean_bar(row, subject) for row in rows.itertuples()]
        caption = (
            f"How the mean {measure_of(question)} would differ in the other group. A bar to "
            "the right means that the group is worse off as it is."
        )
    if result.settings.weighted:
        caption += " The figures are weighted."
    if result.evidence is None:
        caption += " Fitting error was not measured, so this may be noise."
    elif (rows["high"] > rows["low"]).any():
        caption += " Line: 95% interval"
        if result.evidence.n_graphs > 1:
            caption += ", over all the possible graphs; the bar is of the one that shows the least"
        caption += "."
        if any(bar.value and not bar.is_clear for bar in bars):
            caption += " A pale bar could be chance."
    if any(bar.floor > 0 for bar in bars):
        caption += (
            " ▲\xa0Floor: it holds whatever place a person would have had within the other group."
        )
    if not (rest := table.iloc[len(rows) :]).empty:
        caption += f" {len(rest):,} more {'group is' if len(rest) == 1 else 'groups are'} not drawn"
        names = rest["name"][rest["shown"]].tolist()
        caption += f"; harm is also shown for {listing(names, 3)}." if names else "."
    return Section(heading, [Bars(bars, caption)])


def _count_bar(row: Any, weighted: bool) -> Bar:
    """Draw the share of a group that is harmed, and write it in people unless it is weighted."""

    def amount(share: float) -> str:
        return share_text(share) if weighted else f"{share * row.n:,.0f}"

    text = share_text(row.value)
    if not weighted:
        text = f"{amount(row.value)} of {row.n:,} ({text})"
    details = [f"{amount(row.low)} to {amount(row.high)}"] if row.high > row.low else []
    floor = getattr(row, "at_least", nan) / row.n  # results of 0.1 have none
    if details and floor * row.n >= 0.5:
        details.append(f"▲ at least {amount(floor)}")
    else:
        floor = nan
    value = row.value
    if row.refuted or isnan(value):
        text, value = "no estimate", nan
    against = f"against {spoken(row.comparison_group)}"
    return Bar(row.name, text, "; ".join(details), value, row.low, row.high, floor, against)


def _mean_bar(row: Any, subject: Subject) -> Bar:
    """Draw a group's mean loss, and write how its scores differ from those it would have."""
    settings = subject.result.settings
    write = amount_text if settings.of_amounts and not settings.relative else settings.effect_text
    side = 1 if row.mean_effect >= 0 else -1
    text = f"would be {write(abs(row.mean_effect))} {'higher' if side > 0 else 'lower'}"
    ends = sorted([side * row.mean_effect_low + 0.0, side * row.mean_effect_high + 0.0])
    detail = " to ".join(map(write, ends)) if row.high > row.low else ""
    against = f"against {spoken(row.comparison_group)}"
    if isnan(row.value):
        text = "no estimate"
    return Bar(row.name, text, detail, row.value, row.low, row.high, remark=against)


def _drivers(subject: Subject) -> Section:
    """Chart the inputs that carry most of the effect on the most harmed group."""
    heading = "Through which inputs?"
    try:
        shares = Pair.of(subject.result).shares()
    except (InputError, ConvergenceError) as error:
        return Section(heading, [not_computed(f"Not computed. {error}")])
    sentence = shares.sentence
    if subject.result._range is not None and (assumed := subject.result._range.assumption):
        sentence += f" This assumes that {assumed}."
    return Section(heading, [sentence, shares.bars(_CHARTED_INPUTS), accepted_harm(subject.result)])


def _to_review(subject: Subject) -> int:
    """Count those flagged as harmed, unless the flags were not tested."""
    result = subject.result
    return int(result._totals["harmed"].sum()) if result.evidence else 0


def _four_fifths(subject: Subject) -> Section:
    """Say which groups fail the four-fifths rule."""
    group, heading = subject.group, "Does any group fail the four-fifths rule?"
    if group is None:
        return Section(heading, [Linked("The groups could not be compared.", FOUR_FIFTHS)])
    if not subject.decided:
        return Section(heading, [f"{wording.NO_DECISION} {group.finding}"])
    tables, named = subject.impact_tables, group._reference_named
    doubts = " ".join(
        [*group._impact_doubts(), "This rule compares rates, and assumes nothing about causes."]
    )
    if len(tables) == 1:
        summary = wording.summary(group.impact, subject.approved, named=named)
        return Section(heading, [*summary, doubts])
    each = [f"{by}: {wording.verdicts(table, named=named)}" for by, table in tables.items()]
    return Section(heading, [each, doubts])


def _doubts(subject: Subject) -> Section:
    """List what could overturn the findings."""
    result = subject.result
    warnings = [note for note in subject.notes if note.severity == "warning"]
    kinds = {note.kind for note in result.cautions} | {"constant_decision"}
    notes = [*result.cautions, *(note for note in warnings if note.kind not in kinds)]
    items: list[Any] = [Note(_ADVICE.sub("", n), n.kind, n.severity) for n in notes]
    if result._range is not None and result._range.rivals:
        extent = result._range.extent(result._question)
        items.append(f"The graph is only partly known: {extent}.")
    if subject.found:
        items.append(_hidden_cause(result))
    basis = f"No data can prove the graph of what {subject.attribute} affects, on which this rests."
    if subject.unordered:
        basis += " Some of the columns that it affects are taken to have no known order."
    if not isinstance(check := result._graph_check, str) and check.verdict == "not rejected":
        basis += " These data do not contradict the graph."
    return Section("What could overturn this", [[*items, Linked(basis, BASIS)]])


def _hidden_cause(result: CounterfactualResult) -> str | Personal:
    """Say how strong an unrecorded common cause would have to be."""
    value, sentence = robustness(result)
    if isnan(value):  # the sentence then holds an error's text
        return Personal(sentence, instead="An unrecorded common cause was not examined.")
    return sentence


def _fails(subject: Subject) -> bool:
    """Whether any group fails the four-fifths rule."""
    return any(len(wording.failing(table)) for table in subject.impact_tables.values())


def _first_step(subject: Subject) -> Linked:
    """Give the next steps in one line."""
    result = subject.result
    review = f"review {subject.audited}" if subject.recorded else "send the model back"
    called_for = {
        "have the causal graph checked": of_kind(result.cautions, *_OF_THE_GRAPH),
        review: result.evidence and result.evidence.found,
        "review those flagged as harmed": _to_review(subject),
        "take advice on the four-fifths failure": _fails(subject),
    }
    if steps := [step for step, reason in called_for.items() if reason]:
        return Linked(f"Suggested: {'; '.join(steps)}.", NEXT)
    text = f"This audit neither calls for a change nor shows that {subject.audited} is fair."
    return Linked(text, NEXT)


def next_steps(subject: Subject) -> Section:
    """Suggest what to do: first what would make the audit surer, then what follows from it."""
    result, steps = subject.result, list[Any]()
    if of_kind(result.cautions, *_OF_THE_GRAPH):
        steps.append(
            Linked(
                "Have someone who knows how these records arise check the graph. If it must "
                "change, have the audit run again before you rely on who is harmed.",
                BASIS,
            )
        )
    if not (subject.decided or subject.recorded):
        steps.append(
            "If the scores lead to a decision, have the audit run again with its cut-off. Only "
            "then can it count decisions and apply the four-fifths rule."
        )
    if result.evidence is None:
        steps.append("Have the audit run again with fitting error measured: this may be noise.")
    actions = _actions(subject)
    if not actions and result.evidence is not None and result.evidence.p_value >= 0:
        actions = [
            f"This audit found nothing that calls for a change to {subject.audited}, which is no "
            "proof that it is fair. Keep this page, and audit again when it or the people change."
        ]
    elif not actions and result.evidence is not None:
        actions = ["Do not rely on this audit: too few people could be compared. Get more data."]
    closing = f"These are suggestions. This page does not say whether {subject.audited} is lawful."
    return Section(NEXT, [[*steps, *actions], closing])


def _actions(subject: Subject) -> list[Any]:
    """List the steps that the findings call for."""
    result, steps = subject.result, list[Any]()
    if result.evidence and result.evidence.found and subject.recorded:
        steps.append(
            f"Review {subject.audited} with those in charge of it. Ask whether anything that these "
            f"records lack would justify the difference by {subject.attribute}, and if not, how to "
            "put it right."
        )
    elif result.evidence and result.evidence.found:
        steps.append(
            f"Send the model back to its owner. Ask whether each input that carries the effect of "
            f"{subject.attribute} is justified, and whether a model with less of "
            "that effect would do the job as well."
        )
    elif result.evidence and result.evidence.n_found:
        steps.append(
            "Do not clear the model yet: under some of the possible graphs there is evidence of an "
            "effect. Find out which graph is right, or act as if it were one of those."
        )
    if subject.found and subject.on_decisions:
        figure = "estimate" if result._range is None or not result._range.rivals else "range"
        steps.append(
            Linked(f"Report the {figure} as the size of the harm, not the list’s length.", WORDS)
        )
    if harmed := _to_review(subject):
        review = (
            f"Review the cases of the {people(harmed)} flagged as harmed. For each, harm is likely "
            "but not proven."
        )
        listed = f"{review} The list can be filtered to them and downloaded."
        steps.append(Personal(Linked(listed, FLAGGED), f"{review} The analyst has the list."))
    if _fails(subject):
        steps.append(
            Linked(
                "Where a group fails the four-fifths rule, record why the decision must be made "
                "this way, and take legal advice. Where a failure could be chance, get more data "
                "too.",
                FOUR_FIFTHS,
            )
        )
    return steps

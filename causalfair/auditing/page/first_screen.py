"""The findings, the doubts and the next steps, for someone who reads nothing else."""

import re
from typing import Any

from causalfair.auditing.page.subject import BASIS, FLAGGED, FOUR_FIFTHS, NEXT, WORDS, Subject
from causalfair.inputs.notes import Note, of_kind
from causalfair.metrics import group_wording as wording
from causalfair.report.document import Linked, Personal, Section
from causalfair.report.numbers import people

# Which argument to pass is for the analyst, and the appendix has it.
_ADVICE = re.compile(r"(?<=\.) Pass (the )?`\w+`[\w `]*\.")
_OF_THE_GRAPH = (
    "graph_rejected",
    "graphs_disagree",
    "assumed_graph",
    "proxy_outside_graph",
    "broken_relation",
)


def findings(subject: Subject) -> list[Section]:
    """Answer the audit's question, and then that of the four-fifths rule."""
    result = subject.result
    found = _ADVICE.sub("", result.finding)
    changed = result.settings.measures if subject.recorded else "the scores"
    if subject.decided:
        changed = "people’s grades" if subject.graded else f"who is {subject.approved}"
    parts: list[Any] = [found]
    if _to_review(subject):
        meaning = (
            "Those flagged as harmed are the people to review; for each, harm is likely but not "
            "proven."
        )
        if subject.decided and result.evidence and result.evidence.found:
            figure = "estimate" if result.evidence.n_graphs == 1 else "range"
            meaning = f"Report the {figure} as the size of the harm. {meaning}"
        parts.append(Linked(meaning, WORDS))
    elif len(result.flagged) and result.evidence is None:
        parts.append(Linked("A flag alone does not show that a person was harmed.", WORDS))
    answer = Section(f"Does {subject.attribute} change {changed}?", parts)
    return [answer] if result.settings.of_amounts else [answer, _four_fifths(subject)]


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
    if len(tables) == 1:
        return Section(heading, wording.summary(group.impact, subject.approved, named=named))
    each = [f"{by}: {wording.verdicts(table, named=named)}" for by, table in tables.items()]
    return Section(heading, [each])


def doubts(subject: Subject) -> Section:
    """List what could overturn the findings."""
    result, group = subject.result, subject.group
    warnings = [note for note in subject.notes if note.severity == "warning"]
    kinds = {note.kind for note in result.cautions} | {"constant_decision"}
    notes = [*result.cautions, *(note for note in warnings if note.kind not in kinds)]
    items: list[Any] = [Note(_ADVICE.sub("", n), n.kind, n.severity) for n in notes]
    rule = group._impact_doubts() if group is not None and subject.decided else []
    basis = (
        f"The {'' if result.settings.of_amounts else 'first '}finding rests on a graph of what "
        f"{subject.attribute} affects, which no data can prove."
    )
    if subject.unordered:
        basis += " Some of the columns that it affects are taken to have no known order."
    if not isinstance(check := result._graph_check, str) and check.verdict == "not rejected":
        basis += " These data do not contradict the graph."
    if subject.decided:
        basis += " The four-fifths rule rests on no graph."
    return Section("What could overturn this", [[*items, Linked(basis, BASIS), *rule]])


def _fails(subject: Subject) -> bool:
    """Whether any group fails the four-fifths rule."""
    return any(len(wording.failing(table)) for table in subject.impact_tables.values())


def first_step(subject: Subject) -> Linked:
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
            f"Send the model back to its owner. Ask which inputs carry the effect of "
            f"{subject.attribute}, whether each is justified, and whether a model with less of "
            "that effect would do the job as well."
        )
    elif result.evidence and result.evidence.n_found:
        steps.append(
            "Do not clear the model yet: under some of the possible graphs there is evidence of an "
            "effect. Find out which graph is right, or act as if it were one of those."
        )
    if harmed := _to_review(subject):
        review = f"Review the cases of the {people(harmed)} flagged as harmed."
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

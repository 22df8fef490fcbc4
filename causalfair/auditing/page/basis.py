"""The graph, its check, and the other assumptions, in plain words."""

from collections.abc import Hashable
from typing import Any

import pandas as pd

from causalfair.auditing.page.subject import BASIS, WORDS, Subject
from causalfair.graph import CausalGraph, GraphCheck, display
from causalfair.inputs.errors import listing
from causalfair.inputs.notes import of_kind
from causalfair.report.document import Section
from causalfair.report.page import Picture

_NAMED_COLUMNS = 100
_NAMED_EDGES = 5
_ROLES = {
    "sensitive": "Defines the groups. The audit imagines it different.",
    "confounder": "May go with the group, but is not caused by it. It stays as it is.",
    "mediator": "Is affected by the group, so it changes when the group does.",
    "outcome": "What really happened, or was decided.",
    "unaffected": "Is not affected by the group. It stays as it is.",
    "latent": "A cause that was not recorded.",
}
_LIMITS = [
    "A flag is about the model, under these assumptions. It is no legal finding, and says nothing "
    "of anyone’s intent.",
    "People who are not flagged may still be treated unfairly: through a column that the graph "
    "holds fixed, or because the outcome was itself recorded unfairly.",
    "The intervals allow for chance in these data. They do not allow for a wrong graph.",
]


def unordered(graph: CausalGraph) -> list[tuple[Hashable, ...]]:
    """The blocks among the columns that the group affects."""
    moving = set(graph.descendants(*graph.sensitive))
    return [block for block in graph.blocks if moving.issuperset(block)]


def basis(subject: Subject) -> Section:
    origin = (
        "The analyst gave no graph, so this one was assumed."
        if of_kind(subject.notes, "assumed_graph")
        else "The analyst declared this one."
    )
    parts = [
        f"To say what would have happened in another group, the audit needs a graph of what causes "
        f"what. {origin} The four-fifths rule does not depend on it.",
        _verdict(subject.result._graph_check),
        *_graph(subject.result.engine.graph),
        Section("Assumptions", [_assumptions(subject)]),
        Section("Limits", [_LIMITS]),
    ]
    return Section(BASIS, parts)


def _verdict(check: GraphCheck | str) -> str:
    if isinstance(check, str):
        return "The graph could not be checked against the data; the appendix says why."
    if check.verdict == "untestable":
        return "These data cannot test the graph, so it rests on judgement alone."
    tried = check.tests["p_value"].count()
    tests = f"{tried:,} test{'s' * bool(tried > 1)}"
    if not check.rejected:
        return f"The data do not contradict the graph, in {tests}. That does not prove it."
    pairs = [f"{cause} and {effect}" for cause, effect in check.missing_edges[:_NAMED_EDGES]]
    return (
        f"The data contradict the graph: {check.tests['violated'].sum():,} of {tests} failed. Some "
        "columns are related where it says that they are not, so the counts of people harmed may "
        "be off."
        + f" An arrow is likeliest to be missing between {'; '.join(pairs)}."
        * bool(pairs)
    )


def _graph(graph: CausalGraph) -> list[Any]:
    roles = graph.roles()
    members = {role: [str(n) for n in roles if roles[n] == role] for role in _ROLES}
    key = {role: (_ROLES[role], _joined(names)) for role, names in members.items() if names}
    table = pd.DataFrame.from_dict(key, "index", columns=["meaning", "columns"]).rename_axis("key")
    if not display.fits(graph):
        return ["The graph is too large to draw. The appendix lists each column’s causes.", table]
    caption = "The graph. An arrow runs from a cause to what it affects; the table is its key."
    return [Picture.of_svg(graph.to_svg(), caption), table]


def _joined(names: list[str]) -> str:
    rest = len(names) - _NAMED_COLUMNS
    return ", ".join(names[:_NAMED_COLUMNS]) + f" and {rest:,} more" * (rest > 0)


def _assumptions(subject: Subject) -> list[str]:
    result = subject.result
    points = [
        "The audit assumes that the graph leaves out no arrow and no common cause.",
        *(
            f"These {len(block)} columns are taken to have no known order, so the graph does not "
            f"say which of them causes which: {_joined(list(map(str, block)))}."
            for block in unordered(result.engine.graph)
        ),
        "In another group, a person is assumed to keep their place among people like them: someone "
        "near the top of one group would be near the top of the other. No data can confirm that.",
        *of_kind(subject.notes, "derived", "dummies", "ties", "input_outside_graph"),
    ]
    if accepted := result.settings.resolving:
        points.append(
            "The analyst accepted these columns or arrows as fair, so what passes through them is "
            f"not counted: {listing(accepted, 30)}."
        )
    return points


def words(subject: Subject) -> Section:
    settings, approved = subject.result.settings, subject.approved
    ways = ["decision is likelier than not to differ"] * subject.decided
    if settings.tolerance is not None:
        ways.append(f"score would differ by over {settings.tolerance_text}")
    terms = {"Score": f"The model’s figure for a person. A {settings.favorable} one is favourable."}
    if subject.decided:
        terms["Harmed, favoured"] = (
            f"Harmed people are not {approved}, but would be in another group. For favoured people "
            "it is the other way round. Their numbers are estimates, which add up each person’s "
            "chance, and so include people who cannot be named. Each group is compared with one "
            "other."
        )
    if settings.can_flag:
        terms |= {
            "Flagged": f"A named person whose {', or whose '.join(ways)} in another group. They "
            "are flagged as harmed if they would be better off there, and else as favoured. "
            "A flag rests on the graph, and nobody has looked at the case.",
            "Borderline": "So near the line that a second run could reverse the flag.",
            "Extrapolated": "In the other group this person would resemble nobody in the data, so "
            "the estimate is less sure.",
        }
    if continuous := subject.continuous:
        terms["Group"] = (
            f"Here, a range of {' and '.join(map(str, continuous))}. To be in another group is to "
            "have another value."
        )
    terms |= {
        "Fitting error": "The audit learns from limited data how the groups differ. The errors in "
        "that could make a fair model seem to change decisions, so the list leaves out anyone "
        "whose flag they could undo.",
        "95% interval": "The range that is likely to hold the true figure, allowing for chance.",
    }
    return Section(WORDS, [terms])

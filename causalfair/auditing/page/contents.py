"""The order of the audit's page, and each section after its first screen.

The reader runs no Python, so groups are always compared in terms of the favourable decision, and
the method's own terms wait for the appendix.
"""

import platform
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from functools import partial
from importlib.metadata import version
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from causalfair._version import __version__
from causalfair.auditing.page import first_screen
from causalfair.auditing.page.subject import (
    AFFECTED,
    BASIS,
    FLAGGED,
    FOUR_FIFTHS,
    WORDS,
    Subject,
    not_computed,
)
from causalfair.counterfactuals.explanation import Explanation
from causalfair.counterfactuals.fingerprint import differences, fingerprint
from causalfair.counterfactuals.individuals import marked
from causalfair.counterfactuals.lazy import LazyCounterfactualResult
from causalfair.counterfactuals.result import CounterfactualResult
from causalfair.graph import CausalGraph, GraphCheck, display
from causalfair.inputs.errors import InputError, InputTypeError, listing
from causalfair.inputs.labels import spoken
from causalfair.inputs.notes import of_kind
from causalfair.metrics import group_wording as wording
from causalfair.metrics.criteria import figures_of
from causalfair.metrics.group_result import GroupResult
from causalfair.metrics.impact import FOUR_FIFTHS as PASS_MARK
from causalfair.report import plots
from causalfair.report.document import Deferred, Document, Figure, Personal, Result, Section
from causalfair.report.group_plots import in_words
from causalfair.report.numbers import cell, chance, people, score_text
from causalfair.report.page import Column, People

Include: TypeAlias = Iterable[Result] | Mapping[str, Result]

_IN_POINTS = "The gaps are in percentage points."
_ON_SCORES = ("mean_score", "auc")
_SCORE_CRITERIA = {
    "weak_demographic_parity": "mean score",
    "auc_fairness": "area under the ROC curve",
}

_PLOTTED_GROUPS = 20
_LEAST_IN_BOX = 10  # people; the ends of a smaller box are nearly single people's values
_SUBGROUPS = 3
_EXPLAINED_COLUMNS = 10
_GATHERED_IDS = 1_000_000

_NAMED_COLUMNS = 100
_NAMED_EDGES = 5
_ROLES = {
    "sensitive": "Defines the groups. The audit imagines it different.",
    "confounder": "May go with the group, but is not caused by it. It stays as it is.",
    "mediator": "Is affected by the group, so it changes when the group does.",
    "uncertain": "May be a cause of the group or an effect. The audit tries both.",
    "outcome": "What really happened, or was decided.",
    "unaffected": "Is not affected by the group. It stays as it is.",
    "latent": "A cause that was not recorded.",
}
_LIMITS_OF_A_FLAG = [
    "A flag holds only under these assumptions. It is no legal finding, and says nothing of "
    "anyone’s intent.",
    "People who are not flagged may still be treated unfairly: through a column that the graph "
    "holds fixed, or because the outcome was itself recorded unfairly.",
    "The intervals allow for chance in these data. They do not allow for a wrong graph.",
]

_PAIR_COLUMNS = 14
_OF_EVERYONE = "Counts in these notes are of everyone audited, flagged or not."


def page(
    subject: Subject, title: str, facts: dict[str, str], further: list[Section], max_people: int
) -> Document:
    """Put the page in order. The list of people comes late, since on paper it can run long."""
    sections = [
        first_screen.next_steps(subject),
        *([] if subject.result.settings.of_amounts else [four_fifths(subject)]),
        affected(subject),
        basis(subject),
        other_measures(subject),
        *further,
        words(subject),
        flagged(subject, max_people),
        appendix(subject),
    ]
    return Document(
        title,
        first_screen.verdict(subject),
        sections,
        publishable=True,
        facts=facts,
        first_screen=first_screen.panels(subject),
    )


def included_results(include: Include, audit: CounterfactualResult) -> list[tuple[str, Result]]:
    """Read `include` as results with headings of their own; refuse answers to other questions."""
    if isinstance(include, Mapping):
        given: list[tuple[Any, Any]] = list(include.items())
    else:
        given = [(None, each) for each in ([include] if isinstance(include, Result) else include)]
    named, seen = [], Counter[str]()
    for heading, result in given:
        if not isinstance(result, Result):
            raise InputTypeError(
                "`include` takes results, such as that of `decompose`; got "
                f"{type(result).__name__}."
            )
        answers = getattr(result, "_fingerprint", None)
        if answers and (differing := differences(answers, fingerprint(audit._in_memory))):
            raise InputError(
                f"The included {type(result).__name__} answers another question than this audit. "
                f"They differ in {' and in '.join(differing)}. The report's own methods, such as "
                "`report.sensitivity()`, inherit its question."
            )
        heading = result._document().title if heading is None else str(heading)
        seen[heading] += 1
        named.append((heading if seen[heading] == 1 else f"{heading} ({seen[heading]})", result))
    return named


def as_section(heading: str, document: Document) -> Section:
    """Turn the shown document of another result into a section of the page."""
    figure = None
    if callable(document.figure):
        figure = Figure(document.figure, f"{heading}, as a figure.", height=4.2, width=6.8)
    return Section(heading, [document.finding, figure, *document.sections])


def four_fifths(subject: Subject) -> Section:
    """Apply the four-fifths rule, by each sensitive column and by their intersections."""
    if (group := subject.group) is None:
        return Section(FOUR_FIFTHS, [not_computed(subject.skipped["group"])])
    if not subject.decided:
        return Section(FOUR_FIFTHS, [wording.NO_DECISION])
    tables, named = subject.impact_tables, group._reference_named
    approved = "in each grade or a better one" if subject.graded else subject.approved
    parts: list[Any] = [
        f"The rule asks that each group be {approved} at no less than four fifths of the "
        "comparison group’s rate. The impact ratio is the one rate divided by the other, and 0.80 "
        "passes. The rule looks at rates alone, and not at their causes.",
    ]
    if group.n_unknown:
        parts.append(f"The group is unknown for {people(group.n_unknown)}, who are in no table.")
    counted = "of them" if subject.graded else subject.decision or "favourable decisions"
    for by, table in tables.items():
        own = [
            wording.verdicts(table, named=named),
            wording.ratio_table(table, counted),
        ]
        parts += [Section(by, own)] if len(tables) > 1 else own
    sure = "How sure the verdicts are"
    if subject.graded:
        parts += [Section(f"{sure} for people {c._decision}", _certainty(c)) for c in subject.cuts]
        return Section(FOUR_FIFTHS, parts)
    return Section(FOUR_FIFTHS, [*parts, Section(sure, _certainty(group))])


def _certainty(group: GroupResult) -> list[Any]:
    """Show each verdict beside the interval that decides how sure it is, and then the gaps."""
    impacts = [table[table["p_value"].notna()] for table in group._impact_tables().values()]
    if not any(map(len, impacts)):
        return []
    meaning = "A verdict is beyond chance where the whole interval lies on its side of 0.80."
    if any((table["tested_against"] != table["comparison_group"]).any() for table in impacts):
        meaning += (
            " The comparison group’s lead could itself be chance, and any group could truly have "
            "the highest rate. So a sure failure against any group counts, and a sure pass must "
            "hold against all. Each row shows the comparison that settles it."
        )
    gaps = [wording.gap_table(table, group._measure) for table in impacts]
    of_scores = (
        f" The gap in {group._measure} is the difference from that group’s mean, in standard "
        "deviations."
    )
    if group._curves.scale.labels:  # decisions alone were compared
        gaps, of_scores = [table.iloc[:, :-1] for table in gaps], ""
    return [
        *(wording.certainty_table(table, group._level) for table in impacts),
        meaning,
        group._four_fifths_overall(),
        _ratio_figure(impacts[-1], group._level),
        *gaps,
        "The p-value is how often equal treatment would give rates this far apart. The shortfall "
        "is how many more favourable decisions the group would have at the comparison group’s "
        f"rate.{of_scores}",
    ]


def _ratio_figure(impact: pd.DataFrame, level: str) -> Figure | None:
    """Draw the ratios of the table of certainty against the pass mark."""
    if not 0 < len(impact) <= _PLOTTED_GROUPS:
        return None
    pairs = zip(impact.index, impact["tested_against"], strict=True)
    labels = [f"{spoken(own)}\nagainst {spoken(other)}" for own, other in pairs]
    ratios = impact.filter(like="tested_ratio").set_axis(labels)

    def plot(ax: Any) -> Any:
        plots.intervals(ratios, "ratio of the rates", ax)
        ax.axvline(PASS_MARK, color="black", linewidth=0.9, linestyle=":")
        ax.set_xlim(0, min(ax.get_xlim()[1], 1.1 * max(ratios["tested_ratio"].max(), 1.5)))
        return ax

    caption = f"Each ratio with its {level} interval. Left of the dotted line fails."
    return Figure(plot, caption, 0.9 + 0.5 * len(ratios))


def other_measures(subject: Subject) -> Section:
    """Compare the groups' error rates or, without decisions, their scores."""
    heading = "Other measures by group"
    if (group := subject.group) is None or subject.result.settings.of_amounts:
        return Section(heading, [])
    figures = group.by_group
    if not subject.decided:
        shown = {in_words(n): _with_interval(figures, n, cell) for n in _ON_SCORES if n in figures}
        parts = [pd.DataFrame(shown, figures.index), f"In brackets: {group._level} intervals."]
        return Section(heading, [*parts, *_criteria(group, _SCORE_CRITERIA, cell)])
    words, low = _rates_in_words(subject), group.favorable == "low"
    if "base_rate" in figures:
        shown = {
            "good outcome, of everyone": _with_interval(
                figures, "base_rate", _percent, complement=low
            )
        }
        for name in list(words)[:3]:
            complement = low and name != "npv"
            shown[words[name]] = _with_interval(figures, name, _percent, complement=complement)
        shown["decision matched the outcome"] = _with_interval(figures, "accuracy", _percent)
        parts = [
            "Are mistaken decisions spread evenly? What really happened is in the column "
            f"“{subject.result.engine.graph.outcome}”. A good outcome is the one that a favourable "
            "decision expects.",
            *of_kind(subject.notes, "missing_outcome"),
            pd.DataFrame(shown, figures.index),
            f"In brackets: {group._level} intervals. A dash means that there is nobody to count.",
        ]
    else:
        parts = ["Mistaken decisions cannot be compared: no usable outcome was given."]

    def compared(criterion: str) -> str:
        return words[figures_of(criterion, group._criteria_favor)[0]]

    criteria = {
        "demographic_parity": f"{subject.approved}, of everyone",
        "equal_opportunity": compared("equal_opportunity"),
        "predictive_equality": compared("predictive_equality"),
        "equalized_odds": "the larger gap of the two above",
        "predictive_parity": compared("predictive_parity"),
        "accuracy_equality": "decision matched the outcome",
    }
    return Section(heading, [*parts, *_criteria(group, criteria, _points), _IN_POINTS])


def _rates_in_words(subject: Subject) -> dict[str, str]:
    """Describe each rate of `by_group`, or one minus it, in terms of the favourable decision."""
    approved = subject.approved if subject.graded else subject.decision or "favourable decision"
    good, bad = (f"{approved}, of those with a {each} outcome" for each in ("good", "bad"))
    favoured, refused = (f"good outcome, of those {no}{subject.approved}" for no in ("", "not "))
    if subject.result.favorable == "high":
        return {"tpr": good, "fpr": bad, "ppv": favoured, "npv": refused}
    return {"fpr": good, "tpr": bad, "npv": favoured, "ppv": refused}


def _criteria(group: GroupResult, meanings: dict[str, str], show: Any) -> list[Any]:
    """Table the criteria of `meanings`, with each one's largest gap and its verdict."""
    rows = group.criteria.loc[[name for name in meanings if name in group.criteria.index]]
    unjudged = np.where(
        rows["gap"].isna(),
        "Not judged: a group has nobody to count.",
        "Not judged: no limit was set, so this is no pass.",
    )
    table = {
        "compares": [meanings[name] for name in rows.index],
        "largest gap between two groups": _with_interval(rows, "gap", show),
        "verdict": rows["verdict"].where(rows["verdict"].notna(), unjudged).to_numpy(),
    }
    return [pd.DataFrame(table, rows.index.map(in_words))]


def _percent(share: float) -> str:
    return f"{share:.0%}" if 0.095 <= share < 0.995 else f"{share:.1%}"


def _points(gap: float) -> str:
    return f"{100 * gap:.1f}"


def _with_interval(
    frame: pd.DataFrame, name: str, show: Any, *, complement: bool = False
) -> list[str]:
    """Write a column's figures with their intervals, or with `complement` one minus each."""
    figures = frame[[name, f"{name}_low", f"{name}_high"]].to_numpy(dtype=float)
    if complement:
        figures = (1 - figures)[:, [0, 2, 1]]
    texts = []
    for value, low, high in figures:
        interval = f" ({show(low)}\xa0to\xa0{show(high)})" if pd.notna(low + high) else ""
        texts.append("–" if pd.isna(value) else show(value) + interval)
    return texts


def affected(subject: Subject) -> Section:
    """Show how many people are harmed in each group, where, and by how much."""
    result = subject.result
    sections = [
        *result._of_the_rule(),
        Section("Flags by group", _flags_by_group(result)),
        Section("Where harm is concentrated", _subgroups(subject)),
        Section(f"How {result.settings.measures} would change", _pictures(subject)),
    ]
    parts = result._affected()
    if subject.decided:
        parts.append("Each estimate is rounded, so they may not add up to the totals.")
    return Section(AFFECTED, [*parts, *sections])


def _flags_by_group(result: CounterfactualResult) -> list[Any]:
    """Count the flagged by group, so that the list's filters give the same numbers."""
    if not len(rows := result.flagged):
        return []
    harmed = marked(rows, "harmed")
    marks = {"flagged": True, "flagged as harmed": harmed, "flagged as favoured": ~harmed}
    sizes = result.summary()["n"]
    names = pd.Index(map(spoken, sizes.index), name="group")
    groups = pd.Index(map(spoken, rows["group"]))
    table = pd.DataFrame(marks, groups).groupby(level=0).sum().reindex(names, fill_value=0)
    table.insert(0, "people", sizes.to_numpy())
    total = table.sum().to_frame("All groups").T
    meaning = (
        "The estimates above add up everyone’s chances. Here a person counts in full or not at "
        "all, and only if fitting error could not undo it. So the counts differ."
    )
    if not result.settings.decides:
        meaning = "A person counts only if fitting error could not undo their flag."
    if result.settings.weighted:
        meaning += " The counts do not use the weights."
    return [pd.concat([table, total]).rename_axis("group"), meaning]


def _subgroups(subject: Subject) -> list[Any]:
    """Show where harm is concentrated. Not for a Dask table, whose rows are not in memory."""
    if isinstance(subject.result, LazyCounterfactualResult) or not subject.found:
        return []
    found = subject.result.subgroups()
    parts = [found.finding, *found._parts(_SUBGROUPS)]
    if found.measure == "harmed" and not found.rules.empty:
        parts.append("Here, harmed means flagged as harmed.")
    return parts


def _pictures(subject: Subject) -> list[Any]:
    """Draw how scores would change: by group, along a continuous attribute, and by person."""
    result, drawn = subject.result, len(subject.result._plotted)
    if subject.scoreless or not result._plotted["effect"].count():
        return []
    remarks = ""
    if result.settings.of_amounts:
        remarks += " This comes from fitted equations, whose mean can differ from the adjusted gap."
    if drawn < result.n_rows:
        remarks += f" A sample of {drawn:,} people is drawn."
    if result.settings.weighted:
        remarks += " The weights are not used here."

    def dots(ax: Any) -> Any:
        result.plot(ax).set_ylabel(plots.literal(f"{subject.measure} in the other group"))
        return ax

    curves = [result.curve(column=column) for column in subject.continuous]
    caption = "Each dot is a person. On the diagonal, the group makes no difference."
    return [
        Personal(_boxes(result, 1, remarks), instead=_boxes(result, _LEAST_IN_BOX, remarks)),
        *(Figure(curve.plot, curve.finding) for curve in curves),
        Personal(Figure(dots, caption + remarks)),
    ]


def _boxes(result: CounterfactualResult, least: int, remarks: str) -> Figure | None:
    """Draw the spread of effects in the largest groups, of those with at least `least` people."""
    rows, relative, measure = result._plotted, result.settings.relative, result.settings.measure
    by_group = (rows["effect"] * (100 if relative else 1)).groupby(rows["_group"].to_numpy())
    largest = by_group.count().loc[lambda n: n >= least].nlargest(_PLOTTED_GROUPS).index
    effects = {spoken(result._question.groups.labels[g]): by_group.get_group(g) for g in largest}
    if not effects:
        return None

    def plot(ax: Any) -> Any:
        unit = " (%)" if relative else ""
        plots.effect_boxes(effects, ax).set_xlabel(plots.literal(f"change in {measure}{unit}"))
        return ax

    which = "each group" if len(effects) == len(by_group) else f"{len(effects)} of the groups"
    scale = f", as a share of the real {measure}" if relative else ""
    caption = (
        f"How the {result.settings.measures} of {which} would change in the other group{scale}. A "
        "box holds the middle half of the people, and its line nine in ten. A "
        f"{result.favorable} {measure} is favourable."
    )
    return Figure(plot, caption + remarks, 1.0 + 0.35 * len(effects))


def flagged(subject: Subject, max_people: int) -> Section | Personal:
    """List the flagged people, or in a copy for publishing count them."""
    result = subject.result
    if not result.settings.can_flag:
        why = "Nobody can be flagged: the audit was given no cut-off, and no limit for a change."
        return Section(FLAGGED, [why])
    if not (total := len(result.flagged)):
        return Section(FLAGGED, ["Nobody is flagged.", _not_flagged(subject)])
    counted = Section(FLAGGED, [f"This copy names nobody. Flagged: {people(total)}."])
    return Personal(Deferred(partial(_list_of_people, subject, max_people)), instead=counted)


def _list_of_people(subject: Subject, max_people: int) -> Section:
    """Make the list that the browser searches, with explanations for the worst `max_people`."""

    def parts(found: Explanation) -> list[Any]:
        letter, table = found._letter(subject.decision), found._table()
        if len(table) <= _EXPLAINED_COLUMNS:
            return [letter, table] if len(table) else [letter]
        rest = f"Of {len(table)} columns that would change, these matter most."
        return [letter, table.head(_EXPLAINED_COLUMNS), rest]

    result = subject.result
    (count, explanations), ids = result._explained(max_people), _all_ids(result)
    rows = result._with_reasons()
    listed = People.within_limits(
        _columns(subject, rows),
        reasons=rows["reasons"].tolist(),
        explained=(count, map(parts, explanations)),
        others=None if ids is None else ids[~ids.isin(result.flagged.index)],
        n_audited=result.n_rows,
        not_flagged=_not_flagged(subject),
    )
    about = _about(listed, len(result.flagged), ids)
    return Section(FLAGGED, [about, result._order(), result._doubts().strip(), listed])


def _not_flagged(subject: Subject) -> str:
    """Say what a reader may and may not conclude about someone who is not on the list."""
    reasons = ["their chance of another decision was under half"] if subject.decided else []
    if subject.result.settings.tolerance is not None:
        reasons.append(f"the change in their {subject.measure} stayed within the limit")
    if subject.result._range is not None:
        reasons.append("one of the possible graphs did not flag them")
    if subject.result.settings.evidence:
        reasons.append("fitting error could explain the change")
    return (
        "“Not flagged” means only that this audit could not name a person as one whose "
        f"{_flag_rule(subject)} in another group. It does not show that they were treated fairly, "
        "or that the decision was right for them. Someone who was harmed can be missed: if "
        f"{', if '.join(reasons)}, if their group was too small to judge, or if the harm came "
        "through a column that the audit held fixed."
    )


def _flag_rule(subject: Subject) -> str:
    """Say what gets a person flagged, in words that follow "whose"."""
    settings = subject.result.settings
    ways = ["decision is likelier than not to differ"] if subject.decided else []
    if settings.tolerance is not None:
        ways.append(f"{subject.measure} would differ by over {settings.tolerance_text}")
    return ", or whose ".join(ways)


def _about(listed: People, total: int, ids: pd.Index | None) -> str:
    """Say how whole the list is, and what its ids are."""
    sentences = [
        f"Everyone flagged is listed: {people(total)}, worst first."
        if listed.n_listed == total
        else f"The page has room for the worst {listed.n_listed:,} of the {people(total)} flagged. "
        "The analyst’s CSV export has all."
    ]
    if (explained := len(listed.explanations)) < listed.n_listed:
        sentences.append(
            f"All have their main reasons, and the worst {explained:,} a full explanation."
        )
    if ids is not None and not ids.is_unique:
        sentences.append("Ids repeat in these data, so one may stand for several people.")
    elif ids is not None and ids.name is None and ids.equals(pd.RangeIndex(len(ids))):
        sentences.append("An id is the number of a row in the data, counted from 0.")
    return " ".join([*sentences, "This list is personal data."])


def _all_ids(result: CounterfactualResult) -> pd.Index | None:
    """Give everyone's id, unless a Dask table has too many to gather."""
    if (table := result._question.table) is None:
        return result.individuals.index
    return table.index.compute() if result.n_rows <= _GATHERED_IDS else None


def _columns(subject: Subject, rows: pd.DataFrame) -> list[Column]:
    """Choose and format the columns of the list."""
    result, measure, settings = subject.result, subject.measure, subject.result.settings

    def either(heading: str, mark: str, yes: str, no: str) -> Column:
        values = pd.Series(np.where(marked(rows, mark), yes, no), rows.index)
        return Column(heading, values, choices=[yes, no])

    def groups(name: str) -> pd.Series:
        return pd.Series(list(map(spoken, rows[name])), rows.index)

    def score(value: float) -> str:
        return score_text(value, settings.threshold)

    def standing(prefix: str, where: str) -> list[Column]:
        found = (
            [] if subject.scoreless else [Column(measure + where, rows[f"{prefix}score"], score)]
        )
        if "grade" in rows:
            found.append(Column(f"grade{where}", groups(f"{prefix}grade")))
        if "rank" in rows:
            found.append(
                Column(f"rank{where}", rows[f"{prefix}rank"].astype(int), "{:,.0f}".format)
            )
        return found

    columns = [
        Column("group", groups("group"), choices=list(map(spoken, result.summary().index))),
        either("flagged as", "harmed", "harmed", "favoured"),
        *standing("", ""),
        Column("compared with", groups("counterfactual_group")),
        *standing("counterfactual_", " there"),
    ]
    if settings.decides:
        columns.append(Column("chance of another decision", rows["flip_probability"], chance))
    if settings.tolerance is not None:
        columns.append(Column(f"change in {measure}", rows["effect"], settings.effect_text))
    main = rows["main_reason"]
    columns.append(Column("main reason", main, choices=list(main.value_counts().index)))
    doubts = pd.DataFrame({name: marked(rows, name) for name in ("borderline", "extrapolated")})
    names = doubts.columns.to_numpy()
    each = [", ".join(names[own]) or "none" for own in doubts.to_numpy()]
    return [*columns, Column("other doubts", pd.Series(each, rows.index))]


def basis(subject: Subject) -> Section:
    """Show the graph, what the data say of it, and the other assumptions and limits."""
    origin = (
        "The analyst gave no graph, so this one was assumed."
        if of_kind(subject.notes, "assumed_graph")
        else "The analyst declared this one."
    )
    if subject.decided:
        origin += " The four-fifths rule does not depend on it."
    parts = [
        f"To say what would have happened in another group, the audit needs a graph of what causes "
        f"what. {origin}",
        _graph_verdict(subject.result._graph_check),
        *_graph(subject.result._graph),
        Section("Assumptions", [_assumptions(subject)]),
        Section("Limits", [_LIMITS_OF_A_FLAG]),
    ]
    return Section(BASIS, parts)


def _graph_verdict(check: GraphCheck | str) -> str:
    """Say in plain words whether the data contradict the graph."""
    if isinstance(check, str):
        return "The graph could not be checked against the data; the appendix says why."
    if check.verdict == "untestable":
        return "These data cannot test the graph, so it rests on judgement alone."
    tried = check.tests["p_value"].count()
    tests = "1 test" if tried == 1 else f"{tried:,} tests"
    if not check.rejected:
        return f"The data do not contradict the graph, in {tests}. That does not prove it."
    pairs = [f"{cause} and {effect}" for cause, effect in check.missing_edges[:_NAMED_EDGES]]
    verdict = (
        f"The data contradict the graph: {check.tests['violated'].sum():,} of {tests} failed. Some "
        "columns are related where it says that they are not, so the counts of people harmed may "
        "be off."
    )
    if pairs:
        verdict += f" An arrow is likeliest to be missing between {'; '.join(pairs)}."
    return verdict


def _graph(graph: CausalGraph) -> list[Any]:
    """Draw the graph, with a table of each role's columns as its key."""
    roles = graph.roles()
    members = {role: [str(n) for n in roles if roles[n] == role] for role in _ROLES}
    key = {role: (_ROLES[role], _joined(names)) for role, names in members.items() if names}
    table = pd.DataFrame.from_dict(key, "index", columns=["meaning", "columns"]).rename_axis("key")
    if not display.fits(graph):
        return ["The graph is too large to draw. The appendix lists each column’s causes.", table]
    caption = "The graph. An arrow runs from a cause to what it affects; the table is its key."
    if display.links(graph) or (graph.undirected and graph.blocks):
        caption += " A dashed line without a head says only that two columns may go together."
    if graph.undirected:
        caption += " A solid line without a head is an arrow whose direction is not known."
    return [Figure(graph.to_svg(), caption), table]


def _joined(names: list[str]) -> str:
    shown, rest = ", ".join(names[:_NAMED_COLUMNS]), len(names) - _NAMED_COLUMNS
    return f"{shown} and {rest:,} more" if rest > 0 else shown


def _assumptions(subject: Subject) -> list[str]:
    """List what the counterfactuals assume, in plain words."""
    result = subject.result
    points = [
        "The audit assumes that the graph leaves out no arrow and no common cause.",
        *(
            f"These {len(block)} columns are taken to have no known order, so the graph does not "
            f"say which of them causes which: {_joined(list(map(str, block)))}."
            for block in subject.unordered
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
    """Define the terms that this page uses."""
    settings, approved = subject.result.settings, subject.approved
    terms = {}
    if not (subject.recorded or subject.scoreless):
        terms["Score"] = (
            f"The model’s figure for a person. A {settings.favorable} one is favourable."
        )
        if settings.grades and settings.own_decisions:
            terms["Score"] = f"The model’s chance that a person is in grade {settings.pos_label}."
    if subject.decided:
        harm = (
            "would have a better grade" if subject.graded else f"are not {approved}, but would be"
        )
        terms["Harmed, favoured"] = (
            f"Harmed people {harm} in another group. For favoured people it is the other way "
            "round. Their numbers are estimates, which add up each person’s chance, and so include "
            "people who cannot be named. Each group is compared with one other."
        )
    if settings.can_flag:
        terms |= {
            "Flagged": f"A named person whose {_flag_rule(subject)} in another group. They "
            "are flagged as harmed if they would be better off there, and else as favoured. "
            "A flag rests on the graph, and nobody has looked at the case.",
            "Not flagged": _not_flagged(subject),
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
        "that could make fair treatment seem unfair, so the list leaves out anyone "
        "whose flag they could undo.",
        "95% interval": "The range that is likely to hold the true figure, allowing for chance.",
    }
    return Section(WORDS, [terms])


def versions() -> dict[str, str]:
    """Give the versions of causalfair, Python and the main libraries."""
    libraries = {name: version(name) for name in ("numpy", "pandas", "scikit-learn", "scipy")}
    return {"causalfair": __version__, "python": platform.python_version(), **libraries}


def appendix(subject: Subject) -> Section:
    """Give another analyst what they need to judge the audit, or to repeat it."""
    result = subject.result
    parts = [
        "For an analyst who wants to judge the method or repeat the audit.",
        Section("Check of the graph", _check_in_full(subject)),
        Section("Method", result._assumptions().parts),
        Section("Individual fairness", _similar_pairs(subject)),
        Section("Notes", [_OF_EVERYONE, list(dict.fromkeys([*result.cautions, *subject.notes]))]),
        Section("Settings", _settings(subject)),
    ]
    return Section("Technical appendix", parts)


def _check_in_full(subject: Subject) -> list[Any]:
    """Show the graph's tests, and its edges if there are too many to draw."""
    graph, parts = subject.result._graph, list[Any]()
    if isinstance(found := subject.result._graph_check, str):
        unchecked = "The graph was not checked against the data."
        parts.append(Personal(f"{unchecked} {found}", instead=unchecked))
    else:
        parts += [found.finding, *found._document().sections]
    if not display.fits(graph):
        links, causes = display.links(graph), {}
        for node in graph.nodes:
            parents = [str(each) for each in graph.parents(node) if (each, node) not in links]
            causes[str(node)] = ", ".join(parents) or "none"
        parts.append(pd.Series(causes, name="direct causes").rename_axis("column").to_frame())
    return parts


def _similar_pairs(subject: Subject) -> list[Any]:
    """Give the Lipschitz constant, and the pairs of people that set it."""
    if (lipschitz := subject.lipschitz) is None:
        return [not_computed(subject.skipped["lipschitz"])]
    values = f"{lipschitz._measure}s"
    finding = (
        f"Do similar people get similar {values}? The Lipschitz constant is the largest ratio of "
        f"the gap between two people’s {values} to the distance between them. No value of it is "
        f"right in every case. {lipschitz.finding}"
    )
    pairs = lipschitz.worst_pairs(5).rename(columns={"score": lipschitz._measure})
    about = f"These pairs’ {values} differ most for their distance."
    if pairs.shape[1] > _PAIR_COLUMNS:
        about += f" Of {pairs.shape[1]} columns, {_PAIR_COLUMNS} are shown."
    return [finding, Personal(about), Personal(pairs.iloc[:, :_PAIR_COLUMNS])]


def _settings(subject: Subject) -> list[Any]:
    """List the audit's settings, and the versions that it ran on."""
    result, group = subject.result, subject.group
    settings = asdict(result.settings) | {
        "engine": type(result.engine).__name__,
        "random_state": result.engine.seed_,
        "reference": group.reference if group and group._reference_named else None,
        "min_share": group and group.min_share,
        "bound": subject.lipschitz and subject.lipschitz.bound,
        "rows": result.n_rows,
    }
    given = [f"{name}={value}" for name, value in settings.items() if value not in (None, ())]
    made = ", ".join(f"{name} {number}" for name, number in versions().items())
    return [", ".join(given) + ".", f"Made with {made}."]

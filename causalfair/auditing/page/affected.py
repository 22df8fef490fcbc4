"""How many people their group harms, and which of them can be named."""

from typing import Any

import numpy as np
import pandas as pd

from causalfair.auditing.page.subject import AFFECTED, FLAGGED, Subject
from causalfair.counterfactuals.explanation import Explanation
from causalfair.counterfactuals.individuals import marked
from causalfair.counterfactuals.lazy import LazyCounterfactualResult
from causalfair.counterfactuals.result import CounterfactualResult
from causalfair.inputs.labels import spoken
from causalfair.report import plots
from causalfair.report.document import Section
from causalfair.report.numbers import chance, people, score_text
from causalfair.report.page import Column, People, Picture

_PLOTTED_GROUPS = 20
_SUBGROUPS = 3
_EXPLAINED_COLUMNS = 10
_GATHERED_IDS = 1_000_000


def affected(subject: Subject) -> Section:
    result = subject.result
    sections = [
        Section("Flags by group", _flags_by_group(result)),
        Section("Where harm is concentrated", _subgroups(result)),
        Section("How scores would change", _pictures(subject)),
    ]
    rounded = "Each estimate is rounded, so they may not add up to the totals." * subject.decided
    return Section(AFFECTED, [*result._affected(), rounded, *sections])


def _flags_by_group(result: CounterfactualResult) -> list[Any]:
    """Every count is of flagged people, so that the list's filters give the same ones."""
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
    return [
        pd.concat([table, total]).rename_axis("group"),
        "The estimates above add up everyone’s chances. Here a person counts in full or not at "
        "all, and only if fitting error could not undo it. So the counts differ."
        + " They do not use the weights."
        * result.settings.weighted,
    ]


def _subgroups(result: CounterfactualResult) -> list[Any]:
    """Not of a Dask table, whose rows would all have to be in memory."""
    if isinstance(result, LazyCounterfactualResult) or not (
        result.evidence and result.evidence.found
    ):
        return []
    found = result.subgroups()
    counted = "Here, harmed means flagged as harmed." * (found.measure == "harmed")
    return [found.finding, *found._parts(_SUBGROUPS), counted * (not found.rules.empty)]


def _pictures(subject: Subject) -> list[Any]:
    result, relative = subject.result, subject.result.settings.relative
    rows = result._plotted
    group = rows["_group"].to_numpy()
    by_group = (rows["effect"] * (100 if relative else 1)).groupby(group)
    largest = by_group.count().loc[lambda n: n > 0].nlargest(_PLOTTED_GROUPS).index
    effects = {spoken(result._question.groups.labels[g]): by_group.get_group(g) for g in largest}
    if not effects:
        return []

    def boxes(ax: Any) -> Any:
        plots.effect_boxes(effects, ax).set_xlabel("change in score" + " (%)" * relative)
        return ax

    def dots(ax: Any) -> Any:
        result.plot(ax).set_ylabel("score in the other group")
        return ax

    which = "each group" if len(effects) == len(by_group) else f"{len(effects)} of the groups"
    sampled = f" A sample of {len(rows):,} people is drawn." * (len(rows) < result.n_rows)
    sampled += " The weights are not used here." * result.settings.weighted
    caption = (
        f"How the scores of {which} would change in the other group"
        f"{', as a share of the real score' * relative}. A box holds the middle half of the "
        f"people, and its line nine in ten. A {result.favorable} score is favourable.{sampled}"
    )
    pictures = [Picture.draw(boxes, caption, 1.0 + 0.35 * len(effects))]
    for column in subject.continuous:
        curve = result.curve(column=column)
        pictures.append(Picture.draw(curve.plot, curve.finding))
    if subject.individuals:
        caption = "Each dot is a person. On the diagonal, the group makes no difference."
        pictures.append(Picture.draw(dots, caption + sampled))
    return pictures


def flagged(subject: Subject, max_people: int) -> Section:
    result = subject.result
    if not result.settings.can_flag:
        why = "Nobody can be flagged: the audit was given no cut-off, and no limit for a change."
        return Section(FLAGGED, [why])
    if not (total := len(result.flagged)):
        return Section(FLAGGED, ["Nobody is flagged."])
    if not subject.individuals:
        return Section(FLAGGED, [f"This copy names nobody. Flagged: {people(total)}."])

    def parts(found: Explanation) -> list[Any]:
        table = found._table()
        rest = f"Of {len(table)} columns that would change, these matter most."
        cut = rest * (len(table) > _EXPLAINED_COLUMNS)
        return [found._letter(subject.decision), table.head(_EXPLAINED_COLUMNS), cut]

    (count, explanations), ids = result._explained(max_people), _all_ids(result)
    others = None if ids is None else ids[~ids.isin(result.flagged.index)]
    listed = People.within_limits(
        _columns(result), (count, map(parts, explanations)), others, result.n_rows
    )
    return Section(FLAGGED, [_about(listed, total, ids), result._doubts().strip(), listed])


def _about(listed: People, total: int, ids: pd.Index | None) -> str:
    sentences = [
        f"Everyone flagged is listed: {people(total)}, worst first."
        if listed.n_listed == total
        else f"The page has room for the worst {listed.n_listed:,} of the {people(total)} flagged. "
        "The analyst’s CSV export has all."
    ]
    if (explained := len(listed.explanations)) < listed.n_listed:
        sentences.append(f"The worst {explained:,} of them have an explanation here.")
    if ids is not None and not ids.is_unique:
        sentences.append("Ids repeat in these data, so one may stand for several people.")
    elif ids is not None and ids.name is None and ids.equals(pd.RangeIndex(len(ids))):
        sentences.append("An id is the number of a row in the data, counted from 0.")
    return " ".join([*sentences, "This list is personal data."])


def _all_ids(result: CounterfactualResult) -> pd.Index | None:
    if (table := result._question.table) is None:
        return result.individuals.index
    return table.index.compute() if result.n_rows <= _GATHERED_IDS else None


def _columns(result: CounterfactualResult) -> list[Column]:
    rows, settings = result.flagged, result.settings

    def either(heading: str, mark: str, yes: str, no: str) -> Column:
        values = pd.Series(np.where(marked(rows, mark), yes, no), rows.index)
        return Column(heading, values, choices=[yes, no])

    def groups(name: str) -> pd.Series:
        return pd.Series(list(map(spoken, rows[name])), rows.index)

    def score(value: float) -> str:
        return score_text(value, settings.threshold)

    columns = [
        Column("group", groups("group"), choices=list(map(spoken, result.summary().index))),
        either("flagged as", "harmed", "harmed", "favoured"),
        Column("score", rows["score"], score),
        Column("compared with", groups("counterfactual_group")),
        Column("score there", rows["counterfactual_score"], score),
    ]
    if settings.decides:
        columns.append(Column("chance of another decision", rows["flip_probability"], chance))
    if settings.tolerance is not None:
        columns.append(Column("change in score", rows["effect"], settings.effect_text))
    doubts = pd.DataFrame({name: marked(rows, name) for name in ("borderline", "extrapolated")})
    names = doubts.columns.to_numpy()
    each = [", ".join(names[own]) or "none" for own in doubts.to_numpy()]
    return [*columns, Column("other doubts", pd.Series(each, rows.index))]

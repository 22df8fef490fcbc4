"""What the report says to someone who will not run Python."""

import platform
from dataclasses import asdict
from importlib.metadata import version
from typing import Any, NamedTuple

import pandas as pd

from causalfair._version import __version__
from causalfair.analysis.counterfactual.explanation import Explanation
from causalfair.analysis.counterfactual.result_base import Findings
from causalfair.graph import drawing
from causalfair.inputs.labels import flat_index, spoken
from causalfair.inputs.notes import Note
from causalfair.metrics.group.result import GroupResult
from causalfair.metrics.individual.lipschitz_result import LipschitzResult
from causalfair.report import plots
from causalfair.report.document import Document, Section, cell
from causalfair.report.group_plots import in_words
from causalfair.report.page import Drawing, People, Picture

_PLOTTED_GROUPS = 20
_PAIR_COLUMNS = 20
_LIMITS = [
    "A flag is about the model, under the graph and the assumptions above. It is no legal finding, "
    "and says nothing of anyone's intent.",
    "Data can contradict a graph but never confirm one. Nor can they show which person in one "
    "group corresponds to which in another.",
    "People who are not flagged may still be treated unfairly: through a column that the graph "
    "holds fixed, or because the outcome was itself recorded unfairly.",
]


class Parts(NamedTuple):
    counterfactual: Findings
    lipschitz: LipschitzResult | None
    group: GroupResult | None
    skipped: dict[str, str]
    notes: tuple[Note, ...]


def versions() -> dict[str, str]:
    libraries = {name: version(name) for name in ("numpy", "pandas", "scikit-learn", "scipy")}
    return {"causalfair": __version__, "python": platform.python_version(), **libraries}


def document(report: Parts, individuals: bool, max_people: int) -> Document:
    result, skipped = report.counterfactual, report.skipped
    listed = _flagged(result, max_people) if individuals else ["Individual rows are left out."]
    group = _groups(report.group) if report.group else [skipped["group"]]
    pairs = _pairs(report.lipschitz, individuals) if report.lipschitz else [skipped["lipschitz"]]
    sections = [
        Section("Who is affected", result._affected()),
        Section("People flagged", listed),
        Section("Effects", _effects(result, individuals)),
        Section("Group fairness", group),
        Section("Individual fairness", pairs),
        Section("The graph", _graph(result)),
        result._assumptions(),
        Section("Notes", [list(report.notes)]),
        Section("Limits", [_LIMITS]),
        Section("Settings", _settings(report)),
    ]
    return Document("Fairness audit", result.finding, sections)


def _flagged(result: Findings, max_people: int) -> list[Any]:
    total = len(result.flagged)
    if not total:
        return ["Nobody is flagged." if result.settings.can_flag else "Flags need a threshold."]

    def parts(found: Explanation) -> list[Any]:
        table = found._table().rename(columns={"change_probability": "chance of a change"})
        return [found.finding, table, list(found.notes)]

    count, explanations = result._explained(max_people)
    flagged = result._flagged_table(count)
    labels = flat_index(flagged.index.to_flat_index()).rename(flagged.index.name or "row")
    people = People.within_limit(flagged.set_axis(labels), map(parts, explanations))
    cut = f"The worst {len(people.rows):,} of {total:,} are listed; the JSON report has all."
    return [
        (cut if len(people.rows) < total else f"All {total:,} are listed, worst first.")
        + " Select a row's label for its explanation, or a heading to sort."
        + result._doubts(),
        people,
        "The effect is the score in the other group less the real one. The flip chance is how "
        "likely the decision is to differ there. Harmed means better off there. Confirmed means "
        "that the flag is not the work of fitting error; those people come first.",
    ]


def _effects(result: Findings, individuals: bool) -> list[Any]:
    (rows, group), summary = result._plotted(), result.summary()
    table = summary.drop(columns="flag_rate").rename(columns={"harmed": "flagged as harmed"})
    parts: list[Any] = [table.rename(columns=in_words)]
    by_group = rows["effect"].groupby(group)
    largest = by_group.count().loc[lambda n: n > 0].nlargest(_PLOTTED_GROUPS).index
    effects = {spoken(result._question.groups.labels[g]): by_group.get_group(g) for g in largest}
    if not effects:
        return parts
    which = "each group" if len(effects) == len(summary) else f"{len(effects)} of the groups"
    sampled = f" A sample of {len(rows):,} people is drawn." * (len(rows) < result.n_rows)
    caption = f"How scores would change for the members of {which}.{sampled}"
    height = 1.2 + 0.4 * len(effects)
    parts.append(Picture.draw(lambda ax: plots.effect_boxes(effects, ax), caption, height))
    if individuals:
        caption = f"Each dot is a person. On the diagonal, the group makes no difference.{sampled}"
        parts.append(Picture.draw(result.plot, caption))
    return parts


def _groups(group: GroupResult) -> list[Any]:
    *impact, rates, caption, criteria = group._tables()
    table = rates[["n"]].assign(
        **{in_words(name): _with_interval(group.by_group, name) for name in rates.columns[1:]}
    )
    gaps = criteria.assign(gap=_with_interval(criteria, "gap")).filter(["gap", "verdict"])
    parts = [group.finding, *impact, table, f"In brackets: {group._level} intervals."]
    if len(table) <= _PLOTTED_GROUPS:
        height = 1.1 + 0.35 * len(table)
        parts.append(Picture.draw(group.plot, "The groups side by side.", height))
    return [*parts, caption, gaps.rename(index=in_words).dropna(axis=1, how="all")]


def _with_interval(frame: pd.DataFrame, name: str) -> list[str]:
    return [
        cell(value) if pd.isna(low) else f"{cell(value)} ({cell(low)}\xa0to\xa0{cell(high)})"
        for value, low, high in frame[[name, f"{name}_low", f"{name}_high"]].to_numpy()
    ]


def _pairs(lipschitz: LipschitzResult, individuals: bool) -> list[Any]:
    parts: list[Any] = [f"Do similar people get similar scores? {lipschitz.finding}"]
    if not individuals:
        return parts
    pairs = lipschitz.worst_pairs(5)
    cut = f" Of {pairs.shape[1]} columns, {_PAIR_COLUMNS} are shown."
    return [
        *parts,
        "The pairs whose scores differ most for their distance:"
        + cut * (pairs.shape[1] > _PAIR_COLUMNS),
        pairs.iloc[:, :_PAIR_COLUMNS],
        Picture.draw(lipschitz.plot, "Each person's steepest pair, against random pairs."),
    ]


def _graph(result: Findings) -> list[Any]:
    graph = result.engine.graph
    drawn = Drawing(graph.to_svg()) if drawing.fits(graph) else "The graph is too large to draw."
    parts = ["The analyst declared what causes what. The audit rests on it.", drawn]
    if isinstance(found := result._graph_check, str):
        return [*parts, f"The graph was not checked against the data. {found}"]
    check = found._document()
    return [*parts, check.finding, *(part for section in check.sections for part in section.parts)]


def _settings(report: Parts) -> list[Any]:
    settings = asdict(report.counterfactual.settings) | {
        "engine": type(report.counterfactual.engine).__name__,
        "random_state": report.counterfactual.engine.seed_,
        "reference": report.group and report.group.reference,
        "bound": report.lipschitz and report.lipschitz.bound,
        "rows": report.counterfactual.n_rows,
    }
    given = {name: str(value) for name, value in settings.items() if value not in (None, ())}
    return [
        pd.Series(given, name="value").rename_axis("setting").to_frame(),
        "Made with " + ", ".join(f"{name} {number}" for name, number in versions().items()) + ".",
    ]

"""What another analyst needs to judge the audit, or to repeat it."""

import platform
from dataclasses import asdict
from importlib.metadata import version
from typing import Any

import pandas as pd

from causalfair._version import __version__
from causalfair.auditing.page.subject import Subject
from causalfair.graph import display
from causalfair.report.document import Section

_PAIR_COLUMNS = 14
_OF_EVERYONE = "Counts in these notes are of everyone audited, flagged or not."


def versions() -> dict[str, str]:
    libraries = {name: version(name) for name in ("numpy", "pandas", "scikit-learn", "scipy")}
    return {"causalfair": __version__, "python": platform.python_version(), **libraries}


def appendix(subject: Subject) -> Section:
    result = subject.result
    parts = [
        "For an analyst who wants to judge the method or repeat the audit.",
        Section("Check of the graph", _check(subject)),
        Section("Method", result._assumptions().parts),
        Section("Individual fairness", _pairs(subject)),
        Section("Notes", [_OF_EVERYONE, list(dict.fromkeys([*result.cautions, *subject.notes]))]),
        Section("Settings", _settings(subject)),
    ]
    return Section("Technical appendix", parts)


def _check(subject: Subject) -> list[Any]:
    graph, parts = subject.result.engine.graph, list[Any]()
    if isinstance(found := subject.result._graph_check, str):
        parts.append(f"The graph was not checked against the data. {found}")
    else:
        parts += [found.finding, *found._document().sections]
    if not display.fits(graph):
        causes = {str(n): ", ".join(map(str, graph.parents(n))) or "none" for n in graph.nodes}
        parts.append(pd.Series(causes, name="direct causes").rename_axis("column").to_frame())
    return parts


def _pairs(subject: Subject) -> list[Any]:
    if (lipschitz := subject.lipschitz) is None:
        return [subject.skipped["lipschitz"]]
    parts: list[Any] = [
        "Do similar people get similar scores? The Lipschitz constant is the largest ratio of the "
        "gap between two people’s scores to the distance between their inputs. No value of it is "
        f"right for every model. {lipschitz.finding}"
    ]
    if not subject.individuals:
        return parts
    pairs = lipschitz.worst_pairs(5)
    cut = f" Of {pairs.shape[1]} columns, {_PAIR_COLUMNS} are shown."
    return [
        *parts,
        "These pairs’ scores differ most for their distance."
        + cut * (pairs.shape[1] > _PAIR_COLUMNS),
        pairs.iloc[:, :_PAIR_COLUMNS],
    ]


def _settings(subject: Subject) -> list[Any]:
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

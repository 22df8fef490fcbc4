"""Several engines on one model: which verdicts survive a change of assumptions?"""

from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from causalfair.counterfactuals.api import counterfactual_fairness
from causalfair.counterfactuals.options import Settings
from causalfair.counterfactuals.result import CounterfactualResult
from causalfair.engines.base import CounterfactualEngine
from causalfair.inputs.errors import InputError, InputTypeError
from causalfair.inputs.labels import spoken
from causalfair.inputs.notes import Note
from causalfair.inputs.settings import Favorable
from causalfair.inputs.tables import check_frame
from causalfair.report import plots
from causalfair.report.document import Document, Result, Section, people

_PLOTTED_GROUPS = 4


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Result):
    """The result of `compare`.

    Attributes
    ----------
    individuals : DataFrame
        Each row's ``group``, ``score``, ``n_flagged`` and ``flagged_by``: ``"all"``, ``"some"``
        or ``"none"`` of the engines.
    effects, flags : DataFrame
        A column per engine.
    results : dict of CounterfactualResult
        By engine name.
    """

    individuals: pd.DataFrame
    effects: pd.DataFrame
    flags: pd.DataFrame
    results: dict[str, CounterfactualResult]
    settings: Settings
    n_rows: int
    notes: tuple[Note, ...]

    @property
    def flagged_by_all(self) -> pd.DataFrame:
        """The rows that every engine flags."""
        return self._flagged_by("all")

    @property
    def flagged_by_some(self) -> pd.DataFrame:
        """The rows on which the engines disagree."""
        return self._flagged_by("some")

    @property
    def flagged_by_none(self) -> pd.DataFrame:
        """The rows that no engine flags."""
        return self._flagged_by("none")

    def summary(self) -> pd.DataFrame:
        """A row per engine: the size of its effects, and how many it flags."""
        table = pd.DataFrame({"mean_absolute_effect": self.effects.abs().mean()})
        for name in ("flagged", "harmed", "borderline", "extrapolated"):
            table[name] = [r.individuals[name].sum(min_count=1) for r in self.results.values()]
        return table.rename_axis("engine")

    def plot(self, ax: Any = None) -> Any:
        """Draw the effects by engine for the largest groups that move, and return the Axes."""
        groups = self.individuals["group"]
        moving = [group for group in groups.value_counts().index if group != self.settings.to]
        effects = {
            f"{spoken(group)}: {name}": values[groups.isin([group])]
            for group in moving[:_PLOTTED_GROUPS]
            for name, values in self.effects.items()
        }
        return plots.effect_boxes(effects, ax)

    def _flagged_by(self, how_many: str) -> pd.DataFrame:
        return self.individuals[self.individuals["flagged_by"].isin([how_many])]

    def _document(self) -> Document:
        finding = (
            f"Of {people(self.n_rows)}, {len(self.flagged_by_all):,} are flagged by all "
            f"{len(self.results)} engines, {len(self.flagged_by_some):,} by some, and "
            f"{len(self.flagged_by_none):,} by none."
        )
        if self.individuals["flagged_by"].isna().all():
            finding = next(iter(self.results.values())).finding
        sections = [
            Section("Engines", [self.settings.shown(self.summary())]),
            Section("Notes", [[f"A {self.settings.favorable} score is favourable.", *self.notes]]),
        ]
        return Document("Comparison of engines", finding, sections, self.plot, publishable=True)


def compare(
    model: Any,
    data: pd.DataFrame,
    engines: Mapping[str, Any] | Iterable[Any],
    *,
    to: Any = None,
    threshold: float | None = None,
    tolerance: float | None = None,
    relative: bool = False,
    pos_label: Hashable | None = None,
    favorable: Favorable = "high",
    resolving: Iterable[Any] = (),
    n_draws: int = 256,
    evidence: bool = True,
) -> Comparison:
    """Audit one model with several engines, and see who is flagged by all, some or none.

    Parameters
    ----------
    model, data, to, threshold, tolerance, pos_label, favorable, resolving, n_draws, evidence
        As in `counterfactual_fairness`.
    relative : bool
        Effects and `tolerance` are shares of the person's own score.
    engines : list, or dict by name
        At least two. Their graphs may differ, but not their sensitive columns.

    Returns
    -------
    Comparison
    """
    named, data = _named(engines), check_frame(data)
    options: dict[str, Any] = {
        "to": to,
        "threshold": threshold,
        "tolerance": tolerance,
        "relative": relative,
        "pos_label": pos_label,
        "favorable": favorable,
        "resolving": tuple(resolving) if isinstance(resolving, Iterator) else resolving,
        "n_draws": n_draws,
        "evidence": evidence,
    }
    results = {n: counterfactual_fairness(model, data, e, **options) for n, e in named.items()}

    def across(column: str) -> pd.DataFrame:
        return pd.DataFrame({name: result.individuals[column] for name, result in results.items()})

    first, flags = next(iter(results.values())), across("flagged")
    count = flags.astype(float).sum(axis=1, skipna=False)
    verdict = np.select([count == len(results), count == 0], ["all", "none"], "some")
    individuals = first.individuals[["group", "score"]].assign(
        n_flagged=count.astype("Int64"),
        flagged_by=pd.Categorical(verdict, categories=["none", "some", "all"], ordered=True),
    )
    individuals["flagged_by"] = individuals["flagged_by"].where(count.notna())
    notes = list(dict.fromkeys(note for result in results.values() for note in result.notes))
    targets = across("counterfactual_group").astype(str)
    if differ := int(targets.ne(targets.iloc[:, 0], axis=0).any(axis=1).sum()):
        text = (
            f"The engines send {people(differ)} to different groups. Pass `to` to compare their "
            "effects like for like."
        )
        notes.append(Note(text, "different_targets", "caution"))
    return Comparison(
        individuals, across("effect"), flags, results, first.settings, len(flags), tuple(notes)
    )


def _named(engines: Any) -> dict[str, Any]:
    if isinstance(engines, str) or not isinstance(engines, Iterable):
        raise InputTypeError(f"`engines` must be a list or a dict, not {type(engines).__name__}.")
    named = dict(engines) if isinstance(engines, Mapping) else {}
    for engine in () if isinstance(engines, Mapping) else engines:
        name = type(engine).__name__ if isinstance(engine, CounterfactualEngine) else "graph"
        name += f" ({engine.method})" if hasattr(engine, "method") else ""
        named[f"{name} {len(named) + 1}" if name in named else name] = engine
    if len(named) < 2:
        raise InputError(f"A comparison needs at least two engines; got {len(named)}.")
    graphs = [getattr(engine, "graph", engine) for engine in named.values()]
    if len({graph.sensitive for graph in graphs if hasattr(graph, "sensitive")}) > 1:
        raise InputError(
            "The engines have different sensitive columns, so answer different questions."
        )
    return named

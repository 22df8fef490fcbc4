"""One question put to several engines: which verdicts survive a change of assumptions?"""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like

from causalfair.counterfactuals.choosing_engine import engine_on
from causalfair.counterfactuals.fingerprint import ENGINE, Fingerprint, fingerprint
from causalfair.counterfactuals.groups import MIN_GROUP_ROWS
from causalfair.counterfactuals.options import Settings
from causalfair.counterfactuals.question import Question, ask_again
from causalfair.counterfactuals.result import CounterfactualResult, evaluate
from causalfair.engines.base import CounterfactualEngine
from causalfair.engines.structural import StructuralModel
from causalfair.graph import CausalGraph
from causalfair.inputs.errors import InputError, listing
from causalfair.inputs.labels import spoken
from causalfair.inputs.notes import Note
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
    _fingerprint: Fingerprint | None = None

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
        """Give a row per engine: the weighted mean size of its effects, and how many it flags."""
        sums = pd.DataFrame({name: each._totals.sum() for name, each in self.results.items()}).T
        table = (sums["size"] / sums["weight_moved"]).astype(float).to_frame("mean_absolute_effect")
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
            if groups.isin([group]).sum() >= MIN_GROUP_ROWS  # or the box would show single people
        }
        if not effects:
            raise InputError(f"No group that moves has {MIN_GROUP_ROWS} rows to draw.")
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


def comparison_of(own: CounterfactualResult, engines: dict[str, Any]) -> Comparison:
    """Put a result's question to engines, of which the first is its own."""
    question, (own_name, *others) = own._question, engines
    results = {own_name: own}
    for name in others:
        results[name] = evaluate(under(question, name, _engine(question, engines[name])))

    def across(column: str) -> pd.DataFrame:
        return pd.DataFrame({name: result.individuals[column] for name, result in results.items()})

    flags = across("flagged")
    count = flags.astype(float).sum(axis=1, skipna=False)
    verdict = np.select([count == len(results), count == 0], ["all", "none"], "some")
    individuals = own.individuals[["group", "score"]].assign(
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
        individuals,
        across("effect"),
        flags,
        results,
        own.settings,
        len(flags),
        tuple(notes),
        fingerprint(question, without=ENGINE),
    )


def by_name(engines: Any, own: CounterfactualEngine | None = None) -> dict[str, Any]:
    """Name the engines of a list, or keep the names of a dict. An audit's `own` comes first."""
    if isinstance(engines, Mapping):
        pairs = list(engines.items())
    else:
        pairs = [(_name(each), each) for each in (engines if is_list_like(engines) else [engines])]
    if own is not None:
        at = next((i for i, (_, each) in enumerate(pairs) if each is own), None)
        pairs.insert(0, (_name(own), own) if at is None else pairs.pop(at))
    named: dict[str, Any] = {}
    for name, engine in pairs:
        named[f"{name} {len(named) + 1}" if name in named else name] = engine
    if len(named) < 2:
        raise InputError(f"A comparison needs at least two engines; got {len(named)}.")
    return named


def _name(engine: Any) -> str:
    if isinstance(engine, CounterfactualEngine):
        method = getattr(engine, "method", None)
        return type(engine).__name__ + ("" if method is None else f" ({method})")
    return engine if isinstance(engine, str) else getattr(engine, "__name__", "graph")


def _engine(question: Question, given: Any) -> CounterfactualEngine:
    """Make an engine of a graph, a name or a class, with the audit's seed and derived columns."""
    own = question.engine
    if isinstance(given, CounterfactualEngine) and getattr(given, "graph", None) is not None:
        return given
    if isinstance(given, CausalGraph):
        engine = engine_on(given, StructuralModel, own.seed_)
    else:
        engine = engine_on(own.graph.declared, given, own.seed_)
        engine._assumed = own._assumed
    if getattr(own, "derived", None) and getattr(engine, "derived", ()) is None:
        known = {name: each for name, each in own.derived.items() if name in engine.graph.nodes}
        engine.set_params(derived=known)
    return engine


def under(question: Question, name: str, engine: CounterfactualEngine) -> Question:
    """Put a question to another engine, whose graph may differ in all but the sensitive columns."""
    own, graph = question.engine.graph, engine.graph
    if (graph.sensitive, graph.continuous) != (own.sensitive, own.continuous):
        raise InputError(
            f"{name!r} has different sensitive columns ({listing(graph.sensitive)}) than the audit "
            f"({listing(own.sensitive)}), or of another kind, so answers another question."
        )
    # What a graph lacks passes on nothing, so there is nothing to accept.
    resolving: list[Hashable] = []
    for item in question.settings.resolving:
        if isinstance(item, tuple) and item[1] == own.outcome and item[0] in graph.nodes:
            if graph.outcome is None:
                raise InputError(f"{name!r} needs an `outcome` for the edges in `resolving`.")
            resolving.append((item[0], graph.outcome))
        elif item in graph.nodes or item in graph.edges:
            resolving.append(item)
    other = ask_again(question, engine=engine, resolving=resolving)
    # Other training rows would lead to other values of a continuous attribute.
    return replace(other, destinations=question.destinations) if question.groups.bands else other

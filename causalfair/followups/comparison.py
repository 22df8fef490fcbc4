"""One question put to several engines: which verdicts survive a change of assumptions?"""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like
from sklearn.base import clone

from causalfair.counterfactuals.choosing_engine import engine_on
from causalfair.counterfactuals.evidence import Assessment
from causalfair.counterfactuals.fingerprint import ENGINE, Fingerprint, fingerprint
from causalfair.counterfactuals.graph_range import range_in_words, shown_table, tabulate
from causalfair.counterfactuals.groups import MIN_GROUP_ROWS
from causalfair.counterfactuals.options import Settings
from causalfair.counterfactuals.over_graphs import Directions
from causalfair.counterfactuals.question import Question, ask_again
from causalfair.counterfactuals.result import CounterfactualResult, evaluate
from causalfair.engines.base import CounterfactualEngine
from causalfair.engines.structural import StructuralModel
from causalfair.graph import CausalGraph
from causalfair.inputs.errors import InputError, listing
from causalfair.inputs.labels import spoken
from causalfair.inputs.notes import Note, without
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

    @property
    def graphs(self) -> pd.DataFrame:
        """A row per engine, as in `AuditReport.graphs`, and whether the data reject its graph.

        ``rejected`` is missing where the graph implies nothing that can be tested.
        """
        checks: dict[CausalGraph, Any] = {}
        graphs = [each.engine.graph.declared for each in self.results.values()]
        for graph, result in zip(graphs, self.results.values(), strict=True):
            if graph not in checks:
                verdict = getattr(result._graph_check, "verdict", "untestable")
                checks[graph] = pd.NA if verdict == "untestable" else verdict == "rejected"
        rejected = pd.array([checks[graph] for graph in graphs], dtype="boolean")
        return self._table().assign(rejected=rejected, graph=graphs)

    @property
    def _question(self) -> Question:
        return next(iter(self.results.values()))._question

    def _table(self) -> pd.DataFrame:
        found = [Assessment(each.expected, each.evidence) for each in self.results.values()]
        return tabulate(self._question, found).set_axis(pd.Index(self.results, name="engine"))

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

    def _verdicts(self, table: pd.DataFrame, noun: str) -> list[str]:
        """Say where there is evidence, how far the counts range, and what the data reject."""
        sentences, found = [], table["found"]
        claim = f"the group changes the {'decisions' if self.settings.decides else 'scores'}"
        if found.nunique() > 1:
            yes, no = (listing(found.index[side], 3) for side in (found, ~found))
            sentences.append(
                f"The {noun} disagree: there is evidence that {claim} under {yes}, but not under "
                f"{no}."
            )
        elif found.notna().all():
            evidence = "there is evidence" if found.all() else "no evidence was found"
            sentences.append(f"All {noun} agree that {evidence} that {claim}.")
        if found.notna().all() and found.any():
            sentences.append(f"Across them, {range_in_words(self._question, table, self.n_rows)}.")
        if "rejected" in table and table["rejected"].isna().all():
            sentences.append("These data cannot test any of them.")
        elif "rejected" in table:
            rejected = table.index[table["rejected"].fillna(False)]
            sentences.append(f"The data reject {listing(rejected, 4) or 'none of them'}.")
        return sentences

    def _document(self) -> Document:
        results = list(self.results.values())
        noun = "graphs" if len({r.engine.graph.declared for r in results}) > 1 else "engines"
        sentences, sections = [], []
        if all(result._assessment is not None for result in results):  # not so in old pickles
            table = self.graphs if noun == "graphs" else self._table()
            sentences = self._verdicts(table, noun)
            shown = shown_table(self._question, table, self.n_rows).join(table.filter(["rejected"]))
            sections.append(Section("Findings", [shown]))
        if self.individuals["flagged_by"].notna().any():
            sentences.append(
                f"Of {people(self.n_rows)}, {len(self.flagged_by_all):,} are flagged by all "
                f"{len(results)} {noun}, {len(self.flagged_by_some):,} by some, and "
                f"{len(self.flagged_by_none):,} by none."
            )
        favourable = f"A {self.settings.favorable} {self.settings.measure} is favourable."
        sections += [
            Section("Flags", [self.settings.shown(self.summary())]),
            Section("Notes", [[favourable, *self.notes]]),
        ]
        finding = " ".join(sentences) or results[0].finding
        return Document(f"Comparison of {noun}", finding, sections, self.plot, publishable=True)


def comparison_of(audited: CounterfactualResult, engines: dict[str, Any]) -> Comparison:
    """Put a result's question to engines, of which the first is its own."""
    results = _results(audited, engines)
    own = next(iter(results.values()))
    question = own._question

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
    notes = without(dict.fromkeys(n for each in results.values() for n in each.notes), "one_graph")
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


def _results(
    audited: CounterfactualResult, engines: dict[str, Any]
) -> dict[str, CounterfactualResult]:
    """Answer with each engine, and with each direction of a graph that is only partly known."""
    own, results = audited._followed_up(), {}
    question, declared = own._question, audited._graph.declared
    if audited._range is not None:
        accepted = audited._range.accepted(question)
        question = replace(question, settings=replace(question.settings, resolving=accepted))
    for place, (name, given) in enumerate(engines.items()):
        if not (place or declared.undirected):
            results[name] = own
            continue
        engine = _engine(
            question, declared, given if place else clone(own.engine).set_params(graph=None)
        )
        if not engine.graph.undirected:
            results[name] = evaluate(under(question, name, engine))
            continue
        directions = Directions(engine.graph, question.inputs)
        for index, label in enumerate(directions.labels):
            key = f"{name}: {label}" if len(engines) > 1 else label
            results[key] = evaluate(under(question, key, directions.engine(engine, index)))
    if len(results) < 2:
        raise InputError(f"A comparison needs at least two engines or graphs; got {len(results)}.")
    return results


def by_name(engines: Any, own: CounterfactualEngine | None = None) -> dict[str, Any]:
    """Name the engines of a list, or keep the names of a dict. An audit's `own` comes first."""
    if isinstance(engines, Mapping):
        pairs = list(engines.items())
    else:
        pairs = [(_name(each), each) for each in (engines if is_list_like(engines) else [engines])]
    if own is not None:
        # A report holds a copy of the engine that it was given, which shares that one's fit.
        fits = [getattr(each, "_training", None) for _, each in pairs]
        at = next((i for i, fit in enumerate(fits) if fit is own._training), None)
        pairs.insert(0, (_name(own), own) if at is None else pairs.pop(at))
    named: dict[str, Any] = {}
    for name, engine in pairs:
        named[f"{name} {len(named) + 1}" if name in named else name] = engine
    if not named:
        raise InputError("A comparison needs at least two engines or graphs; got none.")
    return named


def _name(engine: Any) -> str:
    if isinstance(engine, CounterfactualEngine):
        method = getattr(engine, "method", None)
        return type(engine).__name__ + ("" if method is None else f" ({method})")
    return engine if isinstance(engine, str) else getattr(engine, "__name__", "graph")


def _engine(question: Question, graph: CausalGraph, given: Any) -> CounterfactualEngine:
    """Make an engine with the audit's seed and derived columns, on `graph` unless it has one."""
    own = question.engine
    if isinstance(given, CounterfactualEngine) and getattr(given, "graph", None) is not None:
        return given
    if isinstance(given, CausalGraph):
        engine = engine_on(given, StructuralModel, own.seed_)
    else:
        engine = engine_on(graph, given, own.seed_)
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

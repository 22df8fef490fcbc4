"""A question: a model, a table, an engine and the options, read and checked once.

`ask` is the only way in from a user's arguments. Every analysis works on the `Question` that it
returns, so none can read an option in a way of its own.
"""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like
from sklearn.base import clone

from causalfair._utils.arrays import Bools, Floats, Ints, distinct, spread_sample
from causalfair._utils.weights import effective_size
from causalfair.counterfactuals.choosing_engine import (
    engine_for,
    graph_and_engine,
    with_categories,
    with_pools,
)
from causalfair.counterfactuals.graph_coverage import check_coverage, pool_notes
from causalfair.counterfactuals.groups import (
    Destinations,
    Goal,
    Groups,
    adequate_targets,
    goal_label,
    group_notes,
    own_destinations,
    read_groups,
)
from causalfair.counterfactuals.options import Options, Settings
from causalfair.counterfactuals.rule import (
    DecisionRule,
    Entrants,
    check_rule,
    rule_notes,
    rule_of_classes,
    rule_of_scores,
    with_ordered_grades,
)
from causalfair.engines.base import CounterfactualEngine
from causalfair.engines.intervention import Resolving, read_target
from causalfair.engines.simulation import Simulation, out_of_range
from causalfair.engines.steps import Step
from causalfair.graph import CausalGraph
from causalfair.inputs.clusters import Clusters, read_clusters
from causalfair.inputs.errors import InputError, collected_warnings, listing, warn
from causalfair.inputs.groups import (
    check_decided,
    check_known,
    decided_rows,
    known_rows,
    named_columns,
    read_roles,
)
from causalfair.inputs.models import Scorer, default_threshold, make_scorer, order_notes
from causalfair.inputs.notes import Note, warned
from causalfair.inputs.partitions import GroupSample, sample_by_group
from causalfair.inputs.tables import (
    check_frame,
    check_unique_index,
    is_partitioned,
    require_columns,
)
from causalfair.inputs.weights import weight_column, weights_of
from causalfair.metrics.clustering import ClusteredRows
from causalfair.storage.formats import Stored

_PROBE_ROWS = 1000
_SMALL_TABLE = 2000  # distinct rows

Found = TypeVar("Found")


class Outputs(NamedTuple):
    """What a model makes of some rows."""

    scores: Floats
    levels: Floats  # of the decisions; see `DecisionRule`


@dataclass(frozen=True, eq=False)
class DistinctRows:
    """Rows that no engine or model could tell apart, which are therefore computed once."""

    first: Ints  # one row of each set of equal rows
    twin: Ints  # each row's position in `first`
    rest: Ints  # codes the columns that the model is given and the engine does not read

    @classmethod
    def read(
        cls, scorer: Scorer, data: pd.DataFrame, nodes: list[Hashable], pools: Sequence[Hashable]
    ) -> Self:
        """Find the rows that agree in the nodes, their pool, and all else that the model gets."""

        def codes(columns: list[Hashable]) -> Ints:
            try:
                return distinct((data[name] for name in columns), len(data))[1]
            except TypeError:  # cells such as lists cannot be compared; merging only saves time
                return np.arange(len(data))

        rest = codes([name for name in scorer.columns if name not in nodes])
        return cls(*distinct([rest, codes([*nodes, *pools])], len(data)), rest)

    def parted_by(self, bars: Floats | None) -> Self:
        """Keep apart the counterfactuals of people who need different scores for a place."""
        if bars is None:
            return self
        return replace(self, rest=distinct([self.rest, bars], len(bars))[1])


@dataclass(frozen=True, eq=False)
class Question(Stored):
    """Everything that an audit was asked. Arrays are by row, unless they say otherwise."""

    data: pd.DataFrame
    engine: CounterfactualEngine
    scorer: Scorer
    rule: DecisionRule
    settings: Settings
    resolving: Resolving
    groups: Groups
    destinations: Destinations
    distinct: DistinctRows
    scores: Floats
    levels: Floats
    weights: Floats  # in the units in which they were given; ones if none were
    notes: tuple[Note, ...]
    weight_column: Hashable | None = None  # where other rows have their weights
    clusters: Clusters | None = None
    independent: bool = False  # the user has said that no rows belong together
    n_unknown: int = 0  # rows of no known group, which are not among `data`
    comparison: Ints | None = None  # by group: its destination, or -1; once that is chosen
    draws: Ints | None = None  # once it is known who needs fewer than `n_draws`
    replaced: Mapping[Hashable, Step] = field(default_factory=dict)  # in place of the engine's own
    table: Any = None  # a Dask frame, for which `data` stands
    sample: GroupSample | None = None  # of `table`; None where training rows stand in for it
    reading_notes: tuple[Note, ...] = ()  # those of `notes` that hold for any model and engine
    withheld: tuple[Hashable, ...] = ()  # the columns of `data` that a pickle has blanked
    graphs: Any = None  # a `GraphRange`, where the engine's graph is one of several possible
    counts_only: bool = False  # nobody's flag is tested, and nobody is checked for extrapolation
    brief: bool = False  # one of many: fewer variants, and sharp bounds only where harm is shown
    memory: dict[Hashable, Any] | None = None  # while an audit is under way; see `memory.py`

    @property
    def inputs(self) -> tuple[Hashable, ...]:
        """The columns that the model uses."""
        return self.scorer.inputs or ()

    @property
    def decided_by(self) -> tuple[Hashable, ...]:
        """The columns on which a decision depends: the model's, and those that name a pool."""
        return tuple(dict.fromkeys([*self.inputs, *self.rule.within]))

    @property
    def gives_labels(self) -> bool:
        """Whether the scores only code the decisions, as where those are recorded."""
        scorer = self.scorer
        return scorer.positive is not None or scorer.looks_binary or bool(scorer.grades)

    @property
    def is_small(self) -> bool:
        """Whether the engine had so few rows that fitting error is large, and work is quick."""
        return self.engine._n_distinct_rows <= _SMALL_TABLE

    @cached_property
    def bars(self) -> Floats | None:
        """What each row needs for a place on a shortlist, while the others stay as they are."""
        return self.rule.bars(self.data, self.scores)

    @property
    def unit(self) -> Floats:
        """What an effect of 1 adds to each score."""
        return self.settings.unit(self.scores)

    @property
    def stays(self) -> Bools:
        """By group and destination: whether its people are already there."""
        return own_destinations(self.groups, self.destinations)

    @property
    def adequate(self) -> Bools:
        """By group and destination: whether that comparison is asked for, or has enough people."""
        return adequate_targets(self.groups, self.destinations, self.settings.to)

    @property
    def cluster_codes(self) -> Ints:
        """Each row's cluster. Where no rows belong together, each is its own."""
        return np.arange(len(self.data)) if self.clusters is None else self.clusters.codes

    def clustered(self, rows: Ints) -> ClusteredRows:
        """Give some rows' weights and clusters, from which the error of their mean follows."""
        return ClusteredRows(self.weights[rows], self.weights[rows] ** 2, self.cluster_codes[rows])

    def require(self, names: Iterable[Hashable], role: str) -> None:
        """Check that columns are in the data, and that no pickle left them out."""
        require_columns(self.data, names := list(names), role)
        if gone := [name for name in names if name in self.withheld]:
            raise InputError(
                f"Column {listing(gone)} was left out when this result was pickled: its many "
                "distinct values may identify people, and neither the model nor the graph reads "
                "it. Audit the data again to use it."
            )

    def sampled(self) -> "Question":
        """Of a Dask table, ask about its sample alone, and add a note that says so."""
        if self.sample is None:
            return self
        text = f"This uses a sample of the Dask table: all its {len(self.data):,} rows."
        if self.sample.drawn_from is not None:
            text = (
                f"This uses a sample of the Dask table: {len(self.data):,} of its "
                f"{self.sample.drawn_from:,} rows, in which small groups have more than their "
                "share. Counts are of the sample."
            )
        note = Note(text, "sampled")
        notes, reading_notes = (*self.notes, note), (*self.reading_notes, note)
        return replace(self, table=None, sample=None, notes=notes, reading_notes=reading_notes)

    def candidates(self) -> list[int]:
        """List the destinations with which some group is, or may be, compared."""
        if self.comparison is not None:
            return list(map(int, np.unique(self.comparison[self.comparison >= 0])))
        return list(map(int, np.flatnonzero(self.adequate.any(axis=0))))

    def targets(self) -> Ints:
        """Give each row its group's comparison, or -1."""
        assert self.comparison is not None
        return self.comparison[self.groups.of_row]

    def features(self) -> list[Hashable]:
        """List what the model goes by; for a recorded column, its parents."""
        recorded = self.scorer.recorded
        return list(self.inputs if recorded is None else self.engine.graph.parents(recorded))

    def draws_for(self, rows: Ints) -> Ints:
        """Give the number of draws that each of some rows gets."""
        return np.full(len(rows), self.settings.n_draws) if self.draws is None else self.draws[rows]

    def outputs(self, rows: pd.DataFrame, owners: Ints | None = None) -> Outputs:
        """Put any rows to the model. Counterfactual ones need their `owners` among the data."""
        if owners is None or self.bars is None:
            return _outputs(self.scorer, self.rule, rows)
        scores = self.scorer(rows)
        return Outputs(scores, self.decided(scores, owners))

    def recall(self, key: Hashable, compute: Callable[[], Found]) -> Found:
        """Compute something that no threshold changes, unless the last audit has done so."""
        if self.memory is None or self.replaced:
            return compute()
        if key not in self.memory:
            self.memory[key] = compute()
        found: Found = self.memory[key]
        return found

    def decided(self, scores: Floats, owners: Ints) -> Floats:
        """Give the levels of counterfactual scores, where the scores alone decide them."""
        return self.rule.levels(scores, bars=None if self.bars is None else self.bars[owners])

    def simulation(
        self, rows: Ints, destination: int, resolving: Resolving | None = None
    ) -> Simulation:
        """Set some rows on their way to a destination."""
        return self.engine._simulation(
            self.data.take(rows),
            self.destinations.goals[destination],
            resolving or self.resolving,
            needed=self.inputs,
            recorded=self.scorer.recorded,
            replaced=self.replaced,
        )

    def simulation_to_each(self, rows: Ints, destinations: Ints) -> Simulation:
        """Set some rows on their way, each to its own one of `destinations`."""
        return self.simulation(rows, 0).towards(self.destinations.goals, destinations)

    def on(self, data: pd.DataFrame) -> "Question":
        """Ask the same question about other rows, whose groups are among its own."""
        engine, seen = self.engine, spread_sample(len(self.data), _PROBE_ROWS)
        if not np.allclose(self.scorer(self.data.take(seen)), self.scores[seen], 1e-5, 1e-9):
            raise InputError("The model has changed since this result was made. Audit it again.")
        if data is self.data:
            return replace(self, draws=None, table=None, sample=None)
        check_known(data, engine.graph.sensitive)
        nodes = engine._nodes_in(data, self.inputs)
        engine.schema_.encode(data, nodes)  # our messages before the model's own
        rows = DistinctRows.read(self.scorer, data, nodes, self.rule.within)
        scores, levels = (each[rows.twin] for each in self.outputs(data.take(rows.first)))
        _check_scores(engine, self.scorer, self.settings.relative, scores, data.index)
        return replace(
            self,
            data=data,
            groups=self.groups.on(data),
            distinct=rows.parted_by(self.rule.bars(data, scores)),
            scores=scores,
            levels=levels,
            weights=_weights(data, self.weight_column),
            clusters=None,
            draws=None,
            table=None,
            sample=None,
        )

    def take(self, rows: Ints) -> "Question":
        """Ask the same question about some of its rows, without calling the model again."""
        first, twin = distinct([self.distinct.twin[rows]], len(rows))
        return replace(
            self,
            data=self.data.take(rows),
            groups=replace(self.groups, of_row=self.groups.of_row[rows]),
            distinct=DistinctRows(first, twin, self.distinct.rest[rows]),
            scores=self.scores[rows],
            levels=self.levels[rows],
            weights=self.weights[rows],
            clusters=None,
            draws=None if self.draws is None else self.draws[rows],
            table=None,
            sample=None,
        )


def ask(
    model: Any,
    data: Any,
    graph: Any = None,
    options: Options | None = None,
    *,
    engine: Any = None,
    beside: Iterable[Any] = (),
    lazily: bool = False,
    check_equations: bool = True,
    directing: Callable[..., tuple[CounterfactualEngine, Options]] | None = None,
) -> Question:
    """Read a user's arguments, fit the engine if it is not fitted, and score the table.

    `graph` may itself be an engine. A graph that is assumed also covers the inputs of the models
    `beside` this one. With `lazily`, a Dask table is left unread where that is possible.
    Without `check_equations`, the caller takes `equation_notes` of the columns that it moves.
    For a partly known graph, `directing` takes the engine, the table and the options, and gives
    an engine and options for one graph.
    """
    models = [model, *beside]
    graph, engine = graph_and_engine(graph, engine)
    declared = graph or getattr(engine, "graph", None)
    asked = options or Options()
    everyone, data, options, n_unknown, notes = _known_rows(models, data, declared, asked)
    engine = engine_for(models, data, graph, engine, options)
    if directing is not None and engine.graph.undirected:
        engine, options = directing(engine, data, options)
    table, sample = data if is_partitioned(data) else None, None
    fitted = engine.__sklearn_is_fitted__()
    if table is not None:
        weight_column(table, options.sample_weight)
        if lazily and fitted and _can_stand_in(model, table, engine, options):
            data = engine._stand_ins(table)
        else:
            sample = sample_by_group(
                table, engine.graph.grouped, () if fitted else engine.graph.nodes
            )
            data = sample.labelled
    data = with_categories(models, check_frame(data).copy(), engine)
    clusters = None
    if table is None:
        clusters = _clusters(data, engine.graph, options)
    elif sample is not None:
        clusters = _clusters(
            data if sample.drawn_from is None and sample.rows.index.is_unique else table,
            engine.graph,
            options,
        )
        clusters = clusters and clusters.on(sample.rows)
    if clusters is None and options.cluster is not False:
        check_unique_index(data.index)
    # The caller's engine is never changed, and refitting it later changes no result.
    if fitted:
        engine = copy(engine)
    else:
        rows = table_to_fit(models, data, options.graded_classes)
        engine = _fit(engine, rows, options.sample_weight, clusters)
        engine.sampled_from_ = sample and sample.drawn_from
    entrants = Entrants(everyone, asked.sample_weight, engine.graph.sensitive)
    question = _pose(model, data, engine, options, check_equations, entrants)
    if clusters is not None:
        notes.append(clusters.note)
    if n_unknown:
        rows = "row" if n_unknown == 1 else "rows"
        text = f"The group is unknown in {n_unknown:,} more {rows}, which this audit leaves out."
        notes.append(Note(text, "unknown_group", "caution"))
    return replace(
        question,
        notes=(*notes, *question.notes),
        reading_notes=tuple(notes),
        clusters=clusters,
        independent=options.cluster is False,
        n_unknown=n_unknown,
        table=table,
        sample=sample,
    )


def ask_again(
    question: Question,
    *,
    model: Any = None,
    engine: CounterfactualEngine | None = None,
    check_equations: bool = True,
    **changes: Any,
) -> Question:
    """Ask about the same rows with another model, another engine, or some options changed.

    Every setting that is not among the `changes` is inherited. An unfitted engine is fitted on the
    question's rows, with their weights and clusters.
    """
    settings, data = question.settings, question.data
    names = {each.name for each in fields(Options)}.intersection(vars(settings))
    inherited: dict[str, Any] = {name: getattr(settings, name) for name in names} | {
        "sample_weight": question.weights if settings.weighted else None,
        "bands": {name: each.cuts for name, each in question.groups.bands.items()} or None,
    }
    if settings.to is not None:
        inherited["to"] = question.destinations.goals[question.adequate[0].argmax()]
    options = Options(**inherited | changes)
    engine = question.engine if engine is None else engine
    question.require(data.columns.intersection(engine.graph.nodes), "The graph's node")
    if engine.__sklearn_is_fitted__():
        engine = copy(engine)
    else:
        rows = table_to_fit(
            [settings.recorded if model is None else model], data, options.graded_classes
        )
        engine = _fit(engine, rows, options.sample_weight, question.clusters)
    entrants = Entrants(data, options.sample_weight, engine.graph.sensitive)
    if model is None:  # its shortlist may have ranked more rows than these
        model, entrants = question.scorer, entrants._replace(ranked=question.rule.shortlist)
    with collected_warnings() as messages:
        posed = _pose(model, data, engine, options, check_equations, entrants)
    question.require(posed.inputs, "The model's input")
    for message in messages:
        if message not in question.notes:
            warn(message)
    kept = ("weight_column", "clusters", "independent", "n_unknown", "reading_notes", "withheld")
    return replace(
        posed,
        notes=(*question.reading_notes, *posed.notes),
        **{name: getattr(question, name) for name in kept},
    )


def equation_notes(
    engine: CounterfactualEngine, scorer: Scorer, data: pd.DataFrame, moved: Sequence[Hashable]
) -> list[Note]:
    """Check that the graph covers the columns to be moved, and how well they are fitted."""
    return [*check_coverage(scorer, moved, data, engine.graph), *engine._fit_notes(moved)]


def _known_rows(
    models: list[Any], data: Any, graph: Any, options: Options
) -> tuple[Any, Any, Options, int, list[Note]]:
    """Set aside, or refuse, the rows whose group or recorded score is not known.

    Returns all rows as they were read, the known ones, the options for those, how many lack a
    group, and notes on the reading.
    """
    data = data if is_partitioned(data) else check_frame(data)
    names: list[Hashable] = []
    outcome, continuous = options.outcome, options.continuous
    if isinstance(graph, CausalGraph):
        names = [name for name in graph.sensitive if name in data.columns]
        outcome, continuous = graph.outcome, graph.continuous
    elif options.sensitive is not None:
        columns = data._meta if is_partitioned(data) else data
        names = named_columns(columns, options.sensitive, "sensitive")
    listed: Any = continuous if is_list_like(continuous) else [continuous]
    amounts = [name for name in names if continuous is True or name in listed]
    groups = [name for name in names if name not in amounts]
    recorded = [model for model in models if isinstance(model, str) and model in data.columns]
    require_columns(data, options.pools, "The `within`")
    if options.graded_classes:  # they are labels, even where they look like numbers
        data, notes = read_roles(data, [*groups, *recorded], amounts, outcome)
    else:
        data, notes = read_roles(data, groups, [*amounts, *recorded], outcome)
    if graph is None and options.pools:
        data, options = with_pools(data, options, groups, amounts)
    if options.unknown == "raise" or not names:
        if not is_partitioned(data):  # a Dask frame is checked as it is read
            check_known(data, names)
            check_decided(data, recorded)
        return data, data, options, 0, notes
    known, n_unknown = known_rows(data, names)
    known, undecided = decided_rows(data, known, groups, recorded)
    return data, data[known], options.among(data, known), n_unknown, [*notes, *undecided]


def _can_stand_in(model: Any, table: Any, engine: CounterfactualEngine, options: Options) -> bool:
    """Say whether an engine's training rows hold all that is needed of a Dask table's."""
    given = (
        [model] if isinstance(model, str) else getattr(model, "feature_names_in_", table.columns)
    )
    plain = options.sample_weight is None and (options.cluster is None or options.cluster is False)
    plain &= options.top_k is None and not options.graded_classes
    return plain and len(engine.graph.sensitive) == 1 and set(given) <= set(engine.schema_.names)


def _clusters(data: Any, graph: CausalGraph, options: Options) -> Clusters | None:
    if not set(graph.sensitive) <= set(data.columns):  # the engine says so in its own words
        return None
    used = [*graph.nodes, *options.pools, weight_column(data, options.sample_weight)]
    return read_clusters(
        data, options.cluster, sensitive=graph.sensitive, used=used, continuous=graph.continuous
    )


def table_to_fit(
    models: list[Any], data: pd.DataFrame, grades: tuple[Hashable, ...]
) -> pd.DataFrame:
    """Give the table to fit an engine on, in which a recorded column has its grades' order."""
    for model in models if grades else ():
        if isinstance(model, str) and model in data.columns:
            data = with_ordered_grades(data, model, grades)
    return data


def _fit(
    engine: CounterfactualEngine, data: pd.DataFrame, weights: Any, clusters: Clusters | None
) -> CounterfactualEngine:
    fitted: CounterfactualEngine = clone(engine)
    fitted._assumed = engine._assumed
    return fitted.fit(data, weights, cluster=False if clusters is None else clusters)


def _pose(
    model: Any,
    data: pd.DataFrame,
    engine: CounterfactualEngine,
    options: Options,
    check_equations: bool,
    entrants: Entrants,
) -> Question:
    """Check the options against a fitted engine, and score the rows."""
    graph, schema = engine.graph, engine.schema_
    goal: Goal = {} if options.to is None else read_target(options.to, graph, schema)
    accepted = engine._structure.whole_sets(Resolving.read(options.resolving, graph))
    schema.encode(data, engine._nodes_in(data, needed=()))  # our messages before the model's own

    probe = _probe_rows(engine, data)
    scoring = options.pos_label, options.cut, graph.sensitive, options.graded_classes
    scorer = model if isinstance(model, Scorer) else make_scorer(model, data, probe, *scoring)
    inputs = scorer.inputs or ()
    check_rule(scorer, options, engine, accepted.columns)
    notes = list(engine._assumed)
    if check_equations:
        notes += equation_notes(engine, scorer, data, inputs)
    free = [n for n in schema.names if n not in graph.sensitive and not engine._chosen_mechanism(n)]
    notes += scorer.issued_notes() + order_notes(scorer, schema.select(free))
    rows = DistinctRows.read(scorer, data, engine._nodes_in(data, inputs), options.pools)
    rule = rule_of_classes(scorer, options)
    own_decisions = rule.decides
    scores, levels = (each[rows.twin] for each in _outputs(scorer, rule, data.take(rows.first)))
    _check_scores(engine, scorer, options.relative, scores, data.index)
    if options.threshold is not None or options.top_k is not None:
        rule = rule_of_scores(rule, scorer, options, scores, entrants)
    elif not own_decisions and (usual := default_threshold(scorer, scores, probe)) is not None:
        stated = scorer.probabilities or scorer.threshold is not None
        rule, scorer = rule.cut_at((usual,)), replace(scorer, looks_binary=not stated)
    bars, cuts = rule.bars(data, scores), () if own_decisions else rule.cuts
    if not own_decisions:
        levels = rule.levels(scores, bars=bars)

    groups, destinations = read_groups(engine, data, goal, options.bands, scorer, probe)
    settings = Settings(
        to=goal_label(goal),
        threshold=cuts[0] if len(cuts) == 1 else cuts or None,
        tolerance=options.tolerance,
        pos_label=scorer.pos_label,
        favorable=options.favorable,
        resolving=accepted.as_tuple(),
        n_draws=int(options.n_draws),
        n_boot=int(options.n_boot),
        evidence=options.evidence,
        relative=bool(options.relative),
        weighted=options.sample_weight is not None,
        own_decisions=own_decisions,
        grades=options.grade_names or None,
        top_k=options.top_k,
        within=options.pools,
        recorded=scorer.recorded,
    )
    weights = _weights(data, options.sample_weight)
    notes += rule_notes(rule, scorer, settings.weighted) + _tolerance_notes(options)
    notes += _fit_notes(engine, settings, weights)
    notes += group_notes(groups, destinations, settings.to)
    if not engine._assumed:
        notes += pool_notes(rule, data, graph, groups.of_row, scores)
    if not set(graph.continuous).isdisjoint(goal):
        sent = engine._simulation(data, goal, accepted, needed=())
        notes += [warned(text, "out_of_range") for text in out_of_range(sent)]
    if scorer.recorded in graph.nodes:  # an edge into the model is an edge into its recorded score
        seen = accepted.into(graph.outcome).intersection(graph.parents(scorer.recorded))
        accepted = accepted.plus(edges=[(name, scorer.recorded) for name in seen])
    return Question(
        data=data,
        engine=engine,
        scorer=scorer,
        rule=rule,
        settings=settings,
        resolving=accepted,
        groups=groups,
        destinations=destinations,
        distinct=rows.parted_by(bars),
        scores=scores,
        levels=levels,
        weights=weights,
        notes=tuple(notes),
        weight_column=weight_column(data, options.sample_weight),
    )


def _outputs(scorer: Scorer, rule: DecisionRule, rows: pd.DataFrame) -> Outputs:
    scores, classes = scorer.scores_and_classes(rows) if rule.class_levels else (scorer(rows), None)
    return Outputs(scores, rule.levels(scores, classes, rule.bars(rows, scores)))


def _weights(data: pd.DataFrame, sample_weight: Any) -> Floats:
    weights = weights_of(data, sample_weight)
    return np.ones(len(data)) if weights is None else weights


def _tolerance_notes(options: Options) -> list[Note]:
    """Warn of a tolerance that is unlikely to be meant."""
    if not options.relative or (tolerance := options.tolerance) is None or tolerance < 1:
        return []
    text = f"A relative tolerance is a share: {tolerance:g} means {tolerance:,.0%}."
    return [warned(text, "threshold")]


def _fit_notes(engine: CounterfactualEngine, settings: Settings, weights: Floats) -> list[Note]:
    """Say how the fit and the audit are weighted, and whether the fit took a sample."""
    notes = []
    if engine.weights_ is not None:
        text = (
            f"The fit is weighted. Its {engine.n_training_rows:,} rows say as much as "
            f"{effective_size(engine.weights_):,.0f} of equal weight, and tests, intervals and the "
            "rules for small groups go by such effective rows."
        )
        notes.append(Note(text, "weights"))
        if not settings.weighted:
            text = "The audit was given no `sample_weight`, so each row counts once in its figures."
            notes.append(Note(text, "weights_differ", "caution"))
    elif np.ptp(weights) > 0:
        text = "The figures are weighted, but the engine was fitted without `sample_weight`."
        notes.append(Note(text, "weights_differ", "caution"))
    if settings.weighted:
        text = (
            "Shares and means are weighted. Flags, the plots of individuals, the graph's check and "
            "the Lipschitz check take each row once."
        )
        notes.append(Note(text, "weights"))
    if engine.sampled_from_ is not None:
        text = (
            f"The engine was fitted on a sample by group: {engine.n_training_rows:,} of "
            f"{engine.sampled_from_:,} rows."
        )
        notes.append(Note(text, "sampled"))
    return notes


def _check_scores(
    engine: CounterfactualEngine, scorer: Scorer, relative: bool, scores: Floats, index: pd.Index
) -> None:
    """Refuse scores of which no share can be taken, and recorded codes for unknown."""
    if relative and (bad := scores <= 0).any():
        raise InputError(
            "With `relative=True`, an effect is a share of the person's own score, which must be "
            f"above zero. It is not in {bad.sum():,} of {len(bad):,} rows (first: "
            f"{listing(index[bad][:3])}; lowest: {scores.min():g}). Leave out `relative`, or "
            "those rows. If the model predicts a logarithm, audit its exponential."
        )
    if scorer.recorded not in engine.schema_.names or scorer.grades:
        return
    column = engine.schema_[scorer.recorded]
    if (coded := np.isin(scores, column.gaps)).any():
        raise InputError(
            f"Column {column.name!r} holds {listing(np.unique(scores[coded]))} in {coded.sum():,} "
            "rows, which looks like a code for unknown, and is no score. Drop those rows."
        )


def as_batch(engine: CounterfactualEngine, data: pd.DataFrame, training: Ints) -> pd.DataFrame:
    """Give training rows the dtypes of `data`, and its values in the columns outside the graph."""
    rows = data.take(np.arange(len(training)) % len(data)).reset_index(drop=True)
    return _overwritten(engine, rows, engine.training_rows()[training])


def _probe_rows(engine: CounterfactualEngine, data: pd.DataFrame) -> pd.DataFrame:
    """Take rows of the batch, and as many again whose graph columns come from training."""
    own = data.take(spread_sample(len(data), _PROBE_ROWS))
    training = engine.training_rows()[spread_sample(engine.n_training_rows, _PROBE_ROWS)]
    rows = own.take(np.arange(len(own) + len(training)) % len(own)).reset_index(drop=True)
    unchanged = np.full((len(own), training.shape[1]), np.nan)
    return _overwritten(engine, rows, np.vstack([unchanged, training]))


def _overwritten(engine: CounterfactualEngine, rows: pd.DataFrame, encoded: Floats) -> pd.DataFrame:
    for column, values in zip(engine.schema_.columns, encoded.T, strict=True):
        if column.name in rows.columns:
            rows[column.name] = column.overwrite(rows[column.name], values, ~np.isnan(values))
    return rows

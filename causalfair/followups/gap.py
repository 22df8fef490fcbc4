"""The parts of one gap between two groups, and their error from sample to sample."""

import zlib
from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import networkx as nx
import numpy as np
import pandas as pd

from causalfair._utils.arrays import (
    Bools,
    Floats,
    Ints,
    distinct,
    distinct_rows,
    on_distinct,
    sort_rows,
    subsample,
)
from causalfair._utils.progress import progress
from causalfair._utils.weights import some
from causalfair.counterfactuals.effects import rescore
from causalfair.counterfactuals.graph_coverage import proxies_outside
from causalfair.counterfactuals.question import Outputs, Question
from causalfair.counterfactuals.shapley import shapley
from causalfair.engines.intervention import Intervention, Resolving
from causalfair.engines.simulation import Block
from causalfair.graph import CausalGraph
from causalfair.inputs.columns import decode, filled
from causalfair.inputs.errors import ConvergenceError
from causalfair.inputs.one_hot import is_ordered, is_quantity
from causalfair.mechanisms.cases import Cases, Draws, Sample
from causalfair.mechanisms.conditional_mean import ConditionalMean, group_odds
from causalfair.mechanisms.supplied import KnownEquation

PARTS = ("total", "direct", "indirect", "accepted", "spurious", "outside")
_DRAWS = 2**17  # over all distinct rows
_REFIT_DRAWS = 2**13
_DRAWS_PER_ROW = (4, 4096)
_SHAPLEY_SCORES = 2**16
_EXACT = 2**3  # coalitions, which are always all tried
_REFIT_ROWS = 2000
_REFIT_GROUP_ROWS = 200
_FEW_ROWS = 20  # too few for a curve
_CRITICAL = 2.81  # p < 0.005, as for a proxy
_LEVELS = 4  # of an unordered column, the commonest are tested
_ROUNDING = 1e-4  # in standard deviations: what a fit leaves of an exact formula


@dataclass(frozen=True)
class Omissions:
    """The ways from the group to the score that the graph leaves out."""

    inputs: tuple[Hashable, ...] = ()  # not in the graph; those associated with the group first
    unlinked: tuple[Hashable, ...] = ()  # in it, but tied to the group by more than it allows

    def __bool__(self) -> bool:
        return bool(self.inputs or self.unlinked)


@dataclass(frozen=True, eq=False)
class Gap:
    """One model's gap between two groups, which are positions in the question's labels.

    The question sends people to `group`, and all its rows have some weight.
    """

    question: Question
    reference: int
    group: int
    in_decisions: bool  # and not in scores
    omissions: Omissions = Omissions()

    @property
    def target(self) -> int:
        """Where the reference group is sent: `group`, or the values that its members have."""
        return self.question.candidates()[0]

    @property
    def relative(self) -> bool:
        """Whether the parts are shares of the reference group's mean score."""
        return self.question.settings.relative and not self.in_decisions

    @property
    def values(self) -> Floats:
        """Each row's score or decision."""
        return self.measured(Outputs(self.question.scores, self.question.levels))

    @property
    def mediators(self) -> list[Hashable]:
        """The columns that move and that the score goes by."""
        question = self.question
        moving = set(question.engine.graph.descendants(*question.groups.columns))
        read = moving.intersection(question.features()).difference(question.groups.columns)
        return [name for name in question.engine.graph.nodes if name in read]

    def members(self, group: int) -> Ints:
        """List the rows of one group."""
        return np.flatnonzero(self.question.groups.of_row == group)

    def mean(self, rows: Ints) -> float:
        """Average some rows' values by weight."""
        return float(np.average(self.values[rows], weights=self.question.weights[rows]))

    def measured(self, outputs: Outputs) -> Floats:
        """Pick the scores or the decisions. Those are numbered so that they rise with the score."""
        if not self.in_decisions:
            return outputs.scores
        rule = self.question.rule
        return outputs.levels if rule.sign > 0 else rule.best - outputs.levels

    def split(self, rows: Ints, draws: int = _DRAWS) -> tuple[Floats, Floats]:
        """Estimate `PARTS` and each mediator's share among `rows`.

        Also returns the direct change of each row of the reference group.
        """
        question = self.question
        start, end = (np.intersect1d(rows, self.members(g)) for g in (self.reference, self.group))
        first, kind = distinct([question.distinct.twin[start]], len(start))
        shares = np.bincount(kind, question.weights[start]) / question.weights[start].sum()
        outcome = None if question.scorer.recorded is None else RecordedOutcome(self)
        changes, through = self._effects(start[first], shares, question.resolving, outcome, draws)
        total, direct = self.mean(end) - self.mean(start), shares @ changes
        effect = whole = direct + through.sum()
        if question.settings.resolving:
            everything = self._effects(start[first], shares, Resolving(), outcome, draws)
            whole = shares @ everything[0] + everything[1].sum()
        spurious = rest = total - whole
        if self.omissions:
            spurious = _confounded_part(self, start, end)
        parts = np.r_[total, direct, through.sum(), whole - effect, spurious, rest - spurious]
        unit = self.mean(start) if self.relative else 1.0
        return np.r_[parts, through] / unit, changes[kind] / unit

    def _effects(
        self,
        people: Ints,
        shares: Floats,
        resolving: Resolving,
        outcome: "RecordedOutcome | None",
        draws: int,
    ) -> tuple[Floats, Floats]:
        """Give what the label does to each person, and then each mediator to their mean."""
        question, recorded = self.question, self.question.scorer.recorded
        held = resolving.plus(columns=[] if recorded is None else [recorded])
        simulation = question.simulation(people, self.target, held)
        schema, factual = simulation.schema, simulation.factual
        # The score sees the real value of a column whose edge into it is accepted.
        unseen = resolving.into(question.engine.graph.outcome if recorded is None else recorded)
        if recorded in resolving.columns:
            unseen = set(question.features())
        kept = schema.positions(unseen.intersection(simulation.nodes))

        def score(own: Ints, values: Floats) -> Floats:
            if outcome is not None:
                return outcome(factual[own], values)
            return self.measured(rescore(question, simulation, people, own, values))

        relabelled, everyone = factual.copy(), np.arange(len(people))
        relabelled[:, schema.positions(simulation.target)] = simulation.goals
        relabelled[:, kept] = factual[:, kept]
        start, at = score(everyone, relabelled), schema.positions(self.mediators)
        seen = ~np.isin(at, kept)

        def worth(block: Block, states: Ints, members: Bools) -> Floats:
            own, gains = block.rows[block.owner[states]], np.zeros(len(states))
            mixed = relabelled[own]
            mixed[:, at] = np.where(members & seen, block.values[:, at][states], mixed[:, at])
            if (moved := (mixed != relabelled[own]).any(axis=1)).any():
                gains[moved] = score(own[moved], mixed[moved]) - start[own[moved]]
            return gains

        through = np.zeros(len(at))
        n_draws = int(np.clip(2 ** int(np.log2(draws / len(people) + 1)), *_DRAWS_PER_ROW))
        for block in simulation.blocks(n_draws) if at else ():
            weights = block.weights() * shares[block.rows[block.owner]]
            playing = (block.values[:, at] != factual[:, at][block.rows[block.owner]]) & seen
            budget, seeds = max(_SHAPLEY_SCORES // len(weights), _EXACT), np.arange(len(weights))
            through += weights @ shapley(playing, partial(worth, block), budget, seeds)
        return start - score(everyone, factual), through


# The error of the parts


def fewest_clusters(gap: Gap) -> int:
    """Count the clusters, or else the rows, of whichever of the two groups has fewer."""
    codes = gap.question.cluster_codes
    return min(len(np.unique(codes[gap.members(g)])) for g in (gap.reference, gap.group))


def refit_share(gap: Gap) -> float:
    """Choose the share of the rows for a refit: half, or less of a large table, to save time."""
    question = gap.question
    trained = question.groups.training_sizes[[gap.reference, gap.group]]
    smallest = min(fewest_clusters(gap), *trained)
    return float(
        min(0.5, max(_REFIT_ROWS / question.engine.n_training_rows, _REFIT_GROUP_ROWS / smallest))
    )


def refitted_parts(gaps: list[Gap], count: int) -> list[Floats]:
    """Split each gap again on subsamples, scaled to vary as the whole would between samples.

    The engine's variants cannot serve here. They leave the audited rows as they are, whereas a
    part's fitting error and its sampling error come from the same people, and may add or cancel.
    A refit that does not converge is left out.
    """
    share, found = refit_share(gaps[0]), []
    with progress(count, "Refitting", "refit") as bar:
        for training, rows in _subsamples([gap.question for gap in gaps], share, count):
            bar.update()
            present = gaps[0].question.groups.of_row[rows]
            if not np.isin([gaps[0].reference, gaps[0].group], present).all():
                continue
            with suppress(ConvergenceError):
                engine = gaps[0].question.engine._refitted(training)
                refitted = (replace(g, question=replace(g.question, engine=engine)) for g in gaps)
                found.append([gap.split(rows, _REFIT_DRAWS)[0] for gap in refitted])
    return [
        np.sqrt(share / (1 - share))
        * np.reshape([each[i] for each in found], (len(found), len(PARTS) + len(gap.mediators)))
        for i, gap in enumerate(gaps)
    ]


def _subsamples(questions: list[Question], share: float, count: int) -> Iterator[tuple[Ints, Ints]]:
    """Draw training rows and audited rows. A person or a cluster leaves or stays in both tables."""
    question, engine, own = questions[0], questions[0].engine, questions[0].groups
    names = engine._nodes_in(question.data, [name for each in questions for name in each.inputs])
    encoded = engine.schema_.encode(question.data, names)[:, engine.schema_.positions(names)]
    rows = np.vstack([engine.training_rows(names), encoded])
    audited = np.arange(len(rows)) >= engine.n_training_rows
    unit = _units(question, rows, audited)
    keys = [rows[:, names.index(name)] for name in engine.graph.grouped]
    if own.quantities:
        keys.append(np.r_[own.on(engine._training_table(own.columns)).of_row, own.of_row])
    group = np.unique(np.column_stack(keys), axis=0, return_inverse=True)[1]
    kinds = pd.DataFrame({"group": group, "audited": audited}).groupby(unit).agg(["min", "max"])
    strata = distinct(kinds.to_numpy(dtype=int).T, len(kinds))[1]
    # Units are numbered by value, so one seed for all tables would pick the same ranks in each,
    # and a set of picks that happens to vary little would narrow everyone's intervals.
    table_seed = zlib.crc32(sort_rows(encoded).astype(np.float32).tobytes())
    for i in range(count):
        rng = np.random.default_rng([engine.seed_, table_seed, i])
        chosen = subsample(strata, share, rng)[unit]
        yield np.flatnonzero(chosen[~audited]), np.flatnonzero(chosen[audited])


def _units(question: Question, rows: Floats, audited: Bools) -> Ints:
    """Number the independent units of the training rows and the audited rows together."""
    engine, key = question.engine, distinct_rows(rows)[1]
    trained = np.ones(engine.n_training_rows) if engine.weights_ is None else engine.weights_
    weights = pd.Series(np.r_[trained, question.weights])
    occurrence = weights.groupby([key, audited]).rank("first").to_numpy()
    if not np.array_equal(sort_rows(rows[audited]), sort_rows(rows[~audited])):
        # In different tables, only values that are unique identify a person.
        repeated = np.isin(key, key[occurrence > 1])
        occurrence = np.where(repeated, np.arange(len(rows)), 0)
    # Numbered by their values, so that the order of the rows changes no interval.
    person = np.unique(np.column_stack([rows, occurrence]), axis=0, return_inverse=True)[1]
    unit = np.arange(person.max() + 1)
    in_training = None if question.independent else engine._clusters
    for own, clusters in ((~audited, in_training), (audited, question.cluster_codes)):
        if clusters is not None:
            unit[person[own]] = pd.Series(unit[person[own]]).groupby(clusters).transform("min")
    return np.unique(unit[person], return_inverse=True)[1]


# A recorded outcome


class RecordedOutcome:
    """What a recorded outcome would have been on average, under other values of its parents.

    It is fitted within each group, which keeps every interaction with the group. The engine's own
    mechanism may drop a weak one, and with it much of the direct part.
    """

    def __init__(self, gap: Gap) -> None:
        self.gap, self.question = gap, (question := gap.question)
        self.name, self.schema = question.scorer.recorded, question.engine.schema_
        self.choice = question.engine._chosen_mechanism(self.name)
        parents = question.features()
        changed = set(question.groups.columns).intersection(question.engine.graph.grouped)
        self.groups: list[Hashable] = [name for name in parents if name in changed]
        self.others: list[Hashable] = [name for name in parents if name not in self.groups]
        self._fits: dict[tuple[float, ...], ConditionalMean] = {}

    def __call__(self, factual: Floats, values: Floats) -> Floats:
        """Give the expected outcome for rows of `values`, up to a constant for each person."""
        if isinstance(self.choice, KnownEquation):
            return self._by_equation(factual, values)
        keys, x = (values[:, self.schema.positions(names)] for names in (self.groups, self.others))
        means, (first, group) = np.empty(len(values)), distinct_rows(keys)
        for i, key in enumerate(keys[first]):
            means[group == i] = on_distinct(self._fit(tuple(key)), x[group == i])
        return means

    def unmatched(self, rows: Floats, target: dict[Hashable, float]) -> Bools:
        """Mark the rows with a category that the target group never showed in training."""
        key = tuple(target[name] for name in self.groups)
        known = self.question.engine.training_rows()[self._in_group(key)]
        at = self.schema.positions(name for name in self.others if self.schema[name].levels)
        return sum((~np.isin(rows[:, i], known[:, i]) for i in at), np.zeros(len(rows))) > 0

    def _in_group(self, key: tuple[float, ...]) -> Bools:
        """Mark the training rows of one group."""
        return np.asarray(
            np.equal(self.question.engine.training_rows(self.groups), key).all(axis=1)
        )

    def _fit(self, key: tuple[float, ...]) -> ConditionalMean:
        if key not in self._fits:
            engine, rows = self.question.engine, self._in_group(key)
            sample = Sample.sorted(
                self.schema[self.name],
                self.schema.select(self.others),
                self._scores(engine.training_rows([self.name])[rows]),
                engine.training_rows(self.others)[rows],
                some(engine.weights_, rows),
            )
            self._fits[key] = ConditionalMean(sample, linear=self.choice == "linear")
        return self._fits[key]

    def _scores(self, encoded: Floats) -> Floats:
        return self.gap.measured(self.question.outputs(decode([self.schema[self.name]], encoded)))

    def _by_equation(self, factual: Floats, values: Floats) -> Floats:
        """Compute the outcome by the equation that the user gave."""
        engine = self.question.engine
        (step,) = engine.steps(
            Intervention(engine.graph, self.question.groups.columns), [self.name]
        )
        own, parents = map(self.schema.positions, (step.columns, step.parents))
        options, choice = step.move(
            Cases(factual[:, own], factual[:, parents], values[:, parents]),
            Draws.typical_of(len(values)),
        )
        return self._scores(options)[choice]


# Confounders, and what the graph leaves out


def _linked(graph: CausalGraph, columns: Sequence[Hashable]) -> set[Hashable]:
    """Find the nodes that the graph allows to be associated with `columns`."""
    whole = graph.to_networkx()
    sources = set(columns).union(*(nx.ancestors(whole, name) for name in columns))
    return sources.union(*(nx.descendants(whole, name) for name in sources))


def confounders(question: Question) -> list[Hashable]:
    """List the group's causes, and the fixed columns that stand in for its hidden ones."""
    graph, columns = question.engine.graph, question.groups.columns
    moving = {*columns, *graph.descendants(*columns)}
    hidden = {name for pair in graph.confounded for name in pair}
    proxies = (hidden & _linked(graph, columns)) - moving
    found = {*proxies, *graph.ancestors(*columns, *proxies)} - moving
    present = question.engine._nodes_in(question.data, question.inputs)
    return [name for name in present if name in found]


def _confounded_part(gap: Gap, start: Ints, end: Ints) -> float:
    """Estimate the mean of the rows `end`, less what it would be with the confounders of `start`.

    This is the spurious part of any graph with these confounders, whatever its mediators. The
    fit's residuals are added back by the odds of the groups, so that a score too jagged for a
    smooth fit is still credited to its confounders.
    """
    question, rows = gap.question, np.r_[start, end]
    schema, names, y = question.engine.schema_, confounders(question), gap.values[end]
    if not names or not np.ptp(y):
        return 0.0
    x = schema.encode(question.data.take(rows), names)[:, schema.positions(names)]
    column, parents = schema[question.groups.columns[0]], schema.select(names)
    in_group, weights = np.isin(rows, end), some(_fit_weights(question), rows)
    sample = Sample.sorted(column, parents, y, x[in_group], some(weights, in_group))
    means = on_distinct(ConditionalMean(sample, linear=len(y) < _FEW_ROWS), x)
    odds: Floats = np.ones(len(y))
    with suppress(ConvergenceError):
        odds = group_odds(parents, x, in_group, weights)
    odds = np.minimum(odds, odds.mean() * np.sqrt(len(odds)))  # so that no one row decides
    fitted = np.average(means[~in_group], weights=question.weights[start])
    missed = np.average(y - means[in_group], weights=odds * question.weights[end])
    return float(gap.mean(end) - fitted - missed)


def _fit_weights(question: Question) -> Floats | None:
    return question.weights if np.ptp(question.weights) else None


def find_omissions(gap: Gap) -> Omissions:
    """Find what the graph leaves out. It is done once, so that every refit has the same parts."""
    question, pair = gap.question, (gap.reference, gap.group)
    graph, groups = question.engine.graph, question.groups
    labelled = groups.labelled(question.data)[np.isin(groups.of_row, pair)]
    differing = [name for name in groups.columns if labelled[name].nunique() > 1]
    absent = [name for name in question.inputs if name not in graph.nodes]
    read = [name for name in question.inputs if name in graph.nodes]
    upstream = {*read, *graph.ancestors(*read)}
    allowed = {*groups.columns, *confounders(question)}
    allowed.update(name for each in graph.confounded if {*each} & {*differing} for name in each)
    suspects = [
        name
        for name in question.engine._nodes_in(question.data, question.inputs)
        if name in upstream - allowed and not {*differing} <= {*graph.parents(name)}
    ]
    # The test of association sees any difference in a column, but takes rows as alike and apart.
    plain = question.clusters is None and _fit_weights(question) is None
    independent = [n for n in suspects if plain and n not in _linked(graph, groups.columns)]
    # To a graph of the groups alone, every other column is outside.
    bare = CausalGraph(nx.empty_graph(differing, nx.DiGraph), sensitive=differing)
    rows = question.data[np.isin(groups.of_row, pair)].copy()
    rows[list(groups.columns)] = labelled
    associated = proxies_outside([*absent, *independent], rows, bare)
    return Omissions(
        tuple(sorted(absent, key=lambda name: name not in associated)),
        tuple(
            name
            for name in suspects
            if (name in associated if name in independent else _differs_given_parents(gap, name))
        ),
    )


def _differs_given_parents(gap: Gap, name: Hashable) -> bool:
    """Test whether the groups differ in a column by more than its parents account for."""
    question = gap.question
    schema, parents = question.engine.schema_, question.engine.graph.parents(name)
    x = schema.encode(question.data, parents)[:, schema.positions(parents)]
    start, end = gap.members(gap.reference), gap.members(gap.group)
    rows = np.r_[start, end]
    for y in [gap.values] if name == question.scorer.recorded else _as_numbers(question, name):
        if not np.ptp(y):
            continue
        sample = Sample.sorted(schema[name], schema.select(parents), y, x, _fit_weights(question))
        left = y - on_distinct(ConditionalMean(sample), x)
        a, b = (np.average(left[own], weights=question.weights[own]) for own in (start, end))
        reach = question.clustered(rows).margin(left[rows], _CRITICAL, np.isin(rows, end))
        if abs(a - b) > max(reach, _ROUNDING * y.std()):
            return True
    return False


def _as_numbers(question: Question, name: Hashable) -> Iterator[Floats]:
    """Describe a column by its values and gaps, or by indicators of its commonest labels."""
    schema, values = question.engine.schema_, question.data[name]
    codes = schema[name].encode(values)
    if schema[name].quantity or is_quantity(values) or is_ordered(values):
        values, *states = filled([schema[name]], codes[:, None]).T
        yield values
        yield from ((state == each) * 1.0 for state in states for each in np.unique(state)[1:])
    else:
        for level in np.unique(codes)[:-1][:_LEVELS]:
            yield (codes == level).astype(float)

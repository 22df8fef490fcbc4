"""Whether the groups differ, given the confounders. No structural equation is used.

If the group affects nothing, decisions are independent of it given the confounders, whatever the
model is and wherever it was trained. So the test needs only the decisions, the inputs, the groups
and the confounders. Tables are by group and destination, unless they say otherwise.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import networkx as nx
import numpy as np
import pandas as pd
from scipy import special, stats

from causalfair._utils.arrays import Bools, Floats, Ints, distinct
from causalfair.counterfactuals.groups import MIN_GROUP_ROWS, Groups
from causalfair.counterfactuals.question import Question
from causalfair.engines.intervention import Intervention, Shift, encoded_goal
from causalfair.inputs.columns import Column
from causalfair.inputs.tables import holds_numbers
from causalfair.stats.adjustment import (
    AdjustedMeans,
    Adjustment,
    Confounder,
    Contrasts,
    shared_units,
)

ALPHA = 0.05

_LEVELS = 8  # of a category, the commonest, which are tested one by one
_OUTSIDE_LEVELS = 50
_MODIFIERS = 16  # features of the confounders with which an effect may vary
_UNEQUAL_SHARES = 0.01  # the p-value below which an amount's gap is taken to vary
_STEPS = 20  # into which a continuous attribute is cut
_NEIGHBOURS = 0.2  # the share of people who stand for one of its values


class Test(NamedTuple):
    """P-values that allow for the number of comparisons."""

    pairs: Floats
    overall: float  # of any difference at all; NaN if no comparison could be made


class Gap(NamedTuple):
    """How much better off people are at a destination than in a group, other things being equal."""

    size: Floats
    error: Floats
    imbalance: Floats  # by what factor `error` may grow for the whole of the group
    freedom: Floats
    test: Test


@dataclass(frozen=True)
class Verdict:
    """What the data show without equations. A part is None where the graph allows no such test."""

    decisions: Gap | None
    scores: Gap | None
    inputs: Test | None  # whether anything that the model reads, but the label, differs by group
    same_share: Bools | None = None  # nothing shows that an amount's gap is not one share for all


def adjusted_test(pairs: Floats, others: Floats | None = None) -> Test:
    """Adjust the p-values of pairs, with any others of the same family. NaN marks no test.

    Benjamini and Hochberg's method holds the level where no groups differ. Where some do, it
    holds the share of false claims, and so keeps its power with many groups.
    """
    family = np.r_[pairs.ravel(), [] if others is None else others]
    tested, adjusted = ~np.isnan(family), np.ones(len(family))
    if not tested.any():
        return Test(np.ones(pairs.shape), np.nan)
    adjusted[tested] = stats.false_discovery_control(np.minimum(family[tested], 1))
    return Test(adjusted[: pairs.size].reshape(pairs.shape), float(adjusted.min()))


def testable(question: Question) -> Bools:
    """Mark the pairs that are large enough to test."""
    sizes = np.minimum.outer(question.groups.training_sizes, question.destinations.training_sizes)
    return np.asarray(question.adequate & ~question.stays & (sizes >= MIN_GROUP_ROWS))


def moving_causes(question: Question) -> list[Hashable]:
    """List the columns that the group moves, among the model's inputs and their causes."""
    graph = question.engine.graph
    change = Intervention(graph, question.groups.columns, question.resolving)
    held = question.resolving.into(graph.outcome)
    read = [name for name in question.inputs if name in graph.nodes and name not in held]
    feeding = {*read, *graph.ancestors(*read)}
    return [name for name in change.affected() if name in feeding]


@dataclass(frozen=True, eq=False)
class _Cells:
    """The finest groups whose means are estimated, and the contrasts between them."""

    of_row: Ints
    pairs: Floats  # by group, destination and cell
    others: Floats  # by contrast and cell: each group against the rest, or a trend

    @classmethod
    def of(cls, question: Question) -> Self:
        groups, weights = question.groups, question.weights
        if groups.bands:
            return cls._of_values(question)
        eye, totals = np.eye(len(groups)), np.bincount(groups.of_row, weights, len(groups))
        large = (groups.training_sizes >= MIN_GROUP_ROWS) & (totals > 0)
        rest = (1 - eye) * totals * large
        apart = eye - rest / np.maximum(rest.sum(axis=1, keepdims=True), 1e-300)
        return cls(groups.of_row, eye[None] - eye[:, None], apart[large & (large.sum() > 2)])

    @classmethod
    def _of_values(cls, question: Question) -> Self:
        """Cut the bands finer, and let a value stand for the people who are nearest to it."""
        groups, data, schema = question.groups, question.data, question.engine.schema_
        names = list(groups.bands)
        values = {name: data[name].to_numpy(dtype=float) for name in names}
        ordered = {name: np.sort(each) for name, each in values.items()}

        def rank(name: Hashable, numbers: Floats) -> Floats:
            ends = (np.searchsorted(ordered[name], numbers, side) for side in ("left", "right"))
            return np.asarray(sum(ends) / (2 * len(data)))

        steps = _STEPS if len(groups.columns) == 1 else _STEPS // 3
        keys = [groups.of_row, *(rank(name, values[name]) * steps // 1 for name in names)]
        _, first, of_row = np.unique(np.column_stack(keys), True, True, axis=0)
        totals = np.bincount(of_row, question.weights)
        centres = {n: np.bincount(of_row, question.weights * values[n]) / totals for n in names}
        labelled = {n: data[n].to_numpy()[first] for n in groups.columns if n not in names}

        def near(goal: dict[Hashable, Hashable]) -> Floats:
            """By cell and cell: who stands for where the first is sent."""
            distances = np.zeros((len(totals), len(totals)))
            for name in names:
                sent = encoded_goal(
                    schema[name], goal.get(name, Shift(np.positive, schema[name])), centres[name]
                )
                distances += np.subtract.outer(rank(name, sent), rank(name, centres[name])) ** 2
            for name, labels in labelled.items():
                wanted = np.full(len(labels), goal[name]) if name in goal else labels
                distances[np.not_equal.outer(wanted, labels)] = np.inf
            radius = np.maximum(distances.min(axis=1, keepdims=True), (_NEIGHBOURS / 2) ** 2)
            shares = totals * ((distances <= radius) & np.isfinite(distances))
            return np.asarray(shares / np.maximum(shares.sum(axis=1, keepdims=True), 1e-300))

        members = np.equal.outer(np.arange(len(groups)), groups.of_row[first]) * totals
        members = members / np.maximum(members.sum(axis=1, keepdims=True), 1e-300)
        pairs = []
        for goal in question.destinations.goals:
            shifted = any(isinstance(to, Shift) for to in goal.values())
            pairs.append(members @ near(goal) - (members @ near({}) if shifted else members))
        trends = [rank(name, centres[name]) for name in names]
        trends = [totals * (each - np.average(each, weights=totals)) for each in trends]
        others = np.array([each / max(each.clip(0).sum(), 1e-300) for each in trends])
        return cls(of_row, np.stack(pairs, axis=1).round(12), others)

    @property
    def count(self) -> int:
        return int(self.pairs.shape[-1])


class GroupComparison:
    """The regressions behind a verdict, on the rows of a question.

    `clusters` numbers the independent units. `blind_scores` are the scores with everyone's label
    set to the same one.
    """

    def __init__(self, question: Question, clusters: Ints, blind_scores: Floats) -> None:
        self.question, self.clusters, self.blind_scores = question, clusters, blind_scores
        self.cells, self.testable = _Cells.of(question), testable(question)
        engine = question.engine
        nodes = engine._nodes_in(question.data, question.inputs)
        self._encoded = engine.schema_.encode(question.data, nodes)
        self.confounder_names = _adjustment_set(question)
        self.confounders = self._within_pools(self._as_confounders(self.confounder_names))
        if not question.independent:
            self.clusters = shared_units(self.confounders, question.groups.of_row, clusters)
        scores = np.log(question.scores) if question.settings.relative else question.scores
        self.outcomes = np.column_stack(
            [np.nan_to_num(question.levels), question.rule.sign * scores]
        )
        self.is_direct = _gaps_are_effects(question, self.confounder_names)

    @cached_property
    def adjustment(self) -> Adjustment:
        """The regression on the confounders."""
        return self._adjustment(self.confounders, self.outcomes)

    @cached_property
    def means(self) -> AdjustedMeans:
        """Each cell's adjusted decision level and score."""
        return self._means(self.adjustment, self.outcomes)

    def verdict(self) -> Verdict:
        """Test the decisions, the scores and the inputs."""
        if not self.is_direct:
            return Verdict(None, None, self._test_edges())
        found = self._contrasts(self.means)
        decisions, scores = (self._gap(found, response) for response in (0, 1))
        decides, inputs = self.question.rule.decides, self._test_inputs()
        return Verdict(decisions if decides else None, scores, inputs, self._same_share())

    def pair_errors(self, responses: Floats) -> Floats:
        """Give the standard errors of other responses' gaps, by group, destination and response."""
        errors = self._contrasts(self._means(self.adjustment, responses)).cautious_errors
        return errors[: self.testable.size].reshape(*self.testable.shape, -1)

    def with_accepted(self, but: Hashable | None = None) -> list[Confounder]:
        """Give the confounders and the accepted columns, in which comparable people are alike."""
        question, resolving = self.question, self.question.resolving
        accepted = {*resolving.columns, *(cause for cause, _ in resolving.edges)}
        accepted -= {*question.groups.columns, question.scorer.recorded}
        names = [*self.confounder_names, *(n for n in question.engine.graph.nodes if n in accepted)]
        return self._within_pools(self._as_confounders(n for n in names if n != but))

    def _within_pools(self, confounders: list[Confounder]) -> list[Confounder]:
        """Add a shortlist's pools, in place of the confounders that they imply.

        Groups may apply to different pools, and people compete only within their own.
        """
        if not (shortlist := self.question.rule.shortlist) or not shortlist.within:
            return confounders
        first, pools = distinct([shortlist.pools_of(self.question.data)], len(self.clusters))
        varying = [each for each in confounders if (each.values != each.values[first][pools]).any()]
        return [*varying, Confounder(pools * 1.0, True)]

    def _adjustment(self, confounders: list[Confounder], responses: Floats) -> Adjustment:
        groups: Groups = self.question.groups
        return Adjustment(
            confounders, groups.of_row, responses, self.question.weights, self.clusters
        )

    def _means(self, adjustment: Adjustment, responses: Floats) -> AdjustedMeans:
        return AdjustedMeans(adjustment, self.cells.of_row, self.cells.count, responses)

    def _contrasts(self, means: AdjustedMeans) -> Contrasts:
        """Estimate every pair, and then the other contrasts."""
        return means.contrasts(np.vstack([*self.cells.pairs, self.cells.others]))

    def _by_pair(self, values: Floats) -> Floats:
        return values[: self.testable.size].reshape(self.testable.shape)

    def _test(self, p_values: Floats) -> Test:
        pairs = np.where(self.testable, self._by_pair(p_values), np.nan)
        return adjusted_test(pairs, p_values[self.testable.size :] if self.testable.any() else None)

    def _gap(self, found: Contrasts, response: int) -> Gap:
        errors = found.errors if response else found.cautious_errors
        return Gap(
            self._by_pair(found.estimates[:, response]),
            self._by_pair(errors[:, response]),
            np.full(self.testable.shape, np.inf)
            if self.question.groups.bands
            else self.means.imbalance(),
            self._by_pair(found.freedom),
            self._test(found.p_values[:, response]),
        )

    def _test_inputs(self) -> Test:
        """Test whether the model's inputs differ by group, in any of several ways.

        Half the level goes to the score that they give, which is the difference that matters. The
        rest is shared among each input's level, spread and gaps, and among effects on the score
        that vary with a confounder. Those show effects that cancel in the mean.
        """
        moving = set(moving_causes(self.question))
        read = [name for name in self.question.inputs if name in moving]
        score = _normal_scores(self.blind_scores)[:, None]
        modifiers = [*(each for c in self.confounders for each in features_of(c))][:_MODIFIERS]
        rest = self.adjustment.residuals(score)[:, 0]
        others = [*self._input_features(read), *(rest * (z - z.mean()) for z in modifiers)]
        means = self._means(self.adjustment, np.column_stack([score, *others]))
        shares = np.r_[0.5, np.full(len(others), 0.5 / max(len(others), 1))]
        return self._input_test((self._contrasts(means).p_values / shares).min(axis=1))

    def _same_share(self) -> Bools | None:
        """Mark the pairs whose recorded amounts could differ by one factor for everyone.

        Their logarithms then spread alike in both groups, and have the same gap along every
        confounder.
        """
        question = self.question
        if not question.settings.of_amounts or (question.scores <= 0).any():
            return None
        rest = self._means(self.adjustment, np.log(question.scores)[:, None]).residuals[:, 0]
        modifiers = [*(each for c in self.confounders for each in features_of(c))][:_MODIFIERS]
        signs = np.column_stack([np.abs(rest), *(rest * (z - z.mean()) for z in modifiers)])
        p_values = self._contrasts(self._means(self.adjustment, signs)).p_values
        return self._by_pair(p_values.min(axis=1) * signs.shape[1]) > _UNEQUAL_SHARES

    def _test_edges(self) -> Test | None:
        """Test the arrows that leave the group and are not accepted; no effect passes otherwise."""
        question = self.question
        graph, changed = question.engine.graph, set(question.groups.columns)
        accepted = {*question.resolving.columns, *(cause for cause, _ in question.resolving.edges)}
        by_given: dict[tuple[Hashable, ...], list[Hashable]] = defaultdict(list)
        for name in moving_causes(question):
            parents = graph.parents(name)
            if changed.intersection(parents) - question.resolving.into(name):
                follows = (accepted - changed).intersection(graph.ancestors(name))
                given = [n for n in parents if n not in {*changed, *self.confounder_names}]
                by_given[tuple(given) if follows or graph.confounded else ()].append(name)
        p_values = []
        for given_names, names in by_given.items():
            if features := list(self._input_features(names)):
                responses = np.column_stack(features)
                confounders = self.confounders + self._as_confounders(given_names)
                adjustment = self._adjustment(confounders, responses[:, :_LEVELS])
                p_values.append(self._contrasts(self._means(adjustment, responses)).p_values)
        if not p_values:
            return None
        table = np.hstack(p_values)
        return self._input_test(np.fmin.reduce(table, axis=1) * table.shape[1])

    def _input_test(self, p_values: Floats) -> Test:
        """Adjust the p-values. A shift of everyone's value is too small a step to test by band."""
        test, goals = self._test(p_values), self.question.destinations.goals
        if any(isinstance(to, Shift) for to in goals[0].values()) and test.overall >= 0:
            return Test(np.where(self.testable, test.overall, 1), test.overall)
        return test

    def values(self, name: Hashable) -> tuple[Column, Floats]:
        schema = self.question.engine.schema_
        return schema[name], self._encoded[:, schema.positions([name])[0]]

    def _as_confounders(self, names: Iterable[Hashable]) -> list[Confounder]:
        confounders = []
        for name in names:
            if name not in self.question.engine.schema_.names:
                confounders += _outside_graph(self.question.data[name])
                continue
            column, values = self.values(name)
            confounders.append(Confounder(values, column.unordered or len(column.values) == 2))
            if column.gaps:
                confounders.append(Confounder(column.gap_state(values) * 1.0, True))
        return confounders

    def _input_features(self, names: Iterable[Hashable]) -> Iterator[Floats]:
        """Describe inputs by indicators of their labels and gaps, and by their level and spread."""
        for each in self._as_confounders(names):
            for feature in features_of(each):
                yield feature
                if not each.unordered:
                    yield feature**2


def features_of(column: Confounder) -> list[Floats]:
    """Give a column's normal scores, or indicators of its commonest labels."""
    if np.ptp(column.values) == 0:
        return []
    if not column.unordered:
        return [_normal_scores(column.values)]
    levels, counts = np.unique(column.values, return_counts=True)
    common = levels[np.argsort(-counts, kind="stable")][: 1 if len(levels) == 2 else _LEVELS]
    return [(column.values == level) * 1.0 for level in common]


def _normal_scores(values: Floats) -> Floats:
    # In single precision, since equal rows' scores can differ in the last bits.
    return np.asarray(
        special.ndtri((stats.rankdata(values.astype(np.float32)) - 0.5) / len(values))
    )


def _outside_graph(values: pd.Series) -> list[Confounder]:
    """Encode a model input that the graph lacks. Its rare labels are pooled."""
    if holds_numbers(values):
        numbers = values.to_numpy(dtype=float, na_value=np.nan)
        gaps = ~np.isfinite(numbers)
        return [Confounder(np.where(gaps, 0, numbers), False), Confounder(gaps * 1.0, True)]
    codes = pd.factorize(values.astype(object).map(str), sort=True)[0]
    counts = np.bincount(codes)
    common = np.argsort(-counts, kind="stable")[:_OUTSIDE_LEVELS]
    return [Confounder(np.where(np.isin(codes, common[counts[common] > 1]), codes, -1.0), True)]


def _adjustment_set(question: Question) -> list[Hashable]:
    """List what the group does not affect, among the causes of the group and of the inputs.

    If any set of recorded columns closes every back door, this one does.
    """
    graph, changed = question.engine.graph, question.groups.columns
    known = [*changed, *(name for name in question.inputs if name in graph.nodes)]
    causes = {*known, *graph.ancestors(*known)} - {*changed, *graph.descendants(*changed)}
    outside = [name for name in question.inputs if name not in graph.nodes]
    return [*(name for name in graph.nodes if name in causes), *outside]


def _gaps_are_effects(question: Question, adjusted: list[Hashable]) -> bool:
    """Say whether an adjusted gap in decisions is the effect that is asked about.

    It is not where part of the gap passes along accepted paths, or through a hidden cause.
    """
    graph, changed, accepted = question.engine.graph, question.groups.columns, question.resolving
    reached = {*changed, *graph.descendants(*changed)}
    read = [name for name in question.inputs if name in reached]
    feeding = {*read, *graph.ancestors(*read)} & reached
    if not feeding.isdisjoint({*accepted.columns, *(cause for cause, _ in accepted.edges)}):
        return False
    if not graph.confounded:
        return True
    back_doors = graph.to_networkx()
    back_doors.remove_edges_from(list(back_doors.out_edges(changed)))
    given = {name for name in adjusted if name in graph.nodes}
    return bool(nx.is_d_separator(back_doors, set(changed), set(read) - set(changed), given))

"""Mechanisms that assume no family: within each group, a smooth fit that a forest corrects."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from math import prod
from typing import Any, Generic, TypeVar

import numpy as np
from scipy import sparse, special
from sklearn.tree import ExtraTreeRegressor

from causalfair._utils.arrays import (
    EVERY,
    Bools,
    Floats,
    Ints,
    distinct_rows,
    spread_sample,
    steady,
)
from causalfair.inputs.columns import Column, Kind
from causalfair.inputs.errors import ConvergenceError
from causalfair.mechanisms.base import (
    Constant,
    ContinuousRank,
    Description,
    DiscreteRank,
    GumbelMax,
    Mechanism,
    explained_variance,
)
from causalfair.mechanisms.cases import ParentGroups, Probabilities, Sample, look_up
from causalfair.mechanisms.families.cumulative_link import fit_cumulative_logit
from causalfair.mechanisms.families.multinomial import fit_multinomial_terms
from causalfair.mechanisms.families.point_masses import Hurdle
from causalfair.mechanisms.noise import MAX_SCORE, ContinuousLaw, NormalScores
from causalfair.mechanisms.regression.basis import Basis
from causalfair.mechanisms.regression.smoother import Trend
from causalfair.mechanisms.reuse import reused

_ROWS_PER_COLUMN = 8
_ROWS_PER_CURVE = 400
_MAX_CURVES = 3
_DOUBT = 1e-3  # no level is so unlikely that the forest could not raise it

_TREES = 40
_IN_BAG = 0.7
_MAX_BAG = 8000  # rows that shape a tree; every row counts in its leaves
_MAX_JUDGES = 4000
_SMOOTHING = np.array([0.01, 3.0, 10.0, 30.0, 100.0, 300.0, 1000.0, 1e4])
_MAX_TARGETS = 16
_MAX_ONE_HOT = 8

_EDGES = np.r_[0, special.ndtr(np.linspace(-2.2, 2.2, 15)), 1]

Law = TypeVar("Law")


@dataclass(frozen=True)
class Pilot:
    """A smooth first guess at the chances of each level, for a forest to correct."""

    marginal: Floats
    fit: Probabilities | None = None

    def __call__(self, x: Floats) -> Floats:
        chances = np.tile(self.marginal, (len(x), 1))
        if self.fit is not None:
            chances *= _DOUBT
            chances[:, self.marginal > 0] += (1 - _DOUBT) * self.fit(x)
        return chances


def fit_pilot(sample: Sample, marginal: Floats) -> Pilot:
    """Fit an additive spline logit or, with too few rows for one, take the plain shares."""
    basis, seen = Basis.of(sample), np.flatnonzero(marginal)
    informative = sample.effective_size * (1 - marginal.max())
    curves = min(_MAX_CURVES, int(informative // _ROWS_PER_CURVE))
    splines = (t for i in range(len(sample.parents)) for t in basis.spline(i, curves) if curves)
    terms = tuple(dict.fromkeys([*basis.main_terms(), *splines]))
    if terms and sample.effective_size >= _ROWS_PER_COLUMN * sum(map(basis.width, terms)):
        with suppress(ConvergenceError):  # the forest can do without
            if sample.column.unordered:
                coded = replace(sample, y=np.searchsorted(seen, sample.y).astype(float))
                return Pilot(marginal, fit_multinomial_terms(coded, basis, len(seen), terms))
            return Pilot(marginal, fit_cumulative_logit(sample, basis, terms).probabilities)
    return Pilot(marginal)


class ConditionalForest:
    """Randomised trees that learn by what factor a smooth pilot misses each level's chance.

    The estimate is consistent whatever the pilot. Without one, trees flatten slopes, and where
    groups differ in the parents that bias passes for an effect of the group.

    Each node is shrunk towards its parent node. The shrinkage plays the part of a bandwidth,
    and is chosen on out-of-bag rows. The seed is fixed, so that an engine's `random_state`
    changes its draws and not its fit.
    """

    def __init__(self, sample: Sample, n_levels: int, *, detrended: bool = False) -> None:
        """Grow the forest. `sample.y` holds the levels' positions."""
        level, self.parents = sample.y.astype(np.intp), sample.parents
        weights = sample.effective_weights
        counts = np.bincount(level, weights, n_levels)
        self.marginal = counts / counts.sum()
        self.pilot = Pilot(self.marginal)
        self.trees: list[tuple[Any, Ints, Floats]] = []
        if not self.parents or sample.effective_size < 10 or np.count_nonzero(counts) == 1:
            return
        if not detrended:
            self.pilot = fit_pilot(sample, self.marginal)
        first, row = distinct_rows(sample.x)
        x, summaries = sample.x[first], _summaries(counts, not sample.column.unordered)
        expected = self.pilot(x)
        misses = steady(summaries[level] - (expected @ summaries)[row], bits=12)
        expected *= np.bincount(row, weights)[:, None]
        self.orders = [
            _level_order(p, v, misses) for p, v in zip(self.parents, sample.x.T, strict=True)
        ]
        features = self._features(x)
        grown, smoothing = _grow(features[row], misses, weights)
        for tree in grown:
            leaf, n_nodes = tree.tree_.apply(features), tree.tree_.node_count
            into = sparse.csr_array((np.ones(len(x)), (leaf, np.arange(len(x)))), (n_nodes, len(x)))
            seen = np.bincount(leaf[row] * n_levels + level, weights, n_nodes * n_levels)
            totals = (
                _summed_upwards(tree, t) for t in (seen.reshape(-1, n_levels), into @ expected)
            )
            # In units of rows, so that the smoothing weighs the same for every level.
            hits, sizes = (t[:, None] / np.maximum(self.marginal, 1e-12) for t in totals)
            factors = _shrunk(tree, hits, np.maximum(sizes, 1e-12), smoothing)[:, 0]
            leaves = tree.tree_.children_left < 0
            self.trees.append((tree, np.cumsum(leaves) - 1, factors[leaves].astype(np.float32)))

    def __call__(self, x: Floats) -> Floats:
        """Compute the chance of each level: the pilot's, times the trees' mean factor."""
        chances = self.pilot(x)
        if self.trees:
            features, factors = self._features(x), np.zeros(chances.shape, np.float32)
            for tree, leaf, table in self.trees:
                factors += table[leaf[tree.tree_.apply(features)]]
            chances *= np.maximum(factors, 1e-30)
        return np.asarray(chances / chances.sum(axis=1, keepdims=True))

    def _features(self, x: Floats) -> Floats:
        """Encode rows of parents for the trees."""
        parts = [
            order[parent.nearest_position(values)]
            for parent, order, values in zip(self.parents, self.orders, x.T, strict=True)
        ]
        return np.ascontiguousarray(np.hstack(parts), dtype=np.float32)


def _grow(features: Floats, targets: Floats, weights: Floats) -> tuple[list[Any], Floats]:
    """Grow the trees, and choose the smoothing that best predicts their out-of-bag rows."""
    rng, n_rows = np.random.default_rng(0), len(features)
    in_bag = min(int(_IN_BAG * n_rows), _MAX_BAG)
    judges = spread_sample(n_rows, _MAX_JUDGES)
    trees, votes = [], np.zeros(len(judges))
    held_out = np.zeros((len(judges), len(_SMOOTHING), targets.shape[1]))
    for seed in range(_TREES):
        bag = rng.permutation(n_rows) < in_bag
        tree = ExtraTreeRegressor(min_samples_split=max(8, in_bag // 250), random_state=seed)
        tree.fit(features[bag], targets[bag], weights[bag])
        sizes = tree.tree_.weighted_n_node_samples[:, None, None]
        sums = tree.tree_.value[:, None, :, 0] * sizes
        unseen = ~bag[judges]
        leaves = tree.tree_.apply(features[judges[unseen]])
        held_out[unseen] += _shrunk(tree, sums, sizes, _SMOOTHING)[leaves]
        votes += unseen
        trees.append(tree)
    errors = (held_out / np.maximum(votes, 1)[:, None, None] - targets[judges, None]) ** 2
    errors *= weights[judges, None, None]
    return trees, _SMOOTHING[[errors.sum(axis=(0, 2)).argmin()]]


def _summaries(counts: Ints, ordered: bool) -> Floats:
    """Summarise each level by the few indicators that the trees are grown to predict."""
    levels = np.arange(len(counts))
    if not ordered:
        return np.equal.outer(levels, np.argsort(-counts, kind="stable")[:_MAX_TARGETS]) * 1.0
    shares = np.array([0.03, 0.1, 0.25, 0.4, 0.6, 0.75, 0.9, 0.97])
    cuts = np.searchsorted(np.cumsum(counts), shares * counts.sum())
    cuts = np.minimum(cuts, np.flatnonzero(counts)[-1] - 1)
    return np.asarray(np.less_equal.outer(levels, np.unique(cuts)) * 1.0)


def _level_order(parent: Column, values: Floats, targets: Floats) -> Floats:
    """Encode each of a parent's values: by rank, one-hot, or by its pull on the targets."""
    n_values = len(parent.values)
    if not parent.unordered:
        return np.arange(float(n_values))[:, None]
    if n_values <= _MAX_ONE_HOT:
        return np.eye(n_values)
    codes = values.astype(np.intp)
    sums = np.array([np.bincount(codes, t - t.mean(), minlength=n_values) for t in targets.T]).T
    pulls = sums / (np.bincount(codes, minlength=n_values)[:, None] + 20)
    axes = np.linalg.eigh(sums.T @ pulls)[1]
    features: Floats = pulls @ axes[:, -2:]
    return features


def _forks(tree: Any) -> Iterator[tuple[Ints, Ints, Ints]]:
    """Yield, for each depth, the nodes that split, and their left and right children."""
    left, right, nodes = tree.tree_.children_left, tree.tree_.children_right, np.array([0])
    while len(nodes := nodes[left[nodes] >= 0]):
        yield nodes, left[nodes], right[nodes]
        nodes = np.concatenate([left[nodes], right[nodes]])


def _summed_upwards(tree: Any, tallies: Any) -> Any:
    """Fill each inner node's tally with the sum of its leaves', in place."""
    for nodes, left, right in reversed(list(_forks(tree))):
        tallies[nodes] = tallies[left] + tallies[right]
    return tallies


def _shrunk(tree: Any, sums: Floats, sizes: Floats, smoothing: Floats) -> Floats:
    """Compute means by node, smoothing and target, each shrunk towards its parent node's.

    The parent's mean counts as `smoothing` further rows.
    """
    means = np.empty((len(sums), len(smoothing), sums.shape[2]))
    means[0] = sums[0] / sizes[0]
    for nodes, *children in _forks(tree):
        prior = means[nodes] * smoothing[:, None]
        for child in children:
            means[child] = (sums[child] + prior) / (sizes[child] + smoothing[:, None])
    return means


@reused
def fit_nonparametric(sample: Sample) -> Mechanism:
    """Fit the forest-based mechanism that suits the column's kind."""
    column = sample.column
    if np.ptp(sample.y) == 0:
        return Constant()
    if column.kind is Kind.POINT_MASS:
        return Hurdle(sample, _fit_levels, _fit_continuum)
    if column.kind is Kind.CONTINUOUS:
        law, description = _fit_continuum(sample)
        return ContinuousRank(law, column, description)
    coded = replace(sample, y=column.nearest_position(sample.y).astype(float))
    probabilities, description = _fit_levels(coded, len(column.values))
    if column.unordered:
        return GumbelMax(probabilities, description, len(column.values))
    return DiscreteRank(probabilities, column.values, description)


def _fit_levels(sample: Sample, n_levels: int) -> tuple[Probabilities, Description]:
    return _ForestLevels(sample, n_levels), Description("spline pilot and forest", sample.formula())


def _fit_continuum(sample: Sample) -> tuple[ContinuousLaw, Description]:
    return _ForestContinuum(sample, _RankLaw), Description(
        "spline trend and forest", sample.formula()
    )


class _ByGroup(Generic[Law]):
    """One law for each group, so that smoothing never shrinks the group's own effect.

    A combination of groups without training rows falls back on a law fitted to everyone.
    """

    def __init__(self, sample: Sample, fit: Callable[[Sample], Law]) -> None:
        self.groups = ParentGroups(sample, min_rows=1)
        self.others = [i for i in range(len(sample.parents)) if i not in self.groups.positions]
        parents, group = tuple(sample.parents[i] for i in self.others), self.groups.of(sample.x)
        within = replace(sample, parents=parents, x=sample.x[:, self.others])
        self.laws = {g: fit(within.take(group == g)) for g in range(len(self.groups))}
        if len(self.groups) < prod(len(sample.parents[i].values) for i in self.groups.positions):
            self.laws[-1] = fit(sample)

    def split(self, x: Floats) -> Iterator[tuple[Law, Bools, Floats]]:
        """Yield each group's law, its rows, and the parents that the law reads."""
        group = self.groups.of(x)
        for g in np.unique(group).tolist():
            rows = group == g
            yield self.laws[g], rows, x[rows] if g < 0 else x[rows][:, self.others]


class _ForestLevels(_ByGroup[ConditionalForest]):
    """The chances of a discrete column's levels, from a forest for each group."""

    def __init__(self, sample: Sample, n_levels: int) -> None:
        super().__init__(sample, lambda part: ConditionalForest(part, n_levels))
        self.n_levels = n_levels

    def __call__(self, x: Floats) -> Floats:
        chances = np.empty((len(x), self.n_levels))
        for forest, rows, parents in self.split(x):
            chances[rows] = forest(parents)
        return chances


class _RankLaw:
    """A continuous law: a smooth trend, and a forest for the law of its residuals.

    The trend is needed because forests alone follow slopes badly.
    """

    def __init__(self, sample: Sample) -> None:
        self.scores: NormalScores | None = NormalScores.of(sample.y, sample.weights)
        scales = np.column_stack([sample.y, self.scores.forward(sample.y)])
        self.trend = Trend(sample.parents, sample.x, scales, sample.weights)
        fitted = self.trend(sample.x)
        raw, ranked = (
            explained_variance(y, mean, sample.weights)
            for y, mean in zip(scales.T, fitted.T, strict=True)
        )
        if not ranked > raw + 0.005:
            self.scores = None
        residuals = (scales - fitted)[:, int(self.scores is not None)]
        # Residuals that are only rounding error have no ranks worth keeping.
        self.exact = bool(raw > 1 - 1e-9)
        self.residuals = NormalScores.of(residuals, sample.weights)
        level = self._bin(special.ndtr(self.residuals.forward(residuals)))
        binned = replace(sample, y=level.astype(float))
        self.forest = ConditionalForest(binned, len(_EDGES) - 1, detrended=True)
        # The forest only tilts the pooled law of the residuals.
        self.tilt = np.diff(_EDGES) / np.maximum(self.forest.marginal, 1e-12)

    def score(self, y: Floats, x: Floats) -> Floats:
        """Turn values into normal scores, by the residuals' ranks among rows with like parents."""
        if self.exact:
            return np.zeros(len(y))
        t = y if self.scores is None else self.scores.forward(y)
        z = self.residuals.forward(t - self._mean(x))
        inside = np.clip(z, -MAX_SCORE, MAX_SCORE)
        pooled = special.ndtr(inside)
        level, (edges, row) = self._bin(pooled), self._local_edges(x)
        low, high = edges[row, level], edges[row, level + 1]
        rank = low + (high - low) * (pooled - _EDGES[level]) / np.diff(_EDGES)[level]
        score: Floats = special.ndtri(np.clip(rank, 1e-300, 1 - 1e-16)) + z - inside
        return score

    def value(self, z: Floats, x: Floats, at: Ints) -> Floats:
        """Turn normal scores into values under the parents `x[at]`; the inverse of `score`."""
        inside = np.clip(z, -MAX_SCORE, MAX_SCORE)
        rank, (edges, row) = special.ndtr(inside), self._local_edges(x)
        row = row[at]
        level = look_up(edges[:, 1:].copy(), row, rank)
        low, high = edges[row, level], edges[row, level + 1]
        pooled = _EDGES[level] + np.diff(_EDGES)[level] * (rank - low) / (high - low)
        score = special.ndtri(np.clip(pooled, 1e-300, 1 - 1e-16)) + z - inside
        t = self._mean(x)[at] + self.residuals.inverse(score)
        return t if self.scores is None else self.scores.inverse(t)

    def _mean(self, x: Floats) -> Floats:
        return self.trend(x)[:, int(self.scores is not None)]

    def _local_edges(self, x: Floats) -> tuple[Floats, Ints]:
        """Compute the ranks of the bins' edges for each distinct row, and which each row is."""
        first, row = distinct_rows(x)
        chances = np.where(
            self.forest.marginal > 0, self.forest(x[first]) * self.tilt, np.diff(_EDGES)
        )
        edges = np.pad(np.cumsum(chances + 1e-3 * np.diff(_EDGES), axis=1), ((0, 0), (1, 0)))
        return edges / edges[:, -1:], row

    @staticmethod
    def _bin(ranks: Floats) -> Ints:
        return np.searchsorted(_EDGES[1:-1], ranks)


class _ForestContinuum(_ByGroup[_RankLaw]):
    """The law of a continuous column, from a trend and a forest for each group."""

    def score(self, y: Floats, x: Floats) -> Floats:
        z = np.empty(len(y))
        for law, rows, parents in self.split(x):
            z[rows] = law.score(y[rows], parents)
        return z

    def value(self, z: Floats, x: Floats, row: Ints | slice = EVERY) -> Floats:
        y = np.empty(len(z))
        for law, rows, parents in self.split(x):
            y[rows[row]] = law.value(z[rows[row]], parents, (rows.cumsum() - 1)[row][rows[row]])
        return y

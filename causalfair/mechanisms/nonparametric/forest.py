"""The chances of each level given the parents, from a forest that assumes no family."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.tree import ExtraTreeRegressor

from causalfair._utils.arrays import Floats, Ints, distinct_rows, spread_sample, steady
from causalfair._utils.weights import some
from causalfair.inputs.encoding.columns import Column
from causalfair.mechanisms.core.cases import Sample
from causalfair.mechanisms.nonparametric.pilot import Pilot, fit_pilot

_TREES = 40
_IN_BAG = 0.7
_MAX_BAG = 8000  # rows that shape a tree; every row counts in its leaves
_MAX_JUDGES = 4000
_SMOOTHING = np.array([0.01, 3.0, 10.0, 30.0, 100.0, 300.0, 1000.0, 1e4])
_MAX_TARGETS = 16
_MAX_ONE_HOT = 8


class ConditionalForest:
    """Randomised trees that learn by what factor a smooth pilot misses each level's chance.

    The estimate is consistent whatever the pilot. Without one, trees flatten slopes, and where
    groups differ in the parents that bias passes for an effect of the group.

    Each node is shrunk towards its parent node. The shrinkage plays the part of a bandwidth,
    and is chosen on out-of-bag rows. The seed is fixed, so that an engine's `random_state`
    changes its draws and not its fit.
    """

    def __init__(self, sample: Sample, n_levels: int, *, detrended: bool = False) -> None:
        """`sample.y` holds the levels' positions."""
        level, self.parents = sample.y.astype(np.intp), sample.parents
        weights = None if sample.weights is None else sample.effective_weights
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
        chances = self.pilot(x)
        if self.trees:
            features, factors = self._features(x), np.zeros(chances.shape, np.float32)
            for tree, leaf, table in self.trees:
                factors += table[leaf[tree.tree_.apply(features)]]
            chances *= np.maximum(factors, 1e-30)
        return np.asarray(chances / chances.sum(axis=1, keepdims=True))

    def _features(self, x: Floats) -> Floats:
        parts = [
            order[parent.nearest_position(values)]
            for parent, order, values in zip(self.parents, self.orders, x.T, strict=True)
        ]
        return np.ascontiguousarray(np.hstack(parts), dtype=np.float32)


def _grow(features: Floats, targets: Floats, weights: Floats | None) -> tuple[list[Any], Floats]:
    """The trees, and the smoothing under which they best predict rows they did not see."""
    rng, n_rows = np.random.default_rng(0), len(features)
    in_bag = min(int(_IN_BAG * n_rows), _MAX_BAG)
    judges = spread_sample(n_rows, _MAX_JUDGES)
    trees, votes = [], np.zeros(len(judges))
    held_out = np.zeros((len(judges), len(_SMOOTHING), targets.shape[1]))
    for seed in range(_TREES):
        bag = rng.permutation(n_rows) < in_bag
        tree = ExtraTreeRegressor(min_samples_split=max(8, in_bag // 250), random_state=seed)
        tree.fit(features[bag], targets[bag], some(weights, bag))
        sizes = tree.tree_.weighted_n_node_samples[:, None, None]
        sums = tree.tree_.value[:, None, :, 0] * sizes
        unseen = ~bag[judges]
        leaves = tree.tree_.apply(features[judges[unseen]])
        held_out[unseen] += _shrunk(tree, sums, sizes, _SMOOTHING)[leaves]
        votes += unseen
        trees.append(tree)
    errors = (held_out / np.maximum(votes, 1)[:, None, None] - targets[judges, None]) ** 2
    if weights is not None:
        errors *= weights[judges, None, None]
    return trees, _SMOOTHING[[errors.sum(axis=(0, 2)).argmin()]]


def _summaries(counts: Ints, ordered: bool) -> Floats:
    """For each level, the few indicators on which the trees split."""
    levels = np.arange(len(counts))
    if not ordered:
        return np.equal.outer(levels, np.argsort(-counts, kind="stable")[:_MAX_TARGETS]) * 1.0
    shares = np.array([0.03, 0.1, 0.25, 0.4, 0.6, 0.75, 0.9, 0.97])
    cuts = np.searchsorted(np.cumsum(counts), shares * counts.sum())
    cuts = np.minimum(cuts, np.flatnonzero(counts)[-1] - 1)
    return np.asarray(np.less_equal.outer(levels, np.unique(cuts)) * 1.0)


def _level_order(parent: Column, values: Floats, targets: Floats) -> Floats:
    """Features for each of a parent's values: its rank, one-hot, or its pull on the targets."""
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
    """For each depth, the nodes that split, and their left and right children."""
    left, right, nodes = tree.tree_.children_left, tree.tree_.children_right, np.array([0])
    while len(nodes := nodes[left[nodes] >= 0]):
        yield nodes, left[nodes], right[nodes]
        nodes = np.concatenate([left[nodes], right[nodes]])


def _summed_upwards(tree: Any, tallies: Any) -> Any:
    for nodes, left, right in reversed(list(_forks(tree))):
        tallies[nodes] = tallies[left] + tallies[right]
    return tallies


def _shrunk(tree: Any, sums: Floats, sizes: Floats, smoothing: Floats) -> Floats:
    """Means by node, smoothing and target, each with `smoothing` prior rows from its parent."""
    means = np.empty((len(sums), len(smoothing), sums.shape[2]))
    means[0] = sums[0] / sizes[0]
    for nodes, *children in _forks(tree):
        prior = means[nodes] * smoothing[:, None]
        for child in children:
            means[child] = (sums[child] + prior) / (sizes[child] + smoothing[:, None])
    return means

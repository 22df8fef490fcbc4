"""The two sets of neighbours that a situation test compares, and the error of their difference."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import expit
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.linear_model import LogisticRegression

from causalfair._utils.arrays import Floats, Ints, distinct_rows, slices, sort_rows
from causalfair.metrics.intervals import Proportion, difference_interval
from causalfair.metrics.neighbors import Neighborhoods, PointCloud

DISTANT = 1.5  # rarely passed where the groups have the same features
_USUAL = 0.99  # the quantile of its own members' distances at which a group ends
_VIEWS = 2
_ROWS = (1000, 5000)  # of each group, fewer of a wide table
_CELLS = 500_000
_LOOSE = 100.0  # a penalty would flatten a sharp rule, and with it the allowance
_TREES = 32  # enough that every row is out of some bag
_NOISY_LEAF = 15


class _NeighborSets:
    """The nearest members of a group around some people, each of whom has a centre.

    `weights` and `clusters` are by row of the table. Nobody is their own neighbour.
    """

    def __init__(
        self, near: Neighborhoods, people: Ints, centres: Floats, weights: Floats, clusters: Ints
    ) -> None:
        self.near, self.people, self.weights, self.clusters = near, people, weights, clusters
        own = np.where(np.isin(people, near.rows), near.own[people], -1)
        first, self.case = distinct_rows(np.c_[centres, own])
        self.centres = centres[first]
        found = [
            (part.start + query, point, distance, share)
            for part, query, point, distance, share, _ in near._search(self.centres, own[first])
        ]
        query, point, distance, share = map(np.concatenate, zip(*found, strict=True))
        # By distinct centre and point: the share of a place that each row at the point takes.
        shape = len(first), len(near.points)
        self.shares = sparse.csr_array((share, (query, point)), shape)
        self.own = np.where(own >= 0, self.shares[self.case, own], 0) * weights[people]
        by_point = np.bincount(near.own[near.rows], weights[near.rows])
        self.total = (self.shares @ by_point)[self.case] - self.own
        self.distance = (
            np.bincount(query, share * distance * by_point[point])[self.case] / self.total
        )

    def mean(self, values: Floats) -> Floats:
        """Average values, which are by row of the table, over each person's neighbours."""
        rows = self.near.rows
        by_point = np.bincount(self.near.own[rows], (self.weights * values)[rows])
        sums = (self.shares @ by_point)[self.case] - self.own * values[self.people]
        return np.asarray(sums / self.total)

    def sizes(self) -> Floats:
        """Give each set's effective size. The rows of a cluster count as one, the most cautious."""
        rows, squares = self.near.rows, np.empty(len(self.people))
        shape = len(self.near.points), self.clusters.max() + 1
        at = self.near.own[rows], self.clusters[rows]
        by_cluster = sparse.csr_array((self.weights[rows], at), shape)
        for part in slices(len(self.centres), int(np.diff(by_cluster.indptr).max()) * self.near.k):
            sums = self.shares[part] @ by_cluster
            here = (self.case >= part.start) & (self.case < part.stop)
            case, own = self.case[here] - part.start, self.own[here]
            with_own = sums[case, self.clusters[self.people[here]]]
            squares[here] = sums.power(2).sum(axis=1)[case] - with_own**2 + (with_own - own) ** 2
        return np.asarray(self.total**2 / squares)


@dataclass(frozen=True, eq=False)
class NeighborSearch:
    """Where each row looks for its two sets of neighbours."""

    features: pd.DataFrame
    counterfactuals: dict[int, pd.DataFrame]  # by other group, of the rows compared with it
    cloud: PointCloud
    centres: Floats  # where each row looks for neighbours in the other group
    group: Ints
    other: Ints  # -1 for a row that is not tested
    weights: Floats | None = None

    def rates(self, favoured: Floats, clusters: Ints, k: int, z: float) -> dict[str, Floats]:
        """Give, by row, both sets' rates and distances, and their difference with its limits."""
        points, tested = self.cloud.points[self.cloud.point], self.other >= 0
        weights = np.ones(len(favoured)) if self.weights is None else self.weights
        groups = np.union1d(self.group[tested], self.other[tested]).tolist()
        fits = _DecisionFits(points, favoured, {g: self._among(g, k).rows for g in groups})
        # By side and row: rate, size, distance, the trees' doubt, and what each view explains.
        own, other = np.full((2, 4 + _VIEWS, len(favoured)), np.nan)
        unmatched = np.zeros(len(favoured), dtype=bool)
        for group in groups:
            near, fitted = self._among(group, k), np.zeros((len(points), _VIEWS))
            fitted[near.rows] = fits(near.points, group)[0][near.own[near.rows]]
            members, guests = (np.flatnonzero(each == group) for each in (self.group, self.other))
            for side, people, centres in ((own, members, points), (other, guests, self.centres)):
                if len(people):
                    sets = _NeighborSets(near, people, centres[people], weights, clusters)
                    at_centre, doubt = (each[sets.case] for each in fits(sets.centres, group))
                    rate = sets.mean(favoured).round(12).clip(0, 1) + 0.0
                    side[:4, people] = rate, sets.sizes(), sets.distance, doubt
                    side[4:, people] = [sets.mean(view) for view in fitted.T] - at_centre.T
            # A small group is sparse everywhere, so its own members' distances are the yardstick.
            unmatched[guests] = other[2, guests] > np.quantile(own[2, members], _USUAL)
        own[:, ~tested] = np.nan

        counts, limits = np.c_[other[:2].T, own[:2].T][tested], np.full((len(favoured), 2), np.nan)
        first, case = distinct_rows(counts.round(9))
        intervals = [
            difference_interval(Proportion(*each[:2]), Proportion(*each[2:]), z)
            for each in counts[first].tolist()
        ]
        limits[tested] = np.array(intervals)[case]
        bias, doubt = (other[4:] - own[4:]).T, np.hypot(own[3], other[3])
        limits = _widened(other[0] - own[0], limits, bias, doubt, z)
        # Beyond the other group, a fit could only guess at its decisions.
        limits[unmatched & (other[2] > DISTANT * own[2])] = np.nan
        return {
            "own_rate": own[0],
            "other_rate": other[0],
            "difference": other[0] - own[0],
            "difference_low": limits[:, 0],
            "difference_high": limits[:, 1],
            "own_distance": own[2],
            "other_distance": other[2],
        }

    def neighbors(self, row: int, k: int) -> dict[str, tuple[Ints, Floats, Floats]]:
        """List one row's two sets: their positions, distances, and weights that add up to `k`."""
        near, point = self._among(self.group[row], k), self.cloud.points[self.cloud.point[row]]
        sides = {
            "own": near.members(point, row if row in near.rows else None),
            "other": self._among(self.other[row], k).members(self.centres[row], None),
        }
        if self.weights is not None:
            for side, (rows, distances, shares) in sides.items():
                weights = shares * self.weights[rows]
                sides[side] = rows, distances, k * weights / weights.sum()
        return sides

    def counterfactual(self, row: int) -> pd.DataFrame:
        """Give the features around which a row's other set was sought."""
        target = self.other[row]
        return self.counterfactuals[target].take([(self.other[:row] == target).sum()])

    def _among(self, group: int, k: int) -> Neighborhoods:
        counted = True if self.weights is None else self.weights > 0
        return Neighborhoods(self.cloud, np.flatnonzero((self.group == group) & counted), k)


def _widened(difference: Floats, limits: Floats, bias: Floats, doubt: Floats, z: float) -> Floats:
    """Widen limits out to where either view's correction would put them, and never inwards."""
    reach = np.hypot(limits - difference[:, None], z * doubt[:, None])
    low = difference - reach[:, 0] - bias.max(axis=1, initial=0)
    high = difference + reach[:, 1] - bias.min(axis=1, initial=0)
    return np.column_stack([low, high]).round(12).clip(-1, 1)


class _DecisionFits:
    """Two views of the chance of a favourable decision, to tell what features alone explain.

    A logistic fit with a level for each group follows a trend past a group's last rows. Trees
    within each group follow any shape, also one that differs between groups.
    """

    def __init__(self, points: Floats, favoured: Floats, members: dict[int, Ints]) -> None:
        samples = [_sample(np.c_[favoured[rows], points[rows]]) for rows in members.values()]
        rows = np.vstack(samples)
        member = np.repeat(np.eye(len(samples)), list(map(len, samples)), axis=0)
        # From the sorted rows, so that the order of the table decides nothing.
        y, x = rows[:, 0], rows[:, 1:]
        self.centre, self.scale = x.mean(axis=0), np.where(np.ptp(x, axis=0), x.std(axis=0), 1.0)
        self.slopes, levels = np.zeros(x.shape[1]), np.zeros(len(samples))
        if np.ptp(y):
            line = LogisticRegression(C=_LOOSE, max_iter=10_000)
            line.fit(np.c_[(x - self.centre) / self.scale, member], y)
            self.slopes, levels = np.split(line.coef_[0], [x.shape[1]])
            levels = levels + line.intercept_[0]
        self.levels = dict(zip(members, levels, strict=True))
        self.trees = {
            group: _trees(self._placed(sample[:, 1:]), sample[:, 0])
            for group, sample in zip(members, samples, strict=True)
        }

    def __call__(self, points: Floats, group: int) -> tuple[Floats, Floats]:
        """Predict for members of a group at some points: each view, and the trees' doubt.

        Near the edge of a sharp rule, the rows leave open which side a point is on. Noisy
        decisions have no such edge, and the intervals of the rates already hold their noise.
        """
        chances, doubt = np.empty((len(points), _VIEWS)), np.zeros(len(points))
        trees = self.trees[group]
        for part in slices(len(points), points.shape[1] + _TREES):
            x = self._placed(points[part])
            votes = np.array([tree.predict(x) for tree in trees.estimators_])
            chances[part] = np.c_[expit(x[:, -1] + self.levels[group]), votes.mean(axis=0)]
            if trees.min_samples_leaf == 1:
                doubt[part] = votes.std(axis=0)
        return chances, doubt

    def _placed(self, points: Floats) -> Floats:
        """Standardise points and add the logistic index, since trees cannot cut along a slant."""
        x = (points - self.centre) / self.scale
        return np.column_stack([x, x @ self.slopes])


def _sample(rows: Floats) -> Floats:
    """Take evenly spaced rows of a large group, in the order of their values."""
    size = min(len(rows), int(np.clip(_CELLS // rows.shape[1], *_ROWS)))
    return sort_rows(rows)[np.linspace(0, len(rows) - 1, size).round().astype(np.intp)]


def _trees(x: Floats, y: Floats) -> ExtraTreesRegressor:
    """Grow trees, with leaves of one person if those predict best, as for a rule without noise."""

    def grown(leaf: int, bagged: bool) -> ExtraTreesRegressor:
        trees = ExtraTreesRegressor(
            _TREES, min_samples_leaf=leaf, bootstrap=bagged, oob_score=bagged, random_state=0
        )
        return trees.fit(x, y)

    sharp, noisy = grown(1, True), grown(int(np.clip(len(y) // 15, 2, _NOISY_LEAF)), True)
    return grown(1, False) if sharp.oob_score_ > noisy.oob_score_ else noisy

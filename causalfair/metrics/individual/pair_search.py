"""Searching pairs of rows for the steepest change in score."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.neighbors import NearestNeighbors

from causalfair._utils.arrays import Bools, Floats, Ints, distinct, first_of_each, slices
from causalfair._utils.progress import progress
from causalfair.metrics.geometry.pairwise import TOUCHING, paired_distances, squared_distances
from causalfair.metrics.geometry.points import Cloud

COMPILED_FROM = 8000  # distinct rows; fewer are done before compiled code has loaded
_ROUNDING = 1e-13  # scores this close, relative to their size, are equal


@dataclass(frozen=True)
class Pairs:
    """For each of some rows: another row by position, how far it is, and the gap in score."""

    neighbor: Ints
    distance: Floats
    gap: Floats

    @property
    def ratio(self) -> Floats:
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.where(self.gap == 0, 0.0, self.gap / self.distance)

    def put(self, where: Bools | Ints, other: "Pairs") -> None:
        self.neighbor[where], self.distance[where] = other.neighbor, other.distance
        self.gap[where] = other.gap


def worst_pairs(
    cloud: Cloud, scores: Floats, groups: Ints | None, n_neighbors: int | None
) -> tuple[Pairs, float]:
    """Each row's worst pair, and the largest finite ratio. With `groups`, across them only."""
    rows = np.arange(len(scores))
    worst, finite = Pairs(rows.copy(), np.zeros(len(rows)), np.zeros(len(rows))), []
    sides = [(rows, rows)]
    if groups is not None:
        sides = [(rows[groups == g], rows[groups != g]) for g in range(groups.max() + 1)]
    for asking, answering in sides:
        pairs, ratios = _Targets(cloud, scores, answering, n_neighbors).worst(asking)
        worst.put(asking, pairs)
        finite += [ratios.max()] if len(ratios) else []
    return worst, float(max(finite, default=np.nan))


class _Targets:
    """The distinct points of some rows, each with its lowest and highest score."""

    def __init__(self, cloud: Cloud, scores: Floats, rows: Ints, n_neighbors: int | None) -> None:
        self.cloud, self.scores, self.n_neighbors = cloud, scores, n_neighbors
        self.points, place = cloud.among(rows)
        self.used = place >= 0  # of the cloud's points
        self.own = place[cloud.point]  # for every row, its point among these, or -1
        order = rows[np.argsort(scores[rows], kind="stable")]
        self.lowest, self.highest = (o[first_of_each(self.own[o])] for o in (order, order[::-1]))
        self.noise = _ROUNDING * np.maximum(np.abs(scores), np.median(np.abs(scores)))
        self.unit = float(np.ptp(scores)) or 1.0
        self.scaled = (scores - scores.min()) / self.unit  # keeps the squares in range

    def worst(self, rows: Ints) -> tuple[Pairs, Floats]:
        """The worst pair of each row, and the worst ratios between rows that are apart."""
        first, case = distinct([self.cloud.point[rows], self.scores[rows]], len(rows))
        cases = rows[first]
        pairs = self._pairs(cases, self._steepest(cases, strict=False))
        touching = (pairs.distance == 0) & (pairs.gap > 0)
        clashes = Pairs(pairs.neighbor[touching], pairs.distance[touching], pairs.gap[touching])
        # A pair at no distance, or one whose gap is only rounding, may have hidden the real one.
        unsure = (self.scores[pairs.neighbor] != self.scores[cases]) & (pairs.gap == 0)
        if (unsure := unsure | (pairs.distance == 0)).any():
            pairs.put(unsure, self._pairs(cases[unsure], self._steepest(cases[unsure], True)))
        finite = pairs.ratio[pairs.distance > 0]
        pairs.put(touching, clashes)

        pairs = Pairs(pairs.neighbor[case], pairs.distance[case], pairs.gap[case])
        shared = np.flatnonzero(self.own[rows] >= 0)
        twin, gap = self._farthest_score(rows[shared], self.own[rows[shared]])
        clash = gap > 0
        pairs.put(shared[clash], Pairs(twin[clash], np.zeros(clash.sum()), gap[clash]))
        alone = pairs.neighbor == rows  # all are at one point, with one score
        pairs.neighbor[alone] = np.roll(rows, 1)[alone]
        return pairs, finite

    def _farthest_score(self, rows: Ints, partner: Ints) -> tuple[Ints, Floats]:
        own, high, low = self.scores[rows], self.highest[partner], self.lowest[partner]
        neighbor = np.where(self.scores[high] - own > own - self.scores[low], high, low)
        gap = np.abs(self.scores[neighbor] - own)
        return neighbor, np.where(gap <= self.noise[rows], 0.0, gap)

    def _pairs(self, rows: Ints, partner: Ints) -> Pairs:
        neighbor, gap = self._farthest_score(rows, partner)
        distances = [
            paired_distances(self.cloud.at(rows[part]), self.points[partner[part]], self.cloud.norm)
            for part in slices(len(rows), self.points.shape[1])
        ]
        return Pairs(neighbor, np.concatenate(distances), gap)

    def _steepest(self, rows: Ints, strict: bool) -> Ints:
        """The other point with the worst ratio. All the time is spent here."""
        own, partner = self.own[rows], np.empty_like(rows)
        every_pair = self.n_neighbors is None or self.n_neighbors >= len(self.points)
        many = len(self.cloud.points) >= COMPILED_FROM
        compiled = every_pair and many and self.cloud.norm == "euclidean"
        with progress(len(rows), "Comparing pairs", "row") as bar:
            for part, found in (self._by_tiles if compiled else self._by_blocks)(rows, strict):
                partner[part] = found
                bar.update(len(found))
        # Where every score is the same, any other point will do.
        return np.where(partner == own, (own + 1) % len(self.points), partner)

    def _by_tiles(self, rows: Ints, strict: bool) -> Iterator[tuple[Any, Ints]]:
        from causalfair.metrics.individual.tiled_search import Search

        cloud, scores = self.cloud, self.scaled
        sums = None if cloud.sums is None else cloud.sums.take(self.used)
        span = float(np.ptp(cloud.points, axis=0).max())
        search = Search(self.points, sums, scores[self.lowest], scores[self.highest], span)
        noise = self.noise[rows] / self.unit if strict else None
        return search.partners(cloud.points, cloud.point[rows], scores[rows], self.own[rows], noise)

    def _by_blocks(self, rows: Ints, strict: bool) -> Iterator[tuple[Any, Ints]]:
        high, low = self.scaled[self.highest], self.scaled[self.lowest]
        middle, half = (high + low) / 2, (high - low) / 2
        has_spread = half.any()
        for part, others, squares in self._candidates(rows):
            steepness = self.scaled[rows[part], None] - middle[others]
            if has_spread or strict:
                np.abs(steepness, out=steepness)
                steepness += half[others]
            if strict:
                steepness[steepness <= self.noise[rows[part], None] / self.unit] = 0
            steepness *= steepness
            steepness /= squares
            if strict:
                steepness[(squares <= TOUCHING) | np.isinf(squares)] = -1
            best = steepness.argmax(axis=1)
            yield part, best if isinstance(others, slice) else others[np.arange(len(best)), best]

    def _candidates(self, rows: Ints) -> Iterator[tuple[slice, Any, Floats]]:
        """Some of the rows, the points to compare them with, and the squared distances."""
        queries, own, norm = self.cloud.at(rows), self.own[rows], self.cloud.norm
        if self.n_neighbors is None or self.n_neighbors >= len(self.points):
            for part, squares in squared_distances(queries, self.points, norm, own):
                yield part, slice(None), squares
            return
        centre = 0 if callable(norm) else self.points.mean(axis=0)
        search = NearestNeighbors(metric=norm).fit(self.points - centre)
        others = search.kneighbors(queries - centre, self.n_neighbors + 1, return_distance=False)
        own_last = np.argsort(others == own[:, None], axis=1, kind="stable")
        others = np.take_along_axis(others, own_last[:, :-1], axis=1)
        distances = [paired_distances(queries, self.points[each], norm) for each in others.T]
        yield slice(None), others, np.maximum(np.column_stack(distances) ** 2, TOUCHING)

"""The k nearest people to a point, with ties shared so that row order decides nothing."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from causalfair._utils.arrays import Floats, Ints, distinct
from causalfair._utils.progress import progress
from causalfair.metrics.geometry.pairwise import TOUCHING, squared_distances
from causalfair.metrics.geometry.points import Cloud

_TIE = 1e-8  # squared distances this close, relative to their size, are equal


@dataclass(frozen=True)
class Averages:
    """For each query, over its neighbours."""

    value: Floats
    distance: Floats
    n: Floats  # the effective number of people, above k where ties are shared


class Neighborhoods:
    """Finds neighbours among some rows, which must number more than `k`.

    Those tied for the last places share them equally, which is the average over all ways of
    breaking the tie.
    """

    def __init__(self, cloud: Cloud, rows: Ints, k: int) -> None:
        self.cloud, self.rows, self.k = cloud, rows, k
        self.points, place = cloud.among(rows)
        self.own = place[cloud.point]
        self.counts = np.bincount(self.own[rows])

    def around_members(self, values: Floats) -> Averages:
        """For each of the rows, which is no neighbour of itself."""
        own = self.own[self.rows]
        found, own_weight = self._averages(self.points, np.arange(len(self.points)), values)
        value = found.value[own] - own_weight[own] * values[self.rows] / self.k
        return Averages(_within(value, values), found.distance[own], found.n[own])

    def around(self, centres: Floats, values: Floats) -> Averages:
        """For points that are none of the rows."""
        first, case = distinct(centres.T, len(centres))
        found, _ = self._averages(centres[first], np.full(len(first), -1), values)
        return Averages(_within(found.value[case], values), found.distance[case], found.n[case])

    def members(self, centre: Floats, without: int | None) -> tuple[Ints, Floats, Floats]:
        """The rows around one point, nearest first, with their distances and weights."""
        own = np.array([-1 if without is None else self.own[without]])
        _, _, point, distance, weight, _ = next(self._search(centre[None], own))
        slot = np.full(len(self.points), -1)
        slot[point] = np.arange(len(point))
        rows = self.rows[(slot[self.own[self.rows]] >= 0) & (self.rows != without)]
        rows = rows[np.argsort(distance[slot[self.own[rows]]], kind="stable")]
        return rows, distance[slot[self.own[rows]]], weight[slot[self.own[rows]]]

    def _averages(self, queries: Floats, own: Ints, values: Floats) -> tuple[Averages, Floats]:
        totals = np.bincount(self.own[self.rows], values[self.rows])
        sums = np.zeros((4, len(queries)))
        with progress(len(queries), "Finding neighbours", "row") as bar:
            for part, query, point, distance, weight, count in self._search(queries, own):
                terms = totals[point], count * distance, count * weight, point == own[part][query]
                sums[:, part] = [np.bincount(query, weight * term) for term in terms]
                bar.update(part.stop - part.start)
        return Averages(sums[0] / self.k, sums[1] / self.k, self.k**2 / sums[2]), sums[3]

    def _search(
        self, queries: Floats, own: Ints
    ) -> Iterator[tuple[slice, Ints, Ints, Floats, Floats, Ints]]:
        """Some queries, and for each near point: its query, distance, weight and head count."""
        depth = min(self.k, len(self.points) - 1)  # the own point may hold nobody else
        for part, squares in squared_distances(queries, self.points, self.cloud.norm):
            reach = np.partition(squares, depth, axis=1)[:, depth, None]
            near = np.flatnonzero(squares <= reach * (1 + _TIE))
            (query, point), square = np.divmod(near, len(self.points)), squares.ravel()[near]
            order = np.lexsort([square, query])
            point, square = point[order], square[order]
            count = self.counts[point] - (point == own[part][query])
            running, totals = count.cumsum(), np.bincount(query, count).astype(np.intp)
            radius = square[np.searchsorted(running, totals.cumsum() - totals + self.k)][query]
            inside, reached = square < radius * (1 - _TIE), square <= radius * (1 + _TIE)
            places = self.k - np.bincount(query, count * inside)
            share = places / np.bincount(query, count * (reached & ~inside))
            weight = np.where(inside, 1.0, share[query])
            distance = np.where(square <= TOUCHING, 0.0, np.sqrt(square))
            yield (
                part,
                query[reached],
                point[reached],
                distance[reached],
                weight[reached],
                count[reached],
            )


def _within(means: Floats, values: Floats) -> Floats:
    return np.clip(means, values.min(), values.max())

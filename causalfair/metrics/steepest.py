"""The exact Euclidean search for each row's steepest pair, for many rows.

Points lie in tiles, and a tile is skipped where its scores are too near a query's own to beat
that query's best. The other pairs are screened in float32, with every rounding error counted in
the pair's favour. The few that pass are measured in float64, which alone decides.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy.spatial import KDTree

from causalfair.inputs.arrays import Floats, Ints, slices
from causalfair.inputs.cores import in_parallel
from causalfair.metrics.distance import Sums
from causalfair.metrics.pair_kernel import LANES, TILE, UNROLLED, search

_EPSILON = float(np.finfo(np.float32).eps)
_FAINT = 1e-12  # covers the rounding of float64, where the farthest point is at 1
_BOXED_COLUMNS = 4  # in more, boxes around tiles all overlap


class Tiles(NamedTuple):
    """Lengths are in `unit`s from the centre, except in `points`."""

    unit: float
    points: Floats
    middle: Floats  # of a point's scores
    half: Floats  # of their range
    # In the order of the tiles:
    point: Ints
    atom: Ints
    weight: Floats
    norm: Floats  # squared, less the allowance for rounding
    middle32: Floats
    reach32: Floats
    # By tile:
    low: Floats
    high: Floats
    lowest: Floats
    highest: Floats


class Queries(NamedTuple):
    points: Floats
    place: Floats  # along the axes of the boxes
    norm: Floats
    products: Floats  # with each atom, times -2
    score: Floats
    score32: Floats
    noise: Floats  # a gap up to this counts as none
    own: Ints  # the point to leave out, or -1


class Best(NamedTuple):
    """For each query, so far."""

    point: Ints
    steepness: Floats  # the squared ratio; -1 before any pair
    to_beat: Floats  # slightly less, in float32


class Search:
    """Among `points`, whose scores run from `low` to `high`, within [0, 1]."""

    def __init__(
        self, points: Floats, sums: Sums | None, low: Floats, high: Floats, span: float
    ) -> None:
        """No point or query may be more than `span` from another in any coordinate."""
        self.centre, self.unit = points.mean(axis=0), span or 1.0
        middle, half = (high + low) / 2, (high - low) / 2
        self.axes = _axes(points, middle)
        parts = [self._summarised(points[part]) for part in slices(*points.shape)]
        place, norm = (np.concatenate(each) for each in zip(*parts, strict=True))
        if sums is None:
            atom: Ints = np.broadcast_to(np.arange(points.shape[1]), points.shape)
            self.atoms, weight, size = None, (points - self.centre) / self.unit, norm
        else:
            self.atoms, atom, weight = sums.centred(self.unit)
            size = (np.abs(weight) * np.linalg.norm(self.atoms, axis=1)[atom]).sum(axis=1) ** 2
        self.error = (atom.shape[1] + 8) * _EPSILON
        order = KDTree(place, TILE // 4).indices
        starts, padding = np.arange(0, len(order), TILE), ((0, 0), (0, -atom.shape[1] % UNROLLED))
        self.tiles = Tiles(
            unit=self.unit,
            points=np.ascontiguousarray(points),
            middle=middle,
            half=half,
            point=order,
            atom=np.ascontiguousarray(np.pad(atom[order], padding), np.uint32),
            weight=np.ascontiguousarray(np.pad(weight[order], padding), np.float32),
            norm=(norm - self.error * (norm + size) - _FAINT)[order].astype(np.float32),
            middle32=middle[order].astype(np.float32),
            reach32=(half[order] + 2 * _EPSILON).astype(np.float32),
            low=np.minimum.reduceat(place[order], starts) - _FAINT,
            high=np.maximum.reduceat(place[order], starts) + _FAINT,
            lowest=np.minimum.reduceat(low[order], starts),
            highest=np.maximum.reduceat(high[order], starts),
        )

    def partners(
        self, points: Floats, at: Ints, scores: Floats, own: Ints, noise: Floats | None
    ) -> Iterator[tuple[Ints, Ints]]:
        """Some of the queries `points[at]`, and the steepest point for each.

        With `noise`, smaller gaps count as none, and points at no distance are left out.
        """
        strict, floor = noise is not None, np.zeros(len(at)) if noise is None else noise

        def solve(rows: Ints) -> tuple[Ints, Ints]:
            lanes = np.resize(rows, LANES)
            given = np.ascontiguousarray(points[at[lanes]])
            place, norm = self._summarised(given)
            queries = Queries(
                points=given,
                place=place,
                norm=(norm * (1 - 2 * self.error)).astype(np.float32),
                products=self._products(given),
                score=scores[lanes],
                score32=scores[lanes].astype(np.float32),
                noise=floor[lanes],
                own=own[lanes],
            )
            best = Best(np.zeros(LANES, np.intp), np.full(LANES, -1.0), np.zeros(LANES, np.float32))
            order = self._promising(place.mean(axis=0), queries.score.mean())
            search(queries, self.tiles, order, strict, best, _aligned(np.zeros(LANES)))
            return rows, best.point[: len(rows)]

        # Neighbouring queries can skip the same tiles.
        order = KDTree((points @ self.axes)[at], LANES // 4).indices
        return in_parallel(solve, np.split(order, range(LANES, len(order), LANES)), each=32)

    def _promising(self, place: Floats, score: float) -> Ints:
        """The tiles, likeliest first: a steep pair lets more of the rest be skipped."""
        tiles = self.tiles
        apart = np.linalg.norm(place - np.clip(place, tiles.low, tiles.high), axis=1)
        gap = np.maximum(score - tiles.lowest, tiles.highest - score)
        return np.argsort(-gap / (apart + _FAINT))

    def _summarised(self, points: Floats) -> tuple[Floats, Floats]:
        centred = (points - self.centre) / self.unit
        return centred @ self.axes, np.einsum("ij,ij->i", centred, centred)

    def _products(self, points: Floats) -> Any:
        centred = (points - self.centre).T / self.unit
        products = centred if self.atoms is None else self.atoms @ centred
        return _aligned(-2 * products)


def _aligned(values: Floats) -> Floats:
    """A float32 copy that starts on a cache line, so that no vector straddles two."""
    room = np.empty(values.size + 16, np.float32)
    copy = room[-room.ctypes.data % 64 // 4 :][: values.size].reshape(values.shape)
    copy[:] = values
    return copy


def _axes(points: Floats, scores: Floats) -> Floats:
    """Orthonormal directions for the boxes: all, or the one along which scores rise."""
    width = points.shape[1]
    if width <= _BOXED_COLUMNS:
        return np.eye(width)
    slope = (scores - scores.mean()) @ points
    if not slope.any():
        return np.eye(width, 1)
    slope /= np.abs(slope).max()
    return np.asarray(slope[:, None] / np.linalg.norm(slope))

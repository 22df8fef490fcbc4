"""The exact Euclidean search for each row's steepest pair, for many rows.

Points lie in tiles, and a tile is skipped where its scores are too near a query's own to beat
that query's best. The other pairs are screened in float32, with every rounding error counted in
the pair's favour. The few that pass are measured in float64, which alone decides.
"""

from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from causalfair._utils.arrays import Floats, Ints, slices
from causalfair._utils.jit import compiled
from causalfair._utils.progress import progress
from causalfair._utils.threads import in_parallel, n_threads
from causalfair.metrics.distance import AtomSums
from causalfair.metrics.neighbors import TOUCHING

LANES = 256  # queries that meet each point together, in vector registers
TILE = 128  # points that are skipped together
UNROLLED = 4  # terms of an inner product in one pass over the lanes

_EPSILON = float(np.finfo(np.float32).eps)
_FAINT = 1e-12  # covers the rounding of float64, where the farthest point is at 1
_ZEROS = np.zeros(LANES)
_BOXED_COLUMNS = 4  # in more, boxes around tiles all overlap


class Tiles(NamedTuple):
    """The points in tiles. Lengths are in `unit`s from the centre, except in `points`."""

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
    """`LANES` rows whose steepest pairs are sought together."""

    points: Floats
    place: Floats  # along the axes of the boxes
    norm: Floats
    products: Floats  # with each atom, times -2
    score: Floats
    half: Floats  # of the range of scores, where the query is a point
    score32: Floats
    half32: Floats
    noise: Floats  # a gap up to this counts as none
    own: Ints  # the point to leave out, or -1
    strict: bool  # whether to leave out points at no distance


class Best(NamedTuple):
    """The steepest pair that each query has met so far."""

    point: Ints
    steepness: Floats  # the squared ratio; -1 before any pair
    to_beat: Floats  # slightly less, in float32

    @classmethod
    def blank(cls, size: int, steepness: float = -1.0) -> "Best":
        to_beat = np.full(size, max(steepness, 0), np.float32)
        return cls(np.zeros(size, np.intp), np.full(size, steepness), to_beat)


@compiled
def search(
    queries: Queries, tiles: Tiles, order: Ints, best: Best, mirror: Best, work: Floats
) -> None:
    """Improve `best` for `LANES` queries, from the tiles in `order`. `work` is scratch.

    `mirror` holds the same for the tiles' points, and is improved from the same pairs.
    """
    atom, weight, products = tiles.atom, tiles.weight, queries.products
    norms, scores, halves, to_beat = queries.norm, queries.score32, queries.half32, best.to_beat
    for tile in order:
        start, stop = tile * TILE, min((tile + 1) * TILE, len(atom))
        if not _can_improve(queries, tiles, tile, best.steepness, mirror.steepness[start:stop]):
            continue
        for j in range(start, stop):
            # First, in float32: no distance is overstated, and no gap understated.
            norm, middle, reach = tiles.norm[j], tiles.middle32[j], tiles.reach32[j]
            for q in range(LANES):
                work[q] = norms[q] + norm
            for k in range(0, atom.shape[1], UNROLLED):
                a, b, c, d = atom[j, k], atom[j, k + 1], atom[j, k + 2], atom[j, k + 3]
                s, t, u, v = weight[j, k], weight[j, k + 1], weight[j, k + 2], weight[j, k + 3]
                for q in range(LANES):
                    pair = s * products[a, q] + t * products[b, q]
                    work[q] += pair + u * products[c, q] + v * products[d, q]
            passed, own = False, mirror.to_beat[j]
            for q in range(LANES):
                gap = abs(scores[q] - middle) + halves[q] + reach
                passed |= gap * gap >= min(to_beat[q], own) * work[q]
            for q in range(LANES if passed else 0):
                gap = abs(scores[q] - middle) + halves[q] + reach
                if gap * gap >= min(to_beat[q], mirror.to_beat[j]) * work[q]:
                    found = _steepness(queries, q, tiles, tiles.point[j])
                    _keep(best, q, found, tiles.point[j])
                    _keep(mirror, j, found, queries.own[q])


@compiled
def _steepness(queries: Queries, q: int, tiles: Tiles, point: int) -> float:
    """A pair's squared ratio, in float64 and from differences; -2 if it does not count."""
    square = 0.0
    for k in range(tiles.points.shape[1]):
        difference = queries.points[q, k] - tiles.points[point, k]
        square += difference * difference
    if point == queries.own[q] or (queries.strict and square <= TOUCHING):
        return -2.0
    gap = abs(queries.score[q] - tiles.middle[point]) + (queries.half[q] + tiles.half[point])
    square = max(square / tiles.unit / tiles.unit, TOUCHING)
    return 0.0 if gap <= queries.noise[q] else float(gap * gap / square)


@compiled
def _keep(best: Best, i: int, found: float, point: int) -> None:
    """Record a pair if it is steeper than the best. Of equals, the first point wins."""
    if found > best.steepness[i] or (found == best.steepness[i] and point < best.point[i]):
        best.steepness[i], best.point[i] = found, point
        best.to_beat[i] = min(found * (1 - 1e-5), 1e30)


@compiled
def _can_improve(queries: Queries, tiles: Tiles, tile: int, ours: Floats, its: Floats) -> bool:
    """Whether some query's widest gap to a tile, over its distance to the box, is steep enough."""
    weakest = its[0]
    for steepness in its:
        weakest = min(weakest, steepness)
    for q in range(LANES):
        gap = max(queries.score[q] - tiles.lowest[tile], tiles.highest[tile] - queries.score[q])
        gap, square, least = gap + queries.half[q], 0.0, min(ours[q], weakest)
        for k in range(tiles.low.shape[1]):
            at = queries.place[q, k]
            apart = max(tiles.low[tile, k] - at, at - tiles.high[tile, k], 0.0)
            square += apart * apart
        if least < 0 or (gap > queries.noise[q] and gap * gap >= least * square):
            return True
    return False


# Preparing the tiles and queries


class TiledPairSearch:
    """Finds steepest pairs among `points`, whose scores run from `low` to `high` in [0, 1]."""

    def __init__(
        self, points: Floats, sums: AtomSums | None, low: Floats, high: Floats, span: float
    ) -> None:
        """Sort the points into tiles. No two points or queries may differ by over `span`."""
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
            starts = np.arange(0, atom.size + 1, atom.shape[1])
            shape, self.gram = (len(atom), len(self.atoms)), self.atoms @ self.atoms.T
            self.terms = sparse.csr_array((weight.ravel(), atom.ravel(), starts), shape)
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
            reach32=(half[order] + 4 * _EPSILON).astype(np.float32),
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
        remaining = np.arange(len(at))
        plain = (own >= 0) & (self.tiles.half[own] == 0)
        # In few columns, a query skips more tiles on its own than a mirror would save.
        # With equal scores any pair is the steepest, and the threads' timing would pick it.
        mutual = points.shape[1] > _BOXED_COLUMNS and np.ptp(self.tiles.middle) > 0
        if noise is None and mutual and plain.sum() > len(self.tiles.point) / 2:
            yield remaining[plain], self._among_themselves()[own[plain]]
            remaining = remaining[~plain]
        unbeatable = Best.blank(len(self.tiles.point), np.inf)

        def solve(rows: Ints) -> tuple[Ints, Ints]:
            lanes, best = np.resize(rows, LANES), Best.blank(LANES)
            floor = None if noise is None else noise[lanes]
            queries = self._queries(points[at[lanes]], scores[lanes], own[lanes], noise=floor)
            search(
                queries, self.tiles, self._promising(queries), best, unbeatable, _aligned(_ZEROS)
            )
            return rows, best.point[: len(rows)]

        if len(remaining):  # neighbouring queries can skip the same tiles
            order = remaining[KDTree((points @ self.axes)[at[remaining]], LANES // 4).indices]
            yield from in_parallel(solve, np.split(order, range(LANES, len(order), LANES)), each=32)

    def _among_themselves(self) -> Ints:
        """Each point's steepest other, from one look at each pair."""
        tiles, size = self.tiles, len(self.tiles.point)
        mirrors = [Best.blank(size) for _ in range(n_threads())]
        idle = deque(mirrors)  # a thread borrows one, so that no two write to the same

        def solve(start: int) -> None:
            lanes, mirror = np.resize(np.arange(start, min(start + LANES, size)), LANES), idle.pop()
            own, best = tiles.point[lanes], Best._make(each[lanes] for each in mirror)
            queries = self._queries(tiles.points[own], tiles.middle[own], own, half=tiles.half[own])
            order = self._promising(queries)
            search(queries, tiles, order[order >= start // TILE], best, mirror, _aligned(_ZEROS))
            for whole, part in zip(mirror, best, strict=True):
                whole[lanes] = part
            idle.append(mirror)

        # In sorted order, a point's best pair would improve with nearly every block.
        starts = np.random.default_rng(0).permutation(np.arange(0, size, LANES)).tolist()
        with progress(len(starts), "Comparing pairs", "block") as bar:
            for _ in in_parallel(solve, starts, most_threads=len(mirrors), each=32):
                bar.update()
        point, steepness, _ = map(np.array, zip(*mirrors, strict=True))
        partner = np.where(steepness == steepness.max(axis=0), point, size).min(axis=0)
        return np.asarray(partner[np.argsort(tiles.point)])

    def _queries(
        self,
        points: Floats,
        scores: Floats,
        own: Ints,
        *,
        half: Floats = _ZEROS,
        noise: Floats | None = None,
    ) -> Queries:
        """Lay out one batch of queries for the kernel."""
        place, norm = self._summarised(points)
        products = (points - self.centre).T / self.unit
        if self.atoms is not None:
            known = (own >= 0).all()  # the queries are then sums of atoms themselves
            products = (self.terms[own] @ self.gram).T if known else self.atoms @ products
        return Queries(
            points=np.ascontiguousarray(points),
            place=place,
            norm=_aligned(norm * (1 - 2 * self.error)),
            products=_aligned(-2 * products),
            score=scores,
            half=half,
            score32=_aligned(scores),
            half32=_aligned(half),
            noise=_ZEROS if noise is None else noise,
            own=own,
            strict=noise is not None,
        )

    def _promising(self, queries: Queries) -> Ints:
        """Order the tiles, likeliest first: a steep pair lets more of the rest be skipped."""
        tiles, place, score = self.tiles, queries.place.mean(axis=0), queries.score.mean()
        apart = np.linalg.norm(place - np.clip(place, tiles.low, tiles.high), axis=1)
        gap = np.maximum(score - tiles.lowest, tiles.highest - score)
        return np.argsort(-gap / (apart + _FAINT))

    def _summarised(self, points: Floats) -> tuple[Floats, Floats]:
        """Give each point's place along the boxes' axes, and its squared length."""
        centred = (points - self.centre) / self.unit
        return centred @ self.axes, np.einsum("ij,ij->i", centred, centred)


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

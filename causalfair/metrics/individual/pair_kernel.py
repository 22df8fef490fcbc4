"""The inner loop of the Euclidean search for each row's steepest pair; see `tiled_search.py`."""

from typing import NamedTuple

import numpy as np

from causalfair._utils.arrays import Floats, Ints
from causalfair._utils.jit import compiled
from causalfair.metrics.geometry.pairwise import TOUCHING

LANES = 256  # queries that meet each point together, in vector registers
TILE = 128  # points that are skipped together
UNROLLED = 4  # terms of an inner product in one pass over the lanes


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
    half: Floats  # of the range of scores, where the query is a point
    score32: Floats
    half32: Floats
    noise: Floats  # a gap up to this counts as none
    own: Ints  # the point to leave out, or -1
    strict: bool  # whether to leave out points at no distance


class Best(NamedTuple):
    """For each query, so far."""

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

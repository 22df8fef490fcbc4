"""The inner loop of the Euclidean search for each row's steepest pair; see `steepest.py`."""

from typing import TYPE_CHECKING

from causalfair.inputs.arrays import Floats, Ints
from causalfair.inputs.compiled import compiled
from causalfair.metrics.blocks import TOUCHING

if TYPE_CHECKING:
    from causalfair.metrics.steepest import Best, Queries, Tiles

LANES = 256  # queries that meet each point together, in vector registers
TILE = 128  # points that are skipped together
UNROLLED = 4  # terms of an inner product in one pass over the lanes


@compiled
def search(
    queries: "Queries", tiles: "Tiles", order: Ints, strict: bool, best: "Best", squares: Floats
) -> None:
    """Fill `best` for `LANES` queries, visiting the tiles in `order`. `squares` is scratch."""
    atom, weight, products = tiles.atom, tiles.weight, queries.products
    norms, scores, to_beat = queries.norm, queries.score32, best.to_beat
    for tile in order:
        if not _can_improve(queries, tiles, tile, best.steepness):
            continue
        for j in range(tile * TILE, min((tile + 1) * TILE, len(atom))):
            # First, in float32: no distance is overstated, and no gap understated.
            norm, middle, reach = tiles.norm[j], tiles.middle32[j], tiles.reach32[j]
            for q in range(LANES):
                squares[q] = norms[q] + norm
            for k in range(0, atom.shape[1], UNROLLED):
                a, b, c, d = atom[j, k], atom[j, k + 1], atom[j, k + 2], atom[j, k + 3]
                s, t, u, v = weight[j, k], weight[j, k + 1], weight[j, k + 2], weight[j, k + 3]
                for q in range(LANES):
                    pair = s * products[a, q] + t * products[b, q]
                    squares[q] += pair + u * products[c, q] + v * products[d, q]
            passed = False
            for q in range(LANES):
                gap = abs(scores[q] - middle) + reach
                squares[q] = gap * gap - to_beat[q] * squares[q]
                passed |= squares[q] >= 0
            for q in range(LANES if passed else 0):
                if squares[q] >= 0:
                    _measure(queries, q, tiles, tiles.point[j], strict, best)


@compiled
def _measure(
    queries: "Queries", q: int, tiles: "Tiles", point: int, strict: bool, best: "Best"
) -> None:
    """Keep the pair if its ratio, in float64 and from differences, is the query's best."""
    square = 0.0
    for k in range(tiles.points.shape[1]):
        difference = queries.points[q, k] - tiles.points[point, k]
        square += difference * difference
    if point == queries.own[q] or (strict and square <= TOUCHING):
        return
    gap = abs(queries.score[q] - tiles.middle[point]) + tiles.half[point]
    square = max(square / tiles.unit / tiles.unit, TOUCHING)
    found = 0.0 if gap <= queries.noise[q] else gap * gap / square
    if found > best.steepness[q] or (found == best.steepness[q] and point < best.point[q]):
        best.steepness[q], best.point[q] = found, point
        best.to_beat[q] = min(found * (1 - 1e-5), 1e30)


@compiled
def _can_improve(queries: "Queries", tiles: "Tiles", tile: int, steepness: Floats) -> bool:
    """Whether some query's widest gap to a tile, over its distance to the box, is steep enough."""
    for q in range(LANES):
        gap = max(queries.score[q] - tiles.lowest[tile], tiles.highest[tile] - queries.score[q])
        square = 0.0
        for k in range(tiles.low.shape[1]):
            at = queries.place[q, k]
            apart = max(tiles.low[tile, k] - at, at - tiles.high[tile, k], 0.0)
            square += apart * apart
        if steepness[q] < 0 or (gap > queries.noise[q] and gap * gap >= steepness[q] * square):
            return True
    return False

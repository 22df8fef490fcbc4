"""The exact Euclidean search for each row's steepest pair, for many rows.

Similar rows share a tile, and a row skips every tile that is too far away, or too near in score,
to beat its best pair. The other pairs are screened in float32, with every rounding error counted
in the pair's favour. The few that pass are measured in float64, which alone decides.
"""

from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from causalfair._utils.arrays import Bools, Floats, Ints, slices
from causalfair._utils.jit import compiled
from causalfair._utils.progress import progress
from causalfair._utils.threads import in_parallel, n_threads
from causalfair.metrics.neighbors import TOUCHING, PointCloud

TILE = 256  # the most rows that are met together, in vector registers
VECTOR = 32  # a tile is padded to a multiple of this, since a loop's remainder is slow
UNROLLED = 4  # terms of an inner product in one pass over a tile
RUN = 256  # rows whose distances to a tile are bounded together

_SMALLEST_TILE = 32  # rare values would otherwise be split off one by one
_GLANCE = 256  # pairs of rows that choose the column to split by
_TILES_PER_TASK = 8
_EPSILON = float(np.finfo(np.float32).eps)
# Where the farthest point is near 1, these cover the rounding of float64:
_SLIGHT = 1e-9  # in a length
_FAINT = 1e-12  # in a squared length
_STEEP = np.float32(1e30)  # leaves room to multiply in float32


class Cases(NamedTuple):
    """Rows with a point and a score. Some ask for their steepest pair, and some can be in one."""

    point: Ints
    score: Floats  # from 0 to 1
    noise: Floats  # a gap up to this counts as none
    asks: Bools
    answers: Bools


class Rows(NamedTuple):
    """The cases, each as two parts at right angles: numbers, and a sum of one atom per label.

    Lengths are in `unit`s from the mean, except in `points`.
    """

    points: Floats
    unit: float
    gram: Floats  # the atoms' inner products
    label: Ints  # the column of `atom` in which each atom is found
    error: float  # the most that float32 loses in a sum, relative to the size of its terms
    strict: bool  # whether to leave out pairs at no distance
    # By row:
    point: Ints
    score: Floats
    noise: Floats
    score32: Floats
    norm: Floats  # squared, less the allowance for rounding
    label_norm: Floats  # the same, without the numbers
    term: Ints  # the lines of a tile's products that add up to the row's own
    weight: Floats  # of each of those
    # By column, then by row:
    numbers: Floats
    atom: Ints


class Askers(NamedTuple):
    """A range of rows that ask, and the atoms among them."""

    start: int
    stop: int
    atoms: Ints

    @classmethod
    def of(cls, rows: Rows, start: int, stop: int) -> "Askers":
        return cls(start, stop, np.flatnonzero(np.bincount(rows.atom[:, start:stop].ravel())))


class Best(NamedTuple):
    """The steepest pair that each row has met so far."""

    point: Ints  # -1 before any
    steepness: Floats  # the squared ratio
    # Threads share these two. An outdated value only makes one of them skip less.
    to_beat: Floats  # slightly less, in float32; infinite for a row that seeks no more
    awaited: Bools  # the rows that answer, until their tile has met all the others


@compiled
def search(rows: Rows, tile: Ints, askers: Askers, best: Best, room: Floats) -> None:
    """Improve `best` for some rows, from their pairs with those of a tile. `room` is scratch."""
    start, stop, atoms = askers
    floor = _tabulate(rows, tile, atoms, room[4:])
    others, awaited = _hopeful(rows, tile, start, stop, floor, best.to_beat), best.awaited
    # Where little can be skipped, it is quicker to skip nothing and use each pair for both rows.
    mutual = stop - start == len(awaited) and 2 * awaited[others].sum() > awaited.sum()
    if mutual:
        met = awaited.copy()
        met[others] = True
        others = np.flatnonzero(met)
    _meet(rows, tile, others, mutual, best, room)
    if mutual:
        for j in tile:
            awaited[j], best.to_beat[j] = False, np.inf


@compiled
def _tabulate(rows: Rows, tile: Ints, atoms: Ints, products: Floats) -> Floats:
    """Write -2 times the tile's inner products with `atoms`, and then with the numbers' axes.

    Give each atom's floor. With a row's `label_norm`, the floors of its atoms add up to at most
    the squared distance between its labels and any in the tile.
    """
    gram, n_labels, width = rows.gram, len(rows.atom), len(tile)
    picked, own = np.empty((n_labels, width), np.uint32), np.zeros((n_labels, width))
    for q, j in enumerate(tile):
        for k in range(n_labels):
            picked[k, q] = rows.atom[k, j]
            for other in range(n_labels):
                own[k, q] += gram[rows.atom[k, j], rows.atom[other, j]]
        for k in range(len(rows.numbers)):
            products[len(gram) + k, q] = -2 * rows.numbers[k, j]
    floor, product = np.empty(len(gram), np.float32), np.empty(width)
    for a in atoms:
        product[:], least, label = 0, np.inf, rows.label[a]
        for k in range(n_labels):
            for q in range(width):
                product[q] -= 2 * gram[a, picked[k, q]]
        for q in range(width):
            products[a, q], least = product[q], min(least, own[label, q] + product[q])
        floor[a] = least - rows.error * abs(least)
    return floor


@compiled
def _hopeful(rows: Rows, tile: Ints, start: int, stop: int, floor: Floats, to_beat: Floats) -> Ints:
    """List the rows whose widest gap to a tile, over their least distance, is steep enough."""
    width, lowest, highest = len(rows.numbers), np.inf, -np.inf
    low, high = np.full(width, np.inf, np.float32), np.full(width, -np.inf, np.float32)
    for j in tile:
        lowest, highest = min(lowest, rows.score[j]), max(highest, rows.score[j])
        for k in range(width):
            value = rows.numbers[k, j]
            margin = 4 * _EPSILON * abs(value) + _SLIGHT
            low[k], high[k] = min(low[k], value - margin), max(high[k], value + margin)
    below, above = np.float32(lowest - 2 * _EPSILON), np.float32(highest + 2 * _EPSILON)
    square, steep = np.empty(RUN, np.float32), np.empty(RUN, np.bool_)
    found, count = np.empty(stop - start, np.intp), 0
    for first in range(start, stop, RUN):
        run = slice(first, min(first + RUN, stop))
        norms, scores, bars = rows.label_norm[run], rows.score32[run], to_beat[run]
        size, passed = len(norms), False
        for i in range(size):
            square[i] = norms[i]
        for k in range(len(rows.atom)):
            atoms = rows.atom[k][run]
            for i in range(size):
                square[i] += floor[atoms[i]]
        for i in range(size):
            square[i] = max(square[i], np.float32(0))
        for k in range(width):
            values, least, most = rows.numbers[k][run], low[k], high[k]
            for i in range(size):
                apart = values[i] - min(max(values[i], least), most)
                square[i] += apart * apart
        for i in range(size):
            gap = max(scores[i] - below, above - scores[i])
            steep[i] = gap * gap >= bars[i] * square[i]
            passed |= steep[i]
        for i in range(size if passed else 0):
            if steep[i]:
                score, found[count] = rows.score[first + i], first + i
                count += max(score - lowest, highest - score) > rows.noise[first + i]
    return found[:count]


@compiled
def _meet(rows: Rows, tile: Ints, others: Ints, mutual: bool, best: Best, room: Floats) -> None:
    """Improve `best` for `others` from their pairs with a tile, and if `mutual` for the tile."""
    term, weight, reach = rows.term, rows.weight, np.float32(4 * _EPSILON)
    square, norms, scores, bars, products = room[0], room[1], room[2], room[3], room[4:]
    width = -(-len(tile) // VECTOR) * VECTOR
    norms[:], bars[:] = np.inf, _STEEP
    for q, j in enumerate(tile):
        norms[q], scores[q] = rows.norm[j], rows.score32[j]
        if mutual:
            bars[q] = min(best.to_beat[j], _STEEP)
    for i in others:
        # First, in float32: no distance is overstated, and no gap understated.
        norm, score, bar = rows.norm[i], rows.score32[i], min(best.to_beat[i], _STEEP)
        for q in range(width):
            square[q] = norms[q] + norm
        for k in range(term.shape[1]):
            a, b, c, d = term[i, k, 0], term[i, k, 1], term[i, k, 2], term[i, k, 3]
            s, t, u, v = weight[i, k, 0], weight[i, k, 1], weight[i, k, 2], weight[i, k, 3]
            for q in range(width):
                pair = s * products[a, q] + t * products[b, q]
                square[q] += pair + u * products[c, q] + v * products[d, q]
        passed = False
        for q in range(width):
            gap = abs(scores[q] - score) + reach
            passed |= gap * gap >= min(bars[q], bar) * square[q]
        for q in range(len(tile) if passed else 0):
            gap = abs(scores[q] - score) + reach
            if gap * gap >= min(bars[q], bar) * square[q]:
                j = tile[q]
                found, gap = _steepness(rows, i, j), abs(rows.score[i] - rows.score[j])
                if gap > rows.noise[i]:
                    _keep(best, i, rows.point[j], found, rows.error)
                    bar = min(best.to_beat[i], _STEEP)
                if mutual and best.awaited[i] and gap > rows.noise[j]:
                    _keep(best, j, rows.point[i], found, rows.error)
                    bars[q] = min(best.to_beat[j], _STEEP)


@compiled
def _steepness(rows: Rows, i: int, j: int) -> float:
    """A pair's squared ratio, in float64 and from differences; 0 if it does not count."""
    one, other, gap, square = rows.point[i], rows.point[j], rows.score[i] - rows.score[j], 0.0
    if one == other or gap == 0:
        return 0.0
    for k in range(rows.points.shape[1]):
        difference = rows.points[one, k] - rows.points[other, k]
        square += difference * difference
    if rows.strict and square <= TOUCHING:
        return 0.0
    return float(gap * gap / max(square / rows.unit / rows.unit, TOUCHING))


@compiled
def _keep(best: Best, i: int, point: int, found: float, error: float) -> None:
    """Record a pair if it is steeper than the best. Of equals, the first point wins."""
    if found > best.steepness[i] or (found == best.steepness[i] and point < best.point[i]):
        best.steepness[i], best.point[i] = found, point
        best.to_beat[i] = max(best.to_beat[i], min(found * (1 - 4 * error), float(_STEEP)))


# Preparing the rows and tiles


def steepest_points(cloud: PointCloud, cases: Cases, strict: bool) -> Ints:
    """Find the other point that is steepest from each case that asks; -1 if none has a gap.

    If `strict`, points at no distance are left out.
    """
    numbers, atoms, atom = cloud.parts()
    clusters = _clusters(numbers[cases.point], atoms, atom[cases.point], cases.answers)
    order = np.concatenate(clusters)
    order = order[np.argsort(~cases.asks[order], kind="stable")]
    place, ordered = np.argsort(order), Cases._make(each[order] for each in cases)
    rows = _laid_out(cloud.points, numbers, atoms, atom, ordered, strict)
    tiles = [place[each[cases.answers[each]]] for each in clusters]
    edges = np.cumsum([0, *(cases.asks[each].sum() for each in clusters)]).tolist()

    # A steep pair lets more of the rest be skipped. So each row starts in its own cluster, and
    # then meets the tiles with the most unusual scores.
    near = [(tile, Askers.of(rows, *edges[i : i + 2])) for i, tile in enumerate(tiles)]
    unusual, everyone = np.abs(rows.score - rows.score.mean()), Askers.of(rows, 0, edges[-1])
    far = [(tile, everyone) for tile in sorted(tiles, key=lambda tile: -unusual[tile].max())]
    return np.asarray(_searched(rows, ordered, near + far)[place[cases.asks]])


def _searched(rows: Rows, cases: Cases, steps: Sequence[tuple[Ints, Askers]]) -> Ints:
    """Share out the steps of `search` among threads, and give each row's steepest point."""
    size, lines = len(rows.point), 4 + len(rows.gram) + len(rows.numbers)
    shared = np.where(cases.asks, 0, np.inf).astype(np.float32), cases.answers.copy()
    bests = [Best(np.full(size, -1), np.zeros(size), *shared) for _ in range(n_threads())]
    idle = deque((best, _aligned(lines)) for best in bests)  # so that no two write to the same

    def solve(part: slice) -> None:
        own = idle.pop()
        for step in steps[part]:
            search(rows, *step, *own)
        idle.append(own)

    tasks = slices(len(steps), 1, _TILES_PER_TASK)
    with progress(len(tasks), "Comparing pairs", "block") as bar:
        for _ in in_parallel(solve, tasks, most_threads=len(bests), each=16):
            bar.update()
    point, steepness = np.array([b.point for b in bests]), np.array([b.steepness for b in bests])
    return np.asarray(np.where(steepness == steepness.max(axis=0), point, point.max()).min(axis=0))


def _clusters(numbers: Floats, atoms: Floats, atom: Ints, counted: Bools) -> Sequence[Ints]:
    """Halve the rows by the column that varies most, until a tile can hold those `counted`."""
    commonest = np.argsort(-np.bincount(atom.ravel(), minlength=len(atoms)), kind="stable")
    keys, gram = np.vstack([np.argsort(commonest)[atom.T], numbers.T]), atoms @ atoms.T
    pending, clusters, rng = [np.arange(len(counted))], [], np.random.default_rng(0)
    while pending:
        rows = pending.pop()
        if (count := np.count_nonzero(counted[rows])) <= TILE:
            clusters.append(rows)
            continue
        one, other = rows[rng.integers(len(rows), size=(2, _GLANCE))]
        a, b = atom[one], atom[other]
        squares = gram[a, a] + gram[b, b] - 2 * gram[a, b], (numbers[one] - numbers[other]) ** 2
        key = keys[np.hstack(squares).sum(axis=0).argmax()]
        rows = rows[np.argsort(key[rows])]
        # Full tiles are the quickest to meet, but those with one label are more often skipped.
        at, middle = np.flatnonzero(counted[rows]), -(-count // TILE) // 2 * TILE
        changes = np.flatnonzero(np.diff(key[rows[at]])) + 1
        cut = changes[np.abs(changes - middle).argmin()] if len(changes) else middle
        cut = at[min(max(cut, _SMALLEST_TILE), count - _SMALLEST_TILE)]
        pending += [rows[cut:], rows[:cut]]
    return clusters


def _laid_out(
    points: Floats, numbers: Floats, atoms: Floats, atom: Ints, cases: Cases, strict: bool
) -> Rows:
    """Lay out the cases for the kernel."""
    atom, numbers = atom[cases.point], numbers[cases.point]
    length = np.linalg.norm(atoms, axis=1)[atom].sum(axis=1)
    unit = float(max(np.abs(numbers).max(initial=0), length.max())) or 1.0
    numbers, gram = numbers / unit, (atoms / unit) @ (atoms / unit).T
    term = np.c_[atom, np.broadcast_to(len(gram) + np.arange(numbers.shape[1]), numbers.shape)]
    weight, error = np.c_[np.ones(atom.shape), numbers], (term.shape[1] + 8) * _EPSILON
    padding, shape = ((0, 0), (0, -term.shape[1] % UNROLLED)), (len(term), -1, UNROLLED)
    label_norm = -2 * error * (length / unit) ** 2 - _FAINT
    label = np.zeros(len(gram), np.intp)
    for k, own in enumerate(atom.T):
        label[own] = k
        label_norm += gram[own[:, None], atom].sum(axis=1)
    return Rows(
        points=np.ascontiguousarray(points),
        unit=unit,
        gram=gram,
        label=label,
        error=error,
        strict=strict,
        point=cases.point,
        score=cases.score,
        noise=cases.noise,
        score32=cases.score.astype(np.float32),
        norm=(label_norm + (1 - 2 * error) * (numbers**2).sum(axis=1)).astype(np.float32),
        label_norm=label_norm.astype(np.float32),
        term=np.pad(np.ascontiguousarray(term, np.uint32), padding).reshape(shape),
        weight=np.pad(np.ascontiguousarray(weight, np.float32), padding).reshape(shape),
        numbers=np.ascontiguousarray(numbers.T, np.float32),
        atom=np.ascontiguousarray(atom.T, np.uint32),
    )


def _aligned(lines: int) -> Floats:
    """Zeros for a tile that start on a cache line, so that no vector straddles two."""
    room = np.zeros(lines * TILE + 16, np.float32)
    return room[-room.ctypes.data % 64 // 4 :][: lines * TILE].reshape(lines, TILE)

"""Squared distances between two sets of points, a few rows at a time."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist

from causalfair._utils.arrays import Floats, Ints
from causalfair.inputs.errors import InputError

MAX_POINTS = 250_000
TOUCHING = 1e-300  # stands for a squared distance of zero, so that equal scores give 0, not NaN
_BLOCK_PAIRS = 8_000_000  # for one matrix product
_CACHED_PAIRS = 64_000  # for the arithmetic on it


def squared_distances(
    queries: Floats, points: Floats, norm: Any, skip: Ints | None = None
) -> Iterator[tuple[slice, Floats]]:
    """Some queries, and their squared distances; infinite to the point in `skip`, unless -1."""
    size, slab = (max(1, pairs // len(points)) for pairs in (_BLOCK_PAIRS, _CACHED_PAIRS))
    euclidean = norm == "euclidean"
    if euclidean:
        centre = points.mean(axis=0)
        a, b = queries - centre, points - centre
        norms, others = (a**2).sum(axis=1), (b**2).sum(axis=1)
        left = np.c_[-2 * a, norms, np.ones(len(a))]
        right = np.c_[b, np.ones(len(b)), others].T.copy()
        block = np.empty((min(size, len(a)), len(b)))
    else:
        measure, size = _measure(queries, points, norm), max(1, size // 16)
    for start in range(0, len(queries), size):
        rows = slice(start, min(start + size, len(queries)))
        if euclidean:
            squares = np.matmul(left[rows], right, out=block[: rows.stop - start])
        else:
            squares = np.maximum(measure(rows) ** 2, TOUCHING)
        if skip is not None:
            present = np.flatnonzero(skip[rows] >= 0)
            squares[present, skip[rows][present]] = np.inf
        for first in range(0, len(squares), slab):
            part = squares[first : first + slab]
            rows = slice(start + first, start + first + len(part))
            if euclidean:
                _mend_close_pairs(part, queries[rows], points, 1e-6 * norms[rows] + TOUCHING)
            yield rows, part


def paired_distances(first: Floats, second: Floats, norm: Any) -> Floats:
    """The distance from each point of `first` to the one beside it in `second`."""
    if callable(norm):
        pairs = zip(first, second, strict=True)
        return np.array([_checked(u[None], v[None], norm)[0, 0] for u, v in pairs])
    order = {"euclidean": 2, "cityblock": 1, "chebyshev": np.inf}[norm]
    return np.asarray(np.linalg.norm(first - second, order, axis=1))


def _mend_close_pairs(squares: Floats, queries: Floats, points: Floats, limits: Floats) -> None:
    """A matrix product loses close pairs to cancellation, and those matter most."""
    for i in np.flatnonzero(squares.min(axis=1) <= limits):
        close = np.flatnonzero(squares[i] <= limits[i])
        squares[i, close] = np.maximum(((points[close] - queries[i]) ** 2).sum(axis=1), TOUCHING)


def _measure(queries: Floats, points: Floats, norm: Any) -> Callable[[slice], Floats]:
    if norm != "cityblock":
        return lambda rows: _checked(queries[rows], points, norm)
    # One-hot columns are many, and a matrix product adds up their mismatches far faster.
    both = np.vstack([queries, points])
    low, high = both.min(axis=0), both.max(axis=0)
    two = ((both == low) | (both == high)).all(axis=0)
    a, b, step = (queries > low)[:, two], (points > low)[:, two], (high - low)[two]
    left, right = np.c_[a, ~a].astype(float), np.c_[~b * step, b * step].T.copy()
    rest = np.ascontiguousarray(points[:, ~two])
    return lambda rows: left[rows] @ right + cdist(queries[rows, ~two], rest, norm)


def _checked(queries: Floats, points: Floats, norm: Any) -> Floats:
    distances: Floats = cdist(queries, points, norm)
    if not (distances >= 0).all():
        raise InputError("`metric` gave a negative or missing distance.")
    return distances

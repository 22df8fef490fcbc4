"""Turning a plan between training rows into a map that any row can use."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import Any

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from causalfair._utils.arrays import Bools, Floats, Ints, distinct_rows, steady
from causalfair._utils.threads import in_parallel
from causalfair._utils.weights import sorted_with
from causalfair.engines.transport.maps import GaussianMap, Options
from causalfair.engines.transport.solver import Solver
from causalfair.inputs.columns import Column, coordinates

_MAX_NEIGHBORS = 20
_ROWS_PER_NEIGHBOR = 30
_BATCHES_IN_LIMIT = 8  # small ones, since the time of a solve grows faster than its size
_NEGLIGIBLE = 1e-5  # of a row's mass


class Cloud:
    """A group's rows, with duplicates merged into anchors. A pattern is the discrete part."""

    def __init__(
        self,
        columns: Sequence[Column],
        smooth: Bools,
        rows: Floats,
        weights: Floats,
        given: Floats | None = None,
    ) -> None:
        """`weights` balance the groups, and `given` are the rows' own."""
        self.columns, self.smooth = tuple(columns), smooth
        weighted, self.given = sorted_with(np.column_stack([rows, weights]), given)
        self.rows, self.weights = weighted[:, :-1], weighted[:, -1]
        if self.given is not None:
            self.weights = self.weights * self.given
        first, self.anchor = distinct_rows(self.rows)
        self.values = self.rows[first]
        self.points = coordinates(columns, self.values)
        first, self.pattern = distinct_rows(self.values[:, ~smooth])
        self.patterns = self.values[first][:, ~smooth]

    def batch(self, index: int, n_batches: int) -> tuple[Ints, Floats]:
        """Every n-th of the sorted rows, so that each batch resembles the whole."""
        anchors, codes = np.unique(self.anchor[index::n_batches], return_inverse=True)
        return anchors, np.bincount(codes, self.weights[index::n_batches]).astype(float)


@dataclass(frozen=True)
class _Flows:
    """The mass that goes from an anchor to a pattern, and its sum of the smooth columns."""

    anchor: Ints
    pattern: Ints
    sums: Floats  # the mass, then the smooth columns

    @classmethod
    def of(cls, plan: Any, anchors: Ints, target: Cloud, reached: Ints) -> "_Flows":
        patterns, column = np.unique(target.pattern[reached], return_inverse=True)

        def by_pattern(weights: Floats) -> Any:
            return plan @ sparse.csr_array((weights, (np.arange(len(column)), column)))

        mass = by_pattern(np.ones(len(column)))
        if sparse.issparse(mass):
            i, j = mass.nonzero()
        else:
            i, j = np.nonzero(mass > _NEGLIGIBLE * mass.sum(axis=1, keepdims=True))
        tables = [mass, *map(by_pattern, target.values[reached][:, target.smooth].T)]
        sums = np.column_stack([np.asarray(table[i, j]).ravel() for table in tables])
        return cls(anchors[i], patterns[j], sums)

    @classmethod
    def merged(cls, parts: Sequence["_Flows"]) -> "_Flows":
        """One entry for each anchor and pattern, in that order."""
        anchor = np.concatenate([part.anchor for part in parts]).astype(np.intp)
        pattern = np.concatenate([part.pattern for part in parts])
        width = pattern.max() + 1
        keys, entry = np.unique(anchor * width + pattern, return_inverse=True)
        sums = [np.bincount(entry, each) for each in np.vstack([part.sums for part in parts]).T]
        return cls(keys // width, keys % width, np.column_stack(sums))


class Matching:
    """Sends a row where the plan sends its nearest anchors.

    Discrete columns take the values of the matched rows. Smooth columns take the Gaussian map
    plus the neighbours' mean departure from it, which averages out the noise of a matching.
    """

    def __init__(self, source: Cloud, target: Cloud, flows: _Flows) -> None:
        self.columns, self.smooth = columns, smooth = source.columns, source.smooth
        self.anchors, self.own_pattern, self.patterns = (
            source.values,
            source.pattern,
            target.patterns,
        )
        smooth_columns = [column for column, chosen in zip(columns, smooth, strict=True) if chosen]
        ends = source.rows[:, smooth], target.rows[:, smooth]
        self.slope = GaussianMap.between(smooth_columns, *ends, (source.given, target.given)).matrix
        linear = flows.sums[:, [0]] * (source.values[:, smooth] @ self.slope)[flows.anchor]
        departures = flows.sums - np.pad(linear, ((0, 0), (1, 0)))
        self.flows = _Flows(flows.anchor, flows.pattern, departures)
        self.starts = np.searchsorted(flows.anchor, np.arange(len(source.values) + 1))
        self.tree = KDTree(steady(source.points))
        wanted = len(source.values) // _ROWS_PER_NEIGHBOR if smooth.any() else 1
        self.n_neighbors = max(1, min(_MAX_NEIGHBORS, wanted))

    def __call__(self, values: Floats) -> Options:
        if self.smooth.all() and len(self.smooth) == 1:
            return self._along_a_line(values)
        points = steady(coordinates(self.columns, values))
        near = self.tree.query(points, k=list(range(1, self.n_neighbors + 1)))[1]
        query, rank = np.nonzero(self.own_pattern[near] == self.own_pattern[near[:, [0]]])
        anchor = near[query, rank]
        sizes = self.starts[anchor + 1] - self.starts[anchor]
        entry = np.arange(sizes.sum()) + np.repeat(
            self.starts[anchor] - sizes.cumsum() + sizes, sizes
        )
        flows = _Flows.merged(
            [_Flows(query.repeat(sizes), self.flows.pattern[entry], self.flows.sums[entry])]
        )
        moved, own = values[flows.anchor], self.anchors[near[flows.anchor, 0]][:, ~self.smooth]
        matched = self.patterns[flows.pattern]
        # Where the anchor keeps a value, a new person who differs from it keeps their own.
        moved[:, ~self.smooth] = np.where(matched == own, moved[:, ~self.smooth], matched)
        departure = flows.sums[:, 1:] / flows.sums[:, [0]]
        moved[:, self.smooth] = moved[:, self.smooth] @ self.slope + departure
        return Options(flows.anchor, moved, flows.sums[:, 0])

    def _along_a_line(self, values: Floats) -> Options:
        """Interpolation keeps the map increasing, and exact at the anchors."""
        departures = self.flows.sums[:, 1] / self.flows.sums[:, 0]
        moved = values @ self.slope + np.interp(values, self.anchors[:, 0], departures)
        return Options(np.arange(len(values)), moved, np.ones(len(values)))


def match(a: Cloud, b: Cloud, solver: Solver) -> tuple[Matching, Matching, int]:
    """The maps in both directions, and how many pairs there were if too many for one solve."""
    pairs, n_batches = len(a.values) * len(b.values), 1
    if pairs > solver.max_pairs and not solver.sorts(a.points.shape[1]):
        n_batches = math.ceil(
            math.sqrt(_BATCHES_IN_LIMIT * len(a.rows) * len(b.rows) / solver.max_pairs)
        )
        n_batches = min(n_batches, len(a.rows), len(b.rows))

    def solve(index: int) -> tuple[_Flows, _Flows]:
        (i, weights_a), (j, weights_b) = a.batch(index, n_batches), b.batch(index, n_batches)
        plan = solver.plan(a.points[i], weights_a, b.points[j], weights_b)
        return _Flows.of(plan, i, b, j), _Flows.of(plan.T, j, a, i)

    import_module("ot")  # before any thread starts: libraries change warning filters as they load
    solved = in_parallel(solve, range(n_batches), most_threads=_BATCHES_IN_LIMIT)
    forward, backward = zip(*solved, strict=True)
    return (
        Matching(a, b, _Flows.merged(forward)),
        Matching(b, a, _Flows.merged(backward)),
        pairs if n_batches > 1 else 0,
    )

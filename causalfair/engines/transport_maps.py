"""Optimal transport between two groups: solving for a plan, and making a map of it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import Any, Protocol, Self

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from causalfair._utils.arrays import Bools, Floats, Ints, distinct_rows, steady
from causalfair._utils.threads import in_parallel
from causalfair._utils.weights import effective_weights, size_of, sorted_with
from causalfair.inputs.columns import Column, coordinates
from causalfair.inputs.errors import ConvergenceError

BYTES_PER_PAIR = 50  # the costs, the plan and the network simplex's arcs
_MARGINAL_ERROR = 1e-4  # the mass that a plan may misplace
_SIMPLEX_ITERATIONS = 100_000_000
_SINKHORN_WORK = 100_000_000_000  # pairs times iterations

_MAX_NEIGHBORS = 20
_ROWS_PER_NEIGHBOR = 30
_BATCHES_IN_LIMIT = 8  # small ones, since the time of a solve grows faster than its size
_NEGLIGIBLE = 1e-5  # of a row's mass


@dataclass(frozen=True)
class Solver:
    """Solves one transport problem with POT, and refuses any plan that is not valid."""

    method: str
    regularization: float
    max_iter: int | None
    max_pairs: int

    def sorts(self, dimensions: int) -> bool:
        """Whether sorting gives the exact plan, as on a line, so that no matrix is needed."""
        return self.method == "exact" and dimensions == 1

    def plan(self, source: Floats, a: Floats, target: Floats, b: Floats) -> Any:
        """Couple weighted points under squared distance. The plan is dense or sparse."""
        import ot

        a, b = a / a.sum(), b / b.sum()
        with np.errstate(all="ignore"):
            if self.sorts(source.shape[1]):
                plan, optimal = (
                    ot.emd_1d(source[:, 0], target[:, 0], a, b, dense=False).tocsr(),
                    True,
                )
            elif self.method == "exact":
                plan, optimal = self._simplex(a, b, _costs(source, a, target, b))
            else:
                plan, optimal = self._sinkhorn(a, b, _costs(source, a, target, b)), True
            sums = (np.asarray(plan.sum(axis=axis)).ravel() for axis in (1, 0))
            error = sum(np.abs(got - want).sum() for got, want in zip(sums, (a, b), strict=True))
        if not (optimal and error <= _MARGINAL_ERROR):
            remedy = "`max_iter`" if self.method == "exact" else "`regularization` or `max_iter`"
            raise ConvergenceError(
                f"The {self.method} transport between {len(a):,} and {len(b):,} distinct rows did "
                f"not converge: its marginals are off by {error:.2g}. Raise {remedy}."
            )
        return plan

    def _simplex(self, a: Floats, b: Floats, costs: Floats) -> tuple[Floats, bool]:
        """Solve exactly, and say whether the plan is optimal."""
        import ot

        limit = self.max_iter or _SIMPLEX_ITERATIONS
        try:
            plan, log = ot.emd(a, b, costs, numItermax=limit, log=True)
        except UserWarning:  # POT warns at the limit, and the user's filters may raise that
            return np.zeros_like(costs), False
        return plan, log["result_code"] == 1

    def _sinkhorn(self, a: Floats, b: Floats, costs: Floats) -> Floats:
        """Solve with entropy, in the log domain, starting from blurrier problems."""
        import ot

        costs /= float(a @ costs @ b) or 1.0
        rows = costs.min(axis=1)
        potentials = rows, (costs - rows[:, None]).min(axis=0)
        budget = self.max_iter or min(200_000, _SINKHORN_WORK // costs.size)
        stages = max(0, int(np.log(0.1 / self.regularization) / np.log(3)))
        for stage in range(stages, -1, -1):
            plan, log = ot.bregman.sinkhorn_stabilized(
                a,
                b,
                costs,
                self.regularization * 3**stage,
                numItermax=max(budget, 1),
                tau=1e50,
                stopThr=(0.01 if stage else _MARGINAL_ERROR / 2) / np.sqrt(len(b)),
                warmstart=potentials,
                print_period=50,
                log=True,
                warn=False,  # `plan` checks the marginals
            )
            potentials, budget = log["warmstart"], budget - log["n_iter"] - 1
        result: Floats = plan
        return result


def _costs(source: Floats, a: Floats, target: Floats, b: Floats) -> Floats:
    """Give squared distances between centred points.

    Centring leaves the plan as it is, but keeps the gap in means out of the costs' scale.
    """
    costs: Floats = cdist(steady(source - a @ source), steady(target - b @ target), "sqeuclidean")
    return costs


@dataclass(frozen=True)
class Options:
    """Each query row's possible destinations, listed query by query."""

    query: Ints
    values: Floats
    weights: Floats


class Map(Protocol):
    """Sends rows of one group to their possible destinations in another."""

    def __call__(self, values: Floats) -> Options: ...


@dataclass(frozen=True)
class GaussianMap:
    """The affine map that is optimal between two Gaussians, for standardised columns."""

    matrix: Floats
    shift: Floats

    @classmethod
    def between(
        cls,
        columns: Sequence[Column],
        source: Floats,
        target: Floats,
        weights: tuple[Floats | None, Floats | None] = (None, None),
    ) -> Self:
        """Fit the map from the means and covariances of two weighted samples."""
        from ot.gaussian import bures_wasserstein_mapping

        if not columns:
            return cls(np.zeros((0, 0)), np.zeros(0))
        scales = np.array([column.scale for column in columns])
        zero = np.zeros(len(columns))
        ends = list(zip((source, target), weights, strict=True))
        covariances = (_covariance(rows / scales, own) for rows, own in ends)
        start, end = (np.average(rows, 0, own) for rows, own in ends)
        matrix = bures_wasserstein_mapping(zero, zero, *covariances)[0] * scales / scales[:, None]
        return cls(matrix, end - start @ matrix)

    def __call__(self, values: Floats) -> Options:
        moved = values @ self.matrix + self.shift
        return Options(np.arange(len(values)), moved, np.ones(len(values)))


def _covariance(points: Floats, weights: Floats | None) -> Floats:
    """Estimate a covariance that is invertible even for few rows, or for copied columns."""
    n_rows, width = size_of(weights, len(points)), points.shape[1]
    centred = points - np.average(points, 0, weights)
    centred *= np.sqrt(effective_weights(weights, len(points)))[:, None]
    prior = float(n_rows < 10 * width)  # one imagined row with the pooled spread
    variances, axes = np.linalg.eigh(
        (centred.T @ centred + prior * np.eye(width)) / (n_rows + prior)
    )
    covariance: Floats = axes * np.maximum(variances, 1e-6) @ axes.T
    return covariance


def onto_levels(columns: Sequence[Column], options: Options, discrete: list[int]) -> Options:
    """Share each value between the levels around it, in the proportions that keep its mean."""
    if not discrete:
        return options
    position = np.column_stack(
        [
            np.interp(options.values[:, j], columns[j].values, np.arange(len(columns[j].values)))
            for j in discrete
        ]
    )
    below = np.floor(position)
    breaks = np.pad(
        np.sort(1 - (position - below), axis=1), ((0, 0), (1, 1)), constant_values=(0, 1)
    )
    middles = (breaks[:, 1:] + breaks[:, :-1]) / 2
    values = options.values.repeat(middles.shape[1], axis=0)
    for k, j in enumerate(discrete):
        level = below[:, [k]] + (middles > 1 - (position - below)[:, [k]])
        values[:, j] = columns[j].values[level.astype(np.intp).ravel()]
    weights = np.diff(breaks, axis=1) * options.weights[:, None]
    return Options(options.query.repeat(middles.shape[1]), values, weights.ravel())


class Cloud:
    """A group's rows as a solver takes them.

    Equal rows merge into one anchor. A row's pattern is its values in the discrete columns.
    """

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
        """Give the anchors and weights of every n-th sorted row, which resemble the whole."""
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
        """Sum a plan by source anchor and target pattern."""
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
        """Add up flows into one entry for each anchor and pattern, in that order."""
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
        """Map one column by interpolation, which is increasing and exact at anchors."""
        departures = self.flows.sums[:, 1] / self.flows.sums[:, 0]
        moved = values @ self.slope + np.interp(values, self.anchors[:, 0], departures)
        return Options(np.arange(len(values)), moved, np.ones(len(values)))


def match(a: Cloud, b: Cloud, solver: Solver) -> tuple[Matching, Matching, int]:
    """Solve for the maps in both directions, in batches if need be.

    The third value is the number of pairs if there were too many for one solve, and else 0.
    """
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

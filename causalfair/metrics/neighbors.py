"""Rows as points, each one's nearest neighbours, and `consistency`, which compares their scores."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist

from causalfair._utils.arrays import Floats, Ints, distinct, distinct_rows, slices
from causalfair._utils.progress import progress
from causalfair.inputs.errors import InputError
from causalfair.inputs.groups import read_groups
from causalfair.inputs.labels import flat_index
from causalfair.inputs.models import score_changes
from causalfair.inputs.notes import Note
from causalfair.inputs.one_hot import is_quantity
from causalfair.inputs.settings import check_count
from causalfair.inputs.tables import align, check_unique_index, only_column
from causalfair.metrics.distance import AtomSums, Distance, Metric, fit_distance
from causalfair.report import plots
from causalfair.report.document import Document, Personal, Result, Section, cell

MAX_POINTS = 250_000
TOUCHING = 1e-300  # stands for a squared distance of zero, so that equal scores give 0, not NaN
_BLOCK_PAIRS = 8_000_000  # for one matrix product
_CACHED_PAIRS = 64_000  # for the arithmetic on it

_TIE = 1e-8  # squared distances this close, relative to their size, are equal


def squared_distances(
    queries: Floats, points: Floats, norm: Any, skip: Ints | None = None
) -> Iterator[tuple[slice, Floats]]:
    """Yield some queries at a time, with their squared distances to all points.

    The distance to a query's point in `skip` is infinite; -1 skips none.
    """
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
    """Recompute the smallest distances exactly, since a matrix product loses them to rounding."""
    for i in np.flatnonzero(squares.min(axis=1) <= limits):
        close = np.flatnonzero(squares[i] <= limits[i])
        squares[i, close] = np.maximum(((points[close] - queries[i]) ** 2).sum(axis=1), TOUCHING)


def _measure(queries: Floats, points: Floats, norm: Any) -> Callable[[slice], Floats]:
    """Make a function that gives some queries' distances, for a norm other than Euclid's."""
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
    """Compute all distances, and refuse a user's metric that gives an impossible one."""
    distances: Floats = cdist(queries, points, norm)
    if not (distances >= 0).all():
        raise InputError("`metric` gave a negative or missing distance.")
    return distances


# Rows as points


@dataclass(frozen=True, eq=False)
class PointCloud:
    """Rows as points of a fitted distance. Rows with equal features share a point."""

    points: Floats
    point: Ints  # for each row, its position in `points`
    norm: Any
    sums: AtomSums | None = None  # the points again, in a form that is quicker to compare

    @classmethod
    def of(cls, features: pd.DataFrame, distance: Distance) -> Self:
        """Place the distinct rows, a few at a time to save memory."""
        codes = distance.codes(features)
        first, point = distinct_rows(codes)
        codes, width = codes[first], distance.place(codes[:1]).shape[1]
        points = np.empty((len(codes), width))
        for part in slices(len(codes), len(distance.encoding.rounding)):
            points[part] = distance.place(codes[part])
        return cls(points, point, distance.norm, distance.sums(codes))

    def parts(self) -> tuple[Floats, Floats, Ints]:
        """Do as `AtomSums.parts`. Points that are no such sums are all numbers."""
        if self.sums is not None:
            return self.sums.parts()
        numbers = self.points - self.points.mean(axis=0)
        return numbers, np.empty((0, 0)), np.empty((len(numbers), 0), np.intp)

    def at(self, rows: Ints) -> Floats:
        return self.points[self.point[rows]]

    def among(self, rows: Ints) -> tuple[Floats, Ints]:
        """The points of some rows, and each point's position among those, or -1."""
        used = np.bincount(self.point[rows], minlength=len(self.points)) > 0
        points = self.points if used.all() else self.points[used]
        return points, np.where(used, used.cumsum() - 1, -1)

    def check_size(self, remedy: str) -> None:
        """Refuse more points than can be compared in all pairs."""
        if len(self.points) > MAX_POINTS:
            raise InputError(
                f"There are {len(self.points):,} distinct rows; the limit for comparing all "
                f"pairs is {MAX_POINTS:,}. {remedy}"
            )


@dataclass(frozen=True, eq=False)
class ScoredRows:
    """The checked inputs of the measures that compare people."""

    features: pd.DataFrame
    scores: Floats
    groups: Ints | None = None
    labels: pd.Index | None = None  # each row's group

    @classmethod
    def read(cls, scores: Any, features: Any, sensitive_features: Any) -> Self:
        """Align the arguments, and check that the scores are numbers and the index is unique."""
        given = align(
            {"scores": scores, "features": features}, {"sensitive_features": sensitive_features}
        )
        table, series = given["features"].copy(), only_column(given["scores"], "scores")
        if not is_quantity(series):
            raise InputError(
                f"`scores` must be numbers, not {series.dtype}. Write `scores == label`."
            )
        check_unique_index(table.index)
        values = series.to_numpy(dtype=float, copy=True)
        if sensitive_features is None:
            return cls(table, values)
        codes, labels = read_groups(given["sensitive_features"], "`sensitive_features`")
        return cls(table, values, codes, flat_index(labels)[codes])


def beside(figures: pd.DataFrame, features: pd.DataFrame) -> pd.DataFrame:
    """Join two tables row by row. A feature that is named like a figure gets a suffix."""
    names = flat_index(f"{name}_feature" if name in figures else name for name in features)
    parts = [figures, features.set_axis(names, axis=1)]
    joined = pd.concat([part.reset_index(drop=True) for part in parts], axis=1)
    return joined.set_axis(figures.index)


# Nearest neighbours


@dataclass(frozen=True)
class Averages:
    """Each query's mean value and distance, over its neighbours."""

    value: Floats
    distance: Floats
    n: Floats  # the effective number of people, above k where ties are shared


class Neighborhoods:
    """Finds neighbours among some rows, which must number more than `k`.

    Those tied for the last places share them equally, which is the average over all ways of
    breaking the tie.
    """

    def __init__(self, cloud: PointCloud, rows: Ints, k: int) -> None:
        self.cloud, self.rows, self.k = cloud, rows, k
        self.points, place = cloud.among(rows)
        self.own = place[cloud.point]
        self.counts = np.bincount(self.own[rows])

    def around_members(self, values: Floats) -> Averages:
        """Average `values` around each of the rows, which is no neighbour of itself."""
        own = self.own[self.rows]
        found, own_weight = self._averages(self.points, np.arange(len(self.points)), values)
        value = found.value[own] - own_weight[own] * values[self.rows] / self.k
        return Averages(_within(value, values), found.distance[own], found.n[own])

    def around(self, centres: Floats, values: Floats) -> Averages:
        """Average `values` around points that are none of the rows."""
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
        """Average over each query's neighbours, and give the weight of its own point too."""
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
        """Yield some queries at a time, with each near point's query, distance, weight and rows."""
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
    """Clip means to the range of their values, which rounding may leave."""
    return np.clip(means, values.min(), values.max())


# Consistency


@dataclass(frozen=True, eq=False, repr=False)
class ConsistencyResult(Result):
    """The result of `consistency`.

    Attributes
    ----------
    consistency : float
        One less `mean_gap`; NaN unless the scores lie between 0 and 1.
    mean_gap : float
        The mean absolute gap between a score and the mean score of its neighbours.
    individuals : DataFrame
        Each row's ``score``, its neighbours' mean ``neighbor_score`` and ``distance``, and
        ``score_gap``. With `sensitive_features`, also ``group``.
    """

    consistency: float
    mean_gap: float
    individuals: pd.DataFrame
    metric: str
    n_neighbors: int
    n_rows: int
    notes: tuple[Note, ...]

    @property
    def finding(self) -> str:
        """The result in plain words."""
        finding = (
            f"On average a score is {cell(self.mean_gap)} away from the mean of its "
            f"{self.n_neighbors} nearest neighbours"
        )
        if np.isnan(self.consistency):
            return f"{finding}."
        return f"{finding}, so the consistency is {cell(self.consistency)}."

    def plot(self, ax: Any = None) -> Any:
        """Draw each score against its neighbours' mean, and return the Axes."""
        points = {"rows": self.individuals[["score", "neighbor_score"]]}
        label = f"mean score of the {self.n_neighbors} nearest neighbours"
        return plots.against_diagonal(points, "score", label, ax)

    def _document(self) -> Document:
        worst = self.individuals.sort_values("score_gap", ascending=False, kind="stable").head(10)
        notes = [f"{self.n_rows:,} rows, by the {self.metric} distance.", *self.notes]
        sections = [
            Section("Least like their neighbours", [Personal(worst)]),
            Section("Notes", [notes]),
        ]
        return Document(
            "Consistency", self.finding, sections, Personal(self.plot), publishable=True
        )


def consistency(
    scores: Any,
    features: Any,
    *,
    metric: Metric = "mahalanobis",
    n_neighbors: int = 5,
    covariance: Any = None,
    sensitive_features: Any = None,
) -> ConsistencyResult:
    """Compare each score with the mean score of its nearest neighbours (Zemel et al.).

    Nobody is their own neighbour. People tied for the last places share them.

    Parameters
    ----------
    scores, features, metric, covariance, sensitive_features
        As in `lipschitz_fairness`.
    n_neighbors : int

    Returns
    -------
    ConsistencyResult

    Examples
    --------
    >>> consistency([0, 0, 0, 1], [0, 1, 3, 7], n_neighbors=1).consistency
    0.75
    """
    rows = ScoredRows.read(scores, features, sensitive_features)
    distance = fit_distance(rows.features, metric, covariance=covariance, groups=rows.groups)
    values, notes = rows.scores, list(distance.notes)
    check_count("n_neighbors", n_neighbors, 1, len(values) - 1)
    cloud = PointCloud.of(rows.features, distance)
    cloud.check_size("Use a sample.")
    near = Neighborhoods(cloud, np.arange(len(values)), n_neighbors).around_members(values)
    gaps = np.abs(score_changes(near.value, values))
    columns = {
        "score": values,
        "neighbor_score": near.value,
        "distance": near.distance,
        "score_gap": gaps,
    }
    if rows.labels is not None:
        columns["group"] = rows.labels
    bounded = values.min() >= 0 and values.max() <= 1
    if not bounded:
        notes.append(
            Note(
                "`consistency` is undefined for scores outside [0, 1]. Read `mean_gap`.",
                "undefined",
                "caution",
            )
        )
    return ConsistencyResult(
        consistency=1 - float(gaps.mean()) if bounded else np.nan,
        mean_gap=float(gaps.mean()),
        individuals=pd.DataFrame(columns, index=rows.features.index),
        metric=distance.name,
        n_neighbors=int(n_neighbors),
        n_rows=len(values),
        notes=tuple(notes),
    )

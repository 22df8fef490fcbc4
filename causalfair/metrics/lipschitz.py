"""Individual fairness: similar people should get similar scores.

`lipschitz_fairness` finds, for each row, the pair with the steepest change in score. Large tables
are searched by the compiled code of `pair_kernel`.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd
from sklearn.neighbors import NearestNeighbors

from causalfair._utils.arrays import Bools, Floats, Ints, distinct, first_of_each, slices
from causalfair._utils.progress import progress
from causalfair.inputs.errors import InputError
from causalfair.inputs.labels import flat_index, spoken
from causalfair.inputs.notes import Note
from causalfair.inputs.settings import check_choice, check_count, check_number
from causalfair.metrics.distance import METRICS, Metric, fit_distance
from causalfair.metrics.neighbors import (
    TOUCHING,
    PointCloud,
    ScoredRows,
    beside,
    paired_distances,
    squared_distances,
)
from causalfair.report import plots
from causalfair.report.document import Document, Personal, Result, Section, cell, people

_SHOWN_FEATURES = 30
_SEE_ALL = frozenset(METRICS) - {"blind"}

_PLOTTED_PAIRS = 4000
_CACHED_CELLS = 64_000  # so few coordinates stay in the processor's cache

COMPILED_FROM = 8000  # distinct rows; fewer are done before compiled code has loaded
_ROUNDING = 1e-13  # scores this close, relative to their size, are equal


@dataclass(frozen=True, eq=False, repr=False)
class LipschitzResult(Result):
    """The result of `lipschitz_fairness`.

    Attributes
    ----------
    individuals : DataFrame
        Each row's worst ``ratio``, the ``neighbor`` that gives it, their ``distance`` and
        ``score_gap``, and ``flagged`` (missing without a bound). With
        `sensitive_features`, also ``group`` and ``neighbor_group``.
    constant : float
        The largest ratio; infinite if equal features get different scores.
    finite_constant : float
        The largest ratio among pairs whose features differ.
    sampled_from : int or None
        In an audit of a very large table, its size, where the rows checked are a sample.
    """

    individuals: pd.DataFrame
    constant: float
    finite_constant: float
    bound: float | None
    metric: str
    n_neighbors: int | None
    n_rows: int
    notes: tuple[Note, ...]
    pairs: str
    _rows: ScoredRows
    _sample: pd.DataFrame
    sampled_from: int | None = None
    _measure: str = "score"  # what sentences and headings call it

    @property
    def flagged(self) -> pd.DataFrame:
        """The rows that break the bound, worst first."""
        ranked = self._ranked()
        return ranked[ranked["flagged"].fillna(False).astype(bool)]

    @property
    def finding(self) -> str:
        """The result in plain words."""
        across = self.pairs == "across"
        if np.isinf(self.constant):
            twins = int(np.isinf(self.individuals["ratio"]).sum())
            same = "the same features as" if self.metric in _SEE_ALL else "a distance of 0 to"
            someone = "someone in another group" if across else "someone"
            finding = (
                f"{people(twins)} have {same} {someone} with a "
                f"different {self._measure}, so the Lipschitz constant is infinite. The largest "
                f"finite ratio is {cell(self.finite_constant)}."
            )
        else:
            where = " across groups" if across else ""
            finding = f"The Lipschitz constant{where} is {cell(self.constant)}: "
            finding += (
                f"{self._measure}s differ by at most that much per unit of distance."
                if self.n_neighbors is None
                else "a lower bound, from near pairs only."
            )
        if self.bound is not None:
            finding += f" The bound of {self.bound:g} is broken for {people(len(self.flagged))}."
        if self.sampled_from is None:
            return finding
        return f"In a sample of {self.n_rows:,} from {self.sampled_from:,} rows: {finding}"

    def worst_pairs(self, n: int = 5) -> pd.DataFrame:
        """The `n` steepest of the rows' worst pairs, with both people's scores and features.

        Pairs with the same features and scores are shown once.

        Returns
        -------
        DataFrame indexed by (``pair``, ``row``); ``.T`` sets the people side by side.
        """
        check_count("n", n, 1)
        labels, ranked = self.individuals.index.to_flat_index(), self._ranked()
        ends = [ranked.index.to_flat_index(), flat_index(ranked["neighbor"])]
        both = np.column_stack([labels.get_indexer(end) for end in ends])
        given = self._rows
        columns = [given.scores, *(values for _, values in given.features.items())]
        twins = distinct(columns, len(labels))[1]
        kept = np.flatnonzero(~pd.DataFrame(np.sort(twins[both])).duplicated())[:n]
        rows = both[kept].ravel()
        table = ranked[["ratio", "distance"]].take(kept.repeat(2)).reset_index(drop=True)
        table["score"] = given.scores[rows]
        if given.labels is not None:
            table["group"] = given.labels[rows]
        table = beside(table, given.features.take(rows))
        index = [np.arange(len(rows)) // 2 + 1, labels[rows]]
        return table.set_axis(pd.MultiIndex.from_arrays(index, names=["pair", "row"]))

    def plot(self, ax: Any = None) -> Any:
        """Draw score gap against distance, for worst and random pairs, and return the Axes."""
        worst = self.individuals[["distance", "score_gap"]]
        return plots.gaps(worst, self._sample, self.bound, self.metric, ax)

    def _ranked(self) -> pd.DataFrame:
        return self.individuals.sort_values(["ratio", "score_gap"], ascending=False, kind="stable")

    def _worst(self, count: int) -> pd.DataFrame:
        worst = self._ranked().head(count).astype({"neighbor": str})
        worst = worst.rename(columns={"score_gap": f"{self._measure}_gap"})
        return worst.drop(columns="flagged") if self.bound is None else worst

    def _document(self) -> Document:
        notes = [f"{self.n_rows:,} rows, by the {self.metric} distance.", *self.notes]
        pair = self.worst_pairs(1).iloc[:, 2 : 2 + _SHOWN_FEATURES]
        names = [f"row {spoken(label)}" for label in pair.index.get_level_values("row")]
        sections = [
            Section("Steepest pairs", [Personal(self._worst(10))]),
            Section("The worst pair", [Personal(pair.astype(object).T.set_axis(names, axis=1))]),
            Section("Notes", [notes]),
        ]
        return Document(
            "Individual fairness", self.finding, sections, Personal(self.plot), publishable=True
        )


def lipschitz_fairness(
    scores: Any,
    features: Any,
    *,
    metric: Metric = "mahalanobis",
    bound: float | None = None,
    n_neighbors: int | None = None,
    covariance: Any = None,
    sensitive_features: Any = None,
    pairs: Literal["all", "across"] = "all",
) -> LipschitzResult:
    """Check ``|score_i - score_j| <= bound * d(x_i, x_j)`` over all pairs of rows.

    Parameters
    ----------
    scores : array-like
    features : DataFrame or array
        What makes two people similar. Categories are one-hot encoded. A missing value, or a code
        such as -999, is a state of its own.
    metric : str or callable
        ``"mahalanobis"``, ``"seuclidean"`` (standardised Euclidean), ``"gower"`` and ``"blind"``
        (Mahalanobis without the directions that predict the group) take their scales from these
        rows. ``"euclidean"``, ``"cityblock"``, ``"chebyshev"`` and a function of two vectors see
        the features unscaled.
    bound : float, optional
        Without it rows are ranked and not flagged, since no bound suits every model.
    n_neighbors : int, optional
        Compare each row with only so many nearest distinct rows, which gives a lower bound.
    covariance : {"sample", "pooled", "shrunk"} or matrix, optional
        For the Mahalanobis distance: of all rows, within groups, by Ledoit–Wolf, or your own (not
        its inverse). By default the sample's, shrunk if columns are nearly as many as rows.
    sensitive_features : array-like or DataFrame, optional
        The groups, for ``"blind"``, ``"pooled"`` and ``"across"``. Several columns intersect.
    pairs : {"all", "across"}
        Whether to compare everyone, or only people of different groups.

    Returns
    -------
    LipschitzResult

    Examples
    --------
    >>> lipschitz_fairness([0.0, 1.0, 7.0], [[0], [1], [3]], metric="euclidean").constant
    3.0
    """
    check_number("bound", bound, minimum=0)
    check_choice("pairs", pairs, ("all", "across"))
    if n_neighbors is not None:
        check_count("n_neighbors", n_neighbors, 1)
    if pairs == "across" and sensitive_features is None:
        raise InputError('`pairs="across"` needs the groups. Pass `sensitive_features`.')
    rows = ScoredRows.read(scores, features, sensitive_features)
    distance = fit_distance(rows.features, metric, covariance=covariance, groups=rows.groups)
    cloud, notes, index = (
        PointCloud.of(rows.features, distance),
        [*distance.notes],
        rows.features.index,
    )
    if n_neighbors is None:
        cloud.check_size("Pass `n_neighbors` to `lipschitz_fairness`, or use a sample.")
    sides = rows.groups if pairs == "across" else None
    worst, finite = worst_pairs(cloud, rows.scores, sides, n_neighbors)
    columns = {
        "ratio": worst.ratio,
        "neighbor": index.to_flat_index()[worst.neighbor],
        "distance": worst.distance,
        "score_gap": worst.gap,
    }
    if bound is None:
        columns["flagged"] = pd.Series(pd.NA, index=index, dtype="boolean")
        notes.append(
            Note("Pass `bound` to flag rows; without it they are only ranked.", "no_bound")
        )
    else:
        columns["flagged"] = worst.ratio > bound * (1 + 1e-9)
    if rows.labels is not None:
        columns |= {"group": rows.labels, "neighbor_group": rows.labels[worst.neighbor]}
    if sides is not None:
        notes.append(Note("Only people of different groups were compared.", "across_groups"))
    if n_neighbors is not None:
        notes.append(
            Note(
                f"Only {n_neighbors} neighbours were compared, so each ratio is a lower bound.",
                "lower_bound",
                "caution",
            )
        )
    if np.isnan(finite):
        notes.append(
            Note(
                "The largest finite ratio is undefined, as no two rows differ in features.",
                "undefined",
                "caution",
            )
        )
    return LipschitzResult(
        individuals=pd.DataFrame(columns, index=index),
        constant=float(worst.ratio.max()),
        finite_constant=finite,
        bound=bound,
        metric=distance.name,
        n_neighbors=n_neighbors,
        n_rows=len(index),
        notes=tuple(notes),
        pairs=pairs,
        _rows=rows,
        _sample=_random_pairs(cloud, rows, sides),
    )


def _random_pairs(cloud: PointCloud, rows: ScoredRows, groups: Ints | None) -> pd.DataFrame:
    """Draw pairs at random, for the background of the plot."""
    sides = np.arange(len(rows.scores)) if groups is None else groups
    count = min(_PLOTTED_PAIRS, len(sides) ** 2)
    drawn = np.random.default_rng(0).integers(len(sides), size=(2, count))
    a, b = drawn[:, sides[drawn[0]] != sides[drawn[1]]]
    distance = paired_distances(cloud.at(a), cloud.at(b), cloud.norm)
    return pd.DataFrame({"distance": distance, "score_gap": abs(rows.scores[a] - rows.scores[b])})


# The search for each row's steepest pair


@dataclass(frozen=True)
class Pairs:
    """For each of some rows: another row by position, how far it is, and the gap in score."""

    neighbor: Ints
    distance: Floats
    gap: Floats

    @property
    def ratio(self) -> Floats:
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.where(self.gap == 0, 0.0, self.gap / self.distance)

    def put(self, where: Bools | Ints, other: "Pairs") -> None:
        self.neighbor[where], self.distance[where] = other.neighbor, other.distance
        self.gap[where] = other.gap


def worst_pairs(
    cloud: PointCloud, scores: Floats, groups: Ints | None, n_neighbors: int | None
) -> tuple[Pairs, float]:
    """Each row's worst pair, and the largest finite ratio. With `groups`, across them only."""
    rows = np.arange(len(scores))
    worst, finite = Pairs(rows.copy(), np.zeros(len(rows)), np.zeros(len(rows))), []
    sides = [(rows, rows)]
    if groups is not None:
        sides = [(rows[groups == g], rows[groups != g]) for g in range(groups.max() + 1)]
    for asking, answering in sides:
        pairs, ratios = _Targets(cloud, scores, answering, n_neighbors).worst(asking)
        worst.put(asking, pairs)
        finite += [ratios.max()] if len(ratios) else []
    return worst, float(max(finite, default=np.nan))


class _Targets:
    """The rows that others are compared with, as distinct points with their extreme scores."""

    def __init__(
        self, cloud: PointCloud, scores: Floats, rows: Ints, n_neighbors: int | None
    ) -> None:
        self.cloud, self.scores, self.n_neighbors = cloud, scores, n_neighbors
        self.points, place = cloud.among(rows)
        self.used = place >= 0  # of the cloud's points
        self.own = place[cloud.point]  # for every row, its point among these, or -1
        order = rows[np.argsort(scores[rows], kind="stable")]
        self.lowest, self.highest = (o[first_of_each(self.own[o])] for o in (order, order[::-1]))
        self.noise = _ROUNDING * np.maximum(np.abs(scores), np.median(np.abs(scores)))
        self.unit = float(np.ptp(scores)) or 1.0
        self.scaled = (scores - scores.min()) / self.unit  # keeps the squares in range

    def worst(self, rows: Ints) -> tuple[Pairs, Floats]:
        """The worst pair of each row, and the worst ratios between rows that are apart."""
        first, case = distinct([self.cloud.point[rows], self.scores[rows]], len(rows))
        cases = rows[first]
        pairs = self._pairs(cases, self._steepest(cases, strict=False))
        touching = (pairs.distance == 0) & (pairs.gap > 0)
        clashes = Pairs(pairs.neighbor[touching], pairs.distance[touching], pairs.gap[touching])
        # A pair at no distance, or one whose gap is only rounding, may have hidden the real one.
        unsure = (self.scores[pairs.neighbor] != self.scores[cases]) & (pairs.gap == 0)
        if (unsure := unsure | (pairs.distance == 0)).any():
            pairs.put(unsure, self._pairs(cases[unsure], self._steepest(cases[unsure], True)))
        finite = pairs.ratio[pairs.distance > 0]
        pairs.put(touching, clashes)

        pairs = Pairs(pairs.neighbor[case], pairs.distance[case], pairs.gap[case])
        shared = np.flatnonzero(self.own[rows] >= 0)
        twin, gap = self._farthest_score(rows[shared], self.own[rows[shared]])
        clash = gap > 0
        pairs.put(shared[clash], Pairs(twin[clash], np.zeros(clash.sum()), gap[clash]))
        alone = pairs.neighbor == rows  # all are at one point, with one score
        pairs.neighbor[alone] = np.roll(rows, 1)[alone]
        return pairs, finite

    def _farthest_score(self, rows: Ints, partner: Ints) -> tuple[Ints, Floats]:
        """Find, at each partner point, the row whose score differs most, and that gap."""
        own, high, low = self.scores[rows], self.highest[partner], self.lowest[partner]
        neighbor = np.where(self.scores[high] - own > own - self.scores[low], high, low)
        gap = np.abs(self.scores[neighbor] - own)
        return neighbor, np.where(gap <= self.noise[rows], 0.0, gap)

    def _pairs(self, rows: Ints, partner: Ints) -> Pairs:
        """Measure the distance and the gap from each row to its partner point."""
        neighbor, gap = self._farthest_score(rows, partner)
        distances = [
            paired_distances(self.cloud.at(rows[part]), self.points[partner[part]], self.cloud.norm)
            for part in slices(len(rows), self.points.shape[1], _CACHED_CELLS)
        ]
        return Pairs(neighbor, np.concatenate(distances), gap)

    def _steepest(self, rows: Ints, strict: bool) -> Ints:
        """Find the other point with the worst ratio to each row. All the time is spent here.

        If `strict`, points at no distance and gaps that are only rounding do not count.
        """
        own = self.own[rows]
        every_pair = self.n_neighbors is None or self.n_neighbors >= len(self.points)
        many = len(self.cloud.points) >= COMPILED_FROM
        compiled = every_pair and many and self.cloud.norm == "euclidean"
        partner = (self._by_tiles if compiled else self._by_blocks)(rows, strict)
        # Where every score is the same, any other point will do.
        return np.where(partner == own, (own + 1) % len(self.points), partner)

    def _by_tiles(self, rows: Ints, strict: bool) -> Ints:
        """Find the partners with the compiled code. No two `rows` may share point and score."""
        from causalfair.metrics.pair_kernel import Cases, steepest_points

        cloud, both = self.cloud, np.r_[rows, self.lowest, self.highest]
        first, case = distinct([cloud.point[both], self.scores[both]], len(both))
        asks, answers = first < len(rows), np.bincount(case[len(rows) :], minlength=len(first)) > 0
        both = both[first]
        noise = self.noise[both] / self.unit if strict else np.zeros(len(both))
        cases = Cases(cloud.point[both], self.scaled[both], noise, asks, answers)
        found = steepest_points(cloud, cases, strict)
        partner = (self.used.cumsum() - 1)[found]
        if (level := found < 0).any():  # without a gap, take the first point at some distance
            at_first = (cloud.points == self.points[0]).all(axis=1)
            partner[level] = at_first[cloud.point[rows[level]]] * at_first[self.used].argmin()
        return np.asarray(partner)

    def _by_blocks(self, rows: Ints, strict: bool) -> Ints:
        """Find the partners with matrix products."""
        high, low = self.scaled[self.highest], self.scaled[self.lowest]
        middle, half = (high + low) / 2, (high - low) / 2
        has_spread, partner = half.any(), np.empty_like(rows)
        with progress(len(rows), "Comparing pairs", "row") as bar:
            for part, others, squares in self._candidates(rows):
                steepness = self.scaled[rows[part], None] - middle[others]
                if has_spread or strict:
                    np.abs(steepness, out=steepness)
                    steepness += half[others]
                if strict:
                    steepness[steepness <= self.noise[rows[part], None] / self.unit] = 0
                steepness *= steepness
                steepness /= squares
                if strict:
                    steepness[(squares <= TOUCHING) | np.isinf(squares)] = -1
                best = steepness.argmax(axis=1)
                every = isinstance(others, slice)
                partner[part] = best if every else others[np.arange(len(best)), best]
                bar.update(len(best))
        return partner

    def _candidates(self, rows: Ints) -> Iterator[tuple[slice, Any, Floats]]:
        """Yield some of the rows, the points to compare them with, and the squared distances."""
        queries, own, norm = self.cloud.at(rows), self.own[rows], self.cloud.norm
        if self.n_neighbors is None or self.n_neighbors >= len(self.points):
            for part, squares in squared_distances(queries, self.points, norm, own):
                yield part, slice(None), squares
            return
        centre = 0 if callable(norm) else self.points.mean(axis=0)
        search = NearestNeighbors(metric=norm).fit(self.points - centre)
        others = search.kneighbors(queries - centre, self.n_neighbors + 1, return_distance=False)
        own_last = np.argsort(others == own[:, None], axis=1, kind="stable")
        others = np.take_along_axis(others, own_last[:, :-1], axis=1)
        distances = [paired_distances(queries, self.points[each], norm) for each in others.T]
        yield slice(None), others, np.maximum(np.column_stack(distances) ** 2, TOUCHING)

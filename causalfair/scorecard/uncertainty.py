"""Means, jackknifed scores and changes in the worst gap, with 95% intervals.

Every interval allows for weights and clusters. Independent rows are clusters of one.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import permutations
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import sparse, stats

from causalfair._utils.arrays import Bools, Floats, Ints
from causalfair.metrics.clustering import ClusteredRows, degrees_of_freedom, student
from causalfair.metrics.intervals import critical_value, wilson

ENDS = ("", "_low", "_high")
_Z = critical_value(0.95)
_BATCHES = 20
_CONTENDERS = 30
_WITHIN_ERRORS = 3.0
# Few people may be treated differently, and their count alone would understate the error.
_UNSEEN_CHANGES = 2.0


class Measurement(NamedTuple):
    """A figure and its 95% interval."""

    value: float
    low: float
    high: float

    def columns(self, name: str) -> dict[str, float]:
        """Name the three as a table does: `name`, and that with ``_low`` and ``_high``."""
        return {name + end: value for end, value in zip(ENDS, self, strict=True)}

    def among(self, count: int) -> "Measurement":
        """Widen the interval, so that `count` such intervals all hold together (Bonferroni)."""
        factor, value = critical_value(0.95, count) / _Z, self.value
        return Measurement(value, *(value + factor * (end - value) for end in self[1:]))


UNMEASURED = Measurement(np.nan, np.nan, np.nan)


@dataclass(frozen=True, eq=False)
class Sampling:
    """The weight and the cluster of each of some rows."""

    weights: Floats
    clusters: Ints

    def take(self, rows: Any) -> "Sampling":
        return Sampling(self.weights[rows], self.clusters[rows])

    def mean(self, values: Any, *, unseen: bool = False) -> Measurement:
        """Estimate the mean of the values that are not NaN.

        `unseen` says that rows outside the sample may have a value of 1, even if none here does.
        """
        values = np.asarray(values, dtype=float)
        known = ~np.isnan(values) & (self.weights > 0)
        if not known.any():
            return UNMEASURED
        values, weights, clusters = values[known], self.weights[known], self.clusters[known]
        mean, shares = float(weights @ values / weights.sum()), weights / weights.sum()
        errors = np.bincount(clusters, shares * (values - mean))
        squares = np.bincount(clusters, shares) ** 2
        variance = errors @ errors
        if unseen:
            variance += _UNSEEN_CHANGES * squares.sum() ** 2
        reach = student(_Z, degrees_of_freedom(squares)) * np.sqrt(variance)
        return Measurement(mean, mean - reach, mean + reach)

    def share(self, marked: Bools) -> Measurement:
        """Estimate the share of rows that are marked, with Wilson's interval."""
        weights = self.weights
        design = ClusteredRows(weights, weights**2, self.clusters).design(marked * 1.0)
        size = weights.sum() ** 2 / (weights @ weights) / design.inflation(_Z)
        rate = float(np.average(marked, weights=weights))
        return Measurement(rate, *map(float, wilson(rate, size, _Z)))

    @cached_property
    def jackknife_rows(self) -> Bools:
        """Masks of all the rows, and then of all but each of up to twenty batches of clusters."""
        codes, clusters = pd.factorize(self.clusters)
        batch = np.random.default_rng(0).permutation(len(clusters))[codes] % _BATCHES
        return np.asarray(batch != np.arange(-1, batch.max() + 1)[:, None])

    def jackknife(self, measure: Callable[[Bools], float]) -> Floats:
        """Apply a measure to each of `jackknife_rows`."""
        return np.array([measure(kept) for kept in self.jackknife_rows])


def from_jackknife(values: Floats) -> Measurement:
    """Turn what `Sampling.jackknife` gives, or a difference of two such, into an interval."""
    freedom = len(values) - 2
    reach = student(_Z, freedom) * np.sqrt(freedom * values[1:].var())
    return Measurement(values[0], values[0] - reach, values[0] + reach)


@dataclass(frozen=True, eq=False)
class Parity:
    """A measure that is the worst contrast between the means of two groups.

    A cell is a group or, for error rates, the people of a group who have one outcome.
    """

    cells: Ints  # each row's, or -1 where it does not count
    pairs: Ints  # of cells that are compared, in both orders
    sampling: Sampling
    is_ratio: bool

    @classmethod
    def of(cls, measure: str, groups: Ints, deserving: Floats, sampling: Sampling) -> Self:
        """Lay out a measure's cells. A group of -1 is left out.

        `deserving` is 1 where the outcome merits the favourable decision, and NaN where unknown.
        """
        cells = np.full(len(groups), -1)
        cells[groups >= 0], present = pd.factorize(groups[groups >= 0], sort=True)
        pairs = np.array(list(permutations(range(len(present)), 2)), dtype=np.intp).reshape(-1, 2)
        if measure == "equal_opportunity":
            cells = np.where(deserving == 1, cells, -1)
        elif measure == "equalized_odds":
            counted = (cells >= 0) & ~np.isnan(deserving)
            cells = np.where(counted, cells + len(present) * (deserving == 0), -1)
            pairs = np.vstack([pairs, pairs + len(present)])
        return cls(cells, pairs, sampling, measure == "impact_ratio")

    @cached_property
    def sizes(self) -> Floats:
        """The weight of each cell."""
        return self._sums(self.sampling.weights)

    def means(self, values: Any) -> Floats:
        """Average the values in each cell; NaN for an empty one."""
        sums = self._sums(self.sampling.weights * values)
        return np.asarray(sums / np.where(self.sizes > 0, self.sizes, np.nan))

    def value(self, values: Any) -> float:
        """Give the lowest ratio, or the largest gap."""
        means = self.means(values)
        contrasts = self._contrasts(means)[0]
        if not np.isfinite(contrasts).any() or np.isnan(means).any():
            return np.nan
        return float(contrasts.min() if self.is_ratio else 0.0 - contrasts.min())

    def change(self, new: Floats, old: Floats, *, unseen: bool) -> Measurement:
        """Estimate the change in the measure, allowing for every pair that may be the worst.

        The change is the least over the new model's pairs of the greatest over the old model's, or
        the other way round. Bounds on each pair of pairs therefore bound it.
        """
        if np.isnan(value := self.value(new) - self.value(old)):
            return UNMEASURED
        if not unseen and np.array_equal(new, old):
            return Measurement(0.0, 0.0, 0.0)
        of_new, of_old, between = self._covariances(new, old, unseen)
        a, slopes_a = self._contenders(self.means(new), of_new)
        b, slopes_b = self._contenders(self.means(old), of_old)
        variance = (
            np.diag(slopes_a @ of_new @ slopes_a.T)[:, None]
            + np.diag(slopes_b @ of_old @ slopes_b.T)
            - 2 * slopes_a @ between @ slopes_b.T
        )
        moved, error = a[:, None] - b, np.sqrt(np.maximum(variance, 0))
        low = (moved - critical_value(0.95, len(b)) * error).max(axis=1).min()
        high = (moved + critical_value(0.95, len(a)) * error).min(axis=0).max()
        return Measurement(value, low, high) if self.is_ratio else Measurement(value, -high, -low)

    def _sums(self, values: Floats) -> Floats:
        n_cells = self.pairs.max(initial=0) + 1
        return np.asarray(np.bincount(self.cells + 1, values, n_cells + 1)[1:], dtype=float)

    def _covariances(self, new: Floats, old: Floats, unseen: bool) -> tuple[Floats, Floats, Floats]:
        """Give the covariances of the cells' means: the new model's, the old one's, and between."""
        rows = np.flatnonzero(self.cells >= 0)
        cells, sampling = self.cells[rows], self.sampling.take(rows)
        shares = sampling.weights / self.sizes[cells]

        def by_cluster(values: Floats) -> Any:
            return sparse.coo_array((values, (sampling.clusters, cells))).tocsr()

        squares = by_cluster(shares) ** 2
        concentration = squares.sum(axis=0)
        # Student's t widens the error of a cell that has few clusters.
        freedom = np.maximum(concentration**2 / (squares**2).sum(axis=0) - 1, 1)
        shares *= (stats.t.ppf(0.975, freedom) / _Z)[cells]
        a, b = (by_cluster(shares * (v[rows] - self.means(v)[cells])) for v in (new, old))
        floor = np.diag(_UNSEEN_CHANGES / 2 * concentration**2) if unseen else 0.0
        return (a.T @ a).toarray() + floor, (b.T @ b).toarray() + floor, (a.T @ b).toarray()

    def _contrasts(self, means: Floats) -> tuple[Floats, Floats]:
        """Give each pair's contrast, so that lower is worse, and its slopes in the two means."""
        (a, b), ones = means[self.pairs].T, np.ones(len(self.pairs))
        if not self.is_ratio:
            return a - b, np.column_stack([ones, -ones])
        inverse = 1 / np.where(b > 0, b, np.nan)
        return np.where(b > 0, a * inverse, np.inf), np.column_stack([inverse, -a * inverse**2])

    def _contenders(self, means: Floats, covariance: Floats) -> tuple[Floats, Floats]:
        """Give the contrasts that may be the worst, and their slopes in every cell's mean."""
        contrasts, slopes = self._contrasts(means)
        reach = _WITHIN_ERRORS * np.sqrt((slopes**2 * np.diag(covariance)[self.pairs]).sum(axis=1))
        order = np.argsort(contrasts - reach)[:_CONTENDERS]
        order = order[(contrasts - reach)[order] <= np.nanmin(contrasts + reach)]
        table = np.zeros((len(order), len(means)))
        np.put_along_axis(table, self.pairs[order], slopes[order], axis=1)
        return contrasts[order], table

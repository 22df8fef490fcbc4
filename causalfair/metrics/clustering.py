"""What clusters do to a measure's uncertainty: design effects, and redraws of whole clusters.

Every interval is first built as for independent rows. Its figure is, to first order, a sum of
weighted means, so one formula (`ClusteredRows.design`) gives the factor by which clusters raise
its variance. The interval then uses a sample size that is smaller by that factor.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import special

from causalfair._utils.arrays import Floats, Ints
from causalfair.inputs.clusters import cluster_codes
from causalfair.inputs.errors import InputError, InputTypeError
from causalfair.inputs.notes import Note

_FEW_CLUSTERS = 20
_LEAST_OF_A_SIZE = 5  # clusters; those of rarer sizes are shuffled among each other


@dataclass(frozen=True, eq=False)
class Design:
    """How much less sure one estimate is for its rows being clustered. By default, no less.

    Attributes
    ----------
    effect : float
        Its cluster-robust variance over that for independent rows, and at least 1.
    freedom : float
        The degrees of freedom of that variance.
    ceiling : float
        The effect if each cluster counted as one observation.
    clusters, errors : array
        The clusters, ascending, and each one's part in the error, in standard errors.
    """

    effect: float = 1.0
    freedom: float = math.inf
    ceiling: float = 1.0
    clusters: Ints = field(default_factory=lambda: np.empty(0, dtype=np.intp))
    errors: Floats = field(default_factory=lambda: np.empty(0))

    def inflation(self, z: float) -> float:
        """The factor on the variance, for an interval at the normal quantile `z`.

        An effect that was estimated from few clusters is raised, as Student's t is above z (Korn
        and Graubard). It needs no such allowance beyond the ceiling, which is not estimated.
        """
        if self.effect >= self.ceiling or not z:
            return min(self.effect, self.ceiling)
        return min(self.effect * (student(z, self.freedom) / z) ** 2, self.ceiling)

    def correlation(self, other: "Design") -> float:
        """The correlation of two estimates from different rows, through clusters that hold both."""
        if not (len(self.clusters) and len(other.clusters)):
            return 0.0
        at = np.searchsorted(other.clusters, self.clusters).clip(max=len(other.clusters) - 1)
        shared = other.clusters[at] == self.clusters
        return float(self.errors[shared] @ other.errors[at[shared]])

    def at_least(self, others: Iterable["Design"]) -> Self:
        """Take the largest effect among these, for a figure that depends on all of them."""
        every: list[Design] = [self, *others]
        return replace(
            self,
            effect=max(each.effect for each in every),
            freedom=min(each.freedom for each in every),
            ceiling=max(each.ceiling for each in every),
        )


INDEPENDENT = Design()


def student(z: float, freedom: float) -> float:
    """The quantile of Student's t that leaves the same tail as `z`."""
    return float(-special.stdtrit(freedom, max(special.ndtr(-z), 1e-100)))


def degrees_of_freedom(variances: Any) -> float:
    """Satterthwaite's, for a sum over clusters that are expected to vary by so much."""
    return max(float(variances.sum() ** 2 / (variances @ variances)) - 1, 1.0)


def sum_by_cluster(table: Floats, clusters: Ints) -> Any:
    """Add up each column within the clusters."""
    return np.column_stack([np.bincount(clusters, column) for column in table.T])


@dataclass(frozen=True, eq=False)
class ClusteredRows:
    """The weight and the cluster of some rows. One row may stand for several equal ones."""

    weights: Floats
    squares: Floats  # the sum of the squared weights that a row stands for
    clusters: Ints

    @classmethod
    def joined(cls, parts: Iterable["ClusteredRows"]) -> Self:
        """Put the rows of several parts one after another."""
        fields = ((part.weights, part.squares, part.clusters) for part in parts)
        return cls(*map(np.concatenate, zip(*fields, strict=True)))

    def take(self, rows: Any) -> "ClusteredRows":
        return ClusteredRows(self.weights[rows], self.squares[rows], self.clusters[rows])

    def design(self, values: Any, among: Any = None) -> Design:
        """The design of the weighted mean of `values`, in all rows or those that `among` marks."""
        rows = slice(None) if among is None else among
        kept = self.take(rows)
        return kept.design_of_sum(values[rows], np.zeros_like(kept.clusters), np.ones(1))

    def margin(self, values: Any, z: float, second: Any = None) -> float:
        """Give half the interval of a weighted mean; NaN if the rows are all of one cluster.

        With `second`, it is that of the mean in the rows that it marks less the mean in the rest.
        """
        if not np.ptp(self.clusters):
            return math.nan
        cell = np.zeros_like(self.clusters) if second is None else np.asarray(second, np.intp)
        totals = np.bincount(cell, self.weights)
        residuals = values - (np.bincount(cell, self.weights * values) / totals)[cell]
        design = self.design_of_sum(values, cell, [-1.0, 1.0][: len(totals)])
        variance = self.squares @ (residuals / totals[cell]) ** 2 * design.effect
        return student(z, design.freedom) * math.sqrt(variance)

    def design_of_sum(self, values: Any, cell: Any, coefficients: Any) -> Design:
        """The design of a sum over cells, of a coefficient times the cell's mean of `values`."""
        if not len(values):
            return INDEPENDENT
        cell, coefficients = np.asarray(cell, dtype=np.intp), np.asarray(coefficients, dtype=float)
        n_cells = len(coefficients)
        totals = np.bincount(cell, self.weights, n_cells)
        totals[totals == 0] = 1.0
        means = np.bincount(cell, self.weights * values, n_cells) / totals
        residuals = np.where(_is_constant(values, cell, n_cells)[cell], 0.0, values - means[cell])
        slopes = coefficients / totals
        independent = float(self.squares @ (slopes[cell] * residuals) ** 2)

        # A part is the rows that one cluster has in one cell.
        parts, part = np.unique(self.clusters * n_cells + cell, return_inverse=True)
        clusters, owner = np.unique(parts // n_cells, return_inverse=True)
        place = parts % n_cells
        shares = np.bincount(part, self.weights) / totals[place]
        errors = slopes[place] * np.bincount(part, self.weights * residuals)
        # A cluster pulls the mean towards itself, which hides some of its error (Bell and
        # McCaffrey). One that fills its cell hides it all, so it is given the most it could be.
        alone = shares > 1 - 1e-9
        corrected = np.bincount(owner, errors / np.sqrt(np.where(alone, np.inf, 1 - shares)))
        variances = np.bincount(cell, self.weights * residuals**2, n_cells) / totals
        hidden = float((coefficients**2 * variances)[place[alone]].sum())

        reach = np.bincount(owner, (coefficients[place] * shares) ** 2)
        if not reach.any():
            return INDEPENDENT
        ceiling = max(float(reach.sum() / (self.squares @ slopes[cell] ** 2)), 1.0)
        if independent == 0:  # rows that are all alike cannot show how much a cluster matters
            return Design(ceiling, degrees_of_freedom(reach), ceiling)
        variance = max(float(corrected @ corrected) + hidden, independent)
        ceiling = max(ceiling, float((np.bincount(owner, errors) ** 2).sum()) / independent)
        standard = corrected / math.sqrt(variance)
        return Design(
            variance / independent, degrees_of_freedom(reach), ceiling, clusters, standard
        )


def _is_constant(values: Any, cell: Ints, n_cells: int) -> Any:
    """Mark the cells whose values are all equal, where rounding would leave false residuals."""
    example = np.zeros(n_cells)
    example[cell] = values
    return np.bincount(cell, values != example[cell], n_cells) == 0


class ClusterShuffle:
    """Draws permutations of rows that keep each cluster's rows together.

    A cluster swaps places with one of the same size, which is exact. Those of rare sizes are
    shuffled among each other and laid end to end.
    """

    def __init__(self, clusters: Ints) -> None:
        self.clusters = pd.factorize(clusters)[0]
        sizes = np.bincount(self.clusters)
        self.size_class = np.where(np.bincount(sizes)[sizes] >= _LEAST_OF_A_SIZE, sizes, 0)
        self.places = self._laid_out(np.arange(len(sizes)))

    def __call__(self, rng: np.random.Generator) -> Ints:
        """Draw a permutation: for each row, the row that takes its place."""
        order = np.empty_like(self.places)
        order[self.places] = self._laid_out(rng.permutation(len(self.size_class)))
        return order

    def _laid_out(self, turns: Ints) -> Ints:
        """Order the rows by their cluster's size class, and then by its turn."""
        return np.argsort((self.size_class * len(turns) + turns)[self.clusters], kind="stable")


def given_ids(cluster: Any) -> Any:
    """Check that `cluster` is an id for each row. None and False both mean no clusters."""
    if isinstance(cluster, str):
        raise InputTypeError(
            f"There is no table here, so `cluster` takes the ids themselves: `data[{cluster!r}]`."
        )
    return None if cluster is False else cluster


def read_ids(ids: pd.DataFrame | None) -> Ints | None:
    """Number the clusters from 0, where there are any."""
    if ids is None:
        return None
    codes = cluster_codes(ids)
    if not codes.any():
        raise InputError("`cluster` is the same in every row, so there is nothing to compare.")
    return codes


def cluster_notes(clusters: Ints | None, n_rows: int) -> list[Note]:
    """Say that clusters were allowed for, and caution where there are few."""
    if clusters is None:
        return []
    count = len(pd.unique(clusters))
    text = f"Tests and intervals allow for clusters: {n_rows:,} rows make {count:,}."
    if count >= _FEW_CLUSTERS:
        return [Note(text, "clusters")]
    return [Note(f"{text} With so few, only a large difference can show.", "clusters", "caution")]

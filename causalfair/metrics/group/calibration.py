"""How often the outcome is positive among people with similar scores."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from causalfair._utils.arrays import Floats
from causalfair.metrics.clustering import Design
from causalfair.metrics.group.score_counts import GroupTable, Members, Tally, share
from causalfair.metrics.intervals import NO_FIGURE, Figure, Interval, smoothed_variance

N_BINS = 10


def bin_edges(pooled: Tally, n_bins: int = N_BINS) -> Floats:
    """The upper edges of bins of equal weight; a bin for each score where there are few."""
    if len(pooled.values) <= n_bins:
        return pooled.values
    inner = pooled.quantiles(np.arange(1, n_bins) / n_bins)
    return np.union1d(inner, pooled.values[-1:])


@dataclass(frozen=True)
class Bins:
    """One group's bins. An empty one has no weight, and NaN elsewhere."""

    weight: Floats
    score: Floats
    rate: Floats
    size: Floats  # if the rows were independent
    design: Design  # for a mean of the gaps in all bins

    @classmethod
    def of(cls, table: GroupTable, edges: Floats) -> Self:
        """Bin the scores of a group that has a binary outcome."""
        positives, negatives = (tally.binned(edges) for tally in table.classes or ())
        weight, _, moment = positives + negatives
        score = moment / np.where(weight > 0, weight, np.nan)
        rate, size = share(positives, negatives)

        def design_of(members: Members) -> Design:
            # A cluster may shift every bin the same way, or each away from its score.
            known = members.positive | members.negative
            rows, bins = members.rows.take(known), np.searchsorted(edges, members.scores[known])
            shift, away = (
                rows.design_of_sum(members.positive[known], bins, weight * signs)
                for signs in (1.0, np.where(rate > score, 1.0, -1.0))
            )
            return shift.at_least([away])

        return cls(weight, score, rate, size, table.design(design_of))

    def variance(self, z: float) -> Floats:
        """The variance of each bin's rate, for an interval at `z`."""
        return np.asarray(smoothed_variance(self.rate, self.size / self.design.inflation(z)))


def calibration_error(bins: Bins) -> Figure:
    """The mean distance between a bin's score and its rate of positive outcomes."""

    def variance(z: float) -> Floats:
        # Were the scores right, they would set the variance; a few rows cannot rule that out.
        if_right = bins.score * (1 - bins.score) / bins.size * bins.design.inflation(z)
        return np.maximum(bins.variance(z), if_right)

    return _mean_absolute(bins.rate - bins.score, variance, bins.weight)


def calibration_gap(a: Bins, b: Bins, probabilities: bool) -> Figure:
    """The mean gap in outcome between two groups, over the bins that they share."""
    gaps = a.rate - b.rate
    if probabilities:  # within a bin, one group may hold the higher scores
        gaps = gaps - (a.score - b.score)
    both = a.weight + b.weight
    overlap = a.weight * b.weight / np.where(both > 0, both, 1.0)
    return _mean_absolute(gaps, lambda z: a.variance(z) + b.variance(z), overlap)


def _mean_absolute(gaps: Floats, variances: Callable[[float], Floats], weights: Floats) -> Figure:
    used = weights > 0
    if not used.any():
        return NO_FIGURE
    shares = weights[used] / weights.sum()
    value = float(shares @ np.abs(gaps[used]))

    def limits(z: float) -> Interval:
        errors = shares * np.sqrt(variances(z)[used])
        error = math.sqrt(errors @ errors)
        # Noise alone makes every absolute gap positive, so the lower limit takes that off.
        noise = math.sqrt(2 / math.pi) * errors.sum() + z * math.sqrt(1 - 2 / math.pi) * error
        return max(value - max(float(noise), z * error), 0.0), min(value + z * error, max(value, 1))

    return Figure(value, limits)

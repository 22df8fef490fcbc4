"""How often the outcome is positive among people with similar scores."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from causalfair._utils.arrays import Floats
from causalfair.metrics.group.score_counts import Tally, share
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
    size: Floats

    @classmethod
    def of(cls, classes: tuple[Tally, Tally], edges: Floats) -> Self:
        positives, negatives = (tally.binned(edges) for tally in classes)
        weight, _, moment = positives + negatives
        score = moment / np.where(weight > 0, weight, np.nan)
        return cls(weight, score, *share(positives, negatives))

    @property
    def variance(self) -> Floats:
        return np.asarray(smoothed_variance(self.rate, self.size))


def calibration_error(bins: Bins) -> Figure:
    """The mean distance between a bin's score and its rate of positive outcomes."""
    # Were the scores right, they would set the variance; a few rows cannot rule that out.
    variance = np.maximum(bins.variance, bins.score * (1 - bins.score) / bins.size)
    return _mean_absolute(bins.rate - bins.score, variance, bins.weight)


def calibration_gap(a: Bins, b: Bins, probabilities: bool) -> Figure:
    """The mean gap in outcome between two groups, over the bins that they share."""
    gaps = a.rate - b.rate
    if probabilities:  # within a bin, one group may hold the higher scores
        gaps = gaps - (a.score - b.score)
    both = a.weight + b.weight
    overlap = a.weight * b.weight / np.where(both > 0, both, 1.0)
    return _mean_absolute(gaps, a.variance + b.variance, overlap)


def _mean_absolute(gaps: Floats, variances: Floats, weights: Floats) -> Figure:
    used = weights > 0
    if not used.any():
        return NO_FIGURE
    shares = weights[used] / weights.sum()
    value, errors = float(shares @ np.abs(gaps[used])), shares * np.sqrt(variances[used])
    error = math.sqrt(errors @ errors)

    def limits(z: float) -> Interval:
        # Noise alone makes every absolute gap positive, so the lower limit takes that off.
        noise = math.sqrt(2 / math.pi) * errors.sum() + z * math.sqrt(1 - 2 / math.pi) * error
        return max(value - max(float(noise), z * error), 0.0), min(value + z * error, max(value, 1))

    return Figure(value, limits)

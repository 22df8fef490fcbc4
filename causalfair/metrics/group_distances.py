"""Distances between two groups: in their ROC curves, calibration and distributions of scores."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import combinations
from typing import Any, Self

import numpy as np
from scipy import spatial, special

from causalfair._utils.arrays import Bools, Floats
from causalfair.metrics.clustering import INDEPENDENT, Design
from causalfair.metrics.group_data import GroupTable, Members, Tally, proportion, share
from causalfair.metrics.group_rates import ScoreRange, estimate_auc
from causalfair.metrics.intervals import (
    NO_FIGURE,
    Estimate,
    Figure,
    Interval,
    absolute,
    error_rate,
    fieller_interval,
    rate_interval,
    ratio,
    smoothed_variance,
    subtract,
)

_GRID = (np.arange(200) + 0.5) / 200
_LOOKS = slice(5, None, 10)  # the few points at which a gap may be declared

N_BINS = 10

Contrasts = dict[tuple[int, int], dict[str, Figure]]  # by the positions of two groups, ascending


class Roc:
    """One group's ROC curve. Tied scores are joined by straight lines, so its area is the AUC."""

    def __init__(self, positives: Tally, negatives: Tally, design: Design = INDEPENDENT) -> None:
        self.design = design
        self.defined = bool(positives and negatives)
        if not self.defined:
            return
        self.thresholds = np.r_[np.union1d(positives.values, negatives.values)[::-1], -np.inf]
        # Rounded, so that two curves which rise at the same rate are not a hair apart there.
        self.fpr = np.round(1 - negatives.cdf(self.thresholds), 13)
        self.tpr = 1 - positives.cdf(self.thresholds)
        self._sizes = positives.size, negatives.size
        moves = np.diff(self.fpr) > 0
        self.knots = self.fpr[np.r_[True, moves]]
        self._bottom, self._top = self.tpr[np.r_[True, moves]], self.tpr[np.r_[moves, True]]
        self._slopes = np.r_[(self._bottom[1:] - self._top[:-1]) / np.diff(self.knots), 0.0]
        self._bands: dict[float, Floats] = {}

    def heights(self, fpr: Floats) -> tuple[Floats, Floats]:
        """The lowest and the highest TPR at each FPR."""
        i = np.searchsorted(self.knots, fpr, "right") - 1
        beyond = fpr - self.knots[i]
        top = self._top[i] + beyond * self._slopes[i]
        return np.where(beyond > 0, top, self._bottom[i]), top

    def band(self, z: float) -> Floats:
        """The TPR on a grid with pointwise limits, for noise in both rates."""
        if z not in self._bands:
            tpr = self.heights(_GRID)[1]
            positives, negatives = np.divide(self._sizes, self.design.inflation(z))
            low, high = rate_interval(tpr, positives, z)
            # Where the true FPR is small, the sample's can be 0, which no such interval holds.
            ends = rate_interval(_GRID, negatives, z)
            reach = z * np.sqrt(_GRID * (1 - _GRID) / negatives)
            left = self.heights(np.clip(_GRID - reach, 0, ends[0]))
            right = self.heights(np.clip(_GRID + reach, ends[1], 1))
            below, above = np.hypot(tpr - low, tpr - left[0]), np.hypot(high - tpr, right[1] - tpr)
            self._bands[z] = np.clip([tpr, tpr - below, tpr + above], 0, 1)
        return self._bands[z]

    def on_hull(self) -> Bools:
        """Which points are corners of the upper convex hull."""
        points = np.c_[np.r_[self.fpr, 1.0], np.r_[self.tpr, -1.0]]  # the last closes it below
        return np.isin(np.arange(len(self.fpr)), spatial.ConvexHull(points).vertices)


def roc_distances(a: Roc, b: Roc) -> tuple[Figure, Figure]:
    """The largest vertical gap between two curves, and the area between them."""
    if not (a.defined and b.defined):
        return NO_FIGURE, NO_FIGURE
    knots = np.union1d(a.knots, b.knots)
    (a_bottom, a_top), (b_bottom, b_top) = a.heights(knots), b.heights(knots)
    start, end = (a_top - b_top)[:-1], (a_bottom - b_bottom)[1:]
    both = np.abs(start) + np.abs(end)
    # Where the curves cross within a segment, two triangles replace the trapezium.
    crossing = np.divide(np.minimum(start * end, 0), both, out=np.zeros(len(both)), where=both > 0)
    area = float(np.diff(knots) @ (both / 2 + crossing))
    gap = float(max(np.abs(start).max(), np.abs(end).max()))

    def pointwise(z: float) -> Any:
        return subtract(a.band(z), b.band(z))

    def gap_limits(z: float) -> Interval:
        strict = -special.ndtri(error_rate(z) / (2 * len(_GRID[_LOOKS])))
        low = absolute(*pointwise(strict))[1][_LOOKS].max()
        return min(float(low), gap), min(max(float(absolute(*pointwise(z))[2].max()), gap), 1.0)

    def area_limits(z: float) -> Interval:
        _, low, high = pointwise(z)
        margin = float(np.mean(high - low)) / 2
        return max(area - margin, 0.0), min(area + margin, 1.0)

    return Figure(gap, gap_limits), Figure(area, area_limits)


# Calibration


def bin_edges(pooled: Tally, n_bins: int = N_BINS) -> Floats:
    """The upper edges of bins of equal weight; a bin for each score where there are few."""
    if len(pooled.values) <= n_bins:
        return pooled.values
    inner = pooled.quantiles(np.arange(1, n_bins) / n_bins)
    return np.union1d(inner, pooled.values[-1:])


@dataclass(frozen=True)
class Bins:
    """One group's calibration bins. An empty one has no weight, and NaN elsewhere."""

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
    """Estimate the weighted mean of some absolute gaps, whose variances depend on the level."""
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


# All the distances of each pair


def contrast_groups(
    tables: Sequence[GroupTable], bins: Sequence[Bins], scale: ScoreRange
) -> Contrasts:
    """Compute every distance for every pair of groups."""
    found: Contrasts = {pair: {} for pair in combinations(range(len(tables)), 2)}
    if tables[0].threshold is not None:
        decisions = [_Decisions(table) for table in tables]
        for (a, b), figures in found.items():
            figures["normalized_spd"] = _normalized_spd(decisions[a], decisions[b])
    if scale.labels:
        return found
    everyone = [(table.everyone, table.distribution_design("everyone")) for table in tables]
    margins = [_mean_margins(*each, scale) for each in everyone]
    for (a, b), figures in found.items():
        (one, one_design), (other, other_design) = everyone[a], everyone[b]
        figures["ks"] = _kolmogorov_smirnov(everyone[a], everyone[b])
        wasserstein = _wasserstein(one, other, margins[a], margins[b])
        figures["wasserstein"] = _widened_if_opposed(wasserstein, one_design, other_design)
    if tables[0].classes is not None:
        _add_distances_given_outcome(found, tables, bins, scale)
    return found


def _add_distances_given_outcome(
    found: Contrasts, tables: Sequence[GroupTable], bins: Sequence[Bins], scale: ScoreRange
) -> None:
    """Add the distances between scores within each outcome, ROC curves and calibration."""
    positives, negatives, curves = [], [], []
    for table in tables:
        assert table.classes is not None
        designs = table.distribution_design("positives"), table.distribution_design("negatives")
        positives.append((table.classes[0], designs[0]))
        negatives.append((table.classes[1], designs[1]))
        of_area = (
            INDEPENDENT if table.members is None else estimate_auc(table, *table.classes).design
        )
        curves.append(Roc(*table.classes, of_area.at_least(designs)))
    for (a, b), figures in found.items():
        figures["ks_positives"] = _kolmogorov_smirnov(positives[a], positives[b])
        figures["ks_negatives"] = _kolmogorov_smirnov(negatives[a], negatives[b])
        figures["roc_gap"], figures["roc_area"] = (
            _widened_if_opposed(each, curves[a].design, curves[b].design)
            for each in roc_distances(curves[a], curves[b])
        )
        gap = calibration_gap(bins[a], bins[b], scale.unit)
        figures["calibration_gap"] = _widened_if_opposed(gap, bins[a].design, bins[b].design)


def _widened_if_opposed(distance: Figure, a: Design, b: Design) -> Figure:
    """Widen an interval where clusters that hold both groups move them in opposite directions.

    Clusters that move both the same way make a distance surer, for which no credit is taken.
    """
    if (correlation := a.correlation(b)) >= 0:
        return distance
    return Figure(distance.value, lambda z: distance.limits(z * math.sqrt(1 - correlation)))


def _kolmogorov_smirnov(one: tuple[Tally, Design], other: tuple[Tally, Design]) -> Figure:
    """The largest gap between two cumulative distributions."""
    (a, a_design), (b, b_design) = one, other
    if not (a and b):
        return NO_FIGURE
    points = np.concatenate([a.values, b.values])
    value = float(np.abs(a.cdf(points) - b.cdf(points)).max())

    def limits(z: float) -> Interval:
        noise = math.sqrt(a_design.inflation(z) / a.size + b_design.inflation(z) / b.size)
        # The estimate is a maximum over all scores, but the true gap lies at one of them.
        below = math.sqrt(math.log(2 / error_rate(z)) / 2) * noise
        return max(value - below, 0.0), min(value + z * noise / 2, 1.0)

    return _widened_if_opposed(Figure(value, limits), a_design, b_design)


def _mean_margins(tally: Tally, design: Design, scale: ScoreRange) -> Callable[[float], Interval]:
    """How far noise in one group can raise, and lower, a Wasserstein distance."""
    cdf, mean = tally.cdf(tally.values[:-1]), scale.mean(tally, design)
    noise = float(np.diff(tally.values) @ np.sqrt(cdf * (1 - cdf) / tally.size))

    @cache
    def margins(z: float) -> Interval:
        low, high = mean.interval(z)
        margin = max(mean.value - low, high - mean.value)
        return max(z * noise * math.sqrt(design.inflation(z)), margin), margin

    return margins


def _wasserstein(a: Tally, b: Tally, *margins: Callable[[float], Interval]) -> Figure:
    """The area between two cumulative distributions. `margins` holds each one's `_mean_margins`."""
    points = np.union1d(a.values, b.values)
    value = float(np.diff(points) @ np.abs(a.cdf(points) - b.cdf(points))[:-1])

    def limits(z: float) -> Interval:
        below, above = map(math.hypot, margins[0](z), margins[1](z))
        return max(value - below, 0.0), value + above

    return Figure(value, limits)


class _Decisions:
    """One group's weight, and its rates of being selected and refused."""

    def __init__(self, table: GroupTable) -> None:
        chosen, refused = table.everyone.split(table.threshold)
        self.weight = table.everyone.total
        # The two rates mirror each other, and each is compared only with its like.
        design = table.rate_design("selection_rate", table.threshold, "high")
        self.chosen = proportion(chosen, refused, design)
        self.refused = proportion(refused, chosen, design)


def _normalized_spd(a: _Decisions, b: _Decisions) -> Figure:
    """Compute Žliobaitė's normalised statistical parity difference, on the two groups' rows.

    It is the larger of two terms, each of which falls as one ratio of rates rises. So their
    intervals give its own.
    """
    if a.chosen.value == b.chosen.value and a.chosen.value in (0, 1):
        return NO_FIGURE
    terms: list[tuple[Estimate, Estimate, float]] = []
    for high, low in ((a, b), (b, a)):
        odds = low.weight / high.weight
        terms += [(low.chosen, high.chosen, odds), (high.refused, low.refused, 1 / odds)]
    terms = [term for term in terms if term[1].value > 0]

    def largest(ratios: Sequence[float]) -> float:
        below_one = ((r, term[2]) for r, term in zip(ratios, terms, strict=True) if r < 1)
        return max(((1 - r) / (1 + odds * r) for r, odds in below_one), default=0.0)

    def limits(z: float) -> Interval:
        lows, highs = zip(*(fieller_interval(*term[:2], z) for term in terms), strict=True)
        return largest(highs), largest(lows)

    return Figure(largest([ratio(*term[:2]) for term in terms]), limits)

"""Figures within one group that are no plain proportion, each with its interval."""

import math

import numpy as np
from scipy import special

from causalfair._utils.arrays import Floats
from causalfair.metrics.clustering import INDEPENDENT, Design
from causalfair.metrics.group.score_counts import GroupTable, Members, Tally
from causalfair.metrics.intervals import (
    NO_FIGURE,
    Estimate,
    Figure,
    Interval,
    Proportion,
    ratio,
    ratio_interval,
)

_MAX_STRETCH = 3  # of an upper limit over its estimate; the exponential would run away beyond


def mean(
    tally: Tally, span: Interval, design: Design = INDEPENDENT, *, bounded: bool = False
) -> Figure:
    """Student's interval, lengthened on the side of the skew. `span` is the range in all groups.

    A small group can miss a rare value altogether. So for `bounded` values, and where the group
    shows one value only, the interval allows for an unseen share at either end of the span.
    """
    if not tally:
        return NO_FIGURE
    shares, size = tally.counts[0] / tally.total, tally.size
    centre = float(shares @ tally.values)
    offsets = tally.values - centre
    squares = offsets**2
    variance = max(shares @ squares / size, tally.counts[1] @ squares / tally.total**2)
    spread = math.sqrt(shares @ squares)
    skew = float((shares * offsets / spread) @ (squares / spread**2)) if spread else 0.0

    def limits(z: float) -> Interval:
        inflation = design.inflation(z)
        if (n := size / inflation) < 2:
            return (0.0, 1.0) if bounded else (-math.inf, math.inf)
        error = math.sqrt(variance * inflation * n / (n - 1))
        t = special.stdtrit(n - 1, special.ndtr(z))
        # Twice the Cornish-Fisher term, since a sample that misses the tail understates the skew.
        shift = skew * (2 * z**2 + 1) / (3 * math.sqrt(n))
        below, above = error * (t + max(-shift, 0)), error * (t + max(shift, 0))
        if bounded or len(shares) == 1:
            unseen = z**2 / (n + z**2)
            below = max(below, unseen * (centre - span[0]))
            above = max(above, unseen * (span[1] - centre))
        low, high = float(centre - below), float(centre + above)
        return (max(low, 0.0), max(min(high, 1.0), centre)) if bounded else (low, high)

    return Figure(centre, limits, design)


def not_negative(estimate: Estimate) -> Figure:
    """For a mean of sizes, whose tail is long: the upper limit is taken on the log scale."""

    def limits(z: float) -> Interval:
        (low, high), value = estimate.interval(z), estimate.value
        if value > 0:
            stretch = min(high / value, _MAX_STRETCH)
            high *= math.exp(stretch - 1) / stretch
        return max(low, 0.0), high

    return Figure(estimate.value, limits, estimate.design)


def odds(part: Estimate) -> Figure:
    """a / b, from a / (a + b)."""

    def of(value: float) -> float:
        return value / (1 - value) if value < 1 else math.inf

    def limits(z: float) -> Interval:
        low, high = part.interval(z)
        return of(low), of(high)

    return Figure(of(part.value) if part.value < 1 else math.nan, limits, part.design)


def part_of_sum(a: Proportion, b: Proportion, design: Design) -> Figure:
    """a / (a + b), for proportions among different rows."""
    if not a.rate + b.rate > 0:
        return NO_FIGURE

    def limits(z: float) -> Interval:
        if math.isnan(ratio(a, b)):
            return 1 / (1 + ratio_interval(b, a, z)[1]), 1.0
        low, high = ratio_interval(a, b, z)
        return low / (1 + low), high / (1 + high)

    return Figure(a.rate / (a.rate + b.rate), limits, design)


def matthews(table: GroupTable, classes: tuple[Tally, Tally]) -> Figure:
    """Matthews correlation, with an interval by the delta method on Fisher's scale."""
    (tp, fn), (fp, tn) = (tally.split(table.threshold) for tally in classes)
    weights, squares = np.array([tp, fp, fn, tn]).T
    if not weights.any():
        return NO_FIGURE
    typical = np.max(squares[weights > 0] / weights[weights > 0])  # in the heaviest cell

    def correlation(p: Floats) -> tuple[float, Floats]:
        chosen, positive = p[[0, 0, 2, 2]] + p[[1, 1, 3, 3]], p[[0, 1, 0, 1]] + p[[2, 3, 2, 3]]
        root = math.sqrt(chosen[0] * chosen[2] * positive[0] * positive[1])
        if root == 0:
            return math.nan, p
        value = float(p[0] * p[3] - p[1] * p[2]) / root
        return value, p[::-1] * [1, -1, -1, 1] / root - value / 2 * (1 / chosen + 1 / positive)

    value, gradient = correlation(weights / weights.sum())

    def design_of(members: Members) -> Design:
        cell = 2 * ~members.chosen(table.threshold) + members.negative
        return members.rows.design(gradient[cell], members.positive | members.negative)

    design = table.design(design_of)

    def limits(z: float) -> Interval:
        # Each cell gets a little weight, so that an empty one still adds uncertainty.
        extra, inflation = z**2 / 8, design.inflation(z)
        unit = typical * inflation
        smoothed = weights + extra * unit
        centre, slopes = correlation(smoothed / smoothed.sum())
        error = math.sqrt((squares * inflation + extra * unit**2) @ slopes**2) / smoothed.sum()
        half = z * error / (1 - centre**2)
        low, high = (math.tanh(math.atanh(centre) + side) for side in (-half, half))
        return min(low, low + value - centre, value), max(high, high + value - centre, value)

    def clipped(z: float) -> Interval:
        low, high = limits(z)
        return max(low, min(value, -1.0)), min(high, max(value, 1.0))

    return Figure(value, clipped, design)


def auc(table: GroupTable, positives: Tally, negatives: Tally) -> Estimate:
    """A proportion whose size gives the larger of DeLong's and Hanley and McNeil's variances."""
    if not (positives and negatives):
        return NO_FIGURE

    def below(scores: Floats, other: Tally) -> Floats:
        return np.asarray((other.cdf(scores) + other.cdf(scores, "left")) / 2)

    def placements(m: Members) -> Floats:
        return np.where(m.positive, below(m.scores, negatives), 1 - below(m.scores, positives))

    beaten = below(positives.values, negatives), 1 - below(negatives.values, positives)
    area = min(float(positives.counts[0] @ beaten[0]) / positives.total, 1.0)
    delong = sum(
        float(tally.counts[1] @ (each - area) ** 2) / tally.total**2
        for tally, each in zip((positives, negatives), beaten, strict=True)
    )
    m, n = positives.size, negatives.size
    size = m * n / (1 + ((m + n) / 2 - 1) * ((1 - area) / (2 - area) + area / (1 + area)))
    spread = area * (1 - area)
    size = spread / delong if 1e-12 < spread < delong * size else size
    return Proportion(area, size, table.by_class_design(placements, (1, 1)))

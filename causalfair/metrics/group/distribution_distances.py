"""Distances between two groups that are no difference of one figure in each."""

import math
from collections.abc import Callable, Sequence
from functools import cache
from itertools import combinations

import numpy as np

from causalfair.metrics.clustering import INDEPENDENT, Design
from causalfair.metrics.group.calibration import Bins, calibration_gap
from causalfair.metrics.group.estimates import auc
from causalfair.metrics.group.rates import Scale
from causalfair.metrics.group.roc import Roc, roc_distances
from causalfair.metrics.group.score_counts import GroupTable, Tally, proportion
from causalfair.metrics.intervals import (
    NO_FIGURE,
    Estimate,
    Figure,
    Interval,
    error_rate,
    fieller_interval,
    ratio,
)

Contrasts = dict[tuple[int, int], dict[str, Figure]]  # by the positions of two groups, ascending


def contrast_groups(tables: Sequence[GroupTable], bins: Sequence[Bins], scale: Scale) -> Contrasts:
    """Every distance for every pair of groups."""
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
    found: Contrasts, tables: Sequence[GroupTable], bins: Sequence[Bins], scale: Scale
) -> None:
    """Add the distances between scores within each outcome, ROC curves and calibration."""
    positives, negatives, curves = [], [], []
    for table in tables:
        assert table.classes is not None
        designs = table.distribution_design("positives"), table.distribution_design("negatives")
        positives.append((table.classes[0], designs[0]))
        negatives.append((table.classes[1], designs[1]))
        of_area = INDEPENDENT if table.members is None else auc(table, *table.classes).design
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


def _mean_margins(tally: Tally, design: Design, scale: Scale) -> Callable[[float], Interval]:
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
    points = np.union1d(a.values, b.values)
    value = float(np.diff(points) @ np.abs(a.cdf(points) - b.cdf(points))[:-1])

    def limits(z: float) -> Interval:
        below, above = map(math.hypot, margins[0](z), margins[1](z))
        return max(value - below, 0.0), value + above

    return Figure(value, limits)


class _Decisions:
    def __init__(self, table: GroupTable) -> None:
        chosen, refused = table.everyone.split(table.threshold)
        self.weight = table.everyone.total
        # The two rates mirror each other, and each is compared only with its like.
        design = table.rate_design("selection_rate", table.threshold, "high")
        self.chosen = proportion(chosen, refused, design)
        self.refused = proportion(refused, chosen, design)


def _normalized_spd(a: _Decisions, b: _Decisions) -> Figure:
    """Žliobaitė's measure on the two groups' rows.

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

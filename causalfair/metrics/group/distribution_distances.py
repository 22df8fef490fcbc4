"""Distances between two groups that are no difference of one figure in each."""

import math
from collections.abc import Callable, Sequence
from functools import cache
from itertools import combinations

import numpy as np

from causalfair.metrics.group.calibration import Bins, calibration_gap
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
    margins = [_mean_margins(table.everyone, scale) for table in tables]
    classes = [table.classes for table in tables if table.classes]
    curves = [Roc(*each) for each in classes]
    for (a, b), figures in found.items():
        one, other = tables[a].everyone, tables[b].everyone
        figures["ks"] = _kolmogorov_smirnov(one, other)
        figures["wasserstein"] = _wasserstein(one, other, margins[a], margins[b])
        if classes:
            figures["ks_positives"] = _kolmogorov_smirnov(classes[a][0], classes[b][0])
            figures["ks_negatives"] = _kolmogorov_smirnov(classes[a][1], classes[b][1])
            figures["roc_gap"], figures["roc_area"] = roc_distances(curves[a], curves[b])
            figures["calibration_gap"] = calibration_gap(bins[a], bins[b], scale.unit)
    return found


def _kolmogorov_smirnov(a: Tally, b: Tally) -> Figure:
    if not (a and b):
        return NO_FIGURE
    points = np.concatenate([a.values, b.values])
    value = float(np.abs(a.cdf(points) - b.cdf(points)).max())
    noise = math.sqrt(1 / a.size + 1 / b.size)

    def limits(z: float) -> Interval:
        # The estimate is a maximum over all scores, but the true gap lies at one of them.
        below = math.sqrt(math.log(2 / error_rate(z)) / 2) * noise
        return max(value - below, 0.0), min(value + z * noise / 2, 1.0)

    return Figure(value, limits)


def _mean_margins(tally: Tally, scale: Scale) -> Callable[[float], Interval]:
    """How far noise in one group can raise, and lower, a Wasserstein distance."""
    cdf, mean = tally.cdf(tally.values[:-1]), scale.mean(tally)
    noise = float(np.diff(tally.values) @ np.sqrt(cdf * (1 - cdf) / tally.size))

    @cache
    def margins(z: float) -> Interval:
        low, high = mean.interval(z)
        margin = max(mean.value - low, high - mean.value)
        return max(z * noise, margin), margin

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
        self.chosen, self.refused = proportion(chosen, refused), proportion(refused, chosen)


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

"""The figures that are measured within one group, each with its interval."""

import math
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from scipy import special

from causalfair._utils.arrays import Floats, Ints
from causalfair.metrics.clustering import INDEPENDENT, Design
from causalfair.metrics.group_data import GroupTable, Members, Scored, Tally, proportion
from causalfair.metrics.intervals import (
    NO_FIGURE,
    Estimate,
    Figure,
    Interval,
    Proportion,
    difference_interval,
    ratio,
    ratio_interval,
)

_MAX_STRETCH = 3  # of an upper limit over its estimate; the exponential would run away beyond

_NO_POSITIVES, _NO_NEGATIVES = "it has no positive outcomes", "it has no negative outcomes"
_NO_MISSES, _NO_ERRORS = "it has no false negatives", "it has no errors"
NO_OUTCOMES = "none of its outcomes is known"
_RATE_REASONS = {
    "tpr": _NO_POSITIVES,
    "fnr": _NO_POSITIVES,
    "fpr": _NO_NEGATIVES,
    "tnr": _NO_NEGATIVES,
    "ppv": "nobody in it is selected",
    "npv": "everybody in it is selected",
    "fp_share": _NO_ERRORS,
}


def estimate_mean(
    tally: Tally, span: Interval, design: Design = INDEPENDENT, *, bounded: bool = False
) -> Figure:
    """Estimate a mean, with Student's interval lengthened on the side of the skew.

    A small group can miss a rare value altogether. So for `bounded` values, and where the group
    shows one value only, the interval allows for an unseen share at either end of `span`, which is
    the range in all groups.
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
        # With clusters, it is their sums that are skewed or not.
        skew_of_mean = np.sum(design.errors**3) if len(design.errors) else skew / math.sqrt(n)
        shift = skew_of_mean * (2 * z**2 + 1) / 3
        below, above = error * (t + max(-shift, 0)), error * (t + max(shift, 0))
        if bounded or len(shares) == 1:
            unseen = z**2 / (n + z**2)
            below = max(below, unseen * (centre - span[0]))
            above = max(above, unseen * (span[1] - centre))
        low, high = float(centre - below), float(centre + above)
        return (max(low, 0.0), max(min(high, 1.0), centre)) if bounded else (low, high)

    return Figure(centre, limits, design)


def not_negative(estimate: Estimate) -> Figure:
    """Adapt the interval of a mean of absolute or squared errors, whose upper tail is long.

    The lower limit is cut at 0, and the upper one is taken on the log scale.
    """

    def limits(z: float) -> Interval:
        (low, high), value = estimate.interval(z), estimate.value
        if value > 0:
            stretch = min(high / value, _MAX_STRETCH)
            high *= math.exp(stretch - 1) / stretch
        return max(low, 0.0), high

    return Figure(estimate.value, limits, estimate.design)


def odds(part: Estimate) -> Figure:
    """Turn an estimate of a / (a + b) into one of a / b."""

    def of(value: float) -> float:
        return value / (1 - value) if value < 1 else math.inf

    def limits(z: float) -> Interval:
        low, high = part.interval(z)
        return of(low), of(high)

    return Figure(of(part.value) if part.value < 1 else math.nan, limits, part.design)


def part_of_sum(a: Proportion, b: Proportion, design: Design) -> Figure:
    """Estimate a / (a + b), for proportions among different rows."""
    if not a.rate + b.rate > 0:
        return NO_FIGURE

    def limits(z: float) -> Interval:
        if math.isnan(ratio(a, b)):
            return 1 / (1 + ratio_interval(b, a, z)[1]), 1.0
        low, high = ratio_interval(a, b, z)
        return low / (1 + low), high / (1 + high)

    return Figure(a.rate / (a.rate + b.rate), limits, design)


def estimate_matthews(table: GroupTable, classes: tuple[Tally, Tally]) -> Figure:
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


def estimate_auc(table: GroupTable, positives: Tally, negatives: Tally) -> Estimate:
    """Estimate the AUC, as a proportion so that its interval stays within 0 and 1.

    Its sample size is the one that gives the larger of DeLong's and Hanley and McNeil's variances.
    """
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


# All the figures of one group


@dataclass(frozen=True)
class ScoreRange:
    """The range of the scores in all groups together, and whether they are hard labels."""

    span: Interval
    labels: bool  # only 0 and 1

    @property
    def unit(self) -> bool:
        return self.span[0] >= 0 and self.span[1] <= 1

    def mean(self, tally: Tally, design: Design) -> Estimate:
        """Estimate a mean score, with the interval that suits this range."""
        if self.labels:
            return proportion(*tally.split(0.5), design)
        return estimate_mean(tally, self.span, design, bounded=self.unit)


@dataclass
class GroupRates:
    """One group's figures by name."""

    figures: dict[str, Estimate] = field(default_factory=dict)
    reasons: dict[str, str] = field(default_factory=dict)  # for each figure that is undefined

    def add(self, name: str, figure: Estimate, reason: str = "") -> None:
        """Record a figure and, if it is undefined, the reason."""
        self.figures[name] = figure
        if math.isnan(figure.value):
            self.reasons[name] = reason


def measure_group(table: GroupTable, scale: ScoreRange, favorable: str) -> GroupRates:
    """Compute all the figures of one group that its decisions and outcomes allow."""
    found = GroupRates()
    shares = {} if table.threshold is None else table.shares(table.threshold, favorable)
    rates = {
        name: Proportion(float(rate), float(n), table.rate_design(name, table.threshold, favorable))
        for name, (rate, n) in shares.items()
    }
    for name, rate in rates.items():
        found.add(name, rate, _RATE_REASONS.get(name, ""))
    found.add("mean_score", scale.mean(table.everyone, table.score_design("everyone")))
    if table.classes is None:
        return found

    positives, negatives = table.classes
    one_class = "" if positives and negatives else _NO_NEGATIVES if positives else _NO_POSITIVES
    design = table.design(lambda m: m.rows.design(m.positive, m.positive | m.negative))
    found.add("base_rate", proportion(positives.count, negatives.count, design))
    if rates:
        _add_error_balance(found, table, rates, one_class)
        mcc = estimate_matthews(table, table.classes)
        found.add("mcc", mcc, one_class or "its decisions are alike")
    found.add("auc", estimate_auc(table, positives, negatives), one_class)
    found.add(
        "mean_score_positives",
        scale.mean(positives, table.score_design("positives")),
        _NO_POSITIVES,
    )
    found.add(
        "mean_score_negatives",
        scale.mean(negatives, table.score_design("negatives")),
        _NO_NEGATIVES,
    )
    if not table.with_outcome:
        found.reasons = dict.fromkeys(found.reasons, NO_OUTCOMES)
    elif table.observed is not None:
        for name in found.reasons.keys() & {"ppv", "npv"}:
            found.reasons[name] = found.reasons[name].replace("in it", "with a known outcome")
    return found


def _add_error_balance(
    found: GroupRates, table: GroupTable, rates: dict[str, Proportion], one_class: str
) -> None:
    """Add the figures that set one kind of error against the other."""
    tpr, fpr, fnr = rates["tpr"], rates["fpr"], rates["fnr"]

    def chosen(members: Members) -> Any:
        return members.chosen(table.threshold)

    # FPR / (FPR + FNR) rises with the FPR in proportion to FNR, and with the TPR to FPR.
    slopes = np.nan_to_num([fnr.rate, fpr.rate])
    fpr_share = part_of_sum(fpr, fnr, table.by_class_design(chosen, slopes))
    found.add("fpr_share", fpr_share, one_class or _NO_ERRORS)
    found.add("fp_fn_ratio", odds(rates["fp_share"]), _NO_MISSES)
    found.add("fpr_fnr_ratio", odds(fpr_share), one_class or _NO_MISSES)
    design = table.by_class_design(chosen, (-1, 1))
    incentive = Figure(tpr.rate - fpr.rate, partial(difference_interval, tpr, fpr), design)
    found.add("tpr_minus_fpr", incentive, one_class)


def add_regression_errors(
    groups: list[GroupRates], members: list[Ints], truth: Floats, data: Scored
) -> None:
    """Add each group's mean outcome and errors, for an outcome that is a quantity.

    `members` holds each group's row positions.
    """
    errors, members = data.scores - truth, [rows[data.observed[rows]] for rows in members]
    for name, values, signed in (
        ("mean_outcome", truth, True),
        ("mean_error", errors, True),
        ("mean_absolute_error", np.abs(errors), False),
        ("mean_squared_error", errors**2, False),
    ):
        span = float(values[data.observed].min()), float(values[data.observed].max())
        for found, rows in zip(groups, members, strict=True):
            tally = Tally.of(values[rows], data.weights[rows], data.squares[rows])
            design = INDEPENDENT
            if data.clustered is not None:
                design = data.clustered.take(rows).design(values[rows])
            figure = estimate_mean(tally, span, design)
            found.add(name, figure if signed else not_negative(figure), NO_OUTCOMES)

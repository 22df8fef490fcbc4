"""The per-group table from which every group measure and curve is derived."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, Self, TypeAlias

import numpy as np

from causalfair._utils.arrays import Bools, Floats
from causalfair.metrics.clustering import INDEPENDENT, ClusteredRows, Design
from causalfair.metrics.intervals import Proportion

Side: TypeAlias = Literal["everyone", "positives", "negatives"]

_LEVELS = np.array([0.1, 0.3, 0.5, 0.7, 0.9])


def share(hit: Any, miss: Any, heaviest: float = math.nan) -> tuple[Any, Any]:
    """A rate and its effective sample size, from two counts; NaN where nobody is counted.

    A count is a sum of weights and a sum of their squares. The size is Kish's, so the unit of
    the weights does not matter, or less where the heavy rows are the rare kind. A kind that
    was never seen may weigh as much as the `heaviest` row.
    """
    total = hit[0] + miss[0]
    with np.errstate(invalid="ignore", divide="ignore"):
        rate, kish = hit[0] / total, total**2 / (hit[1] + miss[1])
        linearised = hit[0] * miss[0] / (hit[1] * (1 - rate) ** 2 + miss[1] * rate**2)
        unseen = np.where((hit[0] == 0) != (miss[0] == 0), np.maximum(total / heaviest, 1), kish)
    return rate, np.fmin(np.fmin(kish, unseen), linearised)


def proportion(hit: Floats, miss: Floats, design: Design = INDEPENDENT) -> Proportion:
    rate, n = share(hit, miss)
    return Proportion(float(rate), float(n), design)


@dataclass(frozen=True, eq=False, repr=False)
class Tally:
    """The distinct values of a weighted sample, ascending, and a count of each."""

    values: Floats
    counts: Floats  # two rows: the sums of weights, and of their squares

    @classmethod
    def of(cls, values: Floats, weights: Floats, squares: Floats | None = None) -> Self:
        distinct, codes = np.unique(values, return_inverse=True)
        sums = (weights, weights**2 if squares is None else squares)
        return cls(distinct, np.array([np.bincount(codes, each) for each in sums], dtype=float))

    @classmethod
    def pooled(cls, tallies: Iterable["Tally"]) -> Self:
        parts = list(tallies)
        values = np.concatenate([part.values for part in parts])
        return cls.of(values, *np.hstack([part.counts for part in parts]))

    def __bool__(self) -> bool:
        return len(self.values) > 0

    @cached_property
    def _running(self) -> Floats:
        return np.hstack([np.zeros((2, 1)), self.counts.cumsum(axis=1)])

    @cached_property
    def _remaining(self) -> Floats:
        """Summed from the top, since the total less `_running` would lose the lightest rows."""
        return np.hstack([self.counts[:, ::-1].cumsum(axis=1)[:, ::-1], np.zeros((2, 1))])

    @property
    def count(self) -> Floats:
        return self._running[:, -1]

    @property
    def total(self) -> float:
        return float(self.count[0])

    @property
    def size(self) -> float:
        """Kish's effective sample size."""
        return self.total**2 / float(self.count[1]) if self else math.nan

    @cached_property
    def heaviest(self) -> float:
        """The largest weight, where rows of one value count as their typical one."""
        return float(np.max(self.counts[1] / self.counts[0])) if self else math.nan

    def cdf(self, points: Any, side: Literal["left", "right"] = "right") -> Any:
        """The share of the weight at or below each point; strictly below for "left"."""
        return self._running[0][np.searchsorted(self.values, points, side)] / self.total

    def split(self, thresholds: Any) -> tuple[Floats, Floats]:
        """The counts above each threshold, and at or below it."""
        at = np.searchsorted(self.values, thresholds, "right")
        return self._remaining[:, at], self._running[:, at]

    def quantiles(self, levels: Floats) -> Floats:
        # The slack keeps rounding in the weights from choosing the next value.
        return self.values[np.searchsorted(self._running[0, 1:] / self.total, levels - 1e-10)]

    @property
    def median(self) -> float:
        """Halfway between the two middle values, where the weight splits evenly."""
        return float(self.quantiles(np.array([0.5, 0.5 + 2e-10])).mean())

    @property
    def standard_deviation(self) -> float:
        if len(self.values) < 2 or self.size <= 1:
            return 0.0
        shares = self.counts[0] / self.total
        variance = shares @ (self.values - shares @ self.values) ** 2
        return math.sqrt(variance * self.size / (self.size - 1))

    def binned(self, upper_edges: Floats) -> Floats:
        """For each bin: the sum of weights, of their squares, and of weight times value."""
        bins = np.searchsorted(upper_edges, self.values)
        rows = (*self.counts, self.counts[0] * self.values)
        return np.array([np.bincount(bins, row, len(upper_edges)) for row in rows], dtype=float)


@dataclass(frozen=True, eq=False, repr=False)
class Members:
    """One group's rows, which are kept only where they fall in clusters."""

    rows: ClusteredRows
    scores: Floats
    positive: Bools  # a row whose outcome is unknown is neither positive nor negative
    negative: Bools

    def chosen(self, threshold: Any) -> Bools:
        """Mark those who are selected."""
        return np.asarray(self.scores > threshold)

    def on_side(self, side: Side) -> Bools:
        """Mark everyone, or those with one outcome."""
        if side == "everyone":
            return np.ones(len(self.scores), dtype=bool)
        return self.positive if side == "positives" else self.negative

    def rates(self, threshold: float, favorable: str) -> dict[str, tuple[Bools, Bools | None]]:
        """For each rate, mark its hits and the rows that it is taken among."""
        chosen, known = self.chosen(threshold), self.positive | self.negative
        return {
            "selection_rate": (chosen, None),
            "favorable_rate": (chosen == (favorable == "high"), None),
            "tpr": (chosen, self.positive),
            "fpr": (chosen, self.negative),
            "fnr": (~chosen, self.positive),
            "tnr": (~chosen, self.negative),
            "ppv": (self.positive, known & chosen),
            "npv": (self.negative, known & ~chosen),
            "accuracy": (chosen == self.positive, known),
            "fp_share": (chosen, known & (chosen != self.positive)),
        }


@dataclass(frozen=True, eq=False, repr=False)
class GroupTable:
    """One group's scores: everyone's and, with a binary outcome, those of each class."""

    everyone: Tally
    classes: tuple[Tally, Tally] | None  # positives, negatives
    threshold: float | None
    observed: Tally | None = None  # those with an outcome, where some lack it
    members: Members | None = None

    @property
    def with_outcome(self) -> Tally:
        return self.everyone if self.observed is None else self.observed

    def rates(self, thresholds: Any, favorable: str) -> dict[str, tuple[Floats, Floats]]:
        """For each rate, the counts of its hits and of its misses."""
        chosen, refused = self.everyone.split(thresholds)
        rates = {
            "selection_rate": (chosen, refused),
            "favorable_rate": (chosen, refused) if favorable == "high" else (refused, chosen),
        }
        if self.classes is None:
            return rates
        (tp, fn), (fp, tn) = (tally.split(thresholds) for tally in self.classes)
        return rates | {
            "tpr": (tp, fn),
            "fpr": (fp, tn),
            "fnr": (fn, tp),
            "tnr": (tn, fp),
            "ppv": (tp, fp),
            "npv": (tn, fn),
            "accuracy": (tp + tn, fp + fn),
            "fp_share": (fp, fn),
        }

    def shares(self, thresholds: Any, favorable: str) -> dict[str, tuple[Any, Any]]:
        """Each rate's value and effective sample size."""
        counts = self.rates(thresholds, favorable)
        among = dict.fromkeys(("selection_rate", "favorable_rate"), self.everyone)
        return {
            name: share(*pair, among.get(name, self.with_outcome).heaviest)
            for name, pair in counts.items()
        }

    def proportions(self, name: str, thresholds: Floats, favorable: str) -> list[Proportion]:
        """One rate at each of some thresholds."""
        rates, sizes = self.shares(thresholds, favorable)[name]
        designs = (self.rate_design(name, cut, favorable) for cut in thresholds)
        return list(map(Proportion, rates.tolist(), sizes.tolist(), designs))

    def design(self, of: Callable[[Members], Design]) -> Design:
        """Compute a design from the group's rows, if they are clustered."""
        return INDEPENDENT if self.members is None else of(self.members)

    def rate_design(self, name: str, threshold: Any, favorable: str) -> Design:
        """The design of one rate."""
        return self.design(lambda m: m.rows.design(*m.rates(threshold, favorable)[name]))

    def score_design(self, side: Side) -> Design:
        """The design of the mean score: of everyone, or of those with one outcome."""
        return self.design(lambda m: m.rows.design(m.scores, m.on_side(side)))

    def distribution_design(self, side: Side) -> Design:
        """A design for a whole distribution of scores: the worst of its mean and some quantiles."""
        if self.members is None:
            return INDEPENDENT
        among = self.members.on_side(side)
        rows, scores = self.members.rows.take(among), self.members.scores[among]
        cuts = np.unique(Tally.of(scores, rows.weights).quantiles(_LEVELS)) if len(scores) else ()
        tails = (rows.design(scores > cut) for cut in cuts if cut < scores.max())
        return rows.design(scores).at_least(tails)

    def by_class_design(self, values: Callable[[Members], Any], coefficients: Any) -> Design:
        """The design of a sum of two means, among negatives and positives, with coefficients."""
        if self.members is None:
            return INDEPENDENT
        members, known = self.members, self.members.positive | self.members.negative
        return members.rows.take(known).design_of_sum(
            values(members)[known], members.positive[known], coefficients
        )

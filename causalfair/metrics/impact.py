"""The adverse-impact table: favourable rates against one group's, and the four-fifths rule."""

import math
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from operator import add
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import optimize, stats

from causalfair._utils.arrays import Bools, Floats, Ints
from causalfair.inputs.errors import InputError, listing
from causalfair.inputs.labels import flat_index, sorted_labels
from causalfair.metrics.clustering import INDEPENDENT, ClusteredRows
from causalfair.metrics.group_data import GroupTable, Tally, share
from causalfair.metrics.intervals import (
    UNDEFINED,
    Proportion,
    critical_value,
    error_rate,
    margin_of_gap,
    ratio,
    ratio_interval,
)

FOUR_FIFTHS = 0.8
_EXACT_BELOW = 30  # people in any cell of the two-by-two table
_ROUNDING = 1e-12
_TESTED = {
    "beyond_chance": bool,
    "tested_against": object,
    "tested_ratio": float,
    "tested_ratio_low": float,
    "tested_ratio_high": float,
}


@dataclass(frozen=True)
class Counts:
    """What the table needs of one group. Groups merge by adding."""

    n: int
    favorable: float  # rows, whatever their weight; NaN without a threshold
    decisions: Floats  # favourable and not; of each, the sums of weights and of their squares
    weight: float
    score_sum: float
    heaviest: float
    clustered: tuple[tuple[ClusteredRows, Bools], ...]  # rows in clusters, and who is favoured

    @classmethod
    def of(cls, table: GroupTable, n: int, favorable: str, count: float | None) -> Self:
        """Read a group's table. Without a `count` of favourable decisions, rows weigh the same."""
        tally, decisions = table.everyone, np.full((2, 2), np.nan)
        if table.threshold is not None:
            decisions = np.array(table.rates(table.threshold, favorable)["favorable_rate"])
        if count is None:
            count = np.rint(n * decisions[0, 0] / tally.total)
        clustered = []
        if (members := table.members) is not None and table.threshold is not None:
            favoured = members.rates(table.threshold, favorable)["favorable_rate"][0]
            clustered.append((members.rows, favoured))
        score_sum = tally.counts[0] @ tally.values
        return cls(n, count, decisions, tally.total, score_sum, tally.heaviest, tuple(clustered))

    def __add__(self, other: "Counts") -> "Counts":
        return Counts(
            self.n + other.n,
            self.favorable + other.favorable,
            self.decisions + other.decisions,
            self.weight + other.weight,
            self.score_sum + other.score_sum,
            max(self.heaviest, other.heaviest),
            self.clustered + other.clustered,
        )

    @cached_property
    def rate(self) -> Proportion:
        """The rate of favourable decisions."""
        rate, size = share(self.decisions[0], self.decisions[1], self.heaviest)
        design = INDEPENDENT
        if self.clustered:
            rows, favoured = zip(*self.clustered, strict=True)
            design = ClusteredRows.joined(rows).design(np.concatenate(favoured))
        return Proportion(float(rate), float(size), design)

    @property
    def mean(self) -> float:
        return self.score_sum / self.weight


def large_enough(weights: Any, min_share: float) -> Bools:
    """Mark the groups that have at least `min_share` of the weight."""
    return np.asarray(np.divide(weights, np.sum(weights)) >= min_share - _ROUNDING)


@dataclass(frozen=True)
class Impact:
    """The groups' counts and the rule's settings, from which the adverse-impact table is built."""

    groups: Sequence[Counts]
    index: pd.Index
    spread: float  # the standard deviation of all scores
    reference: Hashable | None  # or else the best-treated group that is large enough
    favorable: str
    min_share: float
    confidence: float
    simultaneous: bool

    @classmethod
    def of(
        cls, tables: Sequence[GroupTable], sizes: pd.Series, counts: Ints | None, **rule: Any
    ) -> Self:
        """Gather the counts of each group. `rule` holds the remaining fields."""
        groups = [
            Counts.of(table, n, rule["favorable"], None if counts is None else counts[i])
            for i, (table, n) in enumerate(zip(tables, sizes, strict=True))
        ]
        spread = Tally.pooled(table.everyone for table in tables).standard_deviation
        return cls(groups, sizes.index, spread, **rule)

    def by(self, column: Hashable) -> Self:
        """Merge the intersections into the groups of one sensitive column."""
        names = list(self.index.names)
        if len(names) == 1:
            raise InputError("There is one sensitive column only, and `impact` is its table.")
        if column not in names:
            raise InputError(f"`column` must be one of {listing(names)}; got {column!r}.")
        level, members = names.index(column), defaultdict(list)
        for label, group in zip(self.index, self.groups, strict=True):
            members[label[level]].append(group)
        labels = sorted_labels(members)
        return replace(
            self,
            groups=[reduce(add, members[label]) for label in labels],
            index=flat_index(labels).rename(column),
            reference=self.reference[level] if isinstance(self.reference, tuple) else None,
        )

    def table(self) -> pd.DataFrame:
        """Build the table that `GroupResult.impact` describes."""
        groups, labels, named = self.groups, list(self.index), self.reference is not None
        kept = large_enough([group.weight for group in groups], self.min_share)
        base = labels.index(self.reference) if named else _best(groups, kept, self.favorable)
        kept[base] = True
        # Where the data choose the comparison group, the intervals must hold for every pair.
        pairs = kept.sum() - 1 if named else math.comb(kept.sum(), 2)
        z = critical_value(self.confidence, max(pairs, 1) if self.simultaneous else 1)
        rows = [_row(g, groups[base], own, self, z) for g, own in zip(groups, kept, strict=True)]
        table = pd.DataFrame(rows, self.index)
        rates = [group.rate for group in groups]
        bars = [base] if named else [base, *np.flatnonzero(kept)]
        tests = [
            _test(row["verdict"], rates[i], {labels[b]: rates[b] for b in bars if b != i}, z)
            for i, row in enumerate(rows)
        ]
        table[list(_TESTED)] = pd.DataFrame(tests, self.index, list(_TESTED), object).astype(
            _TESTED
        )
        table.insert(3, "comparison_group", [labels[base]] * len(labels))
        return table


def _best(groups: Sequence[Counts], kept: Bools, favorable: str) -> int:
    """Find the best-treated group: by its rate, or without decisions by its mean score.

    Of equals, the largest wins.
    """

    def standing(i: int) -> tuple[Any, ...]:
        rate, mean = groups[i].rate.value, groups[i].mean * (1 if favorable == "high" else -1)
        return kept[i], mean if math.isnan(rate) else round(rate, 12), groups[i].weight

    return max(range(len(groups)), key=standing)


def _row(group: Counts, base: Counts, kept: bool, rule: Impact, z: float) -> dict[str, Any]:
    """Compare one group with the comparison group, or say why that cannot be done."""
    own, other = group.rate, base.rate
    value, (low, high), p_value, shortfall, reason = math.nan, UNDEFINED, math.nan, math.nan, ""
    if math.isnan(own.value):
        reason = "Without a threshold there is no decision to count."
    elif not kept:
        reason = f"The group is under {100 * rule.min_share:g}% of the people."
    elif other.value == 0:
        reason = "Nobody in the comparison group gets the favourable decision."
    elif group is base:
        value, low, high, shortfall = 1.0, 1.0, 1.0, 0.0
    else:
        value, (low, high) = ratio(own, other), ratio_interval(own, other, z)
        value = FOUR_FIFTHS if abs(value - FOUR_FIFTHS) < _ROUNDING else value
        p_value, shortfall = _p_value(own, other), group.n * max(other.value - own.value, 0.0)
    gap = (group.mean - base.mean) / rule.spread if rule.spread > 0 else math.nan
    return {
        "n": group.n,
        "favorable": group.favorable if math.isnan(group.favorable) else int(group.favorable),
        "favorable_rate": own.value,
        "impact_ratio": value,
        "impact_ratio_low": low,
        "impact_ratio_high": high,
        "p_value": p_value,
        "shortfall": shortfall,
        "standardized_mean_difference": gap,
        "verdict": None if reason else "passes" if value >= FOUR_FIFTHS else "fails",
        "reason": reason,
    }


def _test(
    verdict: str | None, own: Proportion, bars: dict[Hashable, Proportion], z: float
) -> tuple[Any, ...]:
    """Say whether a verdict is beyond chance, and give the comparison that settles that.

    Any group of `bars` may truly have the highest rate. So a sure failure against one is enough,
    and a doubtful pass against one leaves the pass in doubt. The first such group is given, or
    else the first of all, which is the comparison group.
    """
    if verdict is None or not bars:
        return verdict == "passes", None, math.nan, *UNDEFINED
    intervals = {label: ratio_interval(own, bar, z) for label, bar in bars.items()}
    if verdict == "fails":
        settling = [label for label, (_, high) in intervals.items() if high < FOUR_FIFTHS]
    else:
        settling = [label for label, (low, _) in intervals.items() if not low >= FOUR_FIFTHS]
    against = (settling or list(bars))[0]
    sure = bool(settling) == (verdict == "fails")
    return sure, against, ratio(own, bars[against]), *intervals[against]


def _p_value(a: Proportion, b: Proportion) -> float:
    """Test for equal rates, two-sided: by the pooled z test, or Fisher's where counts are small."""
    rates, correlation = np.array([a.rate, b.rate]), a.design.correlation(b.design)

    def statistic(z: float) -> float:
        """The gap in standard errors, with the sample sizes that clusters leave at `z`."""
        sizes = np.array([a.size(z), b.size(z)])
        pooled = rates @ sizes / sizes.sum()
        one, other = np.sqrt(pooled * (1 - pooled) / sizes)
        error = margin_of_gap(one, other, correlation)
        return float(abs(a.rate - b.rate) / max(error, _ROUNDING))

    # With few clusters the sizes shrink as z grows, so find the z that the gap just reaches.
    z = statistic(0.0)
    if statistic(z) < z:
        z = optimize.brentq(lambda each: statistic(each) - each, 0.0, z)
    sizes = np.array([a.size(z), b.size(z)])
    if np.rint([sizes * rates, sizes * (1 - rates)]).min() >= _EXACT_BELOW:
        return error_rate(z)
    # The exact test takes no correlation, so it gets the sizes that give the same variance.
    if correlation:
        one, other = 1 / np.sqrt(sizes)
        variance = max(margin_of_gap(one, other, correlation) ** 2, _ROUNDING)
        sizes = np.minimum(sizes * (one**2 + other**2) / variance, [a.n, b.n])
    cells = np.rint([sizes * rates, sizes * (1 - rates)]).T.astype(int)
    return float(stats.fisher_exact(cells).pvalue)

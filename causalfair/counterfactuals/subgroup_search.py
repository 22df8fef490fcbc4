"""The search for short rules: conditions on binned columns, and a beam search over them."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import rel_entr

from causalfair._utils.arrays import Bools, Floats, Ints
from causalfair.inputs.labels import flat_index, sorted_labels
from causalfair.inputs.one_hot import is_ordered
from causalfair.inputs.tables import holds_numbers

_MOST_VALUES = 100  # so that any whole age can be a limit
_QUANTILES = 40
_RARE = "a label that nobody else has"
_MOST_NAMED = 3
_BEAM = 6
# What a condition must add to a chi-squared statistic, beyond the price of choosing its column.
_FIRST_VALUE, _FURTHER_VALUE = 7.0, 6.0


class Binned(ABC):
    """A column cut into bins, the last for missing values. A condition is a set of bins."""

    name: Hashable
    codes: Ints
    n_bins: int

    @abstractmethod
    def conditions(self, excess: Floats) -> tuple[Floats, Floats]:
        """List a row of 0 and 1 for each condition worth trying, and how many values each names.

        `excess` is each bin's mean harm less the expected, and NaN for an empty bin.
        """

    @abstractmethod
    def in_words(self, allowed: Bools) -> str:
        """Write a condition for a reader."""


class Ranges(Binned):
    """An ordered column. Bin i holds the values above limit i - 1, up to limit i."""

    def __init__(self, name: Hashable, values: pd.Series) -> None:
        if is_ordered(values):
            numbers = values.cat.codes.where(values.notna()).to_numpy(dtype=float)
        else:
            numbers = values.to_numpy(dtype=float, na_value=np.nan)
        limits = _limits(numbers[np.isfinite(numbers)])
        self.name, self.n_bins = name, len(limits) + 2
        self.codes = np.where(np.isnan(numbers), len(limits) + 1, limits.searchsorted(numbers))
        self._limits = [
            str(values.cat.categories[int(each)])
            if is_ordered(values)
            else np.format_float_positional(each + 0.0, trim="-")
            for each in limits
        ]
        first, last = np.triu_indices(self.n_bins - 1)
        first, last = np.append(first, self.n_bins - 1), np.append(last, self.n_bins - 1)
        bins = np.arange(self.n_bins)
        self._conditions = ((first[:, None] <= bins) & (bins <= last[:, None])).astype(float)
        self._named = 1.0 + ((first > 0) & (last < len(limits)))

    def conditions(self, excess: Floats) -> tuple[Floats, Floats]:
        return self._conditions, self._named

    def in_words(self, allowed: Bools) -> str:
        if allowed[-1] or allowed[:-1].all():
            return f"{self.name} is {'missing' if allowed[-1] else 'not missing'}"
        first, last = np.flatnonzero(allowed)[[0, -1]]
        if last == len(self._limits):
            return f"{self.name} > {self._limits[first - 1]}"
        above = f"{self._limits[first - 1]} < " if first else ""
        return f"{above}{self.name} ≤ {self._limits[last]}"


class Levels(Binned):
    """A column of labels. Each is a bin, but those of a single row share one."""

    def __init__(self, name: Hashable, values: pd.Series) -> None:
        if (
            (counts := values.value_counts()).eq(1).any()
        ):  # a rule that named one would name a person
            values = values.astype(object).mask(values.isin(counts.index[counts == 1]), _RARE)
        codes, seen = pd.factorize(values)
        labels = sorted_labels(seen)
        position = np.append(flat_index(labels).get_indexer(flat_index(seen)), len(labels))
        self.name, self.codes, self.n_bins = name, position[codes], len(labels) + 1
        self._labels = [*map(str, labels), "missing"]
        self._present = np.bincount(self.codes, minlength=self.n_bins) > 0

    def conditions(self, excess: Floats) -> tuple[Floats, Floats]:
        """Offer each level alone, the few with most harm, and all but the few with least."""
        order = np.argsort(-excess, kind="stable")[: np.isfinite(excess).sum()]
        bins, counts = np.arange(self.n_bins), range(1, min(_MOST_NAMED, len(order) - 1) + 1)
        rows = [
            *(bins == level for level in order[:_MOST_VALUES]),
            *(np.isin(bins, order[:count]) for count in counts),
            *(~np.isin(bins, order[-count:]) for count in counts),
        ]
        named = [*[1] * len(order[:_MOST_VALUES]), *counts, *counts]
        return np.array(rows, dtype=float).reshape(-1, self.n_bins), np.array(named, dtype=float)

    def in_words(self, allowed: Bools) -> str:
        inside, outside = (
            [self._labels[i] for i in np.flatnonzero(side & self._present)]
            for side in (allowed, ~allowed)
        )
        if len(inside) <= max(len(outside), 1):
            return f"{self.name} is {' or '.join(inside)}"
        return f"{self.name} is {'neither' if outside[1:] else 'not'} {' nor '.join(outside)}"


def binned(name: Hashable, values: pd.Series) -> Binned:
    """Cut a column into ranges if it is ordered, and else into its labels."""
    ordered = holds_numbers(values) or is_ordered(values)
    return (Ranges if ordered and values.nunique() > 2 else Levels)(name, values)


def _limits(numbers: Floats) -> Floats:
    """Choose limits: each whole number, if few occur, or else quantiles that are easy to read."""
    distinct = np.unique(numbers)
    if len(distinct) <= _MOST_VALUES and (distinct % 1 == 0).all():
        return distinct[:-1]
    shares = np.linspace(0, 1, _QUANTILES + 1)
    marks = np.unique(np.quantile(numbers, shares, method="inverted_cdf"))
    gaps = np.diff(marks)
    digits = -np.floor(np.log10(np.minimum(gaps, np.r_[gaps[:1], gaps[:-1]]))).astype(int)
    # Upwards, so that a value which many share stays on its side of the limit.
    steps = np.ceil((marks[:-1] * 10.0**digits).round(9)) / 10.0**digits
    return np.unique([round(float(s), int(d)) for s, d in zip(steps, digits, strict=True)])


class Condition(NamedTuple):
    """The bins of a column that a rule lets in, and what naming them costs its score."""

    column: Binned
    allowed: Bools
    cost: float


@dataclass(frozen=True)
class Rule:
    """Conditions that must all hold."""

    conditions: tuple[Condition, ...] = ()
    score: float = 0.0

    @property
    def key(self) -> frozenset[tuple[int, bytes]]:
        return frozenset((id(each.column), each.allowed.tobytes()) for each in self.conditions)

    def holds(self, rows: Ints) -> Bools:
        inside = np.ones(len(rows), dtype=bool)
        for column, allowed, _ in self.conditions:
            inside &= allowed[column.codes[rows]]
        return inside

    def uses(self, column: Binned) -> bool:
        return any(each.column is column for each in self.conditions)

    def without(self, column: Binned) -> "Rule":
        return Rule(tuple(each for each in self.conditions if each.column is not column))


def stratum_means(values: Floats, weights: Floats, strata: Ints) -> Floats:
    """Give each row the mean of its stratum."""
    sizes = np.maximum(np.bincount(strata, weights), 1e-300)
    return np.asarray((np.bincount(strata, weights * values) / sizes)[strata])


class RuleSearch:
    """Scores a rule by a likelihood ratio against each stratum's own mean, less its length."""

    def __init__(
        self,
        columns: Sequence[Binned],
        rows: Ints,
        harm: Floats,
        weights: Floats,
        strata: Ints,
        least_weight: float,
    ) -> None:
        harm, weights = harm[rows], weights[rows]
        expected, scale = stratum_means(harm, weights, strata[rows]), weights.sum()
        scale /= weights @ weights  # so that weights add up to the effective number of rows
        self._terms = scale * weights * np.array([np.ones(len(rows)), harm, expected])
        self._binary = bool(np.isin(harm, (0, 1)).all())
        self._variance = max(float(np.average((harm - expected) ** 2, weights=weights)), 1e-300)
        self._totals, self._least = self._terms.sum(axis=1, keepdims=True), least_weight * scale
        self._columns, self._rows = columns, rows

    def best(self, max_conditions: int) -> Rule:
        """Find the rule with the highest score; the empty one, if none is worth its length."""
        beam, best = [Rule()], Rule()
        for _ in range(max_conditions):
            found = {new.key: new for rule in beam for new in self.extended(rule, self._columns)}
            beam = sorted(found.values(), key=lambda rule: -rule.score)[:_BEAM]
            if beam:
                best = max(best, self._refined(beam[0]), key=lambda rule: rule.score)
        return best

    def extended(self, rule: Rule, columns: Iterable[Binned]) -> list[Rule]:
        """Extend a rule by the best condition on each column that it does not use yet."""
        inside, found = rule.holds(self._rows), []
        rows, terms = self._rows[inside], self._terms[:, inside]
        spent = sum(each.cost for each in rule.conditions)
        for column in (each for each in columns if not rule.uses(each)):
            codes = column.codes[rows]
            sums = np.array([np.bincount(codes, each, column.n_bins) for each in terms])
            excess = (sums[1] - sums[2]) / np.where(sums[0] > 0, sums[0], np.nan)
            allowed, named = column.conditions(excess)
            costs = 2 * np.log(len(self._columns)) + _FIRST_VALUE + _FURTHER_VALUE * (named - 1)
            scores = self._statistic(sums @ allowed.T) - costs - spent
            if np.isfinite(scores).any():
                at = scores.argmax()
                new = Condition(column, allowed[at] > 0, float(costs[at]))
                found.append(Rule((*rule.conditions, new), float(scores[at])))
        return found

    def _refined(self, rule: Rule) -> Rule:
        """Choose each condition again, now that the later ones are known."""
        for column, *_ in 2 * rule.conditions[:-1] + rule.conditions[-1:]:
            again = self.extended(rule.without(column), [column])
            rule = max([rule, *again], key=lambda each: each.score)
        return rule

    def _statistic(self, sums: Floats) -> Floats:
        """Compute each candidate's likelihood ratio from its size, harm and expected harm."""
        (size, seen, expected), rest = sums, self._totals - sums
        if self._binary:
            cells = [(h, e) for n, *both in (sums, rest) for h, e in (both, n - np.array(both))]
            statistic = 2 * sum(rel_entr(np.maximum(h, 0), np.maximum(e, 1e-9)) for h, e in cells)
        else:
            spread = self._variance * np.maximum(size * rest[0], 1e-9) / self._totals[0]
            statistic = (seen - expected) ** 2 / spread
        usable = (size >= self._least) & (rest[0] > 0.5) & (seen > expected + 1e-9 * abs(expected))
        return np.where(usable, statistic, -np.inf)

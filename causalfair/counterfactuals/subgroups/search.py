"""A beam search for the rule under which harm most exceeds what is expected."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import rel_entr

from causalfair._utils.arrays import Bools, Floats, Ints
from causalfair.counterfactuals.subgroups.conditions import Binned

_BEAM = 6
# What a condition must add to a chi-squared statistic, beyond the price of choosing its column.
_FIRST_VALUE, _FURTHER_VALUE = 7.0, 6.0


class Condition(NamedTuple):
    column: Binned
    allowed: Bools
    cost: float


@dataclass(frozen=True)
class Rule:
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
    """For each row, the mean of its stratum."""
    sizes = np.maximum(np.bincount(strata, weights), 1e-300)
    return np.asarray((np.bincount(strata, weights * values) / sizes)[strata])


class Search:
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
        """The empty rule, where none is worth its length."""
        beam, best = [Rule()], Rule()
        for _ in range(max_conditions):
            found = {new.key: new for rule in beam for new in self.extended(rule, self._columns)}
            beam = sorted(found.values(), key=lambda rule: -rule.score)[:_BEAM]
            if beam:
                best = max(best, self._refined(beam[0]), key=lambda rule: rule.score)
        return best

    def extended(self, rule: Rule, columns: Iterable[Binned]) -> list[Rule]:
        """The rule with the best condition on each column that it does not use yet."""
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
        """An early limit was chosen before the later conditions sharpened the picture."""
        for column, *_ in 2 * rule.conditions[:-1] + rule.conditions[-1:]:
            again = self.extended(rule.without(column), [column])
            rule = max([rule, *again], key=lambda each: each.score)
        return rule

    def _statistic(self, sums: Floats) -> Floats:
        """`sums` holds the size, the harm and the expected harm of each candidate."""
        (size, seen, expected), rest = sums, self._totals - sums
        if self._binary:
            cells = [(h, e) for n, *both in (sums, rest) for h, e in (both, n - np.array(both))]
            statistic = 2 * sum(rel_entr(np.maximum(h, 0), np.maximum(e, 1e-9)) for h, e in cells)
        else:
            spread = self._variance * np.maximum(size * rest[0], 1e-9) / self._totals[0]
            statistic = (seen - expected) ** 2 / spread
        usable = (size >= self._least) & (rest[0] > 0.5) & (seen > expected + 1e-9 * abs(expected))
        return np.where(usable, statistic, -np.inf)

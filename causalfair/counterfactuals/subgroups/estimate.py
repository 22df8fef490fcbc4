"""Rules are found on one half of the rows, and tested and measured on the other."""

from collections.abc import Collection, Hashable, Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import stats

from causalfair._utils.arrays import Bools, Floats, Ints, subsample
from causalfair.counterfactuals.subgroups.conditions import Binned, binned
from causalfair.counterfactuals.subgroups.search import Rule, Search, stratum_means
from causalfair.metrics.intervals import critical_value, error_rate, rate_interval

COLUMNS = ["n", "share", "harm", "harm_low", "harm_high", "harm_elsewhere"]
FEWEST_ROWS = 15  # of a subgroup, in each half
_MOST_SEARCHED = 30_000
_LEVEL = 0.05


@dataclass(frozen=True, eq=False)
class Harm:
    """By row. A row of no weight is in neither half."""

    values: Floats
    weights: Floats
    strata: Ints  # harm that differs only between these is no finding
    is_rate: bool


def concentrations(
    features: pd.DataFrame,
    harm: Harm,
    sensitive: Collection[Hashable],
    *,
    max_conditions: int,
    max_rules: int,
    min_share: float,
    seed: int,
) -> tuple[pd.DataFrame, pd.DataFrame, tuple[int, int]]:
    """The rules that hold up, who meets each, and the sizes of the halves."""
    everyone, usable = np.arange(len(features)), np.flatnonzero(harm.weights > 0)
    share = min(0.5, _MOST_SEARCHED / len(usable))
    searched = subsample(harm.strata[usable], share, np.random.default_rng(seed))
    first, second = usable[searched], usable[~searched]
    columns = [binned(name, values) for name, values in features.items()]
    least = max(min_share, FEWEST_ROWS / len(first)) * harm.weights[first].sum()
    proposals = _proposals(columns, harm, first, sensitive, max_conditions, least)
    rules = [rule for _, rule in zip(range(max_rules), proposals, strict=False)]

    members, left = {}, second
    for rule in rules:
        inside = rule.holds(left)
        if _p_value(harm, left, inside) < _LEVEL / len(rules):
            conditions = sorted(
                rule.conditions,
                key=lambda c: (c.column.name not in sensitive, columns.index(c.column)),
            )
            text = " and ".join(column.in_words(allowed) for column, allowed, _ in conditions)
            # A later rule must show harm of its own, and not an earlier one's.
            members[text], left = rule.holds(everyone), left[~inside]
    z = critical_value(1 - _LEVEL, max(len(members), 1))
    table = pd.DataFrame(
        [_figures(harm, second, inside, z) for inside in members.values()],
        pd.Index(list(members), name="rule"),
        COLUMNS,
    )
    return table, pd.DataFrame(members, features.index), (len(first), len(second))


def _proposals(
    columns: list[Binned],
    harm: Harm,
    rows: Ints,
    sensitive: Collection[Hashable],
    max_conditions: int,
    least: float,
) -> Iterator[Rule]:
    """Each is sought among the people whom the earlier ones leave out."""
    while len(rows) >= 2 * FEWEST_ROWS:
        search = Search(columns, rows, harm.values, harm.weights, harm.strata, least)
        if not (rule := search.best(max_conditions)).conditions:
            return
        # Differences between groups earn no score, so the group that bears the harm is named now.
        for column in (each for each in columns if each.name in sensitive and not rule.uses(each)):
            inside = rows[rule.holds(rows)]
            within = Search([column], inside, harm.values, harm.weights, 0 * harm.strata, least)
            rule = Rule((*rule.conditions, *within.best(1).conditions))
        yield rule
        rows = rows[~rule.holds(rows)]


def _p_value(harm: Harm, rows: Ints, inside: Bools) -> float:
    """One-sided, after Mantel and Haenszel, with the larger of two estimates of the variance."""
    if inside.sum() < FEWEST_ROWS:
        return 1.0
    values, weights, strata = harm.values[rows], harm.weights[rows], harm.strata[rows]
    residual = values - stratum_means(values, weights, strata)
    contrast = weights * (inside - stratum_means(inside * 1.0, weights, strata))
    pooled = stratum_means(residual**2, weights, strata)
    variance = max(contrast**2 @ pooled, contrast**2 @ residual**2)
    return float(stats.norm.sf(contrast @ residual / np.sqrt(variance))) if variance else 1.0


def _figures(harm: Harm, rows: Ints, inside: Bools, z: float) -> list[float]:
    own, others = rows[inside[rows]], rows[~inside[rows]]
    values, weights = harm.values[own], harm.weights[own] / harm.weights[own].sum()
    mean, size = float(np.average(values, weights=harm.weights[own])), 1 / (weights @ weights)
    variance = weights**2 @ (values - mean) ** 2
    if harm.is_rate:
        # Where the harmed weigh more than the others, they are worth fewer rows still.
        size = min(size, mean * (1 - mean) / variance) if 0 < mean < 1 else size
        low, high = rate_interval(mean, size, z)
    else:
        reach = stats.t.isf(error_rate(z) / 2, size - 1) * np.sqrt(variance * size / (size - 1))
        low, high = mean - reach, mean + reach
    share = harm.weights[inside].sum() / harm.weights.sum()
    elsewhere = float(np.average(harm.values[others], weights=harm.weights[others]))
    return [int((inside & (harm.weights > 0)).sum()), share, mean, low, high, elsewhere]

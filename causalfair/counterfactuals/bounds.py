"""How many are harmed at least and at most, if nothing is assumed of who pairs with whom."""

from typing import NamedTuple

import numpy as np
from scipy import stats

from causalfair._utils.arrays import Bools, Ints
from causalfair.counterfactuals.groups import MIN_GROUP_ROWS
from causalfair.counterfactuals.verdict import ALPHA, GroupComparison
from causalfair.inputs.labels import spoken
from causalfair.stats.bounds import Limit, harm_bounds

_UNLIKE = 3.0  # standard errors, beyond which a batch is no sample of the same people


class GroupBounds(NamedTuple):
    """The bounds on the share harmed among one group's reference rows."""

    lower: tuple[Limit, ...]
    upper: tuple[Limit, ...]
    size: float  # the effective number of those rows
    at_stake: float  # the share of them who could have had a better decision
    unmatched: float  # the share who have too few counterparts
    unmatched_are: str  # what sets those apart

    def ends(self, at_stake: float, batch_size: float | None) -> tuple[float, float]:
        """Give the least and the greatest share, sampling error included.

        `batch_size` is None for the reference rows themselves. Other rows are taken for a sample
        of the same people, unless their decisions show that they were picked otherwise.
        """
        extra = 0.0 if batch_size is None else 0.25 * (1 / self.size + 1 / batch_size)
        if batch_size is not None and abs(at_stake - self.at_stake) > _UNLIKE * np.sqrt(extra):
            return 0.0, at_stake
        # The truth can be near one bound only, so each gets the whole level (Imbens and Manski).
        apart = min(each.value for each in self.upper) - max(each.value for each in self.lower)
        is_wide = apart > max(each.error for each in (*self.lower, *self.upper))
        reach = stats.t.isf(ALPHA if is_wide else ALPHA / 2, max(self.size - 1, 1))
        least = max(value - reach * np.sqrt(error**2 + extra) for value, error in self.lower)
        most = min(value + reach * np.sqrt(error**2 + extra) for value, error in self.upper)
        least = float(np.clip(least, 0, at_stake))
        return least, float(np.clip(most, least, at_stake))


def group_bounds(
    comparison: GroupComparison, group: int, to: int, *, sharp: bool = True
) -> GroupBounds | None:
    """Bound one group's harm against another. None where the gap is not the effect.

    Nor are there bounds for a continuous attribute, since nobody is seen at just the other value.
    Without `sharp`, they run from nobody to all who could have had a better decision.
    """
    question = comparison.question
    if not (question.rule.decides and comparison.is_direct) or question.groups.bands or to == group:
        return None
    rows = np.flatnonzero(np.isin(question.groups.of_row, (group, to)))
    member, levels, weights = (
        question.groups.of_row[rows] == group,
        question.levels[rows],
        question.weights[rows],
    )
    if not member.any():
        return None
    at_stake = float(np.average(levels[member] < question.rule.best, weights=weights[member]))
    size = float(comparison.means.sizes[group])
    if not sharp or comparison.means.sizes[to] < MIN_GROUP_ROWS:
        return GroupBounds((Limit(0, 0),), (Limit(at_stake, 0),), size, at_stake, 0.0, "")
    design, clusters = comparison.adjustment.stated_terms()[rows], comparison.clusters[rows]
    found = harm_bounds(design, member, levels, question.rule.best, weights, clusters)
    unmatched = float(np.average(found.unmatched, weights=weights[member]))
    described = _described(comparison, rows[member], found.unmatched)
    return GroupBounds(found.lower, found.upper, size, at_stake, unmatched, described)


def _described(comparison: GroupComparison, rows: Ints, marked: Bools) -> str:
    """Name the confounder's label or end that most sets the marked rows apart from the others."""
    schema, found = comparison.question.engine.schema_, {"": 0.0}
    if not 0 < marked.sum() < len(marked):
        return ""
    for name in (n for n in comparison.confounder_names if n in schema.names):
        column, values = comparison.values(name)
        values = values[rows]
        if column.levels:
            commonest = np.bincount(values[marked].astype(int).clip(0)).argmax()
            traits = {f"{name} {spoken(column.levels[commonest])}": values == commonest}
        else:
            middle = np.median(values)
            traits = {f"a high {name}": values > middle, f"a low {name}": values < middle}
        for trait, has in traits.items():
            if has[marked].mean() > 0.5:
                found[trait] = has[marked].mean() - has[~marked].mean()
    return max(found, key=found.__getitem__)

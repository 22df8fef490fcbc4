"""How a value follows a change in its law: by its rank, or by its Gumbel-max noise."""

import numpy as np

from causalfair._utils.arrays import Floats, Ints, distinct_rows, on_distinct, slices
from causalfair.inputs.encoding.columns import Column, nearest_position
from causalfair.mechanisms.core.base import Description, LevelChances, Mechanism
from causalfair.mechanisms.core.cases import Cases, Draws, Probabilities, Sample, look_up
from causalfair.mechanisms.core.ranks import ContinuousLaw, ContinuousRanks, Ranks
from causalfair.mechanisms.core.replicates import replicates_of

MANY_LEVELS = 50
_LEAST_CHANCE = 1e-100
_CACHED_CELLS = 500_000


class ContinuousRank(Mechanism):
    """A continuous column keeps its rank; a coarsely rounded one is first unrounded.

    Parameters
    ----------
    law
        ``law.score(y, x)`` is the standard normal score of each value under its parents, and
        ``law.value(z, x, row=slice(None))`` the value of each score under ``x[row]``.
    column : the `Sample`'s column
    description : Description
    """

    def __init__(self, law: ContinuousLaw, column: Column, description: Description) -> None:
        self.law, self.description = law, description
        self.half_width = column.tie_width / 2
        self.random = self.half_width > 0

    def move(self, cases: Cases, draws: Draws) -> Floats:
        def moved(offset: float) -> Floats:
            return self.law.value(self.law.score(cases.values + offset, cases.seen), cases.changed)

        if not self.random:
            return moved(0.0)[draws.case]
        return draws.between(moved(-self.half_width), moved(self.half_width))

    def replicates(self, sample: Sample, count: int, rng: np.random.Generator) -> list[Mechanism]:
        laws = replicates_of(self.law, sample, count, rng)
        return [ContinuousRank(law, sample.column, self.description) for law in laws]

    def ranks(self, sample: Sample, *, additive: bool = False) -> Ranks:
        return ContinuousRanks(self.law, self.half_width)


class DiscreteRank(Mechanism):
    """An ordered column keeps its rank, drawn from the interval that its level covers.

    Parameters
    ----------
    probabilities : callable
        From rows of parents to the chances of `levels`, by row and level.
    levels : ascending array
    description : Description
    """

    def __init__(
        self, probabilities: Probabilities, levels: Floats, description: Description
    ) -> None:
        self.probabilities, self.levels, self.description = probabilities, levels, description

    def move(self, cases: Cases, draws: Draws) -> Floats:
        level = nearest_position(self.levels, cases.values)
        first, row = distinct_rows(cases.seen)
        seen = self.probabilities(cases.seen[first])
        high = seen.cumsum(axis=1)[row, level]
        low = high - seen[row, level]
        first, row = distinct_rows(cases.changed)
        changed = self.probabilities(cases.changed[first]).cumsum(axis=1)
        moved = look_up(changed, row[draws.case], draws.between(low, high))
        # So far out in the tail, floating point cannot tell one rank from another.
        stays = (moved == level[draws.case]) | (low > 1 - 1e-12)[draws.case]
        return np.where(stays, cases.values[draws.case], self.levels[moved])

    def replicates(self, sample: Sample, count: int, rng: np.random.Generator) -> list[Mechanism]:
        laws = replicates_of(self.probabilities, sample, count, rng)
        return [DiscreteRank(law, self.levels, self.description) for law in laws]

    def level_chances(self, column: Column) -> LevelChances:
        return LevelChances(self.probabilities, self.levels)


class GumbelMax(Mechanism):
    """An unordered column keeps its Gumbel noise, conditioned on the observed level.

    Parameters
    ----------
    probabilities : callable
        From rows of parents to the chances of the column's levels, by row and level.
    description : Description
    n_levels : int
    """

    many_levels = False  # for stored engines that lack it, so that they keep their draws

    def __init__(
        self, probabilities: Probabilities, description: Description, n_levels: int
    ) -> None:
        self.probabilities, self.description = probabilities, description
        self.many_levels = n_levels > MANY_LEVELS

    def move(self, cases: Cases, draws: Draws) -> Floats:
        first, row = distinct_rows(cases.seen)
        seen = np.maximum(self.probabilities(cases.seen[first]), _LEAST_CHANCE)
        level = nearest_position(np.arange(seen.shape[1], dtype=float), cases.values)
        if self.many_levels and not draws.typical:
            moved = self._drawn_among_many(seen, row, level, cases.changed, draws)
        else:
            changed = on_distinct(self.probabilities, cases.changed)
            moved = _by_table(seen[row], changed, level, draws)
        return np.where(moved == level[draws.case], cases.values[draws.case], moved)

    def replicates(self, sample: Sample, count: int, rng: np.random.Generator) -> list[Mechanism]:
        laws = replicates_of(self.probabilities, sample, count, rng)
        return [GumbelMax(law, self.description, len(sample.column.values)) for law in laws]

    def level_chances(self, column: Column) -> LevelChances:
        return LevelChances(self.probabilities, column.values)

    def _drawn_among_many(
        self, seen: Floats, row: Ints, level: Ints, changed: Floats, draws: Draws
    ) -> Ints:
        """A few cases at a time, whose chances fit the processor's cache."""
        from causalfair.mechanisms.core.gumbel_kernel import draw_levels

        order = np.argsort(draws.case, kind="stable")
        case, uniform, moved = draws.case[order], draws.uniform[order], np.empty_like(order)
        seen, ratios = np.ascontiguousarray(seen), np.empty(seen.shape[1])
        for part in slices(len(row), seen.shape[1], _CACHED_CELLS):
            own = slice(*np.searchsorted(case, [part.start, part.stop]))
            q = np.maximum(self.probabilities(changed[part]), _LEAST_CHANCE, order="C")
            within = case[own] - part.start
            draw_levels(seen, q, row[part], level[part], within, uniform[own], ratios, moved[own])
        return moved[np.argsort(order)]


def _by_table(p: Floats, q: Floats, level: Ints, draws: Draws) -> Ints:
    if not draws.typical:
        chances = gumbel_max_transitions(p, q, level.astype(float))
        return look_up(chances.cumsum(axis=1), draws.case, draws.uniform)
    # Most rows keep their level, and a bound shows it without a table: F(t) >= max(1, t).
    rows, moved, q = np.arange(len(p)), level.copy(), np.maximum(q, _LEAST_CHANCE)
    ratio = p / q
    stay = 1 / np.maximum(p, q * ratio[rows, level, None]).sum(axis=1)
    integral = np.minimum(ratio, 1) - 1 / np.maximum(ratio, 1)
    rival = np.minimum((q * (integral[rows, level, None] - integral)).max(axis=1), 1 - stay)
    unsure = rival > stay * (1 - 1e-6)
    chances = gumbel_max_transitions(p[unsure], q[unsure], level[unsure].astype(float))
    moved[unsure] = chances.argmax(axis=1)
    return moved[draws.case]


def gumbel_max_transitions(p: Floats, q: Floats, observed: Floats) -> Floats:
    """P(level j under q | level i under p) when both share their Gumbel noise, row by row.

    With r = p / q and F(t) = sum over k of max(p_k, q_k t), the chance of a level j other
    than i is q_j times the integral of 1 / F² from r_j up to r_i. F is linear between
    successive ratios, so the integral is exact, and a draw needs one uniform number rather
    than one per level.
    """
    p, q = np.maximum(p, _LEAST_CHANCE), np.maximum(q, _LEAST_CHANCE)
    rows, level = np.arange(len(p)), observed.astype(np.intp)
    order = np.argsort(p / q, axis=1, kind="stable")
    p, q = np.take_along_axis(p, order, axis=1), np.take_along_axis(q, order, axis=1)
    ratio = p / q
    above = np.cumsum(p[:, ::-1], axis=1)[:, ::-1]
    height = above + ratio * (np.cumsum(q, axis=1) - q)
    pieces = np.diff(ratio, axis=1) / height[:, 1:] / height[:, :-1]
    own = (order == level[:, None]).argmax(axis=1)
    pieces *= np.arange(pieces.shape[1]) < own[:, None]
    sorted_chances = np.zeros_like(p)
    sorted_chances[:, :-1] = q[:, :-1] * np.cumsum(pieces[:, ::-1], axis=1)[:, ::-1]
    sorted_chances[rows, own] = 1 / height[rows, own]
    chances = np.empty_like(p)
    np.put_along_axis(chances, order, sorted_chances, axis=1)
    return chances

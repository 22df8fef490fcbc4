"""The interface of a mechanism, and the three ways in which a value follows a change in its law.

A continuous or ordered value keeps its rank, and an unordered one keeps its Gumbel-max noise.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np

from causalfair._utils.arrays import Floats, Ints, distinct_rows, on_distinct, slices
from causalfair._utils.weights import variance
from causalfair.inputs.columns import Column, nearest_position
from causalfair.inputs.errors import InputError
from causalfair.mechanisms.cases import Cases, Draws, Probabilities, Runs, Sample, look_up
from causalfair.mechanisms.noise import (
    Abduction,
    ContinuousLaw,
    ContinuousRanks,
    GumbelNoise,
    LevelRanks,
    NoNoise,
    RankNoise,
    Ranks,
    equation_ranks,
)

MANY_LEVELS = 50
_LEAST_CHANCE = 1e-100
_CACHED_CELLS = 500_000


@dataclass(frozen=True)
class Description:
    """A node's row in an engine's ``summary()``."""

    family: str
    equation: str
    fit: float = np.nan
    fit_measure: str = ""
    aic: float = np.inf  # comparable between the families for one column
    misfit: str = ""  # how the fit departs from held-out rows, if it clearly does


class LevelChances(NamedTuple):
    """A law over a few values: a function from rows of parents to chances, and the values."""

    probabilities: Probabilities
    values: Floats


class Mechanism(ABC):
    """The law of a column given its parents, and the noise that a person carries with them.

    A mechanism must `move`. One that is not `random`, or that has `level_chances` or `ranks`,
    also gets `abduction`. The plot of its fit, the export to dowhy and `sensitivity` use those.

    Attributes
    ----------
    description : Description, optional
    random : bool
        False where a case has a single counterfactual, so needs no draws.
    takes_weights : bool
        Set it to True if `fit` uses ``sample.weights``. Otherwise a weighted fit refuses it.
    """

    description: Description
    random = True
    takes_weights = False

    def fit(self, sample: Sample) -> "Mechanism":
        """Learn from training rows, and return the fitted mechanism: this one, or another.

        It is called on a copy of what was passed in ``mechanisms=``.
        """
        return self

    @abstractmethod
    def move(self, cases: Cases, draws: Draws) -> Floats:
        """Return the counterfactual value for each draw."""

    def replicates(self, sample: Sample, count: int, rng: np.random.Generator) -> list["Mechanism"]:
        """Draw copies of this fit that differ from it by its sampling error.

        They measure an audit's fitting error. Where the list is empty, the engine refits the
        mechanism on random halves of the rows instead.
        """
        return []

    def level_chances(self, column: Column) -> LevelChances | None:
        """Return the chances of the column's values if it has few, and otherwise None."""
        return None

    def ranks(self, sample: Sample, *, additive: bool = False) -> Ranks | None:
        """Express the noise as a standard normal score; None if it is unordered or unknown.

        With `additive`, the score of an equation's noise is that noise over its spread.
        """
        if sample.column.unordered:
            return None
        if (levels := self.level_chances(sample.column)) is not None:
            return LevelRanks(*levels)
        return None if self.random else equation_ranks(self, sample, additive)

    def abduction(self, sample: Sample) -> Abduction:
        """Express the mechanism as an equation in explicit noise, which can make new people."""
        if (ranks := self.ranks(sample)) is not None:
            return RankNoise(ranks, sample.column)
        if (levels := self.level_chances(sample.column)) is not None:
            return GumbelNoise(levels.probabilities, len(levels.values))
        if self.random:
            raise InputError(
                f"The mechanism of {sample.column.name!r} is random, but does not say what its "
                "noise is. Give it `level_chances`, `ranks` or `abduction`."
            )
        return NoNoise(self, float(sample.y[0]), sample.x[0])


class Constant(Mechanism):
    """A column that never varied in training."""

    random = False
    description = Description("constant", "")

    def move(self, cases: Cases, draws: Draws) -> Floats:
        return cases.values[draws.case]

    def replicates(self, sample: Sample, count: int, rng: np.random.Generator) -> list[Mechanism]:
        return [self] * count


def explained_variance(y: Floats, predicted: Floats, weights: Floats | None = None) -> float:
    """Compute the weighted R² of a prediction; NaN for a constant column."""
    if np.ptp(y) == 0:
        return np.nan
    return float(1 - variance(y - predicted, weights) / variance(y, weights))


def explained_deviance(log_likelihood: float, counts: Floats) -> float:
    """Compute McFadden's R²: the gain over knowing only the share of each level."""
    counts = counts[counts > 0]
    baseline = counts @ np.log(counts / counts.sum())
    return float(1 - log_likelihood / baseline) if baseline < 0 else np.nan


@runtime_checkable
class Replicable(Protocol):
    """A law that can draw copies of itself from its sampling error, without being refitted."""

    def replicates(self, sample: Sample, count: int, rng: np.random.Generator) -> list[Any]: ...


def replicates_of(law: object, sample: Sample, count: int, rng: np.random.Generator) -> list[Any]:
    """Return a law's replicates, or an empty list if it offers none."""
    return law.replicates(sample, count, rng) if isinstance(law, Replicable) else []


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
        """Move each value to the same rank; a rounded value draws from its rounding interval."""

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
        """Draw a rank within each value's level, and look it up under the changed parents."""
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
        """Draw each case's new level, given the level that was observed."""
        runs = Runs(cases.seen)
        first, row = distinct_rows(runs.x)
        seen, row = np.maximum(self.probabilities(runs.x[first]), _LEAST_CHANCE), runs.repeated(row)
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
        """Draw new levels with the compiled loop, in batches that fit the processor's cache."""
        from causalfair.mechanisms.levels_kernel import draw_levels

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
    """Draw new levels from the table of transitions; a typical draw takes the likeliest.

    `p` and `q` are each case's chances as seen and as changed.
    """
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
    """Compute P(level j under q | level i under p) under shared Gumbel noise, row by row.

    With r = p / q and F(t) = sum over k of max(p_k, q_k t), the chance of a level j other
    than i is q_j times the integral of 1 / F² from r_j up to r_i. F is linear between
    successive ratios, so the integral is exact, and a draw needs one uniform number rather
    than one per level.
    """
    from causalfair.mechanisms.levels_kernel import transitions

    p, q = (np.maximum(each, _LEAST_CHANCE, order="C", dtype=float) for each in (p, q))
    chances = np.zeros_like(p)
    transitions(p, q, np.argsort(p / q, axis=1), observed.astype(np.intp), chances)
    return chances

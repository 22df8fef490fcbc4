"""A person's noise in one column: recovering it from a value, and turning it back into one.

`Ranks` hold an ordered column's noise as a standard normal score, so that it can be varied.
`Abduction` holds the noise of any column, and can also make new people.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np
from scipy import special, stats

from causalfair._utils.arrays import EVERY, Floats, Ints, distinct_rows, on_distinct
from causalfair._utils.weights import tally, variance
from causalfair.inputs.columns import Column, Kind, nearest_position
from causalfair.mechanisms.cases import Cases, Draws, Mover, Probabilities, Sample, look_up

MAX_SCORE = 7.0  # beyond it, floating point cannot tell one rank from another
_MOST_KNOTS = 8192
_TINY = float(special.ndtr(-MAX_SCORE))

Uniforms = Callable[[tuple[int, ...]], Floats]


@dataclass(frozen=True)
class NormalScores:
    """Piecewise linear map between a sample's values and their normal scores."""

    values: Floats
    scores: Floats

    @classmethod
    def of(cls, sample: Floats, weights: Floats | None = None) -> Self:
        values, counts = tally(sample, weights)
        ranks = (np.cumsum(counts) - counts / 2) / counts.sum()
        if len(values) > _MOST_KNOTS:  # even in the score, so the tails keep every value
            grid = special.ndtr(np.linspace(-MAX_SCORE, MAX_SCORE, _MOST_KNOTS))
            kept = np.unique(np.searchsorted(ranks[:-1], grid))
            values, ranks = values[kept], ranks[kept]
        return cls(values, special.ndtri(np.minimum(ranks, 1 - 1e-16)))

    def forward(self, values: Floats) -> Floats:
        return interpolate(values, self.values, self.scores)

    def inverse(self, scores: Floats) -> Floats:
        return interpolate(scores, self.scores, self.values)


def interpolate(x: Floats, knots: Floats, heights: Floats) -> Floats:
    """Interpolate linearly, and extrapolate beyond the knots at the overall slope."""
    slope = np.ptp(heights) / np.ptp(knots) if len(knots) > 1 else 0.0
    result: Floats = np.interp(x, knots, heights) + slope * (x - np.clip(x, knots[0], knots[-1]))
    return result


def normal_score(rank: Floats) -> Floats:
    """Turn ranks into standard normal scores, within the range that floats can resolve."""
    return np.asarray(special.ndtri(np.clip(rank, _TINY, 1 - _TINY)))


class Ranks(ABC):
    """Converts an ordered column's values to standard normal scores, and scores to values."""

    @abstractmethod
    def interval(self, y: Floats, x: Floats) -> tuple[Floats, Floats]:
        """Return the lowest and highest score that give each value under its parents."""

    @abstractmethod
    def value(self, z: Floats, cases: Cases, case: Ints) -> Floats:
        """Return the value of each score under the changed parents of its case."""

    def at(self, z: Floats, x: Floats, seen: Floats) -> Floats:
        """Return the value of each score for a new person. `seen` may hold any values."""
        return self.value(z, Cases(seen, x, x), np.arange(len(z)))

    def draw(self, cases: Cases, draws: Draws) -> Floats:
        """Draw a score for each draw, within the interval of its case's value."""
        low, high = self.interval(cases.values, cases.seen)
        z = normal_score(draws.between(special.ndtr(low), special.ndtr(high)))
        return np.clip(z, low[draws.case], high[draws.case])

    def mean(self, y: Floats, x: Floats) -> Floats:
        """Compute the expected score, given the value."""
        low, high = np.clip(self.interval(y, x), -MAX_SCORE, MAX_SCORE)
        mass = special.ndtr(high) - special.ndtr(low)
        mean = (stats.norm.pdf(low) - stats.norm.pdf(high)) / np.maximum(mass, 1e-300)
        return np.asarray(np.clip(mean, low, high))


class ContinuousLaw(Protocol):
    """A conditional law as an increasing map between values and standard normal scores."""

    def score(self, y: Floats, x: Floats) -> Floats:
        """Return the standard normal score of each value under its parents."""

    def value(self, z: Floats, x: Floats, row: Ints | slice = ...) -> Floats:
        """Return the value of each score under the parents `x[row]`."""


@dataclass(frozen=True)
class ContinuousRanks(Ranks):
    """The ranks of a continuous law. A rounded value spans `half_width` to either side."""

    law: ContinuousLaw
    half_width: float

    def interval(self, y: Floats, x: Floats) -> tuple[Floats, Floats]:
        low = self.law.score(y - self.half_width, x)
        return low, self.law.score(y + self.half_width, x) if self.half_width else low

    def value(self, z: Floats, cases: Cases, case: Ints) -> Floats:
        return self.law.value(z, cases.changed, case)


def equation_ranks(mechanism: Mover, sample: Sample, additive: bool) -> Ranks | None:
    """Build the ranks of a mechanism that makes no draws; None if it has no noise at all."""
    law = _AnchoredLaw(mechanism, sample, additive)
    return ContinuousRanks(law, 0.0) if law.spread > 1e-9 * sample.column.scale else None


class _AnchoredLaw:
    """The law of an equation of any form.

    A person's noise is represented by the value that they would have under one fixed row of
    parents, the anchor.
    """

    def __init__(self, mechanism: Mover, sample: Sample, additive: bool) -> None:
        self.mechanism, self.anchor = mechanism, sample.x[len(sample) // 2]
        noise, ends = self._noise(sample.y, sample.x), np.array([-1.0, 1.0])
        self.spread = float(np.sqrt(variance(noise, sample.weights)))
        line = NormalScores(np.average(noise, 0, sample.weights) + self.spread * ends, ends)
        self.scores = line if additive else NormalScores.of(noise, sample.weights)

    def score(self, y: Floats, x: Floats) -> Floats:
        return self.scores.forward(self._noise(y, x))

    def value(self, z: Floats, x: Floats, row: Ints | slice = EVERY) -> Floats:
        x = x[row]
        return self._moved(Cases(self.scores.inverse(z), np.tile(self.anchor, (len(x), 1)), x))

    def _noise(self, y: Floats, x: Floats) -> Floats:
        return self._moved(Cases(y, x, np.tile(self.anchor, (len(x), 1))))

    def _moved(self, cases: Cases) -> Floats:
        return self.mechanism.move(cases, Draws.typical_of(len(cases.values)))


@dataclass(frozen=True)
class LevelRanks(Ranks):
    """The ranks of an ordered column with few levels, each of which spans an interval."""

    probabilities: Probabilities
    levels: Floats

    def interval(self, y: Floats, x: Floats) -> tuple[Floats, Floats]:
        level, (first, row) = nearest_position(self.levels, y), distinct_rows(x)
        chances = self.probabilities(x[first])
        high = chances.cumsum(axis=1)[row, level]
        return normal_score(high - chances[row, level]), normal_score(high)

    def at(self, z: Floats, x: Floats, seen: Floats) -> Floats:
        return self.levels[self._level(z, x, np.arange(len(z)))]

    def _level(self, z: Floats, x: Floats, case: Ints) -> Ints:
        first, row = distinct_rows(x)
        return look_up(self.probabilities(x[first]).cumsum(axis=1), row[case], special.ndtr(z))

    def value(self, z: Floats, cases: Cases, case: Ints) -> Floats:
        """Look up each score's level under the changed parents."""
        moved = self._level(z, cases.changed, case)
        low, high = self.interval(cases.values, cases.seen)
        # A value beyond all that its group showed has no rank to carry over.
        lost = (low >= normal_score(np.ones(1))) | (high <= normal_score(np.zeros(1)))
        stays = (moved == nearest_position(self.levels, cases.values)[case]) | lost[case]
        return np.where(stays, cases.values[case], self.levels[moved])


class Abduction(ABC):
    """A mechanism as an equation in explicit noise.

    Values and parents are encoded as in `Sample`. `uniforms` gives random numbers of a shape.
    """

    @abstractmethod
    def fresh(self, n: int, uniforms: Uniforms) -> Floats:
        """Draw the noise of `n` new people."""

    @abstractmethod
    def inferred(self, y: Floats, x: Floats, uniforms: Uniforms) -> Floats:
        """Draw noise that gives each value under its parents."""

    @abstractmethod
    def value(self, noise: Floats, x: Floats) -> Floats:
        """Return the value that each noise gives under its parents."""


@dataclass(frozen=True)
class RankNoise(Abduction):
    """Abduction in which the noise is a standard normal score."""

    ranks: Ranks
    column: Column

    def fresh(self, n: int, uniforms: Uniforms) -> Floats:
        return normal_score(uniforms((n,)))

    def inferred(self, y: Floats, x: Floats, uniforms: Uniforms) -> Floats:
        if self.column.kind is Kind.CONTINUOUS:
            return np.asarray(np.mean(self.ranks.interval(y, x), axis=0))
        return self.ranks.draw(Cases(y, x, x), Draws(np.arange(len(y)), uniforms((len(y),))))

    def value(self, noise: Floats, x: Floats) -> Floats:
        lowest = np.full(len(x), self.column.values[0])
        return self.column.make_valid(self.ranks.at(noise, x, lowest), lowest)


@dataclass(frozen=True)
class GumbelNoise(Abduction):
    """Abduction in which the noise is a Gumbel number for each level."""

    probabilities: Probabilities
    n_levels: int

    def fresh(self, n: int, uniforms: Uniforms) -> Floats:
        return -np.log(-np.log(np.maximum(uniforms((n, self.n_levels)), 1e-300)))

    def inferred(self, y: Floats, x: Floats, uniforms: Uniforms) -> Floats:
        """Draw Gumbel numbers under which the observed level wins."""
        # The winner's total is a plain Gumbel draw, and the others are cut off below it.
        logs, noise, own = (
            self._logs(x),
            self.fresh(len(y), uniforms),
            (range(len(y)), y.astype(int)),
        )
        top = noise[own]
        totals = -np.logaddexp(-top[:, None], -(logs + noise))
        totals[own] = top
        return np.asarray(totals - logs)

    def value(self, noise: Floats, x: Floats) -> Floats:
        return np.asarray((self._logs(x) + noise).argmax(axis=1), dtype=float)

    def _logs(self, x: Floats) -> Floats:
        return np.log(np.maximum(on_distinct(self.probabilities, x), 1e-100))


@dataclass(frozen=True)
class NoNoise(Abduction):
    """Abduction for a pure function of the parents, which is evaluated by moving one known row."""

    mechanism: Mover
    y: float
    x: Floats

    def fresh(self, n: int, uniforms: Uniforms) -> Floats:
        return np.zeros(n)

    def inferred(self, y: Floats, x: Floats, uniforms: Uniforms) -> Floats:
        return np.zeros(len(y))

    def value(self, noise: Floats, x: Floats) -> Floats:
        cases = Cases(np.full(len(x), self.y), np.tile(self.x, (len(x), 1)), x)
        return self.mechanism.move(cases, Draws.typical_of(len(x)))

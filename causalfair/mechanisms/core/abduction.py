"""Abduction: recovering a person's noise, and running an equation on any noise."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from causalfair._utils.arrays import Floats, on_distinct
from causalfair.inputs.encoding.columns import Column, Kind
from causalfair.mechanisms.core.cases import Cases, Draws, Mover, Probabilities
from causalfair.mechanisms.core.ranks import Ranks, normal_score

Uniforms = Callable[[tuple[int, ...]], Floats]


class Abduction(ABC):
    """A mechanism as an equation in explicit noise.

    Values and parents are encoded as in `Sample`. `uniforms` gives random numbers of a shape.
    """

    @abstractmethod
    def fresh(self, n: int, uniforms: Uniforms) -> Floats:
        """The noise of `n` new people."""

    @abstractmethod
    def inferred(self, y: Floats, x: Floats, uniforms: Uniforms) -> Floats:
        """Noise that gives each value under its parents."""

    @abstractmethod
    def value(self, noise: Floats, x: Floats) -> Floats:
        """What each noise gives under its parents."""


@dataclass(frozen=True)
class RankNoise(Abduction):
    """The noise is a standard normal score."""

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
    """The noise is a Gumbel number for each level."""

    probabilities: Probabilities
    n_levels: int

    def fresh(self, n: int, uniforms: Uniforms) -> Floats:
        return -np.log(-np.log(np.maximum(uniforms((n, self.n_levels)), 1e-300)))

    def inferred(self, y: Floats, x: Floats, uniforms: Uniforms) -> Floats:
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
    """A function of the parents, found by moving any one row."""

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

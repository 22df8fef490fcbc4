"""Mechanisms that depart from an engine's assumption that each person keeps their noise."""

from dataclasses import dataclass

import numpy as np

from causalfair._utils.arrays import Floats, on_distinct
from causalfair.engines.steps import PairedDraws
from causalfair.mechanisms.base import Mechanism
from causalfair.mechanisms.cases import Cases, Draws, Probabilities, look_up
from causalfair.mechanisms.noise import Ranks, normal_score


@dataclass(frozen=True)
class LooseRank(Mechanism):
    """The scores in the two worlds are jointly normal, with correlation 1 - `strength`."""

    noise: Ranks
    strength: float

    def move(self, cases: Cases, draws: Draws) -> Floats:
        kept = 1 - self.strength
        z = kept * self.noise.draw(cases, draws)
        if isinstance(draws, PairedDraws):
            z += np.sqrt(1 - kept**2) * normal_score(draws.spare)
        return self.noise.value(z, cases, draws.case)


@dataclass(frozen=True)
class LooseLevel(Mechanism):
    """Noise without order is drawn afresh with chance `strength`: the same correlation."""

    mechanism: Mechanism
    probabilities: Probabilities
    strength: float

    def move(self, cases: Cases, draws: Draws) -> Floats:
        moved = self.mechanism.move(cases, draws)
        if isinstance(draws, PairedDraws):
            fresh = draws.spare < self.strength
            cumulative = on_distinct(self.probabilities, cases.changed).cumsum(axis=1)
            moved[fresh] = look_up(cumulative, draws.case[fresh], draws.uniform[fresh])
        return moved


@dataclass(frozen=True)
class Forced(Mechanism):
    """Takes one level whenever a parent changes."""

    level: float
    random = False

    def move(self, cases: Cases, draws: Draws) -> Floats:
        return np.full(len(draws.case), self.level)

"""Families that read learned indexes beside their parents."""

from dataclasses import dataclass, replace

import numpy as np

from causalfair._utils.arrays import EVERY, Floats, Ints
from causalfair.inputs.encoding.columns import Column
from causalfair.mechanisms.core.base import Description, LevelChances, Mechanism
from causalfair.mechanisms.core.cases import Cases, Draws, Sample
from causalfair.mechanisms.core.ranks import ContinuousLaw
from causalfair.mechanisms.core.replicates import replicates_of
from causalfair.mechanisms.flexible.index import Index


@dataclass(frozen=True)
class Indexes:
    members: tuple[Index, ...] = ()

    def plus(self, *others: Index) -> "Indexes":
        return Indexes(self.members + others)

    def rows(self, x: Floats) -> Floats:
        return np.column_stack([x, *(index(x) for index in self.members)])

    def extended(self, sample: Sample) -> Sample:
        columns = (index.column(sample) for index in self.members)
        return replace(sample, parents=(*sample.parents, *columns), x=self.rows(sample.x))

    def replicates(self, count: int, rng: np.random.Generator) -> list["Indexes"]:
        drawn = [index.replicates(count, rng) for index in self.members]
        return [Indexes(tuple(each[i] for each in drawn)) for i in range(count)]

    def described(self, own: Description) -> Description:
        if not self.members:
            return own
        aic = own.aic + 2 * sum(index.n_parameters for index in self.members)
        return replace(own, family=f"{own.family}, with a neural network", aic=aic)


@dataclass(frozen=True)
class LearnedLaw:
    law: ContinuousLaw
    indexes: Indexes

    def score(self, y: Floats, x: Floats) -> Floats:
        return self.law.score(y, self.indexes.rows(x))

    def value(self, z: Floats, x: Floats, row: Ints | slice = EVERY) -> Floats:
        return self.law.value(z, self.indexes.rows(x), row)

    def replicates(
        self, sample: Sample, count: int, rng: np.random.Generator
    ) -> list["LearnedLaw"]:
        laws = replicates_of(self.law, self.indexes.extended(sample), count, rng)
        return list(map(LearnedLaw, laws, self.indexes.replicates(count, rng)))


@dataclass(frozen=True)
class LearnedLevels(Mechanism):
    """Calling it gives the levels' chances, so that it can serve for a hurdle's segments."""

    mechanism: Mechanism
    chances: LevelChances
    indexes: Indexes
    description: Description

    def __call__(self, x: Floats) -> Floats:
        return self.chances.probabilities(self.indexes.rows(x))

    def move(self, cases: Cases, draws: Draws) -> Floats:
        seen, changed = map(self.indexes.rows, (cases.seen, cases.changed))
        return self.mechanism.move(Cases(cases.values, seen, changed), draws)

    def level_chances(self, column: Column) -> LevelChances:
        return self.chances._replace(probabilities=self)

    def replicates(self, sample: Sample, count: int, rng: np.random.Generator) -> list[Mechanism]:
        drawn = self.mechanism.replicates(self.indexes.extended(sample), count, rng)
        return [
            LearnedLevels(each, chances_of(each, sample), indexes, self.description)
            for each, indexes in zip(drawn, self.indexes.replicates(count, rng), strict=False)
        ]


def chances_of(mechanism: Mechanism, sample: Sample) -> LevelChances:
    chances = mechanism.level_chances(sample.column)
    assert chances is not None
    return chances

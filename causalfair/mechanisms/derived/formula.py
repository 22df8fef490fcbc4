"""The mechanism of a derived column."""

from abc import abstractmethod
from collections.abc import Hashable, Sequence

import numpy as np

from causalfair._utils.arrays import Bools, Floats, on_distinct
from causalfair.inputs.encoding.columns import Column
from causalfair.mechanisms.core.base import Description, Mechanism
from causalfair.mechanisms.core.cases import Cases, Draws, Sample


class Formula(Mechanism):
    """`text` is what the column equals, in words or symbols."""

    random = False

    def __init__(self, column: Column, sources: Sequence[Column], family: str, text: str) -> None:
        self.column, self.sources = column, tuple(sources)
        self.description = Description(f"derived: {family}", f"{column.name} = {text}")

    @abstractmethod
    def __call__(self, x: Floats) -> Floats:
        """The encoded values for rows of the sources."""

    @property
    def source_names(self) -> tuple[Hashable, ...]:
        return tuple(source.name for source in self.sources)

    def move(self, cases: Cases, draws: Draws) -> Floats:
        moved = on_distinct(self, cases.changed)
        # A value that is stored less exactly than it is computed must not seem to change.
        stays = moved == on_distinct(self, cases.seen)
        return np.where(stays, cases.values, moved)[draws.case]

    def replicates(self, sample: Sample, count: int, rng: np.random.Generator) -> list[Mechanism]:
        return [self] * count


def agree(computed: Floats, stored: Floats, column: Column) -> Bools:
    """By row, whether two values differ by no more than single precision loses."""
    return np.asarray(np.abs(computed - stored) <= 1e-6 * (np.abs(stored) + column.scale))

"""What an engine hands to the simulation: the steps by which columns move."""

from abc import ABC, abstractmethod
from collections.abc import Hashable
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from causalfair._utils.arrays import Floats, Ints
from causalfair.inputs.columns import Column, Dummies
from causalfair.mechanisms.base import Mechanism
from causalfair.mechanisms.cases import Cases, Draws


@dataclass(frozen=True)
class PairedDraws(Draws):
    """Draws with a second uniform number each, independent of the first."""

    spare: Floats = field(kw_only=True)


class Step(ABC):
    """Moves some columns together, given others as seen and as changed.

    Attributes
    ----------
    columns, parents : tuple of column names
        A row moves only if one of `parents` has changed.
    random : bool
        False where a case has a single counterfactual, so needs no draws.
    """

    columns: tuple[Hashable, ...]
    parents: tuple[Hashable, ...]
    random: bool
    paired = False  # whether its random draws are `PairedDraws`

    @abstractmethod
    def move(self, cases: Cases, draws: Draws) -> tuple[Floats, Ints]:
        """Rows of new values, and the row that each draw takes."""


@dataclass
class MechanismStep(Step):
    """Moves one column by its mechanism, and keeps the values valid."""

    column: Column
    parents: tuple[Hashable, ...]
    mechanism: Mechanism
    paired: bool = False

    def __post_init__(self) -> None:
        self.columns, self.random = (self.column.name,), self.mechanism.random

    def move(self, cases: Cases, draws: Draws) -> tuple[Floats, Ints]:
        values = cases.values[:, 0]
        moved = self.mechanism.move(Cases(values, cases.seen, cases.changed), draws)
        moved = self.column.make_valid(moved, values[draws.case])
        if draws.typical:  # one draw a case, so there is nothing to merge
            return moved[:, None], draws.case
        choice, options = pd.factorize(moved)
        return options[:, None], choice


@dataclass
class DummiesStep(MechanismStep):
    """Moves a set of dummies as one category."""

    column: Dummies

    def __post_init__(self) -> None:
        self.columns, self.random = self.column.members, self.mechanism.random

    def move(self, cases: Cases, draws: Draws) -> tuple[Floats, Ints]:
        levels = replace(cases, values=self.column.level_of(cases.values))
        return self.column.patterns, self.mechanism.move(levels, draws).astype(np.intp)

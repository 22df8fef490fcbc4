"""A `Mechanism` that was written outside the package."""

from copy import copy, deepcopy

import numpy as np

from causalfair._utils.arrays import Floats
from causalfair.inputs.encoding.columns import Column, Kind
from causalfair.inputs.errors import InputError, InputTypeError
from causalfair.mechanisms.core.abduction import Abduction
from causalfair.mechanisms.core.base import Description, LevelChances, Mechanism
from causalfair.mechanisms.core.cases import Cases, Draws, Sample
from causalfair.mechanisms.core.ranks import Ranks
from causalfair.mechanisms.supplied import refuse_weights


class Custom(Mechanism):
    """Fits a copy of it, and refuses values that would otherwise be decoded into wrong ones."""

    def __init__(self, unfitted: Mechanism, sample: Sample) -> None:
        self.column, self.name = sample.column, type(unfitted).__name__
        if not unfitted.takes_weights:
            remedy = "If its `fit` reads `sample.weights`, set `takes_weights = True` on it."
            refuse_weights(sample, unfitted, remedy)
        self.mechanism = deepcopy(unfitted).fit(sample)
        if not isinstance(self.mechanism, Mechanism):
            raise InputTypeError(f"`{self.name}.fit` must return the fitted mechanism.")
        plain = Description(self.name, sample.formula())
        self.description = getattr(self.mechanism, "description", plain)
        self.random = self.mechanism.random

    def move(self, cases: Cases, draws: Draws) -> Floats:
        moved, column = np.asarray(self.mechanism.move(cases, draws), dtype=float), self.column
        fault = f"`{self.name}.move` must return, for each draw of {column.name!r},"
        if moved.shape != draws.case.shape or not np.isfinite(moved).all():
            raise InputError(f"{fault} one finite number. `draws.case` gives each draw's case.")
        if column.kind in (Kind.CONTINUOUS, Kind.POINT_MASS):
            return moved
        if column.unordered and not np.isin(moved, column.values).all():
            raise InputError(f"{fault} the position of a category in the column's `levels`.")
        nearest = column.values[column.nearest_position(moved)]
        return np.where(moved == cases.values[draws.case], moved, nearest)

    def level_chances(self, column: Column) -> LevelChances | None:
        return self.mechanism.level_chances(column)

    def ranks(self, sample: Sample, *, additive: bool = False) -> Ranks | None:
        return self.mechanism.ranks(sample, additive=additive)

    def abduction(self, sample: Sample) -> Abduction:
        return self.mechanism.abduction(sample)

    def replicates(self, sample: Sample, count: int, rng: np.random.Generator) -> list[Mechanism]:
        copies = list[Mechanism]()
        for mechanism in self.mechanism.replicates(sample, count, rng):
            copies.append(other := copy(self))
            other.mechanism = mechanism
        return copies

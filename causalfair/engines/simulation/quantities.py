"""Where a continuous attribute is sent: to one value, or by a function of each person's own."""

from collections.abc import Callable, Hashable
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from causalfair._utils.arrays import Floats, spread_sample
from causalfair._utils.pickling import Portable
from causalfair.inputs.bands import as_typed
from causalfair.inputs.columns import Column
from causalfair.inputs.errors import InputError

_TRIED_VALUES = 200


class Shift:
    """A user's function of the attribute. Its `label` says what it does, as in "20 lower"."""

    def __init__(self, function: Callable[[Any], Any], column: Column) -> None:
        self.function, self.name = Portable(function), column.name
        values = column.values[spread_sample(len(column.values), _TRIED_VALUES)]
        moved, half = self(values), len(values) // 2
        if not np.allclose(moved, np.r_[self(values[:half]), self(values[half:])], 1e-9, 0):
            raise InputError(
                f"The function in `to` must give each person's {self.name!r} from their own alone, "
                "but its answer depends on who else is in the table, or on chance."
            )
        step = moved - values
        self.label = "set by `to`"
        if np.ptp(step) <= 1e-9 * column.scale:
            self.label = f"{abs(step[0]):g} {'lower' if step[0] < 0 else 'higher'}"

    def __call__(self, values: Floats) -> Floats:
        own = pd.Series(values, name=self.name)
        try:
            moved = self.function(own.copy())
        except (TypeError, ValueError):  # written for one number, as with `max` or `if`
            moved = own.map(self.function)
        moved = pd.to_numeric(pd.Series(np.ravel(moved)), errors="coerce").to_numpy(dtype=float)
        if len(moved) not in (1, len(values)) or not np.isfinite(moved).all():
            raise InputError(
                f"The function in `to` must give a finite number for each {self.name!r}."
            )
        return np.asarray(np.broadcast_to(moved, values.shape) + 0.0)


def read_quantity(to: Any, column: Column) -> Hashable:
    if isinstance(to, Shift):
        return to
    if callable(to):
        return Shift(to, column)
    if isinstance(to, bool) or not isinstance(to, Real) or not np.isfinite(float(to)):
        raise InputError(
            f"{column.name!r} is continuous, so `to` takes a number, or a function such as "
            f"`lambda value: value - 20`; got {to!r}."
        )
    return as_typed(float(to))


def encoded_goal(column: Column, to: Any, own: Floats) -> Floats:
    """By row, for a group's label too."""
    if isinstance(to, Shift):
        return to(own)
    return np.full(len(own), float(column.levels.index(to) if column.levels else to))

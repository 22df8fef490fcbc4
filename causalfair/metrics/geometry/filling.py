"""Features with gaps as features without, in which each kind of gap is a place of its own."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, Self

import numpy as np
import pandas as pd

from causalfair._utils.arrays import Floats
from causalfair.inputs.encoding.one_hot import is_ordered, is_quantity
from causalfair.inputs.errors import InputError
from causalfair.inputs.labels import flat_index
from causalfair.inputs.notes import Note
from causalfair.inputs.tables import check_finite, check_plain_values, require_columns
from causalfair.metrics.gap_states import Marks, gap_states, spoken_gaps


class Label(Enum):
    MISSING = "missing"


@dataclass(frozen=True)
class Part:
    """The name of one of the columns that an amount with gaps becomes."""

    feature: Hashable
    position: int


@dataclass(frozen=True)
class _Amount:
    """The range and mean of the recorded values. `levels` are those of an ordered category."""

    low: float
    high: float
    mean: float
    levels: tuple[Hashable, ...] | None


@dataclass(frozen=True, eq=False)
class Filling:
    """Among labels a gap is one more. An amount gets its mean, and a column for each mark.

    With `equidistant` an amount becomes its way to both ends of its range, and a gap has neither.
    In city blocks, a gap is then as far from every value as the two ends are from each other.
    """

    marks: Mapping[Hashable, Marks] = field(default_factory=dict)
    amounts: Mapping[Hashable, _Amount] = field(default_factory=dict)
    columns: tuple[Hashable, ...] = ()
    equidistant: bool = False

    @classmethod
    def learn(
        cls, features: pd.DataFrame, marks: Mapping[Hashable, Marks], *, equidistant: bool
    ) -> Self:
        marks, amounts = {name: each for name, each in marks.items() if each}, {}
        check_finite(features.items())
        for name, own in marks.items():
            check_plain_values(name, values := features[name])
            ranked = equidistant and is_ordered(values)
            if ranked or is_quantity(values):
                levels = tuple(values.cat.categories) if ranked else None
                known = _numbers(values, levels)[gap_states(values, own) == 0]
                known = known if len(known) else np.zeros(1)
                amounts[name] = _Amount(known.min(), known.max(), known.mean(), levels)
        return cls(marks, amounts, tuple(features.columns), equidistant)

    @property
    def notes(self) -> tuple[Note, ...]:
        text = (
            "In the distance, a gap is a state of its own, not an amount: "
            f"{spoken_gaps(self.marks)}. People with the same gap are alike in that column."
        )
        return (Note(text, "missing_values"),) if self.marks else ()

    def __call__(self, features: pd.DataFrame) -> pd.DataFrame:
        if not self.marks:
            return features
        require_columns(features, self.columns, "The feature")
        parts: dict[Hashable, pd.Series] = {}
        for name in self.columns:
            values = features[name].reset_index(drop=True)
            if name in self.amounts:
                parts |= {Part(name, i): pd.Series(x) for i, x in enumerate(self._split(values))}
            elif name in self.marks:
                parts[name] = values.astype(object).mask(values.isna(), Label.MISSING)
            else:
                parts[name] = values
        return pd.concat(parts.values(), axis=1).set_axis(flat_index(parts), axis=1)

    def _split(self, values: pd.Series) -> list[Any]:
        amount, marks = self.amounts[values.name], self.marks[values.name]
        states, numbers = gap_states(values, marks), _numbers(values, amount.levels)
        if unusable := int((~np.isfinite(numbers[states == 0])).sum()):
            raise InputError(
                f"Column {values.name!r} has {unusable:,} values that are infinite, or missing or "
                "of a category unlike any in training. Correct them, or fit on data with them."
            )
        span = amount.high - amount.low or 1.0
        marked = [span * (states == state) for state in range(1, len(marks) + 1)]
        if self.equidistant:
            ways = numbers - amount.low, amount.low + span - numbers
            return [x / span for x in (*(np.where(states > 0, 0.0, w) for w in ways), *marked)]
        filled = np.where(states > 0, amount.mean, numbers)
        # The dtype says how much of a difference is rounding.
        return [filled.astype("float32") if values.dtype == "float32" else filled, *marked]


def _numbers(values: pd.Series, levels: tuple[Hashable, ...] | None) -> Floats:
    if levels is not None:
        positions = flat_index(levels).get_indexer(values.astype(object))
        return np.where(positions < 0, np.nan, positions)
    if not (is_quantity(values) or values.isna().all()):
        raise InputError(
            f"Column {values.name!r} held numbers in training, but now has dtype {values.dtype}. "
            "Convert it with `pd.to_numeric`."
        )
    return np.asarray(values.to_numpy(dtype=float, na_value=np.nan))

"""A training table's columns: their kinds and valid values, and their codes in one matrix.

A `Column` turns cells into numbers and back, and a `Schema` does so for a table. A fit takes a
column with gaps as two without: its state, and its value with the gaps filled.
"""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from causalfair._utils.arrays import Bools, Floats, Ints, ranked
from causalfair.inputs.errors import InputError, listing, plain, suggestion
from causalfair.inputs.labels import sorted_labels
from causalfair.inputs.notes import Note
from causalfair.inputs.quantities import Quantity, mostly_numbers
from causalfair.inputs.tables import (
    check_complete,
    check_finite,
    check_plain_values,
    holds_numbers,
    require_columns,
)

_NONE = "none of them"


class Kind(StrEnum):
    CONTINUOUS = "continuous"
    POINT_MASS = "point mass"
    DISCRETE = "discrete"
    BINARY = "binary"
    UNORDERED = "unordered"


@dataclass(frozen=True, eq=False)
class Column:
    """What training showed of a column.

    Numbers stand for themselves and labels for their position in `levels`. Unordered levels
    are listed commonest first, so that no result depends on what they are called.

    Among unordered labels a gap is the level None. In any other column each kind of gap has a
    number of its own below the range, and `values` and `counts` speak of the recorded rows.
    """

    name: Hashable
    kind: Kind
    values: Floats  # the distinct encoded values, ascending
    counts: Floats
    levels: tuple[Hashable, ...] = ()
    masses: tuple[float, ...] = ()
    step: float = 0.0  # every value is a multiple of this; 0 where there is no such grid
    sensitive: bool = False
    unbounded: bool = False  # under the user's own equation: neither rounded nor clipped
    derived: bool = False  # recomputed from others, and so never clipped
    gaps: tuple[float, ...] = ()  # NaN for a missing value, or a code such as -999
    gap_counts: tuple[float, ...] = ()
    blank: Any = np.nan  # a gap in a column of objects: encoders tell None from NaN
    quantity: Quantity | None = None  # where the cells are not plain numbers, such as dates
    coded: bool = False  # numbers that are taken as labels; a new one counts as the nearest known

    @property
    def unordered(self) -> bool:
        return self.kind is Kind.UNORDERED

    @property
    def scale(self) -> float:
        """The root of the total variance, categories one-hot; 1 for a constant."""
        shares = self.counts / self.counts.sum()
        if self.unordered:
            return float(np.sqrt(1 - shares @ shares)) or 1.0
        return float(np.sqrt(shares @ (self.values - self.mean) ** 2)) or 1.0

    @property
    def mean(self) -> float:
        return float(np.average(self.values, weights=self.counts))

    @property
    def tie_width(self) -> float:
        """The grid's step where it is coarse enough for ties to matter, else 0."""
        return self.step if self.step > self.scale / 100 else 0.0

    @property
    def _two_numbers(self) -> bool:
        """Whether the two levels are numbers, so that a third is no unknown label."""
        numbers = all(type(level) in (int, float) for level in self.levels)
        return len(self.levels) == 2 and numbers and not self.sensitive

    @property
    def gap_values(self) -> Floats:
        """What each of `gaps` is encoded as. No measured value has these digits."""
        if not self.gaps:
            return np.zeros(0)
        return np.asarray(self.values[0] - self.scale * (np.pi + np.arange(len(self.gaps))))

    def gap_state(self, encoded: Floats) -> Ints:
        """Give 0 for a recorded value, and 1, 2, ... for each of `gaps`."""
        return np.asarray(
            np.equal.outer(encoded, self.gap_values) @ np.arange(1, len(self.gaps) + 1)
        )

    def encode(self, values: pd.Series) -> Floats:
        """Turn cells into codes, refusing gaps and labels that training did not show."""
        if self.quantity is not None:
            values = self.quantity.numbers(values)
        check_plain_values(self.name, values)
        absent, encoded = values.isna().to_numpy(), np.full(len(values), np.nan)
        if absent.any() and not (None in self.levels or np.isnan(self.gaps).any()):
            raise InputError(
                f"Column {self.name!r} has {absent.sum():,} missing values, but had none in "
                "training, so nothing is known of people who lack it. Fit on data with them."
            )
        if not self.gaps:
            return self._encode_recorded(values)
        for mark, value in zip(self.gaps, self.gap_values, strict=True):
            encoded[absent if np.isnan(mark) else values.isin([mark]).to_numpy()] = value
        if (recorded := np.isnan(encoded)).any():
            encoded[recorded] = self._encode_recorded(values[recorded])
        return encoded

    def _encode_recorded(self, values: pd.Series) -> Floats:
        if self.levels and not (self._two_numbers and holds_numbers(values)):
            return self._encode_labels(values)
        if not (holds_numbers(values) or pd.api.types.is_bool_dtype(values)):
            raise InputError(
                f"Column {self.name!r} held numbers in training, but now has dtype "
                f"{values.dtype}. Convert it with `pd.to_numeric`."
            )
        numbers: Floats = values.to_numpy(dtype=float) + 0.0  # turns -0.0 into 0.0
        if not self.levels:
            return numbers
        zero, one = np.array(self.levels, dtype=float)
        codes: Floats = (numbers - zero) / (one - zero) + 0.0
        return codes

    def _encode_labels(self, values: pd.Series) -> Floats:
        codes, seen = pd.factorize(values)
        if self.coded and holds_numbers(values):
            known = np.sort([level for level in self.levels if level is not None])
            seen = known[nearest_position(known, np.asarray(seen, dtype=float))]
        position = {level: float(i) for i, level in enumerate(self.levels)}
        if unknown := [label for label in seen if label not in position]:
            raise InputError(
                f"Column {self.name!r} holds {listing(unknown, 5)}, unseen in training. The "
                f"known {'groups' if self.sensitive else 'categories'} are "
                f"{listing(sorted_labels(self.levels), 30)}.{suggestion(unknown[0], self.levels)} "
                "Correct or merge the label, or fit on data that includes it."
            )
        encoded: Floats = np.array([*map(position.get, seen), position.get(None)], float)[codes]
        return encoded

    def decode(self, encoded: Floats, like: pd.Series | None = None) -> pd.Series:
        """Turn codes into cells. A quantity takes the form of `like`, or else of training."""
        if self.quantity is not None:
            return self.quantity.cells(replace(self, quantity=None).decode(encoded), like)
        if not self.gaps or not (state := self.gap_state(encoded)).any():
            return self._decode_recorded(encoded)
        values = self._decode_recorded(np.where(state > 0, self.values[0], encoded))
        for index, mark in enumerate(self.gaps, start=1):
            values = values.mask(state == index, mark)
        return values

    def _decode_recorded(self, encoded: Floats) -> pd.Series:
        if not self.levels:
            return pd.Series(encoded)
        if self._two_numbers and not np.isin(encoded, (0, 1)).all():
            zero, one = np.array(self.levels, dtype=float)
            return pd.Series(zero + encoded * (one - zero))
        return pd.Series(self.levels).take(encoded.astype(np.intp)).reset_index(drop=True)

    def overwrite(self, original: pd.Series, encoded: Floats, changed: Bools) -> pd.Series:
        """Put new values into `original` where `changed`, in its own dtype if that holds them."""
        if self.unbounded and self.quantity is None:
            return original.astype(float).mask(changed, self.decode(encoded).to_numpy())
        if not changed.any():
            return original
        if original.dtype == np.float64 and not (self.levels or self.gaps):
            return pd.Series(np.where(changed, encoded, original), index=original.index)
        distinct, codes = ranked(encoded.take(at := np.flatnonzero(changed)))
        new = self.decode(distinct, original)
        result = _widened(original, new).array.copy()
        if result.dtype.kind in "iu":
            new = new.round()
        new = new.astype(result.dtype)
        if pd.api.types.is_object_dtype(new):
            new[new.isna()] = self.blank
        result[at] = new.array.take(codes)
        return pd.Series(result, index=original.index, dtype=result.dtype, copy=False)

    def nearest_position(self, encoded: Floats) -> Ints:
        """Give each value's place among the training values, which no change of units moves."""
        return nearest_position(self.values, encoded)

    def make_valid(self, moved: Floats, own: Floats) -> Floats:
        """Round to the column's grid, and clip to its range widened by the row's own value."""
        if self.unbounded or self.unordered or self.derived:
            return moved
        if self.gaps:
            own = np.where(self.gap_state(own) > 0, self.values[0], own)
            return np.where(self.gap_state(moved) > 0, moved, self._valid_number(moved, own))
        return self._valid_number(moved, own)

    def _valid_number(self, moved: Floats, own: Floats) -> Floats:
        if self.step and self.kind in (Kind.CONTINUOUS, Kind.POINT_MASS):
            moved = np.where(moved == own, own, self.on_grid(np.round(moved / self.step)))
        return np.clip(moved, np.minimum(self.values[0], own), np.maximum(self.values[-1], own))

    def on_grid(self, multiples: Floats) -> Floats:
        """Turn multiples of the step into the same floats that training held."""
        values = np.round(multiples * self.step, 9) + 0.0
        if float(self.step).is_integer() and np.array_equal(self.values, self.values.round()):
            return np.asarray(values)  # whole numbers are exact, which spares a search
        seen = self.values[self.nearest_position(values)]
        return np.where(np.abs(seen - values) < 1e-6 * self.step, seen, values)

    def coordinates(self, encoded: Floats) -> Floats:
        """Place the column in a space without units, where it has variance 1."""
        if self.unordered:
            return np.asarray((encoded[:, None] == self.values) / self.scale)
        return (encoded[:, None] - self.mean) / self.scale


def nearest_position(grid: Floats, values: Floats) -> Ints:
    # Slightly off centre, so that rounding cannot decide where a value midway goes.
    return np.searchsorted(grid[:-1] + 0.500001 * np.diff(grid), values)


def _widened(original: pd.Series, new: pd.Series) -> pd.Series:
    """Widen a batch's dtype until it can hold the `new` values, which must not be cut to fit."""
    dtype, has_gap, new = original.dtype, new.hasnans, new.dropna()
    if has_gap and isinstance(dtype, np.dtype) and dtype.kind in "iub":
        return original.astype(object if dtype.kind == "b" else float)
    if dtype.kind == "f" and not holds_numbers(new) and len(new):  # a batch with nothing but gaps
        return original.astype(object)
    if isinstance(dtype, pd.CategoricalDtype):
        absent = [plain(label) for label in new if label not in dtype.categories]
        if not absent:
            return original
        # Text keeps its kind of storage, or Dask could not join the partitions again.
        text = isinstance(dtype.categories.dtype, pd.StringDtype)
        kind = dtype.categories.dtype if text else None
        levels = pd.Index([*dtype.categories, *absent], kind, tupleize_cols=False)
        if dtype.ordered and dtype.categories.is_monotonic_increasing and levels.dtype.kind != "O":
            levels = levels.sort_values()
        return original.cat.set_categories(levels)
    if dtype.kind not in "iub" or new.dtype.kind not in "iuf":
        return original
    if dtype.kind == "b":
        return original if new.isin((0, 1)).all() else original.astype(new.dtype)
    limits = np.iinfo(getattr(dtype, "numpy_dtype", dtype))
    if not np.allclose(new, new.round(), rtol=1e-12, atol=0):
        return original.astype(float)
    return original if new.between(limits.min, limits.max).all() else original.astype("int64")


def on_code(column: Column) -> float:
    """Give the code for "yes" in a two-valued column: 1 or True, or else the rarer label."""
    return float(column.levels.index(1)) if set(column.levels) == {0, 1} else 1.0


@dataclass(frozen=True, eq=False, kw_only=True)
class Dummies(Column):
    members: tuple[Hashable, ...]
    patterns: Floats  # by level, the members' encoded values

    @classmethod
    def of(cls, members: Sequence[Column], rows: Floats) -> Self:
        """Join dummies into a category. `rows` are their training values, at most one on."""
        patterns, counts = np.unique(rows, axis=0, return_counts=True)
        order = np.argsort(-counts, kind="stable")
        names, on = tuple(c.name for c in members), patterns[order] == list(map(on_code, members))
        return cls(
            " | ".join(map(str, names)),
            Kind.UNORDERED,
            np.arange(len(order), dtype=float),
            counts[order].astype(float),
            tuple(names[row.argmax()] if row.any() else _NONE for row in on),
            members=names,
            patterns=patterns[order],
        )

    def level_of(self, rows: Floats) -> Floats:
        # For zeros and ones, this counts the members that differ.
        apart = rows @ (1 - self.patterns.T) + (1 - rows) @ self.patterns.T
        if unknown := int((apart.min(axis=1) != 0).sum()):
            raise InputError(
                f"In training, {listing(self.members)} were a set of dummies, but {unknown:,} rows "
                "hold a combination that none did there. Correct them, or fit on data with them."
            )
        return np.asarray(apart.argmin(axis=1), dtype=float)


class Schema:
    """The columns of a training table, in the order that the matrix holds them."""

    def __init__(self, columns: Iterable[Column]) -> None:
        self.columns = tuple(columns)
        self.names = tuple(column.name for column in self.columns)

    def __getitem__(self, name: Hashable) -> Column:
        return self.columns[self._position[name]]

    def positions(self, names: Iterable[Hashable]) -> list[int]:
        return [self._position[name] for name in names]

    @cached_property
    def _position(self) -> dict[Hashable, int]:
        return {name: i for i, name in enumerate(self.names)}

    def select(self, names: Iterable[Hashable]) -> tuple[Column, ...]:
        return tuple(self[name] for name in names)

    def notes(self) -> list[Note]:
        """Say which columns were read as quantities, and which numbers as labels."""
        notes = [note for c in self.columns if c.quantity for note in c.quantity.notes()]
        free = (c for c in self.columns if c.unordered and not c.sensitive)
        if codes := [column.name for column in free if mostly_numbers(column.levels)]:
            text = f"The numbers in {listing(codes)} are read as labels without an order."
            notes.append(Note(text, "codes"))
        return notes

    def encode(self, data: pd.DataFrame, names: Sequence[Hashable]) -> Floats:
        """Check and encode the named columns; the matrix holds 0 for the others."""
        require_columns(data, names, "The graph's node")
        check_complete((name, data[name]) for name in names if self[name].sensitive)
        check_finite((name, data[name]) for name in names)
        matrix = np.zeros((len(data), len(self.columns)))
        for position in self.positions(names):
            column = self.columns[position]
            matrix[:, position] = column.encode(data[column.name])
        return matrix


def decode(columns: Sequence[Column], matrix: Floats) -> pd.DataFrame:
    return pd.DataFrame({c.name: c.decode(x) for c, x in zip(columns, matrix.T, strict=True)})


def coordinates(columns: Sequence[Column], matrix: Floats) -> Floats:
    """Place rows as points in a space without units, where each column has variance 1."""
    parts = [column.coordinates(x) for column, x in zip(columns, matrix.T, strict=True)]
    return np.hstack([np.empty((len(matrix), 0)), *parts])


def state_column(column: Column) -> Column:
    """Describe the column that says whether a value is recorded, and if not, by which mark."""
    marks = ["missing" if np.isnan(mark) else f"{mark:g}" for mark in column.gaps]
    return Column(
        f"gap({column.name})",
        Kind.BINARY if len(marks) == 1 else Kind.UNORDERED,
        np.arange(len(marks) + 1.0),
        np.array([column.counts.sum(), *column.gap_counts]),
        ("recorded", *marks),
    )


def recorded_column(column: Column) -> Column:
    return replace(column, gaps=(), gap_counts=()) if column.gaps else column


def filled_columns(columns: Sequence[Column]) -> tuple[Column, ...]:
    """Describe the columns without their gaps, followed by a state for each that had any."""
    return (*map(recorded_column, columns), *(state_column(c) for c in columns if c.gaps))


def filled(columns: Sequence[Column], x: Floats) -> Floats:
    """Encode rows as `filled_columns`. Gaps get the median, as a fit gives each state a level."""
    if not any(column.gaps for column in columns):
        return x
    x, states = x.copy(), []
    for column, values in zip(columns, x.T, strict=True):
        if column.gaps:
            states.append(column.gap_state(values))
            middle = np.searchsorted(column.counts.cumsum(), column.counts.sum() / 2)
            values[states[-1] > 0] = column.values[middle]
    return np.column_stack([x, *states])


def gaps_as_nan(column: Column, encoded: Floats) -> Floats:
    return np.where(column.gap_state(encoded) > 0, np.nan, encoded) if column.gaps else encoded

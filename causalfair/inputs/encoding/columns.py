"""One column of a training table: its kind, its valid values and its numeric code."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any

import numpy as np
import pandas as pd

from causalfair._utils.arrays import Bools, Floats, Ints
from causalfair.inputs.errors import InputError, listing, plain, suggestion
from causalfair.inputs.labels import sorted_labels
from causalfair.inputs.quantities import Quantity
from causalfair.inputs.tables import check_plain_values, holds_numbers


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
        """A count may show only two values in training; a third is then no unknown label."""
        numbers = all(type(level) in (int, float) for level in self.levels)
        return len(self.levels) == 2 and numbers and not self.sensitive

    @property
    def gap_values(self) -> Floats:
        """What each of `gaps` is encoded as. No measured value has these digits."""
        if not self.gaps:
            return np.zeros(0)
        return np.asarray(self.values[0] - self.scale * (np.pi + np.arange(len(self.gaps))))

    def gap_state(self, encoded: Floats) -> Ints:
        """0 for a recorded value, and 1, 2, ... for each of `gaps`."""
        return np.asarray(
            np.equal.outer(encoded, self.gap_values) @ np.arange(1, len(self.gaps) + 1)
        )

    def encode(self, values: pd.Series) -> Floats:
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
            return self.quantity.cells(self.as_numbers().decode(encoded), like)
        if not self.gaps or not (state := self.gap_state(encoded)).any():
            return self._decode_recorded(encoded)
        values = self._decode_recorded(np.where(state > 0, self.values[0], encoded))
        for index, mark in enumerate(self.gaps, start=1):
            values = values.mask(state == index, mark)
        return values

    def as_numbers(self) -> "Column":
        """The same column with plain numbers for cells, for code that computes with them."""
        return replace(self, quantity=None)

    def _decode_recorded(self, encoded: Floats) -> pd.Series:
        if not self.levels:
            return pd.Series(encoded)
        if self._two_numbers and not np.isin(encoded, (0, 1)).all():
            zero, one = np.array(self.levels, dtype=float)
            return pd.Series(zero + encoded * (one - zero))
        return pd.Series(self.levels).take(encoded.astype(np.intp)).reset_index(drop=True)

    def overwrite(self, original: pd.Series, encoded: Floats, changed: Bools) -> pd.Series:
        """`original` with new values where `changed`, in its own dtype if that can hold them."""
        if self.unbounded and self.quantity is None:
            return original.astype(float).mask(changed, self.decode(encoded).to_numpy())
        if not changed.any():
            return original
        if original.dtype == np.float64 and not (self.levels or self.gaps):
            return pd.Series(np.where(changed, encoded, original), index=original.index)
        codes, first = pd.factorize(encoded[changed], sort=True)
        new = self.decode(first, original)
        result = _widened(original, new).array.copy()
        if result.dtype.kind in "iu":
            new = new.round()
        new = new.astype(result.dtype)
        if pd.api.types.is_object_dtype(new):
            new[new.isna()] = self.blank
        result[changed] = new.array.take(codes)
        return pd.Series(result, index=original.index, dtype=result.dtype)

    def nearest_position(self, encoded: Floats) -> Ints:
        """Each value's place among the training values: a code that a change of units keeps."""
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
        """Multiples of the step, as the same floats that training held."""
        values = np.round(multiples * self.step, 9) + 0.0
        seen = self.values[self.nearest_position(values)]
        return np.where(np.abs(seen - values) < 1e-6 * self.step, seen, values)

    def coordinates(self, encoded: Floats) -> Floats:
        """The column in a space without units, where it has variance 1."""
        if self.unordered:
            return np.asarray((encoded[:, None] == self.values) / self.scale)
        return (encoded[:, None] - self.mean) / self.scale


def nearest_position(grid: Floats, values: Floats) -> Ints:
    # Slightly off centre, so that rounding cannot decide where a value midway goes.
    return np.searchsorted(grid[:-1] + 0.500001 * np.diff(grid), values)


def _widened(original: pd.Series, new: pd.Series) -> pd.Series:
    """A batch may be typed more narrowly than the training data; never truncate to fit it."""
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

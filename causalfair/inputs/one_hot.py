"""Features as a matrix with categories one-hot, for the rows at hand and for new ones."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from causalfair._utils.arrays import Bools, Floats, Ints
from causalfair.inputs.errors import InputError, listing, suggestion
from causalfair.inputs.labels import sorted_labels
from causalfair.inputs.tables import (
    check_complete,
    check_plain_values,
    holds_numbers,
    require_columns,
)

_MAX_COLUMNS = 5000
_MAX_CELLS = 200_000_000


def is_numeric(values: pd.Series) -> bool:
    """Whether a column holds numbers or truth values, also the latter as objects."""
    return holds_numbers(values) or pd.api.types.infer_dtype(values) == "boolean"


def as_numbers(name: Hashable, values: pd.Series) -> Floats:
    """Read a column that held numbers in training. Missing values become NaN."""
    if not (is_numeric(values) or values.isna().all()):
        raise InputError(
            f"Column {name!r} held numbers in training, but now has dtype {values.dtype}. "
            "Convert it with `pd.to_numeric`."
        )
    numbers: Floats = values.to_numpy(dtype=float, na_value=np.nan)
    return numbers


def is_quantity(values: pd.Series) -> bool:
    """Whether a column holds numbers or truth values, which need no encoding."""
    return holds_numbers(values) or values.dtype.kind == "b"


def is_ordered(values: pd.Series) -> bool:
    return isinstance(values.dtype, pd.CategoricalDtype) and bool(values.dtype.ordered)


@dataclass(frozen=True, eq=False)
class Encoding:
    """How each column of a table becomes columns of a matrix."""

    columns: tuple[Hashable, ...]
    levels: dict[Hashable, tuple[Hashable, ...]]  # for the columns that hold labels
    ranked: frozenset[Hashable]  # labels that stand for their position, and are not one-hot
    rounding: Floats  # by matrix column, the error that storing a value may have made

    @classmethod
    def learn(cls, features: pd.DataFrame, *, rank_ordered: bool = False) -> Self:
        levels, ranked, rounding = {}, set(), {}
        for name, values in features.items():
            check_plain_values(name, values)
            if is_quantity(values):
                rounding[name] = np.array([_rounding(values)])
            elif rank_ordered and is_ordered(values):
                levels[name], rounding[name] = tuple(values.cat.categories), np.zeros(1)
                ranked.add(name)
            else:
                levels[name] = tuple(values.unique())
                rounding[name] = np.zeros(len(levels[name]))
        _check_size({name: len(part) for name, part in rounding.items()}, len(features))
        errors = np.concatenate([np.empty(0), *rounding.values()])
        return cls(tuple(features.columns), levels, frozenset(ranked), errors)

    @property
    def hot(self) -> Bools:
        """Which features are one-hot."""
        return np.array([name in self.levels and name not in self.ranked for name in self.columns])

    @property
    def widths(self) -> list[int]:
        """How many columns of the matrix each feature takes."""
        return [
            len(self.levels[n]) if h else 1 for n, h in zip(self.columns, self.hot, strict=True)
        ]

    @property
    def indicators(self) -> Bools:
        """Which columns of the matrix stand for one category."""
        return np.repeat(self.hot, self.widths)

    def matrix(
        self, features: pd.DataFrame, *, allow_unseen: bool = False, allow_missing: bool = False
    ) -> Floats:
        """Encode rows. Where allowed, an unseen or missing category is all zeros."""
        codes = self.codes(features, allow_unseen=allow_unseen, allow_missing=allow_missing)
        return self.expand(codes)

    def codes(
        self, features: pd.DataFrame, *, allow_unseen: bool = False, allow_missing: bool = False
    ) -> Floats:
        """Encode rows with one column per feature, in which a category is its position, or -1."""
        require_columns(features, self.columns, "The feature")
        if not allow_missing:
            check_complete((name, features[name]) for name in self.columns)
        parts = [self._part(name, features[name], allow_unseen) for name in self.columns]
        return np.column_stack([np.empty((len(features), 0)), *parts])

    def entries(self, codes: Floats) -> tuple[Ints, Floats]:
        """Give, for each row and feature, the matrix column that it fills, and the value."""
        starts = np.cumsum([0, *self.widths])[:-1]
        levels = np.where(self.hot, np.maximum(codes, 0), 0).astype(np.intp)
        return starts + levels, np.where(self.hot, codes >= 0, codes)

    def expand(self, codes: Floats) -> Floats:
        matrix = np.zeros((len(codes), len(self.rounding)))
        np.put_along_axis(matrix, *self.entries(codes), axis=1)
        return matrix

    def _part(self, name: Hashable, values: pd.Series, allow_unseen: bool) -> Floats:
        if name not in self.levels:
            return as_numbers(name, values) + 0.0
        known, (codes, seen) = self.levels[name], pd.factorize(values)
        position = {level: i for i, level in enumerate(known)}
        unknown = [label for label in seen if label not in position]
        if unknown and (name in self.ranked or not allow_unseen):
            raise InputError(
                f"Column {name!r} holds {listing(unknown, 5)}, unseen in training. The known "
                f"categories are {listing(sorted_labels(known), 30)}."
                f"{suggestion(unknown[0], known)}"
            )
        positions = [position.get(label, -1) for label in seen]
        return np.asarray(np.array([*positions, -1], float)[codes])  # a gap has the code -1


def _rounding(values: pd.Series) -> float:
    stored = np.dtype(getattr(values.dtype, "numpy_dtype", values.dtype))
    limits, numbers = np.finfo(stored if stored.kind == "f" else float), values.to_numpy(float)
    error = float(limits.eps) * float(np.abs(numbers).max())
    return 0.0 if error < 2 and (numbers == numbers.round()).all() else error


def _check_size(widths: dict[Hashable, int], n_rows: int) -> None:
    total = sum(widths.values())
    if total > _MAX_COLUMNS or total * n_rows > _MAX_CELLS:
        widest = max(widths, key=lambda name: widths[name])
        raise InputError(
            f"One-hot, the features make {total:,} columns ({widths[widest]:,} from {widest!r}) of "
            f"{n_rows:,} rows; the limits are {_MAX_COLUMNS:,} columns and {_MAX_CELLS:,} "
            "cells. Drop identifiers, or merge rare categories."
        )

"""Turning a table into one numeric matrix, and back."""

from collections.abc import Hashable, Iterable, Sequence
from functools import cached_property

import numpy as np
import pandas as pd

from causalfair._utils.arrays import Floats
from causalfair.inputs.encoding.columns import Column
from causalfair.inputs.errors import listing
from causalfair.inputs.notes import Note
from causalfair.inputs.quantities import mostly_numbers
from causalfair.inputs.tables import check_complete, check_finite, require_columns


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

    def overwrite(
        self, data: pd.DataFrame, factual: Floats, moved: Floats, names: Iterable[Hashable]
    ) -> pd.DataFrame:
        """A copy of `data` in which the cells that moved are replaced, and no others."""
        result = data.copy()
        for position in self.positions(names):
            column, values = self.columns[position], moved[:, position]
            changed = values != factual[:, position]
            result[column.name] = column.overwrite(data[column.name], values, changed)
        return result


def decode(columns: Sequence[Column], matrix: Floats) -> pd.DataFrame:
    return pd.DataFrame({c.name: c.decode(x) for c, x in zip(columns, matrix.T, strict=True)})


def coordinates(columns: Sequence[Column], matrix: Floats) -> Floats:
    """Rows as points in a space without units, where each column has variance 1."""
    parts = [column.coordinates(x) for column, x in zip(columns, matrix.T, strict=True)]
    return np.hstack([np.empty((len(matrix), 0)), *parts])

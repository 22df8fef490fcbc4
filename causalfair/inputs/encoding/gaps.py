"""A column with gaps as two without: its state, and its value with the gaps filled."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from causalfair._utils.arrays import Floats
from causalfair.inputs.encoding.columns import Column, Kind


def state_column(column: Column) -> Column:
    """Whether a value is recorded, and if not, by which mark."""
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
    """Each column keeps its place, and the states follow."""
    return (*map(recorded_column, columns), *(state_column(c) for c in columns if c.gaps))


def filled(columns: Sequence[Column], x: Floats) -> Floats:
    """Rows of `filled_columns`. The filling is the median; a fit gives each state its own level."""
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

"""Missing values and codes for unknown, as the measures read them."""

from collections.abc import Hashable, Mapping

import numpy as np
import pandas as pd

from causalfair._utils.arrays import Bools, Floats, Ints
from causalfair.inputs.columns import Column
from causalfair.inputs.kinds import gap_codes
from causalfair.inputs.tables import holds_numbers

Marks = tuple[float, ...]  # NaN for a missing value, or a code such as -999

_CODES_FROM = 30  # rows; among fewer, any number may stand apart by chance


def gap_marks(values: pd.Series, *, codes: bool = True) -> Marks:
    """Find the kinds of gap that a column holds: NaN and, with `codes`, numbers such as -999."""
    marks: Marks = (np.nan,) if values.hasnans else ()
    if codes and holds_numbers(values) and len(values) >= _CODES_FROM:
        numbers = values.dropna().to_numpy(dtype=float)
        marks += gap_codes(*np.unique(numbers[np.isfinite(numbers)], return_counts=True))
    return marks


def gap_states(values: pd.Series, marks: Marks | None = None) -> Ints:
    """Number each row's state: 0 for a recorded value, and 1, 2, ... for each of `marks`.

    By default, `marks` are the column's own.
    """
    states = np.zeros(len(values), dtype=np.intp)
    for state, mark in enumerate(gap_marks(values) if marks is None else marks, start=1):
        states[np.asarray(values.isna() if np.isnan(mark) else values.isin([mark]), bool)] = state
    return states


def fitted_marks(column: Column) -> Marks:
    """Give the kinds of gap that a fit found, also where a gap is one of the labels."""
    return (np.nan,) if None in column.levels else column.gaps


def is_gap(column: Column, encoded: Floats) -> Bools:
    """Mark the encoded values of a fitted column that stand for a gap."""
    if None in column.levels:
        return np.asarray(encoded == column.levels.index(None))
    return column.gap_state(encoded) > 0


def mark_name(mark: float) -> str:
    return "missing" if np.isnan(mark) else f"{mark:.15g}"


def spoken_gaps(marks: Mapping[Hashable, Marks], shown: int = 8) -> str:
    """List columns with their kinds of gap, as in "'income' (missing or -999), 'job' (missing)"."""
    parts = [f"{name!r} ({' or '.join(map(mark_name, m))})" for name, m in marks.items() if m]
    if len(parts) > shown:
        return f"{', '.join(parts[:shown])} and {len(parts) - shown} more"
    return ", ".join(parts)

"""Numbers as people write them: never with an exponent, and never rounded across a limit."""

import math
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

Cutoffs: TypeAlias = float | tuple[float, ...] | None  # a threshold, or several that make grades

_MOST_DECIMALS = 12


def cell(value: Any) -> str:
    """Write any value of a table for a reader."""
    if isinstance(value, tuple):
        return " / ".join(map(str, value))
    if pd.api.types.is_bool(value):
        return "yes" if value else "no"
    if pd.isna(value) is True:
        return "–"
    if isinstance(value, pd.Timestamp):
        return str(value).removesuffix(" 00:00:00")
    if pd.api.types.is_integer(value):
        return f"{value:,}"
    if pd.api.types.is_float(value):
        if math.isinf(value):
            return "infinite"
        if value == 0 or 0.001 <= abs(value) < 1000:
            return f"{value + 0.0:.3f}"
        if abs(value) < 10**-_MOST_DECIMALS:
            return "almost 0"
        return f"{value:,.0f}" if abs(value) >= 1000 else significant(value, 2)
    return str(value)


def significant(value: float, digits: int = 12) -> str:
    """Write a number without trailing zeros; by default, a setting as it was typed."""
    text = np.format_float_positional(float(value), digits, fractional=False, trim="-")
    whole, point, decimals = text.partition(".")
    return (f"{int(whole):,}" if abs(value) >= 1000 else whole) + point + decimals


def apart(value: float, limit: float | None = None, decimals: int = 2) -> str:
    """Write a number with enough decimals to show on which side of `limit` it lies."""
    if not math.isfinite(value):
        return cell(float(value))
    while limit is not None and decimals < _MOST_DECIMALS:
        if np.sign(round(value, decimals) - limit) == np.sign(value - limit):
            break
        decimals += 1
    return f"{value:,.{decimals}f}"


def score_text(value: float, threshold: Cutoffs) -> str:
    """Write a score as `cell` does, but never rounded across a threshold."""
    if value % 1 == 0:
        return f"{value + 0.0:,.0f}"
    if isinstance(threshold, tuple):
        threshold = min(threshold, key=lambda cut: abs(cut - value))
    return apart(value, threshold, len(cell(float(value)).partition(".")[2]))


def chance(share: float) -> str:
    """Write an estimated chance, never as certain, and a bare majority never as 50%."""
    if math.isnan(share):
        return "–"
    if not 0.01 <= share <= 0.99:
        return "under 1%" if share < 0.01 else "over 99%"
    return apart(100 * share, 50, 0) + "%"


def p_text(p_value: float) -> str:
    """Write a p-value, never rounded across 0.05."""
    return "under 0.001" if p_value < 0.001 else apart(p_value, 0.05, 3)


def people(count: int) -> str:
    return "1 person" if count == 1 else f"{count:,} people"


def amount(value: float) -> str:
    """Write a sum of money or the like: whole from 100 up, and else with three digits."""
    if math.isnan(value):
        return "–"
    return f"{value:,.0f}" if abs(value) >= 100 else significant(value + 0.0, 3)


def percent(share: float) -> str:
    """Write a share in percent, with one decimal."""
    return "–" if math.isnan(share) else f"{round(share, 3) + 0.0:.1%}"

"""Deciding what kind of column a table holds, and which of its numbers are codes for unknown."""

import re
from collections.abc import Hashable
from dataclasses import replace

import numpy as np
import pandas as pd

from causalfair._utils.arrays import Floats, Ints
from causalfair.inputs.columns import Column, Kind
from causalfair.inputs.errors import InputError, listing, plain
from causalfair.inputs.groups import check_groups
from causalfair.inputs.quantities import Dates, read_quantity, with_numbers
from causalfair.inputs.tables import check_plain_values, holds_numbers

MAX_LEVELS = 1000
_MAX_DISCRETE_VALUES = 150
_MAX_MASSES = 3
_FEW_LABELS = 30

KIND_NAMES = {kind.value: kind for kind in Kind} | {
    "count": Kind.DISCRETE,
    "ordinal": Kind.DISCRETE,
    "ordered": Kind.DISCRETE,
    "categorical": Kind.UNORDERED,
    "zero-inflated": Kind.POINT_MASS,
    "hurdle": Kind.POINT_MASS,
}
_MOST_CODES = 3  # at each end
_NINES = re.compile(r"-?9+[6-9]?(\.9+|\.0)")
_NEGATIVE = re.compile(r"-((\d)\2*|10+|9+[6-9])\.0")
_NEARBY = 5  # values, whose spacing and counts are the yardstick


def describe_column(
    name: Hashable,
    values: pd.Series,
    tie_break: Floats,
    *,
    kind: Kind | None = None,
    sensitive: bool = False,
    unbounded: bool = False,
    codes: bool = False,
) -> Column:
    """Infer a column's kind, values and gaps from its training cells.

    `tie_break` orders labels that are equally common. With `codes`, -999 may be a gap.
    """
    quantity = None
    if not sensitive and kind is not Kind.UNORDERED:
        quantity = read_quantity(values, codes_too=unbounded or kind is not None)
    if quantity is not None:
        numbers, codes = quantity.numbers(values), codes and not isinstance(quantity, Dates)
        column = describe_column(
            name, numbers, tie_break, kind=kind, unbounded=unbounded, codes=codes
        )
        blank = values[values.isna()].iloc[0] if values.hasnans else np.nan
        return replace(column, quantity=quantity, blank=blank)
    check_plain_values(name, values)
    absent = values.isna().to_numpy()
    marks = {np.nan: absent} if absent.any() else {}
    if codes and not sensitive and holds_numbers(values):
        tally = np.unique(values[~absent].to_numpy(dtype=float), return_counts=True)
        marks |= {code: values.isin([code]).to_numpy() for code in gap_codes(*tally)}
    if not marks:
        return _complete(name, values, tie_break, kind, sensitive, unbounded)
    recorded = ~np.any(list(marks.values()), axis=0)
    blank = values[absent].iloc[0] if absent.any() else np.nan
    if recorded.any():
        column = _complete(name, values[recorded], tie_break[recorded], kind, sensitive, unbounded)
        if not column.unordered:
            counts = tuple(float(rows.sum()) for rows in marks.values())
            return replace(column, gaps=tuple(marks), gap_counts=counts, blank=blank)
    return replace(_labels(name, values, tie_break, sensitive), blank=blank)


def describe_quantity(name: Hashable, values: pd.Series) -> Column:
    """Describe a continuous sensitive column, in which every row must have a real value."""
    if not holds_numbers(values):
        raise InputError(
            f"The sensitive column {name!r} holds {listing(values.unique(), 4)}, so it cannot be "
            "continuous. Convert it with `pd.to_numeric`, or list in `continuous` only the columns "
            "that hold numbers."
        )
    column = _numbers(name, values, Kind.CONTINUOUS, unbounded=False)
    if len(column.values) < 2:
        raise InputError(f"The sensitive column {name!r} holds one value only.")
    if codes := gap_codes(column.values, column.counts):
        raise InputError(
            f"The sensitive column {name!r} holds {listing(codes)}, which looks like a code for "
            'unknown. Make it a missing value, and pass `unknown="exclude"`.'
        )
    return column


def _complete(
    name: Hashable,
    values: pd.Series,
    tie_break: Floats,
    kind: Kind | None,
    sensitive: bool,
    unbounded: bool,
) -> Column:
    """Describe a column that has no gaps, checking it against the `kind` that was asked for."""
    n_distinct = values.nunique()
    numeric = holds_numbers(values)
    if sensitive:
        check_groups(f"The sensitive column {name!r}", list(values.unique()))
    elif unbounded or kind in (Kind.CONTINUOUS, Kind.POINT_MASS):
        if not (numeric or pd.api.types.is_bool_dtype(values)):
            raise InputError(
                f"Column {name!r} holds labels ({listing(values.unique(), 4)}), so its mechanism "
                "cannot be a numeric equation. Leave it automatic, or pass a classifier."
            )
        return _numbers(name, values, kind or Kind.CONTINUOUS, unbounded)
    if kind is Kind.BINARY and n_distinct > 2:
        raise InputError(f"Column {name!r} has {n_distinct} distinct values, so is not binary.")
    if sensitive or n_distinct == 2 or kind is Kind.UNORDERED:
        return _labels(name, values, tie_break, sensitive)
    if numeric:
        return _numbers(name, values, kind, unbounded=False)
    if isinstance(values.dtype, pd.CategoricalDtype) and values.dtype.ordered:
        codes, counts = np.unique(values.cat.codes, return_counts=True)
        levels = tuple(map(plain, values.cat.categories))
        return Column(name, Kind.DISCRETE, codes.astype(float), counts.astype(float), levels)
    if kind is Kind.DISCRETE:
        raise InputError(
            f"Column {name!r} holds labels without an order. Give it one with "
            "`pd.Categorical(values, categories=[...], ordered=True)`."
        )
    return _labels(name, values, tie_break, sensitive)


def row_signature(data: pd.DataFrame) -> Floats:
    """Give each row a whole number that depends on neither row order, units nor label names."""
    total = np.zeros(len(data))
    for _, values in with_numbers(data).items():
        codes, levels = pd.factorize(values, use_na_sentinel=False)
        sizes = np.bincount(codes)
        if holds_numbers(values) and len(levels) > 2:  # the lowest rank of each value
            order = np.argsort(np.nan_to_num(levels.to_numpy(float, na_value=np.nan), nan=-np.inf))
            sizes[order] = sizes[order].cumsum() - sizes[order] + 1
        total += sizes[codes]
    return total


def _check_levels(name: Hashable, n_levels: int) -> None:
    if n_levels > MAX_LEVELS:
        raise InputError(
            f"Column {name!r} has {n_levels:,} distinct values; the limit for a discrete column "
            f"is {MAX_LEVELS:,}. Merge rare categories, convert numbers stored as text with "
            "`pd.to_numeric`, or leave an identifier out of the graph."
        )


def _labels(name: Hashable, values: pd.Series, tie_break: Floats, sensitive: bool) -> Column:
    """Describe a column of labels, commonest first. One that looks like ids is refused."""
    codes, seen = pd.factorize(values, use_na_sentinel=False)
    if len(seen) > max(_FEW_LABELS, 0.9 * len(values)):
        raise InputError(
            f"Column {name!r} has {len(seen):,} different labels in {len(values):,} rows, so looks "
            "like an identifier. Leave it out of the graph, or use `pd.to_numeric` if it holds "
            "numbers."
        )
    _check_levels(name, len(seen))
    counts, signatures = np.bincount(codes), np.bincount(codes, tie_break)
    order = sorted(range(len(seen)), key=lambda i: (-counts[i], signatures[i], str(seen[i])))
    return Column(
        name,
        Kind.BINARY if len(seen) == 2 else Kind.UNORDERED,
        np.arange(len(seen), dtype=float),
        counts[order].astype(float),
        tuple(None if pd.isna(seen[i]) is True else plain(seen[i]) for i in order),
        sensitive=sensitive,
    )


def _numbers(name: Hashable, series: pd.Series, kind: Kind | None, unbounded: bool) -> Column:
    """Describe a column of numbers as discrete, continuous or having point masses."""
    values, counts = np.unique(series.to_numpy(dtype=float) + 0.0, return_counts=True)
    masses = _point_masses(values, counts)
    if kind is None or kind is Kind.BINARY:
        if len(values) <= max(1, min(_MAX_DISCRETE_VALUES, len(series) / 5)):
            kind = Kind.DISCRETE
        else:
            kind = Kind.POINT_MASS if masses else Kind.CONTINUOUS
    if kind is Kind.DISCRETE:
        _check_levels(name, len(values))
    if kind is Kind.POINT_MASS and not masses:
        masses = (float(values[counts.argmax()]),)
    return Column(
        name,
        kind,
        values,
        counts.astype(float),
        masses=() if kind is Kind.CONTINUOUS else masses,
        step=_grid_step(values),
        unbounded=unbounded,
    )


def _point_masses(values: Floats, counts: Ints) -> tuple[float, ...]:
    """Find values with a fifth of the rows, or a fiftieth and far more than their neighbours."""
    padded = np.pad(counts, 1)
    spike = counts >= 10 * np.maximum(padded[:-2], padded[2:])
    shares = counts / counts.sum()
    heavy = np.flatnonzero(((shares >= 0.2) & (counts > 1)) | ((shares >= 0.02) & spike))
    heaviest = heavy[np.argsort(-counts[heavy], kind="stable")][:_MAX_MASSES]
    return tuple(values[np.sort(heaviest)].tolist())


def _grid_step(values: Floats) -> float:
    """Find the largest step, of up to six decimals, of which every value is a multiple."""
    for decimals in range(7):
        scaled = values * 10**decimals
        if np.abs(scaled).max() > (1e10 if decimals else 2**62):
            break
        if np.allclose(scaled, scaled.round(), rtol=1e-14, atol=0):
            return float(np.gcd.reduce(scaled.round().astype(np.int64)) / 10**decimals)
    return 0.0


def gap_codes(values: Floats, counts: Floats | Ints) -> tuple[float, ...]:
    """Pick the codes for unknown among a column's distinct `values`, which ascend.

    A code is a row of nines, or a negative number such as -1, -88 or -100, and lies far from all
    the rest. Zero is never one, nor is a cap that a long tail leads up to.
    """
    widths = range(min(_MOST_CODES, len(values) - 2), 0, -1)
    low = next((k for k in widths if _are_low_codes(values, counts, k)), 0)
    rest, sizes = values[low:], counts[low:]
    widths = range(min(_MOST_CODES, len(rest) - 2), 0, -1)
    high = next((k for k in widths if _are_high_codes(rest, sizes, k)), 0)
    return (*values[:low].tolist(), *values[len(values) - high :].tolist())


def _are_low_codes(values: Floats, counts: Floats | Ints, k: int) -> bool:
    codes, rest = values[:k], values[k:]
    distance, nines = rest[0] - codes[-1], _all_nines(codes)
    usual = all(_NEGATIVE.fullmatch(repr(code)) for code in codes.tolist())
    if codes[-1] >= 0 or not (nines or (usual and (counts[:k] > 1).all())):
        return False
    if rest[0] < 0:
        return nines and bool(distance > np.ptp(rest))
    near = slice(k, k + _NEARBY + 1)
    apart = distance >= _NEARBY * np.median(np.diff(values[near]))
    # On a short scale, such as -2 to 2, a negative number is a level like any other.
    heaped = len(rest) > 4 * _NEARBY and counts[:k].min() >= _NEARBY * np.median(counts[near])
    return bool(apart or heaped)


def _are_high_codes(values: Floats, counts: Floats | Ints, k: int) -> bool:
    codes, rest = values[-k:], values[:-k]
    if codes[0] <= 0 or not _all_nines(codes) or codes[0] - rest[-1] <= np.ptp(rest):
        return False
    if not (positive := rest > 0).any():
        return True
    logs, weights = np.log(rest[positive]), counts[:-k][positive]
    spread = np.sqrt(np.cov(logs, aweights=weights, ddof=0))
    repeated = counts[-k:].min() > 1 or codes[0] > 10 * rest[-1]
    return bool(repeated and np.log(codes[0]) - logs[-1] > 2 * spread)


def _all_nines(codes: Floats) -> bool:
    return all(_NINES.fullmatch(repr(code)) for code in codes.tolist())

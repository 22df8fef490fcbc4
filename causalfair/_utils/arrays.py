"""Array types, and the merging of equal rows that every layer relies on."""

from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.floating[Any]]
Ints: TypeAlias = NDArray[np.integer[Any]]
Bools: TypeAlias = NDArray[np.bool_]

EVERY = slice(None)
_GLANCE = 256  # rows, among which a table with many equal ones shows some
ODD_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def slices(n_rows: int, width: int, cells: int = 2_000_000) -> list[slice]:
    """Cut rows into runs that are each small enough to copy."""
    size = max(1, cells // max(width, 1))
    return [slice(start, start + size) for start in range(0, n_rows, size)]


def first_of_each(codes: Ints) -> Ints:
    """Find where each of the codes 0, 1, ... first occurs."""
    first = np.empty(codes.max(initial=-1) + 1, dtype=np.intp)
    first[codes[::-1]] = np.arange(len(codes))[::-1]
    return first


def distinct(columns: Iterable[Any], n_rows: int) -> tuple[Ints, Ints]:
    """Find the first row of each distinct combination of values, and each row's combination."""
    codes, size = np.zeros(n_rows, dtype=np.int64), 1
    for column in columns:
        own, levels = pd.factorize(column, use_na_sentinel=False)
        if size * len(levels) >= 2**63:
            codes, combinations = pd.factorize(codes)
            size = len(combinations)
        codes, size = codes * len(levels) + own, size * len(levels)
    codes = pd.factorize(codes)[0]
    return first_of_each(codes), codes


def distinct_rows(matrix: Floats) -> tuple[Ints, Ints]:
    """Do as `distinct` for a matrix, but faster, by hashing each row."""
    if matrix.dtype == np.float64:
        hashes = np.zeros(len(matrix), dtype=np.uint64)
        for column in matrix.T:
            hashes ^= (column + 0.0).view(np.uint64)  # adding zero turns -0.0 into 0.0
            hashes ^= hashes >> np.uint64(31)
            hashes *= ODD_MULTIPLIER
        if _all_differ(hashes[:_GLANCE]) and _all_differ(hashes):
            return np.arange(len(matrix)), np.arange(len(matrix))
        codes = pd.factorize(hashes)[0]
        first = first_of_each(codes)
        if np.array_equal(take_rows(matrix, first[codes]), matrix):
            return first, codes
    return distinct(matrix.T, len(matrix))


def _all_differ(hashes: NDArray[np.uint64]) -> bool:
    """Whether no two hashes are equal. Sorting is several times quicker than a hash table."""
    return bool(np.diff(np.sort(hashes)).all())


def take_rows(matrix: Floats, rows: Ints) -> Floats:
    """Give `matrix[rows]`, keeping a matrix that is laid out by column so."""
    return matrix.T.take(rows, axis=1).T if matrix.flags.f_contiguous else matrix.take(rows, axis=0)


def ranked(values: Floats | Ints) -> tuple[Any, Ints]:
    """Return the distinct values in order, and each value's place among them."""
    if (codes := _from_lowest(values)) is None:
        return np.unique(values, return_inverse=True)
    present = np.bincount(codes) > 0
    levels = np.flatnonzero(present) + values.min()
    return levels, codes if present.all() else (present.cumsum() - 1).take(codes)


def _from_lowest(values: Floats | Ints) -> Ints | None:
    """Count whole numbers up from their lowest, if their range is narrow. That spares a sort."""
    if not (len(values) and float(values.max()) - float(low := values.min()) <= 2 * len(values)):
        return None
    if not (abs(low) < 2**52 and np.array_equal(whole := values.astype(np.int64), values)):
        return None
    whole -= int(low)
    return whole


def row_order(columns: Iterable[Any], n_rows: int) -> Ints:
    """Order rows by their first column, then by their second, and so on; equal rows keep theirs.

    It packs the columns' ranks into one integer, which sorts far quicker than `np.lexsort`.
    """
    key, size, bits = np.zeros(n_rows, np.int64), 1, n_rows.bit_length()
    for column in map(np.ascontiguousarray, columns):
        if (codes := _from_lowest(column)) is None:
            codes = np.unique(column, return_inverse=True)[1]
        key *= (width := int(codes.max(initial=0)) + 1)
        key += codes
        if (size := size * width) << bits + 1 >= 2**63:  # too little room for one more column
            levels, key = np.unique(key, return_inverse=True)
            if (size := len(levels)) == n_rows:
                break
    return np.sort(key << bits | np.arange(n_rows)) & (1 << bits) - 1


def sort_rows(matrix: Floats) -> Floats:
    """Rows in an order that their values alone decide, so that a fit ignores a shuffle."""
    return matrix.take(row_order(matrix.T, len(matrix)), axis=0)


def on_distinct(function: Callable[[Floats], Floats], matrix: Floats) -> Floats:
    """Apply a row-wise function, computing each distinct row once."""
    first, codes = distinct_rows(matrix)
    if len(first) == len(matrix):
        return function(matrix)
    return function(take_rows(matrix, first))[codes]


def spread_sample(n_rows: int, limit: int) -> Ints:
    """Pick at most `limit` evenly spaced positions."""
    return np.linspace(0, n_rows - 1, min(n_rows, limit)).round().astype(np.intp)


def spread_by_group(group: Ints, limit: int) -> Ints:
    """Pick about `limit` evenly spaced positions, with more than their share for small groups."""
    sizes = np.bincount(group)
    share, least = min(limit / len(group), 1), limit // (10 * len(sizes))
    members = np.split(np.argsort(group, kind="stable"), sizes.cumsum()[:-1])
    kept = [own[spread_sample(len(own), max(int(share * len(own)), least))] for own in members]
    return np.sort(np.concatenate(kept))


def steady(points: Floats, bits: int = 20) -> Floats:
    """Round away the last bits, which a change of units alters, so that they break no tie."""
    return np.asarray(np.round(points * 2**bits) / 2**bits)


def subsample(strata: Ints, share: float, rng: np.random.Generator) -> Bools:
    """Mark a random share of each stratum, and at least one row of it."""
    chosen = np.zeros(len(strata), dtype=bool)
    for stratum in np.unique(strata):
        members = np.flatnonzero(strata == stratum)
        size = max(1, int(share * len(members) + rng.random()))
        chosen[rng.permutation(members)[:size]] = True
    return chosen

"""Which columns of a block are tightly tied, and so must move given each other."""

from collections.abc import Hashable, Mapping, Sequence
from itertools import combinations

import numpy as np
from scipy import stats

from causalfair._utils.arrays import Floats, Ints
from causalfair.inputs.columns import Column

_BINS = 4
_FEW_VALUES = 16
_BEYOND_CHANCE = 12.0  # rows that independent columns would have put in the empty cells
_ALMOST_EMPTY = 0.02  # of a cell's expected rows: real tables have slips
_MOST_TIES = 6


def find_ties(
    columns: Sequence[Column], values: Mapping[Hashable, Floats]
) -> dict[Hashable, list[Hashable]]:
    """For each column, the earlier ones with which it rules out some combinations.

    Loosely related columns keep their own noise, which carries their dependence well enough, and
    an invented order among them would only add error. Labels come before amounts.
    """
    cells = {column.name: _cells(column, values[column.name]) for column in columns}
    strengths = {
        frozenset(pair): strength
        for pair in combinations(cells, 2)
        if (strength := _ruled_out(*map(cells.__getitem__, pair))) > _BEYOND_CHANCE
    }

    def turn(column: Column) -> tuple[bool, float, int]:
        total = sum(each for pair, each in strengths.items() if column.name in pair)
        return not column.levels, -round(total, 6), len(column.values)

    order, ties = [column.name for column in sorted(columns, key=turn)], {}
    for i, name in enumerate(order):
        tied = {other: strengths.get(frozenset((name, other)), 0.0) for other in order[:i]}
        strongest = sorted(filter(tied.get, tied), key=tied.__getitem__, reverse=True)
        ties[name] = strongest[:_MOST_TIES]
    return {name: others for name, others in ties.items() if others}


def _cells(column: Column, values: Floats) -> Ints:
    """Labels, gaps and point masses each have a cell; other amounts fall into a few bins."""
    if column.levels or len(column.values) <= _BINS:
        return np.unique(values, return_inverse=True)[1]
    common = column.values[column.counts >= column.counts.sum() / _FEW_VALUES]
    apart = np.isin(values, [*column.gap_values, *column.masses, *common])
    cells = np.unique(values, return_inverse=True)[1] + _BINS
    cells[~apart] = (stats.rankdata(values[~apart]) - 1) * _BINS // max((~apart).sum(), 1)
    return np.unique(cells, return_inverse=True)[1]


def _ruled_out(first: Ints, second: Ints) -> float:
    """The rows that the empty cells would hold if the columns were independent, less chance."""
    shape = first.max() + 1, second.max() + 1
    seen = np.bincount(first * shape[1] + second, minlength=shape[0] * shape[1]).reshape(shape)
    expected = np.outer(seen.sum(axis=1), seen.sum(axis=0)) / len(first)
    empty, chance = seen <= _ALMOST_EMPTY * expected, np.exp(-expected)
    spread = np.sqrt(np.sum(expected**2 * chance * (1 - chance)))
    return float(np.sum(expected * (empty - chance)) - 3 * spread)

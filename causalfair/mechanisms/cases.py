"""What a mechanism is given: training rows, values to move, and random numbers."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from causalfair._utils.arrays import Bools, Floats, Ints, distinct_rows, take_rows
from causalfair._utils.weights import (
    effective_sizes,
    effective_weights,
    size_of,
    some,
    sorted_with,
)
from causalfair.inputs.columns import Column, coordinates

Probabilities = Callable[[Floats], Floats]

_WORTH_MERGING = 0.7  # runs for each row


@dataclass(frozen=True)
class Sample:
    """Training rows of one column and its parents, as numbers.

    A label is its position in its column's ``levels``, commonest first unless they are ordered.

    Attributes
    ----------
    column, parents
        What training showed of each: its ``name``, ``kind``, distinct ``values`` and ``levels``.
    y : array by row
    x : array by row and parent
    weights : array by row, or None
        Above zero, and free of units. None means that all rows count the same.
    interacting : tuple of int
        The positions of parents in which a first fit missed a pattern; usually none.
    design_effect : float
        How many times fewer independent rows would say as much, where rows belong together.
    """

    column: Column
    parents: tuple[Column, ...]
    y: Floats
    x: Floats
    weights: Floats | None = None
    interacting: tuple[int, ...] = ()
    design_effect: float = 1.0

    @classmethod
    def sorted(
        cls,
        column: Column,
        parents: tuple[Column, ...],
        y: Floats,
        x: Floats,
        weights: Floats | None = None,
    ) -> Self:
        """Build a sample whose rows are sorted by value, so that a fit ignores their order."""
        rows, weights = sorted_with(np.vstack([*x.T, y]).T, weights)
        return cls(column, parents, rows[:, -1], rows[:, :-1], weights)

    @property
    def effective_size(self) -> float:
        """How many rows of equal weight would say as much: the size for tests and criteria."""
        return size_of(self.weights, len(self)) / self.design_effect

    @property
    def effective_weights(self) -> Floats:
        """The weights for a likelihood, which sum to `effective_size`."""
        return effective_weights(self.weights, len(self)) / self.design_effect

    def __len__(self) -> int:
        return len(self.y)

    @property
    def squares(self) -> Floats | None:
        """Of the effective weights, for a sandwich's variance; None without weights."""
        return None if self.weights is None else self.effective_weights**2 * self.design_effect

    def merged(self) -> tuple[Floats, Floats, Floats, Floats | None]:
        """Merge runs of equal rows; return `x`, `y`, and summed effective weights and `squares`."""
        first, squares = _run_starts([*self.x.T, self.y], len(self)), self.squares
        weights = np.add.reduceat(self.effective_weights, first)
        squares = None if squares is None else np.add.reduceat(squares, first)
        return take_rows(self.x, first), self.y[first], weights, squares

    def features(self, x: Floats) -> Floats:
        """Rows of parents as a matrix for a regression: standardised, with categories one-hot."""
        return coordinates(self.parents, x)

    def formula(self) -> str:
        """The column and its parents, as in ``pay ~ sex + job``."""
        return f"{self.column.name} ~ " + " + ".join(str(parent.name) for parent in self.parents)

    def take(self, rows: Ints | Bools) -> Self:
        """Some of the rows."""
        x = take_rows(self.x, np.arange(len(self))[rows])
        return replace(self, y=self.y[rows], x=x, weights=some(self.weights, rows))


class Runs:
    """Merges runs of equal rows of parents, so that what depends on them alone is computed once.

    A sample is sorted, and real parents often have few values, so its runs are long.
    """

    def __init__(self, x: Floats) -> None:
        starts = _run_starts(x.T, len(x))
        self.merges = len(starts) < _WORTH_MERGING * len(x)
        self.starts = starts if self.merges else np.arange(len(x))
        self.sizes = np.diff(self.starts, append=len(x))
        self.x = take_rows(x, self.starts) if self.merges else x

    def summed(self, by_row: Floats) -> Floats:
        return np.add.reduceat(by_row, self.starts) if self.merges else by_row

    def repeated(self, by_run: NDArray[Any]) -> NDArray[Any]:
        return by_run.repeat(self.sizes, axis=-1) if self.merges else by_run


def _run_starts(columns: Iterable[Floats], n_rows: int) -> Ints:
    """Find the rows that differ from the one before."""
    changes = np.arange(n_rows) == 0
    for column in columns:
        changes[1:] |= column[1:] != column[:-1]
    return np.flatnonzero(changes)


class ParentGroups:
    """The combinations of sensitive parents that have enough training rows to stand alone."""

    def __init__(self, sample: Sample, min_rows: int) -> None:
        self.positions = [i for i, parent in enumerate(sample.parents) if parent.sensitive]
        runs = Runs(sample.x[:, self.positions])
        keys, (first, codes) = runs.x, distinct_rows(runs.x)
        codes = runs.repeated(codes)
        order = np.argsort(-np.bincount(codes, sample.weights), kind="stable")
        self.keys = keys[first[order[effective_sizes(codes, sample.weights)[order] >= min_rows]]]

    def __len__(self) -> int:
        return len(self.keys)

    def of(self, x: Floats) -> Ints:
        """Return each row's group, numbered from the largest; -1 for a group that is too small."""
        group, keys = np.full(len(x), -1), x[:, self.positions]
        for i, key in enumerate(self.keys):
            group[(keys == key).all(axis=1)] = i
        return group


@dataclass(frozen=True)
class Cases:
    """Values to move, with their parents as seen and as changed.

    Attributes
    ----------
    values : array by case
        For a `Step`, by case and column.
    seen, changed : arrays by case and parent
        Encoded as in `Sample`.
    """

    values: Floats
    seen: Floats
    changed: Floats


@dataclass(frozen=True)
class Draws:
    """For each draw, its case and a uniform number. The typical draw has the number one half.

    These numbers are the only randomness that a mechanism may use.
    """

    case: Ints
    uniform: Floats
    typical: bool = False

    @classmethod
    def typical_of(cls, n_cases: int) -> Self:
        """The one typical draw of each case."""
        return cls(np.arange(n_cases), np.full(n_cases, 0.5), typical=True)

    def between(self, low: Floats, high: Floats) -> Floats:
        """For each draw, a uniform point in its case's interval."""
        return low[self.case] + self.uniform * (high - low)[self.case]


class Mover(Protocol):
    """Anything with a mechanism's `move`."""

    def move(self, cases: Cases, draws: Draws) -> Floats: ...


def look_up(cumulative: Floats, row: Ints, level: Floats) -> Ints:
    """Find, for each draw, the first position at which its row of `cumulative` reaches `level`."""
    from causalfair.mechanisms.levels_kernel import search_rows

    table, levels = (np.ascontiguousarray(each, float) for each in (cumulative, level))
    search_rows(table, np.ascontiguousarray(row, np.intp), levels, found := np.empty(len(row), int))
    return found

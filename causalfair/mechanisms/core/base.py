"""What every mechanism is given, and what it must do."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from causalfair._utils.arrays import Bools, Floats, Ints, distinct_rows, sort_rows
from causalfair.inputs.encoding.columns import Column


@dataclass(frozen=True)
class Sample:
    """Training rows of one column and its parents."""

    column: Column
    parents: tuple[Column, ...]
    y: Floats
    x: Floats

    @classmethod
    def sorted(cls, column: Column, parents: tuple[Column, ...], y: Floats, x: Floats) -> Self:
        rows = sort_rows(np.column_stack([x, y]))
        return cls(column, parents, rows[:, -1], rows[:, :-1])

    def __len__(self) -> int:
        return len(self.y)

    def formula(self) -> str:
        return f"{self.column.name} ~ " + " + ".join(str(parent.name) for parent in self.parents)

    def take(self, rows: Ints | Bools) -> Self:
        return replace(self, y=self.y[rows], x=self.x[rows])


class Groups:
    """The combinations of sensitive parents that have enough training rows to stand alone."""

    def __init__(self, sample: Sample, min_rows: int) -> None:
        self.positions = [i for i, parent in enumerate(sample.parents) if parent.sensitive]
        keys = sample.x[:, self.positions]
        first, codes = distinct_rows(keys)
        counts = np.bincount(codes)
        order = np.argsort(-counts, kind="stable")
        self.keys = keys[first[order[counts[order] >= min_rows]]]

    def __len__(self) -> int:
        return len(self.keys)

    def of(self, x: Floats) -> Ints:
        """Each row's group, largest first; -1 for the others."""
        group = np.full(len(x), -1)
        for i, key in enumerate(self.keys):
            group[(x[:, self.positions] == key).all(axis=1)] = i
        return group


@dataclass(frozen=True)
class Cases:
    """Values to move, with their parents as seen and as changed."""

    values: Floats
    seen: Floats
    changed: Floats


@dataclass(frozen=True)
class Draws:
    """For each draw, its case and a uniform number. The typical draw has the number one half."""

    case: Ints
    uniform: Floats
    typical: bool = False

    def between(self, low: Floats, high: Floats) -> Floats:
        return low[self.case] + self.uniform * (high - low)[self.case]


@dataclass(frozen=True)
class Description:
    family: str
    equation: str
    fit: float = np.nan
    fit_measure: str = ""
    aic: float = np.inf  # comparable between the families for one column


class Mechanism(ABC):
    """The law of a column given its parents, and the noise that a person carries with them."""

    description: Description
    random = True  # False where a case has a single counterfactual

    @abstractmethod
    def move(self, cases: Cases, draws: Draws) -> Floats:
        """The counterfactual value for each draw."""


class Constant(Mechanism):
    """A column that never varied in training."""

    random = False
    description = Description("constant", "")

    def move(self, cases: Cases, draws: Draws) -> Floats:
        return cases.values[draws.case]


Probabilities = Callable[[Floats], Floats]


def look_up(cumulative: Floats, row: Ints, level: Floats) -> Ints:
    """For each draw, the first position at which its row of `cumulative` reaches `level`."""
    width = cumulative.shape[1]
    flat, start = cumulative.ravel(), row * width
    position = np.zeros(len(row), dtype=np.intp)
    while width > 1:
        half = width // 2
        position += half * (flat[start + position + (half - 1)] < level)
        width -= half
    return position


def explained_variance(y: Floats, predicted: Floats) -> float:
    return float(1 - np.var(y - predicted) / np.var(y)) if np.ptp(y) > 0 else np.nan


def explained_deviance(log_likelihood: float, counts: Ints) -> float:
    """McFadden's R²: the gain over knowing only the share of each level."""
    counts = counts[counts > 0]
    baseline = counts @ np.log(counts / counts.sum())
    return float(1 - log_likelihood / baseline) if baseline < 0 else np.nan

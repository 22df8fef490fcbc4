"""A column cut into bins, and the conditions on it that a rule may hold."""

from abc import ABC, abstractmethod
from collections.abc import Hashable

import numpy as np
import pandas as pd

from causalfair._utils.arrays import Bools, Floats, Ints
from causalfair.inputs.labels import flat_index, sorted_labels
from causalfair.inputs.one_hot import is_ordered
from causalfair.inputs.tables import holds_numbers

_MOST_VALUES = 100  # so that any whole age can be a limit
_QUANTILES = 40
_MOST_NAMED = 3


class Binned(ABC):
    """A condition is the set of bins that it lets in. The last bin holds the missing values."""

    name: Hashable
    codes: Ints
    n_bins: int

    @abstractmethod
    def conditions(self, excess: Floats) -> tuple[Floats, Floats]:
        """A row of 0 and 1 for each condition worth trying, and how many values each names.

        `excess` is each bin's mean harm less the expected, and NaN for an empty bin.
        """

    @abstractmethod
    def in_words(self, allowed: Bools) -> str: ...


class Ranges(Binned):
    """Bin i holds the values above limit i - 1, up to limit i."""

    def __init__(self, name: Hashable, values: pd.Series) -> None:
        if is_ordered(values):
            numbers = values.cat.codes.where(values.notna()).to_numpy(dtype=float)
        else:
            numbers = values.to_numpy(dtype=float, na_value=np.nan)
        limits = _limits(numbers[np.isfinite(numbers)])
        self.name, self.n_bins = name, len(limits) + 2
        self.codes = np.where(np.isnan(numbers), len(limits) + 1, limits.searchsorted(numbers))
        self._limits = [
            str(values.cat.categories[int(each)])
            if is_ordered(values)
            else np.format_float_positional(each + 0.0, trim="-")
            for each in limits
        ]
        first, last = np.triu_indices(self.n_bins - 1)
        first, last = np.append(first, self.n_bins - 1), np.append(last, self.n_bins - 1)
        bins = np.arange(self.n_bins)
        self._conditions = ((first[:, None] <= bins) & (bins <= last[:, None])).astype(float)
        self._named = 1.0 + ((first > 0) & (last < len(limits)))

    def conditions(self, excess: Floats) -> tuple[Floats, Floats]:
        return self._conditions, self._named

    def in_words(self, allowed: Bools) -> str:
        if allowed[-1] or allowed[:-1].all():
            return f"{self.name} is {'missing' if allowed[-1] else 'not missing'}"
        first, last = np.flatnonzero(allowed)[[0, -1]]
        if last == len(self._limits):
            return f"{self.name} > {self._limits[first - 1]}"
        above = f"{self._limits[first - 1]} < " if first else ""
        return f"{above}{self.name} ≤ {self._limits[last]}"


class Levels(Binned):
    def __init__(self, name: Hashable, values: pd.Series) -> None:
        codes, seen = pd.factorize(values)
        labels = sorted_labels(seen)
        position = np.append(flat_index(labels).get_indexer(flat_index(seen)), len(labels))
        self.name, self.codes, self.n_bins = name, position[codes], len(labels) + 1
        self._labels = [*map(str, labels), "missing"]
        self._present = np.bincount(self.codes, minlength=self.n_bins) > 0

    def conditions(self, excess: Floats) -> tuple[Floats, Floats]:
        """Each level alone, the few with most harm, and all but the few with least."""
        order = np.argsort(-excess, kind="stable")[: np.isfinite(excess).sum()]
        bins, counts = np.arange(self.n_bins), range(1, min(_MOST_NAMED, len(order) - 1) + 1)
        rows = [
            *(bins == level for level in order[:_MOST_VALUES]),
            *(np.isin(bins, order[:count]) for count in counts),
            *(~np.isin(bins, order[-count:]) for count in counts),
        ]
        named = [*[1] * len(order[:_MOST_VALUES]), *counts, *counts]
        return np.array(rows, dtype=float).reshape(-1, self.n_bins), np.array(named, dtype=float)

    def in_words(self, allowed: Bools) -> str:
        inside, outside = (
            [self._labels[i] for i in np.flatnonzero(side & self._present)]
            for side in (allowed, ~allowed)
        )
        if len(inside) <= max(len(outside), 1):
            return f"{self.name} is {' or '.join(inside)}"
        return f"{self.name} is {'neither' if outside[1:] else 'not'} {' nor '.join(outside)}"


def binned(name: Hashable, values: pd.Series) -> Binned:
    ordered = holds_numbers(values) or is_ordered(values)
    return (Ranges if ordered and values.nunique() > 2 else Levels)(name, values)


def _limits(numbers: Floats) -> Floats:
    """Every whole number that occurs, if few do; else quantiles, rounded to be easy to read."""
    distinct = np.unique(numbers)
    if len(distinct) <= _MOST_VALUES and (distinct % 1 == 0).all():
        return distinct[:-1]
    shares = np.linspace(0, 1, _QUANTILES + 1)
    marks = np.unique(np.quantile(numbers, shares, method="inverted_cdf"))
    gaps = np.diff(marks)
    digits = -np.floor(np.log10(np.minimum(gaps, np.r_[gaps[:1], gaps[:-1]]))).astype(int)
    # Upwards, so that a value which many share stays on its side of the limit.
    steps = np.ceil((marks[:-1] * 10.0**digits).round(9)) / 10.0**digits
    return np.unique([round(float(s), int(d)) for s, d in zip(steps, digits, strict=True)])

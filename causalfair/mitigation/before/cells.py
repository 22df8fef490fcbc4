"""Rows as cells of a grid: numbers in quantile bins, labels as they are."""

from collections.abc import Hashable

import numpy as np
import pandas as pd

from causalfair._utils.arrays import Floats, Ints, distinct_rows
from causalfair.inputs.encoding.columns import Column
from causalfair.inputs.encoding.infer_kinds import describe_column
from causalfair.inputs.labels import flat_index
from causalfair.inputs.tables import check_complete, holds_numbers
from causalfair.mitigation.encoding import as_numbers


class Cells:
    """The combinations of bins and labels that the training rows hold."""

    def __init__(self, X: pd.DataFrame, n_bins: int) -> None:
        check_complete(X.items())
        self.columns = [describe_column(n, values, np.zeros(len(X))) for n, values in X.items()]
        self._edges: dict[Hashable, Floats] = {
            name: _upper_edges(as_numbers(name, values), n_bins)
            for name, values in X.items()
            if holds_numbers(values)
        }
        codes = self._codes(X)
        self.codes = codes[distinct_rows(codes)[0]]
        # A cell stands for the median of each of its bins, which is a value that occurred.
        self._typical = np.column_stack(
            [
                pd.Series(column.encode(X[column.name]))
                .groupby(codes[:, j])
                .quantile(0.5, interpolation="lower")[self.codes[:, j]]
                for j, column in enumerate(self.columns)
            ]
        )

    def __len__(self) -> int:
        return len(self.codes)

    def locate(self, X: pd.DataFrame) -> Ints:
        """Each row's cell, or -1 for a cell unseen in training."""
        combined = distinct_rows(np.vstack([self.codes, self._codes(X)]))[1][len(self) :]
        return np.where(combined < len(self), combined, -1)

    def describe(self, cells: Ints) -> pd.DataFrame:
        """The typical values of some cells."""
        typical = self._typical[cells]
        return pd.DataFrame({c.name: c.decode(typical[:, j]) for j, c in enumerate(self.columns)})

    def move(self, X: pd.DataFrame, old: Ints, new: Ints) -> pd.DataFrame:
        """A copy in which only the values that leave their bin or label are replaced."""
        result = X.copy()
        for j, column in enumerate(self.columns):
            changed = self.codes[old, j] != self.codes[new, j]
            result[column.name] = column.overwrite(X[column.name], self._typical[new, j], changed)
        return result

    def _codes(self, X: pd.DataFrame) -> Floats:
        check_complete((column.name, X[column.name]) for column in self.columns)
        return np.column_stack([self._code(c, X[c.name]) for c in self.columns]).astype(float)

    def _code(self, column: Column, values: pd.Series) -> Ints:
        if column.name in self._edges:
            return np.searchsorted(self._edges[column.name], as_numbers(column.name, values))
        return np.asarray(flat_index(column.levels).get_indexer(values.astype(object)))


def _upper_edges(values: Floats, n_bins: int) -> Floats:
    """Each bin's largest value, the last bin aside. A few distinct values get a bin each."""
    seen = np.unique(values)
    if len(seen) <= n_bins:
        return seen[:-1]
    edges = np.quantile(values, np.arange(1, n_bins) / n_bins, method="inverted_cdf")
    return np.asarray(np.unique(np.minimum(edges, seen[-2])))

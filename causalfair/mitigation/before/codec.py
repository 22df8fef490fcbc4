"""A table as a matrix for a network, and a network's output as a valid table."""

from collections.abc import Hashable
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from causalfair._utils.arrays import Floats
from causalfair.inputs.tables import check_complete
from causalfair.mitigation.encoding import FeatureEncoder, as_numbers, is_numeric
from causalfair.mitigation.limits import check_width

Layout: TypeAlias = tuple[tuple[int, int, bool], ...]  # each column's start, stop and "is labels"


class Codec:
    """Numbers are standardised, or scaled to [0, 1]. Labels and two-valued columns are one-hot."""

    def __init__(self, table: pd.DataFrame, *, unit_range: bool = False) -> None:
        check_complete(table.items())
        self.dtypes = table.dtypes.to_dict()
        self.ranges: dict[Hashable, tuple[float, float]] = {}
        self.midpoints: dict[Hashable, float] = {}
        self.whole: set[Hashable] = set()
        for name, values in table.items():
            if is_numeric(values):
                numbers = np.unique(as_numbers(name, values))
                if len(numbers) <= 2:
                    self.midpoints[name] = numbers.mean()
                    continue
                self.ranges[name] = (numbers[0], numbers[-1])
                if (numbers % 1 == 0).all():
                    self.whole.add(name)
        self.encoder = FeatureEncoder().fit(self._with_labels(table))
        check_width(self.encoder)
        if unit_range:
            self.encoder.scaling_ = {n: (low, high - low) for n, (low, high) in self.ranges.items()}
        matrix, blocks = self.encode(table), self.encoder.blocks_
        # A training value for each level, which keeps the column's dtype.
        self.examples = {
            name: table[name].array.take(matrix[:, blocks[name]].argmax(axis=0))
            for name in self.encoder.levels_
        }
        self.layout: Layout = tuple(
            (b.start, b.stop, n in self.examples) for n, b in blocks.items()
        )

    def encode(self, table: pd.DataFrame) -> Floats:
        check_complete(table.items())
        return self.encoder.transform(self._with_labels(table))

    def decode(self, matrix: Floats, like: pd.DataFrame) -> pd.DataFrame:
        """`like` with new features: the likeliest labels, and numbers in the training range."""
        table = like.copy()
        for name, block in self.encoder.blocks_.items():
            values: Any
            if name in self.examples:
                values = self.examples[name].take(matrix[:, block].argmax(axis=1))
            else:
                centre, scale = self.encoder.scaling_[name]
                values = np.clip(centre + scale * matrix[:, block.start], *self.ranges[name])
                values = values.round() if name in self.whole else values
            table[name] = pd.Series(values, index=like.index).astype(self.dtypes[name])
        return table

    def _with_labels(self, table: pd.DataFrame) -> pd.DataFrame:
        table = table.copy()
        for name, midpoint in self.midpoints.items():
            table[name] = np.where(as_numbers(name, table[name]) > midpoint, "high", "low")
        return table

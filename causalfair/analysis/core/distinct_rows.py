"""Rows that no engine or model could tell apart, which are therefore computed once."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from causalfair._utils.arrays import Floats, Ints, distinct
from causalfair.inputs.models import Scorer


@dataclass(frozen=True, eq=False)
class DistinctRows:
    first: Ints  # one row of each set of equal rows
    twin: Ints  # each row's position in `first`
    rest: Ints  # codes the columns that the model is given and the engine does not read

    @classmethod
    def read(cls, scorer: Scorer, data: pd.DataFrame, nodes: list[Hashable]) -> Self:
        rest = _codes(data, [name for name in scorer.columns if name not in nodes])
        return cls(*distinct([rest, _codes(data, nodes)], len(data)), rest)

    def scores(self, scorer: Scorer, data: pd.DataFrame) -> Floats:
        return scorer(data.take(self.first))[self.twin]


def _codes(data: pd.DataFrame, columns: list[Hashable]) -> Ints:
    try:
        return distinct((data[name] for name in columns), len(data))[1]
    except TypeError:  # cells such as lists cannot be compared; merging only saves time
        return np.arange(len(data))

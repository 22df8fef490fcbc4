"""The rows on which fitting error is measured. Neither their order nor their labels choose them."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from causalfair._utils.arrays import Floats, Ints, distinct_rows, spread_sample
from causalfair.analysis.core.question import Question


@dataclass(frozen=True, eq=False)
class Subsample:
    """Distinct rows of each group, spread evenly over its sorted rows."""

    rows: Ints
    group: Ints
    copies: Ints  # how often each was drawn
    sizes: Ints  # of the groups that they were drawn from
    values: Floats

    @classmethod
    def of(cls, values: Floats, group: Ints, n_groups: int, per_group: int) -> Self:
        order = np.lexsort([*values.T[::-1], group])
        sizes = np.bincount(group, minlength=n_groups)
        members = np.split(order, sizes.cumsum()[:-1])
        drawn = np.concatenate([own[spread_sample(len(own), per_group)] for own in members])
        first, twin = distinct_rows(values[drawn])
        rows = drawn[first]
        return cls(rows, group[rows], np.bincount(twin), sizes, values[rows])

    @classmethod
    def of_data(cls, question: Question, per_group: int) -> Self:
        engine, data, groups = question.engine, question.data, question.groups
        nodes = engine.nodes_in(data, question.inputs)
        values = engine.schema_.encode(data, nodes)[:, engine.schema_.positions(nodes)]
        outside = [_ranks(data[name]) for name in question.inputs if name not in nodes]
        return cls.of(np.column_stack([values, *outside]), groups.of_row, len(groups), per_group)

    @classmethod
    def of_training(cls, question: Question, per_group: int) -> Self:
        engine, groups = question.engine, question.groups
        group = groups.on(engine.training_table(groups.columns)).of_row
        values = engine.training_rows(engine.nodes_in(question.data, question.inputs))
        return cls.of(values, group, len(groups), per_group)

    @property
    def shares(self) -> Floats:
        """The share of its group that each row stands for."""
        return np.asarray(self.copies / np.bincount(self.group, self.copies)[self.group])

    def same_as(self, other: "Subsample") -> bool:
        names = ("values", "copies", "sizes")
        return all(np.array_equal(getattr(self, name), getattr(other, name)) for name in names)


def _ranks(values: pd.Series) -> Ints:
    """Of any cells, lists among them."""
    return np.asarray(pd.factorize(values.astype(object).map(str), sort=True)[0])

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
    weights: Floats | None = None  # summed over each row's copies

    @classmethod
    def of(
        cls,
        values: Floats,
        group: Ints,
        n_groups: int,
        per_group: int,
        weights: Floats | None = None,
    ) -> Self:
        if weights is None:
            order = np.lexsort([*values.T[::-1], group])
        else:
            order = np.lexsort([weights, *values.T[::-1], group])
            order = order[weights[order] > 0]
        sizes = np.bincount(group[order], minlength=n_groups)
        members = np.split(order, sizes.cumsum()[:-1])
        drawn = np.concatenate([own[spread_sample(len(own), per_group)] for own in members])
        first, twin = distinct_rows(values[drawn])
        rows = drawn[first]
        sums = None if weights is None else np.bincount(twin, weights[drawn]) * 1.0
        return cls(rows, group[rows], np.bincount(twin), sizes, values[rows], sums)

    @classmethod
    def of_data(cls, question: Question, per_group: int, *, weighted: bool = True) -> Self:
        engine, data, groups = question.engine, question.data, question.groups
        nodes = engine.nodes_in(data, question.inputs)
        values = engine.schema_.encode(data, nodes)[:, engine.schema_.positions(nodes)]
        outside = [_ranks(data[name]) for name in question.inputs if name not in nodes]
        values, weights = (
            np.column_stack([values, *outside]),
            question.weights if weighted else None,
        )
        return cls.of(values, groups.of_row, len(groups), per_group, weights)

    @classmethod
    def of_training(cls, question: Question, per_group: int) -> Self:
        engine, groups = question.engine, question.groups
        group = groups.on(engine.training_table(groups.columns)).of_row
        values = engine.training_rows(engine.nodes_in(question.data, question.inputs))
        return cls.of(values, group, len(groups), per_group, engine.weights_)

    @property
    def shares(self) -> Floats:
        """The share of its group that each row stands for."""
        return self._shares_of(self.copies if self.weights is None else self.weights)

    @property
    def twins(self) -> Floats:
        """Each row's squared share: equal rows share their draws, so their errors add up."""
        shares = self.shares
        heavier = shares / self._shares_of(self.copies)
        return np.asarray(
            shares**2 * (1 - 1 / self.copies) + heavier * shares / self.sizes[self.group]
        )

    def _shares_of(self, amounts: Floats | Ints) -> Floats:
        return np.asarray(amounts / np.bincount(self.group, amounts)[self.group])

    def same_as(self, other: "Subsample") -> bool:
        names = ("values", "copies", "sizes")
        alike = all(np.array_equal(getattr(self, name), getattr(other, name)) for name in names)
        return alike and np.allclose(self.shares, other.shares, rtol=1e-6, atol=0)


def _ranks(values: pd.Series) -> Ints:
    """Of any cells, lists among them."""
    return np.asarray(pd.factorize(values.astype(object).map(str), sort=True)[0])

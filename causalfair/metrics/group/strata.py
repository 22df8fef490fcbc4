"""Conditional demographic parity: selection rates among people who are alike in some columns."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from causalfair._utils.arrays import Bools, Floats, Ints
from causalfair.inputs.encoding.infer_kinds import MAX_LEVELS
from causalfair.inputs.errors import InputError
from causalfair.inputs.labels import flat_index, group_codes
from causalfair.metrics.clustering import INDEPENDENT, Design
from causalfair.metrics.group.inputs import Scored
from causalfair.metrics.group.score_counts import share
from causalfair.metrics.intervals import (
    NO_FIGURE,
    Figure,
    Interval,
    absolute,
    critical_value,
    rate_interval,
    smoothed_variance,
    subtract,
)


class Strata:
    """Arrays hold a row per group and a column per stratum."""

    def __init__(self, columns: pd.DataFrame, selected: Bools, data: Scored) -> None:
        codes, self.labels = group_codes(columns)
        if len(self.labels) > MAX_LEVELS:
            raise InputError(
                f"`strata` has {len(self.labels):,} distinct values; the limit is "
                f"{MAX_LEVELS:,}. Bin it first, for example with `pd.qcut`."
            )
        shape = (len(data.labels), len(self.labels))
        cells = data.codes * shape[1] + codes

        def sums(values: Floats | Ints) -> Floats:
            return np.bincount(cells, values, math.prod(shape)).reshape(shape).astype(float)

        powers = data.weights, data.squares
        hit, miss = ([sums(each * rows) for each in powers] for rows in (selected, ~selected))
        self.n, self.weight = sums(data.counts).astype(int), hit[0] + miss[0]
        self.rate, self.size = share(hit, miss)
        self._data, self._stratum, self._selected = data, codes, selected
        self._designs: dict[int, dict[int, Design]] = {}  # by stratum and group, with clusters
        if data.clustered is not None:
            counted = np.flatnonzero(data.weights > 0)
            for cell, places in pd.Series(counted).groupby(cells[counted]).indices.items():
                (group, stratum), rows = divmod(cell, shape[1]), counted[places]
                design = data.clustered.take(rows).design(selected[rows])
                self._designs.setdefault(stratum, {})[group] = design

    def pooled(self, a: int, b: int) -> Figure:
        """The mean of a - b over the strata that hold both, each counting by its size."""
        used = (self.weight[[a, b]] > 0).all(axis=0)
        if not used.any():
            return NO_FIGURE
        shares = self.weight.sum(axis=0)[used]
        shares = shares / shares.sum()
        rate, size = self.rate[[a, b]][:, used], self.size[[a, b]][:, used]
        value = float(shares @ (rate[0] - rate[1]))
        variance = shares**2 @ smoothed_variance(rate, size).sum(axis=0)
        design = self._pooled_design(a, b, used)

        def limits(z: float) -> Interval:
            error = math.sqrt(variance * design.inflation(z))
            return max(value - z * error, -1.0), min(value + z * error, 1.0)

        return Figure(value, limits)

    def _pooled_design(self, a: int, b: int, used: Any) -> Design:
        """The design of `pooled`: a gap between two means, once both groups are reweighted."""
        data = self._data
        if data.clustered is None:
            return INDEPENDENT
        rows = np.isin(data.codes, (a, b)) & used[self._stratum] & (data.weights > 0)
        own, group, stratum = data.clustered.take(rows), data.codes[rows], self._stratum[rows]
        factor = self.weight.sum(axis=0)[stratum] / self.weight[group, stratum]
        reweighted = replace(own, weights=own.weights * factor, squares=own.squares * factor**2)
        # Taken from the stratum's level and not the cell's, which one cluster may fill.
        values = self._selected[rows] - self.rate[[a, b]].mean(axis=0)[stratum]
        return reweighted.design_of_sum(values, group == a, (-1, 1))

    def _correlations(self, group: int) -> Floats:
        """The correlation of each cell's rate with that of `group` in the same stratum."""
        found = np.zeros(self.rate.shape)
        for stratum, designs in self._designs.items():
            for other, design in designs.items():
                found[other, stratum] = design.correlation(designs.get(group, INDEPENDENT))
        return found

    def gaps(self, confidence: float) -> Floats:
        """Rows of gap, low and high for every two groups that meet in a stratum."""
        present = (self.weight > 0).sum(axis=0)
        comparisons = int((present * (present - 1) // 2).sum())
        if not comparisons:
            return np.full((3, 1), np.nan)
        limits, worst = self._limits(critical_value(confidence, comparisons)), []
        for group in range(len(self.rate) - 1):
            later, correlations = limits[:, group + 1 :], self._correlations(group)[group + 1 :]
            found = np.array(absolute(*subtract(limits[:, group, None], later, correlations)))
            worst.append(np.fmax.reduce(found.reshape(3, -1), axis=1))
        return np.asarray(np.fmax.reduce(worst)[:, None])

    def table(
        self, groups: Sequence[Hashable], base: int, confidence: float, simultaneous: bool
    ) -> pd.DataFrame:
        compared = (self.weight > 0) & (self.weight[base] > 0)
        compared[base] = False
        comparisons = max(int(compared.sum()), 1) if simultaneous else 1
        limits = self._limits(critical_value(confidence, comparisons))
        gaps = subtract(limits, limits[:, base, None], self._correlations(base))
        differences, own = (
            np.where(compared, gaps, np.nan),
            self._limits(critical_value(confidence)),
        )
        columns = {"n": self.n} | {
            name + end: values
            for name, figures in (("selection_rate", own), ("difference", differences))
            for end, values in zip(("", "_low", "_high"), figures, strict=True)
        }
        levels = [flat_index(self.labels), flat_index(groups)]
        index = pd.MultiIndex.from_product(levels, names=["stratum", "group"])
        frame = pd.DataFrame({name: values.T.ravel() for name, values in columns.items()}, index)
        return frame[frame["n"] > 0]

    def unmatched(self) -> int:
        """The rows in strata from which some group is absent."""
        return int(self.n[:, (self.weight == 0).any(axis=0)].sum())

    def _limits(self, z: float) -> Floats:
        """Each cell's rate, and the two ends of its interval."""
        size = self.size.copy()
        for stratum, designs in self._designs.items():
            for group, design in designs.items():
                size[group, stratum] /= design.inflation(z)
        return np.array([self.rate, *rate_interval(self.rate, size, z)])

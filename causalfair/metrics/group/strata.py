"""Conditional demographic parity: selection rates among people who are alike in some columns."""

import math
from collections.abc import Hashable, Sequence

import numpy as np
import pandas as pd

from causalfair._utils.arrays import Bools, Floats, Ints
from causalfair.inputs.encoding.infer_kinds import MAX_LEVELS
from causalfair.inputs.errors import InputError
from causalfair.inputs.labels import flat_index, group_codes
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

    def pooled(self, a: int, b: int) -> Figure:
        """The mean of a - b over the strata that hold both, each counting by its size."""
        used = (self.weight[[a, b]] > 0).all(axis=0)
        if not used.any():
            return NO_FIGURE
        shares = self.weight.sum(axis=0)[used]
        shares = shares / shares.sum()
        rate, size = self.rate[[a, b]][:, used], self.size[[a, b]][:, used]
        value = float(shares @ (rate[0] - rate[1]))
        error = math.sqrt(shares**2 @ smoothed_variance(rate, size).sum(axis=0))

        def limits(z: float) -> Interval:
            return max(value - z * error, -1.0), min(value + z * error, 1.0)

        return Figure(value, limits)

    def gaps(self, confidence: float) -> Floats:
        """Rows of gap, low and high for every two groups that meet in a stratum."""
        present = (self.weight > 0).sum(axis=0)
        comparisons = int((present * (present - 1) // 2).sum())
        if not comparisons:
            return np.full((3, 1), np.nan)
        limits, worst = self._limits(critical_value(confidence, comparisons)), []
        for group in range(len(self.rate) - 1):
            found = np.array(absolute(*subtract(limits[:, group, None], limits[:, group + 1 :])))
            worst.append(np.fmax.reduce(found.reshape(3, -1), axis=1))
        return np.asarray(np.fmax.reduce(worst)[:, None])

    def table(
        self, groups: Sequence[Hashable], base: int, confidence: float, simultaneous: bool
    ) -> pd.DataFrame:
        compared = (self.weight > 0) & (self.weight[base] > 0)
        compared[base] = False
        comparisons = max(int(compared.sum()), 1) if simultaneous else 1
        limits = self._limits(critical_value(confidence, comparisons))
        differences = np.where(compared, subtract(limits, limits[:, base, None]), np.nan)
        own = (self.rate, *rate_interval(self.rate, self.size, critical_value(confidence)))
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
        return np.array([self.rate, *rate_interval(self.rate, self.size, z)])

"""The two sets of neighbours that a situation test compares."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from causalfair._utils.arrays import Floats, Ints, distinct_rows
from causalfair.metrics.geometry.neighbors import Neighborhoods
from causalfair.metrics.geometry.points import Cloud
from causalfair.metrics.intervals import Proportion, difference_interval


@dataclass(frozen=True, eq=False)
class Search:
    features: pd.DataFrame
    counterfactuals: dict[int, pd.DataFrame]  # by other group, of the rows compared with it
    cloud: Cloud
    centres: Floats  # where each row looks for neighbours in the other group
    group: Ints
    other: Ints  # -1 for a row that is not tested

    def rates(self, favoured: Floats, k: int, z: float) -> dict[str, Floats]:
        """For each row, both sets' rates and distances, and the difference with its limits."""
        own, other = np.full((2, 3, len(favoured)), np.nan)
        tested = self.other >= 0
        for group in np.unique(self.group[tested]):
            near = self._among(group, k).around_members(favoured)
            own[:, self.group == group] = near.value, near.n, near.distance
        for group in np.unique(self.other[tested]):
            near = self._among(group, k).around(self.centres[self.other == group], favoured)
            other[:, self.other == group] = near.value, near.n, near.distance
        own[0], other[0] = own[0].round(12), other[0].round(12)  # shared places leave rounding
        counts, limits = np.c_[other[:2].T, own[:2].T][tested], np.full((len(favoured), 2), np.nan)
        first, case = distinct_rows(counts)
        intervals = [
            difference_interval(Proportion(*each[:2]), Proportion(*each[2:]), z)
            for each in counts[first].tolist()
        ]
        limits[tested] = np.array(intervals)[case]
        return {
            "own_rate": own[0],
            "other_rate": other[0],
            "difference": other[0] - own[0],
            "difference_low": limits[:, 0],
            "difference_high": limits[:, 1],
            "own_distance": own[2],
            "other_distance": other[2],
        }

    def neighbors(self, row: int, k: int) -> dict[str, tuple[Ints, Floats, Floats]]:
        """One row's two sets: their positions, distances and weights."""
        point = self.cloud.points[self.cloud.point[row]]
        return {
            "own": self._among(self.group[row], k).members(point, row),
            "other": self._among(self.other[row], k).members(self.centres[row], None),
        }

    def counterfactual(self, row: int) -> pd.DataFrame:
        target = self.other[row]
        return self.counterfactuals[target].take([(self.other[:row] == target).sum()])

    def _among(self, group: int, k: int) -> Neighborhoods:
        return Neighborhoods(self.cloud, np.flatnonzero(self.group == group), k)

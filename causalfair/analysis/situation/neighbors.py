"""The two sets of neighbours that a situation test compares."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from causalfair._utils.arrays import Bools, Floats, Ints, distinct_rows
from causalfair.analysis.situation.decision_fits import VIEWS, DecisionFits
from causalfair.metrics.intervals import Proportion, difference_interval
from causalfair.metrics.neighbors import Neighborhoods, PointCloud

DISTANT = 1.5  # rarely passed where the groups have the same features
_USUAL = 0.99  # the quantile of its own members' distances at which a group ends


class _Surroundings(Neighborhoods):
    def offsets(
        self, fits: DecisionFits, group: int, centres: Floats, own: Ints
    ) -> tuple[Floats, Floats]:
        """By how much each view is higher among the neighbours than at their centre; its doubt."""
        first, case = distinct_rows(np.c_[centres, own])
        fitted, (at_centre, doubt) = fits(self.points, group)[0], fits(centres[first], group)
        offsets = -at_centre
        for part, query, point, _, weight, count in self._search(centres[first], own[first]):
            for view, values in enumerate(fitted.T):
                offsets[part, view] += np.bincount(query, weight * count * values[point]) / self.k
        return offsets[case], doubt[case]


@dataclass(frozen=True, eq=False)
class Search:
    features: pd.DataFrame
    counterfactuals: dict[int, pd.DataFrame]  # by other group, of the rows compared with it
    cloud: PointCloud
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
        limits = _widened(other[0] - own[0], limits, *self._bias(favoured, k), z)
        limits[self._unmatched(own[2], other[2], k)] = np.nan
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

    def _bias(self, favoured: Floats, k: int) -> tuple[Floats, Floats]:
        """By row and view, what the neighbours' places explain; and by row, the doubt in that."""
        bias, variance = np.zeros((len(favoured), VIEWS)), np.zeros(len(favoured))
        points, tested = self.cloud.points[self.cloud.point], self.other >= 0
        members: dict[int, Ints] = {
            group: np.flatnonzero(self.group == group)
            for group in np.union1d(self.group[tested], self.other[tested])
        }
        fits = DecisionFits(points, favoured, members)
        for group, rows in members.items():
            near, guests = self._among(group, k), np.flatnonzero(self.other == group)
            for sign, who, centres, own in (
                (-1, rows[tested[rows]], points, near.own),
                (1, guests, self.centres, np.full(len(points), -1)),
            ):
                if len(who):
                    offsets, doubt = near.offsets(fits, group, centres[who], own[who])
                    bias[who] += sign * offsets
                    variance[who] += doubt**2
        return bias, np.sqrt(variance)

    def _unmatched(self, own: Floats, other: Floats, k: int) -> Bools:
        """Who lies beyond the other group, where a fit could only guess at its decisions.

        A small group is sparse everywhere, so its own members' distances are the yardstick.
        """
        unmatched = other > DISTANT * own
        for group in np.unique(self.other[self.other >= 0]):
            usual = own[self.group == group]
            if np.isnan(usual).any():  # the comparison group, which is not tested itself
                usual = self._among(group, k).around_members(np.zeros(len(own))).distance
            unmatched[self.other == group] &= other[self.other == group] > np.quantile(
                usual, _USUAL
            )
        return unmatched

    def _among(self, group: int, k: int) -> _Surroundings:
        return _Surroundings(self.cloud, np.flatnonzero(self.group == group), k)


def _widened(difference: Floats, limits: Floats, bias: Floats, doubt: Floats, z: float) -> Floats:
    """Out to where either view would put the corrected limits, and never inwards."""
    reach = np.hypot(limits - difference[:, None], z * doubt[:, None])
    low = difference - reach[:, 0] - bias.max(axis=1, initial=0)
    high = difference + reach[:, 1] - bias.min(axis=1, initial=0)
    return np.column_stack([low, high]).round(12).clip(-1, 1)

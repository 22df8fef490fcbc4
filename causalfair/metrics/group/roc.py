"""A group's ROC curve, its convex hull, and how far two curves lie apart."""

from typing import Any

import numpy as np
from scipy import spatial, special

from causalfair._utils.arrays import Bools, Floats
from causalfair.metrics.clustering import INDEPENDENT, Design
from causalfair.metrics.group.score_counts import Tally
from causalfair.metrics.intervals import (
    NO_FIGURE,
    Figure,
    Interval,
    absolute,
    error_rate,
    rate_interval,
    subtract,
)

_GRID = (np.arange(200) + 0.5) / 200
_LOOKS = slice(5, None, 10)  # the few points at which a gap may be declared


class Roc:
    """Tied scores are joined by straight lines, so the area below is the AUC."""

    def __init__(self, positives: Tally, negatives: Tally, design: Design = INDEPENDENT) -> None:
        self.design = design
        self.defined = bool(positives and negatives)
        if not self.defined:
            return
        self.thresholds = np.r_[np.union1d(positives.values, negatives.values)[::-1], -np.inf]
        # Rounded, so that two curves which rise at the same rate are not a hair apart there.
        self.fpr = np.round(1 - negatives.cdf(self.thresholds), 13)
        self.tpr = 1 - positives.cdf(self.thresholds)
        self._sizes = positives.size, negatives.size
        moves = np.diff(self.fpr) > 0
        self.knots = self.fpr[np.r_[True, moves]]
        self._bottom, self._top = self.tpr[np.r_[True, moves]], self.tpr[np.r_[moves, True]]
        self._slopes = np.r_[(self._bottom[1:] - self._top[:-1]) / np.diff(self.knots), 0.0]
        self._bands: dict[float, Floats] = {}

    def heights(self, fpr: Floats) -> tuple[Floats, Floats]:
        """The lowest and the highest TPR at each FPR."""
        i = np.searchsorted(self.knots, fpr, "right") - 1
        beyond = fpr - self.knots[i]
        top = self._top[i] + beyond * self._slopes[i]
        return np.where(beyond > 0, top, self._bottom[i]), top

    def band(self, z: float) -> Floats:
        """The TPR on a grid with pointwise limits, for noise in both rates."""
        if z not in self._bands:
            tpr = self.heights(_GRID)[1]
            positives, negatives = np.divide(self._sizes, self.design.inflation(z))
            low, high = rate_interval(tpr, positives, z)
            # Where the true FPR is small, the sample's can be 0, which no such interval holds.
            ends = rate_interval(_GRID, negatives, z)
            reach = z * np.sqrt(_GRID * (1 - _GRID) / negatives)
            left = self.heights(np.clip(_GRID - reach, 0, ends[0]))
            right = self.heights(np.clip(_GRID + reach, ends[1], 1))
            below, above = np.hypot(tpr - low, tpr - left[0]), np.hypot(high - tpr, right[1] - tpr)
            self._bands[z] = np.clip([tpr, tpr - below, tpr + above], 0, 1)
        return self._bands[z]

    def on_hull(self) -> Bools:
        """Which points are corners of the upper convex hull."""
        points = np.c_[np.r_[self.fpr, 1.0], np.r_[self.tpr, -1.0]]  # the last closes it below
        return np.isin(np.arange(len(self.fpr)), spatial.ConvexHull(points).vertices)


def roc_distances(a: Roc, b: Roc) -> tuple[Figure, Figure]:
    """The largest vertical gap between two curves, and the area between them."""
    if not (a.defined and b.defined):
        return NO_FIGURE, NO_FIGURE
    knots = np.union1d(a.knots, b.knots)
    (a_bottom, a_top), (b_bottom, b_top) = a.heights(knots), b.heights(knots)
    start, end = (a_top - b_top)[:-1], (a_bottom - b_bottom)[1:]
    both = np.abs(start) + np.abs(end)
    # Where the curves cross within a segment, two triangles replace the trapezium.
    crossing = np.divide(np.minimum(start * end, 0), both, out=np.zeros(len(both)), where=both > 0)
    area = float(np.diff(knots) @ (both / 2 + crossing))
    gap = float(max(np.abs(start).max(), np.abs(end).max()))

    def pointwise(z: float) -> Any:
        return subtract(a.band(z), b.band(z))

    def gap_limits(z: float) -> Interval:
        strict = -special.ndtri(error_rate(z) / (2 * len(_GRID[_LOOKS])))
        low = absolute(*pointwise(strict))[1][_LOOKS].max()
        return min(float(low), gap), min(max(float(absolute(*pointwise(z))[2].max()), gap), 1.0)

    def area_limits(z: float) -> Interval:
        _, low, high = pointwise(z)
        margin = float(np.mean(high - low)) / 2
        return max(area - margin, 0.0), min(area + margin, 1.0)

    return Figure(gap, gap_limits), Figure(area, area_limits)

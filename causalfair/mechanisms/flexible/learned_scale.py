"""The increasing transformation of a column under which its noise is most nearly additive."""

from dataclasses import dataclass

import numpy as np
from scipy import optimize
from scipy.interpolate import BSpline

from causalfair._utils.arrays import Floats
from causalfair.mechanisms.core.cases import Sample
from causalfair.mechanisms.core.transforms import Scale
from causalfair.mechanisms.regression.basis import Design, cross_product

_KNOTS = 0, 0.01, 0.05, 0.15, 0.3, 0.5, 0.7, 0.85, 0.95, 0.99, 1  # quantiles
_POINTS = 40  # between two knots


@dataclass(frozen=True, eq=False, kw_only=True)
class LearnedScale(Scale):
    values: Floats
    heights: Floats

    __eq__, __hash__ = object.__eq__, object.__hash__

    def inverse(self, t: Floats) -> Floats:
        y = np.interp(t, self.heights, self.values)
        return np.asarray(y + (t - t.clip(*self.heights[[0, -1]])) / self.slope(y))

    def slope(self, y: Floats) -> Floats:
        piece = np.searchsorted(self.values[1:-1], y)
        return np.asarray((np.diff(self.heights) / np.diff(self.values))[piece])

    def _curve(self, y: Floats) -> Floats:
        return np.interp(y, self.values, self.heights)


def learn_scale(sample: Sample, start: Scale, design: Design) -> tuple[LearnedScale, float]:
    """A monotone spline of the `start` scale, linear in `design` with normal noise; and its AIC."""
    t, weights = start.forward(sample.y), sample.effective_weights
    ends = start.forward(np.array([start.low, start.high]))
    knots = np.unique(np.r_[ends, np.quantile(t, _KNOTS[1:-1])])
    size = len(knots) + 1
    # Each column rises from 0 to 1, so positive coefficients give an increasing curve.
    rises = BSpline(np.r_[ends[[0, 0]], knots, ends[[1, 1]]], np.tri(size, size - 1, -1), 2)
    heights, slopes = rises(t), rises(t, 1)
    shared = cross_product(design, weights, heights)
    inverse = np.linalg.pinv(cross_product(design, weights, design), rcond=1e-12, hermitian=True)
    left = cross_product(heights, weights, heights) - shared.T @ inverse @ shared

    def deviance(logs: Floats) -> tuple[float, Floats]:
        steps = np.exp(logs)
        slope = slopes @ steps + 1e-300
        value = steps @ left @ steps - 2 * weights @ np.log(slope)
        return value / len(t), 2 * steps * (left @ steps - (weights / slope) @ slopes) / len(t)

    first = np.linalg.lstsq(heights, t - ends[0])[0].clip(1e-6 * np.ptp(ends))
    first = np.log(first) + np.log(weights.sum() / max(first @ left @ first, 1e-300)) / 2
    bounds = np.c_[first - 8, first + 8]
    best = optimize.minimize(deviance, first, jac=True, method="L-BFGS-B", bounds=bounds, tol=1e-11)
    grid = np.r_[np.linspace(knots[:-1], knots[1:], _POINTS, endpoint=False).T.ravel(), knots[-1]]
    values, kept = np.unique(start.inverse(grid), return_index=True)
    scale = LearnedScale(
        "learned", start.low, start.high, values=values, heights=rises(grid[kept]) @ np.exp(best.x)
    )
    jacobian = weights @ (np.log(2 * np.pi) - 2 * np.log(start.slope(sample.y)))
    return scale, float(best.fun * len(t) + jacobian + 2 * (size + design.shape[1]))

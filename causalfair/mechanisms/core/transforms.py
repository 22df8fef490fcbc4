"""Increasing one-dimensional maps: measurement scales and normal scores."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import special

from causalfair._utils.arrays import Floats
from causalfair._utils.weights import median, tally


@dataclass(frozen=True)
class NormalScores:
    """Piecewise linear map between a sample's values and their normal scores."""

    values: Floats
    scores: Floats

    @classmethod
    def of(cls, sample: Floats, weights: Floats | None = None) -> Self:
        values, counts = tally(sample, weights)
        ranks = (np.cumsum(counts) - counts / 2) / counts.sum()
        return cls(values, special.ndtri(np.minimum(ranks, 1 - 1e-16)))

    def forward(self, values: Floats) -> Floats:
        return interpolate(values, self.values, self.scores)

    def inverse(self, scores: Floats) -> Floats:
        return interpolate(scores, self.scores, self.values)


def interpolate(x: Floats, knots: Floats, heights: Floats) -> Floats:
    """Linear interpolation that goes on, beyond the knots, at the overall slope."""
    slope = np.ptp(heights) / np.ptp(knots) if len(knots) > 1 else 0.0
    result: Floats = np.interp(x, knots, heights) + slope * (x - np.clip(x, knots[0], knots[-1]))
    return result


@dataclass(frozen=True)
class Scale:
    """A measurement scale, continued by its tangents outside the training range."""

    name: str
    low: float
    high: float
    floor: float = 0.0
    ceiling: float = np.inf

    def forward(self, y: Floats) -> Floats:
        inside = np.clip(y, self.low, self.high)
        return self._curve(inside) + self.slope(inside) * (y - inside)

    def inverse(self, t: Floats) -> Floats:
        if self.name == "raw":
            return t
        inside = np.clip(t, *self._curve(np.array([self.low, self.high])))
        if self.name == "logit":
            y = self.floor + special.expit(inside) * (self.ceiling - self.floor)
        else:
            y = self.floor + (np.exp(inside) if self.name == "log" else inside**2)
        result: Floats = y + (t - inside) / self.slope(y)
        return result

    def slope(self, y: Floats) -> Floats:
        if self.name == "raw":
            return np.ones_like(y)
        if self.name == "sqrt":
            return np.asarray(0.5 / np.sqrt(y - self.floor))
        return 1 / (y - self.floor) + 1 / (self.ceiling - y)

    def _curve(self, y: Floats) -> Floats:
        if self.name == "raw":
            return y
        if self.name == "sqrt":
            return np.asarray(np.sqrt(y - self.floor))
        t: Floats = np.log(y - self.floor)
        return t if self.name == "log" else t - np.log(self.ceiling - y)


def plausible_scales(y: Floats, weights: Floats | None = None) -> list[Scale]:
    """The raw scale, and those that suit a column with a lower bound or with two bounds."""
    values = np.unique(y)
    low, high = float(values[0]), float(values[-1])
    scales = [Scale("raw", low, high)]
    if len(values) < 30:
        return scales
    span = high - low
    # Where a bound is not a natural one, it lies about one spacing beyond the extreme value.
    floor = low - max((values[5] - low) / 5, 1e-9 * span, 1e-12 * abs(low))
    ceiling = high + max((high - values[-6]) / 5, 1e-9 * span, 1e-12 * abs(high))
    if 0 < low < span:
        floor = 0.0
    if median(y, weights) - low < 0.35 * span:
        scales += [Scale("log", low, high, floor), Scale("sqrt", low, high, floor)]
    natural = [top for top in (1.0, 100.0) if low > 0 and top / 2 < high < top]
    if natural:
        scales.append(Scale("logit", low, high, 0.0, natural[0]))
    elif ceiling - high < 0.01 * span:
        scales.append(Scale("logit", low, high, floor, ceiling))
    return scales

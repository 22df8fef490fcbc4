"""Confidence intervals for proportions, and for differences and ratios of any estimates."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Protocol

import numpy as np
from scipy import special

from causalfair.metrics.clustering import INDEPENDENT, Design

Interval = tuple[float, float]
UNDEFINED = (math.nan, math.nan)
_LARGE_COUNT = 500
_WORST_MISS = 1.4  # times the stated error rate


class Estimate(Protocol):
    """A figure that can give its interval at any normal quantile `z`."""

    @property
    def value(self) -> float: ...

    @property
    def design(self) -> Design: ...

    def interval(self, z: float, /) -> Interval: ...


@dataclass(frozen=True)
class Figure:
    """An estimate whose interval comes from a function of the normal quantile."""

    value: float
    limits: Callable[[float], Interval]
    design: Design = INDEPENDENT  # which `limits` already allows for

    def interval(self, z: float) -> Interval:
        return UNDEFINED if math.isnan(self.value) else self.limits(z)


NO_FIGURE = Figure(math.nan, lambda z: UNDEFINED)


def critical_value(confidence: float, comparisons: int = 1) -> float:
    """The normal quantile, Bonferroni-corrected so that all the intervals hold together."""
    return float(special.ndtri(1 - (1 - confidence) / (2 * comparisons)))


def error_rate(z: float) -> float:
    """How often an interval at `z` may miss."""
    return math.erfc(z / math.sqrt(2))


def wilson(rate: Any, n: Any, z: float) -> tuple[Any, Any]:
    """Wilson's score interval, for numbers or arrays."""
    pull = z**2 / n
    centre, half = rate + pull / 2, np.sqrt(pull * rate * (1 - rate) + pull**2 / 4)
    low, high = (centre - half) / (1 + pull), (centre + half) / (1 + pull)
    return np.minimum(np.maximum(low, 0.0), rate), np.maximum(np.minimum(high, 1.0), rate)


def rate_interval(rate: Any, n: Any, z: float) -> tuple[Any, Any]:
    """Wilson's interval, widened where needed to hold Clopper and Pearson's at a looser level.

    At the 95% level Wilson's own covers as little as 84%; this never covers less than 93%.
    """
    tail = _WORST_MISS * error_rate(z) / 2

    def exact_low(share: Any) -> Any:
        hits = share * n
        return special.betaincinv(np.maximum(hits, 1e-9), n - hits + 1, tail)

    low, high = wilson(rate, n, z)
    return np.minimum(low, exact_low(rate)), np.maximum(high, 1 - exact_low(1 - rate))


def smoothed_variance(rate: Any, n: Any) -> Any:
    """The variance of a rate, with two hits and two misses added so that it is never zero."""
    smoothed = (rate * n + 2) / (n + 4)
    return smoothed * (1 - smoothed) / n


@dataclass(frozen=True)
class Proportion:
    """A rate, whose interval comes from its sample size."""

    rate: float  # NaN where nobody is counted
    n: float  # the effective sample size, if the rows were independent
    design: Design = INDEPENDENT

    @property
    def value(self) -> float:
        return self.rate

    def size(self, z: float) -> float:
        """The sample size for an interval at `z`, allowing for clusters."""
        return self.n / self.design.inflation(z)

    def interval(self, z: float) -> Interval:
        return UNDEFINED if math.isnan(self.rate) else _remembered(self.rate, self.size(z), z)


@lru_cache(maxsize=4096)  # a rate is asked for its limits once for each other group
def _remembered(rate: float, n: float, z: float) -> Interval:
    low, high = rate_interval(rate, n, z)
    return float(low), float(high)


def subtract(a: Any, b: Any, correlation: Any = 0.0) -> tuple[Any, Any, Any]:
    """The (value, low, high) of a - b, from those of two estimates or arrays (Zou and Donner)."""
    gap = a[0] - b[0]
    below = margin_of_gap(a[0] - a[1], b[2] - b[0], correlation)
    above = margin_of_gap(a[2] - a[0], b[0] - b[1], correlation)
    return gap, gap - below, gap + above


def margin_of_gap(one: Any, other: Any, correlation: Any) -> Any:
    """Combine the margins of error of two estimates into that of their difference."""
    if not np.any(correlation):
        return np.hypot(one, other)
    finite = np.where(np.isinf(other), 0.0, other)  # an infinite margin stays so
    return np.hypot(one - correlation * finite, other * np.sqrt(1 - np.minimum(correlation**2, 1)))


def absolute(gap: Any, low: Any, high: Any) -> tuple[Any, Any, Any]:
    """Turn a gap and its interval into those of its absolute value."""
    return np.abs(gap), np.maximum(np.maximum(low, -high), 0.0), np.maximum(-low, high)


def difference_interval(a: Estimate, b: Estimate, z: float) -> Interval:
    """Compute the interval of a - b from their own. With Wilson's limits this is Newcombe's."""
    _, low, high = subtract(
        (a.value, *a.interval(z)), (b.value, *b.interval(z)), a.design.correlation(b.design)
    )
    return float(low), float(high)


def ratio(a: Estimate, b: Estimate) -> float:
    """Divide two estimates; NaN unless the divisor is positive."""
    return a.value / b.value if b.value > 0 else math.nan


def fieller_interval(a: Estimate, b: Estimate, z: float) -> Interval:
    """Compute the interval of a / b: the ratios r at which that of a - r b reaches zero."""
    if math.isnan(estimate := ratio(a, b)):
        return UNDEFINED
    (a_low, a_high), (b_low, b_high) = (np.divide(e.interval(z), b.value) for e in (a, b))
    if b_low < 0:
        return -math.inf, math.inf
    correlation = a.design.correlation(b.design)

    def limit(top: float, bottom: float, sign: int) -> float:
        """Solve for the r at which a - r b equals its margin, given one limit of each."""
        if math.isinf(top) or bottom == 0:
            return sign * math.inf
        if top == 0 or math.isinf(bottom):
            return 0.0
        square, constant = bottom * (2 - bottom), top * (2 * estimate - top)
        middle = estimate - correlation * abs((estimate - top) * (1 - bottom))
        root = sign * math.sqrt(max(middle**2 - square * constant, 0.0))
        # Of the root's two forms, take the one in which nothing cancels.
        if sign * middle < 0:
            return constant / (middle - root)
        return (middle + root) / square

    low = limit(a_low, b_high if a_low >= 0 else b_low, -1)
    high = limit(a_high, b_low if a_high > 0 else b_high, 1)
    return float(min(low, estimate)), float(max(high, estimate))


def ratio_interval(a: Estimate, b: Estimate, z: float) -> Interval:
    """Compute the interval of a / b: that of Besse et al. for large counts, else Fieller's."""
    large = [
        p
        for p in (a, b)
        if isinstance(p, Proportion) and p.size(z) * min(p.rate, 1 - p.rate) >= _LARGE_COUNT
    ]
    if len(large) < 2:
        return fieller_interval(a, b, z)
    estimate = ratio(a, b)
    one, other = (math.sqrt((1 - p.rate) / (p.rate * p.size(z))) for p in large)
    half = z * estimate * float(margin_of_gap(one, other, a.design.correlation(b.design)))
    return estimate - half, estimate + half

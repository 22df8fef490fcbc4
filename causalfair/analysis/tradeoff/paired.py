"""How a figure changes from one model to another on the same people, with a 95% interval."""

from dataclasses import dataclass
from itertools import permutations
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from causalfair._utils.arrays import Bools, Floats, Ints
from causalfair.metrics.intervals import critical_value

_CONTENDERS = 30
_WITHIN_ERRORS = 3.0
# Few people may be treated differently, and their count alone would understate the error.
_UNSEEN_CHANGES = 2.0


class Change(NamedTuple):
    value: float
    low: float
    high: float


def mean_change(new: Any, old: Any, weights: Floats, *, unseen: bool) -> tuple[float, float]:
    """The change in a mean, and its variance. `unseen`: other rows might differ by as much as 1."""
    shares, changes = weights / weights.sum(), np.subtract(new, old, dtype=float)
    mean = float(weights @ changes / weights.sum())  # so that equal gains and losses give exactly 0
    floor = unseen * _UNSEEN_CHANGES * (shares @ shares) ** 2
    return mean, float(shares**2 @ (changes - mean) ** 2 + floor)


def normal_change(value: float, variance: float) -> Change:
    reach = critical_value(0.95) * np.sqrt(variance)
    return Change(value, value - reach, value + reach)


@dataclass(frozen=True, eq=False)
class Parity:
    """A measure that is the worst contrast between the means of two groups."""

    cells: Ints  # each row's, or -1 where it does not count
    pairs: Ints  # of cells that are compared, in both orders
    weights: Floats
    is_ratio: bool

    @classmethod
    def of(
        cls, measure: str, groups: Ints, truth: Bools | None, weights: Floats, favorable: str
    ) -> "Parity":
        """A group of -1 is left out."""
        codes = np.full(len(groups), -1)
        codes[groups >= 0], present = pd.factorize(groups[groups >= 0], sort=True)
        pairs = np.array(list(permutations(range(len(present)), 2)), dtype=np.intp).reshape(-1, 2)
        if measure in ("equal_opportunity", "equalized_odds"):
            assert truth is not None
            both = measure == "equalized_odds"
            if favorable == "low" and not both:  # those who deserve the favourable decision
                truth = ~truth
            codes = np.where(truth | (codes < 0), codes, codes + len(present) if both else -1)
            pairs = np.vstack([pairs, pairs + len(present)]) if both else pairs
        return cls(codes, pairs, weights, measure == "impact_ratio")

    def means(self, values: Any) -> Floats:
        """By cell; NaN for an empty one."""
        return np.asarray(self._sums(self.weights * values) / self._sizes)

    def value(self, values: Any) -> float:
        """The lowest ratio, or the largest gap."""
        return self.worst(self.means(values))

    def worst(self, means: Floats) -> float:
        contrasts = self._contrasts(means)[0]
        if not np.isfinite(contrasts).any() or np.isnan(means).any():
            return np.nan
        return float(contrasts.min() if self.is_ratio else 0.0 - contrasts.min())

    def change(self, new: Any, old: Any, *, unseen: bool) -> Change:
        """Which pair is the worst is itself uncertain, so the interval allows for all that may be.

        The change is the least over the new model's pairs of the greatest over the old model's, or
        the other way round. Bounds on each pair of pairs therefore bound it.
        """
        if np.isnan(value := self.value(new) - self.value(old)):
            return Change(np.nan, np.nan, np.nan)
        shares = self.weights / self._sizes[self.cells]
        means = [self.means(each) for each in (new, old)]
        errors = [shares * (v - m[self.cells]) for v, m in zip((new, old), means, strict=True)]
        floor = unseen * _UNSEEN_CHANGES / 2 * self._sums(shares**2) ** 2
        variances = [self._sums(each**2) + floor for each in errors]
        (a, slopes_a), (b, slopes_b) = map(self._contenders, means, variances)
        variance = (
            (slopes_a**2 @ variances[0])[:, None]
            + slopes_b**2 @ variances[1]
            - 2 * (slopes_a * self._sums(errors[0] * errors[1])) @ slopes_b.T
        )
        moved, error = a[:, None] - b, np.sqrt(np.maximum(variance, 0))
        if not unseen and np.array_equal(new, old):
            return Change(0.0, 0.0, 0.0)
        low = (moved - critical_value(0.95, len(b)) * error).max(axis=1).min()
        high = (moved + critical_value(0.95, len(a)) * error).min(axis=0).max()
        return Change(value, low, high) if self.is_ratio else Change(value, -high, -low)

    @property
    def _sizes(self) -> Floats:
        sizes = self._sums(self.weights)
        return np.where(sizes > 0, sizes, np.nan)

    def _sums(self, values: Floats) -> Floats:
        return np.asarray(
            np.bincount(self.cells + 1, values, self.pairs.max(initial=0) + 2)[1:], float
        )

    def _contrasts(self, means: Floats) -> tuple[Floats, Floats]:
        """By pair, so that lower is worse; and its slopes in the two means."""
        (a, b), ones = means[self.pairs].T, np.ones(len(self.pairs))
        if not self.is_ratio:
            return a - b, np.column_stack([ones, -ones])
        inverse = 1 / np.where(b > 0, b, np.nan)
        return np.where(b > 0, a * inverse, np.inf), np.column_stack([inverse, -a * inverse**2])

    def _contenders(self, means: Floats, variances: Floats) -> tuple[Floats, Floats]:
        """The contrasts that may be the worst, and their slopes in every cell's mean."""
        contrasts, slopes = self._contrasts(means)
        reach = _WITHIN_ERRORS * np.sqrt((slopes**2 * variances[self.pairs]).sum(axis=1))
        order = np.argsort(contrasts - reach)[:_CONTENDERS]
        order = order[(contrasts - reach)[order] <= np.nanmin(contrasts + reach)]
        table = np.zeros((len(order), len(means)))
        np.put_along_axis(table, self.pairs[order], slopes[order], axis=1)
        return contrasts[order], table

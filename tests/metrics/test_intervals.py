"""Intervals for rates: their exact coverage and power, by summing over every possible sample."""

import numpy as np
import pytest
from scipy import optimize, stats
from statsmodels.stats import proportion

from causalfair.metrics.intervals import (
    Proportion,
    critical_value,
    difference_interval,
    rate_interval,
    ratio_interval,
)
from tests.metrics.test_group import measured

Z = critical_value(0.95)
RATES = np.r_[0.01, 0.02, np.arange(1, 20) / 20, 0.98, 0.99]


def chances(n, rates):
    return stats.binom.pmf(np.arange(n + 1), n, np.asarray(rates)[:, None])


def rate_coverage(n):
    rates = np.arange(1, 500)[:, None] / 500
    low, high = rate_interval(np.arange(n + 1) / n, n, Z)
    return (chances(n, rates[:, 0]) * ((low <= rates) & (rates <= high))).sum(axis=1)


def pair_coverage(interval, truth, n, m):
    """For every two of `RATES`. A sample with no ratio makes no claim, so is no miss."""
    samples = [[Proportion(k / size, size) for k in range(size + 1)] for size in (n, m)]
    low, high = np.transpose([[interval(a, b, Z) for a in samples[0]] for b in samples[1]])
    return np.array(
        [
            1 - a @ ((low > truth(p, q)) | (high < truth(p, q))) @ b
            for p, a in zip(RATES, chances(n, RATES), strict=True)
            for q, b in zip(RATES, chances(m, RATES), strict=True)
        ]
    )


@pytest.mark.parametrize("n", [5, 30, 40, 100, 3000])
def test_a_rate_is_covered_whatever_it_is(n):
    coverage = rate_coverage(n)
    assert coverage.min() >= 0.93
    assert n < 30 or coverage.mean() < 0.97


@pytest.mark.parametrize(("n", "m"), [(30, 30), (30, 200), (60, 45)])
@pytest.mark.parametrize(
    ("interval", "truth"), [(difference_interval, np.subtract), (ratio_interval, np.divide)]
)
def test_differences_and_ratios_are_covered_whatever_the_rates(interval, truth, n, m):
    coverage = pair_coverage(interval, truth, n, m)
    # The known exception: the difference of a 1% rate and a 99% one, in two groups of 30.
    assert (coverage < 0.93).sum() <= (2 if n == m and truth is np.subtract else 0)
    assert coverage.min() >= 0.925
    assert coverage.mean() < 0.97


def plain_limits(k, n):
    wilson = proportion.proportion_confint(k, n, method="wilson")
    exact = proportion.proportion_confint(k, n, alpha=0.07, method="beta")
    return min(wilson[0], exact[0]), max(wilson[1], exact[1])


@pytest.mark.parametrize(
    ("k", "n", "k0", "n0"), [(2, 8, 12, 16), (36, 40, 16, 80), (1, 50, 90, 99), (15, 15, 20, 20)]
)
def test_small_groups_match_a_plain_implementation(k, n, k0, n0):
    result = measured(a=(k, 0, 0, n - k), b=(k0, 0, 0, n0 - k0))
    p, q, (p_low, p_high), (q_low, q_high) = k / n, k0 / n0, *map(plain_limits, (k, k0), (n, n0))

    def lower(r):
        return p - r * q - np.hypot(p - p_low, r * (q_high - q))

    def upper(r):
        return p - r * q + np.hypot(p_high - p, r * (q - q_low))

    own = result.by_group.loc["a", ["selection_rate_low", "selection_rate_high"]]
    assert own.tolist() == pytest.approx([p_low, p_high])
    ratios = [optimize.brentq(limit, 0, 100) for limit in (lower, upper)]
    assert result.disparities.loc[("selection_rate", "a")].tolist() == pytest.approx(
        [p - q, lower(1), upper(1), p / q, *ratios]
    )


@pytest.mark.parametrize(("k", "k0"), [(1500, 1200), (300, 450), (2700, 2400), (60, 90)])
def test_large_groups_get_newcombes_interval_which_is_hardly_wider_than_walds(k, k0):
    row = measured(a=(k0, 0, 0, 3000 - k0), b=(k, 0, 0, 3000 - k)).disparities
    low, high = row.loc[("selection_rate", "b"), ["difference_low", "difference_high"]]
    newcombe, wald = (
        proportion.confint_proportions_2indep(k, 3000, k0, 3000, method=name)
        for name in ("newcomb", "wald")
    )
    assert (low, high) == pytest.approx(newcombe, abs=1e-4)
    assert high - low <= 1.1 * np.ptp(wald)

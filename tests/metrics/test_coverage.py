"""Quick forms of tests/benchmarks/group_intervals.py. The limits allow for the few runs."""

import numpy as np
import pytest

import causalfair as cf
from tests.metrics.coverage import coverage, power


@pytest.mark.slow
@pytest.mark.parametrize(
    ("population", "sizes", "weighted"),
    [
        ("equal", (300, 30), False),
        ("unequal", (100, 100), True),
        ("salaries", (30, 30), False),
    ],
)
def test_every_interval_holds_its_level(population, sizes, weighted):
    found = coverage(population, sizes, 150, weighted)
    assert found.groupby(level=0).mean().min() >= 0.93
    assert found.min() >= 0.88
    assert found.mean() < 0.995  # an interval that holds everything says nothing


@pytest.mark.slow
def test_coin_flips_in_eight_groups_show_no_gap():
    rng, worst, together, alone = np.random.default_rng(0), [], [], []
    for _ in range(200):
        flips, group = rng.integers(2, size=800), rng.integers(8, size=800)
        for found, simultaneous in ((together, True), (alone, False)):
            result = cf.group_fairness(
                None, flips, sensitive_features=group, simultaneous=simultaneous
            )
            rows = result.disparities.loc["selection_rate"]
            found.append((rows["difference_low"] > 0) | (rows["difference_high"] < 0))
        worst.append(result.criteria.loc["demographic_parity", "gap_low"] > 0)
    assert np.mean(worst) <= 0.07
    assert np.any(together, axis=1).mean() <= 0.07 < np.any(alone, axis=1).mean()
    assert 0.02 < np.mean(alone) < 0.07


@pytest.mark.slow
def test_a_true_gap_of_twice_the_tolerance_fails():
    assert power(0.45, 150) >= 0.9


def test_a_kind_of_row_that_was_never_seen_may_be_a_heavy_one():
    """All 30 positives are light and accepted; a missed one might weigh as the refused do."""
    y, weights = np.tile(np.repeat([1, 0], 30), 2), np.tile(np.repeat([1, 3], 30), 2)
    groups = np.repeat(["a", "b"], 60)
    weighted = cf.group_fairness(y, y, sensitive_features=groups, sample_weight=weights)
    ten = cf.group_fairness(y[::3], y[::3], sensitive_features=groups[::3])
    np.testing.assert_allclose(weighted.by_group["tpr_low"], ten.by_group["tpr_low"])

import numpy as np
import pytest
from scipy import stats

from causalfair.scorecard.uncertainty import Parity, Sampling


@pytest.mark.parametrize("measure", ["impact_ratio", "demographic_parity"])
@pytest.mark.parametrize(
    ("old", "new"),
    [
        ([0.0, 0.6], [0.0, 0.3]),
        ([0.0, 0.6], [0.3, 0.3]),  # at parity, where the measure has a kink
        ([0.0, 0.0, 0.0], [0.02, 0.0, 0.0]),  # few people are treated differently
        ([0.0, 0.5, 0.5, 0.5], [0.2, 0.2, 0.3, 0.3]),
    ],
)
def test_the_interval_covers_the_change_in_the_worst_pair(measure, old, new):
    def true(shifts):
        rates = stats.norm.cdf(shifts)
        return rates.min() / rates.max() if measure == "impact_ratio" else np.ptp(rates)

    rng, covered, truth = np.random.default_rng(0), 0, true(new) - true(old)
    for _ in range(300):
        groups, merit = rng.integers(0, len(old), 800), rng.normal(size=800)
        parity = Parity.of(
            measure, groups, None, Sampling(rng.uniform(0.5, 2, 800), np.arange(800))
        )
        decided = [merit + np.take(shifts, groups) > 0 for shifts in (new, old)]
        _, low, high = parity.change(*decided, unseen=True)
        covered += low <= truth <= high
    assert covered >= 0.93 * 300

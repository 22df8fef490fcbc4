import pickle
from itertools import product

import numpy as np
import pandas as pd
import pytest

import causalfair as cf
from causalfair.mitigation import EqualizedOdds, noisy_group_bound

pytestmark = pytest.mark.filterwarnings("ignore:This correction draws lots")


def population(seed, most_flipped=4):
    """Whole counts in which the decision is exactly independent of the noisy group."""
    rng = np.random.default_rng(seed)
    rows, flips = [], {}
    for y, true in product((0, 1), (0, 1)):
        size, accepted = rng.integers(4, 7), rng.integers(1, 5) + 5 * y
        flipped = rng.integers(most_flipped + 1)
        flips[true, y] = flipped / 10
        for i, j in product(range(10), range(10)):
            rows += [(y, true, int(i < accepted), true ^ int(j < flipped))] * size
    return pd.DataFrame(rows, columns=["y", "true", "said", "noisy"]), flips


def bound(data, **settings):
    return noisy_group_bound(data["y"], data["said"], sensitive_features=data["noisy"], **settings)


def true_gaps(values, data):
    means = pd.Series(values).groupby([data["y"], data["true"]]).mean().unstack()
    return (means[1] - means[0]).abs().to_numpy()[::-1]


def gaps_after(data):
    model = EqualizedOdds("said", sensitive="noisy").fit(data[["said", "noisy"]], data["y"])
    return true_gaps(model.predict_proba(data.assign(noisy=data["true"]))[:, 1], data)


@pytest.mark.parametrize("seed", range(10))
def test_the_bound_holds_on_exact_populations(seed):
    data, flips = population(seed)
    given, audited = bound(data, flip_rates=flips), bound(data, true_groups=data["true"])
    wrong = (data["true"] != data["noisy"]).groupby([data["y"], data["noisy"]]).mean()
    for found in (given.by_rate, audited.by_rate):
        np.testing.assert_allclose(found["factor"], wrong.groupby("y").sum()[::-1], atol=1e-12)
        np.testing.assert_allclose(found["gap_before"], true_gaps(data["said"], data), atol=1e-12)
        assert (gaps_after(data) <= found["bound"] + 1e-9).all()
        np.testing.assert_allclose(found["bound"], found["factor"] * found["gap_before"])
        assert (found["bound"] <= found["bound_high"]).all()


def test_no_noise_leaves_no_gap():
    data = population(0, most_flipped=0)[0]
    result = bound(data, flip_rates=0)
    assert result.bound == 0
    assert gaps_after(data).max() < 1e-9
    assert result.sweep.loc[0.2, "tpr"] == bound(data, flip_rates=0.2).by_rate.loc["tpr", "bound"]
    assert "at most 0.000" in repr(pickle.loads(pickle.dumps(result)))
    assert len(result.plot().lines) == 2


def test_broken_assumptions_are_named():
    data = population(1)[0]
    with pytest.warns(cf.AuditWarning, match="no better than chance"):
        assert np.isnan(bound(data, flip_rates=0.6).bound)
    with pytest.warns(cf.AuditWarning, match="more people in a noisy group"):
        assert np.isnan(bound(data, flip_rates={0: 0.9, 1: 0.0}).bound)
    data["noisy"] = data["noisy"].mask(data.index % 3 == 0, data["said"])
    with pytest.warns(cf.AuditWarning, match="still depend on the noisy group"):
        result = bound(data, true_groups=data["true"].where(data.index % 2 == 0))
    assert result.n_audited == len(data) // 2


def test_bad_input():
    data = population(0)[0]
    with pytest.raises(cf.InputError, match="either"):
        bound(data)
    with pytest.raises(cf.InputError, match="decisions, not scores"):
        bound(data.assign(said=0.3), flip_rates=0.1)
    with pytest.raises(cf.InputError, match="two groups"):
        bound(data.assign(noisy=data.index % 3), flip_rates=0.1)
    with pytest.raises(cf.InputError, match="no rate for group 1"):
        bound(data, flip_rates={0: 0.1})

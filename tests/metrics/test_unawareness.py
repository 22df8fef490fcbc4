import pickle

import numpy as np
import pandas as pd
import pytest

import causalfair as cf
from tests.support import one_hot_pipeline


def test_a_model_that_reads_only_proxies_is_unaware(table):
    result = cf.unawareness(one_hot_pipeline(table[["a", "b"]], table.y), table, sensitive="s")
    assert result.holds
    assert result.individuals["other_group"].isna().all()
    assert "none of the 2,000 scores" in repr(pickle.loads(pickle.dumps(result)))


@pytest.mark.parametrize("dtype", ["str", "category"])
def test_it_finds_the_few_whose_score_changes(table, dtype):
    data = table.astype({"s": dtype})
    before = data.copy()
    result = cf.unawareness(lambda d: d.b + 2 * ((d.s == "v") & (d.a > 4)), data, sensitive="s")
    expected = 2.0 * (data.a > 4) * np.where(data.s == "v", -1, 1)
    assert not result.holds
    pd.testing.assert_series_equal(result.individuals["change"], expected, check_names=False)
    np.testing.assert_allclose(result.scores["v"] - result.scores["u"], expected.abs(), atol=1e-12)
    pd.testing.assert_frame_equal(data, before)


def test_intersections(table):
    data = table.assign(old=table.z > 0)
    result = cf.unawareness(lambda d: d.a + (d.old & (d.s == "u")), data, sensitive=["s", "old"])
    others = result.individuals[~(data.old & (data.s == "u"))]
    assert set(others["other_group"]) == {("u", True)}
    assert "u / True" in repr(result)


def test_recorded_scores_cannot_be_checked(table):
    with pytest.raises(cf.InputError, match="cannot be scored again"):
        cf.unawareness("y", table, sensitive="s")

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.metrics import roc_auc_score

import causalfair as cf
from causalfair.metrics import non_reconstruction
from causalfair.metrics.guessing import N_FOLDS, Adversary, Folds
from tests.benchmarks import dependence_levels as levels


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_the_auc_of_a_fold_is_scikit_learns(rng, monkeypatch):
    group = rng.integers(3, size=300)
    scores = (group + rng.normal(size=300)).round()
    monkeypatch.setattr(Adversary, "guess", lambda self, rows, shuffled=None: scores[rows])
    folds = Folds.deal(pd.DataFrame(group), "", 0, None)
    tests = [folds.order[folds.fold == each] for each in range(N_FOLDS)]
    expected = [np.mean([roc_auc_score(group[t] == g, scores[t]) for t in tests]) for g in range(3)]
    found = non_reconstruction(scores, sensitive_features=group, n_permutations=0)
    np.testing.assert_allclose(found.by_group["auc"], expected, atol=1e-12)
    assert found.auc == pytest.approx(np.average(expected, weights=np.bincount(group)))


@pytest.mark.parametrize(
    ("shift", "scale", "best"),
    [(1, 1, stats.norm.cdf(0.5**0.5)), (0, 3, 2 / np.pi * np.arctan(3)), (0, 1, 0.5)],
)
def test_the_best_possible_auc_is_reached(rng, shift, scale, best):
    group = rng.random(6000) < 0.3
    scores = rng.normal(shift * group, np.where(group, scale, 1))
    result = non_reconstruction(scores, sensitive_features=group, n_permutations=199)
    assert result.auc == pytest.approx(best, abs=0.02)
    assert result.auc_low < best < result.auc_high
    assert (result.p_value < 0.05) == (best > 0.5)


def test_scores_may_reveal_the_group_only_with_the_outcome(rng):
    group, y = rng.integers(2, size=(2, 600))
    settings = {"sensitive_features": group, "n_permutations": 99}
    assert non_reconstruction(group ^ y, **settings).auc_low < 0.5
    result = pickle.loads(pickle.dumps(non_reconstruction(group ^ y, features=y, **settings)))
    assert (result.auc, result.p_value) == (1, 0.01)
    assert result.auc_without_scores < 0.56
    assert "features alone" in result.finding
    assert result.plot().has_data()


@pytest.mark.slow
def test_the_permutation_test_holds_its_level():
    assert levels.reconstruction("noise", runs=100)["false alarms"] <= 0.09


@pytest.mark.slow
def test_proxies_alone_and_together(rng):
    n = 2000
    group, key = rng.integers(2, size=(2, n))
    postcode = 2 * rng.integers(60, size=n) + (group ^ (rng.random(n) < 0.2))
    data = pd.DataFrame(
        {
            "s": np.array(["u", "v"])[group],
            "postcode": postcode,
            "town": [f"t{code}" for code in postcode],
            "gaps": np.where(rng.random(n) < 0.3 * group, np.nan, rng.normal(size=n)),
            "joined": pd.Timestamp("2020") + pd.to_timedelta(rng.normal(group), "D"),
            "key": key,
            "lock": np.array(["p", "q"])[group ^ key],
            "noise": rng.normal(size=n),
            "name": [f"n{i}" for i in range(n)],
            "same": 1,
        }
    ).sort_values("s")
    before = data.copy()
    result = cf.proxies(data, sensitive="s")
    pd.testing.assert_frame_equal(data, before)
    assert set(result.flagged.index) == {"postcode", "town", "gaps", "joined"}
    found = result.columns.loc[["postcode", "town", "gaps", "joined", "name", "same"], "auc"]
    best = [data["postcode"] % 2] * 2 + [data["gaps"].isna(), data["joined"].rank()]
    expected = [roc_auc_score(data["s"], each) for each in best]
    np.testing.assert_allclose(found, [*expected, 0.5, 0.5], atol=0.025)
    pair = cf.proxies(data, sensitive="s", features=["key", "lock", "noise", "name"])
    assert pair.flagged.empty
    assert pair.auc > 0.85  # greedy trees find such a pair late, so in some folds only in part
    assert set(pair.columns.index[pair.columns["importance"] > 0.1]) == {"key", "lock"}


def test_a_proxy_for_a_small_group_is_flagged_and_a_tiny_group_is_named(rng):
    group = np.repeat(["a", "b", "<c>", "tiny"], [400, 400, 25, 3])
    data = pd.DataFrame({"$s$": group, "t": 0, "$x_$": rng.normal(3 * (group == "<c>"))})
    result = pickle.loads(pickle.dumps(cf.proxies(data, sensitive=["$s$", "t"])))
    assert result.flagged.index.tolist() == ["$x_$"]
    assert result.auc < 0.56 < 0.9 < result.by_group.loc["$x_$", [("<c>", 0)]].item()
    assert result.together["auc"].isna().tolist() == [False, False, False, True]
    assert "no AUC: ('tiny', 0)" in repr(result)
    assert "<c>" not in result._repr_html_()
    result.plot().figure.canvas.draw()


def test_renaming_labels_or_changing_units_changes_nothing(lending):
    data = lending.data[["group", "sector", "income", "education"]][:500]
    other = data.assign(
        sector=data["sector"].astype(str).str[::-1], income=data["income"] / 7 + 1e9
    )
    results = (cf.proxies(each, sensitive="group").columns for each in (data, other))
    pd.testing.assert_frame_equal(*results)


@pytest.mark.parametrize(
    ("data", "sensitive", "message"),
    [
        ({"sex": [0, 1] * 20, "x": 1}, "Sex", "Did you mean 'sex'"),
        ({"sex": [0, 1] * 20, "x": 1}, pd.Series([0, 1] * 20), "names of columns"),
        ({"sex": [0, 1] * 20}, "sex", "0 columns beside"),
        ({"sex": [0] * 20 + [1], "x": 1}, "sex", "at least 10 rows"),
        ({"sex": [0, 1, None], "x": 1}, "sex", "1 missing"),
        ({"age": range(200), "x": 1}, "age", "Bin it first"),
    ],
)
def test_bad_input(data, sensitive, message):
    with pytest.raises(cf.InputError, match=message):
        cf.proxies(pd.DataFrame(data), sensitive=sensitive)

"""The adverse-impact table, against published examples and plain second calculations."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import causalfair as cf
from tests.support import from_counts

LOCAL_LAW_144 = {
    "White": (412, 797),
    "Hispanic": (204, 408),
    "Black": (170, 390),
    "Pacific Islander": (52, 119),
    "Asian": (302, 616),
    "Native": (18, 41),
    "Two or more": (96, 213),
}


def measured(counts, **options):
    rows = from_counts(counts)
    return cf.group_fairness(None, rows.decision, sensitive_features=rows.group, **options)


def test_the_example_of_local_law_144():
    result = measured(LOCAL_LAW_144 | {None: (100, 250)}, unknown="exclude")
    impact = result.impact.loc[list(LOCAL_LAW_144)]
    ratios = [1, 0.9672, 0.8432, 0.8453, 0.9484, 0.8493, 0.8719]
    np.testing.assert_allclose(impact["impact_ratio"], ratios, atol=5e-5)
    assert list(zip(impact["favorable"], impact["n"], strict=True)) == [*LOCAL_LAW_144.values()]
    assert set(impact["verdict"]) == {"passes"}
    assert result.n_unknown == 250
    assert "unknown for 250 people" in repr(result)

    native = measured(LOCAL_LAW_144, min_share=0.02).impact.loc["Native"]
    assert (native["n"], native["favorable_rate"]) == (41, 18 / 41)
    assert native[["impact_ratio", "verdict"]].isna().all()
    assert "under 2%" in native["reason"]


def test_the_scoring_example_of_solas():
    counts = {"Asian": (803, 1024), "Black": (679, 1471), "White": (2357, 5003)}
    result = measured(counts)
    np.testing.assert_allclose(result.impact["impact_ratio"], [1, 0.588629, 0.600777], atol=5e-7)
    assert (result.reference, *set(result.impact["comparison_group"])) == ("White", "Asian")
    assert "White (5,003 people, ratio 0.60) and Black (1,471 people, ratio 0.59)" in result.finding
    named = measured(counts, reference="White")
    assert named.impact.loc["Black", "impact_ratio"] == pytest.approx(0.98, abs=5e-3)
    assert named.impact.loc["Asian", "shortfall"] == 0
    assert "named as the reference, no group fails" in named.finding


def test_the_mortgage_example_of_solas():
    impact = measured({"Black": (1065, 1337), "Native": (81, 94), "White": (13142, 14461)}).impact
    np.testing.assert_allclose(impact["impact_ratio"], [0.877, 0.948, 1], atol=5e-4)
    assert impact.loc["Native", "p_value"] == pytest.approx(0.147, abs=5e-4)
    pooled_z = stats.chi2_contingency([[1065, 272], [13142, 1319]], correction=False)
    assert impact.loc["Black", "p_value"] == pytest.approx(pooled_z.pvalue, rel=1e-9, abs=0)
    assert impact.loc["Black", "shortfall"] == pytest.approx(1337 * 13142 / 14461 - 1065)


def test_exactly_four_fifths_passes():
    result = measured({"a": (45, 100), "b": (48, 100), "c": (51, 100), "d": (60, 100)})
    assert result.impact["verdict"].tolist() == ["fails", "passes", "passes", "passes"]
    assert result.criteria.loc["four_fifths", "verdict"] == "inconclusive"
    awkward = [
        (k, n) for n in range(6, 40) for k in range(1, n // 5) if 4 * k / n / (5 * k / n) < 0.8
    ]
    assert awkward
    for k, n in awkward:
        row = measured({"a": (4 * k, n), "b": (5 * k, n)}).impact.loc["a"]
        assert (row["impact_ratio"], row["verdict"]) == (0.8, "passes")


def test_a_ratio_that_fails_is_not_rounded_up():
    assert "ratio 0.799)" in measured({"a": (799, 2000), "b": (1000, 2000)}).finding


def test_a_small_group_does_not_set_the_bar():
    counts = {"a": (500, 1000), "b": (510, 1000), "tiny": (30, 30)}
    assert measured(counts).criteria.loc["four_fifths", "verdict"] == "fails"
    result = measured(counts, min_share=0.02)
    assert set(result.impact["comparison_group"]) == {"b"}
    assert result.criteria.loc["four_fifths", "verdict"] == "passes"
    assert "cannot be applied" in measured(counts, min_share=0.9).finding


def test_a_small_comparison_group_does_not_make_a_plain_failure_look_like_chance():
    counts = {"a": (1768, 3696), "b": (1858, 2454), "c": (9, 18), "tiny": (26, 32)}
    impact = measured(counts).impact
    assert impact.loc["a", "impact_ratio_high"] > 0.8
    assert impact.loc[["a", "b", "c"], "beyond_chance"].tolist() == [True, False, False]
    assert impact.loc[["a", "b", "c"], "tested_against"].tolist() == ["b", "tiny", "tiny"]
    assert impact.loc["a", "tested_ratio"] == pytest.approx((1768 / 3696) / (1858 / 2454))
    named = measured(counts | {"tiny": (8, 10)}, reference="tiny").impact.loc["a"]
    assert (named["verdict"], named["beyond_chance"]) == ("fails", False)
    assert measured({"a": (900, 1000), "b": (910, 1000)}).impact["beyond_chance"].all()


@pytest.fixture(scope="module")
def people():
    rng, n = np.random.default_rng(0), 500
    rows = pd.DataFrame({"sex": rng.choice(["f", "m"], n), "race": rng.choice(list("abc"), n)})
    return rows.assign(score=rng.normal(50 + 5 * (rows.sex == "m"), 10), w=rng.integers(1, 4, n))


@pytest.mark.parametrize("favorable", ["high", "low"])
def test_scores_against_the_median_of_the_whole_sample(people, favorable):
    sex = people.sex.mask(people.score > 65)
    options = {"threshold": "median", "unknown": "exclude", "favorable": favorable}
    result = cf.group_fairness(None, people.score, sensitive_features=sex, **options)
    assert result.threshold == pytest.approx(people.score.median())
    good = (people.score > people.score.median()) == (favorable == "high")
    assert result.impact["favorable"].tolist() == good.groupby(sex).sum().tolist()
    means = people.score.groupby(sex).mean()
    gaps = (means - means[good.groupby(sex).mean().idxmax()]) / people.score[sex.notna()].std()
    np.testing.assert_allclose(result.impact["standardized_mean_difference"], gaps)


def test_whole_weights_give_the_ratios_of_repeated_rows(people):
    weighted, repeated = (
        cf.group_fairness(
            None, rows.score, sensitive_features=rows.race, threshold="median", sample_weight=w
        )
        for rows, w in ((people, people.w), (people.loc[people.index.repeat(people.w)], None))
    )
    assert weighted.threshold == repeated.threshold
    assert ["are weighted" in each.finding for each in (weighted, repeated)] == [True, False]
    np.testing.assert_allclose(weighted.impact["impact_ratio"], repeated.impact["impact_ratio"])
    assert weighted.impact["favorable"].sum() == (people.score > weighted.threshold).sum()


@pytest.mark.parametrize(("reference", "own"), [(None, None), (("f", "b"), "b")])
def test_intersections_and_each_column_alone(people, reference, own):
    both, alone = (
        cf.group_fairness(None, people.score, sensitive_features=g, threshold=50, reference=r)
        for g, r in ((people[["sex", "race"]], reference), (people.race, own))
    )
    assert len(both.impact) == 6
    pd.testing.assert_frame_equal(both.impact_by("race"), alone.impact.rename_axis("race"))
    with pytest.raises(cf.InputError, match="'sex', 'race'"):
        both.impact_by("age")


def test_what_is_undefined_says_why(people):
    scores = cf.group_fairness(None, people.score, sensitive_features=people.sex, threshold=None)
    for impact in (scores.impact, measured({"a": (0, 5), "b": (0, 5)}).impact):
        assert impact[["impact_ratio", "p_value", "verdict"]].isna().all(axis=None)
        assert all(impact["reason"])
    assert scores.impact.loc["f", "standardized_mean_difference"] < -0.2
    with pytest.raises(cf.InputError, match="`min_share` must be from 0 to 1"):
        measured(LOCAL_LAW_144, min_share=2)


@pytest.mark.parametrize("seed", range(8))
def test_how_sure_a_verdict_is_follows_from_the_interval_beside_it(seed):
    rng = np.random.default_rng(seed)
    sizes = rng.permutation([15, 40, 300, 1000])
    counts = {i: (rng.binomial(n, rng.uniform(0.45, 0.8)), n) for i, n in enumerate(sizes)}
    impact = measured(counts).impact
    fails, low, high = (
        impact["verdict"] == "fails",
        *(impact[f"tested_ratio_{e}"] for e in ("low", "high")),
    )
    assert impact["beyond_chance"].tolist() == np.where(fails, high < 0.8, low >= 0.8).tolist()
    rates = impact["favorable_rate"]
    np.testing.assert_allclose(
        impact["tested_ratio"], rates / rates[impact["tested_against"]].to_numpy()
    )

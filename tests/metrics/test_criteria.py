"""Criteria that no peer has, against their definitions; verdicts and conflicts."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics

import causalfair as cf
from tests.metrics.test_group import from_counts, measured
from tests.metrics.test_group_peers import simulated


@pytest.mark.parametrize(
    ("k", "n", "k0", "n0"), [(12, 16, 2, 8), (5, 10, 0, 30), (10, 10, 3, 30), (30, 90, 2, 10)]
)
def test_normalized_parity_is_zliobaites(k, n, k0, n0):
    chosen, share = (k + k0) / (n + n0), n / (n + n0)
    expected = (k / n - k0 / n0) / min(chosen / share, (1 - chosen) / (1 - share))
    gaps = measured(a=(k, 0, 0, n - k), b=(k0, 0, 0, n0 - k0)).criteria["gap"]
    assert gaps["normalized_demographic_parity"] == pytest.approx(expected)


def test_treatment_equality_in_counts_and_in_rates():
    result = measured(a=(20, 30, 20, 30), b=(30, 20, 30, 20))
    assert result.by_group["fpr_fnr_ratio"].tolist() == [1, 1]
    gaps = result.criteria.loc[["treatment_equality", "treatment_equality_of_rates"], "gap"]
    assert gaps.tolist() == pytest.approx([3 / 5 - 2 / 5, 0])


@pytest.mark.parametrize("digits", [1, 2])
def test_roc_distances_match_a_fine_grid(digits):
    y, scores, groups = simulated(200, 2)
    scores, grid = scores.round(digits), np.linspace(0, 1, 400_001) + 1e-9
    a, b = (
        np.interp(grid, *metrics.roc_curve(y[groups.g == i], scores[groups.g == i])[:2])
        for i in (0, 1)
    )
    gaps = cf.group_fairness(y, scores, sensitive_features=groups).criteria["gap"]
    assert gaps[["roc_equality", "roc_area_equality"]].tolist() == pytest.approx(
        [np.abs(a - b).max(), np.abs(a - b).mean()], abs=1e-4
    )


def test_strata_resolve_simpsons_paradox():
    counts = [640, 160, 40, 160, 160, 40, 160, 640]
    admitted, sex, field = (
        np.repeat(values, counts) for values in ([1, 0] * 4, list("mmmmffff"), list("eehheehh"))
    )
    result = cf.group_fairness(None, admitted, sensitive_features=sex, strata=field, tolerance=0.1)
    criteria = result.criteria.loc[
        ["demographic_parity", "conditional_demographic_parity", "worst_stratum_parity"]
    ]
    assert criteria["gap"].tolist() == pytest.approx([0.36, 0, 0])
    assert criteria["verdict"].tolist() == ["fails", "passes", "passes"]
    assert result.by_stratum.loc["e", "selection_rate"].tolist() == [0.8, 0.8]


def test_strata_are_pooled_by_size_and_those_with_one_group_are_counted():
    rows = [("x", "a", 1)] * 3 + [("x", "b", 0)] * 3 + [("y", "a", 0), ("y", "b", 1), ("z", "a", 1)]
    layer, group, decision = zip(*rows, strict=True)
    result = cf.group_fairness(None, decision, sensitive_features=group, strata=layer)
    pooled = result.disparities.loc[("conditional_selection_rate", "b"), "difference"]
    assert pooled == pytest.approx((6 * -1 + 2 * 1) / 8)
    assert result.criteria.loc["worst_stratum_parity", "gap"] == 1
    assert "lacks some group: 1 of 9" in " ".join(result.notes)


def test_conflicts_need_unequal_base_rates_and_errors():
    def conflicts(**groups):
        return measured(**groups).criteria.loc["equalized_odds", "conflicts_with"]

    assert conflicts(a=(400, 100, 100, 400), b=(160, 160, 40, 640)) == (
        "demographic_parity, predictive_parity, sufficiency"
    )
    assert conflicts(a=(500, 0, 0, 500), b=(200, 0, 0, 800)) == "demographic_parity"
    assert conflicts(a=(400, 100, 100, 400), b=(300, 200, 201, 300)) == ""


def test_one_tolerance_does_not_judge_gaps_in_the_scores_units():
    y, scores, groups = simulated()

    def verdicts(tolerance):
        return cf.group_fairness(
            y, 1000 * scores, sensitive_features=groups, threshold=500, tolerance=tolerance
        ).criteria["verdict"]

    assert pd.isna(verdicts(0.05)["weak_demographic_parity"])
    assert verdicts(0.05)["strong_demographic_parity"] == "fails"
    named = verdicts({"weak_demographic_parity": 400}).dropna()
    assert named.to_dict() == {"four_fifths": "fails", "weak_demographic_parity": "passes"}


def test_each_group_can_have_its_threshold():
    result = cf.group_fairness(
        None, [1, 2, 3] * 2, sensitive_features=list("aaabbb"), threshold={"a": 1, "b": 2}
    )
    assert result.by_group["selection_rate"].tolist() == [2 / 3, 1 / 3]
    assert "score > 1 in a, 2 in b" in repr(result)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"tolerance": 5}, "five points are 0.05"),
        ({"tolerance": {"equalised_odds": 0.1}}, "equalized_odds"),
        ({"tolerance": {"auc_fairness": 0.1}}, "these inputs do not give"),
        ({"threshold": {"a": 0.5}}, "no value for group 'b'"),
        ({"threshold": {"a": 0.5, "b": 0.5, "c": 0.5}}, "'c' is not a group"),
        ({"strata": [None] * 8}, "8 missing"),
        ({"simultaneous": "no"}, "True or False"),
    ],
)
def test_bad_settings(change, message):
    truth, decisions, group = from_counts(a=(1, 1, 1, 1), b=(1, 1, 1, 1))
    with pytest.raises((cf.InputError, cf.InputTypeError), match=message):
        cf.group_fairness(truth, decisions, sensitive_features=group, **change)


ROW = st.tuples(
    st.booleans(),
    st.sampled_from([0.0, 0.1, 0.3, 0.5, 0.7, 0.75, 1.0]),
    st.sampled_from([1.0, 1.0, 0.1, 7.0, 1e-6]),
    st.integers(0, 1),
)


@pytest.mark.slow
@settings(max_examples=50)
@given(st.lists(st.lists(ROW, min_size=1, max_size=8), min_size=2, max_size=3))
def test_in_tiny_groups_an_interval_holds_its_estimate_and_a_nan_has_a_reason(groups):
    y, scores, weights, layer = zip(*(row for rows in groups for row in rows), strict=True)
    group = np.repeat(range(len(groups)), [len(rows) for rows in groups])
    result = cf.group_fairness(
        y, scores, sensitive_features=group, sample_weight=weights, strata=layer, tolerance=0.1
    )
    tables = result.by_group, result.disparities, result.distances, result.criteria
    for table in (*tables, result.by_stratum):
        for name in (column for column in table if f"{column}_low" in table):
            known = table[table[name].notna()]
            value, low, high = (known[name + end] for end in ("", "_low", "_high"))
            slack = 1e-7 * (1 + value.abs())
            assert known.index[~((low <= value + slack) & (value - slack <= high))].tolist() == []
    undefined = result.by_group.columns[result.by_group.isna().any()]
    notes = " ".join(result.notes)
    assert all(name in notes for name in undefined if not name.endswith(("_low", "_high")))
    assert "passes" not in set(result.criteria.loc[result.criteria["gap"].isna(), "verdict"])


@pytest.mark.parametrize("probable", [False, True])
def test_a_favourable_low_score_gives_the_criteria_of_its_mirror_image(probable):
    rng = np.random.default_rng(0)
    chance = rng.random(2000)
    group = rng.random(2000) < chance
    y = rng.random(2000) < 0.3 + 0.3 * group
    scores = (0.2 * y + 0.2 * y * group + 0.6 * rng.random(2000)).clip(0, 1)
    given = {"sensitive_features": group}
    if probable:
        given = {"group_probabilities": pd.DataFrame({"a": chance, "b": 1 - chance})}
    low = cf.group_fairness(y, scores, favorable="low", **given)
    mirrored = cf.group_fairness(~y, 1 - scores, **given)
    names = ["equal_opportunity", "predictive_equality", "predictive_parity"]
    pd.testing.assert_frame_equal(low.criteria.loc[names], mirrored.criteria.loc[names])
    if not probable:
        favoured = pd.Series(scores <= 0.5)[~y].groupby(group[~y]).mean()
        assert low.criteria.loc["equal_opportunity", "gap"] == pytest.approx(np.ptp(favoured))

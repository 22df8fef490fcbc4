import numpy as np
import pandas as pd
import pytest

import causalfair as cf


def from_counts(**groups):
    """Outcomes, decisions and groups from (TP, FP, FN, TN) counts."""
    counts = np.ravel(list(groups.values()))
    truth, decisions = (np.repeat(c * len(groups), counts) for c in ([1, 0, 1, 0], [1, 1, 0, 0]))
    return truth, decisions, np.repeat(np.repeat(list(groups), 4), counts)


def measured(tolerance=None, **groups):
    truth, decisions, group = from_counts(**groups)
    return cf.group_fairness(truth, decisions, sensitive_features=group, tolerance=tolerance)


def test_worked_values():
    rates = measured(a=(2, 0, 0, 6), b=(12, 0, 0, 4)).disparities.loc[("selection_rate", "a")]
    assert (rates["ratio"], rates["difference"]) == pytest.approx((1 / 3, -0.5))
    result = measured(a=(20, 30, 20, 30), b=(30, 20, 30, 20))
    assert result.by_group["ppv"].tolist() == pytest.approx([0.4, 0.6])
    assert result.by_group["fp_fn_ratio"].tolist() == pytest.approx([3 / 2, 2 / 3])
    gaps = result.criteria["gap"]
    assert gaps[["demographic_parity", "equalized_odds", "accuracy_equality"]].tolist() == [0, 0, 0]


@pytest.mark.parametrize(
    ("a", "b", "verdict"),
    [
        ((900, 0, 0, 900), (910, 0, 0, 900), "passes"),
        ((200, 0, 0, 900), (900, 0, 0, 900), "fails"),
        ((0, 0, 0, 90), (90, 0, 0, 0), "fails"),
        ((4, 0, 0, 6), (5, 0, 0, 5), "inconclusive"),
        ((5, 0, 0, 0), (5, 0, 0, 0), "inconclusive"),
    ],
)
def test_verdicts_come_from_the_interval(a, b, verdict):
    verdicts = measured(tolerance=0.1, a=a, b=b).criteria["verdict"]
    assert verdicts[["demographic_parity", "four_fifths"]].tolist() == [verdict] * 2
    assert measured(a=a, b=b).criteria["verdict"].dropna().to_dict() == {"four_fifths": verdict}


def test_the_four_fifths_rule_uses_the_favourable_decision():
    _, decisions, group = from_counts(a=(50, 0, 0, 950), b=(100, 0, 0, 900))
    high, low = (
        cf.group_fairness(None, decisions, sensitive_features=group, favorable=side).criteria
        for side in ("high", "low")
    )
    assert high.loc["four_fifths", "gap"] == pytest.approx(0.5)
    assert low.loc["four_fifths", "gap"] == pytest.approx(0.9 / 0.95)


def test_a_group_without_positives_is_undefined_with_the_reason():
    result = measured(tolerance=0.1, a=(0, 3, 0, 7), b=(9, 1, 1, 9))
    assert np.isnan(result.by_group.loc["a", "tpr"])
    assert result.disparities.loc[("tpr", "a")].isna().all()
    assert np.isnan(result.criteria.loc["equal_opportunity", "gap"])
    assert result.criteria.loc["equal_opportunity", "verdict"] == "inconclusive"
    assert "group a, as it has no positive outcomes: tpr" in repr(result)
    assert "Base rates differ" in repr(result)


@pytest.mark.parametrize(
    ("truth", "predicted", "pos_label"),
    [
        (None, ["yes", "yes", "no", "no"], "yes"),
        (["yes", "no", "yes", "no"], ["yes", "yes", "no", "no"], "yes"),
        (["yes", "no", "yes", "no"], [0.9, 0.8, 0.1, 0.2], "yes"),
        (["yes", "no", "yes", "no"], [True, True, False, False], "yes"),
        ([2, 1, 2, 1], [2, 2, 1, 1], 2),
        ([1, 2, 1, 2], [1, 1, 2, 2], 1),
        ([0, 1, 0, 1], [0, 0, 1, 1], 0),
        ([1, -1, 1, -1], [1, 1, -1, -1], None),
        ([1, -1, 1, -1], [1, 1, 0, 0], None),
        (None, pd.array([True, True, False, False]), None),
    ],
)
def test_labels_of_any_coding(truth, predicted, pos_label):
    result = cf.group_fairness(
        truth, predicted, sensitive_features=list("aabb"), pos_label=pos_label
    )
    assert result.by_group["selection_rate"].tolist() == [1, 0]
    assert truth is None or result.by_group["tpr"].tolist() == [1, 0]


def test_intersections_and_the_reference():
    groups = pd.DataFrame({"race": list("ppqqq"), "sex": list("fmfmm")})
    result = cf.group_fairness(None, [1, 0, 1, 1, 0], sensitive_features=groups)
    assert result.reference == ("q", "m")
    assert result.by_group.loc[("q", "m"), "selection_rate"] == 0.5
    other = cf.group_fairness(
        None, [1, 0, 1, 1, 0], sensitive_features=groups, reference=("p", "f")
    )
    assert other.disparities.loc["selection_rate", "difference"].tolist() == [-1, 0, -0.5]


def test_scores_outside_the_unit_interval_need_a_threshold():
    with pytest.raises(cf.InputError, match=r"from -2 to 7.*threshold"):
        cf.group_fairness(None, [-2, 7, 0.5, 3], sensitive_features=list("aabb"))
    result = cf.group_fairness(
        None, [-2, 7, 0.5, 0], sensitive_features=list("aabb"), threshold=0.5
    )
    assert result.by_group["selection_rate"].tolist() == [0.5, 0]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"scores": ["yes", "yes", "no", "no"], "y_true": None}, "pos_label"),
        ({"scores": ["yes", "yes", "no", "no"], "pos_label": "yes"}, "two classes"),
        ({"y_true": [1, 2, 1, 2]}, "pos_label"),
        ({"y_true": [0, 1, 2, 1]}, "two classes"),
        ({"scores": [0.1, np.nan, 0.2, 0.3]}, "1 missing"),
        ({"scores": np.ones((4, 2))}, "one value per row"),
        ({"scores": [0.1]}, "differ in length"),
        ({"sensitive_features": pd.Series(list("aabb"))[::-1]}, "different indexes"),
        ({"sensitive_features": list("aaaa")}, "one group only"),
        ({"sensitive_features": ["a", None, "b", "b"]}, "1 missing"),
        ({"sensitive_features": "race"}, "one value per row"),
        ({"reference": "A"}, "groups are 'a', 'b'"),
        ({"sample_weight": [1, -1, 1, 1]}, "zero or more"),
        ({"sample_weight": [0, 0, 1, 1]}, "'a' has no weight"),
        ({"sample_weight": [1, 1e-200, 1, 1]}, "too wide a range"),
        ({"confidence": 95}, "between 0 and 1"),
        ({"favorable": "good"}, "'high', 'low'"),
    ],
)
def test_bad_input(change, message):
    good = {
        "y_true": pd.Series([0, 1, 0, 1]),
        "scores": [0.1, 0.9, 0.4, 0.6],
        "sensitive_features": list("aabb"),
    }
    with pytest.raises((cf.InputError, cf.InputTypeError), match=message):
        cf.group_fairness(**good | change)


def test_constant_predictions_and_thresholds_on_labels():
    def rates(predicted, **options):
        return cf.group_fairness(
            [1, 2, 1, 2], predicted, sensitive_features=list("aabb"), pos_label=2, **options
        ).by_group["selection_rate"]

    assert rates([1, 1, 1, 1]).tolist() == [0, 0]
    assert rates([True] * 4).tolist() == [1, 1]
    with pytest.raises(cf.InputError, match="same decision"):
        rates([1, 2, 2, 2], threshold=1.5)
    with pytest.raises(cf.InputError, match="not among the labels"):
        cf.group_fairness(None, [1, 1], sensitive_features=list("ab"), pos_label=2)


def test_a_threshold_that_selects_nobody_is_pointed_out():
    result = cf.group_fairness(None, [1, 0, 0, 0], sensitive_features=list("aabb"), threshold=1)
    assert "Nobody is selected" in repr(result)


def test_light_rows_are_not_lost_beside_heavy_ones():
    result = cf.group_fairness(
        [1, 0, 1, 0] * 2,
        [0.1, 0.2, 0.8, 0.9] * 2,
        sensitive_features=list("aaaabbbb"),
        sample_weight=[1, 1, 3e-20, 1e-20, 1, 1, 3, 1],
    )
    a, b = result.by_group[["ppv", "ppv_low", "ppv_high"]].to_numpy()
    assert a == pytest.approx(b)
    assert a[0] == pytest.approx(0.75)


def test_binned_groups_come_in_order():
    ages = pd.cut([7, 20, 200], [5, 10, 100, 1000])
    result = cf.group_fairness(None, [1, 0, 1], sensitive_features=ages)
    assert result.by_group.index.tolist() == ages.tolist()

"""Missing values and codes in the measures that need no engine."""

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from sklearn.metrics import mutual_info_score

import causalfair as cf
from causalfair.inputs.notes import of_kind
from causalfair.metrics.distance import METRICS, fit_distance
from tests.field_table import field_model, field_table


@pytest.fixture(scope="module")
def data():
    return field_table(300)


def distances(features, metric, **options):
    distance = fit_distance(features, metric, **options)
    return cdist(*[distance.embed(features)] * 2, distance.norm)


def test_in_gowers_distance_a_gap_is_a_whole_unit_from_all_but_itself(data):
    grade = pd.cut(data["debt"], [0, 6, 9, 99])
    features = data[["tenure", "job", "age"]].assign(grade=grade)
    features.loc[:9, "tenure"] = np.nan

    def plain(values, states):
        gap = np.abs(np.subtract.outer(values, values)) / (np.nanmax(values) - np.nanmin(values))
        return np.where(np.isnan(gap), np.not_equal.outer(states, states), gap)

    tenure, job = features["tenure"].to_numpy(), pd.factorize(features["job"])[0]
    expected = (
        plain(np.where(tenure == -999, np.nan, tenure), np.nan_to_num(tenure, nan=-1))
        + plain(grade.cat.codes.where(grade.notna()).to_numpy(), grade.cat.codes.to_numpy())
        + plain(data["age"].to_numpy(), data["age"].to_numpy())
        + np.not_equal.outer(job, job)
    )
    np.testing.assert_allclose(distances(features, "gower"), expected / 4, atol=1e-12)


def test_the_lipschitz_constant_is_that_of_values_filled_and_marked_by_hand(data):
    features, scores = data[["tenure", "ratio", "job"]], field_model(data)
    coded = features["tenure"] == -999
    by_hand = np.c_[
        features["tenure"].mask(coded, 0),
        coded,
        features["ratio"].fillna(7),
        features["ratio"].isna(),
        pd.get_dummies(features["job"]),
    ].astype(float)
    apart = cdist(by_hand, by_hand, "mahalanobis", VI=np.linalg.inv(np.cov(by_hand.T)))
    gaps = np.abs(np.subtract.outer(scores.to_numpy(), scores.to_numpy()))
    result = cf.lipschitz_fairness(scores, features)
    np.testing.assert_allclose(
        result.individuals["ratio"], (gaps / apart.clip(1e-9)).max(axis=1), rtol=1e-6
    )
    assert "'tenure' (-999), 'ratio' (missing)" in of_kind(result.notes, "missing_values")[0]
    assert "The worst pair" in repr(result)


@pytest.mark.parametrize("metric", METRICS)
def test_how_a_gap_is_stored_changes_no_distance(data, metric):
    features, groups = data[["tenure", "job", "age"]], (data["s"] == "v").to_numpy(int)
    blank = features.replace(-999, np.nan)
    forms = [blank.convert_dtypes(), blank.astype({"job": "category", "tenure": object})]
    forms += [features, features.replace(-999, 9999)] * (metric in METRICS[:4])
    for form in forms:
        np.testing.assert_allclose(
            distances(form, metric, groups=groups),
            distances(blank, metric, groups=groups),
            atol=1e-7,
        )


def test_people_with_a_gap_are_each_others_neighbours(data):
    lacks = data["tenure"] == -999
    for features in (data[["tenure"]], data[["tenure"]].replace(-999, np.nan)):
        assert cf.metrics.consistency(lacks, features).consistency == 1


def test_a_distance_of_ones_own_refuses_gaps_and_any_refuses_infinity(data):
    for options in ({"metric": lambda a, b: 1.0}, {"covariance": [[1.0]]}):
        with pytest.raises(cf.InputError, match="'debt' has missing values"):
            cf.lipschitz_fairness(data["age"], data[["debt"]], **options)
    with pytest.raises(cf.InputError, match="infinite"):
        cf.lipschitz_fairness([0, 1, 2], [np.nan, 1, np.inf])


def test_unawareness_shows_the_model_the_gaps(data):
    def model(rows):
        return 1.0 * (rows["debt"].isna() & (rows["s"] == "v"))

    changes = cf.unawareness(model, data, sensitive="s").individuals["change"]
    assert (changes != 0).equals(data["debt"].isna())


def test_two_kinds_of_gap_can_be_a_proxy(data):
    rng = np.random.default_rng(0)
    x = np.where(data["s"] == "v", -999, np.nan)
    table = data[["s", "age"]].assign(
        x=np.where(rng.random(300) < 0.5, x, rng.integers(9, size=300))
    )
    result = cf.proxies(table, sensitive="s")
    assert result.columns.loc["x", "auc"] == pytest.approx(0.875, abs=0.05)
    assert result.auc == pytest.approx(0.875, abs=0.06)


def test_dependence_counts_a_gap_as_a_state_but_not_in_the_correlation(data):
    recorded, v = data["tenure"] != -999, data["s"] == "v"
    bins = pd.qcut(data["tenure"].where(recorded), 4, labels=False).fillna(-1)
    for scores in (data["tenure"], data["tenure"].where(recorded)):
        result = cf.metrics.dependence(scores, sensitive_features=v, n_bins=4, n_permutations=0)
        assert result.correlation == pytest.approx(np.corrcoef(scores[recorded], v[recorded])[0, 1])
        assert result.mutual_information == pytest.approx(mutual_info_score(bins, v), abs=0.004)
        assert f"{(~recorded).sum()} rows have a gap" in of_kind(result.notes, "missing_values")[0]
    for scores in (data["age"].where(v), data["job"].fillna("c").where(v)):
        assert cf.metrics.dependence(scores, sensitive_features=v).hgr == pytest.approx(1)


def test_dependence_sets_aside_rows_without_the_outcome(data):
    outcome = (data["y"] > 3.5).astype(float).where(data["income"] > 18)
    known = data[outcome.notna()]
    result, expected = (
        cf.metrics.dependence(d["income"], sensitive_features=d["s"], given=outcome[d.index])
        for d in (data, known)
    )
    pd.testing.assert_frame_equal(result.measures, expected.measures)
    assert f"{300 - len(known)} of 300 rows" in of_kind(result.notes, "set_aside")[0]

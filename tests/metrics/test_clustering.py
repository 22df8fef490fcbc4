"""Tests and intervals of the measures, where rows fall in clusters."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import stats

import causalfair as cf
from causalfair.metrics import dependence, non_reconstruction
from causalfair.metrics.clustering import ClusterShuffle
from tests.metrics.clustered import coverage, measure, sample
from tests.metrics.coverage import intervals


def drawn(kind, n_clusters, shift=0.5, seed=0):
    return sample(kind, n_clusters, np.random.default_rng(seed), shift)


def widths(result):
    names, (_, low, high) = intervals(result)
    return pd.Series(high - low, pd.MultiIndex.from_tuples(names))


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("kind", ["jittered", "households", "branches", "partial branches"])
def test_a_mean_gap_agrees_with_statsmodels(kind, weighted):
    people = drawn(kind, 1000, shift=0.1)
    weights = np.random.default_rng(1).uniform(1, 1 + 2 * weighted, len(people))
    result = cf.group_fairness(
        None,
        people["score"],
        sensitive_features=people["group"],
        cluster=people["cluster"],
        sample_weight=weights,
        reference=0,
    )
    for metric, y in (("mean_score", people["score"]), ("selection_rate", people["score"] > 0.5)):
        fit = sm.WLS(y * 1.0, sm.add_constant(people["group"]), weights).fit(
            cov_type="cluster", cov_kwds={"groups": people["cluster"]}
        )
        ours = result.disparities.loc[(metric, 1), ["difference_low", "difference_high"]]
        np.testing.assert_allclose(ours, fit.conf_int().loc["group"], atol=0.1 * fit.bse["group"])
    z = stats.norm.isf(result.impact["p_value"].max() / 2)
    assert z == pytest.approx(abs(fit.tvalues["group"]), rel=0.1)


def test_copies_count_once_in_every_table():
    copies = drawn("copies", 800)
    once, result = measure(copies.iloc[::4]), measure(copies, cluster=copies["cluster"])
    np.testing.assert_allclose(widths(result), widths(once), rtol=0.03)
    assert (widths(measure(copies)) / widths(once)).median() == pytest.approx(0.5, abs=0.02)
    for table in (
        lambda r: r.impact[["impact_ratio_low", "impact_ratio_high", "p_value"]],
        lambda r: r.by_stratum.drop(columns="n"),
        lambda r: r.threshold_curve("tpr", thresholds=[0.3, 0.99]),
        lambda r: r.threshold_curve("disparate_impact", thresholds=[0.3, 0.6]),
        lambda r: r.calibration_curve(4),
    ):
        np.testing.assert_allclose(table(result), table(once), rtol=1e-6)
    assert "3,200 rows make 800" in next(n for n in result.notes if n.kind == "clusters")
    assert pickle.loads(pickle.dumps(result)).impact.equals(result.impact)


def test_copies_count_once_in_a_regression_and_in_merged_groups():
    copies = drawn("copies", 300).eval("salary = score + y")

    def compare(rows, **options):
        groups = rows[["group", "stratum"]]
        return cf.group_fairness(
            rows["salary"], rows["score"], sensitive_features=groups, threshold=None, **options
        ), cf.group_fairness(None, rows["score"], sensitive_features=groups, **options)

    (errors, rates), once = compare(copies, cluster=copies["cluster"]), compare(copies.iloc[::4])
    pd.testing.assert_frame_equal(errors.by_group.iloc[:, 1:], once[0].by_group.iloc[:, 1:])
    found, expected = (each.impact_by("group").filter(like="ratio") for each in (rates, once[1]))
    pd.testing.assert_frame_equal(found, expected)


def test_clusters_of_one_row_change_nothing():
    people = drawn("households", 200)
    for cluster in (False, np.arange(len(people)), np.full(len(people), np.nan)):
        found = widths(measure(people, cluster=cluster))
        np.testing.assert_allclose(found, widths(measure(people)), rtol=0.03)


def test_a_group_in_one_cluster_counts_as_one_observation():
    people = drawn("households", 200)
    result = measure(people, cluster=people["cluster"].where(people["group"] == 0, -1))
    assert widths(result)["by_group", "selection_rate", 1] > 0.9
    assert result.criteria.loc["four_fifths", "verdict"] == "inconclusive"


def test_odd_groups_and_rows_leave_no_interval_undefined():
    people = drawn("branches", 6)
    people["y"] = people["y"].where(people.index % 7 > 0).mask(people["group"] == 1, True)
    weights = np.arange(len(people)) % 5
    plain = measure(people, sample_weight=weights)
    result = measure(people, sample_weight=weights, cluster=people["cluster"])
    assert widths(result).isna().equals(widths(plain).isna())
    assert next(n for n in result.notes if n.kind == "clusters").severity == "caution"


@pytest.mark.slow
def test_dask_gives_the_same_intervals():
    dd = pytest.importorskip("dask.dataframe")
    people = drawn("jittered", 200).round(1)
    people["cluster"] = people["cluster"].where(people.index >= 100)
    table = dd.from_pandas(people, 3)
    found, expected = (widths(measure(each, cluster=each["cluster"])) for each in (table, people))
    np.testing.assert_allclose(found, expected)


@pytest.mark.parametrize(
    ("cluster", "message"),
    [("person", "takes the ids themselves"), ([1] * 80, "same in every row"), ([1, 2], "length")],
)
def test_a_bad_cluster_is_refused(cluster, message):
    with pytest.raises((cf.InputError, cf.InputTypeError), match=message):
        measure(drawn("copies", 20), cluster=cluster)


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "n_clusters"), [("households", 60), ("partial branches", 8)])
def test_every_interval_holds_its_level(kind, n_clusters):
    """A quick form of tests/benchmarks/group_intervals.py. The limits allow for the few runs."""
    found, alarms = coverage(kind, n_clusters, 60, shift=0, truth_from=40_000)
    assert found.groupby(level=0).mean().min() >= 0.93
    assert found.min() >= 0.85
    assert alarms <= 0.1


def test_copies_count_once_with_probable_groups():
    copies = drawn("copies", 500)
    chance = np.random.default_rng(0).random(500)[copies["cluster"]]
    table = pd.DataFrame({"a": chance, "b": 1 - chance})
    result = cf.group_fairness(
        copies["y"], copies["score"], group_probabilities=table, cluster=copies["cluster"]
    )
    once = cf.group_fairness(copies["y"][::4], copies["score"][::4], group_probabilities=table[::4])
    np.testing.assert_allclose(result.disparities, once.disparities, rtol=0.02, atol=0.01)


def test_a_shuffle_moves_clusters_whole():
    clusters = drawn("households", 200)["cluster"].sample(frac=1, random_state=0).to_numpy()
    order = ClusterShuffle(clusters)(np.random.default_rng(0))
    assert sorted(order) == list(range(len(clusters)))
    assert (pd.Series(clusters[order]).groupby(clusters).nunique() == 1).all()
    assert (clusters[order] != clusters).mean() > 0.9


def test_copies_make_no_dependence():
    copies = drawn("copies", 300, shift=0)

    def measures(rows, **options):
        return dependence(rows["score"], sensitive_features=rows["group"], **options).measures

    found, once = measures(copies, cluster=copies["cluster"]), measures(copies.iloc[::4])
    assert measures(copies).loc["mutual_information", "p_value"] < 0.01
    np.testing.assert_allclose(found["noise"], once["noise"], rtol=0.25)
    np.testing.assert_allclose(found.loc["correlation"], once.loc["correlation"], atol=0.02)
    real = drawn("copies", 300, shift=1)
    assert (measures(real, cluster=real["cluster"])["p_value"] < 0.01).all()


@pytest.mark.parametrize(("shift", "found"), [(0, False), (1.5, True)])
def test_the_group_is_not_guessed_from_a_persons_own_copies(shift, found):
    copies = drawn("copies", 300, shift)
    given = {"sensitive_features": copies["group"], "n_permutations": 99}
    result = non_reconstruction(copies["score"], cluster=copies["cluster"], **given)
    assert non_reconstruction(copies["score"], **given).auc > 0.9
    assert (result.auc_low > 0.5) == (result.p_value <= 0.05) == found
    if found:
        assert result.auc_low < 0.856 < result.auc_high  # the best possible


def test_proxies_detects_clusters_or_takes_their_name():
    people = drawn("jittered", 300, shift=0)[["group", "score", "cluster"]]
    people["income"] = np.random.default_rng(1).normal(size=300)[people["cluster"]]
    for options in ({"cluster": "cluster"}, {"features": ["score", "income"]}):
        result = cf.proxies(people, sensitive="group", **options)
        assert set(result.columns.index) == {"score", "income"}
        assert result.flagged.empty
        assert result.auc_low < 0.5
        assert "clusters" in {note.kind for note in result.notes}
    alone = cf.proxies(people, sensitive="group", features=["income"], cluster=False)
    assert alone.auc > 0.9
    with pytest.raises(cf.InputError, match="at least 10 clusters"):
        cf.proxies(people, sensitive="group", cluster=people["cluster"] % 8)

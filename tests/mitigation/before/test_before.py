import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline

import causalfair as cf
from causalfair.mitigation import (
    Massaging,
    OptimizedPreprocessing,
    QuantileRepair,
    Resampling,
    Reweighing,
    Suppression,
)
from tests.mitigation.battery import CHECKS, people
from tests.support import one_hot_pipeline

METHODS = [
    Suppression(sensitive="s"),
    Massaging(sensitive="s"),
    Reweighing(LogisticRegression(), sensitive="s"),
    Resampling(sensitive="s"),
    Resampling(KNeighborsClassifier(), sensitive="s", method="preferential"),
    QuantileRepair(sensitive="s"),
    OptimizedPreprocessing(sensitive="s", columns=["a", "c"], max_distortion=0.5),
]


@pytest.mark.slow
@pytest.mark.parametrize("check", CHECKS)
@pytest.mark.parametrize("method", METHODS, ids=lambda method: type(method).__name__)
def test_battery(method, check):
    check(method)


def test_suppression_drops_a_copy_and_keeps_noise():
    X = people(600)[0]
    rng = np.random.default_rng(1)
    X = X.assign(copy=X["s"] + "!", number=3.0 * (X["s"] == "u"), noise=rng.normal(size=600))
    X["many"] = rng.integers(100, size=600).astype(str)
    fitted = Suppression(sensitive="s", threshold=0.35).fit(X)
    assert fitted.dropped_ == ["a", "s", "copy", "number"]
    assert list(fitted.transform(X.drop(columns="s"))) == ["b", "c", "noise", "many"]
    found = fitted.associations_
    assert found[["copy", "number"]].tolist() == pytest.approx([1, 1], abs=0.002)
    assert found["a"] == pytest.approx(abs(np.corrcoef(X["a"], X["s"] == "u")[0, 1]))
    plain = stats.contingency.association(pd.crosstab(X["c"], X["s"]))
    assert found["c"] == pytest.approx(plain, abs=0.01)
    assert Suppression(sensitive="s", threshold=1).fit(X).dropped_ == ["s"]


def test_suppression_drops_a_one_hot_block_whole():
    X = people(600)[0][["s", "b"]]
    rng = np.random.default_rng(1)
    job = np.where(rng.random(600) < 0.3, "other_work", X["s"])
    X = pd.get_dummies(X.assign(job=job), columns=["job"]).assign(job_new=rng.random(600) < 0.5)
    assert list(Suppression(sensitive="s").fit_transform(X)) == ["b", "job_new"]


def test_suppression_reports_what_columns_reveal_together():
    a, b = np.random.default_rng(0).normal(size=(2, 900))
    X = pd.DataFrame({"a": a, "b": b, "s": a * b > 0})
    assert Suppression(sensitive="s").fit(X).leakage_auc_ > 0.95
    assert Suppression(sensitive="s").fit(X[["a", "s"]]).leakage_auc_ == pytest.approx(
        0.5, abs=0.07
    )


@pytest.mark.parametrize("groups", ["uv", "uvwx"])
def test_massaging_equalises_base_rates_and_keeps_the_total(groups):
    X, y = people(701, groups)
    method = Massaging(sensitive="s")
    labels = method.fit_resample(X, y)[1]
    sizes, rates = X.groupby("s").size(), labels.groupby(X["s"]).mean()
    assert labels.sum() == y.sum()
    assert method.changed_.equals((labels != y).rename("changed"))
    assert ((rates - y.mean()).abs() < 1 / sizes).all()
    if groups == "uv":
        assert np.ptp(rates) <= (1 / sizes).sum() / 2
        gap = np.ptp(y.groupby(X["s"]).mean())
        assert method.changed_.sum() == 2 * round(gap * sizes.prod() / len(X))


def test_massaging_changes_the_borderline_rows():
    X, y = people()
    changed = Massaging(sensitive="s").fit(X, y).changed_
    scores = pd.Series(one_hot_pipeline(X, y).predict_proba(X)[:, 1], X.index)
    low, high = (X["s"] == "u") & (y == 0), (X["s"] == "v") & (y == 1)
    assert scores[low & changed].min() > scores[low & ~changed].max()
    assert scores[high & changed].max() < scores[high & ~changed].min()


def test_reweighing_makes_the_label_independent_of_the_group():
    X, y = people(600, "uvw")
    model = make_pipeline(LogisticRegression(tol=1e-8))
    fitted = Reweighing(model, sensitive="s", use_sensitive=True).fit(X[["s"]], y)
    weights = fitted.sample_weight_
    assert weights.sum() == pytest.approx(600)
    rates = (weights * y).groupby(X["s"]).sum() / weights.groupby(X["s"]).sum()
    np.testing.assert_allclose(rates, y.mean())
    assert fitted.weights_.loc["u", 1] == pytest.approx(y.mean() / y[X["s"] == "u"].mean())
    np.testing.assert_allclose(fitted.predict_proba(X)[:, 1], y.mean(), atol=1e-4)


def test_reweighing_refuses_an_estimator_without_weights():
    with pytest.raises(cf.InputError, match="Resampling"):
        Reweighing(KNeighborsClassifier(), sensitive="s").fit(*people())


@pytest.mark.parametrize("method", ["uniform", "preferential"])
def test_resampled_counts_equal_their_targets(method):
    X, y = people(600, "uvw")
    rows, labels = Resampling(sensitive="s", method=method).fit_resample(X, y)
    targets = stats.contingency.expected_freq(pd.crosstab(X["s"], y)).round()
    np.testing.assert_array_equal(pd.crosstab(rows["s"].to_numpy(), labels.to_numpy()), targets)
    pd.testing.assert_frame_equal(rows, X.loc[rows.index])
    pd.testing.assert_series_equal(labels, y[rows.index])


def test_preferential_sampling_repeats_and_deletes_the_borderline_rows():
    X = pd.DataFrame({"s": np.repeat(["u", "v"], 8), "a": np.tile(np.arange(8.0), 2)})
    y = np.r_[np.arange(8) > 5, np.arange(8) > 1]
    rows = Resampling(sensitive="s", method="preferential").fit_resample(X, y)[0]
    assert rows["a"].tolist() == [0, 1, 2, 3, 6, 6, 7, 7, 0, 0, 1, 1, 4, 5, 6, 7]


def test_quantile_repair_aligns_groups_and_keeps_their_order():
    X = people(900, "uvw")[0]
    repair = QuantileRepair(sensitive="s", keep_sensitive=True)
    repaired = repair.fit_transform(X)
    u, w = (repaired.loc[X["s"] == group, "a"] for group in "uw")
    assert stats.ks_2samp(u, w).statistic <= 1 / len(u) + 1 / len(w)
    assert w.median() == pytest.approx(X.groupby("s")["a"].median()["v"], abs=0.01)
    pd.testing.assert_frame_equal(repaired[["s", "c"]], X[["s", "c"]])
    new = people(900, "uvw", seed=1)[0].round(1).sort_values("a")
    moved = repair.set_params(strength=0.6).fit(X.round(1)).transform(new)
    for _, rows in moved.groupby("s"):
        ends = rows["a"].groupby(new["a"]).agg(["min", "max"]).to_numpy().ravel()
        assert (np.diff(ends) >= 0).all()
    pd.testing.assert_frame_equal(repair.set_params(strength=0).fit_transform(X), X)
    assert "s" not in QuantileRepair(sensitive="s").fit_transform(X)


def test_quantile_repair_counts_repeated_values():
    X = people(6000)[0]
    rng = np.random.default_rng(1)
    X["count"] = rng.poisson(np.where(X["s"] == "u", 0.3, 2))
    X["twin"] = X["count"]
    repaired = QuantileRepair(sensitive="s").fit_transform(X)
    u, v = (repaired.loc[X["s"] == group, "count"] for group in "uv")
    assert stats.ks_2samp(u, v).statistic < 0.03
    assert (repaired["count"] != repaired["twin"]).any()
    with pytest.warns(cf.AuditWarning, match="equal rows share one draw"):
        QuantileRepair(sensitive="s").fit(X[["s", "count"]])


def _changes(table):
    """With one feature, a cell is that feature's value."""
    return sum(
        table.index.get_level_values(level).to_numpy()[:, None]
        != table.columns.get_level_values(level).to_numpy()
        for level in ("cell", "label")
    )


@pytest.mark.parametrize("limit", [0.4, {0: 0.4, 1: 0.0}])
def test_optimized_preprocessing_meets_its_constraints(limit):
    X, y = people(3000, "uvw")
    method = OptimizedPreprocessing(sensitive="s", columns="c", max_distortion=limit)
    rows, labels = method.fit_resample(X, y)
    table = method.table_
    cells = X["c"].map({label: cell for cell, label in method.cells_["c"].items()})
    counts = y.groupby([X["s"], cells, y]).size()[table.index].to_numpy()
    np.testing.assert_allclose(table.sum(axis=1), 1)
    positives = table.xs(1, axis=1, level="label").sum(axis=1) * counts
    assert np.ptp(positives.groupby("group").sum() / X["s"].value_counts()) <= 0.05 + 1e-6
    assert (table * _changes(table)).sum(axis=1).max() <= 0.4 + 1e-6
    if isinstance(limit, dict):
        assert (table * (_changes(table) > 1)).to_numpy().sum() <= 1e-6
    assert np.ptp(labels.groupby(X["s"]).mean()) < 0.06
    pd.testing.assert_frame_equal(rows.drop(columns="c"), X.drop(columns="c"))


def test_optimized_preprocessing_finds_the_optimum_of_a_plain_program():
    X, y = people(1000)
    method = OptimizedPreprocessing(sensitive="s", columns="c", max_distortion=0.3).fit(X, y)
    table, cost = method.table_, _changes(method.table_)
    cells = X["c"].map({label: cell for cell, label in method.cells_["c"].items()})
    share = y.groupby([X["s"], cells, y]).size()[table.index].to_numpy() / 1000
    before = share @ (cost == 0)
    in_u = table.index.get_level_values("group") == "u"
    gap = np.outer(
        np.where(in_u, share / share[in_u].sum(), -share / share[~in_u].sum()), [0, 1] * 3
    )
    mass, per_row, slack = np.kron(share, np.eye(6)), np.kron(np.eye(12), np.ones(6)), np.eye(6)
    others = np.vstack([gap.ravel(), -gap.ravel(), per_row * cost.ravel()])
    best = optimize.linprog(
        np.r_[1e-3 * (share[:, None] * cost).ravel(), [0.5] * 6],
        np.block([[mass, -slack], [-mass, -slack], [others, np.zeros((14, 6))]]),
        np.r_[before, -before, 0.05, 0.05, [0.3] * 12],
        np.hstack([per_row, np.zeros((12, 6))]),
        np.ones(12),
    )
    reached = np.abs(share @ table - before).sum() / 2 + 1e-3 * share @ (table * cost).sum(axis=1)
    assert reached == pytest.approx(best.fun, abs=1e-7)


def test_optimized_preprocessing_moves_unlabelled_rows_as_it_moves_labelled_ones():
    def distortion(X_old, y_old, X_new, y_new):
        return np.where(
            X_new["a"] < X_old["a"], np.inf, (X_new["a"] != X_old["a"]) + (y_new != y_old)
        )

    X, y = people(8000)
    method = OptimizedPreprocessing(sensitive="s", columns="a", distortion=distortion)
    rows, moved = method.fit_resample(X, y)[0], method.transform(X)
    assert (moved["a"] >= X["a"]).all()
    assert (moved["a"] != X["a"]).mean() == pytest.approx((rows["a"] != X["a"]).mean(), abs=0.01)

    X = X[(X["c"] != "p") | (X["s"] == "u")]
    method = OptimizedPreprocessing(sensitive="s", columns=["a", "c"]).fit(X, y[X.index])
    for unseen in (X.assign(c="new"), X.assign(s="v", c="p")):
        pd.testing.assert_frame_equal(method.transform(unseen), unseen)


def test_optimized_preprocessing_says_what_it_cannot_do():
    X, y = people()
    with pytest.raises(cf.InputError, match="Raise one of the two"):
        OptimizedPreprocessing(sensitive="s", max_distortion=0.01).fit(X, y)
    with pytest.raises(cf.InputError, match="the limit is 200,000"):
        OptimizedPreprocessing(sensitive="s", n_bins=50).fit(X, y)
    with pytest.warns(cf.AuditWarning, match="last step"):
        OptimizedPreprocessing(sensitive="s").fit_transform(X, y)

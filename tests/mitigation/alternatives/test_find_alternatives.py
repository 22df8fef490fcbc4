import json
import pickle

import numpy as np
import pandas as pd
import pytest
from fairlearn import metrics
from scipy import stats
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression, PoissonRegressor
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier

import causalfair as cf

GRAPH = cf.CausalGraph("s -> proxy; {merit proxy} -> y", sensitive="s", outcome="y")


def applicants(n=2000, seed=0, groups="uv"):
    """Most of the gap comes from a column that adds little to accuracy."""
    rng = np.random.default_rng(seed)
    code, merit = rng.integers(len(groups), size=n), rng.normal(size=n)
    proxy = 2 * code / (len(groups) - 1) - 1 + 0.7 * rng.normal(size=n)
    X = pd.DataFrame({"merit": merit, "s": np.array(list(groups))[code], "proxy": proxy})
    y = pd.Series((2 * merit + 0.7 * proxy + rng.logistic(size=n) > 0) * 1)
    return X.set_axis(X.index + 5), y.set_axis(y.index + 5)


X, Y = applicants()
FRESH, FRESH_Y = applicants(10_000, 1)


def search(estimator=None, X=X, y=Y, **options):
    """Search on one split, which is quick, unless the options say otherwise."""
    options = {"sensitive": "s", "test_size": 0.2} | options
    return cf.find_alternatives(estimator or LogisticRegression(), X, y, **options)


def ratio(model, X=FRESH):
    decided = model.predict(X.drop(columns="s"))
    return metrics.demographic_parity_ratio(decided, decided, sensitive_features=X["s"])


@pytest.fixture(scope="module")
def found():
    return search()


def test_it_finds_a_fairer_model_that_holds_on_fresh_rows(found):
    original, best = found.model("original"), found.best(max_loss=0.04)
    assert ratio(original) < 0.7 < 0.88 < ratio(best)
    assert best.score(FRESH, FRESH_Y) > original.score(FRESH, FRESH_Y) - 0.05
    assert found.table.at[found.choose(0.0), "accuracy_change"] >= 0
    assert found.frontier()["accuracy"].is_monotonic_increasing


def test_each_point_is_its_model_on_the_held_out_rows_and_is_blind(found):
    rows, labels = X[found.held_out], Y[found.held_out]
    for name, point in found.table.iterrows():
        model = found.model(name)
        assert model.reads_sensitive_ is False
        assert model.score(rows.assign(s="other"), labels) == pytest.approx(point["accuracy"])
        assert ratio(model, rows) == pytest.approx(point["impact_ratio"])


def test_the_search_never_sees_the_held_out_rows(found):
    again = search(X=X.assign(merit=X["merit"].mask(found.held_out, -X["merit"])))
    seen = ["change", "validation_accuracy"]
    pd.testing.assert_frame_equal(again.record[seen], found.record[seen])


@pytest.fixture(scope="module")
def small():
    return search(X=X[:600], y=Y[:600], test_size=None, n_repeats=2, max_dropped=0)


def test_a_small_table_is_cross_validated_and_then_trained_on_whole(small):
    features = X[:600].drop(columns="s")
    plain = LogisticRegression().fit(features, Y[:600])
    assert small.model("original").predict_proba(features) == pytest.approx(
        plain.predict_proba(features)
    )
    assert not small.held_out.any()
    assert "cross-validated 2 times on 600 rows" in repr(small)
    # A row that is held out twice still counts once.
    accuracy, low, high = small.table.loc["original"].filter(regex="^accuracy(_low|_high)?$")
    assert high - low == pytest.approx(3.92 * np.sqrt(accuracy * (1 - accuracy) / 600), rel=0.05)


def test_candidates_favour_as_many_people_as_the_original(small):
    assert np.ptp(small.table["favorable_rate"]) < 0.002
    rates = [small.model(name).predict(FRESH).mean() for name in small.table.index]
    assert rates == pytest.approx([rates[0]] * len(rates), abs=0.04)


@pytest.mark.parametrize(
    ("estimator", "options"),
    [
        (LogisticRegression(), {"threshold": 0.8}),
        (LinearSVC(), {"pos_label": 0, "favorable": "low"}),
        (PoissonRegressor(alpha=0), {"threshold": 0.7}),
    ],
)
def test_the_matched_rate_is_the_fitted_model_s_own(estimator, options):
    found = search(estimator, X[:800], Y[:800], max_dropped=0, **options)
    name, rows = found.frontier().index[0], X[:800][found.held_out]
    favoured = found.model(name).predict(rows) > 0.7
    assert favoured.mean() == pytest.approx(found.table.at[name, "favorable_rate"])
    before = found.model("original").predict(FRESH) > 0.7
    assert (found.model(name).predict(FRESH) > 0.7).mean() == pytest.approx(before.mean(), abs=0.07)


def test_a_tree_whose_ties_miss_the_rate_is_left_out():
    tree, stump = DecisionTreeClassifier(max_depth=4), {"max_depth": [1]}
    found = search(tree, threshold=0.85, param_grid=stump, max_dropped=0)
    assert found.record.at["max_depth=1", "status"] == "misses the favourable rate"
    assert "max_depth=1" not in found.table.index


def test_the_rate_is_free_if_asked():
    found = search(max_dropped=0, match_rate=False)
    assert not found.matched_rate
    assert {found.model(name).cut for name in found.table.index} == {None}


def test_a_holdout_is_only_reported_on():
    given = {"X": X[:600], "y": Y[:600], "test_size": None, "n_repeats": 1, "max_dropped": 0}
    found = search(holdout=(FRESH[:2000], FRESH_Y[:2000]), **given)
    other = search(holdout=(FRESH[:500], 1 - FRESH_Y[:500]), **given)
    assert found.choose(0.03) == other.choose(0.03) != "original"
    point, model = found.table.loc[found.choose(0.03)], found.best(0.03)
    assert point["impact_ratio"] == pytest.approx(ratio(model, FRESH[:2000]))
    assert point["accuracy"] == pytest.approx(model.score(FRESH[:2000], FRESH_Y[:2000]))
    assert (found.n_holdout, found.n_compared) == (2000, 1)


def test_the_intervals_of_changes_allow_for_the_choice(found):
    name, rows, labels = found.frontier().index[0], X[found.held_out], Y[found.held_out]
    new, old = (found.model(each).predict(rows) == labels for each in (name, "original"))
    point, tail = found.table.loc[name], 0.025 / (len(found.table) - 1)
    assert point["accuracy_change_high"] - point["accuracy_change"] == pytest.approx(
        stats.norm.isf(tail) * (new * 1.0 - old).sem(), rel=0.05
    )


@pytest.mark.slow
def test_seeds_choose_alike_on_a_thousand_rows():
    given = {"X": X[:1000], "y": Y[:1000], "test_size": None, "max_dropped": 0}
    chosen = [search(random_state=seed, **given).best() for seed in range(3)]
    assert np.ptp([ratio(model) for model in chosen]) < 0.08


def test_it_keeps_a_record_and_shows_itself(found):
    again = pickle.loads(pickle.dumps(found))
    assert set(again.record["method"]) == {
        "original",
        "tuned",
        "reweighted",
        "mean of two",
        "dropped",
    }
    assert "without proxy" in again.record.index
    assert json.loads(again.to_json())["record"]["index"] == list(found.record.index)
    assert "Frontier" in repr(again)
    assert "impact ratio" in again.plot().get_xlabel()


def test_a_model_is_retrained_without_a_search(found):
    assert ratio(clone(found.best(0.04)).fit(FRESH, FRESH_Y)) > 0.85


@pytest.mark.parametrize("goal", ["equal_opportunity", "equalized_odds"])
def test_it_evens_out_error_rates(goal):
    model = search(goal=goal, max_dropped=0).best(0.03)
    rates = cf.group_fairness(FRESH_Y, model.predict(FRESH), sensitive_features=FRESH["s"])
    assert rates.criteria.at[goal, "gap"] < 0.1


def test_equal_opportunity_follows_a_favourable_low_score():
    found = search(y=1 - Y, favorable="low", goal="equal_opportunity", max_dropped=0)
    favoured = found.best(0.03).predict(FRESH) == 0
    gap = metrics.equal_opportunity_difference(FRESH_Y, favoured, sensitive_features=FRESH["s"])
    assert gap < 0.1
    fairest = found.frontier().iloc[0]
    before = found.table["equal_opportunity"].iloc[0]
    assert fairest["equal_opportunity_change"] == pytest.approx(
        fairest["equal_opportunity"] - before
    )


def test_a_pipeline_that_names_the_group_takes_words_a_threshold_and_a_low_score():
    columns = make_column_transformer((OneHotEncoder(), ["s"]), remainder="passthrough")
    words, weights = Y.map({0: "a", 1: "b"}), np.exp(X["merit"] / 3)
    settings = {"pos_label": "a", "favorable": "low", "threshold": 0.7, "sample_weight": weights}
    found = search(make_pipeline(columns, LogisticRegression()), y=words, **settings)
    name, rows = found.frontier().index[0], X[found.held_out]
    favoured = found.model(name).predict(rows.drop(columns="s")) == "b"
    peer = metrics.demographic_parity_ratio(
        favoured, favoured, sensitive_features=rows["s"], sample_weight=weights[found.held_out]
    )
    assert 0.9 < found.table.at[name, "impact_ratio"] == pytest.approx(peer)


@pytest.mark.slow
@pytest.mark.parametrize(
    "estimator",
    [HistGradientBoostingClassifier(max_iter=30), KNeighborsClassifier(25), LinearSVC()],
    ids=lambda estimator: type(estimator).__name__,
)
def test_other_estimators_with_three_groups_and_gaps(estimator):
    X, y = applicants(groups="uvw")
    if isinstance(estimator, HistGradientBoostingClassifier):
        X["merit"] = X["merit"].mask(X.index % 10 == 0)
    found = search(estimator, X, y, max_dropped=0)
    assert "failed_candidate" not in {note.kind for note in found.notes}
    fresh = applicants(6000, 1, "uvw")[0]
    assert ratio(found.best(0.06), fresh) > ratio(found.model("original"), fresh) + 0.1


def test_a_regressor_closes_the_gap_in_means():
    claims = np.random.default_rng(0).poisson(np.exp(0.5 * X["merit"] + 0.3 * X["proxy"]))
    found = search(
        PoissonRegressor(alpha=0), y=claims, scoring="neg_mean_poisson_deviance", max_dropped=0
    )
    old, new = (
        pd.Series(model.predict(FRESH)).groupby(FRESH["s"].to_numpy()).mean()
        for model in (found.model("original"), found.best(1.0))
    )
    assert np.ptp(new) < 0.25 * np.ptp(old)
    assert new.mean() == pytest.approx(old.mean(), rel=0.05)


@pytest.mark.slow
def test_given_an_engine_it_lessens_counterfactual_harm():
    found = search(engine=GRAPH, max_dropped=0)
    there = FRESH.assign(proxy=FRESH["proxy"] + np.where(FRESH["s"] == "u", 2, -2))
    old, new = (
        np.mean(model.predict(there) > model.predict(FRESH))
        for model in (found.model("original"), found.best(0.05))
    )
    assert found.goal == "counterfactual_harm"
    assert found.table.at["original", "counterfactual_harm"] == pytest.approx(old, abs=0.04)
    assert new < 0.25 * old


def test_a_cluster_is_held_out_whole_and_its_id_is_no_feature():
    people = X.assign(person=np.arange(len(X)) // 4)
    found = search(X=people, cluster="person", time_budget=0)
    assert (pd.Series(found.held_out).groupby(people["person"].to_numpy()).nunique() == 1).all()
    assert list(found.best().fit(people, Y).feature_names_in_) == ["merit", "proxy"]


def test_a_spent_budget_and_a_failed_candidate_are_on_the_record():
    spent = search(time_budget=0)
    assert list(spent.table.index) == ["original"]
    assert "cut short" in spent.finding
    failed = search(param_grid={"C": [-1.0]}, max_dropped=0)
    assert failed.record.at["C=-1", "status"].startswith("failed")


def test_a_copy_of_the_group_is_named():
    with pytest.warns(cf.AuditWarning, match="'is_v' tells the group"):
        search(X=X.assign(is_v=X["s"] == "v"), time_budget=0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"goal": "impact"}, "Did you mean 'impact_ratio'"),
        ({"goal": "counterfactual_harm"}, "needs `engine`"),
        ({"param_grid": {"c": [1]}}, "Did you mean 'C'"),
        ({"test_size": 0.001}, "too few"),
        ({"holdout": (FRESH, FRESH_Y)}, "not both"),
        ({"holdout": (FRESH[["s", "merit"]], FRESH_Y)}, "'proxy' is not a column"),
        ({"X": X.assign(s=X["s"].mask(X.index < 8, "w"))}, "Group 'w' has 3 rows"),
        ({"estimator": PoissonRegressor(), "goal": "impact_ratio"}, "Pass a `threshold`"),
    ],
)
def test_bad_input_is_refused(options, message):
    with pytest.raises(cf.InputError, match=message):
        search(**options)

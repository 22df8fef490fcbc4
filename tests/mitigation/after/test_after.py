from itertools import product

import numpy as np
import pandas as pd
import pytest
from fairlearn.postprocessing import ThresholdOptimizer
from scipy import special, stats
from sklearn.base import clone, is_regressor
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression, LogisticRegression, RidgeClassifier
from sklearn.model_selection import KFold, ShuffleSplit
from sklearn.neighbors import KNeighborsClassifier
from sklearn.tree import DecisionTreeClassifier

import causalfair as cf
from causalfair.mitigation import (
    DecoupledClassifier,
    EqualizedOdds,
    GroupThresholds,
    IndividualGroupDebiaser,
    WassersteinBarycenter,
)
from causalfair.mitigation.after.decoupled import best_combination
from tests.mitigation.battery import CHECKS, GRAPH, people
from tests.support import one_hot_pipeline

METHODS = [
    EqualizedOdds(sensitive="s", cv=2),
    GroupThresholds(RidgeClassifier(), sensitive="s", cv=2),
    DecoupledClassifier(sensitive="s", transfer=[0, 1], cv=2),
    IndividualGroupDebiaser(sensitive="s", tolerance=0.7, cv=2),
    WassersteinBarycenter(sensitive="s", cv=2),
    WassersteinBarycenter(LinearRegression(), sensitive="s", cv=2),
]
each_method = pytest.mark.parametrize("method", METHODS, ids=lambda method: type(method).__name__)


def merit(rows):
    return special.expit(1.5 * rows["a"] + rows["b"] - 1)


def coarse(rows):
    return merit(rows).round(1)


def rates(chance, X, y):
    chance = pd.Series(np.asarray(chance, dtype=float), X.index)
    parts = {"selection_rate": chance, "tpr": chance[y == 1], "fpr": chance[y == 0]}
    return pd.DataFrame({name: part.groupby(X["s"]).mean() for name, part in parts.items()})


def gaps(model, X, y):
    return rates(model.predict_proba(X)[:, 1], X, y).apply(np.ptp)


def accuracy(chance, y):
    return np.where(y == 1, chance, 1 - chance).mean()


@pytest.mark.slow
@pytest.mark.parametrize("check", CHECKS)
@each_method
def test_battery(method, check):
    check(method)


@pytest.mark.filterwarnings("ignore:The model's own `predict`")
@each_method
def test_audit_sees_the_corrected_score(method):
    X, y = people(300, continuous=is_regressor(method))
    model = clone(method).fit(X, y)
    scores = model.predict(X) if is_regressor(model) else model.predict_proba(X)[:, 1]
    report = cf.audit(model, X.assign(y=y), GRAPH, n_draws=8, tolerance=0.1, evidence=False)
    np.testing.assert_allclose(report.counterfactual.individuals["score"], scores)


@pytest.mark.parametrize("score", [merit, coarse])
@pytest.mark.parametrize("tolerance", [0, 0.03])
def test_equalized_odds_meets_its_tolerance(score, tolerance):
    X, y = people(1500, "uvw")
    model = EqualizedOdds(score, sensitive="s", tolerance=tolerance).fit(X, y)
    assert gaps(model, X, y)[["tpr", "fpr"]].max() == pytest.approx(tolerance, abs=1e-8)
    expected = rates(model.predict_proba(X)[:, 1], X, y)
    np.testing.assert_allclose(model.rates_[expected.columns], expected)
    np.testing.assert_allclose(rates(model.predict(X), X, y), expected, atol=0.06)


@pytest.mark.parametrize(
    ("method", "constraint", "name"),
    [
        (EqualizedOdds, "equalized_odds", "equalized_odds"),
        (EqualizedOdds, "equal_opportunity", "true_positive_rate_parity"),
        (EqualizedOdds, "demographic_parity", "demographic_parity"),
    ],
)
def test_the_optimum_is_fairlearn_s(method, constraint, name):
    X, y = people(900, "uvw")
    base = LogisticRegression().fit(X[["a", "b"]], y)
    ours = method(base, sensitive="s", constraint=constraint, cv="prefit").fit(X, y)
    peer = ThresholdOptimizer(estimator=base, constraints=name, prefit=True)
    peer.fit(X[["a", "b"]], y, sensitive_features=X["s"])
    theirs = peer._pmf_predict(X[["a", "b"]], sensitive_features=X["s"])[:, 1]
    lead = accuracy(ours.predict_proba(X)[:, 1], y) - accuracy(theirs, y)
    assert -1e-9 <= lead < 1e-3  # the peer searches a grid


def test_hard_predictions_can_be_reversed():
    X, y = people(1000)
    X["said"] = np.where(X["s"] == "u", 1 - y, y)
    assert EqualizedOdds("said", sensitive="s").fit(X, y).score(X, y) == 1
    hard = EqualizedOdds(sensitive="s", response_method="predict").fit(*people())
    assert len(hard.rule_) == 4


@pytest.mark.parametrize("score", [merit, coarse])
@pytest.mark.parametrize(
    ("constraint", "rate"), [("demographic_parity", "selection_rate"), ("equal_opportunity", "tpr")]
)
def test_group_thresholds_equalise_rates_in_score_order(score, constraint, rate):
    X, y = people(1500, "uvw")
    model = GroupThresholds(score, sensitive="s", constraint=constraint).fit(X, y)
    assert gaps(model, X, y)[rate] < 1e-9
    new = people(1500, "uvw", seed=1)[0]
    new = new.iloc[np.argsort(score(new))]
    chance = pd.Series(model.predict_proba(new)[:, 1], new.index)
    assert chance.groupby(new["s"]).is_monotonic_increasing.all()
    mixed = EqualizedOdds(score, sensitive="s", constraint=constraint).fit(X, y)
    best, reached = (accuracy(m.predict_proba(X)[:, 1], y) for m in (mixed, model))
    assert best - 0.01 < reached <= best + 1e-9
    assert 0.03 < gaps(model.set_params(tolerance=0.05).fit(X, y), X, y)[rate] <= 0.05 + 1e-9


@pytest.mark.parametrize("method", [GroupThresholds, EqualizedOdds])
def test_without_a_constraint_a_calibrated_score_is_cut_at_the_cost(method):
    X = people(20_000)[0]
    y = np.random.default_rng(1).random(len(X)) < merit(X)
    rule = method(merit, sensitive="s", tolerance=1, false_positive_cost=0.7).fit(X, y).rule_
    np.testing.assert_allclose(rule.groupby("group")["score_above"].max(), 0.7, atol=0.06)


@pytest.mark.parametrize("method", [GroupThresholds, WassersteinBarycenter])
@pytest.mark.parametrize(
    "learner",
    [ExtraTreesClassifier(20, random_state=0), DecisionTreeClassifier(max_depth=2)],
    ids=["memorising", "coarse"],
)
def test_parity_holds_for_new_people(method, learner):
    model = method(learner, sensitive="s").fit(*people(3000))
    X, y = people(10_000, seed=1)
    assert np.ptp(rates(model.predict(X), X, y)["selection_rate"]) < 0.04
    assert model.score(X, y) > 0.65


def test_a_fitted_model_is_used_as_it_is():
    X, y = people()
    base = LogisticRegression().fit(X[["b", "a"]], y)
    X, y = people(seed=1)
    X["recorded"] = base.predict_proba(X[["b", "a"]])[:, 1]
    models = [
        GroupThresholds(base, sensitive="s", cv="prefit"),
        clone(GroupThresholds(FrozenEstimator(base), sensitive="s")),
        GroupThresholds("recorded", sensitive="s"),
    ]
    first, *others = [model.fit(X, y).predict_proba(X) for model in models]
    np.testing.assert_array_equal(others, [first, first])
    base.coef_ *= -1
    np.testing.assert_array_equal(models[0].predict_proba(X), first)
    with pytest.raises(cf.InputError, match="FrozenEstimator"):
        clone(models[0]).fit(X, y)


def test_folds_must_hold_out_each_row_once():
    X, y = people()
    assert GroupThresholds(sensitive="s", cv=KFold(3)).fit(X, y).score(X, y) > 0.7
    with pytest.raises(cf.InputError, match="exactly once"):
        GroupThresholds(sensitive="s", cv=ShuffleSplit(2, random_state=0)).fit(X, y)


def test_rules_that_cannot_work_warn():
    X, y = people()
    with pytest.warns(cf.AuditWarning, match="equal rows share one draw"):
        GroupThresholds(sensitive="s").fit(X[["s", "c"]], y)
    with pytest.warns(cf.AuditWarning, match="treats everyone alike"):
        EqualizedOdds(lambda rows: -rows["a"] - rows["b"], sensitive="s").fit(X, merit(X) > 0.8)


@pytest.mark.parametrize("learner", [None, KNeighborsClassifier()])
def test_decoupling_fits_opposite_rules(learner):
    X = people(600)[0][["s", "a"]]
    y = (X["a"] > 0.5) == (X["s"] == "u")
    model = DecoupledClassifier(learner, sensitive="s").fit(X, y)
    assert model.transfer_.tolist() == [0, 0]
    assert model.score(X, y) > 0.97
    assert one_hot_pipeline(X, y).score(X, y) < 0.75


def test_a_small_group_borrows_from_a_large_one():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(1000, 15))).add_prefix("x")
    y = X.sum(axis=1) + rng.logistic(size=1000) > 0
    model = DecoupledClassifier(sensitive="s").fit(X.assign(s=np.arange(1000) < 40), y)
    assert model.transfer_[True] > 0


@pytest.mark.parametrize("groups", ["uv", "uvw", "uvwxy"])
def test_the_joint_loss_closes_the_gap(groups):
    X, y = people(1500, groups)
    model = DecoupledClassifier(sensitive="s", transfer=1)
    assert np.ptp(model.fit(X, y).rates_["selection_rate"]) > 0.25
    model.set_params(constraint="demographic_parity", loss="mean_group_error")
    assert np.ptp(model.fit(X, y).rates_["selection_rate"]) < 0.011
    assert model.score(X, y) > 0.72


@pytest.mark.parametrize("n_groups", [2, 3, 4])
def test_the_best_combination_is_that_of_brute_force(n_groups):
    rng = np.random.default_rng(0)
    shares = np.tile(np.linspace(0, 1, 7), (n_groups, 1))
    errors = (shares - rng.random((n_groups, 1))) ** 2

    def loss(choice):
        chosen = shares[range(n_groups), choice]
        return errors[range(n_groups), choice].sum() + 0.3 * np.abs(chosen - chosen.mean()).sum()

    least = min(map(loss, product(range(7), repeat=n_groups)))
    reached = loss(best_combination(errors, shares[..., None], 0.3))
    assert reached == pytest.approx(least, abs=1e-12 if n_groups < 4 else 0.02)


def biased(rows):
    return special.expit(2 * rows["b"] - 1.5 * (rows["s"] == "u") - 0.8 * (rows["s"] == "w"))


def test_the_debiaser_lifts_other_groups_and_leaves_the_reference():
    X = people(2000, "uvw")[0]
    model = IndividualGroupDebiaser(biased, sensitive="s").fit(X)
    before, after = (biased(X) > 0.5).astype(int), pd.Series(model.predict(X), X.index)
    assert model.reference_ == "v"
    assert after[X["s"] == "v"].equals(before[X["s"] == "v"])
    assert (before <= after).all()
    assert (after <= (biased(X.assign(s="v")) > 0.5)).all()
    ratios = after.groupby(X["s"]).mean() / after[X["s"] == "v"].mean()
    np.testing.assert_allclose(model.rates_["ratio_after"], ratios)
    assert model.rates_.loc["u", "ratio_before"] < 0.6
    assert 0.8 <= ratios["u"] < 0.87
    risk = IndividualGroupDebiaser(lambda rows: 1 - biased(rows), sensitive="s", favorable="low")
    np.testing.assert_array_equal(risk.fit(X).predict(X), 1 - after)


def test_the_debiaser_leaves_a_blind_model_unchanged():
    X, y = people()
    base = LogisticRegression().fit(X[["a", "b"]], y)
    with pytest.warns(cf.AuditWarning, match="does not seem to read"):
        model = IndividualGroupDebiaser(base, sensitive="s", cv="prefit").fit(X)
    np.testing.assert_array_equal(model.predict(X), base.predict(X[["a", "b"]]))
    np.testing.assert_allclose(model.predict_proba(X), base.predict_proba(X[["a", "b"]]))


def test_the_barycenter_of_two_normals_is_their_weighted_mean():
    second = np.arange(8000) < 2000
    noise = np.random.default_rng(0).normal(size=8000)
    X = pd.DataFrame({"s": second, "pay": np.where(second, 4 + 3 * noise, noise)})
    model = WassersteinBarycenter("pay", sensitive="s").fit(X)
    repaired = model.predict(X)
    assert np.abs(repaired - (1 + 1.5 * noise)).mean() < 0.05
    assert stats.ks_2samp(repaired[second], repaired[~second]).statistic <= 1 / 2000 + 1 / 6000
    assert (np.diff(repaired[second][np.argsort(noise[second])]) >= 0).all()
    halfway = model.set_params(strength=0.5).fit(X).predict(X)
    np.testing.assert_allclose(halfway, (repaired + X["pay"]) / 2)
    np.testing.assert_array_equal(model.set_params(strength=0).fit(X).predict(X), X["pay"])
    assert is_regressor(model)
    assert not hasattr(model, "predict_proba")


def test_the_barycenter_of_a_fitted_classifier_needs_no_labels():
    X, y = people()
    base = one_hot_pipeline(X, y.map({0: "no", 1: "yes"}))
    model = WassersteinBarycenter(base, sensitive="s", cv="prefit", pos_label="yes").fit(X)
    assert np.ptp(rates(model.predict(X) == "yes", X, y)["selection_rate"]) < 0.01
    assert np.mean((model.predict(X) == "yes") == y) > 0.7
    with pytest.raises(cf.InputError, match="needs `y`"):
        WassersteinBarycenter(base, sensitive="s").fit(X)

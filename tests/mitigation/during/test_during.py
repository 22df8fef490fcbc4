"""The methods that train a logistic model, each against a plain second computation."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

import causalfair as cf
from causalfair.mitigation import (
    CovarianceClassifier,
    HGRClassifier,
    PrejudiceRemover,
    TargetLabelClassifier,
)
from causalfair.mitigation.during import dependence
from causalfair.mitigation.during.logistic import RIDGE
from tests.mitigation.battery import CHECKS, people

X, Y = people(3000, groups="uvw")
METHODS = [PrejudiceRemover, CovarianceClassifier, HGRClassifier, TargetLabelClassifier]


def matrix(fitted, table=X):
    return fitted.encoder_.transform(table)


def chances(fitted, table=X):
    return fitted.predict_proba(table)[:, 1]


def plain(features, labels, n_rows=None):
    ridge = RIDGE * (n_rows or len(labels))
    return LogisticRegression(C=1 / ridge, tol=1e-10, max_iter=1000).fit(features, labels)


def gap(values, rows=slice(None)):
    return np.ptp(pd.Series(values, X.index)[rows].groupby(X["s"]).mean())


@pytest.mark.parametrize("check", CHECKS)
@pytest.mark.parametrize("method", METHODS)
def test_battery(method, check):
    check(method(sensitive="s"))


@pytest.mark.parametrize("name", ["prejudice", "hgr", "chi_square"])
def test_gradients_match_finite_differences(name):
    groups = np.arange(60) % 3
    logits, one_hot = np.random.default_rng(0).normal(groups / 2), np.eye(3)[groups]
    penalty = {
        "prejudice": partial(dependence.prejudice, groups=groups),
        "hgr": partial(dependence.squared_hgr, basis=dependence.whitened(one_hot), degree=4),
        "chi_square": partial(dependence.chi_square, memberships=one_hot),
    }[name]
    numeric = optimize.approx_fprime(logits, lambda z: penalty(z)[0], 1e-7)
    np.testing.assert_allclose(penalty(logits)[1], numeric, atol=1e-6)


def test_prejudice_is_the_mutual_information():
    groups = np.array([0, 0, 0, 1])
    joint = np.array([[0.6, 0.15], [0.025, 0.225]])
    information = sum(stats.entropy(joint.sum(axis=i)) for i in (0, 1)) - stats.entropy(joint.flat)
    logits = special.logit([0.1, 0.2, 0.3, 0.9])
    assert dependence.prejudice(logits, groups)[0] == pytest.approx(information)


def test_without_a_penalty_each_group_gets_its_own_regression():
    fitted = PrejudiceRemover(sensitive="s", strength=0, use_sensitive=True).fit(X, Y)
    for _, rows in X.groupby("s"):
        own = plain(matrix(fitted, rows), Y[rows.index], len(X))
        np.testing.assert_allclose(
            chances(fitted, rows), chances(own, matrix(fitted, rows)), atol=1e-4
        )


@pytest.mark.parametrize(
    "method",
    [
        PrejudiceRemover(sensitive="s", strength=50),
        CovarianceClassifier(sensitive="s"),
        HGRClassifier(sensitive="s", strength=20),
        HGRClassifier(sensitive="s", strength=20, method="density"),
    ],
    ids=repr,
)
def test_a_penalty_closes_the_gap_among_three_groups(method):
    fitted = method.fit(X, Y)
    before = plain(matrix(fitted), Y).predict(matrix(fitted))
    assert gap(fitted.predict(X)) < gap(before) / 3
    assert fitted.score(X, Y) > 0.62


@pytest.mark.parametrize(
    ("constraint", "labels"),
    [
        ("demographic_parity", [[0, 1]]),
        ("equal_opportunity", [[1]]),
        ("equalized_odds", [[1], [0]]),
    ],
)
def test_the_bound_holds_for_every_group(constraint, labels):
    fitted = CovarianceClassifier(sensitive="s", constraint=constraint, bound=0.01).fit(X, Y)
    logits = special.logit(chances(fitted))
    found = [
        [np.cov(logits[rows], X["s"][rows] == group, ddof=0)[0, 1] for group in "uvw"]
        for rows in (Y.isin(each).to_numpy() for each in labels)
    ]
    assert np.abs(found).max() == pytest.approx(0.01, abs=1e-6)
    np.testing.assert_allclose(fitted.covariances_, found, atol=1e-9)


def test_a_loose_bound_gives_plain_regression():
    fitted = CovarianceClassifier(sensitive="s", bound=100).fit(X, Y)
    expected = chances(plain(matrix(fitted), Y), matrix(fitted))
    np.testing.assert_allclose(chances(fitted), expected, atol=1e-4)


def test_zero_covariance_is_regression_without_the_groups_direction():
    table, labels = people(1000)
    fitted = CovarianceClassifier(sensitive="s", bound=0).fit(table, labels)
    features = matrix(fitted, table)
    shift = np.diff(pd.DataFrame(features).groupby(table["s"].to_numpy()).mean(), axis=0)[0]
    blind = features - np.outer(features @ shift, shift) / (shift @ shift)
    expected = chances(plain(blind, labels), blind)
    np.testing.assert_allclose(chances(fitted, table), expected, atol=1e-3)
    penalised = CovarianceClassifier(sensitive="s", strength=10).fit(table, labels)
    np.testing.assert_allclose(chances(penalised, table), expected, atol=1e-3)


def test_the_bound_holds_for_misclassified_margins():
    settings = {"constraint": "equalized_odds", "margin": "errors", "bound": 0.005}
    fitted = CovarianceClassifier(sensitive="s", **settings).fit(X, Y)
    margins = np.minimum(0, (2 * Y - 1) * special.logit(chances(fitted)))
    found = [np.cov(margins[y == Y], X["s"][y == Y] == g)[0, 1] for y in (0, 1) for g in "uvw"]
    assert np.abs(found).max() == pytest.approx(0.005, abs=2e-4)


def test_hgr_starts_at_pearson_and_grows_with_the_degree():
    rng = np.random.default_rng(0)
    groups = rng.integers(2, size=2000)
    logits = rng.normal(0.2 * groups, 0.5 + groups)
    basis = dependence.whitened(np.eye(2)[groups])
    found = [dependence.squared_hgr(logits, basis, degree)[0] for degree in range(1, 8)]
    assert found[0] == pytest.approx(np.corrcoef(special.expit(logits), groups)[0, 1] ** 2, 1e-4)
    assert (np.diff(found) >= 0).all()
    # With two groups it is the R² of a regression of the group on the polynomials.
    quartic = np.polynomial.Polynomial.fit(special.expit(logits), groups, 4)(special.expit(logits))
    assert found[3] == pytest.approx(quartic.var() / groups.var(), rel=1e-3)


def test_chi_square_matches_scipy():
    groups = np.arange(300) % 3
    logits = np.random.default_rng(0).normal(groups)
    counts = dependence.soft_bins(special.expit(logits)).T @ np.eye(3)[groups]
    expected = stats.chi2_contingency(counts).statistic / 300
    assert dependence.chi_square(logits, np.eye(3)[groups])[0] == pytest.approx(expected)


@pytest.mark.parametrize("method", ["polynomial", "density"])
def test_hgr_finds_a_curved_dependence_on_a_quantity(method):
    rng = np.random.default_rng(0)
    age, merit, noise = rng.uniform(-2, 2, 2000), *rng.normal(size=(2, 2000))
    table = pd.DataFrame({"age": age, "merit": merit, "proxy": age**2 + noise / 2})
    labels = merit + table["proxy"] + rng.logistic(size=2000) > 1.3

    def curvature(**settings):
        model = HGRClassifier(sensitive="age", continuous=True, **settings).fit(table, labels)
        return abs(np.corrcoef(chances(model, table.assign(age=9.0)), age**2)[0, 1])

    assert curvature(degree=1) > 0.5
    assert curvature(method=method) < 0.1


def test_hgr_for_error_rates_is_measured_within_labels():
    fitted = HGRClassifier(sensitive="s", constraint="equalized_odds", strength=20).fit(X, Y)
    before = chances(plain(matrix(fitted), Y), matrix(fitted))
    for label in (0, 1):
        assert gap(chances(fitted), label == Y) < gap(before, label == Y) / 3
    assert fitted.correlations_.shape == (2,)
    assert fitted.score(X, Y) > 0.62


def with_rates(*rates):
    labels = np.concatenate([np.arange(100) < 100 * rate for rate in rates])
    noise = np.random.default_rng(0).normal(size=len(labels))
    return pd.DataFrame({"s": np.repeat(range(len(rates)), 100), "a": labels + noise}), labels


def test_the_label_model_explains_the_base_rates():
    fitted = TargetLabelClassifier(sensitive="s", target_rate=0.5).fit(*with_rates(0.3, 0.7))
    np.testing.assert_allclose(fitted.label_model_, [[0, 0.6], [0.4, 1]])
    fitted = TargetLabelClassifier(sensitive="s").fit(*with_rates(0.1, 0.3, 0.8))
    np.testing.assert_allclose(fitted.label_model_ @ [0.6, 0.4], [0.1, 0.3, 0.8])


def test_the_label_model_for_error_rates_follows_bayes():
    targets = {"constraint": "equalized_odds", "target_tpr": 0.8, "target_tnr": 0.9}
    fitted = TargetLabelClassifier(sensitive="s", **targets).fit(*with_rates(0.5, 0.2))
    np.testing.assert_allclose(fitted.label_model_, [[2 / 11, 8 / 9], [4 / 76, 16 / 24]])


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("use_sensitive", [False, True])
def test_target_labels_beat_the_plain_model_on_unbiased_labels(seed, use_sensitive):
    records = cf.datasets.make_biased(3000, label_bias=0.4, random_state=seed).data
    truth = cf.datasets.make_biased(20_000, random_state=100 + seed).data
    labels, true_labels = records.pop("qualified"), truth.pop("qualified")
    fitted = TargetLabelClassifier(sensitive="group", use_sensitive=use_sensitive)
    fitted.fit(records, labels)
    inputs = [pd.get_dummies(t) if use_sensitive else matrix(fitted, t) for t in (records, truth)]
    baseline = plain(inputs[0], labels).score(inputs[1], true_labels)
    assert fitted.score(truth, true_labels) > baseline + 0.01


def test_the_right_target_recovers_the_true_coefficients():
    records = cf.datasets.make_biased(30_000, label_bias=0.4).data
    labels = records.pop("qualified")
    sound = labels[records["group"] == "A"].mean()
    fitted = TargetLabelClassifier(sensitive="group", target_rate=sound).fit(records, labels)
    np.testing.assert_allclose(fitted.coef_[0], [2, 1.2, 0], atol=0.08)


def test_two_sensitive_columns_and_awkward_features():
    table = X.assign(t=X["b"] > 0, constant=1, copy=X["a"], huge=1e12 * X["b"])
    for method in METHODS:
        fitted = method(sensitive=["s", "t"]).fit(table, Y)
        assert len(fitted.groups_) == 6
        assert log_loss(Y, chances(fitted, table)) < np.log(2)


@pytest.mark.parametrize(
    ("method", "settings", "message"),
    [
        (PrejudiceRemover, {"strength": -1}, "strength"),
        (PrejudiceRemover, {"strength": None}, "strength"),
        (CovarianceClassifier, {"constraint": "parity"}, "demographic_parity"),
        (CovarianceClassifier, {"margin": "errors"}, "compares error rates"),
        (CovarianceClassifier, {"bound": -0.1}, "bound"),
        (HGRClassifier, {"degree": 0}, "degree"),
        (HGRClassifier, {"continuous": True}, "column of numbers"),
        (TargetLabelClassifier, {"target_rate": 1}, "strictly between"),
        (TargetLabelClassifier, {"target_tpr": 0.8}, "no meaning"),
        (TargetLabelClassifier, {"constraint": "equalized_odds", "target_tpr": 0.1}, "chance"),
    ],
)
def test_bad_settings_are_named(method, settings, message):
    with pytest.raises((cf.InputError, cf.InputTypeError), match=message):
        method(sensitive="s", **settings).fit(X, Y)


@pytest.mark.parametrize("method", METHODS)
def test_bad_tables_are_named(method):
    for table, labels, message in [
        (X[["s"]], Y, "only the sensitive column"),
        (X.assign(a=X["a"].mask(X["a"] > 2)), Y, "'a'"),
        (X, Y.mask(X["s"] == "w", 1), "No row of group 'w'"),
    ]:
        with pytest.raises(cf.InputError, match=message):
            method(sensitive="s").fit(table, labels)

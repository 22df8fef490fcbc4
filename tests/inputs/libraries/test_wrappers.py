"""Thresholds, column selectors and classes that mislead."""

import numpy as np
import pytest
from sklearn.compose import ColumnTransformer, make_column_selector, make_column_transformer
from sklearn.linear_model import LinearRegression, LogisticRegression, RidgeClassifier
from sklearn.metrics import f1_score, make_scorer
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import StandardScaler

import causalfair as cf
from tests.inputs.libraries.same import COLUMNS, NUMBERS, QUICK, ask, assert_same_audit

FIVE = KNeighborsClassifier(5)  # its probabilities are fifths, so many equal the threshold
THRESHOLDED = [
    FixedThresholdClassifier(FIVE, threshold=0.6),
    FixedThresholdClassifier(FIVE, threshold=1.0),
    FixedThresholdClassifier(FIVE, threshold=0.2, pos_label="no"),
    FixedThresholdClassifier(KNeighborsClassifier(4)),
    FixedThresholdClassifier(RidgeClassifier()),
    FixedThresholdClassifier(RidgeClassifier(), threshold=0.3, pos_label="no"),
    FixedThresholdClassifier(
        LogisticRegression(), threshold=1, response_method="decision_function"
    ),
    make_pipeline(StandardScaler(), FixedThresholdClassifier(FIVE, threshold=0.8)),
    TunedThresholdClassifierCV(FIVE, thresholds=[0.4, 0.8], cv=2),
    TunedThresholdClassifierCV(
        LogisticRegression(), scoring=make_scorer(f1_score, pos_label="no"), thresholds=9, cv=2
    ),
]


@pytest.mark.slow
@pytest.mark.parametrize("pos_label", ["yes", "no"])
@pytest.mark.parametrize("model", THRESHOLDED)
def test_decisions_are_the_models_own(people, fitted, model, pos_label):
    model.fit(people[NUMBERS], np.where(people.y, "yes", "no"))
    result = ask(model, people, fitted, pos_label=pos_label)
    expected = ask(lambda d: model.predict(d[NUMBERS]) == pos_label, people, fitted).individuals
    decisions = result.individuals["score"] > result.threshold
    np.testing.assert_array_equal(decisions, expected["score"])
    assert expected["flagged"].sum() > 10
    for name in ("flip_probability", "flagged", "harmed"):
        np.testing.assert_array_equal(result.individuals[name], expected[name])


def test_a_threshold_gives_the_audit_of_its_function(people, fitted):
    inner = LogisticRegression().fit(people[NUMBERS], people.y)
    model = FixedThresholdClassifier(inner, threshold=0.7)
    cut = np.nextafter(0.7, 0)
    assert_same_audit(model, lambda d: inner.predict_proba(d[NUMBERS])[:, 1], people, fitted, cut)
    assert cf.situation_test(model, people, fitted).threshold == cut
    assert ask(model, people, fitted, threshold=0.4).threshold == 0.4


def test_a_tie_at_zero_is_a_decision_for_the_class(people, fitted):
    inner = RidgeClassifier(fit_intercept=False).fit(people[["net pay"]], people.y)
    table = people.assign(**{"net pay": people["net pay"].round()})
    model = FixedThresholdClassifier(inner)
    result = ask(model, table, fitted.graph)
    assert result.threshold == 0
    decisions = result.individuals["score"] > 0
    np.testing.assert_array_equal(decisions, model.predict(table[["net pay"]]))


def keep(selector):
    return ColumnTransformer([("kept", "passthrough", selector)])


@pytest.mark.parametrize(
    "first",
    [
        keep(["net pay", "z"]),
        keep([1, 2]),
        keep([-3, -2]),
        keep([False, True, True, False]),
        keep(np.array([False, True, True, False])),
        keep(slice(1, 3)),
        keep(slice("net pay", "z")),
        keep(make_column_selector("pay|z")),
        keep(lambda rows: rows.columns.isin(NUMBERS)),
        make_column_transformer(("drop", [True, False, False, True]), remainder="passthrough"),
        make_column_transformer(("passthrough", NUMBERS), ("drop", "years"), ("passthrough", [])),
        make_column_transformer((make_pipeline(keep([0, 1])), slice(1, None))),
        make_union(keep(["z"]), keep([1])),
    ],
)
def test_every_selector_gives_the_same_inputs(people, fitted, first):
    model = make_pipeline(first, LinearRegression())
    model.fit(people[["years", *NUMBERS, "y"]], people.y)
    report = cf.audit(model, people, fitted, **QUICK)
    alone = cf.lipschitz_fairness(report.counterfactual.individuals["score"], people[NUMBERS])
    assert report.lipschitz.constant == pytest.approx(alone.constant)


@pytest.mark.parametrize("classes", [None, [], np.array([])])
def test_a_regressor_with_no_classes_in_its_classes(people, fitted, classes):
    model = LinearRegression().fit(people[NUMBERS], people.y)
    model.classes_ = classes
    assert_same_audit(model, lambda d: model.predict(d[NUMBERS]), people, fitted, None)


def test_scores_do_not_pass_for_classes_or_probabilities(people, fitted):
    model = LinearRegression().fit(people[NUMBERS], people.y)
    model.classes_ = np.array([0, 1])
    with pytest.raises(cf.InputError, match="has the classes 0, 1, but predicts"):
        ask(model, people, fitted)
    model.predict_proba = lambda rows: rows.to_numpy()
    with pytest.raises(cf.InputError, match="between 0 and 1"):
        ask(model, people, fitted)


def test_a_tradeoff_counts_flips_at_the_models_threshold(people, fitted):
    encoded = make_pipeline(keep(NUMBERS), LogisticRegression())
    estimators = {
        "plain": encoded,
        "margin": FixedThresholdClassifier(encoded, response_method="decision_function"),
    }
    X = people[["s", *COLUMNS]]
    table = cf.tradeoff(estimators, X, people.y, engine=fitted.graph, cv=2, n_draws=16).table
    plain, margin = table["counterfactual_flips"]
    assert plain == pytest.approx(margin)

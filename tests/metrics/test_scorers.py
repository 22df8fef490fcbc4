import pickle

import numpy as np
import pandas as pd
import pytest
from fairlearn import metrics as fair
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import GridSearchCV, KFold, cross_validate
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier

import causalfair as cf


@pytest.fixture
def X(table):
    return table[["a", "b"]].assign(s=(table.s == "v").astype(int), high=table.z > 0)


def test_cross_validate_gives_fairlearns_figures(X, table):
    scoring = {
        name: pickle.loads(pickle.dumps(cf.fairness_scorer(name, sensitive="s")))
        for name in ("equalized_odds", "four_fifths")
    }
    found = cross_validate(
        LogisticRegression(), X, table.y, scoring=scoring, cv=KFold(2), return_estimator=True
    )
    fold, y = X.iloc[:1000], table.y.iloc[:1000]
    asked = {"y_pred": found["estimator"][0].predict(fold), "sensitive_features": fold.s}
    odds, impact = fair.equalized_odds_difference, fair.demographic_parity_ratio
    assert found["test_equalized_odds"][0] == pytest.approx(-odds(y, **asked))
    assert found["test_four_fifths"][0] == pytest.approx(impact(y, **asked))


def test_grid_search_prefers_the_fairer_model_and_reads_arrays(X, table):
    scorer = cf.fairness_scorer("weak_demographic_parity", sensitive=2)
    search = GridSearchCV(LogisticRegression(), {"C": [1, 1e-5]}, scoring=scorer, cv=2)
    assert search.fit(X.to_numpy(float), table.y).best_params_ == {"C": 1e-5}


@pytest.mark.parametrize("estimator", [LogisticRegression(), LinearSVC(), DecisionTreeClassifier()])
@pytest.mark.parametrize("positive", ["no", "yes"])
def test_scores_are_those_of_the_positive_class(X, table, estimator, positive):
    y = table.y.map({0: "no", 1: "yes"})
    model = estimator.fit(X.iloc[:500], y.iloc[:500])
    if hasattr(model, "predict_proba"):
        scores = model.predict_proba(X)[:, int(positive == "yes")]
    else:
        scores = model.decision_function(X) * (1 if positive == "yes" else -1)
    means = pd.Series(scores, X.index).groupby([y, X.s]).mean().unstack()
    balance = cf.fairness_scorer("class_balance", sensitive="s", pos_label=positive)
    assert balance(model, X, y) == pytest.approx(-(means[1] - means[0]).abs().max())
    recall = pd.Series(scores > 0.3, X.index)[y == positive].groupby(X.s).mean()
    chances = cf.fairness_scorer(
        "equal_opportunity", sensitive="s", pos_label=positive, threshold=0.3
    )
    assert chances(model, X, y) == pytest.approx(-np.ptp(recall.to_numpy()))


def test_regressors_strata_and_weights(X, table):
    model, weights = LinearRegression().fit(X, table.z), table.a.abs()
    settings = {"sensitive_features": X.s, "strata": X.high, "sample_weight": weights}
    gaps = cf.group_fairness(table.z, model.predict(X), threshold=0.2, **settings).criteria["gap"]
    for name in ("absolute_error_parity", "conditional_demographic_parity"):
        scorer = cf.fairness_scorer(name, sensitive="s", threshold=0.2, strata="high")
        assert scorer(model, X, table.z, sample_weight=weights) == pytest.approx(-gaps[name])
    with pytest.raises(cf.InputError, match="threshold"):
        cf.fairness_scorer("demographic_parity", sensitive="s")(model, X, table.z)


def test_an_undefined_gap_is_never_a_perfect_score(X, table):
    model, scorer = LogisticRegression().fit(X, table.y), cf.fairness_scorer
    with pytest.warns(cf.AuditWarning, match="no positive outcomes"):
        assert np.isnan(scorer("equal_opportunity", sensitive="s")(model, X, table.y * X.s))
    with pytest.raises(cf.InputError, match="'sex' is not a column"):
        scorer("demographic_parity", sensitive="sex")(model, X, table.y)
    with pytest.raises(cf.InputError, match="needs `strata`"):
        scorer("conditional_demographic_parity", sensitive="s")

"""A correction either takes gaps as its estimator does, or refuses them by name."""

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier

import causalfair as cf
from causalfair import mitigation
from tests.mitigation.battery import GRAPH, people

X, Y = people(200)
GAPS = X.assign(a=X["a"].mask(np.arange(200) % 7 == 0), c=X["c"].mask(np.arange(200) % 9 == 0))
BOOSTING = HistGradientBoostingClassifier(max_iter=10)


@pytest.mark.parametrize(
    "name",
    [
        *("CovarianceClassifier", "HGRClassifier", "PrejudiceRemover", "TargetLabelClassifier"),
        *("Massaging", "OptimizedPreprocessing", "QuantileRepair", "Reweighing", "EqualizedOdds"),
    ],
)
def test_gaps_are_refused_by_name(name):
    with pytest.raises(cf.InputError, match="'a' has 29 missing"):
        getattr(mitigation, name)(sensitive="s").fit(GAPS, Y)


def test_an_estimator_that_takes_gaps_gets_them():
    fitted = mitigation.Reweighing(BOOSTING, sensitive="s").fit(GAPS, Y)
    assert np.isfinite(fitted.predict_proba(GAPS)).all()


def applicants(n):
    """A confounder with gaps, a block of two mediators, and their ratio."""
    rng = np.random.default_rng(0)
    age = rng.normal(size=n)
    s = (age + rng.normal(size=n) > 0) * 1
    income, debt = np.exp(0.6 * s + 0.3 * rng.normal(size=n)), np.exp(0.3 * rng.normal(size=n))
    X = pd.DataFrame({"age": age, "s": s, "income": income, "debt": debt, "ratio": debt / income})
    X.loc[rng.random(n) < 0.15, "age"] = np.nan
    graph = cf.CausalGraph.from_roles(
        sensitive="s", confounders=["age"], mediators=[{"income", "debt", "ratio"}], outcome="y"
    )
    return X, (X["ratio"] + 0.1 * rng.normal(size=n) < 0.75) * 1, graph


def test_counterfactually_fair_takes_gaps_blocks_and_derived_columns():
    X, y, graph = applicants(800)
    fair = mitigation.CounterfactuallyFair(BOOSTING, graph, n_draws=4).fit(X, y)
    sign = 1 - 2 * X["s"]
    there = X.assign(s=1 - X["s"], income=X["income"] * np.exp(0.6 * sign))
    there["ratio"] = there["debt"] / there["income"]
    plain, left = (
        np.abs(model.predict_proba(there) - model.predict_proba(X)).mean()
        for model in (fair.estimator_, fair)
    )
    assert left < 0.15 * plain


@pytest.mark.parametrize("level", [1, 2, 3])
def test_causal_features_keep_a_confounders_gaps(level):
    X, y, graph = applicants(300)
    found = mitigation.CausalFeatures(graph, level=level).fit_transform(X, y)
    assert found["age"].equals(X["age"])
    assert np.isfinite(found.drop(columns="age")).all(axis=None)


def test_causal_features_refuse_a_mediators_gaps():
    with pytest.raises(cf.InputError, match="Use `CounterfactuallyFair`"):
        mitigation.CausalFeatures(GRAPH).fit(GAPS)

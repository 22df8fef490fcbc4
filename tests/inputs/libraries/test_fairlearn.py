"""fairlearn's predictors. Those that draw a decision are audited by the chance of acceptance."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import causalfair as cf
from causalfair.inputs.models import make_scorer
from tests.inputs.libraries.same import NUMBERS, QUICK, ask

reductions = pytest.importorskip("fairlearn.reductions")
postprocessing = pytest.importorskip("fairlearn.postprocessing")

pytestmark = pytest.mark.filterwarnings("ignore:Setting a")


def share_accepted(predict, rows, groups=None):
    """Let the model draw 2,000 decisions for each row."""
    many = np.tile(np.arange(len(rows)), 2000)
    more = {} if groups is None else {"sensitive_features": groups.iloc[many]}
    return predict(rows.iloc[many], random_state=0, **more).reshape(2000, -1).mean(axis=0)


def thresholds(people, groups):
    model = postprocessing.ThresholdOptimizer(
        estimator=LogisticRegression(), constraints="equalized_odds", grid_size=50
    )
    return model.fit(people[NUMBERS], people.y, sensitive_features=people[groups])


def test_grid_search(people, fitted):
    search = reductions.GridSearch(
        LogisticRegression(), reductions.DemographicParity(), grid_size=3
    )
    model = make_pipeline(StandardScaler(), search)
    model.fit(people[NUMBERS], people.y, gridsearch__sensitive_features=people.s)
    scores = ask(model, people, fitted).individuals["score"]
    np.testing.assert_allclose(scores, model.predict_proba(people[NUMBERS])[:, 1])


@pytest.mark.slow
def test_exponentiated_gradient(people, fitted):
    model = reductions.ExponentiatedGradient(LogisticRegression(), reductions.DemographicParity())
    model.fit(people[NUMBERS], people.y, sensitive_features=people.s)
    scorer = pickle.loads(pickle.dumps(make_scorer(model, people, people, None, None)))
    scores = ask(model, people, fitted).individuals["score"]
    assert scores.between(0.01, 0.99).any()
    assert not scorer.decides_itself
    np.testing.assert_allclose(scorer(people), scores)
    np.testing.assert_allclose(scores, share_accepted(model.predict, people[NUMBERS]), atol=0.05)


def test_a_mixture_of_regressors(people):
    loss = reductions.BoundedGroupLoss(reductions.SquareLoss(0, 1), upper_bound=0.3)
    model = reductions.ExponentiatedGradient(LinearRegression(), loss, max_iter=3)
    model.fit(people[NUMBERS], people.y, sensitive_features=people.s)
    scorer = make_scorer(model, people, people, None, None)
    drawn = [model.predict(people[NUMBERS], random_state=seed) for seed in range(3)]
    assert not scorer.probabilities
    np.testing.assert_allclose(scorer(people), np.mean(drawn, axis=0), atol=0.1)


@pytest.mark.parametrize("groups", ["s", "job", ["zone", "s"]])
def test_threshold_optimizer(people, groups):
    model = thresholds(people, groups)
    scorer = make_scorer(model, people, people, None, None, ["s"])
    expected = share_accepted(model.predict, people[NUMBERS][:30], people[groups][:30])
    np.testing.assert_allclose(scorer(people[:30]), expected, atol=0.05)
    assert scorer(people[:1]) == scorer(people)[0]
    assert set(scorer.inputs) == {*NUMBERS, *np.ravel(groups)}
    assert not scorer.decides_itself


def test_a_groups_own_threshold_is_a_direct_effect(people):
    """The outcome has the same two labels as the groups."""
    table = people.assign(s=(people.s == "v").astype(int))
    model = thresholds(table, "s")
    report = cf.audit(model, table, sensitive="s", confounders=NUMBERS, **QUICK)
    own, other = (
        model._pmf_predict(table[NUMBERS], sensitive_features=groups)[:, 1]
        for groups in (table.s, 1 - table.s)
    )
    assert (own != other).any()
    found = report.counterfactual.individuals
    np.testing.assert_allclose(found["score"], own)
    np.testing.assert_allclose(found["effect"], other - own, atol=1e-12)


def test_groups_without_a_threshold_are_refused(people):
    model = thresholds(people, "s")
    table = people.assign(s=people.s.mask(pd.RangeIndex(len(people)) < 20, "w"))
    with pytest.raises(cf.InputError, match="'w', which the model never saw"):
        make_scorer(model, table, table, None, None, ["s"])
    with pytest.raises(cf.InputError, match="unclear which column"):
        make_scorer(model, people[NUMBERS], people[NUMBERS], None, None)

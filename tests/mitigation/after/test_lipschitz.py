import numpy as np
import pandas as pd
import pytest
from scipy import optimize
from scipy.spatial.distance import pdist
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression

import causalfair as cf
from causalfair.mitigation import LipschitzSmoother
from tests.mitigation.battery import CHECKS, people


@pytest.mark.slow
@pytest.mark.parametrize("check", CHECKS)
@pytest.mark.parametrize(("estimator", "bound"), [(None, 0.25), (LinearRegression(), 1.5)])
def test_battery(estimator, bound, check):
    check(LipschitzSmoother(estimator, bound=bound, sensitive="s"))


def recorded(n, seed=0):
    return pd.DataFrame(
        np.random.default_rng(seed).normal(size=(n, 3)), columns=["a", "b", "score"]
    )


def test_two_scores_meet_in_the_middle_and_twins_weigh_more():
    X = pd.DataFrame({"a": [0, 0, 0, 1], "score": [0.0, -1, 1, 5]})
    smoother = LipschitzSmoother("score", bound=1, metric="euclidean").fit(X)
    np.testing.assert_allclose(smoother.predict(X), [1, 1, 1, 2], atol=1e-3)


@pytest.mark.parametrize("metric", ["euclidean", "cityblock"])
def test_the_change_is_that_of_a_general_solver(metric):
    X = recorded(25)
    room, (i, j) = 0.5 * pdist(X[["a", "b"]], metric), np.triu_indices(25, 1)
    gaps = optimize.LinearConstraint(np.eye(25)[i] - np.eye(25)[j], -room, room)
    least = optimize.minimize(lambda v: ((v - X.score) ** 2).mean(), np.zeros(25), constraints=gaps)
    smoother = LipschitzSmoother("score", bound=0.5, metric=metric).fit(X)
    assert smoother.change_**2 == pytest.approx(least.fun, rel=2e-3)
    np.testing.assert_allclose(smoother.predict(X), least.x, atol=0.02)


@pytest.mark.parametrize("max_rows", [50, 3000])
def test_the_bound_holds_between_old_and_new_rows(max_rows):
    old, both = recorded(300), pd.concat([recorded(300), 3 * recorded(300, seed=1)])
    smoother = LipschitzSmoother("score", bound=0.4, metric="euclidean", max_rows=max_rows).fit(old)
    ratios = pdist(smoother.predict(both)[:, None]) / pdist(both[["a", "b"]])
    assert ratios.max() == pytest.approx(0.4, rel=1e-6)
    assert smoother.n_rows_smoothed_ == min(max_rows, 300)


def test_a_forest_then_passes_the_audit_and_ignores_the_group():
    X, y = people()
    smoother = LipschitzSmoother(
        RandomForestClassifier(20, random_state=0), bound=0.3, sensitive="s"
    )
    scores = smoother.fit(X, y).predict_proba(X)[:, 1]
    assert not cf.lipschitz_fairness(
        scores, X.drop(columns="s"), bound=0.3
    ).individuals.flagged.any()
    np.testing.assert_array_equal(smoother.predict_proba(X.assign(s="u"))[:, 1], scores)
    assert smoother.score(*people(seed=1)) > 0.7


def test_scores_within_the_bound_stay_as_they_are():
    X, y = people()
    model = LogisticRegression().fit(X[["a", "b"]], y)
    smoother = LipschitzSmoother(model, bound=5, cv="prefit").fit(X)
    np.testing.assert_allclose(smoother.predict_proba(X), model.predict_proba(X[["a", "b"]]))


def test_a_bound_of_zero_gives_everyone_the_mean():
    X = recorded(60)
    np.testing.assert_allclose(
        LipschitzSmoother("score", bound=0).fit(X).predict(X), X.score.mean(), atol=0.03
    )


@pytest.mark.parametrize(
    "settings", [{"bound": None}, {"bound": -1}, {"max_rows": 10**6}, {"cv": 5}]
)
def test_bad_settings_are_named(settings):
    with pytest.raises(cf.InputError, match=next(iter(settings))):
        LipschitzSmoother("score", **{"bound": 1, **settings}).fit(recorded(20))

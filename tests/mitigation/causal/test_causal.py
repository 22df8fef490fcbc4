"""Counterfactually fair prediction, against true counterfactuals and published errors."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.decomposition import FactorAnalysis
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression, RidgeClassifier
from sklearn.metrics import brier_score_loss, root_mean_squared_error
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import causalfair as cf
from causalfair.mitigation import CausalFeatures, CounterfactualAdapter, CounterfactuallyFair
from tests.mitigation.battery import CHECKS, GRAPH, people
from tests.support import LINEAR, linear_table

EXACT = cf.StructuralModel(LINEAR, mechanisms={"a": "linear", "b": "linear"})
METHODS = {
    "classifier": CounterfactuallyFair(LogisticRegression(), GRAPH, n_draws=4),
    "regressor": CounterfactuallyFair(LinearRegression(), cf.OptimalTransport(GRAPH), n_draws=4),
    "adapter": CounterfactualAdapter(cf.StructuralModel(GRAPH), to="u"),
    "latent": CausalFeatures(GRAPH, level=2),
    "residuals": CausalFeatures(GRAPH, level=3),
}


@pytest.mark.slow
@pytest.mark.parametrize("check", CHECKS)
@pytest.mark.parametrize("name", METHODS)
def test_battery(name, check):
    check(METHODS[name])


def scored_table(n=4000, seed=0):
    table = linear_table(n, seed).drop(columns="y")
    return table, 2 * table.a + 3 * table.b + 0.7 * (table.s == "v") + table.z


def mean_effect(fair, X):
    result = cf.counterfactual_fairness(fair, X, fair.engine_, evidence=False)
    return (result.scores["v"] - result.scores["u"]).mean()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("resolving", "left"),
    [
        ((), 0),
        (["a"], 2 + 3 * 0.5),
        ([("s", "b")], 3 * 0.5),
        ([("s", "y")], 0.7),
        ([("b", "y")], 3 * 1),
    ],
)
def test_only_the_effect_along_resolving_paths_is_left(resolving, left):
    X, y = scored_table(20_000)
    fair = CounterfactuallyFair(LinearRegression(), EXACT, resolving=resolving).fit(X, y)
    assert mean_effect(fair, X[:500]) == pytest.approx(left, rel=0.06, abs=1e-9)


@pytest.mark.parametrize(
    "estimator", [HistGradientBoostingClassifier(max_iter=20), RidgeClassifier()]
)
def test_any_classifier_passes_the_audit_without_seeing_the_outcome(estimator):
    table = linear_table()
    fair = CounterfactuallyFair(estimator, EXACT).fit(table, table.y)
    new = linear_table(500, seed=1)
    assert "y" not in fair.feature_names_in_
    assert 0.65 < fair.score(new.drop(columns="y"), new.y) < 0.9
    assert cf.counterfactual_fairness(fair, new, fair.engine_, evidence=False).flagged.empty


def test_every_engine_gives_a_nearly_fair_model(make_engine):
    X, y = scored_table(1500)
    fair = CounterfactuallyFair(LinearRegression(), make_engine(LINEAR)).fit(X, y)
    own = X[X.s == "u"]
    twins = own.assign(s="v", a=own.a + 1, b=own.b + 1)
    assert abs(np.mean(fair.predict(twins) - fair.predict(own))) < 0.1 * 5.7
    assert fair.score(X, y) > 0.7


def test_discrete_mediators_give_equal_means_but_not_equal_people():
    rng = np.random.default_rng(0)
    s = rng.random(4000) < 0.5
    X = pd.DataFrame({"s": s, "m": rng.random(4000) < np.where(s, 0.7, 0.3)})
    graph = cf.CausalGraph("s -> m", sensitive="s")
    fair = CounterfactuallyFair(LinearRegression(), graph, n_draws=256).fit(X, X.m * 1.0)
    scores = pd.Series(fair.predict(X))
    assert np.ptp(scores.groupby(s).mean()) < 0.01
    assert (
        cf.counterfactual_fairness(fair, X, fair.engine_, evidence=False)
        .individuals.effect.abs()
        .max()
        > 0.05
    )


def test_several_classes_and_weights():
    X, merit = people(continuous=True)
    grades = pd.cut(merit, [-np.inf, -1, 1, np.inf], labels=["low", "mid", "high"]).astype(str)
    fair = CounterfactuallyFair(LogisticRegression(), GRAPH, n_draws=4)
    plain = fair.fit(X, grades).predict_proba(X)
    weighted = fair.fit(X, grades, sample_weight=np.where(grades == "mid", 5, 1)).predict_proba(X)
    assert list(fair.classes_) == ["high", "low", "mid"]
    np.testing.assert_allclose(plain.sum(axis=1), 1)
    assert weighted[:, 2].mean() > plain[:, 2].mean() + 0.2


def test_a_proxy_outside_the_graph_is_named():
    X, y = scored_table(500)
    with pytest.warns(cf.AuditWarning, match="'postcode'"):
        CounterfactuallyFair(LinearRegression(), EXACT).fit(X.assign(postcode=X.s + "1"), y)


def fair_and_plain(world, seed=0):
    train, rng = world.sample(5000, seed), np.random.default_rng(seed + 1)
    y = rng.random(5000) < world.score(train)
    learner = make_pipeline(StandardScaler(), LogisticRegression())
    fair = CounterfactuallyFair(learner, cf.CausalGraph(world.edges, sensitive="s")).fit(train, y)
    return fair, learner.fit(train, y), train, y


CONTINUOUS_WORLDS = ["linear", "curved", "spread", "skewed"]


def effect_left(world):
    new = world.sample(2000, 1000)
    twins = world.flip(new, np.random.default_rng(0))
    fair, plain = (
        root_mean_squared_error(model.predict_proba(new)[:, 1], model.predict_proba(twins)[:, 1])
        for model in fair_and_plain(world)[:2]
    )
    return fair / plain


@pytest.mark.parametrize("name", CONTINUOUS_WORLDS)
def test_a_tenth_of_the_true_effect_at_most_is_left(worlds, name):
    assert effect_left(worlds["WORLDS"][name]) <= 0.1


def brier_scores(world):
    """In the linear world: the fair model's, and that of one given the true noise terms."""

    def noise(d):
        return np.column_stack([d.z, d.a - 0.5 * d.z + d.s, d.b - 0.7 * d.a + 0.5 * d.s])

    fair, _, train, y = fair_and_plain(world)
    new = world.sample(10_000, 1000)
    truth = np.random.default_rng(5).random(len(new)) < world.score(new)
    best = LogisticRegression().fit(noise(train), y).predict_proba(noise(new))[:, 1]
    return brier_score_loss(truth, fair.predict_proba(new)[:, 1]), brier_score_loss(truth, best)


def test_it_predicts_as_well_as_the_true_noise_does(worlds):
    fair, best = brier_scores(worlds["WORLDS"]["linear"])
    assert fair <= 1.05 * best


def test_the_adapter_moves_by_the_path_coefficients_and_keeps_the_table():
    table = linear_table(20_000)
    moved = CounterfactualAdapter(EXACT, to="v").fit_transform(table)
    assert moved.index.equals(table.index)
    assert moved.dtypes.equals(table.dtypes)
    pd.testing.assert_frame_equal(moved[table.s == "v"], table[table.s == "v"])
    shift = (moved[["z", "a", "b"]] - table[["z", "a", "b"]])[table.s == "u"]
    np.testing.assert_allclose(shift, np.tile([0, 1, 1], (len(shift), 1)), atol=0.05)
    assert moved.y[table.s == "u"].mean() > table.y[table.s == "u"].mean() + 0.2


def test_the_adapter_keeps_the_shares_of_categories():
    X = people(4000)[0]
    moved = CounterfactualAdapter(GRAPH, to="v").fit_transform(X)
    shares = pd.crosstab(X.s, moved.c, normalize="index")
    assert shares.diff().abs().max(axis=None) < 0.03
    assert moved.c[X.s == "v"].equals(X.c[X.s == "v"])


def test_level_one_keeps_only_non_descendants():
    table = linear_table()
    features = CausalFeatures(LINEAR, level=1).fit_transform(table.assign(stray=1))
    pd.testing.assert_frame_equal(features, table[["z"]])
    with pytest.raises(cf.InputError, match="level=2"):
        CausalFeatures(GRAPH, level=1).fit(people()[0])


def test_level_three_gives_least_squares_residuals():
    table = linear_table()
    parents = np.column_stack([table.s == "v", table.a])
    residual = table.b - LinearRegression().fit(parents, table.b).predict(parents)
    features = CausalFeatures(LINEAR, level=3).fit_transform(table)
    assert list(features) == ["z", "a_residual", "b_residual"]
    np.testing.assert_allclose(features.b_residual, residual, atol=1e-6)


def test_level_two_agrees_with_factor_analysis_within_groups():
    rng = np.random.default_rng(0)
    s, trait = rng.random(3000) < 0.5, rng.normal(size=3000)
    values = np.outer(trait, [1, 0.7, 0.5]) + np.outer(s, [1, -1, 2]) + rng.normal(size=(3000, 3))
    X = pd.DataFrame(values, columns=list("abc")).assign(s=s)
    graph = cf.CausalGraph("s -> {a b c}", sensitive="s")
    latent = CausalFeatures(graph, level=2).fit_transform(X)["latent"]
    centred = X[list("abc")] - X.groupby("s").transform("mean")
    peer = FactorAnalysis(1, tol=1e-6, svd_method="lapack").fit_transform(centred)[:, 0]
    np.testing.assert_allclose(latent, peer * np.sign(peer @ trait), atol=0.03)


def kusner_errors(law):
    folder = Path(os.environ["CAUSALFAIR_DATA"])
    split = folder / "kusner_test_rows.txt"
    if not split.is_file():
        pytest.skip("needs kusner_test_rows.txt, the paper's test rows, in CAUSALFAIR_DATA")
    ids = pd.read_csv(folder / "law_data.csv", index_col=0)
    law = law.set_axis(ids.index)[ids.region_first != "PO"]
    X, y = law[["race", "sex", "UGPA", "LSAT"]].assign(LSAT=law.LSAT.round()), law.ZFYA
    held_out = X.index.isin(np.loadtxt(split))
    graph = cf.CausalGraph(
        "{race sex} -> {UGPA LSAT ZFYA}", sensitive=["race", "sex"], outcome="ZFYA"
    )

    def error(features, *steps):
        model = make_pipeline(*steps, LinearRegression()).fit(features[~held_out], y[~held_out])
        return root_mean_squared_error(y[held_out], model.predict(features[held_out]))

    return [
        error(pd.get_dummies(X, drop_first=True)),
        error(X[["UGPA", "LSAT"]]),
        error(X, CausalFeatures(graph, level=3)),
        error(X, CausalFeatures(graph, level=2, families={"LSAT": "poisson"})),
    ]


@pytest.mark.slow
def test_kusner_errors(public):
    errors = kusner_errors(public("law-race").data)
    np.testing.assert_allclose(errors[:3], [0.873, 0.894, 0.918], atol=0.002)
    assert errors[3] == pytest.approx(0.929, abs=0.01)

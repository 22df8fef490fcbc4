"""Published figures, and known faults of other tools, on the public data."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import causalfair as cf
from tests.support import ENGINES, PUBLIC, usual_model


def test_propublica_error_rates(public):
    data = public("compas").data
    rates = cf.group_fairness(
        data["two_year_recid"],
        data["decile_score"] >= 5,
        sensitive_features=data["race"],
        favorable="low",
    ).by_group
    published = [[0.4485, 0.2799], [0.2345, 0.4772]]
    found = rates.loc[["African-American", "Caucasian"], ["fpr", "fnr"]]
    np.testing.assert_allclose(found, published, atol=5e-5)


def test_disparate_impact_intervals_of_besse_et_al(public):
    data = public("adult").data
    data = data[~data.eq("Unknown").any(axis=1)].query("occupation != 'Armed-Forces' and age != 17")
    assert len(data) == 44_715
    for groups, published in (
        (data["sex"], [0.3666, 0.3490, 0.3842]),
        (data["race"] == "White", [0.6013, 0.5658, 0.6369]),
    ):
        result = cf.group_fairness(None, data["income"], sensitive_features=groups)
        found = result.disparities.loc["selection_rate", ["ratio", "ratio_low", "ratio_high"]]
        np.testing.assert_allclose(found.iloc[0], published, atol=5e-5)


@pytest.mark.parametrize(
    ("column", "size", "published"), [("non_white", 3506, 231), ("female", 9537, 56)]
)
def test_counterfactual_situation_testing(public, column, size, published):
    law = public("law-race").data
    data = law.assign(
        LSAT=law["LSAT"].round(), female=law["sex"] == "Female", non_white=law["race"] != "White"
    )

    def admitted(d):
        return 0.6 * d.UGPA.round(3).clip(0, 4) + 0.4 * d.LSAT.round(3).clip(10, 48) >= 20.8

    graph = cf.CausalGraph("{female non_white} -> {UGPA LSAT}", sensitive=column)
    engine = cf.StructuralModel(graph, mechanisms={"UGPA": "linear", "LSAT": "linear"})
    people = cf.counterfactual_fairness(
        admitted, data, engine, to=False, evidence=False
    ).individuals
    assert data[column].sum() == size
    assert people["harmed"].sum() == published


def law_school_effects(law, make_engine):
    """Mean effects on Black students: the aware model, the unaware one, and race alone."""
    data = law[law["race"].isin(["Black", "White"])]
    edges = "race -> {UGPA LSAT ZFYA}; UGPA -> {LSAT ZFYA}; LSAT -> ZFYA"
    engine = make_engine(cf.CausalGraph(edges, sensitive="race", outcome="ZFYA")).fit(data)

    def aware(d):
        white = d.race == "White"
        return expit(-5.004967 + 1.228233 * white + 0.499737 * d.UGPA + 0.059558 * d.LSAT)

    def unaware(d):
        return expit(-4.558633 + 0.570397 * d.UGPA + 0.072937 * d.LSAT)

    black = data[data["race"] == "Black"]
    return [
        cf.counterfactual_fairness(model, black, engine, resolving=held, evidence=False)
        .individuals["effect"]
        .mean()
        for model, held in ((aware, ()), (unaware, ()), (aware, ["UGPA", "LSAT"]))
    ]


@pytest.mark.slow
def test_mean_effects_of_fernandes_machado_et_al(public, make_engine):
    aware, unaware, race_alone = law_school_effects(public("law-race").data, make_engine)
    assert aware == pytest.approx(0.373, abs=0.001)
    assert unaware == pytest.approx(0.182, abs=0.001)
    assert race_alone == pytest.approx(0.216, abs=5e-4)


def adult_share_gaps(data, engine):
    """Women sent to men, less men weighted to the women's ages."""

    def traits(d):
        marital = pd.get_dummies(d["marital_status"])
        return marital.assign(forty=d["hours_per_week"] == 40, no_gain=d["capital_gain"] == 0) * 1.0

    women, men = (data[data["sex"] == sex] for sex in ("Female", "Male"))
    by_age = traits(men).groupby(men["age"]).mean().reindex(women["age"])
    return traits(engine.sample(women, "Male", n_draws=16)).mean() - by_age.mean()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["structural", "exact"])
def test_adult_women_come_to_resemble_men_of_their_age(public, fitted_on, name):
    gaps = adult_share_gaps(public("adult").data, fitted_on("adult", name))
    assert gaps.abs().max() < 0.01, gaps


@pytest.mark.slow
@pytest.mark.parametrize(
    ("dataset", "column", "to"),
    [("compas", "priors_count", "Caucasian"), ("adult", "capital_gain", "Female")],
)
def test_counts_stay_valid_and_zeros_stay_a_point_mass(public, fitted_on, dataset, column, to):
    data = public(dataset).data
    moved = fitted_on(dataset, "structural").sample(data.head(5000), to, n_draws=8)[column]
    assert moved.min() == 0
    assert moved.dtype == data[column].dtype
    target = data.loc[data[public(dataset).graph.sensitive[0]] == to, column]
    assert (moved == 0).mean() == pytest.approx((target == 0).mean(), abs=0.04)


def verdicts_by_seed(dataset, engine, rows, n_seeds=6):
    model, runs = usual_model(dataset), []
    for seed in range(n_seeds):
        engine = engine.set_params(random_state=seed).fit(dataset.data)
        runs.append(cf.counterfactual_fairness(model, rows, engine, evidence=False).individuals)
    assert len({run["effect"].sum() for run in runs}) == n_seeds, "each seed has its own draws"
    return np.array([r["flagged"] for r in runs]), np.array([r["borderline"] for r in runs])


@pytest.mark.slow
def test_compas_flags_hardly_depend_on_the_seed(public):
    compas = public("compas")
    flagged, _ = verdicts_by_seed(compas, cf.StructuralModel(compas.graph), compas.data)
    assert flagged.all(axis=0).sum() >= 0.95 * flagged.any(axis=0).sum() > 100


@pytest.mark.slow
def test_adult_verdicts_that_vary_are_marked_borderline(public):
    adult = public("adult")
    flagged, borderline = verdicts_by_seed(
        adult, cf.StructuralModel(adult.graph), adult.data.head(8000)
    )
    varies = flagged.any(axis=0) & ~flagged.all(axis=0)
    assert varies.sum() > 20
    assert borderline[:, varies].mean(axis=1).min() >= 0.9
    assert borderline.mean(axis=1).max() < 0.1


@pytest.mark.slow
@pytest.mark.parametrize("name", PUBLIC)
def test_default_audit_runs_on_the_data_as_loaded(public, name):
    dataset = public(name)
    model = usual_model(dataset)
    report = cf.audit(model, dataset.data, dataset.graph)
    scores = model.predict_proba(dataset.data[dataset.features])[:, 1]
    np.testing.assert_allclose(report.counterfactual.individuals["score"], scores)
    assert 0.01 < len(report.flagged) / len(scores) < 0.99
    assert report.skipped == {}
    if name != "law-sex":
        assert report.evidence.p_value < 1e-4
        assert len(report.flagged) > report.evidence.noise_flagged
    assert report.counterfactual.individuals.notna().all(axis=None)
    explanation = report.explain(report.flagged.index[0])
    assert explanation.contributions.sum() == pytest.approx(report.flagged["effect"].iloc[0])


@pytest.mark.slow
@pytest.mark.parametrize("name", ENGINES)
def test_twins_agree_and_nobody_depends_on_the_batch(public, fitted_on, name):
    compas = public("compas")
    model, engine = usual_model(compas), fitted_on("compas", name)
    whole = cf.counterfactual_fairness(model, compas.data, engine, evidence=False).individuals
    twins = whole.groupby([compas.data[c] for c in compas.features], observed=True)
    assert twins.size().max() > 20
    assert twins[["flagged", "effect"]].nunique().max(axis=None) == 1
    fewer = cf.counterfactual_fairness(
        model, compas.data.iloc[1:], engine, evidence=False
    ).individuals
    pd.testing.assert_frame_equal(fewer, whole.iloc[1:], rtol=1e-9, atol=1e-9)

"""Codes, clusters, training rows and explicit rules. tests/benchmarks/ordinary.py has more runs."""

import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.special import expit
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression

import causalfair as cf


def people(seed, n=900, share=0.4, shift=0.0):
    rng = np.random.default_rng(seed)
    group = np.where(rng.random(n) < share, "b", "a")
    noise = rng.normal(size=(2, n))
    return pd.DataFrame({"s": group, "x": noise[0] - shift * (group == "b"), "w": noise[1]})


def rule(rows):
    return rows["x"] + 0.5 * rows["w"] > 0


def ask(model, data, **options):
    return cf.counterfactual_fairness(model, data, sensitive="s", **options)


def in_districts(seed, shift=0.0, n=1200):
    """A district's wealth drives both the group and the input, and its code says nothing of it."""
    rng = np.random.default_rng(seed)
    district, wealth = rng.integers(30, size=n), rng.normal(size=30)
    in_b = rng.random(n) < expit(-1.5 * wealth[district])
    x = wealth[district] + rng.normal(size=n) - shift * in_b
    return pd.DataFrame({"s": np.where(in_b, "b", "a"), "code": 100 + 3 * district, "x": x})


def panel(seed, shift=0.0, n=250, years=4):
    data = people(seed, n, shift=shift).rename_axis("person")
    data = data.loc[data.index.repeat(years)].reset_index()
    data[["x", "w"]] += 0.2 * np.random.default_rng(seed).normal(size=(len(data), 2))
    return data


def test_a_code_stored_as_a_number_is_adjusted_for_by_level():
    results = [
        ask(lambda d: d.x > 0, in_districts(seed), confounders=["code"]) for seed in range(5)
    ]
    assert sum(result.evidence.found for result in results) <= 1


def on_a_map(seed, shift=0.0, n=4000):
    """Group b is commoner in the poorer patches of a map."""
    rng = np.random.default_rng(seed)
    north, east, noise = rng.normal(size=(3, n))
    poor = expit(3 * np.sin(3 * north) * np.cos(3 * east + 1))
    in_b = rng.random(n) < 0.25 + 0.5 * poor
    x = 0.75 - 1.5 * poor - shift * in_b + noise
    return pd.DataFrame({"s": np.where(in_b, "b", "a"), "north": north, "east": east, "x": x})


@pytest.mark.slow
def test_coordinates_are_adjusted_for_together():
    def found(seed, shift=0.0):
        data = on_a_map(seed, shift)
        return ask(lambda d: d.x > 0, data, confounders=["north", "east"]).evidence.found

    assert sum(map(found, range(6))) <= 1
    assert found(0, shift=0.3)


def test_the_size_of_an_effect_does_not_depend_on_a_codes_dtype():
    data = in_districts(0, shift=0.5)
    numbers, labels = (
        ask(lambda d: d.x, each, confounders=["code"]).expected.loc["b", "mean_effect"]
        for each in (data, data.astype({"code": str}).assign(code=lambda d: "d" + d.code))
    )
    assert numbers == pytest.approx(labels, abs=1e-4)
    assert numbers == pytest.approx(0.5, abs=0.15)


def test_a_batch_may_hold_a_code_that_training_lacked():
    data = in_districts(0, shift=0.5)
    engine = ask(lambda d: d.x, data, confounders=["code"]).engine
    effects = cf.counterfactual_fairness(lambda d: d.x, data.head().assign(code=7), engine)
    assert effects.individuals["effect"].abs().between(0.2, 0.8).all()


def test_a_clustered_interval_agrees_with_statsmodels():
    data = panel(0, shift=0.6)
    result = ask(lambda d: d.x, data)
    assert "'person'" in next(note for note in result.notes if note.kind == "clusters")
    design = sm.add_constant((data["s"] == "b") * 1.0)
    fit = sm.OLS(data["x"], design).fit(cov_type="cluster", cov_kwds={"groups": data["person"]})
    low, high = result.expected.loc["b", ["mean_effect_low", "mean_effect_high"]]
    assert high - low == pytest.approx(2 * 1.96 * fit.bse.iloc[1], rel=0.08)
    alone = ask(lambda d: d.x, data, cluster=False).expected.loc["b"]
    assert alone["mean_effect_high"] - alone["mean_effect_low"] < 0.65 * (high - low)


def test_a_repeated_index_is_the_cluster_in_every_part_of_the_report():
    data = panel(1, shift=1.0)
    by_column = cf.audit(rule, data, sensitive="s", cluster="person")
    by_index = cf.audit(rule, data.set_index("person"), sensitive="s")
    pd.testing.assert_frame_equal(by_column.expected, by_index.expected)
    pd.testing.assert_frame_equal(by_column.group.by_group, by_index.group.by_group)
    independent = cf.audit(rule, data, sensitive="s", cluster=False)
    assert not independent.group.by_group.equals(by_column.group.by_group)
    assert by_index.explain(by_index.flagged.index[0]).standing == "flagged"
    assert by_index.lipschitz is not None
    assert "<html" in by_index.to_html(max_people=2)


def test_clusters_reach_a_dask_audit_and_a_reused_engine():
    data = panel(2, shift=0.8)
    report = cf.audit(rule, data, sensitive="s")
    lazy = cf.audit(rule, dd.from_pandas(data, npartitions=3), sensitive="s")
    pd.testing.assert_frame_equal(lazy.expected, report.expected)
    pd.testing.assert_frame_equal(lazy.group.by_group, report.group.by_group)
    batch = cf.counterfactual_fairness(rule, data.head(40), report.engine)
    assert batch.evidence.p_value == report.evidence.p_value
    assert batch.individuals["flagged"].equals(report.individuals["flagged"].head(40))
    assert [note.kind for note in batch.cautions] == ["assumed_graph"]


@pytest.mark.slow
def test_repeated_people_raise_no_false_alarms():
    assert sum(ask(rule, panel(seed)).evidence.found for seed in range(30)) <= 3


def test_a_forest_on_its_training_rows_gets_a_caution_and_blames_no_favoured_group():
    data, other = people(0, shift=0.6), people(1, shift=0.6)
    y = np.random.default_rng(7).random(len(data)) < expit(1.2 + data["x"])
    forest = RandomForestClassifier(40, random_state=0).fit(data[["x", "w"]], y)
    result = ask(forest, data)
    assert "memorised" in [note.kind for note in result.cautions]
    assert result.expected.loc["a", "harmed_low"] == result.summary().loc["a", "harmed"] == 0
    assert "memorised" not in [note.kind for note in ask(forest, other).cautions]


def test_without_evidence_nobody_is_listed_and_a_letter_says_so_first():
    data = people(3).assign(s=np.random.default_rng(3).choice(list("pqrs"), 900))
    report = cf.audit(lambda d: np.sin(25 * d.x) + d.w > 0, data, sensitive="s")
    assert not report.evidence.found
    assert report.evidence.noise_flagged > 30
    assert report.flagged.empty
    assert len(report.to_csv().splitlines()) == 1
    letter = report.explain(report.individuals["flip_probability"].idxmax()).finding
    assert letter.startswith("This person is not flagged")
    assert "99%" not in letter


@pytest.mark.parametrize("seed", range(3))
def test_a_small_penalty_on_the_label_is_found_and_counted_exactly(seed):
    def model(rows):
        return expit(rows.x + rows.w - 0.15 * (rows.s == "b"))

    data = people(seed, 500, share=0.2)
    result = ask(model, data, threshold=0.5)
    swapped = data.assign(s=np.where(data.s == "a", "b", "a"))
    flips = (model(data) > 0.5) != (model(swapped) > 0.5)
    assert result.evidence.p_value == 0
    assert result.evidence.label_decides == flips.sum()
    assert f"alone decides for {flips.sum()} people" in result.finding
    assert result.expected.loc["b", "harmed"] == pytest.approx(flips[data.s == "b"].sum())
    assert flips[result.flagged.index].all()


def test_a_handful_who_are_refused_by_name_are_found():
    data = people(0)
    data.loc[:5, "s"] = "c"
    result = ask(lambda d: (d.x > -1) & (d.s != "c"), data)
    assert result.expected.loc["c", "harmed"] == (data.x[:6] > -1).sum()
    assert "in group c" in result.finding


def test_a_small_group_that_is_favoured_by_name_is_the_comparison():
    data = people(0)
    data.loc[:24, "s"] = "c"
    result = ask(lambda d: d.x + 1.0 * (d.s == "c") > 0, data)
    truth = (data.x.between(-1, 0) & (data.s != "c")).sum()
    assert result.expected["harmed"].sum() == pytest.approx(truth)
    assert result.evidence.harm_ruled_out >= truth
    assert set(result.individuals["counterfactual_group"][25:]) == {"c"}


def test_a_label_that_only_offsets_other_columns_is_no_evidence():
    result = ask(lambda d: d.x + 0.8 * (d.s == "b") > 0, people(1, 2000, shift=0.8))
    assert not result.evidence.found
    assert result.evidence.label_offsets
    assert result.evidence.label_decides > 400
    assert "offsetting" in result.finding
    assert result.flagged.empty


def test_a_corrected_model_is_cleared():
    data = people(2, shift=0.8).assign(y=lambda d: d.x + d.w > 0)
    graph = cf.CausalGraph("s -> {x w}", sensitive="s")
    model = cf.mitigation.CounterfactuallyFair(LogisticRegression(), graph)
    result = cf.counterfactual_fairness(model.fit(data[["s", "x", "w"]], data.y), data, graph)
    assert not result.evidence.found


def test_people_are_not_named_in_regions_where_the_group_has_no_effect():
    right = named = 0
    for seed in range(4):
        data = people(seed, 1500).assign(
            region=np.random.default_rng(seed).choice(list("ABCDEFGHIJ"), 1500)
        )
        here = data["region"].isin(["A", "B"])
        data["x"] -= 1.1 * (here & (data.s == "b"))
        flagged = ask(rule, data, confounders=["region"]).individuals["flagged"]
        right, named = right + here[flagged].sum(), named + flagged.sum()
    assert right > 0.85 * named > 0


def test_harm_through_gaps_names_nobody_by_chance_shifts():
    for seed in range(4):
        data = people(seed, 1500)
        lacking = np.random.default_rng(seed + 9).random(1500) < np.where(data.s == "b", 0.35, 0.2)
        result = ask(
            lambda d: d.x.fillna(-3) + 0.3 * d.w > -0.5, data.assign(x=data.x.mask(lacking))
        )
        assert result.evidence.found
        assert result.flagged.empty


def test_bands_below_a_step_are_not_shown_as_harmed():
    data = people(0, 1500).assign(s=np.random.default_rng(5).integers(20, 70, 1500))
    data["x"] -= 0.7 * (data["s"] >= 55)
    result = ask(rule, data, continuous=True)
    assert (result.expected["harmed_low"] > 0).tolist() == [False] * 3 + [True] * 2
    assert (result.summary()["harmed"] <= result.expected["harmed_high"]).all()


def test_a_middle_group_is_compared_with_the_better_treated_and_not_the_largest():
    sizes = {"low": 900, "middle": 200, "top": 300}
    data = people(0, 1400).assign(s=np.repeat(list(sizes), list(sizes.values())))
    data["x"] += data["s"].map({"low": -0.8, "middle": 0, "top": 0.25})
    result = ask(rule, data)
    assert result.expected.loc["middle", "comparison_group"] == "top"
    own = result.expected["comparison_group"][data["s"]].to_numpy()
    assert (result.individuals["counterfactual_group"] == own).all()
    assert result.explain(900).counterfactual_group == "top"


def test_a_gap_that_passes_only_along_accepted_paths_is_no_evidence():
    data = people(0, 1500, shift=1.0)
    data["w"] += np.tanh(2 * data["x"])
    graph = cf.CausalGraph("s -> x -> w; s -> w", sensitive="s")
    assert cf.counterfactual_fairness(rule, data, graph).evidence.found
    assert not cf.counterfactual_fairness(rule, data, graph, resolving=["x"]).evidence.found


def test_the_likeliest_of_three_classes_is_the_decision():
    data = people(0, shift=0.8)
    y = np.where(
        data.x + np.random.default_rng(1).normal(size=900) < 0, "no", ["yes", "wait"] * 450
    )
    model = LogisticRegression().fit(data[["x", "w"]], y)
    report = cf.audit(model, data, sensitive="s", pos_label="yes")
    own = model.predict(data[["x", "w"]]) == "yes"
    assert report.group.impact["favorable"].sum() == own.sum()
    np.testing.assert_allclose(
        report.individuals["score"], model.predict_proba(data[["x", "w"]])[:, 2]
    )
    moved = model.predict(report.engine.counterfactual(data, "a")[["x", "w"]]) == "yes"
    assert ((report.individuals["flip_probability"] == 1) == (own != moved))[data.s == "b"].all()
    assert report.evidence.found


def test_a_pickle_keeps_no_unused_numeric_identifier():
    data = people(0, 300, shift=1.0).assign(ssn=123_450_000 + 7 * np.arange(300))
    content = pickle.dumps(cf.audit(rule, data, sensitive="s"))
    assert data["ssn"].to_numpy()[5].tobytes() not in content
    assert len(pickle.loads(content).flagged) > 0

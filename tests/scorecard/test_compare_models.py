import pickle

import numpy as np
import pytest
from fairlearn import metrics
from scipy.special import expit
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import accuracy_score, f1_score, make_scorer, r2_score, roc_auc_score

import causalfair as cf
from tests.benchmarks.scorecard import GRAPH, coverage, current, jagged, milder, population

DATA = population(1500, 0)


@pytest.fixture(scope="module")
def engine():
    return cf.StructuralModel(GRAPH).fit(DATA)


@pytest.fixture(scope="module")
def result(engine):
    models = {"current": current, "new": milder, "again": current}
    return cf.compare_models(models, DATA, engine, threshold=0.5)


def test_a_model_differs_from_itself_by_exactly_zero(result):
    assert (result.differences.loc["again"] == 0).all(axis=None)
    assert "again" not in set(result.people["model"])
    assert "to 'again', nothing changes" in result.finding


def test_the_figures_are_those_of_peers_and_of_the_audit(result, engine):
    row, decided, groups = result.table.loc["new"], milder(DATA) > 0.5, DATA["s"]
    audit = cf.counterfactual_fairness(milder, DATA, engine, threshold=0.5)
    assert row["accuracy"] == pytest.approx((decided == DATA["y"]).mean())
    assert row["roc_auc"] == pytest.approx(roc_auc_score(DATA["y"], milder(DATA)))
    assert row["harmed"] == pytest.approx(audit.individuals["harmed"].mean())
    harmed = audit.expected["harmed"]
    assert row["counterfactual_harm"] == pytest.approx(harmed.sum() / len(DATA))
    by_group = result.by_group.loc["new"]
    assert (by_group["counterfactual_harm"] * by_group["n"]).tolist() == pytest.approx(harmed)
    for name, peer in [
        ("impact_ratio", metrics.demographic_parity_ratio),
        ("equalized_odds", metrics.equalized_odds_difference),
    ]:
        assert row[name] == pytest.approx(peer(DATA["y"], decided, sensitive_features=groups))
    change = result.differences.loc["new", "difference"]
    assert change.tolist() == pytest.approx((row - result.table.loc["current"])[change.index])


def test_it_lists_who_gains_and_who_loses(result):
    before, after = current(DATA) > 0.5, milder(DATA) > 0.5
    assert list(result.people.index) == list(DATA.index[before != after])
    assert result.people["gains"].equals(after[before != after].rename("gains"))
    assert result.by_group.at[("new", 0), "gain"] == (after & ~before & (DATA["s"] == 0)).sum()


def test_it_shows_itself(result):
    again = pickle.loads(pickle.dumps(result))
    assert "the impact ratio goes from" in repr(again)
    assert "(better)" in again.finding
    assert "<table" in again._repr_html_()
    assert len(again.plot().get_yticks()) == len(again.differences.loc["new"])


def test_a_low_score_turns_gains_into_losses(engine, result):
    models = {"current": lambda d: 1 - current(d), "new": lambda d: 1 - milder(d)}
    low = cf.compare_models(models, DATA, engine, threshold=0.5, favorable="low", evidence=False)
    for name in ("impact_ratio", "counterfactual_harm"):
        assert low.table[name].tolist() == pytest.approx(result.table[name][:2])
    assert low.people["gains"].equals(result.people["gains"])


@pytest.mark.slow
def test_the_one_line_form_takes_gaps_thresholds_and_any_scoring():
    data = DATA.assign(a=DATA["a"].mask(DATA.index % 9 == 0), y=DATA["y"].map({0: "n", 1: "p"}))
    model = HistGradientBoostingClassifier(max_iter=5).fit(data[["a", "z"]], data["y"])
    data.loc[:149, "y"] = None
    found = cf.compare_models(
        {"strict": model, "lenient": model},
        data,
        sensitive="s",
        outcome="y",
        pos_label="p",
        threshold={"lenient": 0.45},
        scoring=make_scorer(f1_score, pos_label="n"),
        n_draws=8,
    )
    known = data.dropna(subset="y")
    peer = f1_score(known["y"], model.predict(known[["a", "z"]]), pos_label="n")
    assert found.table.at["strict", "score"] == pytest.approx(peer)
    assert len(found.people)
    assert found.people["gains"].all()
    assert {"assumed_graph", "missing_outcome"} <= {note.kind for note in found.notes}


def test_prices_are_compared_without_a_decision(engine):
    data = DATA.assign(y=2 * DATA["a"] + DATA["z"])
    models = {"current": lambda d: 2 * d["a"] + d["z"], "new": lambda d: d["a"] + d["z"]}
    found = cf.compare_models(models, data, engine, favorable="low", evidence=False)
    change = found.differences.loc["new", "difference"]
    assert change["weak_demographic_parity"] == pytest.approx(
        -np.ptp(data.groupby("s")["a"].mean())
    )
    assert change["counterfactual_effect"] == pytest.approx(-1, abs=0.15)
    assert change["r2"] == pytest.approx(r2_score(data["y"], data["a"] + data["z"]) - 1)
    assert found.people["gains"].equals(data["a"].gt(0).rename("gains"))


@pytest.mark.parametrize(
    ("models", "options", "message"),
    [
        ([current, milder], {}, "must be a dict"),
        ({"a": current, "b": milder}, {"threshold": {"c": 0.5}}, "names 'c'"),
        ({"a": current, "b": milder}, {"threshold": {"a": 0.5}}, "'b' makes no decision"),
        ({"a": current, "b": milder}, {"scoring": "accuracy"}, "without a `threshold`"),
    ],
)
def test_bad_input_is_refused(engine, models, options, message):
    with pytest.raises((cf.InputError, cf.InputTypeError), match=message):
        cf.compare_models(models, DATA, engine, evidence=False, **options)


@pytest.mark.slow
def test_paired_intervals_cover_the_truth():
    found = coverage("clusters", 6).to_numpy()
    assert np.nanmean(found) >= 0.92
    assert np.nanmin(found) >= 0.65


def test_a_fair_model_names_nobody_and_counts_next_to_nobody(engine):
    models = {"current": current, "fair": jagged}
    fair = cf.compare_models(models, DATA, engine, threshold=0.5).table.loc["fair"]
    assert fair["harmed"] == fair["counterfactual_harm_low"] == 0
    assert fair["counterfactual_harm"] < 0.01


def test_it_says_when_models_get_other_comparison_groups():
    data = DATA.assign(s=np.arange(len(DATA)) % 3)
    models = {
        name: lambda d, g=g: expit(d["z"] + (d["s"] == g)) for name, g in (("x", 1), ("y", 2))
    }
    found = cf.compare_models(models, data, GRAPH, threshold=0.5, n_draws=8)
    assert found.by_group["comparison_group"].xs(0, level="group").tolist() == [1, 2]
    (note,) = (note for note in found.notes if note.kind == "comparison_groups")
    assert note.severity == "caution"


def test_weights_and_unknown_groups_are_taken_as_by_an_audit():
    data = DATA.assign(w=np.exp(DATA["z"] / 2), s=DATA["s"].mask(DATA.index < 120))
    options = {"threshold": 0.5, "sample_weight": "w", "unknown": "exclude", "evidence": False}
    found = cf.compare_models({"current": current, "new": milder}, data, GRAPH, **options)
    known = data.dropna()
    given = {"y_true": known["y"], "y_pred": milder(known) > 0.5, "sample_weight": known["w"]}
    peer = metrics.demographic_parity_ratio(sensitive_features=known["s"], **given)
    assert found.table.at["new", "impact_ratio"] == pytest.approx(peer)
    assert found.table.at["new", "accuracy"] == pytest.approx(accuracy_score(**given))


def test_a_continuous_attribute_is_compared_in_bands():
    models = {"current": current, "new": lambda d: expit(d["a"] - 0.5)}
    options = {"sensitive": "z", "continuous": "z", "bands": 3, "threshold": 0.5, "evidence": False}
    found = cf.compare_models(models, DATA, **options)
    assert len(found.by_group.loc["new"]) == 3
    assert found.differences.at[("new", "impact_ratio"), "difference_low"] > 0.3

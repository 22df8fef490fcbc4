"""Grades: of a score, of a classifier, and of a recorded column."""

import json
import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

import causalfair as cf
from causalfair.inputs.notes import of_kind
from tests.benchmarks.decisions import KINDS
from tests.hiring import GRADES, GRAPH, ROLES, grade, population, score

DATA, FAIR = population(700, effect=0.9)
DATA["given"] = grade(DATA)
INPUTS = ["skill", "test", "age"]
CLASSIFIER = LogisticRegression(C=100).fit(DATA[INPUTS], DATA["given"])
ENGINE = cf.StructuralModel(GRAPH).fit(DATA)
CUTS = [0.35, 0.6]


@pytest.fixture(scope="module")
def report():
    return cf.audit(score, DATA, ENGINE, threshold=CUTS, grades=GRADES)


def test_two_grades_are_the_plain_audit():
    plain = cf.counterfactual_fairness(score, DATA, ENGINE, threshold=0.6)
    labels = cf.counterfactual_fairness(
        lambda rows: np.where(score(rows) > 0.6, "yes", "no"), DATA, ENGINE, grades=["no", "yes"]
    )
    counts = plain.expected.columns.drop(plain.expected.filter(like="effect").columns)
    pd.testing.assert_frame_equal(labels.expected[counts], plain.expected[counts], rtol=0.02)
    assert labels.evidence.found == plain.evidence.found
    assert set(labels.flagged.index) == set(plain.flagged.index)
    assert labels.transitions.loc[("B", "no"), "yes"] == pytest.approx(
        plain.transitions.loc[("B", "unfavourable"), "favourable"]
    )


def test_transitions_hold_everyone_and_add_up_to_the_counts(report):
    truth = pd.crosstab([DATA["group"], DATA["given"]], grade(FAIR)).loc["B"]
    for group, row in report.expected.iterrows():
        moves = report.transitions.loc[group]
        sizes = DATA.loc[DATA["group"] == group, "given"].value_counts()
        assert moves.sum(axis=1).to_dict() == pytest.approx(sizes.to_dict())
        assert np.triu(moves, 1).sum() == pytest.approx(row["harmed"])
        assert np.tril(moves, -1).sum() == pytest.approx(row["favored"])
    assert (report.transitions.loc["B"] - truth).abs().max().max() < 20
    assert "a better grade" in report.finding


def test_a_move_of_several_grades_counts_once():
    cuts = np.linspace(0.05, 0.95, 19)
    real, moved = (np.searchsorted(cuts, score(each)) for each in (DATA, FAIR))
    row = cf.counterfactual_fairness(score, DATA, ENGINE, threshold=cuts).expected.loc["B"]
    assert (moved - real).sum() > 2 * row["n"]
    assert row["harmed"] == pytest.approx((moved > real).sum(), rel=0.05)
    assert row["harmed_high"] <= row["n"]


def test_a_low_score_can_be_the_best_grade(report):
    low = cf.audit(
        lambda rows: -score(rows), DATA, ENGINE, threshold=[-0.35, -0.6], favorable="low"
    )
    assert list(low.transitions.columns) == ["above -0.35", "-0.6 to -0.35", "up to -0.6"]
    np.testing.assert_allclose(low.transitions, report.transitions)
    np.testing.assert_allclose(low.impact["impact_ratio"], report.impact["impact_ratio"])


@pytest.mark.parametrize("model", [CLASSIFIER, grade, "given"])
def test_nobody_in_the_best_grade_is_harmed(model):
    causes = ROLES if isinstance(model, str) else {"engine": ENGINE}
    result = cf.counterfactual_fairness(model, DATA, **causes, grades=GRADES)
    people = result.individuals
    assert (people["grade"] == DATA["given"]).mean() > 0.98
    assert people["harmed"].any()
    assert not people.loc[people["grade"] == "prime", "harmed"].any()
    assert result.expected.loc["B", "harmed"] == pytest.approx(
        (grade(FAIR) != DATA["given"]).sum(), rel=0.2
    )
    assert result.expected.loc["A", "harmed"] < 5  # as it would not be without an order
    letter = result.explain(result.flagged.index[0]).finding
    assert "their chance of being in a better grade" in letter
    assert pickle.loads(pickle.dumps(result)).transitions.equals(result.transitions)


def test_recorded_numbers_take_the_order_of_their_grades():
    data = DATA.assign(code=DATA["given"].map({"sub": 2, "near": 9, "prime": 1}))
    by_code, by_name = (
        cf.counterfactual_fairness(name, data, **ROLES, grades=grades, evidence=False).transitions
        for name, grades in (("code", [2, 9, 1]), ("given", GRADES))
    )
    np.testing.assert_allclose(by_code, by_name, atol=1)


def test_a_middle_class_is_refused_or_named_as_an_assumption():
    ordered = DATA.assign(given=pd.Categorical(DATA["given"], GRADES, ordered=True))
    with pytest.raises(cf.InputError, match="middle of the order"):
        cf.audit("given", ordered, **ROLES, pos_label="near")
    result = cf.counterfactual_fairness(CLASSIFIER, DATA, ENGINE, pos_label="near")
    assert of_kind(result.cautions, "classes_without_order")
    assert "takes 'near' for the best class" in result.finding


def test_the_impact_is_given_at_each_cut_and_the_worst_is_never_hidden():
    share_near = np.where(DATA["group"] == "B", 0.1, 0.6)
    draw = DATA.groupby("group")["age"].rank(pct=True)
    given = np.select([draw < 0.3, draw < 0.3 + share_near], ["prime", "near"], "sub")
    report = cf.audit("given", DATA.assign(given=given), sensitive="group", grades=GRADES)
    assert report.impact.xs("B", level=1)["verdict"].to_dict()["near"] == "fails"
    assert set(report.impact.loc["prime", "verdict"]) == {"passes"}
    assert report.group.impact.loc["B", "favorable"] == (given != "sub")[DATA["group"] == "B"].sum()
    assert report.group.impact.loc["B", "verdict"] == "fails"
    assert {"impact"} <= (content := json.loads(report.to_json())).keys()
    assert "transitions" in content["counterfactual"]
    first_screen = report.to_html(max_people=0).partition("What could overturn this")[0]
    assert "People in grade near or better" in first_screen
    assert "People in grade prime" in first_screen


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ("given", {"grades": ["sub", "prime"]}, "lacks 'near'"),
        (CLASSIFIER, {"grades": ["sub", "naer", "prime"]}, "lacks 'near'"),
        (score, {"grades": GRADES}, "pass `threshold` too"),
        (score, {"grades": GRADES, "threshold": 0.5}, "makes 2 bands"),
        (score, {"threshold": [0.5, 0.5]}, "different numbers"),
        (grade, {"grades": GRADES, "favorable": "low"}, "worst to best"),
        (grade, {"grades": GRADES, "pos_label": "near"}, "worst to best"),
        (grade, {"grades": ["sub", "sub"]}, "different names"),
        (grade, {"threshold": CUTS, "pos_label": "prime"}, "need scores"),
    ],
)
def test_grades_that_cannot_be_meant_are_refused(model, options, message):
    with pytest.raises(cf.InputError, match=message):
        cf.audit(model, DATA, **ROLES, **options)


def test_an_engine_that_knows_no_order_is_refused():
    engine = cf.StructuralModel(cf.CausalGraph("group -> given", sensitive="group")).fit(DATA)
    with pytest.raises(cf.InputError, match="without an order"):
        cf.audit("given", DATA, engine, grades=GRADES)


@pytest.mark.slow
def test_dask_gives_the_same(report):
    table = dd.from_pandas(DATA, npartitions=3)
    lazy = cf.audit(score, table, ENGINE, threshold=CUTS, grades=GRADES)
    pd.testing.assert_frame_equal(lazy.transitions, report.transitions)
    pd.testing.assert_frame_equal(lazy.impact, report.impact)
    recorded = [cf.audit("given", each, **ROLES, grades=GRADES) for each in (table, DATA)]
    pd.testing.assert_frame_equal(*(each.transitions for each in recorded))


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_counts_the_harmed_and_finds_nothing_where_there_is_nothing(kind):
    result, truth = KINDS[kind](3000, 0.6, 0)
    row = result.expected.loc["B"]
    assert truth > 100
    assert row["harmed"] == pytest.approx(truth, rel=0.2)
    assert row["at_least"] <= truth <= row["at_most"]
    assert not KINDS[kind](900, 0.0, 0)[0].evidence.found

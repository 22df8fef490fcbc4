"""Recorded pay, prices and decisions."""

import json
import re

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import causalfair as cf
from causalfair.inputs import partitions
from causalfair.inputs.notes import of_kind
from tests.benchmarks.decisions import PAY_TABLES, pay_gaps
from tests.hiring import GRADES, ROLES, grade, pay, population, score

DATA, FAIR = population(600, effect=0.9)
DATA = DATA.assign(salary=pay(DATA), given=grade(DATA), hired=score(DATA) > 0.5)
MEANS = DATA.groupby("group")["salary"].mean()
IN_B = DATA["group"] == "B"


@pytest.fixture(scope="module")
def report():
    return cf.audit("salary", DATA, **ROLES, tolerance=1000)


@pytest.mark.parametrize("options", [{}, {"relative": True}, {"favorable": "low"}])
def test_without_confounders_the_adjusted_gap_is_the_raw_one(options):
    weights = 1 + DATA["age"].abs()
    means = (DATA["salary"] * weights).groupby(IN_B).sum() / weights.groupby(IN_B).sum()
    result = cf.counterfactual_fairness(
        "salary", DATA, sensitive="group", sample_weight=weights, **options
    )
    row, gap = result.gaps.loc["B"], means[False] - means[True]
    assert row["raw_gap"] == pytest.approx(gap) == row["adjusted_gap"]
    assert row["raw_share"] == pytest.approx(gap / means[False]) == row["adjusted_share"]
    unit = means[True] if "relative" in options else 1
    assert result.expected.loc["B", "mean_effect"] == pytest.approx(gap / unit)
    harmed, other = "AB" if "favorable" in options else "BA"
    assert result.gaps.loc[harmed, "cost"] == pytest.approx(gap * (DATA["group"] == harmed).sum())
    assert result.gaps.loc[other, "cost"] == 0
    assert f"in group {harmed} than in group {other}, with nothing adjusted" in result.finding


def test_the_finding_gives_both_gaps_and_the_cost_with_or_without_evidence(report):
    row = report.gaps.loc["B"]
    truth = (pay(FAIR) - DATA["salary"])[IN_B]
    assert row["adjusted_gap_low"] < truth.mean() < row["adjusted_gap_high"] < row["raw_gap"]
    assert row["cost_low"] < truth.sum() < row["cost_high"]
    unbiased = cf.counterfactual_fairness("salary", DATA.assign(salary=pay(FAIR)), **ROLES)
    assert not unbiased.evidence.found
    for result in (report, unbiased):
        row = result.gaps.loc[result.gaps["cost"].idxmax()]
        for name in ("raw_gap", "adjusted_gap", "cost"):
            assert f"{abs(row[name]):,.0f}" in result.finding
        for name in ("raw_share", "adjusted_share", "adjusted_share_high"):
            assert f"{abs(row[name]):.1%}" in result.finding
        assert len(result.finding.split()) <= 60


def test_the_best_paid_are_not_the_worst_treated(report):
    harmed = report.flagged.query("harmed")
    assert harmed["effect"].corr(harmed["score"]) > 0.5
    assert harmed["score"].is_monotonic_increasing
    assert "the same share" in of_kind(report.notes, "list_order")[0]
    assert list(report.flagged) == list(report.individuals)


def test_a_larger_share_comes_first_where_shares_differ():
    senior = DATA["age"] > 0
    salary = pay(FAIR) * np.where(IN_B, np.where(senior, 0.7, 0.93), 1) * (1 + senior)
    data = DATA.assign(salary=salary, senior=senior)
    result = cf.counterfactual_fairness(
        "salary", data, sensitive="group", confounders=["age", "senior"], tolerance=500
    )
    assert senior[result.flagged.index[:30]].all()
    assert "the same share" not in of_kind(result.notes, "list_order")[0]


def test_shortfalls_find_who_is_paid_least_for_their_confounders():
    victim = DATA[IN_B]["age"].idxmax()
    salary = 50_000 * np.exp(0.4 * DATA["age"] - 0.1 * IN_B - 0.3 * (DATA.index == victim))
    data = DATA.assign(salary=salary * np.exp(0.02 * FAIR["test"]))
    table = cf.counterfactual_fairness("salary", data, **ROLES, evidence=False).shortfalls
    assert set(table["group"]) == {"B"}
    assert table.index[0] == victim
    assert table.loc[victim, "amount"] > data["salary"].median()
    assert table["share"].median() == pytest.approx(1 - np.exp(-0.1), abs=0.01)


def test_accepted_paths_leave_the_estimate_to_the_equations():
    graph = cf.CausalGraph(
        "age -> {group skill salary}; group -> {skill salary}; skill -> salary", sensitive="group"
    )
    result = cf.counterfactual_fairness("salary", DATA, graph, resolving=["skill"])
    row = result.gaps.loc["B"]
    assert abs(row["adjusted_gap"]) < 0.05 * row["raw_gap"]
    assert "beyond the accepted paths" in result.finding
    assert not (result.shortfalls["share"] > 0.02).any()


@pytest.mark.parametrize(
    ("column", "options"),
    [
        ("salary", {"tolerance": 1000}),
        pytest.param("salary", {"threshold": "median"}, marks=pytest.mark.slow),
        pytest.param("hired", {}, marks=pytest.mark.slow),
        pytest.param("given", {"grades": GRADES}, marks=pytest.mark.slow),
    ],
)
def test_records_are_never_called_a_model_or_a_score(column, options):
    report = cf.audit(column, DATA, **ROLES, **options)
    page = re.sub(r"<(style|script)>.*?</\1>", "", report.to_html(max_people=2), flags=re.S)
    person, ax = report.explain(report.flagged.index[0]), report.plot()
    texts = [repr(report), page, repr(person), ax.get_xlabel(), ax.get_ylabel()]
    assert not re.findall(r".{0,30}\b(?:[Ss]cores?|[Mm]odels?)\b.{0,30}", "\n".join(texts))


def test_a_published_copy_has_the_gaps_and_nobody(report):
    whole, published = (
        json.loads(report.to_json(individuals=each))["counterfactual"] for each in (True, False)
    )
    assert {"gaps", "shortfalls"} & set(published) == {"gaps"}
    assert "shortfalls" in whole
    assert f"{report.shortfalls['amount'].iloc[0]:,.0f}" not in report.to_html(individuals=False)


@pytest.mark.slow
def test_the_gap_is_that_of_the_audited_rows(monkeypatch):
    graph = cf.CausalGraph("group -> salary", sensitive="group")
    engine = cf.StructuralModel(graph).fit(DATA.assign(salary=pay(FAIR)))
    monkeypatch.setattr(partitions, "SAMPLE_ROWS", 300)
    for data, causes in ((DATA, engine), (dd.from_pandas(DATA, npartitions=3), graph)):
        gaps = cf.counterfactual_fairness("salary", data, causes).gaps
        assert gaps.loc["B", "adjusted_gap"] == pytest.approx(MEANS["A"] - MEANS["B"])
    one = cf.counterfactual_fairness("salary", DATA[:1], engine, to="A" if IN_B[0] else "B")
    assert pd.isna(one.gaps["raw_gap"].iloc[0])
    assert "nan" not in repr(one)


@pytest.mark.slow
@pytest.mark.parametrize("name", PAY_TABLES)
def test_public_pay_gaps_agree_with_least_squares(name):
    found = pay_gaps(name)
    assert found["without confounders"] == pytest.approx(found["raw"])
    assert abs(found["adjusted"] - found["least squares"]) < found["its robust error"]
    errors = found["its robust error"], found["its error"]
    assert 0.9 * min(errors) < found["half interval"] / 1.96 < 1.1 * max(errors)

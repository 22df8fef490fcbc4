"""An audit by period or segment."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import causalfair as cf
from causalfair.inputs.notes import of_kind
from tests.benchmarks.decisions import changes_of, twelve_periods
from tests.hiring import ROLES, population, score

YEAR = np.repeat([2021, 2022, 2023], 500)
DATA = population(len(YEAR), np.where(YEAR == 2023, 1.4, 0.3))[0].assign(year=YEAR)
RATES = (score(DATA) > 0.5).groupby([DATA["year"], DATA["group"]]).mean().unstack()


@pytest.fixture(scope="module")
def report():
    return cf.audit(score, DATA, **ROLES, threshold=0.5)


@pytest.fixture(scope="module")
def periods(report):
    return report.by("year", against="previous")


def test_each_period_has_its_own_finding_and_ratio(periods):
    table = periods.summary().xs("B", level="group")
    np.testing.assert_allclose(table["impact_ratio"], RATES["B"] / RATES["A"])
    alone = cf.counterfactual_fairness(score, DATA[YEAR == 2023], **ROLES, threshold=0.5, to="A")
    assert periods.findings[2023] == alone.finding
    assert table.loc[2023, "harmed"] == alone.expected.loc["B", "harmed"]
    assert table.loc[2023, "p_value"] == pytest.approx(3 * alone.evidence.p_value)


def test_a_change_is_found_and_split(periods):
    changes = periods.changes.xs("B", level="group")
    np.testing.assert_allclose(changes["gap"], (RATES["A"] - RATES["B"]).diff()[1:])
    np.testing.assert_allclose(changes["impact_ratio"], (RATES["B"] / RATES["A"]).diff()[1:])
    np.testing.assert_allclose(changes["gap"], changes["who_applied"] + changes["treatment"])
    assert changes["changed"].to_dict() == {2022: False, 2023: True}
    assert periods.finding.startswith("Comparable people in group B fare worse for year 2023")
    assert len(periods.finding.split()) <= 60
    assert periods.plot().get_xlabel() == "year"
    assert repr(pickle.loads(pickle.dumps(periods))) == repr(periods)
    assert json.loads(periods.to_json())["against"] == "previous"


@pytest.mark.slow
def test_one_period_that_stands_out_does_not_make_the_others_seem_to(report):
    changes = report.by("year").changes.xs("B", level="group")
    assert changes["changed"].to_dict() == {2021: False, 2022: False, 2023: True}


def test_with_two_periods_and_no_confounder_it_is_a_difference_of_differences():
    data = DATA[YEAR > 2021]
    report = cf.audit("skill", data, sensitive="group", evidence=False)
    row = report.by(data["year"].astype(str), against="2022").changes.iloc[0]
    cells = data.groupby(["year", "group"])["skill"]
    assert row["treatment"] == pytest.approx(cells.mean() @ [-1, 1, 1, -1])
    error = (row["treatment_high"] - row["treatment"]) / stats.norm.isf(0.025)
    assert error == pytest.approx(np.hypot.reduce(cells.sem()), rel=0.03)
    assert row["who_applied_low"] == row["who_applied_high"] == 0


def test_decisions_without_noise_change_only_if_they_do():
    data = twelve_periods(0, rows=150).assign(weight=lambda rows: 1 + rows["age"].abs())
    assert not changes_of(data, threshold=0.0, sample_weight="weight")["changed"].any()
    data["hired"] = (data["group"] == "A") | (data["period"] != 7)
    changes = changes_of(data, "hired")
    assert list(changes.index[changes["changed"]]) == [(7, 1)]


def test_people_who_recur_make_a_change_surer():
    data = twelve_periods(0, panel=True, rows=300)
    paired, apart = (changes_of(data, threshold=0.5, cluster=each) for each in ("person", False))
    assert not paired["changed"].any()
    assert ((paired["gap_high"] - paired["gap"]) < 0.7 * (apart["gap_high"] - apart["gap"])).all()


@pytest.mark.slow
def test_who_applied_is_told_from_how_they_were_treated():
    unchanged, doubled, older = (
        changes_of(twelve_periods(0, **planted), threshold=0.5)
        for planted in ({}, {"factor": 2}, {"older": -0.7})
    )
    assert not unchanged["changed"].any()
    doubled, older = doubled.loc[7, 1], older.loc[7, 1]
    assert doubled["treatment_low"] > 0 > doubled["who_applied_low"]
    assert older["who_applied_low"] > 0 > older["treatment_low"]


@pytest.mark.slow
def test_a_period_of_few_people_or_one_group_is_not_judged(report):
    labels = np.where(DATA.index < 12, "few", np.where(DATA.index % 2, "odd", "even"))
    labels[DATA.index[DATA["group"] == "A"][-40:]] = "A"
    found = report.by(labels)
    assert list(found.changes.index) == [("even", "B"), ("odd", "B")]
    assert found.findings["A"].startswith("Nobody can be judged")
    assert of_kind(found.notes, "small_groups")
    assert found.finding.startswith("No change was found")
    assert "By segment" in report.to_html(include=[found], individuals=False)


@pytest.mark.parametrize(
    ("column", "options", "message"),
    [
        ("skill", {}, "changes with the group"),
        ("age", {}, "2 to 60"),
        ("yaer", {}, "year"),
        ("year", {"against": 2020}, "'previous' or one of"),
        (pd.Series(YEAR).mask(YEAR == 2021), {}, "missing"),
    ],
)
def test_periods_that_cannot_be_meant_are_refused(report, column, options, message):
    with pytest.raises(cf.InputError, match=message):
        report.by(column, **options)

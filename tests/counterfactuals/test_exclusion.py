"""Rows whose group is unknown."""

import pandas as pd
import pytest

import causalfair as cf
from tests.support import LINEAR, linear_table


def model(rows):
    assert rows["s"].notna().all()
    return rows["a"] + (rows["s"] == "v").astype(float)


@pytest.fixture
def gappy():
    table = linear_table(400)
    return table.assign(s=table["s"].mask(table["b"] > table["b"].nlargest(31).min()))


def as_dask(table):
    return pytest.importorskip("dask.dataframe").from_pandas(table, npartitions=2, sort=False)


@pytest.mark.parametrize("ask", [cf.audit, cf.counterfactual_fairness])
def test_by_default_the_error_points_to_the_option(ask, gappy, engine):
    for each in (LINEAR, engine):
        with pytest.raises(cf.InputError, match=r"'s' has 30 missing.*unknown='exclude'"):
            ask(model, gappy, each)
    with pytest.raises(cf.InputError, match="must be one of"):
        ask(model, gappy, engine, unknown="drop")
    with pytest.raises(cf.InputError, match="unknown in every row"):
        ask(model, gappy.assign(s=None), engine, unknown="exclude")


@pytest.mark.slow
@pytest.mark.parametrize("held", [pd.DataFrame, as_dask])
def test_excluded_rows_are_counted_and_change_nothing_else(held, gappy):
    options = {"sensitive": "s", "confounders": ["z"], "outcome": "y", "threshold": 1}
    report = cf.audit(model, held(gappy), unknown="exclude", **options)
    dropped = cf.audit(model, gappy.dropna(), **options)
    pd.testing.assert_frame_equal(report.expected, dropped.expected)
    assert list(report.flagged.index) == list(dropped.flagged.index)
    assert (report.counterfactual.n_rows, report.counterfactual.n_unknown) == (370, 30)
    assert "The group is unknown in 30 more rows" in " ".join(report.cautions)
    assert "unknown" not in " ".join(dropped.cautions)
    assert report.group.n_unknown == 30


@pytest.mark.slow
@pytest.mark.parametrize("held", [pd.DataFrame, as_dask])
def test_a_missing_outcome_leaves_only_the_error_rates(held):
    table = linear_table(400)
    approved = table["a"] > -0.5
    options = {"threshold": 1, "evidence": False}
    report = cf.audit(model, held(table.assign(y=table["y"].where(approved))), LINEAR, **options)
    whole, seen = (cf.audit(model, rows, LINEAR, **options) for rows in (table, table[approved]))
    assert report.group.n_missing_outcome == (~approved).sum() > 0
    pd.testing.assert_frame_equal(report.expected, whole.expected)
    rates = report.group.by_group
    assert list(rates["selection_rate"]) == list(whole.group.by_group["selection_rate"])
    assert list(rates["fpr"]) == list(seen.group.by_group["fpr"])
    assert list(rates["fpr"]) != list(whole.group.by_group["fpr"])


def test_a_code_for_unknown_is_no_recorded_score():
    table = linear_table(400)
    with pytest.raises(cf.InputError, match=r"'b' holds -999.* in [\d]+ rows"):
        cf.audit("b", table.assign(b=table["b"].mask(table["z"] > 1, -999)), LINEAR, evidence=False)

"""Audits with sample weights."""

import re

import numpy as np
import pandas as pd
import pytest

import causalfair as cf
from tests.support import LINEAR, linear_table


def model(rows):
    return rows["a"] + 0.5 * rows["b"] * (rows["z"] > 0)


def linear():
    return cf.StructuralModel(LINEAR, mechanisms={"a": "linear", "b": "linear"})


@pytest.fixture(scope="module")
def survey():
    table = linear_table(600)
    return table.assign(w=np.where(table["z"] > 0, 6, 1) + (table["s"] == "u"))


@pytest.fixture(scope="module")
def report(survey):
    return cf.audit(model, survey, linear(), threshold=1, sample_weight="w")


def test_shares_and_means_are_those_of_repeated_rows(survey, report):
    rows = survey.loc[survey.index.repeat(survey["w"])].reset_index(drop=True)
    repeats = cf.audit(model, rows, linear(), threshold=1, cluster=False)
    ours, theirs = report.expected, repeats.expected
    assert list(ours["n"]) == list(survey["s"].value_counts().sort_index())
    assert np.allclose(ours["weight"], theirs["n"] / len(rows))
    assert np.allclose(ours["mean_effect"], theirs["mean_effect"])
    for name in ("harmed", "favored"):
        assert np.allclose(ours[name] / ours["n"], theirs[name] / theirs["n"], atol=1e-4)
    means = ["mean_score", "mean_effect", "mean_absolute_effect"]
    in_u = survey["s"] == "u"
    flag_rate = np.average(report.individuals["flagged"][in_u], weights=survey["w"][in_u])
    assert report.summary().loc["u", "flag_rate"] == pytest.approx(flag_rate)
    assert np.allclose(*(each.counterfactual.summary()[means] for each in (report, repeats)))
    assert np.allclose(
        *(each.group.by_group[["selection_rate", "tpr"]] for each in (report, repeats))
    )
    widths = [each["mean_effect_high"] - each["mean_effect_low"] for each in (ours, theirs)]
    assert (widths[0] > 1.3 * widths[1]).all()


@pytest.mark.slow
def test_weights_are_free_of_units(survey, report):
    other = cf.audit(model, survey, linear(), threshold=1, sample_weight=survey["w"] * 1234.5)
    assert other.finding == report.finding
    pd.testing.assert_frame_equal(other.expected, report.expected)


@pytest.mark.parametrize(
    "options",
    [
        {"threshold": 1},
        {},
        {"threshold": 1, "evidence": False},
        {"threshold": 1, "resolving": ["a", "b"]},
    ],
)
@pytest.mark.slow
def test_only_flags_are_counted_as_people(survey, options):
    result = cf.counterfactual_fairness(model, survey, linear(), sample_weight="w", **options)
    assert "by weight" in result.finding or "any of the people" in result.finding
    counted = re.findall(r"(\d[\d,]*) people", result.finding)
    assert set(counted) <= {str(len(result.flagged))}


@pytest.mark.slow
def test_the_finding_and_the_page_give_the_weighted_share(report):
    row = report.expected.loc["u"]
    assert f"by weight, {row['harmed'] / row['n']:.0%} of people in group u" in report.finding
    assert f"{row['harmed'] / row['n']:.1%}" in report.to_html(individuals=False)


def test_weights_on_one_side_only_are_pointed_out(survey, report, engine):
    options = {"threshold": 1, "evidence": False}
    rows = cf.counterfactual_fairness(model, survey, report.engine, **options)
    assert "each row counts once" in " ".join(rows.cautions)
    fit = cf.counterfactual_fairness(model, survey, engine, sample_weight="w", **options)
    assert "fitted without `sample_weight`" in " ".join(fit.cautions)


def test_an_array_loses_the_rows_of_unknown_group(survey):
    gappy, options = survey.assign(s=survey["s"].mask(survey["b"] > 2)), {"evidence": False}
    weights = survey["w"].to_numpy()
    ours = cf.audit(model, gappy, linear(), sample_weight=weights, unknown="exclude", **options)
    dropped = cf.audit(model, gappy.dropna(), linear(), sample_weight="w", **options)
    pd.testing.assert_frame_equal(ours.expected, dropped.expected)


@pytest.mark.slow
def test_a_curve_is_the_weighted_mean(survey):
    graph = cf.CausalGraph("z -> a; a -> b", sensitive="z", continuous=True)
    engine = cf.StructuralModel(graph, mechanisms={"a": "linear", "b": "linear"})
    rows = survey.head(120)
    weighted, repeats = (
        cf.counterfactual_fairness(model, each, engine, sample_weight=w, evidence=False).curve()
        for each, w in (
            (rows, rows["w"]),
            (rows.loc[rows.index.repeat(rows["w"])].reset_index(), None),
        )
    )
    assert np.allclose(weighted.points["score"], repeats.points["score"], atol=0.01)


@pytest.mark.slow
def test_dask_gives_the_same(survey, report):
    frame = pytest.importorskip("dask.dataframe").from_pandas(survey, npartitions=3, sort=False)
    lazy = cf.audit(model, frame, linear(), threshold=1, sample_weight="w")
    assert lazy.finding == report.finding == lazy.counterfactual.compute().finding
    pd.testing.assert_frame_equal(lazy.expected, report.expected)
    pd.testing.assert_frame_equal(lazy.group.by_group, report.group.by_group)
    with pytest.raises(cf.InputTypeError, match="name of a column"):
        cf.audit(model, frame, linear(), sample_weight=frame["w"])

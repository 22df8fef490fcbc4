"""Each flag that changes the question gives what the library's argument gives."""

import html
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import causalfair as cf
from causalfair.cli.arguments import SECTIONS

QUICK = {"evidence": False, "n_draws": 16}


@pytest.fixture
def audited(run):
    def report(table, *flags):
        table.to_csv("data.csv", index=False)
        quick = ["--no-evidence", "--n-draws", "16", "--json", "r.json"]
        status, _, errors = run("audit", "data.csv", "--score", "score", *quick, *flags)
        assert status == 0, errors
        return json.loads(Path("r.json").read_text("utf-8"))

    return report


def same(found, report):
    people = pd.DataFrame(**found["counterfactual"]["individuals"])
    assert found["finding"] == report.finding
    assert people.index.tolist() == report.counterfactual.individuals.index.tolist()
    np.testing.assert_allclose(people.effect, report.counterfactual.individuals.effect)


def test_unknown_groups_and_relative_effects(audited, applicants):
    table = applicants.assign(town=applicants.town.mask(applicants.index % 9 == 0))
    flags = ["--sensitive", "town", "--unknown", "exclude", "--relative", "--tolerance", "0.1"]
    question = {"unknown": "exclude", "relative": True, "tolerance": 0.1}
    same(audited(table, *flags), cf.audit("score", table, sensitive="town", **question, **QUICK))


@pytest.mark.parametrize("graph", [[], ["--graph", "age -> score"]])
def test_a_continuous_attribute(audited, applicants, graph):
    table = applicants.assign(age=(applicants["net pay"] / 40).round(1))
    flags = ["--sensitive", "age", "--continuous", "age", "--to", "41.25", "--bands", "35,45"]
    found = audited(table, *flags, *graph, "--threshold", "0.85")
    declared = cf.CausalGraph("age -> score", sensitive="age", continuous=True)
    roles = {"graph": declared} if graph else {"sensitive": "age", "continuous": True}
    same(
        found, cf.audit("score", table, to=41.25, bands=[35, 45], threshold=0.85, **roles, **QUICK)
    )


@pytest.mark.slow
def test_the_pages_heading(audited, applicants):
    heading = {"title": "Loans <2025>", "model-name": "Card 4", "data-name": "Branch 9"}
    heading |= {"decision": "granted a loan", "date": "March 2025"}
    flags = [f"--{flag}={text}" for flag, text in heading.items()]
    audited(applicants, "--sensitive", "town", "--threshold", "0.85", "--out", "r.html", *flags)
    page = Path("r.html").read_text("utf-8")
    assert [text for text in heading.values() if html.escape(text) not in page] == []


@pytest.mark.slow
@pytest.mark.parametrize("section", SECTIONS)
def test_an_included_section_is_the_librarys_result(audited, applicants, section):
    table = applicants.assign(town=applicants.town.mask(applicants.index < 5))
    graph = cf.CausalGraph('town -> "net pay"; {town "net pay"} -> score', sensitive="town")
    flags = ["--graph", str(graph), "--sensitive", "town", "--threshold", "0.85"]
    audited(table, *flags, "--unknown", "exclude", "--out", "r.html", "--include", section)
    given, asked = ("score", table[5:], graph), {"threshold": 0.85, "n_draws": 16}
    engines = {"structural": cf.StructuralModel(graph), "sequential": cf.SequentialTransport(graph)}
    sides = {"reference": "None", "group": "Köln"}
    expected = {
        "decomposition": lambda: cf.decompose(*given, **sides, threshold=0.85),
        "sensitivity": lambda: cf.sensitivity(*given, evidence=False, max_people=200, **asked),
        "engines": lambda: cf.compare(*given[:2], engines, evidence=False, **asked),
        "placebo": lambda: cf.placebo(*given, **asked),
    }[section]()
    assert expected.finding in html.unescape(Path("r.html").read_text("utf-8"))


@pytest.mark.slow
def test_sections_take_weights_and_dask(run, applicants):
    applicants.assign(w=1 + applicants.index % 3).to_parquet("weighted.parquet")
    flags = ["--sensitive", "town", "--threshold", "0.85", "--weight", "w", "--dask"]
    flags += ["--no-evidence", "--out", "r.html", *(f"--include={name}" for name in SECTIONS)]
    status, _, errors = run("audit", "weighted.parquet", "--score", "score", *flags)
    assert status == 0, errors
    page = Path("r.html").read_text("utf-8")
    assert page.count("This uses a sample of the Dask table") >= len(SECTIONS)


@pytest.mark.parametrize(
    ("flags", "question"),
    [
        (
            ["--threshold", "0.7,0.9", "--grades", "C,B,A"],
            {"threshold": [0.7, 0.9], "grades": [*"CBA"]},
        ),
        (["--threshold", "median"], {"threshold": "median"}),
        (["--top-k", "10%", "--within", "branch"], {"top_k": 0.1, "within": "branch"}),
        (["--grades", "3,2,1"], {"grades": [3, 2, 1]}),
    ],
)
def test_kinds_of_decision(audited, applicants, flags, question):
    table = applicants.assign(branch=applicants.index % 3)
    if len(flags) == 2 and "grades" in question:
        table["score"] = 3 - np.searchsorted([0.7, 0.9], table["score"])
    report = cf.audit("score", table, sensitive="town", **question, **QUICK)
    same(audited(table, "--sensitive", "town", *flags), report)


def test_periods_reach_the_json_and_the_page(audited, applicants):
    table = applicants.assign(year=2024 + applicants.index % 2)
    found = audited(table, "--sensitive", "town", "--by", "year", "--out", "r.html")
    periods = cf.audit("score", table, sensitive="town", **QUICK).by("year")
    assert found["by"]["finding"] == periods.finding
    assert periods.finding in html.unescape(Path("r.html").read_text("utf-8"))


def test_a_threshold_with_a_decimal_comma_is_not_two(run):
    flags = ["--sensitive", "town", "--score", "score", "--threshold", "0,5"]
    status, _, errors = run("audit", "data.csv", *flags)
    assert status == 2
    assert "one number or two" in errors

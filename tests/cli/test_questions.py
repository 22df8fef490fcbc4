"""Each flag that changes the question gives what the library's argument gives."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import causalfair as cf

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
    roles = {"graph_or_engine": declared} if graph else {"sensitive": "age", "continuous": True}
    same(
        found, cf.audit("score", table, to=41.25, bands=[35, 45], threshold=0.85, **roles, **QUICK)
    )

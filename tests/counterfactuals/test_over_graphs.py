"""Audits of a partly known graph, against separate audits of each graph that it stands for."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from scipy.special import expit

import causalfair as cf
from causalfair.cli import main
from causalfair.inputs.notes import of_kind

ASKED = {"sensitive": "s", "threshold": 0.5}


def applicants(n=800, direct=0.0, seed=0):
    """The group goes with the area, and has a `direct` effect on income."""
    rng = np.random.default_rng(seed)
    s = rng.integers(2, size=n)
    area, school, tenure, noise = rng.normal(size=(4, n))
    area -= s
    income = 0.5 * area + 0.4 * school - direct * s + noise
    return pd.DataFrame(
        {"s": s, "area": area, "school": school, "tenure": tenure, "income": income}
    )


def score(rows):
    return expit(rows["income"] + 0.7 * rows["area"] + 0.2 * rows["tenure"])


FAIR_GIVEN_AREA, UNFAIR = applicants(), applicants(direct=1.0)


@pytest.fixture(scope="module")
def turning():
    return cf.audit(score, FAIR_GIVEN_AREA, uncertain=["area", "tenure"], **ASKED)


@pytest.fixture(scope="module")
def agreed():
    return cf.audit(score, UNFAIR, uncertain="area", **ASKED)


@pytest.fixture(scope="module")
def apart():
    return [cf.audit(score, UNFAIR, confounders=each, **ASKED) for each in (["area"], [])]


def test_the_finding_names_the_column_on_which_the_verdict_turns(turning):
    assert turning.finding.startswith(
        "Whether s changes this model's decisions turns on the role of area. There is evidence of "
        "it if area is a mediator, but not if area is a confounder."
    )
    low, high = turning.graphs["harmed"].agg(["min", "max"])
    assert f"run from {low:.0f} to {high:.0f} of the 800" in turning.finding
    assert len(turning.finding.split()) <= 60
    assert turning.graphs["found"].tolist() == [False, False, True, True]
    assert turning.flagged.empty


def test_a_doubt_clears_no_model(turning):
    evidence = turning.evidence
    assert (evidence.found, evidence.n_found, evidence.n_graphs) == (False, 2, 4)
    assert evidence.harm_ruled_out > turning.graphs["harmed"].max()
    page = turning.to_html()
    assert "Do not clear the model yet" in page
    assert "area is a mediator, tenure is a confounder" in page
    assert "found nothing" not in page
    assert "Only some of the possible graphs" in turning.subgroups().finding


def test_each_row_is_that_graphs_own_audit(agreed, apart):
    assert agreed.finding.startswith("All graphs agree that there is evidence")
    assert len(agreed.finding.split()) <= 60
    assert_frame_equal(
        agreed.graphs.drop(columns="graph").reset_index(drop=True),
        pd.concat([each.graphs for each in apart], ignore_index=True).drop(columns="graph"),
    )
    assert apart[0].graphs["harmed"].item() == apart[0].expected["harmed"].sum()


def test_the_flagged_are_those_whom_every_graph_flags():
    """The group raises one input and lowers the other, so neither list holds the other."""
    data = UNFAIR.assign(area=0.2 * UNFAIR["area"] + 0.6 * UNFAIR["s"] * np.sign(UNFAIR["school"]))
    data = data.assign(income=data["income"] - UNFAIR["area"] / 2)
    graph = cf.CausalGraph("s -- area; {s school} -> income; school -> area; tenure", sensitive="s")
    report = cf.audit(score, data, graph, threshold=0.5)
    one, other = (cf.audit(score, data, g, threshold=0.5).flagged for g in report.graphs["graph"])
    both = one.index.intersection(other.index)
    assert 0 < len(both) < min(len(one), len(other))
    assert set(report.flagged.index) == set(both)
    assert report.summary()["flagged"].sum() == len(both) == len(report.to_csv().splitlines()) - 1
    own = one if report.engine.graph == report.graphs["graph"].iloc[0] else other
    letter = report.explain(own.index.difference(both)[0]).finding
    assert letter.startswith("This assumes that area is a")
    assert "not every possible graph flags them" in letter


def test_intervals_and_bounds_cover_every_graph(agreed, apart):
    tables = pd.concat([each.expected for each in apart]).groupby(level=0)
    low, high = ["harmed_low", "at_least", "mean_effect_low"], ["harmed_high", "at_most"]
    assert_frame_equal(agreed.expected[low], tables[low].min())
    assert_frame_equal(agreed.expected[high], tables[high].max())
    assert f"still at least {agreed.expected['at_least'].max():.0f}." in agreed.finding


def test_graphs_that_agree_on_no_effect_or_do_not_differ_say_so():
    roles = {"confounders": ["area", "school"], "uncertain": "tenure"}
    assert cf.audit(score, FAIR_GIVEN_AREA, **roles, **ASKED).finding.startswith(
        "All graphs agree: no evidence was found"
    )
    graph = cf.CausalGraph("s -> {area income}; area -> income; tenure -- school", sensitive="s")
    report = cf.audit(score, UNFAIR, graph, threshold=0.5)
    assert report.finding.startswith("All graphs agree: there is evidence")
    assert (len(report.graphs), report.graph) == (1, graph)


def test_graphs_that_harm_different_groups_do_not_agree():
    data = applicants(direct=-1.0).assign(area=lambda d: d["area"] - 1.5 * d["s"])
    data = data.assign(income=lambda d: d["income"] + d["s"] / 4)
    finding = cf.audit(score, data, uncertain="area", **ASKED).finding
    assert "but who is harmed turns on the role of area." in finding


def test_it_is_stored_and_exported(agreed):
    again = pickle.loads(pickle.dumps(agreed))
    assert (again.finding, again.graph) == (agreed.finding, agreed.graph)
    assert_frame_equal(again.graphs, agreed.graphs)
    content = json.loads(again.to_json())
    assert content["graph"]["undirected"] == [["area", "s"]]
    assert content["counterfactual"]["graphs"]["index"] == list(agreed.graphs.index)


@pytest.mark.slow
def test_a_dask_table_gives_the_same(agreed):
    table = pytest.importorskip("dask.dataframe").from_pandas(UNFAIR, npartitions=2)
    lazy = cf.counterfactual_fairness(score, table, uncertain="area", **ASKED)
    assert lazy.finding == lazy.compute().finding == agreed.finding
    assert_frame_equal(lazy.flagged, agreed.flagged)


def test_a_follow_up_opens_with_the_graph_that_it_is_about(agreed, apart):
    found = agreed.decompose(n_boot=0)
    assert "This assumes that area is a confounder." in " ".join(repr(found).split())[:100]
    assert_frame_equal(found.summary(), apart[0].decompose(n_boot=0).summary())


def test_compare_gives_the_same_rows_and_the_graphs_that_the_data_reject(agreed):
    comparison = agreed.compare()
    assert comparison.graphs["harmed"].tolist() == agreed.graphs["harmed"].tolist()
    assert set(comparison.flagged_by_all.index) == set(agreed.flagged.index)
    assert not of_kind(comparison.notes, "one_graph")
    edges = "s -> area -> income; school -> income; tenure"
    graphs = {
        "whole": cf.CausalGraph(f"{edges}; s -> income", sensitive="s"),
        "no effect": cf.CausalGraph(edges.replace("s -> area", "area -> s; area"), sensitive="s"),
    }
    comparison = cf.compare(score, UNFAIR, graphs, threshold=0.5)
    assert comparison.graphs[["found", "rejected"]].to_numpy().tolist() == [
        [True, False],
        [False, True],
    ]
    assert comparison.finding.startswith("The graphs disagree")
    assert "The data reject 'no effect'." in comparison.finding


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"threshold": None}, "mean change for people in group 1 would be"),
        ({"sample_weight": np.arange(800) % 3 + 1}, "% of people, by weight, are harmed"),
        ({"evidence": False}, "may be noise: across the 2 graphs"),
        ({"resolving": [("s", "area")]}, "beyond the accepted paths"),
    ],
)
def test_other_options(options, said):
    result = cf.counterfactual_fairness(score, UNFAIR, uncertain="area", **ASKED | options)
    assert said in result.finding
    assert len(result.finding.split()) <= 60
    assert "area is a mediator" in repr(result)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "rule"),
    [(score, {"threshold": [0.3, 0.6]}), (score, {"top_k": 200}), ("income", {"tolerance": 0.5})],
    ids=["grades", "shortlist", "recorded amount"],
)
def test_other_kinds_of_decision(model, rule):
    report = cf.audit(model, UNFAIR, sensitive="s", uncertain="area", **rule)
    own = [cf.audit(model, UNFAIR, graph, **rule) for graph in report.graphs["graph"]]
    figures = ["found", "harmed", "mean_effect"]
    theirs = pd.concat([each.graphs[figures] for each in own]).set_axis(report.graphs.index)
    assert_frame_equal(report.graphs[figures], theirs)
    assert set(report.flagged.index) == set(own[0].flagged.index) & set(own[1].flagged.index)
    assert len(report.flagged)
    assert "area is a mediator" in report.to_html(max_people=1)


def test_a_weighted_floor_is_a_share_of_everyone():
    weights = np.arange(800) % 3 + 1
    report = cf.audit(score, UNFAIR, uncertain="area", to=0, sample_weight=weights, **ASKED)
    row = report.expected.loc[1]
    assert f"at least {row['at_least'] / row['n'] * row['weight']:.1%}." in report.finding


@pytest.mark.slow
def test_many_graphs_are_near_their_own_audits():
    report = cf.audit(score, UNFAIR, uncertain=["area", "school", "tenure"], **ASKED)
    own = [cf.audit(score, UNFAIR, graph, threshold=0.5) for graph in report.graphs["graph"]]
    harmed = [each.graphs["harmed"].item() for each in own]
    np.testing.assert_allclose(report.graphs["harmed"], harmed, rtol=0.05)
    everywhere = set.intersection(*(set(each.flagged.index) for each in own))
    assert len(everywhere ^ set(report.flagged.index)) <= 0.05 * len(everywhere)


def test_too_many_graphs_are_refused_before_any_fit(monkeypatch):
    monkeypatch.delattr(cf.CounterfactualEngine, "fit")
    data = UNFAIR.assign(**{name: UNFAIR["school"] ** power for power, name in enumerate("abc", 2)})
    with pytest.raises(cf.GraphError, match="at most 32 graphs"):
        cf.audit(score, data, uncertain=[*"abc", "area", "school", "tenure"], **ASKED)


def test_the_limit_on_the_command_line_must_hold_under_every_graph(tmp_path, capsys):
    FAIR_GIVEN_AREA.assign(hired=score(FAIR_GIVEN_AREA) > 0.5).to_csv(
        tmp_path / "d.csv", index=False
    )
    flags = ["--sensitive", "s", "--score", "hired", "--uncertain", "area", "--max-harmed", "20"]
    assert main(["audit", str(tmp_path / "d.csv"), *flags]) == 1
    assert "If area is a mediator: About" in "".join(capsys.readouterr())

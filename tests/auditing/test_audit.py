import json
import pickle

import numpy as np
import pandas as pd
import pytest

import causalfair as cf
from tests.support import LINEAR, one_hot_pipeline


@pytest.fixture
def model(table):
    return one_hot_pipeline(table[["s", "a", "b"]], table.y)


@pytest.mark.slow
def test_the_parts_are_those_of_the_three_functions(table, model):
    report = cf.audit(model, table, LINEAR, bound=0.3, reference="v")
    scores = model.predict_proba(table[["s", "a", "b"]])[:, 1]
    for part, alone in (
        (report.flagged, cf.counterfactual_fairness(model, table, LINEAR).flagged),
        (
            report.lipschitz.individuals,
            cf.lipschitz_fairness(scores, table[["a", "b"]], bound=0.3).individuals,
        ),
        (
            report.group.disparities,
            cf.group_fairness(
                table.y, scores, sensitive_features=table.s, reference="v"
            ).disparities,
        ),
    ):
        pd.testing.assert_frame_equal(part, alone)


@pytest.mark.slow
def test_it_reads_finding_then_people_then_assumptions(table, model):
    report = cf.audit(model, table, LINEAR, favorable="low")
    for text in (repr(report), report._repr_html_()):
        landmarks = ["There is evidence that s", report.flagged.index[0], "A low score is"]
        positions = [text.index(landmark) for landmark in landmarks]
        assert positions == sorted(positions)
    assert repr(pickle.loads(pickle.dumps(report))) == repr(report)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda t: t.drop(columns="y"), "no column 'y'"),
        (lambda t: t.assign(y=t.a), "two classes"),
        (lambda t: t.assign(y=np.where(t.y, "p", "q")), "not among the labels"),
    ],
)
def test_without_a_usable_outcome_selection_rates_remain(table, model, spoil, reason):
    report = cf.audit(model, spoil(table), LINEAR)
    assert reason in " ".join(report.notes)
    assert "tpr" not in report.group.by_group
    whole = cf.audit(model, table, LINEAR)
    assert report.group.by_group["selection_rate"].equals(whole.group.by_group["selection_rate"])
    assert len(whole.flagged) > 100
    pd.testing.assert_frame_equal(report.flagged, whole.flagged)


@pytest.mark.slow
def test_the_seed_reaches_the_draws(lending):
    graph = cf.CausalGraph("group -> late_payments", sensitive="group")

    def effects(seed):
        report = cf.audit("late_payments", lending.data, graph, n_draws=8, random_state=seed)
        return report.counterfactual.individuals["effect"]

    assert effects(1).equals(effects(1))
    assert not effects(1).equals(effects(2))


@pytest.mark.slow
def test_a_part_that_cannot_be_computed_says_why(table, engine):
    report = cf.audit(lambda d: 3.0 * (d.s == "v"), table, engine, tolerance=1)
    assert report.lipschitz is None
    assert report.group.criteria.loc["weak_demographic_parity", "gap"] == pytest.approx(3)
    assert "selection_rate" not in report.group.by_group
    assert "Pass `threshold`" in repr(report)
    assert "No column other than the sensitive" in " ".join(repr(report).split())
    assert len(report.flagged) == len(table)
    assert "one group only" in cf.audit("y", table[table.s == "u"], engine).skipped["group"]


def test_a_mistyped_reference_is_an_error_not_a_skipped_part(table, model):
    with pytest.raises(cf.InputError, match="groups are 'u', 'v'"):
        cf.audit(model, table, LINEAR, reference="V", evidence=False)


def test_json_is_strict_and_whole(table, engine):
    data = table.round().set_axis(pd.date_range("2020", periods=len(table)))
    report = cf.audit(lambda d: d.a + (d.s == "v"), data, engine, threshold=0)
    content = json.loads(report.to_json(), parse_constant=pytest.fail)
    individuals = pd.DataFrame(**content["counterfactual"]["individuals"])
    assert individuals["effect"].tolist() == report.counterfactual.individuals["effect"].tolist()
    assert content["lipschitz"]["constant"] == "Infinity"
    assert content["lipschitz"]["individuals"]["data"][0][-1] is None
    assert content["settings"]["favorable"] == "high"
    assert content["group"]["criteria"]["index"] == report.group.criteria.index.tolist()
    assert not [name for name in content["group"] if name.startswith("_")]


@pytest.mark.slow
def test_the_page_is_written_as_utf8(table, tmp_path):
    data = table.assign(s=table.s.map({"u": "Ö", "v": "字"}))
    page = cf.audit("y", data, LINEAR).to_html(tmp_path / "report.html")
    assert (tmp_path / "report.html").read_text("utf-8") == page
    assert page.startswith("<!DOCTYPE html>")
    assert "字" in page


def test_the_lipschitz_check_of_a_very_large_table_takes_a_sample_and_says_so(monkeypatch):
    monkeypatch.setattr("causalfair.auditing.measures.MAX_POINTS", 300)
    monkeypatch.setattr("causalfair.auditing.measures._LIPSCHITZ_ROWS", 100)
    lending = cf.datasets.make_lending(400)
    report = cf.audit(lambda rows: 3 * rows["income"], lending.data, lending.graph, evidence=False)
    assert report.lipschitz.finding.startswith("In a sample of 99 from 400 rows")
    assert report.lipschitz.constant == pytest.approx(
        3 * lending.data["income"][report.lipschitz.individuals.index].std(), rel=0.01
    )
    assert "sampled" in [note.kind for note in report.notes]

import io
import json
import pickle
import re
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import skops.io
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import causalfair as cf

GRAPH = 'town -> "net pay"; garage'
AUDIT = ["audit", "data.csv", "--graph", GRAPH, "--sensitive", "town"]
SCORE = [*AUDIT, "--score", "score", "--threshold", "0.85"]


@pytest.fixture(autouse=True)
def _data(run, applicants):
    applicants.to_csv("data.csv", index=False)


@pytest.fixture
def model(applicants):
    encoder = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), ["garage"]), (StandardScaler(), ["net pay"])
    )
    pipeline = make_pipeline(encoder, LogisticRegression())
    return pipeline.fit(applicants[["garage", "net pay"]], applicants.repaid)


def effects(path):
    content = json.loads(Path(path).read_text("utf-8"))
    return pd.DataFrame(**content["counterfactual"]["individuals"])


@pytest.mark.slow
def test_a_recorded_score_gives_the_librarys_result(run, applicants):
    outputs = ["--json", "r.json", "--flagged", "f.csv", "--out", "r.html"]
    status, out, errors = run(*SCORE, "--id", "id", *outputs)
    graph = cf.CausalGraph(GRAPH + '; {town "net pay" garage} -> score', sensitive="town")
    report = cf.audit("score", applicants.set_index("id"), graph, threshold=0.85)
    assert (status, errors) == (0, "")
    assert report.finding in " ".join(out.split())
    assert "does not name 'score'" in out
    np.testing.assert_allclose(effects("r.json").effect, report.counterfactual.individuals.effect)
    assert pd.read_csv("f.csv", dtype=str)["id"].tolist() == report.flagged.index.tolist()
    assert {path.name for path in Path().iterdir()} == {"data.csv", "r.json", "f.csv", "r.html"}


@pytest.mark.parametrize("engine", ["structural", "exact"])
def test_a_saved_model_gives_the_librarys_result(run, applicants, model, engine):
    skops.io.dump(model, "m.skops")
    flags = ["--engine", engine, "--to", "None", "--outcome", "repaid", "--pos-label", "true"]
    assert run(*AUDIT, "--model", "m.skops", "--json", "r.json", *flags)[0] == 0
    make = cf.StructuralModel if engine == "structural" else cf.OptimalTransport
    graph = cf.CausalGraph(GRAPH, sensitive="town")
    expected = cf.counterfactual_fairness(model, applicants, make(graph), to="None").individuals
    np.testing.assert_allclose(effects("r.json").effect, expected.effect, atol=1e-9)


def test_a_pickle_is_loaded_only_when_allowed(run, model):
    Path("m.pkl").write_bytes(pickle.dumps(model))
    status, _, errors = run(*AUDIT, "--model", "m.pkl")
    assert status == 2
    assert "--allow-pickle" in errors
    assert run(*AUDIT, "--model", "m.pkl", "--allow-pickle")[0] == 0


class OwnScaler(StandardScaler):
    pass


def test_a_type_that_skops_does_not_know_is_named(run, applicants):
    model = make_pipeline(OwnScaler(), LogisticRegression())
    skops.io.dump(model.fit(applicants[["net pay"]], applicants.repaid), "m.skops")
    status, _, errors = run(*AUDIT, "--model", "m.skops")
    assert status == 2
    assert re.search(r"unasked. Not scikit-learn's: '\S*OwnScaler'", errors)
    assert run(*AUDIT, "--model", "m.skops", *errors.split("pass ")[1].split())[0] == 0


def test_a_forest_needs_trust_and_its_types_are_called_scikit_learns(run, applicants):
    forest = RandomForestClassifier(2, random_state=0)
    skops.io.dump(forest.fit(applicants[["net pay"]], applicants.repaid), "m.skops")
    if not skops.io.get_untrusted_types(file="m.skops"):
        pytest.skip("this release of skops trusts trees")
    status, _, errors = run(*AUDIT, "--model", "m.skops")
    assert status == 2
    assert re.search(r"scikit-learn's own.*'sklearn.tree._tree.Tree'", errors)
    assert "Not scikit-learn's" not in errors


def test_labels_that_the_model_would_ignore_are_named(run, applicants, model):
    skops.io.dump(model, "m.skops")
    applicants.replace({"garage": {"NA": "open"}}).to_csv("data.csv", index=False)
    status, _, errors = run(*AUDIT, "--model", "m.skops")
    assert status == 0
    assert "warning: Column 'garage' holds 'open'" in errors
    applicants.assign(garage=applicants.garage + "!").to_csv("data.csv", index=False)
    assert run(*AUDIT, "--model", "m.skops")[0] == 2


def test_individuals_can_be_kept_out(run, applicants):
    applicants.assign(id="person" + applicants.id).to_csv("data.csv", index=False)
    _, out, _ = run(*SCORE, "--id", "id", "--no-individuals", "--out", "r.html", "--json", "r.json")
    for text in (out, Path("r.html").read_text("utf-8"), Path("r.json").read_text("utf-8")):
        assert "Köln" in text or r"K\u00f6ln" in text
        assert "person0" not in text


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (AUDIT, "--score --model is required"),
        ([*SCORE, "--out", "data.csv"], "is an input"),
        ([*SCORE, "--out", "a", "--json", "./a"], "another output"),
        ([*SCORE, "--json", "r.json", "--out", "nowhere/r.html"], "folder does not exist"),
        ([*SCORE, "--graph", "graph.dot"], "neither a file nor a graph"),
        ([*SCORE, "--graph", "town -> id; id -> town"], "cycle"),
        ([*SCORE, "--graph", "town -> id", "--categorical", "id"], "'id' .* identifier"),
        ([*SCORE, "--to", "Koln"], "Did you mean 'Köln'"),
        ([*SCORE, "--n-draws", "9999999"], "--n-draws"),
        ([*SCORE, "--id", "garage"], "repeats"),
        ([*SCORE, "--missing", "Köln"], r"Line \d+: column 'town' has the gap 'Köln'"),
        ([*SCORE, "--graph", "town -> garage -> Garage"], "both 'garage' and 'Garage'"),
        ([*SCORE, "--confounder", "garage"], "stands in for a graph"),
        ([*SCORE, "--missing", "Köln"], "--unknown exclude"),
        ([*SCORE, "--bands", "3,4"], "--bands cuts a continuous"),
        ([*SCORE, "--title", "Loans"], "with --out"),
        ([*SCORE, "--dask"], "Dask reads Parquet"),
        ([*AUDIT, "--model", "data.csv", "--allow-pickle"], "Error"),
        (["audit", "other.csv", *SCORE[2:]], "no file 'other.csv'"),
    ],
)
def test_bad_input_is_one_line_and_writes_nothing(run, arguments, message):
    before = Path("data.csv").read_bytes()
    status, out, errors = run(*arguments)
    assert (status, out, errors.count("\n")) == (2, "", 1)
    assert pd.Series([errors]).str.contains(message).item(), errors
    assert [path.name for path in Path().iterdir()] == ["data.csv"]
    assert Path("data.csv").read_bytes() == before


@pytest.mark.slow
def test_a_failed_output_leaves_the_others_as_they_were(run, monkeypatch):
    Path("r.html").write_text("old")
    monkeypatch.setattr(cf.AuditReport, "to_csv", lambda _: "\ud800")  # cannot be encoded
    assert run(*SCORE, "--out", "r.html", "--flagged", "f.csv")[0] == 2
    assert {path.name for path in Path().iterdir()} == {"data.csv", "r.html"}
    assert Path("r.html").read_text() == "old"


def test_check_names_the_missing_edge(run):
    Path("g.txt").write_text(
        '\ufeffdag { town "net pay" -> score [x=1]\r\n score [outcome] }', "utf-8"
    )
    status, out, _ = run("check", "data.csv", "--graph", "g.txt", "--sensitive", "town")
    assert status == 0
    assert "town -> net pay" in " ".join(out.split())
    status, out, _ = run(
        "check", "--graph", "s -> a -> y; z -> y", "--sensitive", "s", "--outcome", "y"
    )
    assert "s -> a -> y" in out
    assert "as they are: 'z'" in out


def test_output_survives_a_terminal_without_unicode(run, monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "ascii", write_through=True))
    assert run(*SCORE)[0] == 0
    assert b"K\\xf6ln" in sys.stdout.buffer.getvalue()


def test_without_a_graph_it_is_the_one_line_audit(run, applicants, model):
    """The file, the flags and the model each spell the columns in a way of their own."""
    skops.io.dump(model, "m.skops")
    applicants.rename(columns=str.upper).to_csv("data.csv", index=False)
    roles = ["--sensitive", "town", "--confounder", "Garage", "--outcome", "repaid"]
    status, out, _ = run("audit", "data.csv", *roles, "--model", "m.skops", "--json", "r.json")
    report = cf.audit(model, applicants, sensitive="town", confounders=["garage"], outcome="repaid")
    assert status == 0
    assert report.finding in " ".join(out.split())
    assert "No causal graph was given" in out
    np.testing.assert_allclose(effects("r.json").effect, report.counterfactual.individuals.effect)


@pytest.mark.slow
def test_dollars_and_gaps_give_the_findings_of_plain_numbers(run, applicants):
    pay = (applicants["net pay"] // 50).mask(applicants.index < 5)
    applicants.assign(**{"net pay": pay}).to_csv("data.csv", index=False)
    run(*SCORE, "--json", "plain.json", "--no-evidence")
    dollars = pay.map("${:,.0f},000".format, na_action="ignore")
    applicants.assign(**{"net pay": dollars}).to_csv("data.csv", index=False, na_rep="NA")
    out = " ".join(run(*SCORE, "--json", "r.json", "--no-evidence")[1].split())
    assert f"'${pay.max():.0f},000' as {pay.max():.0f}000" in out
    assert "'net pay' has 5 gaps ('NA')" in out
    np.testing.assert_allclose(effects("r.json").effect, effects("plain.json").effect, atol=1e-6)


@pytest.mark.parametrize("label", [1, 0, 3])
def test_a_positive_label_sets_one_code_against_the_rest(run, label):
    others = [code for code in (0, 1, 3) if code != label]
    codes = [label] * 20 + others * 40 + [label] * 60 + others * 20
    pd.DataFrame({"sex": ["f"] * 100 + ["m"] * 100, "action": codes}).to_csv("d.csv", index=False)
    flags = ["--sensitive", "sex", "--score", "action", "--pos-label", label]
    status, out, _ = run("audit", "d.csv", *flags, "--json", "r.json", "--no-evidence")
    assert status == 0
    assert f"{label} against the rest" in " ".join(out.split())
    assert effects("r.json").score.tolist() == [code == label for code in codes]
    assert effects("r.json").effect[:100].mean() == pytest.approx(0.4, abs=0.02)


@pytest.mark.parametrize("code", ["2", "02", "92P"])
def test_codes_take_the_form_that_the_encoder_knows(run, applicants, model, code):
    coded = applicants.assign(garage=applicants.garage.map({"None": "1", "NA": code}).fillna("3"))
    coded.to_csv("data.csv", index=False)
    skops.io.dump(model.fit(coded[["garage", "net pay"]], coded.repaid), "m.skops")
    assert run(*AUDIT, "--model", "m.skops", "--json", "r.json", "--no-evidence")[0] == 0
    np.testing.assert_allclose(effects("r.json").score, model.predict_proba(coded)[:, 1])


def test_a_models_input_in_percent_is_warned_of(run, applicants, model):
    skops.io.dump(model, "m.skops")
    percent = applicants["net pay"].map("{}%".format)
    applicants.assign(**{"net pay": percent}).to_csv("data.csv", index=False)
    flags = [*AUDIT, "--model", "m.skops", "--no-evidence", "--json", "r.json"]
    assert "--percent points, as the model was trained" in run(*flags)[2]
    assert run(*flags, "--percent", "points")[2] == ""
    np.testing.assert_allclose(effects("r.json").score, model.predict_proba(applicants)[:, 1])

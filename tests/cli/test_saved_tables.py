"""Whole commands on tables as they are saved, and how they end where they cannot finish."""

import json
import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder

from causalfair.cli import commands
from causalfair.cli.arguments import parser
from causalfair.cli.case import read_case

AUDIT = ["audit", "data.csv", "--sensitive", "sex", "--no-evidence", "--n-draws", "8"]
HIRING = [*AUDIT, "--score", "decision", "--pos-label", "hired"]


def report():
    return json.loads(Path("r.json").read_text("utf-8"))


@pytest.fixture
def hiring(run):
    """Among those decided, 30% of women and 50% of men are hired."""
    decisions = np.repeat(["hired", "rejected", "hired", "rejected", "NA"], [30, 70, 30, 30, 40])
    table = pd.DataFrame({"sex": np.repeat(["F", "M"], 100), "decision": decisions})
    table.to_csv("data.csv", index=False)
    return table


def test_a_mark_for_a_gap_is_no_decision(run, hiring):
    status, _, errors = run(*HIRING)
    assert status == 2
    assert "Line 162: column 'decision' has the gap 'NA' (40 such rows" in errors
    assert run(*HIRING, "--unknown", "exclude", "--json", "r.json")[::2] == (0, "")
    assert pd.DataFrame(**report()["group"]["impact"]).impact_ratio.min() == pytest.approx(0.6)
    status, _, errors = run(*HIRING, "--categorical", "decision")
    assert (status, "'NA' counts as a class" in errors) == (0, True)


@pytest.mark.parametrize("suffix", ["xlsx", "parquet"])
def test_excels_error_is_no_group(run, hiring, suffix):
    table = hiring[:160].assign(sex=hiring.sex.mask(hiring.index % 8 == 0, "#N/A"))
    (table.to_excel if suffix == "xlsx" else table.to_parquet)(f"data.{suffix}")
    command = ["audit", f"data.{suffix}", *HIRING[2:]]
    assert run(*command)[0] == 2
    assert run(*command, "--unknown", "exclude", "--json", "r.json")[::2] == (0, "")
    assert report()["n_unknown"] == 20


def features(rows):
    """It fails unless it is given dates, and needs the word itself."""
    amount = pd.to_numeric(rows["bonus"], errors="coerce").fillna(0)
    return np.c_[rows["hired"].dt.year, amount, rows["bonus"].astype(object) == "Refused"]


@pytest.mark.slow
def test_a_model_is_given_dates_and_the_words_that_it_learnt(run):
    rng = np.random.default_rng(0)
    sex = rng.choice(["F", "M"], 200)
    days = rng.integers(0, 3000, 200) + 1000 * (sex == "M")
    bonus = np.where(rng.random(200) < 0.2, "Refused", rng.integers(1, 90, 200).astype(str))
    hired = pd.Timestamp("2010") + pd.to_timedelta(days, "D")
    table = pd.DataFrame({"sex": sex, "hired": hired, "bonus": bonus})
    model = make_pipeline(FunctionTransformer(features), LinearRegression())
    model.fit(table[["hired", "bonus"]], features(table) @ [1, 0.1, 5])
    Path("m.pkl").write_bytes(pickle.dumps(model))
    table.to_csv("data.csv", index=False, date_format="%d.%m.%Y")
    assert run(*AUDIT, "--model", "m.pkl", "--allow-pickle", "--json", "r.json")[::2] == (0, "")
    people = pd.DataFrame(**report()["counterfactual"]["individuals"])
    np.testing.assert_allclose(people.score, model.predict(table[["hired", "bonus"]]))
    assert people.effect[sex == "F"].mean() == pytest.approx(1000 / 365, abs=1.2)


@pytest.mark.parametrize(("error", "status"), [(KeyboardInterrupt, 130), (SystemExit(1), 2)])
def test_an_interruption_ends_in_one_line(run, hiring, monkeypatch, error, status):
    def stop(options):
        raise error

    monkeypatch.setattr(commands, "read_case", stop)
    found, _, errors = run(*HIRING)
    assert (found, errors.count("\n")) == (status, 1)


@pytest.mark.skipif(sys.platform != "linux", reason="needs a folder that even root cannot write")
def test_an_unwritable_output_is_found_before_the_table_is_read(run, hiring):
    status, _, errors = run(*HIRING, "--json", "/proc/r.json")
    assert (status, "Cannot write '/proc/r.json'" in errors) == (2, True)


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
@pytest.mark.parametrize("arguments", [["--help"], ["audit"]])
def test_a_full_disk_is_no_passed_limit(arguments):
    code = "import sys; from causalfair.cli import main; sys.exit(main())"
    with open("/dev/full", "w") as full:
        done = subprocess.run([sys.executable, "-c", code, *arguments], stdout=full, stderr=full)
    assert done.returncode == 2


@pytest.mark.parametrize(("learnt", "n_groups"), [(["F", "M"], 2), (["F", "M", "m"], 3)])
def test_spellings_are_merged_unless_the_model_tells_them_apart(run, learnt, n_groups):
    model = make_pipeline(OneHotEncoder(), LinearRegression())
    model.fit(pd.DataFrame({"sex": learnt}), range(len(learnt)))
    Path("m.pkl").write_bytes(pickle.dumps(model))
    Path("data.csv").write_text("sex\n" + "F\nM\nM\nm\n" * 10)
    case = read_case(parser().parse_args([*AUDIT, "--model", "m.pkl", "--allow-pickle"]))
    assert case.data.sex.nunique() == n_groups
